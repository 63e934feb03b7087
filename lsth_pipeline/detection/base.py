"""The interface of a detector, and the likelihood scores that every detector starts from."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lsth_pipeline.corruption import CORRUPTION_MODELS, CorruptionModel
from lsth_pipeline.corruption.patches import Support
from lsth_pipeline.detection.graphs import SparseObservation
from lsth_pipeline.detection.observation import Observation, Thresholds
from lsth_pipeline.detection.search import MAX_LOG_ODDS
from lsth_pipeline.detection.spikes import (
    SpikeDecomposition,
    decompose_spikes,
    has_sparse_signal,
    is_sparse_signal,
)
from lsth_pipeline.detection.subthreshold import ConstantBlock
from lsth_pipeline.ensembles import Ensemble
from lsth_pipeline.ensembles.estimation import CleanEntries
from lsth_pipeline.linalg.operators import Array, Matrix
from lsth_pipeline.linalg.scaling import Scaling
from lsth_pipeline.options import SolveOptions
from lsth_pipeline.prior.spec import Spec
from lsth_pipeline.program.atoms import Atoms
from lsth_pipeline.program.definition import Program


@dataclass(frozen=True)
class Detection[O: (Observation, SparseObservation) = Observation]:
    """The evidence of corruption in one matrix, under one corruption model.

    Attributes:
        ensemble: The ensemble under which the rows were scored.
        observation: The scored entries.
        spikes: The signals that were removed from those entries, if the ensemble has any.
        model: The corruption model.
        resampled_log_odds: That each row is in the support, which must be replaced.
        entries: The support's index pairs, if the model has any.
        constant_block: A sub-threshold block whose rows are too uncertain to resample.
    """

    ensemble: Ensemble
    observation: O
    spikes: SpikeDecomposition | None
    model: CorruptionModel
    resampled_log_odds: Array
    entries: Array | None = None
    constant_block: ConstantBlock | None = None

    @classmethod
    def build_empty(
        cls, ensemble: Ensemble, observation: O, spikes: SpikeDecomposition | None = None
    ) -> Self:
        """Return the detection that flags no row."""
        log_odds = np.full(observation.n, -MAX_LOG_ODDS)
        return cls(ensemble, observation, spikes, CORRUPTION_MODELS["block"], log_odds)

    @property
    def significant_constant_block(self) -> ConstantBlock | None:
        """`constant_block`, if its evidence alone suffices to report it."""
        block = self.constant_block
        return block if block and block.log_ratio > self.observation.thresholds.evidence else None

    @property
    def log_odds(self) -> Array:
        """The log odds that each row is corrupted."""
        if (block := self.significant_constant_block) is None:
            return self.resampled_log_odds
        return np.maximum(self.resampled_log_odds, block.log_odds)

    @property
    def support(self) -> Support:
        is_flagged = self.resampled_log_odds > 0
        if block := self.significant_constant_block:
            is_flagged[block.rows] = True
        return Support(np.flatnonzero(is_flagged), self.entries)

    @property
    def required_budget(self) -> int:
        """The budget that a complete repair needs."""
        return self.model.count_budget(self.support, self.observation.n)

    @property
    def parameter_count(self) -> int:
        return self.model.count_parameters(self.support, self.observation.n)

    def select_clean_entries(self, observed: Matrix, low: float, high: float) -> CleanEntries:
        """Return the entries of `observed` that are outside the support and within the bounds."""
        rows, pairs = self.support
        if pairs is not None:  # the bounds omit those off the diagonal
            rows = pairs[pairs[:, 0] == pairs[:, 1], 0]
        return CleanEntries(observed, rows, low, high, self.model.covers_whole_rows)

    def has_gap_at(self, budget: int) -> bool:
        """Return whether every row beyond `budget` has under half the evidence of a typical one."""
        log_odds = np.sort(self.log_odds)[::-1]
        # The log odds of a row with an outlying entry are saturated, and not a measurement.
        measured = log_odds[:budget][log_odds[:budget] < MAX_LOG_ODDS]
        return bool(log_odds[budget] < (np.median(measured) if len(measured) else MAX_LOG_ODDS) / 2)

    def exceeds_budget(self, budget: int) -> bool:
        """Return whether there is significant evidence of corruption beyond `budget`."""
        if self.required_budget <= budget:
            return False
        excess_log_odds = np.sort(self.log_odds)[::-1][budget:].clip(0).sum()
        return self.entries is not None or excess_log_odds > self.observation.thresholds.evidence


def observe_matrix(program: Program, ensemble: Ensemble) -> Detection[Any]:
    """Remove any signals from the matrix, and prepare its entries for scoring under `ensemble`."""
    ensemble = ensemble.bind_size(program.n)
    thresholds = Thresholds.from_prior(program.prior)
    if program.matrix.is_sparse:
        return Detection.build_empty(
            ensemble, SparseObservation.from_matrix(program.matrix, thresholds)
        )
    observed, scaling, spikes = program.observed, program.scaling, None
    if not ensemble.has_independent_entries:
        ratio = program.prior.spec.sqrt_aspect_ratio
        is_sparse = is_sparse_signal(program.problem.signal) or has_sparse_signal(ensemble)
        spikes = decompose_spikes(observed, scaling, ratio, program.budget, is_sparse)
        observed, scaling = spikes.equalize_row_noise(), Scaling()
    observation = Observation.from_matrix(observed, scaling, ensemble, thresholds)
    if ensemble.distribution.is_discrete:
        # A fitted scale can move an entry just past the support, where its likelihood would be 0.
        # So can a tail that was fitted to another matrix, on the side where that one is shorter.
        values, probabilities = (array[[0, -1]] for array in ensemble.distribution.support)
        is_tail = program.n * probabilities < 1
        bounds = np.where(is_tail, values, np.abs(values).max() * np.array([-1, 1]))
        observation.entries.clip(*bounds.tolist(), out=observation.entries)
    return Detection.build_empty(ensemble, observation, spikes)


@dataclass(frozen=True)
class Candidate:
    """A hypothesis about which rows are corrupted.

    Attributes:
        log_odds: That each row must be resampled.
        constant_block: A block from which the repair also subtracts a constant.
        may_deflate: Whether the repair keeps the part of the entries that tests as clean.
        atoms: The repairs themselves, if the detector derived their distribution.
    """

    log_odds: Array
    constant_block: ConstantBlock | None = None
    may_deflate: bool = True
    atoms: Atoms | None = None


class Detector(ABC):
    """One value of the option `solver`.

    A detector only proposes. The master SDP weights the repairs and the verifier checks them, so a
    wrong candidate cannot produce a wrong certificate.
    """

    @abstractmethod
    def propose_candidates(
        self, program: Program, detection: Detection, options: SolveOptions
    ) -> Iterator[Candidate]:
        """Yield candidates, the most probable first."""

    def require_supported(self, spec: Spec) -> None:  # noqa: B027
        """Raise `InputError` if the detector cannot serve a prior of this `spec`."""

    def is_fast(self, program: Program, detection: Detection) -> bool:
        """Return whether the detector takes at most seconds, so that it may serve as a fallback."""
        return True

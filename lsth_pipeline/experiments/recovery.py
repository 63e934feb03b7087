"""One recovery trial: a clean matrix, its corruption, the baselines' estimates and their scores."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import Any

import numpy as np

from lsth_pipeline.amp import Problem
from lsth_pipeline.amp.iteration import run_problem
from lsth_pipeline.corruption.budget import compute_row_budget
from lsth_pipeline.ensembles import GOE, Ensemble, Spiked
from lsth_pipeline.errors import InputError, prefix_errors
from lsth_pipeline.experiments.baselines import (
    clean_spectrum,
    compute_loss,
    run_from_spectral_start,
)
from lsth_pipeline.experiments.corruptions import CORRUPTIONS, MATRIX_CORRUPTIONS, corrupt
from lsth_pipeline.limits import MAX_DENSE_ROWS, require_choice, require_count
from lsth_pipeline.linalg.operators import Array, Dense
from lsth_pipeline.linalg.scaling import Scaling

type CorruptionLike = str | Callable[..., Array] | Corruption

PROBE_SIZE, PROBE_ROW_COUNT = 128, 32  # of the matrix on which a corruption is validated


@dataclass(frozen=True)
class Corruption:
    """The arguments of `corrupt`, apart from the matrix and the seed.

    Attributes:
        kind: The name of a corruption, or a function from (block, n, rng) to a new block.
        parameters: The keyword arguments of that function.
        row_count: The number of rows to corrupt; None for ⌊εn⌋.
        select: "random", or "largest" for the largest coordinates of AMP on the clean matrix.
    """

    kind: str | Callable[..., Array]
    parameters: Mapping[str, Any]
    row_count: int | None = None
    select: str = "random"

    @classmethod
    def parse(cls, argument: CorruptionLike) -> Corruption:
        """Parse a function, or text such as "constant:norm=0.7:rows=30". An instance is unchanged.

        Raises:
            InputError: The name, a parameter or a value is invalid.
        """
        if isinstance(argument, Corruption):
            return argument
        if callable(argument):
            return cls(argument, {})
        kind, *assignments = str(argument).split(":")
        functions = CORRUPTIONS | MATRIX_CORRUPTIONS
        function = functions[require_choice("corruption", kind, functions)]
        names = [*list(signature(function).parameters)[3:], "rows", "select"]
        texts = dict(assignment.partition("=")[::2] for assignment in assignments)
        with prefix_errors(f"corruption {argument!r}"):
            for name in texts:
                require_choice("a parameter", name, names)
            select = require_choice("select", texts.pop("select", "random"), ["random", "largest"])
            parameters: dict[str, Any] = {
                name: _parse_number(name, text) for name, text in texts.items()
            }
            if (row_count := parameters.pop("rows", None)) is not None:
                require_count("rows", row_count, 0, MAX_DENSE_ROWS)
            if "rank" in parameters:
                require_count("rank", parameters["rank"], 1, MAX_DENSE_ROWS)
        return cls(kind, parameters, row_count, select)

    def compute_fingerprint(self) -> str:
        """Hash the effect on a fixed matrix, which identifies a function as well as a name."""
        matrix, _ = corrupt(
            GOE().matrix(PROBE_SIZE, 0), self.kind, rows=PROBE_ROW_COUNT, **self.parameters
        )
        # Four digits do not depend on the rounding errors of a processor.
        digits = " ".join(f"{value:.3e}" for value in matrix @ np.cos(np.arange(PROBE_SIZE)))
        return hashlib.sha256(f"{digits} {self.row_count} {self.select}".encode()).hexdigest()[:16]


def _parse_number(name: str, text: str) -> float:
    try:
        if np.isfinite(value := float(text)):
            return int(value) if value.is_integer() and abs(value) < 2**31 else value
    except ValueError:
        pass
    raise InputError(f"{name} must be a finite number, not {text!r}")


@dataclass(frozen=True)
class RecoveryTrial:
    """A clean matrix and its corruption, which are sampled on first use.

    The clean matrix depends only on `seed`, `n` and `index`, so comparisons between methods,
    corruptions and values of `epsilon` are paired.
    """

    problem: Problem
    ensemble: Ensemble
    steps: int
    n: int
    epsilon: float
    corruption: Corruption
    seed: int
    index: int

    @cached_property
    def planted(self) -> tuple[Array, Array | None]:
        """The clean matrix, and its first signal if the ensemble has one."""
        rng = np.random.default_rng([self.index, self.n, self.seed])
        if not (isinstance(self.ensemble, Spiked) and self.ensemble.has_signal):
            return self.ensemble.matrix(self.n, rng), None
        matrix, signals = self.ensemble.planted(self.n, rng)
        return matrix, signals.reshape(self.n, -1)[:, 0]

    @cached_property
    def reference(self) -> Array:
        """AMP's output on the clean matrix."""
        return self.run_amp(self.planted[0])

    @cached_property
    def corrupted(self) -> tuple[Array, Array]:
        """The observed matrix, and the indices of its corrupted rows."""
        corruption, rng = self.corruption, np.random.default_rng([self.index, 0, self.seed])
        rows: Any = corruption.row_count
        if rows is None:
            rows = compute_row_budget(self.epsilon, self.n)
        if corruption.select == "largest":
            rows = np.argsort(-np.abs(self.reference))[:rows]
        return corrupt(
            self.planted[0], corruption.kind, rows=rows, seed=rng, **corruption.parameters
        )

    @property
    def sqrt_aspect_ratio(self) -> float:
        return self.ensemble.get_sqrt_aspect_ratio(self.n)

    def run_amp(self, matrix: Array) -> Array:
        """Return the first component of plain AMP's output on `matrix`."""
        run = run_problem(Dense(matrix), self.problem, self.steps, self.sqrt_aspect_ratio)
        return run.output[0]

    def zero_support(self) -> Array:
        """Return the observed matrix with its corrupted block, rows or entries set to 0."""
        observed, rows = self.corrupted
        if self.corruption.kind in list(MATRIX_CORRUPTIONS):
            return np.where(observed == self.planted[0], observed, 0)
        return Scaling().mask_block(observed, rows)

    def clean_spectrum(self) -> Array:
        """Return the observed matrix after spectral cleaning that exempts the ensemble's spikes."""
        spikes = self.ensemble.sample_spikes(self.n, np.random.default_rng(0))
        return clean_spectrum(
            self.corrupted[0],
            bulk_edge=2 + self.sqrt_aspect_ratio,
            spike_count=sum(strength > 1 for strength, _ in spikes),
        )

    def score_estimate(self, estimate: Array) -> dict[str, Any]:
        """Return the loss to AMP on the clean matrix, and the overlaps with any planted signal."""
        scores = {"loss": compute_loss(estimate, self.reference)}
        if (signal := self.planted[1]) is not None:
            scores["signal_overlap"] = 1 - compute_loss(estimate, signal)
            scores["clean_signal_overlap"] = 1 - compute_loss(self.reference, signal)
        return scores


def _run_spectral_baseline(trial: RecoveryTrial) -> Array:
    output = run_from_spectral_start(
        trial.clean_spectrum(), trial.problem, trial.steps, trial.sqrt_aspect_ratio
    )
    return np.atleast_2d(output)[0]


# The names are stored.
BASELINES: dict[str, Callable[[RecoveryTrial], Array]] = {
    "amp": lambda trial: trial.run_amp(trial.corrupted[0]),
    "zeroed": lambda trial: trial.run_amp(trial.zero_support()),
    "cleaning": lambda trial: trial.run_amp(trial.clean_spectrum()),
    "cleaning-spectral": _run_spectral_baseline,
}

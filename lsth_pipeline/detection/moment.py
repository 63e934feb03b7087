"""`solver="moment"`: solve the Lasserre relaxation, and round its pseudo-expectation to atoms."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from math import prod
from typing import NamedTuple

import numpy as np

from lsth_pipeline.detection.base import Candidate, Detection, Detector
from lsth_pipeline.ensembles import Ensemble
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.options import SolveOptions
from lsth_pipeline.prior.spec import Spec
from lsth_pipeline.program.atoms import Atoms
from lsth_pipeline.program.definition import Program
from lsth_pipeline.program.lasserre import MomentProgram, require_moment_limit

ACCURACY = 1e-3  # enough to round; the master SDP then enforces each bound
MIN_PROBABILITY = 0.02  # of a set of rows that gets atoms
TOTAL_PAIR_COUNT = 16


class MomentDetector(Detector):
    def propose_candidates(
        self, program: Program, detection: Detection, options: SolveOptions
    ) -> Iterator[Candidate]:
        """Yield Y itself if nothing is flagged, then two sets of atoms from the relaxation."""
        log_odds = detection.log_odds
        if not (log_odds > 0).any():
            yield Candidate(log_odds, atoms=Atoms.build_identity())
        if not program.budget:
            return
        lasserre = MomentProgram.from_program(program)
        moments = lasserre.relaxation.solve(
            lasserre.objective, lasserre.intervals, backend=options.backend, accuracy=ACCURACY
        ).moments
        if moments is None:
            return
        if conditionals := list(generate_conditionals(lasserre, moments, program.budget)):
            rng = np.random.default_rng(options.seed)
            resampled = [
                conditional.resample_blocks(program.n, detection.ensemble, rng)
                for conditional in conditionals
            ]
            yield Candidate(log_odds, atoms=_combine_blocks(conditionals, resampled))
            sigma_points = [conditional.compute_sigma_points() for conditional in conditionals]
            yield Candidate(log_odds, atoms=_combine_blocks(conditionals, sigma_points))

    def require_supported(self, spec: Spec) -> None:
        require_moment_limit(spec)


class Conditional(NamedTuple):
    """The pseudo-distribution, given that exactly the rows S have W = 0.

    Attributes:
        rows: S.
        probability: Ẽ[1_S], for 1_S = Π_{i∈S} (1 − W_i).
        mean: Of the entries of X̂_SS on and above the diagonal.
        covariance: Of the same entries.
    """

    rows: Array
    probability: float
    mean: Array
    covariance: Array

    def resample_blocks(self, n: int, ensemble: Ensemble, rng: np.random.Generator) -> Array:
        """Draw blocks around the mean with the ensemble's variance, as `expected_loss` assumes."""
        pair_count = max(1, round(TOTAL_PAIR_COUNT * self.probability))
        noise = ensemble.resample_block(n, len(self.rows), pair_count, rng)
        return self._build_blocks(noise[:, *np.triu_indices(len(self.rows))])

    def compute_sigma_points(self) -> Array:
        """Return blocks whose uniform mixture has the conditional mean and covariance."""
        values, vectors = np.linalg.eigh(self.covariance)
        steps = (vectors * np.sqrt(len(values) * values.clip(0))).T
        return self._build_blocks(np.vstack([np.zeros_like(self.mean), steps, -steps]))

    def _build_blocks(self, deviations: Array) -> Array:
        rows, columns = np.triu_indices(len(self.rows))
        blocks = np.empty((len(deviations), len(self.rows), len(self.rows)))
        blocks[:, rows, columns] = blocks[:, columns, rows] = self.mean + deviations
        return blocks


def generate_conditionals(
    lasserre: MomentProgram, moments: Array, budget: int
) -> Iterator[Conditional]:
    """Yield the probable sets of k rows. For k ≤ 2 their probabilities form a distribution."""
    evaluate = lasserre.relaxation.evaluate
    for rows in map(np.array, combinations(range(len(lasserre.W)), budget)):
        indicator = prod(1 - lasserre.W[rows])
        probability = float(evaluate(indicator, moments))
        if probability >= MIN_PROBABILITY:
            entries = lasserre.X[np.ix_(rows, rows)][np.triu_indices(budget)]
            mean = evaluate(entries * indicator, moments) / probability
            second_moment = evaluate(np.outer(entries, entries) * indicator, moments) / probability
            yield Conditional(rows, probability, mean, second_moment - np.outer(mean, mean))


def _combine_blocks(conditionals: Sequence[Conditional], blocks: Sequence[Array]) -> Atoms:
    rows = np.unique([conditional.rows for conditional in conditionals])
    masks = [np.isin(rows, conditional.rows) for conditional in conditionals]
    rewritten = np.repeat(masks, list(map(len, blocks)), axis=0)
    padded = np.zeros((len(rewritten), len(rows), len(rows)), np.float32)
    padded[rewritten[:, :, None] & rewritten[:, None, :]] = np.concatenate(blocks).ravel()
    return Atoms(rows, rewritten, padded)

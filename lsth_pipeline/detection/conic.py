"""`solver="conic"`: solve the convex relaxation on a screened set of rows, and round it."""

from collections.abc import Iterator

import numpy as np

from lsth_pipeline import limits
from lsth_pipeline.detection.base import Candidate, Detection, Detector
from lsth_pipeline.detection.evidence import compute_row_log_odds
from lsth_pipeline.detection.observation import select_top
from lsth_pipeline.detection.search import (
    MAX_LOG_ODDS,
    add_partner_rows,
    compute_forced_log_odds,
    generate_row_scores,
    score_block,
)
from lsth_pipeline.errors import LimitError
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.options import SolveOptions
from lsth_pipeline.program.definition import Program
from lsth_pipeline.program.relaxation import (
    MAX_UNSCREENED_SIZE,
    Relaxation,
    RelaxationData,
    build_relaxation,
)
from lsth_pipeline.sos.backends import Outcome, solve_sdp

MAX_FAST_SCREEN = 200  # the number of rows on which the relaxation takes seconds
MIN_SCREEN = 20
MIN_SCREENED_LOG_ODDS = -3  # rows above this are screened first
ACCURACY, MAX_ITERATIONS = 1e-3, 1500  # rounding needs three digits


class ConicDetector(Detector):
    def propose_candidates(
        self, program: Program, detection: Detection, options: SolveOptions
    ) -> Iterator[Candidate]:
        observation = detection.observation
        log_odds = compute_forced_log_odds(observation)
        if program.budget >= max(1, len(observation.forced_rows)):
            # A first-order method reaches the low accuracy soonest.
            backend = "scs" if options.backend == "auto" else options.backend
            log_odds = np.maximum(log_odds, _round_relaxation(program, detection, backend))
        yield Candidate(add_partner_rows(observation, log_odds, program.budget))

    def is_fast(self, program: Program, detection: Detection) -> bool:
        return count_screened_rows(program, detection) <= MAX_FAST_SCREEN


def _round_relaxation(program: Program, detection: Detection, backend: str) -> Array:
    """Return log odds from the relaxation. It always selects k rows, so evidence prunes them."""
    observation = detection.observation
    no_evidence = np.full(program.n, -MAX_LOG_ODDS)
    rows, relaxation = build_screened_relaxation(program, detection)
    if relaxation is None:
        return no_evidence
    if solve_sdp(relaxation.problem, backend, ACCURACY, MAX_ITERATIONS) is not Outcome.SOLVED:
        return no_evidence
    indicators = np.asarray(relaxation.indicators.value)
    selected = rows[select_top(indicators, _choose_relaxed_budget(program, detection))]
    log_odds = no_evidence.copy()
    scores = compute_row_log_odds(observation.entries, selected, observation.distribution)
    log_odds[selected] = scores[selected]
    block = score_block(observation, log_odds)
    return block.log_odds if block.evidence > observation.thresholds.evidence else no_evidence


def build_screened_relaxation(
    program: Program, detection: Detection
) -> tuple[Array, Relaxation | None]:
    """Select the rows that the search or any of its starts ranks high, and relax on them.

    Raises:
        LimitError: If the screen would exceed `limits.MAX_SCREENED_ROWS`.
    """
    row_count = count_screened_rows(program, detection)
    if row_count > limits.MAX_SCREENED_ROWS:
        raise LimitError(
            f"the relaxation would need {row_count} rows, past the limit of "
            f"{limits.MAX_SCREENED_ROWS}; use solver 'search'"
        )
    all_scores = generate_row_scores(detection.observation.entries)
    best_ranks: Array = np.min([np.argsort(np.argsort(-scores)) for scores in all_scores], axis=0)
    excess_log_odds = detection.log_odds - MIN_SCREENED_LOG_ODDS
    rows = select_top(np.where(excess_log_odds > 0, excess_log_odds + 1, -best_ranks), row_count)
    budget = _choose_relaxed_budget(program, detection)
    data = RelaxationData.from_matrix(program.matrix, program.prior, budget)
    return rows, build_relaxation(data, rows)


def can_relax(program: Program, detection: Detection) -> bool:
    """Return whether the relaxation has a budget, and a screen within the limit."""
    return (
        program.budget > 0 and count_screened_rows(program, detection) <= limits.MAX_SCREENED_ROWS
    )


def count_screened_rows(program: Program, detection: Detection) -> int:
    if program.n <= MAX_UNSCREENED_SIZE:
        return program.n
    return min(program.n, max(MIN_SCREEN, 3 * _choose_relaxed_budget(program, detection) // 2))


def _choose_relaxed_budget(program: Program, detection: Detection) -> int:
    """Return k, or less if the relaxation would be slow and the search finds a smaller block."""
    padded_count = detection.required_budget + detection.required_budget // 10
    return min(program.budget, max(2 * MAX_FAST_SCREEN // 3, padded_count))

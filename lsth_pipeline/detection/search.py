"""The likelihood search for corrupted blocks: cheap starts, each refined to a fixed point."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from lsth_pipeline.corruption.budget import compute_max_budget
from lsth_pipeline.detection.evidence import compute_block_evidence, compute_row_log_odds
from lsth_pipeline.detection.observation import Observation, select_top
from lsth_pipeline.detection.spikes import get_max_localized_size
from lsth_pipeline.detection.strips import find_strip_members
from lsth_pipeline.linalg.lanczos import compute_ritz_pairs, count_edge_steps
from lsth_pipeline.linalg.operators import Array, Dense, compute_row_moments

MAX_LOG_ODDS = 1e4  # of a forced row; log odds from evidence are clipped to it
MAX_BLOCK_COUNT = 12
GREEDY_ITERATIONS, MAX_ITERATIONS = 3, 12
# An iteration retains more than this fraction of its rows if they contain a block.
MIN_RETAINED_FRACTION = 0.2


class ScoredBlock(NamedTuple):
    """The log odds that each row is in a block, and `compute_block_evidence` of that block."""

    log_odds: Array
    evidence: float

    @property
    def rows(self) -> Array:
        return np.flatnonzero(self.log_odds > 0)


def search_blocks(observation: Observation, budget: int) -> Array:
    """Return the log odds that each row is corrupted. They are positive only on evidence.

    The search masks each detected block and restarts, so that a high-energy block cannot conceal
    a weaker one. It continues past `budget`, so that an incomplete repair is recognised.
    """
    log_odds = compute_forced_log_odds(observation)
    if len(observation.forced_rows) > compute_max_budget(observation.n):
        return log_odds
    with ExitStack() as masks:
        for _ in range(MAX_BLOCK_COUNT):
            starts = _generate_starts(observation, budget, np.flatnonzero(log_odds > 0))
            if (block := find_first_block(observation, starts)) is None:
                break
            core_size = min(len(block.rows), get_max_localized_size(budget, observation.n))
            members = find_strip_members(observation, select_top(block.log_odds, core_size))
            if len(members := np.intersect1d(members, block.rows)):
                # The block's other rows, and any further block, are only columns of these rows.
                log_odds[members] = np.maximum(log_odds, block.log_odds)[members]
                break
            log_odds = np.maximum(log_odds, block.log_odds)
            if np.count_nonzero(log_odds > 0) > compute_max_budget(observation.n):
                break
            masks.enter_context(observation.mask_block(block.rows))
    return add_partner_rows(observation, log_odds, budget)


def find_any_block(observation: Observation) -> bool:
    """Return whether any start leads to a block with significant evidence."""
    starts = _generate_starts(observation, 0, np.zeros(0, int))
    return find_first_block(observation, starts) is not None


def compute_forced_log_odds(observation: Observation) -> Array:
    """Return log odds that flag only the forced rows, ordered by energy."""
    log_odds = np.full(observation.n, -MAX_LOG_ODDS)
    rows = observation.forced_rows
    log_odds[rows] = MAX_LOG_ODDS + np.log1p(observation.row_energies[rows].clip(max=1e300))
    return log_odds


def find_first_block(observation: Observation, starts: Iterable[Array]) -> ScoredBlock | None:
    """Refine each start in turn, and return the first block with significant evidence."""
    for start in starts:
        block = refine_block(observation, start)
        if block.evidence > observation.thresholds.evidence:
            return block
    return None


def refine_block(observation: Observation, rows: Array) -> ScoredBlock:
    """Score every row against the block on `rows`, keep the probable ones, and iterate."""
    start_size, max_size = len(rows), compute_max_budget(observation.n)
    for iteration in range(MAX_ITERATIONS):
        log_odds = compute_row_log_odds(observation.entries, rows, observation.distribution)
        flagged_count = int(np.count_nonzero(log_odds > 0))
        is_greedy = iteration < GREEDY_ITERATIONS
        # A poor start flags no row, but its highest-scoring rows are a better start.
        kept_count = max(flagged_count, start_size >> iteration) if is_greedy else flagged_count
        previous_rows, rows = rows, select_top(log_odds, min(kept_count, max_size))
        if len(rows) < 2 or (kept_count == flagged_count and np.array_equal(rows, previous_rows)):
            break
        is_diverging = np.isin(rows, previous_rows).mean() < MIN_RETAINED_FRACTION
        if not is_greedy and (is_diverging or flagged_count > max_size):
            break
    return score_block(observation, log_odds)


def score_block(observation: Observation, log_odds: Array) -> ScoredBlock:
    """Compute the evidence for the block on the rows of positive `log_odds`."""
    rows = np.flatnonzero(log_odds > 0)
    evidence = compute_block_evidence(observation.entries, rows, observation.distribution)
    return ScoredBlock(log_odds.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS), evidence)


def add_partner_rows(observation: Observation, log_odds: Array, budget: int) -> Array:
    """Also flag the columns of a forced row's largest entries, until it meets the energy bound."""
    n, log_odds = observation.n, log_odds.copy()
    for row in observation.forced_rows:
        is_flagged = log_odds > 0
        remaining_budget = budget - np.count_nonzero(is_flagged)
        if remaining_budget <= 0:
            break
        # A resampled entry has mean square 1.
        savings = np.where(is_flagged, 0, observation.entries[row] ** 2 - 1)
        excess = savings.sum() + n * (1 - observation.thresholds.row_energy)
        if excess > 0:
            columns = np.argsort(-savings)[:remaining_budget]
            total_savings = np.cumsum(savings[columns].clip(0))
            column_count = np.searchsorted(total_savings, excess + 0.5 * n**0.5) + 1
            log_odds[columns[:column_count]] = MAX_LOG_ODDS
    return log_odds


def _generate_starts(observation: Observation, budget: int, flagged: Array) -> Iterator[Array]:
    n = observation.n
    if len(flagged) > 1:
        yield flagged
    # ε is only an upper bound, and a start that is far too large dilutes a small block.
    default_size = min(max(n // 20, 4), compute_max_budget(n))
    if budget > 2 * default_size:
        sizes = [default_size, budget]
    else:
        sizes = [max(budget, min(default_size, 16))]
    if min(sizes) < 2:
        return
    for scores in generate_row_scores(observation.entries):
        for size in sizes:
            yield select_top(scores, size)


def generate_row_scores(entries: Array) -> Iterator[Array]:
    """Yield heuristic scores of the rows, cheapest first. The top rows of each are one start."""
    n = len(entries)
    sums, energies = compute_row_moments(entries)
    yield energies
    yield sums
    yield -sums
    start = np.random.default_rng(0).standard_normal(n)
    values, vectors = compute_ritz_pairs(Dense(entries), start, count_edge_steps(n) // 2 + 8)
    for index in sorted((0, -1), key=lambda index: -abs(values[index])):
        yield vectors[index] ** 2
    yield -energies  # finds a zeroed block
    # A few large entries in one row show only in that row.
    top_row = energies.argmax()
    magnitudes = np.abs(entries[top_row])
    magnitudes[top_row] = np.inf
    yield magnitudes

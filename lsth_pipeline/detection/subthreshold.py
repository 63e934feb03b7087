"""Constant blocks below the spectral threshold, found by message passing.

The model is Z = μ·ssᵀ + noise, for Z = √n·X and s the indicator of the rows. With m the posterior
mean of s, Bayes AMP's field Zm − b·m_previous is N(μ‖m‖²s, ‖m‖²), so a row's log odds are μ times
its field, plus a constant.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import entr, expit

from lsth_pipeline.detection.observation import Observation, select_top
from lsth_pipeline.detection.search import find_first_block, search_blocks
from lsth_pipeline.detection.strips import find_strip_members
from lsth_pipeline.linalg.operators import Array, Dense

MIN_BLOCK_SIZE = 4  # a smaller sub-threshold block is harmless
BLOCK_NORMS = (0.75, 0.95)  # message passing finds no block of norm below e^(−1/2)
ITERATION_COUNT = 24
PINNED_ROW_COUNT = 16
MAX_PINNED_SIZE = 4000  # above this n, a guessed row is too rarely in the block


class ConstantBlock(NamedTuple):
    """A block to which a constant was added.

    Attributes:
        log_odds: That each row is in the block.
        size: The assumed number of rows.
        shift: The constant μ.
        log_ratio: The log likelihood ratio against no block, in the Bethe approximation.
    """

    log_odds: Array
    size: int
    shift: float
    log_ratio: float

    @property
    def rows(self) -> Array:
        return select_top(self.log_odds, self.size)


def search_all_blocks(observation: Observation, budget: int) -> tuple[Array, ConstantBlock | None]:
    """Run the likelihood search, then message passing on what it leaves.

    Returns:
        The log odds that each row must be resampled, and the most probable constant block among
        the other rows, if it is more probable than none.
    """
    log_odds = search_blocks(observation, budget)
    while True:
        flagged = np.flatnonzero(log_odds > 0)
        remaining_budget = budget - len(flagged)
        if remaining_budget < MIN_BLOCK_SIZE or len(find_strip_members(observation, flagged)):
            return log_odds, None
        with observation.mask_block(flagged):
            constant_block = find_constant_block(observation.entries, remaining_budget)
            starts = _generate_starts(observation.entries, constant_block, remaining_budget)
            block = find_first_block(observation, starts)
        if block is None or np.isin(block.rows, flagged).all():
            break
        log_odds = np.maximum(log_odds, block.log_odds)
    # The likelihood ratio assumes Gaussian entries, and a shift would leave a bounded support.
    is_usable = constant_block.log_ratio > 0 and observation.distribution.is_gaussian
    return log_odds, constant_block if is_usable else None


def find_constant_block(entries: Array, budget: int) -> ConstantBlock:
    """Return the best block on a grid of sizes, norms and signs, penalised for the grid's size."""
    sqrt_n = len(entries) ** 0.5
    sizes = [size for step in range(8) if (size := round(budget * 0.7**step)) >= sqrt_n]
    grid_sizes, norms, signs = np.transpose(list(product(sizes or [budget], BLOCK_NORMS, (1, -1))))
    blocks = _pass_messages(entries, grid_sizes, norms * signs * sqrt_n / grid_sizes)
    best = max(blocks, key=lambda block: block.log_ratio)
    return best._replace(log_ratio=best.log_ratio - np.log(len(blocks)))


def _generate_starts(entries: Array, block: ConstantBlock, budget: int) -> Iterator[Array]:
    """Yield the rows of `block`, then those of the best blocks of fewer than √n rows.

    On so small a block, one run often fails to converge. Conditioning on a single member makes it
    converge, so each of the most probable rows is pinned in turn.
    """
    yield block.rows
    n = len(entries)
    size = min(budget, round(0.65 * n**0.5))
    if n > MAX_PINNED_SIZE or size < MIN_BLOCK_SIZE:
        return
    shifts = np.array([1.1, -1.1])
    unpinned = _pass_messages(entries, np.full(2, size), shifts, iteration_count=4)
    pins = np.concatenate([select_top(run.log_odds, PINNED_ROW_COUNT) for run in unpinned])
    pinned = _pass_messages(
        entries, np.full(len(pins), size), shifts.repeat(PINNED_ROW_COUNT), pins, iteration_count=14
    )
    for run in sorted(pinned, key=lambda run: -run.log_ratio)[:2]:
        yield run.rows


def _pass_messages(
    entries: Array,
    sizes: Array,
    shifts: Array,
    pinned_rows: Array | None = None,
    iteration_count: int = ITERATION_COUNT,
) -> list[ConstantBlock]:
    """Run Bayes AMP once for each size and shift, sharing the matrix products."""
    n = len(entries)
    expected_sizes, mu = sizes.astype(np.float32)[:, None], shifts.astype(np.float32)[:, None]
    beliefs = np.tile(expected_sizes / n, n)
    previous_beliefs, offsets = np.zeros_like(beliefs), np.log(expected_sizes / n)
    for _ in range(iteration_count):
        if pinned_rows is not None:
            beliefs[np.arange(len(pinned_rows)), pinned_rows] = 1
        onsager = mu * np.vecdot(beliefs, 1 - beliefs)[:, None]
        fields = mu * (Dense(entries).multiply(beliefs) - onsager * previous_beliefs)
        previous_beliefs = beliefs
        # Newton's method finds the offset that preserves the expected size of the block.
        for _ in range(4):
            beliefs = 1 / (1 + np.exp(-(fields + offsets).clip(-30, 30)))
            total = beliefs.sum(axis=1, keepdims=True)
            slope = np.vecdot(beliefs, 1 - beliefs)[:, None] / total
            offsets += np.log(expected_sizes / total) / slope.clip(0.25)
    all_log_odds = (fields + offsets).astype(float)
    log_ratios = _compute_bethe_log_ratios(entries, expit(all_log_odds), sizes, shifts)
    runs = zip(all_log_odds, sizes, shifts, log_ratios, strict=True)
    return [
        ConstantBlock(log_odds, int(size), float(shift), float(log_ratio))
        for log_odds, size, shift, log_ratio in runs
    ]


def _compute_bethe_log_ratios(entries: Array, beliefs: Array, sizes: Array, shifts: Array) -> Array:
    """Return μ·mᵀZm/2 − μ²((Σm)² − (Σm(1 − m))²)/4 − Σ KL(m_i ‖ size/n)."""
    n, total = len(entries), beliefs.sum(axis=1)
    quadratic_form = np.vecdot(Dense(entries).multiply(beliefs.astype(np.float32)), beliefs)
    entropy = (entr(beliefs) + entr(1 - beliefs)).sum(axis=1)
    cross_entropy = -total * np.log(sizes / n) - (n - total) * np.log1p(-sizes / n)
    variance = np.vecdot(beliefs, 1 - beliefs)
    energy = shifts * quadratic_form / 2 - shifts**2 * (total**2 - variance**2) / 4
    return energy + entropy - cross_entropy

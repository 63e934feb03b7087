"""Propose groups of few rows on which a vector in the leading eigenspace is localised."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import scipy  # It loads `scipy.stats`, a quarter of a second, on first use.
from scipy.special import betaln

from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.pca.spectrum import Spectrum

# A group is separate from the other rows if it holds nearly all of a vector's squared norm, or if
# it holds most of it and few rows lie in the gap below the group's median magnitude. A heavy tail
# can hold as much, but it has no gap.
LOCALIZED_FRACTION, MIN_FRACTION = 0.95, 0.5
GAP_INTERVAL = 0.5, 0.7  # relative to the group's median magnitude
MAX_GAP_RATIO = 0.12  # rows in the gap, for each row of the group
OUTLIER_DEVIATIONS = 5.0  # robust standard deviations; a normal sample of 10⁶ rarely exceeds it
SIGNIFICANCE = 0.001
MIN_EXPLAINED_LONG_ROWS = 0.9  # the fraction at which the rest are the tail of the other rows
LEVERAGE_START_COUNT = 8
MAX_PURSUIT_STEPS = 12
SUBGROUP_STEPS = 3


class Candidate(NamedTuple):
    """A group, every row's magnitude in its vector, and its fraction of the squared norm."""

    rows: Array
    magnitudes: Array
    fraction: float


def propose_separate_groups(spectrum: Spectrum, budget: int, is_centred: bool) -> Iterator[Array]:
    """Yield the sorted indices of groups that are separate from the other retained rows."""
    indices = np.flatnonzero(spectrum.retained)
    long_rows = find_long_rows(spectrum.diagonal[indices])
    basis = spectrum.vectors[:, indices]
    scores = basis * spectrum.values.clip(0)[:, None] ** 0.5
    groups = _split_merged_groups(pursue_groups(basis, budget, is_centred), scores, basis, budget)
    for rows, magnitudes, fraction in groups:
        min_fraction = MIN_FRACTION if has_gap(magnitudes, rows) else LOCALIZED_FRACTION
        if fraction > min_fraction and _is_localization_significant(
            fraction, len(rows), *basis.shape
        ):
            yield np.sort(indices[rows])
            # A shifted group's rows are long too, and its direction delimits it more exactly.
            if np.isin(long_rows, rows).sum() >= MIN_EXPLAINED_LONG_ROWS * len(long_rows):
                long_rows = long_rows[:0]
    if len(long_rows):
        yield np.sort(indices[long_rows])


def pursue_groups(basis: Array, budget: int, is_centred: bool) -> Iterator[Candidate]:
    """Search the span of `basis` for vectors that are localised on 2·`budget` rows at most.

    Searching beyond the budget shows that a group is too large to be a corruption, where a search
    within it would cut the group in two.
    """
    n = basis.shape[1]
    max_size = min(2 * budget, (n - 1) // 2)
    if max_size < 1:
        return
    leverages = np.sum(basis**2, axis=0)
    starts = [*basis, *basis[:, np.argsort(-leverages)[:LEVERAGE_START_COUNT]].T @ basis]
    if is_centred:
        # Centring adds a constant to a localised vector, and this direction removes it.
        basis = np.vstack([basis, np.full(n, n**-0.5)])
    visited: set[bytes] = set()
    for start in starts:
        if (magnitudes := _pursue_group(basis, np.abs(start), max_size, visited)) is not None:
            rows = _trim_group(magnitudes, _split_magnitudes(magnitudes, max_size), budget)
            yield Candidate(rows, magnitudes, compute_fraction(basis, rows))


def has_gap(magnitudes: Array, rows: Array, interval: tuple[float, float] = GAP_INTERVAL) -> bool:
    """Return whether few `magnitudes` lie between those of the group `rows` and the others."""
    low, high = np.median(magnitudes[rows]) * np.array(interval)
    return bool(np.sum((low <= magnitudes) & (magnitudes < high)) <= MAX_GAP_RATIO * len(rows))


def compute_fraction(basis: Array, rows: Array) -> float:
    """Return the largest squared norm on `rows` of a unit vector in the span of `basis`."""
    return min(1.0, float(np.linalg.eigvalsh(basis[:, rows] @ basis[:, rows].T)[-1]))


def _is_localization_significant(fraction: float, size: int, dimension: int, n: int) -> bool:
    """Return whether a random subspace rarely has `fraction` of a vector on any `size` of n rows.

    This union bound, with a beta approximation for each group, matters only for small n.
    """
    degrees_of_freedom = size + dimension - 1
    if degrees_of_freedom >= n:
        return False
    log_probability = scipy.stats.beta.logsf(
        fraction, degrees_of_freedom / 2, (n - degrees_of_freedom) / 2
    )
    return is_significant(log_probability, size, n)


def is_significant(log_probability: float, size: int, n: int) -> bool:
    """Return whether an event of one group is rare, by a union bound over groups of its `size`."""
    log_group_count = -np.log(n + 1) - betaln(size + 1, n - size + 1)
    return bool(log_probability + log_group_count < np.log(SIGNIFICANCE))


def find_long_rows(squared_norms: Array) -> Array:
    """Return the rows whose log norm is an outlier, the longest first."""
    if np.quantile(squared_norms, 0.25) <= 0:
        return np.zeros(0, int)
    logs = np.log(squared_norms.clip(np.finfo(float).tiny))
    margin = max(
        OUTLIER_DEVIATIONS * scipy.stats.median_abs_deviation(logs, scale="normal"), np.log(2)
    )
    order = np.argsort(-logs)
    count = int(np.count_nonzero(logs > np.median(logs) + margin))
    # Below the last gap of a factor of 2, the outliers are only the tail of the other rows.
    gaps = np.flatnonzero(-np.diff(logs[order[: count + 1]]) > np.log(2))
    return order[: gaps[-1] + 1 if len(gaps) else count]


def _pursue_group(
    basis: Array, magnitudes: Array, max_size: int, visited: set[bytes]
) -> Array | None:
    """Alternate between the largest rows of a vector and the vector that is largest on them.

    Returns:
        Each row's magnitude in the final vectors, or None if the pursuit joins an earlier one.
    """
    previous_key = None
    for _ in range(MAX_PURSUIT_STEPS):
        rows = _split_magnitudes(magnitudes, max_size)
        if (key := np.sort(rows).tobytes()) == previous_key:
            break
        if key in visited:
            return None
        visited.add(previous_key := key)
        fractions, directions = np.linalg.eigh(basis[:, rows] @ basis[:, rows].T)
        # A block of higher rank carries several vectors, and each is small on some of its rows.
        is_carried = fractions >= min(fractions[-1], LOCALIZED_FRACTION)
        magnitudes = np.linalg.norm(directions[:, is_carried].T @ basis, axis=0)
    return magnitudes


def _split_merged_groups(
    groups: Iterable[Candidate], scores: Array, basis: Array, budget: int
) -> Iterator[Candidate]:
    """Yield `groups`. From one that fills the budget, isolate the rows of its principal axis.

    The pursuit weights all components equally, so it merges a bad batch with any real population
    that carries a weak one. Their union would be too large to flag, or be trimmed to the budget.
    """
    max_size = min(2 * budget, (basis.shape[1] - 1) // 2)
    for group in groups:
        rows, is_split = group.rows, False
        if len(rows) >= budget:
            for _ in range(SUBGROUP_STEPS):
                axis = np.linalg.eigh(scores[:, rows] @ scores[:, rows].T).eigenvectors[:, -1]
                magnitudes = np.abs(axis @ scores)
                rows = _trim_group(magnitudes, _split_magnitudes(magnitudes, max_size), budget)
            if is_split := len(rows) < min(len(group.rows), budget + 1) and has_gap(
                magnitudes, rows
            ):
                yield Candidate(rows, magnitudes, compute_fraction(basis, rows))
        if not is_split or len(group.rows) > budget:
            yield group


def _split_magnitudes(magnitudes: Array, max_size: int) -> Array:
    """Fit two normal variances by likelihood; return the rows of the larger, largest first."""
    n = len(magnitudes)
    largest = np.argpartition(-magnitudes, max_size)[:max_size]
    largest = largest[np.argsort(-magnitudes[largest])]
    total = magnitudes @ magnitudes or 1.0
    sizes, fractions = np.arange(1, max_size + 1), np.cumsum(magnitudes[largest] ** 2) / total
    log_likelihoods = sum(
        counts * (np.log(counts) - np.log(energies.clip(1e-12) / counts) / 2)
        for counts, energies in ((sizes, fractions), (n - sizes, 1 - fractions))
    )
    return largest[: np.argmax(log_likelihoods) + 1]


def _trim_group(magnitudes: Array, rows: Array, budget: int) -> Array:
    """Drop the rows that are far below the group's magnitude: they are the other rows' tail."""
    values = magnitudes[rows]
    median, deviation = np.median(values), scipy.stats.median_abs_deviation(values, scale="normal")
    rows = rows[values >= min(median / 2, median - OUTLIER_DEVIATIONS * deviation)]
    # A few marginal rows must not make a group of `budget` rows too large to flag.
    is_marginal = len(rows) > budget and magnitudes[rows[budget]] < 2 / 3 * median
    return rows[:budget] if is_marginal and len(rows) <= 1.25 * budget + 1 else rows

"""The entries that an initial fit can trust, and the magnitude above which one is an outlier."""

import numpy as np

from lsth_pipeline.corruption.budget import compute_max_budget
from lsth_pipeline.detection.observation import MIN_OUTLIER_RATIO, select_top
from lsth_pipeline.ensembles.distributions import compute_significant_strength
from lsth_pipeline.ensembles.estimation import MIN_ENTRY_COUNT, CleanEntries
from lsth_pipeline.linalg.operators import Array, map_row_chunks
from lsth_pipeline.linalg.scaling import Scaling

TAIL_PROBABILITY = 0.01  # the extrapolated tail gives an outlying entry a lower probability
MIN_EXPONENT = 0.1  # about a Gaussian tail's; ties among discrete entries give an estimate of 0
# A gap must be improbable in a tail at least as heavy as Student's t(5), whose exponent this is.
MIN_GAP_EXPONENT = 0.2


def select_typical_entries(observed: Array) -> CleanEntries:
    """Select the submatrix on the most typical half of the rows, which has no gross corruption."""
    n = len(observed)
    median = np.median(observed[np.arange(n), np.arange(n) - 1])

    def measure_chunk(rows: slice) -> tuple[Array, Array]:
        deviations = _replace_diagonal(observed[rows] - median, rows)
        return deviations.mean(axis=1), np.vecdot(deviations, deviations)

    with np.errstate(over="ignore", invalid="ignore"):
        means, energies = np.concatenate(map_row_chunks(measure_chunk, n), axis=1)
        # The scores are two-sided, so that omitting rows does not bias the remainder.
        scores = [np.nan_to_num(_compute_robust_z(x), nan=np.inf) for x in (means, energies)]
    rows = select_top(np.max(scores, axis=0), compute_max_budget(n))
    entries = CleanEntries(observed, rows, excludes_whole_rows=True)
    if n**2 > 16 * MIN_ENTRY_COUNT and any(width for width, _ in entries.map_chunks(np.ptp)):
        return entries
    # The submatrix is too small or too sparse, so only the block on the other rows is omitted.
    return CleanEntries(observed, rows)


def estimate_largest_clean_entry(entries: CleanEntries, scaling: Scaling) -> float:
    """Return the magnitude above which an entry is an outlier, in standard units.

    The tail is extrapolated as a power law from the quartiles of the typical rows' maxima. It ends
    sooner at a gap, or where one entry produces an outlying eigenvalue, unless that is common.
    """
    n, rows = entries.n, np.delete(np.arange(entries.n), entries.rows)
    maxima, typical_maxima = _compute_row_maxima(entries.observed, rows, scaling)
    levels = np.array([0.15, 0.4, 0.6])
    low, high, anchor = np.quantile(typical_maxima, levels)
    # The number of entries above each, in the whole matrix. A row of the submatrix has none with
    # probability exp(−2·count·rows/n²).
    counts = -(n**2) / (2 * len(rows)) * np.log(levels)
    exponent = np.log(high / low) / np.log(counts[0] / counts[1]) if high > low > 0 else 0
    extrapolated = anchor * (counts[2] / TAIL_PROBABILITY) ** np.clip(exponent, MIN_EXPONENT, 1)
    # A distribution with rare values, such as a sparse graph's, has them in few of the rows.
    common = np.quantile(typical_maxima, 0.8)
    floor = MIN_OUTLIER_RATIO * common
    gap = _find_gap(maxima, floor, max(exponent, MIN_GAP_EXPONENT))
    bound = min(max(min(extrapolated, gap), floor), compute_significant_strength(n))
    return float(max(bound, 1.02 * common, n**-0.5))


@np.errstate(divide="ignore", invalid="ignore")
def _find_gap(row_maxima: Array, floor: float, exponent: float) -> float:
    """Return the midpoint of the lowest significant gap that ends above `floor`, or else ∞.

    In a power-law tail, m·log(x_m/x_{m+1}) is exponential with mean `exponent`, where x_m is the
    m-th largest entry. Each entry is the maximum of two rows.
    """
    ordered = np.sort(row_maxima)[::-1]
    upper, lower, ranks = ordered[:-1], ordered[1:], np.arange(1, len(ordered)) / 2
    is_candidate = upper > floor
    threshold = exponent * np.log(np.count_nonzero(is_candidate) / TAIL_PROBABILITY)
    is_gap = is_candidate & (ranks * np.log(upper / lower) > threshold)
    return float((np.sqrt(upper) * np.sqrt(lower))[is_gap].min(initial=np.inf))


@np.errstate(over="ignore")
def _compute_row_maxima(observed: Array, rows: Array, scaling: Scaling) -> tuple[Array, Array]:
    """Return the rows' largest off-diagonal magnitudes in X, and in its submatrix on `rows`."""

    def measure_chunk(chunk: slice) -> tuple[Array, Array]:
        magnitudes = np.abs(observed[chunk] - scaling.centre)
        np.fill_diagonal(magnitudes[:, chunk], 0)
        return magnitudes.max(axis=1), magnitudes.take(rows, axis=1).max(axis=1)

    maxima = np.concatenate(map_row_chunks(measure_chunk, len(observed)), axis=1) / scaling.scale
    return maxima[0], maxima[1, rows]


def _compute_robust_z(values: Array) -> Array:
    deviations = np.abs(values - np.median(values))
    return deviations / (np.median(deviations) or np.mean(deviations.clip(max=1e300)) or 1)


def _replace_diagonal(values: Array, rows: slice) -> Array:
    """Overwrite the diagonal entry in each of a matrix's `rows` with the entry before it."""
    indices = np.arange(len(values))
    values[indices, rows.start + indices] = values[indices, rows.start + indices - 1]
    return values

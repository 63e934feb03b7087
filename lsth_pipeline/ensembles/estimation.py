"""Fitting a centre, a scale and a distribution to the entries outside a principal block."""

from collections.abc import Callable, Iterator
from math import comb
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import triu

from lsth_pipeline.ensembles.distributions import (
    Discrete,
    Distribution,
    Gaussian,
    Rademacher,
    Uniform,
)
from lsth_pipeline.errors import ConstantMatrixError, InputError
from lsth_pipeline.linalg.operators import Array, Matrix, split_rows
from lsth_pipeline.linalg.scaling import Scaling
from lsth_pipeline.linalg.sparse import MAX_DENSIFIED_ROWS, MAX_SPARSE_DENSITY, remove_entries
from lsth_pipeline.linalg.threads import map_in_threads

# Bins are uniform in asinh(x): an eighth of a standard deviation near 0, and wider in the tails.
BINS_PER_UNIT = 8
BIN_COUNT = 2 * 12 * BINS_PER_UNIT + 1
# A histogram is rounded so that similar matrices share a prior. The rounding changes an upper bound
# by much less than its margin.
LOG_WEIGHT_STEP = 0.02
# The statistics of a large sparse matrix resolve its density, so its step is at most this many
# standard errors of a count.
MAX_SPARSE_STEP_ERRORS = 4
VALUE_GRID_SIZE = 512
MAX_DIAGONAL_ENTRY = 30.0  # In standard deviations. A larger entry is treated as an outlier.
SAMPLE_ENTRY_COUNT = 4_000_000  # This many determine the skewness and kurtosis to about 0.002.
MIN_ENTRY_COUNT = 100  # A smaller sample always appears bounded, so its fitted bounds are too low.


class CleanEntries(NamedTuple):
    """The entries of `observed` that are within [low, high], and outside the block on `rows`.

    With `excludes_whole_rows`, the other entries of those rows and columns are omitted too.
    """

    observed: Matrix
    rows: Array
    low: float = -np.inf
    high: float = np.inf
    excludes_whole_rows: bool = False

    @property
    def n(self) -> int:
        return self.observed.shape[0]

    def map_chunks[R](self, function: Callable[[Array], R], stride: int = 1) -> list[tuple[R, int]]:
        """Apply `function` to the entries above the diagonal, in non-empty chunks.

        Args:
            function: Summarises one chunk.
            stride: Of a dense matrix, only one chunk in this many is used.

        Returns:
            Each chunk's summary, with the number of times that the chunk occurs.
        """
        if not isinstance(self.observed, np.ndarray):
            return [(function(values), count) for values, count in self._iterate_sparse_chunks()]
        is_excluded = np.isin(np.arange(self.n), self.rows)
        combine = np.logical_or if self.excludes_whole_rows else np.logical_and

        def summarize_chunk(chunk: slice) -> R | None:
            is_clean = ~combine.outer(is_excluded[chunk], is_excluded[chunk.start :])
            row_count = chunk.stop - chunk.start
            is_clean[:, :row_count] &= ~np.tri(row_count, dtype=bool)
            values = self.observed[chunk, chunk.start :][is_clean]
            if len(values) and not self.low <= values.min() <= values.max() <= self.high:
                values = values[(self.low <= values) & (values <= self.high)]
            return function(values) if len(values) else None

        summaries = map_in_threads(summarize_chunk, split_rows(self.n)[::stride], self.n)
        return [(summary, 1) for summary in summaries if summary is not None]

    def _iterate_sparse_chunks(self) -> Iterator[tuple[Array, int]]:
        is_whole = self.excludes_whole_rows
        stored = triu(remove_entries(self.observed, self.rows, whole_rows=is_whole), 1).data
        if len(values := stored[(self.low <= stored) & (stored <= self.high)]):
            yield values, 1
        size = len(self.rows)
        pair_count = comb(self.n - size, 2) if is_whole else comb(self.n, 2) - comb(size, 2)
        if zero_count := pair_count - len(stored):
            yield np.zeros(1), zero_count

    def get_diagonal(self) -> Array:
        """Return the diagonal entries outside the block, without clipping."""
        return np.delete(self.observed.diagonal(), self.rows)


@np.errstate(over="ignore", invalid="ignore")
def fit_scaling(entries: CleanEntries) -> Scaling:
    """Fit the affine map that standardises `entries`.

    Returns:
        The off-diagonal mean as the centre, and √n times the standard deviation as the scale. The
        diagonal has a separate offset if it is constant or significantly off centre.

    Raises:
        ConstantMatrixError: All the entries are equal.
        InputError: The squares of the entries overflow or underflow float64.
    """

    def summarize_chunk(values: Array) -> tuple[Any, ...]:
        deviations = values - (mean := values.mean())
        return len(values), mean, deviations @ deviations, values.min(), values.max()

    count, mean, sum_of_squares = 0.0, 0.0, 0.0
    low, high = np.inf, -np.inf
    for (size, chunk_mean, squares, *extremes), repeats in entries.map_chunks(summarize_chunk):
        chunk_count = repeats * size
        shift, new_count = chunk_mean - mean, count + chunk_count
        sum_of_squares += repeats * squares + shift**2 * count * chunk_count / new_count
        count, mean = new_count, mean + shift * chunk_count / new_count
        low, high = min(low, *extremes), max(high, *extremes)
    if not low < high:
        raise ConstantMatrixError(
            "cannot standardise the matrix: its off-diagonal entries outside the candidate "
            "corrupted block are all the same."
        )
    n = entries.n
    scale = float(np.sqrt(n * sum_of_squares / count))
    if not 1e-140 < scale < 1e140:
        raise InputError(
            f"The matrix's entries span {high - low:.3g}, so their squares are outside the range "
            "of float64; rescale the matrix."
        )
    diagonal = entries.get_diagonal()
    if _is_constant(diagonal, scale / n**0.5):
        return Scaling(float(mean), scale, float(np.median(diagonal)))
    # A significant offset is an added multiple of the identity, which must be removed before AMP.
    offset = float(diagonal.clip(*np.quantile(diagonal, [0.01, 0.99])).mean())
    is_significant = abs(offset - mean) > 8 * scale / n
    return Scaling(float(mean), scale, offset if is_significant else float(mean))


def fit_distribution(entries: CleanEntries, scaling: Scaling) -> Distribution | None:
    """Fit the distribution of the off-diagonal `entries`, standardised by `scaling`.

    Returns:
        The Gaussian or uniform distribution if its moments match, and otherwise a rounded
        histogram. None if there are fewer than `MIN_ENTRY_COUNT` entries.
    """
    # A sample identifies a named distribution; a histogram needs the extreme entries.
    stride = entries.n**2 // (2 * SAMPLE_ENTRY_COUNT)
    if stride > 1 and isinstance(entries.observed, np.ndarray):
        sample = _compute_histogram(entries, scaling, stride)
        if named := _match_named_distribution(*sample):
            return named
    values, counts = _compute_histogram(entries, scaling, 1)
    if counts.sum() < MIN_ENTRY_COUNT:
        return None
    return _match_named_distribution(values, counts) or _round_histogram(values, counts)


def fit_diagonal_weight(
    entries: CleanEntries, scaling: Scaling, distribution: Distribution
) -> float:
    """Fit the standard deviation of the diagonal, relative to the off-diagonal `distribution`.

    Returns:
        0 for a constant diagonal, 1 for one that is consistent with the other entries, and
        otherwise the smallest power of 1.25 that covers it.
    """
    diagonal = (entries.get_diagonal() - scaling.diagonal) / _get_entry_std(entries, scaling)
    if _is_constant(diagonal, 1):
        return 0.0
    diagonal = diagonal.clip(-MAX_DIAGONAL_ENTRY, MAX_DIAGONAL_ENTRY)
    rms = np.sqrt(np.mean(diagonal**2))
    range_ratio = np.abs(diagonal).max() / np.abs(distribution.support[0]).max()
    # The GOE's diagonal has √2 times the standard deviation of its other entries.
    if rms < 2**0.5 * (1 + 3 / len(diagonal) ** 0.5) and range_ratio < 1.02:
        return 1.0
    return round(1.25 ** np.ceil(np.log(max(rms, range_ratio)) / np.log(1.25)), 3).item()


def _get_entry_std(entries: CleanEntries, scaling: Scaling) -> float:
    return scaling.scale / entries.n**0.5


def _is_constant(diagonal: Array, entry_std: float) -> bool:
    """Test for a constant `diagonal`, allowing rounding error and a few undetected corruptions."""
    differs = np.abs(diagonal - np.median(diagonal)) > 1e-4 * entry_std
    return bool(differs.mean() < 0.02)


def _compute_histogram(entries: CleanEntries, scaling: Scaling, stride: int) -> tuple[Array, Array]:
    """Return each non-empty bin's mean and count; the outermost bins use the extreme values."""
    entry_std = _get_entry_std(entries, scaling)

    def summarize_chunk(chunk: Array) -> tuple[Array, Array, float, float]:
        values = (chunk - scaling.centre) / entry_std
        bins = (np.arcsinh(values.astype(np.float32)) * BINS_PER_UNIT + BIN_COUNT / 2).astype(int)
        bins.clip(0, BIN_COUNT - 1, out=bins)
        counts, sums = (np.bincount(bins, weights, BIN_COUNT) for weights in (None, values))
        return counts, sums, values.min(), values.max()

    counts, sums = np.zeros(BIN_COUNT), np.zeros(BIN_COUNT)
    low, high = np.inf, -np.inf
    chunks = entries.map_chunks(summarize_chunk, stride)
    for (chunk_counts, chunk_sums, *extremes), repeats in chunks:
        counts += repeats * chunk_counts
        sums += repeats * chunk_sums
        low, high = min(low, *extremes), max(high, *extremes)
    means = sums[counts > 0] / counts[counts > 0]
    means[:1], means[-1:] = low, high
    return means, counts[counts > 0]


def _match_named_distribution(values: Array, counts: Array) -> Distribution | None:
    """Return the uniform or Gaussian distribution if the histogram's moments match it."""
    entry_count = counts.sum()
    skewness, kurtosis = (counts @ values**power / entry_count for power in (3, 4))
    is_continuous = len(values) >= min(20, entry_count / 8)
    standard_error = entry_count**-0.5
    if is_continuous and abs(skewness) < 0.05 + 12 * standard_error:
        is_bounded = np.abs(values).max() < 1.02 * 3**0.5
        if abs(kurtosis - 1.8) < 0.03 + 5 * standard_error and is_bounded:
            return Uniform()
        if abs(kurtosis - 3) < 0.1 + 22 * standard_error:
            return Gaussian()
    return None


def _round_histogram(values: Array, counts: Array) -> Distribution:
    """Round the values and weights to fixed grids, so that similar matrices share a prior."""
    weights = np.exp(np.round(np.log(counts / counts.max()) / LOG_WEIGHT_STEP) * LOG_WEIGHT_STEP)
    if len(values) == 2 and weights.min() == 1:
        return Rademacher()
    value_range = np.ptp(values)
    grid_size = 1
    if len(values) > 2:
        # A wide range needs more grid points, or rounding would merge the bins of the bulk.
        grid_size = VALUE_GRID_SIZE * 2 ** max(0, int(np.log2(value_range / 16)))
    grid_indices = np.round((values - values[0]) / value_range * grid_size)
    is_large = counts.sum() > comb(MAX_DENSIFIED_ROWS, 2)
    if is_large and counts.max() >= (1 - MAX_SPARSE_DENSITY) * counts.sum():
        return Discrete(grid_indices, _round_sparse_weights(counts))
    return Discrete(grid_indices, [float(f"{weight:.4g}") for weight in weights])


def _round_sparse_weights(counts: Array) -> list[float]:
    """Round each count, relative to the mode's, on a grid that is as fine as its standard error.

    The values below the mode have a shifted grid. With equal weights on ±1, many rows would sum to
    exactly the mean, and rounding errors would decide their signs in AMP's first step.
    """
    halvings = np.ceil(np.log2(LOG_WEIGHT_STEP * counts**0.5 / MAX_SPARSE_STEP_ERRORS)).clip(0)
    steps = LOG_WEIGHT_STEP / 2**halvings
    shifts = (np.arange(len(counts)) < counts.argmax()) / 4
    levels = np.round(np.log(counts / counts.max()) / steps - shifts) + shifts
    return [float(f"{weight:.6g}") for weight in np.exp(levels * steps)]

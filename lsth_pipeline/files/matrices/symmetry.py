"""Make a dense or sparse matrix symmetric, or check that it is, without a dense temporary."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations_with_replacement, compress
from typing import Any, NamedTuple

import numpy as np

from lsth_pipeline.errors import InputError
from lsth_pipeline.files.arrays import is_sparse
from lsth_pipeline.files.matrices.unchecked import Matrix, UncheckedMatrix
from lsth_pipeline.files.read_options import format_option
from lsth_pipeline.linalg.threads import map_in_threads

SYMMETRIZE_HINT = (
    f"to combine both directions, pass {format_option('symmetrize', 'max')}, sum or mean"
)
_TILE_SIZE = 192  # A tile and its transpose fit in one core's cache.
_SAMPLE_ROW_COUNT = 64  # The number of rows from which the rounding error is estimated.
_MAX_DECIMALS = 7  # With this many, the relative tolerance covers the rounding error.
_MIN_RELATIVE_TOLERANCE = 1e-5  # Covers the six digits of %g, and float32 arithmetic.


class _EntryPairs(NamedTuple):
    """The entries at (`rows`, `columns`), and those at (`columns`, `rows`). All four broadcast."""

    rows: np.ndarray
    columns: np.ndarray
    entries: np.ndarray
    transposed: np.ndarray

    def has_violation(self) -> bool:
        """Return whether any pair is unequal or not finite."""
        return not (np.isfinite(self.entries).all() and (self.entries == self.transposed).all())

    def locate_maximum(self, scores: np.ndarray) -> tuple[int, int]:
        """Return the matrix index of the pair that has the largest of `scores`."""
        rows, columns = np.broadcast_arrays(self.rows, self.columns)
        return int(rows.flat[scores.argmax()]), int(columns.flat[scores.argmax()])


def require_symmetric(matrix: UncheckedMatrix, source: str) -> Matrix:
    """Return the values as exactly symmetric float64, C-contiguous or in canonical CSR format.

    Entries (i, j) and (j, i) are averaged if they differ only by rounding error. A dense array is
    copied only if necessary.

    Raises:
        InputError: If an entry is not finite, or the asymmetry exceeds rounding error.
    """
    values: Any = matrix.values
    if not matrix.is_valid and (unequal_pairs := list(_iterate_unequal_pairs(values))):
        _require_finite(matrix, unequal_pairs, source)
        _require_within_tolerance(matrix, unequal_pairs, source)
        values = _combine_transposed(values, "mean")
    if is_sparse(values):
        values = values.astype(np.float64, copy=False)
        values.eliminate_zeros()
        values.sort_indices()
        return values
    # The transpose of a Fortran-ordered array is C-contiguous, which avoids a copy.
    return np.asarray(values.T if values.flags.f_contiguous else values, np.float64, order="C")


def combine_triangles(matrix: UncheckedMatrix, rule: str | None) -> UncheckedMatrix:
    """Mirror the only triangle that a file stores, or combine the triangles by `rule`.

    A zero triangle counts as omitted only if the other has at least n nonzero entries. Fewer are
    more likely an error than a storage format. The diagonal is never changed.
    """
    values, description = matrix.values, matrix.description
    for name, view in (("upper", values), ("lower", values.T)) if matrix.may_be_triangle else ():
        if view.shape[0] > 2 and _omits_lower_triangle(view, may_be_zero=rule is None):
            description += f", mirrored from its {name} triangle"
            return replace(matrix, values=_mirror_triangle(view), description=description)
    if rule is None:
        return matrix
    values = _combine_transposed(values, rule)
    return replace(
        matrix, values=values, description=f"{description}, symmetrized by {rule}", is_valid=False
    )


def _omits_lower_triangle(values: Any, may_be_zero: bool) -> bool:
    n = values.shape[0]
    if is_sparse(values):
        rows, columns = values.nonzero()
        return may_be_zero and not (rows > columns).any() and (rows < columns).sum() >= n
    lower_rows = [values[row, :row] for row in range(1, n)]
    return all(np.isnan(row).all() for row in lower_rows) or (
        may_be_zero
        and not any(row.any() for row in lower_rows)
        and np.count_nonzero(values) - np.count_nonzero(values.diagonal()) >= n
    )


def _mirror_triangle(upper: Any) -> Matrix:
    """Copy the upper triangle to the lower, in place if it is dense."""
    if is_sparse(upper):
        return _combine_transposed(upper.tocsr(), "sum")
    for row in range(1, len(upper)):
        upper[row, :row] = upper[:row, row]
    return upper


def _combine_transposed(values: Any, rule: str) -> Matrix:
    """Return a float64 copy with the sum, mean or max of entries (i, j) and (j, i) in both."""

    def combine_pairs(pairs: _EntryPairs) -> np.ndarray:
        first, second = pairs.entries.astype(np.float64), pairs.transposed.astype(np.float64)
        if rule == "max":  # In magnitude, so that a negative weight takes precedence over no edge.
            low, high = np.minimum(first, second), np.maximum(first, second)
            return np.where(-low > high, low, high)
        if rule == "mean":
            return np.where(first == second, first, first / 2 + second / 2)
        return np.where(pairs.rows == pairs.columns, first, first + second)

    if is_sparse(values):
        pairs = _pair_stored_entries(values)
        return type(values)((combine_pairs(pairs), (pairs.rows, pairs.columns)), values.shape)
    combined = np.empty(values.shape)
    for rows, columns, pairs in _iterate_tiles(values):
        combined[rows, columns] = tile = combine_pairs(pairs)
        combined[columns, rows] = tile.T
    return combined


def _iterate_unequal_pairs(values: Any) -> Iterator[_EntryPairs]:
    """Yield groups of pairs that cover every entry that is asymmetric or not finite."""
    if not is_sparse(values):
        tiles = [pairs for _, _, pairs in _iterate_tiles(values)]
        yield from compress(tiles, map_in_threads(_EntryPairs.has_violation, tiles, len(values)))
    elif (values != values.T).nnz or not np.isfinite(values.data).all():
        yield _pair_stored_entries(values)


def _iterate_tiles(values: np.ndarray) -> Iterator[tuple[slice, slice, _EntryPairs]]:
    """Yield the tiles on and above the diagonal, as views."""
    indices = np.arange(len(values))
    spans = [slice(start, start + _TILE_SIZE) for start in indices[::_TILE_SIZE]]
    for rows, columns in combinations_with_replacement(spans, 2):
        tiles = values[rows, columns], values[columns, rows].T
        yield rows, columns, _EntryPairs(indices[rows, None], indices[columns], *tiles)


def _pair_stored_entries(values: Any) -> _EntryPairs:
    """Return the pairs of a sparse matrix in which either entry is nonzero."""
    is_nonzero = values.astype(bool)
    rows, columns = (is_nonzero + is_nonzero.T).nonzero()
    if not rows.size:  # SciPy would return sparse arrays for empty indices.
        return _EntryPairs(rows, columns, values.data[:0], values.data[:0])
    return _EntryPairs(rows, columns, values[rows, columns], values[columns, rows])


def _require_finite(matrix: UncheckedMatrix, groups: list[_EntryPairs], source: str) -> None:
    for pairs in groups:
        if (is_invalid := ~(np.isfinite(pairs.entries) & np.isfinite(pairs.transposed))).any():
            index = pairs.locate_maximum(is_invalid)
            index = index[::-1] if np.isfinite(matrix.values[index]) else index
            description = "NaN or missing" if np.isnan(matrix.values[index]) else "infinite"
            hint = f"; for a zero diagonal, pass {format_option('format', 'no-diagonal')}"
            raise InputError(
                f"{source} must be finite, but entry {matrix.format_index(*index)} is "
                f"{description}{matrix.indexing_note}"
                + (hint if np.isnan(matrix.values.diagonal()).all() else "")
            )


def _require_within_tolerance(
    matrix: UncheckedMatrix, groups: list[_EntryPairs], source: str
) -> None:
    """Raise `InputError` for the largest asymmetry that exceeds rounding error."""
    values = matrix.values
    # Sample at random, because evenly spaced rows could all belong to one strided block.
    sample = np.random.default_rng(0).permutation(values.shape[0])[:_SAMPLE_ROW_COUNT]
    relative, absolute = _estimate_tolerance(values[sample])
    max_violation, row, column = 0.0, 0, 0
    for pairs in groups:
        # Halve the operands first, because their difference may overflow.
        first, second = (np.divide(operand, 2, dtype=np.float64) for operand in pairs[2:])
        violations = np.abs(first - second)
        violations *= violations > np.maximum(relative * np.abs(first), absolute / 2)
        if violations.max() > max_violation:
            max_violation, (row, column) = violations.max(), pairs.locate_maximum(violations)
    if max_violation:
        raise InputError(
            f"{source} is not symmetric: at worst, entry {matrix.format_index(row, column)} is "
            f"{float(values[row, column]):.10g} but entry {matrix.format_index(column, row)} is "
            f"{float(values[column, row]):.10g}{matrix.indexing_note}; {SYMMETRIZE_HINT}"
            + matrix.asymmetry_hint
        )


def _estimate_tolerance(sample_rows: Any) -> tuple[float, float]:
    """Return the relative and absolute error that the dtype and the printed precision allow."""
    if sample_rows.dtype.kind != "f":
        return 0.0, 0.0
    relative = max(_MIN_RELATIVE_TOLERANCE, 2 * float(np.finfo(sample_rows.dtype).eps))
    magnitudes = abs(sample_rows.astype(np.float64))
    row_means = (magnitudes / magnitudes.shape[1]).sum(axis=1)
    # A corrupted block spans fewer than half of the rows, so the lower quartile is robust to it.
    scale = float(np.quantile(row_means, 0.25, method="lower"))
    absolute = relative * scale
    magnitudes = magnitudes.data if is_sparse(magnitudes) else magnitudes
    magnitudes = magnitudes[(magnitudes > 1e-300) & (magnitudes < 1e6 * scale)]
    decimals = _count_decimals(magnitudes)
    if decimals == 0:
        return relative, absolute
    # Values with under three decimals are treated as exact, so 0.25 differs from 0.26.
    if 3 <= decimals < _MAX_DECIMALS and 10.0**-decimals < scale / 4:
        return relative, max(absolute, 1.001 * 10.0**-decimals)
    mantissa_decimals = _count_decimals(magnitudes / 10 ** np.floor(np.log10(magnitudes)))
    if mantissa_decimals >= 3:
        return max(relative, 1.001 * 10.0**-mantissa_decimals), absolute
    return relative, absolute


def _count_decimals(magnitudes: np.ndarray) -> int:
    """Return the number of decimals that represents all `magnitudes`, up to `_MAX_DECIMALS`."""
    for decimals in range(_MAX_DECIMALS):
        if (np.abs(magnitudes.round(decimals) - magnitudes) <= 1e-13 * magnitudes).all():
            return decimals
    return _MAX_DECIMALS

"""Decide whether a table that holds one triangle includes its diagonal, and insert it if not."""

from dataclasses import replace

import numpy as np

from lsth_pipeline.errors import InputError
from lsth_pipeline.files.matrices.unchecked import UncheckedMatrix, attach_labels
from lsth_pipeline.files.read_options import format_option
from lsth_pipeline.files.tables import Table


def is_triangle(values: np.ndarray) -> bool:
    """Return whether exactly one corner of `values` is missing, and it is off the diagonal."""
    is_missing = np.isnan(values[np.ix_([0, -1], [0, -1])])
    return is_missing.sum() == 1 and not is_missing.diagonal().any()


def require_diagonal(rows: Table, values: np.ndarray, labels: list[str], header: list[str]) -> None:
    """Raise `InputError` unless the triangle `values` is known to include its diagonal.

    Args:
        rows: The table that `values` was parsed from.
        values: The triangle, with NaN in the other.
        labels: The first column of `rows` if it labels them; otherwise empty.
        header: The cells of the line before `rows`, which may be a title.
    """
    if rows.separator and len(header) > rows.width + 1:
        cause = f"the header has {len(header):,} columns, but {len(rows):,} rows follow"
        raise rows.build_error(0, cause)
    if rows.options.format is None and not _includes_diagonal(rows, values, labels, header):
        raise InputError(
            f"{rows.source} is a triangle that may or may not include its diagonal; pass "
            f"{format_option('format', 'matrix')} if it does ({len(rows):,} rows), or "
            f"{format_option('format', 'no-diagonal')} if it does not"
        )


def insert_diagonal(values: np.ndarray, labels: list[str], header: list[str]) -> UncheckedMatrix:
    """Return the matrix that has the triangle `values` next to a diagonal of zeros."""
    is_lower = np.isnan(values[0, -1])
    lower = values if is_lower else values.T
    if _is_range(lower[:, 0]):  # These are row or column numbers.
        lower, labels = lower[1:, 1:], []
    padded = np.pad(np.tril(lower), ((1, 0), (0, 1)))
    names = [name for name in header if name]
    if any(labels):
        names = [*names[:1], *labels] if is_lower else [*labels, *names[-1:]]
    row_labels = tuple(names) if len(set(names)) == len(padded) else None
    matrix = attach_labels(padded + padded.T, row_labels, None)
    return replace(matrix, description="a triangle without its diagonal")


def _includes_diagonal(
    rows: Table, values: np.ndarray, labels: list[str], header: list[str]
) -> bool:
    """Return whether the labels, a constant diagonal or the padding show a diagonal."""
    n, is_lower = len(values), np.isnan(values[0, -1])
    # Row numbers, a longer header and a blank first column each belong to a larger matrix.
    if (
        _is_range(values[:, 0] if is_lower else values[0])
        or (rows.separator and len(header) > rows.width)
        or set(labels) == {""}
    ):
        return False
    if 2 < n <= len(header) <= rows.width:
        # R prints a `dist` with column labels that are offset from its row labels by one.
        return len(set(header[-n:]) & set(labels)) in (0, n)
    if len(set(values.diagonal())) == 1:
        return True
    if all(len(rows.split_line(rows.get_raw_line(row))) == rows.width for row in (0, -1)):
        # The rows are padded to a square, which a blank row would precede without the diagonal.
        return len(rows.split_line(rows.get_raw_line(0, -1))) < rows.width
    # Without the diagonal, the first row's label would be on a line of its own, as in PHYLIP.
    return bool(labels and is_lower and not header)


def _is_range(values: np.ndarray) -> bool:
    """Return whether `values` count from 0 or 1."""
    return len(values) > 2 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())

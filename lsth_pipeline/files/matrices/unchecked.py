"""The output type of every matrix reader, its labels, and the shape check before allocation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lsth_pipeline import limits
from lsth_pipeline.errors import InputError, LimitError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

type Matrix = np.ndarray | csr_array
type Labels = tuple[str, ...] | None

PCA_HINT = "for a table of samples × features, use `lsth pca` or `lsth.fit_pca`"


@dataclass(frozen=True)
class UncheckedMatrix:
    """A square real array that has not yet been checked for finiteness or symmetry."""

    values: Matrix  # Owned by the reader if it is sparse.
    labels: Labels = None
    description: str = "a matrix"  # How the input was interpreted.
    asymmetry_hint: str = ""  # An alternative parse of the file, for the "not symmetric" error.
    may_be_triangle: bool = False  # Whether the format may omit a triangle, or fill it with zeros.
    is_edge_list: bool = False
    is_valid: bool = False  # Whether `values` is finite and symmetric by construction.

    def format_index(self, row: int, column: int) -> str:
        """Format the position of an entry with the input's labels."""
        if self.labels is None:
            return f"({row}, {column})"
        return f"({self.labels[row]}, {self.labels[column]})"

    @property
    def indexing_note(self) -> str:
        """The suffix for an error message that contains unlabelled indices."""
        return " (counting from 0)" if self.labels is None else ""


def require_square(shape: Sequence[int], source: str, *, is_sparse: bool = False) -> int:
    """Return n if `shape` is (n, n) and within the limits; otherwise raise `InputError`."""
    if 0 in shape:
        raise InputError(f"{source} is empty: its shape is {tuple(shape)}")
    if len(shape) != 2:
        raise InputError(f"{source} is not a square matrix: its shape is {tuple(shape)}")
    n, column_count = map(int, shape)
    if n != column_count:
        raise InputError(f"{source} is not square: it is {n}×{column_count}; {PCA_HINT}")
    if n < 2:
        raise InputError(f"{source} is {n}×{n}; a matrix needs at least 2 rows")
    max_rows = limits.MAX_SPARSE_ROWS if is_sparse else limits.MAX_DENSE_ROWS
    if n > max_rows:
        raise LimitError(
            f"{source} has {n:,} rows, past the limit of {max_rows:,} "
            f"for a {'sparse' if is_sparse else 'dense'} matrix"
        )
    return n


def build_range_labels(start: int, count: int) -> tuple[str, ...]:
    """Return `count` consecutive integers from `start`, as strings."""
    return tuple(map(str, range(start, start + count)))


def normalize_labels(names: Iterable[object]) -> Labels:
    """Convert `names` to strings, or to None if they are 0, 1, …, n − 1."""
    labels = tuple(map(str, names))
    return None if labels == build_range_labels(0, len(labels)) else labels


def attach_labels(values: Matrix, row_labels: Labels, column_labels: Labels) -> UncheckedMatrix:
    """Label a matrix, reordering its columns if their labels are a permutation of the rows'."""
    n = values.shape[0]
    if row_labels and column_labels and row_labels != column_labels:
        unique_labels = set(row_labels)
        if len(unique_labels) == n and unique_labels == set(column_labels):
            column_by_label = {label: column for column, label in enumerate(column_labels)}
            values = values[:, [column_by_label[label] for label in row_labels]]
    # Explicit labels take precedence over defaults: pandas counts from 0, and R from 1 or V1.
    zero_based, one_based = build_range_labels(0, n), build_range_labels(1, n)
    if column_labels == tuple(f"V{number}" for number in one_based):
        column_labels = one_based
    for labels in (row_labels, column_labels):
        if labels and labels not in (zero_based, one_based):
            return UncheckedMatrix(values, labels)
    return UncheckedMatrix(values, normalize_labels(row_labels or column_labels or zero_based))

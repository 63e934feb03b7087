"""The observed entries of a tensor, and their validation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lsth_pipeline import limits
from lsth_pipeline.errors import InputError

type Indices = NDArray[np.int32]
type Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Entries:
    """The m observed entries of a tensor. Only the `from_*` constructors validate their input.

    Attributes:
        indices: The index set Ω, as a zero-based array of shape (m, order).
        values: The observed value y at each index.
        shape: The shape of the full tensor.
    """

    indices: Indices
    values: Floats
    shape: tuple[int, ...]

    @classmethod
    def from_coordinates(
        cls, indices: ArrayLike, values: ArrayLike, shape: Sequence[int] | None = None
    ) -> Entries:
        """Validate a coordinate list. `shape` defaults to the smallest that contains `indices`.

        Raises:
            InputError: If an index is malformed, out of range or duplicated, or a value is masked
                or not finite.
        """
        value_array = require_real_array("values", values)
        if np.ma.is_masked(values):
            raise InputError("values contains masked elements; omit the missing entries instead")
        if value_array.ndim != 1:
            raise InputError(f"values must be one-dimensional; got shape {value_array.shape}")
        limits.require_count(
            "the number of entries", len(value_array), 1, limits.MAX_TENSOR_ENTRIES
        )
        index_array = _require_integer_matrix(indices)
        if len(index_array) != len(value_array):
            raise InputError(
                f"indices has {len(index_array):,} rows but values has length {len(value_array):,}"
            )
        if shape is None:
            shape = [max(int(max_index), 0) + 1 for max_index in index_array.max(0)]
        shape = require_shape(shape)
        entries = cls(require_indices(index_array, shape), value_array.astype(np.float64), shape)
        is_finite = np.isfinite(entries.values)
        if not is_finite.all():
            row = int(np.argmin(is_finite))
            raise InputError(
                f"the entry at {tuple(entries.indices[row].tolist())} is {entries.values[row]}; "
                "values must be finite, so omit the missing entries"
            )
        if duplicate_rows := find_first_duplicate(entries.indices):
            first_row, second_row = duplicate_rows
            raise InputError(
                f"the index {tuple(entries.indices[first_row].tolist())} is duplicated, in rows "
                f"{first_row} and {second_row}; keep one value, or average them"
            )
        return entries

    @classmethod
    def from_dense(cls, tensor: ArrayLike) -> Entries:
        """Return the entries of `tensor` that are neither NaN nor masked.

        Raises:
            InputError: If `tensor` is not a real array, or has no such entry.
        """
        array = require_real_array("the tensor", tensor)
        shape = require_shape(array.shape)
        is_observed = ~np.isnan(array)
        if np.ma.isMaskedArray(tensor):
            is_observed &= ~np.ma.getmaskarray(tensor)
        entry_count = np.count_nonzero(is_observed)
        if not entry_count:
            raise InputError(f"every entry is missing (NaN or masked) in a tensor of shape {shape}")
        limits.require_count("the number of entries", entry_count, 1, limits.MAX_TENSOR_ENTRIES)
        return cls.from_coordinates(np.argwhere(is_observed), array[is_observed], shape)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def order(self) -> int:
        """The number of modes."""
        return len(self.shape)

    def ravel_indices(self, modes: Iterable[int]) -> NDArray[np.int64]:
        """Return each entry's flat index over `modes`, as defined by `compute_row_keys`."""
        return compute_row_keys((self.indices[:, mode], self.shape[mode]) for mode in modes)

    def take(self, rows: NDArray) -> Entries:
        """Return the entries selected by `rows`, an integer array or a boolean mask."""
        return Entries(self.indices[rows], self.values[rows], self.shape)

    def with_values(self, values: Floats) -> Entries:
        """Return entries with the same indices and the given `values`."""
        return Entries(self.indices, values, self.shape)

    def count_per_slice(self, mode: int) -> NDArray[np.int64]:
        """Return the number of entries in each slice of `mode`."""
        return np.bincount(self.indices[:, mode], minlength=self.shape[mode])

    def remove_empty_slices(self) -> tuple[Entries, list[NDArray[np.bool_]]]:
        """Return the entries reindexed without empty slices, and each mode's mask of the others."""
        masks = [self.count_per_slice(mode) > 0 for mode in range(self.order)]
        if all(map(np.all, masks)):
            return self, masks
        columns = [
            (np.cumsum(mask) - 1)[mode_indices]
            for mask, mode_indices in zip(masks, self.indices.T, strict=True)
        ]
        shape = tuple(int(mask.sum()) for mask in masks)
        return Entries(np.stack(columns, axis=1).astype(np.int32), self.values, shape), masks


def require_real_array(name: str, values: ArrayLike) -> NDArray:
    """Return `values` as a real array, or raise an `InputError` that refers to it as `name`."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} must be rectangular, but its rows differ in length") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must contain real numbers; got dtype {array.dtype}")
    return array


def require_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """Return `shape` as a tuple, or raise `InputError` if it is malformed or exceeds the limits."""
    if np.asarray(shape, dtype=object).ndim != 1:
        raise InputError(f"shape must be a sequence of integers, like (30, 40, 50); got {shape!r}")
    limits.require_count("the tensor's order", len(shape), 2, limits.MAX_TENSOR_ORDER)
    return tuple(
        limits.require_count("a dimension", size, 1, limits.MAX_TENSOR_DIMENSION) for size in shape
    )


def require_indices(indices: ArrayLike, shape: tuple[int, ...]) -> Indices:
    """Return `indices` as an (m, order) array, or raise `InputError` if one is outside `shape`."""
    array = _require_integer_matrix(indices)
    if array.shape[1] != len(shape):
        raise InputError(
            f"indices must have one row per entry and {len(shape)} columns; got shape {array.shape}"
        )
    is_out_of_range = (array < 0) | (array >= shape)
    if is_out_of_range.any():
        index = tuple(map(int, array[np.argmax(is_out_of_range.any(axis=1))]))
        raise InputError(f"the zero-based index {index} is out of range for shape {shape}")
    return np.ascontiguousarray(array, dtype=np.int32)


def find_first_duplicate(indices: NDArray) -> tuple[int, int] | None:
    """Return the row numbers of two equal rows of `indices`, or None if all rows are distinct."""
    keys = compute_row_keys((column, int(column.max(initial=0)) + 1) for column in indices.T)
    sorted_keys = np.sort(keys)
    duplicate_keys = sorted_keys[1:][sorted_keys[1:] == sorted_keys[:-1]]
    if not len(duplicate_keys):
        return None
    first_row, second_row = np.flatnonzero(keys == duplicate_keys[0])[:2]
    return int(first_row), int(second_row)


def compute_rms(values: Floats) -> float:
    """Return the root mean square of `values`, without overflow or underflow."""
    max_magnitude = np.abs(values).max(initial=0)
    if not max_magnitude:
        return 0.0
    return float(max_magnitude * np.sqrt(np.mean((values / max_magnitude) ** 2)))


def compute_row_keys(columns: Iterable[tuple[NDArray, int]]) -> NDArray[np.int64]:
    """Return one integer key per row, such that two keys are equal only if their rows are.

    Each element of `columns` is an index column and its dimension. The key is the row-major flat
    index or, if that would overflow int64, another integer with the same ordering.
    """
    (first_column, key_range), *other_columns = columns
    keys = first_column.astype(np.int64)
    for column, size in other_columns:
        if key_range * size >= 1 << 63:
            keys, key_range = np.unique(keys, return_inverse=True)[1], len(keys)
        keys *= size
        keys += column
        key_range *= size
    return keys


def _require_integer_matrix(indices: ArrayLike) -> NDArray:
    array = require_real_array("indices", indices)
    if array.ndim != 2:
        raise InputError(f"indices must have shape (entries, order); got shape {array.shape}")
    is_integral = array.dtype.kind in "iu" or (
        array.dtype.kind == "f" and np.isfinite(array).all() and (array % 1 == 0).all()
    )
    if not is_integral:
        raise InputError(f"indices must be integers; got non-integer values of dtype {array.dtype}")
    return array

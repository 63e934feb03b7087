"""Convert stored arrays and Python objects to matrices."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from lsth_pipeline import limits
from lsth_pipeline.errors import InputError, prefix_errors
from lsth_pipeline.files.arrays import Archive, is_sparse, require_real
from lsth_pipeline.files.matrices.graphs import convert_graph
from lsth_pipeline.files.matrices.unchecked import (
    PCA_HINT,
    UncheckedMatrix,
    attach_labels,
    build_range_labels,
    normalize_labels,
    require_square,
)
from lsth_pipeline.options import ReadOptions


def convert_archive(archive: Archive, options: ReadOptions) -> UncheckedMatrix:
    """Load the only square array of `archive`, with its labels."""
    array = archive.select_array(
        "square", lambda shape: len(shape) == 2 and shape[0] == shape[1] > 1
    )
    n = require_square(array.shape, archive.source, is_sparse=array.is_sparse)
    values = convert_object(array.load(), archive.source, options).values
    row_labels = archive.load_labels(array, 0) or build_range_labels(archive.first_index, n)
    column_labels = archive.load_labels(array, 1) or ()
    matrix = attach_labels(values, normalize_labels(row_labels), normalize_labels(column_labels))
    (name,) = (name for name, other in archive.arrays.items() if other is array)
    description = f"the array {name!r}" if name else "an array"
    return replace(matrix, description=description, may_be_triangle=True)


def convert_object(matrix: Any, source: str, options: ReadOptions) -> UncheckedMatrix:
    """Convert a Python object to a matrix. A dense array is not copied if possible."""
    if is_instance(matrix, "xarray", "DataArray"):
        require_square(matrix.shape, source)
        matrix = matrix.to_pandas()
    if is_instance(matrix, "pandas", "DataFrame"):
        return _convert_dataframe(matrix, source)
    if is_instance(matrix, "networkx", "Graph"):
        return convert_graph(matrix, source, options)
    if not hasattr(matrix, "shape"):
        matrix = _convert_nested_lists(matrix, source)
    require_square(matrix.shape, source, is_sparse=is_sparse(matrix))  # Before it is loaded.
    if is_sparse(matrix):
        return _convert_sparse(matrix, source)
    values = np.asarray(matrix)
    require_real(values.dtype, source)
    if np.ma.is_masked(matrix):
        values = np.where(matrix.mask, np.nan, values)
    return UncheckedMatrix(values)


def is_instance(value: object, module: str, class_name: str) -> bool:
    """Apply `isinstance` without importing `module` if the caller has not imported it."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], class_name))


def _convert_sparse(matrix: Any, source: str) -> UncheckedMatrix:
    from scipy.sparse import csr_array

    require_real(matrix.dtype, source)
    with prefix_errors(source):
        limits.require_count("the number of entries", matrix.nnz, 0, limits.MAX_SPARSE_ENTRIES)
    values = csr_array(matrix, copy=True)
    values.sum_duplicates()
    return UncheckedMatrix(values)


def _convert_nested_lists(rows: object, source: str) -> np.ndarray:
    if not isinstance(rows, list | tuple):
        raise InputError(f"expected a matrix, a path or a URL, not {type(rows).__name__}")
    try:
        return np.array(rows)
    except ValueError:
        raise InputError(f"{source} is not square: its rows differ in length") from None


def _convert_dataframe(frame: Any, source: str) -> UncheckedMatrix:
    for name, dtype in frame.dtypes.items() if len(frame) else ():
        if dtype.kind not in "biuf":
            raise InputError(
                f"column {name!r} of {source} has dtype {dtype}, not a real type; "
                f"if it labels the rows, make it the index; {PCA_HINT}"
            )
    require_square(frame.shape, source)
    values = frame.to_numpy()
    if values.dtype == object:  # Nullable columns, or a mix of boolean and numeric columns.
        values = frame.to_numpy(dtype=np.float64, na_value=np.nan)
    return attach_labels(values, tuple(map(str, frame.index)), tuple(map(str, frame.columns)))

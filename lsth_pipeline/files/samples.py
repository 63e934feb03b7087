"""Read a table of samples × features, leaving sparse and out-of-core values as they are."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from lsth_pipeline.errors import InputError
from lsth_pipeline.files.arrays import Archive, require_real
from lsth_pipeline.files.formats import open_content
from lsth_pipeline.files.location import Location
from lsth_pipeline.files.tables.frames import read_frame, select_table
from lsth_pipeline.options import DEFAULT_READ_OPTIONS, ReadOptions

if TYPE_CHECKING:
    from collections.abc import Sequence

    import pandas as pd

CHUNK_SIZE = "16 MiB"  # Dask's default of 128 MiB would exhaust a small worker.

type Labels = tuple[str, ...]


@dataclass(frozen=True)
class LabelledTable:
    """A two-dimensional table of real numbers, in which NaN marks a missing value.

    Attributes:
        values: A NumPy array, a memory map, a CSR array or a Dask array. It may share memory with
            the caller's object, and must not be modified.
        labels: The row labels, or None if they are 0, 1, …, n − 1.
        feature_names: The column labels, likewise.
        annotations: The columns that are not features, as text, by name.
        source: The file's path or URL without credentials, or None for a Python object.
    """

    values: Any
    labels: Labels | None = None
    feature_names: Labels | None = None
    annotations: dict[str, Labels] | None = None
    source: str | None = None


def load_table(
    source: Any, label_columns: Sequence[str] = (), options: ReadOptions = DEFAULT_READ_OPTIONS
) -> LabelledTable:
    """Read a table, and set aside its columns of text and those in `label_columns`.

    Args:
        source: A path, a URL, a DataFrame, a DataArray, an AnnData, nested lists, or a NumPy,
            SciPy sparse, Dask or Zarr array. A `LabelledTable` is returned unchanged.
        label_columns: The names of numeric columns that are not features.
        options: The reading options, for a file.

    Raises:
        InputError: If the input is unreadable, or is not a table of real numbers.
    """
    if isinstance(source, LabelledTable):
        return source
    if not isinstance(source, str | os.PathLike | Location):
        return _convert_object(source, label_columns, "the table")
    location = Location(source)
    table = _convert_object(_open_file(location, options), label_columns, str(location))
    return replace(table, source=str(location))


class _AnnotatedArray(NamedTuple):
    """Values with labels, under the attribute names of AnnData."""

    X: Any
    obs_names: Any
    var_names: Any
    obs: Any


def _open_file(location: Location, options: ReadOptions) -> Any:
    """Return the file's content in the form that takes the least memory."""
    if options.missing is None:
        with open_content(location, options) as content:
            if isinstance(content, Archive):
                array = select_table(content)
                values = _map_file(location) if location.is_local else None
                values = (array.open_lazily or array.load)() if values is None else values
                if len(array.shape) != 2:
                    return values
                labels, feature_names = (content.load_labels(array, axis) for axis in (0, 1))
                return _AnnotatedArray(values, labels, feature_names, content.annotations)
    return read_frame(location, options)


def _map_file(location: Location) -> np.ndarray | None:
    """Return the memory map of an intact .npy file, and otherwise None."""
    if location.name.lower().endswith(".npy") and not location.is_directory():
        with suppress(ValueError):
            return np.lib.format.open_memmap(location.path, "r")
    return None


def _convert_object(source: Any, label_columns: Sequence[str], name: str) -> LabelledTable:
    import pandas as pd

    if isinstance(source, pd.DataFrame):
        return _convert_frame(source, label_columns, name)
    if hasattr(source, "obs_names"):
        annotations = None if source.obs is None else _convert_annotations(source.obs)
        labels, feature_names = map(_convert_labels, (source.obs_names, source.var_names))
        return LabelledTable(_convert_values(source.X, name), labels, feature_names, annotations)
    if hasattr(source, "dims") and hasattr(source, "data"):  # a DataArray
        values = _convert_values(source.data, name)
        labels, feature_names = (_convert_labels(source.get_index(axis)) for axis in source.dims)
        return LabelledTable(values, labels, feature_names)
    return LabelledTable(_convert_values(source, name))


def _convert_values(values: Any, name: str) -> Any:
    if hasattr(values, "to_memory"):  # the sparse `X` of an AnnData in backed mode
        values = values.to_memory()
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    elif hasattr(values, "chunks") and not hasattr(values, "dask"):  # Zarr or HDF5
        import dask.array

        values = dask.array.from_array(values, chunks=(CHUNK_SIZE, -1), name=False)
    elif not (sparse.issparse(values) or hasattr(values, "dask")):
        try:
            values = np.asarray(values)
        except ValueError:
            raise InputError(f"{name} has rows of different lengths") from None
    if values.ndim != 2 or not all(size > 0 for size in values.shape):
        raise InputError(f"{name} has shape {values.shape}; expected (samples, features)")
    require_real(values.dtype, name)
    if sparse.issparse(values):
        values = sparse.csr_array(values)
        if not values.has_canonical_format:
            values = values.copy()
            values.sum_duplicates()
    return values


def _convert_frame(frame: pd.DataFrame, label_columns: Sequence[str], name: str) -> LabelledTable:
    import pandas as pd

    names = [str(column) for column in frame.columns]
    frame = frame.infer_objects()
    for column, cells in frame.select_dtypes("object", exclude="str").items():
        is_number = pd.to_numeric(cells, errors="coerce").notna()
        if column not in label_columns and 2 * is_number.sum() > cells.count():
            raise InputError(
                f"column {column!r} of {name} holds mostly numbers, but has the type object; "
                "convert it with pandas.to_numeric, or list it in label_columns"
            )
    is_numeric = [pd.api.types.is_numeric_dtype(dtype) for dtype in frame.dtypes]
    is_feature = np.array(is_numeric, bool) & ~np.isin(names, list(map(str, label_columns)))
    if not is_feature.any():
        raise InputError(f"{name} has no numeric column")
    features = frame if is_feature.all() else frame.loc[:, is_feature]
    dtypes = set(features.dtypes)
    values: Any
    if all(isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in dtypes):
        values = features.sparse.to_coo()
    elif all(isinstance(dtype, np.dtype) and dtype.kind != "b" for dtype in dtypes):
        values = features.to_numpy()
    else:
        values = features.to_numpy(float, na_value=np.nan)
    annotations = _convert_annotations(frame.loc[:, ~is_feature])
    # Without an index, the first column that identifies the rows labels them.
    identifiers = (
        column for column in (annotations or {}).values() if len({*column}) == len(frame)
    )
    labels = _convert_labels(frame.index) or next(identifiers, None)
    feature_names = _convert_labels(features.columns)
    return LabelledTable(_convert_values(values, name), labels, feature_names, annotations)


def _convert_annotations(frame: pd.DataFrame) -> dict[str, Labels] | None:
    return {
        str(name): tuple(map(str, column.astype(object).where(column.notna(), "")))
        for name, column in frame.items()
    } or None


def _convert_labels(labels: Any) -> Labels | None:
    """Return `labels` as text, or None if there are none or they count from 0."""
    texts = () if labels is None else tuple(map(str, labels))
    return None if texts == tuple(map(str, range(len(texts)))) else texts

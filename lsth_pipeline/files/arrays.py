"""Lazy readers for .npy, .npz, .mat and Zarr, which read only headers until an array is loaded."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import IO, Any
from zipfile import ZipFile

import numpy as np

from lsth_pipeline import limits
from lsth_pipeline.errors import InputError, prefix_errors
from lsth_pipeline.files.location import Location, is_transport_failure
from lsth_pipeline.files.read_options import format_option

type Shape = tuple[int, ...]

_SPARSE_NPZ_MEMBERS = {"format", "shape", "data"}
_ENCODING_ATTRIBUTES = {"_FillValue", "missing_value", "scale_factor", "add_offset"}
_MATLAB_OBJECT_CLASSES = {"struct", "object", "function", "opaque"}


@dataclass(frozen=True)
class LazyArray:
    """A stored array whose shape can be validated before memory is allocated for it."""

    shape: Shape
    load: Callable[[], Any]  # Returns a NumPy array or a SciPy sparse array.
    is_text: bool = False
    dimension_names: tuple[str, ...] = ()  # As xarray stores them.
    open_lazily: Callable[[], Any] | None = None  # Returns an array whose chunks stay on disk.
    is_sparse: bool = False

    def require_table_shape(self, source: str) -> None:
        """Raise `InputError` unless the array has two axes, and fits in memory when dense."""
        if len(self.shape) != 2:
            raise InputError(f"{source} is not a table: its shape is {self.shape}")
        with prefix_errors(source):
            limits.require_count("the cell count", prod(self.shape), 1, limits.MAX_DENSE_ROWS**2)


@dataclass(frozen=True)
class Archive:
    """The arrays in one file, by name."""

    source: str
    arrays: dict[str, LazyArray]
    first_index: int = 0  # 1 for MATLAB.
    key: str | None = None  # The name of the array that the user selected.
    annotations: Any = None  # A DataFrame that describes the rows, as in AnnData.

    def select_array(self, kind: str, accepts_shape: Callable[[Shape], bool]) -> LazyArray:
        """Return the array `key`, the only numeric one, or the only one `accepts_shape` accepts.

        `kind` describes the accepted shapes in error messages, such as "square".
        """
        shapes = {name: array.shape for name, array in self.arrays.items() if not array.is_text}
        candidates = sorted(name for name, shape in shapes.items() if accepts_shape(shape))
        if self.key is not None and "" not in shapes:
            return self.arrays[limits.require_choice(f"{self.source}: key", self.key, shapes)]
        if len(candidates) == 1 or len(shapes) == 1:
            return self.arrays[(candidates or list(shapes))[0]]
        if candidates:
            raise InputError(
                f"{self.source} contains several {kind} arrays ({', '.join(candidates)}); "
                f"select one, as in {format_option('key', candidates[0])}"
            )
        contents = ", ".join(f"{name} {shape}" for name, shape in shapes.items()) or "text"
        raise InputError(
            f"{self.source} contains no {kind} array of numbers"
            + (f", only {contents}" if self.arrays else "")
        )

    def load_labels(self, array: LazyArray, axis: int) -> list[str] | None:
        """Load the labels of `axis`: its xarray coordinate, or the one text array of its size."""
        if array.dimension_names:
            coordinate = self.arrays.get(array.dimension_names[axis])
            candidates = [coordinate] if coordinate else []
        else:
            candidates = [other for other in self.arrays.values() if other.is_text]
        candidates = [other for other in candidates if other.shape == (array.shape[axis],)]
        if len(candidates) != 1:
            return None
        return format_labels(candidates[0].load()) or None


def format_labels(labels: Any) -> list[str]:
    """Convert a coordinate's values to strings; dates lose a time of day that is always zero."""
    if getattr(labels, "dtype", np.dtype(object)).kind == "M":
        import pandas as pd

        return pd.DatetimeIndex(labels).astype(str).tolist()
    return [label.decode() if isinstance(label, bytes) else str(label) for label in labels]


def is_sparse(values: object) -> bool:
    """Return whether `values` is a SciPy sparse array or matrix, without importing SciPy."""
    return hasattr(values, "tocsr")


def require_real(dtype: np.dtype, source: str) -> None:
    """Raise `InputError` unless `dtype` is a boolean, integer or floating-point type."""
    if dtype.kind not in "biuf":
        descriptions = {"c": "complex numbers", "O": "Python objects", "U": "text", "S": "text"}
        description = descriptions.get(dtype.kind, f"values of type {dtype}")
        raise InputError(f"{source} contains {description}; the entries must be real numbers")


def open_npy(stream: IO[bytes], source: str) -> Archive:
    """Open a file written by `numpy.save`."""
    return Archive(source, {"": _read_npy_header(stream, source)})


def open_npz(stream: IO[bytes], source: str) -> Archive:
    """Open a file written by `numpy.savez` or `scipy.sparse.save_npz`."""
    zip_file = ZipFile(stream)
    arrays = {
        member.removesuffix(".npy"): _read_npy_header(zip_file.open(member), source)
        for member in zip_file.namelist()
        if member.endswith(".npy")
    }
    if not arrays and zip_file.namelist():
        raise InputError(f"{source} is a zip archive with no array in it; extract it first")
    if not arrays.keys() >= _SPARSE_NPZ_MEMBERS:
        return Archive(source, arrays)
    from scipy.sparse import load_npz

    with prefix_errors(source):
        max_size = max(prod(array.shape) for array in arrays.values())
        limits.require_count("the number of stored entries", max_size, 0, limits.MAX_SPARSE_ENTRIES)
    shape = tuple(arrays["shape"].load().tolist())
    stream.seek(0)
    array = LazyArray(shape, lambda: _validate_indices(load_npz(stream)), is_sparse=True)
    return Archive(source, {"": array})


def open_mat(stream: IO[bytes], source: str) -> Archive:
    """Open a MATLAB file of version 5 to 7."""
    from scipy.io import loadmat, whosmat

    def load_variable(name: str) -> Any:
        try:
            return _validate_indices(loadmat(stream, variable_names=[name], spmatrix=False)[name])
        except OSError as error:
            if is_transport_failure(error):
                raise
            raise InputError(f"{source} is truncated: it ends inside {name}") from None

    def load_strings(name: str) -> list[str]:
        cells = [np.ravel(cell) for cell in load_variable(name).ravel()]
        are_strings = all(cell.dtype.kind == "U" and cell.size == 1 for cell in cells)
        return [cell[0].rstrip() for cell in cells] if are_strings else []

    variables, arrays = whosmat(stream), {}
    for name, shape, matlab_class in variables:
        if matlab_class in ("char", "cell"):
            arrays[name] = LazyArray((prod(shape),), partial(load_strings, name), is_text=True)
        elif matlab_class not in _MATLAB_OBJECT_CLASSES:
            load = partial(load_variable, name)
            arrays[name] = LazyArray(shape, load, is_sparse=matlab_class == "sparse")
    if variables == [("Problem", (1, 1), "struct")]:  # The SuiteSparse collection's layout.
        matrix = load_variable("Problem")["A"][0, 0]
        arrays["A"] = _wrap_loaded_array(_validate_indices(matrix))
    if variables and not arrays:
        raise InputError(f"{source} contains only structs or objects; save the array as a variable")
    return Archive(source, arrays, first_index=1)


def open_h5ad(stream: IO[bytes], source: str) -> Archive:
    """Open an AnnData file: its `X`, its layers, and its graphs between observations."""
    try:
        import anndata
    except ImportError:
        raise InputError(f"reading {source} requires the extra lsth-pipeline[anndata]") from None
    with warnings.catch_warnings(action="ignore"):  # They concern the layouts of old versions.
        data: Any = anndata.read_h5ad(stream)  # type: ignore[arg-type]  # h5py accepts a stream.
    arrays = {
        name or "X": _wrap_loaded_array(values, dimension_names)
        for group, dimension_names in ((data.layers, ("obs", "var")), (data.obsp, ("obs", "obs")))
        for name, values in group.items()
    }
    for name, labels in ("obs", data.obs_names), ("var", data.var_names):
        arrays[name] = LazyArray(labels.shape, labels.tolist, is_text=True)
    return Archive(source, arrays, annotations=data.obs)


def open_zarr(location: Location, fill_chunks: bool) -> Archive:
    """Open a Zarr array, or the arrays of a Zarr group, which xarray decodes if it wrote them."""
    import xarray
    import zarr

    def load_array(name: str, array: Any, has_dimensions: bool, is_lazy: bool = False) -> Any:
        is_coordinate = array.ndim == 1  # Zarr stores no chunk for a coordinate such as [0].
        if (
            not (fill_chunks or is_coordinate)
            and (count := array.nchunks - array.nchunks_initialized) > 0
        ):
            raise InputError(
                f"{location} lacks {count:,} of {array.nchunks:,} chunks: they were lost, or "
                f"hold only the fill value {array.fill_value}; "
                f"if they hold it, pass {format_option('fill_chunks', True)}"
            )
        if not has_dimensions or not (name or array.attrs.keys() & _ENCODING_ATTRIBUTES):
            return array if is_lazy else array[...]
        # The path of one variable is opened through its group, which xarray requires.
        group_url, _, name = (url, "", name) if name else url.rstrip("/").rpartition("/")
        chunks: Any = {} if is_lazy else None
        with xarray.open_zarr(group_url, chunks=chunks, consolidated=False) as dataset:
            return dataset[name].data if is_lazy else dataset[name].to_numpy()

    def wrap_array(name: str, array: Any) -> LazyArray:
        # Zarr format 3 stores dimension names as metadata, and format 2 as an attribute.
        dimension_names = getattr(array.metadata, "dimension_names", None)
        dimension_names = tuple(dimension_names or array.attrs.get("_ARRAY_DIMENSIONS", ()))
        load = partial(load_array, name, array, bool(dimension_names))
        is_text = array.dtype.kind in "UT"
        return LazyArray(array.shape, load, is_text, dimension_names, partial(load, is_lazy=True))

    url = location.absolute().url
    try:
        node = zarr.open(url, mode="r")
    except FileNotFoundError:
        if not location.exists():
            raise
        raise InputError(f"{location} is a directory, and not a Zarr array") from None
    if (kind := str(node.attrs.get("format"))).startswith("lsth-"):
        raise InputError(f"{location} is a saved {kind.removeprefix('lsth-')}, not input data")
    arrays = {"": node} if isinstance(node, zarr.Array) else dict(node.arrays())
    return Archive(str(location), {name: wrap_array(name, array) for name, array in arrays.items()})


def _read_npy_header(stream: IO[bytes], source: str) -> LazyArray:
    """Read the header of a .npy stream, which must stay open until the array is loaded."""
    if np.lib.format.read_magic(stream) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
    expected_size = stream.tell() + prod(shape) * dtype.itemsize
    is_text = dtype.kind in "US"

    def load_array() -> np.ndarray:
        if not is_text:
            require_real(dtype, source)
        stream.seek(0)
        try:
            return np.load(stream, allow_pickle=False)
        except ValueError, MemoryError:
            if stream.seek(0, 2) >= expected_size:
                raise
        dimensions = "×".join(f"{size:,}" for size in shape)
        raise InputError(f"{source} is truncated: it ends before its {dimensions} entries")

    return LazyArray(shape, load_array, is_text)


def _wrap_loaded_array(values: Any, dimension_names: tuple[str, ...] = ()) -> LazyArray:
    return LazyArray(
        values.shape, lambda: values, dimension_names=dimension_names, is_sparse=is_sparse(values)
    )


def _validate_indices(array: Any) -> Any:
    """Return `array`, after checking that its indices are in bounds if it is sparse."""
    if hasattr(array, "check_format"):
        array.check_format()  # Otherwise SciPy would write out of bounds.
    return array

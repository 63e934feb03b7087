"""Read observed tensors: arrays with NaN for missing entries, FROSTT files, and labelled rows."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from math import prod
from typing import Any

import numpy as np

from lsth_pipeline import limits
from lsth_pipeline.errors import InputError, prefix_errors
from lsth_pipeline.files.arrays import Archive, format_labels
from lsth_pipeline.files.formats import open_content
from lsth_pipeline.files.location import Location, PathOrURL
from lsth_pipeline.files.tables import Table, parse_columns, parse_table
from lsth_pipeline.files.tables.duplicates import combine_duplicates
from lsth_pipeline.files.tables.header import split_heading
from lsth_pipeline.files.tables.parsing import convert_frame_to_text
from lsth_pipeline.files.tensors.layout import Layout, build_array_layout
from lsth_pipeline.files.tensors.rows import parse_labelled_rows
from lsth_pipeline.options import DEFAULT_READ_OPTIONS, ReadOptions
from lsth_pipeline.tensor.entries import Entries, compute_row_keys, require_shape

_FROSTT_SUFFIX = re.compile(r"\.tns(\.(gz|bz2|xz|txt))?$", re.IGNORECASE)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TensorFile:
    """A tensor's observed entries, with the input's mode names and labels."""

    entries: Entries
    layout: Layout


def read_tensor(
    path: PathOrURL, shape: Sequence[int] | None = None, options: ReadOptions = DEFAULT_READ_OPTIONS
) -> TensorFile:
    """Read the observed entries of a tensor, and log their interpretation at INFO.

    Args:
        path: The path or URL of an array file, a FROSTT .tns file, or a table.
        shape: The shape of a .tns file's tensor. By default its header or its largest indices
            determine the shape.
        options: The validated reading options.

    Raises:
        InputError: If the file is invalid, or an argument does not apply to its format.
    """
    location = Location(path)
    source = str(location)
    is_frostt = _FROSTT_SUFFIX.search(location.name) is not None
    if shape is not None and not is_frostt:
        raise InputError(f"shape applies only to a .tns file; {source} defines its own shape")
    with open_content(location, options) as content:
        if options.columns is not None and (is_frostt or isinstance(content, Archive)):
            raise InputError(f"columns apply only to a table, and not to {source}")
        if isinstance(content, Archive):
            tensor = _convert_archive(content, options.missing)
        elif not isinstance(content, bytes):
            tensor = convert_dataframe(content, options, source)
        else:
            table = parse_table(content, source, options)
            tensor = _parse_frostt(table, shape) if is_frostt else _convert_table(table)
    modes = " × ".join(
        f"{size:,} {name}".rstrip()
        for size, name in zip_longest(tensor.entries.shape, tensor.layout.modes or (), fillvalue="")
    )
    log.info("%s was read as %s entries of a %s tensor", source, f"{len(tensor.entries):,}", modes)
    return tensor


def convert_dataframe(
    frame: Any, options: ReadOptions = DEFAULT_READ_OPTIONS, source: str = "the DataFrame"
) -> TensorFile:
    """Convert a DataFrame as `read_tensor` reads its CSV, but with no titles or comments."""
    if None not in frame.index.names and frame.index.nlevels > 1:
        frame = frame.reset_index()
    text, options = convert_frame_to_text(frame, options)
    if text.count(b"\n") != len(frame) + 1 or frame.empty:
        raise InputError(f"{source} needs rows, a single header, and labels without line breaks")
    return _convert_table(parse_table(text, source, options))


def convert_array(array: Any, missing: float | None = None) -> TensorFile:
    """Convert a dense or sparse array. A DataArray's coordinates become the layout."""
    shape = np.shape(array)
    _require_three_axes(shape)
    modes = getattr(array, "dims", ())
    labels = [format_labels(array[mode].values) if mode in array.coords else None for mode in modes]
    return TensorFile(_convert_values(array, missing), build_array_layout(modes, labels, shape))


def _convert_table(table: Table) -> TensorFile:
    body, indices, values, layout = parse_labelled_rows(table)
    shape = require_shape([len(labels) for labels in layout.labels or ()])
    return TensorFile(_build_entries(body, indices, values, shape), layout)


def _convert_archive(archive: Archive, missing: float | None) -> TensorFile:
    array = archive.select_array("multiway", lambda shape: len(shape) > 2)
    with prefix_errors(archive.source):
        _require_three_axes(array.shape)
        if not array.is_sparse:
            cell_count = prod(array.shape)
            limits.require_count("the number of cells", cell_count, 1, limits.MAX_TENSOR_CELLS)
        require_shape(array.shape)
    values, modes = array.load(), array.dimension_names
    labels = [archive.load_labels(array, axis) for axis in range(len(modes))]
    layout = build_array_layout(modes, labels, array.shape, archive.first_index)
    with prefix_errors(archive.source):
        return TensorFile(_convert_values(values, missing), layout)


def _convert_values(array: Any, missing: float | None) -> Entries:
    """Return the entries that are neither NaN nor `missing`; of a sparse array, the stored ones."""
    if hasattr(array, "tocoo"):
        array = array.tocoo()
        indices, values = np.column_stack(array.coords), array.data
    elif missing is None:
        return Entries.from_dense(array)
    else:
        entries = Entries.from_dense(array)
        indices, values = entries.indices, entries.values
    is_observed = ~np.isnan(values) & (values != (np.nan if missing is None else missing))
    return Entries.from_coordinates(indices[is_observed], values[is_observed], array.shape)


def _require_three_axes(shape: tuple[int, ...]) -> None:
    """Reject a 2-D array, which could be a list of indices passed without its values."""
    if len(shape) < 3:
        raise InputError(
            f"a dense tensor needs 3 or more axes, not shape {shape}; "
            "otherwise pass indices and values"
        )


def _parse_frostt(table: Table, shape: Sequence[int] | None) -> TensorFile:
    """Parse lines of 1-based indices and a value.

    An optional two-line header has the order and perhaps the entry count, and then the shape.
    """
    body = split_heading(table)[1]
    order = len(body.get_cells(-1)) - 1
    if len(body) > 2 and body.get_cells(0)[0] == str(order) and len(body.get_cells(1)) == order:
        declared_shape = parse_columns(body[1:2], indices=range(order)).indices[0]
        count_cells, body = body.get_cells(0)[1:2], body[2:]
        if count_cells not in ([], [str(len(body))]):
            cause = f"the header declares {count_cells[0]} entries, but there are {len(body):,}"
            raise table.build_error(0, cause)
        shape = declared_shape.tolist() if shape is None else shape
    order = body.width - 1
    if order < 2:
        raise body.build_error(0, "expected an index for each mode, then a value")
    numbers, indices, _ = parse_columns(body, numbers=[order], indices=range(order))
    if shape is not None and len(shape := require_shape(shape)) != order:
        raise InputError(f"{table.source} has {order} indices per line, but the shape is {shape}")
    max_indices, bounds = indices.max(axis=0), shape or (limits.MAX_TENSOR_DIMENSION,) * order
    if indices.min() < 1 or (max_indices > bounds).any():
        row, mode = np.argwhere((indices < 1) | (indices > bounds))[0]
        raise body.build_error(
            row,
            f"the index {body.get_cells(row)[mode][:40]!r} is out of range: the indices of "
            f"mode {mode + 1} are integers from 1, up to {bounds[mode]:,}",
        )
    indices -= 1
    shape = require_shape(shape or max_indices.tolist())
    return TensorFile(_build_entries(body, indices, numbers[:, 0], shape), Layout(first_index=1))


def _build_entries(
    body: Table, indices: np.ndarray, values: np.ndarray, shape: tuple[int, ...]
) -> Entries:
    """Validate the rows of `body`, and sort them so that their order does not affect results."""
    body.reject_rows(np.isinf(values), "the value is infinite; omit the line if it is missing")
    missing = np.nan if body.options.missing is None else body.options.missing
    if not (is_observed := ~np.isnan(values) & (values != missing)).all():
        body, indices, values = body[is_observed], indices[is_observed], values[is_observed]
    if not len(body):
        raise InputError(f"{body.source} contains no value: every entry is missing")
    with prefix_errors(body.source):
        limits.require_count("the number of entries", len(body), 1, limits.MAX_TENSOR_ENTRIES)
    keys = compute_row_keys(zip(indices.T, shape, strict=True))
    rows, values = combine_duplicates(body, keys, values)
    return Entries(indices.astype(np.int32, order="C").take(rows, axis=0), values, shape)

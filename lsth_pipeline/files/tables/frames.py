"""`read_frame`: a pandas DataFrame from delimited text, a workbook, Parquet, Feather or .h5ad."""

from typing import TYPE_CHECKING

import numpy as np

from lsth_pipeline.errors import InputError
from lsth_pipeline.files.arrays import Archive, LazyArray
from lsth_pipeline.files.formats import open_content
from lsth_pipeline.files.location import Location, PathOrURL
from lsth_pipeline.files.tables.cells import is_missing, is_text, resembles_number
from lsth_pipeline.files.tables.columns import encode_labels, parse_columns
from lsth_pipeline.files.tables.header import build_header_error, has_row_numbers, split_header
from lsth_pipeline.files.tables.parsing import parse_table
from lsth_pipeline.files.tables.table import Table
from lsth_pipeline.options import DEFAULT_READ_OPTIONS, ReadOptions

if TYPE_CHECKING:
    import pandas as pd

_MIN_ROWS_FOR_TOTALS = 6  # Among fewer rows, the last may be the sum of the others by chance.
_MIN_MONOTONIC_WIDTH = 8  # A shorter row may be monotonic by chance, so it needs equal steps.


def read_frame(path: PathOrURL, options: ReadOptions = DEFAULT_READ_OPTIONS) -> pd.DataFrame:
    """Read a table of any shape, with the matrix readers' rules for separators and titles.

    Args:
        path: The path or URL of delimited text, a workbook, Parquet, Feather, .h5ad (its `X`), or
            an array file with one two-dimensional array.
        options: The validated reading options; `header`, `comments`, `decimal`, `key`, `missing`
            and `fill_chunks` apply.

    Returns:
        The table. In text, a column of mostly numbers is float64 with NaN for each missing cell,
        any other column holds strings, and a first column of row labels or numbers is the index.

    Raises:
        InputError: If the file is unreadable or ambiguous, or a column of numbers contains text.
    """
    location = Location(path)
    with open_content(location, options) as content:
        frame = _convert_archive(content) if isinstance(content, Archive) else content
    if isinstance(frame, bytes):
        frame = _convert_table(parse_table(frame, str(location), options))
    return frame if options.missing is None else frame.mask(frame == options.missing)


def select_table(archive: Archive) -> LazyArray:
    """Return the array that the user selected, or else `X`, or else the only table."""
    array = archive.arrays.get("X")
    if archive.key is None and array is not None and len(array.shape) == 2:
        return array
    return archive.select_array("two-dimensional", lambda shape: len(shape) == 2)


def _convert_archive(archive: Archive) -> pd.DataFrame:
    import pandas as pd

    array = select_table(archive)
    array.require_table_shape(archive.source)
    values = array.load()
    values = values.toarray() if hasattr(values, "toarray") else values
    return pd.DataFrame(values, archive.load_labels(array, 0), archive.load_labels(array, 1))


def _convert_table(table: Table) -> pd.DataFrame:
    import pandas as pd

    names, body = split_header(table)
    width = body.width
    has_index = names[0] == "" if names else has_row_numbers(body)
    text_columns = _find_text_columns(body, range(has_index, width))
    number_columns = sorted(set(range(has_index, width)) - set(text_columns))
    label_columns = [0] * has_index + text_columns
    values, _, strings = parse_columns(body, numbers=number_columns, labels=label_columns)
    _require_only_samples(body, values)
    if not names and table.options.header is None and _may_be_coordinates(values):
        raise build_header_error(body, "these numbers could be data or a header")
    frame = pd.DataFrame(values, columns=number_columns, copy=False)
    for column, (codes, labels) in zip(label_columns, map(encode_labels, strings), strict=True):
        if column < has_index:
            frame.index = np.array(labels, object)[codes]
        else:
            frame.insert(column - has_index, column, np.array(labels, object)[codes])
    frame.columns = names[has_index:] or range(width - has_index)
    return frame


def _find_text_columns(body: Table, columns: range) -> list[int]:
    """Return those of `columns` whose sample is text. A blank sample is replaced by all cells."""
    cells_by_column = {column: body.sample_column(column) for column in columns}
    if blank := [column for column in columns if all(map(is_missing, cells_by_column[column]))]:
        encodings = map(encode_labels, parse_columns(body, labels=blank).labels)
        cells_by_column |= zip(blank, (labels for _, labels in encodings), strict=True)
    return [column for column, cells in cells_by_column.items() if _are_words(cells)]


def _are_words(cells: list[str]) -> bool:
    """Return whether at least as many of `cells` are words as are numbers."""
    others = [cell for cell in cells if not resembles_number(cell)]
    words = [cell for cell in others if is_text(cell) and any(map(str.isalpha, cell))]
    return len(words) >= len(cells) - len(others)


def _may_be_coordinates(values: np.ndarray) -> bool:
    """Return whether only the first row is monotonic, as years and wavelengths are."""
    steps = np.diff(values[:3])
    is_monotonic = (steps > 0).all(axis=1) | (steps < 0).all(axis=1)
    if values.shape[1] < _MIN_MONOTONIC_WIDTH:
        is_monotonic &= (steps == steps[:, :1]).all(axis=1) & (values.shape[1] > 3)
    return is_monotonic[0] and not is_monotonic[1:].any()


def _require_only_samples(body: Table, values: np.ndarray) -> None:
    """Reject a table without numbers, a first row of units, and a last note or row of totals."""
    if not values.size:
        raise InputError(f"{body.source} has no column of numbers")
    for row in 0, -1:
        if np.isnan(values[row]).all() and (row == 0 or len(body.get_cells(row)) == 1):
            raise body.build_error(row, "this row has no numbers; remove units and notes")
    totals = np.nansum(values[:-1], axis=0)
    if len(values) >= _MIN_ROWS_FOR_TOTALS and totals.any() and np.allclose(values[-1], totals):
        raise body.build_error(-1, "this row is the sum of the others; remove the totals")

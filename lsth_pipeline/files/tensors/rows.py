"""Parse rows of labels and a value, such as user, activity, time, rating. Labels stay strings."""

import re
from operator import eq

import numpy as np

from lsth_pipeline.errors import InputError
from lsth_pipeline.files.location import Location, PathOrURL
from lsth_pipeline.files.source import read_text
from lsth_pipeline.files.tables import Table, parse_columns, parse_table
from lsth_pipeline.files.tables.cells import is_number, is_text
from lsth_pipeline.files.tables.columns import encode_labels
from lsth_pipeline.files.tables.duplicates import require_distinct_spellings
from lsth_pipeline.files.tables.header import find_columns, split_header
from lsth_pipeline.files.tensors.layout import Layout
from lsth_pipeline.tensor.entries import find_first_duplicate

_VALUE_COLUMN_NAMES = {"value", "rating", "score"}
_TIME_COLUMN_NAMES = {"year", "month", "week", "day", "date", "timestamp"}
_COLUMNS_HINT = "name the columns to use, with the value last (--columns, or columns=)"
_MIN_ROWS_FOR_UNIQUENESS = 20  # In fewer rows, a label may be unique by chance.
_SAVETXT_NUMBER = re.compile(r"\d\.\d{18}e\+0\d")  # The default format of `numpy.savetxt`.


def parse_labelled_rows(table: Table) -> tuple[Table, np.ndarray, np.ndarray, Layout]:
    """Return the data rows, their indices, their values (NaN if missing) and the layout."""
    header, body = split_header(table)
    if not header and table.options.header is None and _has_series_header(body):
        header, body = body.get_cells(0), body[1:]
    *label_columns, value_column = _select_columns(header, body)
    if len(label_columns) < 2:
        cause = "expected a label for each mode, then a value, as in ann,run,noon,4.5"
        raise body.build_error(0, cause)
    if header and all(is_text(body.sample_column(value_column)[row]) for row in (0, -1)):
        raise InputError(
            f"{body.source}: {header[value_column]} contains text, not values; {_COLUMNS_HINT}"
        )
    numbers, _, strings = parse_columns(body, numbers=[value_column], labels=label_columns)
    values = numbers[:, 0]
    encodings = [_sort_labels(*encode_labels(column)) for column in strings]
    indices = np.array([codes for codes, _ in encodings]).T
    modes = tuple(header[column] for column in label_columns) if header else ()
    has_names = modes and not any(name == "" or name.isdecimal() for name in modes)
    layout = Layout(modes if has_names else None, tuple(labels for _, labels in encodings))
    for mode, (codes, labels) in enumerate(encodings):
        _validate_labels(body, codes, labels, values, layout.get_mode_name(mode))
        require_distinct_spellings(body, codes, labels)
    if table.options.columns is None:
        _require_no_attribute_column(body, indices, layout)
    return body, indices, values, layout


def read_indices(path: PathOrURL, layout: Layout, order: int) -> list[list[str]]:
    """Return the `order` labels in each row. A header may list the modes in any order."""
    table = parse_table(read_text(location := Location(path)), str(location))
    header = table.get_cells(0)
    columns = list(range(order))
    if layout.modes and set(layout.modes) <= set(header):
        columns, table = [header.index(mode) for mode in layout.modes], table[1:]
    table.reject_rows(table.widths <= max(columns), f"expected {order} labels")
    return [[cells[column] for column in columns] for cells in table]


def _select_columns(header: list[str], body: Table) -> list[int]:
    """Return the indices of the label columns, followed by that of the value column."""
    if (columns := body.options.columns) is not None:
        if len(columns) < 3:
            raise InputError(f"columns must be two or more labels and a value; not {list(columns)}")
        return find_columns(columns, header, body)
    names = [name.lower() for name in header] or ["?"] * body.width
    # An unnamed column among named ones contains the row numbers that pandas and R write.
    data_columns = [column for column, name in enumerate(names) if name or not any(names[:-1])]
    value_columns = [column for column in data_columns if names[column] in _VALUE_COLUMN_NAMES]
    if len(value_columns) > 1 or (not value_columns and names[-1] in _TIME_COLUMN_NAMES):
        raise InputError(f"{body.source}: more than one column could be the value; {_COLUMNS_HINT}")
    return [column for column in data_columns if column not in value_columns] + value_columns


def _require_no_attribute_column(body: Table, indices: np.ndarray, layout: Layout) -> None:
    """Reject a last mode that three or more other modes determine: it may be a value or a note."""
    row_count, order = indices.shape
    if order <= 3 or row_count < _MIN_ROWS_FOR_UNIQUENESS:
        return
    if not find_first_duplicate(indices[:, :-1]):
        raise InputError(
            f"{body.source}: the other labels identify each row, so "
            f"{layout.get_mode_name(order - 1)} could be a mode, a value or a note; {_COLUMNS_HINT}"
        )


def _has_series_header(body: Table) -> bool:
    """Return whether the first row is mode names and the 0 that heads an unnamed pandas Series."""
    *names, value = body.get_cells(0)
    if value != "0" or len(body) < _MIN_ROWS_FOR_UNIQUENESS or any(map(is_number, names)):
        return False
    return not any(any(map(eq, names, cells, strict=False)) for cells in body[1:])


def _sort_labels(codes: np.ndarray, labels: list[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Sort `labels` naturally, and return `codes` as indices into the sorted labels."""
    if all(_SAVETXT_NUMBER.fullmatch(label) and float(label).is_integer() for label in labels):
        labels = [f"{float(label):.0f}" for label in labels]
    order = sorted(range(len(labels)), key=lambda code: _get_natural_sort_key(labels[code]))
    return np.argsort(order).astype(np.int32).take(codes), tuple(labels[code] for code in order)


def _validate_labels(
    body: Table, codes: np.ndarray, labels: tuple[str, ...], values: np.ndarray, mode_name: str
) -> None:
    """Reject a label column that has a blank, is a row identifier, or contains a shifted value."""
    if "" in labels:
        body.reject_rows(codes == labels.index(""), f"the label for {mode_name} is blank")
    if len(labels) == len(codes) >= _MIN_ROWS_FOR_UNIQUENESS:
        raise InputError(
            f"{body.source}: {mode_name} differs on every row, so it cannot be a mode; "
            f"{_COLUMNS_HINT}"
        )
    # A row that lacks a label parses as one without a value, whose last label is a number.
    is_missing = np.isnan(values)
    for code in np.setdiff1d(codes[is_missing], codes[~is_missing]) if is_missing.any() else ():
        if re.fullmatch(r"-?\d*[.,]\d+", labels[code]):
            cause = f"expected a label for {mode_name}, not {labels[code]!r}; a cell may be missing"
            body.reject_rows(codes == code, cause)


def _get_natural_sort_key(label: str) -> tuple[list[str | int], str]:
    """Return a key that compares digits numerically, so that user2 precedes user10."""
    parts = re.split(r"([0-9]{1,18})", label)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], label

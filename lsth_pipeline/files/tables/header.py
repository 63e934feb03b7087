"""Separate a table's titles and column names from its data rows, and resolve `columns`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from lsth_pipeline.errors import InputError
from lsth_pipeline.files.read_options import format_choice
from lsth_pipeline.files.tables.cells import (
    is_integer,
    is_number,
    is_text,
    parse_number,
    resembles_number,
)
from lsth_pipeline.files.tables.table import Table

_MAX_HEADING_ROWS = 50  # The number of leading rows that are searched for titles and column names.
_MAX_COINCIDENTAL_WIDTH = 9  # A wider row of 0, 1, 2, … is neither an edge nor a tensor's entry.
_MIN_ROWS_FOR_COUNTER = 8  # In fewer rows, a column may be consecutive by chance.
_COUNTER_NAMES = ("index", "id", "unnamed: 0")  # As pandas names row numbers that it has stored.


def split_heading(table: Table) -> tuple[Table, Table]:
    """Split `table` into its heading (titles and column names) and a non-empty body.

    A row that could be malformed data stays in the body, so that parsing reports it.
    """
    last_rows = list(table[-5:])[::-1]
    data_row = next((cells for cells in last_rows if resembles_number(cells[-1])), last_rows[0])
    candidates = table[: min(_MAX_HEADING_ROWS, len(table) - 1)]
    data_rows = (row for row, cells in enumerate(candidates) if not _is_heading(cells, data_row))
    start = next(data_rows, len(candidates))
    return table[:start], table[start:]


def split_header(table: Table) -> tuple[list[str], Table]:
    """Return the column names, which are empty without a header, and the data rows.

    Titles are dropped. The column of row labels that pandas and R write has the name "".

    Raises:
        InputError: If the first row could be a header or data, and no option decides.
    """
    options = table.options
    if required := {str(name) for name in options.columns or () if not is_integer(str(name))}:
        if required <= set(names := table.comment_header):
            return names, replace(table, declared_width=len(names))
        if header := find_header(table, lambda names, _: required <= set(names)):
            return header
        missing_names = ", ".join(sorted(required))
        raise InputError(f"{table.source} has no header with the columns {missing_names}")
    heading, body = split_heading(table)
    # A later row of the heading that is as wide as the header is malformed data, to be reported.
    for row, cells in enumerate(heading):
        width = len(_name_index_column(cells, body))
        if width == body.width or (width > body.width and table.separator):
            return ([], table[row:]) if options.header is False else _split_at(table, row)
    if len(body) > 1 and (_has_numeric_header(body) if options.header is None else options.header):
        return _split_at(body, 0)
    return [], body


def find_header(
    table: Table, is_header: Callable[[list[str], Table], bool]
) -> tuple[list[str], Table] | None:
    """Split `table` at the first row that `is_header` accepts, given its cells and later rows."""
    for row, cells in enumerate(table[: min(_MAX_HEADING_ROWS, len(table) - 1)]):
        if is_header(cells, table[row + 1 :]):
            return _split_at(table, row)
    return None


def find_columns(columns: Sequence[str | int], names: list[str], body: Table) -> list[int]:
    """Return the index of each of `columns`, which is a name or else a number from 1."""
    # The default header of pandas would shift every number by one.
    has_names = not all(is_integer(name) for name in names if name)
    indices = []
    for column in map(str, columns):
        if has_names and column in names:
            indices.append(names.index(column))
        elif is_integer(column) and 1 <= int(column) <= body.width:
            indices.append(int(column) - 1)
        else:
            choices = ", ".join([*filter(None, names[: 20 * has_names]), f"1 to {body.width}"])
            raise InputError(f"{body.source} has no column {column!r}; its columns are {choices}")
    return indices


def build_header_error(body: Table, cause: str) -> InputError:
    """Return the error for a first row that has two readings, which the option `header` selects."""
    return body.build_error(0, f"{cause}; {format_choice('header', True, False)}")


def has_row_numbers(body: Table) -> bool:
    """Return whether the sample of the first column counts the rows, from 0 or 1."""
    cells = body.sample_column(0)
    if len(body) < _MIN_ROWS_FOR_COUNTER or not all(map(is_number, cells)):
        return False
    return set(list(map(parse_number, cells)) - body.sample_rows) in ({0}, {1})


def _split_at(table: Table, row: int) -> tuple[list[str], Table]:
    body = table[row + 1 :]
    names = _name_index_column(table.get_cells(row), body)
    if not body.options.columns and names[0].lower() in _COUNTER_NAMES and has_row_numbers(body):
        names[0] = ""
    return names, replace(body, declared_width=len(names))


def _name_index_column(names: list[str], body: Table) -> list[str]:
    """Prepend "" to `names` if they omit the column of row labels, as R's `write.table` does."""
    if not len(names) == body.width - 1 > 1:
        return names
    labels = body.sample_column(0)
    are_names = len(set(filter(is_text, labels))) == len(labels) and is_number(
        body.sample_column(1)[0]
    )
    # Without quotes, a table of three columns could be weighted edges below a title of two words.
    has_index = body.get_line(0).startswith('"') or (
        body.width > 3 and (are_names or has_row_numbers(body))
    )
    return ["", *names] if has_index else names


def _has_numeric_header(body: Table) -> bool:
    """Return whether the first row is 0, 1, 2, …, or has a blank or absent name for row labels."""
    cells, rows = body.get_cells(0), body[1:]
    if cells[0] == "" and len(cells) == body.width > 1:
        return len(set(rows.sample_column(0)) - {""}) == len(rows.sample) or cells[1] == ""
    if len(_name_index_column(cells, rows)) > len(cells):
        return is_number(cells[0]) and len(body.split_line(body.get_raw_line(0))) == len(cells)
    if cells != list(map(str, range(body.width))):
        return False
    resembles_data = any(all(map(is_integer, row)) for row in rows.sample)
    if len(cells) > _MAX_COINCIDENTAL_WIDTH or (body.separator and not resembles_data):
        return True
    # NetworkX and SNAP start many edge lists with `0 1`; SNAP names its columns in a comment.
    is_edge = len(cells) == 2 and (body.separator is None or len(body.comment_header) == 2)
    if resembles_data and is_edge:
        return False
    raise build_header_error(body, f"{', '.join(cells)} could be data or a header")


def _is_heading(cells: list[str], data_row: list[str]) -> bool:
    """Return whether `cells` is a title or a header, compared with a typical `data_row`."""
    if not any(map(resembles_number, data_row)):
        return len(cells) != len(data_row)
    if sum(map(is_number, cells[:2])) == 2:
        return False
    if len(cells) == len(data_row) and (is_number(cells[0]) or not is_text(cells[-1])):
        return False
    label_count = max(
        (index + 1 for index, cell in enumerate(data_row) if is_text(cell)), default=0
    )
    return any(map(is_text, cells[label_count:])) or (
        any(map(is_text, cells)) and not any(map(is_number, cells))
    )

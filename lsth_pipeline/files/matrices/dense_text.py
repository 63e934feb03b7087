"""Read a matrix written row by row, in full or as one triangle, with optional labels."""

from dataclasses import dataclass, replace

import numpy as np

from lsth_pipeline.errors import InputError
from lsth_pipeline.files.matrices import triangles
from lsth_pipeline.files.matrices.edge_columns import EDGES_HINT, MAX_UNNAMED_COLUMNS
from lsth_pipeline.files.matrices.unchecked import (
    PCA_HINT,
    Labels,
    UncheckedMatrix,
    attach_labels,
    build_range_labels,
    require_square,
)
from lsth_pipeline.files.read_options import format_option
from lsth_pipeline.files.tables import Table, parse_columns
from lsth_pipeline.files.tables.cells import is_number, is_text, parse_number
from lsth_pipeline.files.tables.header import split_heading

_MIN_COORDINATE_COUNT = 6  # Fewer numbers may be increasing by chance.


@dataclass(frozen=True)
class SquareTable:
    """The unparsed rows of a square matrix."""

    rows: Table
    has_index: bool  # Whether the first column contains row labels.
    header: list[str]  # The cells of the line before `rows`, which may be a title.


def find_square_table(table: Table) -> SquareTable | None:
    """Locate a square matrix and its labels, or return None if the shape excludes one."""
    heading, body = split_heading(table)
    first_row, has_header = body.get_cells(0), table.options.header
    height, width = len(body), _measure_width(body)
    if table.options.format is None and _is_edge_list(body):
        return None
    header = heading.get_cells(-1) if len(heading) else []
    # Numeric labels resemble data, so `split_heading` leaves them in the body.
    if height > 1 and (
        len(header) < width - 1 if has_header else has_header is None and _has_numeric_header(body)
    ):
        index_width = _measure_width(body[1:]) - (height - 1)
        return SquareTable(body[1:], index_width == 1, first_row) if index_width in (0, 1) else None
    if not header and body.separator:
        header = body.comment_header
    if height == width and not _has_text_index(body):
        return SquareTable(body, False, header)
    if height == width - 1 and _has_index(body):
        return SquareTable(body, True, header)
    return None


def read_square_table(table: SquareTable) -> UncheckedMatrix:
    """Parse `table`. The entries of an omitted triangle are NaN."""
    first_column = int(table.has_index)
    n = require_square((len(table.rows), len(table.rows)), table.rows.source)
    rows = replace(table.rows, declared_width=n + first_column)
    is_ragged = len({len(cells) for cells in rows.sample}) > 1
    is_lower = is_ragged and np.array_equal(rows.widths - first_column, np.arange(1, n + 1))
    is_upper = is_ragged and np.array_equal(rows.widths - first_column, np.arange(n, 0, -1))
    values = parse_columns(
        rows, numbers=range(first_column, rows.width), is_triangle=is_lower or is_upper
    ).numbers
    if is_upper:
        for row in range(n):
            values[row] = np.roll(values[row], row)
    if is_ragged and not (is_lower or is_upper or np.isnan(values.diagonal()).all()):
        rows.require_width()
    index = rows.get_first_column() if table.has_index else []
    if triangles.is_triangle(values):
        if rows.options.format == "no-diagonal":
            return triangles.insert_diagonal(values, index, table.header)
        triangles.require_diagonal(rows, values, index, table.header)
    row_labels = tuple(index) if any(index) else None
    column_labels = tuple(table.header[-n:]) if len(table.header) in (n, rows.width) else None
    return replace(
        attach_labels(values, row_labels, column_labels),
        description=f"a table with {'a' if column_labels else 'no'} header and "
        f"{'' if row_labels else 'no '}row labels",
        asymmetry_hint=_build_asymmetry_hint(n, row_labels, column_labels),
        may_be_triangle=True,
    )


def build_shape_error(table: Table) -> InputError:
    """Return the error for a table that is neither a square matrix nor an edge list."""
    heading, body = split_heading(table)
    body.require_width(allow_shorter=body.separator is not None and len(body) > body.width + 1)
    has_index, header = _has_text_index(body), heading.get_cells(-1) if len(heading) else []
    cause = f"{body.source} is not square: it is {len(body)}×{body.width - has_index}"
    for column, cell in enumerate(body.sample[-1]):
        if is_text(cell) and column >= has_index:
            name = f" ({header[column]!r})" if len(header) == body.width else ""
            cause += f", and column {column + 1}{name} contains text, such as {cell[:40]!r}"
            break
    else:
        cause += "; the file may be truncated" if len(body) < body.width - has_index else ""
    example = format_option("columns", f"1,2,{body.width}")
    return InputError(f"{cause}; {PCA_HINT}; for edges, select their columns, as in {example}")


def _build_asymmetry_hint(n: int, row_labels: Labels, column_labels: Labels) -> str:
    """Describe an alternative parse of the file, to append if the matrix is not symmetric."""
    labels = row_labels or column_labels
    if labels and not (row_labels and column_labels) and all(map(is_number, labels)):
        axis = "column" if row_labels else "row"
        return f"; its first {axis} was read as labels, since with it the table is not square"
    return f"; {EDGES_HINT if n <= MAX_UNNAMED_COLUMNS else PCA_HINT}"


def _has_numeric_header(body: Table) -> bool:
    """Return whether the first row labels the columns of a square matrix below it."""
    first_row, height, width = body.get_cells(0), len(body), _measure_width(body)
    if height == width + 1 == len(first_row) + 1:
        return _is_header(first_row)
    if height != width:
        return False
    if len(first_row) == width - 1:  # There is no corner cell.
        index = body[1:].get_first_column()
        is_named = any(map(is_text, index)) and all(map(is_text, first_row))
        return _are_labels(first_row) and (index == first_row or is_named)
    if len(first_row) == width and (first_row[0] == "" or is_text(first_row[0])):
        return _are_labels(first_row[1:]) and _are_labels(body[1:].get_first_column())
    # Under a full first row, a second row of one cell starts a triangle without its diagonal.
    return len(first_row) == width > 2 and len(body.get_cells(1)) == 1 and _is_header(first_row)


def _measure_width(body: Table) -> int:
    """Return the maximum width of the first two rows and the last, which covers triangles."""
    return max(len(body.get_cells(row)) for row in (0, min(1, len(body) - 1), -1))


def _are_labels(cells: list[str]) -> bool:
    """Return whether `cells` are text, distinct non-negative integers, or increasing numbers."""
    if all(map(str.isdecimal, cells)):
        return len(set(cells)) == len(cells) > 1
    if all(map(is_number, cells)):
        steps = np.diff(list(map(parse_number, cells)))
        return len(cells) >= _MIN_COORDINATE_COUNT and bool((steps > 0).all())
    return any(map(is_text, cells)) and all(c.isdecimal() or not is_number(c) for c in cells)


def _is_header(cells: list[str]) -> bool:
    """Return whether `cells` are column labels; in a narrow table, only 0, 1, 2 qualifies."""
    if len(cells) > MAX_UNNAMED_COLUMNS:
        return _are_labels(cells)
    return tuple(cells) == build_range_labels(0, MAX_UNNAMED_COLUMNS)


def _has_text_index(body: Table) -> bool:
    return is_text(body.sample[0][0]) and is_text(body.sample[-1][0])


def _has_index(body: Table) -> bool:
    """Return whether the first column contains row labels."""
    return (
        _has_text_index(body)
        or not any(body.sample_column(0))
        or (len(body) >= MAX_UNNAMED_COLUMNS and _are_labels(body.get_first_column()))
    )


def _is_edge_list(body: Table) -> bool:
    """Return whether `body` is a size line and two edges, or has text in its second column."""
    if len(body) == 3 and body.widths.tolist() == [2, 3, 3] and body.get_cells(0)[1] == "2":
        return True
    return all(any(map(is_text, cells[1:2])) for cells in body.sample[-2:])

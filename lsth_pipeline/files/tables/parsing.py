"""Build a table from text: select the data lines and detect the separator."""

import re
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from lsth_pipeline import limits
from lsth_pipeline.errors import InputError, LimitError
from lsth_pipeline.files.read_options import format_choice
from lsth_pipeline.files.source import iterate_line_feeds
from lsth_pipeline.files.tables.cells import is_missing, is_number, is_text
from lsth_pipeline.files.tables.table import QUOTED_CELL, Table
from lsth_pipeline.options import DEFAULT_READ_OPTIONS, ReadOptions

_BLANK_CHARACTERS = ' \t,;|"\x1a\n'
_DEFAULT_COMMENTS = "#%"
_TRAILING_COMMENT = re.compile(rb"#(?<=[ \t]#)[ \t].*")


def parse_table(text: bytes, source: str, options: ReadOptions = DEFAULT_READ_OPTIONS) -> Table:
    """Parse UTF-8 `text`, dropping blank rows, blank outer columns and comments.

    Raises:
        InputError: If `text` is empty or malformed. The message names `source`.
    """
    markers = _DEFAULT_COMMENTS if options.comments is None else options.comments
    markers = "" if markers == "none" else markers
    if "#" in markers and b"#" in text:
        text = _TRAILING_COMMENT.sub(b"", text)
    text = text or b"\n"
    ends = [mask.nonzero()[0] + (start + 1) for start, mask in iterate_line_feeds(text)]
    offsets = np.concatenate([[0], *ends, *([] if text.endswith(b"\n") else [[len(text)]])])
    if len(text) > limits.MAX_LINE_LENGTH and np.diff(offsets).max() > limits.MAX_LINE_LENGTH:
        raise LimitError(f"{source} has a line past the limit of {limits.MAX_LINE_LENGTH:,} bytes")
    lines = Table(source, text, offsets, np.arange(1, len(offsets)), options)
    is_data = _find_data_lines(lines, markers)
    if not is_data.any():
        raise InputError(f"{source} is empty: it contains no data outside comments")
    table = _detect_layout(lines if is_data.all() else lines[is_data])
    if options.comments is None:
        comments = lines[~is_data]
        comments = comments[comments.find_rows(r"^[ \t]*[#%]+[^\s#%]")]
        if len(comments) and _are_rows(replace(comments, separator=table.separator), table):
            is_data[comments.line_numbers - 1] = True
            return _detect_layout(lines[is_data])
    return table


def convert_frame_to_text(frame: Any, options: ReadOptions) -> tuple[bytes, ReadOptions]:
    """Return a DataFrame's columns as CSV, with the options that read that text literally."""
    text = frame.to_csv(index=False, lineterminator="\n").encode()
    return text, replace(options, header=True, comments="none")


def _find_data_lines(lines: Table, markers: str) -> np.ndarray:
    """Return the mask of the lines that are neither blank nor start with one of `markers`."""
    # The first byte classifies most lines, which is much faster than a regular expression.
    starts_data = np.isin(np.arange(256), list((_BLANK_CHARACTERS + markers).encode()), invert=True)
    is_data = starts_data.take(np.frombuffer(lines.text, np.uint8).take(lines.offsets[:-1]))
    other_rows = np.flatnonzero(~is_data)
    escaped_markers = "".join(rf"\x{{{ord(marker):x}}}" for marker in markers)
    unquoted_data = f"^[{_BLANK_CHARACTERS}]*[^{_BLANK_CHARACTERS}{escaped_markers}]"
    quoted_data = rf'^[ \t,;|]*"[^{_BLANK_CHARACTERS}]*\w'  # A quoted marker is part of a cell.
    is_data[other_rows[lines[other_rows].find_rows(f"{unquoted_data}|{quoted_data}")]] = True
    return is_data


def _detect_layout(table: Table) -> Table:
    """Return `table` with its separator, and the margin that is blank below the titles."""
    separator = _detect_separator([table.get_raw_line(row) for row in table.sample_rows])
    margin = 0
    while separator and table.get_raw_line(-1).startswith(separator * (margin + 1)):
        content = rf"^[{separator}]{{{margin}}}[^{separator}]+[{separator}].*[^{separator}\s]"
        if len(table.find_rows(content)):
            break
        margin += 1
    return replace(table, separator=separator, margin=margin)


def _detect_separator(lines: list[str]) -> str | None:
    """Return the separator of most `lines`, or None for whitespace."""
    lines = [re.sub(QUOTED_CELL, r"\1q", line) if '"' in line else line for line in lines]
    # A title may contain any punctuation, so prefer the lines that end in a number.
    last_cells = [re.split("[\t;|, ]", line.rstrip(_BLANK_CHARACTERS)[-99:])[-1] for line in lines]
    numeric_lines = list(compress(lines, map(is_number, last_cells)))
    lines = numeric_lines if lines[-1] in numeric_lines else lines
    for separator in ";|\t,":
        matches = [line for line in lines if separator in line.strip(" \t")]
        if 2 * len(matches) > len(lines) and not _is_false_separator(separator, matches):
            return separator
    return None


def _is_false_separator(separator: str, lines: list[str]) -> bool:
    """Return whether `separator` is a tab used as padding, or a comma used as a decimal mark."""
    if separator == "\t":
        tab_counts = {line.count("\t") for line in lines}
        if len(tab_counts) == 1 < len({len(line.split()) for line in lines}):
            return False  # The tabs delimit blank cells.
        return any(re.search(r",\t|\t,\s", line) for line in lines) or all(
            re.search(r"\S +\S|\S\t\t", line) and all(map(is_number, line.split()))
            for line in lines
        )
    return separator == "," and all(
        len(cells) > 1
        and all(is_number(cell) and cell[-1] != "," != cell[0] for cell in cells if "," in cell)
        for cells in map(str.split, lines)
    )


def _are_rows(comments: Table, table: Table) -> bool:
    """Return whether `comments` such as `#tag` are rows, because other labels have a marker.

    Raises:
        InputError: If no other label has, and a comment resembles the rows.
    """
    data_row, body_offset = table.get_cells(-1), table.offsets[table.line_numbers[0] - 1]
    marked_label = rf"[{table.separator or ' \t'}] *[#%]+[^\s#%,;|]"
    if not all(map(is_number, data_row)) and len(table.find_rows(marked_label)):
        return True
    for row in range(len(comments)):
        cells = comments.split_line(comments.get_line(row))
        has_row_types = list(map(is_number, cells[1:])) == list(map(is_number, data_row[1:]))
        if not (has_row_types and (is_text(data_row[0]) or is_missing(cells[0]))):
            continue
        # A comment above the rows names the columns, unless its last cell is also a value.
        is_header = comments.line_numbers[row] < table.line_numbers[0] and not is_number(cells[-1])
        if not is_header or table.text.find(cells[-1].encode(), body_offset) >= 0:
            choice = format_choice("comments", cells[0][0], "none")
            raise comments.build_error(
                row, f"{cells[0]!r} could start a comment or a row; {choice}"
            )
    return False

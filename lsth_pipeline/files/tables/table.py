"""A table whose rows are unparsed lines of a text, so that each error can name its line."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import multimode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lsth_pipeline.errors import InputError
from lsth_pipeline.options import ReadOptions

# A quote opens only at the start of a cell; elsewhere it is literal, as in 12" for inches.
QUOTED_CELL = r'(^|[\s,;|])"[^"]*(?:""[^"]*)*"'
_UNCLOSED_QUOTE = re.compile(r'(^|[\s,;|])"[^"]*$')
_SAMPLE_SIZE = 15  # The number of rows that determine a table's separator, width and types.


@dataclass(frozen=True)
class Table:
    """The lines of a file that are neither blank nor comments. Rows and columns are 0-based."""

    source: str
    text: bytes
    offsets: np.ndarray  # Of every line in `text`, and of its end.
    line_numbers: np.ndarray  # The 1-based line of each row.
    options: ReadOptions
    separator: str | None = None  # None means any run of whitespace.
    margin: int = 0  # The number of blank columns before the first, as in a spreadsheet.
    declared_width: int | None = None

    def __len__(self) -> int:
        return len(self.line_numbers)

    def __getitem__(self, rows: slice | np.ndarray) -> Table:
        return replace(self, line_numbers=self.line_numbers[rows])

    def __iter__(self) -> Iterator[list[str]]:
        return map(self.get_cells, range(len(self)))

    def build_error(self, row: int, cause: str) -> InputError:
        """Return an `InputError` that names the file and the line of `row`."""
        return InputError(f"{self.source}, line {self.line_numbers[row]:,}: {cause}")

    def reject_rows(self, is_invalid: np.ndarray, cause: str) -> None:
        """Raise `InputError` for the first row in which any element of `is_invalid` is true."""
        if is_invalid.any():
            raise self.build_error(np.argwhere(is_invalid)[0, 0], cause)

    def get_raw_line(self, row: int, offset: int = 0) -> str:
        """Return the file's line at `offset` lines after `row`, or "" before the first line."""
        number = self.line_numbers[row] + offset
        line = self.text[self.offsets[number - 1] : self.offsets[number]] if number else b""
        return line.decode().removesuffix("\n")

    def get_line(self, row: int) -> str:
        """Return the text of `row`, without the margin and trailing blank cells."""
        line = self.get_raw_line(row).rstrip(f" \t{self.separator or ''}")
        return re.sub(self._margin_pattern, "", line, count=1) if self.margin else line

    def get_cells(self, row: int) -> list[str]:
        """Return the cells of `row`, or raise `InputError` if it leaves a quote open."""
        line = self.get_line(row)
        if '"' in line and line.count('"') % 2 and _UNCLOSED_QUOTE.search(line):
            raise self.build_error(row, "a quote is not closed; a cell may not span lines")
        return self.split_line(line) or [""]

    def split_line(self, line: str) -> list[str]:
        """Split `line` into cells, without quotes or surrounding whitespace."""
        if '"' not in line:
            return list(map(str.strip, line.split(self.separator)))
        line = line if self.separator else line.strip().expandtabs()
        rows = csv.reader([line], delimiter=self.separator or " ", skipinitialspace=True)
        return list(map(str.strip, next(rows)))

    def get_first_column(self) -> list[str]:
        """Return the first cell of each row, without splitting the rest of its line."""
        prefix = f"[{self.separator}]{{0,{self.margin}}} *" if self.separator else "[ \t]*"
        pattern = re.compile(f'{prefix}("[^"\n]*")*[^{self.separator or " \t"}\n]*'.encode())
        matches = (pattern.match(self.text, start) for start in self.offsets[self.line_numbers - 1])
        return [self.split_line(match[0].decode())[-1] for match in matches if match]

    @property
    def comment_header(self) -> list[str]:
        """The cells of the comment before the first row, where NumPy and PLINK write a header."""
        line = self.get_raw_line(0, -1)
        return self.split_line(line.lstrip("#% ")) if line.startswith(("#", "%")) else []

    @property
    def sample_rows(self) -> np.ndarray:
        """Evenly spaced row indices, which include the first and the last."""
        return np.linspace(0, len(self) - 1, min(len(self), _SAMPLE_SIZE)).round().astype(int)

    @cached_property
    def sample(self) -> list[list[str]]:
        """The cells of `sample_rows`."""
        return list(self[self.sample_rows])

    def sample_column(self, column: int) -> list[str]:
        """Return the cells of `column` in `sample_rows`, which are blank in a shorter row."""
        return [cells[column] if column < len(cells) else "" for cells in self.sample]

    @cached_property
    def width(self) -> int:
        """The number of columns: `declared_width`, or the most frequent number in `sample`."""
        return self.declared_width or max(multimode(map(len, self.sample)))

    @cached_property
    def widths(self) -> np.ndarray:
        """The number of cells in each row, excluding trailing blank cells."""
        lines = self.lines
        if b'"' in self.text:
            lines = pc.replace_substring_regex(lines, QUOTED_CELL, r"\1q")
        if self.separator is None:
            return np.from_dlpack(pc.list_value_length(pc.ascii_split_whitespace(lines)))
        return np.from_dlpack(pc.count_substring(lines, self.separator)) + 1

    def require_width(self, *, allow_shorter: bool = False) -> None:
        """Raise `InputError` for the first row that does not have `width` cells."""
        is_invalid = self.widths > self.width if allow_shorter else self.widths != self.width
        for row in np.flatnonzero(is_invalid)[:1]:
            cause = f"has {len(self.get_cells(row)):,} values where {self.width:,} are expected"
            raise self.build_error(row, f"{self.get_line(row)[:40]!r} {cause}")

    @property
    def raw_lines(self) -> pa.LargeStringArray:
        """The rows with their line feeds, which are a view of `text` if they are consecutive."""
        lines, numbers = build_strings(self.text, self.offsets), self.line_numbers
        if len(self) and numbers[-1] - numbers[0] + 1 == len(self):
            return lines[numbers[0] - 1 : numbers[-1]]
        indices = pa.Array.from_buffers(pa.int64(), len(self), [None, pa.py_buffer(numbers - 1)])
        return lines.take(indices)

    @cached_property
    def lines(self) -> pa.LargeStringArray:
        """The rows, without the margin, trailing blank cells and line feeds."""
        if self.separator is None:
            return pc.ascii_trim_whitespace(self.raw_lines)
        lines = pc.ascii_rtrim(self.raw_lines, f" \t\n{self.separator}")
        if self.margin:
            return pc.replace_substring_regex(lines, self._margin_pattern, "", max_replacements=1)
        return lines

    def find_rows(self, pattern: str) -> np.ndarray:
        """Return the indices of the rows whose raw line contains the RE2 `pattern`."""
        mask = pc.match_substring_regex(self.raw_lines, pattern)
        return np.from_dlpack(pc.indices_nonzero(mask)).astype(np.intp)

    @property
    def _margin_pattern(self) -> str:
        return f"^[{self.separator}]{{0,{self.margin}}}"


def build_strings(text: bytes, offsets: np.ndarray) -> pa.LargeStringArray:
    """Return a view of `text`, split at `offsets`. `pyarrow.array` would import pandas."""
    buffers = pa.py_buffer(offsets), pa.py_buffer(text)
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, *buffers)

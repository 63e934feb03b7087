"""Parse the columns of a table with PyArrow, in parallel blocks, or else cell by cell."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lsth_pipeline.files.tables import cells as cell_syntax
from lsth_pipeline.files.tables.table import Table, build_strings

MAX_INDEX = 2**53  # Larger integers may collide in float64.
# PyArrow parses fastest in blocks that are small, but hold many cells of each column.
_MIN_BLOCK_BYTES, _MAX_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN = 1 << 20, 1 << 27, 1 << 13


class Columns(NamedTuple):
    """The parsed columns of a table. The arrays have one row for each of the table's."""

    numbers: np.ndarray  # float64, with NaN for a missing cell.
    indices: np.ndarray  # int64; negative for a number that is not a non-negative integer.
    labels: list[pa.ChunkedArray]  # For `encode_labels`.


def parse_columns(
    table: Table,
    *,
    numbers: Sequence[int] = (),
    indices: Sequence[int] = (),
    labels: Sequence[int] = (),
    is_triangle: bool = False,
) -> Columns:
    """Parse the columns of each type. With `is_triangle`, rows may omit their last cells.

    Raises:
        InputError: If a row has the wrong width, or a number is malformed or ambiguous.
    """
    sample = (cell for column in [*numbers, *indices] for cell in table.sample_column(column))
    mark = table.options.decimal or cell_syntax.infer_decimal_mark(sample, table.separator)
    table = replace(table, declared_width=table.width)
    # Between whitespace, a short row does not show which of its cells is absent.
    allow_shorter = is_triangle or table.separator is not None
    types = dict.fromkeys(numbers, pa.float64()) | dict.fromkeys(labels, pa.string())
    number_array = np.empty((len(table), len(numbers)), order="F")
    index_array = np.empty((len(table), len(indices)), np.int64, order="F")
    block_bytes = min(_MIN_BLOCK_BYTES + _BLOCK_BYTES_PER_COLUMN * table.width, _MAX_BLOCK_BYTES)
    block_size = len(table) * block_bytes // len(table.text) + 1

    def parse_block(start: int) -> list[pa.Array]:
        """Fill the arrays from the row `start`, and return the labels of those rows."""
        rows = slice(start, start + block_size)
        for text in _iterate_csv_texts(table[rows], allow_shorter):
            # Integers are parsed faster as such, but an index may also be spelled 1.0.
            for index_type in (pa.int64(), pa.float64()) if indices else (None,):
                with suppress(pa.ArrowInvalid, pa.ArrowTypeError):
                    block = _read_csv(
                        table[rows], text, types | dict.fromkeys(indices, index_type), mark
                    )
                    number_array[rows] = _stack_columns(block, numbers, allow_missing=True)
                    index_array[rows] = _convert_indices(_stack_columns(block, indices))
                    return [block[str(column)].combine_chunks() for column in labels]
        raise pa.ArrowInvalid

    with suppress(pa.ArrowInvalid), ThreadPoolExecutor(pa.cpu_count()) as pool:
        starts = range(0, len(table), block_size)
        blocks = (pool.map if len(starts) > 1 else map)(parse_block, starts)
        strings = list(map(pa.chunked_array, zip(*blocks, strict=True)))
        return Columns(number_array, index_array, strings)
    table.require_width(allow_shorter=allow_shorter)
    rows = [cells + [""] * (table.width - len(cells)) for cells in table]
    return Columns(
        _parse_cells(table, rows, numbers),
        _convert_indices(_parse_cells(table, rows, indices)),
        [pa.chunked_array([[row[column] for row in rows]]) for column in labels],
    )


def encode_labels(*columns: pa.ChunkedArray) -> tuple[np.ndarray, list[str]]:
    """Return the index of each cell of the concatenated `columns` into their labels, and those."""
    strings = pa.chunked_array([chunk for column in columns for chunk in column.chunks])
    encoded = strings.dictionary_encode()
    codes: np.ndarray = np.concatenate([np.from_dlpack(chunk.indices) for chunk in encoded.chunks])
    cells = encoded.chunks[-1].dictionary  # All chunks share it.
    if pc.utf8_trim_whitespace(cells).equals(cells):
        return codes, cells.to_pylist()
    labels = list(map(cell_syntax.strip_cell, cells.to_pylist()))
    code_by_label = {label: code for code, label in enumerate(dict.fromkeys(labels))}
    return np.take([code_by_label[label] for label in labels], codes), list(code_by_label)


def _iterate_csv_texts(table: Table, allow_shorter: bool) -> Iterator[pa.Buffer]:
    """Yield the rows as they are, then with single separators, then padded to equal widths."""

    def build_scalar(text: str) -> pa.Scalar:
        return build_strings(text.encode(), np.array([0, len(text)]))[0]

    def concatenate_lines(lines: pa.Array, *suffixes: pa.Array | pa.Scalar) -> pa.Buffer:
        if suffixes:
            lines = pc.binary_join_element_wise(lines, *suffixes, build_scalar(""))
        _, offsets, text = lines.buffers()
        start, end = np.frombuffer(offsets, np.int64)[[lines.offset, lines.offset + len(lines)]]
        return text[start:end]

    if not table.margin:
        yield concatenate_lines(table.raw_lines)
    lines, separator = table.lines, build_scalar(table.separator or " ")
    if table.separator is None:
        lines = pc.binary_join(pc.ascii_split_whitespace(lines), separator)
    yield concatenate_lines(lines, build_scalar("\n"))
    table.require_width(allow_shorter=allow_shorter)
    if (absent_counts := table.width - table.widths).any():
        yield concatenate_lines(
            lines, pc.binary_repeat(separator, absent_counts), build_scalar("\n")
        )


def _read_csv(table: Table, text: pa.Buffer, types: dict[int, pa.DataType], mark: str) -> pa.Table:
    """Read the columns in `types` from the `text` of `table`, or raise `pyarrow.ArrowInvalid`."""
    names = list(map(str, range(table.width)))
    block = pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
        pyarrow.csv.ParseOptions(delimiter=table.separator or " "),
        pyarrow.csv.ConvertOptions(
            column_types={names[column]: dtype for column, dtype in types.items()},
            include_columns=[names[column] for column in types],
            null_values=cell_syntax.MISSING_VALUES,
            decimal_point=mark,
        ),
    )
    if len(block) != len(table):
        raise pa.ArrowInvalid("a quoted cell spans lines")
    return block


def _stack_columns(
    block: pa.Table, columns: Sequence[int], allow_missing: bool = False
) -> np.ndarray:
    if not columns:
        return np.empty((len(block), 0))
    (batch,) = block.select(list(map(str, columns))).combine_chunks().to_batches()
    return batch.to_tensor(null_to_nan=allow_missing, row_major=False).to_numpy()


def _convert_indices(numbers: np.ndarray) -> np.ndarray:
    if numbers.dtype.kind == "f":
        numbers = np.where(numbers == np.floor(numbers), numbers, -1).clip(-1, MAX_INDEX)
    return numbers.astype(np.int64, copy=False)


def _parse_cells(table: Table, rows: list[list[str]], columns: Sequence[int]) -> np.ndarray:
    """Parse the spellings of numbers that PyArrow rejects, or else locate the error."""
    values, mark = np.empty((len(rows), len(columns))), table.options.decimal
    for row, position in product(range(len(rows)), range(len(columns))):
        cell = rows[row][columns[position]]
        try:
            values[row, position] = cell_syntax.parse_number(cell, mark)
        except ValueError as error:
            cause = f"{cell[:40]!r}, in column {columns[position] + 1:,}, {error}"
            raise table.build_error(row, cause) from None
    cells = [row[column] for row in rows for column in columns]
    if not mark and (ambiguity := cell_syntax.find_ambiguous_number(cells, table.separator)):
        raise table.build_error(ambiguity[0] // len(columns), ambiguity[1])
    return values

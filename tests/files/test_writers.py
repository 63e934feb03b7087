"""Tests that what pandas, R and NumPy write is read correctly, or else rejected."""

import csv
import io
from contextlib import suppress
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest

from lsth_pipeline import read_matrix, read_table
from lsth_pipeline.errors import InputError
from lsth_pipeline.files.matrices import load_matrix
from lsth_pipeline.files.tables import columns
from lsth_pipeline.files.tensors import read_tensor

RNG = np.random.default_rng(0)
MATRIX = RNG.integers(1, 9, (6, 6))
MATRIX = np.triu(MATRIX, 1) + np.triu(MATRIX, 1).T
MATRIX[0, 1] = MATRIX[1, 0] = 0  # A header 0, 1, 2 would not duplicate an edge.
EDGES = pd.DataFrame([(i, j, MATRIX[i, j]) for i, j in np.argwhere(np.triu(MATRIX))])
ENTRIES = pd.DataFrame([(*index, 5) for index in np.ndindex(3, 3, 3) if index != (0, 1, 2)])
SAMPLES = pd.DataFrame(RNG.integers(0, 30, (12, 4)))


def write_variants(frame):
    """Yield `frame` as pandas, R's `write.table` and `numpy.savetxt` write it."""
    for separator, header, index in product(", \t", [True, False], [True, False]):
        yield frame.to_csv(sep=separator, header=header, index=index)
    for separator, quoting in product(", ", [csv.QUOTE_NONNUMERIC, csv.QUOTE_MINIMAL]):
        numbered = frame.set_axis(map(str, range(1, len(frame) + 1)))
        yield numbered.to_csv(sep=separator, quoting=quoting, index_label=False)
    yield from (frame.to_string(), frame.to_string(index=False), frame.to_csv(index_label="id"))
    yield frame.reset_index().to_csv(index=False)
    for number_format, comments in product(["%.18e", "%g", "%8.2f"], ["", "# "]):
        header = " ".join(map(str, frame.columns))
        np.savetxt(text := io.StringIO(), frame, number_format, header=header, comments=comments)
        yield text.getvalue()


def read_entries(path):
    entries = read_tensor(path).entries
    return np.column_stack([entries.indices, entries.values])


@pytest.mark.parametrize(
    ("frame", "read", "expected"),
    [
        (pd.DataFrame(MATRIX), read_matrix, MATRIX),
        (EDGES, read_matrix, MATRIX),
        (EDGES.set_axis(["source", "target", "weight"], axis=1), read_matrix, MATRIX),
        (ENTRIES, read_entries, ENTRIES),
        (SAMPLES, read_table, SAMPLES),
        (SAMPLES.add_prefix("x"), read_table, SAMPLES),
        (SAMPLES.set_axis(range(2001, 2005), axis=1), read_table, SAMPLES),
    ],
)
def test_written_table_is_never_misread(tmp_path, frame, read, expected):
    texts, read_count = list(write_variants(frame)), 0
    for text in texts:
        (tmp_path / "table").write_text(text)
        with suppress(InputError):
            assert np.array_equal(read(tmp_path / "table"), expected), text
            read_count += 1
    assert read_count > len(texts) / 3


@pytest.mark.parametrize("header", [True, False])
def test_header_option_selects_reading_of_space_separated_default_header(tmp_path, header):
    EDGES.to_csv(tmp_path / "edges", sep=" ", index=False)
    with pytest.raises(InputError, match="line 1: 0, 1, 2 could be data or a header"):
        read_matrix(tmp_path / "edges")
    assert read_matrix(tmp_path / "edges", header=header)[0, 1] == (0 if header else 2)


@pytest.mark.parametrize("write", [pd.DataFrame.to_string, partial(pd.DataFrame.to_csv, sep=" ")])
def test_first_line_0_1_is_rejected_or_reported_as_edge(tmp_path, write):
    (tmp_path / "edges").write_text(write(EDGES[[0, 1]] + 1, index=False))
    with pytest.raises(InputError, match="could be an edge or a header"):
        read_matrix(tmp_path / "edges")
    (tmp_path / "edges").write_text(write(EDGES[[0, 1]], index=False))
    assert "first line `0 1` as an edge" in load_matrix(tmp_path / "edges").interpretation


def test_repeated_header_is_not_read_as_edge(tmp_path):
    (tmp_path / "edges").write_text("source,target\na,b\nb,c\nsource,target\nc,d\n")
    with pytest.raises(InputError, match="line 4: this repeats the header"):
        read_matrix(tmp_path / "edges")


def test_blocks_are_parsed_independently_and_errors_name_their_line(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "_MAX_BLOCK_BYTES", 20)
    lines = [f"n{i} n{j} {weight}" for i, j, weight in EDGES.to_numpy()]
    lines[5] = "\n# note\n " + lines[5].replace(" ", "\t ")
    (tmp_path / "edges").write_text("\n".join(lines))
    order = [0, 2, 3, 4, 5, 1]
    assert np.array_equal(read_matrix(tmp_path / "edges"), MATRIX[np.ix_(order, order)])
    (tmp_path / "edges").write_text("\n".join([*lines[:9], "n0 n1 x", *lines[9:]]))
    with pytest.raises(InputError, match="line 12: 'x', in column 3"):
        read_matrix(tmp_path / "edges")


def test_row_width_is_checked_after_block_that_pyarrow_rejects(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "_MAX_BLOCK_BYTES", 10)
    (tmp_path / "edges").write_text("a b TRUE\nb c 1\nc d 1\nd e 1 9\ne f 1\n")
    with pytest.raises(InputError, match=r"line 4: .* has 4 values where 3 are expected"):
        read_matrix(tmp_path / "edges")

"""Tests that a triangle without its diagonal is not read as a smaller or shifted matrix."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from lsth_pipeline import read_matrix
from lsth_pipeline.errors import InputError
from lsth_pipeline.files.matrices import load_matrix
from lsth_pipeline.options import ReadOptions

N = 6
ASYMMETRIC = np.random.default_rng(0).integers(-99, 99, (N, N)) / 8
MATRIX = ASYMMETRIC + ASYMMETRIC.T
ROW, COLUMN = np.indices((N, N))
ZERO_DIAGONAL = np.where(ROW == COLUMN, 0, MATRIX)

parametrize_csv_options = pytest.mark.parametrize(
    ("labels", "na_rep", "header", "index"),
    list(product([None, list("abcdef")], ["", "NA"], [True, False], [True, False])),
)


def format_csv(mask, labels, na_rep, header, index):
    frame = pd.DataFrame(MATRIX, labels, labels).where(mask)
    return frame.to_csv(na_rep=na_rep, header=header, index=index)


def format_ragged(matrix, mask):
    rows = (row[is_listed] for row, is_listed in zip(matrix, mask, strict=True))
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


@parametrize_csv_options
@pytest.mark.parametrize("mask", [ROW > COLUMN, ROW < COLUMN, ROW != COLUMN])
def test_blank_diagonal_requires_format(tmp_path, mask, labels, na_rep, header, index):
    (tmp_path / "Y.csv").write_text(format_csv(mask, labels, na_rep, header, index))
    with pytest.raises(InputError, match="--format no-diagonal"):
        read_matrix(tmp_path / "Y.csv")
    assert np.array_equal(read_matrix(tmp_path / "Y.csv", format="no-diagonal"), ZERO_DIAGONAL)


@parametrize_csv_options
@pytest.mark.parametrize("mask", [ROW >= COLUMN, ROW <= COLUMN])
def test_blank_row_below_triangle_is_ignored(tmp_path, mask, labels, na_rep, header, index):
    blank_row = "," * (N - 1 + index) + "\n"
    (tmp_path / "Y.csv").write_text(format_csv(mask, labels, na_rep, header, index) + blank_row)
    assert np.array_equal(read_matrix(tmp_path / "Y.csv"), MATRIX)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("mask", [ROW >= COLUMN, ROW <= COLUMN])
def test_title_above_triangle_is_ignored(tmp_path, mask, separator):
    text = pd.DataFrame(MATRIX).where(mask).to_csv(sep=separator)
    (tmp_path / "Y.csv").write_text("Run 2024\n" + text)
    assert np.array_equal(read_matrix(tmp_path / "Y.csv"), MATRIX)


@pytest.mark.parametrize(
    ("mask", "format", "expected"),
    [
        (ROW >= COLUMN, "matrix", MATRIX),
        (ROW <= COLUMN, "matrix", MATRIX),
        (ROW > COLUMN, "no-diagonal", ZERO_DIAGONAL),
        (ROW < COLUMN, "no-diagonal", ZERO_DIAGONAL),
    ],
)
def test_ragged_triangle_requires_format(tmp_path, mask, format, expected):
    (tmp_path / "Y.txt").write_text(format_ragged(MATRIX, mask))
    with pytest.raises(InputError, match=r"--format matrix.*--format no-diagonal"):
        read_matrix(tmp_path / "Y.txt")
    assert np.array_equal(read_matrix(tmp_path / "Y.txt", format=format), expected)


@pytest.mark.parametrize("mask", [ROW >= COLUMN, ROW <= COLUMN])
def test_ragged_triangle_with_constant_diagonal_is_read(tmp_path, mask):
    (tmp_path / "Y.txt").write_text(format_ragged(ZERO_DIAGONAL, mask))
    assert np.array_equal(read_matrix(tmp_path / "Y.txt"), ZERO_DIAGONAL)


@pytest.mark.parametrize("heading", ["  a b c\n", "a\n", "Distances\na\n"])
def test_labelled_distances_require_format(tmp_path, heading):
    (tmp_path / "dist").write_text(heading + "b 1.5\nc 2.5 3.5\nd 4.5 5.5 6.5\n")
    with pytest.raises(InputError, match="--format no-diagonal"):
        load_matrix(tmp_path / "dist")
    observed = load_matrix(tmp_path / "dist", ReadOptions(format="no-diagonal"))
    assert observed.labels == tuple("abcd")
    assert observed.values[-1].tolist() == [4.5, 5.5, 6.5, 0]

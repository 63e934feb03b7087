"""Tests that a dense matrix loads identically from every delimited text dialect."""

import bz2
import csv
import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lsth_pipeline import limits
from lsth_pipeline.errors import InputError, LimitError
from lsth_pipeline.files.matrices import load_matrix, read_matrix
from lsth_pipeline.files.matrices.text import parse_text
from lsth_pipeline.files.read_options import build_read_options

MATRIX = [[1, 0.5, -2, 7], [0.5, 3, 4, 8], [-2, 4, 0, 9], [7, 8, 9, 6]]
CSV_TEXT = "1,0.5,-2,7\n0.5,3,4,8\n-2,4,0,9\n7,8,9,6\n"
SEMICOLON_TEXT = CSV_TEXT.replace(",", ";").replace(".", ",")
LETTERS, ONE_BASED_LABELS = tuple("abcd"), tuple("1234")


@pytest.fixture
def load_text(tmp_path):
    def write_and_load(text, **options):
        (tmp_path / "Y.txt").write_bytes(text.encode())
        return load_matrix(tmp_path / "Y.txt", build_read_options(options))

    return write_and_load


def prefix_lines(prefixes, text):
    lines = text.splitlines(keepends=True)
    return "".join(prefix + line for prefix, line in zip(prefixes, lines, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        CSV_TEXT.replace(",", separator)
        for separator in [",", ", ", " , ", ";", "\t", " ", "   ", "|", ",\t", " \t"]
    ]
    + [CSV_TEXT.replace("\n", end) for end in ["\r\n", "\r", "\n\n", ",\n", " \n", "\n,,,\n"]]
    + [SEMICOLON_TEXT.replace(";", separator) for separator in ";\t "]
    + [
        CSV_TEXT.rstrip(),
        "\ufeffsep=;\nCouplings, run 3;;;\n;;;\n" + SEMICOLON_TEXT,
        "Report 2024\n" + CSV_TEXT.replace(",", " "),
        "Title,,,,\n" + prefix_lines(",,,,", CSV_TEXT),
        "# by hand\n" + CSV_TEXT.replace("8\n", "8  # checked\n") + "% the end",
        CSV_TEXT.replace("0.5", '"0,5"').replace("-", "−"),
        "1,,,\n0.5,3,,\n-2,4,0,\n7,8,9,6",
        "1,0.5,-2,7\n,3,4,8\n,,0,9\n,,,6",
        "1\t0.5\t-2\t7\n\t3\t4\t8\n\t\t0\t9\n\t\t\t6",
        "1 NA NA NA\n0.5 3 NA NA\n-2 4 0 NA\n7 8 9 6",
        "1 0.5 -2 7\n0 3 4 8\n0 0 0 9\n0 0 0 6",
    ],
)
def test_text_variants_load_as_same_matrix(load_text, text):
    observed = load_text(text)
    assert observed.values.tolist() == MATRIX
    assert observed.labels is None


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("# a,b,c,d\n" + CSV_TEXT, LETTERS),
        ("A title\n\na;b;c;d\n" + SEMICOLON_TEXT, LETTERS),
        (prefix_lines(["a,", "b,", "c,", "d,"], CSV_TEXT), LETTERS),
        (
            '"","V1","V2","V3","V4"\n' + prefix_lines(['"1",', '"2",', '"3",', '"4",'], CSV_TEXT),
            ONE_BASED_LABELS,
        ),
        ('"V1","V2","V3","V4"\n' + CSV_TEXT, ONE_BASED_LABELS),
        (
            '"","a","b","c","d"\n' + prefix_lines(['"1",', '"2",', '"3",', '"4",'], CSV_TEXT),
            LETTERS,
        ),
        ("a b c d\n" + prefix_lines(["a ", "b ", "c ", "d "], CSV_TEXT.replace(",", " ")), LETTERS),
        ("1,2,3,4\n" + prefix_lines(["1,", "2,", "3,", "4,"], CSV_TEXT), ONE_BASED_LABELS),
        ("id,1,2,3,4\n" + prefix_lines(["1,", "2,", "3,", "4,"], CSV_TEXT), ONE_BASED_LABELS),
        ("1,2,X,Y\n" + CSV_TEXT, ("1", "2", "X", "Y")),
        ("i,j,k,l\n" + CSV_TEXT, tuple("ijkl")),
        (",i,j,k,l\n" + prefix_lines(["i,", "j,", "k,", "l,"], CSV_TEXT), tuple("ijkl")),
        (",a,b,c,d\na,1\nb,0.5,3\nc,-2,4,0\nd,7,8,9,6", LETTERS),
        (",d,c,b,a\na,7,-2,0.5,1\nb,8,4,3,0.5\nc,9,0,4,-2\nd,6,9,8,7", LETTERS),
    ],
)
def test_labels_are_preserved(load_text, text, labels):
    observed = load_text(text)
    assert observed.values.tolist() == MATRIX
    assert observed.labels == labels


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    data=st.data(),
    n=st.integers(3, 6),
    elements=st.sampled_from(
        [st.floats(allow_nan=False, allow_infinity=False), st.integers(-1, 4), st.booleans()]
    ),
    names=st.sampled_from([None, "uvwxyz", [f"Name {k}, Jr." for k in range(6)]]),
    header=st.booleans(),
    index=st.booleans(),
    dialect=st.sampled_from(
        [{}, {"sep": "\t"}, {"sep": ";", "decimal": ","}, {"quoting": csv.QUOTE_ALL}]
    ),
)
def test_pandas_csv_round_trips_exactly(data, n, elements, names, header, index, dialect):
    square = np.array(data.draw(arrays(object, (n, n), elements=elements)).tolist())
    matrix = np.where(np.tri(n, dtype=bool), square, square.T)
    names = names and list(names[:n])
    text = pd.DataFrame(matrix, names, names).to_csv(header=header, index=index, **dialect)
    entries = parse_text(text.encode(), "Y.csv")
    assert np.array_equal(entries.values, matrix)
    assert entries.labels == (tuple(names) if names and (header or index) else None)


@pytest.mark.parametrize(
    "text",
    ["1 2\n2 1", ",0,1\n0,1,2\n1,2,1", "a,b\n1,2\n2,1", ",a,b\na,1,2\nb,2,1", "a 1 2\nb 2 1"],
)
def test_two_by_two_matrix_is_not_read_as_edge_list(load_text, text):
    assert load_text(text).values.tolist() == [[1, 2], [2, 1]]


def test_parsing_preserves_full_precision(load_text):
    rng = np.random.default_rng(0)
    triangle = np.triu(rng.normal(size=(20, 20)) * 10.0 ** rng.integers(-300, 300, (20, 20)), 1)
    assert np.array_equal(
        load_text(pd.DataFrame(triangle + triangle.T).to_csv()).values, triangle + triangle.T
    )


def test_increasing_numbers_are_read_as_labels(load_text):
    times = np.arange(6) / 4
    observed = load_text(pd.DataFrame(np.eye(6), times, times).to_csv())
    assert np.array_equal(observed.values, np.eye(6))
    assert observed.labels[1] == "0.25"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("# nothing\n\n,,\n", "empty"),
        ("5", "at least 2 rows"),
        ("1,2,3\n4,5,6\n7,8,9", r"not symmetric.*\(0, 2\) is 3 but entry \(2, 0\) is 7"),
        ("1 2 1\n2 3 1\n1 3 1", "not symmetric.*if this is an edge list"),
        ("1 2 3\n4 5 6", "not square: it is 2×3.*if this is an edge list"),
        ("1 1 1\n" * 4, "at least 2 rows"),
        ("1 2 3 4\n5 6 7 8\n9 1 2 3", "first column was read as labels.*not square"),
        (",0,1,2,\n" + prefix_lines(["0,", "1,", "2,", "3,"], CSV_TEXT), "line 1: .* has 4 values"),
        ("1 0 0\n0 1 5\n0 0 1", "not symmetric"),
        (",a,b\na,1,.25\nb,.26,1", r"entry \(a, b\) is 0.25"),
        (CSV_TEXT[:-8], "not square: it is 3×4; the file may be truncated"),
        (CSV_TEXT[:-3], "line 4: '7,8,9' has 3 values where 4 are expected"),
        (",a,b,c,d,e\na,1\nb,0.5,3\nc,-2,4,0", "header has 6 columns, but 3 rows follow"),
        ("1 1.5 2\n" * 5, "not square, nor an edge list"),
        (CSV_TEXT.replace(",3,", ",,"), r"entry \(1, 1\) is NaN or missing"),
        (CSV_TEXT.replace("1,", ",", 1), r"entry \(0, 0\) is NaN or missing"),
        (CSV_TEXT.replace("1,", "one,", 1), "line 1: 'one', in column 1, is not a number"),
        (CSV_TEXT.replace("\n", ",checked\n"), "column 5 contains text, such as 'checked'"),
        (CSV_TEXT.replace("1,", "(1),").replace("7,8", "(7),8"), "not square: it is 4×3"),
        (CSV_TEXT.replace(",3,", ",1_2,"), "line 2: '1_2', in column 2"),
        (CSV_TEXT.replace(",3,", ",-Inf,"), "infinite"),
        ("1\t1,234\n1,234\t1", "could mark decimals or thousands"),
        ("1;1.234\n1.234;1", "could mark decimals or thousands"),
        ("0,5;1.234\n1.234;1", "different decimal marks"),
        ("1;1.234,5\n1.234,5;1", "state the decimal mark"),
        ('"a\nb",c\n1,2\n2,1', "line 1: a quote is not closed"),
        ("c a formula\np cnf 2 1\n1 2 0", "DIMACS"),
    ],
)
def test_invalid_table_is_rejected_with_cause(load_text, text, cause):
    with pytest.raises(InputError, match=f"Y.txt.*{cause}"):
        load_text(text)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_non_utf8_encoding_is_rejected(tmp_path, encoding):
    (tmp_path / "Y.csv").write_text("é,b,c,d\n" + CSV_TEXT, encoding)
    with pytest.raises(InputError, match="not UTF-8"):
        read_matrix(tmp_path / "Y.csv")


@pytest.mark.parametrize(
    ("name", "compress"), [("Y.CSV.GZ", gzip.compress), ("Y.bz2", bz2.compress)]
)
def test_compressed_text_is_read_and_validated(tmp_path, monkeypatch, name, compress):
    path, compressed = tmp_path / name, compress(CSV_TEXT.encode())
    path.write_bytes(compressed)
    assert read_matrix(path).tolist() == MATRIX
    path.write_bytes(compressed[:-9])
    with pytest.raises(InputError, match="ended before"):
        read_matrix(path)
    path.write_bytes(compressed)
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 10)
    with pytest.raises(LimitError):
        read_matrix(path)


@settings(max_examples=500, derandomize=True, deadline=None)
@given(
    st.sampled_from(["", "source,target\n", "%%MatrixMarket matrix coordinate real general\n"]),
    st.lists(
        st.sampled_from([*'0123 \n\n\n,,;\t"#a-.', "{}", " 1 ", "nan", "²", "\f"]), max_size=25
    ),
)
def test_arbitrary_text_parses_or_raises_input_error(header, tokens):
    try:
        rows, columns = parse_text((header + "".join(tokens)).encode(), "Y.txt").values.shape
    except InputError as error:
        assert "Y.txt" in str(error)
    else:
        assert rows == columns >= 2

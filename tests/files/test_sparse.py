"""Tests that sparse sources are read without a dense array, and equal their dense reading."""

import tracemalloc

import networkx as nx
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from lsth_pipeline import limits, read_matrix
from lsth_pipeline.errors import InputError, LimitError
from lsth_pipeline.files.matrices import load_matrix
from lsth_pipeline.options import ReadOptions

N = limits.MAX_DENSE_ROWS + 1
UPPER = scipy.sparse.diags_array(1.0 + np.arange(N - 1) % 7, offsets=1).tocoo()
PATH_GRAPH = (UPPER + UPPER.T).tocsr()
EDGES = "".join(map("{} {} {}\n".format, UPPER.row + 1, UPPER.col + 1, UPPER.data, strict=True))
SQUARE = np.random.default_rng(0).integers(-3, 4, (7, 7))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("edges", lambda path: path.write_text(EDGES)),
        ("gset", lambda path: path.write_text(f"{N} {N - 1}\n{EDGES}")),
        ("Y.mtx", lambda path: scipy.io.mmwrite(path, PATH_GRAPH, symmetry="symmetric")),
        ("Y.npz", lambda path: scipy.sparse.save_npz(path, PATH_GRAPH)),
        ("Y.mat", lambda path: scipy.io.savemat(path, {"Y": PATH_GRAPH})),
    ],
)
def test_sparse_file_is_read_without_dense_array(tmp_path, name, write):
    write(tmp_path / name)
    tracemalloc.start()
    matrix = read_matrix(tmp_path / name, sparse=True)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert type(matrix) is scipy.sparse.csr_array and matrix.has_canonical_format
    assert (matrix != PATH_GRAPH).nnz == 0
    assert peak_bytes < N**2 / 20


def test_large_graph_is_read_only_as_sparse():
    graph = nx.empty_graph(N)
    graph.add_edge(3, 5, weight=2.5)
    assert dict(read_matrix(graph, sparse=True).todok()) == {(3, 5): 2.5, (5, 3): 2.5}
    with pytest.raises(LimitError, match="40,001 rows, past the limit of 40,000 for a dense"):
        read_matrix(graph)


@pytest.mark.parametrize(
    ("limit", "cause"), [("MAX_SPARSE_ROWS", "rows"), ("MAX_SPARSE_ENTRIES", "entries")]
)
def test_sparse_limits_are_enforced(monkeypatch, limit, cause):
    monkeypatch.setattr(limits, limit, 100)
    with pytest.raises(LimitError, match=f"{cause}.* past the limit of 100"):
        read_matrix(PATH_GRAPH, sparse=True)


@pytest.mark.parametrize(
    ("matrix", "options"),
    [
        *((SQUARE, {"symmetrize": rule}) for rule in ("sum", "mean", "max")),
        *((SQUARE, {"format": model}) for model in ("ising", "qubo")),
        (0 * SQUARE, {"symmetrize": "max"}),
        ((SQUARE + SQUARE.T) * (1 + 1e-9 * SQUARE), {}),
    ],
)
def test_sparse_reading_equals_dense_reading(matrix, options):
    source = scipy.sparse.csr_array(matrix)
    observed = load_matrix(source, ReadOptions(**options), keep_sparse=True)
    expected = load_matrix(matrix, ReadOptions(**options))
    assert np.array_equal(observed.values.toarray(), expected.values)
    assert observed.values.data.all() and np.array_equal(source.toarray(), matrix)
    if expected.model:
        assert np.array_equal(observed.model.fields, expected.model.fields)
        assert observed.model.offset == expected.model.offset


@pytest.mark.parametrize("value", [np.nan, np.inf, 9.5, -99])
def test_sparse_error_equals_dense_error(value):
    matrix = (SQUARE + SQUARE.T).astype(float)
    matrix[5, 2] = value
    with pytest.raises(InputError) as expected:
        read_matrix(matrix, missing=-99)
    with pytest.raises(InputError) as observed:
        read_matrix(scipy.sparse.coo_array(matrix), missing=-99, sparse=True)
    assert str(observed.value) == str(expected.value)


def test_sparse_triangle_file_is_mirrored(tmp_path):
    scipy.sparse.save_npz(tmp_path / "Y.npz", scipy.sparse.csr_array(np.tril(SQUARE)))
    expected = np.tril(SQUARE) + np.tril(SQUARE, -1).T
    assert np.array_equal(read_matrix(tmp_path / "Y.npz", sparse=True).toarray(), expected)

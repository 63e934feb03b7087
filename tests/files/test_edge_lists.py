"""Tests that edge lists and Matrix Market files load correctly or raise a specific error."""

import re

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

from lsth_pipeline.errors import InputError, LimitError
from lsth_pipeline.files.matrices import load_matrix
from lsth_pipeline.files.read_options import build_read_options

ADJACENCY = [[0, 0.5, 2, 0], [0.5, 0, -1, 0], [2, -1, 0, 3], [0, 0, 3, 0]]
EDGES = "1 2 0.5\n1 3 2\n2 3 -1\n3 4 3\n"
REVERSED_EDGES = "2 1 0.5\n3 1 2\n3 2 -1\n4 3 3\n"
NAMED_EDGES = "a,b,0.5\na,c,2\nb,c,-1\nc,d,3\n"
LETTERS, ONE_BASED_LABELS = tuple("abcd"), tuple("1234")
MARKET_BANNER = "%%MatrixMarket matrix coordinate real symmetric\n"


@pytest.fixture
def load_text(tmp_path):
    def write_and_load(text, **options):
        (tmp_path / "graph").write_bytes(text.encode())
        return load_matrix(tmp_path / "graph", build_read_options(options))

    return write_and_load


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        (EDGES, ONE_BASED_LABELS),
        ("4 4 \r\n" + EDGES, ONE_BASED_LABELS),
        ("4 4 J\n" + EDGES, ONE_BASED_LABELS),
        ("My graph\n4 4\n" + EDGES, ONE_BASED_LABELS),
        (EDGES + REVERSED_EDGES, ONE_BASED_LABELS),
        ("4 4\n" + EDGES + REVERSED_EDGES, ONE_BASED_LABELS),
        ("4 8\n" + EDGES + REVERSED_EDGES, ONE_BASED_LABELS),
        (EDGES.replace(".", ","), ONE_BASED_LABELS),
        ("Run 2024\nsource target weight\n" + EDGES, ONE_BASED_LABELS),
        ("first second strength\n" + EDGES, ONE_BASED_LABELS),
        ("0 1 0.5\n0 2 2\n1 2 -1\n2 3 3", None),
        ("4 4\n0 1 0.5\n0 2 2\n1 2 -1\n2 3 3", None),
        ("0,1,2\n0,1,0.5\n0,2,2.0\n1,2,-1.0\n2,3,3.0", None),
        ("0e0 1e0 5e-1\n0e0 2e0 2e0\n1e0 2e0 -1e0\n2e0 3e0 3e0", None),
        ("10 20 0.5\n10 30 2\n20 30 -1\n30 9000000 3", ("10", "20", "30", "9000000")),
        (NAMED_EDGES, LETTERS),
        (
            NAMED_EDGES.replace("b", "source").replace("c,", "target,"),
            ("a", "source", "target", "d"),
        ),
        (
            re.sub(r"(?m)^(.) (.)", rf"{10**17}\1 {10**17}\2", EDGES),
            tuple(f"{10**17}{k}" for k in "1234"),
        ),
        (NAMED_EDGES.replace(",", " ").replace(".", ","), LETTERS),
        ("Ties, by year\n\nSource,Target,Weight\n" + NAMED_EDGES, LETTERS),
        ("from,to,note,r\n" + re.sub(r"(?m)^(.,.)", r"\1,seen", NAMED_EDGES), LETTERS),
        ("gene_a,gene_b,score\n" + NAMED_EDGES, LETTERS),
        (
            '"","from","to","r"\n"1","a","b",.5\n"2","a","c",2\n"3","b","c",-1\n"4","c","d",3',
            LETTERS,
        ),
        (",x,y,r\n0,a,b,.5\n1,a,c,2\n2,b,c,-1\n3,c,d,3", LETTERS),
        (",,0\n" + NAMED_EDGES, LETTERS),
        ('"x" "y" "r"\n"1" "a" "b" .5\n"2" "a" "c" 2\n"3" "b" "c" -1\n"4" "c" "d" 3', LETTERS),
        ("weight,year,u,v\n.5,9,1,2\n2,9,1,3\n-1,9,2,3\n3,9,3,4", ONE_BASED_LABELS),
        ("c a graph\np edge 4 4\n" + re.sub(r"(?m)^(?=.)", "e ", EDGES), ONE_BASED_LABELS),
        (MARKET_BANNER + "% a note\n\n4 4 4\n" + REVERSED_EDGES, ONE_BASED_LABELS),
        (
            "\ufeff\n" + MARKET_BANNER.upper() + "4 4 4\r\n" + EDGES.replace(".", ","),
            ONE_BASED_LABELS,
        ),
        (MARKET_BANNER.replace("real", "integer") + "4 4 4\n" + REVERSED_EDGES, ONE_BASED_LABELS),
        (MARKET_BANNER + "4 4 8\n" + EDGES + REVERSED_EDGES, ONE_BASED_LABELS),
        (MARKET_BANNER + "4 4 4\n" + EDGES.replace("0.5", "+5.0D-01"), ONE_BASED_LABELS),
        (MARKET_BANNER.replace("real", "unsigned-integer") + "4 4 4\n" + EDGES, ONE_BASED_LABELS),
    ],
)
def test_edge_list_variants_load_as_same_graph(load_text, text, labels):
    observed = load_text(text)
    assert observed.values.tolist() == ADJACENCY
    assert observed.labels == labels


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2 1\n1 2 5", [[0, 5], [5, 0]]),
        (MARKET_BANNER + "2 2 0", np.zeros((2, 2))),
        (MARKET_BANNER.replace("real", "pattern") + "2 2 1\n2 1", 1 - np.eye(2)),
        ("3 1\n1 2 5", [[0, 5, 0], [5, 0, 0], [0, 0, 0]]),
        ("3 2\n1 2 5\n3 3 7", [[0, 5, 0], [5, 0, 0], [0, 0, 7]]),
        ("a b 1\nb c 2\na c 3", [[0, 1, 3], [1, 0, 2], [3, 2, 0]]),
        ("source target weight\n1 2 1\n2 3 2\n1 3 3", [[0, 1, 3], [1, 0, 2], [3, 2, 0]]),
        ("p edge 3 3\r\ne 1 2\r\ne 2 3\r\ne 1 3\r\n", 1 - np.eye(3)),
        ("0 1\n1 2\n0 2", 1 - np.eye(3)),
        ("from,to\na,b\nb,c\na,c", 1 - np.eye(3)),
        ("4 6\n1 2\n1 3\n1 4\n2 3\n2 4\n3 4", 1 - np.eye(4)),
    ],
)
def test_small_edge_list_is_not_read_as_matrix(load_text, text, expected):
    assert np.array_equal(load_text(text).values, expected)


@pytest.mark.parametrize("names", [range(12), "aijuvwbcdefg", [f"n{k}" for k in range(12)]])
@pytest.mark.parametrize(
    ("write", "options", "weight"),
    [
        (nx.write_edgelist, {}, "weight"),
        (nx.write_edgelist, {"delimiter": ","}, "weight"),
        (nx.write_edgelist, {"data": False}, None),
        (nx.write_weighted_edgelist, {}, "weight"),
    ],
)
def test_networkx_edge_list_round_trips(tmp_path, names, write, options, weight):
    graph = nx.relabel_nodes(nx.gnp_random_graph(12, 0.5, seed=0), dict(enumerate(names)))
    for edge, value in zip(graph.edges, np.random.default_rng(0).normal(size=66), strict=False):
        graph.edges[edge].update(colour="red", weight=value)
    write(graph, tmp_path / "graph.gz", **options)
    observed = load_matrix(tmp_path / "graph.gz")
    expected = nx.to_numpy_array(graph, observed.labels or names, weight=weight)
    assert np.array_equal(observed.values, expected)
    from_graph = load_matrix(graph)
    assert np.array_equal(from_graph.values, nx.to_numpy_array(graph, from_graph.labels or names))


def test_adjacency_list_error_suggests_edge_list(tmp_path):
    nx.write_adjlist(nx.complete_graph(5), tmp_path / "graph")  # Its adjacency list is triangular.
    with pytest.raises(InputError, match="write its edges"):
        load_matrix(tmp_path / "graph")


@pytest.mark.parametrize("array_type", [np.array, scipy.sparse.coo_array])
@pytest.mark.parametrize("symmetry", ["general", "symmetric"])
def test_scipy_matrix_market_round_trips(tmp_path, array_type, symmetry):
    matrix = np.array(ADJACENCY) / 3 + np.eye(4)
    scipy.io.mmwrite(tmp_path / "Y.mtx", array_type(matrix), symmetry=symmetry)
    assert np.array_equal(load_matrix(tmp_path / "Y.mtx").values, matrix)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("4 5\n" + EDGES, "declares 5 edges, but 4 follow; the file may be truncated"),
        ("4 3\n" + EDGES, "declares 3 edges, but 4 follow"),
        ("4 6\n1 2\n1 3\n1 4", "declares 6 edges"),
        ("4 3\n1 2\n2 3\n1 4", "could be an edge or the node and edge counts"),
        ("3 4\n" + EDGES, "line 5: node 4 is out of range for the header's 3 nodes"),
        (EDGES + "1 3 5", "line 5: this is a duplicate of line 2"),
        (EDGES + REVERSED_EDGES.replace("1 2", "1 5"), r"\(1, 3\) is 2 but entry \(3, 1\) is 5"),
        (
            EDGES + REVERSED_EDGES[:-6],
            "line 4: not symmetric: this edge is listed in one direction",
        ),
        (EDGES + "2 4", "line 5: '2 4' has 2 values"),
        ("1 2\n" + EDGES, "line 1: '1 2' has 2 values"),
        (EDGES + "2 4 nan", "line 5: the weight is missing"),
        (EDGES.replace("0.5", "high"), "line 1: 'high', in column 3, is not a number"),
        ("Gset graph 14\n" + EDGES, "line 1: 'Gset' is not a node number"),
        (
            "0,1\n" + "".join(f"{i},{j}\n" for i in range(1, 6) for j in range(1, i)),
            "0, 1 could be",
        ),
        ("0,1,2\n1,2,1\n2,3,1\n0,3,1\n0,2,1", "could be data or a header"),
        ("0 1\n" + "".join(f"{i} {j}\n" for i in range(1, 6) for j in range(1, i)), "or a header"),
        ("giver,taker\na,b\nb,c\na,c", "could be an edge or a header"),
        ("a,d\n" + NAMED_EDGES, "line 2: the line above is an edge"),
        ("1 2 0.5 checked\n" + EDGES, "line 1: .* has 4 values"),
        (NAMED_EDGES + "Total,,4.5", "line 5: a node is missing"),
        (NAMED_EDGES + "#tag,a,1", "could start a comment or a row"),
        (NAMED_EDGES + "Ann,a,1\nann,b,1", "'ann' and 'Ann' could be one label"),
        ("a,0.5\nb,0.5\nc,1.5", "0.5 is not a node"),
        ("source,target,r,p\na,b,1,2", "weighted by r or p"),
        ("0 1 {'cost': 3}\n1 2 {'cost': 4}\n0 2 {}\n2 3 {}", "weighted by cost"),
        ("4 4 4\n" + REVERSED_EDGES, "without the %%MatrixMarket line"),
        (MARKET_BANNER + "4 4 5\n" + EDGES, "declares 5 entries, but 4 follow"),
        (MARKET_BANNER + "4 4 99999999999\n" + EDGES, "declares 99,999,999,999 entries"),
        (MARKET_BANNER + "% note\n3 3 4\n" + REVERSED_EDGES, "line 7: an index is out of range"),
        (MARKET_BANNER + "4 4 1\n2 1 3x", "'3x', in column 3, is not a number"),
        (MARKET_BANNER + "4 4 1\n2 1", "where 3 are expected"),
        (MARKET_BANNER + "4 5 0", "not square"),
        (MARKET_BANNER.replace("real", "complex") + "2 2 1\n2 1 1 1", "complex"),
        (MARKET_BANNER.replace("symmetric", "skew-symmetric") + "2 2 1\n2 1 1", "not symmetric"),
        (
            MARKET_BANNER.replace("symmetric", "general") + "2 2 2\n1 1 1\n1 1 1",
            "line 4.*duplicate of line 3",
        ),
        (MARKET_BANNER.replace("coordinate", "array") + "2 2\n1\n2", "declares 3 entries"),
    ],
)
def test_invalid_edge_list_is_rejected_with_cause(load_text, text, cause):
    with pytest.raises(InputError, match=f"graph.*{cause}"):
        load_text(text)


@pytest.mark.parametrize("header", ["9000000 1\n", MARKET_BANNER + "9000000 9000000 1\n"])
def test_oversized_header_raises_limit_error(load_text, header):
    with pytest.raises(LimitError, match="9,000,000 rows"):
        load_text(header + "2 1 1")


def build_upper_triangle_frame():
    frame = pd.DataFrame(ADJACENCY, list(LETTERS), list(LETTERS))
    return frame.where(np.triu(np.ones((4, 4), bool), 1))


def test_stacked_frame_header_is_not_read_as_edge(load_text):
    observed = load_text(
        build_upper_triangle_frame().stack().dropna().reset_index().to_csv(index=False)
    )
    assert observed.values.tolist() == ADJACENCY
    assert observed.labels == LETTERS


@pytest.mark.parametrize("axes", [("gene", "gene"), ("first", "second")])
def test_stacked_frame_axis_names_are_rejected_as_ambiguous(load_text, axes):
    frame = build_upper_triangle_frame().rename_axis(index=axes[0], columns=axes[1])
    with pytest.raises(InputError, match="could be an edge or a header"):
        load_text(frame.stack().dropna().to_csv())


@pytest.mark.parametrize("first_index", [0, 1])
def test_index_column_is_rejected_as_ambiguous(load_text, first_index):
    pairs = pd.DataFrame(nx.karate_club_graph().edges)
    pairs.index += first_index
    with pytest.raises(InputError, match="nodes or row numbers"):
        load_text(pairs.to_csv(header=False))


def test_bipartite_graph_is_read_under_paired_names(load_text):
    assert load_text("id1,id2,w\na,x,1\na,y,1\nb,x,1\nb,y,1").values.sum() == 8


def test_weighted_cycle_is_not_mistaken_for_index_column(load_text):
    cycle = load_text("".join(f"{i} {(i + 1) % 12} {1 + i % 5}\n" for i in range(12))).values
    assert cycle.shape == (12, 12)
    assert cycle[3, 4] == 4

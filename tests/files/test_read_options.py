"""Tests that an input with two readings is rejected, and that the named option selects one."""

import json
import logging
import re

import anndata
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr

from lsth_pipeline import read_matrix
from lsth_pipeline.errors import InputError
from lsth_pipeline.files.matrices import load_matrix
from lsth_pipeline.options import ReadOptions

WEIGHTED = np.array([[0, 5, 2, 0], [5, 0, 1, 0], [2, 1, 0, 3], [0, 0, 3, 0]])
UNWEIGHTED = np.sign(WEIGHTED)
EDGES = [(0, 1, 5), (0, 2, 2), (1, 2, 1), (2, 3, 3)]
ISOLATED_NODE = np.insert(np.insert(WEIGHTED, 3, 0, axis=0), 3, 0, axis=1)
GENERAL_BANNER = "%%MatrixMarket matrix coordinate real general\n"
FEATURES = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 40))).add_prefix("x")


def format_edges(line_format, edges=EDGES):
    return "".join(line_format.format(*edge) + "\n" for edge in edges)


def set_entry(matrix, row, column, value):
    matrix = matrix.astype(float)
    matrix[row, column] = matrix[column, row] = value
    return matrix


def write_json(graph, path):
    path.write_text(json.dumps(nx.node_link_data(graph)))


AMBIGUOUS_FILES = {
    "parallel edges": (
        format_edges("{} {} {}") + "0 1 1\n",
        [
            ({"duplicates": "sum"}, set_entry(WEIGHTED, 0, 1, 6)),
            ({"duplicates": "mean"}, set_entry(WEIGHTED, 0, 1, 3)),
            ({"duplicates": "max"}, WEIGHTED),
        ],
    ),
    "directed": (
        format_edges("{} {} {}") + "1 0 -7\n",
        [
            ({"symmetrize": "max"}, set_entry(WEIGHTED, 0, 1, -7)),
            ({"symmetrize": "sum"}, set_entry(WEIGHTED, 0, 1, -2)),
            ({"symmetrize": "mean"}, set_entry(WEIGHTED, 0, 1, -2) / 2),
        ],
    ),
    "general triangle": (
        GENERAL_BANNER + "4 4 4\n1 2 5\n1 3 2\n2 3 1\n3 4 3\n",
        [({"symmetrize": "max"}, WEIGHTED)],
    ),
    "named third column": (
        "source,target,year\n" + format_edges("{},{},{}"),
        [({"weight": "none"}, UNWEIGHTED), ({"weight": "year"}, WEIGHTED)],
    ),
    "timestamps": (
        format_edges("{} {} {}000000000"),
        [({"weight": "none"}, UNWEIGHTED), ({"weight": 3}, WEIGHTED * 10**9)],
    ),
    "attribute": (
        format_edges("{} {} {{'cost': {}}}"),
        [({"weight": "cost"}, WEIGHTED), ({"weight": "none"}, UNWEIGHTED)],
    ),
    "counts before values": (
        format_edges("{}\t{}\t1964\t{}") + "3\t3\t1964\t0\n0\t0\t1964\t0\n",
        [
            ({"columns": "1,2,4"}, WEIGHTED),
            ({"columns": [2, 1]}, UNWEIGHTED + np.diag([1, 0, 0, 1])),
        ],
    ),
    "header in a comment": (
        "#FID1 ID1 FID2 ID2 N SNP KIN\n" + format_edges("f s{} f s{} 9 8 {}"),
        [({"columns": "ID1,ID2,KIN"}, WEIGHTED)],
    ),
    "default header": (
        pd.DataFrame([edge[:2] for edge in EDGES]).to_csv(index=False),
        [({"header": True}, UNWEIGHTED)],
    ),
    "no header": (format_edges("{},{}"), [({"header": False}, UNWEIGHTED)]),
    "gap": (
        "0 1 5\n0 2 2\n1 2 1\n2 4 3\n",
        [({"nodes": "indices"}, ISOLATED_NODE), ({"nodes": "labels"}, WEIGHTED)],
    ),
    "hashtag": (
        "#a b\n#a c\nb c\nc d\nb d\n",
        [
            ({"comments": "#"}, 1 - np.eye(3)),
            ({"comments": "none"}, set_entry(UNWEIGHTED, 1, 3, 1)),
        ],
    ),
    "grouped digits": (
        "\ta\tb\na\t1.5\t1,234.5\nb\t1,234.5\t2,000.0\n",
        [({"decimal": "."}, [[1.5, 1234.5], [1234.5, 2000]])],
    ),
    "thousands": (
        "1\t1,234\n1,234\t1\n",
        [
            ({"decimal": "."}, [[1, 1234], [1234, 1]]),
            ({"decimal": ","}, [[1, 1.234], [1.234, 1]]),
        ],
    ),
}


@pytest.mark.parametrize("name", AMBIGUOUS_FILES)
def test_ambiguous_file_error_names_option_that_selects_reading(tmp_path, name):
    text, readings = AMBIGUOUS_FILES[name]
    (path := tmp_path / "Y.txt").write_text(text)
    (option,) = readings[0][0]
    with pytest.raises(InputError, match=rf"{option}=.*\(--(no-)?{option}"):
        read_matrix(path)
    for options, expected in readings:
        assert np.array_equal(read_matrix(path, **options), expected), options


@pytest.mark.parametrize("marker", "#%")
def test_marker_is_part_of_label_if_other_labels_have_it(tmp_path, marker):
    (tmp_path / "Y.txt").write_text("# tags\n" + "a #b\na c\n#b c\nc d\n".replace("#", marker))
    assert np.array_equal(read_matrix(tmp_path / "Y.txt"), UNWEIGHTED)


@pytest.mark.parametrize("ids", [[61, 62, 63, 64], [1, 2, 4, 5]])
def test_kinship_ids_get_no_phantom_rows(tmp_path, ids):
    kinship = WEIGHTED + np.eye(4)
    pairs = [(ids[i], ids[j], kinship[i, j]) for i in range(4) for j in range(i + 1)]
    (tmp_path / "Y.txt").write_text(format_edges("{} {} {}", pairs))
    observed = load_matrix(tmp_path / "Y.txt")
    assert np.array_equal(observed.values, kinship)
    assert observed.labels == tuple(map(str, ids))


@pytest.mark.parametrize("write", [nx.write_gml, nx.write_graphml, nx.write_gexf, write_json])
@pytest.mark.parametrize("attribute", ["weight", "Weight", "year"])
def test_graph_file_round_trips(tmp_path, write, attribute):
    graph = nx.from_numpy_array(WEIGHTED.astype(float), edge_attr=attribute, nodelist=list("abcd"))
    write(graph, tmp_path / "graph")
    for source in tmp_path / "graph", graph:
        if attribute == "year":
            with pytest.raises(InputError, match="weighted by year"):
                load_matrix(source)
        observed = load_matrix(source, ReadOptions(weight="year" if attribute == "year" else None))
        assert np.array_equal(observed.values, WEIGHTED)
        assert observed.labels == tuple("abcd")


def test_directed_graph_requires_symmetrize():
    graph = nx.DiGraph(edge[:2] for edge in EDGES)
    with pytest.raises(InputError, match="--symmetrize"):
        read_matrix(graph)
    assert np.array_equal(read_matrix(graph, symmetrize="max"), UNWEIGHTED)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(WEIGHTED, list("abcd"), list("abcd")),
        pd.DataFrame(WEIGHTED, list("abcd"), list("abcd")).reset_index(),
        pd.DataFrame(EDGES, columns=["source", "target", "weight"]),
    ],
)
def test_parquet_holds_matrix_or_edges(tmp_path, frame):
    frame.to_parquet(tmp_path / "Y.parquet")
    assert np.array_equal(read_matrix(tmp_path / "Y.parquet"), WEIGHTED)


def test_key_selects_one_of_several_arrays(tmp_path):
    graphs = {"first": WEIGHTED, "second": UNWEIGHTED}
    np.savez(tmp_path / "Y.npz", **graphs)
    sparse = {name: scipy.sparse.csr_array(values) for name, values in graphs.items()}
    anndata.AnnData(np.ones((4, 3)), obsp=sparse).write_h5ad(tmp_path / "Y.h5ad")
    for path in tmp_path / "Y.npz", tmp_path / "Y.h5ad":
        with pytest.raises(InputError, match="--key first"):
            read_matrix(path)
        assert np.array_equal(read_matrix(path, key="second"), UNWEIGHTED)


def test_absent_zarr_chunks_require_fill_chunks(tmp_path):
    zarr.create_array(tmp_path / "Y.zarr", data=WEIGHTED, chunks=(2, 2))
    (tmp_path / "Y.zarr/c/1/1").unlink()
    with pytest.raises(InputError, match=r"lacks 1 of 4 chunks.*--fill-chunks"):
        read_matrix(tmp_path / "Y.zarr")
    observed = read_matrix(tmp_path / "Y.zarr", fill_chunks=True)
    assert np.array_equal(observed, set_entry(WEIGHTED, 2, 3, 0))


def test_missing_value_marks_omitted_triangle(tmp_path):
    np.savetxt(tmp_path / "Y.txt", np.where(np.tri(4), WEIGHTED, -9999))
    assert np.array_equal(read_matrix(tmp_path / "Y.txt", missing=-9999), WEIGHTED)


@pytest.mark.parametrize("column_count", [2, 3, 10, 30, 40])
@pytest.mark.parametrize("has_index", [True, False])
def test_table_of_features_points_to_pca(tmp_path, column_count, has_index):
    FEATURES.iloc[:, :column_count].to_csv(tmp_path / "X.csv", index=has_index)
    with pytest.raises(InputError, match="lsth pca"):
        read_matrix(tmp_path / "X.csv")


def test_table_of_integer_features_is_not_read_as_edges(tmp_path):
    (tmp_path / "X.csv").write_text("age,height,weight\n31,180,80\n31,165,61\n45,165,70\n52,171,66")
    with pytest.raises(InputError, match=r"--format edges.*lsth pca"):
        read_matrix(tmp_path / "X.csv")


def test_read_matrix_logs_interpretation(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("lsth_pipeline"), "propagate", True)
    (tmp_path / "Y.csv").write_text("source,target,year\n" + format_edges("{},{},{}"))
    with caplog.at_level(logging.INFO, "lsth_pipeline"):
        read_matrix(tmp_path / "Y.csv", weight="year")
    assert "an edge list of 4 lines, weighted by column 'year'; 4 rows" in caplog.text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"format": "csv"}, "format must be one of matrix"),
        ({"header": "yes"}, "header must be a bool"),
        ({"missing": "NA"}, "missing must be a number"),
        ({"columns": "1,1"}, "each named once"),
        ({"columns": "1,9"}, "has no column '9'"),
        ({"columns": "a,b"}, "no header with the columns a, b"),
    ],
)
def test_invalid_option_is_rejected_with_cause(tmp_path, options, cause):
    (tmp_path / "Y.txt").write_text(format_edges("{} {} {}"))
    with pytest.raises(InputError, match=re.escape(cause)):
        read_matrix(tmp_path / "Y.txt", **options)


@pytest.mark.parametrize(
    ("name", "options", "n", "edge_count"),
    [
        ("networks/football.gml", {}, 115, 613),
        ("networks/polbooks.gml", {}, 105, 441),
        ("networks/email-Eu-core.txt", {"symmetrize": "max"}, 1005, 16064),
        ("cases/hashtags.txt", {}, 60, 377),
        ("cases/kinship_from_61.txt", {}, 100, None),
        ("cases/pairs.grm.gz", {"columns": "1,2,4"}, 50, 1225),
        ("tables/pbmc.h5ad", {"key": "connectivities"}, 700, None),
    ],
)
def test_public_files_have_published_sizes(public_data, name, options, n, edge_count):
    matrix = read_matrix(public_data / name, **options)
    assert len(matrix) == n
    assert edge_count in (None, np.count_nonzero(np.triu(matrix, 1)))

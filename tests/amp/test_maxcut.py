"""Max-Cut on public benchmark graphs, on graphs with known optima, and after a repair."""

import json
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest

import lsth_pipeline as lsth

pytestmark = pytest.mark.filterwarnings("ignore:.*samples are too few")


@pytest.fixture
def solve(client):
    """Return a Max-Cut solver with a small prior; a clean graph's cut does not depend on it."""
    return lambda graph, epsilon=0.05, samples=100: lsth.solve(
        graph, epsilon=epsilon, problem="maxcut", samples=samples, client=client, progress=False
    )


def read_cut_weight(path, sides):
    first_partition = set(sides[0])
    edges = [line.split() for line in path.read_text().splitlines()[1:] if line.strip()]
    return sum(
        int(weight) for u, v, weight in edges if (u in first_partition) != (v in first_partition)
    )


@pytest.mark.parametrize(
    ("name", "best_cut", "relative_gap"),
    [
        ("biqmac/g05_60.0", 536, 0),
        ("biqmac/g05_100.0", 1430, 0),
        ("biqmac/pm1d_100.0", 340, 0),
        ("biqmac/w09_100.0", 2121, 0),
        ("biqmac/t2g10_5555", 6049461, 0),
        ("gset/G1", 11624, 0.001),
        ("gset/G11", 564, 0.005),
        ("gset/G14", 3064, 0.005),
        ("gset/G55", 10299, 0.002),
    ],
)
def test_public_graph_reaches_best_known_cut(public_data, solve, name, best_cut, relative_gap):
    result = solve(public_data / name)
    assert (1 - relative_gap) * best_cut <= result.objective <= best_cut
    assert result.objective == read_cut_weight(public_data / name, result.sides)
    assert result.cut_as_given == (result.objective, result.sides)


def test_unrepaired_cut_is_optimal_despite_flagged_rows(public_data, solve):
    path = public_data / "biqmac/ising2.5-100_5555"
    weight, sides = solve(path, samples=400).cut_as_given
    assert 2460049 == weight == read_cut_weight(path, sides)


@pytest.mark.parametrize(
    ("graph", "best_cut"),
    [
        (nx.complete_graph(11), 30),
        (nx.empty_graph(5), 0),
        (nx.path_graph(2), 1),
        (nx.star_graph(20), 20),
        (nx.cycle_graph(31), 30),
        (nx.petersen_graph(), 12),
        (nx.complete_bipartite_graph(12, 12), 144),
        (nx.karate_club_graph(), 61),
    ],
    ids=str,
)
def test_structured_graph_reaches_maximum_cut(solve, graph, best_cut):
    weights = nx.to_numpy_array(graph, weight=None)
    result = solve(weights + np.eye(len(weights)))  # a self-loop is never cut
    assert result.objective == best_cut
    assert lsth.verify(weights + np.eye(len(weights)), result).ok == (
        result.status != "uncertified"
    )


def test_repaired_graph_reports_both_cuts_by_label(solve, cli, tmp_path):
    clean = nx.to_numpy_array(nx.gnp_random_graph(200, 0.3, seed=0))
    observed, rows = lsth.corrupt(clean, "clique", rows=20, weight=5)
    path, result_path = tmp_path / "graph.txt", tmp_path / "result.zarr"
    edges = np.argwhere(np.triu(observed))
    path.write_text(
        "from to weight\n" + "".join(f"n{u} n{v} {observed[u, v]:g}\n" for u, v in edges)
    )
    result = solve(path, epsilon=0.1, samples=600)
    assert result.status == "repaired"
    assert set(result.corrupted_labels) == {f"n{row}" for row in rows}

    in_first_partition = result.solution > 0
    assert result.objective == pytest.approx(
        result.repaired(path)[in_first_partition][:, ~in_first_partition].sum()
    )
    weight, sides = result.cut_as_given
    assert weight == read_cut_weight(path, sides) >= read_cut_weight(path, result.sides)

    result.save(result_path)
    assert lsth.verify(path, result_path).ok
    inflated = replace(result, unrepaired=result.unrepaired._replace(objective=weight + 1))
    assert lsth.verify(path, inflated).failures == ("the unrepaired solution has another value",)
    summary = json.loads(cli("inspect", result_path, "--json").stdout)
    assert summary["sides"] == list(result.sides)
    assert summary["cut_as_given"] == {"weight": weight, "sides": list(sides)}
    text = cli("inspect", result_path).stdout
    assert (
        f"{len(result.sides[1])} nodes: {result.sides[1][0]}," in text and "unrepaired cut" in text
    )

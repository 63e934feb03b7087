"""Solving and verifying graphs in CSR format."""

import json
import tracemalloc
from dataclasses import replace
from functools import partial

import networkx as nx
import numpy as np
import pytest
from scipy import sparse

import lsth_pipeline as lsth
from lsth_pipeline.api.prior_config import PriorConfig
from lsth_pipeline.prior.calibration import count_required_samples

pytestmark = pytest.mark.filterwarnings("ignore:.*samples are too few")

N, NODES = 1000, np.arange(5, 500, 20)


def add_edges(graph, rows, columns, weight=1.0):
    is_edge = rows != columns
    added = sparse.csr_array(
        (np.ones(is_edge.sum()), (rows[is_edge], columns[is_edge])), graph.shape
    )
    return graph.maximum(weight * (added + added.T > 0))


def sample_graph(n, mean_degree):
    pairs = np.random.default_rng(0).integers(n, size=(2, n * mean_degree // 2))
    return add_edges(sparse.csr_array((n, n)), *pairs)


def add_clique(graph, nodes=NODES, weight=1.0):
    return add_edges(graph, nodes.repeat(len(nodes)), np.tile(nodes, len(nodes)), weight)


GRAPH = sample_graph(N, 8)
# Each corrupted graph, with its corruption model and its rows.
CASES = {
    "clean": (GRAPH, "block", []),
    "clique": (add_clique(GRAPH), "block", NODES),
    "huge clique": (add_clique(GRAPH, weight=1e200), "block", NODES),
    "two cliques": (add_clique(add_clique(GRAPH, NODES[:10]), NODES[10:]), "block", NODES),
    "hubs": (add_edges(GRAPH, NODES[:2].repeat(200), np.arange(600, N)), "rows", NODES[:2]),
    "outliers": (add_edges(GRAPH, NODES[:4], NODES[4:8], 100), "entries", NODES[:8]),
}


@pytest.fixture(autouse=True)
def keep_small_graphs_sparse(monkeypatch):
    monkeypatch.setattr("lsth_pipeline.linalg.sparse.MAX_DENSIFIED_ROWS", N - 1)


@pytest.fixture
def solve(client):
    return partial(lsth.solve, epsilon=0.05, samples=200, client=client, progress=False)


@pytest.mark.parametrize(("graph", "model", "rows"), CASES.values(), ids=CASES)
def test_planted_rows_are_flagged_and_verified_in_both_formats(solve, graph, model, rows):
    result = solve(graph)
    assert (result.status, result.corruption) == ("repaired" if len(rows) else "consistent", model)
    assert result.corrupted.tolist() == list(rows)
    assert result.backend is not None and result.norm_check == "lanczos"
    assert "failure probability of at most 1e-12" in lsth.verify(graph, result).claim
    assert lsth.verify(graph.toarray(), result).ok  # by Cholesky


def test_sparse_and_dense_formats_agree(solve):
    graph = CASES["clique"][0]
    result, expected = solve(graph), solve(graph.toarray())
    assert (result.status, expected.norm_check) == (expected.status, "cholesky")
    np.testing.assert_array_equal(result.corrupted, expected.corrupted)
    assert result.objective == pytest.approx(expected.objective, rel=0.01)
    assert lsth.verify(graph, expected).ok


def test_repair_is_sparse_and_recovers_amp_output(solve):
    graph = CASES["clique"][0]
    result = solve(graph)
    assert (result.v @ solve(GRAPH).v) ** 2 > 0.97
    assert abs(result.repaired(graph).nnz - GRAPH.nnz) < 2 * len(NODES)
    np.testing.assert_allclose(lsth.run_amp(graph), lsth.run_amp(graph.toarray()), atol=1e-9)


def test_verifier_rejects_repair_that_violates_norm(solve):
    graph = CASES["clique"][0]
    result = solve(graph)
    blocks = np.full_like(result.atoms.blocks, 3 / len(NODES))
    failures = lsth.verify(
        graph, replace(result, atoms=replace(result.atoms, blocks=blocks))
    ).failures
    assert any(failure.startswith("norm:") for failure in failures)


def test_clique_beyond_budget_is_proved_infeasible(solve):
    graph = add_clique(GRAPH, np.arange(40))
    result = solve(graph, epsilon=0.02)
    assert (result.status, result.suggested_epsilon) == ("infeasible", 0.04)
    assert lsth.verify(graph, result).ok


def test_patch_beyond_limit_is_reported_and_uncertified(solve, monkeypatch, caplog):
    monkeypatch.setattr("lsth_pipeline.detection.sparse.MAX_SPARSE_PATCH_ENTRIES", 100)
    result = solve(CASES["clique"][0])
    assert result.status == "uncertified" and "625 entries, past the limit of 100" in caplog.text
    np.testing.assert_array_equal(np.flatnonzero(result.row_log_odds > 0), NODES)


def test_power_law_graph_has_no_flagged_rows(solve):
    result = solve(nx.barabasi_albert_graph(N, 4, seed=0), epsilon="auto")
    assert not result.status.is_certified and not len(result.corrupted)


@pytest.mark.parametrize("name", ["clean", "clique"])
def test_pca_returns_top_eigenvector_of_repair(name):
    graph, _, rows = CASES[name]
    result = lsth.solve(graph, epsilon=0.05, problem="pca")
    assert result.corrupted.tolist() == list(rows) and lsth.verify(graph, result).ok
    expected = np.linalg.eigh(result.repaired(graph).toarray())[1][:, -1]
    assert abs(result.v @ expected) == pytest.approx(1)


def test_graph_too_large_to_be_dense_is_solved_from_file(solve, cli, tmp_path):
    """The mean degree is an integer, where AMP's first step is discontinuous in the centre."""
    graph = add_clique(sample_graph(40_001, 2))
    path, store = tmp_path / "graph.npz", tmp_path / "result.zarr"
    sparse.save_npz(path, graph)
    solve(path, samples=40).save(store)
    tracemalloc.start()
    verification = json.loads(cli("verify", path, store, "--json").stdout)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert verification["ok"] and peak_bytes < 300e6
    np.testing.assert_array_equal(lsth.open_result(store).corrupted, NODES)
    with pytest.raises(lsth.InputError, match="solver='conic' needs a dense matrix"):
        solve(graph, solver="conic")


def test_default_sample_count_is_lower_only_for_large_sparse_priors():
    def count_samples(n, **options):
        config = PriorConfig(**options)
        return config.count_samples(config.build_sampler(n, lsth.discrete([0, 1], [n, 10], 0)))

    assert count_samples(200_000) == count_required_samples(0.05)
    assert count_samples(2000) == count_samples(200_000, ensemble="goe") == 4000
    assert count_samples(200_000, samples=1500) == 1500

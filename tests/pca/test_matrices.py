"""`solve(problem="pca")` under the `delocalization` source."""

import json
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

import lsth_pipeline as lsth
from lsth_pipeline.api.solving import solve_without_ensemble
from lsth_pipeline.files.matrices import load_matrix
from lsth_pipeline.options import SolveOptions
from lsth_pipeline.pca.matrices import classify_matrix

N = 400


def solve(matrix, n_components=1, epsilon=0.06):
    return solve_without_ensemble(
        load_matrix(matrix), SolveOptions(epsilon, n_components=n_components)
    )


def compute_centred_gram(data):
    data = data - data.mean(axis=0)
    return data @ data.T


def compute_top_vectors(matrix, count=1):
    return np.linalg.eigh(matrix)[1][:, : -count - 1 : -1]


def compute_f_score(flagged, rows):
    return 2 * len(np.intersect1d(flagged, rows)) / (len(flagged) + len(rows))


def add_clique(adjacency, size, seed=0):
    rows = np.sort(np.random.default_rng(seed).choice(len(adjacency), size, replace=False))
    observed = adjacency.copy()
    observed[np.ix_(rows, rows)] = 1 - np.eye(size)
    return observed, rows


def load_gram(public_data, name):
    table = np.load(public_data / "tables" / f"{name}.npz")["X"].astype(float)
    table = table[:: max(1, len(table) // 450)]
    table = table.clip(-0.15, 0.15) if name == "sp500" else table
    table = np.nan_to_num(table - np.nanmean(table, axis=0))
    return compute_centred_gram(table if name == "mnist" else table / table.std(axis=0).clip(1e-9))


def load_network(public_data, name):
    return nx.to_numpy_array(nx.read_gml(public_data / "networks" / f"{name}.gml"), weight=None)


@pytest.fixture(scope="module")
def gram():
    """A Gram matrix of three strong factors and heteroscedastic noise, which no ensemble fits."""
    rng = np.random.default_rng(0)
    data = rng.standard_normal((N, 3)) * [9, 6, 4] @ rng.standard_normal((3, 300)) / 10
    return compute_centred_gram(data + rng.standard_normal((N, 300)) * rng.uniform(0.5, 2, 300))


@pytest.fixture(scope="module")
def corrupted(gram):
    return lsth.corrupt(gram, "constant", epsilon=0.04, norm=2 * np.linalg.norm(gram, 2))


@pytest.fixture(scope="module")
def result(corrupted):
    return lsth.solve(corrupted[0], epsilon=0.06, problem="pca", n_components=3)


def test_clean_gram_matrix_keeps_its_eigenvectors(gram):
    result = lsth.solve(gram, epsilon=0.06, problem="pca", n_components=3)
    assert (result.status, result.diagnosis, len(result.corrupted)) == ("consistent", "", 0)
    assert (result.bounds_source, result.prior) == ("delocalization", None)
    assert np.allclose(
        np.abs(result.vectors.T @ compute_top_vectors(gram, 3)), np.eye(3), atol=1e-6
    )
    assert lsth.verify(gram, result).ok


def test_block_is_flagged_and_repaired(gram, corrupted, result):
    observed, rows = corrupted
    assert (result.status, result.corruption) == ("repaired", "block")
    assert np.array_equal(result.corrupted, rows)
    assert np.array_equal(result.v, result.vectors[:, 0])
    assert (np.vecdot(result.vectors.T, compute_top_vectors(gram, 3).T) ** 2 > 0.999).all()
    repaired = result.repaired(observed)
    assert np.array_equal(np.flatnonzero((repaired != observed).any(axis=0)), rows)
    assert np.allclose(
        np.abs(result.vectors.T @ compute_top_vectors(repaired, 3)), np.eye(3), atol=1e-6
    )


@pytest.mark.parametrize("factor", [50, 1e8])
def test_scaled_rows_are_repaired_whole(gram, factor):
    scales = np.where(np.arange(N) % 70 == 5, factor, 1)
    observed = gram * np.outer(scales, scales)
    result = solve(observed, 2)
    assert (result.status, result.corruption) == ("repaired", "rows")
    assert np.array_equal(result.corrupted, np.flatnonzero(scales > 1))
    assert (result.v @ compute_top_vectors(gram)) ** 2 > 0.95
    assert lsth.verify(observed, result).ok


def test_block_model_is_uncertified_where_whole_rows_are_corrupted(gram):
    scales = np.where(np.arange(N) == 5, 100, 1)
    observed = gram * np.outer(scales, scales)
    result = lsth.solve(observed, epsilon=0.05, problem="pca", n_components=2, corruption="block")
    assert (result.status, result.corruption) == ("uncertified", "block")
    assert "corruption='rows'" in result.diagnosis


def test_rows_of_noise_are_repaired_whole(gram):
    observed, rows = gram.copy(), [3, 200]
    observed[rows] += np.random.default_rng(0).standard_normal((2, N)) * np.linalg.norm(gram, 2) / 5
    observed[:, rows] = observed[rows].T
    observed[np.ix_(rows, rows)] = gram[np.ix_(rows, rows)]
    result = solve(observed)
    assert (result.corrupted.tolist(), result.corruption) == (rows, "rows")
    assert (result.v @ compute_top_vectors(gram)) ** 2 > 0.98


@pytest.mark.parametrize("form", [compute_centred_gram, np.corrcoef, lambda data: data @ data.T])
@pytest.mark.parametrize("shift", [0.3, 0.6, 1.5, 10])
def test_batch_effect_is_flagged_and_signal_recovered(form, shift):
    rng = np.random.default_rng(0)
    signal = rng.choice([-1, 1], N) / N**0.5
    loadings = (3 * (N / 2000) ** 0.5) ** 0.5 * rng.standard_normal(2000)
    data = rng.standard_normal((N, 2000)) + np.outer(signal, loadings)
    rows, shifted = np.sort(rng.choice(N, N // 20, replace=False)), data.copy()
    shifted[rows] += shift * rng.standard_normal(2000)
    result = solve(form(shifted), epsilon=0.05)
    assert result.status == "repaired"
    assert np.array_equal(result.corrupted, rows)
    tolerance = 0.02 if shift < 2 or form is not np.corrcoef else 0.05  # The rows are then lost.
    assert (result.v @ signal) ** 2 > (signal @ compute_top_vectors(form(data))) ** 2 - tolerance
    assert lsth.verify(form(shifted), result).ok


def test_groups_beyond_the_budget_are_listed_and_uncertified(gram):
    observed, norm = gram.copy(), np.linalg.norm(gram, 2)
    observed[:16, :16] += 4 * norm / 16
    observed[16:32, 16:32] += 2 * norm / 16
    result = solve(observed)
    assert result.status == "uncertified"
    assert [group.rows.tolist() for group in result.outlier_groups] == [
        [*range(16)],
        [*range(16, 32)],
    ]
    assert result.corrupted.tolist() == [*range(16)]
    assert "exceed the budget of 24 rows" in result.diagnosis
    assert not lsth.verify(observed, result).ok


@pytest.mark.parametrize("name", ["hgdp", "mnist", "pbmc", "sp500"])
def test_real_gram_matrix_is_flagged_only_with_a_block(public_data, name):
    gram = load_gram(public_data, name)
    assert len(solve(gram).corrupted) == 0
    observed, rows = lsth.corrupt(gram, "signed", epsilon=0.04, norm=2 * np.linalg.norm(gram, 2))
    result = solve(observed)
    assert compute_f_score(result.corrupted, rows) >= 0.95
    assert (result.v @ compute_top_vectors(gram)) ** 2 > 0.99


def test_real_small_groups_are_listed(public_data):
    result = solve(load_gram(public_data, "pbmc"), 5)
    assert (result.status, len(result.corrupted)) == ("uncertified", 0)
    cell_types = np.load(public_data / "tables" / "pbmc.npz")["labels"]
    for group in result.outlier_groups:
        assert np.unique(cell_types[group.rows], return_counts=True)[1].max() > len(group.rows) / 2
        assert f"{len(group.rows)} rows" in result.diagnosis


@pytest.mark.parametrize("name", ["polbooks", "football"])
@pytest.mark.parametrize("n_components", [1, 5])
def test_real_network_is_flagged_only_with_a_clique(public_data, name, n_components):
    adjacency = load_network(public_data, name)
    assert solve(adjacency, n_components, 0.119).status == "consistent"
    for seed in range(4):
        observed, rows = add_clique(adjacency, 10, seed)
        result = solve(observed, n_components, 0.119)
        assert result.status == "repaired" and compute_f_score(result.corrupted, rows) >= 0.9


def test_chance_triangles_are_retained_and_heavy_weights_are_flagged():
    assert (
        solve(nx.to_numpy_array(nx.karate_club_graph(), weight=None), 5, 0.12).status
        == "consistent"
    )
    adjacency = nx.to_numpy_array(nx.gnp_random_graph(100, 0.2, seed=0))
    adjacency[:4, :4] = 20 * (1 - np.eye(4))
    assert solve(adjacency).corrupted.tolist() == [0, 1, 2, 3]


def test_clique_below_the_last_component_is_flagged_if_it_rotates_it():
    adjacency = nx.to_numpy_array(nx.gnp_random_graph(300, 0.08, seed=0))
    observed, rows = add_clique(adjacency, 17)
    expected = compute_top_vectors(adjacency)[:, 0]
    assert 0.03 < 1 - (expected @ compute_top_vectors(observed)) ** 2 < 0.1
    result = solve(observed)
    assert np.array_equal(result.corrupted, rows) and (result.v @ expected) ** 2 > 0.995


def test_hubs_are_retained_and_a_clique_is_flagged():
    adjacency = nx.to_numpy_array(nx.barabasi_albert_graph(300, 3, seed=0))
    assert solve(adjacency, 3, "auto").status == "consistent"
    observed, rows = add_clique(adjacency, 15)
    result = solve(observed, 3)
    assert np.array_equal(result.corrupted, rows)
    assert (result.v @ compute_top_vectors(adjacency)) ** 2 > 0.98
    assert lsth.verify(observed, result).ok


def test_distances_give_the_principal_coordinates():
    points = np.random.default_rng(0).standard_normal((100, 30)) * np.r_[5, np.ones(29)]
    distances = squareform(pdist(points))
    result = lsth.solve(distances, epsilon=0.05, problem="pca")
    assert result.status == "consistent" and "distances" in result.diagnosis
    assert (result.v @ compute_top_vectors(compute_centred_gram(points))) ** 2 > 1 - 1e-9
    assert lsth.verify(distances, result).ok
    with pytest.raises(lsth.InputError, match="holds distances"):
        lsth.solve(distances, epsilon=0.05, problem="pca-signs")


@pytest.mark.parametrize("strength", [0, 3])
def test_positive_weights_without_a_diagonal_are_not_distances(strength):
    matrix = 50 + 9 * (lsth.Spiked(strength) if strength else lsth.GOE()).matrix(200, 0)
    np.fill_diagonal(matrix, 0)
    assert classify_matrix(matrix) == "gram"


@pytest.mark.parametrize("n_components", [1, 2])
def test_constant_v_comes_with_advice_to_centre(client, n_components):
    rng = np.random.default_rng(0)
    observed = np.corrcoef(rng.standard_normal((100, 500)) + 2 * rng.standard_normal(500))
    options = {
        "n_components": n_components,
        "samples": 400,
        "alpha": 0.1,
        "client": client,
        "progress": False,
    }
    result = lsth.solve(observed, epsilon=0.05, problem="pca", **options)
    assert "constant" in result.diagnosis and "centre each feature" in result.diagnosis


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"problem": "nnpca"}, "requires problem='pca'"),
        ({"ensemble": "goe"}, "neither a prior nor an ensemble"),
        ({"n_components": 0}, "n_components must be at least 1"),
        ({"n_components": N}, "n_components = 400 is too large"),
    ],
)
def test_invalid_n_components_is_rejected(gram, options, message):
    with pytest.raises(lsth.InputError, match=message):
        lsth.solve(gram, epsilon=0.05, **{"problem": "pca", "n_components": 2} | options)


def test_verify_rejects_each_alteration(gram, corrupted, result):
    observed = corrupted[0]
    alterations = {
        "leading eigenvectors": {
            "vectors": compute_top_vectors(result.repaired(observed), 4)[:, 1:]
        },
        "orthonormal": {"vectors": 2 * result.vectors},
        "the budget is 4": {"epsilon": 0.01},
        "variance_bound": {"variance_bound": result.variance_bound + 0.01},
        "status is consistent": {"status": "consistent"},
        "flagged groups": {"outlier_groups": ()},
        "malformed": {"patch": result.patch[1:]},
    }
    for message, fields in alterations.items():
        assert message in " ".join(lsth.verify(observed, replace(result, **fields)).failures)
    assert "another matrix" in lsth.verify(gram, result).failures[0]


def test_commands_solve_save_inspect_and_verify(cli, tmp_path, corrupted, result):
    file, store = tmp_path / "gram.npy", tmp_path / "results" / "gram.zarr"
    np.save(file, corrupted[0])
    options = "--epsilon", 0.06, "--problem", "pca", "--n-components", 3
    output = json.loads(cli("solve", file, *options, "--out", store, "--json").stdout)
    assert (output["status"], output["bounds_source"]) == ("repaired", "delocalization")
    assert np.allclose(output["vectors"], result.vectors)
    assert lsth.open_result(store).to_dict() == output
    assert "within the budget of 24" in cli("verify", file, store).stdout
    assert "Outlier groups" in cli("inspect", store, "--html", tmp_path / "page.html").stdout
    assert "repaired" in cli("inspect", store.parent).stdout

"""`fit_pca` without a reference."""

import json
import tracemalloc
from dataclasses import replace
from itertools import combinations

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray
import zarr
from scipy import sparse
from sklearn.utils.estimator_checks import check_estimator

import lsth_pipeline as lsth

N, P, RANK = 300, 60, 3
BAD_ROWS = np.arange(7, N, 25)


def compute_axes(table, rank=RANK):
    return np.linalg.svd(table - table.mean(axis=0), full_matrices=False).Vh[:rank]


def assert_same_axes(first, second, tolerance=1e-6):
    assert np.allclose(np.abs(first @ second.T), np.eye(len(first)), atol=tolerance)


@pytest.fixture(scope="module")
def clean():
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((N, RANK)) * [8, 6, 4] @ compute_axes(rng.random((9, P)))
    return factors + rng.standard_normal((N, P)) + rng.uniform(-5, 5, P)


@pytest.fixture(scope="module")
def table(clean):
    shifted = clean.copy()
    shifted[BAD_ROWS] += 5 * np.random.default_rng(1).standard_normal(P)
    return shifted


@pytest.fixture(scope="module")
def result(table):
    return lsth.fit_pca(table, RANK, epsilon=0.06)


@pytest.fixture
def frame(table):
    frame = pd.DataFrame(table, columns=[f"gene{index}" for index in range(P)])
    frame.insert(0, "sample", [f"=s{index}" for index in range(N)])
    return frame.assign(plate=np.arange(N) * 1000, notes="<b>fresh</b>")


def test_clean_table_gives_plain_pca(clean):
    result = lsth.fit_pca(clean, RANK, epsilon=0.06)
    assert (result.status, result.outlier_groups, result.diagnosis) == ("consistent", (), "")
    assert_same_axes(result.components, compute_axes(clean))
    assert np.allclose(result.explained_variance, np.linalg.eigvalsh(np.cov(clean.T))[:-4:-1])


def test_batch_is_flagged_and_components_are_the_retained_rows(table, result):
    retained = np.delete(table, BAD_ROWS, axis=0)
    assert (result.status, result.bounds_source) == ("repaired", "delocalization")
    assert np.array_equal(result.corrupted, BAD_ROWS)
    assert_same_axes(result.components, compute_axes(retained))
    assert np.allclose(result.scores, (table - retained.mean(axis=0)) @ result.components.T)
    variances = [
        np.var(retained @ axes.T, axis=0).sum() for axes in map(compute_axes, (table, retained))
    ]
    (group,) = result.outlier_groups
    assert group.effect == pytest.approx(1 - variances[0] / variances[1], abs=0.002)


@pytest.mark.parametrize("kind", ["weak", "signs", "scaled", "copies", "batches", "gross"])
def test_each_kind_of_batch_is_flagged(clean, kind):
    rng, observed, size = np.random.default_rng(2), clean.copy(), len(BAD_ROWS)
    batch, mean = clean[BAD_ROWS], clean.mean(axis=0)
    shift = rng.standard_normal(P)
    shift *= (1.2 * 16 * N / size) ** 0.5 / np.linalg.norm(shift)  # just above the last component
    observed[BAD_ROWS] = {
        "weak": batch + shift,
        "signs": batch + np.outer(rng.choice([-1, 1], size), shift),
        "scaled": mean + 20 * (batch - mean),
        "copies": mean + 2 * shift,
        "batches": batch + 8 * rng.standard_normal((3, P))[np.arange(size) % 3],
        "gross": batch * 10.0 ** np.arange(3, 3 + 2 * size, 2)[:, None],
    }[kind]
    result = lsth.fit_pca(observed, RANK, epsilon=size / N)
    assert result.status == "repaired"
    assert np.array_equal(result.corrupted, BAD_ROWS)


@pytest.mark.parametrize("distribution", ["normal", "laplace", "exponential"])
@pytest.mark.parametrize("p", [5, 100, 1000])
def test_noise_with_tied_eigenvalues_is_consistent(distribution, p):
    noise = getattr(np.random.default_rng(p), distribution)(size=(200, p))
    assert lsth.fit_pca(noise, 3, epsilon=0.1).status == "consistent"


def test_long_clean_rows_are_not_flagged_with_a_batch():
    table = np.random.default_rng(0).standard_normal((1000, 100)) * np.r_[4, np.ones(99)]
    table[:40, 1] += 25
    table[40:42, 0] = 24, -24
    assert lsth.fit_pca(table, 1).corrupted.tolist() == [*range(40)]


def test_small_clean_tables_are_consistent():
    rng = np.random.default_rng(0)
    tables = [rng.standard_normal((n, p)) for n in (12, 20, 40) for p in (4, 20, 100) * 3]
    assert not any(len(lsth.fit_pca(table, 2, epsilon=0.15).corrupted) for table in tables)


def test_group_beyond_the_budget_is_signal(table):
    result = lsth.fit_pca(table, RANK, epsilon=0.03)
    assert (result.status, len(result.corrupted)) == ("consistent", 0)
    assert "epsilon = 0.04" in result.diagnosis


def test_variance_bound_holds_for_every_further_corruption():
    table = np.random.default_rng(0).standard_normal((20, 4)) * [3, 2, 1, 1]
    result = lsth.fit_pca(table, 2, epsilon=0.1)
    centred, ratios = table[result.retained] - result.mean, []
    for rows in combinations(range(len(centred)), 2):
        others = np.delete(centred, rows, axis=0)
        optimum = np.sum(np.linalg.svdvals(others)[:2] ** 2)
        ratios.append(np.sum((others @ result.components.T) ** 2) / optimum)
    assert 0.5 < result.variance_bound <= min(ratios)


def convert_to_memory_map(table, path):
    np.save(path / "table.npy", table)
    return np.load(path / "table.npy", mmap_mode="r")


def write_file(name, write):
    def convert(table, path):
        write(table, path / name)
        return path / name

    return convert


CONVERSIONS = {
    "lists": lambda table, _: table.tolist(),
    "fortran": lambda table, _: np.asfortranarray(table),
    "masked": lambda table, _: np.ma.masked_invalid(table),
    "frame": lambda table, _: pd.DataFrame(table).astype("Float64"),
    "sparse": lambda table, _: sparse.coo_matrix(table),
    "anndata": lambda table, _: anndata.AnnData(sparse.csc_array(table)),
    "xarray": lambda table, _: xarray.DataArray(table),
    "memory map": convert_to_memory_map,
    "dask": lambda table, _: da.from_array(table, chunks=(130, 40)),
    "zarr": lambda table, _: zarr.create_array({}, data=table, chunks=(130, P)),
    ".npy": write_file("t.npy", lambda table, path: np.save(path, table)),
    ".npz": write_file("t.npz", lambda table, path: sparse.save_npz(path, sparse.csr_array(table))),
    ".zarr": write_file("t.zarr", lambda table, path: zarr.create_array(path, data=table)),
    ".parquet": write_file("t.parquet", lambda table, path: pd.DataFrame(table).to_parquet(path)),
    ".h5ad": write_file("t.h5ad", lambda table, path: anndata.AnnData(table).write_h5ad(path)),
}


@pytest.mark.parametrize("kind", CONVERSIONS)
def test_every_input_type_gives_the_same_result(table, tmp_path, kind):
    observed = table.copy()
    observed[np.random.default_rng(0).random(table.shape) < 0.03] = np.nan
    observed[:, :3] = 7, 0, np.nan  # constant and empty columns
    retained = np.delete(observed[:, 3:], BAD_ROWS, axis=0)
    expected = compute_axes(np.nan_to_num(retained - np.nanmean(retained, axis=0)))
    result = lsth.fit_pca(CONVERSIONS[kind](observed, tmp_path), RANK, epsilon=0.06)
    assert np.array_equal(result.corrupted, BAD_ROWS)
    assert_same_axes(result.components[:, 3:], expected)
    assert lsth.verify(observed, result).ok


def test_dask_array_runs_on_a_cluster(table, result, client, monkeypatch):
    monkeypatch.setattr("lsth_pipeline.cluster.blocks.FAN_IN", 2)
    remote = lsth.fit_pca(da.from_array(table, (100, P)), RANK, epsilon=0.06, client=client)
    assert np.allclose(remote.scores, result.scores)


@pytest.mark.parametrize(("factor", "offset"), [(1, 0), (1, 1e4), (1e-25, 0), (1e25, 0)])
def test_float32_is_accurate_in_any_units(table, result, factor, offset):
    observed = (factor * table + offset).astype(np.float32)
    single = lsth.fit_pca(observed, RANK, epsilon=0.06)
    assert np.array_equal(single.corrupted, BAD_ROWS)
    assert_same_axes(single.components, result.components, 1e-3)
    assert lsth.verify(observed, single).ok


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_standardize_uses_the_retained_rows(table, convert):
    observed = table * np.logspace(-3, 3, P)
    result = lsth.fit_pca(convert(observed), RANK, epsilon=0.06, standardize=True)
    retained = np.delete(observed, BAD_ROWS, axis=0)
    assert np.array_equal(result.corrupted, BAD_ROWS)
    assert_same_axes(result.components, compute_axes(retained / retained.std(axis=0)))
    assert lsth.verify(observed, result).ok


def test_sparse_table_is_never_densified():
    rng = np.random.default_rng(0)
    table = sparse.random_array((4000, 3000), density=0.002, format="csr", rng=rng)
    table = table @ sparse.diags_array(np.r_[100.0, np.ones(2999)])
    tracemalloc.start()
    lsth.fit_pca(table, 1, epsilon=0)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 4000 * 3000 * 8 / 10


@pytest.mark.parametrize("table", [np.ones((30, 4)), np.outer(np.arange(30), [1, 2, 3, 4])])
def test_table_of_lower_rank_has_orthonormal_components(table):
    result = lsth.fit_pca(table, 3, epsilon=0.1)
    assert result.status == "consistent"
    assert np.allclose(result.components @ result.components.T, np.eye(3))
    assert lsth.verify(table, result).ok


@pytest.mark.parametrize(
    ("convert", "options", "message"),
    [
        (lambda table: table[:5], {}, "too few rows: n_samples = 5"),
        (lambda table: table, {"n_components": P + 1}, "n_components = 61 is too large"),
        (lambda table: table[:12], {"n_components": 12}, "expected at most 11"),
        (lambda table: table, {"n_components": 1.5}, "n_components must be an integer"),
        (lambda table: table, {"epsilon": 0.5}, "epsilon must be"),
        (lambda table: table, {"label_columns": "plate"}, "'plate', which is not a column"),
        (pd.DataFrame, {"label_columns": 99}, "'99', which is not a column"),
        (lambda table: np.vstack([table, table[0] * np.inf]), {}, "infinite value in row 300"),
        (lambda table: table * np.nan, {}, "every value of the table is missing"),
        (lambda table: table[0], {}, r"shape \(60,\)"),
        (lambda table: table + 1j, {}, "complex numbers"),
        (lambda table: [[1, 2], [3]], {}, "different lengths"),
        (lambda table: pd.DataFrame({"name": ["a", "b"]}), {}, "no numeric column"),
        (lambda table: pd.DataFrame({"x": [1, 2, "<5"]}), {}, "'x' of the table holds mostly"),
    ],
)
def test_invalid_input_names_the_cause(table, convert, options, message):
    with pytest.raises(lsth.InputError, match=message):
        lsth.fit_pca(convert(table), **options)


def test_verify_rejects_each_alteration(clean, table, result):
    alterations = {
        "leading eigenvectors": {"components": compute_axes(table)},
        "projections": {"scores": result.scores[::-1]},
        "mean is not": {"mean": table.mean(axis=0)},
        "the budget is 3": {"epsilon": 0.01},
        "variance_bound": {"variance_bound": 0.99},
    }
    for message, fields in alterations.items():
        assert message in " ".join(lsth.verify(table, replace(result, **fields)).failures)
    assert "another table" in lsth.verify(clean, result).failures[0]


def test_labels_are_returned(frame, result):
    labelled = lsth.fit_pca(frame, RANK, epsilon=0.06, label_columns=["plate"])
    assert np.allclose(labelled.components, result.components)
    assert labelled.corrupted_labels == [f"=s{row}" for row in BAD_ROWS]
    assert labelled.feature_names == tuple(frame.columns[1:-2])
    flagged = labelled.to_frame().query("corrupted")
    assert flagged.index.tolist() == labelled.corrupted_labels
    assert flagged["plate"].tolist() == [str(1000 * row) for row in BAD_ROWS]


def test_command_writes_a_verifiable_result_and_inert_exports(cli, tmp_path, frame):
    file, store, page, rows = (tmp_path / name for name in ("t.csv", "r.zarr", "p.html", "r.csv"))
    frame.to_csv(file, index=False)
    assert lsth.read_table(file).shape == frame.shape
    options = "--n-components", RANK, "--label-column", "plate"
    outputs = "--out", store, "--html", page, "--csv", rows, "--json"
    output = json.loads(cli("pca", file, *options, *outputs).stdout)
    assert output["corrupted"] == BAD_ROWS.tolist()
    assert json.loads(json.dumps(lsth.open_result(store).to_dict())) == output
    assert cli("verify", file, store).exit_code == 0
    assert "data:image/svg+xml" in page.read_text() and "<b>fresh" not in page.read_text()
    assert pd.read_csv(rows)["label"][0] == "'=s0"
    assert cli("pca", file, "--csv", file, "--overwrite").exit_code == 2


def test_command_lists_the_groups_of_real_cells(cli, public_data):
    process = cli("pca", public_data / "tables" / "pbmc.h5ad", "--n-components", 5, "--json")
    output = json.loads(process.stdout)
    assert np.shape(output["scores"]) == (700, 5)
    assert output["outlier_groups"][0]["labels"][0] in output["labels"]
    assert output["annotations"]


def test_estimator_passes_the_scikit_learn_checks():
    check_estimator(lsth.RobustPCA(n_components=2), on_skip=None)


def test_estimator_matches_fit_pca(table, result):
    estimator = lsth.RobustPCA(RANK, epsilon=0.06)
    assert np.allclose(estimator.fit_transform(table), result.scores)
    assert np.array_equal(np.flatnonzero(~estimator.support_), BAD_ROWS)
    assert np.allclose(estimator.transform(estimator.inverse_transform(np.eye(3))), np.eye(3))


def test_bad_batch_is_separated_from_a_population_that_carries_a_weak_component():
    """Together the 16 shifted rows and the 14 of a rare category exceed the budget of 20."""
    rng = np.random.default_rng(0)
    table = rng.standard_normal((400, 6)) * [3, 2, 1, 1, 0.05, 0.05]
    table[100:114, 4] += 2
    table[:16, 5] += 30
    result = lsth.fit_pca(table, 2, epsilon=0.05)
    assert (result.status, result.corrupted.tolist()) == ("repaired", [*range(16)])

"""Grids of priors, and merging and comparing priors."""

import shutil
from functools import partial

import numpy as np
import pytest
import xarray

import lsth_pipeline as lsth
from lsth_pipeline.api.comparison import adjust_p_values
from lsth_pipeline.api.prior_config import PriorConfig
from lsth_pipeline.store.priors import PriorStore

SMALL = {"degree": 1, "steps": 2, "alpha": 0.5, "samples": 40, "progress": False}


@pytest.fixture
def estimate(client):
    return partial(lsth.estimate, n=30, client=client, **SMALL)


def test_grid_equals_separate_estimates_and_resumes(client, estimate, tmp_path):
    estimate_grid = partial(lsth.estimate_grid, store=tmp_path, client=client, **SMALL)
    table = estimate_grid(n=np.array([30, 20, 30]), strength=[0, 2])
    assert table.n.values.tolist() == [30, 20, 30, 20]
    assert table.strength.values.tolist() == [0, 0, 2, 2]
    assert table.id[2] == estimate(ensemble="spiked=2").id
    assert table.output_overlap_mean.isnull().values.tolist() == [True, True, False, False]

    files = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("zarr.json")}
    larger = estimate_grid(n=[20, 30, 40], strength=[0, 2])
    assert {path: path.stat().st_mtime_ns for path in files} == files
    xarray.testing.assert_identical(lsth.open_priors(tmp_path), larger)


def test_open_priors_aligns_labels_and_skips_unfinished_stores(estimate, tmp_path):
    small = estimate(store=tmp_path / "a.zarr")
    large = estimate(store=tmp_path / "b.zarr", degree=2, statistics={"one": lambda sample: 1})
    PriorStore.open_or_create(tmp_path / "c.zarr", PriorConfig().build_sampler(50).spec)
    table = lsth.open_priors(tmp_path)
    assert table.tree.values.tolist() == ["()", "(())", "((()))", "(()())"]
    for index, prior in enumerate([small, large]):
        expected = prior.to_xarray()
        actual = table.isel(prior=index, drop=True).reset_coords(drop=True)[list(expected)]
        xarray.testing.assert_equal(actual.reindex_like(expected), expected)
    assert table.tree_gram_mean.isel(prior=0).sel(tree="((()))").isnull().all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": []}, "`n` is empty"),
        ({"n": [20, 1]}, "n must"),
        ({"n": 20, "ensemble": ["goe", "nope"]}, "ensemble"),
        ({"n": 20, "ensemble": "spiked=2", "strength": 1}, "already has one"),
        ({"n": range(2, 200), "seed": range(100)}, "past the limit"),
    ],
)
def test_invalid_grid_is_rejected_before_any_store_is_created(arguments, message, tmp_path):
    with pytest.raises(lsth.InputError, match=message):
        lsth.estimate_grid(store=tmp_path, **arguments)
    assert not list(tmp_path.iterdir())


def test_merged_prior_has_the_moments_of_all_distinct_samples(estimate, tmp_path):
    first, second = estimate(seed=1, store=tmp_path / "1"), estimate(seed=2, samples=60)
    merged = lsth.merge_priors([second, first.store], store=tmp_path / "merged")
    rows = np.vstack(
        [
            PriorConfig(degree=1, steps=2, seed=seed).build_sampler(30).sample_rows(range(count))
            for seed, count in [(1, 40), (2, 60)]
        ]
    ).astype(float)
    np.testing.assert_allclose(merged.mean[: rows.shape[1]], rows.mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(merged.std[: rows.shape[1]], rows.std(axis=0, ddof=1), atol=1e-5)
    shutil.rmtree(tmp_path / "1")
    again = lsth.merge_priors([estimate(seed=2), tmp_path / "merged", second])
    assert (again.samples, again.spec.seeds, again.id) == (100, [1, 2], merged.id)

    matrix = lsth.GOE().matrix(30, 0)
    lsth.solve(matrix, merged.store, epsilon=0.05).save(tmp_path / "result")
    assert lsth.verify(matrix, lsth.open_result(tmp_path / "result"), merged.store).ok
    with pytest.raises(lsth.InputError, match="merged prior"):
        estimate(seed=1, store=merged.store)


def test_merge_and_compare_errors_name_the_differing_field(estimate):
    prior = estimate()
    with pytest.raises(lsth.InputError, match=r"n is 30 and 31; alpha is 0\.5 and 0\.6"):
        lsth.merge_priors([prior, estimate(n=31, alpha=0.6, seed=1)])
    with pytest.raises(lsth.InputError, match="steps is 2 and 3"):
        lsth.compare_priors(prior, estimate(steps=3))


def test_comparison_detects_the_diagonal_and_not_the_seed(estimate):
    """E⟨X1, X1⟩/n is 1 + 1/n for the GOE, and 1 − 1/n for a zero diagonal."""
    goe = estimate(samples=1500)
    same = lsth.compare_priors(goe, estimate(samples=300, seed=1))
    assert same.attrs["p_value"] > 0.05 and 0.5 < same.z_score.std() < 1.5
    hollow = estimate(samples=1500, ensemble={"name": "gaussian", "diagonal": 0}, seed=1)
    different = lsth.compare_priors(goe, hollow, families=["tree_gram"])
    row = different.set_index("statistic").loc["<(()), (())>"]
    assert abs(row.difference - 2 / 30) < 4 * row.standard_error
    assert different.attrs["p_value"] == row.adjusted_p_value < 1e-4


def test_holm_adjustment_matches_its_definition():
    adjusted = adjust_p_values(np.array([0.01, 0.04, 0.03, 0.005, 0.6]))
    np.testing.assert_allclose(adjusted, [0.04, 0.09, 0.09, 0.025, 0.6])

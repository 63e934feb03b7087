"""Priors estimated to a sample count or to a standard error."""

import numpy as np
import pytest

import lsth_pipeline as lsth
from lsth_flows.catalogue import Entry, keep_catalogue

SMALL_SPEC = {"n": 100, "degree": 1, "steps": 2, "alpha": 0.5}


def compute_gram_error(prior):
    statistics = prior.to_xarray()
    diagonal = np.diag(statistics.tree_gram_mean)
    return (
        statistics.tree_gram_standard_error.values / np.sqrt(np.outer(diagonal, diagonal))
    ).max()


def test_estimate_to_error_extends_prior_to_target(client, tmp_path):
    arguments = {"store": tmp_path, "client": client, "progress": False, **SMALL_SPEC}
    prior = lsth.estimate_to_error(0.005, samples=100, **arguments)
    assert compute_gram_error(prior) <= 0.005
    # ⟨1, X1⟩/n and ‖X1‖²/n both have a variance of 2/n, to first order in 1/n.
    assert prior.samples == pytest.approx(2 / 100 / 0.005**2, rel=0.4)
    assert lsth.estimate_to_error(0.005, samples=100, **arguments).id == prior.id

    with pytest.raises(lsth.InputError, match="needs about"):
        lsth.estimate_to_error(1e-5, samples=100, **arguments)
    assert lsth.open_prior(tmp_path).id == prior.id


@pytest.mark.parametrize("target", [0, -1, float("nan"), "small"])
def test_estimate_to_error_rejects_invalid_target(tmp_path, target):
    with pytest.raises(lsth.InputError, match="standard_error"):
        lsth.estimate_to_error(target, store=tmp_path, **SMALL_SPEC)


def test_catalogue_entry_with_lists_defines_a_grid(api, tmp_path):
    entry = SMALL_SPEC | {"n": [20, 30], "strength": [0, 2], "samples": 40}
    assert [row["status"] for row in keep_catalogue(str(tmp_path), [entry])] == ["ready"] * 4
    table = lsth.open_priors(tmp_path)
    assert table.n.values.tolist() == [20, 30, 20, 30]
    assert table.strength.values.tolist() == [0, 0, 2, 2]


def test_catalogue_processes_remaining_entries_after_error(api, tmp_path, read_latest_table):
    entries = [
        Entry(**SMALL_SPEC, samples=40, seed=1, standard_error=1e-6),
        Entry(**SMALL_SPEC, samples=60, seed=2),
        Entry(**SMALL_SPEC, samples=40, seed=3, standard_error=0.01),
    ]
    with pytest.raises(lsth.InputError, match="needs about"):
        keep_catalogue(str(tmp_path), entries)
    failed, fixed_count, extended = read_latest_table("lsth-catalogue")
    assert failed["status"] == "error" and lsth.open_prior(fixed_count["store"]).samples == 60
    error = compute_gram_error(lsth.open_prior(extended["store"]))
    assert error <= 0.01 and float(extended["standard_error"]) == pytest.approx(error, rel=1e-3)

    modification_times = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*.zarr/**")}
    keep_catalogue(str(tmp_path), entries[1:])
    assert {
        path: path.stat().st_mtime_ns for path in tmp_path.glob("*.zarr/**")
    } == modification_times

"""`run_experiment` and `lsth experiment`, on a real Dask cluster and Zarr store."""

import json
from functools import partial

import numpy as np
import pytest
import xarray as xr

import lsth_pipeline as lsth


@pytest.fixture
def run_experiment(client):
    defaults = {"n": 60, "methods": "amp", "trials": 2, "progress": False}
    return partial(lsth.run_experiment, client=client, **defaults)


def list_trial_files(store):
    return sorted(set(store.glob("trials/*.json")) - {store / "trials" / "zarr.json"})


def test_experiment_scores_every_method_against_clean_amp(run_experiment, tmp_path):
    store = tmp_path / "grid.zarr"
    losses = run_experiment(n=200, methods=None, degree=2, samples=300, alpha=0.05, store=store)
    assert losses.loss.dims == ("n", "epsilon", "corruption", "method", "trial")
    assert losses.method.values.tolist() == ["lsth", "amp", "zeroed", "cleaning"]
    clean = lsth.GOE().matrix(200, [1, 200])
    observed, _ = lsth.corrupt(clean, "constant", epsilon=0.05, seed=1)
    expected = 1 - (lsth.run_amp(observed) @ lsth.run_amp(clean)) ** 2
    assert losses.loss.sel({"method": "amp", "trial": 1}).item() == pytest.approx(expected)
    solved = losses.sel({"method": "lsth"})
    assert solved.loss.max() < 0.1 < 0.5 < expected
    assert (solved.status == "repaired").all() and solved.verified.all() and solved.recall.all()
    stored = xr.open_zarr(store, consolidated=False, chunks=None)
    np.testing.assert_array_equal(stored.loss.sel({"method": losses.method.values}), losses.loss)
    report = lsth.inspect(store)
    means = {row["method"]: row for row in report.to_dict()["means"]}
    assert means["lsth"]["loss"] == pytest.approx(solved.loss.mean())
    assert (means["lsth"]["certified"], means["amp"]["certified"]) == (2, None)
    assert len(report.to_csv().splitlines()) == 1 + 8


def test_experiment_overlap_matches_the_bbp_formula(run_experiment, tmp_path):
    options = {"problem": "pca", "ensemble": "spiked=2", "store": tmp_path / "grid.zarr"}
    losses = run_experiment(n=500, methods=["amp", "cleaning-spectral"], trials=3, **options)
    assert losses.clean_signal_overlap.mean() == pytest.approx(1 - 1 / 2**2, abs=0.04)
    plain, cleaned = losses.signal_overlap.mean("trial").squeeze().values
    assert plain < 0.2 and cleaned > 0.6
    assert lsth.inspect(options["store"]).to_html().count("<img") == 2


def test_experiment_resumes_and_extends_without_repeating_trials(run_experiment, tmp_path):
    store = tmp_path / "grid.zarr"
    run_experiment(trials=3, store=store)
    intact, deleted, damaged = list_trial_files(store)
    inode = intact.stat().st_ino
    deleted.unlink()
    damaged.write_text(damaged.read_text().replace('"loss": 0.', '"loss": 1.'))
    grid = {"n": [60, 40], "epsilon": [0.1, 0.05], "trials": 3}
    xr.testing.assert_identical(run_experiment(**grid, store=store), run_experiment(**grid))
    assert intact.stat().st_ino == inode
    assert run_experiment(store=store).loss.size == 2
    assert xr.open_zarr(store, consolidated=False, chunks=None).loss.count() == 12


def test_experiment_rejects_a_store_of_other_settings_or_data(run_experiment, tmp_path):
    store = tmp_path / "grid.zarr"
    run_experiment(corruption={"mine": lambda block, *_: block + 1}, store=store)
    with pytest.raises(lsth.InputError, match="another corruption named 'mine'"):
        run_experiment(corruption={"mine": lambda block, *_: block + 2}, store=store)
    with pytest.raises(lsth.InputError, match="seed is 0 there and 1 here"):
        run_experiment(seed=1, store=store)
    for path, message in [(tmp_path, "not an lsth store"), (store / "inner", "inside")]:
        with pytest.raises(lsth.InputError, match=message):
            run_experiment(store=path)
    assert list(tmp_path.iterdir()) == [store] and len(list_trial_files(store)) == 2


def test_experiment_gives_a_diverged_trial_the_largest_loss(run_experiment):
    problem = lsth.PolynomialAMP([0, 0, 1])
    with pytest.warns(UserWarning, match="2 trials gave no estimate.*diverged"):
        losses = run_experiment(problem=problem, steps=3, corruption="constant:norm=1e100")
    assert (losses.loss == 1).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": []}, "n needs at least one value"),
        ({"n": [60, 1.5]}, "n must be an integer"),
        ({"epsilon": [0.5]}, "epsilon must be"),
        ({"methods": ["pca"]}, "one of lsth, amp"),
        ({"trials": 0}, "trials must be at least 1"),
        ({"corruption": "rows"}, "scaled_rows"),
        ({"corruption": "constant:size=2"}, "one of norm, rows, select"),
        ({"corruption": "constant:norm=nan"}, "norm must be a finite number"),
        ({"corruption": "constant:rows=61"}, "past the limit of 60"),
        ({"corruption": [lambda block, *_: block, lambda block, *_: -block]}, "distinct name"),
        ({"problem": ["pca", "sk"]}, "problem"),
    ],
)
def test_experiment_rejects_invalid_arguments_before_writing(
    run_experiment, tmp_path, arguments, message
):
    with pytest.raises(lsth.InputError, match=message):
        run_experiment(store=tmp_path / "grid.zarr", **arguments)
    assert not list(tmp_path.iterdir())


def test_experiment_command_parses_lists_and_plots(cli, tmp_path):
    arguments = ["--n", "40,50", "--n", 60, "--methods", "amp,zeroed", "--trials", 1, "--json"]
    arguments += ["--corruption", "outliers:size=20", "--plot", tmp_path / "grid.png"]
    means = json.loads(cli("experiment", tmp_path / "grid.zarr", *arguments).stdout)["means"]
    assert [row["n"] for row in means] == [40, 40, 50, 50, 60, 60]
    assert (tmp_path / "grid.png").read_bytes().startswith(b"\x89PNG")

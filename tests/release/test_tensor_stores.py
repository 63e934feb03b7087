"""A completion, a refutation and a sweep recorded by the release of format version 1."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import lsth_pipeline as lsth
from lsth_pipeline.experiments.tensor_sweep import Sweep
from lsth_pipeline.store.tensor_sweeps import load_sweep, save_sweep


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    directory = tmp_path_factory.mktemp("recorded")
    shutil.unpack_archive(Path(__file__).parent / "data" / "version-1-tensors.zip", directory)
    return directory


@pytest.fixture(scope="module")
def summaries(recorded):
    return json.loads((recorded / "summaries.json").read_text())


def test_recorded_completion_opens_with_all_fields(recorded, summaries):
    result = lsth.open_completion(recorded / "completion.zarr")
    expected = summaries["completion"]
    # The norm bounds are recomputed from the factors, so their last bits depend on the processor.
    expected = expected | {
        "norm_bounds": pytest.approx(expected["norm_bounds"]),
        "transform": "none",
    }
    assert json.loads(json.dumps(result.to_dict())) == expected
    predictions = np.load(recorded / "predictions.npy")
    np.testing.assert_allclose(result.to_dense(), predictions, atol=1e-12)
    assert result.predict_labels([("u10", "i2", "d7")]) == pytest.approx([predictions[10, 2, 7]])


def test_complete_reproduces_recorded_predictions(recorded, summaries):
    with pytest.warns(UserWarning, match=r"500 at \(u0, i1, d4\)"):
        result = lsth.complete(recorded / "ratings.csv")
    np.testing.assert_allclose(result.to_dense(), np.load(recorded / "predictions.npy"), atol=1e-6)
    assert result.held_out_error == pytest.approx(summaries["completion"]["held_out_error"])
    assert result.layout == lsth.open_completion(recorded / "completion.zarr").layout


def test_recorded_refutation_opens_and_verifies(recorded, summaries):
    result = lsth.open_refutation(recorded / "refutation.zarr")
    assert result.to_dict() == summaries["refutation"]
    assert set(result.certificate) == {"cubic", "quadratic"}
    assert result.check(recorded / "formula.cnf").ok


def test_refute_is_as_tight_as_recorded_bound(recorded, summaries):
    actual, expected = lsth.refute(recorded / "formula.cnf").to_dict(), summaries["refutation"]
    assert actual["satisfiable"] <= expected["satisfiable"]
    assert actual | {key: expected[key] for key in ("bound", "satisfiable")} == expected


def test_recorded_sweep_opens_with_all_fields(recorded, summaries):
    measurements = load_sweep(recorded / "sweep.zarr")
    assert measurements.sweep == Sweep((6, 10), (8, 16), rank=1, noise=0.05, trials=2, seed=3)
    assert measurements.compute_means() == summaries["sweep"]
    assert np.isnan(measurements.values[0, 1]).all()  # Here m exceeds n³.


@pytest.mark.parametrize("trial", [(0, 0, 1), (1, 0, 0), (1, 1, 1)])
def test_sweep_trial_reproduces_recorded_values(recorded, trial):
    measurements = load_sweep(recorded / "sweep.zarr")
    sweep = measurements.sweep
    key = {"n": sweep.sizes[trial[0]], "density": sweep.densities[trial[1]], "trial": trial[2]}
    actual, expected = np.array(list(sweep.run_trial(key).values())), measurements.values[trial]
    # The second quantity completes slices of a few entries, so it depends on the stopping rules.
    assert (np.abs(actual / expected - 1) < [1e-3, 1e-2, 1e-3, 1e-3]).all()


def test_saving_writes_recorded_attributes_and_arrays(recorded, tmp_path):
    lsth.open_completion(recorded / "completion.zarr").save(tmp_path / "completion.zarr")
    lsth.open_refutation(recorded / "refutation.zarr").save(tmp_path / "refutation.zarr")
    save_sweep(tmp_path / "sweep.zarr", load_sweep(recorded / "sweep.zarr"), overwrite=False)
    for store in "completion.zarr", "refutation.zarr", "sweep.zarr":
        actual, expected = (
            json.loads((directory / store / "zarr.json").read_text())["attributes"]
            for directory in (tmp_path, recorded)
        )
        # The checksums cover array metadata, whose encoding depends on the version of Zarr.
        assert actual.pop("checksums").keys() == expected.pop("checksums").keys()
        del actual["seal"], expected["seal"]
        if store == "completion.zarr":
            expected |= {"format_version": 2, "transform": "none"}
        assert actual == expected

"""The Rademacher bounds against brute force, and the sweep on real Prefect, Dask and Zarr."""

from itertools import product

import numpy as np
import pytest
import xarray as xr

from lsth_pipeline.errors import InputError
from lsth_pipeline.experiments.tensor_sweep import QUANTITIES, Sweep
from lsth_pipeline.experiments.tensors import sample_indices
from lsth_pipeline.store.trials import CHECKPOINT, TrialRecord, TrialStore
from lsth_pipeline.tensor.entries import Entries
from lsth_pipeline.tensor.rademacher import bound_correlation_above, bound_correlation_below


@pytest.mark.parametrize("entry_count", [1, 10, 50, 120])
def test_rademacher_bounds_enclose_optimum_and_match_paper(entry_count):
    rng, shape = np.random.default_rng(entry_count), (6, 4, 5)
    signs = Entries(
        sample_indices(shape, entry_count, rng), rng.choice([-1.0, 1.0], entry_count), shape
    )
    dense = np.zeros(shape)
    dense[tuple(signs.indices.T)] = signs.values
    b, c = (np.array(list(product([-1, 1], repeat=n))) for n in shape[1:])
    optimum = np.abs(np.einsum("ijk,bj,ck->ibc", dense, b, c)).sum(axis=0).max() / entry_count
    matrix = np.einsum("ijk,ilm->jmlk", dense, dense).reshape(20, 20)
    np.fill_diagonal(matrix, 0)
    paper_bound = np.sqrt(6 * (entry_count + 20 * np.linalg.eigvalsh(matrix)[-1])) / entry_count
    upper_bound = bound_correlation_above(signs, rng)
    assert 0.7 * optimum <= bound_correlation_below(signs, rng) <= optimum <= upper_bound
    assert upper_bound == pytest.approx(min(paper_bound, 1), rel=1e-3)


def test_sweep_flow_stores_and_plots_recovery_threshold(api, tmp_path, client):
    from lsth_flows.tensor_sweep import run_sweep

    sweep = Sweep(sizes=(8, 20), densities=(0.5, 8, 80), rank=1, trials=2)
    run_sweep(sweep, str(tmp_path / "s.zarr"), str(tmp_path / "s.png"), client=client)
    stored = xr.open_zarr(tmp_path / "s.zarr", consolidated=False, chunks=None)
    assert stored.tensor_error.sel(n=8, density=80).isnull().all()
    means = stored.sel(n=20).mean("trial")
    assert means.tensor_error[1] < 0.1 < 0.3 < means.slice_error[1] and means.tensor_error[0] > 0.5
    assert means.slice_error[2] < 0.1
    recomputed = sweep.run_trial({"n": 20, "density": 8, "trial": 1})
    assert {name: float(stored[name][1, 1, 1]) for name in QUANTITIES} == pytest.approx(recomputed)
    assert (tmp_path / "s.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="exists"):
        run_sweep(sweep, str(tmp_path / "s.zarr"))


def test_sweep_flow_resumes_from_its_checkpoint(api, tmp_path, client):
    from lsth_flows.tensor_sweep import run_sweep

    settings = {"rank": 1, "noise": 0.1, "seed": 0}
    checkpoint = TrialStore.open_or_create(tmp_path / "s.zarr.unfinished", CHECKPOINT, settings)
    checkpoint.write(
        TrialRecord({"n": 8, "density": 4.0, "trial": 0}, dict.fromkeys(QUANTITIES, 7))
    )
    sweep = Sweep(sizes=(8,), densities=(4,), rank=1, trials=2)
    (stored, computed) = run_sweep(sweep, str(tmp_path / "s.zarr"), client=client).values[0, 0]
    assert (stored == 7).all() and (computed < 7).all()
    assert [path.name for path in tmp_path.iterdir()] == ["s.zarr"]


@pytest.mark.parametrize(
    "arguments", [{"sizes": (1000,)}, {"densities": (np.nan,)}, {"densities": (1e5,)}]
)
def test_sweep_rejects_invalid_arguments(arguments):
    with pytest.raises(InputError):
        Sweep(**arguments)

"""Stores written by each released format version. The archives must never be regenerated."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import lsth_pipeline as lsth


@pytest.mark.parametrize("archive", ["version-1.zip"])
def test_released_stores_open_and_verify(archive, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "data" / archive, tmp_path)
    prior = lsth.open_prior(tmp_path / "prior.zarr")
    assert (prior.spec.n, prior.spec.degree, prior.samples) == (40, 2, 200)
    edge_tree = prior.to_xarray().sel(tree="(())", other_tree="(())")
    assert abs(edge_tree.tree_gram_mean - (1 + 1 / 40)) < 4 * edge_tree.tree_gram_standard_error
    result = lsth.open_result(tmp_path / "result.zarr")
    assert (result.status, result.corrupted.tolist()) == ("repaired", [3, 5, 8])
    assert lsth.verify(np.load(tmp_path / "matrix.npy"), result, tmp_path / "prior.zarr").ok


def test_estimate_returns_but_does_not_extend_a_store_of_an_earlier_random_stream(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "data" / "version-1.zip", tmp_path)
    original = lsth.open_prior(tmp_path / "prior.zarr")
    parameters = {
        name: getattr(original.spec, name) for name in ("n", "degree", "steps", "alpha", "seed")
    }
    assert lsth.estimate(**parameters, samples=200, store=tmp_path / "prior.zarr").id == original.id
    with pytest.raises(lsth.InputError, match="random stream is 1"):
        lsth.estimate(**parameters, samples=400, store=tmp_path / "prior.zarr")
    assert lsth.open_prior(tmp_path / "prior.zarr").id == original.id

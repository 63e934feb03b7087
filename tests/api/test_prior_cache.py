"""The automatic cache of priors: its size limit, reuse, and a cache that cannot be written."""

import os
import time
from pathlib import Path

import numpy as np
import pytest

import lsth_pipeline as lsth
from lsth_pipeline.api.prior_config import PriorConfig
from lsth_pipeline.api.prior_reuse import select_stored_sampler
from lsth_pipeline.api.solving import fit_sampler
from lsth_pipeline.files.matrices import load_matrix
from lsth_pipeline.options import SolveOptions
from lsth_pipeline.store.priors import PriorStore


@pytest.fixture
def solve(client, tmp_path, monkeypatch):
    """Return a function that solves a matrix of size n, with the cache in `tmp_path`."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    options = {"ensemble": "goe", "degree": 1, "steps": 2, "samples": 40, "alpha": 0.5}
    return lambda n, **overrides: lsth.solve(
        lsth.GOE().matrix(n, 0), epsilon=0.05, client=client, progress=False, **options | overrides
    )


def set_age(store, age_seconds):
    for path in (store, *store.rglob("*")):
        os.utime(path, (time.time() - age_seconds,) * 2)


def test_cache_evicts_least_recently_used_prior(solve, monkeypatch):
    first, second, third = (Path(solve(n).prior.store) for n in (30, 31, 32))
    for store, age_days in (first, 3), (second, 2), (third, 1):
        set_age(store, age_days * 86_400)
    solve(30)
    store_bytes = sum(path.stat().st_size for path in first.rglob("*") if path.is_file())
    monkeypatch.setenv("LSTH_CACHE_MB", str(3.5 * store_bytes / 1e6))
    fourth = Path(solve(33).prior.store)
    assert set(first.parent.iterdir()) == {first, third, fourth}

    monkeypatch.setenv("LSTH_CACHE_MB", "0")
    fifth = Path(solve(34).prior.store)
    assert set(first.parent.iterdir()) == {first, fourth, fifth}  # These may still be in use.


def test_unwritable_cache_logs_warning_and_solves(solve, tmp_path, caplog):
    (tmp_path / "cache").touch()  # Permissions do not restrict root, but a file in the path does.
    result = solve(30, samples=700, alpha=0.02)
    assert result.prior.store is None and lsth.verify(lsth.GOE().matrix(30, 0), result).ok
    assert "Nothing is cached" in caplog.text


def test_invalid_cache_limit_is_rejected(solve, monkeypatch):
    monkeypatch.setenv("LSTH_CACHE_MB", "1GB")
    with pytest.raises(lsth.InputError, match="LSTH_CACHE_MB"):
        solve(30)


def test_matrices_of_one_distribution_share_priors(tmp_path):
    config, options = PriorConfig(), SolveOptions(0.05)

    def select_spec(distribution_name, seed):
        entries = getattr(np.random.default_rng(seed), distribution_name)(size=(200, 200))
        observed = load_matrix(np.triu(entries) + np.triu(entries, 1).T)
        _, fitted = fit_sampler(observed, config, options)
        selected = select_stored_sampler(fitted, config, tmp_path)
        PriorStore.open_or_create(tmp_path / selected.spec.id, selected.spec)
        fitted_range, selected_range = (
            np.abs(sampler.ensemble.distribution.support[0]).max() for sampler in (fitted, selected)
        )
        assert selected_range >= fitted_range
        assert (
            select_stored_sampler(fitted, PriorConfig(ensemble=fitted.ensemble), tmp_path) is fitted
        )
        return selected.spec.id

    exponential_ids, laplace_ids = (
        {select_spec(name, seed) for seed in range(12)} for name in ("exponential", "laplace")
    )
    assert max(len(exponential_ids), len(laplace_ids)) <= 5
    assert not exponential_ids & laplace_ids

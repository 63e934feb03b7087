"""The `Ensemble` contract, tested on every registered ensemble."""

import json

import numpy as np
import pytest

import lsth_pipeline as lsth
from ensembles.helpers import (
    ALL_ENSEMBLES,
    build_sampler,
    convert_to_dense,
    sample_statistics,
    spawn_rngs,
)
from lsth_pipeline.ensembles import ENSEMBLES, build_ensemble
from lsth_pipeline.prior.spec import STREAM


@pytest.fixture(params=ALL_ENSEMBLES)
def ensemble(request):
    return ALL_ENSEMBLES[request.param]


def test_examples_cover_every_registered_ensemble():
    assert {example.describe()["name"] for example in ALL_ENSEMBLES.values()} == set(ENSEMBLES)


def test_samples_are_symmetric_and_follow_distribution(ensemble):
    n = 60
    values, probabilities = ensemble.distribution.support
    operator_samples = convert_to_dense(ensemble.sample_operator(n, spawn_rngs(40), products=n))
    dense_samples = np.array([ensemble.matrix(n, rng) for rng in spawn_rngs(40)])
    blocks = ensemble.resample_block(n, n, 20, np.random.default_rng(0))
    for matrices in (operator_samples, dense_samples, blocks):
        np.testing.assert_allclose(matrices, matrices.mT, atol=1e-5)
        entries = matrices[:, *np.triu_indices(n, 1)].ravel() * np.sqrt(n)
        for power in (1, 2, 3, 4):
            tolerance = 5 * np.std(entries**power) / np.sqrt(len(entries) / 2) + 1e-4
            expected = probabilities @ values**power
            assert np.mean(entries**power) == pytest.approx(expected, abs=tolerance)
        diagonal = np.einsum("aii->ai", matrices) * np.sqrt(n)
        assert np.mean(diagonal**2) == pytest.approx(ensemble.diagonal**2, rel=0.4, abs=1e-8)


def test_description_round_trips_through_json(ensemble):
    rebuilt = build_ensemble(json.loads(json.dumps(ensemble.describe())))
    assert rebuilt.describe() == ensemble.describe()
    np.testing.assert_array_equal(rebuilt.matrix(20, 0), ensemble.matrix(20, 0))


def test_cost_increases_with_size(ensemble):
    small, large = ensemble.estimate_cost(100, 20), ensemble.estimate_cost(10_000, 20)
    assert 0 < small.seconds < large.seconds
    assert 0 < small.bytes < large.bytes


def test_spike_methods_are_consistent(ensemble):
    spikes = ensemble.sample_spikes(50, np.random.default_rng(0))
    assert bool(spikes) == ensemble.has_signal
    for strength, signal in spikes:
        assert strength > 0 and np.linalg.norm(signal) == pytest.approx(1)
    assert not ensemble.noise.has_signal
    assert ensemble.replace_noise(ensemble.noise).describe() == ensemble.describe()
    assert ensemble.replace_noise(lsth.Wishart(25)).get_sqrt_aspect_ratio(100) == 2


def test_sample_is_bit_identical_in_any_batch(ensemble):
    sampler = build_sampler(ensemble, 50)
    np.testing.assert_array_equal(
        sampler.sample_rows(range(3, 4)), sampler.sample_rows(range(8))[3:4]
    )


def test_random_stream_matches_recorded_values():
    """A failure means that a store could mix two streams: increment `STREAM` and record again."""
    names = "goe", "rademacher", "uniform", "dense graph", "skewed", "sparse graph"
    actual = [sample_statistics(ALL_ENSEMBLES[name], 200, 1, 0)[0][0, 1] for name in names]
    assert STREAM == 2
    assert actual == pytest.approx([-0.0822, 0.0573, 0.0189, 0.0833, 0.0172, -0.1624], abs=1e-4)

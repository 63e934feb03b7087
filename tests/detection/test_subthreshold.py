"""Blocks below the spectral threshold, and the false-alarm rate of the search."""

import numpy as np
import pytest

import lsth_pipeline as lsth
from lsth_pipeline.detection.observation import Observation, Thresholds, select_top
from lsth_pipeline.detection.search import refine_block
from lsth_pipeline.detection.subthreshold import find_constant_block
from lsth_pipeline.ensembles import Wigner
from lsth_pipeline.ensembles.distributions import Discrete, Gaussian
from lsth_pipeline.experiments.baselines import compute_loss
from lsth_pipeline.linalg.scaling import Scaling


@pytest.fixture(scope="module")
def large_prior(client):
    return lsth.estimate(n=1200, samples=1400, client=client)


def build_observation(matrix, distribution):
    return Observation.from_matrix(
        matrix, Scaling(), Wigner(distribution), Thresholds(np.inf, np.inf, 0)
    )


@pytest.mark.parametrize(
    "distribution", [Gaussian(), Discrete([0, 1], [0.98, 0.02])], ids=["gaussian", "sparse"]
)
def test_clean_matrix_has_no_block_evidence(distribution):
    for seed in range(15):
        observation = build_observation(Wigner(distribution, 0).matrix(300, seed), distribution)
        assert (
            refine_block(observation, select_top(observation.entries.sum(axis=1), 15)).evidence < 0
        )


def test_clean_likelihood_ratio_obeys_markov_inequality():
    entries = (
        build_observation(lsth.GOE().matrix(200, seed), Gaussian()).entries for seed in range(100)
    )
    ratios = np.array([find_constant_block(sample, 20).log_ratio for sample in entries])
    assert np.mean(ratios > np.log(20)) <= 1 / 20


def test_subthreshold_block_is_repaired(large_prior):
    losses = []
    for seed in range(4):
        clean = lsth.GOE().matrix(1200, seed)
        observed = lsth.corrupt(clean, "constant", rows=60, norm=0.9, seed=seed).matrix
        result, reference = lsth.solve(observed, large_prior, epsilon=0.05), lsth.run_amp(clean)
        assert lsth.verify(observed, result).ok
        losses.append(
            [compute_loss(result.v, reference), compute_loss(lsth.run_amp(observed), reference)]
        )
    solver_loss, amp_loss = np.mean(losses, axis=0)
    assert solver_loss < 0.15 and solver_loss < amp_loss / 3


@pytest.mark.parametrize(
    ("kind", "parameters"), [("constant", {"norm": 0.4}), ("noise", {"loudness": 1})]
)
def test_undetectable_block_leaves_matrix_unchanged(large_prior, kind, parameters):
    observed = lsth.corrupt(lsth.GOE().matrix(1200, 0), kind, rows=60, **parameters).matrix
    result = lsth.solve(observed, large_prior, epsilon=0.05)
    assert result.status == "consistent"
    np.testing.assert_allclose(result.v, lsth.run_amp(observed), atol=1e-9)


def test_zeroed_block_is_flagged(prior):
    observed, rows = lsth.corrupt(lsth.GOE().matrix(400, 0), "noise", rows=80, loudness=0)
    np.testing.assert_array_equal(lsth.solve(observed, prior, epsilon=0.25).corrupted, rows)

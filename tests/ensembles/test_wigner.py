"""Ensembles of independent entries: sampling, norm statistics, fitting and tail extrapolation."""

import numpy as np
import pytest
from scipy import stats

import lsth_pipeline as lsth
from ensembles.helpers import ALL_ENSEMBLES, DENSE_ENSEMBLES, convert_to_dense, spawn_rngs
from lsth_pipeline.ensembles import Wigner
from lsth_pipeline.ensembles.estimation import CleanEntries, fit_scaling
from lsth_pipeline.ensembles.norm_statistics import sample_norm_statistics
from lsth_pipeline.ensembles.variates import CategoricalSampler
from lsth_pipeline.linalg.lanczos import estimate_norms


@pytest.mark.parametrize("ensemble", DENSE_ENSEMBLES.values(), ids=DENSE_ENSEMBLES)
def test_norm_statistics_match_sampled_matrix(ensemble):
    operator = ensemble.sample_operator(150, spawn_rngs(3), products=0)
    matrices, actual = convert_to_dense(operator), operator.measure_norm_statistics()
    np.testing.assert_allclose(actual.norm, np.linalg.norm(matrices, 2, axis=(1, 2)), rtol=0.02)
    np.testing.assert_allclose(actual.row_energy, (matrices**2).sum(2).max(1), rtol=1e-4)
    np.testing.assert_allclose(actual.largest_entry, np.abs(matrices).max((1, 2)), rtol=1e-4)


@pytest.mark.parametrize("name", ["goe", "uniform", "dense graph", "skewed"])
def test_sampled_row_energy_matches_maximum_of_independent_rows(name):
    ensemble, n, rng = ALL_ENSEMBLES[name], 100, np.random.default_rng(1)
    entries = ensemble.distribution.sample(rng, 600 * n * n).reshape(600, n, n)
    entries[:, :, 0] *= ensemble.diagonal
    expected = np.vecdot(entries, entries).max(axis=1).astype(float) / n
    actual = sample_norm_statistics(ensemble.distribution, ensemble.diagonal, n, spawn_rngs(2000))
    assert actual.row_energy.mean() == pytest.approx(expected.mean(), abs=0.2 * expected.std())
    assert actual.row_energy.std() == pytest.approx(expected.std(), rel=0.15)


@pytest.mark.parametrize("name", ["rademacher", "dense graph"])
def test_sampled_norm_matches_lanczos_in_distribution(name):
    """n = 1000 is the smallest size at which sampled norms replace Lanczos."""
    ensemble, rngs = DENSE_ENSEMBLES[name], spawn_rngs(200)
    assert ensemble.has_universal_edge(1000)
    operator = ensemble.sample_operator(1000, rngs, products=0)
    sampled_norms = operator.measure_norm_statistics().norm
    assert stats.ks_2samp(sampled_norms, estimate_norms(operator, rngs)).pvalue > 0.01


def test_categorical_sampler_resolves_probabilities_below_table_resolution():
    weights = np.array([0.6, 1e-5, 2e-5, 0.4 - 3e-5])
    values = CategoricalSampler(np.arange(4), weights).sample(np.random.default_rng(0), 2**23 + 5)
    assert stats.chisquare(np.bincount(values.astype(int)), weights * len(values)).pvalue > 0.01


@pytest.mark.parametrize("name", ["goe", "uniform", "rademacher"])
def test_estimate_parameters_ignores_excluded_block(name):
    observed, rows = 5 + 3 * ALL_ENSEMBLES[name].matrix(300, 0), np.arange(20)
    observed[np.ix_(rows, rows)] = 1e3
    entries = CleanEntries(observed, rows)
    assert Wigner.estimate_parameters(entries, fit_scaling(entries)).describe() == {"name": name}


@pytest.mark.parametrize("distribution", [stats.expon(), stats.laplace(), stats.poisson(1)])
def test_prior_fitted_to_one_matrix_covers_largest_entries_of_others(distribution):
    n, rng = 150, np.random.default_rng(0)
    samples = distribution.rvs((300, n * (n + 1) // 2), random_state=rng)
    samples = (samples - distribution.mean()) / distribution.std()
    maxima = np.abs(samples).max(axis=1)
    matrix, (rows, columns) = np.empty((n, n)), np.triu_indices(n)
    matrix[rows, columns] = matrix[columns, rows] = samples[maxima.argsort()[len(maxima) // 4]]
    prior = lsth.estimate(like=matrix, degree=1, steps=1, samples=1400, workers=1, progress=False)
    upper_bound = prior.ceiling("largest_entry") * n**0.5
    assert np.mean(maxima > upper_bound) <= 0.01
    assert upper_bound < 3 * np.median(maxima)


@pytest.mark.parametrize("name", ["goe", "uniform", "rademacher", "sparse graph", "sparse signs"])
def test_extrapolate_tails_keeps_ensemble_without_truncated_tail(name):
    assert ALL_ENSEMBLES[name].extrapolate_tails(500) is ALL_ENSEMBLES[name]


@pytest.mark.parametrize(
    ("values", "weights", "message"),
    [([1], [1], "two distinct"), ([0, 1], [1], "equal length"), ([0, 1], [1, -1], "non-negative")],
)
def test_discrete_rejects_invalid_distribution(values, weights, message):
    with pytest.raises(lsth.InputError, match=message):
        lsth.discrete(values, weights)


@pytest.mark.parametrize("diagonal", [-1, float("nan"), float("inf")])
def test_discrete_rejects_invalid_diagonal(diagonal):
    with pytest.raises(lsth.InputError, match="`diagonal` must be"):
        lsth.discrete([0, 1], [1, 1], diagonal)

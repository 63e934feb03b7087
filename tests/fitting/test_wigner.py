"""Fitting matrices of independent entries."""

import numpy as np
import pytest

import lsth_pipeline as lsth
from lsth_pipeline.ensembles.estimation import fit_scaling
from lsth_pipeline.experiments.baselines import compute_loss
from lsth_pipeline.fitting import fit_ensemble_and_scaling, screen_entries

N = 300
DISTRIBUTIONS = {
    "gaussian": lambda rng, shape: rng.normal(7, 3, shape),
    "uniform": lambda rng, shape: rng.uniform(0, 10, shape),
    "signs": lambda rng, shape: rng.choice([-1.0, 1.0], shape),
    "graph": lambda rng, shape: 1.0 * (rng.random(shape) < 0.08),
    "exponential": lambda rng, shape: rng.exponential(2, shape),
    "counts": lambda rng, shape: 1.0 * rng.poisson(3, shape),
}


def sample_raw_matrix(distribution, seed=0):
    upper = np.triu(DISTRIBUTIONS[distribution](np.random.default_rng(seed), (N, N)), 1)
    return upper + upper.T


def standardize_matrix(matrix):
    entries = matrix[np.triu_indices(len(matrix), 1)]
    standard = (matrix - entries.mean()) / (entries.std() * np.sqrt(len(matrix)))
    np.fill_diagonal(standard, 0)
    return standard


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("weight", [2, -30, 1e30])
@pytest.mark.parametrize("count", [30, 130])
def test_block_does_not_bias_fit(distribution, weight, count):
    clean = sample_raw_matrix(distribution)
    level = clean.max() if weight == 2 else weight
    observed, rows = lsth.corrupt(clean, "clique", rows=count, weight=level)
    is_outside = np.triu(np.ones((N, N), bool), 1)
    is_outside[np.ix_(rows, rows)] = False
    scaling = fit_ensemble_and_scaling(observed, count + 5).scaling
    assert scaling.scale == pytest.approx(clean[is_outside].std() * np.sqrt(N), rel=0.003)
    assert N * abs(scaling.centre - clean[is_outside].mean()) / scaling.scale < 0.02
    assert scaling.diagonal == 0


@pytest.mark.parametrize(
    ("distribution", "name"), [("gaussian", "goe"), ("uniform", "uniform"), ("graph", "discrete")]
)
def test_distribution_is_recognised_in_any_units(distribution, name):
    descriptions = [
        fit_ensemble_and_scaling(matrix, 15).ensemble.describe()
        for matrix in (sample_raw_matrix(distribution), 1e-6 * sample_raw_matrix(distribution) - 4)
    ]
    assert descriptions[0] == descriptions[1] and descriptions[0]["name"] == name


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_raw_matrix_is_solved_without_prior(distribution, client):
    clean, options = (
        sample_raw_matrix(distribution),
        {"epsilon": 0.1, "samples": 1400, "client": client},
    )
    clean_result = lsth.solve(clean, **options)
    assert clean_result.status == "consistent"
    assert compute_loss(clean_result.v, lsth.run_amp(standardize_matrix(clean))) < 1e-8
    observed, rows = lsth.corrupt(clean, "clique", rows=20, weight=clean.max())
    result = lsth.solve(observed, **options)
    assert result.status == "repaired" and lsth.verify(observed, result).ok
    assert len(np.setxor1d(result.corrupted, rows)) <= 1
    assert result.objective == pytest.approx(
        result.solution @ result.repaired(observed) @ result.solution
    )


def test_second_matrix_reuses_cached_prior(client):
    first = lsth.solve(sample_raw_matrix("gaussian"), epsilon=0.1, samples=1400, client=client)
    second = lsth.solve(
        sample_raw_matrix("gaussian", 1), epsilon=0.1, samples=1400, client=object()
    )
    assert second.prior.id == first.prior.id


def test_standardize_fits_scaling_for_given_prior(prior):
    clean = lsth.GOE().matrix(400, 0)
    observed = 50 + 9 * lsth.corrupt(clean, "constant", rows=20).matrix
    result = lsth.solve(observed, prior, epsilon=0.05, standardize=True)
    assert result.status == "repaired" and compute_loss(result.v, lsth.run_amp(clean)) < 0.1


def test_constant_matrix_is_rejected():
    with pytest.raises(lsth.InputError, match="all the same"):
        lsth.solve(np.ones((30, 30)), epsilon=0.1)


def test_clique_in_public_graph_is_flagged(public_data, client):
    graph = lsth.read_matrix(public_data / "gset" / "G1")
    observed, rows = lsth.corrupt(graph, "clique", rows=40)
    result = lsth.solve(observed, epsilon=0.06, samples=1400, client=client)
    assert result.status == "repaired" and len(np.setxor1d(result.corrupted, rows)) <= 1
    assert compute_loss(result.v, lsth.run_amp(standardize_matrix(graph))) < 0.04


def test_planar_graph_is_diagnosed_as_mismatch(public_data, client):
    result = lsth.solve(public_data / "gset" / "G14", epsilon=0.06, samples=1400, client=client)
    assert not result.status.is_certified and "does not fit" in result.diagnosis


@pytest.mark.parametrize("budget", [6, 64])
@pytest.mark.parametrize("distribution", ["lognormal", "student"])
def test_heavy_tail_is_fitted_as_clean(distribution, budget):
    for rng in np.random.default_rng(0).spawn(10):
        draws = (
            rng.lognormal(size=(130, 130))
            if distribution == "lognormal"
            else rng.standard_t(3, (130, 130))
        )
        entries = screen_entries(np.triu(draws, 1) + np.triu(draws, 1).T, budget).entries
        assert not len(entries.rows)
        # Only an entry that produces an outlying eigenvalue by itself is left out.
        scaling = fit_scaling(entries)
        is_omitted = (entries.observed < entries.low) | (entries.observed > entries.high)
        assert (np.abs(scaling.standardize(entries.observed)[is_omitted]) > 0.7).all()


@pytest.mark.parametrize(("distribution", "diagonal_std"), [("gaussian", 9), ("signs", 0.5)])
def test_wide_diagonal_is_fitted_as_clean(distribution, diagonal_std, client):
    matrix = sample_raw_matrix(distribution)[:120, :120]
    np.fill_diagonal(
        matrix, matrix.mean() + diagonal_std * np.random.default_rng(1).standard_normal(120)
    )
    assert lsth.solve(matrix, epsilon=0.05, samples=1400, client=client).status == "consistent"


@pytest.mark.parametrize("scale", [1e-170, 1e160])
def test_scale_whose_square_overflows_is_rejected(scale):
    with pytest.raises(lsth.InputError, match="rescale"):
        lsth.solve(scale * sample_raw_matrix("gaussian"), epsilon=0.05)

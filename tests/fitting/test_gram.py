"""Gram, covariance and correlation matrices of raw data."""

import numpy as np
import pytest

import lsth_pipeline as lsth
from lsth_pipeline.ensembles import GOE
from lsth_pipeline.fitting import fit_ensemble_and_scaling

N = 400


def compute_centred_gram(data):
    data = data - data.mean(axis=0)
    return data @ data.T


FORMS = {
    "gram": lambda data: data @ data.T,
    "covariance": np.cov,
    "correlation": np.corrcoef,
    "centred": compute_centred_gram,
}


def sample_data(features, strength, seed=0):
    rng = np.random.default_rng(seed)
    signal = rng.choice([-1, 1], N) / N**0.5
    loadings = (strength * (N / features) ** 0.5) ** 0.5 * rng.standard_normal(features)
    return rng.standard_normal((N, features)) + np.outer(signal, loadings), signal


def add_batch_effect(data, shift):
    rng = np.random.default_rng(1)
    rows, shifted = np.sort(rng.choice(N, N // 20, replace=False)), data.copy()
    shifted[rows] += shift * rng.standard_normal(data.shape[1])
    return shifted, rows


def compute_top_overlap(matrix, signal):
    return (np.linalg.eigh(matrix)[1][:, -1] @ signal) ** 2


@pytest.mark.parametrize(
    ("features", "strength", "problem"),
    [(2000, 0, "nnpca"), (2000, 3, "nnpca"), (2000, 3, "pca"), (130, 4, "nnpca"), (30, 0, "pca")],
)
def test_clean_matrices_are_consistent(solve, features, strength, problem):
    data = sample_data(features, strength)[0]
    for form in ("gram", "covariance", "correlation"):
        result = solve(FORMS[form](data), problem=problem)
        assert result.status == "consistent", form
        assert result.prior.spec.ensemble["noise"]["features"] == pytest.approx(features, rel=0.15)
    assert result.scaling.diagonal == pytest.approx(1)
    assert lsth.verify(np.corrcoef(data), result).ok


def test_centred_features_are_consistent(solve):
    data, signal = sample_data(2000, 3)
    result = solve(compute_centred_gram(data))
    assert result.status == "consistent"
    assert (result.v @ signal) ** 2 == pytest.approx(
        compute_top_overlap(compute_centred_gram(data), signal), 1e-3
    )


def test_rewritten_block_is_repaired(solve):
    data, signal = sample_data(2000, 3)
    observed, rows = lsth.corrupt(np.corrcoef(data), "constant", epsilon=0.05, norm=10)
    result = solve(observed)
    assert result.status == "repaired"
    assert np.array_equal(result.corrupted, rows)
    assert (result.v @ signal) ** 2 > compute_top_overlap(np.corrcoef(data), signal) - 0.02
    assert lsth.verify(observed, result).ok


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shift", [0.3, 1.5])
def test_batch_effect_is_flagged_and_signal_recovered(solve, form, shift):
    data, signal = sample_data(2000, 3)
    shifted, rows = add_batch_effect(data, shift)
    observed = FORMS[form](shifted)
    assert compute_top_overlap(observed, signal) < 0.2
    result = solve(observed)
    assert np.array_equal(result.corrupted, rows)
    assert (result.v @ signal) ** 2 > compute_top_overlap(FORMS[form](data), signal) - 0.02
    assert result.status == "repaired" and lsth.verify(observed, result).ok


def test_positive_triangles_alone_do_not_imply_gram_matrix():
    assert isinstance(fit_ensemble_and_scaling(lsth.Spiked(6).matrix(N, 0), 20).ensemble.noise, GOE)
    points = np.random.default_rng(0).standard_normal((N, 20))
    graph = (points @ points.T > 4).astype(float)
    assert fit_ensemble_and_scaling(graph, 20).ensemble.has_independent_entries


def test_duplicated_samples_are_flagged_as_whole_rows(solve):
    data = sample_data(2000, 3)[0]
    data[:10] = data[0]
    result = solve(data @ data.T)
    assert (result.status, result.corruption) == ("repaired", "rows")
    assert result.corrupted.tolist() == list(range(10))


def test_real_gram_matrix_of_low_effective_rank_is_not_flagged(solve, public_data):
    data = np.load(public_data / "tables" / "mnist.npz")["X"][-500:].astype(float)
    result = solve(compute_centred_gram(data), epsilon=0.06)
    assert (result.bounds_source, result.status) == ("delocalization", "consistent")

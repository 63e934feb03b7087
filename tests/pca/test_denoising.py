"""`denoised_scores`, against the planted scores and closed-form posterior means."""

import numpy as np
import pytest
from scipy import sparse

import lsth_pipeline as lsth
from lsth_pipeline.pca.mixtures import denoise_points


def test_denoiser_approaches_the_posterior_mean_of_signs():
    rng = np.random.default_rng(0)
    points = rng.choice([-1.0, 1.0], (2000, 1)) + 0.5 * rng.standard_normal((2000, 1))
    means, jacobian = denoise_points(points, np.array([[0.25]]), np.ones(2000, bool))
    expected = np.tanh(4 * points)
    assert np.mean((means - expected) ** 2) < 0.003
    assert jacobian.item() == pytest.approx(np.sum(4 * (1 - expected**2)), rel=0.25)


def test_denoiser_is_linear_for_gaussian_points_in_correlated_noise():
    rng = np.random.default_rng(0)
    signal, noise = np.diag([4.0, 1.0]), np.array([[1.0, 0.6], [0.6, 1.0]])
    points = rng.multivariate_normal([0, 0], signal + noise, 2000)
    means, jacobian = denoise_points(points, noise, np.ones(2000, bool))
    gain = np.linalg.solve(signal + noise, signal)
    assert np.allclose(jacobian / 2000, gain, atol=0.05)
    assert np.mean((means - points @ gain) ** 2) < 0.01


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_denoised_scores_halve_the_error_of_clustered_rows(convert):
    rng = np.random.default_rng(0)
    signal = 0.2 * rng.standard_normal((3, 300))[np.arange(300) % 3]
    signal -= signal.mean(axis=0)
    result = lsth.fit_pca(convert(signal + rng.standard_normal((300, 300))), 2, epsilon=0)
    expected = signal @ result.components.T
    assert np.mean((result.denoised_scores - expected) ** 2) < 0.5 * np.var(
        result.scores - expected
    )


def test_denoised_scores_equal_the_scores_without_noise():
    rng = np.random.default_rng(0)
    result = lsth.fit_pca(rng.standard_normal((50, 2)) @ rng.standard_normal((2, 20)), 3, epsilon=0)
    assert np.array_equal(result.denoised_scores, result.scores)

"""The AMP iteration of Definition 3.2, against direct implementations."""

import numpy as np
import pytest

import lsth_pipeline as lsth
from lsth_pipeline.amp.iteration import run_iteration
from lsth_pipeline.amp.problem import Denoised
from lsth_pipeline.errors import DivergenceError
from lsth_pipeline.linalg.operators import Dense


@pytest.mark.parametrize("steps", [1, 2, 10])
def test_nnpca_matches_reference_iteration(steps):
    n = 200
    matrix = lsth.GOE().matrix(n, 0)
    x, previous_f = np.ones(n), np.zeros(n)
    for _ in range(steps):
        gain = np.sqrt(n) / np.linalg.norm(np.maximum(x, 0))
        f = gain * np.maximum(x, 0)
        x, previous_f = matrix @ f - gain * np.mean(x > 0) * previous_f, f
    expected = np.maximum(x, 0) / np.linalg.norm(np.maximum(x, 0))
    np.testing.assert_allclose(lsth.run_amp(matrix, steps=steps), expected, atol=1e-10)


class TwoStepDenoiser:
    """fᵗ = xᵗ + 2xᵗ⁻¹, which has two Onsager terms."""

    def denoise(self, iterates):
        t, one = len(iterates) - 1, np.ones((1, 1))
        if t == 0:
            return Denoised(iterates[0], {})
        return Denoised(iterates[t] + 2 * iterates[t - 1], {t: one, t - 1: 2 * one})

    def output(self, iterates):
        return iterates[-1]


def test_onsager_sum_follows_definition_3_2():
    matrix, f0 = lsth.GOE().matrix(9, 0), np.ones(9)
    x1 = matrix @ f0
    f1 = x1 + 2 * f0
    x2 = matrix @ f1 - f0
    x3 = matrix @ (x2 + 2 * x1) - f1 - 2 * f0
    np.testing.assert_allclose(
        run_iteration(Dense(matrix), TwoStepDenoiser(), 3).iterates[3][0], x3
    )


def test_divergence_error_reports_step():
    with pytest.raises(DivergenceError, match="step 2"):
        run_iteration(Dense(np.full((3, 3), 1e100)), TwoStepDenoiser(), 5)


def test_nnpca_returns_unit_vector_for_negative_matrix():
    assert np.linalg.norm(lsth.run_amp(-np.ones((4, 4)))) == pytest.approx(1)

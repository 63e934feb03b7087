"""The compiled kernels, compared with NumPy and LAPACK."""

import numpy as np
import pytest
from scipy import linalg, stats

from ensembles.helpers import DENSE_ENSEMBLES, convert_to_dense, spawn_rngs
from lsth_pipeline.ensembles import dense
from lsth_pipeline.ensembles.kernels.matrix_free import bisect_tridiagonal_norms
from lsth_pipeline.ensembles.kernels.variates import transform_box_muller
from lsth_pipeline.ensembles.variates import MAX_NORMAL, sample_normals, sample_uint32


def test_compiled_bits_continue_numpy_stream():
    rng, generator = np.random.Generator(np.random.SFC64(5)), np.random.SFC64(5)
    actual = np.concatenate([sample_uint32(rng, count) for count in (10, 10_000, 10)])
    np.testing.assert_array_equal(actual, generator.random_raw(5010).view(np.uint32))


def test_box_muller_matches_double_precision():
    bits = np.random.default_rng(0).integers(2**32, size=(2, 10_000), dtype=np.uint32)
    bits[:, :4] = 0, 1, 2**31, 2**32 - 1
    levels = (bits[0].astype(np.float32) + np.float32(0.5)).astype(float) / 2**32
    expected = np.sqrt(-2 * np.log(levels)) * np.exp(2j * np.pi * (bits[1] / 2**32))
    transform_box_muller(actual := bits.ravel().view(np.float32))
    np.testing.assert_allclose(actual, [*expected.real, *expected.imag], atol=3e-6)
    assert np.abs(actual).max() < MAX_NORMAL


def test_normals_have_standard_normal_distribution():
    normals = sample_normals(np.random.Generator(np.random.SFC64(0)), 100_001)
    assert stats.kstest(normals, "norm").pvalue > 0.01


@pytest.mark.parametrize("size", [1, 2, 40])
def test_bisected_norms_match_lapack(size):
    rng = np.random.default_rng(size)
    diagonals, off_diagonals = rng.standard_normal((9, size)), rng.standard_normal((9, size - 1))
    expected = [
        np.abs(linalg.eigvalsh_tridiagonal(*bands)).max()
        for bands in zip(diagonals, off_diagonals, strict=True)
    ]
    actual = bisect_tridiagonal_norms(diagonals.T.copy(), off_diagonals.T.copy() ** 2)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["gaussian", "uniform"])
def test_fixed_point_matrix_is_float32_matrix_rounded(name, monkeypatch):
    ensemble, n = DENSE_ENSEMBLES[name], 400  # The triangle spans two chunks of variates.
    exact = ensemble.sample_operator(n, spawn_rngs(1), products=0)
    monkeypatch.setattr(dense, "MIN_FIXED_POINT_SIZE", n)
    rounded = ensemble.sample_operator(n, spawn_rngs(1), products=0)
    errors = (convert_to_dense(rounded) - convert_to_dense(exact)) * n**0.5
    errors /= ensemble.get_rounding_step(n)
    assert np.abs(errors).max() == pytest.approx(0.5, abs=0.02)
    assert abs(errors.mean()) < 0.005
    np.testing.assert_allclose(
        rounded.measure_norm_statistics(), exact.measure_norm_statistics(), rtol=1e-4
    )

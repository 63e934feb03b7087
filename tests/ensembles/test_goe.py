"""The matrix-free GOE, compared with dense matrices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import lsth_pipeline as lsth
from ensembles.helpers import convert_to_dense, sample_statistics, spawn_rngs
from lsth_pipeline.ensembles import Wigner
from lsth_pipeline.ensembles.goe import MatrixFreeGOE


def test_resampled_blocks_form_antithetic_pairs():
    blocks = lsth.GOE().resample_block(100, 7, 3, np.random.default_rng(0))
    np.testing.assert_allclose(blocks[::2], -blocks[1::2], atol=1e-6)


@given(n=st.integers(2, 30), products=st.integers(2, 40), seed=st.integers(0, 99))
def test_matrix_free_products_are_consistent_with_one_symmetric_matrix(n, products, seed):
    """The vectors include duplicates and zero, and there may be more than n of them."""
    rng = np.random.default_rng(seed)
    vectors = rng.standard_normal((products, n)).astype(np.float32)
    vectors[rng.random(products) < 0.2] = 1
    vectors[rng.random(products) < 0.1] = 0
    operator = MatrixFreeGOE(n, spawn_rngs(1, seed), products + n)
    actual = np.array([operator.multiply(vector[None, None])[0, 0] for vector in vectors])
    matrix = convert_to_dense(operator)[0]
    np.testing.assert_allclose(actual, vectors @ matrix, atol=2e-4)
    np.testing.assert_allclose(matrix, matrix.T, atol=2e-5)


@given(n=st.integers(2, 30), seed=st.integers(0, 99))
def test_matrix_free_operator_accepts_linearly_dependent_block(n, seed):
    rng = np.random.default_rng(seed)
    blocks = (rng.integers(-1, 2, (2, 1, 6, 3)) @ rng.standard_normal((3, n))).astype(np.float32)
    operator = MatrixFreeGOE(n, spawn_rngs(1, seed), 12 + n)
    actual = [operator.multiply(block) for block in blocks]
    np.testing.assert_allclose(actual, blocks @ convert_to_dense(operator), atol=2e-4)


@pytest.mark.parametrize("n", [17, 60], ids=["fewer rows than products", "60"])
def test_matrix_free_statistics_match_dense_in_distribution(n):
    matrix_free, layout = sample_statistics("goe", n, 2000, 1)
    dense, _ = sample_statistics(Wigner(lsth.GOE.distribution, np.sqrt(2)), n, 2000, 2)
    is_compared = (dense.std(axis=0) > 1e-4) & ~layout.build_mask("row_energy")[: layout.row_size]
    assert stats.ks_2samp(matrix_free[:, is_compared], dense[:, is_compared]).pvalue.min() > 1e-5
    # Row energies are sampled as independent, which is accurate in the tail that sets the bound.
    tails = [np.quantile(rows[:, layout["row_energy"]], 0.98) for rows in (matrix_free, dense)]
    assert tails[0] == pytest.approx(tails[1], rel=0.05)

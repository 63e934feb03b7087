"""The `Operator` contract, tested on every implementation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

import lsth_pipeline as lsth
from lsth_pipeline.ensembles import build_ensemble
from lsth_pipeline.linalg.instance import Instance
from lsth_pipeline.linalg.lanczos import compute_ritz_pairs, estimate_norms
from lsth_pipeline.linalg.operators import MIN_KERNEL_SIZE, Dense, Patched, multiply_vectors
from lsth_pipeline.linalg.scaling import Scaling, StandardizedOperator
from lsth_pipeline.linalg.triangle import multiply_by_triangle

N = 70  # Not a multiple of the packed kernel's four rows.
ROWS = np.array([3, 4, 66])
MATRIX = lsth.GOE().matrix(N, 0)
BLOCKS = np.array([lsth.GOE().matrix(len(ROWS), seed) for seed in (1, 2)])


def replace_block(block):
    matrix = MATRIX.copy()
    matrix[np.ix_(ROWS, ROWS)] = block
    return matrix


# Each operator, with the matrices that it must represent.
EXPLICIT_OPERATORS = {
    "dense": (Dense(MATRIX), [MATRIX]),
    "dense float32": (Dense(MATRIX.astype(np.float32), count=2), [MATRIX, MATRIX]),
    "compressed": (StandardizedOperator(MATRIX, Scaling()).build_fast_operator(), [MATRIX]),
    "standardized": (
        StandardizedOperator(5 + 3 * MATRIX, Scaling(5, 3, 5), ROWS),
        [replace_block(0)],
    ),
    "patched": (
        Patched(Dense(replace_block(0)), ROWS, BLOCKS, None),
        [replace_block(block) for block in BLOCKS],
    ),
}
# Each operator that an ensemble samples, with an ensemble that selects it.
SAMPLED_OPERATORS = {
    "MatrixFreeGOE": "goe",
    "MatrixFreeWishart": "wishart=30",
    "PackedOperator": "uniform",
    "SignOperator": lsth.discrete([0, 1], [0.7, 0.3]),
    "SparseOperator": lsth.discrete([-1, 0, 2], [0.03, 0.95, 0.02]),
    "RankOneUpdate": "spiked=3",
    "WeightedSum": {"name": "universal", "entries": lsth.discrete([0, 1], [0.8, 0.2])},
}


@pytest.fixture(params=[*EXPLICIT_OPERATORS, *SAMPLED_OPERATORS])
def operator(request):
    if request.param in EXPLICIT_OPERATORS:
        return EXPLICIT_OPERATORS[request.param][0]
    ensemble = build_ensemble(SAMPLED_OPERATORS[request.param])
    sampled = ensemble.sample_operator(N, np.random.default_rng(0).spawn(2), 2 * N)
    assert type(sampled).__name__ == request.param
    return sampled


def convert_to_dense(operator):
    return operator.multiply(np.tile(np.eye(N, dtype=operator.dtype), (operator.count, 1, 1)))


def sample_block(operator):
    return np.random.default_rng(1).standard_normal((operator.count, 3, N)).astype(operator.dtype)


@pytest.mark.parametrize("name", EXPLICIT_OPERATORS)
def test_operator_represents_expected_matrices(name):
    operator, expected = EXPLICIT_OPERATORS[name]
    np.testing.assert_allclose(convert_to_dense(operator), expected, atol=1e-6)


def test_multiply_preserves_shape_dtype_and_input(operator):
    block = sample_block(operator)
    product = operator.multiply(block)
    assert (operator.n, product.shape, product.dtype) == (N, block.shape, operator.dtype)
    assert not np.shares_memory(product, block)
    np.testing.assert_array_equal(block, sample_block(operator))


def test_products_are_consistent_with_one_symmetric_matrix(operator):
    block = sample_block(operator)
    single_product = multiply_vectors(operator, block[:, 0])
    block_product = operator.multiply(block)
    matrices = convert_to_dense(operator)
    np.testing.assert_allclose(matrices, matrices.mT, atol=2e-5)
    np.testing.assert_allclose(block_product, block @ matrices, atol=2e-4)
    np.testing.assert_allclose(single_product, block_product[:, 0], atol=2e-4)


def test_estimate_norms_is_tight_lower_bound(operator):
    estimates = estimate_norms(operator, np.random.default_rng(2).spawn(operator.count))
    ratios = estimates / np.linalg.norm(convert_to_dense(operator), 2, axis=(1, 2))
    assert ((ratios > 0.98) & (ratios < 1 + 1e-4)).all()


def test_top_ritz_pair_matches_eigendecomposition():
    matrix = lsth.Spiked(3).matrix(N, 0)
    values, vectors = compute_ritz_pairs(Dense(matrix), np.ones(N), 20)
    expected_values, expected_vectors = np.linalg.eigh(matrix)
    assert values[-1] == pytest.approx(expected_values[-1])
    assert abs(vectors[-1] @ expected_vectors[:, -1]) == pytest.approx(1)


@given(n=st.integers(2, 200), count=st.integers(1, 5))
def test_triangle_product_matches_dense_product_at_any_size(n, count):
    matrix = lsth.GOE().matrix(n, n)
    vectors = np.random.default_rng(n).standard_normal((count, n))
    np.testing.assert_allclose(multiply_by_triangle(matrix, vectors), vectors @ matrix, atol=1e-12)


def test_threaded_passes_over_a_large_matrix_match_numpy():
    n = MIN_KERNEL_SIZE + 1
    factor = np.random.default_rng(0).standard_normal((n, 3))
    matrix, vectors = factor @ factor.T, factor.T[None]
    with threadpool_limits(2):
        operator = StandardizedOperator(matrix, Scaling())
        np.testing.assert_allclose(operator.multiply(vectors), vectors @ matrix, atol=1e-8)
        np.testing.assert_allclose(operator.measure_rows()[0], np.square(matrix).sum(axis=1))


@pytest.mark.parametrize("magnitude", [1, 1e30, 1e308])
def test_masked_block_does_not_reduce_precision(magnitude):
    clean, rows = 5 + 3 * lsth.GOE().matrix(30, 0), np.array([3, 4, 20])
    observed = clean.copy()
    observed[np.ix_(rows, rows)] = magnitude
    scaling, vectors = Scaling(5, 3, 1), np.random.default_rng(0).standard_normal((2, 30))
    expected = vectors @ scaling.mask_block(clean, rows)
    np.testing.assert_allclose(Instance(observed, scaling, rows).multiply(vectors), expected)

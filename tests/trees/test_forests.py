"""Definition 3.10, Example 3.12 and Theorem 4.9."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import lsth_pipeline as lsth
from lsth_pipeline.amp import build_problem
from lsth_pipeline.amp.iteration import run_iteration
from lsth_pipeline.linalg.operators import Dense
from lsth_pipeline.trees.lumber import enumerate_lumber

X = lsth.GOE().matrix(12, 0)
SQUARE = [0, 0, 1]


def compute_last_iterate(problem, steps):
    return run_iteration(Dense(X), problem, steps).iterates[-1][0]


def test_expansion_matches_example_3_12():
    assert str(lsth.expand(SQUARE, 1)) == "(())"
    assert str(lsth.expand(SQUARE, 2)) == "((()())) − 2·k(())·()"
    first = X.sum(axis=1)
    second = X @ first**2 - 2 * first.mean()
    third = X @ second**2 - 2 * second.mean() * first**2
    for steps, expected in enumerate([first, second, third], start=1):
        np.testing.assert_allclose(lsth.expand(SQUARE, steps)(X), expected, atol=1e-12)


@given(
    arrays(int, array_shapes(max_dims=2, min_side=2, max_side=3), elements=st.integers(-2, 2)),
    st.integers(1, 3),
)
def test_expansion_equals_iteration(numerators, steps):
    assume(numerators.reshape(len(numerators), -1)[:, 0].sum() != 0)
    problem = lsth.PolynomialAMP(numerators / 4)
    forest = lsth.expand(problem, steps)
    np.testing.assert_allclose(
        forest(X), compute_last_iterate(problem, steps), rtol=1e-9, atol=1e-9
    )
    assert forest.degree <= (2 * max(1, sum(numerators.shape) - numerators.ndim)) ** steps


def test_denoiser_with_memory_has_onsager_term_per_iterate():
    problem = lsth.PolynomialAMP([[0, 0], [1, 3]])  # xᵗ + 3·xᵗ·xᵗ⁻¹
    x1 = X.sum(axis=1)
    f1 = 4 * x1
    x2 = X @ f1 - 4
    x3 = X @ (x2 + 3 * x2 * x1) - np.mean(1 + 3 * x1) * f1 - np.mean(3 * x2)
    np.testing.assert_allclose(compute_last_iterate(problem, 3), x3)
    np.testing.assert_allclose(lsth.expand(problem, 3)(X), x3)


def test_linear_amp_expands_to_chebyshev_polynomials():
    assert str(lsth.expand([0, 1], 4)) == "((((())))) − 3·((())) + ()"


def test_forest_contains_only_enumerated_lumber():
    forest = lsth.expand(SQUARE, 3)
    assert forest.degree == 7
    assert set(forest.weights) <= set(enumerate_lumber(7))


def test_expansion_rejects_size_above_limit():
    with pytest.raises(lsth.InputError, match="fewer steps"):
        lsth.expand([1, 1, 1, 1], 6)


@pytest.mark.parametrize(
    ("coefficients", "message"),
    [
        ([], "a list"),
        (3, "a list"),
        ([1, np.nan], "finite"),
        ("x^2", "must be numbers"),
        ([[1, 2], [3]], "must be numbers"),
        ([-1, 0, 1], "0 at x = 1"),
        (np.ones(2000), "limit"),
    ],
)
def test_invalid_coefficients_error_names_cause(coefficients, message):
    with pytest.raises(lsth.InputError, match=message):
        lsth.PolynomialAMP(coefficients)


def test_description_rebuilds_polynomial_problem():
    problem = lsth.PolynomialAMP([[0, 0.5], [1, 3]])
    assert np.array_equal(
        compute_last_iterate(build_problem(problem.describe()), 3), compute_last_iterate(problem, 3)
    )


def test_problem_string_accepts_coefficients():
    assert build_problem("polynomial=0,1,-0.5").coefficients.tolist() == [0, 1, -0.5]

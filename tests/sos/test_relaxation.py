"""The Lasserre relaxation, on problems with known optimal values."""

from itertools import combinations, product

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lsth_pipeline.errors import InputError, LimitError
from lsth_pipeline.sos.backends import Outcome
from lsth_pipeline.sos.relaxation import MomentRelaxation
from lsth_pipeline.sos.system import PolynomialSystem, RelaxationSize

PENTAGON = [(i, (i + 1) % 5) for i in range(5)]


def maximize_relaxation(system, polynomial, order):
    relaxation = MomentRelaxation(system, order)
    return relaxation.solve(cp.Maximize(relaxation.expectation(polynomial))).value


@given(st.lists(st.integers(-3, 3), min_size=3, max_size=3))
@settings(max_examples=25)
def test_polynomial_arithmetic_matches_numeric_arithmetic(point):
    def evaluate_formula(x):
        return (2 - x[0] * x[1]) ** 3 - (x @ np.arange(3.0)) / 4 + (x[2] * x - np.ones(3)).sum()

    assert evaluate_formula(PolynomialSystem().variables(3))(point) == evaluate_formula(
        np.array(point)
    )


@pytest.mark.parametrize(("order", "value"), [(1, (25 + 5 * 5**0.5) / 8), (2, 4)])
@pytest.mark.parametrize("symmetry", [False, True])
def test_pentagon_max_cut_matches_known_bounds(order, value, symmetry):
    system = PolynomialSystem()
    x = system.variables(5)
    system.require_zero(x * x - 1)
    if symmetry:
        system.declare_sign_symmetry(x)
    cut = sum((1 - x[i] * x[j]) / 2 for i, j in PENTAGON)
    assert maximize_relaxation(system, cut, order) == pytest.approx(value, abs=1e-4)


@pytest.mark.parametrize(("order", "value"), [(1, 5**0.5), (2, 2)])
def test_pentagon_stable_set_matches_theta_number_and_optimum(order, value):
    system = PolynomialSystem()
    x = system.variables(5, binary=True)
    system.require_zero([x[i] * x[j] for i, j in PENTAGON])
    assert maximize_relaxation(system, x.sum(), order) == pytest.approx(value, abs=1e-4)


@pytest.mark.parametrize(("order", "value"), [(1, 3), (2, 2)])
def test_concave_program_matches_known_bounds(order, value):
    system = PolynomialSystem()
    x, y = system.variables(2)
    squares = np.array([x - 1, x - y, y - 3]) ** 2
    system.require_nonnegative(1 - squares)
    assert maximize_relaxation(system, squares.sum(), order) == pytest.approx(value, abs=1e-4)


def test_six_hump_camel_reaches_global_minimum():
    system = PolynomialSystem()
    x, y = system.variables(2)
    camel = 4 * x**2 - 2.1 * x**4 + x**6 / 3 + x * y - 4 * y**2 + 4 * y**4
    assert maximize_relaxation(system, -camel, 3) == pytest.approx(1.0316, abs=1e-3)


def test_matrix_inequality_bounds_radius():
    system = PolynomialSystem()
    x, y = system.variables(2)
    system.require_psd([[1 - 4 * x * y, x], [x, 4 - x**2 - y**2]])
    # (0, ±2) is feasible, and the last diagonal entry bounds the radius by 2.
    assert maximize_relaxation(system, x**2 + y**2, 2) == pytest.approx(4, abs=1e-4)


def test_operator_norm_ball_gives_nuclear_norm():
    system = PolynomialSystem()
    matrix = system.symmetric_matrix(2)
    system.require_psd(np.eye(2) - matrix @ matrix)
    weights = np.array([[1.0, 2.0], [2.0, -3.0]])
    nuclear_norm = np.linalg.norm(weights, "nuc")
    assert maximize_relaxation(system, (weights * matrix).sum(), 2) == pytest.approx(
        nuclear_norm, abs=1e-4
    )


def test_full_order_is_exact_on_binary_variables():
    system = PolynomialSystem()
    x = system.variables(4, binary=True)
    weights = np.random.default_rng(0).normal(size=4)
    triples = combinations(x, 3)
    cubic = sum(w * a * b * (1 - 2 * c) for w, (a, b, c) in zip(weights, triples, strict=True))
    expected = max(cubic(point) for point in product([0, 1], repeat=4))
    assert maximize_relaxation(system, cubic, 4) == pytest.approx(expected, abs=1e-5)


def test_expectation_constraints_hold_on_average():
    system = PolynomialSystem()
    (x,) = system.variables(1, binary=True)
    relaxation = MomentRelaxation(system, 1)
    solution = relaxation.solve(
        cp.Maximize(relaxation.expectation(x**5)), [relaxation.expectation(x) <= 0.3]
    )
    assert relaxation.evaluate([x, 1 - x], solution.moments) == pytest.approx([0.3, 0.7], abs=1e-6)


def test_empty_set_is_infeasible():
    system = PolynomialSystem()
    x = system.variables(2, binary=True)
    system.require_zero(x.sum() - 0.5)
    assert MomentRelaxation(system, 2).solve(cp.Minimize(0)).outcome is Outcome.INFEASIBLE


def test_violation_accepts_true_moments_and_detects_each_constraint():
    system = PolynomialSystem()
    w, matrix = system.variables(2, binary=True), system.symmetric_matrix(2)
    system.require_zero(w.sum() - 1)
    system.require_nonnegative(matrix[0, 0])
    system.require_psd(np.eye(2) - matrix @ matrix)
    relaxation = MomentRelaxation(system, 2)

    def compute_moments(*pairs):
        return relaxation.moments_of([system.point((w, a), (matrix, b)) for a, b in pairs])

    feasible_moments = compute_moments(([1, 0], np.eye(2)), ([0, 1], [[0.1, 0.5], [0.5, -0.3]]))
    assert relaxation.violation(feasible_moments) < 1e-12
    assert relaxation.violation(
        feasible_moments, [relaxation.expectation(w) <= 0.4]
    ) == pytest.approx(0.1)
    for infeasible_point in [([1, 1], np.eye(2)), ([1, 0], -np.eye(2)), ([1, 0], np.ones((2, 2)))]:
        assert relaxation.violation(compute_moments(infeasible_point)) > 0.5


@pytest.mark.parametrize(("real", "binary", "order"), [(3, 0, 2), (0, 4, 3), (2, 3, 2), (0, 0, 1)])
def test_predicted_size_matches_built_relaxation(real, binary, order):
    system = PolynomialSystem()
    system.variables(real), system.variables(binary, binary=True)
    relaxation = MomentRelaxation(system, order)
    assert system.size(order) == RelaxationSize(relaxation.block_sizes[0], relaxation.moments.size)


def test_relaxation_rejects_excess_size_degree_and_asymmetry():
    assert RelaxationSize.of(real=20, binary=5, order=2).side == 346
    system = PolynomialSystem()
    x = system.variables(100)
    with pytest.raises(LimitError, match="size 5,151"):
        MomentRelaxation(system, 2)
    system.declare_sign_symmetry(x)
    relaxation = MomentRelaxation(system, 1)
    with pytest.raises(InputError, match="order 2"):
        relaxation.expectation(x[0] ** 4)
    with pytest.raises(InputError, match="sign symmetry"):
        relaxation.expectation(x[0])

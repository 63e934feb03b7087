"""Refutation: soundness against brute force, tightness on random formulas, and verification."""

from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lsth_pipeline as lsth
from lsth_pipeline.errors import InputError, LimitError
from lsth_pipeline.experiments.tensors import sample_planted_formula, sample_random_formula
from lsth_pipeline.tensor.distinguishing import distinguish_formula
from lsth_pipeline.tensor.formulas import Formula, Terms
from lsth_pipeline.tensor.refutation.certificates import find_certificate_error, refute_formula
from lsth_pipeline.tensor.refutation.forms import compute_verified_bound
from lsth_pipeline.tensor.refutation.resolution import PairForm, ResolutionForm

LITERALS = st.integers(-6, 6).filter(bool)
CLAUSE_LISTS = st.lists(
    st.tuples(st.lists(LITERALS, max_size=3), st.booleans()), min_size=1, max_size=40
)


def count_satisfied_exhaustively(clauses, n):
    assignments = np.array(list(product([False, True], repeat=n)))
    counts = np.zeros(len(assignments), dtype=int)
    for clause, is_xor in clauses:
        true_counts = sum(
            (assignments[:, abs(v) - 1] == (v > 0) for v in clause), np.zeros_like(counts)
        )
        counts += true_counts % 2 if is_xor else true_counts > 0
    return assignments, counts


def build_formula(clauses):
    return Formula.from_clauses(*zip(*clauses, strict=True))


@given(CLAUSE_LISTS)
@settings(max_examples=150)
def test_expansion_is_exact_and_bound_is_sound(clauses):
    formula = build_formula(clauses)
    assignments, counts = count_satisfied_exhaustively(clauses, 6)
    signs = np.insert(2 * assignments - 1, 0, 1, axis=1)
    constant, *parts = formula.expand_polynomial()
    total = constant + sum(
        signs[:, part.variables].prod(axis=2) @ part.coefficients for part in parts
    )
    assert np.array_equal(total, 8 * counts)
    assert formula.count_satisfied(assignments[11]) == counts[11]
    result = refute_formula(formula)
    assert counts.max() <= result.satisfiable <= len(clauses)
    assert find_certificate_error(result, formula) is None


@given(st.integers(0, 10**6), st.integers(30, 600), st.sampled_from(["or", "xor", "planted"]))
@settings(max_examples=40)
def test_bound_on_dense_formula_is_sound_with_both_checks(seed, clause_count, kind):
    rng = np.random.default_rng(seed)
    formula = (
        sample_planted_formula(9, clause_count, rng)
        if kind == "planted"
        else sample_random_formula(9, clause_count, kind == "xor", rng)
    )
    optimum = count_satisfied_exhaustively(zip(formula.literals, formula.is_xor, strict=True), 9)[
        1
    ].max()
    assert optimum <= refute_formula(formula).satisfiable
    assert optimum <= refute_formula(formula, max_cholesky_size=0).satisfiable


def test_resolution_form_equals_sum_of_squared_slices():
    rng = np.random.default_rng(0)
    terms = sample_random_formula(7, 150, True, rng).expand_polynomial().cubic
    form, x = ResolutionForm(terms), rng.choice([-1, 1], size=8)
    values = terms.coefficients * x[terms.variables].prod(axis=1)
    squares = sum(values[(terms.variables == i).any(axis=1)].sum() ** 2 for i in range(1, 8))
    pairs = np.outer(x[1:], x[1:])[np.triu_indices(7, 1)].astype(float)
    assert 3 * (terms.coefficients**2).sum() + pairs @ form.to_dense() @ pairs == squares
    assert np.array_equal(form.matvec(pairs), form.to_dense() @ pairs)


@pytest.mark.parametrize("use_cholesky", [True, False])
def test_diagonal_verifies_only_above_spectrum(use_cholesky):
    rng = np.random.default_rng(0)
    form = ResolutionForm(sample_random_formula(15, 400, True, rng).expand_polynomial().cubic)
    spectrum = np.linalg.eigvalsh(form.to_dense())
    ones = np.ones(len(spectrum))
    assert compute_verified_bound(form, ones * spectrum[-1] * 0.999, use_cholesky, rng) is None
    assert (
        compute_verified_bound(form, ones * np.abs(spectrum).max() * 1.021, use_cholesky, rng)
        is not None
    )
    assert compute_verified_bound(form, ones * np.nan, use_cholesky, rng) is None


@pytest.mark.parametrize("overlap", [1, 1e-4, 1e-8])
def test_randomised_check_detects_eigenvalue_that_start_vector_barely_overlaps(overlap):
    # M has one 2×2 block per pair of variables, and only the first has an eigenvalue above 1000.
    coefficients = 2 * np.r_[1001, np.arange(1, 951)]
    form = PairForm(Terms(np.arange(2 * len(coefficients)).reshape(-1, 2), coefficients))
    start = np.random.default_rng(0).normal(size=2 * len(coefficients))
    start[:2] = overlap
    rng = SimpleNamespace(normal=lambda size: start)
    assert compute_verified_bound(form, np.full(start.size, 1000.0), False, rng) is None
    assert compute_verified_bound(form, np.full(start.size, 1020.0), False, rng) is not None


@pytest.mark.parametrize(
    ("clauses", "xor", "expected"),
    [
        ([[1, 2, 3]], False, 1),
        ([[]], False, 0),
        ([[1], [-1]], False, 1),
        ([[1, 1]], True, 0),
        ([[1, 2, 3], [-1, 2, 3]] * 3, True, 3),
        ([[1, 2, 2, 3, 3]], True, 1),
        (list(product([1, -1], [2, -2], [3, -3])), False, 7),
    ],
)
def test_bound_on_small_formula_equals_optimum(clauses, xor, expected):
    assert refute_formula(Formula.from_clauses(clauses, xor)).satisfiable == expected


@pytest.mark.parametrize(("xor", "density", "bound"), [(True, 10, 0.62), (False, 40, 0.92)])
def test_random_formula_is_strongly_refuted(xor, density, bound):
    clause_count = int(density * 50**1.5)
    result = refute_formula(sample_random_formula(50, clause_count, xor, np.random.default_rng(0)))
    assert result.satisfiable <= bound * clause_count and result.failure_probability == 0


def test_large_formula_reports_failure_probability():
    formula = sample_random_formula(180, 4000, True, np.random.default_rng(0))
    result = refute_formula(formula)
    assert result.satisfiable < 3200 and result.failure_probability == 1e-9
    assert find_certificate_error(result, formula) is None
    assert "proof is claimed" in find_certificate_error(
        replace(result, failure_probability=0), formula
    )


def test_check_rejects_invalid_certificate():
    rng = np.random.default_rng(0)
    formula = sample_random_formula(20, 900, True, rng)
    result = refute_formula(formula)
    scaled_certificate = {name: 0.9 * diagonal for name, diagonal in result.certificate.items()}
    assert "proves a bound of" in find_certificate_error(
        replace(result, satisfiable=result.satisfiable - 1), formula
    )
    assert "does not dominate" in find_certificate_error(
        replace(result, certificate=scaled_certificate), formula
    )
    assert "proves a bound of" in find_certificate_error(replace(result, certificate={}), formula)
    assert "another formula" in find_certificate_error(
        result, sample_random_formula(20, 900, True, rng)
    )
    assert (
        find_certificate_error(result, Formula(formula.literals[::-1, ::-1], formula.is_xor))
        is None
    )


def test_trivial_bound_reports_reason(public_data):
    for name, min_clauses in ("uf20-01.cnf", "447"), ("uuf50-01.cnf", "1,768"):
        result = lsth.refute(public_data / "dimacs" / name)
        assert (
            result.bound == 1
            and "too few clauses" in repr(result)
            and min_clauses in result.why_not
        )
    rng = np.random.default_rng(0)
    assert refute_formula(sample_random_formula(50, 1768, False, rng)).why_not is None
    assert "not random" in lsth.refute(rng.integers(1, 21, (900, 3))).why_not


@pytest.mark.parametrize(("n", "clause_count"), [(6, 200), (12, 30), (60, 3000)])
def test_resolution_matvec_matches_dense_matrix(n, clause_count):
    rng = np.random.default_rng(0)
    form = ResolutionForm(
        sample_random_formula(n, clause_count, True, rng).expand_polynomial().cubic
    )
    matrix, vector = form.to_dense(), rng.integers(-9, 9, len(form.diagonal_profile)).astype(float)
    assert np.array_equal(matrix, matrix.T) and not matrix.diagonal().any()
    assert np.array_equal(form.matvec(vector), matrix @ vector)


def test_invalid_or_oversized_formula_is_rejected():
    with pytest.raises(InputError, match=r"clause 2: .* 4 literals"):
        Formula.from_clauses([[1], [1, 2, 3, 4]])
    with pytest.raises(InputError, match="other than 0"):
        Formula.from_clauses([[1, 0]])
    with pytest.raises(LimitError, match="3,000"):
        refute_formula(sample_random_formula(5000, 20_000, False, np.random.default_rng(0)))


def test_distinguisher_separates_planted_from_random():
    rng = np.random.default_rng(0)
    planted = distinguish_formula(sample_planted_formula(40, 1000, rng))
    assert planted.verdict == "planted" and planted.satisfied == pytest.approx(15 / 16, abs=0.03)
    assert distinguish_formula(sample_random_formula(40, 1000, True, rng)).verdict == "random"
    assert distinguish_formula(sample_random_formula(40, 60, True, rng)).verdict == "undecided"


def test_large_sparse_2sat_formula_is_refuted():
    rng = np.random.default_rng(0)
    pairs = rng.integers(1, 1000, (20_000, 2)) * rng.choice([-1, 1], (20_000, 2))
    assert 0.75 < refute_formula(Formula.from_clauses(pairs.tolist())).bound < 0.92

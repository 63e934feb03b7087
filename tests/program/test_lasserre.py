"""The Lasserre relaxation of (5) and (6), as a solver and as the oracle for the others."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import lsth_pipeline as lsth
from lsth_pipeline.amp import build_problem
from lsth_pipeline.api import solving
from lsth_pipeline.detection.moment import generate_conditionals
from lsth_pipeline.options import SolveOptions
from lsth_pipeline.program.evaluation import evaluate_atoms
from lsth_pipeline.program.lasserre import MomentProgram
from lsth_pipeline.program.point import Point
from lsth_pipeline.solver import define_program

TINY_PRIOR_OPTIONS = {"degree": 1, "steps": 2, "samples": 1400, "progress": False}


@pytest.fixture(scope="module")
def tiny_prior(client):
    return cache(lambda n: lsth.estimate(n=n, client=client, **TINY_PRIOR_OPTIONS))


def sample_corrupted(n, seed=0, norm=20):
    return lsth.corrupt(lsth.GOE().matrix(n, seed), "constant", epsilon=0.4, seed=seed, norm=norm)


def build_program(Y, result):
    options = SolveOptions(0.4, basis=result.basis)
    return define_program(Y, result.scaling, result.prior, build_problem("nnpca"), options)


def decompose_on_sphere(block):
    """Yield weights and vectors v with ‖v‖² = n whose moments are this block (Sturm and Zhang)."""
    values, vectors = np.linalg.eigh(block)
    roots = list((vectors * np.sqrt(values.clip(0))).T)
    form = np.diag([len(block) - 1.0] + [-1] * (len(block) - 1))
    while roots:
        roots.sort(key=lambda root: root @ form @ root)
        root = roots.pop()
        if roots and (a := roots[0] @ form @ roots[0]) < 0 < (c := root @ form @ root):
            b = root @ form @ roots[0]
            angle = np.arctan((b + np.sqrt(b * b - a * c)) / -a)
            cos, sin = np.cos(angle), np.sin(angle)
            root, roots[0] = cos * root + sin * roots[0], cos * roots[0] - sin * root
        if root[0] ** 2 > 1e-14:
            yield root[0] ** 2, root[1:] / root[0]


def compute_true_moments(Y, result, lasserre):
    """Return the moments of a true distribution of (X̂, W, v) that matches the result."""
    program, atoms, n = build_program(Y, result), result.atoms, len(Y)
    point = Point(evaluate_atoms(program, atoms, prove_norm=True), result.moments)
    weights, points = [], []
    for atom, features in enumerate(point.forms.features):
        X, rows = Y.copy(), atoms.rows[atoms.rewritten[atom]]
        X[np.ix_(rows, rows)] = atoms.blocks[atom][np.ix_(*[atoms.rewritten[atom]] * 2)]
        W = np.ones(n)
        W[[*rows, *np.setdiff1d(range(n), rows)][: program.budget]] = 0
        frame = np.block([[1, np.zeros(n)], [np.zeros((len(features), 1)), features]])
        block = frame.T @ point.moments[atom] @ frame + point.noise[atom] * np.diag([0] + [1] * n)
        for weight, v in decompose_on_sphere(block):
            weights.append(weight)
            points.append(lasserre.system.point((lasserre.X, X), (lasserre.W, W), (lasserre.v, v)))
    return lasserre.relaxation.moments_of(points, weights)


def compute_violation(Y, result, bounds=None):
    lasserre = MomentProgram.from_program(build_program(Y, bounds or result))
    return lasserre.relaxation.violation(
        compute_true_moments(Y, result, lasserre), lasserre.intervals
    )


def test_moment_solver_repairs_two_rows_of_five(tiny_prior):
    Y, rows = sample_corrupted(5)
    result = lsth.solve(Y, tiny_prior(5), epsilon=0.4, solver="moment")
    assert (result.status, result.solver) == ("repaired", "moment")
    assert result.corrupted.tolist() == rows.tolist()
    assert lsth.verify(Y, result).ok
    assert compute_violation(Y, result) < 1e-6


@pytest.mark.parametrize(
    ("solver", "basis", "norm"),
    [("search", "amp", 0), ("search", "trees", 20), ("conic", "polynomial", 1e30)],
)
def test_verified_point_satisfies_relaxation(tiny_prior, solver, basis, norm):
    Y = sample_corrupted(5, seed=1, norm=norm).matrix
    result = lsth.solve(Y, tiny_prior(5), epsilon=0.4, solver=solver, basis=basis)
    assert result.status == ("repaired" if norm else "consistent")
    assert lsth.verify(Y, result).ok
    assert compute_violation(Y, result) < 1e-6


@pytest.mark.parametrize(
    "family",
    [
        *("tree_gram", "lumber_gram", "overlap", "quadratic"),
        *("tree_sup", "norm", "row_energy", "largest_entry"),
    ],
)
def test_relaxation_rejects_point_that_violates_one_family(tiny_prior, family):
    Y, prior = lsth.GOE().matrix(3, 0), tiny_prior(3)
    result = lsth.solve(Y, prior, epsilon=0.4)
    assert compute_violation(Y, result) < 1e-6
    span, centre = prior.spec.layout[family], prior.centre.copy()
    is_upper_bound = prior.spec.layout.is_upper_bound[span]
    centre[span] = np.where(
        is_upper_bound, 0.2 - prior.slack[span], centre[span] + 3 * prior.slack[span]
    )
    assert compute_violation(Y, result, replace(result, prior=replace(prior, centre=centre))) > 1e-2


def test_rounding_recovers_conditional_moments(tiny_prior):
    Y, rows = sample_corrupted(5)
    result = lsth.solve(Y, tiny_prior(5), epsilon=0.4)
    lasserre = MomentProgram.from_program(build_program(Y, result))
    (conditional,) = generate_conditionals(lasserre, compute_true_moments(Y, result, lasserre), 2)
    assert (conditional.rows.tolist(), conditional.probability) == (rows.tolist(), pytest.approx(1))
    entries = result.atoms.blocks[:, *np.triu_indices(2)]
    points = conditional.compute_sigma_points()[:, *np.triu_indices(2)]
    np.testing.assert_allclose(points[0], result.weights @ entries, atol=1e-6)
    np.testing.assert_allclose(
        np.cov(points[1:].T, ddof=0), np.cov(entries.T, aweights=result.weights, ddof=0), atol=1e-6
    )


def test_block_beyond_budget_is_never_certified(tiny_prior):
    Y = lsth.GOE().matrix(3, 0) + np.diag([6, -6, 0])
    result = lsth.solve(Y, tiny_prior(3), epsilon=0.4, solver="moment")
    assert not result.status.is_certified
    lasserre = lsth.build_program(Y, tiny_prior(3), epsilon=0.4, solver="moment").moment
    lasserre.solve(solver="SCS")
    assert lasserre.status == "infeasible"


def test_five_clean_rows_are_consistent_under_fitted_prior(client):
    X = lsth.GOE().matrix(5, 2)
    result = lsth.solve(X, epsilon=0.4, solver="moment", client=client, **TINY_PRIOR_OPTIONS)
    assert (result.status, result.prior.spec.ensemble["name"]) == ("consistent", "goe")
    assert lsth.verify(X, result).ok


@pytest.mark.parametrize(
    ("n", "degree", "size"), [(7, 1, "939"), (3, 2, "1,550"), (300, 4, "[0-9,]{30}"), (5, 7, "")]
)
def test_moment_solver_rejects_size_before_estimating_prior(n, degree, size, monkeypatch):
    monkeypatch.setattr(
        solving, "get_cached_prior", lambda *_: pytest.fail("a prior was estimated")
    )
    with pytest.raises(lsth.InputError, match=f"moment matrix of size {size}"):
        lsth.solve(lsth.GOE().matrix(n, 0), epsilon=0.1, solver="moment", degree=degree)


def test_moment_solver_rejects_stored_prior_beyond_limit(cli, prior, tmp_path):
    np.save(tmp_path / "X.npy", lsth.GOE().matrix(400, 0))
    arguments = "--epsilon", 0.05, "--prior", prior.store, "--solver", "moment"
    outcome = cli("solve", tmp_path / "X.npy", *arguments)
    assert outcome.exit_code == 2
    assert "n = 400 and trees of degree 4" in outcome.stderr

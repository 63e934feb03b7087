"""The solver stage from end to end, under a given prior."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lsth_pipeline as lsth
from lsth_pipeline import solver
from lsth_pipeline.amp import build_problem
from lsth_pipeline.corruption.budget import compute_row_budget
from lsth_pipeline.detection.base import Candidate
from lsth_pipeline.detection.registry import DETECTORS
from lsth_pipeline.errors import BackendError, MismatchError
from lsth_pipeline.experiments.baselines import clean_spectrum, compute_loss
from lsth_pipeline.linalg.scaling import Scaling
from lsth_pipeline.options import SolveOptions
from lsth_pipeline.program.atoms import Atoms
from lsth_pipeline.program.evaluation import evaluate_atoms
from lsth_pipeline.program.master import solve_master
from lsth_pipeline.program.point import Point
from lsth_pipeline.sos.backends import is_mosek_licensed

N = 400
KINDS = [
    ("constant", {}),
    ("constant", {"norm": -2}),
    ("constant", {"norm": 1e300}),
    ("signed", {}),
    ("low_rank", {}),
    ("noise", {}),
    ("noise", {"loudness": 1e30}),
    ("matching", {}),
    ("bipartite", {}),
    ("heavy_tailed", {}),
]


def define_program(observed, prior):
    problem = build_problem("nnpca")
    return solver.define_program(observed, Scaling(), prior, problem, SolveOptions(0.05))


def plant_block(kind="constant", rows=20, seed=0, n=N, **parameters):
    clean = lsth.GOE().matrix(n, seed)
    return clean, *lsth.corrupt(clean, kind, rows=rows, seed=seed + 100, **parameters)


@pytest.mark.parametrize("seed", range(5))
def test_clean_matrix_is_consistent_with_plain_amp_output(prior, seed):
    clean = lsth.GOE().matrix(N, seed)
    result = lsth.solve(clean, prior, epsilon=0.05)
    assert (result.status, result.corrupted.size, result.backend) == ("consistent", 0, "clarabel")
    np.testing.assert_allclose(result.v, lsth.run_amp(clean), atol=1e-9)
    assert result.expected_loss < 1e-5


@pytest.mark.parametrize(("kind", "parameters"), KINDS)
def test_block_is_flagged_and_repaired(prior, kind, parameters):
    clean, observed, rows = plant_block(kind, **parameters)
    observed.flags.writeable = False
    result = lsth.solve(observed, prior, epsilon=0.05)
    assert (result.status, result.solver) == ("repaired", "search")
    assert len(np.setxor1d(result.corrupted, rows)) <= 2
    assert lsth.verify(observed, result, prior).ok
    assert compute_loss(result.v, lsth.run_amp(clean)) < min(0.1, 3 * result.expected_loss)
    repaired = result.repaired(observed)
    assert result.objective == pytest.approx(result.solution @ repaired @ result.solution)
    assert result.objective >= result.rounded @ repaired @ result.rounded


def test_repair_beats_baselines_and_predicts_loss(prior):
    losses = []
    for seed in range(12):
        clean, observed, rows = plant_block(seed=seed)
        result, reference = lsth.solve(observed, prior, epsilon=0.05), lsth.run_amp(clean)
        zeroed = observed.copy()
        zeroed[np.ix_(rows, rows)] = 0
        baselines = [
            lsth.run_amp(matrix) for matrix in (zeroed, clean_spectrum(observed), observed)
        ]
        losses.append(
            [result.expected_loss, *(compute_loss(v, reference) for v in [result.v, *baselines])]
        )
    expected, actual, zeroing, cleaning, plain = np.mean(losses, axis=0)
    assert actual < zeroing < cleaning < plain
    assert 1 / 1.5 < expected / actual < 1.5


@pytest.mark.parametrize("name", sorted(set(DETECTORS) - {"moment"}))
@pytest.mark.parametrize("count", [0, 6, 20])
def test_every_detector_flags_exactly_the_rows(prior, name, count):
    _, observed, rows = plant_block("signed", count, seed=1)
    result = lsth.solve(observed, prior, epsilon=0.05, solver=name)
    assert result.solver == name
    assert set(rows) <= set(result.corrupted) and len(result.corrupted) <= count + 1
    assert lsth.verify(observed, result).ok


def test_auto_falls_back_to_relaxation(prior, monkeypatch):
    _, observed, rows = plant_block()
    no_rows = Candidate(np.full(N, -np.inf))
    monkeypatch.setattr(DETECTORS["search"], "propose_candidates", lambda *_: iter([no_rows]))
    result = lsth.solve(observed, prior, epsilon=0.05)
    assert (result.status, result.solver) == ("repaired", "conic")
    np.testing.assert_array_equal(result.corrupted, rows)


def test_high_energy_block_does_not_conceal_weaker_one(prior):
    clean = lsth.GOE().matrix(N, 2)
    observed = lsth.corrupt(clean, "noise", rows=range(8), loudness=1e6).matrix
    observed = lsth.corrupt(observed, "signed", rows=range(8, 30), norm=1.5).matrix
    assert set(range(30)) <= set(lsth.solve(observed, prior, epsilon=0.1).corrupted)


def test_row_is_repaired_with_its_partner_columns(prior):
    observed = lsth.GOE().matrix(N, 3)
    observed[0, 1:20] = observed[1:20, 0] = 4 / np.sqrt(N)
    result = lsth.solve(observed, prior, epsilon=0.05)
    assert result.status == "repaired" and result.corrupted[0] == 0


def test_stored_statistic_changes_v(prior):
    clean = lsth.GOE().matrix(N, 0)
    index = prior.spec.layout["overlap"].start + 1
    compute_overlap = lambda v: np.sqrt(N) * np.mean(clean.sum(axis=1) * v)  # noqa: E731
    before = lsth.solve(clean, prior, epsilon=0.05)
    centre, slack = prior.centre.copy(), prior.slack.copy()
    centre[index], slack[index] = compute_overlap(before.v) + 0.1, 0.01
    after = lsth.solve(clean, replace(prior, centre=centre, slack=slack), epsilon=0.05)
    assert after.status == "consistent" and lsth.verify(clean, after).ok
    assert compute_overlap(after.v) == pytest.approx(compute_overlap(before.v) + 0.09, abs=0.005)


def test_stored_statistic_changes_weights(prior):
    _, observed, _ = plant_block()
    before = lsth.solve(observed, prior, epsilon=0.05)
    program = define_program(observed, prior)
    index = prior.spec.layout.tree_pair_indices[1, 1]
    atom_statistics = evaluate_atoms(program, before.atoms, False).statistics[:, index]
    centre = prior.centre.copy()
    centre[index] = atom_statistics.mean() + atom_statistics.std() + prior.slack[index]
    after = lsth.solve(observed, replace(prior, centre=centre), epsilon=0.05)
    np.testing.assert_allclose(before.weights, before.atoms.get_prior_weights(), atol=1e-4)
    assert after.weights @ atom_statistics == pytest.approx(
        atom_statistics.mean() + atom_statistics.std(), abs=1e-3
    )
    assert not np.allclose(after.v, before.v, atol=1e-4)


def test_master_gives_no_weight_to_wrong_rows(prior):
    _, observed, rows = plant_block()
    program = define_program(observed, prior)
    union = np.union1d(rows, np.setdiff1d(np.arange(40), rows)[:20])
    is_corrupted = np.isin(union, rows)
    blocks = lsth.GOE().resample_block(N, 40, 4, np.random.default_rng(0))
    evaluation = evaluate_atoms(
        program, Atoms(union, np.array([is_corrupted] * 4 + [~is_corrupted] * 4), blocks), True
    )
    point = Point(evaluation, solve_master(evaluation, evaluation.output_forms, "clarabel"))
    assert point.is_feasible and point.weights[4:].sum() == 0


def test_rounding_is_top_eigenvector_of_dense_moments(prior):
    _, observed, _ = plant_block()
    result = lsth.solve(observed, prior, epsilon=0.05)
    second_moment = np.zeros((N, N))
    for weight, rewritten, block in zip(
        result.weights, result.atoms.rewritten, result.atoms.blocks, strict=True
    ):
        atom, rows = observed.copy(), result.atoms.rows[rewritten]
        atom[np.ix_(rows, rows)] = block[np.ix_(rewritten, rewritten)]
        second_moment += weight * np.outer(lsth.run_amp(atom), lsth.run_amp(atom))
    values, vectors = np.linalg.eigh(second_moment)
    assert compute_loss(result.v, vectors[:, -1]) < 1e-8
    assert result.expected_loss == pytest.approx(1 - values[-1], abs=1e-4)


def test_lanczos_norm_check_agrees_with_proof(prior, monkeypatch):
    _, observed, _ = plant_block()
    monkeypatch.setattr(solver, "MAX_CHOLESKY_SIZE", 100)
    result = lsth.solve(observed, prior, epsilon=0.05)
    assert (result.status, result.norm_check) == ("repaired", "lanczos")
    assert lsth.verify(observed, result).ok


def test_scs_and_clarabel_agree(prior):
    _, observed, _ = plant_block()
    results = [
        lsth.solve(observed, prior, epsilon=0.05, backend=name) for name in ("scs", "clarabel")
    ]
    assert [(result.status, result.backend) for result in results] == [
        ("repaired", "scs"),
        ("repaired", "clarabel"),
    ]
    assert compute_loss(results[0].v, results[1].v) < 1e-6


def test_programs_solve_and_convert_for_mosek(prior):
    clean, observed, rows = plant_block(rows=4)
    programs = lsth.build_program(observed, prior, epsilon=0.01)
    programs.relaxation.solve(solver=cp.SCS, eps=1e-3)
    moments = programs.relaxation.var_dict["indicator_moments"].value
    assert np.count_nonzero(moments[0, 1:] > 0.5) == len(rows)
    if cp.MOSEK in cp.installed_solvers():
        master = lsth.build_program(clean, prior, epsilon=0.01).master
        for problem in (master, programs.relaxation):
            assert problem.get_problem_data(cp.MOSEK)[0]["A"].nnz > 0


@pytest.mark.skipif(is_mosek_licensed(), reason="MOSEK has a licence here")
def test_unlicensed_mosek_raises_clear_error(prior):
    with pytest.raises(BackendError, match="licence"):
        lsth.solve(lsth.GOE().matrix(N, 0), prior, epsilon=0.05, backend="mosek")


@given(st.integers(0, 49), st.integers(1, 400))
def test_budget_is_floor_of_decimal_epsilon(hundredths, hundreds):
    assert compute_row_budget(hundredths / 100, 100 * hundreds) == hundredths * hundreds


@pytest.mark.parametrize("epsilon", [-0.1, 0.5, 1, float("nan"), "much", None, True])
def test_invalid_epsilon_is_rejected(prior, epsilon):
    with pytest.raises(ValueError, match="epsilon"):
        lsth.solve(np.eye(N), prior, epsilon=epsilon)


@pytest.mark.parametrize(
    ("change", "parameter"),
    [
        (lambda y: y[:300, :300], "size"),
        (lambda y: y * np.sqrt(N), "scale"),
        (lambda y: y * 1.15, "scale"),
        (lambda y: y / 1000, "scale"),
        (lambda y: y * 0, "scale"),
        (lambda y: y + 0.01, "centre"),
        (lambda y: y - 1, "centre"),
        (lambda y: y + np.eye(N), "diagonal"),
    ],
)
def test_mismatched_prior_names_the_parameter(prior, change, parameter):
    with pytest.raises(MismatchError, match=parameter):
        lsth.solve(change(plant_block()[1]), prior, epsilon=0.05)


@pytest.mark.parametrize("n", [2, 3, 7])
@pytest.mark.parametrize("epsilon", [0, 0.4])
def test_smallest_matrices_are_solved(n, epsilon, client):
    prior = lsth.estimate(n=n, samples=1400, client=client)
    clean = lsth.GOE().matrix(n, 0)
    result = lsth.solve(clean, prior, epsilon=epsilon)
    assert result.status == "consistent" and lsth.verify(clean, result).ok


def test_conic_rejects_a_block_past_its_limit_before_solving(prior):
    observed = lsth.corrupt(lsth.GOE().matrix(400, 0), "noise", rows=190).matrix
    with pytest.raises(lsth.InputError, match="past the limit of 270"):
        lsth.solve(observed, prior, epsilon=0.475, solver="conic")

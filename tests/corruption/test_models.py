"""The models `rows` and `entries`: their repairs, their budgets, their checks and their proofs."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lsth_pipeline as lsth
from corruption.helpers import add_outliers, scale_rows, shift_rows
from lsth_pipeline.amp import build_problem
from lsth_pipeline.corruption import CORRUPTION_MODELS
from lsth_pipeline.corruption.entries import compute_entry_budget
from lsth_pipeline.corruption.patches import Support
from lsth_pipeline.experiments.baselines import compute_loss
from lsth_pipeline.linalg.scaling import Scaling
from lsth_pipeline.options import SolveOptions
from lsth_pipeline.program.proofs import find_proof
from lsth_pipeline.solver import define_program

N = 400
CLEAN = lsth.GOE().matrix(N, 0)
CORRUPTED = {
    "block": lsth.corrupt(CLEAN, "noise", rows=20, loudness=50).matrix,
    "rows": scale_rows(CLEAN, range(5), 10),
    "entries": add_outliers(CLEAN, 100, 15),
}


@pytest.fixture(scope="module")
def results(prior):
    return {name: lsth.solve(matrix, prior, epsilon=0.05) for name, matrix in CORRUPTED.items()}


@pytest.mark.parametrize("name", CORRUPTION_MODELS)
def test_auto_selects_smallest_model_and_repairs_only_its_support(name, results, tmp_path):
    observed, result = CORRUPTED[name], results[name]
    assert (result.status, result.corruption) == ("repaired", name)
    result.save(tmp_path / "result.zarr")
    reopened = lsth.open_result(tmp_path / "result.zarr")
    assert lsth.verify(observed, reopened).ok
    np.testing.assert_array_equal(reopened.repaired(observed) != observed, observed != CLEAN)
    zeroed, expected = np.where(observed == CLEAN, CLEAN, 0), lsth.run_amp(CLEAN)
    baseline = compute_loss(lsth.run_amp(zeroed), expected)
    assert compute_loss(result.v, expected) < 1.5 * baseline + 0.002


@pytest.mark.parametrize("name", CORRUPTION_MODELS)
def test_result_does_not_verify_under_smaller_budget_or_other_model(name, results):
    observed, result = CORRUPTED[name], results[name]
    assert not lsth.verify(observed, replace(result, epsilon=0.01)).ok
    # A repair of a block is also one of its whole rows.
    for other in CORRUPTION_MODELS.keys() - {name, "rows" if name == "block" else name}:
        assert not lsth.verify(observed, replace(result, corruption=other)).ok


@pytest.mark.parametrize(
    ("corrupt", "rows", "amount"),
    [
        (scale_rows, [5], 1.7),
        (scale_rows, [5], 1e200),
        (scale_rows, range(15), 0),
        (shift_rows, range(20), 0.5),
    ],
)
@pytest.mark.parametrize("epsilon", [0.05, "auto"])
def test_whole_rows_are_flagged_exactly(prior, corrupt, rows, amount, epsilon):
    result = lsth.solve(corrupt(CLEAN, rows, amount), prior, epsilon=epsilon)
    assert (result.status, result.corruption) == ("repaired", "rows")
    assert result.corrupted.tolist() == list(rows)


def test_shifted_rows_keep_their_clean_entries(prior):
    result = lsth.solve(shift_rows(CLEAN, range(20), 0.5), prior, epsilon=0.05)
    assert compute_loss(result.v, lsth.run_amp(CLEAN)) < 0.06  # resampling loses about 0.2


def test_weakly_shifted_rows_are_repaired(prior):
    result = lsth.solve(shift_rows(CLEAN, range(10), 0.2), prior, epsilon=0.05)
    assert (result.status, result.corruption) == ("repaired", "rows")


@pytest.mark.parametrize(
    "observed",
    [
        scale_rows(CLEAN, range(6), 50),
        add_outliers(CLEAN, 12, 15),
        add_outliers(CLEAN, 10, 9999 * N**0.5),
        lsth.corrupt(CLEAN, "matching", rows=22).matrix,
    ],
    ids=["rows", "outliers", "fill value", "matching"],
)
def test_fit_excludes_whole_rows_and_outliers(observed, client):
    result = lsth.solve(3 + 7 * observed, epsilon=0.05, samples=1400, client=client)
    assert (result.status, result.prior.spec.ensemble["name"]) == ("repaired", "goe")
    assert result.scaling.scale == pytest.approx(7, rel=0.01)
    assert result.corruption == ("rows" if (observed != CLEAN)[0].all() else "entries")


@pytest.mark.parametrize(
    ("corruption", "observed", "kind"),
    [
        ("rows", CORRUPTED["entries"], "matching"),
        ("rows", CLEAN + 3 * np.kron(np.eye(25), np.ones((16, 16))) / 16, "interlacing"),
        ("entries", CORRUPTED["rows"], "too_many_entries"),
        ("block", CORRUPTED["rows"], "too_many_rows"),
    ],
)
def test_other_model_is_proved_infeasible(prior, corruption, observed, kind):
    result = lsth.solve(observed, prior, epsilon=0.05, corruption=corruption, standardize=True)
    assert (result.status, result.corruption, result.proof.kind) == ("infeasible", corruption, kind)
    assert lsth.verify(observed, result).ok


@settings(max_examples=8)
@given(st.integers(1, 20), st.sampled_from([0, 3, 1e6]), st.sampled_from(["rows", "entries"]))
def test_corruption_within_budget_has_no_proof(prior, budget, size, name):
    if name == "rows":
        observed = shift_rows(scale_rows(CLEAN, range(budget), size), range(budget), size)
    else:
        observed = add_outliers(CLEAN, compute_entry_budget(budget, N), 20 * size)
    options = SolveOptions(budget / N, corruption=name)
    program = define_program(observed, Scaling(), prior, build_problem("nnpca"), options)
    assert find_proof(program, "scs") is None


@given(st.integers(0, N // 2))
def test_entry_count_needs_smallest_sufficient_budget(count):
    support = Support(np.arange(N), np.zeros((count, 2), int))
    expected = next(k for k in range(N) if compute_entry_budget(k, N) >= count)
    assert CORRUPTION_MODELS["entries"].count_budget(support, N) == expected


def test_relaxation_solver_rejects_other_models(prior):
    with pytest.raises(lsth.InputError, match=r"solver='conic'.*corruption='rows'"):
        lsth.solve(CLEAN, prior, epsilon=0.05, solver="conic", corruption="rows")

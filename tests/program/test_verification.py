"""The verifier rejects every altered part of a result."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lsth_pipeline as lsth
from lsth_pipeline.linalg.norms import LanczosTest, bound_norms_by_cholesky, bound_norms_by_lanczos
from lsth_pipeline.linalg.operators import Dense
from lsth_pipeline.linalg.scaling import Scaling, StandardizedOperator
from lsth_pipeline.program.atoms import Atoms
from lsth_pipeline.program.definition import compute_matrix_id
from lsth_pipeline.program.result import Status
from lsth_pipeline.trees.rooted import evaluate_trees

N = 400
CLEAN = lsth.GOE().matrix(N, 0)
OBSERVED = lsth.corrupt(CLEAN, "constant", rows=20).matrix


@pytest.fixture(scope="module")
def result(prior):
    return lsth.solve(OBSERVED, prior, epsilon=0.05)


def perturb_first_entry(array, amount=1e-3):
    changed = array.copy()
    changed.flat[0] += amount
    return changed


def alter_constraint(result, family, field, alter):
    return {
        "constraints": tuple(
            row._replace(**{field: alter(getattr(row, field))}) if row.family == family else row
            for row in result.constraints
        )
    }


def set_log_odds(result, row, value):
    return {"row_log_odds": np.where(np.arange(N) == row, value, result.row_log_odds)}


FORGERIES = {
    "statistic": lambda result: alter_constraint(result, "overlap", "statistic", str.upper),
    "value": lambda result: alter_constraint(result, "overlap", "value", lambda x: x + 0.01),
    "low": lambda result: alter_constraint(result, "overlap", "low", lambda x: x - 0.01),
    "no low": lambda result: alter_constraint(result, "overlap", "low", lambda _: None),
    "high": lambda result: alter_constraint(result, "norm", "high", lambda x: x + 0.01),
    "norm": lambda result: alter_constraint(result, "norm", "value", lambda x: x - 0.01),
    "usage": lambda result: alter_constraint(result, "overlap", "usage", lambda x: x - 0.01),
    "distance": lambda result: alter_constraint(result, "guide", "value", lambda x: x + 0.01),
    "flagged row's log odds": lambda result: set_log_odds(result, result.corrupted[0], -1),
    "clean row's log odds": lambda result: set_log_odds(result, result.row_log_odds.argmin(), 1e3),
    "NaN log odds": lambda result: set_log_odds(result, 0, np.nan),
    "zero log odds": lambda result: {"row_log_odds": np.zeros(N)},
    "spectra": lambda result: {"lanczos": result.lanczos[::-1]},
    "tree share": lambda result: {"tree_share": result.tree_share - 0.01},
    "label count": lambda result: {"labels": ("a", "b")},
    "norm check": lambda result: {"norm_check": "exact"},
    "suggested epsilon": lambda result: {"suggested_epsilon": 0.7},
    "v": lambda result: {"v": perturb_first_entry(result.v)},
    "sign of v": lambda result: {"v": -result.v},
    "NaN in v": lambda result: {"v": result.v * np.nan},
    "short v": lambda result: {"v": result.v[1:]},
    "rounded": lambda result: {"rounded": perturb_first_entry(result.rounded)},
    "solution": lambda result: {"solution": result.rounded},
    "solution outside the set": lambda result: {"solution": -result.solution},
    "objective": lambda result: {"objective": result.objective + 0.01},
    "expected loss": lambda result: {"expected_loss": 0.0},
    "corrupted": lambda result: {"corrupted": result.corrupted[1:]},
    "status": lambda result: {"status": Status.CONSISTENT},
    "infeasible": lambda result: {"status": Status.INFEASIBLE},
    "epsilon": lambda result: {"epsilon": 0.04},
    "weights": lambda result: {"moments": 1.01 * result.moments},
    "moments": lambda result: {"moments": result.moments * [[1, 1.01], [1.01, 1]]},
    "block": lambda result: {
        "atoms": replace(result.atoms, blocks=perturb_first_entry(result.atoms.blocks, 3))
    },
    "rows": lambda result: {"atoms": replace(result.atoms, rows=np.arange(len(result.atoms.rows)))},
    "constraints": lambda result: {"constraints": result.constraints[:2]},
    "scale": lambda result: {"scaling": Scaling(scale=1.2)},
    "bounds": lambda result: {"prior": replace(result.prior, slack=2 * result.prior.slack)},
}


def test_saved_result_verifies_without_prior(result, tmp_path):
    result.save(tmp_path / "result.zarr")
    opened = lsth.open_result(tmp_path / "result.zarr")
    assert lsth.verify(OBSERVED, opened).ok
    assert opened.to_dict() | {"prior": None} == result.to_dict() | {"prior": None}


@pytest.mark.parametrize("forge", FORGERIES.values(), ids=FORGERIES)
def test_altered_result_is_rejected(result, forge):
    assert not lsth.verify(OBSERVED, replace(result, **forge(result))).ok


def test_other_matrix_is_rejected_despite_forged_hash(result):
    other = lsth.corrupt(lsth.GOE().matrix(N, 1), "constant", rows=result.corrupted).matrix
    assert "another matrix" in lsth.verify(other, result).failures[0]
    assert not lsth.verify(other, replace(result, matrix_id=compute_matrix_id(other))).ok
    assert not lsth.verify(OBSERVED[:50, :50], result).ok


def test_widened_bounds_are_rejected_given_prior(prior):
    widened = replace(prior, slack=2 * prior.slack)
    forged = lsth.solve(OBSERVED, widened, epsilon=0.05)
    verification = lsth.verify(OBSERVED, forged)
    assert verification.ok and not verification.bounds_checked
    assert verification.claim.startswith("the bounds were not checked")
    assert widened.id in verification.claim
    assert not lsth.verify(OBSERVED, forged, prior=prior).ok


def test_verify_command_reports_whether_bounds_were_checked(cli, result, prior, tmp_path):
    np.save(tmp_path / "Y.npy", OBSERVED)
    result.save(tmp_path / "result.zarr")
    args = "verify", tmp_path / "Y.npy", tmp_path / "result.zarr"
    assert cli(*args).stdout.startswith("verified: the bounds were not checked")
    for options in (), ("--prior", prior.store):
        output = json.loads(cli(*args, *options, "--json").stdout)
        assert (output["bounds_checked"], output["prior_id"]) == (bool(options), prior.id)
        assert ("not checked" in output["claim"]) == (not options)


def test_labels_must_match_the_matrix(result, tmp_path):
    labels = tuple(f"row{index}" for index in range(N))
    frame, labelled = pd.DataFrame(OBSERVED, labels, labels), replace(result, labels=labels)
    assert lsth.verify(frame, labelled).ok
    for altered_labels in None, labels[::-1]:
        assert "labels" in lsth.verify(frame, replace(result, labels=altered_labels)).failures[0]
    assert "labels were not checked" in lsth.verify(OBSERVED, labelled).claim
    np.save(source := str(tmp_path / "Y.npy"), OBSERVED)
    assert not lsth.verify(source, replace(labelled, source=source)).ok


def test_consistent_result_with_positive_log_odds_is_rejected(prior):
    result = lsth.solve(CLEAN, prior, epsilon=0.05)
    assert not lsth.verify(CLEAN, replace(result, **set_log_odds(result, 0, 1))).ok


def test_infeasible_result_with_altered_constraint_is_rejected(prior):
    observed = lsth.corrupt(CLEAN, "constant", rows=60, norm=1e3).matrix
    result = lsth.solve(observed, prior, epsilon=0.01)
    assert result.status == "infeasible" and lsth.verify(observed, result).ok
    altered = alter_constraint(result, "row_energy", "value", lambda x: 2 * x)
    assert not lsth.verify(observed, replace(result, **altered)).ok


def test_plain_amp_on_corrupted_matrix_is_rejected(result):
    forged = replace(
        result, status=Status.CONSISTENT, atoms=Atoms.build_identity(), moments=np.ones((1, 2, 2))
    )
    assert any(failure.startswith("norm") for failure in lsth.verify(OBSERVED, forged).failures)


def test_v_reflected_through_tree_span_is_rejected(prior):
    """It meets every ⟨T, v⟩, so it is rejected even with moments that are forged to match."""
    result = lsth.solve(CLEAN, prior, epsilon=0.05)
    trees = evaluate_trees(Dense(CLEAN), 4)[0]
    coefficients = np.linalg.lstsq(trees.T, np.sqrt(N) * result.v)[0]
    reflected = 2 * coefficients @ trees / np.sqrt(N) - result.v
    assert not lsth.verify(CLEAN, replace(result, v=reflected)).ok
    point = np.concatenate([[1, -1], 2 * coefficients])
    verification = lsth.verify(
        CLEAN, replace(result, v=reflected, moments=np.outer(point, point)[None])
    )
    holds = {constraint.family: constraint.holds for constraint in verification.constraints}
    assert holds["overlap"] and not holds["guide"] and not verification.ok
    assert not any("eigenvector" in failure for failure in verification.failures)


@given(seed=st.integers(0, 999), size=st.integers(0, 8), excess=st.sampled_from([-1e-6, 1e-6]))
def test_cholesky_decides_norm_exactly(seed, size, excess):
    matrix, rows = lsth.GOE().matrix(30, seed), np.arange(size)
    base = StandardizedOperator(matrix, Scaling(), rows)
    bound = np.linalg.norm(matrix, 2) + excess
    assert bound_norms_by_cholesky(base, matrix[None, :size, :size], bound)[0] == (excess > 0)


@given(seed=st.integers(0, 999), ratio=st.sampled_from([0.9, 0.999, 0.99999, 1.03]))
def test_lanczos_never_confirms_too_low_bound(seed, ratio):
    matrix = lsth.GOE().matrix(200, seed)
    spectra = bound_norms_by_lanczos(
        Dense(matrix.astype(np.float32), count=2),
        ratio * np.linalg.norm(matrix, 2),
        LanczosTest(1e-4, 90, seed + 1),
    )
    assert spectra.is_below[0] == (ratio > 1)

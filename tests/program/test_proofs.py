"""Proofs of infeasibility, and the diagnoses that accompany them."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lsth_pipeline as lsth
from lsth_pipeline.amp import build_problem
from lsth_pipeline.corruption import CORRUPTION_MODELS
from lsth_pipeline.corruption.base import Proof
from lsth_pipeline.experiments.corruptions import CORRUPTIONS
from lsth_pipeline.linalg.scaling import Scaling
from lsth_pipeline.program.bases import BASES
from lsth_pipeline.program.definition import Program
from lsth_pipeline.program.proofs import check_proof, find_proof, solve_relaxation_dual

N = 400


@pytest.fixture(scope="module")
def small_prior(client):
    return lsth.estimate(n=40, client=client)


def build_program(observed, prior, budget):
    problem, model = build_problem("nnpca"), CORRUPTION_MODELS["block"]
    return Program(observed, Scaling(), prior, problem, BASES["amp"], model, budget)


@pytest.mark.parametrize(
    ("kind", "parameters", "proof"),
    [("noise", {"loudness": 1e200}, "too_many_rows"), ("signed", {"norm": 3}, "stretched_vectors")],
)
def test_larger_block_is_proved_infeasible_with_sufficient_epsilon(
    prior, kind, parameters, proof, tmp_path
):
    observed, rows = lsth.corrupt(lsth.GOE().matrix(N, 0), kind, rows=60, **parameters)
    result = lsth.solve(observed, prior, epsilon=0.02)
    assert (result.status, result.proof.kind) == ("infeasible", proof)
    assert "exceeds the budget" in result.diagnosis and result.violated
    assert np.linalg.norm(result.v) == pytest.approx(1) and len(result.corrupted) <= 8
    result.save(tmp_path / "result.zarr")
    assert lsth.verify(observed, tmp_path / "result.zarr").ok
    assert not lsth.verify(observed, replace(result, epsilon=0.2)).ok
    assert 0.15 <= result.suggested_epsilon < 0.165
    assert lsth.solve(observed, prior, epsilon=result.suggested_epsilon).status == "repaired"
    automatic = lsth.solve(observed, prior, epsilon="auto")
    assert automatic.status == "repaired" and 0.15 <= automatic.epsilon < 0.165
    assert set(rows) <= set(automatic.corrupted) and lsth.verify(observed, automatic).ok


def test_automatic_epsilon_finds_no_block_in_clean_matrix(prior):
    result = lsth.solve(lsth.GOE().matrix(N, 0), prior, epsilon="auto")
    assert (result.status, result.epsilon) == ("consistent", 0)


def test_high_energy_row_is_proved_infeasible(prior):
    observed = lsth.GOE().matrix(N, 0)
    observed[0] = observed[:, 0] = 1.5 * np.sign(observed[0]) / np.sqrt(N)
    result = lsth.solve(observed, prior, epsilon=0.05, corruption="block")
    assert (result.status, result.proof.kind) == ("infeasible", "loud_row")


def test_uncertified_result_does_not_verify(prior):
    """Rows that sum to zero violate a lower bound, for which there is no simple proof."""
    clean = lsth.GOE().matrix(N, 0)
    observed = clean - np.add.outer(clean.mean(axis=0), clean.mean(axis=0)) + clean.mean()
    result = lsth.solve(observed, prior, epsilon=0.05)
    assert result.status == "uncertified" and "does not fit" in result.diagnosis
    assert "tree_gram" in [constraint.family for constraint in result.violated]
    assert not lsth.verify(observed, result).ok


@pytest.mark.parametrize(("kind", "rows", "norm"), [("signed", 18, 2.6), ("constant", 38, 3.5)])
def test_relaxation_dual_is_checked_without_solver(small_prior, kind, rows, norm):
    clean = lsth.GOE().matrix(40, 1)
    observed = lsth.corrupt(clean, kind, rows=rows, norm=norm).matrix
    proof = solve_relaxation_dual(build_program(observed, small_prior, 2), "scs")
    assert "relaxation" in check_proof(build_program(observed, small_prior, 2), proof)
    assert check_proof(build_program(observed, small_prior, rows), proof) is None
    assert check_proof(build_program(clean, small_prior, 2), proof) is None


@settings(max_examples=10)
@given(st.sampled_from(sorted(CORRUPTIONS)), st.integers(1, 8), st.integers(0, 20))
def test_matrix_within_budget_has_no_proof(small_prior, kind, rows, seed):
    clean = lsth.GOE().matrix(40, seed)
    if lsth.solve(clean, small_prior, epsilon=0).status == "consistent":
        observed = lsth.corrupt(clean, kind, rows=rows, seed=seed).matrix
        assert find_proof(build_program(observed, small_prior, rows), "scs") is None


@given(st.integers(0, 999), st.sampled_from([0, 0.01, 1]))
def test_no_multipliers_prove_feasible_program_infeasible(small_prior, seed, noise):
    """The test matrix points at the block, as a true proof's would."""
    rng = np.random.default_rng(seed)
    observed, rows = lsth.corrupt(
        lsth.GOE().matrix(40, 1), "constant", rows=6, norm=rng.uniform(2, 9)
    )
    shapes = {"test": (40, 40), "moments": (41, 41), "below": (40, 40), "total": 1, "count": 1}
    shapes |= dict.fromkeys(["energy", "sums", "peaks", "row_count", "binary"], 40)
    witness = {name: noise * rng.standard_normal(shape) for name, shape in shapes.items()}
    witness["test"][np.ix_(rows, rows)] += 10
    program = build_program(observed, small_prior, 6)
    assert check_proof(program, Proof("relaxation_dual", witness)) is None
    assert check_proof(program, Proof("stretched_vectors", {"vectors": witness["test"]})) is None


def test_witness_cannot_exploit_underflow_or_broadcasting(small_prior):
    program = build_program(lsth.GOE().matrix(40, 1), small_prior, 2)
    for size in np.geomspace(1e-163, 1e-161, 20):
        vectors = np.full((1, 40), size)
        assert check_proof(program, Proof("stretched_vectors", {"vectors": vectors})) is None
    column = np.random.default_rng(0).standard_normal((40, 1))
    assert check_proof(program, Proof("stretched_vectors", {"vectors": column})) is None
    largest = np.square(program.observed).max()
    shapes = {"test": (40, 40), "moments": (41, 41), "below": (40, 40), "total": 1}
    witness = {
        name: np.zeros(shapes.get(name, 40)) for name in [*shapes, "sums", "peaks", "binary"]
    }
    witness |= {"energy": np.ones(1), "row_count": np.full(40, largest), "count": [2 * largest]}
    assert check_proof(program, Proof("relaxation_dual", witness)) is None


def test_feasible_point_is_uncertified_if_block_exceeds_budget(prior):
    observed, _ = lsth.corrupt(lsth.GOE().matrix(N, 0), "signed", rows=30, norm=1.4)
    result = lsth.solve(observed, prior, epsilon=0.05)
    assert result.status == "uncertified" and "exceeds the budget" in result.diagnosis
    assert 0.07 <= result.suggested_epsilon <= 0.085


def test_other_distribution_is_diagnosed(prior):
    upper = np.triu(np.random.default_rng(0).laplace(size=(N, N)), 1) / np.sqrt(2 * N)
    result = lsth.solve(upper + upper.T, prior, epsilon=0.1)
    assert "heavier tails" in result.diagnosis and not result.status.is_certified


def test_largest_block_is_not_mistaken_for_whole_rows(prior):
    observed, rows = lsth.corrupt(lsth.GOE().matrix(400, 0), "noise", epsilon=0.49, loudness=100)
    result = lsth.solve(observed, prior, epsilon="auto")
    assert result.corruption == "block" and np.array_equal(result.corrupted, rows)

"""Rows that were chosen from X: their detection, and the recovery of their block's mean."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

import lsth_pipeline as lsth
from lsth_pipeline.amp import build_problem
from lsth_pipeline.experiments.baselines import compute_loss
from lsth_pipeline.options import SolveOptions
from lsth_pipeline.program.atoms import Atoms
from lsth_pipeline.program.evaluation import evaluate_atoms
from lsth_pipeline.program.master import find_feasible_point
from lsth_pipeline.program.selection import compute_selection_log_ratio
from lsth_pipeline.solver import define_program

N, SIZE = 400, 30
EPSILON = SIZE / N


def corrupt_largest_coordinates(seed, stride=1):
    clean = lsth.GOE().matrix(N, seed)
    reference = lsth.run_amp(clean)
    rows = np.argsort(-reference)[: stride * SIZE : stride]
    return clean, reference, *lsth.corrupt(clean, "constant", rows=rows)


def evaluate_blocks(prior, observed, rows, blocks, **attributes):
    scaling = lsth.solve(observed, prior, epsilon=EPSILON).scaling
    program = define_program(
        observed, scaling, prior, build_problem("nnpca"), SolveOptions(EPSILON)
    )
    atoms = Atoms(rows, np.ones((len(blocks), len(rows)), bool), blocks, **attributes)
    return evaluate_atoms(program, atoms, prove_norm=False)


def test_selection_ratio_has_mean_at_most_one_over_all_row_sets():
    n, size = 9, 3
    scores = np.random.default_rng(0).standard_normal(n)
    ratios = [
        np.exp(compute_selection_log_ratio(scores, np.array(rows)))
        for rows in combinations(range(n), size)
    ]
    # The alternative wastes the pairs (m, a) that no set of rows can have.
    possible_count = sum(a <= m <= n - size + a for m in range(1, n + 1) for a in range(size + 1))
    assert np.mean(ratios) == pytest.approx(possible_count / (n * (size + 1)))


def test_consecutive_rows_with_tied_scores_are_not_evidence():
    assert compute_selection_log_ratio(np.zeros(N), np.arange(SIZE)) < 1


@pytest.mark.parametrize("has_covariance", [True, False])
def test_inexact_ranking_is_scored_if_the_prior_has_a_covariance(prior, has_covariance):
    prior = prior if has_covariance else replace(prior, covariance=None)
    _, reference, observed, _ = corrupt_largest_coordinates(0, stride=2)
    result = lsth.solve(observed, prior, epsilon=EPSILON)
    assert result.status == "repaired" and lsth.verify(observed, result).ok
    assert result.atoms.has_selected_rows and result.atoms.is_scored == has_covariance
    assert compute_loss(result.v, reference) < 0.1


def test_mean_of_largest_coordinates_is_recovered(prior):
    losses = []
    for seed in range(4):
        clean, reference, observed, rows = corrupt_largest_coordinates(seed)
        result = lsth.solve(observed, prior, epsilon=EPSILON)
        assert result.status == "repaired" and lsth.verify(observed, result).ok
        assert result.atoms.has_selected_rows and not result.atoms.is_scored
        block = np.ix_(rows, rows)
        assert result.repaired(observed)[block].mean() == pytest.approx(clean[block].mean(), 0.25)
        losses.append([compute_loss(v, reference) for v in (result.v, lsth.run_amp(observed))])
    actual, plain = np.mean(losses, axis=0)
    assert actual < 0.005 < 0.2 < plain


def test_master_locates_mean_by_stored_covariance(prior):
    shifts, errors = np.linspace(-0.5, 0.5, 21), []
    for seed in range(4):
        clean, _, observed, rows = corrupt_largest_coordinates(seed)
        rows = np.sort(rows)
        blocks = clean[np.ix_(rows, rows)] + shifts[:, None, None] / SIZE
        prior_weights = np.exp(-4 * shifts) / np.exp(-4 * shifts).sum()  # a mean shift of −0.29
        evaluation = evaluate_blocks(
            prior, observed, rows, blocks, prior_weights=prior_weights, is_scored=True
        )
        errors.append(find_feasible_point(evaluation, "clarabel").weights @ shifts)
    assert np.abs(errors).mean() < 0.1


def test_master_keeps_prior_weights_unless_atoms_are_scored(prior):
    clean, rows = lsth.GOE().matrix(N, 0), np.arange(SIZE)
    blocks = lsth.GOE().resample_block(N, SIZE, 2, np.random.default_rng(0))
    prior_weights = np.array([0.7, 0.2, 0.099, 0.001])
    evaluation = evaluate_blocks(prior, clean, rows, blocks, prior_weights=prior_weights)
    weights = find_feasible_point(evaluation, "clarabel").weights
    np.testing.assert_allclose(weights, prior_weights, atol=1e-4)

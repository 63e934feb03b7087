"""The master, against the same SDP with all of Ẽ[vvᵀ] as its unknown.

Both range over the same atoms. The master keeps v to a few features and isotropic noise, so it is
a restriction: its points are points of the full SDP with the same objective, and the two optima
agree once the features span ℝⁿ. The statistics are written again here, from dense matrices.
"""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import lsth_pipeline as lsth
from lsth_pipeline.amp import build_problem
from lsth_pipeline.linalg.scaling import Scaling
from lsth_pipeline.options import SolveOptions
from lsth_pipeline.program.atoms import Atoms
from lsth_pipeline.program.evaluation import MAX_OUTPUT_DISTANCE, evaluate_atoms
from lsth_pipeline.program.master import BOUND_SHRINKAGE, DIVERGENCE_WEIGHT, solve_master
from lsth_pipeline.program.point import Point
from lsth_pipeline.solver import define_program
from lsth_pipeline.trees.forests import Forest

STEPS = 2


def build_v_statistics(layout, X, mean, second):
    n, trees = len(X), [Forest([(term, 1)])(X) for term in layout.lumber]
    forms = [X, X @ X, *map(np.diag, trees[1 : len(layout.trees)])]
    return cp.hstack([term @ mean for term in trees] + [cp.trace(M @ second) for M in forms]) / n


def build_full_sdp(prior, matrices):
    """Build the SDP with one block p·[1 Ẽvᵀ; Ẽv Ẽ[vvᵀ]] for each atom, of size n + 1."""
    n, layout = prior.spec.n, prior.spec.layout
    blocks = [cp.Variable((n + 1, n + 1), symmetric=True) for _ in matrices]
    weights = cp.hstack([M[0, 0] for M in blocks])
    constraints, statistics, distance = [cp.sum(weights) == 1], 0, 0
    for X, M in zip(matrices, blocks, strict=True):
        constraints += [M >> 0, cp.trace(M[1:, 1:]) == n * M[0, 0]]
        statistics += build_v_statistics(layout, X, M[0, 1:], M[1:, 1:])
        distance += 2 * M[0, 0] - 2 * lsth.run_amp(X, steps=STEPS) @ M[0, 1:] / n**0.5
    depends_on_v = layout.build_mask("overlap", "quadratic")
    constraints.append(
        cp.abs(statistics - prior.centre[depends_on_v])
        <= BOUND_SHRINKAGE * prior.slack[depends_on_v]
    )
    constraints.append(distance <= BOUND_SHRINKAGE * MAX_OUTPUT_DISTANCE)
    objective = cp.Minimize(distance + DIVERGENCE_WEIGHT * cp.sum_squares(weights))
    return cp.Problem(objective, constraints), blocks


def lift_blocks(point):
    """Yield the master's blocks in the full coordinates."""
    for features, M, noise in zip(point.forms.features, point.moments, point.noise, strict=True):
        frame = np.zeros((len(M), features.shape[1] + 1))
        frame[0, 0], frame[1:, 1:] = 1, features
        full = frame.T @ M @ frame + noise * np.diag([0] + [1] * features.shape[1])
        yield (full + full.T) / 2


@pytest.mark.parametrize(("n", "degree", "features_span"), [(7, 3, True), (20, 2, False)])
def test_master_is_full_sdp_restricted_to_features(client, n, degree, features_span):
    prior = lsth.estimate(
        n=n, steps=STEPS, degree=degree, samples=400, alpha=0.05, client=client, progress=False
    )
    Y, rows = lsth.GOE().matrix(n, 3), np.array([1, 4])
    patches = lsth.GOE().resample_block(n, 2, 1, np.random.default_rng(0))
    matrices = np.array([Y, Y])
    matrices[:, rows[:, None], rows] = patches

    # Require a lower vᵀXv than AMP has on either atom, so that v must deviate from AMP's output.
    outputs = [lsth.run_amp(X, steps=STEPS) for X in matrices]
    upper_bound = min(v @ X @ v for v, X in zip(outputs, matrices, strict=True)) - 0.15
    centre, index = prior.centre.copy(), prior.spec.layout["quadratic"].start
    centre[index] = upper_bound - prior.slack[index]
    prior = replace(prior, centre=centre)

    program = define_program(Y, Scaling(), prior, build_problem("nnpca"), SolveOptions(2.5 / n))
    evaluation = evaluate_atoms(
        program, Atoms(rows, np.ones((2, 2), bool), patches), prove_norm=True
    )
    point = Point(evaluation, solve_master(evaluation, evaluation.tree_forms, "clarabel"))
    assert point.is_feasible
    assert point.distance > 1e-3
    value = point.distance + DIVERGENCE_WEIGHT * point.weights @ point.weights

    full, blocks = build_full_sdp(prior, matrices)
    for block, matrix in zip(blocks, lift_blocks(point), strict=True):
        block.value = matrix
    assert max(np.max(constraint.violation()) for constraint in full.constraints) < 1e-5
    assert full.objective.value == pytest.approx(value, abs=1e-8)
    lifted_v = np.linalg.eigh(sum(block.value[1:, 1:] for block in blocks))[1][:, -1]
    assert abs(lifted_v @ point.top_eigenpair[1]) == pytest.approx(1)

    optimum = full.solve(solver=cp.CLARABEL)
    assert optimum == pytest.approx(value, abs=1e-5) if features_span else optimum < value - 1e-5
    best = np.linalg.eigh(sum(block.value[1:, 1:] for block in blocks))[1][:, -1]
    assert (best @ lifted_v) ** 2 > (0.9999 if features_span else 0.98)

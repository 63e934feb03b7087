"""The master SDP: the atoms' weights and v's moments, under the stored statistics."""

from typing import NamedTuple

import cvxpy as cp
import numpy as np

from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.program.evaluation import MAX_OUTPUT_DISTANCE, Evaluation, LinearForms
from lsth_pipeline.program.point import Point
from lsth_pipeline.sos.backends import Outcome, choose_backend, solve_sdp

BOUND_SHRINKAGE = 0.999  # the solver targets the interior, so that its rounding stays feasible
DIVERGENCE_WEIGHT = 0.1  # of the weights' terms in the objective, against the distance from AMP
# A scored atom's weight is its prior weight times (t − SCORE_WEIGHT·d²)₊, for a normalising t. This
# value matches `expected_loss` to the true loss in benchmarks/weights.py.
SCORE_WEIGHT = 1.0
MAX_SCORE = 1000  # relative to the best atom; a larger d² would only harm the conditioning
MAX_MATRIX_CONSTRAINTS = 1000  # the most violated ones; the verifier checks the others
NEGLIGIBLE_DISTANCE = 1e-5  # from AMP's output; below it, more features cannot improve the point


class Master(NamedTuple):
    """The master SDP in CVXPY.

    Attributes:
        problem: The unsolved problem.
        blocks: Each atom's M_a, in orthonormal coordinates.
        frames: The maps from those coordinates to the features'.
    """

    problem: cp.Problem
    blocks: dict[int, cp.Variable]
    frames: Array


def find_feasible_point(evaluation: Evaluation, backend: str) -> Point | None:
    """Solve the master, and check its solution independently of the solver.

    AMP's output is v's only feature at first. The trees are added if v must deviate from it.

    Returns:
        A feasible point, or None if none was found.
    """
    admissible = np.flatnonzero(evaluation.is_admissible)
    if not len(admissible):
        return None
    deviations = select_violated_deviations(evaluation, admissible)
    if ((deviations > 1).all(axis=1) | (deviations < -1).all(axis=1)).any():
        return None  # every atom violates one bound on the same side
    feasible_point = None
    for use_trees in (False, True):
        forms = evaluation.tree_forms if use_trees else evaluation.output_forms
        chosen_backend = choose_backend(backend, forms.noise.shape[1])
        moments = solve_master(evaluation, forms, chosen_backend)
        if moments is None or not (point := Point(evaluation, moments, chosen_backend)).is_feasible:
            continue
        feasible_point = point
        if point.distance < NEGLIGIBLE_DISTANCE:
            break
    return feasible_point


def solve_master(evaluation: Evaluation, forms: LinearForms, backend: str) -> Array | None:
    """Return every atom's M_a, projected to remove the solver's rounding; None if unsolved."""
    master = build_master(evaluation, forms, np.flatnonzero(evaluation.is_admissible))
    if solve_sdp(master.problem, backend) is not Outcome.SOLVED:
        return None
    moments = np.zeros_like(forms.noise)
    for atom, block in master.blocks.items():
        values, vectors = np.linalg.eigh(np.asarray(block.value))
        factor = master.frames[atom] @ vectors * np.sqrt(values.clip(0))
        weight = factor[0] @ factor[0]
        feature_energy = weight - np.vdot(forms.noise[atom], factor @ factor.T)
        if feature_energy > weight:
            factor[1:] *= np.sqrt(weight / feature_energy)
        moments[atom] = factor @ factor.T
    return moments / moments[:, 0, 0].sum()


def build_master(evaluation: Evaluation, forms: LinearForms, atoms: Array) -> Master:
    """Build the master over the N `atoms`, within every stored interval.

    It minimises Ẽ‖v − AMP's output‖²/n + (Σp²/π + 2Σp·d²)/(10N) for the weights p. The first sum
    is their χ² divergence from the prior weights π, and d is an atom's Mahalanobis distance from
    the stored means, or 0 unless the atoms are scored.
    """
    prior, is_constrained = evaluation.program.prior, evaluation.program.is_constrained
    frames = _compute_orthonormal_frames(forms)
    size = frames.shape[2]
    blocks = {int(a): cp.Variable((size, size), PSD=True, name=f"moments_{a}") for a in atoms}
    moments = cp.hstack([cp.vec(block, order="C") for block in blocks.values()])
    weights = moments[:: size**2]

    def flatten_forms(matrices: Array) -> Array:
        """Convert forms of shape (atoms, count, ·, ·) to `count` rows that multiply `moments`."""
        transformed = frames[atoms, None].mT @ matrices[atoms] @ frames[atoms, None]
        return transformed.swapaxes(0, 1).reshape(matrices.shape[1], -1)

    is_v_statistic = is_constrained & evaluation.depends_on_v
    v_forms = flatten_forms(forms.statistics[:, is_constrained[evaluation.depends_on_v]])
    centre, slack = prior.relaxed_interval
    v_deviations = v_forms / slack[is_v_statistic, None]
    v_deviations[:, :: size**2] -= (centre / slack)[is_v_statistic, None]
    noise = flatten_forms(forms.noise[:, None]) * np.eye(len(atoms)).repeat(size**2, axis=1)
    distance = flatten_forms(forms.distance[:, None])[0] @ moments
    constraints = [
        cp.sum(weights) == 1,
        noise @ moments >= 0,
        distance <= BOUND_SHRINKAGE * MAX_OUTPUT_DISTANCE,
        cp.abs(v_deviations @ moments) <= BOUND_SHRINKAGE,
    ]
    matrix_deviations = select_violated_deviations(evaluation, atoms)
    if len(matrix_deviations):
        constraints.append(cp.abs(matrix_deviations @ weights) <= BOUND_SHRINKAGE)
    # A direction outside the span of the features has no cost, so it is penalised to stay bounded.
    is_unspanned = np.einsum("aj,jk->ajk", ~frames[atoms].any(axis=1), np.eye(size)).ravel()
    prior_weights = evaluation.atoms.get_prior_weights()[atoms]
    divergence = cp.sum_squares(cp.multiply(np.sqrt(prior_weights.sum() / prior_weights), weights))
    if evaluation.atoms.is_scored:
        scores = evaluation.compute_mahalanobis_scores()[atoms]
        divergence += 2 * SCORE_WEIGHT * (scores - scores.min()).clip(max=MAX_SCORE) @ weights
    objective = (
        distance
        + DIVERGENCE_WEIGHT / len(atoms) * divergence
        + is_unspanned.astype(float) @ moments
    )
    return Master(cp.Problem(cp.Minimize(objective), constraints), blocks, frames)


def select_violated_deviations(evaluation: Evaluation, atoms: Array) -> Array:
    """Return (statistic − centre)/slack by atom, for the statistics of X̂ that any atom violates."""
    prior = evaluation.program.prior
    is_selected = (
        evaluation.program.is_constrained
        & ~evaluation.depends_on_v
        & ~prior.spec.layout.is_upper_bound
    )
    centre, slack = prior.relaxed_interval
    deviations = ((evaluation.statistics[atoms] - centre) / slack)[:, is_selected].T
    max_deviations = np.abs(deviations).max(axis=1)
    count = min(MAX_MATRIX_CONSTRAINTS, np.count_nonzero(max_deviations > 1))
    return deviations[np.argsort(-max_deviations)[:count]]


def _compute_orthonormal_frames(forms: LinearForms) -> Array:
    """Orthonormalise the features: trees are nearly dependent, and exactly so at small n."""
    gram = -forms.noise[:, 1:, 1:]
    norms = np.sqrt(np.einsum("aii->ai", gram)).clip(1e-30)
    values, vectors = np.linalg.eigh(gram / norms[:, :, None] / norms[:, None, :])
    frames = np.zeros_like(forms.noise)
    frames[:, 0, 0] = 1
    frames[:, 1:, 1:] = vectors / np.sqrt(np.where(values > 1e-6, values, np.inf))[:, None]
    frames[:, 1:] /= norms[:, :, None]
    return frames

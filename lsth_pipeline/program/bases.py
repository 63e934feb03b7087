"""The bases: how the output that v follows is computed on an atom, and what is then constrained."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lsth_pipeline.amp import Problem
from lsth_pipeline.amp.iteration import AMPRun, run_iteration, run_problem
from lsth_pipeline.amp.polynomial_approximation import approximate_denoiser
from lsth_pipeline.linalg.operators import Array, Operator
from lsth_pipeline.prior.calibration import BasePrior
from lsth_pipeline.prior.spec import Spec
from lsth_pipeline.prior.statistics import OutputFunction
from lsth_pipeline.trees.lumber import compute_trunk_products, get_lumber_indices


class Basis(NamedTuple):
    """One value of the option `basis`.

    Attributes:
        build_output_function: Returns the function that computes the output on each atom.
        is_complete: Whether that output approximates all of v, and not only a projection.
        unconstrained_families: The families of statistics that the program then omits.
        require_supported: Raises `InputError` for a problem and spec that the basis cannot serve.
    """

    build_output_function: Callable[[Problem, BasePrior], OutputFunction]
    is_complete: bool = True
    unconstrained_families: tuple[str, ...] = ()
    require_supported: Callable[[Problem, Spec], object] = lambda problem, spec: None


def build_amp_function(problem: Problem, prior: BasePrior) -> OutputFunction:
    """Return the function that runs the problem's own AMP."""
    spec = prior.spec
    return lambda operator, _: run_problem(operator, problem, spec.steps, spec.sqrt_aspect_ratio)


def build_polynomial_function(problem: Problem, prior: BasePrior) -> OutputFunction:
    """Return the function that runs AMP with polynomial denoisers (Appendix B)."""
    spec = prior.spec
    denoiser = approximate_denoiser(problem, spec.steps)
    return lambda operator, _: run_iteration(operator, denoiser, spec.steps, spec.sqrt_aspect_ratio)


def build_forest_function(problem: Problem, prior: BasePrior) -> OutputFunction:
    """Return the function Σ c_L·L(X̂), which uses the stored statistics and calls no denoiser."""
    coefficients, degree = fit_regression_forest(prior)[0], prior.spec.degree

    def evaluate_forest(operator: Operator, trees: Array) -> AMPRun:
        lumber_weights = coefficients * compute_trunk_products(trees.mean(axis=2), degree)
        tree_weights = lumber_weights @ np.eye(trees.shape[1])[get_lumber_indices(degree)[0]]
        forest = (tree_weights[:, None] @ trees)[:, 0]
        rms = np.sqrt(np.mean(forest**2, axis=1, keepdims=True))
        return AMPRun([], forest / rms.clip(1))

    return evaluate_forest


def fit_regression_forest(prior: BasePrior) -> tuple[Array, float]:
    """Fit the forest that is nearest to v under the prior: the P of Lemma 4.11.

    G = E⟨L, L′⟩/n and b = E⟨L, v⟩/n are stored statistics.

    Returns:
        The coefficients c = G⁻¹b, and the fraction bᵀc of ‖v‖² that the forest explains.
    """
    layout = prior.spec.layout
    gram, overlaps = prior.mean[layout.lumber_pair_indices], prior.mean[layout["overlap"]]
    norms = np.sqrt(np.diag(gram)).clip(1e-30)
    inverse = np.linalg.pinv(gram / np.outer(norms, norms), rcond=1e-8, hermitian=True)
    coefficients = inverse @ (overlaps / norms) / norms
    return coefficients, float(np.clip(overlaps @ coefficients, 0, 1))


BASES = {
    "amp": Basis(build_amp_function),
    # The stored moments are those of the iterates that this basis only approximates.
    "polynomial": Basis(
        build_polynomial_function,
        unconstrained_families=("iterate_moment",),
        require_supported=lambda problem, spec: approximate_denoiser(problem, spec.steps),
    ),
    # The program (6), as the paper writes it, has neither of these families.
    "trees": Basis(
        build_forest_function,
        is_complete=False,
        unconstrained_families=("iterate_moment", "quadratic"),
    ),
}

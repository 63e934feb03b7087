"""Plain AMP, which is not robust to corruption."""

from typing import Any

from lsth_pipeline import limits
from lsth_pipeline.amp import Problem
from lsth_pipeline.amp.iteration import run_components
from lsth_pipeline.api.reloading import load_observed_matrix
from lsth_pipeline.api.resolution import EnsembleLike, resolve_ensemble, resolve_problem
from lsth_pipeline.errors import InputError
from lsth_pipeline.files.read_options import build_read_options
from lsth_pipeline.limits import require_count
from lsth_pipeline.linalg.operators import Array, normalize_vectors
from lsth_pipeline.linalg.sparse import build_operator
from lsth_pipeline.options import DEFAULT_PROBLEM


def run_amp(
    X: Any,
    problem: str | Problem = DEFAULT_PROBLEM,
    steps: int | None = None,
    *,
    ensemble: EnsembleLike = "goe",
    **read_options: Any,
) -> Array:
    """Run plain AMP on X, without standardising or repairing it.

    Args:
        X: A symmetric matrix whose entries have variance 1/n, or the path or URL of its file.
        problem: A name such as "sk", or a custom problem.
        steps: The number of iterations. The default is set by the problem.
        ensemble: The ensemble of X. Only a Gram matrix needs it, as "wishart=FEATURES", because
            its Onsager term differs.
        **read_options: The [reading options](input.md#reading-options) for X.

    Returns:
        AMP's output, as a unit vector of length n. With several components, it has shape
        (n, n_components), and each column has unit norm.

    Raises:
        InputError: If an argument is invalid, or the output is the zero vector.
    """
    problem = resolve_problem(problem)
    steps = require_count(
        "steps", problem.default_steps if steps is None else steps, 1, limits.MAX_STEPS
    )
    observed = load_observed_matrix(X, build_read_options(read_options))
    observed.require_no_model()
    operator = build_operator(observed.values)
    sqrt_aspect_ratio = resolve_ensemble(ensemble).get_sqrt_aspect_ratio(operator.n)
    output = run_components(operator, problem, steps, sqrt_aspect_ratio).output[0]
    if not output.any(axis=-1).all():
        raise InputError(
            f"AMP's output is the zero vector at steps={steps}, so it has no direction"
        )
    return normalize_vectors(output).T

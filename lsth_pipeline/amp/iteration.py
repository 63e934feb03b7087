"""The AMP iteration of Definition 3.2."""

from typing import NamedTuple

import numpy as np

from lsth_pipeline.amp.problem import Denoiser, Problem
from lsth_pipeline.amp.start import Start, compute_start
from lsth_pipeline.errors import DivergenceError
from lsth_pipeline.linalg.operators import Array, Operator, normalize_vectors


class AMPRun(NamedTuple):
    """The iterates and the output of AMP on a batch of matrices."""

    iterates: list[Array]  # x⁰, …, x^steps, each of shape (count, n) or (count, components, n)
    output: Array  # AMP's output, of the same shape, with each vector scaled to norm √n


def run_problem(
    operator: Operator, problem: Problem, steps: int, sqrt_aspect_ratio: float = 0.0
) -> AMPRun:
    """Run `run_components`, and return the first component, which the statistics measure."""
    run = run_components(operator, problem, steps, sqrt_aspect_ratio)
    if problem.n_components == 1:
        return run
    return AMPRun([iterate[:, 0] for iterate in run.iterates], run.output[:, 0])


def run_components(
    operator: Operator, problem: Problem, steps: int, sqrt_aspect_ratio: float = 0.0
) -> AMPRun:
    """Run `run_iteration` with the start and the denoiser of `problem`."""
    start = compute_start(operator, problem, sqrt_aspect_ratio)
    denoiser = problem.under_skew(sqrt_aspect_ratio).denoiser(steps)
    return run_iteration(operator, denoiser, steps, sqrt_aspect_ratio, start)


def run_iteration(
    operator: Operator,
    denoiser: Denoiser,
    steps: int,
    sqrt_aspect_ratio: float = 0.0,
    start: Start | None = None,
) -> AMPRun:
    """Iterate xᵗ⁺¹ = X fᵗ(xᵗ, …, x⁰) − Σ_{j=0…t} b_{t,j} hʲ⁻¹.

    For a Wigner matrix hᵗ = fᵗ. A Gram matrix with a = √(n/p) has free cumulants 1, a, a², …, and
    its Onsager terms of every order sum to hᵗ = fᵗ + a·Σ_j b_{t,j} hʲ⁻¹. With several components,
    each b_{t,j} is a matrix.

    Args:
        operator: A batch of matrices X, which are iterated independently.
        denoiser: The functions fᵗ. A stateful denoiser must be unused.
        steps: The number of products of X with each component.
        sqrt_aspect_ratio: a, or 0 for a Wigner matrix.
        start: x⁰ and h⁻¹. The default is x⁰ = 1 and h⁻¹ = 0.

    Raises:
        DivergenceError: An iterate overflowed or became NaN.
    """
    start = start or Start(np.ones((operator.count, operator.n), operator.dtype))
    iterates = [_require_finite(start.iterate, 0)]
    memory = {} if start.memory is None else {-1: start.memory}  # hᵗ by step
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        for step in range(1, steps + 1):
            values, onsager = denoiser.denoise(iterates)
            h = _require_finite(values.astype(operator.dtype, copy=False), step)
            block = h.reshape(operator.count, -1, operator.n)
            next_iterate = operator.multiply(block).reshape(h.shape)
            for j, coefficient in onsager.items():
                if j - 1 in memory:
                    apply = np.multiply if h.ndim == 2 else np.matmul
                    onsager_term = apply(coefficient, memory[j - 1])
                    next_iterate -= onsager_term
                    if sqrt_aspect_ratio:
                        h = h + sqrt_aspect_ratio * onsager_term
            memory[step - 1] = h
            iterates.append(_require_finite(next_iterate, step))
        output = _require_finite(
            denoiser.output(iterates).astype(operator.dtype, copy=False), steps
        )
    return AMPRun(iterates, normalize_vectors(output, operator.n**0.5))


def _require_finite(vectors: Array, step: int) -> Array:
    """Return `vectors`, or raise `DivergenceError` if a squared norm is not finite."""
    if not np.isfinite(np.vecdot(vectors, vectors)).all():
        raise DivergenceError(
            f"AMP diverged at step {step}: an iterate overflowed or became NaN. "
            "Take fewer steps, or rescale the denoiser or the matrix"
        )
    return vectors

"""AMP's start x⁰: a vector that does not depend on X, or the top eigenvectors of X."""

from typing import NamedTuple

import numpy as np

from lsth_pipeline.amp.problem import Problem
from lsth_pipeline.ensembles.spiked.ensemble import compute_spike_strength
from lsth_pipeline.ensembles.spiked.signals import Signal
from lsth_pipeline.errors import InputError
from lsth_pipeline.linalg.lanczos import compute_top_ritz_pairs, count_edge_steps
from lsth_pipeline.linalg.operators import Array, Operator

# An outlier's eigenvector has an error of about √n·θ^(−steps), which is 1% at n = 10⁶ and θ = 1.1.
# A matrix-free sample costs n·steps², so the count does not grow further with n.
MAX_LANCZOS_STEPS = 120
STEPS_PER_EXTRA_COMPONENT = 16  # to separate eigenvalues that differ only by their fluctuations
LANCZOS_SEED = 0x1A2C_205  # an unusual seed, so that the start is independent of a user's matrix
# The weights of x and x³ − 3x in x + x³, whose mean is positive for a signal that is non-negative
# or skewed to the right.
DEFAULT_ODD_WEIGHTS = 4.0, 1.0


class Start(NamedTuple):
    """The state before AMP's first step, with one row for each matrix.

    Attributes:
        iterate: x⁰.
        memory: h⁻¹, which the first Onsager term multiplies; None if x⁰ does not depend on X.
    """

    iterate: Array
    memory: Array | None = None


def get_iterate_shape(problem: Problem, n: int) -> tuple[int, ...]:
    """Return the shape of one matrix's iterate. A single component has no axis of its own."""
    return (n,) if problem.n_components == 1 else (problem.n_components, n)


def count_start_products(problem: Problem, n: int) -> int:
    """Count the vectors that `compute_start` multiplies by an n×n matrix."""
    if not problem.has_spectral_start:
        return 0
    steps = min(2 * count_edge_steps(n), MAX_LANCZOS_STEPS)
    return min(n, steps + STEPS_PER_EXTRA_COMPONENT * (problem.n_components - 1))


def compute_start(operator: Operator, problem: Problem, sqrt_aspect_ratio: float) -> Start:
    """Compute the start of `problem` on each matrix of `operator`.

    An eigenvector x⁰ of eigenvalue θ + a + 1/θ is the fixed point of AMP with the linear denoiser
    x/(θ + a), where h = x⁰/θ. A spectral start continues that run, so h⁻¹ = x⁰/θ.

    Raises:
        InputError: The matrix has no more rows than `problem` has components.
    """
    count, n = operator.count, operator.n
    if problem.n_components >= max(n, 2):
        raise InputError(f"n_components must be less than n = {n}; got {problem.n_components}")
    shape = count, *get_iterate_shape(problem, n)
    if not problem.has_spectral_start:
        start = problem.build_start(n).astype(operator.dtype)
        return Start(np.tile(start, (count, 1)).reshape(shape))
    # NumPy never changes this generator's stream.
    probe = np.random.RandomState(LANCZOS_SEED).standard_normal(n)
    with np.errstate(over="ignore", invalid="ignore"):
        eigenvalues, eigenvectors = compute_top_ritz_pairs(
            operator,
            np.tile(probe, (count, 1)),
            count_start_products(problem, n),
            problem.n_components,
        )
        iterate = orient_vectors(eigenvectors * n**0.5, problem.signal)
        strengths = compute_spike_strength(eigenvalues, sqrt_aspect_ratio).astype(operator.dtype)
        return Start(iterate.reshape(shape), (iterate / strengths[..., None]).reshape(shape))


def orient_vectors(vectors: Array, signal: Signal | None) -> Array:
    """Sign each vector, of norm √n, so that its odd moments agree with those of `signal`.

    If x = ρs + N(0, 1 − ρ²), then E He_j(x) = ρʲ·E He_j(s) for each Hermite polynomial He_j, so the
    statistic below has the sign of ρ. A symmetric signal has no preferred sign, but the repairs of
    one matrix should still select the same one.
    """
    first_weight, third_weight = DEFAULT_ODD_WEIGHTS
    if signal is not None:
        weights, means, stds = signal.components
        moments = np.array([means, means * (means**2 + 3 * stds**2 - 3)]) @ weights
        if not np.allclose(moments, 0):
            first_weight, third_weight = moments
    statistics = np.vecdot(vectors, first_weight + third_weight * (vectors**2 - 3))
    return np.where(statistics[..., None] < 0, -vectors, vectors)

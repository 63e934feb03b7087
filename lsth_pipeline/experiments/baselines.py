"""Baseline methods, and the loss by which all methods are compared."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from lsth_pipeline.amp.iteration import run_components, run_iteration
from lsth_pipeline.amp.problem import Denoised, Denoiser, Problem
from lsth_pipeline.amp.start import compute_start
from lsth_pipeline.linalg.operators import Array, Dense, multiply_vectors


def compute_loss(estimate: Array, reference: Array) -> float:
    """Return 1 − cos² of the angle between `estimate` and `reference`, or 1 if either is 0."""
    squared_norms = (estimate @ estimate) * (reference @ reference)
    return float(1 - (estimate @ reference) ** 2 / squared_norms) if squared_norms else 1.0


def clean_spectrum(
    observed: Array, seed: int = 0, *, bulk_edge: float = 2, spike_count: int = 0
) -> Array:
    """Return a copy of `observed` with rows and columns zeroed until its spectrum is a clean one's.

    An eigenvalue is outlying if its magnitude exceeds `bulk_edge` + 4n^(−2/3). While more than
    `spike_count` are, one row is sampled with probability equal to its squared entry in the most
    localised of the extreme eigenvectors. At most n/2 rows are zeroed.

    The method follows Ivkov and Schramm's "Fast, robust approximate message passing". The constants
    and the exemption of the spikes are this project's.
    """
    n, rng = len(observed), np.random.default_rng(seed)
    cleaned = observed.copy()
    operator = LinearOperator(
        (n, n), lambda u: multiply_vectors(Dense(cleaned), u.reshape(1, n)), dtype=float
    )
    pair_count, start = spike_count + 1, rng.standard_normal(n)
    for _ in range(n // 2):
        eigenvalues, eigenvectors = eigsh(
            operator, pair_count, v0=start, tol=1e-3, ncv=min(n, 8 * pair_count)
        )
        if np.abs(eigenvalues).min() <= bulk_edge + 4 * n ** (-2 / 3):
            break
        localized = eigenvectors[:, (eigenvectors**4).sum(axis=0).argmax()]
        row, start = rng.choice(n, p=localized**2), eigenvectors.sum(axis=1)
        cleaned[row] = cleaned[:, row] = start[row] = 0
    return cleaned


def run_from_spectral_start(
    matrix: Array, problem: Problem, steps: int, sqrt_aspect_ratio: float
) -> Array:
    """Return the output of the AMP of `problem`, started from the top eigenvectors of `matrix`."""
    operator = Dense(matrix)
    if problem.has_spectral_start:
        return run_components(operator, problem, steps, sqrt_aspect_ratio).output[0]
    spectral_problem = copy(problem)
    spectral_problem.has_spectral_start = True
    start = compute_start(operator, spectral_problem, sqrt_aspect_ratio)
    denoiser = _SpectralFirstStep(
        problem.under_skew(sqrt_aspect_ratio).denoiser(steps),
        compute_start(operator, problem, sqrt_aspect_ratio).iterate,
    )
    return run_iteration(operator, denoiser, steps, sqrt_aspect_ratio, start).output[0]


@dataclass(frozen=True)
class _SpectralFirstStep:
    """Replaces f⁰ by the identity, for a `denoiser` that was written for the x⁰ `own_start`.

    The eigenvector x⁰ of a spike of strength θ then gives x¹ = θx⁰: the signal plus noise of
    variance 1, which is what the later denoisers expect.
    """

    denoiser: Denoiser
    own_start: Array

    def denoise(self, iterates: Sequence[Array]) -> Denoised:
        denoised = self.denoiser.denoise([self.own_start, *iterates[1:]])  # It may be stateful.
        if len(iterates) > 1:
            return denoised
        return Denoised(iterates[0], {0: np.eye(len(np.atleast_2d(iterates[0][0])))})

    def output(self, iterates: Sequence[Array]) -> Array:
        return self.denoiser.output([self.own_start, *iterates[1:]])

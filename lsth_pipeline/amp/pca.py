"""PCA of a spiked matrix: AMP with the Bayes denoiser of a Gaussian, ±1 or sparse signal."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit

from lsth_pipeline.amp.problem import Denoised, Denoiser, Problem
from lsth_pipeline.ensembles.spiked.signals import (
    DEFAULT_DENSITY,
    Signal,
    build_gaussian_signal,
    build_sign_signal,
    build_sparse_signal,
)
from lsth_pipeline.linalg.instance import Instance
from lsth_pipeline.linalg.lanczos import compute_ritz_pairs, count_edge_steps
from lsth_pipeline.linalg.operators import (
    Array,
    compute_inverse_rms,
    compute_mean_square,
    normalize_vectors,
)

# A smaller gain is below the error of its own estimate, and the denoiser is linear there.
MIN_GAIN = 0.05


class PCA(Problem):
    """Estimate s from θ·ssᵀ + noise. For a Gaussian s, AMP converges to the top eigenvector."""

    name = "pca"
    seeks_eigenvectors = True
    default_steps = 30  # the initial overlap n^(−½) grows by a factor θ per step
    signal: Signal = build_gaussian_signal()
    sqrt_aspect_ratio = 0.0

    def under_skew(self, skew: float) -> Self:
        adapted = copy(self)
        adapted.sqrt_aspect_ratio = skew
        return adapted

    def denoiser(self, steps: int) -> Denoiser:
        return BayesDenoiser(self)

    def compute_posterior(self, x: Array, gain: Array, variance: Array) -> tuple[Array, Array]:
        """Return E[s | x] and its derivative, where x = gain·s + N(0, variance) and E s² = 1."""
        slope = gain / (gain**2 + variance)
        return slope * x, slope

    def round(self, vectors: Array) -> Array:
        return normalize_vectors(np.where(vectors.any(axis=1, keepdims=True), vectors, 1))

    def polish(self, instance: Instance, candidates: Array, seed: int) -> Array:
        """Compute the top eigenvector, to which AMP converges slowly if the signal is weak."""
        start = super().polish(instance, candidates, seed)
        top_eigenvector = compute_ritz_pairs(
            instance.operator, start, count_edge_steps(len(start))
        )[1][-1:]
        top_eigenvector = self.round(
            np.copysign(1, top_eigenvector @ start) * top_eigenvector.astype(float)
        )
        # Lanczos can duplicate a large outlier eigenvalue and degrade an exact start, so keep both.
        return super().polish(instance, np.vstack([top_eigenvector, start]), seed)


class SignPCA(PCA):
    """PCA for a signal with entries ±1: two groups of about equal size."""

    name = "pca-signs"
    seeks_eigenvectors = False
    signal = build_sign_signal()
    polish = Problem.polish

    def compute_posterior(self, x: Array, gain: Array, variance: Array) -> tuple[Array, Array]:
        mean = np.tanh(gain / variance * x)
        return mean, gain / variance * (1 - mean**2)

    def round(self, vectors: Array) -> Array:
        return normalize_vectors(np.where(vectors < 0, -1.0, 1.0))


class SparsePCA(PCA):
    """PCA for a signal that is Gaussian on a fraction `density` of the rows, and 0 elsewhere."""

    name = "pca-sparse"
    seeks_eigenvectors = False
    polish = Problem.polish

    def __init__(self, density: float = DEFAULT_DENSITY) -> None:
        self.signal, self.density = build_sparse_signal(density), float(density)

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "density": self.density}

    def compute_posterior(self, x: Array, gain: Array, variance: Array) -> tuple[Array, Array]:
        active_variance = gain**2 / self.density + variance
        precision_term = (1 / variance - 1 / active_variance) * x**2
        active_probability = expit(
            (precision_term + np.log(variance / active_variance)) / 2 + float(logit(self.density))
        )
        shrinkage = active_probability * (gain / self.density / active_variance)
        return shrinkage * x, shrinkage * (1 + (1 - active_probability) * precision_term)

    def round(self, vectors: Array) -> Array:
        """Keep the ⌈density·n⌉ coordinates of largest magnitude, and normalise."""
        points = super().round(vectors)
        zero_count = int((1 - self.density) * vectors.shape[1] + 1e-9)
        np.put_along_axis(points, np.argsort(np.abs(points))[:, :zero_count], 0, axis=1)
        return normalize_vectors(points)


class BayesDenoiser:
    """The denoiser fᵗ ∝ E[s | xᵗ], with the distribution of xᵗ inferred from its mean square.

    Each fᵗ is scaled so that the hᵗ of `run_iteration` has norm √n. If hᵗ⁻¹ has overlap m with s,
    then xᵗ = μs + N(0, 1 + aμm) with μ = θm and a = √(n/p). The overlap of a posterior mean equals
    its mean square, so m can be tracked without knowing the strength θ.
    """

    def __init__(self, problem: PCA) -> None:
        self._problem = problem
        self._h: Array | float = 0.0
        self._overlap: Array | float = 0.0

    def denoise(self, iterates: Sequence[Array]) -> Denoised:
        if len(iterates) == 1:
            self._h = start = _build_initial_vector(iterates[0])
            return Denoised(start, {})
        mean, slopes = self._estimate_posterior(iterates[-1])
        slope = slopes.mean(axis=1, keepdims=True)
        memory_weight = self._problem.sqrt_aspect_ratio * slope
        h = mean + memory_weight * self._h
        factor = compute_inverse_rms(h)
        self._h = factor * h
        self._overlap = factor * (compute_mean_square(mean) + memory_weight * self._overlap)
        return Denoised(factor * mean, {len(iterates) - 1: factor * slope})

    def output(self, iterates: Sequence[Array]) -> Array:
        """Return the posterior mean, with its sign fixed by an odd statistic.

        s and −s generate the same matrix, and every repair must select the same one of them.
        """
        mean = normalize_vectors(
            self._estimate_posterior(iterates[-1])[0], iterates[-1].shape[1] ** 0.5
        )
        return mean * np.copysign(1, np.vecdot(mean, 1 + mean**2))[:, None]

    def _estimate_posterior(self, x: Array) -> tuple[Array, Array]:
        """Estimate the gain and the noise variance of `x`, and return the posterior's mean and
        slope.
        """
        excess_variance = np.maximum(compute_mean_square(x) - 1, MIN_GAIN**2)
        coupling = self._problem.sqrt_aspect_ratio * self._overlap
        gain = 2 * excess_variance / (coupling + np.sqrt(coupling**2 + 4 * excess_variance))
        return self._problem.compute_posterior(x, gain, 1 + coupling * gain)


def _build_initial_vector(ones: Array) -> Array:
    """Return 1 plus a fixed chirp, normalised: for centred data, 1 is an eigenvector of X."""
    n = ones.shape[1]
    phases = np.arange(n) ** 2 % 1_000_003 * (5**0.5 - 1)
    return normalize_vectors(ones + 2**0.5 * np.cos(np.pi * phases).astype(ones.dtype), n**0.5)

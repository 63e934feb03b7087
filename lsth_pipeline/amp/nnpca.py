"""Non-negative PCA (Example 3.3): maximise vᵀXv over unit vectors v ≥ 0."""

from collections.abc import Sequence

import numpy as np

from lsth_pipeline.amp.problem import Denoised, Denoiser, Problem
from lsth_pipeline.linalg.instance import Instance
from lsth_pipeline.linalg.operators import Array, compute_inverse_rms, normalize_vectors

# Each step costs one product. On a GOE matrix, 20 steps end within 10⁻³ of the value of 300.
POLISH_STEPS = 20
MOMENTUM = 0.85


class NonNegativePCA(Problem):
    """Non-negative PCA, with the normalised positive part as the denoiser of every step."""

    name = "nnpca"
    default_steps = 10

    def denoiser(self, steps: int) -> Denoiser:
        return self

    def denoise(self, iterates: Sequence[Array]) -> Denoised:
        """Compute f = c·x₊ with c = √n/‖x₊‖, and its Onsager coefficient b = c·mean(x > 0)."""
        x = iterates[-1]
        indicator = (x > 0).astype(x.dtype)  # This is faster than `np.maximum` and `np.sign`.
        positive_fraction = np.vecdot(indicator, iterates[0])[:, None] / x.shape[1]
        positive = np.multiply(indicator, x, out=indicator)
        gain = compute_inverse_rms(positive)
        positive *= gain
        return Denoised(positive, {len(iterates) - 1: gain * positive_fraction})

    def output(self, iterates: Sequence[Array]) -> Array:
        return self.round(iterates[-1])

    def round(self, vectors: Array) -> Array:
        """Return x₊/‖x₊‖, or the basis vector of the largest entry if no entry is positive."""
        positive = np.maximum(vectors, 0)
        zero_rows = np.flatnonzero(~positive.any(axis=1))
        positive[zero_rows, vectors[zero_rows].argmax(axis=1)] = 1
        return normalize_vectors(positive)

    def polish(self, instance: Instance, candidates: Array, seed: int) -> Array:
        """Run projected power iteration with momentum, starting from the best candidate."""
        point = previous_point = best_point = super().polish(instance, candidates, seed)[None]
        scaling = instance.scaling
        # The shift moves the lower edge of Y's spectrum to about −scale, which allows large steps
        # without oscillation.
        shift = scaling.scale - scaling.diagonal + max(0, -scaling.centre) * point.size
        product = previous_product = instance.multiply(point)
        best_value = np.vdot(point, product)
        for _ in range(POLISH_STEPS):
            extrapolated = (1 + MOMENTUM) * (product + shift * point) - MOMENTUM * (
                previous_product + shift * previous_point
            )
            previous_point, previous_product, point = (
                point,
                product,
                self.round(extrapolated / scaling.scale),
            )
            product = instance.multiply(point)
            if (value := np.vdot(point, product)) > best_value:
                best_point, best_value = point, value
        return best_point[0]

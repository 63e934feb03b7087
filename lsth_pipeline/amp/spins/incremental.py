"""Montanari's incremental AMP, as denoisers with memory for the iteration of Definition 3.2.

Each spin follows dx = γ(t)·m dt + dB with m = Φ_x(t, x), where the iterates are the increments of
B. The denoiser is the increment of m, and the output is the sign of x at t = 1.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lsth_pipeline.amp.problem import Denoised
from lsth_pipeline.amp.spins.parisi import GRID_SPACING, POSITIONS, compute_potentials, solve_parisi
from lsth_pipeline.linalg.operators import Array, compute_inverse_rms

# Long runs are chaotic: they amplify the rounding errors of a product, which differ between
# machines. Rounding x to a lattice discards those errors at every step.
SITES_PER_SPACING = 8
LATTICE_SPACING = GRID_SPACING / SITES_PER_SPACING
# An iterate with a smaller root mean square is rounding error, as X1 is for a regular graph.
MIN_ITERATE_RMS = 1e-9


class Schedule(NamedTuple):
    """The Parisi solution, discretised to the steps of one run."""

    gamma: Array  # γ on each step's time interval
    slopes: Array  # Φ_x at the start of each step, at `POSITIONS`


@lru_cache(maxsize=4)
def compute_schedule(steps: int) -> Schedule:
    times = np.linspace(0, 1, steps + 1)
    gamma = solve_parisi().evaluate_gamma(times)
    return Schedule(gamma, np.gradient(compute_potentials(gamma, times), GRID_SPACING, axis=1))


@lru_cache(maxsize=256)
def _tabulate_derivatives(steps: int, step: int, dtype: np.dtype) -> Array:
    """Tabulate Φ_x and Φ_xx on the lattice, at step `step` of `steps`."""
    lattice = np.arange(POSITIONS[0], POSITIONS[-1] + LATTICE_SPACING, LATTICE_SPACING)
    slopes = np.interp(lattice, POSITIONS, compute_schedule(steps).slopes[step])
    return np.array([slopes, np.gradient(slopes, LATTICE_SPACING)], dtype)


class IncrementalDenoiser:
    """The state of one run: on X if `direction` is 1, and on −X if it is −1."""

    def __init__(self, steps: int, direction: int) -> None:
        self._steps, self._dt, self._direction = steps, 1 / steps, direction
        self._sites: Array | float = 0.0  # x/LATTICE_SPACING, an integer
        self._magnetisation: Array | float = 0.0

    def denoise(self, iterates: Sequence[Array]) -> Denoised:
        """Compute fᵗ = (mₜ − mₜ₋₁)/rms. Φ_x is a martingale, so only xᵗ has an Onsager term."""
        step = len(iterates) - 1
        if step == 0:
            return Denoised(self._direction * iterates[0], {})
        gain = self._advance_positions(iterates)
        slopes, curvatures = _tabulate_derivatives(self._steps, step, gain.dtype)
        index = np.asarray(self._sites + len(slopes) // 2, np.intp)
        magnetisation = slopes.take(index, mode="clip")
        increment, self._magnetisation = magnetisation - self._magnetisation, magnetisation
        # Without this normalisation, errors of order 1/√n accumulate and the run diverges.
        scale = self._direction * compute_inverse_rms(increment, MIN_ITERATE_RMS)
        curvature = curvatures.take(index, mode="clip").mean(axis=1, keepdims=True)
        return Denoised(scale * increment, {step: scale * gain * curvature})

    def output(self, iterates: Sequence[Array]) -> Array:
        self._advance_positions(iterates)
        return np.where(np.less(self._sites, 0), -1.0, 1.0)

    def _advance_positions(self, iterates: Sequence[Array]) -> Array:
        """Add γ·m·dt + √dt·xᵗ/rms(xᵗ) to the positions x, and return ∂x/∂xᵗ."""
        gain = self._dt**0.5 * compute_inverse_rms(iterates[-1], MIN_ITERATE_RMS)
        drift = (
            float(compute_schedule(self._steps).gamma[len(iterates) - 2])
            * self._dt
            / LATTICE_SPACING
        )
        self._sites += np.rint(gain / LATTICE_SPACING * iterates[-1] + drift * self._magnetisation)
        return gain

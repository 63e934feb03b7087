"""The Parisi problem of the Sherrington-Kirkpatrick model at zero temperature.

    minimise  Φ(0, 0) − ½∫₀¹ t·γ(t) dt   over γ ≥ 0,
    where     Φ_t + ½(Φ_xx + γ·Φ_x²) = 0   and   Φ(1, x) = |x|.

Twice the minimum is the limit of max vᵀXv over v in {±1/√n}ⁿ. Where γ is constant the equation has
the exact solution Φ(t, x) = (1/γ)·log E exp(γ·Φ(t + Δ, x + √Δ·Z)), so γ is a step function here.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import comb, log_ndtr

from lsth_pipeline.linalg.operators import Array

GRID_RADIUS, GRID_SPACING = 6, 1 / 64
POSITIONS = np.arange(-GRID_RADIUS, GRID_RADIUS + GRID_SPACING, GRID_SPACING)
INTERVAL_COUNT = 48
BASIS_SIZE = 4
# Machines agree on many more decimals of γ's coefficients, so all run the same algorithm.
COEFFICIENT_DECIMALS = 2


class ParisiSolution(NamedTuple):
    """The minimum of the Parisi functional, and its minimiser γ."""

    value: float
    coefficients: Array  # of γ, in the basis of `evaluate_basis`

    def evaluate_gamma(self, times: Array) -> Array:
        """Evaluate γ on each interval between consecutive `times`."""
        return evaluate_basis(times) @ self.coefficients


@cache
def solve_parisi() -> ParisiSolution:
    """Minimise the Parisi functional by finding a root of its gradient.

    The root determines γ to twice as many digits as a minimisation of the value would.
    """
    from scipy.optimize import root

    times = 1 - np.linspace(1, 0, INTERVAL_COUNT + 1) ** 2  # denser near 1, where γ diverges
    basis = evaluate_basis(times)
    solution = root(
        lambda c: evaluate_functional(basis @ c, times)[1] @ basis, np.full(BASIS_SIZE, 0.5)
    )
    coefficients = solution.x.round(COEFFICIENT_DECIMALS)
    return ParisiSolution(evaluate_functional(basis @ coefficients, times)[0], coefficients)


def evaluate_basis(times: Array) -> Array:
    """Evaluate the basis functions of γ, with one row for each interval between `times`.

    They are the Bernstein polynomials in u = √(1 − t) that vanish at t = 0, divided by u. The
    minimiser starts at 0 and grows as 1/u, so `BASIS_SIZE` of them give the minimum to six digits.
    """
    roots = np.sqrt(1 - times)
    u, power = (roots[1:, None] + roots[:-1, None]) / 2, np.arange(BASIS_SIZE)
    return comb(BASIS_SIZE, power) * u ** (power - 1.0) * (1 - u) ** (BASIS_SIZE - power)


def compute_potentials(gamma: Array, times: Array) -> Array:
    """Compute Φ at `POSITIONS`, with one row for each of `times` except the last."""
    stds = np.sqrt(np.diff(times))
    rows = [_compute_last_potential(gamma[-1], stds[-1])]
    for rate, std in zip(gamma[-2::-1], stds[-2::-1], strict=True):
        kernel = _build_heat_kernel(std, rate)
        # Φ has slope ±1 outside the grid.
        padding = GRID_SPACING * np.arange(1, len(kernel) // 2 + 1)
        padded = np.concatenate([rows[-1][0] + padding[::-1], rows[-1], rows[-1][-1] + padding])
        rows.append(np.log1p(np.convolve(np.expm1(rate * padded), kernel, "valid")) / rate)
    return np.array(rows[::-1])


def evaluate_functional(gamma: Array, times: Array) -> tuple[float, Array]:
    """Return the Parisi functional's value and its gradient with respect to `gamma`.

    Entry k of the gradient is (EΦ_{k+1} − EΦ_k)/γ_k − (t²_{k+1} − t²_k)/4, where the expectations
    are over the process dx = γ·Φ_x dt + dB from x = 0.
    """
    phi, stds = compute_potentials(gamma, times), np.sqrt(np.diff(times))
    density, gradient = (POSITIONS == 0).astype(float), np.empty(len(gamma))
    for k, rate in enumerate(gamma[:-1]):
        previous_mean, kernel = density @ phi[k], _build_heat_kernel(stds[k], rate)
        diffused = np.convolve(density * np.exp(-rate * phi[k]), kernel, "same")
        density = diffused * np.exp(rate * phi[k + 1])
        gradient[k] = (density @ phi[k + 1] - previous_mean) / rate
    forward, backward = (
        _compute_last_potential(gamma[-1] + offset, stds[-1]) for offset in (0.01, -0.01)
    )
    gradient[-1] = density @ (forward - backward) / 0.02
    penalty = np.diff(times**2) / 4
    return float(phi[0, len(POSITIONS) // 2] - penalty @ gamma), gradient - penalty


def _compute_last_potential(rate: float, std: float) -> Array:
    """Compute (1/γ)·log E exp(γ·|x + σZ|) in closed form, for γ = `rate` and σ = `std`.

    Quadrature on the grid would be inaccurate, because |x| is not differentiable at 0.
    """
    right, left = (rate * x + log_ndtr(x / std + rate * std) for x in (POSITIONS, -POSITIONS))
    return np.logaddexp(right, left) / rate + rate * std**2 / 2


def _build_heat_kernel(std: float, rate: float) -> Array:
    """Discretise N(0, std²) on the grid, with enough support for a tilt by exp(rate·x)."""
    radius = int(std * (6.5 + rate * std) / GRID_SPACING) + 1
    weights = np.exp(-((np.arange(-radius, radius + 1) * GRID_SPACING / std) ** 2) / 2)
    return weights / weights.sum()

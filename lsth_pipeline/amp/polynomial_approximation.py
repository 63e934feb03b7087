"""Polynomial approximation of Lipschitz denoisers, fitted under state evolution (Appendix B).

AMP with these polynomials equals one forest, whose degree is too high for symbolic expansion. The
ordinary iteration evaluates it as an arithmetic circuit instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev

from lsth_pipeline.amp.problem import Denoised, Denoiser, Problem
from lsth_pipeline.amp.state_evolution import MAX_PARTICLES, state_evolution
from lsth_pipeline.errors import InputError
from lsth_pipeline.linalg.operators import Array, compute_inverse_rms, normalize_vectors

DEFAULT_DEGREE = 32
# A fit weighted by the Gaussian density alone diverges on a rare large coordinate. As in Lemma B.1,
# the weight has heavier tails: TAIL_WEIGHT is uniform on ±DOMAIN_RADIUS standard deviations.
TAIL_WEIGHT, DOMAIN_RADIUS = 0.01, 7.0
NODE_COUNT = 1024
# The maximum fraction of E[f²] that the last iterate may leave unexplained.
MAX_UNEXPLAINED_FRACTION = 1e-3


class PolynomialFit(NamedTuple):
    """The polynomial that replaces the denoiser of one step."""

    polynomial: Chebyshev  # in the iterate normalised to mean square 1
    rms: float  # the denoiser's root mean square


@dataclass(frozen=True)
class PolynomialDenoiser:
    """A denoiser that applies `fits[t]` at step t, and the last fit for the output.

    A polynomial amplifies errors in scale, so its argument and its value are both normalised to the
    root mean square that state evolution predicts.
    """

    fits: tuple[PolynomialFit, ...]

    def denoise(self, iterates: Sequence[Array]) -> Denoised:
        (polynomial, rms), x = self.fits[len(iterates) - 1], iterates[-1]
        inverse_rms = compute_inverse_rms(x)
        normalized = x * inverse_rms
        values = polynomial(normalized)
        gain = rms * compute_inverse_rms(values)
        mean_derivative = polynomial.deriv()(normalized).mean(axis=1, keepdims=True)
        return Denoised(gain * values, {len(iterates) - 1: gain * mean_derivative * inverse_rms})

    def output(self, iterates: Sequence[Array]) -> Array:
        return self.denoise(iterates).values


def approximate_denoiser(problem: Problem, steps: int, degree: int = DEFAULT_DEGREE) -> Denoiser:
    """Approximate the denoisers of `problem` by polynomials, deterministically (Lemma B.4).

    Args:
        problem: A problem without a planted signal, whose denoisers use only the last iterate.
        steps: The number of AMP steps.
        degree: The degree of each polynomial.

    Raises:
        InputError: The problem has a planted signal, or a denoiser depends on earlier iterates.
    """
    if (exact_denoiser := problem.get_polynomial_denoiser()) is not None:
        return exact_denoiser
    if problem.signal is not None:
        raise InputError(
            f"basis 'polynomial' needs the distribution of every iterate, and for problem "
            f"{problem.name!r} it depends on when AMP finds the signal; use basis 'amp'"
        )
    if problem.has_spectral_start or problem.n_components > 1 or not _starts_at_one(problem):
        raise InputError(
            f"basis 'polynomial' needs one component that starts at x⁰ = 1, and the problem "
            f"{problem.name!r} has another `init` or `n_components`; use basis 'amp'"
        )
    evolution = state_evolution(problem, steps)
    initial_values, *step_values = *evolution.denoised, evolution.answer
    fits = [PolynomialFit(Chebyshev([initial_values.mean()]), abs(initial_values.mean()))]
    for step, (x, f) in enumerate(zip(evolution.iterates[1:], step_values, strict=True), start=1):
        order = np.argsort(x)
        x, f = normalize_vectors(x[order], len(x) ** 0.5), f[order]
        # Between particles that are adjacent in xᵗ, f differs only through the earlier iterates.
        if np.mean(np.diff(f) ** 2) / 2 > MAX_UNEXPLAINED_FRACTION * np.mean(f**2):
            raise InputError(
                f"basis 'polynomial' needs denoisers that depend on the last iterate alone, and at "
                f"step {step} that of the problem {problem.name!r} does not; use basis 'amp'"
            )
        fits.append(PolynomialFit(_fit_polynomial(x, f, degree), float(np.sqrt(np.mean(f**2)))))
    return PolynomialDenoiser(tuple(fits))


def _starts_at_one(problem: Problem) -> bool:
    return bool((problem.resample_start(MAX_PARTICLES) == 1).all())


def _fit_polynomial(x: Array, f: Array, degree: int) -> Chebyshev:
    """Fit a polynomial to the values `f` at the sorted particles `x`, by weighted least squares.

    Outside the range of `x`, the Lipschitz function is extrapolated linearly.
    """
    stride = len(x) // NODE_COUNT
    bulk_nodes = x[stride // 2 :: stride]
    tail_nodes = np.linspace(-DOMAIN_RADIUS, DOMAIN_RADIUS, NODE_COUNT)
    nodes = np.concatenate([bulk_nodes, tail_nodes])
    clipped_nodes = nodes.clip(x[0], x[-1])
    outward_sign = np.sign(nodes - clipped_nodes)
    values = np.interp(clipped_nodes, x, f)
    outward_slope = values - np.interp(clipped_nodes - outward_sign, x, f)
    values += np.abs(nodes - clipped_nodes) * outward_slope
    weights = np.repeat([1, TAIL_WEIGHT], [len(bulk_nodes), len(tail_nodes)])
    return Chebyshev.fit(
        nodes, values, degree, domain=[-DOMAIN_RADIUS, DOMAIN_RADIUS], w=np.sqrt(weights)
    )

"""The spectrum that a result displays: exact if it is stored, and otherwise from Lanczos."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal
from scipy.special import eval_chebyu

from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.program.result import BaseResult

# Without reorthogonalisation, Lanczos duplicates a converged eigenvalue. A copy either agrees with
# the original to float32 precision, or is still converging and has almost no weight. A true
# eigenvalue has weight χ²/n, which is below MIN_WEIGHT/n with probability 10⁻³.
DUPLICATE_TOLERANCE = 1e-3
MIN_WEIGHT = 1.6e-6
# The density is a semicircle times a polynomial, whose coefficients have standard error √(2/n).
DENSITY_DEGREE = 6
MIN_COEFFICIENT_Z_SCORE = 3.5
# A high-energy block can attract most Ritz values, leaving too few to estimate the bulk's density.
MIN_BULK_RITZ_VALUES = 12


class Spectrum(NamedTuple):
    """One matrix's spectrum, in the prior's units.

    Attributes:
        grid: The points at which `density` is evaluated; empty if there is no estimate.
        density: The density of the bulk's eigenvalues.
        outliers: The eigenvalues outside the bulk. Lanczos finds a repeated one only once.
        radius: The largest absolute eigenvalue.
    """

    grid: Array
    density: Array
    outliers: Array
    radius: float


def compute_spectra(result: BaseResult) -> list[Spectrum]:
    """Return the spectra of the input and of the highest-weight repair."""
    n, centre = len(result.v), result.prior.spec.sqrt_aspect_ratio
    # The bulk of a clean matrix is centre ± 2, and its edges fluctuate by about n^(−2/3).
    half_width = 2 + 4 * n ** (-2 / 3)
    if result.spectra is not None:
        return [_bin_eigenvalues(values, centre, half_width) for values in result.spectra]
    return [_estimate_spectrum(bands, n, centre, half_width) for bands in result.lanczos]


def _bin_eigenvalues(values: Array, centre: float, half_width: float) -> Spectrum:
    limits = centre - half_width, centre + half_width
    counts, edges = np.histogram(values, round(1.5 * len(values) ** 0.5), limits)
    return Spectrum(
        edges.repeat(2)[1:-1],
        (counts / len(values) / np.diff(edges)).repeat(2),
        values[np.abs(values - centre) > half_width],
        np.abs(values).max(),
    )


def _estimate_spectrum(bands: Array, n: int, centre: float, half_width: float) -> Spectrum:
    """Expand the density in Chebyshev polynomials, keeping only the significant coefficients."""
    values, weights = compute_ritz_spectrum(bands)
    is_bulk = np.abs(values - centre) <= half_width
    outliers = values[~is_bulk & (weights > MIN_WEIGHT / n)]
    outliers = outliers[np.diff(outliers, prepend=-np.inf) > DUPLICATE_TOLERANCE * np.abs(outliers)]
    x = np.linspace(-1, 1, 201 if is_bulk.sum() >= MIN_BULK_RITZ_VALUES else 0)
    degrees = np.arange(1, DENSITY_DEGREE + 1)[:, None]
    coefficients = eval_chebyu(degrees, (values[is_bulk] - centre) / 2) @ weights[is_bulk]
    coefficients[np.abs(coefficients) < MIN_COEFFICIENT_Z_SCORE * (2 / n) ** 0.5] = 0
    polynomial = weights[is_bulk].sum() + coefficients @ eval_chebyu(degrees, x)
    density = np.sqrt(1 - x**2) / np.pi * polynomial.clip(0)
    return Spectrum(centre + 2 * x, density, outliers, np.abs(values).max())


def compute_ritz_spectrum(bands: Array) -> tuple[Array, Array]:
    """Return the Ritz values of a Lanczos matrix, and their weights in the Gauss quadrature.

    The rows of `bands` are the diagonal and the off-diagonal. Columns from the first non-finite
    one onwards are ignored.
    """
    diagonal, off_diagonal = bands[:, np.isfinite(bands).all(axis=0).cumprod() > 0]
    values, vectors = eigh_tridiagonal(diagonal, off_diagonal[:-1])
    return values, vectors[0] ** 2

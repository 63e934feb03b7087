"""Sampling a Wigner matrix's norm, largest row energy and largest entry without the matrix.

Each statistic is sampled from its marginal distribution, independently of the products. The
calibration divides α among the families by a union bound, so only the marginals matter.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.special import log1p

from lsth_pipeline.ensembles.distributions import Distribution
from lsth_pipeline.ensembles.variates import Rng
from lsth_pipeline.linalg.operators import Array, NormStatistics

ENERGY_GRID_SIZE = 4096  # The length of the FFT that gives the distribution of a row's energy.


def sample_norm_statistics(
    distribution: Distribution, diagonal: float, n: int, rngs: Sequence[Rng]
) -> NormStatistics:
    """Sample the norm statistics of one n×n Wigner matrix from each generator.

    Row energies are treated as independent, which is accurate in the tail that determines a bound.
    """
    pair_count = n * (n - 1) / 2
    exponentials = np.array([rng.standard_exponential(5) for rng in rngs])
    # The tail probabilities of five extremes: the largest row energy, the smallest and largest
    # off-diagonal entries, and the smallest and largest diagonal entries.
    tails = -np.expm1(-exponentials / [n, pair_count, pair_count, n, n])
    minima = distribution.quantile(tails[:, 1::2])
    maxima = distribution.quantile(1 - tails[:, 2::2].clip(2**-53))
    return NormStatistics(
        sample_norms(distribution, diagonal, n, rngs),
        np.interp(tails[:, 0], *_tabulate_energy_tail(distribution, diagonal, n)),
        (np.maximum(-minima, maxima) * [1, diagonal]).max(axis=1) / np.sqrt(n),
    )


def sample_norms(distribution: Distribution, diagonal: float, n: int, rngs: Sequence[Rng]) -> Array:
    """Sample norms from the GOE's tridiagonal model, with the edge at 2 + (κ₄ + diagonal² − 2)/n.

    This is exact for the GOE. Another `distribution` needs light tails, so that its spectral edge
    is universal.
    """
    from lsth_pipeline.ensembles.kernels.matrix_free import bisect_tridiagonal_norms

    row_count = count_edge_rows(n)
    diagonals = np.array([rng.standard_normal(row_count) for rng in rngs]) * np.sqrt(2 / n)
    degrees_of_freedom = n - np.arange(1.0, row_count)
    squares = np.array([rng.chisquare(degrees_of_freedom) for rng in rngs]) / n
    edge_correction = 1 + (distribution.kurtosis + diagonal**2 - 2) / (2 * n)
    return bisect_tridiagonal_norms(diagonals.T.copy(), squares.T.copy()) * edge_correction


def count_edge_rows(n: int) -> int:
    """Count the leading rows of a tridiagonal model on which its extreme eigenvectors localise."""
    return min(n, round(8 * n ** (1 / 3)))


@lru_cache(maxsize=8)
def _tabulate_energy_tail(
    distribution: Distribution, diagonal: float, n: int
) -> tuple[Array, Array]:
    """Return P(Σ_j X_ij² > e) in ascending order, and the corresponding energies e.

    The probabilities come from Fourier inversion, smoothed on the scale of one grid step.
    """
    values, probabilities = distribution.support
    excess = values**2 - 1
    variances, counts = np.array([1, diagonal**2]), np.array([n - 1, 1])
    energy_std = np.sqrt(probabilities @ excess**2 * (counts @ variances**2))
    step = (24 * energy_std + 4 * variances.max() * np.max(values**2)) / ENERGY_GRID_SIZE
    frequencies = 2 * np.pi * np.fft.rfftfreq(ENERGY_GRID_SIZE, step)
    # The characteristic function is close to 1, so its n-th power needs log1p and expm1.
    phases = 1j * np.outer(variances, frequencies)[..., None] * excess
    log_characteristic = log1p(np.expm1(phases) @ probabilities)
    masses = np.fft.irfft(np.exp(counts @ log_characteristic - 2 * (frequencies * step) ** 2))
    steps_below_mean = np.arange(ENERGY_GRID_SIZE) - ENERGY_GRID_SIZE / 2 + 0.5
    tails = np.maximum.accumulate(np.fft.fftshift(masses).cumsum())
    return tails, (counts @ variances - step * steps_below_mean) / n

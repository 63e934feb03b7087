"""Gaussian-mixture distributions of one coordinate of a planted signal, and their estimation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import ndtr

from lsth_pipeline.ensembles.variates import sample_source
from lsth_pipeline.errors import InputError
from lsth_pipeline.linalg.operators import Array, normalize_vectors
from lsth_pipeline.registry import build_registered

CUSTOM_DESCRIPTION = {"name": "custom"}
DEFAULT_DENSITY = 0.2
# A fitted density is one of these, so that similar matrices share a prior.
DENSITY_GRID = 0.02, 0.03, 0.05, 0.07, 0.1, 0.14, 0.2, 0.3, 0.4, 0.5, 0.7
MAX_MOMENT_Z_SCORE = 2.5  # A named distribution must match the eigenvector's moments to this.
HISTOGRAM_BIN_COUNT = 24
EM_ITERATIONS = 200
PILOT_SAMPLE_SIZE = 2**14  # This estimates a custom signal's moments to about 1%.
PILOT_BINS_PER_UNIT = 8  # of the root mean square; binning then loses about 0.1% of the variance


@dataclass(frozen=True)
class Signal:
    """The mixture Σ_j weights[j]·N(means[j], widths[j]²), up to a scale factor."""

    description: dict[str, Any]
    weights: tuple[float, ...]
    means: tuple[float, ...]
    widths: tuple[float, ...]

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Sample `n` independent coordinates, and normalise them to a unit vector."""
        weights, means, stds = self.components
        indices = np.searchsorted(np.cumsum(weights[:-1]), rng.random(n))
        return normalize_vectors(means[indices] + stds[indices] * rng.standard_normal(n))

    @property
    def components(self) -> tuple[Array, Array, Array]:
        """The probabilities, means and standard deviations, scaled so that E s² = 1."""
        weights, means, stds = np.array([self.weights, self.means, self.widths], float)
        weights /= weights.sum()
        rms = np.sqrt(weights @ (means**2 + stds**2))
        return weights, means / rms, stds / rms


@dataclass(frozen=True)
class CustomSignal(Signal):
    """A signal that is sampled from the user's `source`. The mixture only approximates it."""

    source: Any

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Sample `n` coordinates from `source`, and normalise them to a unit vector."""
        return normalize_vectors(sample_source(self.source, n, rng))


def build_custom_signal(source: Any) -> CustomSignal:
    """Build the signal of a SciPy distribution, or of a function `source(size, rng)`.

    Raises:
        InputError: The sampler fails, or returns only zeros.
    """
    pilot = sample_source(source, PILOT_SAMPLE_SIZE, np.random.default_rng(0))
    if not pilot.any():
        raise InputError(f"signal must not be identically 0; {source!r} returned only zeros.")
    # Each bin is represented by its mean, so a distribution of a few values keeps them exactly.
    levels = np.rint(PILOT_BINS_PER_UNIT * normalize_vectors(pilot, PILOT_SAMPLE_SIZE**0.5))
    _, bins, counts = np.unique(levels, return_inverse=True, return_counts=True)
    means = np.bincount(bins, pilot) / counts
    return CustomSignal(CUSTOM_DESCRIPTION, tuple(counts), tuple(means), (0,) * len(means), source)


def build_gaussian_signal() -> Signal:
    """Build the signal with standard normal coordinates."""
    return Signal({"name": "gaussian"}, (1,), (0,), (1,))


def build_sign_signal() -> Signal:
    """Build the signal with coordinates ±1."""
    return Signal({"name": "signs"}, (1, 1), (-1, 1), (0, 0))


def build_sparse_signal(density: float = DEFAULT_DENSITY) -> Signal:
    """Build the signal whose coordinates are Gaussian with probability `density`, and else 0."""
    density = require_density(density)
    return Signal({"name": "sparse", "density": density}, (1 - density, density), (0, 0), (0, 1))


def build_sparse_sign_signal(density: float = DEFAULT_DENSITY) -> Signal:
    """Build the signal whose coordinates are ±1 with probability `density`, and else 0."""
    density = require_density(density)
    description = {"name": "sparse-signs", "density": density}
    return Signal(description, (density / 2, 1 - density, density / 2), (-1, 0, 1), (0, 0, 0))


def build_histogram_signal(
    values: Sequence[float], weights: Sequence[float], width: float = 0.0
) -> Signal:
    """Build the mixture of Gaussians with means `values` and standard deviation `width`.

    Raises:
        InputError: The lengths differ, a number is not finite, a weight is negative, or the signal
            is identically 0.
    """
    means, masses = np.asarray(values, float), np.asarray(weights, float)
    if not (
        means.ndim == 1
        and means.shape == masses.shape
        and np.isfinite([*means, *masses, width]).all()
        and (masses >= 0).all()
        and masses @ (means**2 + width**2) > 0
    ):
        raise InputError(
            "A signal's `values` must be finite and not all 0, with one non-negative weight each; "
            f"got values={means}, weights={masses} and width={width}."
        )
    description = {
        "name": "histogram",
        "values": means.tolist(),
        "weights": masses.tolist(),
        "width": width,
    }
    return Signal(description, tuple(masses), tuple(means), (width,) * len(means))


def require_density(density: object) -> float:
    """Return `density` as a float, or raise `InputError` unless it is strictly between 0 and 1."""
    if not (isinstance(density, Real) and 0 < float(density) < 1):
        raise InputError(f"density must be a number between 0 and 1; got {density!r}.")
    return float(density)


SIGNALS: dict[str, Callable[..., Signal]] = {
    "gaussian": build_gaussian_signal,
    "signs": build_sign_signal,
    "sparse": build_sparse_signal,
    "sparse-signs": build_sparse_sign_signal,
    "histogram": build_histogram_signal,
}


def build_signal(signal: Any) -> Signal:
    """Build a signal from a name, a description, a SciPy distribution or a sampler function.

    A `Signal` is returned unchanged.
    """
    if isinstance(signal, Signal):
        return signal
    if callable(signal) or (hasattr(signal, "mean") and hasattr(signal, "cdf")):
        return build_custom_signal(signal)
    return build_registered("signal", signal, SIGNALS)


def fit_signal(eigenvector: Array, overlap: float, expected: Signal) -> Signal:
    """Fit the distribution of s in the model √n·u = √overlap·s + N(0, 1 − overlap).

    Args:
        eigenvector: The unit vector u.
        overlap: cos² between u and the signal.
        expected: The distribution to test first.

    Returns:
        `expected` if it is consistent with u; otherwise the best consistent dense distribution, the
        best consistent sparse distribution, or a histogram, in that order.
    """
    coordinates = eigenvector * np.copysign(len(eigenvector) ** 0.5, eigenvector.sum())
    dense_signals = [build_gaussian_signal(), build_sign_signal()]
    sparse_signals = [
        build(density)
        for build in (build_sparse_signal, build_sparse_sign_signal)
        for density in DENSITY_GRID
    ]
    for candidates in ([expected], dense_signals, sparse_signals):
        z_scores = [_compute_max_z_score(coordinates, overlap, signal) for signal in candidates]
        if min(z_scores) < MAX_MOMENT_Z_SCORE:
            return candidates[int(np.argmin(z_scores))]
    return _deconvolve_histogram(coordinates, overlap)


def _compute_max_z_score(coordinates: Array, overlap: float, signal: Signal) -> float:
    """Compute the largest |z| of the first four moments of `coordinates` under `signal`.

    The result is infinite if the largest coordinate is improbable under `signal`.
    """
    n = len(coordinates)
    weights, means, stds = signal.components
    means, stds = overlap**0.5 * means, np.sqrt(overlap * stds**2 + 1 - overlap + 1e-12)
    if n * weights @ ndtr((np.abs(means) - np.abs(coordinates).max()) / stds) < 0.02:
        return np.inf
    nodes, node_weights = np.polynomial.hermite_e.hermegauss(5)
    values = (means[:, None] + stds[:, None] * nodes).ravel()
    masses = np.outer(weights, node_weights / node_weights.sum()).ravel()
    powers = np.arange(1, 5)[:, None]
    moments = values**powers @ masses
    variances = values ** (2 * powers) @ masses - moments**2 + 1e-3
    errors = np.abs((coordinates**powers).mean(axis=1) - moments)
    return float(np.max(errors / np.sqrt(variances / n)))


def _deconvolve_histogram(coordinates: Array, overlap: float) -> Signal:
    """Fit maximum-likelihood mixture weights on a uniform grid, by expectation–maximisation."""
    n = len(coordinates)
    values, step = np.linspace(
        coordinates.min(), coordinates.max(), HISTOGRAM_BIN_COUNT, retstep=True
    )
    width = step / 2 + 1e-6
    likelihoods = np.exp(-((coordinates - values[:, None]) ** 2) / (2 * (width**2 + 1 - overlap)))
    weights = np.full(HISTOGRAM_BIN_COUNT, 1 / HISTOGRAM_BIN_COUNT)
    for _ in range(EM_ITERATIONS):
        weights *= likelihoods @ (1 / (weights @ likelihoods)) / n
    is_significant = weights > 0.01 / n
    return build_histogram_signal(
        values[is_significant].round(2).tolist(),
        [float(f"{weight:.2g}") for weight in weights[is_significant]],
        round(float(width), 2),
    )

"""Rank-one signals added to the noise of another ensemble."""

from collections.abc import Mapping, Sequence
from itertools import islice
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from lsth_pipeline import limits
from lsth_pipeline.ensembles.base import Cost, Ensemble, build_ensemble
from lsth_pipeline.ensembles.spiked.signals import (
    Signal,
    build_histogram_signal,
    build_signal,
    fit_signal,
)
from lsth_pipeline.ensembles.variates import Rng
from lsth_pipeline.errors import InputError
from lsth_pipeline.linalg.lanczos import compute_tridiagonal_norms, iterate_lanczos
from lsth_pipeline.linalg.operators import Array, MeasurableOperator, NormStatistics

# Lanczos starts at the signal, so the outlier eigenvalue's error decays as strength^(−2·steps).
LANCZOS_STEPS = 6
# Normalising or repairing a centred matrix restores up to this fraction of its row sums.
CENTRING_LEAK = 0.5
STRENGTH_GRID_RATIO = 2 ** (1 / 8)  # Fitted strengths are rounded, so that priors are shared.
STRENGTH_SPREAD = 0.025  # The `spread` of a fit. The rounding error is less than twice this.


class Planted(NamedTuple):
    """A sampled matrix, and its signal of unit norm. Several signals are columns."""

    matrix: Array
    signal: Array


class Spiked(Ensemble):
    """X = C^½ W C^½ + θ·ssᵀ with C = I + aθ·ssᵀ, for noise W and a unit vector s.

    For Wigner noise a = 0, so X = W + θ·ssᵀ. For Wishart noise a = √(n/p), and X is the Gram matrix
    of data whose columns have covariance C. Several spikes are added in turn, with independent
    signals of the same distribution.

    Args:
        strength: The nominal strength θ, or a list with the strength of each spike.
        signal: The distribution of a coordinate of s, up to scale: a name, a description, a SciPy
            distribution, or a function `signal(size, rng)` that returns `size` coordinates.
        noise: The ensemble of W, as a name, a description or an `Ensemble`.
        spread: The standard deviation of log θ between samples, so that one prior covers a range of
            strengths.
        centred: Whether each feature's mean was subtracted from the data, so that X·1 ≈ 0.

    Raises:
        InputError: `strength` or `spread` is out of range, or `signal` or `noise` is invalid.
    """

    has_independent_entries = False
    _is_signal_specified = True

    def __init__(
        self,
        strength: float | Sequence[float],
        signal: Any = "gaussian",
        noise: str | Mapping[str, Any] | Ensemble = "goe",
        spread: float = 0.0,
        centred: bool = False,
    ) -> None:
        self.strengths = _require_strengths(strength)
        self.strength = self.strengths[0] if len(self.strengths) == 1 else list(self.strengths)
        self.spread = _require_in_range("spread", spread, 1)
        self.centred = bool(centred)
        self.signal = build_signal(signal)
        self._noise = build_ensemble(noise)
        self.distribution, self.diagonal = self.noise.distribution, self.noise.diagonal

    @classmethod
    def from_description(
        cls, strength: float | Sequence[float], signal: Any = None, **parameters: Any
    ) -> Self:
        """Build the registry's "spiked". An omitted `signal` is the problem's, or else Gaussian."""
        ensemble = cls(strength, "gaussian" if signal is None else signal, **parameters)
        ensemble._is_signal_specified = signal is not None
        return ensemble

    @classmethod
    def estimate_parameters(
        cls,
        strength: float,
        eigenvector: Array,
        noise: Ensemble,
        expected_signal: Signal,
        centred: bool,
        sqrt_aspect_ratio: float,
    ) -> Self:
        """Fit a spike to a matrix's top eigenpair, rounded so that similar matrices share a prior.

        Args:
            strength: The strength that the top eigenvalue implies; see `compute_spike_strength`.
            eigenvector: The top eigenvector, of unit norm.
            noise: The ensemble fitted to the matrix without its spike.
            expected_signal: The signal distribution to use if it is consistent with `eigenvector`.
            centred: Whether the matrix's row sums are about 0.
            sqrt_aspect_ratio: The estimate of √(n/p), before the rounding in `noise`.
        """
        strength = min(strength, limits.MAX_STRENGTH / 2)
        overlap = float(compute_signal_overlap(strength, sqrt_aspect_ratio))
        signal = fit_signal(eigenvector.astype(float), overlap, expected_signal)
        return cls(round_strength(strength), signal, noise, STRENGTH_SPREAD, centred)

    @classmethod
    def estimate_from_mean(cls, strength: float, noise: Ensemble) -> Self:
        """Fit a constant signal to a matrix whose mean has `strength` but produces no outlier."""
        return cls(
            round_strength(strength), build_histogram_signal([1], [1]), noise, STRENGTH_SPREAD
        )

    @property
    def noise(self) -> Ensemble:
        return self._noise

    @property
    def has_signal(self) -> bool:
        return max(self.strengths) > 0

    @property
    def supports_state_evolution(self) -> bool:
        return self.noise.supports_state_evolution and not self.centred

    def replace_noise(self, noise: Ensemble) -> Self:
        return type(self)(self.strength, self.signal, noise, self.spread, self.centred)

    def bind_signal(self, signal: Any) -> Self:
        signal = self.signal if self._is_signal_specified else signal
        noise = self.noise.bind_signal(signal)
        return type(self)(self.strength, signal, noise, self.spread, self.centred)

    def bind_size(self, n: int) -> Self:
        return self.replace_noise(self.noise.bind_size(n))

    def extrapolate_tails(self, n: int) -> Self:
        extended = self.noise.extrapolate_tails(n)
        return self if extended is self.noise else self.replace_noise(extended)

    def describe(self) -> dict[str, Any]:
        return {
            "name": "spiked",
            "strength": self.strength,
            "signal": self.signal.description,
            "noise": self.noise.describe(),
            "spread": self.spread,
        } | ({"centred": True} if self.centred else {})

    def get_sqrt_aspect_ratio(self, n: int) -> float:
        return self.noise.get_sqrt_aspect_ratio(n)

    @property
    def _positive_strengths(self) -> list[float]:
        return [strength for strength in self.strengths if strength > 0]

    @property
    def _lanczos_product_count(self) -> int:
        return LANCZOS_STEPS * (len(self._positive_strengths) + self.centred)

    def estimate_cost(self, n: int, products: int) -> Cost:
        return self.noise.estimate_cost(n, products + self._lanczos_product_count)

    def sample_spikes(self, n: int, rng: Rng) -> list[tuple[float, Array]]:
        spikes = [(strength, self.signal.sample(n, rng)) for strength in self._positive_strengths]
        return spikes + self.noise.sample_spikes(n, rng)

    def sample_operator(self, n: int, rngs: Sequence[Rng], products: int) -> MeasurableOperator:
        operator = self.noise.sample_operator(n, rngs, products + self._lanczos_product_count)
        updates_by_matrix = [self._sample_updates(n, rng) for rng in rngs]
        for index, updates in enumerate(zip(*updates_by_matrix, strict=True)):
            directions, scales, shifts = map(np.array, zip(*updates, strict=True))
            is_signal = index < len(self._positive_strengths)
            operator = RankOneUpdate(operator, directions, scales, shifts, is_signal)
        return operator

    def planted(self, n: int, rng: np.random.Generator | int | None = None) -> Planted:
        """Sample one dense matrix together with its signal.

        Args:
            n: The matrix size.
            rng: A NumPy generator or a seed.

        Returns:
            The float64 `matrix`, and the `signal` s. It has unit norm, or is 0 at strength 0.
            With several strengths, `signal` has shape (n, spikes), in their order.
        """
        generator = np.random.default_rng(rng)
        matrix = self.noise.matrix(n, generator)
        updates = self._sample_updates(n, generator)
        for s, scale, shift in updates:
            product = (scale - 1) * (matrix @ s)
            half_update = np.outer(s, product + ((scale - 1) * (s @ product) + shift) / 2 * s)
            matrix += half_update + half_update.T
        directions = (direction for direction, _, _ in updates)
        signals = [next(directions) if strength else np.zeros(n) for strength in self.strengths]
        return Planted(matrix, signals[0] if len(signals) == 1 else np.column_stack(signals))

    def matrix(self, n: int, rng: np.random.Generator | int | None = None) -> Array:
        return self.planted(n, rng).matrix

    def resample_block(self, n: int, size: int, pair_count: int, rng: Rng) -> Array:
        """Sample blocks of the noise. A repair adds the signal estimated from the other entries."""
        return self.noise.resample_block(n, size, pair_count, rng)

    def _sample_updates(self, n: int, rng: Rng) -> list[tuple[Array, float, float]]:
        """Sample `RankOneUpdate`'s (direction, scale, shift) for each signal, then centring."""
        updates = []
        for nominal_strength in self._positive_strengths:
            strength = nominal_strength * np.exp(rng.normal(0, self.spread))
            scale = (1 + self.get_sqrt_aspect_ratio(n) * strength) ** 0.5
            updates.append((self.signal.sample(n, rng), scale, strength))
        if self.centred:
            scale, shift = rng.uniform(0, CENTRING_LEAK), rng.normal(0, (2 / n) ** 0.5)
            updates.append((np.full(n, n**-0.5), scale, shift))
        return updates


class RankOneUpdate:
    """R X R + shift·ssᵀ with R = I + (scale − 1)·ssᵀ, for each matrix X of `base`.

    The unit vectors s are the rows of `directions`. In the Lanczos basis of X that starts at s, the
    update changes only the first row and column. `is_signal` marks s as a planted signal.
    """

    def __init__(
        self,
        base: MeasurableOperator,
        directions: Array,
        scales: Array,
        shifts: Array,
        is_signal: bool = False,
    ) -> None:
        self.n, self.count, self.dtype, self._base = base.n, base.count, base.dtype, base
        self.signals = get_planted_signals(base)
        self.strengths: Array = getattr(base, "strengths", np.empty((self.count, 0)))
        if is_signal:
            strengths = np.column_stack([self.strengths, shifts])
            order = np.arange(self.count)[:, None], np.argsort(-strengths, stable=True)
            self.signals = np.concatenate([self.signals, directions[:, None]], axis=1)[order]
            self.strengths = strengths[order]
        steps = islice(iterate_lanczos(base, directions), LANCZOS_STEPS)
        basis, self._diagonals, self._off_diagonals = (
            np.stack(field, axis=1) for field in zip(*steps, strict=True)
        )
        self._basis = basis[:, :3]
        self._base_block = self._build_leading_block()
        self._diagonals[:, 0] = scales**2 * self._diagonals[:, 0] + shifts
        self._off_diagonals[:, 0] *= scales
        self._difference = (self._build_leading_block() - self._base_block)[:, :2, :2]

    def _build_leading_block(self) -> Array:
        """Build the leading 3×3 block of each tridiagonal Lanczos matrix."""
        block, index = np.zeros((self.count, 3, 3), self.dtype), np.arange(3)
        block[:, index, index] = self._diagonals[:, :3]
        block[:, index[1:], index[:2]] = block[:, index[:2], index[1:]] = self._off_diagonals[:, :2]
        return block

    def multiply(self, block: Array) -> Array:
        basis = self._basis[:, :2]
        return self._base.multiply(block) + block @ basis.mT @ self._difference @ basis

    def measure_norm_statistics(self) -> NormStatistics:
        """Bound the maximum of each sum by the sum of the maxima, which overestimates it."""
        norm, row_energy, largest_entry = self._base.measure_norm_statistics()
        block = self._build_leading_block()
        square_difference = block @ block - self._base_block @ self._base_block
        maxima = np.abs(self._basis[:, :2]).max(axis=2)
        return NormStatistics(
            np.maximum(norm, compute_tridiagonal_norms(self._diagonals, self._off_diagonals)),
            row_energy + (square_difference @ self._basis * self._basis).sum(axis=1).max(axis=1),
            largest_entry + np.einsum("ai,aij,aj->a", maxima, np.abs(self._difference), maxima),
        )


def get_planted_signals(operator: MeasurableOperator) -> Array:
    """Return a sampled operator's unit signals, strongest first, with shape (count, spikes, n)."""
    return getattr(operator, "signals", np.empty((operator.count, 0, operator.n)))


def compute_spike_strength(eigenvalues: Array | float, sqrt_aspect_ratio: float) -> Array:
    """Solve eigenvalue = θ + a + 1/θ for the strength θ, where a is `sqrt_aspect_ratio`.

    An eigenvalue within the bulk, which ends at 2 + a, gives θ = 1.
    """
    midpoint = np.maximum((eigenvalues - sqrt_aspect_ratio) / 2, 1)  # The mean of θ and 1/θ.
    return midpoint + np.sqrt(midpoint**2 - 1)


def compute_signal_overlap(strength: Array | float, sqrt_aspect_ratio: float) -> Array:
    """Compute cos² between the outlier's eigenvector and the signal, for `strength` ≥ 1."""
    return np.divide(1 - strength**-2.0, 1 + sqrt_aspect_ratio / strength)


def round_strength(strength: float) -> float:
    """Round `strength` to a power of `STRENGTH_GRID_RATIO`, with three significant digits."""
    exponent = round(np.log(strength) / np.log(STRENGTH_GRID_RATIO))
    return float(f"{STRENGTH_GRID_RATIO**exponent:.3g}")


def _require_strengths(strength: Any) -> tuple[float, ...]:
    """Convert one strength, or a sequence of them, to a tuple."""
    strength = strength.tolist() if isinstance(strength, np.ndarray) else strength
    values = strength if isinstance(strength, list | tuple) else [strength]
    limits.require_count("the number of strengths", len(values), 1, limits.MAX_COMPONENTS)
    return tuple(_require_in_range("strength", value, limits.MAX_STRENGTH) for value in values)


def _require_in_range(name: str, value: object, maximum: float) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) <= maximum):
        raise InputError(f"{name} must be a number from 0 to {maximum:,g}; got {value!r}.")
    return float(value)

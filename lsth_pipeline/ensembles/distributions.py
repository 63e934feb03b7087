"""Distributions of one entry of √n·X. Each has mean 0 and variance 1."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from lsth_pipeline.ensembles.variates import (
    MAX_NORMAL,
    CategoricalSampler,
    Rng,
    sample_in_chunks,
    sample_normals,
    sample_quantile_levels,
    sample_uint32,
)
from lsth_pipeline.errors import InputError
from lsth_pipeline.linalg.operators import Array

TAIL_VALUE_COUNT = 8  # A matrix exceeds the last extrapolated value with probability about e⁻⁸.
MIN_ENDPOINT_COUNT = 100  # An extreme value that this many entries take is the end of the support.
# A tail's exponent is measured between the 10th and the 300th most extreme entries.
MIN_TAIL_RANK = 10
TAIL_RANK_RATIO = 30
SIGNIFICANT_STRENGTH = 1.5  # No fluctuation of the bulk's edge reaches this.


def compute_significant_strength(n: float, sqrt_aspect_ratio: float = 0) -> float:
    """Return the strength of a spike whose eigenvalue is five Tracy–Widom units outside the bulk.

    One entry of that size, in the matrix's units, has the same eigenvalue.
    """
    return min(1 + 2.5 * ((1 + sqrt_aspect_ratio) / n) ** (1 / 3), SIGNIFICANT_STRENGTH)


class Distribution(ABC):
    """A standardised scalar distribution. A subclass defines `name`, `support` and `quantile`.

    Attributes:
        name: The name in the ensemble's description.
        is_discrete: Whether `support` is exact, and not a quadrature rule.
        is_gaussian: Whether the entries of a block are independent Gaussians.
        max_magnitude: If not None, a bound on `sample`'s values, which lets large matrices store
            them in 16-bit fixed point.
    """

    name: str
    is_discrete = False
    is_gaussian = False
    max_magnitude: float | None = None

    @property
    @abstractmethod
    def support(self) -> tuple[Array, Array]:
        """The values and their probabilities; a quadrature rule for a continuous distribution."""

    @abstractmethod
    def quantile(self, levels: Array) -> Array:
        """Evaluate the inverse distribution function at `levels`, which lie in (0, 1)."""

    @sample_in_chunks
    def sample(self, rng: Rng, count: int) -> Array:
        """Sample `count` independent values in float32."""
        return self.quantile(sample_quantile_levels(rng, count)).astype(np.float32)

    def sample_unscaled(self, rng: Rng, count: int) -> tuple[Array, float]:
        """Return the values of `sample` as an array and its unit, for a caller that rescales."""
        return self.sample(rng, count), 1.0

    def describe(self) -> dict[str, Any]:
        """Return the name and parameters as JSON data."""
        return {"name": self.name}

    @cached_property
    def skewness(self) -> float:
        """The third cumulant."""
        values, probabilities = self.support
        return float(probabilities @ values**3)

    @cached_property
    def kurtosis(self) -> float:
        """The excess kurtosis, which is the fourth cumulant κ₄."""
        values, probabilities = self.support
        return float(probabilities @ values**4 - 3)

    @property
    def is_binary(self) -> bool:
        """Whether the distribution takes exactly two values."""
        return self.is_discrete and len(self.support[0]) == 2

    @cached_property
    def support_sampler(self) -> CategoricalSampler:
        """A sampler of `support`."""
        return CategoricalSampler(*self.support)

    @cached_property
    def mode_decomposition(self) -> tuple[float, CategoricalSampler]:
        """The mode of `support`, and a sampler of the other values' differences from it."""
        values, probabilities = self.support
        mode_index = probabilities.argmax()
        differences = np.delete(values - values[mode_index], mode_index)
        sampler = CategoricalSampler(differences, np.delete(probabilities, mode_index))
        return float(values[mode_index]), sampler

    def compute_cumulant(self, tilts: Array) -> Array:
        """Compute log E exp(t·x) for each t in `tilts`."""
        return _compute_log_mgf(tilts, *self.support)

    def compute_energy_cumulant(self, tilts: Array) -> Array:
        """Compute log E exp(t·x²) for each t in `tilts`."""
        values, probabilities = self.support
        return _compute_log_mgf(tilts, values**2, probabilities)

    def compute_surprisal(self, independent_surprisal: float) -> float:
        """Compute −log of a block's probability, from its value for independent entries."""
        return independent_surprisal

    def extrapolate_tails(self, entry_count: float) -> Distribution:
        """Extend a histogram of `entry_count` entries beyond its extremes.

        Returns:
            The extended distribution, or `self` if there is no tail to extend.
        """
        return self


def _compute_log_mgf(tilts: Array, values: Array, probabilities: Array) -> Array:
    """Compute the log moment-generating function without overflow."""
    max_exponent = np.maximum(tilts * values.max(), tilts * values.min())
    exponents = tilts[..., None] * values - max_exponent[..., None]
    return max_exponent + np.log(np.exp(exponents) @ probabilities)


class Gaussian(Distribution):
    """The standard normal distribution."""

    name = "gaussian"
    is_gaussian = True
    max_magnitude = MAX_NORMAL

    @cached_property
    def support(self) -> tuple[Array, Array]:
        values = np.linspace(-8, 8, 65)
        density = np.exp(-(values**2) / 2)
        return values, density / density.sum()

    def quantile(self, levels: Array) -> Array:
        return ndtri(levels)

    @sample_in_chunks
    def sample(self, rng: Rng, count: int) -> Array:
        return sample_normals(rng, count)

    def compute_cumulant(self, tilts: Array) -> Array:
        return tilts**2 / 2


class Uniform(Distribution):
    """The uniform distribution on [−√3, √3]."""

    name = "uniform"
    max_magnitude = 3**0.5

    @cached_property
    def support(self) -> tuple[Array, Array]:
        nodes, weights = np.polynomial.legendre.leggauss(16)
        return 3**0.5 * nodes, weights / 2

    def quantile(self, levels: Array) -> Array:
        return (levels - 0.5) * 12**0.5

    @sample_in_chunks
    def sample(self, rng: Rng, count: int) -> Array:
        integers, unit = self.sample_unscaled(rng, count)
        return integers.astype(np.float32) * unit

    def sample_unscaled(self, rng: Rng, count: int) -> tuple[Array, float]:
        return sample_uint32(rng, count).view(np.int32), 3**0.5 / 2**31


class Discrete(Distribution):
    """The distribution with `values` and `weights`, standardised to mean 0 and variance 1."""

    name = "discrete"
    is_discrete = True

    def __init__(self, values: Sequence[float] | Array, weights: Sequence[float] | Array) -> None:
        values, weights = np.asarray(values, float), np.asarray(weights, float)
        if values.ndim != 1 or values.shape != weights.shape:
            raise InputError(
                "`values` and `weights` must be one-dimensional and of equal length; got shapes "
                f"{values.shape} and {weights.shape}."
            )
        if not (np.isfinite(values).all() and np.isfinite(weights).all() and (weights >= 0).all()):
            raise InputError(
                "`values` must be finite, and `weights` finite and non-negative; got "
                f"values={values} and weights={weights}."
            )
        self.values, value_indices = np.unique(values[weights > 0], return_inverse=True)
        self.weights = np.bincount(value_indices, weights[weights > 0])
        if len(self.values) < 2:
            raise InputError(
                "`values` must include two distinct values of positive weight; got "
                f"values={values} and weights={weights}."
            )

    @cached_property
    def support(self) -> tuple[Array, Array]:
        probabilities = self.weights / self.weights.sum()
        centred = self.values - probabilities @ self.values
        return centred / np.sqrt(probabilities @ centred**2), probabilities

    def quantile(self, levels: Array) -> Array:
        values, probabilities = self.support
        return values[np.searchsorted(np.cumsum(probabilities[:-1]), levels)]

    def sample(self, rng: Rng, count: int) -> Array:
        return self.support_sampler.sample(rng, count)

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "values": self.values.tolist(), "weights": self.weights.tolist()}

    def extrapolate_tails(self, entry_count: float) -> Distribution:
        values, probabilities = self.support
        counts = probabilities * entry_count
        n = (2 * entry_count) ** 0.5
        max_value = n**0.5 * compute_significant_strength(n)
        upper_values, upper_counts = _extrapolate_tail(values[::-1], counts[::-1], max_value)
        lower_values, lower_counts = _extrapolate_tail(-values, counts, max_value)
        if not len(upper_values) + len(lower_values):
            return self
        return Discrete(
            [*values, *upper_values, *-lower_values], [*counts, *upper_counts, *lower_counts]
        )


def _extrapolate_tail(values: Array, counts: Array, max_value: float) -> tuple[Array, Array]:
    """Return values above the maximum `values[0]`, and their expected counts in one matrix.

    The tail is continued as a power law, which overestimates any lighter tail, up to `max_value`.
    Each interval over which it decays by a factor of e is represented by its outer endpoint.
    """
    ranks = np.cumsum(counts)
    outer_rank = max(MIN_TAIL_RANK, ranks[0])
    inner_rank = min(TAIL_RANK_RATIO * outer_rank, counts[values > 0].sum() / 2)
    if len(values) == 2 or ranks[0] >= MIN_ENDPOINT_COUNT or inner_rank < 2 * outer_rank:
        return np.empty(0), np.empty(0)
    outer_value, inner_value = np.interp(np.log([outer_rank, inner_rank]), np.log(ranks), values)
    exponent = np.log(outer_value / inner_value) / np.log(inner_rank / outer_rank)
    tail_ranks = np.exp(-np.arange(TAIL_VALUE_COUNT + 1))
    tail_values = np.minimum(outer_value * (outer_rank / tail_ranks) ** exponent, max_value)
    is_new = tail_values > values[0]
    return tail_values[is_new], np.expm1(1) * tail_ranks[is_new]


class Rademacher(Discrete):
    """The uniform distribution on {−1, 1}."""

    name = "rademacher"

    def __init__(self) -> None:
        super().__init__([-1, 1], [1, 1])

    def describe(self) -> dict[str, Any]:
        return {"name": self.name}

"""An approximation of a large dense Wigner ensemble that costs about as much as the GOE."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from lsth_pipeline.ensembles.base import Cost, Ensemble
from lsth_pipeline.ensembles.dense import estimate_dense_cost, sample_dense_operator
from lsth_pipeline.ensembles.distributions import Discrete, Distribution
from lsth_pipeline.ensembles.goe import GOE, MatrixFreeGOE
from lsth_pipeline.ensembles.norm_statistics import sample_norm_statistics
from lsth_pipeline.ensembles.variates import Rng
from lsth_pipeline.errors import InputError
from lsth_pipeline.linalg.operators import Array, MeasurableOperator, NormStatistics, Operator

MAX_SKEWNESS_ERROR = 0.1  # This shifts no statistic by a tenth of its standard deviation.
MAX_MOMENT_ERROR = 0.1  # In units of √n: the error in the kurtosis or the diagonal's variance.
MAX_BULK_SQUARE = 1.5  # In units of √n: the largest squared entry that the Gaussian part replaces.


class Universal(Ensemble):
    """A GOE plus sparse jumps, with the norm statistics and resampled blocks of `entries`.

    This is an approximation. Tree statistics and AMP's iterates are universal: the distribution of
    the entries shifts them by about skewness/√n and kurtosis/n, and their standard deviation is of
    order 1/√n. The jumps therefore match the skewness, and the kurtosis to within a fraction of √n.
    """

    supports_state_evolution = True

    def __init__(self, entries: Ensemble) -> None:
        if not entries.supports_universal_approximation:
            raise InputError(
                "The `entries` of the ensemble 'universal' must be a distribution of independent "
                f"entries, such as 'rademacher'; got {entries.describe()['name']!r}."
            )
        self.entries = entries
        self.distribution = entries.distribution
        self.diagonal = entries.diagonal

    def describe(self) -> dict[str, Any]:
        return {"name": "universal", "entries": self.entries.describe()}

    def sample_operator(self, n: int, rngs: Sequence[Rng], products: int) -> MeasurableOperator:
        fraction, jumps = compute_jumps(self.distribution, n)
        terms: list[tuple[float, Operator]] = [(1 - fraction, MatrixFreeGOE(n, rngs, products))]
        if jumps:
            terms.append((fraction, sample_dense_operator(jumps, 1.0, n, rngs)))
        return WeightedSum(
            terms, partial(sample_norm_statistics, self.distribution, self.diagonal, n, rngs)
        )

    def estimate_cost(self, n: int, products: int) -> Cost:
        cost = GOE().estimate_cost(n, products)
        jumps = compute_jumps(self.distribution, n).distribution
        if not jumps:
            return cost
        jump_cost = estimate_dense_cost(jumps, n, products)
        return Cost(cost.seconds + jump_cost.seconds, cost.bytes + jump_cost.bytes)

    def extrapolate_tails(self, n: int) -> Ensemble:
        # The new values become jumps. They stay below √n, where an entry would change the norm.
        extended = self.entries.extrapolate_tails(n)
        return self if extended is self.entries else Universal(extended)

    def is_accurate(self, n: int) -> bool:
        """Return whether the kurtosis and the diagonal are within `MAX_MOMENT_ERROR` at `n`."""
        fraction, jumps = compute_jumps(self.distribution, n)
        kurtosis = fraction**2 * jumps.kurtosis if jumps else 0
        error = max(abs(kurtosis - self.distribution.kurtosis), self.diagonal**2)
        return fraction < 1 and error < MAX_MOMENT_ERROR * n**0.5


class WeightedSum:
    """Σ √fraction·X over independent `terms` (fraction, X), whose variance fractions sum to 1."""

    dtype = MatrixFreeGOE.dtype

    def __init__(
        self,
        terms: Sequence[tuple[float, Operator]],
        measure_norm_statistics: Callable[[], NormStatistics],
    ) -> None:
        _, first_operator = terms[0]
        self.n, self.count = first_operator.n, first_operator.count
        self._terms = terms
        self.measure_norm_statistics = measure_norm_statistics

    def multiply(self, block: Array) -> Array:
        return reduce(add, (fraction**0.5 * term.multiply(block) for fraction, term in self._terms))


class Jumps(NamedTuple):
    """The sparse term of `Universal`. Its distribution is None if the GOE alone suffices."""

    variance_fraction: float
    distribution: Distribution | None


@lru_cache(maxsize=8)
def compute_jumps(distribution: Distribution, n: int) -> Jumps:
    """Collect the tail values of `distribution`, plus one value for its remaining skewness.

    A value a of probability p adds about p·a³ to the skewness and p·a⁴ to the kurtosis. A larger a
    gives a sparser matrix, so a is about as large as `MAX_MOMENT_ERROR` allows.
    """
    support, masses = distribution.support
    max_bulk_value = np.sqrt(MAX_BULK_SQUARE * n**0.5)
    is_tail = (np.abs(support) > max_bulk_value) & (masses * n**2 > 1e-4)
    values, probabilities = support[is_tail], masses[is_tail]
    skewness = distribution.skewness - probabilities @ values**3
    if abs(skewness) > MAX_SKEWNESS_ERROR:
        kurtosis = (
            distribution.kurtosis - probabilities @ values**4 + 0.8 * MAX_MOMENT_ERROR * n**0.5
        )
        extra_value = np.copysign(np.clip(kurtosis / abs(skewness), 3, max_bulk_value), skewness)
        values, probabilities = np.append(values, extra_value), np.append(probabilities, 0)
        for _ in range(8):  # Centring reduces the skewness, so iterate to a fixed point.
            mean, second, third = (probabilities @ values**power for power in (1, 2, 3))
            deficit = distribution.skewness - (third - 3 * mean * second + 2 * mean**3)
            probabilities[-1] = np.clip(probabilities[-1] + deficit / extra_value**3, 0, 0.2)
    if not probabilities.any():
        return Jumps(0.0, None)
    variance = probabilities @ values**2 - (probabilities @ values) ** 2
    jumps = Discrete([0, *values], [1 - probabilities.sum(), *probabilities])
    return Jumps(min(1.0, float(variance)), jumps)

"""The `Ensemble` interface, and the registry of ensembles by name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from lsth_pipeline.ensembles.distributions import Distribution
from lsth_pipeline.ensembles.variates import Rng, sample_quantile_levels
from lsth_pipeline.linalg.operators import Array, MeasurableOperator
from lsth_pipeline.registry import build_registered


class Cost(NamedTuple):
    """The approximate time and memory of one sample.

    It determines batch sizes, which must be reproducible, so it comes from a formula and never from
    a measurement.
    """

    seconds: float
    bytes: float


class Ensemble(ABC):
    """A distribution over symmetric n×n matrices whose entries have variance 1/n.

    A subclass implements `describe`, `sample_operator` and `estimate_cost`. The other methods
    default to independent entries with no signal. A family that can be fitted to a matrix also has
    a class method `estimate_parameters`.

    Attributes:
        distribution: The distribution of an off-diagonal entry of √n·X.
        diagonal: The standard deviation of a diagonal entry, relative to the other entries.
        has_independent_entries: If false, detection first removes signals and batch effects.
        supports_universal_approximation: Whether `Universal` can approximate this ensemble.
    """

    distribution: Distribution
    diagonal: float
    has_independent_entries = True
    supports_universal_approximation = False

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return the name and parameters as JSON data, which `build_ensemble` accepts."""

    @abstractmethod
    def sample_operator(self, n: int, rngs: Sequence[Rng], products: int) -> MeasurableOperator:
        """Sample one n×n matrix from each generator in `rngs`.

        Args:
            n: The matrix size.
            rngs: One generator for each matrix.
            products: The number of vectors that each matrix is expected to multiply.
        """

    @abstractmethod
    def estimate_cost(self, n: int, products: int) -> Cost:
        """Estimate the cost of sampling one n×n matrix and multiplying `products` vectors."""

    def matrix(self, n: int, rng: np.random.Generator | int | None = None) -> Array:
        """Sample one dense matrix.

        Args:
            n: The matrix size.
            rng: A NumPy generator or a seed.

        Returns:
            A symmetric float64 array of shape (n, n).
        """
        generator = np.random.default_rng(rng)
        matrix = np.empty((n, n))
        for row in range(n):
            levels = sample_quantile_levels(generator, n - row)
            matrix[row, row:] = matrix[row:, row] = self.distribution.quantile(levels)
        matrix[np.diag_indices(n)] *= self.diagonal
        matrix /= np.sqrt(n)
        return matrix

    def resample_block(self, n: int, size: int, pair_count: int, rng: Rng) -> Array:
        """Sample principal blocks of an n×n matrix in antithetic pairs.

        The two blocks of a pair hold the distribution's quantiles at levels u and 1 − u.

        Returns:
            A float32 array of shape (2·pair_count, size, size).
        """
        blocks = np.empty((2 * pair_count, size, size), np.float32)
        rows, columns = np.triu_indices(size)
        entry_std = np.where(rows == columns, self.diagonal, 1) / np.sqrt(n)
        for pair in blocks.reshape(pair_count, 2, size, size):
            levels = sample_quantile_levels(rng, len(rows))
            entries = self.distribution.quantile(np.stack([levels, 1 - levels])) * entry_std
            pair[:, rows, columns] = pair[:, columns, rows] = entries
        return blocks

    def get_sqrt_aspect_ratio(self, n: int) -> float:
        """Return √(n/p) for a Gram matrix of p features, and 0 for a Wigner matrix.

        This is the limit of tr X³/n for the noise, and it determines AMP's Onsager coefficients.
        """
        return 0.0

    def get_rounding_step(self, n: int) -> float:
        """Return the step to which `sample_operator` rounds the entries of √n·X, or 0 if none."""
        return self.noise.get_rounding_step(n) if self.is_spiked else 0.0

    def bind_size(self, n: int) -> Self:
        """Return this ensemble with the `distribution` that its n×n matrices have."""
        return self

    def extrapolate_tails(self, n: int) -> Ensemble:
        """Extend a histogram fitted to one n×n matrix, so that it covers other matrices' extremes.

        Returns:
            The extended ensemble, or `self` if there is no tail to extend.
        """
        return self

    @property
    def supports_state_evolution(self) -> bool:
        """Whether the matrix is Wigner noise plus spikes, as state evolution assumes."""
        return False

    @property
    def noise(self) -> Ensemble:
        """The ensemble without its spike."""
        return self

    @property
    def is_spiked(self) -> bool:
        """Whether the ensemble specifies a spike, even one of strength 0."""
        return self.noise is not self

    @property
    def has_signal(self) -> bool:
        """Whether the ensemble has a spike of positive strength."""
        return False

    def replace_noise(self, noise: Ensemble) -> Ensemble:
        """Return the ensemble that adds this one's spike, if it has one, to `noise`."""
        return noise

    def bind_signal(self, signal: Any) -> Self:
        """Return this ensemble with `signal`, as `Spiked` takes it, in any spike that has none."""
        return self

    def sample_spikes(self, n: int, rng: Rng) -> list[tuple[float, Array]]:
        """Return the nominal strength and a random unit signal of each spike."""
        return []


# The package's `__init__` fills this in. It is defined here because `Spiked`, which it lists, looks
# up its noise by name.
ENSEMBLES: dict[str, Callable[..., Ensemble]] = {}


def build_ensemble(ensemble: str | Mapping[str, Any] | Ensemble) -> Ensemble:
    """Build a registered ensemble.

    Args:
        ensemble: A name such as "goe" or "wishart=500", the output of `Ensemble.describe`, or an
            `Ensemble`, which is returned unchanged.

    Raises:
        InputError: The name is unknown, or its parameters are invalid.
    """
    if isinstance(ensemble, Ensemble):
        return ensemble
    return build_registered("ensemble", ensemble, ENSEMBLES)

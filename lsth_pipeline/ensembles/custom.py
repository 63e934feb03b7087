"""Ensembles defined by a user's sampler of entries or of whole matrices.

A prior's id includes a fingerprint of these objects, which covers the names of their classes and
instance attributes. Renaming one changes the ids of custom priors.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any, Self

import numpy as np

from lsth_pipeline.ensembles.base import Cost, Ensemble
from lsth_pipeline.ensembles.distributions import Discrete, Distribution
from lsth_pipeline.ensembles.estimation import BINS_PER_UNIT
from lsth_pipeline.ensembles.variates import Rng, call_sampler, sample_in_chunks, sample_source
from lsth_pipeline.ensembles.wigner import Wigner
from lsth_pipeline.errors import InputError
from lsth_pipeline.linalg.lanczos import count_edge_steps, estimate_norms
from lsth_pipeline.linalg.operators import Array, MeasurableOperator, split_rows
from lsth_pipeline.registry import require_name

PILOT_SAMPLE_SIZE = 2**20  # This estimates a mean to 0.001 standard deviations.
DEFAULT_PILOT_MATRIX_SIZE = 256  # Used until `bind_size` supplies n.


@dataclass(frozen=True, eq=False)
class DrawnLaw(Distribution):
    """A distribution defined by a sampler. A pilot sample provides its support and quantiles."""

    source: Any  # A function of (size, rng), or a SciPy distribution.
    mean: float
    std: float
    name: str

    def describe(self) -> dict[str, Any]:
        return {"name": self.name}

    @sample_in_chunks
    def sample(self, rng: Rng, count: int) -> Array:
        return self.sample_float64(rng, count).astype(np.float32)

    def sample_float64(self, rng: Rng, count: int) -> Array:
        """Sample `count` values from `source`, and standardise them by `mean` and `std`."""
        values = sample_source(self.source, count, rng)
        return (values - self.mean) / self.std

    @cached_property
    def _pilot(self) -> Discrete:
        values = self.sample_float64(np.random.default_rng(0), PILOT_SAMPLE_SIZE)
        mean, std = values.mean(), values.std()
        mean_tolerance = 6 / PILOT_SAMPLE_SIZE**0.5
        std_tolerance = 0.01 + 0.003 * np.std(values**2)
        if abs(mean) > mean_tolerance or abs(std - 1) > std_tolerance:
            raise InputError(
                f"The samples of `draw` have mean {self.mean + self.std * mean:.4g} and standard "
                f"deviation {self.std * std:.4g}; expected {self.mean:.4g} and {self.std:.4g}. "
                "Pass the exact values as mean= and std=."
            )
        return _build_histogram(values)

    @property
    def support(self) -> tuple[Array, Array]:
        return self._pilot.support

    def quantile(self, levels: Array) -> Array:
        return self._pilot.quantile(levels)


class CustomEntries(Wigner):
    """Independent entries from a SciPy distribution, or from a function `draw(size, rng)`.

    The entries are standardised by `mean` and `std`. These must be exact and not estimated, because
    an error δ in the mean adds a spike of strength δ√n.

    Args:
        draw: A frozen SciPy distribution, or a function that returns `size` samples.
        mean: The mean of a sample. Defaults to the SciPy distribution's, or to 0 for a function.
        std: Its standard deviation. Defaults to the SciPy distribution's, or to 1 for a function.
        diagonal: The standard deviation of the diagonal, relative to the other entries.
        name: The name in the prior's description.

    Raises:
        InputError: `draw` is not a sampler, or another argument is out of range.
    """

    distribution: DrawnLaw

    def __init__(
        self,
        draw: Any,
        *,
        mean: float | None = None,
        std: float | None = None,
        diagonal: float = 1.0,
        name: str = "custom",
    ) -> None:
        if not (callable(draw) or hasattr(draw, "rvs")):
            raise InputError(
                f"`draw` must be a SciPy distribution or a function draw(size, rng); got {draw!r}."
            )
        try:
            default_mean, default_std = (
                (draw.mean(), draw.std()) if hasattr(draw, "rvs") else (0, 1)
            )
        except TypeError, AttributeError:
            raise InputError(
                "`draw` must be a univariate distribution with its parameters, as in "
                f"CustomEntries(scipy.stats.t(5)), or a function draw(size, rng); got {draw!r}."
            ) from None
        mean = default_mean if mean is None else mean
        std = default_std if std is None else std
        is_finite = all(
            isinstance(value, Real) and np.isfinite(float(value)) for value in (mean, std, diagonal)
        )
        if not is_finite or std <= 0:
            raise InputError(
                "`mean`, `std` and `diagonal` must be finite, and `std` positive; got "
                f"mean={mean}, std={std} and diagonal={diagonal}."
            )
        distribution = DrawnLaw(draw, float(mean), float(std), require_name(name))
        super().__init__(distribution, float(diagonal))

    def has_universal_edge(self, n: int) -> bool:
        """Return false, because the pilot sample is too small to show that the tails are light."""
        return False

    def bind_size(self, n: int) -> Self:
        """Return a copy with no cached pilot, since a global that `draw` reads may have changed."""
        bound = copy(self)
        Wigner.__init__(bound, replace(self.distribution), self.diagonal)
        return bound

    def matrix(self, n: int, rng: Rng | int | None = None) -> Array:
        matrix = np.empty((n, n))
        rows, columns = np.triu_indices(n)
        entries = self.distribution.sample_float64(np.random.default_rng(rng), len(rows))
        entries[rows == columns] *= self.diagonal
        matrix[rows, columns] = matrix[columns, rows] = entries / np.sqrt(n)
        return matrix


class CustomMatrices(Ensemble):
    """Whole matrices from a function `sample(n, rng)`.

    The prior's bounds hold for any such ensemble whose rows are exchangeable. Block detection and
    resampling treat the entries as independent, with the histogram of a pilot sample.

    Args:
        sample: Returns a symmetric n×n matrix whose entries have mean 0 and variance 1/n.
        name: The name in the prior's description.

    Raises:
        InputError: `sample` is not callable, or `name` is invalid.
    """

    def __init__(self, sample: Callable[[int, Rng], Any], *, name: str = "custom") -> None:
        if not callable(sample):
            raise InputError(f"`sample` must be a function sample(n, rng); got {sample!r}.")
        self._sample, self._name = sample, require_name(name)

    def describe(self) -> dict[str, Any]:
        return {"name": self._name}

    def bind_size(self, n: int) -> Self:
        bound = copy(self)
        bound._pilot = self._fit_pilot(n)
        return bound

    @cached_property
    def _pilot(self) -> Wigner:
        return self._fit_pilot(DEFAULT_PILOT_MATRIX_SIZE)

    def _fit_pilot(self, n: int) -> Wigner:
        """Fit independent entries to a pilot sample of n×n matrices."""
        rng = np.random.default_rng(0)
        samples = [self.matrix(n, rng) for _ in range(min(1000, 1 + PILOT_SAMPLE_SIZE // n**2))]
        upper_indices = np.triu_indices(n, 1)
        entries = np.concatenate([sample[upper_indices] for sample in samples]) * n**0.5
        diagonal = np.sqrt(n * np.mean([sample.diagonal() ** 2 for sample in samples]))
        return Wigner(_build_histogram(entries), float(diagonal))

    @property
    def distribution(self) -> Distribution:  # type: ignore[override]
        return self._pilot.distribution

    @property
    def diagonal(self) -> float:  # type: ignore[override]
        return self._pilot.diagonal

    def matrix(self, n: int, rng: Rng | int | None = None) -> Array:
        return self._sample_validated(n, np.random.default_rng(rng)).astype(float, copy=False)

    def _sample_validated(self, n: int, rng: Rng) -> Array:
        """Sample one matrix, and check its symmetry and scale."""
        matrix = call_sampler(self._sample, n, rng, (n, n))
        asymmetry = max(np.abs(matrix[rows] - matrix[:, rows].T).max() for rows in split_rows(n))
        if asymmetry > 1e-6 * max(matrix.max(), -matrix.min()):
            raise InputError(
                f"`sample` must return a symmetric matrix; got max |X − Xᵀ| = {asymmetry:.3g}."
            )
        energies = np.vecdot(matrix, matrix)
        if n >= 50 and (energies.mean() < 1 / 3 or np.median(energies) > 3):
            raise InputError(
                "`sample` must return entries of mean 0 and variance 1/n; got a mean square of "
                f"{energies.mean():.3g}/n."
            )
        return matrix

    def sample_operator(self, n: int, rngs: Sequence[Rng], products: int) -> MeasurableOperator:
        # Deferred, because it imports Numba.
        from lsth_pipeline.ensembles.triangles import PackedOperator

        is_lower = np.tri(n, k=-1, dtype=bool)
        triangles, diagonals = [], []
        for rng in rngs:
            matrix = self._sample_validated(n, rng)
            triangles.append(np.multiply(matrix[is_lower], n**0.5, dtype=np.float32))
            diagonals.append(np.multiply(matrix.diagonal(), n**0.5, dtype=np.float32))
        return PackedOperator(triangles, np.array(diagonals), partial(estimate_norms, rngs=rngs))

    def estimate_cost(self, n: int, products: int) -> Cost:
        return Cost(3e-4 + n**2 * (1.5e-8 + 3e-11 * (products + count_edge_steps(n))), 30 * n**2)


def _build_histogram(values: Array) -> Discrete:
    """Bin standardised `values` uniformly in asinh(x), and represent each bin by its mean."""
    bins = np.rint(BINS_PER_UNIT * np.arcsinh(values)).astype(int)
    bins -= bins.min()
    counts, sums = np.bincount(bins), np.bincount(bins, values)
    return Discrete(sums[counts > 0] / counts[counts > 0], counts[counts > 0])

"""Matrices with independent entries from any distribution."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from lsth_pipeline.ensembles.base import Cost, Ensemble
from lsth_pipeline.ensembles.dense import (
    estimate_dense_cost,
    get_fixed_point_step,
    get_storage_density,
    sample_dense_operator,
)
from lsth_pipeline.ensembles.distributions import Distribution
from lsth_pipeline.ensembles.estimation import (
    CleanEntries,
    fit_diagonal_weight,
    fit_distribution,
)
from lsth_pipeline.ensembles.goe import GOE
from lsth_pipeline.ensembles.norm_statistics import sample_norms
from lsth_pipeline.ensembles.universal import Universal
from lsth_pipeline.ensembles.variates import Rng
from lsth_pipeline.errors import InputError
from lsth_pipeline.linalg.lanczos import count_norm_steps, estimate_norms
from lsth_pipeline.linalg.operators import Array, MeasurableOperator, Operator
from lsth_pipeline.linalg.scaling import Scaling

MIN_UNIVERSAL_EDGE_SIZE = 1000  # From this n, `sample_norms` matches Lanczos's accuracy of 10⁻³.
MIN_APPROXIMATION_SIZE = 1500  # Below this n, exact sampling is fast enough.
TYPICAL_PRODUCT_COUNT = 20  # Samplers are compared at about the default prior's product count.


@dataclass(frozen=True)
class Wigner(Ensemble):
    """X_ij = X_ji are independent samples of `distribution`, divided by √n (Definition 1.1)."""

    distribution: Distribution
    diagonal: float = 1.0

    supports_state_evolution = True
    supports_universal_approximation = True

    def __post_init__(self) -> None:
        if not (isinstance(self.diagonal, Real) and 0 <= self.diagonal < np.inf):
            raise InputError(
                f"`diagonal` must be a finite, non-negative number; got {self.diagonal!r}."
            )

    @classmethod
    def estimate_parameters(cls, entries: CleanEntries, scaling: Scaling) -> Ensemble:
        """Fit an ensemble of independent entries to `entries`, standardised by `scaling`.

        Returns:
            The GOE if the entries are Gaussian or too few to fit. Otherwise the fastest sampler of
            the fitted distribution, which may be the `Universal` approximation.
        """
        distribution = fit_distribution(entries, scaling)
        if distribution is None:
            return GOE()
        diagonal = fit_diagonal_weight(entries, scaling, distribution)
        if distribution.is_gaussian and diagonal <= 1:
            return GOE()
        return Wigner(distribution, diagonal).select_fastest_sampler(entries.n)

    def describe(self) -> dict[str, Any]:
        description = self.distribution.describe()
        return description if self.diagonal == 1 else description | {"diagonal": self.diagonal}

    def has_universal_edge(self, n: int) -> bool:
        """Return whether the tails are light enough for `sample_norms`, which replaces Lanczos."""
        max_entry = np.abs(self.distribution.support[0]).max()
        return bool(
            n >= MIN_UNIVERSAL_EDGE_SIZE
            and self.distribution.kurtosis + self.diagonal**2 < 0.25 * n**0.5
            and max(1, self.diagonal) * max_entry < 0.4 * n**0.5
        )

    def sample_operator(self, n: int, rngs: Sequence[Rng], products: int) -> MeasurableOperator:
        return sample_dense_operator(self.distribution, self.diagonal, n, rngs, self._compute_norms)

    def get_rounding_step(self, n: int) -> float:
        return get_fixed_point_step(self.distribution, n)

    def _compute_norms(self, operator: Operator, rngs: Sequence[Rng]) -> Array:
        if self.has_universal_edge(operator.n):
            return sample_norms(self.distribution, self.diagonal, operator.n, rngs)
        return estimate_norms(operator, rngs)

    def estimate_cost(self, n: int, products: int) -> Cost:
        lanczos_steps = 0 if self.has_universal_edge(n) else count_norm_steps(n)
        return estimate_dense_cost(self.distribution, n, products + lanczos_steps)

    def extrapolate_tails(self, n: int) -> Ensemble:
        extended = self.distribution.extrapolate_tails(n * (n - 1) / 2)
        return self if extended is self.distribution else Wigner(extended, self.diagonal)

    def select_fastest_sampler(self, n: int) -> Ensemble:
        """Return the `Universal` approximation if it is accurate and faster at `n`, else `self`."""
        is_sparse = get_storage_density(self.distribution) < 1
        if n < MIN_APPROXIMATION_SIZE or is_sparse or not self.has_universal_edge(n):
            return self
        universal = Universal(self)
        is_faster = (
            universal.estimate_cost(n, TYPICAL_PRODUCT_COUNT).seconds
            < self.estimate_cost(n, TYPICAL_PRODUCT_COUNT).seconds
        )
        return universal if is_faster and universal.is_accurate(n) else self

"""The parts of a prior that describe its samples, and that define no bound."""

from typing import NamedTuple, Self

import numpy as np

from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.prior.layout import ITERATE_POWERS, StatisticLayout
from lsth_pipeline.prior.sampling import ObservableTotals

QUANTILE_LEVELS = 0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99
MAX_COVARIANCE_STEPS = 64  # the covariance's size is quadratic in the number of steps that it has


class Covariance(NamedTuple):
    """The joint second moments of the statistics of v and of the iterates.

    Attributes:
        indices: The statistics' ascending indices in the layout: all of `overlap` and `quadratic`,
            and `iterate_moment` at up to `MAX_COVARIANCE_STEPS` evenly spaced steps.
        matrix: Their covariance over the calibration samples. It may be singular.
    """

    indices: Array
    matrix: Array


class ObservableSummary(NamedTuple):
    """The summaries of the observables, whose last axis `index_observables` divides."""

    mean: Array
    std: Array
    quantiles: Array
    limit: Array

    @classmethod
    def from_totals(cls, totals: ObservableTotals, recovery_limit: Array | None) -> Self:
        """Summarise `totals`. `recovery_limit` has the limits of the leading observables."""
        moments, rows = totals
        limit = np.full(len(moments.mean), np.nan)
        if recovery_limit is not None:
            limit[: len(recovery_limit)] = recovery_limit
        return cls(moments.mean, moments.std, select_quantiles(np.sort(rows.T)), limit)


def select_quantiles(ordered: Array) -> Array:
    """Interpolate `QUANTILE_LEVELS` in each sorted row of `ordered`, giving (levels, rows)."""
    fractions, ranks = np.modf(np.multiply(QUANTILE_LEVELS, ordered.shape[1] - 1))
    lower, upper = ordered[:, ranks.astype(int)], ordered[:, ranks.astype(int) + 1]
    return (lower + fractions * (upper - lower)).T


def compute_covariance(layout: StatisticLayout, rows: Array) -> Covariance:
    """Compute the covariance over the calibration samples' `rows`."""
    all_indices = np.arange(layout.row_size)
    step_indices = np.linspace(0, layout.steps - 1, min(layout.steps, MAX_COVARIANCE_STEPS))
    moment_indices = all_indices[layout["iterate_moment"]].reshape(-1, ITERATE_POWERS)
    indices = np.concatenate(
        [
            all_indices[layout["overlap"]],
            all_indices[layout["quadratic"]],
            moment_indices[step_indices.round().astype(int)].ravel(),
        ]
    )
    return Covariance(indices, np.cov(rows[:, indices], rowvar=False))

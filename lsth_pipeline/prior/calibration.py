"""Split conformal calibration of the program's bounds from sampled statistics."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil

import numpy as np
from scipy.special import ndtri

from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.prior.asymptotics import Limits
from lsth_pipeline.prior.layout import ConstraintKind, StatisticLayout
from lsth_pipeline.prior.ranges import compute_ranges
from lsth_pipeline.prior.sampling import TEST_COUNT, Totals
from lsth_pipeline.prior.spec import Spec
from lsth_pipeline.prior.summaries import (
    QUANTILE_LEVELS,
    Covariance,
    ObservableSummary,
    compute_covariance,
    select_quantiles,
)

MIN_SAMPLES = 8  # gives two centring samples, the minimum for a standard deviation
# The minimum relative distance of an upper bound from its mean. It covers the rounding of a fitted
# distribution, whose largest entry may be constant, and lets Lanczos confirm a norm in few steps.
MIN_UPPER_BOUND_MARGIN = 0.03
MIN_RELATIVE_STD = 1e-5  # a smaller standard deviation is the sampler's float32 rounding error
# A matrix-free sampler draws these from their marginals, so they cannot share a threshold.
MARGINAL_FAMILIES = "norm", "row_energy", "largest_entry"


@dataclass(frozen=True, eq=False, repr=False)
class BasePrior:
    """A prior's statistics. All arrays except `thresholds` are indexed by `spec.layout`.

    Attributes:
        mean: The mean over all samples.
        std: The standard deviation over all samples.
        centre: The midpoint of the bounds; `anchor` for a statistic with only an upper bound.
        slack: The distance from `centre` to either bound.
        thresholds: Each family's median slack, in standard deviations.
        stored_anchor: See `anchor`. It is None in a prior with symmetric bounds.
        covariance: It is None in the copy of a prior that a stored result contains.
        quantiles: Of the calibration samples, with one row for each of `QUANTILE_LEVELS`.
        limit: The limit as n → ∞, or NaN. It and `quantiles` are None in a stored result, and in a
            store of the first release.
        observables: The statistics outside the layout, if there are any.
        totals_by_seed: The samples of a prior that has no store, which merging needs.
        store: The path or URL that the prior was read from, without credentials.
        earlier_ids: The ids of its store's earlier snapshots.
    """

    spec: Spec
    samples: int
    calibration_samples: int
    mean: Array
    std: Array
    centre: Array
    slack: Array
    thresholds: Array
    stored_anchor: Array | None = None
    covariance: Covariance | None = None
    quantiles: Array | None = None
    limit: Array | None = None
    observables: ObservableSummary | None = None
    totals_by_seed: dict[int, Totals] | None = None
    provenance: dict[str, str] = field(default_factory=dict)
    store: str | None = None
    earlier_ids: tuple[str, ...] = ()

    @property
    def anchor(self) -> Array:
        """The mean over the centring samples, from which deviations are measured."""
        return self.centre if self.stored_anchor is None else self.stored_anchor

    @property
    def high(self) -> Array:
        return self.centre + self.slack

    @property
    def low(self) -> Array:
        return np.where(self.spec.layout.is_upper_bound, -np.inf, self.centre - self.slack)

    def ceiling(self, family: str) -> float:
        """Return the upper bound of `family`: "norm", "row_energy" or "largest_entry"."""
        index = self.spec.layout[family].start
        return float(self.centre[index] + self.slack[index])

    def usage(self, statistics: Array, span: slice = slice(None)) -> Array:
        """Return each deviation from `anchor`, divided by the distance to the bound on its side.

        A value above 1 violates the bound. The result is signed for an upper-bound family.

        Args:
            statistics: The values of the statistics in `span`, on the last axis.
            span: A part of the layout; by default, all of it.
        """
        below, above = self._side_widths[:, span]
        with np.errstate(over="ignore", invalid="ignore"):
            deviation = statistics - self.anchor[span]
            usage = deviation / np.where(deviation > 0, above, -below)
        return np.where(np.isnan(usage), np.inf, usage)

    @cached_property
    def relaxed_interval(self) -> tuple[Array, Array]:
        """The `centre` and `slack` of equivalent bounds that have every valid value well inside.

        A bound at the end of a statistic's range is moved outwards, since values can attain it.
        """
        low_shift, high_shift = self._is_vacuous * (self.slack / 2)
        return (
            self.centre + high_shift - low_shift,
            self.slack + high_shift + low_shift,
        )

    @cached_property
    def _is_vacuous(self) -> Array:
        """Whether the lower and the upper bound are the ends of the statistic's range."""
        return np.isclose([self.low, self.high], compute_ranges(self.spec.layout), 1e-12, 0)

    @cached_property
    def _side_widths(self) -> Array:
        """The distances from `anchor` down to the lower bound and up to the upper bound."""
        offset = self.anchor - self.centre
        below, above = np.where(self._is_vacuous, np.inf, self.slack + np.array([offset, -offset]))
        return np.array([np.where(self.spec.layout.is_upper_bound, -above, below), above])

    @property
    def standard_error(self) -> Array:
        return self.std / np.sqrt(self.samples)

    @property
    def alpha_achieved(self) -> float:
        """The bound on the false rejection rate, which exceeds α if there are too few samples."""
        return min(1.0, max(self.spec.alpha, TEST_COUNT / (self.calibration_samples + 1)))

    @property
    def id(self) -> str:
        """A hash of the spec, the sample counts and the arrays. Stores depend on its value."""
        digest = hashlib.sha256(
            f"{self.spec.id} {self.samples} {self.calibration_samples}".encode()
        )
        for array in (self.mean, self.std, self.centre, self.slack, self.thresholds):
            digest.update(np.ascontiguousarray(array, "<f8").data)
        return digest.hexdigest()[:16]


def count_required_samples(alpha: float) -> int:
    """Return the minimum sample count whose calibration achieves `alpha`."""
    return ceil((ceil(TEST_COUNT / alpha) - 1) * 4 / 3) + 1


def calibrate_prior(spec: Spec, totals: Totals, limits: Limits | None = None) -> BasePrior:
    """Compute a prior's bounds and summaries from the totals of its samples."""
    layout, anchor = spec.layout, totals.centring.mean
    std = np.maximum(totals.centring.std, MIN_RELATIVE_STD * (1 + np.abs(anchor)))
    family_alpha = spec.alpha / TEST_COUNT
    (below, above), quantiles = _scan_rows(layout, totals.rows, anchor, std, family_alpha)

    # The matrix may be standardised by a fitted scale, and the ensemble fitted to another matrix.
    # For entries up to L, these give the largest entry a relative error of at most L/√n.
    largest_entry = layout["largest_entry"]
    fitting_error = -ndtri(family_alpha) * anchor[largest_entry] ** 2 / spec.n**0.5
    above[largest_entry] = np.hypot(above[largest_entry], fitting_error)
    above = np.maximum(above, MIN_UPPER_BOUND_MARGIN * anchor * layout.is_upper_bound)

    minimum, maximum = compute_ranges(layout)
    low, high = np.maximum(anchor - below, minimum), np.minimum(anchor + above, maximum)
    centre = np.where(layout.is_upper_bound, anchor, (low + high) / 2)
    slack = high - centre
    thresholds = [np.median((slack / std)[family.span]) for family in layout.families.values()]
    moments, observables = totals.centring + totals.calibrating, None
    if totals.observables is not None:
        recovery_limit = limits.recovery if limits else None
        observables = ObservableSummary.from_totals(totals.observables, recovery_limit)
    return BasePrior(
        spec=spec,
        samples=moments.count,
        calibration_samples=len(totals.rows),
        mean=moments.mean,
        std=moments.std,
        centre=centre,
        slack=slack,
        thresholds=np.array(thresholds),
        stored_anchor=anchor,
        covariance=compute_covariance(layout, totals.rows),
        quantiles=quantiles,
        limit=limits.statistics if limits else None,
        observables=observables,
    )


def _scan_rows(
    layout: StatisticLayout, rows: Array, anchor: Array, std: Array, family_alpha: float
) -> tuple[Array, Array]:
    """Return the distances from `anchor` to the lower and upper bounds, and the quantiles.

    Each of `MARGINAL_FAMILIES` is bounded by its own conformal quantile. The other families pool
    their levels. Each side of their statistics is scaled by the distance from `anchor` to the r-th
    most extreme value, and a sample's score is its largest scaled deviation.

    Scales that included a new sample would make its score exchangeable with the others. Those
    scales lie between the ones of ranks r and r − 1 among `rows`. The scores use the former and the
    bounds the latter, so the conformal guarantee holds although the scales come from `rows`.
    """
    tail_rank = max(2, round(family_alpha * len(rows)))
    scores, widths = np.full(len(rows), -np.inf), np.empty((2, layout.size))
    quantiles = np.empty((len(QUANTILE_LEVELS), layout.size))
    for family, span, deviations in layout.iter_chunks(rows):
        deviations -= anchor[span, None]
        ordered = np.sort(deviations, axis=1)
        quantiles[:, span] = anchor[span] + select_quantiles(ordered)
        if family.name in MARGINAL_FAMILIES:
            continue
        (below, above), widths[:, span] = (
            np.maximum([-ordered[:, rank - 1], ordered[:, -rank]], std[span])
            for rank in (tail_rank, tail_rank - 1)
        )
        np.maximum(scores, (deviations / above[:, None]).max(axis=0), out=scores)
        if family.constraint_kind is ConstraintKind.MEAN:
            np.maximum(scores, (deviations / -below[:, None]).max(axis=0), out=scores)
    pooled_alpha = family_alpha * (len(layout.families) - len(MARGINAL_FAMILIES))
    is_pooled = ~layout.build_mask(*MARGINAL_FAMILIES)
    widths[:, is_pooled] *= _compute_conformal_quantile(scores, pooled_alpha)
    for index in np.flatnonzero(~is_pooled):
        widths[:, index] = _compute_conformal_quantile(rows[:, index], family_alpha) - anchor[index]
    return np.maximum(widths, std), quantiles


def _compute_conformal_quantile(scores: Array, alpha: float) -> float:
    """Return the value that a new, exchangeable score exceeds with probability at most `alpha`."""
    rank = min(len(scores), ceil((len(scores) + 1) * (1 - alpha)))
    return float(np.sort(scores)[rank - 1])


def compute_family_usage(prior: BasePrior, rows: Array) -> Array:
    """Return each sample's largest `usage` in each family, with shape (samples, families)."""
    layout = prior.spec.layout
    usage = {name: np.full(len(rows), -np.inf) for name in layout.families}
    for family, span, values in layout.iter_chunks(rows):
        usage[family.name] = np.maximum(usage[family.name], prior.usage(values.T, span).max(axis=1))
    return np.transpose(list(usage.values()))

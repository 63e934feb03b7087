"""The plots of a prior."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.prior.calibration import BasePrior, compute_family_usage
from lsth_pipeline.prior.layout import ITERATE_POWERS
from lsth_pipeline.prior.moments import Moments
from lsth_pipeline.prior.sampling import Totals
from lsth_pipeline.report.plots.style import (
    BAND_STYLE,
    BLACK,
    BLUE,
    BOUND_STYLE,
    GREY,
    MAX_DEVIATION_DRAWN,
    RED,
    create_subplots,
)
from lsth_pipeline.report.prediction import Prediction

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The convergence plot tracks the first statistic of these families.
TITLE_BY_TRACKED_FAMILY = {"quadratic": "vᵀXv / n", "overlap": "⟨1, v⟩ / n", "norm": "‖X‖"}
FLOAT32_TOLERANCE = 1e-4  # the samples' statistics are stored in float32


class SamplingHistory(NamedTuple):
    """The values that the plots compute from a prior's batches.

    Attributes:
        running_moments: The cumulative moments of the tracked statistics after each batch.
        deviations: Shape (calibration samples, families); the largest deviation ÷ slack.
    """

    running_moments: list[Moments]
    deviations: Array


def compute_history(prior: BasePrior, batches: Iterable[Totals]) -> SamplingHistory:
    """Compute the sampling history of `prior` in one pass over `batches`."""
    layout = prior.spec.layout
    indices = [layout[family].start for family in TITLE_BY_TRACKED_FAMILY]
    running_moments: list[Moments] = []
    deviations = []
    for batch in batches:
        pooled = batch.centring + batch.calibrating
        moments = Moments(pooled.count, pooled.mean[indices], pooled.squares[indices])
        running_moments.append(running_moments[-1] + moments if running_moments else moments)
        deviations.append(compute_family_usage(prior, batch.rows))
    return SamplingHistory(running_moments, np.concatenate(deviations))


def plot_gram_matrix(prior: BasePrior) -> Figure:
    """Plot the trees' mean Gram matrix on a logarithmic scale, and as correlations."""
    from matplotlib.colors import SymLogNorm
    from matplotlib.ticker import MaxNLocator

    gram = prior.mean[prior.spec.layout.tree_pair_indices]
    figure, (gram_axes, correlation_axes) = create_subplots(3.9, column_count=2)
    colour_limit = max(np.abs(gram).max(), 2)
    colour_scale = SymLogNorm(1, vmin=-colour_limit, vmax=colour_limit)
    image = gram_axes.imshow(gram, cmap="RdBu", norm=colour_scale, interpolation="none")
    figure.colorbar(image, shrink=0.8, format="%g")
    norms = np.sqrt(np.diag(gram)).clip(1e-30)
    cosines = gram / np.outer(norms, norms)
    image = correlation_axes.imshow(cosines, cmap="RdBu", vmin=-1, vmax=1, interpolation="none")
    figure.colorbar(image, shrink=0.8)
    for axes, title in ((gram_axes, "E⟨T, T′⟩ / n"), (correlation_axes, "correlations")):
        axes.set(title=title, xlabel="tree")
        axes.spines[:].set_visible(True)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(17 if len(gram) <= 17 else 10, integer=True))
    return figure


def plot_deviations(prior: BasePrior, history: SamplingHistory) -> Figure:
    """Draw a box plot of each family's deviation ÷ slack over the calibration samples."""
    families, deviations = list(prior.spec.layout.families), history.deviations
    figure, axes = create_subplots(3.3)
    y = np.arange(len(families))
    minimum, q1, median, q3, maximum = np.quantile(deviations, [0, 0.25, 0.5, 0.75, 1], axis=0)
    axes.hlines(y, minimum, maximum, color=GREY, linewidth=1)
    axes.barh(y, q3 - q1, 0.5, left=q1, color=BLUE, zorder=2)
    axes.plot(median, y, "|", color="white", markersize=11)
    sample_indices, family_indices = np.nonzero(deviations > 1 + FLOAT32_TOLERANCE)
    violations = deviations[sample_indices, family_indices].clip(max=MAX_DEVIATION_DRAWN)
    axes.plot(violations, family_indices, "o", color=RED, markersize=3.5)
    axes.axvline(1, **BOUND_STYLE)
    axes.set_yticks(y, families)
    axes.set(xlabel="deviation / slack", ylim=(len(y) - 0.5, -0.5))
    axes.set_xlim(right=np.clip(maximum.max(), 1.1, MAX_DEVIATION_DRAWN) + 0.03)
    return figure


def plot_convergence(history: SamplingHistory) -> Figure:
    """Plot the running mean of each tracked statistic, with a band of two standard errors."""
    counts = np.array([moments.count for moments in history.running_moments])
    means = np.array([moments.mean for moments in history.running_moments])
    stds = np.array([moments.std for moments in history.running_moments])
    margins = 2 * stds / np.sqrt(counts)[:, None]
    titles = TITLE_BY_TRACKED_FAMILY.values()
    figure, subplots = create_subplots(2.5, column_count=len(titles))
    for axes, title, mean, margin in zip(subplots, titles, means.T, margins.T, strict=True):
        axes.fill_between(counts, mean - margin, mean + margin, **BAND_STYLE)
        axes.plot(counts, mean, ".-", color=BLUE, markersize=3, linewidth=1)
        axes.axhline(mean[-1], color=GREY, linewidth=0.6)
        axes.set(title=title, xlabel="samples", xlim=(0, None))
        axes.locator_params(nbins=4)
    return figure


def plot_iterate_moments(prior: BasePrior, prediction: Prediction) -> Figure:
    """Plot the iterates' second and fourth moments by step, with state evolution's prediction."""
    span, steps = prior.spec.layout["iterate_moment"], np.arange(1, prior.spec.steps + 1)
    moment_indices = np.arange(span.start, span.stop).reshape(-1, ITERATE_POWERS)
    figure, subplots = create_subplots(2.7, column_count=2)
    for axes, power, title in zip(subplots, (2, 4), ("mean (xᵗ)²", "mean (xᵗ)⁴"), strict=True):
        indices = moment_indices[:, power - 1]
        mean, std = prior.mean[indices], prior.std[indices]
        axes.fill_between(steps, mean - std, mean + std, label="± one sample's std", **BAND_STYLE)
        axes.plot(steps, mean, "o", color=BLUE, markersize=3.5, label="Monte Carlo")
        predicted = [prediction.values.get(index, np.nan) for index in indices]
        axes.plot(
            steps, predicted, "x--", color=BLACK, markersize=5, linewidth=1, label="state evolution"
        )
        axes.set(title=title, xlabel="step t")
        axes.locator_params("x", integer=True, min_n_ticks=1)
    figure.legend(*subplots[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure

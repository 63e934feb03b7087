"""The plots of a result."""

from typing import TYPE_CHECKING, Any

import numpy as np

from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.program.result import BaseResult
from lsth_pipeline.report.plots.style import (
    BLUE,
    BOUND_STYLE,
    GREY,
    MAX_DEVIATION_DRAWN,
    RED,
    create_subplots,
)
from lsth_pipeline.report.spectra import compute_spectra
from lsth_pipeline.report.summary import get_flagged_rows_name
from lsth_pipeline.report.text import format_cell

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_LOG_ODDS_DRAWN = 40  # log odds can be infinite, and beyond this the probability rounds to 1
MAX_COMPONENTS_DRAWN = 4


def plot_estimate(result: BaseResult) -> Figure:
    """Plot each component's entries against the row index, beside their histogram."""
    vectors = result.vectors.T[:MAX_COMPONENTS_DRAWN]
    figure, grid = create_subplots(
        0.8 + 1.9 * len(vectors), len(vectors), 2, sharey="row", squeeze=False, width_ratios=(5, 1)
    )
    for index, (vector, (axes, histogram_axes)) in enumerate(zip(vectors, grid, strict=True)):
        marker_size = _plot_rows(axes, result, vector)
        axes.set(ylabel=f"component {index + 1}" if index else "v")
        histogram_axes.hist(vector, 40, orientation="horizontal", color=GREY)
        histogram_axes.set(xlabel="rows")
    handles, labels = grid[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper right", ncols=2, markerscale=6 / marker_size)
    return figure


def _plot_rows(axes: Axes, result: BaseResult, values: Array) -> float:
    """Plot one value for each row, with the flagged rows in red, and return the marker size."""
    rows = np.arange(len(values))
    is_flagged = np.isin(rows, result.corrupted)
    marker_size = np.clip(60 / len(rows) ** 0.4, 1.5, 6)
    style: dict[str, Any] = {"markersize": marker_size, "markeredgewidth": 0, "rasterized": True}
    flagged_name = get_flagged_rows_name(result.status)
    for mask, colour, name in ((~is_flagged, GREY, "other rows"), (is_flagged, RED, flagged_name)):
        label = f"{name} ({mask.sum():,})"
        axes.plot(rows[mask], values[mask], "o", label=label, color=colour, **style)
    axes.axhline(0, color=GREY, linewidth=0.6)
    axes.locator_params("x", integer=True)
    axes.set(xlabel="row index, from 0")
    return marker_size


def plot_spectra(result: BaseResult) -> Figure:
    """Plot the density and the outlying eigenvalues of the input and of its heaviest repair."""
    bound = result.prior.ceiling("norm")
    figure, subplots = create_subplots(3.4, row_count=2, sharex=True, sharey=True)
    repair_name = "repair" if result.status.is_certified else "candidate repair"
    titles = "input Y", f"highest-weight {repair_name}"
    x_limit = bound
    for axes, title, spectrum in zip(subplots, titles, compute_spectra(result), strict=True):
        axes.fill_between(spectrum.grid, spectrum.density, color=BLUE, alpha=0.35, linewidth=0)
        outliers = spectrum.outliers
        colours = np.where(np.abs(outliers) > bound, RED, BLUE).tolist()
        axes.scatter(outliers, np.zeros_like(outliers), 25, color=colours, zorder=3)
        axes.axvline(-bound, **BOUND_STYLE)
        axes.axvline(bound, **BOUND_STYLE)
        axes.set_title(f"{title}: spectral radius {spectrum.radius:.4g}", loc="left")
        axes.set(ylabel="density")
        x_limit = max(x_limit, spectrum.radius)
    bottom_axes = subplots[-1]
    y_limit = max(0.4, bottom_axes.get_ylim()[1])
    bottom_axes.set(xlabel="eigenvalue, in the prior's units", ylim=(-0.06 * y_limit, y_limit))
    if x_limit > 4 * bound:
        _set_symlog_x_axis(bottom_axes, bound, x_limit)
    return figure


def _set_symlog_x_axis(axes: Axes, linear_limit: float, x_limit: float) -> None:
    """Make the x axis linear within ±`linear_limit` and logarithmic from there to ±`x_limit`."""
    decade_count = np.log10(x_limit / linear_limit)
    axes.set_xscale("symlog", linthresh=linear_limit, linscale=max(decade_count, 1))
    powers = np.unique(10 ** np.ceil(np.linspace(1, np.log10(x_limit), 3)).clip(1))
    powers = powers[powers < 2 * x_limit]
    ticks = [*-powers, -2, 0, 2, *powers]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()


def plot_row_log_odds(result: BaseResult) -> Figure:
    """Plot each row's log odds of corruption, with the flagged rows in red."""
    limit = MAX_LOG_ODDS_DRAWN
    figure, axes = create_subplots(2.8)
    marker_size = _plot_rows(axes, result, result.row_log_odds.clip(-limit, limit))
    axes.set_yscale("symlog", linthresh=3)
    axes.set_yticks([-limit, -10, -3, 0, 3, 10, limit])
    axes.set_yticklabels([f"≤ −{limit}", "−10", "−3", "0", "3", "10", f"≥ {limit}"])
    axes.minorticks_off()
    axes.set(ylabel="log odds", ylim=(-1.4 * limit, 1.4 * limit))
    figure.legend(loc="outside upper right", ncols=2, markerscale=6 / marker_size)
    return figure


def plot_constraints(result: BaseResult) -> Figure:
    """Plot the deviation ÷ slack of each family's tightest statistic, with violations in red."""
    constraints = result.constraints
    figure, axes = create_subplots(0.7 + 0.24 * len(constraints))
    y = range(len(constraints))
    deviations = np.array([constraint.usage for constraint in constraints])
    colours = [BLUE if constraint.holds else RED for constraint in constraints]
    bars = axes.barh(y, deviations.clip(0, MAX_DEVIATION_DRAWN), 0.6, color=colours)
    labels = [f"{max(value, 0):.2f}" if value < 100 else f"{value:.3g}" for value in deviations]
    axes.bar_label(bars, labels, padding=3)
    axes.axvline(1, **BOUND_STYLE)
    axes.set_yticks(y, [format_cell(constraint.family) for constraint in constraints])
    axes.set(xlabel="deviation / slack", ylim=(len(y) - 0.5, -0.5))
    axes.set_xlim(0, np.clip(deviations.max(), 1, MAX_DEVIATION_DRAWN) * 1.1)
    return figure

"""The plots of many priors' main statistics against a parameter that varies among them."""

from itertools import cycle
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np

from lsth_pipeline.report.plots.style import create_subplots

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

COLUMN_COUNT = 3
MAX_LEGEND_ENTRIES = 20
MAX_TICKS = 8  # up to this many values of n or steps each get a tick
LIMIT_STYLE: dict[str, Any] = {"linestyle": "--", "linewidth": 1, "alpha": 0.8}


def plot_against_parameter(table: pandas.DataFrame, parameter: str) -> Figure:
    """Plot one panel for each `title` in `table`, with one line for each `series`.

    Args:
        table: It has those two columns, `parameter`, `mean`, `standard_error` and `limit`.
        parameter: The column on the horizontal axis. If it is "series", each gets one point.
    """
    from matplotlib import colormaps

    panels, labels = table.groupby("title", sort=False), list(table["series"].unique())
    styles = zip(cycle(colormaps["tab10"](np.arange(10))), cycle("os^Dv<>"), strict=False)
    style_by_label = dict(zip(labels, styles, strict=False))
    column_count = min(COLUMN_COUNT, len(panels))
    row_count = ceil(len(panels) / column_count)
    legend_labels = labels[:MAX_LEGEND_ENTRIES] if len(labels) > 1 else []
    height = 2.5 * row_count + 0.1 * len(legend_labels) + 0.2
    figure, subplots = create_subplots(height, row_count, column_count, squeeze=False)
    handles = {}
    for axes, (title, panel) in zip(subplots.flat, panels, strict=False):
        for label, rows in panel.sort_values(parameter).groupby("series", sort=False):
            colour, marker = style_by_label[label]
            x = [labels.index(label)] * len(rows) if parameter == "series" else rows[parameter]
            handles[label] = axes.errorbar(
                x,
                rows["mean"],
                2 * rows["standard_error"],
                color=colour,
                marker=marker,
                ms=3.5,
                lw=1,
            )
            # A limit without a finite neighbour has no line, so it needs a marker.
            limit_marker = "_" if rows["limit"].count() == 1 else ""
            axes.plot(x, rows["limit"], color=colour, marker=limit_marker, ms=16, **LIMIT_STYLE)
        axes.set_title(title)
        _format_horizontal_axis(axes, parameter, table[parameter].unique())
    for axes in subplots.flat[len(panels) :]:
        axes.remove()
    if legend_labels:
        entries = [handles[label] for label in legend_labels]
        is_wide = max(map(len, legend_labels)) > 60
        figure.legend(entries, legend_labels, loc="outside lower center", ncols=1 if is_wide else 2)
    return figure


def _format_horizontal_axis(axes: Any, parameter: str, values: Any) -> None:
    if parameter == "series":
        axes.set(xticks=[], xlim=(-0.5, len(values) - 0.5))
        return
    axes.set_xlabel(parameter)
    if parameter == "n":
        axes.set_xscale("log")
    if parameter != "strength" and len(values) <= MAX_TICKS:
        axes.set_xticks(values, [f"{value:,}" for value in values])
        axes.minorticks_off()

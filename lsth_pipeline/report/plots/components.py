"""The plot of a robust PCA."""

from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from lsth_pipeline.pca.result import MatrixComponents, TableComponents
from lsth_pipeline.report.plots.style import BLUE, GREY, RED, create_subplots

if TYPE_CHECKING:
    from matplotlib.figure import Figure

GROUP_COLOURS = RED, BLUE, "#d98a00", "#7b4fb5", "#1b8a6b"
MAX_LEGEND_GROUPS = len(GROUP_COLOURS)


def plot_scores(result: MatrixComponents | TableComponents) -> Figure:
    """Plot the rows on two components before and after the repair, with each group in colour."""
    figure, subplots = create_subplots(4.2, column_count=2)
    n, rank = result.scores.shape
    is_grouped = np.zeros(n, bool)
    for group in result.outlier_groups:
        is_grouped[group.rows] = True
    # The first component is paired with the one that lies most on the groups, if there are any.
    squares = result.original_scores**2
    fractions = squares[is_grouped].sum(axis=0) / squares.sum(axis=0).clip(1e-300)
    second = 1 + int(fractions[1:].argmax()) if rank > 1 else 0
    marker_size = float(np.clip(50 / n**0.4, 1.5, 6))
    style = {"markersize": marker_size, "markeredgewidth": 0, "rasterized": True}
    panels = ("before: all rows", result.original_scores), ("after", result.scores)
    for axes, (title, scores) in zip(subplots, panels, strict=True):
        x, y = (scores[:, 0] if second else np.arange(n)), scores[:, second]
        axes.plot(x[~is_grouped], y[~is_grouped], "o", color=GREY, label="other rows", **style)
        for group, colour in zip(result.outlier_groups, cycle(GROUP_COLOURS), strict=False):
            label = f"{len(group.rows):,} {'flagged' if group.is_flagged else 'not flagged'}"
            axes.plot(x[group.rows], y[group.rows], "o", color=colour, label=label, **style)
        x_label = "component 1" if second else "row index, from 0"
        axes.set(xlabel=x_label, ylabel=f"component {second + 1}")
        axes.set_title(title, loc="left")
    # The scores of a grossly corrupted row would compress the retained rows to a point.
    for values, set_limits in (x, axes.set_xlim), (y, axes.set_ylim):
        low, high = values[result.retained].min(), values[result.retained].max()
        if np.ptp(values) > 4 * (high - low) > 0:
            set_limits(low - (high - low) / 4, high + (high - low) / 4)
    handles = subplots[0].lines[: 1 + MAX_LEGEND_GROUPS]
    figure.legend(handles=handles, loc="outside upper right", ncols=6, markerscale=6 / marker_size)
    return figure

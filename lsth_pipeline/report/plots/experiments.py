"""The plots of a recovery experiment."""

import io
import textwrap
from itertools import islice, product
from math import ceil
from typing import TYPE_CHECKING

import numpy as np

from lsth_pipeline.report.plots.style import BLACK, BLUE, GREY, RC_PARAMS, RED, create_subplots
from lsth_pipeline.report.text import format_cell

if TYPE_CHECKING:
    import xarray
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_COLUMNS, MAX_PANELS = 3, 24
STYLE_BY_METHOD = {
    "lsth": (BLUE, "o"),
    "amp": (RED, "s"),
    "zeroed": (GREY, "D"),
    "cleaning": ("#d9932f", "^"),
    "cleaning-spectral": ("#3d8f5f", "v"),
}
LABEL_BY_OUTPUT = {"loss": "1 − cos² to clean AMP", "signal_overlap": "cos² to the signal"}


def plot_output(dataset: xarray.Dataset, output: str) -> Figure:
    """Plot each method's mean `output` against the first of epsilon, n and corruption that varies.

    Each combination of the other two has a panel.
    """
    dimensions = ["epsilon", "n", "corruption"]
    x_name = next((name for name in dimensions if dataset.sizes[name] > 1), "corruption")
    dimensions.remove(x_name)
    if x_name != "corruption":
        dataset = dataset.sortby(x_name)
    combinations = product(*(dataset[name].values.tolist() for name in dimensions))
    selections = (dict(zip(dimensions, values, strict=True)) for values in combinations)
    panels = [selection for selection in selections if dataset.loss.sel(selection).count()]
    drawn_count = min(len(panels), MAX_PANELS)
    column_count = min(drawn_count, MAX_COLUMNS)
    row_count = ceil(drawn_count / column_count)
    figure, grid = create_subplots(
        0.7 + 2.6 * row_count, row_count, column_count, sharey=True, squeeze=False
    )
    for axes, selection in zip(grid.flat, islice(panels, drawn_count), strict=False):
        _plot_panel(axes, dataset.sel(selection), output, x_name)
        title = ", ".join(f"{name} = {format_cell(value)}" for name, value in selection.items())
        axes.set_title(textwrap.fill(title.replace("corruption = ", ""), 110 // column_count))
    for axes in grid.flat[drawn_count:]:
        axes.remove()
    for axes in grid[:, 0]:
        axes.set(ylabel=LABEL_BY_OUTPUT[output], ylim=(-0.03, 1.03))
    if drawn_count < len(panels):
        figure.suptitle(f"The first {drawn_count} of {len(panels)} panels")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    return figure


def _plot_panel(axes: Axes, panel: xarray.Dataset, output: str, x_name: str) -> None:
    is_categorical = x_name == "corruption"
    x = np.arange(panel.sizes[x_name]) if is_categorical else panel[x_name].values
    methods = [method for method in STYLE_BY_METHOD if method in panel.method]
    for index, method in enumerate(methods):
        values = panel[output].sel({"method": method}).transpose("trial", x_name).to_pandas()
        colour, marker = STYLE_BY_METHOD[method]
        axes.errorbar(
            x + is_categorical * 0.1 * (index - (len(methods) - 1) / 2),
            values.mean(),
            values.sem(),
            color=colour,
            marker=marker,
            markersize=4.5,
            linestyle="none" if is_categorical else "-",
            linewidth=1.2,
            label=method,
            zorder=3 if method == "lsth" else 2,
        )
    if output == "signal_overlap":
        clean = panel.clean_signal_overlap.mean(["method", "trial"]).values
        line = ([-0.5, len(x) - 0.5], [np.nanmean(clean)] * 2) if is_categorical else (x, clean)
        axes.plot(*line, ":", color=BLACK, linewidth=1, label="AMP on the clean matrix")
    if is_categorical:
        labels = [format_cell(label).replace(":", "\n") for label in panel.corruption.values]
        axes.set_xticks(x, labels, rotation=90 * (len(x) > 7))
        axes.set_xlim(-0.5, len(x) - 0.5)
    else:
        axes.set_xlabel(x_name)
        axes.locator_params("x", nbins=5)


def render_experiment_png(dataset: xarray.Dataset) -> bytes:
    """Plot the loss, and return the figure as a PNG image."""
    import matplotlib

    buffer = io.BytesIO()
    with matplotlib.rc_context(RC_PARAMS):
        plot_output(dataset, "loss").savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()

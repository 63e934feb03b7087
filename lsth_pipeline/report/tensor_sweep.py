"""The figure of a tensor sweep: recovery error and Rademacher complexity against density."""

import io
from collections.abc import Callable, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lsth_pipeline.experiments.tensor_sweep import Measurements

_ERROR_LABELS = {"tensor_error": "tensor", "slice_error": "slice by slice"}
_COMPLEXITY_LABELS = {
    "rademacher_upper": "the paper's bound",
    "rademacher_lower": "best atom found",
}


def render_sweep_png(measurements: Measurements) -> bytes:
    """Plot `measurements` in two panels, and return the figure as a PNG image."""
    sweep = measurements.sweep
    figure = Figure(figsize=(10, 4.8), layout="constrained")
    error_axes, complexity_axes = figure.subplots(1, 2, sharex=True)
    _plot_quantities(error_axes, measurements, _ERROR_LABELS, np.median)
    error_axes.set(
        title=f"Recovery at rank {sweep.rank}, noise {sweep.noise:g}",
        ylabel=f"relative error, median of {sweep.trials}",
    )
    _plot_quantities(complexity_axes, measurements, _COMPLEXITY_LABELS, np.mean)
    complexity_axes.set(
        title="Rademacher complexity", ylabel=f"max ⟨Z, X⟩ / m, mean of {sweep.trials}"
    )
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()


def _plot_quantities(
    axes: Axes, measurements: Measurements, labels: Mapping[str, str], aggregate: Callable
) -> None:
    """Plot the two quantities in `labels` for each size, applying `aggregate` over the trials."""
    sweep = measurements.sweep
    densities, order = np.sort(sweep.densities), np.argsort(sweep.densities)
    for (quantity, label), style in zip(labels.items(), ("o-", "x--"), strict=True):
        for index, n in enumerate(sweep.sizes):
            values = aggregate(measurements.get_quantity(quantity)[index, order], axis=1)
            legend_label = f"{label}, n = {n}"
            axes.plot(densities, values, style, color=f"C{index}", markersize=4, label=legend_label)
    axes.set(xscale="log", xlabel="$m / n^{1.5}$", ylim=(0, None))
    axes.legend(
        fontsize="small", frameon=False, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.17)
    )

"""The colours, sizes and Matplotlib settings that all plots share."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BLUE, RED, GREY, BLACK = "#2563a8", "#c8412f", "#8b95a3", "#1c2430"
FIGURE_WIDTH = 9.0  # inches
MAX_DEVIATION_DRAWN = 2  # in units of slack; larger values would compress the range up to 1
BOUND_STYLE: dict[str, Any] = {"color": RED, "linewidth": 1, "linestyle": "--"}
BAND_STYLE: dict[str, Any] = {"color": BLUE, "alpha": 0.18, "linewidth": 0}
RC_PARAMS: dict[Any, Any] = {
    "axes.edgecolor": GREY,
    "axes.formatter.useoffset": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "font.size": 9,
    "legend.frameon": False,
    "svg.hashsalt": "lsth",  # makes the element ids, and so the page, reproducible
    "text.color": BLACK,
    "text.parse_math": False,
    "text.usetex": False,
}


def create_subplots(
    height: float, row_count: int = 1, column_count: int = 1, **options: Any
) -> tuple[Figure, Any]:
    """Create a figure of `height` inches and its axes; `options` go to `Figure.subplots`."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(FIGURE_WIDTH, height), layout="constrained")
    return figure, figure.subplots(row_count, column_count, **options)

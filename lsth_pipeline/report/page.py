"""The sections of a report, and their HTML rendering.

Every value is escaped and every plot is embedded as an image, so user-supplied text is never
parsed as markup. Jinja and Matplotlib are imported only when a page is rendered.
"""

import io
from base64 import b64encode
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from rich.table import Table

from lsth_pipeline.report.plots.style import RC_PARAMS
from lsth_pipeline.report.text import format_cell
from lsth_pipeline.trees.rooted import Tree, get_children

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Plot(NamedTuple):
    """A section with one figure. `draw_figure` is called only when a page is rendered."""

    title: str
    caption: str
    draw_figure: Callable[[], Figure]


class TreeGallery(NamedTuple):
    """A section with a diagram of each tree, and lines of text under each diagram."""

    title: str
    caption: str
    lines_by_tree: dict[Tree, list[str]]


type Section = Table | Plot | TreeGallery


class TreeDiagram(NamedTuple):
    """The coordinates of a tree with its root at the top, in units of the node spacing."""

    width: int
    height: int
    root_x: float
    edges: list[tuple[float, int, float]]  # the parent's x and depth, and the child's x


def compute_tree_diagram(tree: Tree) -> TreeDiagram:
    """Space the leaves evenly, and centre each parent between its first and last child."""
    edges: list[tuple[float, int, float]] = []
    leaf_count = 0

    def assign_x(subtree: Tree, depth: int) -> float:
        nonlocal leaf_count
        child_xs = [assign_x(child, depth + 1) for child in get_children(subtree)]
        if not child_xs:
            leaf_count += 1
            return leaf_count - 0.5
        x = (child_xs[0] + child_xs[-1]) / 2
        edges.extend((x, depth, child_x) for child_x in child_xs)
        return x

    root_x = assign_x(tree, 0)
    height = max((depth + 2 for _, depth, _ in edges), default=1)
    return TreeDiagram(leaf_count, height, root_x, edges)


def _render_data_url(plot: Plot) -> str:
    """Draw `plot`, and return it as a reproducible SVG image in a data URL."""
    import matplotlib

    buffer = io.BytesIO()
    with matplotlib.rc_context(RC_PARAMS):
        figure = plot.draw_figure()
        figure.savefig(buffer, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + b64encode(buffer.getvalue()).decode()


def render_html(
    template_name: str, sections: Sequence[Section], *, kind: str, name: str, state: str
) -> str:
    """Render `sections` under a header that displays `kind`, `name` and `state`.

    `template_name` is "page.html" for a complete page, or "report.html" for a notebook fragment.
    """
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("lsth_pipeline.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters: dict[str, Any] = {
        "format_cell": format_cell,
        "compute_tree_diagram": compute_tree_diagram,
        "render_data_url": _render_data_url,
    }
    environment.filters.update(filters)
    environment.tests["plot"] = lambda section: isinstance(section, Plot)
    environment.tests["tree_gallery"] = lambda section: isinstance(section, TreeGallery)
    template = environment.get_template(template_name)
    return template.render(sections=sections, kind=kind, name=name, state=state, zip=zip)

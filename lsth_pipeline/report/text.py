"""Terminal tables. User-supplied text is never parsed as Rich markup or as control sequences."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from numbers import Real

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

MAX_LABELS_LISTED = 200  # about ten lines of a terminal


def build_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Build a borderless table, in which numeric columns are right-aligned.

    With an empty `header`, each row is a name and a value, and both are left-aligned.
    """
    table = Table(
        title=Text(title, "bold") if title else None,
        title_justify="left",
        show_header=bool(header),
        box=None,
        pad_edge=False,
        min_width=len(title),
    )
    body = list(rows)
    for name, column in zip_longest(header, zip(*body, strict=True)):
        is_numeric = bool(header) and any(isinstance(value, Real) for value in column or ())
        table.add_column(
            Text(format_cell(name)), justify="right" if is_numeric else "left", overflow="fold"
        )
    for row in body:
        table.add_row(*(Text(format_cell(value)) for value in row))
    return table


def format_cell(value: object) -> str:
    """Format a float to four digits and None as empty, and escape unprintable characters."""
    if value is None:
        return ""
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def join_truncated(labels: Sequence[str], ellipsis: str = "…") -> str:
    """Join the first `MAX_LABELS_LISTED` labels with commas, then `ellipsis` if any are omitted."""
    if len(labels) > MAX_LABELS_LISTED:
        labels = [*labels[:MAX_LABELS_LISTED], ellipsis]
    return ", ".join(labels)


def render_text(renderable: RenderableType) -> str:
    """Render as plain text of at most 100 columns, without trailing whitespace."""
    console = Console(width=100, color_system=None, force_jupyter=False)
    with console.capture() as capture:
        console.print(renderable)
    return "\n".join(line.rstrip() for line in capture.get().splitlines())

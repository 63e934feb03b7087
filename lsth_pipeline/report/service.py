"""The tables of `lsth status`, `lsth retry` and `lsth prune`."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from rich.console import RenderableType
from rich.filesize import decimal
from rich.style import Style
from rich.table import Table

from lsth_pipeline.report.document import Report
from lsth_pipeline.report.text import build_table, format_cell

type Row = Mapping[str, Any]

_FAILED_STATUSES = "error", "postponed", "damaged", "infeasible", "uncertified"


def build_status_report(summary: dict[str, Any], links: Mapping[str, str] | None = None) -> Report:
    """Return the report of a service's status. `links` maps a result to the URL of its report."""
    files, priors = summary["files"], summary["priors"]
    sections = [build_table("Summary", (), summary["counts"].items() or [("files", 0)])]
    if failed_files := [row for row in files if row["status"] in _FAILED_STATUSES]:
        rows = [(row["file"], _describe_failure(row)) for row in failed_files]
        sections.append(build_table("Needs attention", (), rows))
    if files:
        sections.append(_build_file_table(files, links or {}))
    if summary["skipped"]:
        sections.append(build_table("Skipped", (), [[*row.values()] for row in summary["skipped"]]))
    if priors:
        columns = "status", "samples", "target_samples", "standard_error", "target_standard_error"
        header = "store", "status", "samples", "target", "standard error", "target", ""
        prior_rows = [
            (_get_base_name(row["store"]), *map(row.get, columns), row["error"]) for row in priors
        ]
        sections.append(build_table("Priors", header, prior_rows))
    return Report("status", summary["directory"], "", sections, summary)


def format_retries(rows: Sequence[Row]) -> RenderableType:
    """Return the table of the retried files."""
    if not rows:
        return "No file has that status."
    cells = [
        (
            *map(row.get, ("file", "status", "epsilon")),
            row.get("error") or row.get("diagnosis") or row.get("saved"),
        )
        for row in rows
    ]
    return build_table("", ("file", "status", "epsilon", "result or cause"), cells)


def format_pruning(summary: Row) -> list[RenderableType]:
    """Return the table of the items to prune, and a line with their total size."""
    if not summary["items"]:
        return ["Nothing to prune."]
    rows = [
        (item["path"], item["kind"], decimal(item["bytes"]), item["kept_because"])
        for item in summary["items"]
    ]
    size = decimal(summary["bytes"])
    total = f"Deleted {size}." if summary["deleted"] else f"Pass --delete to free {size}."
    return [build_table("", ("path", "kind", "size", "kept because"), rows), "", total]


def _build_file_table(files: Sequence[Row], links: Mapping[str, str]) -> Table:
    rows = [
        (
            row["file"] + ("" if row["inbox"] else " (removed)"),
            row["status"],
            row["epsilon"],
            row["corrupted_rows"],
            row["time"] and f"{datetime.fromisoformat(row['time']):%Y-%m-%d %H:%M}",
            f"as for {row['duplicate_of']}"
            if row["duplicate_of"]
            else _get_base_name(row["result"]),
        )
        for row in files
    ]
    table = build_table("Files", ("file", "status", "epsilon", "flagged", "UTC", "result"), rows)
    cell: Any
    for row, cell in zip(files, table.columns[-1].cells, strict=True):
        if row["result"] in links:
            cell.style = Style(link=links[row["result"]])
    return table


def _describe_failure(row: Row) -> str:
    description = ": ".join(filter(None, (row["status"], row["error"] or row["diagnosis"])))
    if row["suggested_epsilon"]:
        description += f" (`lsth retry` uses epsilon = {format_cell(row['suggested_epsilon'])})"
    return description


def _get_base_name(path: str | None) -> str | None:
    return path and path.rpartition("/")[2]

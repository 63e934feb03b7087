"""`lsth status`, `lsth retry` and `lsth prune`, which work whether or not the service runs."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from lsth_pipeline.cli import options
from lsth_pipeline.cli.output import EXIT_INVALID_INPUT, print_output
from lsth_pipeline.files.location import Location

if TYPE_CHECKING:
    from lsth_pipeline.api.operations.layout import ServiceLayout

ServiceDirectory = Annotated[
    str, typer.Argument(help="The path or URL of a service directory.", metavar="DIRECTORY")
]


def show_status(
    directory: ServiceDirectory,
    html: Annotated[
        str | None,
        typer.Option(help="Write a page that links to each result's report.", metavar="PAGE"),
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Show the latest status of each inbox file, and the progress of each prior."""
    from lsth_pipeline.api.operations.status import get_status, write_status_page
    from lsth_pipeline.report.service import build_status_report

    layout = _read_layout(directory)
    summary = get_status(layout)
    if html is not None:
        write_status_page(layout, summary, html, overwrite)
    print_output(as_json, summary, build_status_report(summary))


@options.add_option_groups(*options.SOLVE_OPTION_GROUPS, as_overrides=True)
def retry(
    directory: ServiceDirectory,
    names: Annotated[
        list[str] | None, typer.Argument(help="Files in the inbox.", metavar="[FILE]...")
    ] = None,
    statuses: Annotated[
        list[str] | None,
        typer.Option("--status", help="Also retry each file with this status.", metavar="STATUS"),
    ] = None,
    as_json: options.Json = False,
    **overrides: Any,
) -> None:
    """Solve inbox files again. Each new result supersedes the file's current one.

    An omitted option keeps its value from the file's last solve, except that a suggested epsilon
    replaces the last one. The exit code is the highest among the files.
    """
    from lsth_flows.retry import retry_files
    from lsth_pipeline.api.operations.retry import select_files
    from lsth_pipeline.program.result import Status
    from lsth_pipeline.report.service import format_retries

    if "prior" in overrides:  # A later retry reads it from the record, in another directory.
        overrides["prior"] = Location(overrides["prior"]).absolute().url
    files = select_files(_read_layout(directory), names or (), statuses or ())
    rows = list(retry_files(files, overrides))
    print_output(as_json, {"files": rows}, format_retries(rows))
    exit_codes = [
        Status(row["status"]).exit_code if row["status"] in Status else EXIT_INVALID_INPUT
        for row in rows
    ]
    raise typer.Exit(max(exit_codes, default=0))


def prune(
    directory: ServiceDirectory,
    delete: Annotated[bool, typer.Option("--delete", help="Delete what is listed.")] = False,
    min_age: Annotated[
        float,
        typer.Option(help="Keep what a run may still be writing.", metavar="MINUTES"),
    ] = 60,
    as_json: options.Json = False,
) -> None:
    """List unused priors, superseded results and temporary files, with their sizes."""
    from lsth_pipeline.api.operations.pruning import prune_service
    from lsth_pipeline.report.service import format_pruning

    summary = prune_service(_read_layout(directory), delete=delete, min_age_minutes=min_age)
    print_output(as_json, summary, *format_pruning(summary))


def _read_layout(path: str) -> ServiceLayout:
    """Return the layout in the directory's prefect.yaml, or without that file the default one."""
    from lsth_pipeline.api.operations.layout import ServiceLayout

    directory = Location(path).absolute()
    if not (directory / "prefect.yaml").exists():
        return ServiceLayout.from_subdirectories(directory)
    from lsth_flows.service.prefect_file import read_layout

    return read_layout(directory)

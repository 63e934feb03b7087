"""The `lsth inspect` command."""

from typing import Annotated

import typer

import lsth_pipeline as lsth
from lsth_pipeline.cli import options
from lsth_pipeline.cli.output import print_output


def inspect(
    store: Annotated[
        str,
        typer.Argument(
            help="A prior, a result, another store, or a directory of stores.", metavar="STORE"
        ),
    ],
    html: Annotated[
        str | None, typer.Option(help="Write one self-contained page, with plots.", metavar="PAGE")
    ] = None,
    csv: Annotated[
        str | None,
        typer.Option(help="Write a prior's statistics, or a result's rows.", metavar="FILE"),
    ] = None,
    statistics: Annotated[
        str | None,
        typer.Option(
            help="Write every statistic of a prior or a directory, as CSV.", metavar="FILE"
        ),
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Show a prior, a result or a directory, as tables and plots."""
    from lsth_pipeline.store.outputs import Output, export_file, require_safe_outputs

    # No export is written inside a store. A plain directory of stores may hold its own report.
    require_safe_outputs(Output(html), Output(csv), Output(statistics), overwrite=overwrite)
    report = lsth.inspect(store)
    # All exports are rendered before any is written, so an error leaves no partial output.
    exporters = (html, report.to_html), (csv, report.to_csv), (statistics, report.to_statistics_csv)
    contents = {path: export() for path, export in exporters if path is not None}
    for path, content in contents.items():
        export_file(path, content.encode(errors="backslashreplace"), overwrite)
    print_output(as_json, report.to_dict(), report)

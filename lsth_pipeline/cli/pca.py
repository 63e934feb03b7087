"""The `lsth pca` command."""

from typing import Annotated, Any

import typer

import lsth_pipeline as lsth
from lsth_pipeline.cli import options
from lsth_pipeline.cli.output import print_output
from lsth_pipeline.options import ClusterOptions, PCAOptions, ReadOptions


@options.add_option_groups(PCAOptions, ClusterOptions)
def pca(
    file: Annotated[
        str,
        typer.Argument(help="The path or URL of a table of samples × features.", metavar="FILE"),
    ],
    reference: options.Reference = None,
    prior: Annotated[
        str | None, typer.Option(help="A prior from lsth estimate --reference.", metavar="STORE")
    ] = None,
    label_columns: options.LabelColumns = None,
    key: Annotated[str | None, options.build_option(ReadOptions, "key")] = None,
    missing: Annotated[float | None, options.build_option(ReadOptions, "missing")] = None,
    decimal: Annotated[str | None, options.build_option(ReadOptions, "decimal")] = None,
    header: Annotated[bool | None, options.build_option(ReadOptions, "header")] = None,
    fill_chunks: Annotated[bool, options.build_option(ReadOptions, "fill_chunks")] = False,
    out: Annotated[
        str | None, typer.Option(help="Save the result at this path or URL.", metavar="RESULT")
    ] = None,
    html: Annotated[
        str | None, typer.Option(help="Write a page with a plot of the scores.", metavar="PAGE")
    ] = None,
    csv: Annotated[
        str | None, typer.Option(help="Write each row's flag and scores.", metavar="FILE")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    **option_values: Any,
) -> None:
    """Find a table's principal components and its corrupted rows.

    Exits 3 if uncertified, and 4 if infeasible.
    """
    from lsth_pipeline.store.outputs import Output, export_file, require_safe_outputs
    from lsth_pipeline.store.results import RESULT

    outputs = Output(out, RESULT), Output(html), Output(csv)
    require_safe_outputs(*outputs, inputs=[file, reference, prior], overwrite=overwrite)
    result = lsth.fit_pca(
        file,
        reference=reference,
        prior=prior,
        label_columns=label_columns or (),
        client=option_values.pop("scheduler", None),
        **options.omit_none(key=key, missing=missing, decimal=decimal, header=header),
        fill_chunks=fill_chunks,
        **option_values,
    )
    if out is not None:
        result.save(out, overwrite)
    report = result.build_report()
    for path, export in (html, report.to_html), (csv, report.to_csv):
        if path is not None:
            export_file(path, export().encode(errors="backslashreplace"), overwrite)
    print_output(as_json, report.data, result)
    raise typer.Exit(result.status.exit_code)

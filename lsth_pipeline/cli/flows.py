"""`lsth run` and `lsth demo`: the commands that run a Prefect flow."""

import os
from typing import TYPE_CHECKING, Annotated, Any

import typer

import lsth_pipeline as lsth
from lsth_pipeline import limits
from lsth_pipeline.cli import options
from lsth_pipeline.cli.output import print_output
from lsth_pipeline.errors import InputError
from lsth_pipeline.limits import require_count
from lsth_pipeline.options import DEFAULT_SEED

if TYPE_CHECKING:
    from lsth_flows.outcomes import Outcome
    from lsth_flows.runtime.connection import Server

MIN_DEMO_ROWS = 50


def create_flow_server() -> Server:
    """Return the Prefect server's context manager, with Prefect's console log off by default.

    Enter it before importing the flows, so that the server starts during those slow imports.
    """
    from lsth_flows.runtime.connection import Server

    if "PREFECT_LOGGING_LEVEL" not in os.environ:
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    return Server()


@options.add_option_groups(*options.SOLVE_OPTION_GROUPS)
def run(
    files: Annotated[
        list[str], typer.Argument(help="Symmetric matrices or graphs.", metavar="FILE...")
    ],
    out: Annotated[
        str | None, typer.Option(help="Save each result in this directory.", metavar="DIRECTORY")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    **option_values: Any,
) -> None:
    """Fit, estimate and solve each matrix, as a Prefect flow.

    The exit code is the highest among the files.
    """
    with create_flow_server() as server:
        from lsth_flows.outcomes import Outcome, check_files
        from lsth_flows.settings import Settings
        from lsth_pipeline.api.file_tasks import estimate_fit_cost
        from lsth_pipeline.files.location import Location

        settings = Settings(**option_values)
        # Invalid input is reported without waiting for the server.
        if settings.prior is not None:
            lsth.open_prior(settings.prior)
        checks = check_files(files, settings, out, overwrite)
        outcomes = [check for check in checks if isinstance(check, Outcome)]
        if len(outcomes) < len(files):
            from lsth_flows.pipeline import run_pipeline

            with settings.create_executor() as executor:
                # The workers import their libraries while the server starts.
                executor.start_local_workers([estimate_fit_cost(Location(file)) for file in files])
                with server.connect():
                    outcomes = run_pipeline(files, settings, out, overwrite, executor)
    _print_outcomes(outcomes, as_json)
    raise typer.Exit(max(outcome.exit_code for outcome in outcomes))


def _print_outcomes(outcomes: list[Outcome], as_json: bool) -> None:
    from lsth_pipeline.report.text import format_cell

    renderables: list[Any] = []
    for outcome in outcomes:
        if outcome.result is None:
            typer.echo(f"error: {format_cell(outcome.summary)}", err=True)
            continue
        if renderables:
            renderables.append("")
        renderables.append(outcome.result)
        if outcome.saved:
            renderables.append(format_cell(f"saved as {outcome.saved}"))
    print_output(as_json, {"results": [outcome.to_dict() for outcome in outcomes]}, *renderables)


def demo(
    n: Annotated[int, typer.Option("--n", help="The size of the matrix.", metavar="N")] = 1000,
    epsilon: Annotated[
        float, typer.Option(help="The fraction of rows to corrupt.", metavar="E")
    ] = 0.05,
    seed: options.Seed = DEFAULT_SEED,
    as_json: options.Json = False,
) -> None:
    """Compare plain and robust AMP on a corrupted matrix."""
    require_count("n", n, MIN_DEMO_ROWS, limits.MAX_DENSE_ROWS)
    with create_flow_server() as server:
        from lsth_flows.settings import Settings
        from lsth_pipeline.corruption.budget import compute_row_budget

        settings = Settings(epsilon, seed=seed)
        corrupted_row_count = compute_row_budget(epsilon, n)
        if not corrupted_row_count:
            raise InputError(
                f"epsilon = {epsilon:g} corrupts none of {n:,} rows; increase --epsilon or --n"
            )
        from lsth_flows.demo import run_demo

        with server.connect():
            summary = run_demo(n, corrupted_row_count, settings)
    print_output(as_json, summary, *_format_demo(summary))


def _format_demo(summary: dict[str, Any]) -> list[Any]:
    from lsth_pipeline.report.text import build_table

    n, block_size, methods = summary["n"], len(summary["rows"]), summary["methods"]
    columns = "loss", "expected_loss", "status", "rows_found", "verified", "seconds"
    header = "method", *(column.replace("_", " ") for column in columns)
    rows = [(name, *map(metrics.get, columns)) for name, metrics in methods.items()]
    return [
        f"Non-negative PCA on a {n}×{n} GOE matrix. A constant of norm "
        f"{summary['block_norm']:.2f} was added to a {block_size}×{block_size} block.",
        "",
        build_table("", header, rows),
        "",
        "The loss is 1 − cos² to AMP's output on the clean matrix.",
        "The second method is the oracle baseline: AMP with the corrupted block set to zero.",
        *(f"{name}: {metrics['error']}" for name, metrics in methods.items() if "error" in metrics),
    ]

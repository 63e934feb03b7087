"""The `lsth solve` and `lsth verify` commands."""

from typing import Annotated, Any

import typer

import lsth_pipeline as lsth
from lsth_pipeline.cli import options
from lsth_pipeline.cli.output import print_output
from lsth_pipeline.errors import ChecksumError
from lsth_pipeline.options import (
    ReadOptions,
)


@options.add_option_groups(*options.SOLVE_OPTION_GROUPS)
def solve(
    file: options.File,
    out: Annotated[
        str | None, typer.Option(help="Save the result at this path or URL.", metavar="RESULT")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    **option_values: Any,
) -> None:
    """Solve the robust program for one matrix. Exits 3 if uncertified, and 4 if infeasible."""
    from lsth_pipeline.store.outputs import Output, require_safe_outputs
    from lsth_pipeline.store.results import RESULT

    inputs = file, option_values.get("prior")
    require_safe_outputs(Output(out, RESULT), inputs=inputs, overwrite=overwrite)
    client = option_values.pop("scheduler", None)
    result = lsth.solve(file, client=client, **option_values)
    if out is not None:
        result.save(out, overwrite)
    print_output(as_json, result.to_dict(), result)
    raise typer.Exit(result.status.exit_code)


@options.add_option_groups(ReadOptions)
def verify(
    file: options.File,
    result_store: Annotated[str, typer.Argument(help="A saved result.", metavar="RESULT")],
    prior: Annotated[
        str | None,
        typer.Option(help="Check the bounds against this prior or directory.", metavar="STORE"),
    ] = None,
    problem: options.Problem = None,
    as_json: options.Json = False,
    **read_options: Any,
) -> None:
    """Verify a result independently of the solver. Exits 1 if verification fails."""
    from lsth_pipeline.program.verification import Verification

    try:
        result = lsth.open_result(result_store)
    except ChecksumError as error:
        verification = Verification((str(error),))
    else:
        verification = lsth.verify(file, result, prior, problem, **read_options)
    if verification.ok:
        lines = [f"verified: {verification.claim}"]
    else:
        lines = [f"failed: {failure}" for failure in verification.failures]
    data = {
        "ok": verification.ok,
        "bounds_checked": verification.bounds_checked,
        "prior_id": verification.prior_id,
        "claim": verification.claim,
        "failures": verification.failures,
    }
    print_output(as_json, data, *lines)
    raise typer.Exit(0 if verification.ok else 1)

"""The `lsth experiment` command."""

from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Option

import lsth_pipeline as lsth
from lsth_pipeline.cli import options
from lsth_pipeline.cli.output import print_output
from lsth_pipeline.errors import InputError
from lsth_pipeline.options import (
    DEFAULT_SEED,
    DEFAULT_TRIALS,
    ClusterOptions,
    PriorOptions,
    SolveOptions,
)


@options.add_option_groups(PriorOptions, ClusterOptions)
def experiment(
    store: Annotated[
        str, Argument(help="The path or URL of the experiment's store.", metavar="STORE")
    ],
    n: Annotated[list[str], Option("--n", help="The matrix sizes.", metavar="N,...")],
    epsilon: Annotated[
        list[str] | None,
        Option(help="The fractions of corrupted rows (default: 0.05).", metavar="E,..."),
    ] = None,
    corruption: Annotated[
        list[str] | None,
        Option(
            help="The corruptions, such as constant (default) or scaled_rows:factor=3.",
            metavar="NAME,...",
        ),
    ] = None,
    methods: Annotated[
        list[str] | None,
        Option(
            "--methods",
            "--method",
            help="lsth, amp, zeroed, cleaning or cleaning-spectral (default: all that apply).",
            metavar="NAME,...",
        ),
    ] = None,
    trials: Annotated[
        int, Option(help="The number of matrices of each size.", metavar="N")
    ] = DEFAULT_TRIALS,
    solver: Annotated[str, options.build_option(SolveOptions, "solver")] = SolveOptions.solver,
    seed: options.Seed = DEFAULT_SEED,
    plot: Annotated[
        str | None, Option(help="Save a plot of the loss as PNG.", metavar="FILE")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing plot.")] = False,
    as_json: options.Json = False,
    **option_values: Any,
) -> None:
    """Compare lsth with baselines on synthetic corruptions. Running again resumes."""
    from lsth_pipeline.files.location import Location
    from lsth_pipeline.report.experiments import build_experiment_report
    from lsth_pipeline.report.plots.experiments import render_experiment_png
    from lsth_pipeline.store.outputs import Output, export_file, require_safe_outputs

    client = option_values.pop("scheduler", None)
    require_safe_outputs(Output(plot), inputs=[store, client], overwrite=overwrite)
    axes = options.omit_none(
        n=_parse_list("n", n, int),
        epsilon=_parse_list("epsilon", epsilon, float),
        corruption=_parse_list("corruption", corruption, str),
        methods=_parse_list("methods", methods, str),
    )
    dataset = lsth.run_experiment(
        trials=trials, solver=solver, seed=seed, store=store, client=client, **axes, **option_values
    )
    if plot is not None:
        export_file(plot, render_experiment_png(dataset), overwrite)
    report = build_experiment_report(dataset, str(Location(store)))
    print_output(as_json, {"store": report.name, **report.data}, report)


def _parse_list[T](name: str, texts: list[str] | None, parse: Callable[[str], T]) -> list[T] | None:
    """Parse the comma-separated values of each occurrence of the option `name`."""
    if not texts:
        return None
    joined = ",".join(texts)
    try:
        return [parse(text.strip()) for text in joined.split(",")]
    except ValueError:
        raise InputError(
            f"--{name} must be comma-separated values of type {parse.__name__}; got {joined!r}"
        ) from None

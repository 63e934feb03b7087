"""The `lsth estimate`, `lsth merge` and `lsth compare` commands."""

from typing import Annotated, Any

import typer

import lsth_pipeline as lsth
from lsth_pipeline.cli import options
from lsth_pipeline.cli.output import print_output
from lsth_pipeline.errors import InputError
from lsth_pipeline.options import (
    ClusterOptions,
    PCAOptions,
    PriorOptions,
    ReadOptions,
    SolveOptions,
)


@options.add_option_groups(ClusterOptions, ReadOptions)
def estimate(
    store: Annotated[
        str,
        typer.Argument(
            help="The path or URL of the prior's store; for a grid, of a directory.",
            metavar="STORE",
        ),
    ],
    n: Annotated[
        list[int] | None,
        typer.Option("--n", help="The size of the matrices, or of a batch.", metavar="N"),
    ] = None,
    like: Annotated[
        str | None,
        typer.Option(help="Take the size and the ensemble from this matrix.", metavar="FILE"),
    ] = None,
    problem: Annotated[list[str] | None, options.build_option(PriorOptions, "problem")] = None,
    ensemble: Annotated[list[str] | None, options.build_option(PriorOptions, "ensemble")] = None,
    strength: Annotated[
        list[float] | None,
        typer.Option(help="Add a spike of this strength to the ensemble.", metavar="THETA"),
    ] = None,
    steps: Annotated[list[int] | None, options.build_option(PriorOptions, "steps")] = None,
    degree: Annotated[list[int] | None, options.build_option(PriorOptions, "degree")] = None,
    alpha: Annotated[list[float] | None, options.build_option(PriorOptions, "alpha")] = None,
    seed: Annotated[list[int] | None, options.build_option(SolveOptions, "seed")] = None,
    samples: Annotated[int | None, options.build_option(PriorOptions, "samples")] = None,
    statistic: Annotated[
        list[str] | None,
        typer.Option(help="Also estimate this function of a sample.", metavar="MODULE:FUNCTION"),
    ] = None,
    reference: options.Reference = None,
    n_components: Annotated[
        int | None, typer.Option(help="With --reference: the number of components.", metavar="N")
    ] = None,
    standardize: Annotated[bool, options.build_option(PCAOptions, "standardize")] = False,
    label_columns: options.LabelColumns = None,
    as_json: options.Json = False,
    **option_values: Any,
) -> None:
    """Estimate a prior and store it. Running again resumes; more samples extend it.

    Repeat --n, --problem, --ensemble, --strength, --steps, --degree, --alpha or --seed to estimate
    a grid of all combinations.
    """
    from lsth_pipeline.api.grid import add_spike
    from lsth_pipeline.store.outputs import Output, require_safe_outputs
    from lsth_pipeline.store.references import REFERENCE_PRIOR

    axes = options.omit_none(
        n=n,
        problem=problem,
        ensemble=ensemble,
        strength=strength,
        steps=steps,
        degree=degree,
        alpha=alpha,
        seed=seed,
    )
    arguments: dict[str, Any] = {
        "store": store,
        "samples": samples,
        "statistics": _name_statistics(statistic) if statistic else None,
        "workers": option_values.pop("workers", None),
        "client": option_values.pop("scheduler", None),
    }
    # These options apply only to a single prior.
    source: dict[str, Any] = {
        "like": like,
        "reference": reference,
        "n_components": n_components,
        "standardize": standardize,
        "label_columns": label_columns or (),
    }
    if all(len(values) == 1 for values in axes.values()):
        arguments |= {name: value for name, [value] in axes.items()}
        arguments["ensemble"] = add_spike(
            arguments.get("ensemble"), arguments.pop("strength", None)
        )
        if reference is not None:
            require_safe_outputs(Output(store, REFERENCE_PRIOR), inputs=[reference], overwrite=True)
        _print_prior(lsth.estimate(**source | arguments | option_values), as_json)
    elif n is not None and not any(source.values()):
        _print_grid(lsth.estimate_grid(**axes, **arguments), store, as_json)
    else:
        raise InputError(
            "a grid requires --n and excludes --like, --reference and its options; got "
            f"n={n}, like={like!r} and reference={reference!r}"
        )


def _name_statistics(references: list[str]) -> dict[str, str]:
    """Key each `module:function` reference by the name of its function."""
    statistics = {reference.rpartition(":")[2]: reference for reference in references}
    if set(statistics.values()) != set(references):
        raise InputError(f"the functions of --statistic need distinct names; got {references}")
    return statistics


def _print_prior(prior: lsth.Prior | lsth.ReferencePrior, as_json: bool) -> None:
    from lsth_pipeline.report.summary import list_prior_fields
    from lsth_pipeline.report.text import build_table, format_cell

    if isinstance(prior, lsth.ReferencePrior):
        print_output(as_json, prior.to_dict(), prior)
        return
    table = build_table(f"Prior {format_cell(prior.store)}", (), list_prior_fields(prior))
    print_output(as_json, prior.to_dict(), table)


def _print_grid(dataset: Any, directory: str, as_json: bool) -> None:
    from lsth_pipeline.files.location import Location
    from lsth_pipeline.report.text import build_table, format_cell

    coordinates, location = dataset["id"].to_dataframe(name="prior_id"), Location(directory)
    header = ["problem", "ensemble", "n", "steps", "degree", "samples", "seed", "alpha", "id"]
    table = build_table(
        f"Priors in {format_cell(location)}", header, coordinates[header].itertuples(index=False)
    )
    records = coordinates.drop(columns="prior_id").to_dict("records")
    print_output(as_json, {"folder": str(location), "priors": records}, table)


def merge(
    stores: Annotated[
        list[str],
        typer.Argument(help="Priors that differ only in their seeds.", metavar="STORE..."),
    ],
    out: Annotated[
        str, typer.Option(help="The path or URL of the merged prior's store.", metavar="STORE")
    ],
    as_json: options.Json = False,
) -> None:
    """Pool the samples of several runs into one prior. No sample is counted twice."""
    _print_prior(lsth.merge_priors(stores, out), as_json)


def compare(
    first: Annotated[str, typer.Argument(help="A prior's store.", metavar="FIRST")],
    second: Annotated[str, typer.Argument(help="Another prior's store.", metavar="SECOND")],
    family: Annotated[
        list[str] | None,
        typer.Option(help="Test only this family; may be repeated.", metavar="NAME"),
    ] = None,
    csv: Annotated[
        str | None, typer.Option(help="Write the test of every statistic.", metavar="FILE")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Test whether two priors' statistics have equal means, corrected for multiple comparisons."""
    from lsth_pipeline.report.comparisons import build_comparison_report
    from lsth_pipeline.store.outputs import Output, export_file, require_safe_outputs

    require_safe_outputs(Output(csv), inputs=(first, second), overwrite=overwrite)
    report = build_comparison_report(lsth.compare_priors(first, second, family))
    if csv is not None:
        export_file(csv, report.to_csv().encode(), overwrite)
    print_output(as_json, report.to_dict(), report)

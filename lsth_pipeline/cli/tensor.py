"""The commands `lsth complete`, `lsth refute` and `lsth sweep`.

Each function is named after its command, and imports its slow dependencies when it is called.
"""

import io
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import lsth_pipeline as lsth
from lsth_pipeline.cli import options
from lsth_pipeline.cli.flows import create_flow_server
from lsth_pipeline.cli.options import omit_none
from lsth_pipeline.cli.output import print_output
from lsth_pipeline.errors import InputError
from lsth_pipeline.files.location import Location
from lsth_pipeline.options import ReadOptions

if TYPE_CHECKING:
    from lsth_pipeline.files.tensors.layout import Layout

EXIT_CHECK_FAILED = 1


@options.add_option_groups(ReadOptions)
def complete(
    file: Annotated[
        str,
        Argument(
            help="A .npy file with NaN for missing entries, a .tns file, a table of labels and "
            "values, or a saved completion.",
            metavar="FILE",
        ),
    ],
    out: Annotated[str | None, Option(help="Save the result in Zarr.", metavar="STORE")] = None,
    dense: Annotated[
        str | None, Option(help="Save the dense tensor as .npy.", metavar="FILE")
    ] = None,
    predict: Annotated[
        str | None, Option(help="Print the prediction for each row of labels.", metavar="FILE")
    ] = None,
    overwrite: options.Overwrite = False,
    shape: Annotated[str | None, Option(help="The shape of a .tns file.", metavar="N,N,N")] = None,
    solver: Annotated[str, Option(help="auto, search, conic or moment.")] = "auto",
    loss: Annotated[str, Option(help="l2, or l1 for robustness to outliers.")] = "l2",
    transform: Annotated[
        str, Option(help="The scale of the fit: auto, none, nonnegative, sqrt or log.")
    ] = "auto",
    max_rank: Annotated[
        int | None, Option(help="The maximum number of atoms.", metavar="N")
    ] = None,
    radius: Annotated[
        float | None, Option(help="The mean error per entry that an SDP allows.")
    ] = None,
    incoherence: Annotated[
        float | None, Option(help="The bound C on factor entries, for --solver moment.")
    ] = None,
    backend: options.Backend = "auto",
    threads: Annotated[
        int | None, Option(help="The number of threads (default: one per core).", metavar="N")
    ] = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    **read_options: Any,
) -> None:
    """Complete a noisy low-rank tensor, estimating its rank and noise level."""
    from lsth_pipeline.files.read_options import build_read_options
    from lsth_pipeline.files.tensors import read_tensor
    from lsth_pipeline.store.outputs import Output, require_safe_outputs
    from lsth_pipeline.store.tensors import COMPLETION
    from lsth_pipeline.tensor.completion.solvers import CompletionOptions

    require_safe_outputs(
        Output(out, COMPLETION), Output(dense), inputs=(file, predict), overwrite=overwrite
    )
    fit_options = CompletionOptions(
        solver, loss, max_rank, radius, incoherence, backend, threads, seed, transform
    )
    source = Location(file)
    if _is_lsth_store(source):
        if fit_options != CompletionOptions() or shape or read_options:
            raise InputError(
                f"{source} is already fitted, so only --predict, --dense and --out apply"
            )
        result = lsth.open_completion(source)
        queries = _read_queries(predict, result.layout, result.shape)
    else:
        tensor = read_tensor(
            source, _parse_numbers("shape", shape, int), build_read_options(read_options)
        )
        queries = _read_queries(predict, tensor.layout, tensor.entries.shape)
        result = lsth.complete(tensor, **vars(fit_options))
    if out is not None:
        result.save(out, overwrite)
    if dense is not None:
        _write_dense_tensor(result, dense, overwrite)
    _print_completion(result, queries, as_json)


def refute(
    file: Annotated[str, Argument(help="A 3-SAT or 3-XOR formula in DIMACS.", metavar="FILE")],
    out: Annotated[
        str | None, Option(help="Save the certificate in Zarr.", metavar="STORE")
    ] = None,
    check: Annotated[
        str | None,
        Option(help="Check this certificate instead; exit 1 if it is invalid.", metavar="STORE"),
    ] = None,
    overwrite: options.Overwrite = False,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Bound the fraction of a formula's clauses that can be satisfied."""
    from lsth_pipeline.report.tensors import format_refutation

    if check is not None:
        if out is not None:
            raise InputError("--out and --check are mutually exclusive")
        _check_certificate(check, file, as_json)
        return
    if out is not None:
        from lsth_pipeline.store.outputs import Output, require_safe_outputs
        from lsth_pipeline.store.tensors import REFUTATION

        require_safe_outputs(Output(out, REFUTATION), inputs=[file], overwrite=overwrite)
    result = lsth.refute(file, seed=seed)
    if out is not None:
        result.save(out, overwrite)
    print_output(as_json, result.to_dict(), format_refutation(result))


def sweep(
    store: Annotated[str, Argument(help="The Zarr store for the measurements.", metavar="STORE")],
    plot: Annotated[str | None, Option(help="Save a plot as PNG.", metavar="FILE")] = None,
    sizes: Annotated[
        str | None, Option("--sides", help="The dimensions n (default: 20,40,80).", metavar="N,...")
    ] = None,
    densities: Annotated[str | None, Option(help="The values of m/n^1.5.", metavar="D,...")] = None,
    rank: Annotated[
        int | None, Option(help="The rank of the planted tensors (default: 2).", metavar="N")
    ] = None,
    noise: Annotated[
        float | None, Option(help="The noise, relative to the RMS entry (default: 0.1).")
    ] = None,
    trials: Annotated[
        int | None, Option(help="The number of trials per n and m (default: 5).", metavar="N")
    ] = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Measure the tensor paper's claims over n and m, as a Prefect flow on Dask."""
    from lsth_pipeline.experiments.tensor_sweep import QUANTITIES, Sweep
    from lsth_pipeline.report.text import build_table
    from lsth_pipeline.store.outputs import Output, require_safe_outputs
    from lsth_pipeline.store.tensor_sweeps import SWEEP

    overrides = omit_none(
        sizes=_parse_numbers("sides", sizes, int),
        densities=_parse_numbers("densities", densities, float),
        rank=rank,
        noise=noise,
        trials=trials,
    )
    grid = Sweep(seed=seed, **overrides)
    require_safe_outputs(
        Output(store, SWEEP), Output(plot), inputs=[scheduler], overwrite=overwrite
    )
    with create_flow_server() as server:
        from lsth_flows.tensor_sweep import run_sweep

        with server.connect():
            means = run_sweep(grid, store, plot, workers, scheduler, overwrite).compute_means()
    header = ["n", "m/n^1.5", *(name.replace("_", " ") for name in QUANTITIES)]
    table = build_table("Means over the trials", header, [list(row.values()) for row in means])
    print_output(as_json, {"store": str(Location(store)), "means": means}, table)


def _is_lsth_store(location: Location) -> bool:
    """Return whether `location` is a store of this package, as opposed to a plain Zarr array."""
    from lsth_pipeline.files.formats import is_zarr
    from lsth_pipeline.files.nesting import METADATA_FILE, has_lsth_format

    return is_zarr(location) and has_lsth_format((location / METADATA_FILE).read_if_present())


def _parse_numbers[T](
    name: str, text: str | None, parse: Callable[[str], T]
) -> tuple[T, ...] | None:
    """Parse the value `text` of the option `name` as numbers separated by "," or "x"."""
    if text is None:
        return None
    try:
        return tuple(map(parse, text.lower().replace("x", ",").split(",")))
    except ValueError:
        raise InputError(f"--{name} must be comma-separated numbers; got {text!r}") from None


def _read_queries(
    path: str | None, layout: Layout, shape: tuple[int, ...]
) -> list[list[str]] | None:
    """Read the rows of labels at `path`, and check that each identifies an entry of the tensor."""
    from lsth_pipeline.files.tensors.rows import read_indices

    if path is None:
        return None
    queries = read_indices(path, layout, len(shape))
    try:
        layout.locate(queries, shape)
    except InputError as error:
        raise InputError(f"{Location(path)}: {error}") from None
    return queries


def _write_dense_tensor(result: lsth.Completion, path: str, overwrite: bool) -> None:
    import numpy as np

    from lsth_pipeline.store.outputs import export_file

    buffer = io.BytesIO()
    np.save(buffer, result.to_dense())
    export_file(path, buffer.getvalue(), overwrite)


def _print_completion(
    result: lsth.Completion, queries: list[list[str]] | None, as_json: bool
) -> None:
    """Print the summary of `result`, and its prediction for each row of labels in `queries`."""
    from lsth_pipeline.report.tensors import format_completion
    from lsth_pipeline.report.text import build_table

    data, tables = result.to_dict(), [format_completion(result, result.layout)]
    if queries is not None:
        predictions = list(zip(queries, result.predict_labels(queries).tolist(), strict=True))
        data["predictions"] = [[*labels, value] for labels, value in predictions]
        header = [*map(result.layout.get_mode_name, range(len(result.shape))), "prediction"]
        rows = [[*labels, f"{value:.10g}"] for labels, value in predictions]
        tables.append(build_table("\nPredictions", header, rows))
    print_output(as_json, data, *tables)


def _check_certificate(store: str, formula_path: str, as_json: bool) -> None:
    """Print the result of checking the certificate in `store`, and exit 1 if it is invalid."""
    from lsth_pipeline.report.tensors import format_refutation
    from lsth_pipeline.report.text import format_cell

    result = lsth.open_refutation(store)
    if error := result.check(formula_path).fault:
        message = format_cell(f"The check failed: {error}.")
        print_output(as_json, {"ok": False, "fault": error}, message)
        raise typer.Exit(EXIT_CHECK_FAILED)
    data = {"ok": True, "fault": None, **result.to_dict()}
    print_output(as_json, data, format_refutation(result), "The certificate is valid.")

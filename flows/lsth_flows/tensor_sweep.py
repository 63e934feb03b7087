"""The tensor sweep: a Prefect task for each size n, and a Dask future for each trial."""

from functools import partial

from distributed import Client

from lsth_flows.runtime.engine import flow, run_task
from lsth_pipeline.api.trials import TrialGrid
from lsth_pipeline.cluster.connection import ClusterConfig
from lsth_pipeline.experiments.tensor_sweep import Measurements, Sweep
from lsth_pipeline.files.location import Location
from lsth_pipeline.report.tensor_sweep import render_sweep_png
from lsth_pipeline.store.directories import delete_store
from lsth_pipeline.store.outputs import Output, export_file, require_safe_outputs
from lsth_pipeline.store.tensor_sweeps import SWEEP, save_sweep
from lsth_pipeline.store.trials import CHECKPOINT, TrialStore

CHECKPOINT_SUFFIX = ".unfinished"


def run_sweep(
    sweep: Sweep,
    store: str,
    plot: str | None = None,
    workers: int | None = None,
    client: Client | str | None = None,
    overwrite: bool = False,
) -> Measurements:
    """Validate the arguments, and then run `sweep` as a Prefect flow.

    Until `store` is saved, the trials are kept in `STORE.unfinished`, from which a repeated call
    resumes.

    Args:
        sweep: The grid of sizes, densities and trials.
        store: The path or URL at which to save the measurements.
        plot: The path or URL of a PNG plot to write.
        workers: The number of local worker processes.
        client: A Dask client, a scheduler's address, or the path of a cluster file.
        overwrite: Whether to replace existing output.

    Returns:
        The measurements of every trial.

    Raises:
        InputError: If an argument is invalid, or `store` exists and `overwrite` is false.
    """
    cluster = ClusterConfig(workers, client)
    require_safe_outputs(Output(store, SWEEP), Output(plot), overwrite=overwrite)
    checkpoint = TrialStore.open_or_create(
        Location(store).append_suffix(CHECKPOINT_SUFFIX),
        CHECKPOINT,
        {"rank": sweep.rank, "noise": sweep.noise, "seed": sweep.seed},
    )

    # Prefect records a flow's parameters, so URLs that may hold credentials are not passed.
    @flow("lsth-tensor-sweep")
    def run_flow(sweep: Sweep) -> Measurements:
        grid = TrialGrid(sweep.list_keys(), checkpoint)
        with cluster.connect() as dask_client:
            for n in sweep.sizes:
                keys = [key for key in grid.list_missing() if key["n"] == n]
                error = run_task("trials", n, partial(grid.run, sweep.run_trial, keys, dask_client))
                if error is not None:
                    raise error
        measurements = Measurements.from_trials(sweep, grid.list_trials())
        save_sweep(store, measurements, overwrite)
        delete_store(checkpoint.location)
        if plot is not None:
            export_file(plot, render_sweep_png(measurements), overwrite)
        return measurements

    return run_flow(sweep)

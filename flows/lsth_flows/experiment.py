"""The flow that runs or resumes a recovery experiment."""

from functools import partial
from typing import Any

from lsth_flows.locations import resolve_location, select_scheduler
from lsth_flows.runtime.engine import flow, publish_table, run_task
from lsth_pipeline.api.experiments import run_experiment
from lsth_pipeline.errors import InputError
from lsth_pipeline.files.location import Location
from lsth_pipeline.options import DEFAULT_PROBLEM, DEFAULT_SEED, DEFAULT_TRIALS
from lsth_pipeline.report.experiments import compute_means


# Users' deployment files refer to this function and its parameters by name.
@flow("lsth-experiment")
def run_experiment_flow(
    store: str,
    n: int | list[int],
    epsilon: float | list[float] = 0.05,
    corruption: str | list[str] | dict[str, str] = "constant",
    methods: list[str] | None = None,
    trials: int = DEFAULT_TRIALS,
    problem: str = DEFAULT_PROBLEM,
    ensemble: str | dict[str, Any] | None = None,
    steps: int | None = None,
    samples: int | None = None,
    seed: int = DEFAULT_SEED,
    workers: int | None = None,
    scheduler: str | None = None,
) -> list[dict[str, Any]]:
    """Call `run_experiment`, and publish the means over the trials as a table artifact.

    `store` is an absolute path or a URL, and `scheduler` is the address of a Dask scheduler or the
    path of a cluster file. The other parameters are those of `run_experiment`.

    Returns:
        One row of means for each size, epsilon, corruption and method.

    Raises:
        InputError: If a parameter is invalid, or `store` holds other data or other settings.
    """
    location = Location(resolve_location(store))
    run_trials = partial(
        run_experiment,
        n=n,
        epsilon=epsilon,
        corruption=corruption,
        methods=methods,
        trials=trials,
        problem=problem,
        ensemble=ensemble,
        steps=steps,
        samples=samples,
        seed=seed,
        store=location,
        workers=workers,
        client=select_scheduler(scheduler, workers),
    )
    dataset = run_task("experiment", location.name, run_trials)
    if isinstance(dataset, InputError):
        raise dataset
    means = compute_means(dataset)
    publish_table("lsth-experiment", means, "Means over the trials")
    return means

"""Solves a batch of files, as every flow does.

The files are submitted to Dask together. Each Prefect task waits for one result and records it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from lsth_flows.outcomes import Outcome
from lsth_flows.runtime.engine import run_task
from lsth_flows.settings import Settings, compute_settings_id
from lsth_pipeline.api.catalogue import locate_catalogue_prior
from lsth_pipeline.api.catalogue_index import find_catalogue_target
from lsth_pipeline.api.estimation import fill_store, get_cached_prior
from lsth_pipeline.api.file_tasks import (
    CachingReader,
    Fit,
    SolveTask,
    estimate_fit_cost,
    estimate_solve_cost,
    estimate_task_cost,
    fit_and_solve_file,
    screen_table_file,
    solve_file,
)
from lsth_pipeline.api.objects import Prior, open_ensemble_prior
from lsth_pipeline.api.prior_cache import get_cache_directory
from lsth_pipeline.api.prior_reuse import select_stored_sampler
from lsth_pipeline.api.references import load_reference_prior
from lsth_pipeline.cluster.connection import ClusterConfig
from lsth_pipeline.cluster.executor import Executor, yield_in_order
from lsth_pipeline.errors import InputError
from lsth_pipeline.files.location import Location
from lsth_pipeline.prior.sampling import Sampler

type TaskRunner = Callable[[str, object, Callable[[], Any]], Any]


def solve_files(
    files: Sequence[Location],
    settings: Settings,
    executor: Executor,
    run_task: TaskRunner = run_task,
) -> Iterator[Outcome]:
    """Yield the outcome of each file, in order. `run_task` runs each estimate and each solve."""
    settings_id = compute_settings_id(settings)
    worker_files = [settings.locate_for_workers(file) for file in files]
    if settings.prior is None:
        results = yield_in_order(_fit_and_solve(worker_files, settings, executor, run_task))
    elif settings.has_reference_prior:
        results = _screen_tables(worker_files, settings.prior, settings, executor)
    else:
        results = _solve_matrices(worker_files, settings.prior, settings, executor)
    for file in files:
        result = run_task("solve", file, partial(next, results))
        if isinstance(result, InputError):
            yield Outcome(str(file), error=result)
        else:
            yield Outcome(str(file), replace(result, source=str(file), settings_id=settings_id))


def load_or_estimate_prior(sampler: Sampler, settings: Settings, cluster: ClusterConfig) -> Prior:
    """Return the prior of `sampler` from the catalogue or the cache, estimating it if necessary."""
    sample_count = settings.build_prior_config().count_samples(sampler)
    if settings.priors is None:
        return get_cached_prior(sampler, sample_count, cluster)
    if target := find_catalogue_target(Location(settings.priors), sampler.spec, settings):
        sampler = replace(sampler, spec=target.spec)
        sample_count = settings.samples or target.samples
    store = locate_catalogue_prior(settings.priors, sampler.spec)
    return fill_store(store, sampler, sample_count, cluster)


def _screen_tables(
    files: Sequence[Location], prior_store: str, settings: Settings, executor: Executor
) -> Iterator[Any]:
    """Iterate over each file's result or error, reading it as a table of samples × features."""
    options = settings.build_solve_options(), settings.standardize, settings.build_read_options()
    screen = partial(screen_table_file, load_reference_prior(prior_store), *options)
    return executor.map(screen, files, estimate_fit_cost)


def _solve_matrices(
    files: Sequence[Location], prior_store: str, settings: Settings, executor: Executor
) -> Iterator[Any]:
    """Iterate over each file's result or error, reading it as a symmetric matrix."""
    reader, prior = CachingReader(settings.build_read_options()), open_ensemble_prior(prior_store)
    options = settings.build_solve_options(), *settings.import_problem_and_ensemble()
    solve = partial(solve_file, reader, prior, *options, settings.standardize)
    return executor.map(solve, files, lambda _: estimate_solve_cost(prior, settings.solver))


def _fit_and_solve(
    files: Sequence[Location], settings: Settings, executor: Executor, run_task: TaskRunner
) -> Iterator[tuple[int, Any]]:
    """Yield each file's index with its result or error, under the prior that fits it.

    The files of a batch usually share one prior. The first round therefore fits only the first
    file, and the second fits and solves the others under its prior. A file that needs another
    prior returns its fit, and the third round solves it.
    """
    reader = CachingReader(settings.build_read_options())
    prior_config = settings.build_prior_config()
    solve = partial(fit_and_solve_file, reader, prior_config, settings.build_solve_options())
    estimate_cost = partial(estimate_task_cost, settings.solver)
    priors: dict[str, Prior | InputError] = {}

    def build_task(file: Location, fit: Fit) -> SolveTask | InputError:
        scaling, sampler = fit
        directory = settings.priors or get_cache_directory()
        sampler = select_stored_sampler(sampler, prior_config, directory)
        if (spec_id := sampler.spec.id) not in priors:
            estimate = partial(load_or_estimate_prior, sampler, settings, executor.cluster_config)
            priors[spec_id] = run_task("estimate", spec_id, estimate)
        if isinstance(prior := priors[spec_id], InputError):
            return prior
        return SolveTask(file, spec_id, prior, (scaling, sampler))

    tasks = {index: SolveTask(file) for index, file in enumerate(files[:1])}
    unfitted = dict(enumerate(files[1:], start=1))
    while tasks:
        outputs = executor.map(solve, list(tasks.values()), estimate_cost)
        fits = {}
        for index, output in zip(tasks, outputs, strict=True):
            if isinstance(output, tuple):
                fits[index] = output
            else:
                yield index, output
        tasks = {}
        for index, fit in fits.items():
            if isinstance(task := build_task(files[index], fit), InputError):
                yield index, task
            else:
                tasks[index] = task
        first_task = tasks.get(0, SolveTask(files[0]))
        tasks |= {i: first_task._replace(file=file, fit=None) for i, file in unfitted.items()}
        unfitted = {}

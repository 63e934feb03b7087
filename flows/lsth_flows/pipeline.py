"""The flow that chains the two stages, with a task for each prior and for each matrix."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from lsth_flows.outcomes import Outcome, check_files
from lsth_flows.runtime.engine import PartialFailureError, flow, log, publish_table
from lsth_flows.settings import Settings
from lsth_flows.solving import solve_files
from lsth_pipeline.api.file_tasks import (
    CachingReader,
    estimate_fit_cost,
    identify_matrix,
    identify_table,
)
from lsth_pipeline.api.objects import open_result
from lsth_pipeline.api.references import load_reference_prior
from lsth_pipeline.cluster.executor import Executor
from lsth_pipeline.errors import InputError, StoreError
from lsth_pipeline.files.location import Location
from lsth_pipeline.report.text import format_cell, join_truncated
from lsth_pipeline.store.records import build_exists_error


@flow("lsth-run")
def run_pipeline(
    files: list[str],
    settings: Settings,
    output_directory: str | None = None,
    overwrite: bool = False,
    executor: Any = None,  # Prefect cannot derive a parameter's schema from `Executor`.
) -> list[Outcome]:
    """Solve each file, estimating each required prior once.

    Args:
        files: The paths or URLs of the matrices.
        settings: The options of each solve.
        output_directory: The path or URL of a directory in which to save the results.
        overwrite: Whether to replace existing results. Otherwise a result of the same matrix and
            settings is reused, and any other is an error.
        executor: The `Executor` of `settings`, if the caller has started its workers. It is closed.

    Returns:
        The result or the error of each file, in order.
    """
    checks = check_files(files, settings, output_directory, overwrite)
    check_by_file = dict(zip(files, checks, strict=True))
    finished = {file: check for file, check in check_by_file.items() if isinstance(check, Outcome)}
    stores = {
        file: check for file, check in check_by_file.items() if not isinstance(check, Outcome)
    }
    with executor or settings.create_executor() as executor:
        if not overwrite:
            finished |= _reuse_results(stores, settings, executor)
        unsolved = [file for file in stores if file not in finished]
        solved = solve_files(list(map(Location, unsolved)), settings, executor)
        for file, outcome in zip(unsolved, solved, strict=True):
            finished[file] = _save_result(outcome, stores[file], overwrite)
            if len(files) > 1 and finished[file].result:
                summary = format_cell(outcome.summary)
                log.info("[%d/%d] %s", len(finished), len(check_by_file), summary)
    outcomes = [finished[file] for file in files]
    rows = [outcome.to_row() for outcome in outcomes]
    publish_table("lsth-run", rows, "Results by file")
    require_no_failures(rows, outcomes)
    return outcomes


def require_no_failures(rows: Sequence[dict[str, Any]], output: object) -> None:
    """Fail the flow run if one of `rows` has an error. A Python caller still receives `output`."""
    if failed_names := [row["file"] for row in rows if row["status"] == "error"]:
        summary = f"{len(failed_names)} of {len(rows)} files failed"
        raise PartialFailureError(f"{summary}: {join_truncated(failed_names)}", output)


def _reuse_results(
    stores: Mapping[str, Location | None], settings: Settings, executor: Executor
) -> dict[str, Outcome]:
    """Return an outcome for each file whose store already holds a result with these `settings`."""
    existing: dict[str, tuple[Location, Any]] = {}
    for file, store in stores.items():
        with suppress(StoreError):  # Saving reports a store that is neither absent nor intact.
            if store is not None:
                existing[file] = store, open_result(store)
    if not existing:
        return {}
    identify = partial(identify_matrix, CachingReader(settings.build_read_options()))
    if settings.has_reference_prior:
        prior = load_reference_prior(settings.prior)
        identify = partial(identify_table, prior, settings.build_read_options())
    matrix_ids = executor.map(
        identify,
        [settings.locate_for_workers(Location(file)) for file in existing],
        estimate_fit_cost,
    )
    outcomes = {}
    for (file, (store, result)), matrix_id in zip(existing.items(), matrix_ids, strict=True):
        name = str(Location(file))
        if matrix_id == result.matrix_id:
            outcomes[file] = Outcome(name, replace(result, source=name), saved=str(store))
        else:
            error = matrix_id if isinstance(matrix_id, InputError) else build_exists_error(store)
            outcomes[file] = Outcome(name, error=error)
    return outcomes


def _save_result(outcome: Outcome, store: Location | None, overwrite: bool) -> Outcome:
    if outcome.result is None or store is None:
        return outcome
    try:
        outcome.result.save(store, overwrite)
    except InputError as error:
        return Outcome(outcome.file, error=error)
    return replace(outcome, saved=str(store))

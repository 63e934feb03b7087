"""The flow that solves the new matrices in a directory or a bucket."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from lsth_flows.locations import resolve_location, select_scheduler
from lsth_flows.outcomes import Outcome
from lsth_flows.pipeline import require_no_failures
from lsth_flows.runtime.engine import finish_idle_run, flow, log, publish_table, run_task
from lsth_flows.settings import Settings, serialize_key_settings
from lsth_flows.solving import TaskRunner, solve_files
from lsth_pipeline.api.file_tasks import hash_file
from lsth_pipeline.api.inbox import Inbox, InboxFile
from lsth_pipeline.api.inbox_records import InboxRecord
from lsth_pipeline.cluster.executor import Executor, RejectedError
from lsth_pipeline.errors import InputError
from lsth_pipeline.report.text import format_cell

type Row = dict[str, Any]


# Users' deployment files refer to this function and its parameters by name.
@flow("lsth-inbox")
def solve_inbox(
    inbox: str, results: str, settings: Settings, settle_seconds: float = 30
) -> list[Row]:
    """Solve each file in the inbox whose content has no record yet.

    An invalid file gets a record of its error. A file that fails for another reason, such as an
    unreachable cluster, gets no record, so the next run retries it. Either fails the flow run.

    Args:
        inbox: The absolute path or URL of the input directory.
        results: The absolute path or URL of the output directory.
        settings: The options of each solve.
        settle_seconds: The minimum time since a file's last modification before it is read.

    Returns:
        One summary row for each new file.

    Raises:
        InputError: If any file was postponed to the next run.
    """
    settings = replace(
        settings,
        prior=settings.prior and resolve_location(settings.prior),
        priors=settings.priors and resolve_location(settings.priors),
        scheduler=select_scheduler(settings.scheduler, settings.workers),
    )
    tracker = Inbox(
        resolve_location(inbox), resolve_location(results), serialize_key_settings(settings)
    )
    files = tracker.list_new_files(excluded=filter(None, [settings.priors]))
    rows = []
    with settings.create_executor() as executor:
        for row in process_files(tracker, files, settings, executor, settle_seconds):
            log_fields = filter(None, (row["file"], row["status"], row.get("error")))
            level = logging.ERROR if "error" in row else logging.INFO
            log.log(level, "%s", format_cell(": ".join(log_fields)))
            rows.append(row)
    postponed = {row["file"]: row["error"] for row in rows if row["status"] == "postponed"}
    tracker.save_postponed(
        {file.listing_id: postponed[file.name] for file in files if file.name in postponed}
    )
    status_counts = Counter(row["status"] for row in rows)
    if status_counts.keys() <= {"waiting"}:
        return finish_idle_run(rows)
    summary = ", ".join(f"{count} {status}" for status, count in status_counts.items())
    publish_table("lsth-inbox", rows, summary)
    if postponed:
        first_error = format_cell(next(iter(postponed.values())))
        raise InputError(f"{len(postponed)} postponed to the next run: {first_error}")
    require_no_failures(rows, rows)
    return rows


def process_files(
    inbox: Inbox,
    files: Sequence[InboxFile],
    settings: Settings,
    executor: Executor,
    settle_seconds: float,
    run_task: TaskRunner = run_task,
) -> Iterator[Row]:
    """Hash, deduplicate and solve the new `files`, and yield a row for each."""
    settled_files = []
    for file in files:
        if file.age_seconds < settle_seconds:
            yield _build_row(file, "waiting")
        else:
            settled_files.append(file)
    unsolved: dict[str, tuple[InboxFile, str]] = {}
    digests = executor.map(hash_file, [file.location for file in settled_files])
    for file, digest in zip(settled_files, digests, strict=True):
        if isinstance(digest, InputError):
            yield _build_row(file, "postponed", error=str(digest))
        elif not file.is_unchanged():
            yield _build_row(file, "waiting")
        elif (key := inbox.assign_key(file, digest)) in inbox.records:
            yield _build_row(file, "duplicate", saved=str(inbox.records[key]))
        elif key in unsolved:
            yield _build_row(file, "duplicate", diagnosis=f"the same as {unsolved[key][0].name}")
        else:
            unsolved[key] = file, digest
    inbox.save_key_cache()
    if unsolved:
        outcomes = solve_files(
            [file.location for file, _ in unsolved.values()], settings, executor, run_task
        )
        for (key, (file, digest)), outcome in zip(unsolved.items(), outcomes, strict=True):
            superseded = inbox.find_replaced_records(file, digest, outcome.result)
            yield record_outcome(inbox, file, key, outcome, digest, settings, superseded)


def record_outcome(
    inbox: Inbox,
    file: InboxFile,
    key: str,
    outcome: Outcome,
    digest: str,
    settings: Settings,
    superseded: Sequence[InboxRecord],
) -> Row:
    """Write the record of `outcome`, unless `file` has changed or the error may be transient."""
    if not file.is_unchanged():
        return _build_row(file, "waiting")
    if outcome.error and not isinstance(outcome.error, RejectedError):
        return _build_row(file, "postponed", error=str(outcome.error))
    fields = outcome.to_row() | {"digest": digest, "settings": settings.to_record()}
    try:
        location = inbox.write_record(file, key, fields, outcome.result, superseded)
    except InputError as error:
        return _build_row(file, "postponed", error=str(error))
    if location is None:
        return _build_row(file, "duplicate", saved=str(inbox.records[key]))
    return outcome.to_row() | {"file": file.name, "saved": str(location)}


def _build_row(file: InboxFile, status: str, **columns: str) -> Row:
    return {"file": file.name, "status": status, **columns}

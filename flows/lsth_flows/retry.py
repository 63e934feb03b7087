"""`lsth retry`: solves inbox files again in this process, without a Prefect server."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from lsth_flows.inbox import Row, record_outcome
from lsth_flows.locations import select_scheduler
from lsth_flows.settings import Settings, serialize_key_settings
from lsth_flows.solving import solve_files
from lsth_pipeline.api.file_tasks import hash_file
from lsth_pipeline.api.inbox import Inbox, InboxFile
from lsth_pipeline.api.operations.history import FileHistory
from lsth_pipeline.api.operations.retry import build_retry_settings, list_superseded_records
from lsth_pipeline.errors import InputError


def retry_files(files: Sequence[FileHistory], overrides: Mapping[str, Any]) -> Iterator[Row]:
    """Solve `files` again, and yield a row for each. `overrides` replaces their settings.

    A new record supersedes the current one, except that an error never replaces a result.

    Raises:
        InputError: If the settings of any file are invalid. Nothing is solved in that case.
    """
    groups = defaultdict(list)
    for file in files:
        values = build_retry_settings(file, overrides)
        values["scheduler"] = select_scheduler(values.get("scheduler"), values.get("workers"))
        group_key = file.deployment.inbox.url, file.deployment.results.url
        groups[*group_key, json.dumps(values, sort_keys=True)].append(file)
    settings_by_key = {key: Settings(**json.loads(key[-1])) for key in groups}
    for key, group in groups.items():
        yield from _retry_group(group, settings_by_key[key])


def _retry_group(histories: Sequence[FileHistory], settings: Settings) -> Iterator[Row]:
    """Solve files of one deployment with the same `settings`."""
    deployment = histories[0].deployment
    inbox = Inbox(deployment.inbox, deployment.results, serialize_key_settings(settings))
    files = [
        InboxFile.fetch(inbox.directory, history.name, str(history.listing_id))
        for history in histories
    ]
    digests = [hash_file(file.location) for file in files]
    with settings.create_executor() as executor:
        outcomes = solve_files([file.location for file in files], settings, executor, call_task)
        for history, file, digest, outcome in zip(histories, files, digests, outcomes, strict=True):
            superseded = list_superseded_records(history, digest)
            if outcome.error and any(record.result_attributes for record in superseded):
                yield outcome.to_row() | {"file": file.name, "supersedes": []}
                continue
            key = inbox.find_unused_key(digest)
            row = record_outcome(inbox, file, key, outcome, digest, settings, superseded)
            is_recorded = row["status"] not in ("waiting", "postponed", "duplicate")
            yield row | {"supersedes": [record.name for record in superseded if is_recorded]}


def call_task(name: str, subject: object, function: Callable[[], Any]) -> Any:
    """Return the output of `function`, or its `InputError`, as `run_task` does in a flow."""
    try:
        return function()
    except InputError as error:
        return error

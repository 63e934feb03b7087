"""Wraps functions as Prefect flows and tasks that cache nothing and record no credentials."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from prefect import Flow, Task, get_client
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import FlowRunFilter
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound
from prefect.logging.handlers import APILogHandler
from prefect.runtime import deployment
from prefect.states import Completed, Failed, State

from lsth_pipeline.errors import InputError
from lsth_pipeline.files.credentials import redact_text, redact_url
from lsth_pipeline.report.text import format_cell

MAX_RECORDED_ITEMS = 500  # Per list, because the server rejects parameters larger than 512 KB.
IDLE_STATE_NAME = "Idle"
log = logging.getLogger("lsth_pipeline.flows")


class PartialFailureError(InputError):
    """Some of a flow's inputs failed. The run fails, but a Python caller receives `output`."""

    def __init__(self, message: str, output: object = None) -> None:
        super().__init__(message)
        self.output = output


class RedactingFlow[**Params, Output](Flow[Params, Output]):
    """A flow whose parameters are redacted on the server. The function receives the originals."""

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return _redact_parameter(super().serialize_parameters(parameters))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().__call__(*args, **kwargs)
        except PartialFailureError as error:
            return error.output


def flow[**Params, Output](name: str) -> Callable[[Callable[Params, Output]], Flow[Params, Output]]:
    """Return a decorator that creates the flow `name`, whose runs record the package's log.

    An `InputError` fails the run with its message, and without a traceback.
    """

    def create_flow(function: Callable[Params, Output]) -> Flow[Params, Output]:
        @wraps(function)
        def call_with_logging(*args: Params.args, **kwargs: Params.kwargs) -> Any:
            logger, handler = logging.getLogger("lsth_pipeline"), APILogHandler()
            handler.addFilter(lambda _: FlowRunContext.get() is not None)
            logger.setLevel(logger.level or logging.INFO)
            logger.addHandler(handler)
            try:
                return function(*args, **kwargs)
            except InputError as error:
                return Failed(message=format_cell(error), data=error)
            finally:
                logger.removeHandler(handler)

        return RedactingFlow(call_with_logging, name=name, persist_result=False)

    return create_flow


def run_task(name: str, subject: object, function: Callable[[], Any]) -> Any:
    """Run `function` as a Prefect task.

    Args:
        name: The task's name.
        subject: What the task processes, such as a file. It is appended to the run's name.
        function: The task's body.

    Returns:
        The function's output, or the `InputError` that it raised. An `InputError`, whether raised
        or returned, fails the task run without a traceback. Other exceptions propagate.
    """
    output = None

    def call_function() -> State | None:
        nonlocal output
        try:
            output = function()
        except InputError as error:
            output = error
        return Failed(message=format_cell(output)) if isinstance(output, InputError) else None

    # Prefect treats the run's name as a format string.
    run_name = f"{name} {format_cell(subject)}".replace("{", "{{").replace("}", "}}")
    task = Task(
        call_function,
        name=name,
        task_run_name=run_name,
        cache_policy=NO_CACHE,
        persist_result=False,
    )
    state = task(return_state=True)
    if output is None:
        state.result()  # Raises the task's exception, if there is one.
    return output


def publish_table(key: str, rows: list[dict[str, Any]], description: str) -> None:
    """Create the table artifact `key`, whose columns are the union of the keys of `rows`."""
    columns = dict.fromkeys(column for row in rows for column in row)
    table = [{column: format_cell(row.get(column)) for column in columns} for row in rows]
    create_table_artifact(table, key, description)


def finish_idle_run(output: Any) -> Any:
    """Return the final state of a run that had no work, and delete the earlier such runs.

    Those include the runs that were cancelled because another was in progress. A deployment thus
    keeps one idle run, which shows that its schedule is active.
    """
    if deployment.id is not None:
        run_filter = FlowRunFilter.model_validate(
            {
                "state": {"name": {"any_": [IDLE_STATE_NAME, "Cancelled"]}},
                "deployment_id": {"any_": [deployment.id]},
            }
        )
        with get_client(sync_client=True) as client:
            for run in client.read_flow_runs(flow_run_filter=run_filter):
                if run.state_name == IDLE_STATE_NAME or run.run_count == 0:
                    with suppress(ObjectNotFound):
                        client.delete_flow_run(run.id)
    return Completed(name=IDLE_STATE_NAME, message="Nothing new", data=output)


def _remove_tracebacks(record: logging.LogRecord) -> bool:
    """Reduce Prefect's log of a failed state to one line with the cause."""
    if not record.exc_info:
        return True
    _, error, _ = record.exc_info
    if isinstance(error, InputError):
        record.msg, record.args, record.exc_info = format_cell(error), (), None
    return error is not None  # The state itself is logged, and this would add "NoneType: None".


for _logger_name in "prefect.task_runs", "prefect.flow_runs":
    logging.getLogger(_logger_name).addFilter(_remove_tracebacks)


def _redact_parameter(value: Any) -> Any:
    """Return `value` with credentials removed from its strings, and its lists truncated."""
    if isinstance(value, dict):
        return {key: _redact_parameter(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redact_parameter(item) for item in value[:MAX_RECORDED_ITEMS]]
    return redact_text(redact_url(value)) if isinstance(value, str) else value

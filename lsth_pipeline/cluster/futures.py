"""Runs many small tasks on a Dask cluster, and raises an error if the cluster is lost."""

import asyncio
import logging
import pickle
import time
import uuid
from collections.abc import Awaitable, Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from functools import partial
from itertools import islice
from math import inf
from typing import TYPE_CHECKING, Any

from lsth_pipeline.cluster.serialization import pickle_by_value
from lsth_pipeline.cluster.versions import get_version, pickle_call, run_checked_task
from lsth_pipeline.errors import ClusterError, InputError

if TYPE_CHECKING:
    from distributed import Client

# The number of submitted, unfinished tasks keeps every worker busy and bounds the driver's memory.
MIN_IN_FLIGHT = 32
IN_FLIGHT_PER_THREAD = 3
POLL_SECONDS = 1
SCHEDULER_TIMEOUT_SECONDS = 60  # A scheduler that does not reply within this time is lost.
VERSION_CHECK_TIMEOUT_SECONDS = 20
# A cluster without workers logs a warning after this delay, and then at the longer interval.
NO_WORKER_WARNING_SECONDS = 15
NO_WORKER_REPEAT_SECONDS = 300
# A paused worker that runs no task frees no memory, except through garbage collection.
PAUSE_WARNING_SECONDS = 15
PAUSE_TIMEOUT_SECONDS = 120
log = logging.getLogger(__name__)


class LostClusterError(ClusterError):
    """The scheduler, or every worker, is no longer available."""

    def __init__(self, cause: str = "lost the Dask scheduler or all its workers") -> None:
        super().__init__(f"{cause}; run the same command again to resume")


class WorkerCrashError(ClusterError):
    """The scheduler abandoned a task that repeatedly crashed its worker."""


def map_unordered[Item, Output](
    client: Client, function: Callable[[Item], Output], items: Iterable[Item]
) -> Generator[tuple[Item, Output]]:
    """Yield `(item, function(item))` for each item, in order of completion.

    Args:
        client: A running, synchronous Dask client.
        function: The function that the workers call. Its exceptions propagate to the caller.
        items: The items, which start in order. They are consumed lazily, so may be unbounded.

    Raises:
        InputError: If `function` or an item cannot be pickled.
        LostClusterError: If the scheduler or all the workers are lost.
        WorkerCrashError: If one task repeatedly crashes its worker.
        ClusterError: If a worker lacks a module, or has another version of this package or Python,
            or if every worker stays paused at its memory limit.
    """
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    pending = enumerate(items)
    pickled_function = _pickle_for_workers(function)
    in_flight: dict[Future[Output], tuple[Item, Any]] = {}
    monitor = _ClusterMonitor(client)

    def submit_tasks() -> None:
        capacity = MIN_IN_FLIGHT + IN_FLIGHT_PER_THREAD * monitor.poll_thread_count()
        for index, item in islice(pending, max(0, capacity - len(in_flight))):
            pickled_item = _pickle_for_workers(item)
            call = pickle_call(run_checked_task, get_version(), pickled_function, pickled_item)
            task = client.submit(
                pickle.loads, call, key=f"lsth-{uuid.uuid4().hex}", priority=-index
            )
            in_flight[monitor.start_request(task.result)] = item, task

    try:
        monitor.check_versions()
        submit_tasks()
        while in_flight:
            for request in wait(in_flight, POLL_SECONDS, FIRST_COMPLETED).done:
                output = request.result()
                item, task = in_flight.pop(request)
                task.release()
                yield item, output
                monitor.record_progress()
            submit_tasks()
    except KilledWorker:
        raise WorkerCrashError(
            "a task repeatedly killed its worker; it may need more memory than a worker has"
        ) from None
    except ImportError as error:
        monitor.check_versions()
        raise ClusterError(
            f"a worker cannot load the task: {error}. Install the same packages on every worker"
        ) from None
    except Exception as error:
        if isinstance(error, CancelledError | CommClosedError) or client.status != "running":
            raise LostClusterError from None
        raise
    finally:
        # Releasing a task also ends the request for its result. Cancelling that request instead
        # would cancel a gather that the client shares among all results, and block later ones.
        for _, task in in_flight.values():
            task.release()


def _pickle_for_workers(value: object) -> bytes:
    try:
        return pickle_by_value(value)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(f"the task cannot be sent to the Dask workers: {error}") from None


async def _get_event_loop() -> asyncio.AbstractEventLoop:
    return asyncio.get_running_loop()


class _ClusterMonitor:
    """Sends requests to the cluster without blocking, since Dask's blocking calls can hang.

    A client's methods return awaitables when they are called on the client's own event loop.
    """

    def __init__(self, client: Client) -> None:
        if client.status != "running":
            raise LostClusterError
        self._client = client
        self._event_loop = client.sync(_get_event_loop)
        self._thread_count = 0
        self._last_poll_time = -inf
        self._next_warning_time = time.monotonic() + NO_WORKER_WARNING_SECONDS
        self.record_progress()

    def record_progress(self) -> None:
        """Restart the timer that detects a cluster whose workers are all paused."""
        self._progress_time = time.monotonic()
        self._has_logged_pause = False

    def start_request[Reply](self, request: Callable[[], Awaitable[Reply]]) -> Future[Reply]:
        """Call `request` on the client's event loop, and return a future of its reply."""

        async def await_reply() -> Reply:
            return await request()

        return asyncio.run_coroutine_threadsafe(await_reply(), self._event_loop)

    def poll_thread_count(self) -> int:
        """Return the number of worker threads, querying the scheduler once per `POLL_SECONDS`.

        Raises:
            LostClusterError: If the scheduler does not reply.
            ClusterError: If every worker has been paused for `PAUSE_TIMEOUT_SECONDS`.
        """
        now = time.monotonic()
        if now < self._last_poll_time + POLL_SECONDS:
            return self._thread_count
        # `Client.scheduler_info` would return cached data, which cannot reveal a lost scheduler.
        # The reply describes the workers, of which there may be many, only if no task finishes.
        is_stalled = now > self._progress_time + PAUSE_WARNING_SECONDS
        request = partial(self._request_identity, -1 if is_stalled else 0)
        identity = self._wait_for_reply(request, SCHEDULER_TIMEOUT_SECONDS)
        if identity is None:
            raise LostClusterError
        self._thread_count, self._last_poll_time = identity["total_threads"], now
        if self._thread_count:
            self._next_warning_time = now + NO_WORKER_WARNING_SECONDS
        elif now > self._next_warning_time:
            log.warning("Waiting for a worker to join %s", identity["address"])
            self._next_warning_time = now + NO_WORKER_REPEAT_SECONDS
        if is_stalled:
            self._check_paused_workers(list(identity["workers"].values()))
        return self._thread_count

    async def _request_identity(self, max_workers: int) -> dict[str, Any]:
        return await self._client.scheduler.identity(n_workers=max_workers)

    def _check_paused_workers(self, workers: list[dict[str, Any]]) -> None:
        """Log a warning, and later raise `ClusterError`, if all `workers` are paused and idle."""
        if not workers or any(
            worker["status"] != "paused" or worker["metrics"]["task_counts"].get("executing")
            for worker in workers
        ):
            self.record_progress()
            return
        message = "every Dask worker is paused at its memory limit"
        if time.monotonic() > self._progress_time + PAUSE_TIMEOUT_SECONDS:
            raise ClusterError(f"{message}; restart the workers with a larger --memory-limit")
        if not self._has_logged_pause:
            log.warning("Waiting up to %d s, since %s", PAUSE_TIMEOUT_SECONDS, message)
            self._has_logged_pause = True

    def check_versions(self) -> None:
        """Raise `ClusterError` if a worker's version differs from this process's.

        A timeout is not an error, because every task repeats the check on its own worker.
        """
        request = partial(
            self._client.run, pickle.loads, pickle_call(get_version), on_error="return"
        )
        replies = self._wait_for_reply(request, VERSION_CHECK_TIMEOUT_SECONDS) or {}
        mismatches = [
            (address, reply if isinstance(reply, str) else "no compatible lsth-pipeline")
            for address, reply in sorted(replies.items())
            if isinstance(reply, str | ImportError) and reply != get_version()
        ]
        if mismatches:
            (address, worker_version), *others = mismatches
            suffix = f" (and {len(others)} more workers differ)" if others else ""
            raise ClusterError(
                f"this process has {get_version()}, but the worker at {address} has "
                f"{worker_version}{suffix}. Install the same versions on every worker, and "
                "restart the workers"
            ) from None

    def _wait_for_reply[Reply](
        self, request: Callable[[], Awaitable[Reply]], timeout_seconds: int
    ) -> Reply | None:
        """Return the reply to `request`, or None if the request fails or times out."""
        if self._client.status != "running":
            return None
        reply = self.start_request(request)
        # Counting polls, not elapsed time, excludes any time for which this process is suspended.
        for _ in range(timeout_seconds // POLL_SECONDS):
            if wait([reply], POLL_SECONDS).done:
                return None if reply.cancelled() or reply.exception() else reply.result()
            if self._client.status != "running":
                break
        reply.cancel()
        return None

"""A Dask cluster on this machine.

Dask's `LocalCluster` imports the user's script again in each worker process, which breaks a script
without a `__main__` guard, and its `SubprocessCluster` outlives a killed driver. Here the scheduler
is a thread of the driver, and the workers are plain subprocesses. They communicate on loopback
under temporary TLS keys, because anyone who can connect to a scheduler can run code on it.
"""

import asyncio
import json
import logging
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from lsth_pipeline.cluster.dashboard import get_dashboard_options, log_dashboard_url
from lsth_pipeline.cluster.settings import configure_dask

if TYPE_CHECKING:
    from distributed import Client, SpecCluster

SAMPLING_MODULE = "lsth_pipeline.cluster.tasks"
MAX_RESTARTS = 8  # Per worker. Dask abandons a task after it has killed four workers.
WORKER_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    # These keep the sampler's temporary arrays on the heap. Page faults on newly mapped memory
    # would take a third of its time.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "MALLOC_TOP_PAD_": str(2**26),
}
DASK_CONFIG: dict[str, object] = {
    "distributed.scheduler.worker-ttl": None,  # Workers must survive a system suspend.
    "distributed.worker.http.routes": [],
}
NO_DASHBOARD_CONFIG: dict[str, object] = {
    "distributed.scheduler.http.routes": [],
    # Only the dashboard reads these metrics, and they cost 2% of a core in each process.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "2s",
    "distributed.admin.tick.cycle": "60s",
    "distributed.admin.system-monitor.interval": "60s",
    "distributed.admin.system-monitor.gil.enabled": False,
}
log = logging.getLogger(__name__)


class WorkerProcess:
    """A worker subprocess that is restarted when it exits."""

    def __init__(self, task_module: str) -> None:
        self._task_module = task_module
        self._lock = threading.Lock()
        self._is_closed = False
        self._process = self._spawn_process()

    def _spawn_process(self) -> subprocess.Popen[bytes]:
        # The worker inherits the driver's import path, so that it can import the user's modules.
        import_path = {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "lsth_pipeline.cluster.worker", self._task_module],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            env=os.environ | WORKER_ENVIRONMENT | import_path,
            start_new_session=True,  # Only the driver receives Ctrl-C.
        )

    def supervise(self, settings_line: bytes, on_failure: Callable[[], object]) -> None:
        """Send the worker its settings, and restart it on every exit until `close` is called.

        Args:
            settings_line: The line of JSON that `cluster.worker` reads from standard input.
            on_failure: Called if the worker exits again after `MAX_RESTARTS` restarts.
        """
        for remaining_restarts in range(MAX_RESTARTS, -1, -1):
            assert self._process.stdin is not None
            with self._process.stdin as pipe:
                with suppress(BrokenPipeError):
                    pipe.write(settings_line)
                exit_code = self._process.wait()
            with self._lock:
                if self._is_closed:
                    return
                if remaining_restarts:
                    log.warning("A worker exited with code %d; restarting it", exit_code)
                    self._process = self._spawn_process()
        on_failure()

    def close(self) -> None:
        """Kill the worker, and wait for it to exit."""
        with self._lock:
            self._is_closed = True
            self._process.kill()
        self._process.wait()


def create_client(cluster: SpecCluster) -> tuple[Client, Callable[[], None]]:
    """Return a client and a function that closes it. `Client.close` is not thread-safe."""
    from distributed import Client

    client, lock = Client(cluster, set_as_default=False), threading.Lock()

    def close_client() -> None:
        with lock:
            client.close()

    return client, close_client


@contextmanager
def start_local_cluster(worker_count: int, task_module: str = SAMPLING_MODULE) -> Iterator[Client]:
    """Yield a client of a new local cluster, and stop the cluster on exit.

    Args:
        worker_count: The number of worker processes. With 0, tasks run on a thread of this process.
        task_module: The module that each worker process imports before its first task.
    """
    dashboard_options = get_dashboard_options()
    with ExitStack() as stack:
        # The workers start first, so that they import their libraries while this process does.
        workers = [WorkerProcess(task_module) for _ in range(worker_count)]
        for worker in workers:
            stack.callback(worker.close)
        import dask
        from distributed import LocalCluster, Security

        stack.enter_context(configure_dask())
        security = Security.temporary()
        temporary_directory = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="lsth-", ignore_cleanup_errors=True)
        )
        config = DASK_CONFIG | {"temporary-directory": temporary_directory}
        if not dashboard_options["dashboard"]:
            config |= NO_DASHBOARD_CONFIG
        with dask.config.set(config):
            cluster = LocalCluster(
                n_workers=0 if worker_count else 1,
                threads_per_worker=1,
                processes=False,
                memory_limit=0,
                host="127.0.0.1",
                protocol="tls://",
                security=security,
                worker_dashboard_address="127.0.0.1:0",
                scheduler_kwargs=dashboard_options,
            )
        stack.enter_context(cluster)
        log_dashboard_url(cluster)
        cluster.sync(_log_event_loop_errors)
        client, close_client = create_client(cluster)
        stack.callback(close_client)
        settings = {
            "address": cluster.scheduler_address,
            "tls_options": {
                "tls_ca_file": security.tls_ca_file,
                "tls_worker_cert": security.tls_worker_cert,
                "tls_worker_key": security.tls_worker_key,
            },
            "config": config,
        }
        args = (json.dumps(settings).encode() + b"\n", close_client)
        for worker in workers:
            # Registered again to run before the scheduler closes, which would wait for the worker.
            stack.callback(worker.close)
            threading.Thread(target=worker.supervise, args=args, daemon=True).start()
        yield client


async def _log_event_loop_errors() -> None:
    """Log the loop's unhandled errors at debug level: a Dask timer can fail during shutdown."""
    asyncio.get_running_loop().set_exception_handler(lambda _, context: log.debug("%s", context))

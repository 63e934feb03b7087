"""A Dask worker that exits with its parent process.

    python -m lsth_pipeline.cluster.worker TASK_MODULE

It reads the scheduler's address and TLS keys from standard input, and exits when that pipe closes.
The operating system closes the pipe even if the parent is killed, so no worker is orphaned.
"""

import asyncio
import gc
import json
import os
import shutil
import sys
import threading
from importlib import import_module
from typing import Any


def main() -> None:
    """Read the settings from standard input, and run the worker."""
    gc.disable()  # Imports create little garbage, and collection takes a fifth of their time.
    import_module(sys.argv[1])  # Imported while the scheduler starts.
    from lsth_pipeline.cluster.settings import configure_dask, use_single_blas_thread

    # Holding the limit saves each task a scan of the loaded libraries.
    with configure_dask(), use_single_blas_thread():
        gc.freeze()
        gc.set_threshold(50_000)  # CVXPY allocates many objects in each solve.
        gc.enable()
        if line := sys.stdin.readline():
            settings = json.loads(line)
            temporary_directory = settings["config"]["temporary-directory"]
            threading.Thread(
                target=exit_with_parent, args=[temporary_directory], daemon=True
            ).start()
            asyncio.run(run_worker(**settings))
    os._exit(1)  # A normal exit would wait for the running task.


async def run_worker(address: str, tls_options: dict[str, str], config: dict[str, Any]) -> None:
    """Run a single-threaded worker for the scheduler at `address`, until it is closed."""
    import dask
    from distributed import Security, Worker

    dask.config.set(config)
    async with Worker(
        address,
        security=Security(require_encryption=True, **tls_options),
        host="127.0.0.1",
        protocol="tls",
        nthreads=1,
        memory_limit=0,
        dashboard_address="127.0.0.1:0",
    ) as worker:
        await worker.finished()


def exit_with_parent(temporary_directory: str) -> None:
    """Wait until standard input closes, then delete `temporary_directory` and exit."""
    sys.stdin.read()
    shutil.rmtree(temporary_directory, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()

"""Measures the workers and the processor time that a run's tasks use."""

import os
import socket
import time
from collections.abc import Callable
from typing import NamedTuple


class Usage(NamedTuple):
    """The host and process id of the worker that ran one task, and the task's processor time."""

    worker_id: tuple[str, int]
    cpu_seconds: float


def measure_call[Output](function: Callable[[], Output]) -> tuple[Output, Usage]:
    """Return `function()`, which must be single-threaded, and its usage."""
    start_time = time.thread_time()
    output = function()
    return output, Usage((socket.gethostname(), os.getpid()), time.thread_time() - start_time)


def summarize_usage(usages: list[Usage]) -> dict[str, str]:
    """Return the totals of `usages` as entries of a prior's provenance."""
    return {
        "workers": str(len({usage.worker_id for usage in usages})),
        "cpu_seconds": f"{sum(usage.cpu_seconds for usage in usages):.2f}",
    }

"""Runs subprocesses that exit with their parent, even if the parent is killed.

A supervisor process starts the command and reads a pipe from the parent. The operating system
closes that pipe even after SIGKILL, and the supervisor then stops the command and its descendants.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psutil

TERMINATION_TIMEOUT_SECONDS = 20  # The time between SIGTERM and SIGKILL.


@contextmanager
def run_supervised(module: str, *args: str, **options: Any) -> Iterator[subprocess.Popen[str]]:
    """Run `python -m module` until the context exits.

    Args:
        module: The module to run.
        *args: Its command-line arguments.
        **options: Keyword arguments of `subprocess.Popen`.

    Yields:
        The supervisor process, which shares the command's output streams and exit code.
    """
    python_command = [sys.executable, "-P", "-m"]
    with subprocess.Popen(
        [*python_command, __name__, *python_command, module, *args],
        stdin=subprocess.PIPE,
        text=True,
        start_new_session=True,  # Only the parent receives Ctrl-C.
        **options,
    ) as supervisor:
        try:
            yield supervisor
        finally:
            assert supervisor.stdin is not None
            supervisor.stdin.close()
            supervisor.wait()


def supervise_command(command: Sequence[str]) -> int:
    """Run `command` until it exits or standard input closes, and return its exit code."""
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    stop_event = threading.Event()

    def set_event_after(wait: Callable[[], object]) -> None:
        wait()
        stop_event.set()

    for wait in (child.wait, lambda: os.read(0, 1)):
        threading.Thread(target=set_event_after, args=(wait,), daemon=True).start()
    # Descendants are recorded as they appear, because they cannot be found once they are orphaned.
    descendants: set[psutil.Process] = set()
    while not stop_event.wait(1):
        descendants = _find_running_descendants(descendants)
    _terminate_descendants(descendants)
    return child.wait()


def _find_running_descendants(recorded: set[psutil.Process]) -> set[psutil.Process]:
    """Return the running processes among `recorded` and this process's current descendants."""
    running = set()
    for process in recorded.union(psutil.Process().children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running.add(process)
    return running


def _terminate_descendants(descendants: set[psutil.Process]) -> None:
    """Send each descendant SIGTERM once, and SIGKILL after the timeout, until all have exited."""
    deadline = time.monotonic() + TERMINATION_TIMEOUT_SECONDS
    signalled: set[psutil.Process] = set()
    while descendants := _find_running_descendants(descendants):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                if time.monotonic() > deadline:
                    process.kill()
                elif process not in signalled:
                    process.terminate()
        signalled |= descendants
        time.sleep(0.05)


if __name__ == "__main__":
    sys.exit(supervise_command(sys.argv[1:]))

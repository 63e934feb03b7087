"""Numba kernels whose on-disk cache is safe when several processes compile them at once.

Numba updates a cache's index and its data files without a lock. Two processes that compile
different signatures can select the same data file, which then fails to load until it is deleted.
"""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock
from numba.core import event


def compile_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return `numba.njit(**options)`, with the compiled code cached on disk."""
    return numba.njit(cache=True, **options)


class _HeldLocks(threading.local):
    """One thread's file locks, and the depth to which it holds Numba's reentrant compiler lock."""

    def __init__(self) -> None:
        self.depth = 0
        self.stack = ExitStack()


class _CacheLocker(event.Listener):
    """Locks a cache directory from the start of a compilation until its result is saved.

    Numba saves after the compile event ends, and before it releases its own compiler lock.
    Loading a cached kernel takes no file lock.
    """

    def __init__(self) -> None:
        self._held = _HeldLocks()

    def on_start(self, numba_event: event.Event) -> None:
        if numba_event.kind == "numba:compiler_lock":
            self._held.depth += 1
            return
        dispatcher = numba_event.data["dispatcher"]
        is_own_kernel = str(dispatcher.py_func.__module__).startswith(f"{__package__}.")
        if is_own_kernel and (directory := dispatcher.stats.cache_path):
            lock = FileLock(Path(directory) / "numba.lock", is_singleton=True)
            self._held.stack.enter_context(lock)

    def on_end(self, numba_event: event.Event) -> None:
        if numba_event.kind == "numba:compiler_lock":
            self._held.depth = max(0, self._held.depth - 1)
            if not self._held.depth:
                self._held.stack.close()


_LOCKER = _CacheLocker()
event.register("numba:compiler_lock", _LOCKER)
event.register("numba:compile", _LOCKER)

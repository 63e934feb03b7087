"""Checks that a worker runs the same code and the same minor version of Python as the driver.

A task is sent as bytes for `pickle.loads`. The scheduler therefore needs only Dask, and a worker
without this package fails the task instead of crashing.

Drivers call `get_version` and `run_checked_task` on workers by name. After a rename, a worker with
an earlier release is reported as incompatible, without its version.
"""

import hashlib
import pickle
import platform
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any


class _CallOnUnpickle:
    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._function, self._args = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._function, self._args


def pickle_call(function: Callable[..., Any], *args: Any) -> bytes:
    """Return bytes that unpickle to the value of `function(*args)`."""
    return pickle.dumps(_CallOnUnpickle(function, args))


@cache
def get_version() -> str:
    """Return the package's version, a hash of its source, and Python's minor version.

    The hash distinguishes checkouts that share a version number. Python's version matters because
    the user's functions are sent as bytecode, which crashes an interpreter of another version.
    """
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for name in sorted(path.relative_to(root).as_posix() for path in root.rglob("*.py")):
        # An editor's backup or lock file is not a module.
        if name.removesuffix(".py").replace("/", "_").isidentifier():
            digest.update((root / name).read_text("utf-8").encode())
    major, minor, _ = platform.python_version_tuple()
    return (
        f"lsth-pipeline {version('lsth-pipeline')} (source {digest.hexdigest()[:8]}) "
        f"on Python {major}.{minor}"
    )


def run_checked_task(driver_version: str, pickled_function: bytes, pickled_item: bytes) -> Any:
    """Apply the function to the item, after checking the version: workers may join at any time.

    Raises:
        ImportError: If this worker's version is not `driver_version`. Nothing is unpickled.
    """
    if get_version() != driver_version:
        raise ImportError(f"it has {get_version()}, and the driver has {driver_version}")
    return pickle.loads(pickled_function)(pickle.loads(pickled_item))

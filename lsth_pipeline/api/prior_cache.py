"""The user's cache of automatically estimated priors: its directory and its size limit."""

import logging
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from math import inf
from pathlib import Path

from platformdirs import user_cache_path

from lsth_pipeline.api.components import ReferencePrior
from lsth_pipeline.api.objects import Prior
from lsth_pipeline.errors import InputError, TransportError
from lsth_pipeline.files.location import Location
from lsth_pipeline.store.directories import delete_store, measure_storage

LIMIT_VARIABLE = "LSTH_CACHE_MB"
DEFAULT_LIMIT_MB = 1000.0  # About 170 priors at the default settings.
MIN_AGE_SECONDS = 600  # Another process may still be using a store that was touched this recently.
log = logging.getLogger(__name__)


def get_cache_directory() -> Path:
    """Return the directory of the cached priors, which may not exist yet."""
    return user_cache_path("lsth-pipeline") / "priors"


def load_through_cache[P: (Prior, ReferencePrior)](load_prior: Callable[[Path], P]) -> P:
    """Return `load_prior(directory)` for the cache's directory, and enforce the size limit.

    If the cache cannot be written, a temporary directory replaces it and nothing is cached.
    """
    max_bytes = _read_limit_bytes()
    directory = get_cache_directory()
    previous_stores = set(directory.glob("*"))
    try:
        prior = load_prior(directory)
    except TransportError as error:
        log.warning("Nothing is cached (%s); set XDG_CACHE_HOME to a writable directory", error)
        with tempfile.TemporaryDirectory() as temporary_directory:
            return replace(load_prior(Path(temporary_directory)), store=None)
    store = Path(str(prior.store))
    # The cache may be read-only, and another process may be evicting the same stores.
    with suppress(OSError, TransportError):
        os.utime(store)
        if store not in previous_stores:
            evict_priors(directory, max_bytes)
    return prior


def evict_priors(directory: Path, max_bytes: float) -> None:
    """Delete the least recently used stores until `directory` holds at most `max_bytes`."""
    sizes = {path: measure_storage(Location(path)) for path in directory.iterdir()}
    total_bytes = sum(size.byte_count for size in sizes.values())
    for path in sorted(sizes, key=lambda path: sizes[path].age_seconds, reverse=True):
        if total_bytes <= max_bytes or sizes[path].age_seconds < MIN_AGE_SECONDS:
            return
        delete_store(Location(path))
        total_bytes -= sizes[path].byte_count


def _read_limit_bytes() -> float:
    text = os.environ.get(LIMIT_VARIABLE) or DEFAULT_LIMIT_MB
    with suppress(ValueError):
        if 0 <= float(text) <= inf:
            return 1e6 * float(text)
    raise InputError(f"{LIMIT_VARIABLE} must be a non-negative number of megabytes, not {text!r}")

"""The lock on Numba's cache."""

import numba
import pytest
from filelock import FileLock, Timeout
from numba.core.caching import Cache

from lsth_pipeline.kernels import compile_kernel


def add_one(value):
    return value + 1


def test_cache_is_locked_while_kernel_is_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(add_one, "__module__", "lsth_pipeline.kernels")
    kernel = compile_kernel()(add_one)
    other_lock, saved_signatures = FileLock(f"{kernel.stats.cache_path}/numba.lock", timeout=0), []

    def check_lock(_, signature, compiled):
        with pytest.raises(Timeout):
            other_lock.acquire()
        saved_signatures.append(signature)

    monkeypatch.setattr(Cache, "save_overload", check_lock)
    assert kernel(1) == 2 and len(saved_signatures) == 1
    with other_lock:
        assert other_lock.is_locked

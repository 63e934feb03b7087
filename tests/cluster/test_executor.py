"""`Executor.map` on real Dask workers."""

import io
import os
import time
from functools import partial
from pathlib import Path

import dask
import fsspec
import numpy as np
import pytest

from lsth_pipeline.cluster.connection import ClusterConfig
from lsth_pipeline.cluster.executor import Executor, RejectedError
from lsth_pipeline.ensembles.base import Cost
from lsth_pipeline.errors import ClusterError, TransportError
from lsth_pipeline.files.matrices import load_matrix


def test_map_runs_items_in_parallel_and_preserves_order(tmp_path):
    def divide_when_two_workers_run(number):
        """Wait until two processes have called this function, then divide."""
        (tmp_path / str(os.getpid())).touch()
        deadline = time.monotonic() + 5
        while len(list(tmp_path.iterdir())) < 2 and time.monotonic() < deadline:
            time.sleep(0.05)
        return 10 // number, os.getpid()

    with Executor(ClusterConfig(workers=2)) as executor:
        rejected, *outputs = executor.map(divide_when_two_workers_run, range(60))
    assert isinstance(rejected, RejectedError) and "ZeroDivisionError" in str(rejected)
    quotients, pids = zip(*outputs, strict=True)
    assert list(quotients) == [10 // number for number in range(1, 60)]
    assert len(set(pids) - {os.getpid()}) == 2


@pytest.mark.parametrize(
    ("seconds", "is_in_process"),
    [([1, 1], True), ([600], True), ([600, 1], True), ([60, 60], False)],
)
def test_map_uses_cluster_only_when_it_saves_time(seconds, is_in_process):
    with Executor(ClusterConfig()) as executor:
        pids = list(executor.map(lambda _: os.getpid(), seconds, partial(Cost, bytes=0)))
    assert [pid == os.getpid() for pid in pids] == [is_in_process] * len(seconds)


def test_map_rejects_only_the_item_that_crashes_its_worker():
    def crash_on_zero(number):
        return os._exit(1) if number == 0 else number

    no_retries = dask.config.set({"distributed.scheduler.allowed-failures": 0})
    with no_retries, Executor(ClusterConfig(workers=1)) as executor:
        error, *outputs = executor.map(crash_on_zero, range(4))
    assert "killed its worker" in str(error) and outputs == [1, 2, 3]


def test_lost_cluster_rejects_no_item(processes):
    scheduler, address = processes.start_scheduler()
    processes.start_worker(address)
    with Executor(ClusterConfig(client=address)) as executor:
        outputs = executor.map(time.sleep, [0, 600, 600])
        assert next(outputs) is None
        scheduler.kill()
        assert [isinstance(output, ClusterError) for output in outputs] == [True, True]


@pytest.mark.parametrize("name", ["a.npy", "a.npy.gz", "a.npz"])
def test_read_error_is_transient_but_truncated_file_is_rejected(name, tmp_path, monkeypatch):
    class DisconnectedFile(io.FileIO):
        def readinto(self, _):
            raise ConnectionResetError

    path = tmp_path / name
    with fsspec.open(path, "wb", compression="infer") as stream:
        (np.savez if name == "a.npz" else np.save)(stream, np.eye(30))
    os.truncate(path, path.stat().st_size // 2)
    with Executor(ClusterConfig()) as executor:
        assert isinstance(next(executor.map(load_matrix, [path])), RejectedError)
        with monkeypatch.context() as patch:
            patch.setattr(Path, "open", lambda path, _: io.BufferedReader(DisconnectedFile(path)))
            error = next(executor.map(load_matrix, [path]))
    assert isinstance(error, TransportError)

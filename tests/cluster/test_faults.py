"""Real faults, injected while `lsth estimate` is running."""

import os
import signal

import psutil
import pytest

import lsth_pipeline as lsth
from cluster.harness import (
    SAMPLES,
    TIMEOUT_SECONDS,
    BlockingEstimate,
    get_listening_hosts,
    has_exited,
    wait_until,
)
from lsth_pipeline.cluster import futures, local, remote
from lsth_pipeline.cluster.connection import ClusterConfig
from lsth_pipeline.cluster.futures import map_unordered
from lsth_pipeline.errors import ClusterError, StoreError
from lsth_pipeline.store.priors import PriorStore


@pytest.fixture
def store(tmp_path):
    return tmp_path / "prior.zarr"


@pytest.fixture
def assert_resumes(store, estimate_prior, expected_prior, package_log):
    def assert_estimate_resumes():
        with pytest.raises(StoreError, match="unfinished"):
            lsth.open_prior(store)
        inodes = {path: path.stat().st_ino for path in store.glob("batches/*/zarr.json")}
        stored_count = PriorStore(store).count_stored_samples()
        assert 0 < stored_count < SAMPLES
        assert estimate_prior(store).id == expected_prior.id
        assert (
            f"{stored_count} samples are stored, and {SAMPLES - stored_count} to draw"
            in package_log.text
        )
        assert inodes == {path: path.stat().st_ino for path in inodes}

    return assert_estimate_resumes


def test_killed_worker_is_restarted(processes, store, expected_prior):
    run = BlockingEstimate(processes, store, "--workers", 2).wait_until_blocked()
    wait_until(lambda: len(set(run.list_batch_pids())) == 2 and len(run.list_batch_pids()) == 4)
    workers = run.process.children()
    assert get_listening_hosts(run.process, *workers) == {"127.0.0.1"}
    workers[0].kill()
    wait_until(lambda: "A worker exited with code -9" in run.process.read_stderr())
    workers = wait_until(lambda: len(children := run.process.children()) == 2 and children)
    run.unblock()
    assert run.wait_for_prior_id() == expected_prior.id
    assert all(map(has_exited, workers))


def test_killed_driver_leaves_no_worker_running(processes, store, assert_resumes):
    run = BlockingEstimate(processes, store, "--workers", 1).wait_until_blocked()
    (worker,) = run.process.children(recursive=True)
    run.process.kill()
    wait_until(lambda: has_exited(worker))
    assert_resumes()


def test_sigint_stops_workers_and_estimate_resumes(processes, store, assert_resumes):
    run = BlockingEstimate(processes, store, "--workers", 1).wait_until_blocked()
    (worker,) = run.process.children(recursive=True)
    os.killpg(run.process.pid, signal.SIGINT)  # A terminal signals the process group.
    assert run.process.wait(TIMEOUT_SECONDS) == 130
    assert "run the same command again" in run.process.read_stderr()
    assert "Traceback" not in run.process.read_stderr()
    assert has_exited(worker)
    assert_resumes()


def test_lost_scheduler_is_reported_and_estimate_resumes(processes, store, assert_resumes):
    scheduler, address = processes.start_scheduler()
    processes.start_worker(address)
    run = BlockingEstimate(processes, store, "--scheduler", address).wait_until_blocked()
    scheduler.kill()
    assert run.process.wait(TIMEOUT_SECONDS) == 2
    assert "error: lost the Dask scheduler" in run.process.read_stderr()
    assert "Traceback" not in run.process.read_stderr()
    assert_resumes()


def test_scheduler_without_workers_warns_and_times_out_when_suspended(
    processes, monkeypatch, package_log
):
    scheduler, address = processes.start_scheduler()

    def suspend_scheduler(message, address):
        assert "Waiting for a worker" in message
        monkeypatch.setattr(futures, "SCHEDULER_TIMEOUT_SECONDS", 1)
        monkeypatch.setattr(remote, "CONNECT_SECONDS", 1)
        scheduler.suspend()

    monkeypatch.setattr(futures, "NO_WORKER_WARNING_SECONDS", 0.5)
    monkeypatch.setattr(futures.log, "warning", suspend_scheduler)
    with (
        pytest.raises(ClusterError, match="lost the"),
        ClusterConfig(client=address).connect() as client,
    ):
        list(map_unordered(client, abs, [1]))
    assert scheduler.status() == psutil.STATUS_STOPPED


def test_concurrent_estimates_on_one_store_agree(processes, store, expected_prior):
    runs = [BlockingEstimate(processes, store) for _ in range(2)]
    for run in runs:
        run.wait_until_blocked()
    for run in runs:
        run.unblock()
    assert [run.wait_for_prior_id() for run in runs] == [expected_prior.id] * 2
    assert lsth.open_prior(store).id == expected_prior.id
    assert len(list(store.glob("snapshots/*/zarr.json"))) == 1


def test_map_fails_after_max_worker_restarts(monkeypatch):
    monkeypatch.setattr(local, "MAX_RESTARTS", 1)
    with (
        pytest.raises(ClusterError, match="all its workers"),
        local.start_local_cluster(1) as client,
    ):
        list(map_unordered(client, os._exit, [1]))

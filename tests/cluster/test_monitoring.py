"""Progress lines, provenance, the dashboard, and workers that are paused."""

import re
import time

import httpx
import psutil
import pytest

import lsth_pipeline as lsth
from cluster.harness import SAMPLES, get_listening_hosts, wait_until
from lsth_pipeline.cluster import futures
from lsth_pipeline.cluster.connection import ClusterConfig
from lsth_pipeline.cluster.local import start_local_cluster
from lsth_pipeline.cluster.usage import measure_call
from lsth_pipeline.errors import ClusterError, InputError
from lsth_pipeline.report import progress


def test_progress_line_has_count_rate_and_remaining_time():
    line = progress.format_progress("Sampling", 1000, 4000, rate=2.5)
    assert line == "Sampling: 1,000 of 4,000 (25%), 2.5 per second, 0:20:00 remaining"


def test_progress_is_printed_while_running_without_terminal(capsys, monkeypatch):
    monkeypatch.setattr(progress, "MIN_INTERVAL_SECONDS", 0.01)
    with progress.show_progress("Sampling", 10, 40, enabled=True) as advance:
        advance(10)
        wait_until(lambda: "20 of 40 (50%), " in capsys.readouterr().err)
        advance(20)
    assert "40 of 40" in capsys.readouterr().err


def test_provenance_records_workers_and_processor_time(expected_prior):
    provenance = expected_prior.provenance
    assert (provenance["workers"], provenance["samples_drawn"]) == ("1", str(SAMPLES))
    assert 0 < float(provenance["cpu_seconds"]) < time.process_time()


def test_usage_excludes_idle_time():
    _, usage = measure_call(lambda: time.sleep(0.3))
    assert usage.cpu_seconds < 0.15


def test_dashboard_is_served_on_loopback(monkeypatch, package_log):
    monkeypatch.setenv("LSTH_DASHBOARD_PORT", "0")
    with start_local_cluster(0):
        (url,) = re.findall(r"http://\S+", package_log.text)
        assert "Bokeh" in httpx.get(url, trust_env=False, timeout=120).text
        assert get_listening_hosts(psutil.Process()) == {"127.0.0.1"}
    monkeypatch.setenv("LSTH_DASHBOARD_PORT", "yes")
    with pytest.raises(InputError, match="must be a port"), start_local_cluster(0):
        pass


def test_paused_workers_cause_warning_and_then_error(processes, monkeypatch, package_log):
    _, address = processes.start_scheduler()
    processes.start_worker(address, "--memory-limit", "10MB")
    monkeypatch.setattr(futures, "PAUSE_WARNING_SECONDS", 0.1)
    with ClusterConfig(client=address).connect() as client:
        wait_until(lambda: "'paused'" in str(client.sync(client.scheduler.identity)))

        def shorten_timeout(_):
            monkeypatch.setattr(futures, "PAUSE_TIMEOUT_SECONDS", 0)
            return True

        monkeypatch.setattr(futures.log, "filters", [shorten_timeout])
        with pytest.raises(ClusterError, match="--memory-limit"):
            list(futures.map_unordered(client, abs, [-1]))
    assert package_log.text.count("every Dask worker is paused") == 1


def test_solve_with_prior_runs_on_cluster(client, expected_prior):
    matrix, scheduler = lsth.GOE().matrix(30, 0), client.cluster.scheduler
    expected = lsth.solve(matrix, expected_prior, epsilon=0.1)
    task_count = scheduler.n_tasks
    result = lsth.solve(matrix, expected_prior, epsilon=0.1, client=client)
    assert scheduler.n_tasks == task_count + 1 and result.v.tolist() == expected.v.tolist()

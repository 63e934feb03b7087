"""The commands as real subprocesses, with their embedded Prefect server."""

import json
import os
import signal
import sqlite3
from contextlib import closing

import httpx
import pytest

from lsth_flows.runtime.connection import Server, ServerError


def test_concurrent_first_runs_both_complete(start_command, matrices, tmp_path):
    directory, rows = matrices
    args = "--epsilon", 0.05, "--samples", 200, "--alpha", 0.1, "--json"
    empty_directories = {
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "XDG_RUNTIME_DIR": str(tmp_path / "runtime %20 ?"),
        "PREFECT_HOME": str(tmp_path),
    }
    (tmp_path / "runtime %20 ?").mkdir(mode=0o700)
    (tmp_path / "prefect.db").write_text("another Prefect's database")
    runs = [
        start_command("run", directory / "blocked.npy", *args, **empty_directories)
        for _ in range(2)
    ]
    for run in runs:
        (result,) = json.loads(run.communicate()[0])["results"]
        assert (run.returncode, result["corrupted"]) == (0, rows)
        lines = [line for line in run.log_path.read_text().splitlines() if "Sampling" not in line]
        assert len(lines) <= 2, lines
    assert (tmp_path / "prefect.db").read_text() == "another Prefect's database"
    (database_path,) = (tmp_path / "runtime %20 ?").rglob("*.db")
    with closing(sqlite3.connect(database_path)) as database:
        flow_states = database.execute("select state_name from flow_run").fetchall()
        solve_states = database.execute("select state_name from task_run where name like 'solve %'")
        assert flow_states == solve_states.fetchall() == [("Completed",)] * 2


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL])
def test_stopped_run_leaves_no_process_running(
    start_command, matrices, wait_until, tmp_path, stop_signal
):
    args = "--epsilon", 0.05, "--samples", 1_000_000, "--workers", 1
    run = start_command("run", matrices[0] / "clean.npy", *args, XDG_CACHE_HOME=str(tmp_path))
    wait_until(lambda: run.is_running() and list(tmp_path.rglob("batches/*/zarr.json")))
    descendants = run.record_descendants()
    assert "lsth_flows.runtime.server" in descendants and "cluster.worker" in descendants
    os.killpg(run.pid, stop_signal)  # A terminal signals the process group.
    assert run.communicate()[0] == ""
    if stop_signal == signal.SIGINT:
        assert run.returncode == 130 and not run.list_running_descendants()
    wait_until(lambda: not run.list_running_descendants())
    assert "Traceback" not in run.log_path.read_text()


def test_server_rejects_unauthenticated_request(shared_server):
    url = shared_server[1]["PREFECT_API_URL"]
    origin = {"Origin": "http://127.0.0.1:1"}
    response = httpx.post(f"{url}/flows/filter", headers=origin, trust_env=False)
    assert response.status_code == 401 and "access-control-allow-origin" not in response.headers


def test_server_startup_failure_reports_cause(tmp_path):
    (tmp_path / "prefect.db").write_text("This is not an SQLite file.")
    with (
        Server(database=tmp_path / "prefect.db") as server,
        pytest.raises(ServerError, match=r"not a database.*can be deleted"),
        server.connect(),
    ):
        pass

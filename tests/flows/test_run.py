"""`lsth run` and `lsth demo` with an externally configured Prefect server."""

import json
import shutil
import socket
import sqlite3
import threading
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import Mock

import numpy as np
import pytest
from prefect.settings import temporary_settings

import lsth_pipeline as lsth
from lsth_flows.outcomes import assign_result_stores
from lsth_flows.runtime.connection import Server
from lsth_pipeline.api import file_tasks
from lsth_pipeline.files.location import Location

FAST_PRIOR_ARGS = ("--samples", 200, "--alpha", 0.1)


@pytest.fixture
def closed_port():
    """Yield a loopback port that is bound but not listening."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket.getsockname()[1]


def test_run_gives_each_file_a_result_task_and_table_row(
    api, cli, matrices, tmp_path, read_latest_table, wait_until
):
    directory, rows = matrices
    blocked = shutil.copy(directory / "blocked.npy", tmp_path / "braces {name}.npy")
    files = [
        directory / "clean.npy",
        directory / "nonsymmetric.csv",
        blocked,
        tmp_path / "absent.npy",
    ]
    invocation = cli(
        "run", *files, "--epsilon", 0.05, *FAST_PRIOR_ARGS, "--out", tmp_path / "out", "--json"
    )

    results = json.loads(invocation.stdout)["results"]
    statuses = ["consistent", "error", "repaired", "error"]
    assert [result["status"] for result in results] == statuses and invocation.exit_code == 2
    assert results[2]["corrupted"] == rows
    direct_result = lsth.solve(blocked, epsilon=0.05, samples=200, alpha=0.1)
    np.testing.assert_allclose(results[2]["v"], direct_result.v, atol=1e-9)
    assert lsth.verify(blocked, tmp_path / "out" / "braces {name}.zarr").ok
    assert "not symmetric" in invocation.stderr and "Traceback" not in invocation.stderr
    assert [row["status"] for row in read_latest_table("lsth-run")] == statuses

    expected = {
        (f"solve {files[0]}", "Completed"),
        (f"solve {files[1]}", "Failed"),
        (f"solve {blocked}", "Completed"),
    }
    wait_until(lambda: expected <= {(run.name, run.state_name) for run in api.read_task_runs()})


def test_workers_read_files_and_match_local_results(api, cli, matrices, prior, monkeypatch):
    directory, rows = matrices
    expected = lsth.solve(directory / "blocked.npy", prior, epsilon=0.05)

    def fail_on_read(file):
        raise AssertionError(f"the driver read {file}")

    monkeypatch.setattr("lsth_pipeline.files.matrices._read_file", fail_on_read)
    monkeypatch.chdir(directory)
    args = "--epsilon", 0.05, "--prior", prior.store, "--workers", 1, "--json"
    invocation = cli("run", "blocked.npy", "clean.npy", *args)
    blocked, clean = json.loads(invocation.stdout)["results"]
    assert (invocation.exit_code, blocked["corrupted"], clean["status"]) == (0, rows, "consistent")
    assert blocked["source"] == "blocked.npy"
    np.testing.assert_allclose(blocked["v"], expected.v, atol=1e-6)


def test_run_reads_single_file_once(api, cli, matrices, monkeypatch):
    load_observed_matrix = Mock(wraps=file_tasks.load_observed_matrix)
    monkeypatch.setattr(file_tasks, "load_observed_matrix", load_observed_matrix)
    assert cli("run", matrices[0] / "clean.npy", "--epsilon", 0.05, *FAST_PRIOR_ARGS).exit_code == 0
    assert load_observed_matrix.call_count == 1


def test_run_solves_each_file_under_its_own_prior(api, cli, matrices, tmp_path, monkeypatch):
    np.save(smaller := tmp_path / "smaller.npy", lsth.GOE().matrix(60, 0))
    clean, blocked = matrices[0] / "clean.npy", matrices[0] / "blocked.npy"
    fit_sampler = Mock(wraps=file_tasks.fit_sampler)
    monkeypatch.setattr(file_tasks, "fit_sampler", fit_sampler)
    invocation = cli("run", clean, smaller, blocked, "--epsilon", 0.05, *FAST_PRIOR_ARGS, "--json")
    results = json.loads(invocation.stdout)["results"]
    assert [len(result["v"]) for result in results] == [400, 60, 400]
    assert [result["corrupted"] for result in results] == [[], [], matrices[1]]
    assert fit_sampler.call_count == 3


def test_run_exits_with_highest_exit_code(api, cli, matrices, prior):
    files = matrices[0] / "clean.npy", matrices[0] / "blocked.npy"
    invocation = cli("run", *files, "--epsilon", 0.01, "--prior", prior.store, "--solver", "search")
    assert invocation.exit_code in (3, 4) and "consistent" in invocation.stdout


def test_credentials_never_reach_server(
    api, cli, matrices, prior, shared_server, tmp_path, wait_until
):
    handler = partial(SimpleHTTPRequestHandler, directory=matrices[0])
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as http_server:
        http_server.RequestHandlerClass.func.log_message = lambda *_: None
        threading.Thread(target=http_server.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{http_server.server_port}"
        files = [
            f"http://me:hunter2@{host}/clean.npy",
            f"http://{host}/nonsymmetric.csv?key=hunter2",
        ]
        args = "--epsilon", 0.05, "--prior", prior.store, "--out", tmp_path, "--json"
        invocation = cli("run", *files, *args)
        http_server.shutdown()
    assert [result["status"] for result in json.loads(invocation.stdout)["results"]] == [
        "consistent",
        "error",
    ]
    wait_until(lambda: sum(host in run.name for run in api.read_task_runs()) == 2)
    # Read the write-ahead log first, since a checkpoint may move its pages to the database.
    # The open connection prevents SQLite from deleting that log.
    with closing(sqlite3.connect(shared_server[0] / "prefect.db")) as connection:
        connection.execute("select count(*) from flow_run")
        database = [shared_server[0] / name for name in ("prefect.db-wal", "prefect.db")]
        written_files = [*database, *tmp_path.rglob("zarr.json")]
        persisted_bytes = (
            b"".join(path.read_bytes() for path in written_files) + invocation.output.encode()
        )
    assert (
        f'"http://{host}/clean.npy"'.encode() in persisted_bytes
        and b"hunter2" not in persisted_bytes
    )


def test_unreachable_cluster_prints_one_error(api, cli, matrices, closed_port, monkeypatch):
    monkeypatch.setattr("lsth_pipeline.cluster.remote.CONNECT_SECONDS", 1)
    address = f"tcp://127.0.0.1:{closed_port}"
    invocation = cli("run", matrices[0] / "clean.npy", "--epsilon", 0.05, "--scheduler", address)
    assert invocation.exit_code == 2 and invocation.stdout == ""
    assert (
        "cannot reach the Dask scheduler" in invocation.stderr
        and invocation.stderr.count("\n") == 1
    )


def test_unreachable_server_prints_one_error(cli, matrices, closed_port):
    url = f"http://me:hunter2@127.0.0.1:{closed_port}/api"
    # This simulates a profile, which the command reads only after starting its embedded server.
    with temporary_settings({"PREFECT_API_URL": url}):
        invocation = cli("run", matrices[0] / "clean.npy", "--epsilon", 0.05)
    assert invocation.exit_code == 2 and "cannot use the Prefect server" in invocation.stderr
    assert "hunter2" not in invocation.output


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("absent.npy --epsilon 0.05", "no such file"),
        ("a.npy --epsilon 0.05 --out existing", "a.zarr exists"),
        ("a.npy --epsilon 0.05 --out a.npy", "is a file"),
        ("a.npy --epsilon 0.05 --out a.npy/child", "inside the input"),
        ("a.npy --epsilon 0.7", "epsilon"),
        ("a.npy --epsilon 0.05 --prior absent.zarr", "does not exist"),
        ("a.npy --epsilon 0.05 --solver unknown", "solver must be"),
    ],
)
def test_run_rejects_invalid_arguments_before_connecting(cli, tmp_path, monkeypatch, args, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.npy").touch()
    (tmp_path / "existing" / "a.zarr" / "user_data").mkdir(parents=True)
    monkeypatch.setattr(
        Server, "connect", lambda _: pytest.fail("the command connected to the server")
    )
    invocation = cli("run", *args.split())
    assert (invocation.exit_code, invocation.stdout) == (2, "") and message in invocation.stderr


def test_result_store_names_are_unique_and_independent_of_order(tmp_path):
    def assign_names(*files):
        stores = assign_result_stores([Location(file) for file in files], str(tmp_path))
        return {file: store.name for file, store in zip(files, stores, strict=True)}

    names = assign_names("mon/Y.npy", "tue/y.csv", "b.mtx.gz", "g05_100.0")
    assert (names["b.mtx.gz"], names["g05_100.0"]) == ("b.zarr", "g05_100.0.zarr")
    later_names = assign_names("wed/Y.npy", *reversed(names))
    assert names.items() <= later_names.items()
    assert len({name.casefold() for name in later_names.values()}) == 5
    (tmp_path / names["mon/Y.npy"]).mkdir()
    assert assign_names("mon/Y.npy") == {"mon/Y.npy": names["mon/Y.npy"]}


def test_run_reuses_only_results_of_same_matrix_and_settings(api, cli, matrices, prior, tmp_path):
    first, second = (
        shutil.copy(matrices[0] / "clean.npy", tmp_path / f"{name}.npy") for name in "ab"
    )
    run = partial(cli, "run", "--prior", prior.store, "--out", tmp_path / "out", "--epsilon")
    assert run(0.05, first).exit_code == 0
    inode = (tmp_path / "out" / "a.zarr").stat().st_ino
    assert run(0.05, first, second, second).exit_code == 0
    assert (tmp_path / "out" / "a.zarr").stat().st_ino == inode
    assert lsth.open_result(tmp_path / "out" / "b.zarr").prior.store == prior.store
    assert "a.zarr exists" in run(0.04, first).stderr
    shutil.copy(matrices[0] / "blocked.npy", first)
    assert "a.zarr exists" in run(0.05, first).stderr


def test_demo_solvers_outperform_plain_amp(api, cli):
    summary = json.loads(cli("demo", "--n", 300, "--json").stdout)
    methods = summary["methods"]
    for solver in ("search", "conic"):
        assert methods[solver]["status"] == "repaired" and methods[solver]["verified"]
        assert methods[solver]["rows_found"] >= 0.95 * len(summary["rows"])
        assert methods[solver]["loss"] < methods["plain AMP"]["loss"] / 3
        assert methods[solver]["loss"] < methods["AMP, told the rows"]["loss"] + 0.05


def test_demo_continues_after_solver_error(api, cli, monkeypatch):
    monkeypatch.setattr("lsth_pipeline.limits.MAX_SCREENED_ROWS", 10)
    stdout = cli("demo", "--n", 300).stdout
    assert "repaired" in stdout and "conic: the relaxation would need" in stdout


def test_demo_rejects_epsilon_that_corrupts_no_rows(api, cli):
    invocation = cli("demo", "--n", 50, "--epsilon", 0.01)
    assert invocation.exit_code == 2 and "none of 50 rows" in invocation.stderr


def test_run_solves_several_components_without_a_prior(api, cli, matrices, tmp_path):
    file = matrices[0] / "blocked.npy"
    options = "--epsilon", 0.05, "--problem", "pca", "--n-components", 2
    (result,) = json.loads(cli("run", file, *options, "--out", tmp_path, "--json").stdout)[
        "results"
    ]
    assert (result["bounds_source"], result["corrupted"]) == ("delocalization", matrices[1])
    assert lsth.verify(file, result["saved"]).ok

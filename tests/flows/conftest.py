"""A real Prefect server for tests that call flows, and `lsth` subprocesses for the others."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from functools import partial

import numpy as np
import psutil
import pytest

import lsth_pipeline as lsth
from cluster import harness
from lsth_flows.runtime.connection import Server

TIMEOUT_SECONDS = 240  # Shorter than a concurrency lease, so that a leaked one fails a test.
# Tests read the task runs while the server runs. Prefect rounds this down, and busy-waits on zero.
FAST_FLUSH_SETTINGS = {"PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1"}


@pytest.fixture(scope="session")
def wait_until():
    return partial(harness.wait_until, timeout_seconds=TIMEOUT_SECONDS, poll_seconds=0.2)


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    """Yield the home directory of a running server, and the variables that select it."""
    prefect_home = tmp_path_factory.mktemp("prefect")
    with Server(settings=FAST_FLUSH_SETTINGS, database=prefect_home / "prefect.db") as server:
        with server.connect() as variables:
            pass
        yield prefect_home, variables


@pytest.fixture
def api(shared_server, monkeypatch):
    """Yield a client of the shared server, which is configured as the user's server."""
    from prefect import get_client
    from prefect.settings import temporary_settings

    _, variables = shared_server
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with Server() as server, temporary_settings(variables), server.connect():
        yield get_client(sync_client=True)


@pytest.fixture
def read_latest_table(api):
    from prefect.artifacts import Artifact

    return lambda key: json.loads(Artifact.get(key).data)


@pytest.fixture(scope="session")
def matrices(tmp_path_factory):
    """Return a directory of input files, and the corrupted rows of its blocked.npy."""
    directory = tmp_path_factory.mktemp("matrices")
    rows = np.arange(100, 120)
    matrix = lsth.GOE().matrix(400, 1)
    np.save(directory / "clean.npy", matrix)
    matrix[np.ix_(rows, rows)] = 0.5
    np.save(directory / "blocked.npy", matrix)
    (directory / "nonsymmetric.csv").write_text("1,2\n3,4\n")
    return directory, rows.tolist()


class Command(subprocess.Popen):
    """The `lsth` command in a subprocess, with its standard error in `log_path`."""

    def __init__(self, args, directory, env):
        self.log_path = directory / f"log-{id(self)}"
        self.descendants = []
        # Compiling Prefect again in every process would double the time of these tests.
        env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **env}
        # A command that an earlier test ran in this process may have silenced Prefect's console.
        env.pop("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", None)
        with self.log_path.open("w") as log_file:
            super().__init__(
                [sys.executable, "-m", "lsth_pipeline", *map(str, args)],
                cwd=directory,
                env=env,
                stdout=subprocess.PIPE,
                stderr=log_file,
                text=True,
                start_new_session=True,
            )

    def is_running(self):
        assert self.poll() is None, self.log_path.read_text()
        return True

    def record_descendants(self):
        """Record the current descendants, and return the command lines of those running."""
        self.descendants += psutil.Process(self.pid).children(recursive=True)
        return self.list_running_descendants()

    def kill_process_tree(self):
        for process in (*self.descendants, self):
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def list_running_descendants(self):
        command_lines = []
        for process in self.descendants:
            with suppress(psutil.NoSuchProcess):
                if not harness.has_exited(process):
                    command_lines.append(" ".join(process.cmdline()))
        return "\n".join(command_lines)


@pytest.fixture
def start_command(tmp_path):
    commands = []

    def start_process(*args, **env):
        commands.append(Command(args, tmp_path, env))
        return commands[-1]

    yield start_process
    for command in commands:
        with command:
            command.kill_process_tree()

"""Helpers that run real processes on loopback, and the options of a small prior."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

TIMEOUT_SECONDS = 180
SMALL_SPEC = {"n": 30, "degree": 2, "steps": 2, "alpha": 0.5}
SAMPLES = 1500


def wait_until(condition, timeout_seconds=TIMEOUT_SECONDS, poll_seconds=0.05):
    """Poll `condition`, and return its first true value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was false for {timeout_seconds} s"
        time.sleep(poll_seconds)
    return value


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def has_exited(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def get_listening_hosts(*processes):
    return {
        connection.laddr.ip
        for process in processes
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }


class ProcessManager:
    """Starts Python processes in `directory`, and kills them and their descendants on `close`."""

    def __init__(self, directory):
        self.directory = directory
        self.started = []

    def start_python(self, *args, env=None):
        """Return a new process, with the added methods `read_stdout` and `read_stderr`."""
        stdout_path = self.directory / f"process-{len(self.started)}.out"
        stderr_path = stdout_path.with_suffix(".err")
        with stdout_path.open("w") as stdout, stderr_path.open("w") as stderr:
            process = psutil.Popen(
                [sys.executable, *map(str, args)],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=self.directory,
                env=os.environ | (env or {}),
                start_new_session=True,
            )
        process.read_stdout = stdout_path.read_text
        process.read_stderr = stderr_path.read_text
        self.started.append(process)
        return process

    def start_scheduler(self, *args, env=None):
        """Return a running Dask scheduler's process and address."""
        path = self.directory / f"scheduler-{len(self.started)}.json"
        process = self.start_python(
            *("-m", "distributed.cli.dask_scheduler", "--host", "127.0.0.1", "--port", 0),
            *("--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", path),
            *args,
            env=env,
        )
        wait_until(lambda: path.exists() and path.read_text().endswith("}"))
        return process, json.loads(path.read_text())["address"]

    def start_worker(self, address, *args, env=None):
        """Return the process of a Dask worker that has registered with `address`."""
        process = self.start_python(
            *("-m", "distributed.cli.dask_worker", address, "--host", "127.0.0.1", "--no-nanny"),
            *("--nthreads", 2, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
            *("--local-directory", self.directory),
            *args,
            env=env,
        )
        wait_until(lambda: "Registered to" in process.read_stderr())
        return process

    def close(self):
        for process in self.started:
            with suppress(psutil.NoSuchProcess):
                for descendant in process.children(recursive=True):
                    descendant.kill()
                process.kill()
            process.wait()


class BlockingEstimate:
    """`lsth estimate` in a subprocess. All batches except the first two wait for `unblock`."""

    def __init__(self, processes, store, *args, env=None):
        self.control_directory = processes.directory / f"control-{len(processes.started)}"
        self.control_directory.mkdir()
        self.store = store
        options = [arg for name, value in SMALL_SPEC.items() for arg in (f"--{name}", value)]
        self.process = processes.start_python(
            *(Path(__file__).with_name("blocking_driver.py"), self.control_directory),
            *("estimate", store, *options, "--samples", SAMPLES, "--json", *args),
            env=env,
        )

    def list_batch_pids(self):
        """Return the worker's process id for each batch that has started."""
        return [int(path.readlink().name) for path in self.control_directory.glob("batch-*")]

    def wait_until_blocked(self):
        """Wait until two batches are stored and a third has started, and return `self`."""

        def is_blocked():
            assert self.process.poll() is None, self.process.read_stderr()
            stored_batches = list(self.store.glob("batches/*/zarr.json"))
            return len(self.list_batch_pids()) > 2 and len(stored_batches) >= 2

        wait_until(is_blocked)
        return self

    def unblock(self):
        (self.control_directory / "unblock").touch()

    def wait_for_prior_id(self):
        assert self.process.wait(TIMEOUT_SECONDS) == 0, self.process.read_stderr()
        return json.loads(self.process.read_stdout())["id"]

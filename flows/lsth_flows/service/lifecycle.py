"""Starts and stops a Prefect server, a work pool and a worker for one directory's deployments."""

import hashlib
import os
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from subprocess import Popen

from filelock import FileLock, Timeout

from lsth_flows.locations import DIRECTORY_VARIABLE, SCHEDULER_VARIABLE
from lsth_flows.runtime.connection import Server, ServerError, generate_login
from lsth_flows.runtime.supervisor import run_supervised
from lsth_pipeline.errors import InputError
from lsth_pipeline.files.credentials import redact_url
from lsth_pipeline.files.location import Location


@dataclass(frozen=True)
class Service:
    """A running service."""

    directory: Path
    api_url: str
    deployment_names: list[str]
    login_file: Path | None  # None if the user's server is used.
    server: Server
    worker: Popen[str]

    def wait(self) -> None:
        """Block until the server or the worker exits, and then raise `ServerError`."""
        while self.worker.poll() is None:
            if self.server.process and self.server.process.poll() is not None:
                raise ServerError(f"the Prefect server exited: {self.server.read_last_error()}")
            time.sleep(0.5)
        raise ServerError("the Prefect worker exited; its log is above")


@contextmanager
def start_service(path: str, port: int, scheduler: str | None) -> Iterator[Service]:
    """Start the service. Its processes stop when the context or this process exits.

    Args:
        path: The local directory that contains prefect.yaml. Both are created if missing.
        port: The server's port on loopback; 0 selects a free one.
        scheduler: The Dask scheduler or cluster file for deployments that specify none.

    Raises:
        InputError: If the directory is not local or is in use, or its prefect.yaml is invalid.
        ServerError: If the Prefect server cannot start, or cannot be reached.
    """
    location = Location(path)
    if not location.is_local:
        raise InputError(
            f"the service directory must be local, not {location}; prefect.yaml may contain URLs"
        )
    directory = Path(location.path).resolve()
    state_directory, prefect_file = directory / ".prefect", directory / "prefect.yaml"
    os.environ[DIRECTORY_VARIABLE] = str(directory)
    if scheduler is not None:
        # Each run has its own working directory, so a cluster file's path must be absolute.
        is_file = Path(scheduler).is_file()
        os.environ[SCHEDULER_VARIABLE] = str(Path(scheduler).resolve()) if is_file else scheduler
    with ExitStack() as stack:
        with Location(directory).translate_errors("prepare"):
            login_file = _prepare_directory(directory, state_directory, stack)
        login = login_file.read_text().strip()
        service_id = _read_service_id(state_directory)
        settings = _build_server_settings(state_directory)
        server = stack.enter_context(
            Server(port, login, settings, state_directory / "prefect.db", is_embedded=False)
        )
        # Prefect is imported while the server starts.
        from prefect.settings import get_current_settings

        from lsth_flows.service import deployments
        from lsth_flows.service.prefect_file import read_layout

        for deployment in read_layout(Location(directory)).deployments:
            if deployment.inbox.is_local:
                with deployment.inbox.translate_errors("create"):
                    Path(deployment.inbox.path).mkdir(parents=True, exist_ok=True)
        variables = stack.enter_context(server.connect())
        env = {"PREFECT_LOGGING_LEVEL": "WARNING", **os.environ, **variables}
        inherited_fds = []
        if server.process is not None:
            deployments.reset_server_state(service_id)
            # The server runs until this pipe closes. The worker's supervisor inherits it, so that
            # flow runs can still report their final states if this process is killed.
            assert server.process.stdin is not None
            inherited_fds = [server.process.stdin.fileno()]
        pool_name, deployment_names = deployments.create_deployments(prefect_file, service_id, env)
        worker = stack.enter_context(
            run_supervised(
                *("prefect", "worker", "start", "--pool", pool_name),
                *("--type", "process", "--install-policy=never"),
                env=env,
                cwd=directory,
                stdout=sys.stderr,
                pass_fds=inherited_fds,
            )
        )
        yield Service(
            directory=directory,
            api_url=redact_url(str(get_current_settings().api.url)),
            deployment_names=deployment_names,
            login_file=login_file if variables else None,
            server=server,
            worker=worker,
        )


def _prepare_directory(directory: Path, state_directory: Path, stack: ExitStack) -> Path:
    """Lock `directory` until `stack` closes, create its missing files, and return the login's."""
    state_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        stack.enter_context(FileLock(state_directory / "service.lock", timeout=0))
    except Timeout:
        raise InputError(f"another `lsth serve` is running in {directory}") from None
    template = files("lsth_flows.service").joinpath("prefect.yaml").read_bytes()
    Location(directory / "prefect.yaml").write(template, replace=False)
    # The API requires a login, because anyone who can call it can run code on the worker.
    login_file = state_directory / "login"
    Location(login_file).write(generate_login().encode(), replace=False)
    return login_file


def _read_service_id(state_directory: Path) -> str:
    """Return an id that differs between machines with the same path, and for a directory's copy."""
    salt_file = Location(state_directory / "id")
    salt_file.write(secrets.token_hex(8).encode(), replace=False)
    return hashlib.sha256(salt_file.read() + bytes(state_directory)).hexdigest()[:8]


def _build_server_settings(state_directory: Path) -> dict[str, str]:
    return {
        "PREFECT_HOME": str(state_directory),
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(state_directory / "ui"),
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }

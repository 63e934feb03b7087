"""Connects to the user's Prefect server if one is configured, and otherwise starts one.

Prefect's own temporary server starts only when a flow is called, has no password, and outlives a
killed command. This server starts first, so that it loads while the command imports its libraries.
"""

import os
import re
import secrets
import subprocess
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any, Self

from platformdirs import RuntimeDirWarning, user_runtime_path

from lsth_flows.runtime.supervisor import run_supervised
from lsth_pipeline.errors import InputError
from lsth_pipeline.files.credentials import redact_text, redact_url

HISTORY_DAYS = 30  # The server deletes older flow runs, with their logs and artifacts.
COMMON_SETTINGS = {
    "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": "",  # By default, any web page may call the API.
    "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",  # server.py migrates, under a lock.
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
    "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "events,flow_runs",
    "PREFECT_SERVER_SERVICES_DB_VACUUM_RETENTION_PERIOD": str(HISTORY_DAYS * 86_400),
    # By default each of a task's three states is a transaction, which costs 15 ms.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "300",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
}
# An embedded server only records a run. These services would contend for SQLite's write lock.
EMBEDDED_SETTINGS = {
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED": "false",
    # No dashboard reads the task runs, and the server writes the last batch when it stops.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "30",
}
# A flow needs these modules, so the command imports them while it waits for the server.
PRELOAD_MODULES = "prefect.flow_engine", "prefect.task_engine", "fastapi", "cvxpy", "distributed"
FLUSH_TIMEOUT_SECONDS = 10


class ServerError(InputError):
    """The Prefect server cannot start, or cannot be reached."""


class Server(ExitStack):
    """A Prefect server. Entering starts it without waiting; flows run inside `connect()`.

    Args:
        port: The port on loopback; 0 selects a free one.
        login: The API's `name:password`; random by default.
        settings: Additional Prefect settings, as environment variables.
        database: The SQLite file. The default is private to this package, and on a local disk.
        is_embedded: Whether the server only records runs, without schedules or the dashboard.

    Attributes:
        process: The server's supervisor process, or None if the user's server is used.
    """

    def __init__(
        self,
        port: int = 0,
        login: str | None = None,
        settings: Mapping[str, str] | None = None,
        database: Path | None = None,
        is_embedded: bool = True,
    ) -> None:
        super().__init__()
        self.login = login or generate_login()
        self.process: subprocess.Popen[str] | None = None
        self._port = port
        self._database = database
        self._is_embedded = is_embedded
        mode_settings = EMBEDDED_SETTINGS if is_embedded else {}
        self._settings = {**COMMON_SETTINGS, **mode_settings, **(settings or {})}

    def __enter__(self) -> Self:
        if not os.environ.get("PREFECT_API_URL"):
            self._log_file: IO[str] = self.enter_context(tempfile.TemporaryFile("a+"))
            env = {**os.environ, **self._settings, "PREFECT_SERVER_API_AUTH_STRING": self.login}
            self._database = self._database or locate_default_database()
            mode = "embedded" if self._is_embedded else "scheduling"
            args = str(self._port), mode, str(self._database)
            streams = {"stdout": subprocess.PIPE, "stderr": self._log_file}
            self.process = self.enter_context(
                run_supervised("lsth_flows.runtime.server", *args, env=env, **streams)
            )
        return self

    @contextmanager
    def connect(self) -> Iterator[dict[str, str]]:
        """Wait for the server, and configure Prefect to use it.

        Yields:
            The environment variables that configure another process likewise. They are empty if
            the user's server is used.

        Raises:
            ServerError: If the server does not start, or a request to it fails.
        """
        import httpx
        from prefect import get_client
        from prefect.settings import get_current_settings, temporary_settings

        url = get_current_settings().api.url
        variables: dict[Any, str] = {}
        if url:  # A Prefect profile can set the URL too, which `__enter__` does not detect.
            self.close()
            self.process = None
        else:
            if self._is_embedded:
                for module_name in PRELOAD_MODULES:
                    import_module(module_name)
            url = f"http://127.0.0.1:{self._wait_for_port()}/api"
            variables = {"PREFECT_API_URL": url, "PREFECT_API_AUTH_STRING": self.login}
            _disable_loopback_proxy()
        with temporary_settings(variables):
            try:
                with get_client(sync_client=True) as client:
                    client.hello()
                try:
                    yield variables
                finally:
                    _flush_logs_and_events()
            except httpx.HTTPError as error:
                cause = str(error).partition("\n")[0] or type(error).__name__
                hint = "" if variables else "; unset PREFECT_API_URL to use the embedded server"
                raise ServerError(
                    redact_text(
                        f"cannot use the Prefect server at {redact_url(url)} ({cause}){hint}"
                    )
                ) from None

    def read_last_error(self) -> str:
        """Return the last exception in the server's log, or else the log's last line."""
        self._log_file.seek(0)
        log_text = self._log_file.read().strip()
        errors = re.findall(r"^[\w.]+Error: .*", log_text, re.MULTILINE)
        return redact_text(errors[-1] if errors else log_text.rpartition("\n")[2])

    def _wait_for_port(self) -> int:
        assert self.process is not None and self.process.stdout is not None
        if line := self.process.stdout.readline():
            return int(line)
        raise ServerError(
            f"the Prefect server did not start: {self.read_last_error()}. Its database, "
            f"{self._database}, holds only the history of runs, and can be deleted"
        )


def locate_default_database() -> Path:
    """Return the path of the embedded server's database, in the user's runtime directory.

    Prefect's usual database would be migrated, after which an older Prefect could not start. It is
    also in the home directory, and SQLite's write-ahead log does not work on NFS.
    """
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeDirWarning):
            directory = user_runtime_path("lsth-pipeline", ensure_exists=True)
    except OSError as error:
        raise ServerError(f"cannot create the Prefect database: {error}") from None
    return directory / f"prefect-{version('prefect')}.db"


def generate_login() -> str:
    """Return `name:password` with a random password."""
    return f"lsth:{secrets.token_urlsafe(24)}"


def _disable_loopback_proxy() -> None:
    excluded_hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if excluded_hosts != "*":
        os.environ["no_proxy"] = f"{excluded_hosts},127.0.0.1" if excluded_hosts else "127.0.0.1"


def _flush_logs_and_events() -> None:
    """Send the queued logs and task states, which Prefect would send after the server stops."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogHandler

    APILogHandler().flush()
    EventsWorker.drain_all(timeout=FLUSH_TIMEOUT_SECONDS)  # Events have no documented flush.

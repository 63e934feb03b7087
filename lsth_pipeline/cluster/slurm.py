"""Runs workers as Slurm jobs, through dask-jobqueue. The scheduler is a thread of the driver."""

import copy
import logging
import shlex
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

from platformdirs import user_cache_path

from lsth_pipeline import limits
from lsth_pipeline.cluster import tls
from lsth_pipeline.cluster.dashboard import get_dashboard_options, log_dashboard_url
from lsth_pipeline.cluster.futures import LostClusterError
from lsth_pipeline.cluster.local import WORKER_ENVIRONMENT, create_client
from lsth_pipeline.cluster.settings import configure_dask
from lsth_pipeline.errors import ClusterError, InputError
from lsth_pipeline.limits import require_count

if TYPE_CHECKING:
    from dask_jobqueue import SLURMCluster
    from distributed import Client, Security

REQUIRED_KEYS = ("cores", "memory", "interface")
QUEUE_POLL_SECONDS = 10
# sbatch's confirmation, or with --parsable its last line. A site's banner may precede either.
JOB_ID_PATTERN = r"(?ms)\A(?:.*Submitted batch job |.*^(?=\d+(?:;\S+)?\s*\Z))(?P<job_id>\d+)"
log = logging.getLogger(__name__)


@contextmanager
def start_slurm_cluster(options: dict[str, Any]) -> Iterator[Client]:
    """Submit the workers' jobs and yield a client. The jobs are cancelled on exit.

    Args:
        options: A cluster file's [slurm] table. `jobs` is the number of jobs, and every other key
            is an argument of dask-jobqueue's `SLURMCluster`.

    Raises:
        InputError: If a required key is missing, or `jobs` is out of range.
        ClusterError: If the jobs cannot be submitted, or all of them end early.
    """
    job_count = require_count("jobs", options.get("jobs", 1), 1, limits.MAX_WORKERS)
    if missing_keys := [key for key in REQUIRED_KEYS if key not in options]:
        raise InputError(f"the [slurm] table requires {' and '.join(missing_keys)}")
    if find_spec("dask_jobqueue") is None:
        raise ClusterError("Slurm requires dask-jobqueue: install the package's `slurm` extra")
    with configure_dask(), ExitStack() as stack:
        try:
            arguments = _build_cluster_arguments(options)
            shared_directory = Path(arguments.pop("shared_temp_directory")).expanduser()
            key_directory = Path(stack.enter_context(TemporaryDirectory(dir=shared_directory)))
            arguments["security"] = _create_tls_keys(key_directory.absolute())
            cluster = stack.enter_context(_submit_jobs(job_count, arguments))
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            raise ClusterError(f"cannot start the Slurm jobs: {str(error).strip()}") from None
        job_name, log_directory = arguments["job_name"], arguments["log_directory"]
        log.info(
            "Submitted %d Slurm job(s) named %s, with logs in %s",
            job_count,
            job_name,
            log_directory,
        )
        log_dashboard_url(cluster)
        client, close_client = create_client(cluster)
        stack.callback(close_client)
        stop_event = threading.Event()
        stack.callback(stop_event.set)
        args = cluster, job_name, stop_event, close_client
        threading.Thread(target=_monitor_queue, args=args, daemon=True).start()
        try:
            yield client
        except LostClusterError:
            raise LostClusterError(f"the Slurm jobs ended early (see {log_directory})") from None


def _build_cluster_arguments(options: dict[str, Any]) -> dict[str, Any]:
    """Return `SLURMCluster`'s arguments: one thread per process, and HTTP only on loopback."""
    cache_directory = user_cache_path("lsth-pipeline", ensure_exists=True) / "slurm"
    cache_directory.mkdir(mode=0o700, exist_ok=True)
    exports = [f"export {name}={value}" for name, value in WORKER_ENVIRONMENT.items()]
    worker_args = [
        *("--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
        *("--preload", tls.__name__, "--preload-nanny", tls.__name__),
    ]
    return {
        "processes": require_count("cores", options["cores"], 1, limits.MAX_WORKERS),
        "shared_temp_directory": str(cache_directory),
        "log_directory": str(cache_directory),
        "python": shlex.quote(sys.executable),
        **{key: value for key, value in options.items() if key != "jobs"},
        "job_name": f"{options.get('job_name', 'lsth')}-{uuid.uuid4().hex[:8]}",
        "job_script_prologue": exports + options.get("job_script_prologue", []),
        "worker_extra_args": worker_args + options.get("worker_extra_args", []),
        "scheduler_options": get_dashboard_options() | options.get("scheduler_options", {}),
        "silence_logs": False,
    }


def _create_tls_keys(directory: Path) -> Security:
    """Create temporary TLS keys, and write those of the workers to `directory`.

    A cluster's network has many users, and anyone who can connect to a scheduler can run code.
    """
    from distributed import Security

    security: Any = Security.temporary()
    certificate_path, key_path = directory / "cert.pem", directory / "key.pem"
    certificate_path.write_text(security.tls_ca_file)
    key_path.write_text(security.tls_worker_key)
    security.tls_ca_file = security.tls_worker_cert = str(certificate_path)
    security.tls_worker_key = str(key_path)
    return security


@contextmanager
def _submit_jobs(job_count: int, arguments: dict[str, Any]) -> Iterator[SLURMCluster]:
    from distributed.core import Status

    # The import installs a SIGINT handler that exits with code 0, and fails off the main thread.
    with patch("signal.signal"):
        from dask_jobqueue.slurm import SLURMCluster, SLURMJob

    submission_errors: list[Exception] = []

    class WorkerJob(SLURMJob):
        job_id_regexp = JOB_ID_PATTERN

        def __init__(self, *args: Any, security: Security, **kwargs: Any) -> None:
            """Quote the paths in the job script, which dask-jobqueue writes as they are."""
            quoted_security: Any = copy.copy(security)
            for name in "tls_ca_file", "tls_worker_cert", "tls_worker_key":
                setattr(quoted_security, name, shlex.quote(getattr(security, name)))
            super().__init__(*args, security=quoted_security, **kwargs)
            self.job_header: str = self.job_header.replace(
                f" {self.log_directory}/", f" {_quote_log_directory(str(self.log_directory))}/"
            )

        async def start(self) -> None:
            """Record sbatch's error. dask-jobqueue only logs it, then fails to close the job."""
            try:
                await super().start()
            except (OSError, RuntimeError, ValueError) as error:
                submission_errors.append(error)
                self.status = Status.running

        async def close(self) -> None:
            await super().close()
            self.status = Status.closed

    async def scale_cluster() -> None:
        await cluster.scale(jobs=job_count)
        await cluster

    arguments["job_cls"] = WorkerJob
    with SLURMCluster(**arguments) as cluster:
        cluster.sync(scale_cluster)
        if submission_errors:
            raise submission_errors[0]
        yield cluster


def _quote_log_directory(path: str) -> str:
    """Return `path` for an #SBATCH line, which is quoted as in a shell, and where % is special."""
    if "\n" in path:
        raise ValueError(f"log_directory must not contain a line break; got {path!r}")
    return shlex.quote(path.replace("%", "%%"))


def _monitor_queue(
    cluster: SLURMCluster,
    job_name: str,
    stop_event: threading.Event,
    close_client: Callable[[], None],
) -> None:
    """Close the client once there is no worker and no queued job.

    A timeout cannot replace this check, because jobs may be queued for hours.
    """
    while not stop_event.wait(QUEUE_POLL_SECONDS):
        if cluster.scheduler.workers:
            continue
        # Without --all, squeue omits the jobs in hidden partitions.
        command = ["squeue", "--all", "--noheader", f"--name={job_name}"]
        squeue = subprocess.run(command, capture_output=True)
        if squeue.returncode == 0 and not squeue.stdout.strip():
            close_client()
            return

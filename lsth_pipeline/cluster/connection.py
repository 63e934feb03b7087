"""Selects the Dask cluster: the user's client, a scheduler's address, Slurm, or this machine."""

import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lsth_pipeline import limits
from lsth_pipeline.cluster.local import SAMPLING_MODULE, start_local_cluster
from lsth_pipeline.cluster.remote import open_remote_cluster
from lsth_pipeline.errors import InputError
from lsth_pipeline.limits import require_count

if TYPE_CHECKING:
    from distributed import Client

# The alias is evaluated lazily, so `inspect.signature` works on its users without importing Dask.
type ClientLike = Client | str

# Below this much work, starting worker processes takes longer than they save.
MIN_SECONDS_FOR_PROCESSES = 2.0
WORKER_OVERHEAD_BYTES = 2e8  # The memory of an idle worker, with its libraries loaded.


@dataclass(frozen=True)
class ClusterConfig:
    """The cluster that runs the tasks. The default is a local cluster sized for the work.

    Attributes:
        workers: The number of worker processes on this machine.
        client: A Dask client, a scheduler's address, or the path of a cluster file.

    Raises:
        InputError: If `workers` is out of range, or both attributes are set.
    """

    workers: int | None = None
    client: Client | str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if self.workers is not None:
            require_count("workers", self.workers, 1, limits.MAX_WORKERS)
            if self.client is not None:
                raise InputError(
                    f"workers={self.workers} starts a local cluster, so it cannot be combined "
                    "with a scheduler or client"
                )

    @contextmanager
    def connect(
        self,
        total_seconds: float = math.inf,
        task_bytes: float = 1,
        task_count: int = limits.MAX_WORKERS,
        task_module: str = SAMPLING_MODULE,
    ) -> Iterator[Client]:
        """Yield a client. A cluster that this call starts is stopped on exit.

        The arguments size the local cluster when neither `workers` nor `client` is set.

        Args:
            total_seconds: The estimated processor time of all tasks together.
            task_bytes: The estimated peak memory of one task.
            task_count: The number of tasks, which bounds the number of workers.
            task_module: The module that a new local worker imports before its first task.

        Raises:
            InputError: If `client` is invalid.
            ClusterError: If the cluster cannot be reached or started.
        """
        manager: AbstractContextManager[Client]
        if isinstance(self.client, str | os.PathLike):
            manager = open_remote_cluster(os.fspath(self.client))
        elif self.client is not None:
            manager = nullcontext(_validate_client(self.client))
        elif self.workers is None and total_seconds < MIN_SECONDS_FOR_PROCESSES:
            manager = start_local_cluster(0)
        else:
            worker_count = self.workers or min(task_count, _compute_max_workers(task_bytes))
            manager = start_local_cluster(worker_count, task_module)
        with manager as client:
            yield client


def _validate_client(client: object) -> Client:
    from distributed import Client

    if not isinstance(client, Client):
        raise InputError(
            "client must be a dask.distributed.Client, a scheduler's address or a cluster file, "
            f"not {type(client).__name__}"
        )
    if client.status != "running" or client.asynchronous:
        state = "asynchronous" if client.status == "running" else client.status
        raise InputError(f"the Dask client is {state}; expected a running, synchronous client")
    return client


def _compute_max_workers(task_bytes: float) -> int:
    """Return how many workers fit in half of the memory, with at most one per core."""
    from dask.system import CPU_COUNT
    from distributed.system import MEMORY_LIMIT

    return max(1, min(CPU_COUNT, int(MEMORY_LIMIT / 2 // (task_bytes + WORKER_OVERHEAD_BYTES))))

"""Maps a function over items, such as input files, so that one failure does not stop the rest."""

import operator
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import islice, repeat
from typing import TYPE_CHECKING

from lsth_pipeline.cluster.connection import ClusterConfig
from lsth_pipeline.cluster.futures import WorkerCrashError, map_unordered
from lsth_pipeline.cluster.local import SAMPLING_MODULE
from lsth_pipeline.ensembles.base import Cost
from lsth_pipeline.errors import BackendError, ClusterError, InputError, TransportError
from lsth_pipeline.files.credentials import redact_text

if TYPE_CHECKING:
    from distributed import Client

# The parallelisable work below which the items run in this process. A new worker must first import
# the solver's libraries; a running one adds only the cost of serialisation.
MIN_SECONDS_FOR_NEW_CLUSTER = 8.0
MIN_SECONDS_FOR_RUNNING_CLUSTER = 1.0


class RejectedError(InputError):
    """The function failed because of the item, so a retry would fail too.

    Any other error that `Executor.map` yields may be transient.
    """


class Executor(ExitStack):
    """Shares one cluster among the stages of a run, and connects when a stage first needs it.

    Args:
        config: The cluster.
        task_module: The module that a new local worker imports before its first task.
    """

    def __init__(self, config: ClusterConfig, task_module: str = SAMPLING_MODULE) -> None:
        super().__init__()
        self._config = config
        self._task_module = task_module
        self._client: Client | None = None

    @property
    def cluster_config(self) -> ClusterConfig:
        """The configuration for a stage that submits its own tasks, such as an estimate."""
        return self._config if self._client is None else ClusterConfig(client=self._client)

    def start_local_workers(self, costs: Sequence[Cost]) -> None:
        """Start the local workers that items of these `costs` need, without waiting for them."""
        if costs and self._config.client is None and self._needs_cluster(costs):
            self._connect_client(costs)

    def map[Item, Output](
        self,
        function: Callable[[Item], Output],
        items: Sequence[Item],
        estimate_cost: Callable[[Item], Cost] = lambda _: Cost(0, 0),
    ) -> Iterator[Output | InputError]:
        """Return an iterator over the output of `function`, or its error, for each item in order.

        Args:
            function: The function to apply to each item.
            items: The items.
            estimate_cost: Returns an item's time and memory. Unless the user specified a cluster,
                the items run in this process when a cluster would not save time.
        """
        call = partial(_call_catching_errors, function)
        costs = [estimate_cost(item) for item in items]
        if not self._needs_cluster(costs):
            return map(call, items)
        return yield_in_order(self._map_on_cluster(call, dict(enumerate(items)), costs))

    def _needs_cluster(self, costs: Sequence[Cost]) -> bool:
        if self._config.workers is not None or self._config.client is not None:
            return True
        # The longest item bounds the elapsed time on any cluster, so only the others count.
        parallel_seconds = sum(sorted(cost.seconds for cost in costs)[:-1])
        return parallel_seconds >= (
            MIN_SECONDS_FOR_NEW_CLUSTER if self._client is None else MIN_SECONDS_FOR_RUNNING_CLUSTER
        )

    def _connect_client(self, costs: Sequence[Cost]) -> Client:
        if self._client is None:
            connection = self._config.connect(
                task_bytes=max(cost.bytes for cost in costs),
                task_count=len(costs),
                task_module=self._task_module,
            )
            self._client = self.enter_context(connection)
        return self._client

    def _map_on_cluster[Item, Output](
        self, function: Callable[[Item], Output], pending: dict[int, Item], costs: Sequence[Cost]
    ) -> Iterator[tuple[int, Output | InputError]]:
        """Yield each pending item's index and output, in order of completion.

        A worker crash also fails the other tasks on that worker. After a crash the next item is
        therefore submitted alone, and is rejected only if it crashes a worker by itself.
        """
        is_isolating = False
        while pending:
            submitted = list(islice(pending.items(), 1 if is_isolating else None))
            try:
                client = self._connect_client(costs)
                outputs = map_unordered(client, partial(_call_on_item, function), submitted)
                for (index, _), output in outputs:
                    del pending[index]
                    yield index, output
                is_isolating = False
            except WorkerCrashError as error:
                self._disconnect_client()  # A local cluster restarts each worker only a few times.
                is_isolating = len(submitted) > 1
                if not is_isolating:
                    index, _ = submitted[0]
                    del pending[index]
                    yield index, RejectedError(str(error))
            except InputError as error:
                self._disconnect_client()
                yield from zip(pending, repeat(error))
                return

    def _disconnect_client(self) -> None:
        self.close()
        self._client = None


def yield_in_order[Output](indexed_outputs: Iterable[tuple[int, Output]]) -> Iterator[Output]:
    """Yield the outputs of the indices 0, 1, …, each as soon as all earlier ones have arrived."""
    finished: dict[int, Output] = {}
    next_index = 0
    for index, output in indexed_outputs:
        finished[index] = output
        while next_index in finished:
            yield finished.pop(next_index)
            next_index += 1


def call_on_cluster[Output](config: ClusterConfig, function: Callable[[], Output]) -> Output:
    """Return `function()`, computed by one worker. Its exceptions propagate."""
    with config.connect(task_count=1) as client, warnings.catch_warnings():
        # Dask warns that a large argument is sent, which here happens once.
        warnings.filterwarnings("ignore", "Sending large graph")
        [(_, output)] = map_unordered(client, operator.call, [function])
    return output


def _call_on_item[Item, Output](
    function: Callable[[Item], Output], indexed_item: tuple[int, Item]
) -> Output:
    _, item = indexed_item
    return function(item)


def _call_catching_errors[Item, Output](
    function: Callable[[Item], Output], item: Item
) -> Output | InputError:
    """Return `function(item)`, or its error: a `RejectedError` unless it may be transient."""
    try:
        return function(item)
    except MemoryError as error:
        return ClusterError(f"out of memory: {error}")
    except (BackendError, TransportError) as error:
        return error
    except InputError as error:
        return RejectedError(str(error))
    except Exception as error:
        return RejectedError(redact_text(f"unexpected {type(error).__name__}: {error}"))

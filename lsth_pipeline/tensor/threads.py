"""A thread pool for kernels that release the GIL."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import numba

# Below this number of multiplications, dispatching to a thread costs more time than it saves.
_MIN_COST_PER_THREAD = 600_000


class ThreadPool(ThreadPoolExecutor):
    """An executor whose calling thread runs the first task. The default is one thread per core."""

    def __init__(self, thread_count: int | None = None) -> None:
        core_count: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
        self.thread_count = thread_count or core_count
        super().__init__(self.thread_count)

    def split_range(self, item_count: int, cost_per_item: int) -> list[int]:
        """Return the boundaries of equal chunks of range(`item_count`), one chunk per thread.

        Fewer threads are used if a chunk would need fewer than `_MIN_COST_PER_THREAD`
        multiplications, at `cost_per_item` each.
        """
        max_chunks = item_count * cost_per_item // _MIN_COST_PER_THREAD
        chunk_count = max(1, min(self.thread_count, item_count, max_chunks))
        return [item_count * chunk // chunk_count for chunk in range(chunk_count + 1)]

    def run_tasks(
        self, function: Callable[[int, int], None], arguments: Iterable[tuple[int, int]]
    ) -> None:
        """Call `function` on each pair in `arguments` concurrently, and wait for all the calls."""
        first_pair, *other_pairs = arguments
        futures = [self.submit(function, *pair) for pair in other_pairs]
        function(*first_pair)
        for future in futures:
            future.result()

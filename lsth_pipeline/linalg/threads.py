"""Passes over a large matrix in as many threads as BLAS may use."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from itertools import batched, chain

from threadpoolctl import ThreadpoolController

MIN_ROWS_PER_THREAD = 2000  # With fewer rows, a thread's overhead exceeds its gain.


def map_in_threads[T, R](function: Callable[[T], R], parts: Sequence[T], n: int) -> list[R]:
    """Apply `function`, which must release the GIL, to the `parts` of a pass over an n×n matrix."""
    if n < 2 * MIN_ROWS_PER_THREAD or (thread_count := _count_threads(n)) == 1:
        return list(map(function, parts))
    context = copy_context()  # holds NumPy's error state

    def map_batch(batch: tuple[T, ...]) -> list[R]:
        return context.copy().run(list, map(function, batch))

    batches = batched(parts, -(-len(parts) // (4 * thread_count)), strict=False)
    with ThreadPoolExecutor(thread_count) as pool:
        return list(chain.from_iterable(pool.map(map_batch, batches)))


def _count_threads(n: int) -> int:
    limit = min((library["num_threads"] for library in _find_blas_libraries().info()), default=1)
    return min(limit, n // MIN_ROWS_PER_THREAD)


@cache
def _find_blas_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")

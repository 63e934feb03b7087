"""Process-wide settings that are overridden temporarily and then restored."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from threadpoolctl import threadpool_limits

from lsth_pipeline.cluster.tls import override_socket_class

# Up to this matrix size, contention between NumPy's and SciPy's thread pools outweighs their gain.
MAX_SINGLE_THREAD_SIZE = 2000


class SharedOverride:
    """A reference-counted override: the first thread applies it, and the last one reverts it."""

    def __init__(self, create_override: Callable[[], AbstractContextManager[object]]) -> None:
        self._create_override = create_override
        self._exit_stack = ExitStack()
        self._lock = threading.Lock()
        self._reference_count = 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._reference_count:
                self._exit_stack.enter_context(self._create_override())
            self._reference_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._reference_count -= 1
                if not self._reference_count:
                    self._exit_stack.close()


@contextmanager
def _override_dask_settings() -> Iterator[None]:
    """Isolate TLS socket errors, and disable Dask's logging.

    Dask logs tracebacks for errors that this package reports in one line, and for workers that it
    stops deliberately.
    """
    import distributed.client  # The import sets both loggers' levels, so it must come first.

    with override_socket_class(), ExitStack() as stack:
        for module in distributed, distributed.client:
            logger = logging.getLogger(module.__name__)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
        yield


configure_dask = SharedOverride(_override_dask_settings)
use_single_blas_thread = SharedOverride(lambda: threadpool_limits(1))


def limit_blas_threads(n: int) -> AbstractContextManager[None]:
    """Return a context manager that limits BLAS to one thread if an n×n matrix is small."""
    return use_single_blas_thread() if n <= MAX_SINGLE_THREAD_SIZE else nullcontext()

"""Exceptions for invalid input. The command line prints each as one message and exits with 2."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """An argument or an input file is invalid; the message names the cause."""


class LimitError(InputError):
    """The input exceeds a limit defined in `lsth_pipeline.limits`."""


class MismatchError(InputError):
    """A prior was estimated for a different specification or matrix ensemble."""


class ConstantMatrixError(InputError):
    """The matrix entries have zero variance, so no distribution can be fitted to them."""


class DivergenceError(InputError):
    """An AMP iterate contains NaN or infinity."""


class TransportError(InputError):
    """A disk or network operation failed; the file's content may still be valid."""


class StoreError(InputError):
    """A store is missing, damaged or in another format, or its path is already in use."""


class ChecksumError(StoreError):
    """A store's content does not match its checksums."""


class BackendError(InputError):
    """The requested SDP backend is unavailable."""


class ClusterError(InputError):
    """The Dask cluster is unreachable or cannot run the tasks."""


@contextmanager
def prefix_errors(source: object) -> Iterator[None]:
    """Prefix the message of any `InputError` raised in the block with `source`."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{source}: {error}") from None

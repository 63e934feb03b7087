"""A workaround for the stale OpenSSL errors that Python 3.14.8's `ssl` module leaves.

A failed TLS socket call can leave an entry in the thread's OpenSSL error queue. The next call that
would block, on any TLS socket of that thread, then raises that error. Dask serves all connections
on one thread, so one dead worker would close the healthy connections too.

This module is also a Dask preload: `dask worker --preload lsth_pipeline.cluster.tls`.
"""

import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from typing import Any

_SPARE_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _clear_error_queue() -> None:
    """Empty this thread's OpenSSL error queue, a side effect of a failing `set_ciphers` call."""
    with suppress(ssl.SSLError):
        _SPARE_CONTEXT.set_ciphers("no-such-cipher")


def _clear_queue_on_error(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call_method(*args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except ssl.SSLWantReadError, ssl.SSLWantWriteError:
            raise  # These only mean that a non-blocking call would block.
        except OSError:
            _clear_error_queue()
            raise

    return call_method


class ErrorClearingSocket(ssl.SSLSocket):
    """A TLS socket whose errors do not affect the other sockets of its thread."""

    # `recv` and `recv_into` call `read`, and `sendall` calls `send`.
    do_handshake = _clear_queue_on_error(ssl.SSLSocket.do_handshake)
    read = _clear_queue_on_error(ssl.SSLSocket.read)
    send = _clear_queue_on_error(ssl.SSLSocket.send)
    write = _clear_queue_on_error(ssl.SSLSocket.write)


def install_socket_class() -> None:
    """Make every TLS socket that this process creates from now on an `ErrorClearingSocket`."""
    ssl.SSLContext.sslsocket_class = ErrorClearingSocket


@contextmanager
def override_socket_class() -> Iterator[None]:
    """Install `ErrorClearingSocket`, and restore the previous socket class on exit."""
    previous_class = ssl.SSLContext.sslsocket_class
    install_socket_class()
    try:
        yield
    finally:
        ssl.SSLContext.sslsocket_class = previous_class


def dask_setup(_server: object) -> None:
    """Install `ErrorClearingSocket`. Dask calls this hook in a process that preloads the module."""
    install_socket_class()

"""An error on one TLS socket must not affect another socket of the same thread."""

import select
import socket
import ssl
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from distributed import Security

from lsth_pipeline.cluster.tls import override_socket_class


def connect_tls_pair(security, stack):
    """Return a non-blocking client socket and its server socket, connected on loopback."""
    client_context = security.get_connection_args("client")["ssl_context"]
    server_context = security.get_listen_args("scheduler")["ssl_context"]
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        connection = socket.create_connection(listener.getsockname())
        handshake = pool.submit(server_context.wrap_socket, listener.accept()[0], server_side=True)
        client = stack.enter_context(client_context.wrap_socket(connection))
        server = stack.enter_context(handshake.result())
    server.sendall(b"x")
    assert client.recv(1) == b"x"
    client.setblocking(False)
    return client, server


@pytest.mark.parametrize(("method", "argument"), [("send", b"x"), ("write", b"x"), ("recv", 1)])
def test_connection_reset_does_not_affect_other_sockets(method, argument):
    security = Security.temporary()
    with override_socket_class(), ExitStack() as stack:
        healthy, _ = connect_tls_pair(security, stack)
        broken, peer = connect_tls_pair(security, stack)
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        peer.close()  # With a linger time of 0, this sends a TCP reset.
        select.select([broken], [], [])
        with pytest.raises((ConnectionError, ssl.SSLEOFError)):
            getattr(broken, method)(argument)
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv(1)

"""Tests that `Location` treats only a not-found response as an absent path."""

import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest

from lsth_pipeline.errors import TransportError
from lsth_pipeline.files.location import Location
from lsth_pipeline.files.matrices import read_matrix

QUERIES = [Location.exists, Location.is_directory, Location.list_children, Location.read_if_present]
ABSENT_RESULTS = [False, False, [], None]
CSV_CONTENT = b"1,2\n2,1\n"
NOBODY_UID = 65534


class StatusHandler(BaseHTTPRequestHandler):
    """Respond to /STATUS/NAME with that status code, or close the connection for /drop/NAME."""

    def do_GET(self):
        status = self.path.split("/")[1]
        if status == "drop":
            return
        self.send_response(int(status))
        self.send_header("Content-Length", str(len(CSV_CONTENT)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(CSV_CONTENT)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        """Disable request logging."""


@pytest.fixture(scope="module")
def server_url():
    with ThreadingHTTPServer(("127.0.0.1", 0), StatusHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(autouse=True)
def disable_http_retries(monkeypatch):
    """Skip fsspec's exponential backoff, which takes several seconds per failed request."""
    monkeypatch.setitem(fsspec.config.conf, "http", {"retries": 0})


@contextmanager
def deny_access(directory):
    """Remove all permissions from `directory`. Root ignores them, so run as another user."""
    original_uid = os.geteuid()
    directory.chmod(0)
    os.seteuid(original_uid or NOBODY_UID)
    try:
        yield
    finally:
        os.seteuid(original_uid)
        directory.chmod(0o700)


def run_queries(location):
    return [query(location) for query in QUERIES]


@pytest.mark.parametrize("name", ["absent", "absent/child", "file/child", "dangling"])
def test_missing_local_path_is_absent(tmp_path, name):
    (tmp_path / "file").touch()
    (tmp_path / "dangling").symlink_to(tmp_path / "absent")
    assert run_queries(Location(tmp_path / name)) == ABSENT_RESULTS


def test_symlinked_directory_is_listed(tmp_path):
    (tmp_path / "target" / "child").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "target")
    location = Location(tmp_path / "link")
    assert location.exists() and location.is_directory()
    assert location.list_children() == ["child"]


@pytest.mark.skipif(os.name != "posix", reason="requires POSIX permissions")
@pytest.mark.parametrize("query", [*QUERIES, read_matrix])
def test_forbidden_parent_raises_transport_error(tmp_path, query):
    (tmp_path / "parent" / "directory" / "child").mkdir(parents=True)
    location = Location(tmp_path / "parent" / "directory")
    assert location.list_children() == ["child"]
    with deny_access(tmp_path / "parent"), pytest.raises(TransportError, match="Permission denied"):
        query(location)


def test_http_200_is_a_file(server_url):
    location = Location(f"{server_url}/200/Y.csv")
    assert run_queries(location) == [True, False, [], CSV_CONTENT]
    assert read_matrix(location).tolist() == [[1, 2], [2, 1]]


def test_http_404_is_absent(server_url):
    location = Location(f"{server_url}/404/Y.csv")
    assert run_queries(location) == ABSENT_RESULTS
    with pytest.raises(TransportError, match="no such file"):
        read_matrix(location)


@pytest.mark.parametrize("query", [*QUERIES, read_matrix])
@pytest.mark.parametrize(
    ("status", "cause"),
    [("403", "Forbidden"), ("503", "Service Unavailable"), ("drop", "disconnected")],
)
def test_http_failure_raises_transport_error(server_url, query, status, cause):
    with pytest.raises(TransportError, match=cause) as raised:
        query(Location(f"{server_url}/{status}/Y.csv?token=hunter2"))
    assert "hunter2" not in str(raised.value)


def test_http_403_for_zarr_raises_transport_error(server_url):
    with pytest.raises(TransportError, match="Forbidden"):
        read_matrix(f"{server_url}/403/Y.zarr")

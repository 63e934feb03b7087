"""Stores and inputs at URLs: S3 against moto, and the redaction of credentials in URLs."""

import errno
import io
import json
import logging
import re
import threading
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import fsspec
import numpy as np
import pytest
from botocore.exceptions import ClientError
from fsspec.implementations.memory import MemoryFileSystem
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from moto.server import ThreadedMotoServer
from s3fs.errors import translate_boto_error

import lsth_pipeline as lsth
from cluster.harness import SMALL_SPEC
from lsth_pipeline.errors import InputError, StoreError
from lsth_pipeline.files.credentials import redact_text, remove_url_secrets
from lsth_pipeline.files.location import Location

SECRET = "wJalr/K7MDENG"


@pytest.fixture(scope="module")
def s3():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        patch.setenv("AWS_ACCESS_KEY_ID", "AKIDTEST")
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        fsspec.get_filesystem_class("s3").clear_instance_cache()
        fs = Location("s3://bucket").fs
        fs.mkdir("bucket")
        yield fs
        fs.rm("bucket", recursive=True)  # moto keeps its buckets for the life of the process
        fs.clear_instance_cache()
    server.stop()


def encode_goe_matrix():
    noise, file = np.random.default_rng(0).normal(size=(30, 30)), io.BytesIO()
    np.save(file, (noise + noise.T) / np.sqrt(60))
    return file.getvalue()


def test_prior_on_s3_is_extended_and_verified(s3, estimate_prior, expected_prior, package_log):
    url = "s3://bucket/priors/small.zarr"
    estimate_prior(url, 300)
    assert estimate_prior(url).id == expected_prior.id
    s3.rm_file(s3.glob(f"{url}/batches/000000000-*/rows/c/0/0")[0])
    with pytest.raises(StoreError, match="rows/c/0/0 is missing"):
        lsth.open_prior(url)
    assert SECRET not in package_log.text


def test_solve_reads_and_writes_s3(s3, expected_prior):
    matrix, url = "s3://bucket/Y.npy", "s3://bucket/results/Y.zarr"
    s3.pipe_file(matrix, encode_goe_matrix())
    result = lsth.solve(matrix, expected_prior, epsilon=0.1)
    result.save(url)
    with pytest.raises(StoreError, match="exists"):
        result.save(url)
    assert lsth.verify(matrix, url).ok


def test_s3_creates_exclusively_and_does_not_expand_globs(s3):
    for name in "run[1]", "run1":
        file = Location(f"s3://bucket/names/{name}/file")
        assert file.write(b"first", replace=False)
        assert not file.write(b"second", replace=False)
        assert file.read() == b"first"
    Location("s3://bucket/names/run[1]").remove()
    s3.pipe_file("bucket/names/", b"")  # a directory marker, as the S3 console creates
    assert Location("s3://bucket/names").list_children() == ["run1"]


@contextmanager
def intercept_s3_calls(handler):
    """Pass each request to `handler(send_request, operation, *args, **parameters)`."""
    fs = Location("s3://bucket").fs
    with patch.object(fs, "_call_s3", partial(handler, fs._call_s3)):
        yield


def test_exclusive_create_succeeds_when_reply_is_lost(s3):
    async def send_twice(send_request, operation, *args, **parameters):
        if operation == "put_object":
            await send_request(operation, *args, **parameters)
        return await send_request(operation, *args, **parameters)

    file = Location("s3://bucket/retried.json")
    with intercept_s3_calls(send_twice):
        assert file.write(b"first", replace=False)
        assert not file.write(b"second", replace=False)
    assert file.read() == b"first"


def test_conflict_without_condition_field_means_file_exists(s3):
    async def reject_write(send_request, operation, *args, **parameters):
        if operation == "put_object":
            raise translate_boto_error(ClientError({"Error": {"Code": "PreconditionFailed"}}, ""))
        return await send_request(operation, *args, **parameters)

    file = Location("s3://bucket/conflict.json")
    file.write(b"first")
    with intercept_s3_calls(reject_write):
        assert not file.write(b"second", replace=False)
        with pytest.raises(InputError, match="cannot write"):
            Location("s3://bucket/absent.json").write(b"second", replace=False)


def test_opening_prior_sends_no_head_requests(s3, estimate_prior):
    operations = []

    async def record_operation(send_request, operation, *args, **parameters):
        operations.append(operation)
        return await send_request(operation, *args, **parameters)

    estimate_prior("s3://bucket/counted.zarr", 40)
    with intercept_s3_calls(record_operation):
        lsth.open_prior("s3://bucket/counted.zarr")
    assert "get_object" in operations and "head_object" not in operations


def test_directory_requires_existing_bucket(s3):
    Location("s3://bucket/empty").require_directory("the inbox")
    with pytest.raises(InputError, match="the inbox s3://absent/in is in a bucket that does not"):
        Location("s3://absent/in").require_directory("the inbox")


def test_s3_requests_run_concurrently_and_preserve_order(s3):
    barrier = threading.Barrier(5, timeout=60)

    def send_request(item):
        # Only the first items wait: later ones could pass the barrier out of order, and leave the
        # oldest request blocked while the window is full.
        if item < barrier.parties:
            barrier.wait()
        return item

    responses = Location("s3://bucket").map_concurrently(send_request, range(25))
    assert list(responses) == list(range(25))


def test_missing_bucket_is_reported_and_not_created(s3, estimate_prior):
    with pytest.raises(InputError, match="cannot write s3://absent/"):
        estimate_prior("s3://absent/prior.zarr")
    assert not s3.exists("absent")


def test_error_omits_the_keys_in_an_s3_url(s3, cli):
    outcome = cli("estimate", f"s3://AKIDTEST:{SECRET}@bucket/prior.zarr", "--n", 30, "--json")
    assert outcome.exit_code == 2
    assert "s3://bucket/prior.zarr" in outcome.stderr
    for fragment in "AKIDTEST", *SECRET.split("/"):
        assert fragment not in outcome.stdout + outcome.stderr


class PasswordFileSystem(MemoryFileSystem):
    """A file system that reads its password from the URL, and includes a wrong one in its error."""

    protocol = "vault"

    def __init__(self, password, **_):
        super().__init__()
        if password != "hunter2":
            raise PermissionError(f"login failed with {password}")

    @staticmethod
    def _get_kwargs_from_urls(url):
        return {"password": fsspec.utils.infer_storage_options(url).get("password")}

    @classmethod
    def _strip_protocol(cls, url):
        return fsspec.utils.infer_storage_options(url)["path"].rstrip("/")


def test_password_is_absent_from_stores_and_output(cli, tmp_path):
    fsspec.register_implementation("vault", PasswordFileSystem, clobber=True)
    directory = Location(f"vault://ada:hunter2@host/{tmp_path.name}")
    (directory / "Y.npy").write(encode_goe_matrix())
    matrix, prior, result = ((directory / name).url for name in ("Y.npy", "prior", "result"))
    options = [arg for name, value in SMALL_SPEC.items() for arg in (f"--{name}", value)]
    outcomes = [
        cli("estimate", prior, *options, "--samples", 100, "--json"),
        cli("solve", matrix, "--epsilon", 0.1, "--prior", prior, "--out", result, "--json"),
        cli("verify", matrix, result, "--prior", prior),
        cli("inspect", prior),
        cli("inspect", prior.replace("hunter2", "hunter3")),
    ]
    assert json.loads(outcomes[0].stdout)["store"] == f"vault://host/{tmp_path.name}/prior"
    assert [outcome.exit_code for outcome in outcomes[2:]] == [0, 0, 2]
    assert not any("hunter" in outcome.stdout + outcome.stderr for outcome in outcomes)
    assert not any(
        b"hunter" in directory.fs.cat_file(path) for path in directory.fs.find(directory.path)
    )


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("sftp://ada:p@ss@host:22/a", "sftp://host:22/a"),
        ("s3://KEY:a/b+c@bucket/a", "s3://bucket/a"),
        ("https://token@host/a?signature=x&b=c", "https://host/a"),
        ("zip://a.npy::ftp://ada:pass@host/a.zip", "zip://a.npy::ftp://host/a.zip"),
        ("http://host:8080/a:b", "http://host:8080/a:b"),
        ("ftp://bob:2024/spring@host", "ftp://host"),
        ("http://[::1]:8080/a@b", "http://[::1]:8080/a@b"),
        ("runs/a:b@c?.zarr", "runs/a:b@c?.zarr"),
    ],
)
def test_redaction_removes_userinfo_and_query(url, expected):
    assert redact_text(url) == str(Location(url)) == expected


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("memory://b/my file.npy?sig=SECRET", "memory://b/my file.npy"),
        ("ftp://bob:my secret@127.0.0.1/x", "ftp://127.0.0.1/x"),
        ("ftp://bob@lab.org:pa/ss@127.0.0.1/x", "ftp://127.0.0.1/x"),
        ("ftp://bob:2024/spring@127.0.0.1/x", "ftp://127.0.0.1/x"),
        ("ftp://bob:what::x@[::1]:21/x?sig=SECRET", "ftp://[::1]:21/x"),
        ("https://host/a?to=a@b/c&sig=SECRET", "https://host/a"),
        # These are ambiguous: the @ could end a password or be part of the query.
        ("ftp://bob:wh?t::x@[::1]:21/x?to=a@b/c&sig=SECRET", "ftp://***"),
        ("https://host:8080/a?to=a@b/c&sig=SECRET", "https://***"),
        ("ftp://bob:2024?spring@host/x", "ftp://***"),
        ("s3://bucket/run@2/a b.npy", "s3://bucket/run@2/a b.npy"),
    ],
)
def test_redaction_handles_delimiters_in_passwords(url, expected):
    assert str(Location(url)) == expected
    assert remove_url_secrets(f"no route to {url} today", url) == f"no route to {expected} today"


@settings(max_examples=500)
@given(
    password=st.lists(st.sampled_from([*"/?@:#=&[]% \n", "7", "Q", "QQQQ", "Q://"])).map("".join),
    host_and_path=st.sampled_from(["host", "host:21/x", "[::1]/x"]),
    query=st.sampled_from(["", "?sig=QQQQ"]),
    chain=st.sampled_from(["", "zip://y::"]),
)
def test_redaction_hides_arbitrary_passwords(password, host_and_path, query, chain):
    assume(not re.match(r":[\w:]+://", password))  # That is the syntax of an fsspec chain.
    url = f"{chain}ftp://bob:{password}@{host_and_path}{query}"
    assert str(Location(url)) in (f"{chain}ftp://{host_and_path}", f"{chain}ftp://***")
    assert "Q" not in remove_url_secrets(f"no route to {url} today", url)


def test_redaction_masks_password_fragments_parsed_as_a_host():
    assert remove_url_secrets("no route to bob:21", "ftp://bob:21/x@host") == "no route to ***:***"
    assert (
        remove_url_secrets("unknown host ssword", "ftp://bob:p@SSword/x@host") == "unknown host ***"
    )


def test_redaction_masks_short_quoted_password_fragments():
    assert (
        remove_url_secrets("bad port 'pa' in path", "ftp://bob:pa/ss@host/x")
        == "bad port *** in path"
    )


@pytest.mark.parametrize(
    ("url", "child"),
    [
        ("s3://bucket/a/", "s3://bucket/a/b"),
        ("https://host/a?signature=x", "https://host/a/b?signature=x"),
        ("zip://a::s3://bucket/c.zip", "zip://a/b::s3://bucket/c.zip"),
        ("simplecache::s3://bucket/a", "simplecache::s3://bucket/a/b"),
    ],
)
def test_child_name_is_appended_to_the_url_path(url, child):
    assert (Location(url) / "b").url == child


@pytest.mark.parametrize("url", ["", "nosuch://a"])
def test_open_prior_rejects_invalid_urls(url):
    with pytest.raises(InputError):
        lsth.open_prior(url)


def test_store_works_without_hard_links(estimate_prior, expected_prior, tmp_path, monkeypatch):
    def raise_permission_error(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(Path, "hardlink_to", raise_permission_error)
    assert estimate_prior(tmp_path).id == expected_prior.id
    assert not Location(tmp_path / "zarr.json").write(b"", replace=False)
    assert lsth.open_prior(tmp_path).id == expected_prior.id

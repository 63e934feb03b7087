"""File system operations on a local path or an fsspec URL."""

import errno
import os
import re
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cached_property, partial
from http import HTTPStatus
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from lsth_pipeline.errors import InputError, TransportError
from lsth_pipeline.files.credentials import redact_url, remove_url_secrets

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

type PathOrURL = str | os.PathLike[str] | Location

MAX_CONCURRENT_REQUESTS = 10  # The size of the S3 client's connection pool.
# A URL's path ends at its query, at the next link of an fsspec chain, or at the end of the string.
_PATH_END = re.compile(r"/*(?=\?|::|$)")
# The client libraries behind fsspec whose exceptions are not OSErrors.
_CLIENT_PACKAGES = {"aiobotocore", "aiohttp", "azure", "botocore", "ftplib", "gcsfs", "paramiko"}


class Location:
    """A file or directory, local or remote.

    Only a not-found response means that a path is absent. Any other failure, such as a denied
    permission or HTTP 503, raises `TransportError`.

    Attributes:
        url: The path or URL, including any credentials. `str(location)` omits them, and is safe
            to print, log and store.
    """

    def __init__(self, path: PathOrURL) -> None:
        if not isinstance(path, str | os.PathLike | Location):
            raise InputError(f"expected a path or a URL, not {type(path).__name__}")
        self.url: str = path.url if isinstance(path, Location) else os.fspath(path)
        if not self.url:
            raise InputError("expected a path or a URL, not an empty string")

    def __str__(self) -> str:
        return redact_url(self.url)

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    def __truediv__(self, name: str) -> Location:
        if self.is_local:
            return Location(f"{self.url.rstrip('/')}/{name}")
        protocol, _, address = self.url.partition("://")
        return Location(f"{protocol}://{_PATH_END.sub(lambda _: f'/{name}', address, count=1)}")

    def append_suffix(self, suffix: str) -> Location:
        """Return the sibling whose name is this one's followed by `suffix`."""
        protocol, separator, address = self.url.partition("://")
        if self.is_local:
            return Location(self.resolve().path + suffix)
        return Location(protocol + separator + _PATH_END.sub(lambda _: suffix, address, count=1))

    @property
    def is_local(self) -> bool:
        """Whether this is a path on the local file system."""
        return "://" not in self.url or self.url.startswith("file://")

    @cached_property
    def _fs_and_path(self) -> tuple[AbstractFileSystem, str]:
        import fsspec

        if self.is_local:
            return fsspec.filesystem("file"), self.path
        with self.translate_errors("open"):
            # Other processes write to the same directories, so a cached listing would be stale.
            return fsspec.url_to_fs(self.url, use_listings_cache=False)

    @property
    def fs(self) -> AbstractFileSystem:
        """The fsspec file system for the URL's protocol."""
        return self._fs_and_path[0]

    @cached_property
    def path(self) -> str:
        """The absolute path within `fs`."""
        if not self.is_local:
            return self._fs_and_path[1]
        path = Path(self.url.removeprefix("file://"))
        try:
            return str(path.expanduser().absolute())
        except RuntimeError:
            raise InputError(
                f"cannot expand {self}: {path.parts[0]} is not a user's home directory; "
                f"for a name that starts with ~, write ./{path}"
            ) from None

    @property
    def name(self) -> str:
        """The last component of the path."""
        return str(self).rstrip("/").rpartition("/")[2]

    def with_name(self, name: str) -> Location:
        """Return the location of `name` in the same directory."""
        head, _, tail = self.url.rpartition(self.name)
        return Location(head + name + tail)

    def absolute(self) -> Location:
        """Return an equivalent location that does not depend on the working directory."""
        return Location(self.path) if self.is_local else self

    def resolve(self) -> Location:
        """Return the absolute location with every symbolic link followed, even a dangling one."""
        if not self.is_local:
            return self
        with self.translate_errors("resolve"):
            return Location(Path(self.path).resolve())

    @contextmanager
    def translate_errors(self, action: str) -> Iterator[None]:
        """Translate protocol-specific exceptions into "cannot `action` URL: cause", redacted.

        Raises:
            TransportError: If a disk or network operation in the block fails.
            InputError: If the block raises any other exception except `MemoryError`.
        """
        try:
            yield
        except InputError, MemoryError:
            raise
        except Exception as caught:
            error = _unwrap_http_error(caught)
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            if isinstance(error, FileNotFoundError):
                cause = "no such file or directory"
            # zipfile reports a failed read as a bad archive, with the failure as its context.
            is_transport = is_transport_failure(error) or is_transport_failure(error.__context__)
            error_type = TransportError if is_transport else InputError
            message = f"cannot {action} {self}: {remove_url_secrets(cause, self.url)}"
            raise error_type(message) from None

    def exists(self) -> bool:
        """Return whether a file or directory exists at this location."""
        with self.translate_errors("access"):
            return self._query_type() is not None

    def is_directory(self) -> bool:
        """Return whether a directory exists at this location."""
        with self.translate_errors("access"):
            # Only `isdir` recognises an HTTP index page, but it may return False on a failure.
            return bool(self.fs.isdir(self.path)) or self._query_type() == "directory"

    def _query_type(self) -> str | None:
        """Return fsspec's type for the path, such as "file", or None if the path is absent."""
        # Unlike `info`, the `exists` methods of fsspec and pathlib suppress every error.
        info = _call_if_present(self.fs.info, self.path)
        return None if info is None else info["type"]

    def list_children(self) -> list[str]:
        """Return the sorted names in this directory; a file or an absent path has none."""
        if not self.is_directory():
            return []
        with self.translate_errors("list"):
            paths = self.fs.ls(self.path, detail=False)
        # An object store's console represents a directory by an empty object of the same name.
        child_paths = {path.rstrip("/") for path in paths} - {self.path.rstrip("/")}
        return sorted(path.rpartition("/")[2] for path in child_paths)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the file for reading; a local one natively, so that NumPy reads without a copy."""
        with (
            self.translate_errors("read"),
            Path(self.path).open("rb") if self.is_local else self.fs.open(self.path) as stream,
        ):
            yield stream

    def read(self) -> bytes:
        """Return the file's content."""
        with self.translate_errors("read"):
            return self.fs.cat_file(self.path)

    def read_if_present(self) -> bytes | None:
        """Return the file's content, or None if the file does not exist."""
        # To download in parallel, s3fs would first request each object's size.
        options = {"max_concurrency": 1} if "s3" in self.fs.protocol else {}
        with self.translate_errors("read"):
            return _call_if_present(partial(self.fs.cat_file, **options), self.path)

    def require_directory(self, role: str) -> None:
        """Raise `InputError`, with `role` in its message, unless this is a directory.

        An object store has no empty directories, so there only the bucket must exist.
        """
        if self.is_directory():
            return
        if not self.fs.async_impl or self.exists():
            raise InputError(f"{role} {self} is not a directory")
        bucket = self.path.partition("/")[0]
        # A policy may deny access outside a prefix, which also shows that the bucket exists.
        with self.translate_errors("access"), suppress(PermissionError):
            if _call_if_present(self.fs.info, bucket) is None:
                raise InputError(f"{role} {self} is in a bucket that does not exist")

    def require_writable_directory(self) -> None:
        """Raise `InputError` unless a local path's nearest existing ancestor is writable."""
        if self.is_local:
            ancestor = next(filter(os.path.exists, Path(self.path).parents), Path("/"))
            if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
                raise InputError(f"cannot write {self}: {ancestor} is not a writable directory")

    def write(self, content: bytes, *, replace: bool = True) -> bool:
        """Write the file atomically, creating its parent directories.

        Args:
            content: The file's complete content.
            replace: Whether to overwrite an existing file.

        Returns:
            False if `replace` is false and the file already exists; otherwise True. In an object
            store, an existing file with the same content counts as written by this call.
        """
        with self.translate_errors("write"):
            try:
                if self.is_local:
                    _write_to_disk(Path(self.path), content, replace)
                elif not self.fs.async_impl:
                    _write_to_server(self.fs, self.path, content, replace)
                elif replace:  # An object store, where each request is atomic.
                    self.fs.pipe_file(self.path, content)
                else:
                    return _create_object(self.fs, self.path, content)
            except FileExistsError:
                if replace or not self.exists():
                    raise
                return False
        return True

    def rename(self, target: Location) -> None:
        """Rename a local path atomically. This fails if `target` is a non-empty directory."""
        Path(self.path).rename(target.path)

    def remove(self) -> None:
        """Delete the file, or the directory and its contents."""
        with self.translate_errors("remove"):
            if self.is_local:
                self.fs.rm(self.path, recursive=True)
            else:  # A remote `rm` would expand a name such as run[12] as a glob pattern.
                list(self.map_concurrently(self.fs.rm_file, self.fs.find(self.path)))

    def map_concurrently[Item, Output](
        self, request: Callable[[Item], Output], items: Iterable[Item]
    ) -> Iterator[Output]:
        """Yield `request(item)` for each item in order, concurrently on an object store."""
        if not self.fs.async_impl:
            yield from map(request, items)
            return
        pending: deque[Future[Output]] = deque()
        with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
            for item in items:
                pending.append(pool.submit(request, item))
                while pending and (pending[0].done() or len(pending) == MAX_CONCURRENT_REQUESTS):
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)


def is_transport_failure(error: BaseException | None) -> bool:
    """Return whether `error` is a disk or network failure, as opposed to a parse error."""
    if isinstance(error, ConnectionError | TimeoutError | PermissionError | FileNotFoundError):
        return True
    if _get_package(error) in _CLIENT_PACKAGES:
        return True
    # Parsers raise OSError too: without an errno, or with EINVAL on seeking to a corrupt offset.
    return isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)


def get_modification_time(entry: Mapping[str, Any]) -> float | None:
    """Return the POSIX modification time in an entry of an fsspec listing, if it has one."""
    value = entry.get("mtime") or entry.get("LastModified") or entry.get("last_modified")
    if isinstance(value, datetime):
        return value.timestamp()
    return value if isinstance(value, int | float) else None


def is_temporary_name(name: str) -> bool:
    """Return whether `name` is that of a temporary file, which an interrupted write may leave."""
    return name.startswith(".") and name.endswith(".partial")


def create_temporary_name() -> str:
    """Return a unique name for a hidden temporary file or directory."""
    return f".{uuid.uuid4().hex}.partial"


def _get_package(error: BaseException | None) -> str:
    """Return the top-level package that defines the type of `error`."""
    return type(error).__module__.partition(".")[0]


def _unwrap_http_error(error: BaseException) -> BaseException:
    """Return the HTTP failure that fsspec reported as `FileNotFoundError`, or else `error`.

    `HTTPFileSystem.info`, which `open` also calls, raises `FileNotFoundError` from any exception.
    """
    cause = error.__cause__
    if not isinstance(error, FileNotFoundError) or cause is None:
        return error
    is_request_failure = _get_package(cause) == "aiohttp" or isinstance(cause, TimeoutError)
    is_not_found = getattr(cause, "status", None) == HTTPStatus.NOT_FOUND
    return cause if is_request_failure and not is_not_found else error


def _call_if_present[Output](request: Callable[[str], Output], path: str) -> Output | None:
    """Return `request(path)`, or None if `path` does not exist. Other failures propagate."""
    try:
        return request(path)
    except (FileNotFoundError, NotADirectoryError) as error:
        if _unwrap_http_error(error) is not error:
            raise
        return None


def _write_to_disk(path: Path, content: bytes, replace: bool) -> None:
    """Write a local file atomically, through a temporary file in the same directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(create_temporary_name())
    try:
        temporary_path.write_bytes(content)
        if not replace:
            try:
                path.hardlink_to(temporary_path)  # Unlike a rename, this fails if `path` exists.
                return
            except OSError:  # It also fails on exFAT and network mounts that lack hard links.
                if os.path.lexists(path):
                    raise FileExistsError from None
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _create_object(fs: AbstractFileSystem, path: str, content: bytes) -> bool:
    """Create an object unless it exists, and return whether it now holds `content`.

    A failed conditional write is ambiguous. If its reply is lost, the client's retry conflicts with
    the first attempt, and services report a conflict in different ways. Reading the object decides.
    """
    try:
        fs.pipe_file(path, content, mode="create")
    except OSError:
        if (stored_content := _call_if_present(fs.cat_file, path)) is None:
            raise
        return stored_content == content
    return True


def _write_to_server(fs: AbstractFileSystem, path: str, content: bytes, replace: bool) -> None:
    """Write through a temporary file, for protocols such as SFTP whose writes are not atomic."""
    directory = path.rpartition("/")[0]
    fs.makedirs(directory, exist_ok=True)
    temporary_path = f"{directory}/{create_temporary_name()}"
    fs.pipe_file(temporary_path, content)
    if not replace and _call_if_present(fs.info, path) is not None:
        fs.rm_file(temporary_path)
        raise FileExistsError
    fs.mv(temporary_path, path)

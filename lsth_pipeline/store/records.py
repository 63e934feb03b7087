"""Records: Zarr groups that are written once and verified on every read.

Zarr reads a missing chunk as zeros and has no transactions. A record is therefore encoded in
memory, and its `zarr.json`, which lists the checksum of every other file, is written last.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.buffer import default_buffer_prototype
from zarr.storage import MemoryStore

from lsth_pipeline.errors import ChecksumError, InputError, StoreError
from lsth_pipeline.files.location import (
    Location,
    PathOrURL,
    create_temporary_name,
    is_temporary_name,
)
from lsth_pipeline.files.nesting import METADATA_FILE, parse_root_attributes, require_outside_stores

_ARRAY_FILE = re.compile(r"[^/]+/(zarr\.json|c(/0)*)")  # the keys that `encode_arrays` creates
_RECOVERY_ADVICE = ". Restore it from a backup, or create it again"

type Files = dict[str, bytes]  # contents by relative path
type Variable = tuple[tuple[str, ...], np.ndarray]  # dimension names and values, as in xarray
type Variables = Mapping[str, Variable]


class Format(NamedTuple):
    """The kind of a store, such as "prior", and the version of its layout."""

    kind: str
    version: int

    @property
    def attributes(self) -> dict[str, Any]:
        """The attributes that identify this format in a store's metadata."""
        return {"format": f"lsth-{self.kind}", "format_version": self.version}


class Record(NamedTuple):
    """The decoded contents of a record."""

    arrays: dict[str, Any]
    attributes: dict[str, Any]


def compute_checksum(content: bytes) -> str:
    """Return the SHA-256 digest of `content` in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def compute_checksums(files: Files) -> dict[str, str]:
    """Return the checksum of each file, by relative path."""
    return {key: compute_checksum(content) for key, content in files.items()}


def encode_arrays(variables: Variables) -> Files:
    """Encode each variable as a Zarr array of one chunk, uncompressed because floats are random."""
    buffers: dict[str, Any] = {}
    for name, (dimensions, values) in variables.items():
        array = zarr.create_array(
            MemoryStore(buffers),
            name=name,
            shape=values.shape,
            chunks=tuple(max(1, size) for size in values.shape),
            dtype=str if values.dtype.kind == "U" else values.dtype,
            dimension_names=dimensions,
            compressors=None,
            config={"write_empty_chunks": True},
        )
        array[...] = values
    return {key: buffer.to_bytes() for key, buffer in buffers.items() if key != METADATA_FILE}


def decode_arrays(files: Files) -> dict[str, Any]:
    """Decode the Zarr arrays in `files`; the inverse of `encode_arrays`.

    Raises:
        ValueError: An array's chunk is missing, or too short for its shape.
    """
    buffer_type = default_buffer_prototype().buffer
    store = MemoryStore({key: buffer_type.from_bytes(content) for key, content in files.items()})
    suffix = f"/{METADATA_FILE}"
    arrays = {}
    for name in [key.removesuffix(suffix) for key in files if key.endswith(suffix)]:
        array = zarr.open_array(store, path=name, mode="r", zarr_format=3)
        chunk = files.get(f"{name}/c" + "/0" * array.ndim, b"")
        if array.size > len(chunk):
            raise ValueError(f"{name} has {array.size} elements, but a chunk of {len(chunk)} bytes")
        arrays[name] = np.asarray(array[...])
    return arrays


def encode_metadata(attributes: Mapping[str, Any]) -> bytes:
    """Encode a group's `zarr.json`, with the checksum of `attributes` under the key "seal"."""
    # The round trip converts keys to strings, so that they sort as they will when read.
    checksum = _compute_attributes_checksum(json.loads(json.dumps(attributes)))
    group = {"zarr_format": 3, "node_type": "group", "attributes": {**attributes, "seal": checksum}}
    return json.dumps(group).encode()


def _compute_attributes_checksum(attributes: Mapping[str, Any]) -> str:
    return compute_checksum(json.dumps(attributes, sort_keys=True).encode())


def encode_record(variables: Variables, attributes: Mapping[str, Any]) -> Files:
    """Encode the arrays, and a metadata file with `attributes` and the arrays' checksums."""
    files = encode_arrays(variables)
    metadata = encode_metadata({**attributes, "checksums": compute_checksums(files)})
    return files | {METADATA_FILE: metadata}


def write_files(location: Location, files: Files) -> None:
    """Write `files` under `location`. The metadata file is last, and commits the record."""
    array_keys = [key for key in files if key != METADATA_FILE]
    list(location.map_concurrently(lambda key: (location / key).write(files[key]), array_keys))
    (location / METADATA_FILE).write(files[METADATA_FILE])


def build_damage_error(
    location: Location, reason: str, error_type: type[StoreError] = StoreError
) -> StoreError:
    """Return an error that reports `location` as damaged and says how to recover."""
    return error_type(f"{location} is damaged: {reason}{_RECOVERY_ADVICE}")


def strip_advice(error: StoreError) -> str:
    """Return the message of `error` without the recovery advice, for a caller that recovers."""
    return str(error).removesuffix(_RECOVERY_ADVICE)


@contextmanager
def translate_content_errors(location: Location) -> Iterator[None]:
    """Raise `StoreError` for content that has valid checksums but does not match its format."""
    try:
        yield
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise build_damage_error(location, f"its content is malformed ({error!r})") from None


def read_attributes(location: Location, expected_format: Format | None = None) -> dict[str, Any]:
    """Read and verify the attributes of the record at `location`.

    Raises:
        StoreError: The record is missing, unfinished or damaged, or its kind or version differs
            from `expected_format`, if that is specified.
    """
    metadata = (location / METADATA_FILE).read_if_present()
    if metadata is not None:
        return parse_metadata(location, metadata, expected_format)
    if not location.exists():
        raise StoreError(f"{location} does not exist")
    if location.is_local and not location.is_directory():
        raise StoreError(f"{location} is not an lsth store: it is a file, not a directory")
    raise StoreError(f"{location} is not an lsth store, or is damaged: it has no {METADATA_FILE}")


def parse_metadata(
    location: Location, metadata: bytes, expected_format: Format | None = None
) -> dict[str, Any]:
    """Return the verified attributes in `metadata`. Errors are those of `read_attributes`."""
    try:
        attributes = dict(json.loads(metadata).get("attributes", {}))
    except ValueError, TypeError, AttributeError, RecursionError:
        raise build_damage_error(location, f"its {METADATA_FILE} is not valid") from None
    if expected_format is not None:
        _require_format(location, attributes, expected_format)
        if metadata == _encode_placeholder(expected_format):
            raise StoreError(f"{location} is unfinished; rerun the command that created it")
    elif "seal" not in attributes:
        raise StoreError(f"{location} is not an lsth store")
    if attributes.pop("seal", None) != _compute_attributes_checksum(attributes):
        raise build_damage_error(location, f"its {METADATA_FILE} was altered", ChecksumError)
    return attributes


def _require_format(location: Location, attributes: Mapping[str, Any], expected: Format) -> None:
    name, version = str(attributes.get("format")), attributes.get("format_version")
    if name != expected.attributes["format"]:
        kind = name.removeprefix("lsth-") if name.startswith("lsth-") else "third-party Zarr store"
        raise StoreError(f"{location} is not an lsth {expected.kind}: it is a {kind}")
    if version not in range(1, expected.version + 1):
        raise StoreError(
            f"{location} has format version {version}, and this release reads up to version "
            f"{expected.version}; upgrade lsth-pipeline"
        )


def read_files(location: Location, checksums: Mapping[str, str]) -> Files:
    """Read the files under `location` that `checksums` lists.

    Raises:
        StoreError: A file is missing.
        ChecksumError: A file does not match its checksum.
    """
    contents = location.map_concurrently(
        lambda key: _read_verified_file(location, key, checksums[key]), checksums
    )
    return dict(zip(checksums, contents, strict=True))


def _read_verified_file(location: Location, key: str, expected_checksum: str) -> bytes:
    # `key` comes from the store, and must not address a file outside it.
    content = None if ".." in key else (location / key).read_if_present()
    if content is None:
        raise build_damage_error(location, f"{key} is missing")
    if compute_checksum(content) != expected_checksum:
        raise build_damage_error(location, f"{key} was altered or truncated", ChecksumError)
    return content


def read_record(location: Location, expected_format: Format | None = None) -> Record:
    """Read, verify and decode the record at `location`, or raise `StoreError`."""
    attributes = read_attributes(location, expected_format)
    with translate_content_errors(location):
        return Record(decode_arrays(read_files(location, attributes["checksums"])), attributes)


@contextmanager
def open_record(path: PathOrURL, expected_format: Format) -> Iterator[Record]:
    """Yield the record at `path`, and report errors in deserialising it as `StoreError`."""
    location = Location(path)
    with translate_content_errors(location):
        yield read_record(location, expected_format)


def list_stores(directory: Location) -> list[Location]:
    """List the children whose metadata names one of this package's formats, even if damaged."""
    return [
        directory / name
        for name in directory.list_children()
        if not is_temporary_name(name)
        and b'"lsth-' in ((directory / name / METADATA_FILE).read_if_present() or b"")
    ]


def is_vacant(location: Location) -> bool:
    """Return whether `location` is absent, or a directory with only temporary files."""
    return not location.exists() or (
        location.is_directory() and all(map(is_temporary_name, location.list_children()))
    )


def _encode_placeholder(store_format: Format) -> bytes:
    """Encode the metadata that reserves a URL while its record is being written."""
    return encode_metadata(store_format.attributes | {"unfinished": True})


def is_unfinished(location: Location, store_format: Format) -> bool:
    """Return whether an interrupted write left its placeholder at `location`."""
    return (location / METADATA_FILE).read_if_present() == _encode_placeholder(store_format)


def require_writable(path: PathOrURL, store_format: Format, overwrite: bool) -> None:
    """Check that a record of `store_format` may be saved at `path`.

    Only a store of the same kind is overwritten, and only if every file in it is its own, so a
    mistyped path cannot delete other data.

    Raises:
        StoreError: `path` is inside a store, or it exists and may not be replaced.
    """
    location = Location(path)
    target = location.resolve()
    target.require_writable_directory()
    is_new = is_vacant(target)
    require_outside_stores(location, allow_foreign_groups=True)
    if is_new:
        return
    metadata = (target / METADATA_FILE).read_if_present()
    is_reserved = is_unfinished(target, store_format)
    if not (overwrite or is_reserved):
        raise build_exists_error(location)
    attributes = parse_root_attributes(metadata)
    if attributes.get("format") != store_format.attributes["format"]:
        raise StoreError(
            f"{location} is not an lsth {store_format.kind}, so it is never overwritten"
        )
    keys = set(_list_files(target)) - {METADATA_FILE}
    with translate_content_errors(location):
        # An unfinished record does not list its files yet.
        own_keys = filter(_ARRAY_FILE.fullmatch, keys) if is_reserved else attributes["checksums"]
        foreign_keys = sorted(keys.difference(own_keys))
    if foreign_keys:
        raise StoreError(
            f"{location} holds files that are not part of the {store_format.kind}, such as "
            f"{foreign_keys[0]!r}, so it is never overwritten; move them, or choose another path"
        )


def _list_files(location: Location) -> list[str]:
    """Return the relative paths of the files under `location`, except temporary ones."""
    with location.translate_errors("list"):
        paths = location.fs.find(location.path)
    # An object store's console represents a directory by an empty object whose key ends in "/".
    keys = [path.removeprefix(location.path).lstrip("/") for path in paths if path[-1] != "/"]
    return [key for key in keys if key and not is_temporary_name(key.rpartition("/")[2])]


def build_exists_error(location: Location) -> StoreError:
    """Return the error for an output that exists, when `overwrite` is false."""
    return StoreError(
        f"{location} exists; choose another path, or pass --overwrite (overwrite=True in Python)"
    )


def save_record(
    path: PathOrURL,
    store_format: Format,
    variables: Variables,
    attributes: Mapping[str, Any],
    overwrite: bool,
) -> None:
    """Write a standalone record at `path`; on a local file system the write is atomic.

    A symbolic link at `path` is followed, so its target is replaced and the link remains.

    Raises:
        StoreError: `path` is inside a store, or it exists and may not be replaced.
    """
    require_writable(path, store_format, overwrite)
    location = Location(path).resolve()
    files = encode_record(variables, {**store_format.attributes, **attributes})
    if location.is_local:
        _save_atomically(location, files, overwrite)
        return
    # An object store cannot rename, so a placeholder reserves the URL until the last write.
    if not (location / METADATA_FILE).write(_encode_placeholder(store_format), replace=overwrite):
        require_writable(location, store_format, overwrite)
    for name in set(location.list_children()) - {METADATA_FILE}:
        (location / name).remove()
    write_files(location, files)


def _save_atomically(location: Location, files: Files, overwrite: bool) -> None:
    """Write `files` to a temporary directory and rename it; restore any old store on failure."""
    parent = Location(location.path.rpartition("/")[0] or "/")
    staging, backup = parent / create_temporary_name(), parent / create_temporary_name()
    try:
        write_files(staging, files)
        with location.translate_errors("write"):
            if overwrite and location.exists():
                location.rename(backup)
            staging.rename(location)
    except InputError:
        if not (overwrite or is_vacant(location)):
            raise build_exists_error(location) from None  # Another process saved there first.
        raise
    finally:
        if backup.exists() and not location.exists():
            backup.rename(location)
        for temporary in (staging, backup):
            with suppress(InputError):
                temporary.remove()

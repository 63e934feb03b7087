"""Detection of paths that are equal or nested, and of paths inside a Zarr store."""

import json
import posixpath
import re
from collections.abc import Hashable, Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from fsspec.registry import known_implementations

from lsth_pipeline.errors import InputError, StoreError
from lsth_pipeline.files.location import Location, PathOrURL

METADATA_FILE = "zarr.json"
_VERSION_2_METADATA_FILES = ".zarray", ".zgroup"
_CHAIN_SEPARATOR = re.compile(r"::(?![^\[]*\])")  # except in an IPv6 address


class PathIndex:
    """A set of paths and URLs, indexed so that a query does not depend on their number.

    No URL is contacted, so a path from an untrusted store may be added.

    Args:
        paths: The members. Anything but a valid path or URL, such as None or an array, is skipped.
    """

    def __init__(self, paths: Iterable[Any] = ()) -> None:
        self._path_by_id: dict[Hashable, Location] = {}
        self._path_by_ancestor_id: dict[Hashable, Location] = {}
        for path in paths:
            with suppress(InputError):
                self.add(Location(path))

    def add(self, location: Location) -> None:
        """Add `location` to the set."""
        own_id, *ancestor_ids = _list_path_ids(location)
        self._path_by_id[own_id] = location
        self._path_by_ancestor_id |= dict.fromkeys(ancestor_ids, location)

    def find_overlap(self, location: Location) -> tuple[str, Location] | None:
        """Return how `location` overlaps a member, such as "contains", and that member."""
        own_id, *ancestor_ids = _list_path_ids(location)
        if own_id in self._path_by_id:
            return "is the same path as", self._path_by_id[own_id]
        if own_id in self._path_by_ancestor_id:
            return "contains", self._path_by_ancestor_id[own_id]
        for ancestor_id in ancestor_ids:
            if ancestor_id in self._path_by_id:
                return "is inside", self._path_by_id[ancestor_id]
        return None

    def require_disjoint(self, output: PathOrURL) -> None:
        """Raise `InputError` if `output` is, contains or is inside one of these input paths."""
        location = Location(output)
        if overlap := self.find_overlap(location):
            relation, source = overlap
            raise InputError(
                f"the output {location} {relation} the input {source}; choose another path"
            )


def _list_path_ids(location: Location) -> list[Hashable]:
    """Return ids of `location` and of its ancestors, which are equal for any two spellings."""
    if not location.is_local:
        # The last link of a chain such as zip://Y.npy::s3://bucket/data.zip holds the data.
        last_link = _CHAIN_SEPARATOR.split(str(location))[-1]
        protocol, separator, address = last_link.rpartition("://")
        if separator and protocol not in ("file", "local"):
            file_system = known_implementations.get(protocol, {}).get("class", protocol)
            path = PurePosixPath(posixpath.normpath(f"/{address.lstrip('/')}"))
            return [(file_system, ancestor) for ancestor in (path, *path.parents)]
        location = Location(address)
    local_path = Path(location.resolve().path)
    return list(map(_get_file_id, (local_path, *local_path.parents)))


def _get_file_id(path: Path) -> Hashable:
    """Return the inode of `path`, which ignores letter case and bind mounts, or else `path`."""
    with suppress(OSError):
        if (status := path.stat()).st_ino:
            return status.st_dev, status.st_ino
    return path


def parse_root_attributes(metadata: bytes | None) -> dict[str, Any]:
    """Return the unverified attributes of the node that `metadata` describes; empty if invalid.

    Consolidated metadata also holds the attributes of the node's children, which are excluded.
    """
    try:
        return dict(json.loads(metadata or b"")["attributes"])
    except ValueError, TypeError, KeyError, RecursionError:
        return {}


def has_lsth_format(metadata: bytes | None) -> bool:
    """Return whether `metadata` is that of the root of one of this package's stores."""
    return str(parse_root_attributes(metadata).get("format")).startswith("lsth-")


def require_outside_stores(location: Location, *, allow_foreign_groups: bool) -> None:
    """Raise `StoreError` if an ancestor of `location` is a Zarr store.

    Args:
        location: The path to be written.
        allow_foreign_groups: Whether the ancestor may be a Zarr group of another program. A store
            is a valid child of such a group, but a plain file is not.
    """
    resolved = location.resolve()
    names = METADATA_FILE, *_VERSION_2_METADATA_FILES[: 1 if allow_foreign_groups else None]
    for ancestor in PurePosixPath(resolved.path).parents:
        for name in names if ancestor.name else ():
            metadata = _read_if_accessible(resolved, str(ancestor / name))
            if metadata is not None and not (allow_foreign_groups and _is_foreign_group(metadata)):
                raise StoreError(
                    f"{location} is inside the Zarr store {ancestor.name}; choose a path outside it"
                )


def _is_foreign_group(metadata: bytes) -> bool:
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        return json.loads(metadata)["node_type"] == "group" and not has_lsth_format(metadata)
    return False


def _read_if_accessible(location: Location, path: str) -> bytes | None:
    """Read `path` on the file system of `location`, whose credentials may cover only a prefix."""
    with suppress(InputError), location.translate_errors("read"):
        return location.fs.cat_file(path)
    return None

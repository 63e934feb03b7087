"""Lists, measures and deletes stores while other processes use their directory."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from lsth_pipeline.files.location import (
    Location,
    create_temporary_name,
    get_modification_time,
    is_temporary_name,
)
from lsth_pipeline.files.nesting import METADATA_FILE, parse_root_attributes
from lsth_pipeline.store.records import Format


class StorageSize(NamedTuple):
    """The total size of a file or a directory, and the time since any part of it was modified."""

    byte_count: int
    age_seconds: float


def iterate_stores(
    directory: Location, store_format: Format
) -> Iterator[tuple[Location, dict[str, Any]]]:
    """Yield each store of `store_format` in `directory`, with its unverified attributes."""

    def read_root(name: str) -> tuple[Location, dict[str, Any]]:
        metadata = (directory / name / METADATA_FILE).read_if_present()
        return directory / name, parse_root_attributes(metadata)

    names = [
        name
        for name in directory.list_children()
        if not (is_temporary_name(name) or name.endswith(".json"))
    ]
    for store, attributes in directory.map_concurrently(read_root, names):
        if attributes.get("format") == store_format.attributes["format"]:
            yield store, attributes


def measure_storage(location: Location) -> StorageSize:
    """Return the size and the age of `location`. An unknown age is 0."""
    with location.translate_errors("list"):
        entries = location.fs.find(location.path, withdirs=location.is_local, detail=True).values()
    byte_count = sum(entry["size"] for entry in entries if entry["type"] == "file")
    now = time.time()
    newest_time = max(filter(None, map(get_modification_time, entries)), default=now)
    return StorageSize(byte_count, max(0.0, now - newest_time))


def delete_store(location: Location) -> None:
    """Delete a store or a file, so that an interruption leaves nothing unrecognisable.

    A local store is first renamed as a temporary file. A remote one loses its metadata last.
    """
    if location.is_local:
        temporary = location.with_name(create_temporary_name())
        with location.translate_errors("remove"):
            location.rename(temporary)
        temporary.remove()
        return
    for name in set(location.list_children()) - {METADATA_FILE}:
        (location / name).remove()
    location.remove()

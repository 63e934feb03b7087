"""Tracking of an inbox: which files are new, and the recording of their outcomes.

Besides the records (see `inbox_records`), the results directory holds two kinds of cached state:

    .seen-*.json         each file's key, which avoids hashing it again
    .postponed-*.json    the error of each file that the last run postponed

A result is saved under a unique name, and its record is then created exclusively. A killed run
therefore leaves no record, and only one of two concurrent runs keeps its result.
"""

import hashlib
import json
import re
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self

from lsth_pipeline.api.components import MatrixPCAResult, PCAResult
from lsth_pipeline.api.inbox_records import (
    InboxRecord,
    format_stem,
    list_record_names,
    read_json_object,
)
from lsth_pipeline.api.objects import Result
from lsth_pipeline.errors import InputError
from lsth_pipeline.files.location import Location, PathOrURL

KEY_CACHE_PREFIX = ".seen-"
POSTPONED_PREFIX = ".postponed-"
_TEMPORARY_NAME = re.compile(r"^[.~]|(\.(part|partial|filepart|crdownload|tmp)|~)$", re.IGNORECASE)
_ZARR_METADATA_FILES = {"zarr.json", ".zarray", ".zgroup"}
# The metadata fields that change when a file is written; each file system provides a subset.
_VERSION_FIELDS = "size", "mtime", "ino", "LastModified", "last_modified", "modify", "ETag", "etag"


@dataclass(frozen=True)
class InboxFile:
    """A file's state at the time the inbox was listed.

    Attributes:
        name: The file's path within the inbox.
        listing_id: A hash of the file's name and of its metadata in the directory listing.
        version: The file's metadata when queried individually, which can be more precise.
        age_seconds: The time since the file was last modified.
    """

    name: str
    location: Location
    listing_id: str
    version: str
    age_seconds: float

    @classmethod
    def fetch(cls, directory: Location, name: str, listing_id: str) -> Self:
        """Query the state of the file `name` in `directory`, or raise `InputError`."""
        location = directory / name
        return cls(name, location, listing_id, _fetch_version(location), _fetch_age(location))

    def is_unchanged(self) -> bool:
        """Return whether the file still exists and has the same version."""
        with suppress(InputError):
            return _fetch_version(self.location) == self.version
        return False


@dataclass
class InboxListing:
    """The contents of an inbox and of its subdirectories, by path within the inbox.

    Attributes:
        listing_ids: The listing id of each file to solve.
        skipped: The reason that each other entry is not solved.
    """

    listing_ids: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)


def list_inbox(directory: Location, excluded: Iterable[PathOrURL]) -> InboxListing:
    """List the inbox `directory` recursively, except the directories in `excluded`.

    Raises:
        InputError: If `directory` does not exist or cannot be listed.
    """
    directory.require_directory("the inbox")
    listing = InboxListing()
    # Symbolic links can form cycles.
    visited = {_normalize_url(Location(path)) for path in (directory, *excluded)}

    def add_entries(prefix: str, entries: Mapping[str, Mapping[str, Any]]) -> None:
        for base_name, entry in sorted(entries.items()):
            name = prefix + base_name
            if _TEMPORARY_NAME.search(base_name):
                listing.skipped[name] = "the name is that of a hidden or temporary file"
            elif entry["type"] == "directory":
                add_subdirectory(name)
            elif entry["type"] == "file":
                listing.listing_ids[name] = _hash_strings(name, _format_version(entry))
            else:
                listing.skipped[name] = "it is a broken link or a special file"

    def add_subdirectory(name: str) -> None:
        if (url := _normalize_url(directory / name)) in visited:
            return
        visited.add(url)
        try:
            entries = dict(_iterate_entries(directory / name))
        except InputError as error:  # For example, a volume's lost+found belongs to root.
            listing.skipped[name] = str(error)
            return
        if name.endswith(".zarr") or entries.keys() & _ZARR_METADATA_FILES:
            listing.skipped[name] = "it is a Zarr store"
        else:
            add_entries(f"{name}/", entries)

    add_entries("", dict(_iterate_entries(directory)) if directory.is_directory() else {})
    return listing


class Inbox:
    """An inbox directory, with the records in its results directory.

    Args:
        directory: The path or URL of the inbox.
        results: The path or URL of the results directory.
        key_settings: The settings that determine a result.

    Attributes:
        records: The location of the record for each key.
    """

    def __init__(
        self, directory: PathOrURL, results: PathOrURL, key_settings: Mapping[str, Any]
    ) -> None:
        self.directory = Location(directory).absolute()
        self.results = Location(results).absolute()
        if _normalize_url(self.directory) == _normalize_url(self.results):
            raise InputError(
                f"`inbox` and `results` must be different directories; both are {self.directory}"
            )
        self._settings_json = json.dumps(key_settings, sort_keys=True)
        cache_id = _hash_strings(str(self.directory), self._settings_json)
        self._key_cache_file = self.results / f"{KEY_CACHE_PREFIX}{cache_id}.json"
        # Both map a listing id to a key: as last saved, and for the files present now.
        self._cached_keys = read_json_object(self._key_cache_file)
        self._current_keys: dict[str, str] = {}
        self.records: dict[str, Location] = {}
        self._record_names_by_stem = defaultdict(list)
        for match in list_record_names(self.results):
            self.records[match["key"]] = self.results / match[0]
            self._record_names_by_stem[match["stem"]].append(match[0])

    def list_new_files(self, excluded: Iterable[PathOrURL] = ()) -> list[InboxFile]:
        """Return the files that are not known to have a record, outside `excluded`, by name."""
        files = []
        listing = list_inbox(self.directory, [self.results, *excluded])
        for name, listing_id in listing.listing_ids.items():
            if (key := str(self._cached_keys.get(listing_id))) in self.records:
                self._current_keys[listing_id] = key
                continue
            with suppress(InputError):  # The file was removed after the listing.
                files.append(InboxFile.fetch(self.directory, name, listing_id))
        return files

    def assign_key(self, file: InboxFile, digest: str) -> str:
        """Compute, cache and return the key of `file`, whose content has the hash `digest`."""
        key = _hash_strings(digest, self._settings_json)
        self._current_keys[file.listing_id] = key
        return key

    def find_unused_key(self, digest: str) -> str:
        """Return a key for solving the content `digest` again, even with unchanged settings."""
        key = _hash_strings(digest, self._settings_json)
        while key in self.records:
            key = _hash_strings(key)
        return key

    def find_replaced_records(
        self, file: InboxFile, digest: str, result: Result | MatrixPCAResult | PCAResult | None
    ) -> list[InboxRecord]:
        """Return the records that a new solve of `file`, with other settings, supersedes.

        They have the same content. The result of another problem is not superseded, since a second
        deployment may share this results directory.
        """

        def is_replaced(record: InboxRecord) -> bool:
            stored = record.result_attributes
            if result is None or not stored:
                return record.digest == digest
            is_same_content = record.digest == digest or (
                record.digest is None and stored["matrix_id"] == result.matrix_id
            )
            # Only PCA has results without an ensemble's prior.
            stored_prior = stored.get("prior")
            stored_name = stored_prior["spec"]["problem"]["name"] if stored_prior else "pca"
            problem_name = (
                result.prior.spec.problem["name"] if isinstance(result, Result) else "pca"
            )
            return is_same_content and stored_name == problem_name

        names = self._record_names_by_stem.get(format_stem(file.name), [])
        return list(filter(is_replaced, (InboxRecord.read(self.results, name) for name in names)))

    def write_record(
        self,
        file: InboxFile,
        key: str,
        fields: Mapping[str, Any],
        result: Result | MatrixPCAResult | PCAResult | None,
        superseded: Sequence[InboxRecord],
    ) -> Location | None:
        """Save `result`, if there is one, and create the record of `key` from `fields`.

        Returns:
            The location of the result, or of the record if there is no result. None if a concurrent
            run created the record first.
        """
        stem = f"{format_stem(file.name)}-{key}"
        record = self.results / f"{stem}.json"
        store = None
        if result is not None:
            store = self.results / f"{stem}-{secrets.token_hex(2)}.zarr"
            result.save(store)
        # The newest record is the current one, even if this machine's clock is behind another's.
        later_times = [old.time + timedelta.resolution for old in superseded if old.digest]
        content = {
            **fields,
            "name": file.name,
            "time": max([datetime.now(UTC), *later_times]).isoformat(),
            "saved": store and store.name,
            "supersedes": [old.name for old in superseded],
        }
        was_created = record.write(json.dumps(content, indent=1).encode(), replace=False)
        self.records[key] = record
        if was_created:
            return store or record
        if store:
            store.remove()
        return None

    def save_key_cache(self) -> None:
        """Write the key cache if it has changed."""
        if self._current_keys != self._cached_keys:
            self._key_cache_file.write(json.dumps(self._current_keys).encode())
            self._cached_keys = dict(self._current_keys)

    def save_postponed(self, error_by_listing_id: Mapping[str, str]) -> None:
        """Replace the errors of the postponed files, which `lsth status` shows."""
        file = self.results / f"{POSTPONED_PREFIX}{_hash_strings(str(self.directory))}.json"
        if read_json_object(file) != error_by_listing_id:
            file.write(json.dumps(error_by_listing_id).encode())


def _iterate_entries(directory: Location) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield the name and the metadata of each child; for a symbolic link, that of its target."""
    with directory.translate_errors("list"):
        entries = directory.fs.ls(directory.path, detail=True)
    for entry in entries:
        path = entry["name"].rstrip("/")
        if path == directory.path.rstrip("/"):  # An object store's marker of the directory.
            continue
        if directory.is_local and entry["islink"]:
            with suppress(OSError):
                entry = directory.fs.info(str(Path(path).resolve()))
        yield path.rpartition("/")[2], entry


def _normalize_url(location: Location) -> str:
    return str(location.resolve()).rstrip("/")


def _hash_strings(*strings: str) -> str:
    return hashlib.sha256(json.dumps(strings).encode()).hexdigest()[:16]


def _format_version(metadata: Mapping[str, Any]) -> str:
    return str([metadata.get(field) for field in _VERSION_FIELDS])


def _fetch_version(file: Location) -> str:
    with file.translate_errors("reach"):
        return _format_version(file.fs.info(file.path))


def _fetch_age(file: Location) -> float:
    """Return the seconds since `file` was modified, or infinity if its file system has no mtime."""
    with file.translate_errors("reach"):
        try:
            # A timestamp in the future is due to clock skew, and must not delay a file for ever.
            return abs(time.time() - file.fs.modified(file.path).timestamp())
        except NotImplementedError:
            return float("inf")

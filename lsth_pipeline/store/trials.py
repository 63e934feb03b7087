"""A store of independent trials, one checksummed file each, from which a grid resumes."""

import json
import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from lsth_pipeline.errors import MismatchError, StoreError
from lsth_pipeline.files.location import Location, PathOrURL
from lsth_pipeline.files.nesting import require_outside_stores
from lsth_pipeline.identity import is_compatible
from lsth_pipeline.prior.spec import normalize_json
from lsth_pipeline.store import records
from lsth_pipeline.store.records import METADATA_FILE, Format

# The format of a store that holds only the trials of an unfinished job.
CHECKPOINT = Format("checkpoint", 1)
_TRIAL_FILE = re.compile(r"[0-9a-f]{24}\.json")
log = logging.getLogger(__name__)


class TrialRecord(NamedTuple):
    """The parameters that identify a trial within its store, and its outputs. Both are JSON."""

    key: dict[str, Any]
    outputs: dict[str, Any]


def compute_trial_id(key: Mapping[str, Any]) -> str:
    """Return the hash of `key` that names its file."""
    return records.compute_checksum(json.dumps(key, sort_keys=True).encode())[:24]


@dataclass(frozen=True)
class TrialStore:
    """A Zarr group, with the `settings` that all its trials share."""

    location: Location
    settings: dict[str, Any]

    @classmethod
    def open(cls, path: PathOrURL, store_format: Format) -> Self:
        """Open an existing store, or raise `StoreError`."""
        location = Location(path)
        return cls(location, records.read_attributes(location, store_format)["settings"])

    @classmethod
    def open_or_create(
        cls, path: PathOrURL, store_format: Format, settings: dict[str, Any]
    ) -> Self:
        """Open the store at `path`, which is created if `path` is vacant.

        Raises:
            StoreError: `path` is inside a store, or holds other data.
            MismatchError: The store has other `settings`. The message names each difference.
        """
        location = Location(path)
        if records.is_vacant(target := location.resolve()):
            target.require_writable_directory()
            require_outside_stores(location, allow_foreign_groups=True)
            metadata = records.encode_metadata(store_format.attributes | {"settings": settings})
            (target / METADATA_FILE).write(metadata, replace=False)
        store = cls.open(location, store_format)
        differences = [
            f"{name} is {stored} there and {value} here"
            for name, value in normalize_json(settings).items()
            if (stored := store.settings.get(name)) != value
            and not (isinstance(stored, dict) and is_compatible(value, stored))
        ]
        if differences:
            raise MismatchError(
                f"{location} holds trials with other settings: {'; '.join(differences)}. "
                "Pass the same values, or use another store"
            )
        if not (marker := location / "trials" / METADATA_FILE).exists():
            marker.write(records.encode_metadata({}))  # Zarr warns of a directory that is no node.
        return store

    def write(self, record: TrialRecord) -> None:
        """Store one trial atomically."""
        content = records.encode_metadata({"key": record.key, "outputs": record.outputs})
        (self.location / "trials" / f"{compute_trial_id(record.key)}.json").write(content)

    def read_all(self) -> Iterator[TrialRecord]:
        """Yield every intact trial. A damaged one is logged and omitted, so it is run again."""
        directory = self.location / "trials"
        names = filter(_TRIAL_FILE.fullmatch, directory.list_children())
        return filter(None, directory.map_concurrently(_read_trial, [directory / n for n in names]))


def _read_trial(file: Location) -> TrialRecord | None:
    try:
        attributes = records.parse_metadata(file, file.read())
    except StoreError:
        log.warning("Ignoring the damaged trial %s", file)
        return None
    return TrialRecord(attributes["key"], attributes["outputs"])

"""The records in an inbox's results directory. Each holds the outcome of one solve.

    NAME-KEY.json         the record: a status or an error, and the records that it supersedes
    NAME-KEY-XXXX.zarr    the result that the record refers to

KEY is a hash of the file's bytes and of the settings. A record is never modified. Those of version
0.1.0 lack the fields `name`, `digest`, `time`, `epsilon`, `settings` and `supersedes`.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Self

from lsth_pipeline.errors import InputError, StoreError
from lsth_pipeline.files.location import Location
from lsth_pipeline.store.records import read_attributes
from lsth_pipeline.store.results import RESULT

RECORD_NAME = re.compile(r"(?P<stem>[^.].*)-(?P<key>[0-9a-f]{16})\.json")
RESULT_NAME = re.compile(r"[^./][^/]*-(?P<key>[0-9a-f]{16})-[0-9a-f]{4}\.zarr")
MAX_STEM_LENGTH = 50  # At four bytes per character, a name still fits in 255 bytes.


def format_stem(file_name: str) -> str:
    """Return the NAME of the records of the inbox file `file_name`."""
    return re.sub(r"[^\w.-]", "_", file_name)[:MAX_STEM_LENGTH]


def list_record_names(results: Location) -> list[re.Match[str]]:
    """Return the match of `RECORD_NAME` for each record in the directory `results`."""
    return list(filter(None, map(RECORD_NAME.fullmatch, results.list_children())))


@dataclass(frozen=True)
class InboxRecord:
    """A record.

    Attributes:
        results: The directory of the record.
        name: The record's file name.
        fields: Its content. An unreadable record has the status "damaged", and an `error`.
    """

    results: Location
    name: str
    fields: dict[str, Any]

    @classmethod
    def read(cls, results: Location, name: str) -> Self:
        """Read the record `name` in the directory `results`."""
        match _parse_json((results / name).read_if_present()):
            case {"file": str(), "status": str()} as fields if _has_valid_fields(fields):
                return cls(results, name, fields)
        error = f"{name} is not a valid record; delete it to have its file solved again"
        return cls(
            results, name, {"file": name.rpartition("-")[0], "status": "damaged", "error": error}
        )

    @property
    def key(self) -> str:
        return self.name.removesuffix(".json").rpartition("-")[2]

    @property
    def file_name(self) -> str:
        """The solved file's path within the inbox."""
        return self.fields.get("name") or self.fields["file"].rpartition("/")[2]

    @property
    def digest(self) -> str | None:
        """The hash of the solved file's content."""
        return self.fields.get("digest")

    @property
    def superseded_names(self) -> list[str]:
        """The names of the earlier records of the same content that this one replaces."""
        return self.fields.get("supersedes", [])

    @property
    def result(self) -> Location | None:
        """The location of the result; None if the solve failed."""
        return self.results / self.fields["saved"] if self.fields.get("saved") else None

    @cached_property
    def time(self) -> datetime:
        """The time at which the record was written."""
        if "time" in self.fields:
            return datetime.fromisoformat(self.fields["time"])
        location = self.results / self.name
        with suppress(InputError), location.translate_errors("access"):
            return location.fs.modified(location.path).astimezone(UTC)
        return datetime.fromtimestamp(0, UTC)

    @property
    def sort_key(self) -> tuple[bool, datetime, str]:
        """A chronological key. A copy resets a modification time, so undated records come first."""
        return "time" in self.fields, self.time, self.name

    @cached_property
    def result_attributes(self) -> dict[str, Any]:
        """The attributes of the result's store; empty if it is missing or damaged."""
        with suppress(StoreError):
            if self.result is not None:
                return read_attributes(self.result, RESULT)
        return {}


def read_records(results: Location) -> list[InboxRecord]:
    """Return every record in the directory `results`, oldest first."""
    names = [match[0] for match in list_record_names(results)]
    records = results.map_concurrently(lambda name: InboxRecord.read(results, name), names)
    return sorted(records, key=lambda record: record.sort_key)


def read_json_object(file: Location) -> dict[str, Any]:
    """Return the object in a file of cached state; empty if the file is absent or invalid."""
    content = _parse_json(file.read_if_present())
    return content if isinstance(content, dict) else {}


def _parse_json(content: bytes | None) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(content or b"")
    return None


def _has_valid_fields(fields: dict[str, Any]) -> bool:
    """Return whether the fields that are used as paths, keys or times have the expected form."""
    with suppress(ValueError, TypeError):
        texts = fields.get("name", ""), fields.get("digest", ""), *fields.get("supersedes", ())
        return bool(
            all(isinstance(text, str) for text in texts)
            and isinstance(fields.get("settings", {}), dict)
            and (fields.get("saved") is None or RESULT_NAME.fullmatch(fields["saved"]))
            and ("time" not in fields or datetime.fromisoformat(fields["time"]).tzinfo)
        )
    return False

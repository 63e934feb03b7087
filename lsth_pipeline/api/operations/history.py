"""Matches the files of a service's inboxes with their records."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from lsth_pipeline.api.file_tasks import hash_file
from lsth_pipeline.api.inbox import KEY_CACHE_PREFIX, POSTPONED_PREFIX, list_inbox
from lsth_pipeline.api.inbox_records import InboxRecord, read_json_object, read_records
from lsth_pipeline.api.operations.layout import InboxDeployment, ServiceLayout
from lsth_pipeline.api.reloading import load_observed_matrix
from lsth_pipeline.errors import InputError, TransportError
from lsth_pipeline.files.location import Location
from lsth_pipeline.program.definition import compute_matrix_id


@dataclass
class FileHistory:
    """A file, with its records.

    Attributes:
        name: The file's path within the inbox.
        listing_id: The file's listing id; None if it is no longer in the inbox.
        records: The records of its content, oldest first. The last is the current one.
        earlier_records: The records of other contents that had this name.
        duplicate_of: The name of the inbox file under which this content was solved, if another.
        postponed_error: The reason that the last run postponed the file.
    """

    deployment: InboxDeployment
    name: str
    listing_id: str | None
    records: Sequence[InboxRecord] = ()
    earlier_records: list[InboxRecord] = field(default_factory=list)
    duplicate_of: str | None = None
    postponed_error: str | None = None

    @property
    def location(self) -> Location:
        return self.deployment.inbox / self.name

    @property
    def status(self) -> str:
        if self.duplicate_of:
            return "duplicate"
        if not self.records:
            return "postponed" if self.postponed_error else "waiting"
        current = self.records[-1]
        is_result_lost = current.result is not None and not current.result_attributes
        return "damaged" if is_result_lost else current.fields["status"]


def collect_histories(layout: ServiceLayout) -> tuple[list[FileHistory], dict[str, str]]:
    """Return the history of each file, and by location the reason that an entry is skipped."""
    histories, skipped = [], {}
    output_directories = [*layout.results_directories, *layout.prior_directories]
    for results in layout.results_directories:
        deployments = {
            deployment.inbox.url: deployment
            for deployment in layout.deployments
            if deployment.results.url == results.url
        }
        files = []
        for deployment in deployments.values():
            if deployment.inbox.exists():
                listing = list_inbox(deployment.inbox, output_directories)
                files += [FileHistory(deployment, *item) for item in listing.listing_ids.items()]
                for name, reason in listing.skipped.items():
                    skipped[str(deployment.inbox / name)] = reason
        histories += _attach_records(files, next(iter(deployments.values())))
    return histories, skipped


def group_by_content(records: Sequence[InboxRecord]) -> list[list[InboxRecord]]:
    """Partition `records`, which are oldest first, by the content that they solved."""
    # A record of version 0.1.0 has no digest, and takes that of a record that supersedes it.
    inherited_digests = {name: new.digest for new in records for name in new.superseded_names}
    groups = defaultdict(list)
    for record in records:
        groups[record.digest or inherited_digests.get(record.name) or record.key].append(record)
    return list(groups.values())


class _RecordIndex:
    """Finds the records of a file's content."""

    def __init__(self, results: Location) -> None:
        self.groups = group_by_content(read_records(results))
        self._by_digest = {group[-1].digest: group for group in self.groups}
        self.by_name = defaultdict(list)
        for group in self.groups:
            self.by_name[group[-1].file_name].append(group)
        by_key = {record.key: group for group in self.groups for record in group}
        self.by_listing_id: dict[str | None, list[InboxRecord]] = {}
        for listing_id, key in _iterate_cached_state(results, KEY_CACHE_PREFIX):
            # Each change of settings starts another cache, so a file can have several keys.
            candidates = self.by_listing_id.get(listing_id), by_key.get(str(key))
            self.by_listing_id[listing_id] = max(
                filter(None, candidates), key=lambda group: group[-1].sort_key, default=[]
            )

    def find_records(self, file: FileHistory, is_cache_valid: bool) -> list[InboxRecord]:
        """Return the records of the content of `file`, reading it only if no cache can decide."""
        if cached_records := self.by_listing_id.get(file.listing_id):
            return cached_records
        same_name_groups = self.by_name.get(file.name, [])
        if not (same_name_groups or (self.groups and not is_cache_valid)):
            return []
        with suppress(TransportError):
            digest = hash_file(file.location)
            # A record of version 0.1.0 has no digest, and takes that of the file that it solved.
            for group in same_name_groups[::-1]:
                if digest not in self._by_digest and _is_record_of(group[-1], file.location):
                    self._by_digest[digest] = group
            return self._by_digest.get(digest, [])
        return []


def _attach_records(files: list[FileHistory], deployment: InboxDeployment) -> list[FileHistory]:
    """Give `files` their records, and add a history for each solved file that has been removed."""
    index = _RecordIndex(deployment.results)
    postponed_errors = dict(_iterate_cached_state(deployment.results, POSTPONED_PREFIX))
    # Copying the service directory changes every listing id.
    is_cache_valid = any(file.listing_id in index.by_listing_id for file in files)
    files_by_record = defaultdict(list)
    # A file with a record of its own name comes before its duplicates.
    for file in sorted(files, key=lambda file: file.name not in index.by_name):
        file.records = index.find_records(file, is_cache_valid)
        file.postponed_error = postponed_errors.get(str(file.listing_id))
        if file.records:
            files_by_record[file.records[-1].name].append(file)
    for copies in files_by_record.values():
        original = min(copies, key=lambda file: file.name != file.records[0].file_name)
        for file in copies:
            file.duplicate_of = None if file is original else original.name
    file_by_name = {file.name: file for file in files}
    removed_files = []
    for group in sorted(index.groups, key=lambda group: group[-1].sort_key, reverse=True):
        if group[-1].name in files_by_record:
            continue
        if (name := group[-1].file_name) in file_by_name:
            file_by_name[name].earlier_records[:0] = group
        else:
            file_by_name[name] = FileHistory(deployment, name, None, group)
            removed_files.append(file_by_name[name])
    return sorted(files + removed_files, key=lambda file: file.name)


def _is_record_of(record: InboxRecord, file: Location) -> bool:
    """Return whether `record`, which has the name of `file` and no digest, is of its content."""
    if record.digest is not None:
        return False
    with suppress(InputError), file.translate_errors("read"):
        if matrix_id := record.result_attributes.get("matrix_id"):
            return compute_matrix_id(load_observed_matrix(file).values) == matrix_id
        return file.fs.modified(file.path).timestamp() <= record.time.timestamp()
    return False


def _iterate_cached_state(results: Location, prefix: str) -> Iterator[tuple[str, Any]]:
    """Yield the items of each file in `results` whose name starts with `prefix`."""
    for name in results.list_children():
        if name.startswith(prefix):
            yield from read_json_object(results / name).items()

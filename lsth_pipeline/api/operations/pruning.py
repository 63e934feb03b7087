"""Finds and deletes what a service no longer needs. Inputs and records are never deleted.

A superseded record must stay, or the service would solve its file again with the old settings.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any

from lsth_pipeline.api.inbox_records import RESULT_NAME, read_records
from lsth_pipeline.api.objects import open_result
from lsth_pipeline.api.operations.history import collect_histories, group_by_content
from lsth_pipeline.api.operations.layout import ServiceLayout
from lsth_pipeline.errors import InputError, StoreError
from lsth_pipeline.files.location import Location, is_temporary_name
from lsth_pipeline.files.nesting import PathIndex
from lsth_pipeline.prior.spec import Spec
from lsth_pipeline.store.directories import delete_store, iterate_stores, measure_storage
from lsth_pipeline.store.priors import PRIOR
from lsth_pipeline.store.records import translate_content_errors
from lsth_pipeline.store.results import RESULT


@dataclass(frozen=True)
class _Candidate:
    """An item to delete, unless `kept_because` is set or it may still be being written."""

    location: Location
    kind: str
    is_immutable: bool = False
    kept_because: str | None = None


def prune_service(layout: ServiceLayout, *, delete: bool, min_age_minutes: float) -> dict[str, Any]:
    """List unused priors, superseded and unrecorded results, and temporary files.

    Args:
        layout: The service's directories.
        delete: Whether to delete the listed items.
        min_age_minutes: An item that was modified more recently is kept, since a run may be
            writing it. This does not apply to superseded results.

    Returns:
        The object that `lsth prune --json` prints.

    Raises:
        InputError: If `min_age_minutes` is negative, or a directory cannot be read or modified.
    """
    if not 0 <= min_age_minutes < inf:
        raise InputError(f"min_age_minutes must be at least 0, not {min_age_minutes}")
    histories, _ = collect_histories(layout)
    inputs = PathIndex(file.location for file in histories if file.listing_id)
    results = [
        candidate
        for directory in layout.results_directories
        for candidate in _find_obsolete_results(directory)
    ]
    items: list[dict[str, Any]] = []

    def add_item(candidate: _Candidate) -> None:
        location = candidate.location
        if inputs.find_overlap(location) or (
            location.is_local and Path(location.path).is_symlink()
        ):
            return
        size, kept_because = measure_storage(location), candidate.kept_because
        if not candidate.is_immutable and size.age_seconds < 60 * min_age_minutes:
            kept_because = f"modified in the last {min_age_minutes:g} minutes"
        if delete and not kept_because:
            delete_store(location)
        items.append(
            {
                "path": str(location),
                "kind": candidate.kind,
                "bytes": size.byte_count,
                "kept_because": kept_because,
            }
        )

    for candidate in (*_find_temporary_files(layout), *results):
        add_item(candidate)
    obsolete_paths = {item["path"] for item in items if not item["kept_because"]}
    has_pending_files = any(not file.records for file in histories)
    for store in list(_find_unused_priors(layout, obsolete_paths)):
        kept_because = "a waiting file may need it" if has_pending_files else None
        add_item(_Candidate(store, "unused prior", kept_because=kept_because))
    byte_count = sum(item["bytes"] for item in items if not item["kept_because"])
    return {"items": items, "bytes": byte_count, "deleted": delete}


def _find_obsolete_results(directory: Location) -> Iterator[_Candidate]:
    """Yield the results that an intact result supersedes, and those that a killed run left."""
    # The stores are listed first, so that one which is saved meanwhile is not a candidate.
    store_matches = list(filter(None, map(RESULT_NAME.fullmatch, directory.list_children())))
    records = read_records(directory)
    for *earlier_records, current in group_by_content(records):
        superseded_stores = [
            record.result
            for record in earlier_records
            if record.name in current.superseded_names and record.result and record.result.exists()
        ]
        if superseded_stores and _is_intact(current.result):
            for store in superseded_stores:
                yield _Candidate(store, "superseded result", is_immutable=True)
    recorded_names = {record.fields.get("saved") for record in records}
    result_by_key = {record.key: record.result for record in records}
    for match in store_matches:
        # The only intact result of a key is kept, even if its record was deleted.
        store = directory / match[0]
        if match[0] not in recorded_names and (
            _is_intact(result_by_key.get(match["key"])) or not _is_intact(store)
        ):
            yield _Candidate(store, "unrecorded result")


def _is_intact(result: Location | None) -> bool:
    try:
        return result is not None and open_result(result) is not None
    except StoreError:
        return False


def _find_temporary_files(layout: ServiceLayout) -> Iterator[_Candidate]:
    """Yield the temporary files in the results directories, and at any depth among the priors."""
    directories = {
        item.url: item for item in (*layout.results_directories, *layout.prior_directories)
    }
    for deployment in layout.deployments:  # An inbox's partial uploads have similar names.
        directories.pop(deployment.inbox.url, None)
    for directory in directories.values():
        for name in filter(is_temporary_name, directory.list_children()):
            yield _Candidate(directory / name, "temporary file")
    for directory in layout.prior_directories:
        # Only local writes use temporary files.
        for store, _ in iterate_stores(directory, PRIOR) if directory.is_local else ():
            for path in list(Path(store.path).rglob(".*.partial")):
                yield _Candidate(Location(path), "temporary file")


def _find_unused_priors(layout: ServiceLayout, obsolete_paths: set[str]) -> Iterator[Location]:
    """Yield the priors that no entry, deployment or result outside `obsolete_paths` uses."""
    used_stores = PathIndex(
        [target.store for target in layout.list_targets()]
        + [deployment.settings.get("prior") for deployment in layout.deployments]
    )
    used_spec_ids = set()
    for directory in layout.results_directories:
        for store, attributes in iterate_stores(directory, RESULT):
            if str(store) not in obsolete_paths and attributes.get("prior"):
                with translate_content_errors(store):
                    used_spec_ids.add(Spec.from_dict(attributes["prior"]["spec"]).id)
    for directory in layout.prior_directories:
        for store, attributes in iterate_stores(directory, PRIOR):
            with translate_content_errors(store):
                spec_id = Spec.from_dict(attributes["spec"]).id
            if spec_id not in used_spec_ids and not used_stores.find_overlap(store):
                yield store

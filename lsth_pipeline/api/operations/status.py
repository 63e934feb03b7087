"""The state of a service's files and priors."""

import logging
from collections import Counter
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

from lsth_pipeline.api.catalogue import compute_relative_error
from lsth_pipeline.api.catalogue_index import CatalogueTarget
from lsth_pipeline.api.inbox_records import InboxRecord
from lsth_pipeline.api.inspection import inspect
from lsth_pipeline.api.operations.history import FileHistory, collect_histories
from lsth_pipeline.api.operations.layout import ServiceLayout
from lsth_pipeline.errors import InputError, StoreError
from lsth_pipeline.files.location import Location, PathOrURL
from lsth_pipeline.report.document import Report
from lsth_pipeline.report.progress import show_progress
from lsth_pipeline.report.service import build_status_report
from lsth_pipeline.store.directories import iterate_stores
from lsth_pipeline.store.outputs import Output, export_file, require_safe_outputs
from lsth_pipeline.store.priors import PRIOR, PriorStore
from lsth_pipeline.store.records import is_vacant, read_attributes
from lsth_pipeline.store.references import REFERENCE_PRIOR, is_reference_prior

type Row = dict[str, Any]

_RECORD_COLUMNS = "epsilon", "suggested_epsilon", "corrupted_rows", "diagnosis", "error"
log = logging.getLogger(__name__)


def get_status(layout: ServiceLayout) -> dict[str, Any]:
    """Return the object that `lsth status --json` prints. docs/scheduling.md lists its keys."""
    histories, skipped = collect_histories(layout)
    files = list(layout.directory.map_concurrently(_describe_file, histories))
    return {
        "directory": str(layout.directory),
        "counts": dict(Counter(row["status"] for row in files)),
        "files": files,
        "skipped": [{"path": path, "reason": reason} for path, reason in skipped.items()],
        "priors": _describe_priors(layout),
    }


def write_status_page(
    layout: ServiceLayout, summary: dict[str, Any], path: PathOrURL, overwrite: bool
) -> None:
    """Write `summary` as the page NAME.html at `path`, and its results' reports in NAME-reports.

    A result never changes, so an existing report is not rendered again.

    Raises:
        InputError: If `path` is in an inbox, or exists and `overwrite` is false.
    """
    page = Location(path).absolute()
    inboxes = [deployment.inbox for deployment in layout.deployments]
    require_safe_outputs(Output(page), inputs=inboxes, overwrite=overwrite)
    reports = page.with_name(f"{PurePosixPath(page.name).stem}-reports")
    # The summary's URLs omit credentials, so each store is located through the layout.
    stores = {
        str(directory / name): directory / name
        for directory in layout.results_directories
        for name in directory.list_children()
    }
    results = {row["result"] for row in summary["files"]} & stores.keys()
    links, existing_names = {}, set(reports.list_children())
    with show_progress("Writing reports", 0, len(results), bool(results)) as advance:
        for result in results:
            name = f"{stores[result].name}.html"
            try:
                if name not in existing_names:
                    (reports / name).write(_encode_html(inspect(stores[result])))
                links[result] = quote(f"{reports.name}/{name}")
            except StoreError as error:
                log.warning("No report was written, because %s", error)
            advance(1)
    export_file(page, _encode_html(build_status_report(summary, links)), overwrite)


def _encode_html(report: Report) -> bytes:
    return report.to_html().encode(errors="backslashreplace")


def _describe_file(file: FileHistory) -> Row:
    row = {
        "file": file.name,
        "status": file.status,
        **dict.fromkeys((*_RECORD_COLUMNS, "time", "result", "record")),
        "error": file.postponed_error,
        "inbox": str(file.deployment.inbox) if file.listing_id else None,
        "duplicate_of": file.duplicate_of,
    }
    if file.records:
        current = file.records[-1]
        row |= _describe_record(current) | {"status": file.status}
        if current.result is not None and not current.result_attributes:
            row["error"] = f"the result {current.result} is missing or damaged; retry this file"
    earlier_records = [*file.earlier_records, *([] if file.duplicate_of else file.records[:-1])]
    return row | {"history": [_describe_record(record) for record in earlier_records]}


def _describe_record(record: InboxRecord) -> Row:
    # A record of version 0.1.0 lacks some columns, which its result has.
    values = record.result_attributes | record.fields
    return {
        "status": record.fields["status"],
        **{column: values.get(column) for column in _RECORD_COLUMNS},
        "time": record.time.isoformat(timespec="seconds"),
        "result": str(record.result) if record.result_attributes else None,
        "record": record.name,
        "supersedes": record.superseded_names,
    }


def _describe_priors(layout: ServiceLayout) -> list[Row]:
    """Describe each catalogue entry, and then each other prior in the same directories."""
    targets = layout.list_targets()
    target_urls = {target.store.url for target in targets}
    return [_describe_prior(target.store, target) for target in targets] + [
        _describe_prior(store, None)
        for directory in layout.prior_directories
        for store_format in (PRIOR, REFERENCE_PRIOR)
        for store, _ in iterate_stores(directory, store_format)
        if store.url not in target_urls
    ]


def _describe_prior(location: Location, target: CatalogueTarget | None) -> Row:
    row: Row = {
        "store": str(location),
        "status": "waiting",
        "samples": 0,
        "target_samples": target and target.samples,
        "standard_error": None,
        "target_standard_error": target and target.standard_error,
        "error": None,
    }
    try:
        if is_vacant(location):
            return row
        if is_reference_prior(location):
            samples = read_attributes(location, REFERENCE_PRIOR)["samples"]
            return row | {"status": "ready", "samples": samples}
        store = PriorStore(location)
        finished_count, row["samples"] = store.count_current_samples(), store.count_stored_samples()
        is_ready = finished_count >= (target.samples if target else 1)
        if finished_count and target and target.standard_error:
            row["standard_error"] = compute_relative_error(store.read())
            is_ready &= row["standard_error"] <= target.standard_error
    except InputError as error:
        return row | {"status": "damaged", "error": str(error)}
    return row | {"status": "ready" if is_ready else "unfinished"}

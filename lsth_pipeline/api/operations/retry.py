"""Selects the files that `lsth retry` solves again, and the settings of each."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from lsth_pipeline.api.inbox_records import InboxRecord
from lsth_pipeline.api.operations.history import FileHistory, collect_histories
from lsth_pipeline.api.operations.layout import ServiceLayout
from lsth_pipeline.errors import InputError
from lsth_pipeline.files.location import Location
from lsth_pipeline.limits import require_choice
from lsth_pipeline.program.result import Status

RETRY_STATUSES = (*Status, "error", "postponed", "damaged")
# These options do not affect a result, so a record omits them.
UNRECORDED_OPTIONS = "priors", "workers", "scheduler"
# An option on the left conflicts with those on the right, and so replaces them.
_REPLACED_OPTIONS = {
    "prior": ("steps", "degree", "samples", "alpha"),
    "workers": ("scheduler",),
    "scheduler": ("workers",),
}


def select_files(
    layout: ServiceLayout, names: Sequence[str], statuses: Collection[str]
) -> list[FileHistory]:
    """Return the inbox files that have one of `names` or one of `statuses`, once per content.

    Args:
        layout: The service's directories.
        names: Paths within an inbox, or the paths or URLs of files in one.
        statuses: Members of `RETRY_STATUSES`.

    Raises:
        InputError: If both are empty, a status is unknown, or a name is not in an inbox.
    """
    if not (names or statuses):
        raise InputError("name the files to retry, or select them with --status")
    for status in statuses:
        require_choice("status", status, RETRY_STATUSES)
    files = [file for file in collect_histories(layout)[0] if file.listing_id]
    selected = [file for file in files if file.status in statuses]
    for name in names:
        url = Location(name).absolute().url
        matches = [
            file for file in files if name == file.name or url == file.location.absolute().url
        ]
        if not matches:
            raise InputError(f"{Location(name)} is not a file in an inbox of {layout.directory}")
        selected += matches
    file_by_content: dict[object, FileHistory] = {}
    for file in selected:
        record_name = file.records[-1].name if file.records else file.name
        file_by_content.setdefault((file.deployment.results.url, record_name), file)
    return list(file_by_content.values())


def list_superseded_records(file: FileHistory, digest: str) -> list[InboxRecord]:
    """Return the records that a retry of `file`, whose content has the hash `digest`, replaces."""
    if not file.records or file.records[-1].digest not in (None, digest):
        return []
    *earlier_records, current = file.records
    return [*(old for old in earlier_records if old.name in current.superseded_names), current]


def build_retry_settings(file: FileHistory, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of the last solve of `file`, with its suggested ε and `overrides`.

    The deployment's settings apply if the file has no record, or a record without settings.

    Raises:
        InputError: If ε is unknown, or the record names code that is not confirmed.
    """
    configured = file.deployment.settings
    settings = dict(configured)
    if file.records:
        record = file.records[-1]
        if "settings" in record.fields:
            settings = {name: configured[name] for name in UNRECORDED_OPTIONS if name in configured}
            settings |= record.fields["settings"]
        if suggested_epsilon := record.result_attributes.get("suggested_epsilon"):
            settings["epsilon"] = suggested_epsilon
    if configured.get("prior") and settings.get("prior") == str(Location(configured["prior"])):
        settings["prior"] = configured["prior"]  # A record omits the URL's credentials.
    for name in "problem", "ensemble":
        value = settings.get(name)
        is_code = isinstance(value, str) and ":" in value
        # Write access to the results must not allow anyone to run code here.
        if is_code and value != configured.get(name) and name not in overrides:
            raise InputError(f"{file.name} was solved with the code {value!r}; pass --{name}")
    for name in overrides:
        for replaced_name in _REPLACED_OPTIONS.get(name, ()):
            settings.pop(replaced_name, None)
    settings |= overrides
    if "epsilon" not in settings:
        raise InputError(f"no record or prefect.yaml has settings for {file.name}; pass --epsilon")
    return settings

"""The outcome of each input file, and the checks that run before any computation."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from lsth_flows.settings import Settings, compute_settings_id
from lsth_pipeline.api.components import MatrixPCAResult, PCAResult
from lsth_pipeline.api.objects import Result
from lsth_pipeline.errors import InputError
from lsth_pipeline.files.location import Location
from lsth_pipeline.files.nesting import METADATA_FILE, PathIndex, parse_root_attributes
from lsth_pipeline.store.records import require_writable
from lsth_pipeline.store.results import RESULT


@dataclass(frozen=True)
class Outcome:
    """A file's result or error. Errors are returned, so that one file cannot stop the others.

    Attributes:
        saved: The path or URL of the saved result.
    """

    file: str
    result: Result | MatrixPCAResult | PCAResult | None = None
    error: InputError | None = None
    saved: str | None = None

    @property
    def exit_code(self) -> int:
        return self.result.status.exit_code if self.result else 2

    @property
    def summary(self) -> str:
        """One line with the file's name and its status or error."""
        if self.result:
            return f"{self.file}: {self.result.status}"
        return str(self.error) if self.file in str(self.error) else f"{self.file}: {self.error}"

    def to_dict(self) -> dict[str, Any]:
        """Return this file's entry in the output of `lsth run --json`."""
        return self.to_row() | (self.result.to_dict() if self.result else {})

    def to_row(self) -> dict[str, Any]:
        """Return the scalar fields of a table artifact's row or an inbox record."""
        row: dict[str, Any] = {"file": self.file, "saved": self.saved}
        if self.result is None:
            return row | {"status": "error", "error": str(self.error)}
        return row | {
            "status": str(self.result.status),
            "epsilon": self.result.epsilon,
            "suggested_epsilon": self.result.suggested_epsilon,
            "corrupted_rows": len(self.result.corrupted),
            # The estimate assumes that the flagged rows are the corrupted ones.
            "expected_loss": self.result.expected_loss if self.result.status.is_certified else None,
            "objective": self.result.objective,
            "diagnosis": self.result.diagnosis,
        }


def check_files(
    files: Sequence[str], settings: Settings, output_directory: str | None, overwrite: bool
) -> list[Outcome | Location | None]:
    """Check that each file exists and that its result can be written.

    An existing result with the same `settings` passes, since it may be that of the same matrix.

    Returns:
        For each file, an `Outcome` with the error if a check failed. Otherwise the location for its
        result, which is None without an `output_directory`.
    """
    locations = [Location(file) for file in files]
    stores = assign_result_stores(locations, output_directory)
    inputs, settings_id = PathIndex(locations), compute_settings_id(settings)
    checks: list[Outcome | Location | None] = []
    for file, store in zip(locations, stores, strict=True):
        try:
            # A remote cluster's workers may have another file system.
            if settings.scheduler is None and not file.exists():
                raise InputError(f"cannot read {file}: no such file or directory")
            if store is not None:
                inputs.require_disjoint(store)
                attributes = parse_root_attributes((store / METADATA_FILE).read_if_present())
                is_reusable = attributes.get("settings_id") == settings_id
                require_writable(store, RESULT, overwrite or is_reusable)
            checks.append(store)
        except InputError as error:
            checks.append(Outcome(str(file), error=error))
    return checks


def assign_result_stores(
    files: Sequence[Location], output_directory: str | None
) -> Sequence[Location | None]:
    """Map `a.npy` to `output_directory/a.zarr`.

    Where names collide, or did in an earlier run, each gets a hash of its absolute path. A name
    therefore never depends on the order of `files`.
    """
    if output_directory is None:
        return [None] * len(files)
    directory = Location(output_directory)
    if directory.exists() and not directory.is_directory():
        raise InputError(f"{directory} is a file; expected a directory for the results")
    paths = [PurePosixPath(file.name.removesuffix(".gz")) for file in files]
    # A numeric suffix, as in g05_100.0, is part of the name and not a file extension.
    stems = [path.stem if path.suffix[1:].isalpha() else path.name for path in paths]
    urls = [file.absolute().url for file in files]
    name_counts = Counter(stem.casefold() for stem, _ in set(zip(stems, urls, strict=True)))
    existing_names = set(directory.list_children())
    stores = []
    for stem, url in zip(stems, urls, strict=True):
        unique_name = f"{stem}-{hashlib.sha256(os.fsencode(url)).hexdigest()[:8]}.zarr"
        is_ambiguous = name_counts[stem.casefold()] > 1 or unique_name in existing_names
        stores.append(directory / (unique_name if is_ambiguous else f"{stem}.zarr"))
    return stores

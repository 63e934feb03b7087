"""The batches of a prior: one record each, named by its sample range and its checksum."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lsth_pipeline.errors import ChecksumError, StoreError
from lsth_pipeline.files.location import Location
from lsth_pipeline.prior.moments import Moments
from lsth_pipeline.prior.sampling import ObservableTotals, Totals
from lsth_pipeline.prior.spec import Spec
from lsth_pipeline.store import records
from lsth_pipeline.store.records import METADATA_FILE, Files

_BATCH_NAME = re.compile(r"(?P<start>\d{9})-(?P<stop>\d{9})-[0-9a-f]{12}")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BatchStore:
    """The directory that contains the batch records of `spec`."""

    directory: Location
    spec: Spec

    def write(self, sample_range: range, totals: Totals) -> str:
        """Write the totals of the samples in `sample_range`, and return the record's name."""
        parts = totals.centring, totals.calibrating
        moments = np.array([(part.mean, part.squares) for part in parts])
        variables: dict[str, records.Variable] = {
            "moments": (("part", "moment", "statistic"), moments),
            "rows": (("sample", "row_statistic"), totals.rows),
        }
        if totals.observables is not None:
            observed, rows = totals.observables
            moments = np.array([observed.mean, observed.squares])
            variables["observable_moments"] = ("moment", "observable"), moments
            variables["observable_rows"] = ("sample", "observable"), rows
        attributes = {
            "spec_id": self.spec.id,
            "range": [sample_range.start, sample_range.stop],
            "counts": [part.count for part in parts],
        }
        files = records.encode_record(variables, attributes)
        name = _format_batch_name(sample_range, files[METADATA_FILE])
        records.write_files(self.directory / name, files)
        return name

    def read(self, names: Iterable[str]) -> Iterator[Totals]:
        """Yield the totals of the batches in `names`, in that order."""
        return self.directory.map_concurrently(self._read_batch, names)

    def verify(self, names: Iterable[str]) -> None:
        """Raise `StoreError` if a batch in `names` is missing or damaged."""
        for _ in self.directory.map_concurrently(self._read_verified_files, names):
            pass

    def find_intact(self, sample_ranges: Iterable[range]) -> dict[range, str]:
        """Map each of `sample_ranges` that has a complete, undamaged record to its name."""
        requested, complete = set(sample_ranges), self._list_complete()
        names = [name for name, sample_range in complete.items() if sample_range in requested]
        checks = zip(names, self.directory.map_concurrently(self._is_intact, names), strict=True)
        return {complete[name]: name for name, is_intact in checks if is_intact}

    def count_samples(self) -> int:
        """Count the distinct samples in complete batches."""
        # The truncated last batch of an earlier run has the same start as the batch that extends
        # it, and sorts before it.
        size_by_start = {indices.start: len(indices) for indices in self._list_complete().values()}
        return sum(size_by_start.values())

    def _list_complete(self) -> dict[str, range]:
        """Map the name of each batch that has a metadata file to its sample range, in order."""
        matches = list(filter(None, map(_BATCH_NAME.fullmatch, self.directory.list_children())))
        has_metadata = self.directory.map_concurrently(
            Location.exists, (self.directory / match[0] / METADATA_FILE for match in matches)
        )
        return {
            match[0]: range(int(match["start"]), int(match["stop"]))
            for match, is_complete in zip(matches, has_metadata, strict=True)
            if is_complete
        }

    def _read_batch(self, name: str) -> Totals:
        files, attributes = self._read_verified_files(name)
        with records.translate_content_errors(self.directory / name):
            arrays = records.decode_arrays(files)
            parts = zip(attributes["counts"], arrays["moments"], strict=True)
            centring, calibrating = (Moments(count, *moments) for count, moments in parts)
            observables = None
            if "observable_rows" in arrays:
                moments = Moments(sum(attributes["counts"]), *arrays["observable_moments"])
                observables = ObservableTotals(moments, arrays["observable_rows"])
            return Totals(centring, calibrating, arrays["rows"], observables)

    def _read_verified_files(self, name: str) -> tuple[Files, dict[str, Any]]:
        """Return a batch's files and attributes, after checking its name, spec and checksums."""
        location = self.directory / name
        if (metadata := (location / METADATA_FILE).read_if_present()) is None:
            raise records.build_damage_error(location, f"{METADATA_FILE} is missing")
        attributes = records.parse_metadata(location, metadata)
        with records.translate_content_errors(location):
            expected_name = _format_batch_name(range(*attributes["range"]), metadata)
            if attributes["spec_id"] != self.spec.id or name != expected_name:
                reason = f"it contains batch {expected_name} of spec {attributes['spec_id']}"
                raise records.build_damage_error(location, reason, ChecksumError)
            return records.read_files(location, attributes["checksums"]), attributes

    def _is_intact(self, name: str) -> bool:
        try:
            self._read_verified_files(name)
        except StoreError as error:
            log.warning("Resampling a batch, because %s", records.strip_advice(error))
            return False
        return True


def _format_batch_name(sample_range: range, metadata: bytes) -> str:
    checksum = records.compute_checksum(metadata)
    return f"{sample_range.start:09d}-{sample_range.stop:09d}-{checksum[:12]}"

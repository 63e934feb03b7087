"""The Zarr format of a prior.

    zarr.json     the format, the spec, and the name of the snapshot that the root arrays contain
    batches/      the totals of each completed batch
    snapshots/    each calibrated state, with the names of its batches
    <arrays>      the view: one snapshot's statistics, labelled for xarray

Batches and snapshots are content-addressed records. Concurrent runs therefore write identical
data under any one name, and a killed run leaves only files that the next run ignores. The current
snapshot is the complete one with the most samples, regardless of which run wrote the root last.
"""

import logging
import platform
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, Self

from lsth_pipeline.errors import ChecksumError, StoreError
from lsth_pipeline.files.location import Location, PathOrURL
from lsth_pipeline.files.nesting import require_outside_stores
from lsth_pipeline.prior.calibration import BasePrior
from lsth_pipeline.prior.sampling import Totals
from lsth_pipeline.prior.spec import Spec
from lsth_pipeline.prior.summaries import Covariance, ObservableSummary, compute_covariance
from lsth_pipeline.store import records
from lsth_pipeline.store.batches import BatchStore
from lsth_pipeline.store.records import METADATA_FILE, Format, Record, Variables
from lsth_pipeline.store.view import label_statistics

PRIOR = Format("prior", 1)
_SNAPSHOT_NAME = re.compile(r"\d{9}-[0-9a-f]{16}")  # the sample count and the prior's id
_OBSERVABLE_KEYS = "observable_mean", "observable_std", "observable_quantiles", "observable_limit"
log = logging.getLogger(__name__)


def serialize_prior(prior: BasePrior) -> tuple[Variables, dict[str, Any]]:
    """Return the arrays and the attributes that represent `prior` in a snapshot or a result."""
    variables: dict[str, records.Variable] = {
        "mean": (("statistic",), prior.mean),
        "std": (("statistic",), prior.std),
        "centre": (("statistic",), prior.centre),
        "slack": (("statistic",), prior.slack),
        "thresholds": (("family",), prior.thresholds),
    }
    if prior.stored_anchor is not None:
        variables["anchor"] = (("statistic",), prior.stored_anchor)
    attributes = {
        "spec": prior.spec.to_dict(),
        "samples": prior.samples,
        "calibration_samples": prior.calibration_samples,
        "provenance": prior.provenance,
    }
    return variables, attributes


def deserialize_prior[PriorT: BasePrior](record: Record, prior_type: type[PriorT]) -> PriorT:
    """Construct a `prior_type` from a record; the inverse of `serialize_prior`."""
    arrays, attributes = record
    observables = None
    if _OBSERVABLE_KEYS[0] in arrays:
        observables = ObservableSummary(*(arrays[key] for key in _OBSERVABLE_KEYS))
    return prior_type(
        spec=Spec.from_dict(attributes["spec"]),
        samples=attributes["samples"],
        calibration_samples=attributes["calibration_samples"],
        mean=arrays["mean"],
        std=arrays["std"],
        centre=arrays["centre"],
        slack=arrays["slack"],
        thresholds=arrays["thresholds"],
        stored_anchor=arrays.get("anchor"),
        quantiles=arrays.get("quantiles"),
        limit=arrays.get("limit"),
        observables=observables,
        provenance=attributes["provenance"],
    )


def _serialize_summaries(prior: BasePrior) -> dict[str, records.Variable]:
    """Return the arrays that a snapshot has in addition to those of `serialize_prior`."""
    variables: dict[str, records.Variable] = {}
    if prior.covariance is not None:
        variables["covariance_index"] = ("covariate",), prior.covariance.indices
        variables["covariance"] = ("covariate", "other_covariate"), prior.covariance.matrix
    if prior.quantiles is not None:
        variables["quantiles"] = ("quantile", "statistic"), prior.quantiles
    if prior.limit is not None:
        variables["limit"] = ("statistic",), prior.limit
    if prior.observables is not None:
        for key, values in zip(_OBSERVABLE_KEYS, prior.observables, strict=True):
            variables[key] = ("quantile", "observable")[-values.ndim :], values
    return variables


class PriorStore[PriorT: BasePrior = BasePrior]:
    """An existing store of one spec's batches and snapshots.

    Args:
        path: The path or URL of the store.
        prior_type: The class of the priors that the methods return.

    Raises:
        StoreError: The root is missing, damaged, or not that of a prior of a supported version.
    """

    def __init__(
        self,
        path: PathOrURL,
        prior_type: type[PriorT] = BasePrior,  # type: ignore[assignment]
    ) -> None:
        self.location = Location(path)
        self._prior_type = prior_type
        attributes = records.read_attributes(self.location, PRIOR)
        with records.translate_content_errors(self.location):
            self.spec = Spec.from_dict(attributes["spec"])
        self.batches = BatchStore(self.location / "batches", self.spec)

    @classmethod
    def open_or_create(
        cls,
        path: PathOrURL,
        spec: Spec,
        prior_type: type[PriorT] = BasePrior,  # type: ignore[assignment]
        *,
        reclaim: bool = False,
    ) -> Self:
        """Open the store at `path`, creating it for `spec` if the path is vacant.

        Pass `reclaim=True` only if `path` is known to belong to `spec`: it replaces the root
        metadata, which may be missing or damaged.

        Raises:
            MismatchError: The existing store has a different spec.
            StoreError: `path` contains something other than a prior.
        """
        location = Location(path)
        if reclaim or records.is_vacant(location):
            require_outside_stores(location, allow_foreign_groups=True)
            root = location.resolve() / METADATA_FILE
            root.write(_encode_root_metadata(spec, None), replace=reclaim)
        store = cls(location, prior_type)
        # A store of another random stream can be read. It is never extended or published to.
        replace(spec, stream=store.spec.stream).require_same(store.spec, str(location))
        return store

    def count_stored_samples(self) -> int:
        """Count the samples in complete batches, including those that no snapshot lists yet."""
        return self.batches.count_samples()

    def count_current_samples(self) -> int:
        """Count the samples in the current snapshot, or return 0 if there is none."""
        return _parse_sample_count(self._find_current_snapshot(self._read_root_snapshot_name()))

    def find_current_id(self) -> str | None:
        """Return the current prior's id without reading its arrays, or None if there is none."""
        name = self._find_current_snapshot(self._read_root_snapshot_name())
        return name and name.partition("-")[2]

    def read_batches(self, prior: BasePrior) -> Iterator[Totals]:
        """Yield the totals of the batches that `prior` was calibrated on, in sample order."""
        attributes = self._read_snapshot_attributes(_format_snapshot_name(prior))
        return self.batches.read(attributes["batches"])

    def read_totals(self, prior: BasePrior) -> dict[int, Totals]:
        """Return the totals of `prior` by seed. A merged prior has one batch for each seed."""
        batches = self.read_batches(prior)
        if self.spec.merged_runs:
            return dict(zip(self.spec.seeds, batches, strict=True))
        return {self.spec.seed: Totals.merge_all(batches)}

    def read(self) -> PriorT:
        """Return the current prior, after verifying the checksum of every file it depends on.

        Raises:
            StoreError: The store has no complete snapshot, or is damaged.
        """
        prior, _ = self._read_verified()
        return prior

    def read_if_complete(self) -> PriorT | None:
        """Return the current prior, or None if `publish` must complete or rebuild part of it."""
        try:
            prior, is_view_current = self._read_verified()
        except StoreError as error:
            log.warning("Rebuilding the prior, because %s", records.strip_advice(error))
            return None
        return prior if is_view_current else None

    def find(self, prior_id: str) -> PriorT | None:
        """Return the current or earlier prior whose id is `prior_id`, or None."""
        names = [name for name in self._list_complete_snapshots() if name.endswith(f"-{prior_id}")]
        return self._read_snapshot(names[0]) if names else None

    def publish(self, prior: BasePrior, batch_names: list[str]) -> PriorT:
        """Write `prior` as a snapshot of `batch_names`, and update the root.

        Returns:
            The current prior, which has more samples than `prior` if another run extended it.
        """
        prior.spec.require_same(self.spec, str(self.location))
        # This raises if the store was removed or replaced during sampling.
        self._read_root_snapshot_name()
        new_name = _format_snapshot_name(prior)
        new_view = records.encode_arrays(label_statistics(prior))
        provenance = _collect_provenance() | prior.provenance
        variables, attributes = serialize_prior(replace(prior, provenance=provenance))
        variables = {**variables, **_serialize_summaries(prior)}
        attributes |= {"batches": batch_names, "view": records.compute_checksums(new_view)}
        for directory in ("batches", "snapshots"):  # Zarr warns if a directory is not a group.
            (self.location / directory / METADATA_FILE).write(records.encode_metadata({}))
        records.write_files(
            self._get_snapshot_location(new_name), records.encode_record(variables, attributes)
        )
        # Check again after each write, so that concurrent runs leave the largest snapshot in the
        # root in any order of their writes.
        written_name = None
        while written_name != (name := self._find_current_snapshot(new_name) or new_name):
            current = self._read_snapshot(name)
            view = new_view
            if name != new_name:
                view = records.encode_arrays(label_statistics(current))
            root_metadata = _encode_root_metadata(self.spec, name)
            records.write_files(self.location, view | {METADATA_FILE: root_metadata})
            written_name = name
        return current

    def _read_verified(self) -> tuple[PriorT, bool]:
        """Return the current prior, and whether the root arrays contain its statistics."""
        root_name = self._read_root_snapshot_name()
        if (name := self._find_current_snapshot(root_name)) is None:
            raise StoreError(
                f"{self.location} is unfinished, with {self.count_stored_samples():,} samples "
                "so far; run the same estimate again to resume it"
            )
        with records.translate_content_errors(self.location):
            attributes = self._read_snapshot_attributes(name)
            self.batches.verify(attributes["batches"])
            is_view_current = (
                root_name is not None
                and self._verify_view(attributes["view"])
                and root_name == name
            )
        return self._read_snapshot(name), is_view_current

    def _verify_view(self, expected_checksums: dict[str, str]) -> bool:
        """Return whether the root arrays match `expected_checksums`.

        Files of another snapshot are not damage: a run is replacing the view, or was killed while
        replacing it.

        Raises:
            ChecksumError: A file matches the view of no snapshot.
        """
        try:
            records.read_files(self.location, expected_checksums)
        except ChecksumError:
            # Read the files before listing the snapshots: a snapshot is always complete before
            # any file of its view is written.
            contents = self.location.map_concurrently(
                lambda key: (self.location / key).read(), expected_checksums
            )
            files = dict(zip(expected_checksums, contents, strict=True))
            views = [
                self._read_snapshot_attributes(name)["view"]
                for name in self._list_complete_snapshots()
            ]
            for key, checksum in records.compute_checksums(files).items():
                if not any(view.get(key) == checksum for view in views):
                    raise
            return False
        return True

    def _read_root_snapshot_name(self) -> str | None:
        """Return the snapshot name in the root metadata, which may be older than the current."""
        attributes = records.read_attributes(self.location, PRIOR)
        with records.translate_content_errors(self.location):
            self.spec.require_same(Spec.from_dict(attributes["spec"]), str(self.location))
            return attributes["snapshot"] and _SNAPSHOT_NAME.findall(attributes["snapshot"])[0]

    def _find_current_snapshot(self, known_name: str | None) -> str | None:
        """Return the complete snapshot with the most samples, or `known_name` if none has more."""
        known_count = _parse_sample_count(known_name)
        larger = [
            name for name in self._list_snapshots() if _parse_sample_count(name) > known_count
        ]
        return next(filter(self._is_snapshot_complete, reversed(larger)), known_name)

    def _read_snapshot_attributes(self, name: str) -> dict[str, Any]:
        try:
            return records.read_attributes(self._get_snapshot_location(name))
        except StoreError:
            reason = f"snapshot {name} is missing or altered"
            raise records.build_damage_error(self.location, reason) from None

    def _read_snapshot(self, name: str) -> PriorT:
        with records.translate_content_errors(self.location):
            record = records.read_record(self._get_snapshot_location(name))
            prior = deserialize_prior(record, self._prior_type)
        if prior.spec != self.spec or _format_snapshot_name(prior) != name:
            reason = f"snapshot {name} belongs to another prior"
            raise records.build_damage_error(self.location, reason)
        earlier_ids = tuple(
            other_name.partition("-")[2]
            for other_name in self._list_snapshots()
            if other_name != name and _parse_sample_count(other_name) <= prior.samples
        )
        covariance = self._read_covariance(record)
        return replace(
            prior, covariance=covariance, store=str(self.location), earlier_ids=earlier_ids
        )

    def _read_covariance(self, snapshot: Record) -> Covariance:
        """Return the snapshot's covariance, or compute it from the batches if it is not stored."""
        arrays, attributes = snapshot
        if "covariance" in arrays:
            return Covariance(arrays["covariance_index"], arrays["covariance"])
        totals = Totals.merge_all(self.batches.read(attributes["batches"]))
        return compute_covariance(self.spec.layout, totals.rows)

    def _list_snapshots(self) -> list[str]:
        """List the snapshot names, complete or not, in order of sample count."""
        names = (self.location / "snapshots").list_children()
        return list(filter(_SNAPSHOT_NAME.fullmatch, names))

    def _list_complete_snapshots(self) -> list[str]:
        return list(filter(self._is_snapshot_complete, self._list_snapshots()))

    def _is_snapshot_complete(self, name: str) -> bool:
        return (self._get_snapshot_location(name) / METADATA_FILE).exists()

    def _get_snapshot_location(self, name: str) -> Location:
        return self.location / "snapshots" / name


def list_prior_stores(directory: Location) -> list[PriorStore]:
    """Open the priors' stores directly inside `directory`, finished or not."""
    locations = records.list_stores(directory)
    attributes = directory.map_concurrently(records.read_attributes, locations)
    return [
        PriorStore(location)
        for location, root in zip(locations, attributes, strict=True)
        if root.get("format") == PRIOR.attributes["format"]
    ]


def _parse_sample_count(snapshot_name: str | None) -> int:
    return int(snapshot_name.partition("-")[0]) if snapshot_name else 0


def _format_snapshot_name(prior: BasePrior) -> str:
    return f"{prior.samples:09d}-{prior.id}"


def _encode_root_metadata(spec: Spec, snapshot_name: str | None) -> bytes:
    attributes = {
        "spec": spec.to_dict(),
        "snapshot": snapshot_name,
        "samples": _parse_sample_count(snapshot_name),
    }
    return records.encode_metadata(PRIOR.attributes | attributes)


def _collect_provenance() -> dict[str, str]:
    return {
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "platform": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        **{package: version(package) for package in ("lsth-pipeline", "numpy", "scipy")},
    }

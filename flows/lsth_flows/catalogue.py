"""The flow that estimates and extends a directory of priors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from lsth_flows.locations import resolve_location, select_scheduler
from lsth_flows.runtime.engine import flow, log, publish_table, run_task
from lsth_flows.settings import FORBID_EXTRA_FIELDS
from lsth_pipeline.api.catalogue import (
    DEFAULT_MAX_SAMPLES,
    compute_relative_error,
    extend_to_error,
    require_error_target,
)
from lsth_pipeline.api.catalogue_index import CatalogueTarget, write_catalogue_index
from lsth_pipeline.api.components import ReferencePrior
from lsth_pipeline.api.estimation import fill_store
from lsth_pipeline.api.filling import StoreRequest, fill_stores
from lsth_pipeline.api.grid import GRID_AXES, build_grid_requests
from lsth_pipeline.api.objects import Prior
from lsth_pipeline.api.references import ReferenceConfig, estimate_reference_prior
from lsth_pipeline.api.tables import load_features
from lsth_pipeline.cluster.connection import ClusterConfig
from lsth_pipeline.errors import InputError
from lsth_pipeline.files.location import Location, PathOrURL
from lsth_pipeline.options import PriorOptions


@dataclass(frozen=True, kw_only=True)
class Entry(PriorOptions):
    """The priors of one catalogue entry: one for each combination of the fields that are lists.

    The fields are arguments of `lsth_pipeline.estimate_grid` and `estimate_to_error`.
    """

    __pydantic_config__ = FORBID_EXTRA_FIELDS

    n: int | list[int]
    problem: str | list[str] | None = None  # type: ignore[assignment]
    ensemble: str | dict[str, Any] | list[str | dict[str, Any]] | None = None  # type: ignore[assignment]
    strength: float | list[float] | None = None
    steps: int | list[int] | None = None  # type: ignore[assignment]
    degree: int | list[int] | None = None  # type: ignore[assignment]
    alpha: float | list[float] | None = None  # type: ignore[assignment]
    seed: int | list[int] | None = None
    standard_error: float | None = None
    most_samples: int = DEFAULT_MAX_SAMPLES

    def __post_init__(self) -> None:
        self.build_requests(".")  # Constructing the samplers validates the priors' options.
        if self.standard_error is not None:
            require_error_target(self.standard_error, self.most_samples)

    def build_requests(self, directory: PathOrURL) -> list[StoreRequest]:
        """Return this entry's stores in the catalogue at `directory`."""
        axes = {name: getattr(self, name) for name in GRID_AXES}
        return build_grid_requests(directory, axes, samples=self.samples)

    def build_target(self, request: StoreRequest) -> CatalogueTarget:
        """Return the store of `request`, with the precision that it must reach."""
        location, sampler, samples, _ = request
        return CatalogueTarget(Location(location), sampler.spec, samples, self.standard_error)

    def estimate_prior(self, request: StoreRequest, cluster: ClusterConfig) -> Prior:
        """Extend the prior of `request` to this entry's sample count and standard error."""

        def extend_prior(sample_count: int) -> Prior:
            return fill_store(request.location, request.sampler, sample_count, cluster)

        prior = extend_prior(request.samples)
        if self.standard_error is None:
            return prior
        return extend_to_error(prior, extend_prior, self.standard_error, self.most_samples)


@dataclass(frozen=True, kw_only=True)
class ReferenceEntry(ReferenceConfig):
    """One reference prior of a catalogue. The fields are arguments of `lsth_pipeline.estimate`."""

    __pydantic_config__ = FORBID_EXTRA_FIELDS

    reference: str
    label_columns: tuple[str, ...] = ()

    def locate_store(self, directory: PathOrURL) -> Location:
        """Return this entry's store. Its name has no hash, so that an inbox can refer to it."""
        stem = PurePosixPath(Location(resolve_location(self.reference)).name).stem
        return Location(directory) / f"reference-{stem}-n{self.n}.zarr"

    def estimate_prior(self, store: Location, cluster: ClusterConfig) -> ReferencePrior:
        """Extend the prior in `store` to this entry's sample count."""
        trusted = load_features(resolve_location(self.reference), self.label_columns, {})
        return estimate_reference_prior(trusted, self, store, cluster)


# Users' deployment files refer to this function and its parameters by name.
@flow("lsth-catalogue")
def keep_catalogue(
    folder: str,
    priors: list[Entry],
    workers: int | None = None,
    scheduler: str | None = None,
    references: list[ReferenceEntry] | None = None,
) -> list[dict[str, Any]]:
    """Estimate or extend each prior that has not reached its sample count or standard error.

    Args:
        folder: The absolute path or URL of the catalogue directory.
        priors: The priors to maintain.
        workers: The number of local worker processes.
        scheduler: The address of a Dask scheduler, or the path of a cluster file.
        references: The priors to maintain for tables of trusted rows.

    Returns:
        One summary row for each prior.

    Raises:
        InputError: The first entry's error, raised after every entry has been processed.
    """
    directory = resolve_location(folder)
    cluster = ClusterConfig(workers, select_scheduler(scheduler, workers))
    rows: list[dict[str, Any]] = []
    errors = []
    entry_requests = [
        (entry, request) for entry in priors for request in entry.build_requests(directory)
    ]
    targets = [entry.build_target(request) for entry, request in entry_requests]
    write_catalogue_index(Location(directory), targets)
    if len(entry_requests) > len(priors):
        # One stream of tasks keeps the cluster busy. The loop below reports each prior's error.
        requests = {request.sampler.spec.id: request for _, request in entry_requests}
        run_task("estimate", "grid", partial(fill_stores, list(requests.values()), cluster))
    jobs: list[tuple[Location, Callable[[], Prior | ReferencePrior]]] = [
        (Location(request.location), partial(entry.estimate_prior, request, cluster))
        for entry, request in entry_requests
    ]
    for reference in references or ():
        store = reference.locate_store(directory)
        jobs.append((store, partial(reference.estimate_prior, store, cluster)))
    for store, estimate_prior in jobs:
        prior = run_task("estimate", store.name, estimate_prior)
        if isinstance(prior, InputError):
            errors.append(prior)
            rows.append({"store": str(store), "status": "error", "error": str(prior)})
            continue
        log.info("%s: ready, with %d samples", store.name, prior.samples)
        rows.append(
            {
                "store": str(store),
                "status": "ready",
                "samples": prior.samples,
                "standard_error": compute_relative_error(prior)
                if isinstance(prior, Prior)
                else None,
                "id": prior.id,
            }
        )
    publish_table("lsth-catalogue", rows, f"{len(rows) - len(errors)} of {len(rows)} priors ready")
    if errors:
        raise errors[0]
    return rows

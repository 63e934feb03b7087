"""Reference priors: sampling the trusted rows on Dask, storing the prior, and matching a table."""

import logging
import math
import os
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from lsth_pipeline import limits
from lsth_pipeline.api.components import ReferencePrior
from lsth_pipeline.api.prior_cache import load_through_cache
from lsth_pipeline.api.tables import MIN_ROWS, open_table
from lsth_pipeline.cluster.connection import ClusterConfig
from lsth_pipeline.cluster.futures import map_unordered
from lsth_pipeline.errors import InputError, MismatchError, StoreError
from lsth_pipeline.files.location import Location, PathOrURL
from lsth_pipeline.files.nesting import PathIndex
from lsth_pipeline.files.samples import LabelledTable
from lsth_pipeline.limits import require_alpha, require_count
from lsth_pipeline.options import DEFAULT_ALPHA, DEFAULT_SEED, PCAOptions
from lsth_pipeline.pca.reference_prior import (
    MAX_POOL_ROWS,
    SAMPLES_PER_POOL,
    Pool,
    ReferenceSpec,
    compute_pool_gram,
    fit_whitening,
    sample_statistics,
)
from lsth_pipeline.pca.tables import Table
from lsth_pipeline.report.progress import show_progress
from lsth_pipeline.report.text import join_truncated
from lsth_pipeline.store.records import is_unfinished, is_vacant, require_writable, strip_advice
from lsth_pipeline.store.references import (
    REFERENCE_PRIOR,
    read_reference_prior,
    write_reference_prior,
)

# The reference's size limits the bound's accuracy long before the sample count does.
DEFAULT_SAMPLES, MIN_SAMPLES, MAX_SAMPLES = 200, 20, 100_000
SECONDS_PER_GRAM_ENTRY = 2e-8  # for one sample
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReferenceConfig:
    """The validated options of a reference prior; see `estimate`."""

    n: int
    n_components: int = PCAOptions.n_components
    standardize: bool = False
    samples: int | None = None
    alpha: float = DEFAULT_ALPHA
    seed: int = DEFAULT_SEED

    def __post_init__(self) -> None:
        require_count("n", self.n, MIN_ROWS, sys.maxsize)
        require_count("n_components", self.n_components, 1, sys.maxsize)
        require_count("seed", self.seed, 0, limits.MAX_SEED)
        require_alpha(self.alpha)
        require_count("samples", self.sample_count, MIN_SAMPLES, MAX_SAMPLES)

    @property
    def sample_count(self) -> int:
        """The value of `samples`, or by default a count that is sufficient for `alpha`."""
        if self.samples is not None:
            return self.samples
        return min(MAX_SAMPLES, max(DEFAULT_SAMPLES, math.ceil(2 / self.alpha)))

    def build_spec(self, reference: LabelledTable, reference_id: str) -> ReferenceSpec:
        """Return the spec for `reference`, or raise `InputError` if that is too small."""
        (size, p), rank = reference.values.shape, int(self.n_components)
        if size < (min_size := 2 * max(MIN_ROWS, rank + 1)):
            raise InputError(
                f"the reference has too few rows: {size}; expected at least {min_size} for "
                f"n_components = {rank}"
            )
        if rank > p:
            raise InputError(f"n_components = {rank} is too large for a reference of {p} columns")
        options = int(self.n), rank, bool(self.standardize), float(self.alpha), int(self.seed)
        return ReferenceSpec(
            *options,
            reference_id,
            size,
            reference.feature_names,
            tuple(reference.annotations or ()),
        )


def build_reference_config(
    n: int | None, n_components: int | None, *options: Any
) -> ReferenceConfig:
    """Return the `ReferenceConfig` of these fields, of which only `n` has no default."""
    if n is None:
        raise InputError("with `reference`, `n` is required: the number of rows in a batch")
    rank = PCAOptions.n_components if n_components is None else n_components
    return ReferenceConfig(n, rank, *options)


def estimate_reference_prior(
    reference: LabelledTable,
    config: ReferenceConfig,
    store: PathOrURL | None,
    cluster: ClusterConfig,
    progress: bool = True,
) -> ReferencePrior:
    """Return the prior of `reference`, after extending any in `store` to the requested samples.

    Raises:
        InputError: If `reference` is invalid, or `store` holds anything but a prior of this spec.
    """
    if store is not None:
        PathIndex([reference.source]).require_disjoint(store)
    with open_table(reference, cluster, "the reference") as table:
        spec = config.build_spec(reference, table.id)
        return _fill_store(table, spec, config.sample_count, cluster, progress, store)


def get_cached_reference_prior(
    reference: LabelledTable, config: ReferenceConfig, cluster: ClusterConfig, progress: bool = True
) -> ReferencePrior:
    """Return the prior from the user's cache directory, estimating it first if necessary."""
    with open_table(reference, cluster, "the reference") as table:
        spec, samples = config.build_spec(reference, table.id), config.sample_count
        fill_store = partial(_fill_store, table, spec, samples, cluster, progress)

        def load_prior(directory: Path) -> ReferencePrior:
            path = directory / f"reference-{spec.id[:16]}-{samples}-v{REFERENCE_PRIOR.version}.zarr"
            try:
                return fill_store(path)
            except StoreError as error:
                log.warning("Replacing a cached prior, since %s", strip_advice(error))
                Location(path).remove()
                return fill_store(path)

        return load_through_cache(load_prior)


def _fill_store(
    table: Table,
    spec: ReferenceSpec,
    samples: int,
    cluster: ClusterConfig,
    progress: bool,
    store: PathOrURL | None,
) -> ReferencePrior:
    prior = None if store is None else _read_matching_prior(store, spec)
    if prior is not None and prior.samples >= samples:
        return prior
    if store is not None:
        require_writable(store, REFERENCE_PRIOR, overwrite=True)
    table = replace(table, dtype=np.dtype(float))  # Whitening cancels most of each row.
    if spec.standardize:
        table = table.standardize_columns(np.ones(table.n, bool))
    if prior is None:
        prior = ReferencePrior(spec, fit_whitening(table, spec.n_components), np.empty((0, 3)))
    prior = _draw_samples(table, prior, samples, cluster, progress)
    if store is None:
        return prior
    write_reference_prior(store, prior)
    return replace(prior, store=str(Location(store)))


def _read_matching_prior(store: PathOrURL, spec: ReferenceSpec) -> ReferencePrior | None:
    """Return the prior in `store`, or None if it has none; raise `MismatchError` for another."""
    location = Location(store)
    if is_vacant(location) or is_unfinished(location, REFERENCE_PRIOR):
        return None
    prior = read_reference_prior(location, ReferencePrior)
    if prior.spec != spec:
        stored, requested = prior.spec.to_dict(), spec.to_dict()
        differences = [
            f"{name} = {value}, not {requested[name]}"
            for name, value in stored.items()
            if value != requested[name]
        ]
        raise MismatchError(
            f"{location} holds a prior with {'; '.join(differences) or 'other column names'}; "
            "choose another path"
        )
    return prior


def _draw_samples(
    table: Table, prior: ReferencePrior, samples: int, cluster: ClusterConfig, progress: bool
) -> ReferencePrior:
    """Return `prior` with `samples` samples. Each Dask task draws those of one pool of rows."""

    def generate_pools() -> Iterator[Pool]:
        boundaries = {prior.samples, *range(0, samples, SAMPLES_PER_POOL), samples}
        triangle = None
        for start, stop in pairwise(
            sorted(index for index in boundaries if index >= prior.samples)
        ):
            if triangle is None or table.n > MAX_POOL_ROWS:
                triangle = compute_pool_gram(table, prior, start // SAMPLES_PER_POOL)
            yield Pool(triangle, range(start, stop))

    entry_count = min(table.n, MAX_POOL_ROWS) ** 2
    seconds = (samples - prior.samples) * entry_count * SECONDS_PER_GRAM_ENTRY
    statistics = np.vstack([prior.statistics, np.empty((samples - prior.samples, 3))])
    task = partial(sample_statistics, prior.spec)
    with (
        cluster.connect(seconds, 64 * entry_count, math.ceil(samples / SAMPLES_PER_POOL)) as client,
        closing(map_unordered(client, task, generate_pools())) as results,
        show_progress("Sampling the reference", prior.samples, samples, progress) as advance,
    ):
        for pool, rows in results:
            statistics[pool.sample_indices] = rows
            advance(len(rows))
    return replace(prior, statistics=statistics)


def load_reference_prior(prior: object) -> ReferencePrior:
    """Return `prior`, or the prior in that store; raise `InputError` if it is of another kind."""
    if isinstance(prior, ReferencePrior):
        return prior
    if isinstance(prior, str | os.PathLike | Location):
        return read_reference_prior(prior, ReferencePrior)
    raise InputError(
        f"`prior` is a {type(prior).__name__}; a table needs one from estimate(reference=...)"
    )


def require_matching_options(prior: ReferencePrior, rank: int, standardize: bool) -> None:
    """Raise `MismatchError` if `prior` would miss groups that change the requested components."""
    if rank > prior.spec.n_components:
        raise MismatchError(
            f"n_components = {rank}, but the prior was estimated for {prior.spec.n_components}, so "
            "it would miss a group that displaces a later component"
        )
    if standardize and not prior.spec.standardize:
        raise MismatchError("standardize=True needs a prior that was estimated with it")


def require_same_columns(
    observed: LabelledTable, feature_count: int, feature_names: tuple[str, ...] | None
) -> None:
    """Raise `MismatchError` unless `observed` has the reference's columns, in its order."""
    name, names, p = (
        observed.source or "the table",
        observed.feature_names,
        observed.values.shape[1],
    )
    if names is None or feature_names is None:
        if p != feature_count:
            raise MismatchError(
                f"{name} has {p:,} columns, but the reference has {feature_count:,}"
            )
    elif names != feature_names:
        absent, annotated = set(feature_names) - set(names), set(observed.annotations or ())
        differences = [
            f"{description} {join_truncated(sorted(columns))}"
            for description, columns in (
                ("only the reference has", absent - annotated),
                ("only the table has", set(names) - set(feature_names)),
                ("the table has text, no values or labels in", absent & annotated),
            )
            if columns
        ]
        raise MismatchError(
            f"the columns of {name} differ from the reference's: "
            f"{'; '.join(differences) or 'they are in another order, or repeated'}"
        )

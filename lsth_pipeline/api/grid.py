"""Many priors as one dataset: a grid of estimates, and a directory of stores."""

import logging
import os
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from itertools import product
from math import prod
from typing import Any

import numpy as np

from lsth_pipeline import limits
from lsth_pipeline.api.catalogue import locate_catalogue_prior
from lsth_pipeline.api.filling import StoreRequest, fill_stores
from lsth_pipeline.api.lazy_types import Dataset
from lsth_pipeline.api.objects import Prior, load_prior
from lsth_pipeline.api.prior_config import build_prior_config
from lsth_pipeline.api.resolution import resolve_ensemble
from lsth_pipeline.cluster.connection import ClientLike, ClusterConfig
from lsth_pipeline.errors import InputError, LimitError, StoreError
from lsth_pipeline.files.location import Location, PathOrURL
from lsth_pipeline.options import DEFAULT_ALPHA, DEFAULT_DEGREE, DEFAULT_PROBLEM, DEFAULT_SEED
from lsth_pipeline.report.datasets import combine_priors, get_sort_key
from lsth_pipeline.store.priors import list_prior_stores
from lsth_pipeline.store.records import METADATA_FILE

# The parameters that may be lists. The last one varies fastest.
GRID_AXES = "problem", "ensemble", "strength", "steps", "degree", "alpha", "seed", "n"
log = logging.getLogger(__name__)


def estimate_grid(
    problem: Any = DEFAULT_PROBLEM,
    *,
    n: int | Iterable[int],
    ensemble: Any = None,
    strength: float | Iterable[float] | None = None,
    steps: int | Iterable[int] | None = None,
    degree: int | Iterable[int] = DEFAULT_DEGREE,
    alpha: float | Iterable[float] = DEFAULT_ALPHA,
    seed: int | Iterable[int] = DEFAULT_SEED,
    samples: int | None = None,
    statistics: Mapping[str, Any] | None = None,
    store: PathOrURL | None = None,
    workers: int | None = None,
    client: ClientLike | None = None,
    progress: bool = True,
) -> Dataset:
    """Estimate a prior for every combination of the listed values, on one cluster.

    The arguments are those of `estimate`. Each one from `problem` to `seed` may be a list.

    Args:
        strength: The strength θ of a spike to add to each `ensemble`, with the problem's signal.
        store: The path or URL of a directory, which gets one store for each prior. A repeated call
            resumes it, and draws only the missing samples.

    Returns:
        The grid's priors as one dataset; see `open_priors`.

    Raises:
        InputError: If an argument is invalid for any point of the grid. Nothing is sampled then.
    """
    values = problem, ensemble, strength, steps, degree, alpha, seed, n
    axes, cluster = dict(zip(GRID_AXES, values, strict=True)), ClusterConfig(workers, client)
    with tempfile.TemporaryDirectory() if store is None else nullcontext(store) as directory:
        if (Location(directory) / METADATA_FILE).exists():
            raise StoreError(
                f"{Location(directory)} is a store; a grid needs a directory of stores"
            )
        requests = build_grid_requests(directory, axes, samples=samples, statistics=statistics)
        dataset = combine_priors(fill_stores(requests, cluster, progress))
    return dataset.drop_vars("store") if store is None else dataset


def build_grid_requests(
    directory: PathOrURL, axes: Mapping[str, Any], **fixed_options: Any
) -> list[StoreRequest]:
    """Return a validated request for each distinct prior among the combinations of `axes`.

    Args:
        directory: The directory of the priors' stores.
        axes: One value or a list for each of `GRID_AXES`. None selects an option's default.
        **fixed_options: Further options of `PriorConfig`, which are never lists.
    """
    values = {name: _list_values(name, axis) for name, axis in axes.items()}
    if (point_count := prod(map(len, values.values()))) > limits.MAX_GRID_PRIORS:
        raise LimitError(
            f"the grid has {point_count:,} priors, past the limit of {limits.MAX_GRID_PRIORS:,}"
        )
    requests = {}
    for combination in product(*values.values()):
        options = dict(zip(values, combination, strict=True))
        n = options.pop("n")
        options["ensemble"] = add_spike(options["ensemble"], options.pop("strength"))
        config = build_prior_config(**options, **fixed_options)
        sampler = config.build_sampler(n)
        location = locate_catalogue_prior(directory, sampler.spec)
        requests[sampler.spec.id] = StoreRequest(location, sampler, config.sample_count)
    return list(requests.values())


def add_spike(ensemble: Any, strength: float | None) -> Any:
    """Return a description of `ensemble` with a spike of `strength`, unless `strength` is None.

    Raises:
        InputError: `ensemble` already has a strength.
    """
    if strength is None:
        return ensemble
    description = {"name": ensemble} if isinstance(ensemble, str) else ensemble
    is_spiked = isinstance(description, Mapping) and description.get("name") == "spiked"
    if is_spiked and "strength" not in description:
        return {**description, "strength": strength}
    noise = resolve_ensemble("goe" if ensemble is None else ensemble)
    if noise.is_spiked:
        raise InputError(
            f"strength={strength!r} adds a spike, and `ensemble` already has one. Pass the noise "
            "as `ensemble`, or list spiked ensembles without `strength`"
        )
    return {"name": "spiked", "strength": strength, "noise": noise}


def _list_values(name: str, axis: Any) -> list[Any]:
    """Return the values of one axis as Python objects; anything but a collection is one value."""
    axis = np.asarray(axis).tolist() if hasattr(axis, "__array__") else axis
    if isinstance(axis, str | Mapping) or not isinstance(axis, Iterable):
        return [axis]
    if not (values := list(axis)):
        raise InputError(f"`{name}` is empty; expected at least one value")
    return values


def open_priors(stores: PathOrURL | Iterable[Prior | PathOrURL]) -> Dataset:
    """Read many priors as one dataset, and verify their checksums.

    Args:
        stores: The path or URL of a directory, or a list of priors or of their stores. In a
            directory, an unfinished prior is skipped with a warning in the log.

    Returns:
        The variables of `Prior.to_xarray` along the dimension `prior`, with NaN where a prior lacks
            a statistic. Its coordinates are `n`, `ensemble`, `noise`, `strength`, `problem`,
            `steps`, `degree`, `alpha`, `seed`, `samples`, `id` and `store`.

    Raises:
        InputError: If there is no finished prior, or a store is damaged.
    """
    if not isinstance(stores, str | os.PathLike | Location):
        return combine_priors([load_prior(store) for store in stores])
    if (Location(stores) / METADATA_FILE).exists():
        return combine_priors([load_prior(stores)])
    priors = []
    for store in list_prior_stores(Location(stores)):
        if store.count_current_samples():
            priors.append(store.read())
        else:
            log.warning("Skipping %s, which is unfinished", store.location)
    if not priors:
        raise StoreError(f"{Location(stores)} contains no finished prior")
    return combine_priors(sorted(priors, key=get_sort_key))

"""The first stage: sampling a prior's statistics on Dask, and storing them."""

import logging
import reprlib
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, overload

from lsth_pipeline.amp import Problem, build_problem
from lsth_pipeline.api.components import ReferencePrior
from lsth_pipeline.api.filling import StoreRequest, fill_stores
from lsth_pipeline.api.objects import Prior
from lsth_pipeline.api.prior_cache import load_through_cache
from lsth_pipeline.api.prior_config import PriorConfig
from lsth_pipeline.api.references import build_reference_config, estimate_reference_prior
from lsth_pipeline.api.reloading import load_observed_matrix
from lsth_pipeline.api.reproduction import SampleMismatchError
from lsth_pipeline.api.tables import load_features
from lsth_pipeline.cluster.connection import ClientLike, ClusterConfig
from lsth_pipeline.ensembles import Ensemble
from lsth_pipeline.errors import InputError, StoreError
from lsth_pipeline.files.location import PathOrURL
from lsth_pipeline.files.nesting import PathIndex
from lsth_pipeline.files.read_options import build_read_options
from lsth_pipeline.fitting import fit_ensemble_and_scaling
from lsth_pipeline.options import DEFAULT_ALPHA, DEFAULT_DEGREE, DEFAULT_PROBLEM, DEFAULT_SEED
from lsth_pipeline.prior.observables import CustomStatistics
from lsth_pipeline.prior.sampling import Sampler
from lsth_pipeline.store.priors import PRIOR, PriorStore
from lsth_pipeline.store.records import strip_advice

log = logging.getLogger(__name__)


@overload
def estimate(problem: str | Problem = ..., *, reference: None = None, **options: Any) -> Prior: ...
@overload
def estimate(*, reference: object, **options: Any) -> Prior | ReferencePrior: ...
def estimate(
    problem: str | Problem = DEFAULT_PROBLEM,
    *,
    n: int | None = None,
    like: Any = None,
    steps: int | None = None,
    degree: int = DEFAULT_DEGREE,
    ensemble: str | dict[str, Any] | Ensemble | None = None,
    samples: int | None = None,
    alpha: float = DEFAULT_ALPHA,
    seed: int = DEFAULT_SEED,
    reference: Any = None,
    n_components: int | None = None,
    standardize: bool = False,
    label_columns: str | Sequence[str] = (),
    statistics: CustomStatistics | None = None,
    store: PathOrURL | None = None,
    workers: int | None = None,
    client: ClientLike | None = None,
    progress: bool = True,
    **read_options: Any,
) -> Prior | ReferencePrior:
    """Estimate the local statistics of AMP on n×n matrices, and calibrate their bounds.

    Args:
        problem: A name such as "nnpca", "sk", "maxcut" or "pca", or a custom problem.
        n: The size of the matrices. Exactly one of `n` and `like` is required.
        like: A matrix, or its path or URL, whose size and fitted ensemble are used.
        steps: The number of AMP steps; by default, the problem's own.
        degree: The maximum number of edges in a tree.
        ensemble: The distribution of the matrices, as a name or an object; the GOE by default.
        samples: The sample count: 4,000 by default, or more if `alpha` requires it.
        alpha: The maximum probability that a clean matrix violates the bounds.
        seed: Sample i depends only on `seed` and i.
        reference: A table of trusted rows, in any form that `fit_pca` takes. The result is then a
            `ReferencePrior` for batches of `n` rows, from 200 samples by default.
        n_components: With `reference`: the largest `n_components` that the prior is for.
        standardize: With `reference`: see `fit_pca`.
        label_columns: With `reference`: see `fit_pca`.
        statistics: Further statistics by name. Each is a function from a `Sample` to a number.
            They are part of the spec, and do not constrain the solver.
        store: A path or URL. A repeated call resumes the store, and a larger `samples` extends it.
        workers: The number of local worker processes.
        client: Instead of `workers`: a Dask client, a scheduler address or a cluster file's path.
        progress: Whether to show a progress bar on standard error.
        **read_options: The [reading options](input.md#reading-options) for `like` or `reference`.

    Returns:
        The calibrated prior.

    Raises:
        InputError: If an argument is invalid or exceeds a limit, or if `store` holds another spec
            or samples that the current code does not reproduce.
    """
    if reference is not None:
        is_default = problem in (DEFAULT_PROBLEM, "pca") and degree == DEFAULT_DEGREE
        if not is_default or any(
            value is not None for value in (like, steps, ensemble, statistics)
        ):
            raise InputError(
                "with `reference`, the options that describe a matrix, such as `problem`, `like`, "
                "`ensemble`, `steps`, `degree` and `statistics`, cannot be given"
            )
        reference_config = build_reference_config(
            n, n_components, standardize, samples, alpha, seed
        )
        trusted = load_features(reference, label_columns, read_options)
        return estimate_reference_prior(
            trusted, reference_config, store, ClusterConfig(workers, client), progress
        )
    if n_components is not None or standardize or label_columns:
        raise InputError("`n_components`, `standardize` and `label_columns` need a `reference`")
    config = PriorConfig(problem, ensemble, steps, degree, samples, alpha, seed, statistics)
    cluster = ClusterConfig(workers, client)
    if store is not None:
        PathIndex([like]).require_disjoint(store)
    like_options = build_read_options(read_options)
    if n is not None and like is None:
        sampler = config.build_sampler(n)
    elif n is None and like is not None:
        signal = build_problem(config.problem).signal
        observed = load_observed_matrix(like, like_options)
        values = (observed if signal is None else observed.to_dense()).values
        n = values.shape[0]
        fitted = fit_ensemble_and_scaling(values, n // 10, signal)
        sampler = config.build_sampler(n, fitted.ensemble.extrapolate_tails(n))
        log.info("A prior is in standard units: solve such a matrix with --standardize")
    else:
        raise InputError(
            f"exactly one of `n` and `like` is required; got n={n!r} and like={reprlib.repr(like)}"
        )
    if store is not None:
        return fill_store(store, sampler, config.sample_count, cluster, progress)
    with tempfile.TemporaryDirectory() as directory:
        prior = fill_store(directory, sampler, config.sample_count, cluster, progress)
        return replace(prior, store=None, totals_by_seed=PriorStore(directory).read_totals(prior))


def fill_store(
    location: PathOrURL,
    sampler: Sampler,
    samples: int,
    cluster: ClusterConfig,
    progress: bool = True,
) -> Prior:
    """Return the prior at `location`, after sampling until it has at least `samples` samples.

    Raises:
        MismatchError: If the store has another spec, or samples that `sampler` does not reproduce.
    """
    [prior] = fill_stores([StoreRequest(location, sampler, samples)], cluster, progress)
    return prior


def get_cached_prior(
    sampler: Sampler, samples: int, cluster: ClusterConfig, progress: bool = True
) -> Prior:
    """Return the prior from the user's cache directory, estimating it first if necessary."""
    return load_through_cache(partial(_load_from_directory, sampler, samples, cluster, progress))


def _load_from_directory(
    sampler: Sampler, samples: int, cluster: ClusterConfig, progress: bool, directory: Path
) -> Prior:
    # The name includes `samples`, so that a result never depends on an earlier, larger request.
    stem = f"{sampler.spec.id}-{samples}-v{PRIOR.version}"
    # Samplers with one spec can draw different samples, in a branch that no probe reaches or
    # under another NumPy. Each gets its own store.
    collision_count = 0
    while True:
        path = directory / (f"{stem}-{collision_count}.zarr" if collision_count else f"{stem}.zarr")
        try:
            return _fill_cached_store(path, sampler, samples, cluster, progress)
        except SampleMismatchError:
            collision_count += 1


def _fill_cached_store(
    location: PathOrURL, sampler: Sampler, samples: int, cluster: ClusterConfig, progress: bool
) -> Prior:
    """Fill the store at `location`, and repair it if it is damaged."""
    requests = [StoreRequest(location, sampler, samples, with_limits=False)]
    try:
        return fill_stores(requests, cluster, progress)[0]
    except StoreError as error:
        # Nothing is deleted, since other processes may be reading the store.
        log.warning("Repairing a cached prior, since %s", strip_advice(error))
        PriorStore.open_or_create(location, sampler.spec, reclaim=True)
        return fill_stores(requests, cluster, progress)[0]

"""A catalogue: a directory of priors, each estimated to a sample count or a standard error."""

import logging
from collections.abc import Callable
from functools import partial
from math import ceil, inf
from numbers import Real
from typing import Any

import numpy as np

from lsth_pipeline import limits
from lsth_pipeline.api.estimation import estimate
from lsth_pipeline.api.objects import Prior
from lsth_pipeline.errors import InputError
from lsth_pipeline.files.location import Location, PathOrURL
from lsth_pipeline.limits import require_count
from lsth_pipeline.prior.calibration import MIN_SAMPLES, BasePrior
from lsth_pipeline.prior.spec import Spec

DEFAULT_MAX_SAMPLES = 1_000_000
# The predicted sample count is itself an estimate, and each extra round repeats the calibration.
OVERSAMPLING_FACTOR = 1.1
log = logging.getLogger(__name__)


def locate_catalogue_prior(directory: PathOrURL, spec: Spec) -> Location:
    """Return the location of the prior of `spec` in the catalogue at `directory`."""
    problem, ensemble = spec.problem["name"], spec.ensemble["name"]
    return Location(directory) / f"{problem}-{ensemble}-n{spec.n}-{spec.id[:8]}.zarr"


def compute_relative_error(prior: BasePrior) -> float:
    """Return the largest standard error in the trees' Gram matrix G, scaled to a unit diagonal.

    This is the maximum over trees T, T′ of se(G[T, T′]) / √(G[T, T]·G[T′, T′]).
    """
    indices = prior.spec.layout.tree_pair_indices
    norms = np.sqrt(prior.mean[indices.diagonal()])
    return float((prior.standard_error[indices] / np.outer(norms, norms)).max())


def require_error_target(standard_error: float, most_samples: int) -> None:
    """Raise `InputError` unless `standard_error` is positive and `most_samples` is in range."""
    if not (isinstance(standard_error, Real) and 0 < standard_error < inf):
        raise InputError(f"standard_error must be a positive number, not {standard_error!r}")
    require_count("most_samples", most_samples, MIN_SAMPLES, limits.MAX_SAMPLES)


def estimate_to_error(
    standard_error: float,
    *,
    store: PathOrURL,
    most_samples: int = DEFAULT_MAX_SAMPLES,
    **arguments: Any,
) -> Prior:
    """Estimate a prior, and extend it until its relative error is at most `standard_error`.

    Args:
        standard_error: The target for the largest standard error in the trees' Gram matrix, scaled
            to a unit diagonal.
        store: The path or URL of the prior's store.
        most_samples: The maximum number of samples.
        **arguments: The arguments of `estimate`. `samples` is the initial sample count.

    Returns:
        The stored prior.

    Raises:
        InputError: If the target needs more than `most_samples` samples. This is detected before
            they are drawn, and the store remains usable.
    """
    require_error_target(standard_error, most_samples)
    estimate_prior = partial(estimate, store=store, **arguments)
    return extend_to_error(
        estimate_prior(), lambda count: estimate_prior(samples=count), standard_error, most_samples
    )


def extend_to_error(
    prior: Prior, extend: Callable[[int], Prior], standard_error: float, most_samples: int
) -> Prior:
    """Call `extend(sample_count)` until the prior's relative error is at most `standard_error`.

    The error decreases as 1/√samples, which predicts the sample count of each round.
    """
    while (error := compute_relative_error(prior)) > standard_error:
        error_ratio = error / standard_error
        required_count = prior.samples * error_ratio * error_ratio
        if required_count > most_samples:
            raise InputError(
                f"{prior.store} has a standard error of {error:.3g} after {prior.samples:,} "
                f"samples; standard_error={standard_error:g} needs about {required_count:,.0f}, "
                f"and most_samples is {most_samples:,}"
            )
        log.info("%s: the standard error is %.3g, above %g", prior.store, error, standard_error)
        prior = extend(min(ceil(OVERSAMPLING_FACTOR * required_count), most_samples))
    return prior

"""Reuse of a stored prior for a matrix whose fitted histogram differs only by sampling error.

No rounding makes two histograms of a continuous distribution equal, so each matrix would otherwise
have a prior of its own.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from lsth_pipeline.api.prior_config import PriorConfig
from lsth_pipeline.ensembles import build_ensemble
from lsth_pipeline.ensembles.distributions import Discrete
from lsth_pipeline.errors import InputError
from lsth_pipeline.files.location import Location, PathOrURL
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.prior.sampling import Sampler
from lsth_pipeline.prior.spec import Spec
from lsth_pipeline.store.directories import iterate_stores
from lsth_pipeline.store.priors import PRIOR

# Two standardised samples of m entries are about 2/√m apart in Wasserstein distance.
MAX_SCALED_DISTANCE = 5.0
# A stored prior must cover the largest entry. A much wider range would miss corrupted entries.
MAX_RANGE_RATIO = 1.5


def select_stored_sampler(sampler: Sampler, config: PriorConfig, directory: PathOrURL) -> Sampler:
    """Return the sampler of the tightest equivalent prior in `directory`, or else `sampler`.

    Args:
        sampler: The sampler of the ensemble that was fitted to a matrix.
        config: The options that built `sampler`. An ensemble that it specifies is never replaced.
        directory: The cache or a catalogue.
    """
    spec = sampler.spec
    # Two-valued distributions are identified by one probability, which is already rounded.
    if config.ensemble is not None or len(spec.ensemble.get("values", ())) <= 2:
        return sampler
    candidates = []
    with suppress(InputError):  # Estimating the prior reports a directory that cannot be used.
        for _, attributes in iterate_stores(Location(directory), PRIOR):
            with suppress(InputError, KeyError, TypeError):
                if _is_equivalent(stored := Spec.from_dict(attributes["spec"]), spec):
                    candidates.append(stored)
    if not candidates:
        return sampler
    tightest = min(candidates, key=lambda stored: (stored != spec, _compute_range(stored)))
    return config.build_sampler(spec.n, build_ensemble(tightest.ensemble))


def _is_equivalent(stored: Spec, fitted: Spec) -> bool:
    """Return whether `stored` differs from `fitted` only by a similar histogram that covers it."""
    from scipy.stats import wasserstein_distance  # The import takes longer than a small solve.

    histogram = {key: stored.ensemble[key] for key in ("values", "weights")}
    if replace(fitted, ensemble=fitted.ensemble | histogram) != stored:
        return False
    (values, weights), (fitted_values, fitted_weights) = map(_get_support, (stored, fitted))
    distance = wasserstein_distance(values, fitted_values, weights, fitted_weights)
    entry_count = fitted.n * (fitted.n - 1) / 2
    is_covered = 1 <= _compute_range(stored) / _compute_range(fitted) <= MAX_RANGE_RATIO
    return is_covered and distance * entry_count**0.5 <= MAX_SCALED_DISTANCE


def _get_support(spec: Spec) -> tuple[Array, Array]:
    return Discrete(spec.ensemble["values"], spec.ensemble["weights"]).support


def _compute_range(spec: Spec) -> float:
    return float(np.abs(_get_support(spec)[0]).max())

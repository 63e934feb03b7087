"""Pooling the samples of priors that differ only in their seeds."""

import logging
import os
from collections.abc import Iterable
from dataclasses import replace

from lsth_pipeline import limits
from lsth_pipeline.api.objects import Prior, load_prior
from lsth_pipeline.cluster.settings import use_single_blas_thread
from lsth_pipeline.errors import InputError, MismatchError
from lsth_pipeline.files.location import PathOrURL
from lsth_pipeline.files.nesting import PathIndex
from lsth_pipeline.identity import has_legacy_hash
from lsth_pipeline.prior.asymptotics import Limits
from lsth_pipeline.prior.calibration import BasePrior, calibrate_prior
from lsth_pipeline.prior.sampling import Totals
from lsth_pipeline.store.priors import PriorStore

log = logging.getLogger(__name__)


def merge_priors(priors: Iterable[Prior | PathOrURL], store: PathOrURL | None = None) -> Prior:
    """Pool runs of one spec under different seeds, and calibrate the bounds on all their samples.

    Runs of one seed draw the same samples, so only the longest of them is used. The result does not
    depend on the order of `priors`, and can be merged again.

    Args:
        priors: The priors, or the paths or URLs of their stores.
        store: The path or URL of a new store for the merged prior.

    Returns:
        The merged prior. `spec.seeds` lists its seeds.

    Raises:
        InputError: If the priors differ in anything but the seed and the sample count, or `store`
            holds anything but this merged prior. The message names the field.
    """
    if isinstance(priors, str | os.PathLike | BasePrior):
        raise InputError(
            f"`priors` must be a list of priors or stores; got one {type(priors).__name__}"
        )
    loaded = sorted(map(load_prior, priors), key=lambda prior: prior.spec.seed)
    if not loaded:
        raise InputError("`priors` is empty; expected at least one prior")
    _require_one_spec(loaded)
    if store is not None:
        PathIndex(prior.store for prior in loaded).require_disjoint(store)
    totals_by_seed = _select_longest_runs(loaded)
    runs = tuple((seed, totals.sample_count) for seed, totals in totals_by_seed.items())
    limits.require_count("merged samples", sum(count for _, count in runs), 1, limits.MAX_SAMPLES)
    spec = replace(loaded[0].spec, merged_runs=runs)
    with use_single_blas_thread():
        totals = Totals.merge_all(totals_by_seed.values())
        merged = calibrate_prior(spec, totals, _find_limits(loaded))
    if store is None:
        return replace(Prior(**vars(merged)), totals_by_seed=totals_by_seed)
    output = PriorStore.open_or_create(store, spec, Prior)
    names, start = [], 0
    for totals in totals_by_seed.values():
        names.append(output.batches.write(range(start, start + totals.sample_count), totals))
        start += totals.sample_count
    return output.publish(merged, names)


def _require_one_spec(priors: list[Prior]) -> None:
    for prior in priors:
        if has_legacy_hash(prior.spec.problem) or has_legacy_hash(prior.spec.ensemble):
            raise MismatchError(
                f"cannot merge {prior.store or prior.id}: its `problem` or `ensemble` is custom "
                "code that release 0.1 identified only by a hash. Estimate it again"
            )
    first, *others = priors
    for other in others:
        differences = [
            f"{key} is {value} and {other_value}"
            for key, (value, other_value) in first.spec.find_differences(other.spec).items()
            if key not in ("seed", "merged_runs")
        ]
        if differences:
            raise MismatchError(
                f"cannot merge {first.store or first.id} with {other.store or other.id}: "
                f"{'; '.join(differences)}. Only the seed and the sample count may differ"
            )


def _select_longest_runs(priors: list[Prior]) -> dict[int, Totals]:
    """Return the totals of each seed's longest run, in order of seed."""
    longest: dict[int, Totals] = {}
    for prior in priors:
        for seed, totals in _load_totals(prior).items():
            if seed in longest:
                log.warning("Seed %d occurs twice; its samples are counted once", seed)
            longest[seed] = max(longest.get(seed, totals), totals, key=lambda run: run.sample_count)
    return dict(sorted(longest.items()))


def _load_totals(prior: Prior) -> dict[int, Totals]:
    if prior.totals_by_seed is not None:
        return prior.totals_by_seed
    if prior.store is None:
        raise InputError(
            f"prior {prior.id} is a result's copy, which has no samples; pass its store instead"
        )
    return PriorStore(prior.store).read_totals(prior)


def _find_limits(priors: list[Prior]) -> Limits | None:
    """Return the limits that one of `priors` stored, since they do not depend on the seed."""
    for prior in priors:
        if prior.limit is not None:
            return Limits(prior.limit, prior.observables.limit if prior.observables else None)
    return None

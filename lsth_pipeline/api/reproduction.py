"""Rejection of code that does not reproduce the samples of a stored prior."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from lsth_pipeline import limits
from lsth_pipeline.amp import Problem
from lsth_pipeline.api.resolution import EnsembleLike, resolve_stored_ensemble
from lsth_pipeline.errors import InputError, MismatchError
from lsth_pipeline.identity import has_legacy_hash
from lsth_pipeline.prior.calibration import BasePrior
from lsth_pipeline.prior.reproduction import reproduces_anchor, reproduces_batch
from lsth_pipeline.prior.sampling import Sampler, Totals
from lsth_pipeline.prior.spec import STREAM
from lsth_pipeline.store.priors import PriorStore


class SampleMismatchError(MismatchError):
    """Redrawn samples differ from the stored ones."""


def require_stored_samples(
    store: PriorStore[Any], sampler: Sampler, sample_counts: Iterable[int]
) -> None:
    """Redraw samples of the first stored batch, if there is one, and compare them.

    Args:
        store: A prior's store, finished or not.
        sampler: The sampler to check.
        sample_counts: The sample counts whose batches may be in `store`.

    Raises:
        SampleMismatchError: If the samples differ by more than rounding errors.
        MismatchError: If the store was sampled from another random stream.
    """
    replace(store.spec, stream=STREAM).require_same(store.spec, str(store.location))
    stored = _read_first_batch(store, sampler, sample_counts)
    if stored is not None and not reproduces_batch(sampler, *stored):
        raise SampleMismatchError(
            f"{store.location} holds samples that this run does not reproduce: the problem, the "
            "ensemble or NumPy's random generator has changed. Restore it, or use another store"
        )


def require_legacy_code(prior: BasePrior, problem: Problem, ensemble: EnsembleLike | None) -> None:
    """Check user code against the samples of `prior`, if its spec has a legacy hash.

    Raises:
        SampleMismatchError: If `problem` and `ensemble` do not reproduce the samples.
    """
    spec = prior.spec
    if not (has_legacy_hash(spec.problem) or has_legacy_hash(spec.ensemble)):
        return
    sampler = Sampler(spec, problem, resolve_stored_ensemble(spec, ensemble))
    stored = None
    # The store only makes the check cheaper. It may have moved, or require credentials.
    with suppress(InputError):
        if prior.store is not None and (store := PriorStore(prior.store)).spec == spec:
            stored = _read_first_batch(store, sampler, [prior.samples])
    if not (reproduces_batch(sampler, *stored) if stored else reproduces_anchor(sampler, prior)):
        raise SampleMismatchError(
            f"`problem` and `ensemble` do not reproduce the samples of prior {prior.id}. Pass the "
            "code that it was estimated with, or estimate a new prior"
        )


def _read_first_batch(
    store: PriorStore[Any], sampler: Sampler, sample_counts: Iterable[int]
) -> tuple[range, Totals] | None:
    """Return the indices and totals of the first intact batch, or None if there is none."""
    candidates = {
        batch
        for sample_count in sample_counts
        for batch in islice(sampler.iter_batches(sample_count), limits.MAX_BATCHES)
    }
    # Most stores have their first batch, which saves reading all the others.
    first_batches = [batch for batch in candidates if batch.start == 0]
    names = store.batches.find_intact(first_batches) or store.batches.find_intact(candidates)
    if not names:
        return None
    batch = min(names, key=lambda indices: indices.start)
    [totals] = store.batches.read([names[batch]])
    return batch, totals

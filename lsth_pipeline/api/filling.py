"""Sampling the missing batches of several stores on one cluster, and publishing each prior."""

import logging
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from lsth_pipeline import limits
from lsth_pipeline.api.objects import Prior
from lsth_pipeline.api.reproduction import require_stored_samples
from lsth_pipeline.cluster.connection import ClusterConfig
from lsth_pipeline.cluster.futures import map_unordered
from lsth_pipeline.cluster.settings import use_single_blas_thread
from lsth_pipeline.cluster.tasks import sample_batch
from lsth_pipeline.cluster.usage import Usage, measure_call, summarize_usage
from lsth_pipeline.errors import LimitError, prefix_errors
from lsth_pipeline.files.location import PathOrURL
from lsth_pipeline.prior.asymptotics import Limits, compute_builtin_limits, compute_limits
from lsth_pipeline.prior.calibration import calibrate_prior, count_required_samples
from lsth_pipeline.prior.sampling import Sampler, Totals
from lsth_pipeline.report.progress import show_progress
from lsth_pipeline.store.priors import PriorStore

log = logging.getLogger(__name__)


class StoreRequest(NamedTuple):
    """A store that must hold at least `samples` samples of `sampler`.

    Attributes:
        with_limits: Whether to store the limits as n → ∞, which a solve does not need.
    """

    location: PathOrURL
    sampler: Sampler
    samples: int
    with_limits: bool = True


class _StoreFiller:
    """The batches that one store lacks, and its prior once it lacks none."""

    def __init__(self, request: StoreRequest) -> None:
        self.request = request
        self.store = PriorStore.open_or_create(request.location, request.sampler.spec, Prior)
        stored_count = self.store.count_current_samples()
        self.sample_count = max(stored_count, request.samples)
        self._prior = self.store.read_if_complete() if stored_count >= request.samples else None
        # The store's fingerprint of user code may be a legacy hash, or differ by a rounding error.
        self.sampler = replace(request.sampler, spec=self.store.spec)
        if self._prior is None or self.sampler.spec.has_user_code:
            require_stored_samples(self.store, self.sampler, (stored_count, self.sample_count))
        self._batches = [] if self._prior else self._list_batches()
        self._names = {} if self._prior else self.store.batches.find_intact(self._batches)
        self._usages: list[Usage] = []
        # Long batches come first, so that the workers finish at about the same time.
        self.missing = sorted(
            (batch for batch in self._batches if batch not in self._names), key=len, reverse=True
        )
        self.missing_count = sum(map(len, self.missing))
        if self._prior is None:
            counts = self.sample_count - self.missing_count, self.missing_count
            log.info("%s: %d samples are stored, and %d to draw", self.store.location, *counts)

    def _list_batches(self) -> list[range]:
        batches = list(islice(self.sampler.iter_batches(self.sample_count), limits.MAX_BATCHES + 1))
        if len(batches) > limits.MAX_BATCHES:
            raise LimitError(
                f"{self.sample_count:,} samples of this size are past the limit of "
                f"{limits.MAX_BATCHES:,} batches; use at most {batches[-1].start:,}"
            )
        return batches

    def add_batch(self, batch: range, name: str, usage: Usage) -> None:
        """Record a written batch, and publish the prior if it was the last one."""
        self._names[batch] = name
        self._usages.append(usage)
        if len(self._names) == len(self._batches):
            self.finish_prior()

    def finish_prior(self) -> Prior:
        """Return the prior. The first call merges the batches in index order, and publishes it."""
        if self._prior is None:
            names = [self._names[batch] for batch in self._batches]
            totals = Totals.merge_all(self.store.batches.read(names))
            with use_single_blas_thread():
                prior = calibrate_prior(self.sampler.spec, totals, self._compute_limits())
            provenance = summarize_usage(self._usages) | {"samples_drawn": str(self.missing_count)}
            self._prior = self.store.publish(replace(prior, provenance=provenance), names)
        return self._prior

    def _compute_limits(self) -> Limits | None:
        sampler = self.sampler
        if not self.request.with_limits:
            return None
        if sampler.spec.has_user_code:
            return compute_limits(sampler.problem, sampler.ensemble, sampler.spec.layout)
        return compute_builtin_limits(sampler.spec)


@dataclass(frozen=True)
class _BatchTask:
    """One batch of the store with index `store_index`. `label` prefixes its errors, if given."""

    store_index: int
    batch: range
    sample_totals: Callable[[range], Totals]
    label: str | None

    def __call__(self) -> Totals:
        with prefix_errors(self.label) if self.label else nullcontext():
            return self.sample_totals(self.batch)


def fill_stores(
    requests: Sequence[StoreRequest], cluster: ClusterConfig, progress: bool = True
) -> list[Prior]:
    """Return the prior of each request, after drawing all missing samples on one cluster.

    Raises:
        MismatchError: If a store has another spec, or samples that its sampler does not reproduce.
    """
    fillers = [_StoreFiller(request) for request in requests]
    if incomplete := [filler for filler in fillers if filler.missing]:
        _sample_missing_batches(incomplete, cluster, progress)
    priors = [filler.finish_prior() for filler in fillers]
    for request, prior in zip(requests, priors, strict=True):
        if prior.samples > request.samples:
            log.info("%s holds %s samples, more than requested", prior.store, f"{prior.samples:,}")
        if prior.alpha_achieved > prior.spec.alpha:
            warnings.warn(
                f"{prior.samples:,} samples are too few for alpha = {prior.spec.alpha:g}: a clean "
                f"matrix may be rejected with probability up to {prior.alpha_achieved:.3g}. "
                f"Use {count_required_samples(prior.spec.alpha):,} samples or more",
                skip_file_prefixes=(str(Path(__file__).parent),),
            )
    return priors


def _sample_missing_batches(
    fillers: list[_StoreFiller], cluster: ClusterConfig, progress: bool
) -> None:
    """Submit all stores' batches as one stream, so that no worker waits for a prior to finish."""
    is_grid = len(fillers) > 1
    tasks = (
        _BatchTask(
            index,
            batch,
            partial(sample_batch, filler.sampler),
            filler.store.location.name if is_grid else None,
        )
        for index, filler in enumerate(fillers)
        for batch in filler.missing
    )

    def write_batch(
        result: tuple[_BatchTask, tuple[Totals, Usage]],
    ) -> tuple[_BatchTask, str, Usage]:
        task, (totals, usage) = result
        return task, fillers[task.store_index].store.batches.write(task.batch, totals), usage

    seconds = sum(filler.missing_count * filler.sampler.cost.seconds for filler in fillers)
    sample_count = sum(filler.sample_count for filler in fillers)
    reused_count = sample_count - sum(filler.missing_count for filler in fillers)
    title = f"Sampling {len(fillers)} priors" if is_grid else "Sampling the prior"
    with (
        cluster.connect(seconds, max(filler.sampler.cost.bytes for filler in fillers)) as client,
        closing(map_unordered(client, measure_call, tasks)) as results,
        show_progress(title, reused_count, sample_count, progress) as advance,
    ):
        for task, name, usage in fillers[0].store.location.map_concurrently(write_batch, results):
            advance(len(task.batch))
            fillers[task.store_index].add_batch(task.batch, name, usage)

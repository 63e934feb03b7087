"""Batches of samples, and their totals. Sample i depends on (seed, i) alone."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import batched
from math import ceil, floor, log2
from typing import NamedTuple, Self

import numpy as np

from lsth_pipeline import limits
from lsth_pipeline.amp import Problem
from lsth_pipeline.amp.iteration import AMPRun, run_problem
from lsth_pipeline.amp.start import count_start_products
from lsth_pipeline.ensembles import Ensemble
from lsth_pipeline.ensembles.base import Cost
from lsth_pipeline.ensembles.spiked.ensemble import get_planted_signals
from lsth_pipeline.errors import DivergenceError, LimitError
from lsth_pipeline.linalg.operators import Array, MeasurableOperator, Operator
from lsth_pipeline.prior.moments import Moments
from lsth_pipeline.prior.observables import CustomStatistics, measure_observables
from lsth_pipeline.prior.seeding import spawn_generators
from lsth_pipeline.prior.spec import Spec
from lsth_pipeline.prior.statistics import count_required_products, measure_statistics

TEST_COUNT = 10  # α is split evenly over the nine families and the test for a block
GROUP_BYTES = 2**23  # samples are vectorised in groups that fit in a processor's cache


class ObservableTotals(NamedTuple):
    """The observables' moments over all samples, and their values in the calibration samples."""

    moments: Moments
    rows: Array


@dataclass(frozen=True)
class Totals:
    """The stored summary of a set of samples, split into centring and calibration samples."""

    centring: Moments
    calibrating: Moments
    rows: Array  # of the calibration samples, in float32
    observables: ObservableTotals | None = None

    @property
    def sample_count(self) -> int:
        return self.centring.count + self.calibrating.count

    @classmethod
    def merge_all(cls, parts: Iterable[Self]) -> Self:
        """Merge one or more `parts` in iteration order. Observables must be in every part."""
        centring = calibrating = observed = Moments.from_samples(np.empty((0, 0)))
        rows, observed_rows = [], []
        for part in parts:
            centring, calibrating = centring + part.centring, calibrating + part.calibrating
            rows.append(part.rows)
            if part.observables is not None:
                observed += part.observables.moments
                observed_rows.append(part.observables.rows)
        observables = None
        if len(observed_rows) == len(rows):
            observables = ObservableTotals(observed, np.concatenate(observed_rows))
        return cls(centring, calibrating, np.concatenate(rows), observables)


def is_calibration_sample(indices: Array, alpha: float) -> Array:
    """Return which `indices` are calibration samples.

    Three in four are, up to ten times the number that `alpha` requires. The rest are centring
    samples.
    """
    return (indices % 4 != 0) & (indices < max(4096, ceil(10 * TEST_COUNT / alpha * 4 / 3)))


@dataclass(frozen=True)
class Sampler:
    """A spec together with the problem, the ensemble and the statistics that it describes."""

    spec: Spec
    problem: Problem
    ensemble: Ensemble
    statistics: CustomStatistics = field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        if self.cost.bytes > limits.MAX_SAMPLE_BYTES:
            raise LimitError(
                f"one sample at n = {self.spec.n:,}, degree {self.spec.degree} and "
                f"{self.spec.steps} steps needs about {self.cost.bytes / 1e9:.0f} GB, past the "
                f"limit of {limits.MAX_SAMPLE_BYTES / 1e9:.0f} GB; "
                "ensemble='goe' needs the least memory"
            )

    @property
    def product_count(self) -> int:
        spec, problem = self.spec, self.problem
        amp_products = count_start_products(problem, spec.n) + problem.n_components * spec.steps
        return count_required_products(spec.degree, amp_products)

    @cached_property
    def cost(self) -> Cost:
        seconds, memory = self.ensemble.estimate_cost(self.spec.n, self.product_count)
        layout = self.spec.layout
        vector_count = len(layout.trees) + 2 * self.spec.steps * self.problem.n_components
        vector_count += count_start_products(self.problem, self.spec.n)
        return Cost(seconds + 3e-9 * layout.size, memory + 4 * self.spec.n * vector_count)

    def iter_batches(self, samples: int) -> Iterator[range]:
        """Yield the index ranges of the batches that make up `samples` samples.

        The boundaries depend only on the spec, except that `samples` truncates the last batch.
        Early batches are short, so that a small run occupies every worker. Their length doubles
        up to about two seconds of work, which amortises the overhead per batch.
        """
        max_length = 2 ** min(13, max(0, floor(log2(2 / self.cost.seconds))))
        length, start = min(256, max(1, max_length // 4)), 0
        while True:
            for _ in range(16):
                if start >= samples:
                    return
                yield range(start, min(start + length, samples))
                start += length
            length = min(2 * length, max_length)

    def sample_operator(self, indices: Sequence[int]) -> MeasurableOperator:
        """Sample the matrices with these `indices`, each from its own random stream."""
        rngs = spawn_generators(self.spec.seed, indices)
        return self.ensemble.sample_operator(self.spec.n, rngs, self.product_count)

    def sample_rows(self, indices: Sequence[int]) -> Array:
        """Return one row of the layout's statistics for each sample in `indices`."""
        return self.measure_samples(indices)[0]

    def measure_samples(self, indices: Sequence[int]) -> tuple[Array, Array]:
        """Return the rows and the observables of the samples in `indices`.

        Raises:
            DivergenceError: If a statistic is not finite.
        """
        # A user's statistic multiplies one matrix at a time.
        max_group_size = 1 if self.statistics else 256
        group_size = min(max_group_size, max(1, int(GROUP_BYTES // self.cost.bytes)))
        with np.errstate(over="ignore", invalid="ignore"):
            groups = map(self._measure_group, batched(indices, group_size, strict=False))
            rows, observables = map(np.concatenate, zip(*groups, strict=True))
        if not np.isfinite(rows).all():
            column = int(np.isfinite(rows).all(axis=0).argmin())
            family = self.spec.layout.get_family_at(column)
            label = self.spec.layout.format_label(family.name, column - family.span.start)
            raise DivergenceError(
                f"AMP diverged: the statistic '{label}' overflowed (xt is the iterate of step t). "
                "Use fewer steps, or rescale the denoiser"
            )
        return rows, observables

    def sample_totals(self, indices: range) -> Totals:
        """Draw the samples in `indices`, and return their totals."""
        rows, observed = self.measure_samples(indices)
        is_calibration = is_calibration_sample(np.asarray(indices), self.spec.alpha)
        centring, calibrating = (
            self._compute_moments(rows[~is_calibration]),
            self._compute_moments(rows[is_calibration]),
        )
        observables = ObservableTotals(Moments.from_samples(observed), observed[is_calibration])
        calibration_rows = rows[is_calibration].astype(np.float32, copy=False)
        return Totals(
            centring, calibrating, calibration_rows, observables if observed.size else None
        )

    def _compute_moments(self, rows: Array) -> Moments:
        mean, squares = np.empty((2, self.spec.layout.size))
        for _, span, values in self.spec.layout.iter_chunks(rows):
            chunk_moments = Moments.from_samples(values.T)
            mean[span], squares[span] = chunk_moments.mean, chunk_moments.squares
        return Moments(len(rows), mean, squares)

    def _measure_group(self, indices: Sequence[int]) -> tuple[Array, Array]:
        operator = self.sample_operator(indices)
        measurement = measure_statistics(operator, self.spec.layout, self._run_amp)
        run, signals = AMPRun(measurement.iterates, measurement.v), get_planted_signals(operator)
        return measurement.rows, measure_observables(operator, run, signals, self.statistics)

    def _run_amp(self, operator: Operator, trees: Array) -> AMPRun:
        return run_problem(operator, self.problem, self.spec.steps, self.spec.sqrt_aspect_ratio)

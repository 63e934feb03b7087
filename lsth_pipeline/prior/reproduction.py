"""Checks that the current code and libraries reproduce a prior's stored samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lsth_pipeline.ensembles.spiked.ensemble import get_planted_signals
from lsth_pipeline.linalg.operators import Array, MeasurableOperator, NormStatistics
from lsth_pipeline.prior.calibration import BasePrior
from lsth_pipeline.prior.sampling import Sampler, Totals, is_calibration_sample

MAX_REDRAWN_SAMPLES = 16
MAX_REDRAW_SECONDS = 0.05  # by the sampler's cost formula; at least one sample is redrawn
RELATIVE_TOLERANCE = 1e-4  # for float32 statistics that another processor computed
PERTURBATION_SIZE = 1e-5  # relative; larger than the rounding error of a float32 product
MAX_STABLE_RESPONSE = 1e-2  # relative; a larger response no longer grows with the perturbation
SENSITIVITY_FACTOR = 10  # rounding errors are one more perturbation, which may have a larger effect


def reproduces_batch(sampler: Sampler, batch: range, totals: Totals) -> bool:
    """Return whether `sampler` reproduces the first samples in `totals`, stored for `batch`."""
    indices = np.asarray(batch)
    stored_indices = indices[is_calibration_sample(indices, sampler.spec.alpha)]
    if not stored_indices.size:
        return _reproduces_mean(sampler, batch, totals.centring.mean)
    count = max(1, min(MAX_REDRAWN_SAMPLES, int(MAX_REDRAW_SECONDS / sampler.cost.seconds)))
    expected = totals.rows
    if totals.observables is not None:
        expected = np.hstack([expected, totals.observables.rows])
    return _reproduces_samples(
        sampler, stored_indices[:count].tolist(), expected[:count], np.asarray
    )


def reproduces_anchor(sampler: Sampler, prior: BasePrior) -> bool:
    """Return whether `sampler` reproduces `prior.anchor`, by redrawing every centring sample."""
    is_calibration = is_calibration_sample(np.arange(prior.samples), prior.spec.alpha)
    return _reproduces_mean(sampler, np.flatnonzero(~is_calibration).tolist(), prior.anchor)


def _reproduces_mean(sampler: Sampler, indices: Sequence[int], mean: Array) -> bool:
    expected = mean[None, : sampler.spec.layout.row_size]
    return _reproduces_samples(
        sampler, indices, expected, lambda rows: rows.mean(0, float, keepdims=True)
    )


def _reproduces_samples(
    sampler: Sampler, indices: Sequence[int], expected: Array, reduce: Callable[[Array], Array]
) -> bool:
    """Compare `expected` with `reduce` of the redrawn rows, allowing for rounding errors.

    A chaotic or discontinuous denoiser amplifies rounding errors. So before a mismatch is
    reported, each statistic's tolerance is widened by its measured response to such errors.
    Statistics that the errors change completely are ignored.
    """

    def redraw_samples(source: Sampler) -> Array:
        return reduce(np.hstack(source.measure_samples(indices))[:, : expected.shape[1]])

    redrawn = redraw_samples(sampler)
    excess = np.abs(redrawn - expected) - RELATIVE_TOLERANCE * (1 + np.abs(expected))
    if (excess <= 0).all():
        return True
    sensitivity = np.zeros(expected.shape[1])
    # Stores of this stream may hold samples whose entries were not rounded to fixed point.
    size = max(PERTURBATION_SIZE, sampler.ensemble.get_rounding_step(sampler.spec.n))
    for pattern in np.random.default_rng(0).standard_normal((2, sampler.spec.n)):
        # One of the two signs crosses any jump that a rounding error can cross.
        for perturbation in (size * pattern, -size * pattern):
            perturbed = _PerturbedSampler(
                sampler.spec,
                sampler.problem,
                sampler.ensemble,
                perturbation,
                statistics=sampler.statistics,
            )
            response = np.abs(redraw_samples(perturbed) - redrawn)
            sensitivity = np.maximum(sensitivity, response.max(axis=0))
    is_unstable = sensitivity > MAX_STABLE_RESPONSE * (1 + np.abs(redrawn).max(axis=0))
    return bool((is_unstable | (excess <= SENSITIVITY_FACTOR * sensitivity)).all())


@dataclass(frozen=True)
class _PerturbedSampler(Sampler):
    """A sampler whose matrix products have simulated rounding errors."""

    perturbation: Array

    def sample_operator(self, indices: Sequence[int]) -> MeasurableOperator:
        return _PerturbedOperator(super().sample_operator(indices), self.perturbation)


class _PerturbedOperator:
    """An operator that adds `perturbation`, times the product's RMS, to each product."""

    def __init__(self, operator: MeasurableOperator, perturbation: Array) -> None:
        self.n, self.count, self.dtype = operator.n, operator.count, operator.dtype
        self._operator, self._perturbation = operator, perturbation.astype(operator.dtype)
        self.signals = get_planted_signals(operator)

    def multiply(self, block: Array) -> Array:
        product = self._operator.multiply(block)
        return product + np.sqrt(np.mean(product**2, axis=-1, keepdims=True)) * self._perturbation

    def measure_norm_statistics(self) -> NormStatistics:
        return self._operator.measure_norm_statistics()

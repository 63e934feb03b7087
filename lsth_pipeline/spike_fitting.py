"""Fit a matrix that has signals, or the dependent entries of a Gram matrix, or both.

The scaling decides which eigenvalues are outliers, and the signals bias the scaling, so the two
are estimated alternately.
"""

from typing import NamedTuple

import numpy as np

from lsth_pipeline import limits
from lsth_pipeline.detection.spikes import (
    SpikeDecomposition,
    decompose_spikes,
)
from lsth_pipeline.ensembles import Ensemble
from lsth_pipeline.ensembles.estimation import CleanEntries, fit_scaling
from lsth_pipeline.ensembles.spiked.ensemble import (
    CENTRING_LEAK,
    Spiked,
    compute_signal_overlap,
    compute_spike_strength,
)
from lsth_pipeline.ensembles.spiked.signals import Signal
from lsth_pipeline.ensembles.wishart import choose_triangle_block_size, estimate_sqrt_aspect_ratio
from lsth_pipeline.linalg.operators import Array, normalize_vectors
from lsth_pipeline.linalg.scaling import Scaling

MAX_ITERATIONS = 10
MIN_MEAN_STRENGTH = 0.5  # the Newton step for the centre handles a weaker mean
MAX_MEAN_RATIO = 3  # of a non-negative signal's mean to the outlier that remains once it is centred
MAX_TRIANGLE_BLOCK_SIZE = 2500  # the square of such a block takes a third of a second


class SpikeFit(NamedTuple):
    """The scaling and √(n/p) of the noise, and the signals under them."""

    scaling: Scaling
    sqrt_aspect_ratio: float
    spikes: SpikeDecomposition


def is_gram_matrix(entries: CleanEntries) -> bool:
    """Return whether triangles have a positive mean, and the entries more values than a graph's."""
    n = len(entries.observed)
    block = _extract_clean_block(entries.observed, entries.rows, choose_triangle_block_size(n))
    block = block.clip(entries.low, entries.high)
    return len(np.unique(block[:8])) > 12 and estimate_sqrt_aspect_ratio(block, n) > 0


def compute_offset_strength(scaling: Scaling, n: int) -> float:
    """Return the eigenvalue of the centre's c·11ᵀ, in standard units."""
    return n * scaling.centre / scaling.scale


def fit_spikes_or_offset(
    observed: Array, initial: Scaling, budget: int, is_sparse: bool, prefers_offset: bool = False
) -> SpikeFit:
    """Fit the spikes, attributing a positive mean to the signal unless an offset explains more.

    An offset c is itself a spike, of strength nc/σ along 1. Where both models fit, PCA's convention
    decides: the signal is the top eigenvector of the original matrix. With `prefers_offset`, for a
    problem that expects no signal, a mean that dominates every other outlier is an offset.
    """
    offset_strength = compute_offset_strength(initial, len(observed))
    if not MIN_MEAN_STRENGTH < offset_strength < limits.MAX_STRENGTH / 2:
        return fit_spikes(observed, initial, budget, is_sparse)
    centred = fit_spikes(observed, initial, budget, is_sparse)
    if prefers_offset and offset_strength > MAX_MEAN_RATIO * centred.spikes.strengths.max(
        initial=1
    ):
        return centred
    uncentred_scaling = Scaling(0.0, initial.scale, initial.diagonal - initial.centre)
    uncentred = fit_spikes(observed, uncentred_scaling, budget, is_sparse, fix_centre=True)
    if not len(centred.spikes.strengths):
        return uncentred
    # Subtracting a true offset removes a signal, or reveals one that was mistaken for a block.
    is_offset = (
        max(centred.spikes.signal_count, 1) < uncentred.spikes.signal_count
        or _is_signal_missed(observed, uncentred, centred.spikes)
        or not _is_mean_explained(uncentred)
    )
    return centred if is_offset else uncentred


def fit_spikes(
    observed: Array, scaling: Scaling, budget: int, is_sparse: bool, fix_centre: bool = False
) -> SpikeFit:
    """Alternate between the decomposition and the noise's parameters, starting from `scaling`."""
    n, ratio = len(observed), 0.0
    for iteration in range(MAX_ITERATIONS):
        spikes = decompose_spikes(observed, scaling, ratio, budget, is_sparse)
        if fix_centre:
            update = _fit_uncentred_scaling(spikes)
        else:
            update = _fit_residual_scaling(spikes, ratio, scaling.centre / scaling.scale)
        scaling = Scaling(
            scaling.centre + scaling.scale * update.centre,
            scaling.scale * update.scale,
            scaling.diagonal + scaling.scale * update.diagonal,
        )
        previous_ratio, ratio = ratio, _estimate_residual_ratio(spikes)
        if ratio and iteration == 0:
            # The top of the bulk was mistaken for signals, so approach the ratio from above.
            ratio += len(spikes.strengths) * (2 + ratio) ** 3 / n
        changes = (
            abs(update.scale - 1),
            abs(ratio - previous_ratio) / (1 + ratio),
            n * abs(update.centre) / 5,
        )
        if max(changes) < n ** (-2 / 3):
            break
    return SpikeFit(scaling, ratio, spikes)


def build_spiked_ensemble(fit: SpikeFit, noise: Ensemble, expected: Signal) -> Spiked:
    """Return the ensemble of the signals over `noise`, preferring the `expected` distribution."""
    scaling, ratio, spikes = fit
    if not len(spikes.strengths):
        if not scaling.centre and (mean := _compute_residual_mean(spikes)) > MIN_MEAN_STRENGTH:
            # The signal is below the spectral threshold, so only its mean is observable.
            return Spiked.estimate_from_mean(mean, noise)
        return Spiked(0, noise=noise, centred=_is_centred(spikes))
    ensemble = noise
    for index in reversed(range(1, spikes.signal_count)):
        strength, signal = float(spikes.strengths[index]), spikes.signals[index]
        ensemble = Spiked.estimate_parameters(strength, signal, ensemble, expected, False, ratio)
    strength, signal = float(spikes.strengths[0]), spikes.signals[0]
    return Spiked.estimate_parameters(
        strength, signal, ensemble, expected, _is_centred(spikes), ratio
    )


def _is_signal_missed(observed: Array, fit: SpikeFit, other: SpikeDecomposition) -> bool:
    """Return whether most of the leading signal of `other` is in the residual of `fit`."""
    scaling, ratio, spikes = fit
    signals = other.signals[:1].astype(float)
    signals[:, other.excluded_rows] = 0
    u = normalize_vectors(signals)[0]
    rayleigh_quotient = (u @ observed @ u - scaling.diagonal) / scaling.scale
    explained = spikes.strengths @ (spikes.signals @ u) ** 2
    strength = compute_spike_strength(rayleigh_quotient - explained, ratio)
    return bool(strength > max(spikes.significant_strength, other.strengths[0] / 2))


def _is_mean_explained(fit: SpikeFit) -> bool:
    """Return whether the leading signal is mostly along 1, or else leaves the noise centred."""
    _, ratio, spikes = fit
    if not len(spikes.strengths):
        return False
    n, strength = len(spikes.residual), float(spikes.strengths[0])
    overlap = float(compute_signal_overlap(strength, ratio))
    alignment = float(spikes.signals[0].sum() ** 2 / n)
    noise_mean = _compute_residual_mean(spikes) - strength * (alignment / overlap - alignment)
    return alignment > overlap / 2 or abs(noise_mean) * overlap < 3 * (2 / n) ** 0.5


def _compute_residual_mean(spikes: SpikeDecomposition) -> float:
    """Return the residual's mean, as the strength of a spike along 1."""
    scaling = fit_scaling(_select_clean_entries(spikes.residual, spikes))
    return compute_offset_strength(scaling, len(spikes.residual))


def _fit_residual_scaling(spikes: SpikeDecomposition, ratio: float, subtracted: float) -> Scaling:
    """Return the residual's scaling, with a Newton step for the centre.

    A signal with mean m·√(E s²) absorbs all but (1 − m²)² of an error in the centre. If the centre
    is then indistinguishable from 0, the step restores what was `subtracted`.
    """
    n = len(spikes.residual)
    scaling = fit_scaling(_select_clean_entries(spikes.residual, spikes))
    if not len(spikes.strengths):
        return scaling
    strength = float(spikes.strengths[0])
    alignment, *other_alignments = (spikes.signals.sum(axis=1) ** 2 / n).tolist()
    # A second outlier along 1 is an error in the centre, and not a signal.
    is_constant = np.array(other_alignments) > 0.5
    constant_strength = sum(spikes.strengths[1:] * other_alignments * is_constant)
    overlap = max(float(compute_signal_overlap(strength, ratio)), 0.3)
    true_alignment = min(alignment / overlap, max(alignment, 0.7))
    sensitivity = max(1 - true_alignment, 0.3) ** 2
    bias = (constant_strength - strength * (true_alignment - alignment)) / n
    centre = float(scaling.centre + bias) / sensitivity
    if sensitivity < 0.9 and n * abs(centre + subtracted) * sensitivity < 3 * (2 / n) ** 0.5:
        centre = -subtracted
    return Scaling(centre, scaling.scale, scaling.diagonal)


def _fit_uncentred_scaling(spikes: SpikeDecomposition) -> Scaling:
    """Return the residual's scaling with centre 0. The diagonal keeps the signals' mean too."""
    noise = spikes.residual.copy()
    noise[np.diag_indices(len(noise))] -= spikes.strengths @ spikes.signals.mean(axis=1) ** 2
    scaling = fit_scaling(_select_clean_entries(noise, spikes))
    diagonal = scaling.diagonal if scaling.diagonal != scaling.centre else 0.0
    return Scaling(0.0, scaling.scale, diagonal)


def _estimate_residual_ratio(spikes: SpikeDecomposition) -> float:
    """Estimate √(n/p). A small block tests whether it is positive, and a large one measures it."""
    n = len(spikes.residual)
    for size in (choose_triangle_block_size(n), MAX_TRIANGLE_BLOCK_SIZE):
        block = _extract_clean_block(spikes.residual, spikes.excluded_rows, size)
        block[np.abs(block) >= spikes.min_outlier] = 0
        if not (ratio := estimate_sqrt_aspect_ratio(block, n)):
            return 0.0
    # Each eigenvector removes this much of the noise's tr X³.
    return ratio + float(np.sum(6 * ratio + 3 / spikes.strengths)) / n


def _is_centred(spikes: SpikeDecomposition) -> bool:
    """Return whether the row sums vary far less than those of independent entries."""
    signal_sums = spikes.strengths * spikes.signals.sum(axis=1) @ spikes.signals
    sums = np.delete(spikes.residual.sum(axis=1) + signal_sums, spikes.excluded_rows)
    return len(spikes.residual) >= 50 and bool(sums.std() < CENTRING_LEAK)


def _select_clean_entries(noise: Array, spikes: SpikeDecomposition) -> CleanEntries:
    """Omit a few excluded rows whole. Many are the noisiest clean rows, which the scale needs."""
    rows, bound = spikes.excluded_rows, np.nextafter(np.float32(spikes.min_outlier), 0)
    return CleanEntries(noise, rows, -bound, bound, len(rows) <= len(noise) // 10)


def _extract_clean_block(matrix: Array, excluded_rows: Array, size: int) -> Array:
    rows = np.delete(np.arange(len(matrix)), excluded_rows)
    rows = rows[np.linspace(0, len(rows) - 1, min(size, len(rows))).astype(int)]
    return matrix[np.ix_(rows, rows)]

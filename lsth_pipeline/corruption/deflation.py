"""Deflation: draws of a clean block that keep what its corruption left of it.

An additive corruption is subtracted, and new noise supplies only the directions that its fit used.
A corruption of discrete entries, such as added edges, is undone with as few changes as possible.
Entries are those of √n·X, less any signal.
"""

import numpy as np

from lsth_pipeline.corruption.additive import (
    MAX_OUTLIER_FRACTION,
    TAIL_PROBABILITIES,
    AdditiveFit,
    AdditiveFitter,
    compute_group_means,
)
from lsth_pipeline.ensembles import Ensemble
from lsth_pipeline.ensembles.distributions import Distribution
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.linalg.subspace import compute_leading_eigenpairs

MIN_BLOCK_SIZE = 6  # a smaller block has too few entries to test, or to matter
MAX_Z_SCORE = 3.5  # of each test of the residual
# The residual's variance may differ from 1 by this factor. It covers a fitted scale, the unequal
# rows of a correlation matrix, and outliers that are too small to locate.
MAX_VARIANCE_RATIO = 1.2
MIN_RETAINED_FRACTION = 0.6  # a fit with more degrees of freedom can make any noise pass
# Entries lie on a discrete support if this fraction of them is within a quarter of its smallest
# gap. Continuous entries reach ½.
MIN_DISCRETE_FRACTION = 0.8


def deflate_block(
    block: Array, noise: Array, ensemble: Ensemble, n: int, rng: np.random.Generator
) -> Array | None:
    """Draw clean blocks that are consistent with the corrupted `block`.

    Args:
        block: The observed entries, of shape (k, k).
        noise: Clean blocks in antithetic pairs, of shape (count, k, k).
        ensemble: The distribution of the clean matrix.
        n: The size of that matrix.
        rng: Selects which entries of a discrete block were overwritten.

    Returns:
        One draw for each block of `noise`, or None if `block` retains no clean entries.
    """
    if len(block) < MIN_BLOCK_SIZE:
        return None
    distribution = ensemble.distribution
    fitter = AdditiveFitter(block, distribution, _estimate_spectral_edge(noise, ensemble, n))
    fit = fitter.fit_corruption()
    if _is_clean(fit, fitter):
        if not _is_on_support(fit.residual[~fit.is_outlier], distribution):
            return _sample_removed_directions(block, fit, noise, ensemble)
        # Rounding recovers the removed directions too, unless it only restores the corruption.
        rounded = distribution.support[0][_find_nearest_values(fit.residual, distribution)]
        rounded[fit.is_outlier] = 0
        has_clean_mean = abs(rounded.mean()) < MAX_Z_SCORE * 2**0.5 / len(block)
        if has_clean_mean and not fitter.has_outlying_eigenvalue(rounded):
            return np.where(fit.is_outlier, noise, rounded.astype(noise.dtype))
    entries = block[np.tri(len(block), k=-1, dtype=bool)]
    if np.ptp(entries) and _is_on_support(entries, distribution):
        return _sample_overwritten_entries(block, fit.dense.groups, noise, distribution, rng)
    return None


def compute_entry_bounds(ensemble: Ensemble, size: int) -> Array:
    """Return the range of each entry of a clean block, with shape (2, `size`, `size`)."""
    levels = np.array([TAIL_PROBABILITIES[0], 1 - TAIL_PROBABILITIES[0]])
    entry_std = np.where(np.eye(size), ensemble.diagonal, 1)
    return ensemble.distribution.quantile(levels)[:, None, None] * entry_std


def _estimate_spectral_edge(noise: Array, ensemble: Ensemble, n: int) -> float:
    """Bound a clean block's norm, with a margin for its fluctuation.

    The edge of the bulk has a formula. Sparse or heavy-tailed entries put eigenvalues beyond it,
    which the clean blocks `noise` show.
    """
    size = noise.shape[1]
    bulk_edge = 2 * size**0.5 + size * ensemble.get_sqrt_aspect_ratio(n) / n**0.5
    samples = noise[:8:2] if ensemble.distribution.kurtosis > 0.1 else noise[:0]
    norms = [abs(float(compute_leading_eigenpairs(sample, 4)[0][0])) for sample in samples]
    return max([bulk_edge, *norms]) * (1 + size ** (-2 / 3))


def _is_clean(fit: AdditiveFit, fitter: AdditiveFitter) -> bool:
    """Test the residual's outlier count, variance and spectrum against the ensemble's."""
    size = len(fit.residual)
    standard_error = np.sqrt((fitter.distribution.kurtosis + 2) / (size * (size - 1) / 2))
    max_ratio = MAX_VARIANCE_RATIO * np.exp(MAX_Z_SCORE * standard_error)
    return bool(
        np.count_nonzero(fit.is_outlier) - size <= MAX_OUTLIER_FRACTION * size * (size - 1)
        and fit.retained_count >= MIN_RETAINED_FRACTION * size * (size - 1)
        and 1 / max_ratio < fit.variance < max_ratio
        and not fitter.has_outlying_eigenvalue(fit.residual)
    )


def _sample_removed_directions(
    block: Array, fit: AdditiveFit, noise: Array, ensemble: Ensemble
) -> Array:
    """Return the residual, plus the part of each block of `noise` that the fit would remove."""
    size = len(block)
    residual, is_unknown = fit.residual.astype(noise.dtype), fit.is_outlier.copy()
    diagonal = np.diagonal(block - fit.dense.values)
    # The mean square of `size` standard normals has variance 2/size.
    max_diagonal_variance = ensemble.diagonal**2 * (1 + MAX_Z_SCORE * np.sqrt(2 / size))
    if np.square(diagonal).mean() < MAX_VARIANCE_RATIO * max_diagonal_variance:
        np.fill_diagonal(residual, diagonal)
        np.fill_diagonal(is_unknown, False)

    directions = fit.dense.directions.astype(noise.dtype)
    images = directions @ noise
    half = directions.T @ (images - images @ directions.T @ directions / 2)
    draws = residual + half + half.mT
    draws += compute_group_means(noise - draws, fit.dense.groups)
    low, high = compute_entry_bounds(ensemble, size)
    np.clip(draws, low, high, out=draws)
    np.copyto(draws, noise, where=is_unknown)
    return (draws + draws.mT) / 2


def _sample_overwritten_entries(
    block: Array, groups: Array, noise: Array, distribution: Distribution, rng: np.random.Generator
) -> Array:
    """Draw from the maximal coupling of the block's entries with `distribution`.

    In each pair of `groups`, a value that is too frequent is kept with the ratio of its expected to
    its observed frequency, and otherwise becomes a value that is too rare. So a missing edge of a
    planted dense subgraph is always kept.
    """
    values, probabilities = distribution.support
    rows, columns = np.triu_indices(len(block), 1)
    value_indices = _find_nearest_values(block[rows, columns], distribution)
    group_pairs = np.sort([groups[rows], groups[columns]], axis=0)
    cells = np.unique(group_pairs[0] * len(block) + group_pairs[1], return_inverse=True)[1]
    frequencies = np.zeros((cells.max() + 1, len(values)))
    np.add.at(frequencies, (cells, value_indices), 1 / np.bincount(cells)[cells])

    transitions = (probabilities - frequencies).clip(0)
    transitions = (transitions / transitions.sum(axis=1, keepdims=True).clip(1e-300))[cells]
    kept = (probabilities[value_indices] / frequencies[cells, value_indices]).clip(max=1)
    transitions *= 1 - kept[:, None]
    transitions[np.arange(len(kept)), value_indices] += kept
    thresholds = transitions.cumsum(axis=1)[:, :-1]

    draws = noise.copy()
    for pair in draws.reshape(-1, 2, *block.shape):
        levels = rng.random((len(rows), 1))
        drawn_indices = (np.stack([levels, 1 - levels]) > thresholds).sum(axis=2)
        pair[:, rows, columns] = pair[:, columns, rows] = values[drawn_indices]
    return draws


def _find_nearest_values(entries: Array, distribution: Distribution) -> Array:
    """Return the index in the support of the value that is nearest to each entry."""
    values = distribution.support[0]
    return np.searchsorted((values[1:] + values[:-1]) / 2, entries)


def _is_on_support(entries: Array, distribution: Distribution) -> bool:
    if not distribution.is_discrete:
        return False
    values = distribution.support[0]
    distances = np.abs(entries - values[_find_nearest_values(entries, distribution)])
    return bool((distances < np.diff(values).min() / 4).mean() > MIN_DISCRETE_FRACTION)

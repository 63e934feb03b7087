"""Separation of signals from a corrupted block, when both produce outlying eigenvalues.

A block is supported on at most k rows, and a signal on many more. Rows on which an outlying
eigenvector is localised are excluded until none is left, and the signals are then estimated from
the other rows.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import eigsh

from lsth_pipeline.corruption.budget import compute_max_budget
from lsth_pipeline.detection.observation import MIN_OUTLIER_RATIO, select_top
from lsth_pipeline.detection.strips import NORMAL_MAD, compute_residual_strip, shrink_strip
from lsth_pipeline.ensembles import Ensemble
from lsth_pipeline.ensembles.distributions import SIGNIFICANT_STRENGTH, compute_significant_strength
from lsth_pipeline.ensembles.spiked.ensemble import compute_signal_overlap, compute_spike_strength
from lsth_pipeline.ensembles.spiked.signals import Signal
from lsth_pipeline.linalg.operators import Array, normalize_vectors
from lsth_pipeline.linalg.scaling import Scaling

MAX_ENTRY = 1e6  # entries are clipped to this, so that their squares fit in float32
EIGENPAIR_COUNT = 6  # eigenvectors of similar eigenvalues mix, so they are unmixed together
MAX_ITERATIONS = 8
# Row noise is unequal if the row energies vary this many times more than by chance.
MAX_ENERGY_DISPERSION = 1.5
# A signal has at least this fraction of its eigenvector, beyond noise, outside any k rows.
MIN_DELOCALIZED_FRACTION = 0.02
# The kurtosis of a vector on its support is 1 for a constant or signed block, and 2 to 3 for a
# sparse Gaussian signal.
MAX_FLAT_KURTOSIS = 1.4
MAX_FLAT_FRACTION = 0.25  # of the rows; a flat vector on more is a signal
DEFAULT_LOCALIZED_FRACTION = 0.05  # stands for ε if that is "auto"
MAX_SPARSE_SIGNAL_DENSITY = 0.25
# An entry is isolated if it is this many times the `ISOLATION_RANK`-th largest entries of its
# row and its column. A signal or a block has several large entries in each of its rows.
ISOLATION_RATIO, ISOLATION_RANK = 3, 5


class SpikeDecomposition(NamedTuple):
    """Y = Σ_j θ_j u_j u_jᵀ + residual off the diagonal, in standard units.

    Attributes:
        residual: In float32, with Y's own diagonal.
        strengths: The θ_j, in descending order.
        signals: The u_j, as rows.
        excluded_rows: The rows on which an outlier was localised.
        sqrt_aspect_ratio: The noise's √(n/p), which the strengths assume.
        min_outlier: The smallest magnitude of an isolated outlier in `residual`, or ∞.
    """

    residual: Array
    strengths: Array
    signals: Array
    excluded_rows: Array
    sqrt_aspect_ratio: float
    min_outlier: float

    @property
    def significant_strength(self) -> float:
        return compute_significant_strength(len(self.residual), self.sqrt_aspect_ratio)

    @property
    def signal_count(self) -> int:
        return int(np.count_nonzero(self.strengths > self.significant_strength))

    def compute_signal_rows(self, rows: Array) -> Array:
        """Return the signals' part of the matrix in `rows`."""
        return (self.signals[:, rows].T * self.strengths.astype(np.float32)) @ self.signals

    def compute_signal_block(self, rows: Array) -> Array:
        """Return the signals' part of the principal block on `rows`."""
        factor = self.signals[:, rows] * np.sqrt(self.strengths, dtype=np.float32)[:, None]
        return factor.T @ factor

    def equalize_row_noise(self) -> Array:
        """Return the residual, rescaled to one noise level if the rows' levels differ.

        A correlation matrix has the least noise in the rows that load most on the signal. The
        other rows have uniformly higher energy, and must not be detected as a block.
        """
        n, squares = len(self.residual), np.square(self.residual)
        np.fill_diagonal(squares, 0)
        energies = np.delete(squares, self.excluded_rows, axis=1).sum(axis=1)
        median = np.median(energies)
        expected_mad = median * NORMAL_MAD * np.sqrt(2 * (1 + self.sqrt_aspect_ratio**2) / n)
        is_equal = np.median(np.abs(energies - median)) <= MAX_ENERGY_DISPERSION * expected_mad
        if is_equal or not (len(self.strengths) and self.sqrt_aspect_ratio):
            return self.residual
        levels = np.sqrt(np.maximum(energies / median, 0.01))
        equalized = self.residual / np.outer(levels, levels)
        np.fill_diagonal(equalized, self.residual.diagonal())
        return equalized


def is_sparse_signal(signal: Signal | None) -> bool:
    """Return whether `signal` is sparse enough to be mistaken for a block."""
    return signal is not None and _is_sparse(signal.sample(1000, np.random.default_rng(0)))


def has_sparse_signal(ensemble: Ensemble) -> bool:
    spikes = ensemble.sample_spikes(1000, np.random.default_rng(0))
    return any(_is_sparse(signal) for _, signal in spikes)


def _is_sparse(vector: Array) -> bool:
    return bool(0 < np.count_nonzero(vector) < MAX_SPARSE_SIGNAL_DENSITY * vector.size)


def is_flat(values: Array) -> bool:
    """Return whether `values` have nearly equal magnitudes."""
    return len(values) > 0 and np.mean(values**4) < MAX_FLAT_KURTOSIS * np.mean(values**2) ** 2


def get_max_localized_size(budget: int, n: int) -> int:
    """Return the number of rows on which any vector counts as a corruption."""
    return budget if budget < compute_max_budget(n) else int(DEFAULT_LOCALIZED_FRACTION * n)


def decompose_spikes(
    observed: Array, scaling: Scaling, sqrt_aspect_ratio: float, budget: int, is_sparse: bool
) -> SpikeDecomposition:
    """Estimate the signals of Y, unaffected by at most `budget` corrupted rows.

    If the expected signal `is_sparse`, a localised outlier counts as the signal when it is the only
    one that could be.
    """
    n = len(observed)
    matrix = scaling.standardize(observed).clip(-MAX_ENTRY, MAX_ENTRY).astype(np.float32)
    max_size = get_max_localized_size(budget, n)
    isolated = _find_isolated_entries(matrix)
    outliers = matrix[isolated]
    matrix[isolated] = 0
    gross_rows = _find_gross_rows(matrix, max_size)
    for size in (max_size, 0) if is_sparse else (max_size,):
        excluded, values, vectors = _exclude_localized_rows(
            matrix, gross_rows, sqrt_aspect_ratio, size
        )
        if (compute_spike_strength(values, sqrt_aspect_ratio) > SIGNIFICANT_STRENGTH).any():
            break
    values, vectors = values[values > 0], vectors[values > 0]
    values, vectors = _extend_eigenpairs(matrix, excluded, values, vectors, sqrt_aspect_ratio)
    strengths = compute_spike_strength(values, sqrt_aspect_ratio)
    min_outlier = float(np.abs(outliers).min(initial=np.inf))
    decomposition = SpikeDecomposition(
        matrix, strengths, vectors, excluded, sqrt_aspect_ratio, min_outlier
    )
    diagonal = matrix.diagonal().copy()
    matrix -= decomposition.compute_signal_block(np.arange(n))
    np.fill_diagonal(matrix, diagonal)
    matrix[isolated] = outliers
    return decomposition


def _find_isolated_entries(matrix: Array) -> tuple[Array, Array]:
    """Return the indices of scattered outliers, which may lie in more rows than any budget."""
    row_maxima = np.maximum(matrix.max(axis=1), -matrix.min(axis=1))
    bound = MIN_OUTLIER_RATIO * np.quantile(row_maxima, 0.25)
    rows = np.flatnonzero(row_maxima > bound)
    magnitudes, rank = np.abs(matrix[rows]), min(ISOLATION_RANK, len(matrix))
    scales = np.sqrt(ISOLATION_RATIO * np.partition(magnitudes, -rank)[:, -rank])
    first, second = np.nonzero(magnitudes[:, rows] > np.outer(scales, scales).clip(bound))
    return rows[first], rows[second]


def _find_gross_rows(matrix: Array, max_size: int) -> Array:
    """Return the rows whose entries, or a few of them, are far larger than the other rows'.

    Each would otherwise produce its own outliers. Excluding a clean row costs only its entries.
    """
    n = len(matrix)
    row_maxima = np.maximum(matrix.max(axis=1), -matrix.min(axis=1))
    # Of any k + 1 rows one is clean, unless whole columns are corrupted.
    is_gross = row_maxima > 30 * np.sort(row_maxima)[-max_size - 1]
    scales = np.quantile(np.abs(matrix[:, :: -(-n // 200)]), 0.6, axis=1)
    is_gross |= scales > 1.5 * np.sort(scales)[-max_size - 1]
    return np.flatnonzero(is_gross)


def _exclude_localized_rows(
    matrix: Array, excluded: Array, sqrt_aspect_ratio: float, max_size: int
) -> tuple[Array, Array, Array]:
    """Extend `excluded`, and return it with the outlying eigenpairs of the other rows."""
    n = len(matrix)
    for iteration in range(1, MAX_ITERATIONS + 1):
        remainder = matrix.copy()
        remainder[excluded] = remainder[:, excluded] = 0
        shrinkage = (1 - len(excluded) / n) ** 0.5  # of the remainder's scale and aspect ratio
        ratio = sqrt_aspect_ratio * shrinkage
        values, vectors = _compute_outlying_eigenpairs(remainder, shrinkage, ratio)
        strengths = compute_spike_strength(np.abs(values) / shrinkage, ratio)
        noise_fractions = 1 - compute_signal_overlap(strengths, ratio)
        localized = _find_localized_rows(vectors, noise_fractions, max_size)
        signal_count = np.count_nonzero((values > 0) & (strengths > SIGNIFICANT_STRENGTH))
        if not len(localized) and signal_count > 1:
            # One of several signals may be a block that exceeds the budget.
            localized = _find_localized_rows(vectors, noise_fractions, min(2 * max_size, n // 4))
            flat_size = int(MAX_FLAT_FRACTION * n)
            flat = _find_localized_rows(vectors, noise_fractions, flat_size, require_flat=True)
            localized = np.union1d(localized, flat)
        partners = _find_partner_rows(matrix, excluded, vectors, max_size)
        extended = np.unique(np.concatenate([excluded, localized, partners]))
        if iteration == MAX_ITERATIONS or not len(excluded) < len(extended) <= compute_max_budget(
            n
        ):
            break
        excluded = extended
    return excluded, values, vectors


def _compute_outlying_eigenpairs(
    matrix: Array, scale: float, sqrt_aspect_ratio: float
) -> tuple[Array, Array]:
    """Return the eigenpairs that are 1.5 Tracy–Widom units outside the bulk, descending."""
    n = len(matrix)
    if n <= 8 * EIGENPAIR_COUNT or not matrix.any():  # ARPACK accepts neither
        values, vectors = np.linalg.eigh(matrix)
    else:
        start = np.random.default_rng(0).standard_normal(n, np.float32)
        values, vectors = eigsh(
            matrix, EIGENPAIR_COUNT, v0=start, ncv=7 * EIGENPAIR_COUNT, tol=0.03
        )
    margin = 1.5 * n ** (-2 / 3) * (1 + sqrt_aspect_ratio) ** (4 / 3)
    is_outlier = (values / scale > 2 + sqrt_aspect_ratio + margin) | (values / scale < -2 - margin)
    return values[is_outlier][::-1], vectors.T[is_outlier][::-1]


def _find_localized_rows(
    vectors: Array, noise_fractions: Array, max_size: int, require_flat: bool = False
) -> Array:
    """Return the support of each combination of `vectors` that is noise outside `max_size` rows.

    `noise_fractions` is the fraction of each eigenvector that its eigenvalue attributes to noise.
    """
    n, rows = vectors.shape[1], np.zeros(0, int)
    for vector in vectors if max_size else []:
        for _ in range(3):
            support = select_top(vector**2, max_size)
            outside = np.delete(vectors, support, axis=1)
            # Centring the features spreads the negated batch effect evenly over the other rows.
            if vector[support].sum() * np.delete(vector, support).sum() < 0:
                outside -= outside.mean(axis=1, keepdims=True)
            expected_noise = np.diag(noise_fractions) * (1 - max_size / n)
            excess_energies, combinations = np.linalg.eigh(outside @ outside.T - expected_noise)
            nearest = np.abs((vectors @ vector) @ combinations).argmax()
            vector = combinations[:, nearest] @ vectors
        if excess_energies[nearest] < MIN_DELOCALIZED_FRACTION + n**-0.5:
            support = _find_outlying_coordinates(vector)
            if not require_flat or is_flat(vector[support]):
                rows = np.union1d(rows, support)
    return rows


def _find_partner_rows(matrix: Array, excluded: Array, vectors: Array, max_size: int) -> Array:
    """Return the rows with far more energy in the excluded columns than a clean row has."""
    energies = np.square(compute_residual_strip(matrix, excluded, vectors)).sum(axis=0)
    threshold = max(6 * np.sort(energies)[-max_size - 1], 0.25)  # less barely moves an eigenvalue
    return np.flatnonzero(energies > threshold)


def _find_outlying_coordinates(vector: Array) -> Array:
    """Threshold at half the median outlier, clipped to between 3 and 5 standard deviations."""
    magnitudes = np.abs(vector - np.median(vector))
    std = np.median(magnitudes) / NORMAL_MAD
    outliers = magnitudes[magnitudes > 4 * std]
    if not len(outliers):
        return np.zeros(0, int)
    return np.flatnonzero(magnitudes > np.clip(np.median(outliers) / 2, 3 * std, 5 * std))


def _extend_eigenpairs(
    matrix: Array, excluded: Array, values: Array, vectors: Array, sqrt_aspect_ratio: float
) -> tuple[Array, Array]:
    """Return the eigenpairs on all rows, with the excluded block replaced by the signals' part."""
    if not (len(excluded) and len(values)):
        return values, vectors
    block = np.ix_(excluded, excluded)
    original, vectors = matrix[excluded], vectors.copy()
    matrix[excluded] = shrink_strip(matrix, excluded, vectors, sqrt_aspect_ratio)
    matrix[:, excluded] = matrix[excluded].T
    vectors[:, excluded] = vectors @ matrix[:, excluded] / values[:, None]
    for _ in range(8):
        vectors = np.linalg.qr(normalize_vectors(vectors).T)[0].T
        restricted = vectors[:, excluded]
        strengths = compute_spike_strength(values, sqrt_aspect_ratio)
        matrix[block] = restricted.T * strengths @ restricted
        images = vectors @ matrix
        values, rotation = np.linalg.eigh(images @ vectors.T)
        values, vectors = values[::-1], rotation.T[::-1] @ images
    matrix[excluded], matrix[:, excluded] = original, original.T
    return values, normalize_vectors(vectors)

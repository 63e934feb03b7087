"""The joint fit of an additive corruption of a block: low rank plus sparse.

Fits are tried in order of their dimension. The clean block's row sums, which matter most to AMP,
survive a fit by a few constants, but not the removal of an estimated eigenvector near 1.
Entries are those of √n·X, less any signal.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.special import ndtri

from lsth_pipeline.ensembles.distributions import Distribution
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.linalg.subspace import compute_leading_eigenpairs

MAX_RANK = 24
MAX_GROUP_COUNT = 8
MAX_ITERATIONS = 20
CONVERGENCE_TOLERANCE = 0.1  # of the change in any fitted entry, in standard deviations
FALSE_DISCOVERY_RATE = 0.1  # among the outlying entries; a false one is merely resampled
MAX_OUTLIER_FRACTION = 0.2  # with more, the block is noise of heavier tails
# The two-sided tail probabilities at which the Benjamini–Hochberg procedure may cut.
TAIL_PROBABILITIES = np.geomspace(1e-7, FALSE_DISCOVERY_RATE * MAX_OUTLIER_FRACTION, 16)
# An entry is an outlier only this far beyond a discrete support, since the dense fit has an error.
SUPPORT_MARGIN = 0.5
# The upper quartile of |entries| for standard normals of which a tenth are outliers. A residual
# with a larger one still holds part of the dense corruption, and its thresholds are scaled up.
MAX_CLEAN_QUARTILE = 1.4
# Outliers may cover a low-rank part only if the other entries are about as small as clean ones.
MAX_CONCEALING_VARIANCE = 1.5


class DensePart(NamedTuple):
    """A matrix that is constant on each pair of groups of rows, plus one of low rank.

    Attributes:
        values: The matrix.
        groups: Each row's group, numbered from 0.
        directions: The low-rank part's orthonormal eigenvectors, as rows.
    """

    values: Array
    groups: Array
    directions: Array


class AdditiveFit(NamedTuple):
    """A fitted corruption, and the entries that remain.

    Attributes:
        is_outlier: The mask of the sparse part, and of the diagonal.
        residual: The block less `dense`, and 0 at the outliers.
    """

    dense: DensePart
    is_outlier: Array
    residual: Array

    @property
    def retained_count(self) -> float:
        """The number of entries, less the outliers and the degrees of freedom of `dense`."""
        size, group_count = len(self.residual), self.dense.groups.max() + 1
        fraction = (1 - len(self.dense.directions) / size) ** 2 - (group_count / size) ** 2
        return float(fraction * max(1, np.count_nonzero(~self.is_outlier)))

    @property
    def variance(self) -> float:
        return float(np.square(self.residual).sum() / self.retained_count)


@dataclass(frozen=True)
class AdditiveFitter:
    """Fits of one block.

    Attributes:
        block: The observed entries.
        distribution: That of a clean entry.
        spectral_edge: An upper bound on the norm of a clean block.
    """

    block: Array
    distribution: Distribution
    spectral_edge: float

    def fit_corruption(self) -> AdditiveFit:
        """Return the fit of lowest dimension that leaves no outlying eigenvalue."""
        size = len(self.block)
        shift = np.median(self.block) - self.distribution.quantile(np.array([0.5]))
        constant = self._alternate_fits(partial(self._fit_groups, np.zeros(size, int)), shift)
        has_outliers = np.count_nonzero(constant.is_outlier) > size
        may_conceal_structure = has_outliers and constant.variance < MAX_CONCEALING_VARIANCE
        if not (may_conceal_structure or self.has_outlying_eigenvalue(constant.residual)):
            return constant
        starts = [constant.dense.values]
        if has_outliers:  # they may be the largest entries of the low-rank part
            starts.append(self._fit_low_rank(self.block, self.block).values)
        low_rank = max(
            (self._alternate_fits(self._fit_low_rank, start) for start in starts),
            key=lambda fit: fit.retained_count / max(1, fit.variance),
        )
        directions = low_rank.dense.directions
        # Constants on g groups have rank at most g, and distinct groups need not raise the rank.
        group_counts = range(max(2, len(directions)), min(MAX_GROUP_COUNT, size // 4) + 1)
        if len(directions) and group_counts:
            tree = ward(low_rank.dense.values @ directions.T)
            for group_count in group_counts[:3]:
                groups = fcluster(tree, group_count, "maxclust") - 1
                fit = self._alternate_fits(partial(self._fit_groups, groups), low_rank.dense.values)
                is_as_close = fit.variance < low_rank.variance * (1 + 4 / size)
                if is_as_close and not self.has_outlying_eigenvalue(fit.residual):
                    return fit
        return low_rank

    def has_outlying_eigenvalue(self, residual: Array) -> bool:
        """Return whether the norm of `residual` exceeds that of noise with its variance."""
        return bool(len(self._find_outlying_eigenpairs(residual, residual)[0]))

    def _find_outlying_eigenpairs(self, matrix: Array, residual: Array) -> tuple[Array, Array]:
        """Return the eigenpairs of `matrix` beyond the edge of noise as large as `residual`.

        A few large eigenvalues inflate the variance of a small block. Noise has no gap in its
        spectrum, so an eigenvalue of twice the largest one that cannot be kept is outlying too.
        """
        values, vectors = compute_leading_eigenpairs(matrix, min(MAX_RANK, len(matrix) // 4) + 1)
        edge = min(self.spectral_edge * np.sqrt(np.square(residual).mean()), 2 * abs(values[-1]))
        is_outlying = np.abs(values[:-1]) > max(edge, self.spectral_edge)
        return values[:-1][is_outlying], vectors[:-1][is_outlying]

    def _alternate_fits(
        self, fit_dense: Callable[[Array, Array], DensePart], values: Array
    ) -> AdditiveFit:
        """Alternate between locating the outliers and fitting the dense part, from `values`."""
        for _ in range(MAX_ITERATIONS):
            is_outlier = self._find_outliers(self.block - values)
            imputed = np.where(is_outlier, values, self.block)
            dense = fit_dense(imputed, imputed - values)
            change, values = np.abs(dense.values - values).max(), dense.values
            if change < CONVERGENCE_TOLERANCE:
                break
        return AdditiveFit(dense, is_outlier, np.where(is_outlier, 0, self.block - values))

    def _find_outliers(self, residual: Array) -> Array:
        """Flag entries by the Benjamini–Hochberg procedure, at the residual's robust scale."""
        entries = np.sort(residual[np.tri(len(residual), k=-1, dtype=bool)])
        scale = max(1, np.quantile(np.abs(entries), 0.75) / MAX_CLEAN_QUARTILE)
        levels, quantile = TAIL_PROBABILITIES / 2, self.distribution.quantile
        margin = SUPPORT_MARGIN if self.distribution.is_discrete else 0
        lows = scale * np.minimum(ndtri(levels), quantile(levels) - margin)
        highs = scale * np.maximum(-ndtri(levels), quantile(1 - levels) + margin)
        counts = len(entries) - np.searchsorted(entries, highs) + np.searchsorted(entries, lows)
        # One entry is discounted: a false discovery discards the block's largest clean entry.
        is_significant = TAIL_PROBABILITIES * len(entries) <= FALSE_DISCOVERY_RATE * (counts - 1)
        cut = np.flatnonzero(is_significant).max(initial=0)
        return (residual < lows[cut]) | (residual > highs[cut]) | np.eye(len(residual), dtype=bool)

    @staticmethod
    def _fit_groups(groups: Array, imputed: Array, _: Array) -> DensePart:
        return DensePart(compute_group_means(imputed, groups), groups, np.zeros((0, len(groups))))

    def _fit_low_rank(self, imputed: Array, residual: Array) -> DensePart:
        """Keep the outlying eigenvalues; one of them becomes a constant if that suffices."""
        groups = np.zeros(len(imputed), int)

        def fit_remainder(constant: float) -> DensePart:
            values, vectors = self._find_outlying_eigenpairs(imputed - constant, residual)
            return DensePart(constant + vectors.T * values @ vectors, groups, vectors)

        fit = fit_remainder(0)
        # Subtracting 1/(1ᵀL⁺1) from every entry of L lowers its rank if 1 is in its range.
        eigenvalues = np.vecdot(fit.directions @ fit.values, fit.directions)
        if inverse_constant := (fit.directions.sum(axis=1) ** 2 / eigenvalues).sum():
            with_constant = fit_remainder(1 / inverse_constant)
            if len(with_constant.directions) < len(fit.directions):
                return with_constant
        return fit


def compute_group_means(blocks: Array, groups: Array) -> Array:
    """Replace each entry of `blocks` by the mean over its pair of `groups`."""
    indicators = np.eye(groups.max() + 1, dtype=blocks.dtype)[groups]
    averaging = indicators / indicators.sum(axis=0)
    return indicators @ (averaging.T @ blocks @ averaging) @ indicators.T

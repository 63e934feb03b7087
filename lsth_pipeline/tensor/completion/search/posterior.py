"""The variational posterior over the factors.

The model is y = Σ_r a_ir·b_jr·c_kr + noise. The rows of each factor have a common Gaussian prior,
whose parameters are also estimated.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate, pairwise
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lsth_pipeline.kernels import compile_kernel
from lsth_pipeline.tensor.atoms import Atoms
from lsth_pipeline.tensor.completion.search import moments
from lsth_pipeline.tensor.completion.search.regression import invert_systems
from lsth_pipeline.tensor.entries import Floats


@dataclass(frozen=True)
class Posterior:
    """The state of a fit.

    Attributes:
        table: The packed moments of every factor row, mode after mode.
        shape: The shape of the tensor.
        noise_variance: The estimated variance of the noise in one entry.
        evidence: A lower bound on log p(y), up to a constant; −∞ if it has not been computed.
        row_priors: The priors fitted to `table`; None if they have not been computed.
    """

    table: Floats
    shape: tuple[int, ...]
    noise_variance: float
    evidence: float = -np.inf
    row_priors: RowPriors | None = None

    @classmethod
    def create_empty(cls, shape: tuple[int, ...]) -> Posterior:
        """Return the posterior of rank 0, which attributes values of mean square 1 to noise."""
        return cls(np.empty((sum(shape), 0)), shape, noise_variance=1.0)

    @cached_property
    def rank(self) -> int:
        return moments.get_rank(self.table)

    @property
    def factors(self) -> list[Floats]:
        """The posterior mean of each factor."""
        means = moments.get_means(self.table)
        return [means[start:stop] for start, stop in _get_row_ranges(self.shape)]

    @cached_property
    def atoms(self) -> Atoms:
        """The posterior mean of the tensor."""
        return Atoms.from_factors(self.factors)

    @property
    def energies(self) -> Floats:
        """The mean square entry of each atom."""
        starts = [start for start, _ in _get_row_ranges(self.shape)]
        sums = np.add.reduceat(moments.get_means(self.table) ** 2, starts)
        return sums.prod(axis=0) / float(prod(self.shape))

    def append_atoms(self, factors: list[Floats]) -> Posterior:
        """Return a posterior with the columns of `factors` as further atoms of zero variance."""
        means = np.hstack([moments.get_means(self.table), np.vstack(factors)])
        table = moments.pack_point_masses(means)
        triangle_size = self.table.shape[1] - self.rank
        table[:, :triangle_size] = self.table[:, :triangle_size]
        return Posterior(table, self.shape, self.noise_variance)

    def extrapolate_means(self, previous: Posterior, momentum: float) -> Posterior:
        """Return a posterior with the same covariances, after a momentum step from `previous`."""
        means = moments.get_means(self.table)
        table = self.table.copy()
        moments.replace_means(table, means + momentum * (means - moments.get_means(previous.table)))
        return Posterior(table, self.shape, self.noise_variance)

    def select_atoms(self, mask: NDArray[np.bool_]) -> Posterior:
        """Return the marginal posterior of the atoms where `mask` is True."""
        rows, columns = moments.get_triangle_indices(self.rank)
        table = self.table.compress(np.concatenate([mask[rows] & mask[columns], mask]), axis=1)
        return Posterior(table, self.shape, self.noise_variance)


class RowPriors(NamedTuple):
    """The Gaussian prior on the rows of each factor.

    Attributes:
        natural_parameters: One packed row per mode: the precision, then precision·mean.
        divergence: The terms of twice the rows' KL divergence from the priors that involve them.
    """

    natural_parameters: Floats
    divergence: float

    @classmethod
    def from_moments(cls, table: Floats, shape: tuple[int, ...]) -> RowPriors:
        """Fit each mode's prior to its rows of `table`."""
        return cls(*_fit_priors(table, np.array(shape), moments.get_rank(table)))


@compile_kernel(fastmath=True, error_model="numpy")
def _fit_priors(table: Floats, shape: NDArray[np.int64], rank: int) -> tuple[Floats, float]:
    """Return the fields of `RowPriors`. Each mode's covariance is inverted in its own lane."""
    width, order = table.shape[1], len(shape)
    triangle_size, start = width - rank, 0
    scatters, systems = np.zeros((order, width)), np.empty((width, order))
    for mode, row_count in enumerate(shape):
        for row in range(start, start + row_count):
            for p in range(width):
                scatters[mode, p] += table[row, p]
        start += row_count
        p = 0
        for r in range(rank):
            # One pseudo-observation at zero keeps the variance of a short mode positive.
            mean = scatters[mode, triangle_size + r] / (row_count + 1)
            systems[triangle_size + r, mode] = mean
            for s in range(r + 1):
                scatter = (scatters[mode, p] - mean * scatters[mode, triangle_size + s]) / row_count
                scatters[mode, p] = scatter * (1 if r == s else 2)  # Counts both triangles.
                # The off-diagonal entries shrink towards zero.
                systems[p, mode] = scatter * (1 if r == s else row_count / (row_count + rank))
                p += 1
    pivots = invert_systems(systems, rank)
    natural_parameters, divergence = np.empty((order, width)), 0.0
    for mode, row_count in enumerate(shape):
        for p in range(triangle_size):
            natural_parameters[mode, p] = -systems[p, mode]
            divergence -= row_count * systems[p, mode] * scatters[mode, p]
        for r in range(rank):
            natural_parameters[mode, triangle_size + r] = systems[triangle_size + r, mode]
            divergence += row_count * (np.log(pivots[r, mode]) - 1)
    return natural_parameters, divergence


@cache
def _get_row_ranges(shape: tuple[int, ...]) -> list[tuple[int, int]]:
    """Return the start and stop of each mode's rows in the moment table."""
    return list(pairwise(accumulate(shape, initial=0)))

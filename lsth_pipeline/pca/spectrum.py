"""The leading eigenpairs of an operator, and the interface through which the search sees data."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from lsth_pipeline.linalg.operators import Array, Operator

# Eigenpairs computed beyond those requested. A group that mixes with several neighbouring
# components is isolated only in their joint span.
EXTRA_EIGENPAIRS = 6
SEARCH_TOLERANCE = 0.05  # the relative residual that suffices to locate a group
MIN_EFFECT = 0.1  # the default of `Dataset.min_effect`
MAX_ITERATIONS = 200
MAX_BASIS_BLOCKS = 12  # the Krylov basis restarts at this many blocks


class Eigenpairs(NamedTuple):
    """Eigenvalues in descending order, and orthonormal eigenvectors as rows."""

    values: Array
    vectors: Array


@dataclass(frozen=True)
class Spectrum:
    """The leading eigenpairs of the Gram matrix of the retained rows.

    Attributes:
        retained: A boolean mask of the rows that were decomposed.
        values: The eigenvalues, in descending order.
        vectors: The eigenvectors as rows of length n, which are 0 outside `retained`.
        diagonal: The Gram matrix's diagonal: each retained row's squared norm.
    """

    retained: Array
    values: Array
    vectors: Array
    diagonal: Array

    def compute_noise_level(self, rank: int) -> float:
        """Return the mean of the eigenvalues after the first `rank`."""
        residual = self.diagonal[self.retained].sum() - self.values[:rank].sum()
        return float(residual / max(1, self.retained.sum() - rank))

    def compute_row_variances(self, rank: int) -> Array:
        """Return each row's squared projection on the first `rank` components."""
        return self.values[:rank].clip(0) @ self.vectors[:rank] ** 2


class Dataset[S: Spectrum](Protocol):
    """Rows whose Gram matrix can be decomposed without any subset of them."""

    @property
    def n(self) -> int:
        """The number of rows."""

    @property
    def is_centred(self) -> bool:
        """Whether `compute_spectrum` subtracts the mean of the retained rows."""

    @property
    def min_effect(self) -> float:
        """The variance that a group must cost the other rows, in units of the last component."""

    def compute_spectrum(self, retained: Array, count: int, start: S | None = None) -> S:
        """Approximate the top `count` eigenpairs of the `retained` rows, starting from `start`."""

    def propose_groups(self, spectrum: S, budget: int) -> Iterable[Array]:
        """Return the sorted indices of groups that are separate from the other retained rows."""


def compute_top_eigenpairs(
    operator: Operator,
    count: int,
    start: Array | None = None,
    *,
    tolerance: float | None = None,
    converged_count: int | None = None,
    seed: int | None = 0,
) -> Eigenpairs:
    """Compute the largest eigenpairs by a restarted block Krylov method.

    Each iteration is one product with a block, and so one pass over an out-of-core table.

    Args:
        operator: One symmetric matrix.
        count: The number of eigenpairs, which is capped at the size of the matrix.
        start: Approximate eigenvectors as rows, if any are known.
        tolerance: The largest residual norm, relative to an eigenvalue's distance from the bottom
            of the spectrum. By default it suits the operator's precision.
        converged_count: The number of leading pairs to which `tolerance` applies; by default all.
        seed: The seed of the random start; None for an unpredictable one.
    """
    size, count = operator.n, min(count, operator.n)
    precision = float(np.finfo(operator.dtype).eps)
    tolerance = tolerance or 4 * precision**0.5
    block = np.random.default_rng(seed).standard_normal((count, size)) / size**0.5
    if start is not None:
        # The random part keeps the block from being trapped in an invariant subspace.
        block[: len(start)] = start[:count] + tolerance * block[: len(start)]
    basis, products, bottom = np.empty((0, size)), np.empty((0, size)), np.inf
    block = _orthonormalize_rows(block, basis)
    for _ in range(MAX_ITERATIONS):
        basis = np.vstack([basis, block])
        products = np.vstack([products, operator.multiply(block[None])[0]])
        values, rotation = np.linalg.eigh(basis @ products.T)
        values, rotation = values[::-1], rotation.T[::-1]
        bottom = min(bottom, values[-1])
        vectors = rotation[:count] @ basis
        residuals = rotation[:count] @ products - values[:count, None] * vectors
        magnitude = np.abs(values).max() or 1.0
        bounds = tolerance * (values[:count] - bottom) / magnitude + 16 * precision
        is_converged = np.linalg.norm(residuals / magnitude, axis=1) <= bounds
        if is_converged[:converged_count].all():
            break
        if len(basis) >= MAX_BASIS_BLOCKS * count:
            basis, products = rotation[: 3 * count] @ basis, rotation[: 3 * count] @ products
        block = _orthonormalize_rows(residuals / magnitude, basis)
        if not len(block):
            break
    return Eigenpairs(values[:count], vectors)


def _orthonormalize_rows(block: Array, basis: Array) -> Array:
    """Return an orthonormal basis of the part of the rows of `block` that is outside `basis`."""
    norms = np.linalg.norm(block, axis=1)
    block = block[norms > 0] / norms[norms > 0, None]
    for _ in range(2):  # The second round removes the rounding error of the first.
        block = block - block @ basis.T @ basis
        weights, directions = np.linalg.eigh(block @ block.T)
        is_independent = weights > 1e-12
        block = (directions[:, is_independent] / weights[is_independent] ** 0.5).T @ block
    return block


def orient_vectors(vectors: Array) -> Array:
    """Fix the sign of each row, so that its entry of largest magnitude is positive."""
    largest = np.take_along_axis(vectors, np.abs(vectors).argmax(axis=1)[:, None], axis=1)
    return vectors * np.where(largest < 0, -1, 1)

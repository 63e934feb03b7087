"""The SDP in the row weights: maximise Σwᵢ subject to Σwᵢbᵢbᵢᵀ ⪯ T·I and 0 ≤ w ≤ 1.

The bᵢ are the whitened rows, and T is the prior's capacity. A row with ‖bᵢ‖² > T violates the bound
alone, so it is excluded beforehand. For any matrix F, let another row's price be ‖Fbᵢ‖². The prices
of rows that meet the bound sum to at most T‖F‖², so at least Σ min(1, priceᵢ) − T‖F‖² rows must go.
The dual SDP maximises that number over FᵀF.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lsth_pipeline.errors import BackendError
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.pca.reference_prior import BaseReferencePrior, Whitening
from lsth_pipeline.pca.spectrum import SEARCH_TOLERANCE, Eigenpairs, compute_top_eigenpairs
from lsth_pipeline.pca.tables import Table

DIRECTIONS_PER_ROUND = 6
MAX_ROUNDS = 4  # The SDP's block then has dimension 24 at most.
FEASIBILITY_TOLERANCE = 0.02  # relative; the rounding removes far more than this
# An eigenvalue above this fraction of the capacity is recomputed to the finer tolerance.
NEAR_CAPACITY, FINE_TOLERANCE = 0.8, 1e-3
MAX_FLOAT32_CONDITION = 1e3  # Whitening cancels terms of this relative size.
PROOF_MARGIN = 1e-3  # relative; it covers the rounding error of the prices


@dataclass(frozen=True)
class WhitenedBatch:
    """The rows bᵢ/√T of a batch, so that the bound is 1. They are seen only through products."""

    table: Table
    whitening: Whitening
    capacity: float

    def project_rows(self, vectors: Array) -> Array:
        """Return each row's inner products with the rows of `vectors`."""
        whitened = self.whitening.whiten_vectors(vectors) / self.capacity**0.5
        return self.table.project_rows(self.whitening.mean, whitened)[0]

    @cached_property
    def squared_norms(self) -> Array:
        mean, _, axes, variances, ridge = self.whitening
        scores, squares = self.table.project_rows(mean, axes)
        return (squares - scores**2 @ (variances / (variances + ridge))) / (ridge * self.capacity)

    def compute_eigenpairs(self, weights: Array) -> Eigenpairs:
        """Return the leading eigenpairs of Σwᵢbᵢbᵢᵀ/T, precisely if the first is near 1."""
        scatter = WeightedScatter(self, weights)
        pairs = compute_top_eigenpairs(scatter, DIRECTIONS_PER_ROUND, tolerance=SEARCH_TOLERANCE)
        if not NEAR_CAPACITY < pairs.values[0] <= 1:
            return pairs
        return compute_top_eigenpairs(
            scatter, len(pairs.values), pairs.vectors, tolerance=FINE_TOLERANCE, converged_count=1
        )

    def compute_prices(self, dual_factor: Array) -> Array:
        """Return each row's price. Rows that violate the bound alone rank first, by their norms."""
        is_long = self.squared_norms > 1
        prices = np.sum(self.project_rows(dual_factor) ** 2, axis=1) * ~is_long
        return np.where(is_long, self.squared_norms * max(1, prices.max()), prices)


@dataclass(frozen=True)
class WeightedScatter:
    """The operator Σwᵢbᵢbᵢᵀ/T."""

    batch: WhitenedBatch
    weights: Array
    count = 1

    @property
    def n(self) -> int:
        return len(self.batch.whitening.mean)

    @property
    def dtype(self) -> np.dtype:
        return self.batch.table.dtype

    def multiply(self, block: Array) -> Array:
        table, whitening = self.batch.table, self.batch.whitening
        weighted = self.batch.project_rows(block[0]) * self.weights[:, None]
        product = table.multiply_transposed(whitening.mean, weighted)
        return whitening.whiten_vectors(product.T)[None] / self.batch.capacity**0.5


def whiten_batch(table: Table, prior: BaseReferencePrior) -> WhitenedBatch:
    """Return the rows of `table` in the units of `prior`. Missing values take its mean."""
    whitening = prior.whitening
    # The products stay in range, and precise, only if the ridge is of moderate size.
    is_moderate = max(1e-20, whitening.variances[0] / MAX_FLOAT32_CONDITION) < whitening.ridge
    dtype = table.dtype if is_moderate else np.dtype(float)
    scaled = replace(table, scale=whitening.scale, dtype=dtype)
    return WhitenedBatch(scaled, whitening, prior.compute_capacity(table.n))


def count_required_removals(prices: Array, dual_factor: Array) -> int:
    """Return the number of rows that the dual proves must go, for the rest to meet the bound."""
    lower_bound = prices.clip(max=1).sum() - (1 + PROOF_MARGIN) * np.sum(dual_factor**2)
    return max(0, math.ceil(lower_bound - PROOF_MARGIN))


class Solution(NamedTuple):
    """The rows' weights, and the factor F of the dual matrix, of shape (rank, p)."""

    weights: Array
    dual_factor: Array


def solve_weights(batch: WhitenedBatch, rows: Array, budget: int) -> Solution:
    """Solve the SDP for the rows in the mask `rows`, by adding violated directions to a subspace.

    It stops early once the other rows and the lost weight together exceed `budget`.

    Raises:
        BackendError: If the SDP solver fails.
    """
    weights = rows.astype(float)
    basis, dual_factor = np.empty((0, p := len(batch.whitening.mean))), np.zeros((1, p))
    for round_index in range(MAX_ROUNDS):
        values, vectors = batch.compute_eigenpairs(weights)
        if values[0] <= 1 + FEASIBILITY_TOLERANCE * bool(round_index):
            break
        basis = np.linalg.qr(np.vstack([basis, vectors[values > NEAR_CAPACITY]]).T).Q.T
        weights[rows], factor = _solve_in_subspace(batch.project_rows(basis)[rows])
        dual_factor = factor @ basis
        if len(weights) - weights.sum() > budget + 1:
            break
    return Solution(weights, dual_factor)


def _solve_in_subspace(points: Array) -> tuple[Array, Array]:
    """Return the optimal weights of the rows of `points`, and the factor of the dual matrix."""
    import cvxpy as cp

    from lsth_pipeline.sos.backends import Outcome, choose_backend, solve_sdp

    count, dimension = points.shape
    weights = cp.Variable(count, bounds=[0, 1])
    outer_products = (points[:, :, None] * points[:, None]).reshape(count, -1)
    scatter = cp.reshape(outer_products.T @ weights, (dimension, dimension), order="C")
    constraint = scatter << np.eye(dimension)
    backend = choose_backend("auto", dimension)
    problem = cp.Problem(cp.Maximize(cp.sum(weights)), [constraint])
    if solve_sdp(problem, backend) is not Outcome.SOLVED:
        raise BackendError(f"{backend} failed on the SDP in the weights of {count:,} rows")
    values, vectors = np.linalg.eigh(constraint.dual_value)
    return np.asarray(weights.value).clip(0, 1), (vectors * values.clip(0) ** 0.5).T

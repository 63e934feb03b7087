"""A convex relaxation of (5) and (6) in the row indicators, on all rows or on a screened set.

With s = 1 − W and Z = Ẽ[ssᵀ], Ẽ[X̂] = Y − Y∘Z + F, where the fill F obeys |F| ≤ c·Z and c bounds a
clean entry. Outside the screened rows, W = 1. CVXPY is imported only to build the relaxation,
since the verifier reads `RelaxationData` and runs no solver.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from lsth_pipeline.linalg.norms import compute_schur_complement
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.linalg.scaling import StandardizedOperator
from lsth_pipeline.prior.calibration import BasePrior

if TYPE_CHECKING:
    import cvxpy

MAX_UNSCREENED_SIZE = 120
MAX_ENTRY_REWARD = 25  # caps an entry's n·Y², so that a few outliers do not outweigh a block


@dataclass(frozen=True)
class RelaxationData:
    """The data that both the relaxation and the check of its dual read.

    Attributes:
        matrix: Y in standard units, with the outliers set to 0.
        is_outlier: The entries above `largest_entry`, which must be rewritten.
        is_forced: The rows that must be rewritten.
        budget: The number k of rewritten rows.
        norm: The bound on ‖X̂‖.
        largest_entry: The bound on |X̂_ij|.
        row_energy: The bound on Σ_j X̂_ij².
        total_bounds: The bounds on 1ᵀẼ[X̂]1.
        row_sum_norm: The bound on ‖Ẽ[X̂]1‖₂.
        max_row_sum: The bound on ‖Ẽ[X̂]1‖∞.
    """

    matrix: Array
    is_outlier: Array
    is_forced: Array
    budget: int
    norm: float
    largest_entry: float
    row_energy: float
    total_bounds: tuple[float, float]
    row_sum_norm: float
    max_row_sum: float

    @classmethod
    def from_matrix(cls, operator: StandardizedOperator, prior: BasePrior, budget: int) -> Self:
        n, layout, low, high = operator.n, prior.spec.layout, prior.low, prior.high
        largest_entry, row_energy = prior.ceiling("largest_entry"), prior.ceiling("row_energy")
        matrix = operator.get_clipped_rows()
        is_outlier = (matrix > largest_entry) | (matrix < -largest_entry)
        is_forced = is_outlier.any(axis=1) | (np.vecdot(matrix, matrix) > row_energy)
        # Solvers stall on huge data, and Z = 1 removes these entries from the problem anyway.
        matrix[is_outlier] = 0
        total_index, squares_index = layout.tree_pair_indices[1, :2]
        return cls(
            matrix=matrix,
            is_outlier=is_outlier,
            is_forced=is_forced,
            budget=budget,
            norm=prior.ceiling("norm"),
            largest_entry=largest_entry,
            row_energy=row_energy,
            total_bounds=(n * low[total_index], n * high[total_index]),
            row_sum_norm=np.sqrt(n * high[squares_index]),
            max_row_sum=high[layout["tree_sup"]][1],
        )


class Relaxation(NamedTuple):
    """The relaxation in CVXPY. `indicators` is Ẽ[1 − W] on the screened rows."""

    problem: cvxpy.Problem
    indicators: cvxpy.Expression
    constraints: dict[str, cvxpy.Constraint]


def build_relaxation(data: RelaxationData, rows: Array) -> Relaxation | None:
    """Build the relaxation on `rows`; None if the other rows already violate the norm's bound."""
    import cvxpy as cp

    n, size, k = len(data.matrix), len(rows), data.budget
    upper_complement, lower_complement = (
        compute_schur_complement(data.matrix.copy(), rows, sign, data.norm) for sign in (1, -1)
    )
    if upper_complement is None or lower_complement is None:
        return None
    block, is_outlier = data.matrix[np.ix_(rows, rows)], data.is_outlier[np.ix_(rows, rows)]
    row_sums = data.matrix.sum(axis=1)
    other_sums = np.delete(row_sums, rows)
    energies = np.vecdot(data.matrix, data.matrix)[rows]
    upper = np.triu_indices(size)

    moments = cp.Variable((size + 1, size + 1), symmetric=True, name="indicator_moments")
    s, z = moments[0, 1:], moments[1:, 1:]
    fill = cp.Variable((size, size), symmetric=True, name="fill")  # in units of c
    change = data.largest_entry * fill - cp.multiply(block, z)
    new_sums = cp.Variable(size, name="row_sums")
    constraints = {
        "moments": moments >> 0,
        "one": moments[0, 0] == 1,
        "binary": cp.diag(z) == s,
        "forced": z >= np.maximum(is_outlier, np.diag(data.is_forced[rows])).astype(float),
        "below": z <= cp.outer(s, np.ones(size)),
        "count": cp.sum(s) == k,
        "row_count": cp.sum(z, axis=1) == k * s,
        "fill_above": fill[upper] <= z[upper],
        "fill_below": fill[upper] >= -z[upper],
        "norm_above": upper_complement - block - change >> 0,
        "norm_below": lower_complement + block + change >> 0,
        "row_energy": energies - cp.sum(cp.multiply(block**2, z), axis=1) <= data.row_energy,
        "sums": row_sums[rows] + cp.sum(change, axis=1) == new_sums,
        "total_above": cp.sum(new_sums) + other_sums.sum() <= data.total_bounds[1],
        "total_below": cp.sum(new_sums) + other_sums.sum() >= data.total_bounds[0],
        "sums_norm": cp.norm(cp.hstack([new_sums, np.linalg.norm(other_sums)]))
        <= data.row_sum_norm,
        "sums_above": new_sums <= data.max_row_sum,
        "sums_below": new_sums >= -data.max_row_sum,
    }
    rewards = np.where(is_outlier, MAX_ENTRY_REWARD, np.minimum(n * block**2, MAX_ENTRY_REWARD))
    objective = cp.Maximize(cp.sum(cp.multiply(rewards / (k * rewards.mean() + 1), z)))
    return Relaxation(cp.Problem(objective, list(constraints.values())), s, constraints)

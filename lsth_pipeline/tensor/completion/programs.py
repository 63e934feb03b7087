"""Program (2) of Theorem 1.1 as an SDP: minimise the norm subject to a bound on the fitting error.

The norm of X is the minimum α with X = α·Ẽ[a ⊗ b ⊗ c], where ‖a‖² = n₁, a_i² ≤ C², and likewise for
b and c. Dropping the constraint Ẽ[1] = 1 absorbs α into Ẽ, which makes the objective linear.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from math import prod

import cvxpy as cp
import numpy as np
from numpy.typing import NDArray

from lsth_pipeline import limits
from lsth_pipeline.errors import BackendError, LimitError
from lsth_pipeline.sos.backends import Outcome, choose_backend, solve_sdp
from lsth_pipeline.sos.relaxation import MomentRelaxation
from lsth_pipeline.sos.system import PolynomialSystem, RelaxationSize
from lsth_pipeline.tensor.completion.validation import LOSS_ORDERS
from lsth_pipeline.tensor.entries import Entries, Floats

_SEARCH_HINT = "use solver='search'"


@dataclass(frozen=True)
class NormProgram:
    """A semidefinite representation of a tensor norm.

    Attributes:
        tensor: The tensor X, flattened in row-major order.
        norm: The expression whose minimum under `constraints` is ‖X‖.
        constraints: The constraints on the moments.
        matrix_size: The dimension of the largest semidefinite block.
    """

    tensor: cp.Expression
    norm: cp.Expression
    constraints: list[cp.Constraint]
    matrix_size: int

    def minimize_norm(
        self, entries: Entries, radius: float, loss: str, backend: str
    ) -> tuple[Floats, float]:
        """Return the minimum-norm tensor with a mean error of at most `radius`, and its norm.

        Raises:
            BackendError: If `backend` does not solve the SDP.
        """
        residual = self.tensor[entries.ravel_indices(range(entries.order))] - entries.values
        order = LOSS_ORDERS[loss]
        if radius:
            data_constraint = cp.norm(residual, order) <= radius * len(entries) ** (1 / order)
        else:
            data_constraint = residual == 0
        problem = cp.Problem(cp.Minimize(self.norm), [*self.constraints, data_constraint])
        backend = choose_backend(backend, self.matrix_size)
        if solve_sdp(problem, backend, accuracy=1e-5) is not Outcome.SOLVED:
            raise BackendError(
                f"backend {backend} did not solve the SDP; try another backend, or {_SEARCH_HINT}"
            )
        tensor = np.asarray(self.tensor.value).reshape(entries.shape)
        return tensor, np.asarray(problem.value).item()


def build_moment_program(shape: tuple[int, ...], incoherence: float | None = None) -> NormProgram:
    """Build the norm of Definition 3.2, with a pseudo-expectation of degree 2·len(`shape`).

    `incoherence` is the bound C on the factor entries; None means unbounded.

    Raises:
        LimitError: If the moment matrix exceeds the size limit.
    """
    relaxation_size = RelaxationSize.of(real=sum(shape), order=len(shape))
    relaxation_size.require_within_limit(_SEARCH_HINT)
    system = PolynomialSystem()
    vectors = [system.variables(size) for size in shape]
    for vector in vectors:
        system.require_zero(vector @ vector - len(vector))
        if incoherence is not None and incoherence**2 < len(vector):
            system.require_nonnegative(incoherence**2 - vector * vector)
    for pair in pairwise(vectors):
        system.declare_sign_symmetry(np.concatenate(pair))
    relaxation = MomentRelaxation(system, len(shape), normalized=False)
    tensor = relaxation.expectation(reduce(np.multiply.outer, vectors).ravel())
    return NormProgram(
        tensor, relaxation.expectation(1), relaxation.constraints(), max(relaxation.block_sizes)
    )


def build_reduced_program(shape: tuple[int, ...]) -> NormProgram:
    """Build the relaxation that keeps one block of the moment program, so its norm is no larger.

    With u = a/√n₁ and v = b⊗c/√(n₂n₃), the block is Ẽ[(u, v)(u, v)ᵀ] = [A X; Xᵀ B] ⪰ 0, where
    B[jk, j′k′] = B[jk′, j′k] and tr A = tr B = Ẽ[1]. The modes are partitioned between u and v
    evenly, which keeps the block small.

    Raises:
        LimitError: If the block's dimension exceeds `limits.MAX_CONIC_SIZE`.
    """
    row_modes, column_modes = _partition_modes(shape)
    row_shape = [shape[mode] for mode in row_modes]
    column_shape = [shape[mode] for mode in column_modes]
    matrix_size = prod(row_shape) + prod(column_shape)
    if matrix_size > limits.MAX_CONIC_SIZE:
        raise LimitError(
            f"the reduced program needs a matrix of dimension {matrix_size:,}, past the limit of "
            f"{limits.MAX_CONIC_SIZE:,}; {_SEARCH_HINT}"
        )
    # Equal moments use the same variable, so the symmetries need no constraints.
    cell_count = prod(shape)
    cell_ids = np.arange(cell_count).reshape(shape).transpose(row_modes + column_modes)
    unfolding_ids = cell_ids.reshape(prod(row_shape), prod(column_shape))
    row_ids = cell_count + _assign_moment_ids(row_shape)
    column_ids = row_ids.max() + 1 + _assign_moment_ids(column_shape)
    moment_ids = np.block([[row_ids, unfolding_ids], [unfolding_ids.T, column_ids]])
    moments = cp.Variable(int(column_ids.max()) + 1)
    block = cp.reshape(moments[moment_ids.ravel()], moment_ids.shape, order="C")
    norm = cp.sum(moments[moment_ids.diagonal()]) / (2 * np.sqrt(cell_count))
    return NormProgram(moments[:cell_count], norm, [block >> 0], matrix_size)


def _partition_modes(shape: tuple[int, ...]) -> tuple[list[int], list[int]]:
    """Partition the modes greedily into two groups with similar products of dimensions."""
    groups: tuple[list[int], list[int]] = [], []
    for mode in sorted(range(len(shape)), key=lambda mode: -shape[mode]):
        smaller_group = min(groups, key=lambda group: (prod(shape[m] for m in group), len(group)))
        smaller_group.append(mode)
    return groups


def _assign_moment_ids(shape: list[int]) -> NDArray[np.int64]:
    """Return an id for each entry of (b⊗c⊗⋯)(b⊗c⊗⋯)ᵀ, such that equal monomials have equal ids."""
    ids = np.zeros((1, 1), dtype=np.int64)
    for size in shape:
        rows, columns = np.triu_indices(size)
        pair_ids = np.empty((size, size), dtype=np.int64)
        pair_ids[rows, columns] = pair_ids[columns, rows] = np.arange(len(rows))
        ids = np.kron(ids * len(rows), np.ones_like(pair_ids)) + np.tile(pair_ids, ids.shape)
    return ids

"""Lasserre's moment relaxation of a polynomial system.

A pseudo-expectation Ẽ of degree 2·order is the vector of its moments. Each constraint below is one
sparse matrix acting on that vector, used both to build the SDP and to check a given vector:

    Ẽ[1] = 1,    Ẽ[p·q] = 0 for p = 0,    Ẽ[P ⊗ mmᵀ] ⪰ 0 for P ⪰ 0 (P = 1 is the moment matrix),

where q and the entries of m run over all monomials that keep the degree within 2·order.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import isqrt
from typing import Any

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from lsth_pipeline import limits
from lsth_pipeline.errors import InputError
from lsth_pipeline.sos.backends import Outcome, choose_backend, solve_sdp
from lsth_pipeline.sos.monomials import MonomialArray, MonomialTable, Terms
from lsth_pipeline.sos.polynomials import Polynomial, Polynomials, convert_to_polynomials
from lsth_pipeline.sos.system import PolynomialSystem


@dataclass(frozen=True)
class Solution:
    """The solver's result. `value` and `moments` are None unless `outcome` is `SOLVED`."""

    outcome: Outcome
    value: float | None
    moments: NDArray[np.float64] | None


class MomentRelaxation:
    """The moment relaxation of a polynomial system.

    Args:
        system: The variables and their constraints.
        order: Half the degree of the pseudo-expectation.
        normalized: Whether to require Ẽ[1] = 1. If False, the result is the relaxation's conic
            hull.

    Raises:
        LimitError: The moment matrix exceeds the size limit. This is checked before allocation.
    """

    def __init__(self, system: PolynomialSystem, order: int, *, normalized: bool = True) -> None:
        system.size(order).require_within_limit()
        self.order = order
        self.normalized = normalized
        self._table = MonomialTable(system, order)
        self.moments = cp.Variable(len(self._table), name="moments")
        self.equalities = sparse.vstack(
            [self._build_equality_rows(p) for p in [Polynomial.from_value(0), *system.equalities]],
            format="csr",
        )
        self.blocks = [
            block
            for matrix in [convert_to_polynomials([[1]]), *system.inequalities]
            for block in self._build_localizing_blocks(matrix)
        ]

    @property
    def block_sizes(self) -> list[int]:
        """The dimension of each semidefinite block."""
        return [_get_block_size(block) for block in self.blocks]

    def expectation(self, polynomials: Polynomials) -> cp.Expression:
        """Return Ẽ of a polynomial, or of an array of them, as a CVXPY expression."""
        flat = self._build_functional(polynomials) @ self.moments
        return cp.reshape(flat, np.shape(polynomials), order="C")

    def evaluate(self, polynomials: Polynomials, moments: ArrayLike) -> NDArray[np.float64]:
        """Evaluate Ẽ of a polynomial, or of an array of them, at the vector `moments`."""
        return (self._build_functional(polynomials) @ np.asarray(moments)).reshape(
            np.shape(polynomials)
        )

    def constraints(self) -> list[cp.Constraint]:
        """Build the CVXPY constraints of the relaxation."""
        constraints: list[cp.Constraint] = [self.moments[0] == 1] if self.normalized else []
        if self.equalities.shape[0]:
            constraints.append(self.equalities @ self.moments == 0)
        if scalars := [block for block in self.blocks if _get_block_size(block) == 1]:
            constraints.append(sparse.vstack(scalars) @ self.moments >= 0)
        for block, block_size in zip(self.blocks, self.block_sizes, strict=True):
            if block_size > 1:
                constraints.append(
                    cp.reshape(block @ self.moments, (block_size, block_size), order="C") >> 0
                )
        return constraints

    def problem(
        self, objective: cp.Minimize | cp.Maximize, constraints: Sequence[cp.Constraint] = ()
    ) -> cp.Problem:
        """Build the SDP, with additional `constraints` in terms of `expectation`."""
        return cp.Problem(objective, [*self.constraints(), *constraints])

    def solve(
        self,
        objective: cp.Minimize | cp.Maximize,
        constraints: Sequence[cp.Constraint] = (),
        *,
        backend: str = "auto",
        accuracy: float = 1e-6,
    ) -> Solution:
        """Solve `problem(objective, constraints)`; `accuracy` is the tolerance of SCS."""
        problem = self.problem(objective, constraints)
        outcome = solve_sdp(problem, choose_backend(backend, max(self.block_sizes)), accuracy)
        if outcome is not Outcome.SOLVED:
            return Solution(outcome, None, None)
        return Solution(outcome, np.asarray(problem.value).item(), np.array(self.moments.value))

    def moments_of(self, points: ArrayLike, weights: ArrayLike | None = None) -> NDArray:
        """Compute the moments of a mixture of `points` from `system.point`, uniform by default."""
        padded = np.insert(np.atleast_2d(np.asarray(points, dtype=float)), 0, 1.0, axis=1)
        point_moments = [point[self._table.monomials].prod(axis=1) for point in padded]
        return (
            np.mean(point_moments, axis=0)
            if weights is None
            else np.asarray(weights) @ np.array(point_moments)
        )

    def violation(self, moments: ArrayLike, constraints: Sequence[cp.Constraint] = ()) -> float:
        """Return the largest violation of the relaxation or of `constraints` at `moments`.

        A violation is an absolute residual or a negated eigenvalue. No solver is called.

        Raises:
            InputError: `moments` has the wrong shape or is not finite.
        """
        vector = np.asarray(moments, dtype=float)
        if vector.shape != self.moments.shape or not np.isfinite(vector).all():
            raise InputError(
                f"moments must be {self.moments.size:,} finite numbers; got an array of shape "
                f"{vector.shape} with {np.count_nonzero(~np.isfinite(vector))} non-finite values"
            )
        self.moments.value = vector
        violations = [abs(vector[0] - 1) if self.normalized else 0.0]
        violations.append(np.abs(self.equalities @ vector).max(initial=0))
        for block, block_size in zip(self.blocks, self.block_sizes, strict=True):
            violations.append(
                -np.linalg.eigvalsh((block @ vector).reshape(block_size, block_size))[0]
            )
        violations.extend(np.max(constraint.violation()) for constraint in constraints)
        return float(max(violations))

    def _build_functional(self, polynomials: Polynomials) -> sparse.csr_array:
        """Build the matrix that maps the moments to Ẽ of each polynomial."""
        flat = list(convert_to_polynomials(polynomials).flat)
        constant_monomial = self._table.monomials[:1]
        return self._build_product_rows(
            self._collect_even_terms(flat), len(flat), constant_monomial
        )

    def _build_equality_rows(self, polynomial: Polynomial) -> sparse.csr_array:
        """Build the non-zero rows Ẽ[p·q], for p = `polynomial` and each admissible monomial q."""
        terms = self._table.collect_terms([polynomial])
        parities = np.unique(self._table.compute_parities(terms.monomials), axis=0)
        if len(parities) > 1:
            raise InputError(f"the constraint {polynomial} = 0 violates a declared sign symmetry")
        if len(parities) == 0:
            return sparse.csr_array((0, len(self._table)))
        multipliers = self._table.select_monomials(2 * self.order - terms.degree, parities[0])
        rows = self._build_product_rows(terms, 1, multipliers)
        return rows[np.diff(rows.indptr) > 0]

    def _build_localizing_blocks(self, matrix: NDArray[Any]) -> Iterator[sparse.csr_array]:
        """Yield Ẽ[P ⊗ mmᵀ] in row-major order, for the monomials m of each parity."""
        terms = self._collect_even_terms(list(matrix.flat))
        for basis in self._table.group_by_parity((2 * self.order - terms.degree) // 2):
            matrix_size, basis_size = len(matrix), len(basis)
            limits.require_count(
                "a localizing matrix's size", matrix_size * basis_size, 1, limits.MAX_MOMENT_SIZE
            )
            pairs = self._table.multiply(basis[:, None], basis[None, :]).reshape(basis_size**2, -1)
            rows = self._build_product_rows(terms, matrix_size**2, pairs)
            kronecker = (
                np.arange(rows.shape[0])
                .reshape(matrix_size, matrix_size, basis_size, basis_size)
                .swapaxes(1, 2)
            )
            yield rows[kronecker.ravel()]

    def _collect_even_terms(self, polynomials: Sequence[Polynomial]) -> Terms:
        """Collect the terms of `polynomials`, which must be invariant under the sign symmetries."""
        terms = self._table.collect_terms(polynomials)
        if self._table.compute_parities(terms.monomials).any():
            raise InputError("a polynomial changes under a declared sign symmetry")
        return terms

    def _build_product_rows(
        self, terms: Terms, polynomial_count: int, multipliers: MonomialArray
    ) -> sparse.csr_array:
        """Build the matrix whose row a·len(multipliers) + b is Ẽ[polynomial a · multiplier b]."""
        products = self._table.multiply(terms.monomials[:, None], multipliers[None, :])
        rows = terms.polynomial_indices[:, None] * len(multipliers) + np.arange(len(multipliers))
        values = np.repeat(terms.coefficients, len(multipliers))
        matrix = sparse.csr_array(
            (values, (rows.ravel(), self._table.find_indices(products).ravel())),
            shape=(polynomial_count * len(multipliers), len(self._table)),
        )
        matrix.eliminate_zeros()
        return matrix


def _get_block_size(block: sparse.csr_array) -> int:
    return isqrt(block.shape[0])

"""A system of polynomial constraints, and the size of its relaxation."""

from dataclasses import dataclass
from math import comb
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lsth_pipeline import limits
from lsth_pipeline.errors import InputError, LimitError
from lsth_pipeline.sos.polynomials import Polynomial, Polynomials, convert_to_polynomials


@dataclass(frozen=True)
class RelaxationSize:
    """The moment matrix's dimension `side` and the number of `moments`, ignoring symmetries."""

    side: int
    moments: int

    @classmethod
    def of(cls, *, real: int, binary: int = 0, order: int) -> RelaxationSize:
        """Compute the size from the numbers of `real` and `binary` variables, without creating
        them.
        """
        limits.require_count("order", order, 1, limits.MAX_MOMENT_ORDER)

        def count_monomials(degree: int) -> int:
            return sum(comb(binary, k) * comb(real + degree - k, real) for k in range(degree + 1))

        return cls(side=count_monomials(order), moments=count_monomials(2 * order))

    def require_within_limit(self, advice: str = "") -> None:
        """Raise `LimitError`, ending with `advice`, if the moment matrix exceeds the size limit."""
        if self.side > limits.MAX_MOMENT_SIZE:
            raise LimitError(
                f"the literal relaxation needs a moment matrix of size {self.side:,} and "
                f"{self.moments:,} moments, above the size limit of {limits.MAX_MOMENT_SIZE:,}"
                + (f"; {advice}" if advice else "")
            )


class PolynomialSystem:
    """Variables, and the constraints p = 0, p ≥ 0 and P ⪰ 0 on them.

    >>> system = PolynomialSystem()
    >>> x = system.variables(3)
    >>> system.require_zero(x @ x - 1)
    >>> system.size(order=2)
    RelaxationSize(side=10, moments=35)
    """

    def __init__(self) -> None:
        self.variable_count = 0
        self.binary: set[int] = set()
        self.equalities: list[Polynomial] = []
        self.inequalities: list[NDArray[Any]] = []  # p ≥ 0 is stored as a 1 × 1 matrix
        self.sign_symmetries: list[frozenset[int]] = []

    def variables(self, *shape: int, binary: bool = False) -> NDArray[Any]:
        """Create an array of variables. Binary ones satisfy x² = x, reducing the relaxation."""
        array = np.empty(shape, dtype=object)
        indices = range(self.variable_count + 1, self.variable_count + 1 + array.size)
        array.flat[:] = [Polynomial({(index,): 1.0}) for index in indices]
        self.variable_count += array.size
        if binary:
            self.binary.update(indices)
        return array

    def symmetric_matrix(self, n: int) -> NDArray[Any]:
        """Create a symmetric n × n matrix of n(n + 1)/2 variables."""
        rows, columns = np.triu_indices(n)
        matrix = np.empty((n, n), dtype=object)
        matrix[rows, columns] = matrix[columns, rows] = self.variables(len(rows))
        return matrix

    def require_zero(self, polynomials: Polynomials) -> None:
        """Add the constraint p = 0 for each of `polynomials`."""
        self.equalities.extend(convert_to_polynomials(polynomials).flat)

    def require_nonnegative(self, polynomials: Polynomials) -> None:
        """Add the constraint p ≥ 0 for each of `polynomials`."""
        self.inequalities.extend(convert_to_polynomials(polynomials).reshape(-1, 1, 1))

    def require_psd(self, matrix: Polynomials) -> None:
        """Add the constraint uᵀPu ≥ 0 for every u, which depends only on P's symmetric part."""
        square = convert_to_polynomials(matrix)
        if square.ndim != 2 or square.shape[0] != square.shape[1]:
            raise InputError(f"a matrix inequality needs a square matrix, not shape {square.shape}")
        self.inequalities.append((square + square.T) / 2)

    def declare_sign_symmetry(self, variables: Polynomials) -> None:
        """Declare that every constraint and objective is invariant under negating `variables`.

        Moments of odd degree in these variables are then zero, and every matrix splits into two
        blocks. The relaxation checks the invariance of each polynomial that it receives.
        """
        indices = frozenset(self._get_indices(variables))
        if indices & self.binary:
            raise InputError("a binary variable is 0 or 1, and cannot be negated")
        self.sign_symmetries.append(indices)

    def point(self, *assignments: tuple[Polynomials, ArrayLike]) -> NDArray[np.float64]:
        """Build a point from (variables, values) pairs, as in `point((x, [0, 1]), ...)`.

        Raises:
            InputError: A variable has no finite value.
        """
        point = np.full(self.variable_count, np.nan)
        for variables, values in assignments:
            broadcast_values = np.broadcast_to(values, np.shape(variables))
            point[np.array(self._get_indices(variables), dtype=int) - 1] = broadcast_values.ravel()
        if not np.isfinite(point).all():
            raise InputError("a point needs a finite value for every variable")
        return point

    def size(self, order: int) -> RelaxationSize:
        """Compute the size of the relaxation of order `order`, without building it."""
        binary = len(self.binary)
        return RelaxationSize.of(real=self.variable_count - binary, binary=binary, order=order)

    @staticmethod
    def _get_indices(variables: Polynomials) -> list[int]:
        """Return the index of each variable, in row-major order."""
        indices = []
        for variable in convert_to_polynomials(variables).flat:
            match list(variable.terms.items()):
                case [((index,), 1.0)]:
                    indices.append(index)
                case _:
                    raise InputError(f"expected a variable, not {variable}")
        return indices

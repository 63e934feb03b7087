"""Formulas of OR and XOR clauses with at most three literals, and their Fourier expansion."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lsth_pipeline import limits
from lsth_pipeline.errors import InputError, LimitError
from lsth_pipeline.tensor.entries import compute_row_keys

type Integers = NDArray[np.int64]

# With t = ±1 for a true or false literal: 8·OR = 7 + Σt − Σtt′ + t₁t₂t₃, and 8·XOR = 4 + 4t₁t₂t₃.
# The coefficients are indexed by degree.
DENOMINATOR = 8
_OR_COEFFICIENTS = (7, 1, -1, 1)
_XOR_COEFFICIENTS = (4, 0, 0, 4)


class Terms(NamedTuple):
    """A homogeneous polynomial, Σ coefficient·∏x, over distinct monomials.

    Attributes:
        variables: One row per monomial, which lists its variables in ascending order.
        coefficients: The coefficient of each monomial.
    """

    variables: Integers
    coefficients: Integers

    @property
    def absolute_sum(self) -> int:
        """The l1 norm of the coefficients, a trivial upper bound on the polynomial."""
        return int(np.abs(self.coefficients).sum())


class Expansion(NamedTuple):
    """The number of satisfied clauses, times `DENOMINATOR`, as a polynomial in x ∈ {±1}ⁿ.

    A linear term x_i is stored as the quadratic term x₀·x_i, where x₀ = 1.
    """

    constant: int
    quadratic: Terms
    cubic: Terms


@dataclass(frozen=True)
class Formula:
    """A list of clauses.

    Attributes:
        literals: One row of three DIMACS literals per clause; shorter clauses are padded with 0.
        is_xor: True for a clause that requires an odd number of true literals, and False for one
            that requires at least one.
    """

    literals: Integers
    is_xor: NDArray[np.bool_]

    @classmethod
    def from_clauses(cls, clauses: Iterable[Sequence[int]], xor: ArrayLike = False) -> Formula:
        """Validate `clauses`. `xor` is one flag for all clauses, or one flag per clause.

        Raises:
            InputError: If a clause is malformed or has more than three distinct literals.
        """
        try:
            iterable = clauses.tolist() if isinstance(clauses, np.ndarray) else clauses
            rows = [list(clause) for clause in iterable]
            is_xor = np.broadcast_to(np.asarray(xor, dtype=bool), len(rows)).copy()
        except TypeError, ValueError:
            raise InputError(
                "clauses must be sequences of literals, like [[1, -2, 3]], "
                "and xor must be one flag or one flag per clause"
            ) from None
        limits.require_count("the number of clauses", len(rows), 1, limits.MAX_CLAUSES)
        for index, row in enumerate(rows):
            try:
                rows[index] = pad_to_three_literals(row, bool(is_xor[index]))
            except InputError as error:
                raise type(error)(f"clause {index + 1:,}: {error}") from None
        return cls(np.array(rows, dtype=np.int64), is_xor)

    def __len__(self) -> int:
        return len(self.literals)

    @property
    def variable_count(self) -> int:
        """The number of distinct variables that occur in the clauses."""
        return int(np.count_nonzero(np.unique(np.abs(self.literals))))

    @property
    def kind(self) -> str:
        """The clause type: "3-XOR", "3-SAT" or "mixed"."""
        return "3-XOR" if self.is_xor.all() else "mixed" if self.is_xor.any() else "3-SAT"

    @property
    def digest(self) -> str:
        """A SHA-256 hash that is invariant to the order of the clauses and of their literals."""
        rows = np.column_stack([np.sort(self.literals, axis=1), self.is_xor]).astype("<i8")
        return hashlib.sha256(rows[np.lexsort(rows.T)].tobytes()).hexdigest()

    def count_satisfied(self, assignment: NDArray[np.bool_]) -> int:
        """Count the satisfied clauses when variable v has the truth value `assignment[v − 1]`."""
        is_true = assignment[np.abs(self.literals) - 1] == (self.literals > 0)
        true_counts = np.count_nonzero(is_true & (self.literals != 0), axis=1)
        return int(np.count_nonzero(np.where(self.is_xor, true_counts % 2, true_counts)))

    def expand_polynomial(self) -> Expansion:
        """Return the exact Fourier expansion, with like terms combined."""
        variables = np.abs(self.literals).astype(np.int32)
        signs = np.where(self.literals > 0, 1, -1)  # The padding acts as the false literal −x₀.
        monomials, coefficients = [], []
        for degree in range(4):
            scale = np.where(self.is_xor, _XOR_COEFFICIENTS[degree], _OR_COEFFICIENTS[degree])
            is_nonzero = scale != 0
            for columns in map(list, combinations(range(3), degree)):
                monomials.append(
                    np.pad(variables[:, columns][is_nonzero], ((0, 0), (3 - degree, 0)))
                )
                coefficients.append((scale * signs[:, columns].prod(axis=1))[is_nonzero])
        rows, totals = _combine_like_terms(np.vstack(monomials), np.concatenate(coefficients))
        is_constant, is_cubic = rows[:, 2] == 0, rows[:, 0] > 0
        is_quadratic = ~is_constant & ~is_cubic
        return Expansion(
            int(totals[is_constant].sum()),
            Terms(rows[is_quadratic, 1:], totals[is_quadratic]),
            Terms(rows[is_cubic], totals[is_cubic]),
        )


def pad_to_three_literals(clause: Sequence[int], is_xor: bool) -> list[int]:
    """Return an equivalent clause of exactly three literals, padded with 0.

    Raises:
        InputError: If a literal is invalid, or more than three remain after merging repeats.
        LimitError: If a variable exceeds `limits.MAX_FORMULA_VARIABLES`.
    """
    for literal in clause:
        if not isinstance(literal, int | np.integer) or isinstance(literal, bool) or literal == 0:
            raise InputError(f"a literal must be an integer other than 0; got {literal!r}")
        if abs(int(literal)) > limits.MAX_FORMULA_VARIABLES:
            raise LimitError(
                f"variable {literal} is past the limit of {limits.MAX_FORMULA_VARIABLES:,}"
            )
    if len(clause) > 3:
        clause = [literal for literal, count in Counter(clause).items() if count % 2 or not is_xor]
    if len(clause) > 3:
        raise InputError(f"the clause has {len(clause):,} literals; at most 3 are supported")
    return [*clause, 0, 0, 0][:3]


def _combine_like_terms(monomials: NDArray, coefficients: Integers) -> tuple[Integers, Integers]:
    """Apply x² = 1, sum the coefficients of equal monomials and drop the terms that cancel."""
    low, middle, high = _sort_elementwise(*monomials.T)
    has_square = (low == middle) | (middle == high)
    # The middle variable is the squared one, so x·x′·x′ reduces to x, and x·x·x to x.
    high = np.where(has_square, low + high - middle, high)
    low, middle = np.where(has_square, 0, low), np.where(has_square, 0, middle)
    size = int(high.max(initial=0)) + 1
    keys = compute_row_keys([(low, size), (middle, size), (high, size)])
    order = np.argsort(keys)
    group_starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    totals = np.add.reduceat(coefficients[order], group_starts)
    rows = order[group_starts[totals != 0]]
    distinct_monomials = np.column_stack([low[rows], middle[rows], high[rows]]).astype(np.int64)
    return distinct_monomials, totals[totals != 0]


def _sort_elementwise(a: NDArray, b: NDArray, c: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Return the elementwise minimum, median and maximum of three arrays."""
    low, high = np.minimum(np.minimum(a, b), c), np.maximum(np.maximum(a, b), c)
    return low, a + b + c - low - high, high

"""Real polynomials in indexed variables.

NumPy object arrays of polynomials support `X @ X`, `v.sum()` and broadcasting.
"""

from collections import defaultdict
from collections.abc import Mapping
from math import prod
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lsth_pipeline.errors import InputError

type Monomial = tuple[int, ...]  # sorted variable indices, from 1: x₁²x₃ is (1, 1, 3)
type Polynomials = Any  # a polynomial, a number, or an array or nested list of them


class Polynomial:
    """A sum of coefficient·monomial terms, with the arithmetic operators of a number."""

    __slots__ = ("terms",)

    def __init__(self, terms: Mapping[Monomial, float]) -> None:
        self.terms = {monomial: value for monomial, value in terms.items() if value != 0}

    @classmethod
    def from_value(cls, value: object) -> Polynomial:
        """Convert a number to a constant polynomial. A polynomial is returned unchanged."""
        if isinstance(value, Polynomial):
            return value
        if isinstance(value, Real):
            return cls({(): float(value)})
        raise InputError(f"expected a polynomial or a number, not {type(value).__name__}")

    def __call__(self, point: ArrayLike) -> float:
        """Evaluate the polynomial at `point`, which lists the variables in creation order."""
        values = np.asarray(point, dtype=float)
        return sum(c * prod(values[v - 1] for v in monomial) for monomial, c in self.terms.items())

    def __add__(self, other: Any) -> Polynomial:
        if isinstance(other, np.ndarray):
            return NotImplemented  # defers to NumPy's broadcasting
        terms = defaultdict(float, self.terms)
        for monomial, coefficient in Polynomial.from_value(other).terms.items():
            terms[monomial] += coefficient
        return Polynomial(terms)

    def __mul__(self, other: Any) -> Polynomial:
        if isinstance(other, np.ndarray):
            return NotImplemented
        terms: dict[Monomial, float] = defaultdict(float)
        for right, b in Polynomial.from_value(other).terms.items():
            for left, a in self.terms.items():
                terms[tuple(sorted(left + right))] += a * b
        return Polynomial(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Polynomial:
        return self * -1

    def __sub__(self, other: Any) -> Polynomial:
        return self + -other

    def __rsub__(self, other: Any) -> Polynomial:
        return -self + other

    def __truediv__(self, divisor: float) -> Polynomial:
        return self * (1 / divisor)

    def __pow__(self, exponent: int) -> Polynomial:
        if exponent < 0:
            raise InputError(f"a polynomial's exponent must be non-negative; got {exponent}")
        return prod([self] * exponent, start=Polynomial.from_value(1))

    def __repr__(self) -> str:
        terms = (
            "·".join([f"{coefficient:g}", *(f"x{v}" for v in monomial)])
            for monomial, coefficient in sorted(self.terms.items())
        )
        return " + ".join(terms) or "0"


def convert_to_polynomials(values: Polynomials) -> NDArray[Any]:
    """Return an object array of the same shape, with each number as a constant polynomial."""
    return np.vectorize(Polynomial.from_value, otypes=[object])(np.asarray(values, dtype=object))

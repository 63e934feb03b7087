"""Arrays of monomials. Each row lists a monomial's sorted variable indices, left-padded with 0."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from math import comb
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lsth_pipeline.errors import InputError
from lsth_pipeline.sos.polynomials import Polynomial
from lsth_pipeline.sos.system import PolynomialSystem

type MonomialArray = NDArray[np.int32]


class Terms(NamedTuple):
    """The terms of a list of polynomials, with the index of each term's polynomial."""

    polynomial_indices: NDArray[np.int64]
    monomials: MonomialArray
    coefficients: NDArray[np.float64]

    @property
    def degree(self) -> int:
        return int(compute_degrees(self.monomials).max(initial=0))


def compute_degrees(monomials: MonomialArray) -> NDArray[np.int64]:
    return np.count_nonzero(monomials, axis=-1)


class MonomialTable:
    """The monomials of degree at most 2·order whose moments may be non-zero; the first is 1."""

    def __init__(self, system: PolynomialSystem, order: int) -> None:
        self.width = 2 * order
        variables = range(system.variable_count + 1)
        self._is_binary = np.array([variable in system.binary for variable in variables])
        self._is_negated = np.array(
            [[variable in negated for negated in system.sign_symmetries] for variable in variables],
            bool,
        )
        self._binomials = np.array(
            [
                [comb(variable + index, index + 1) for index in range(self.width)]
                for variable in variables
            ]
        )
        basis_monomials = np.array(
            list(combinations_with_replacement(variables, order)), dtype=np.int32
        )
        self._basis = self._deduplicate_monomials(
            self.multiply(basis_monomials, np.zeros_like(basis_monomials))
        )
        self._all_monomials = self._deduplicate_monomials(
            self.multiply(self._basis[:, None], self._basis[None, :])
        )
        self.monomials = self._all_monomials[
            ~self.compute_parities(self._all_monomials).any(axis=1)
        ]
        self._sorted_ranks = self._compute_ranks(self.monomials)

    def __len__(self) -> int:
        return len(self.monomials)

    def multiply(self, left: MonomialArray, right: MonomialArray) -> MonomialArray:
        """Multiply monomials, broadcasting over the leading axes; x² = x for binary variables."""
        product = np.sort(np.concatenate(np.broadcast_arrays(left, right), axis=-1), axis=-1)
        trailing = product[..., 1:]
        trailing[(trailing == product[..., :-1]) & self._is_binary[trailing]] = 0
        return np.sort(product, axis=-1)[..., -self.width :]

    def compute_parities(self, monomials: MonomialArray) -> NDArray[np.bool_]:
        """Return, for each monomial and sign symmetry, whether the symmetry negates it."""
        return np.logical_xor.reduce(self._is_negated[monomials], axis=-2)

    def find_indices(self, monomials: MonomialArray) -> NDArray[np.int64]:
        """Return the index of each monomial in `self.monomials`."""
        return np.searchsorted(self._sorted_ranks, self._compute_ranks(monomials))

    def select_monomials(self, degree: int, parity: NDArray[np.bool_]) -> MonomialArray:
        """Select the monomials of degree at most `degree` whose parity equals `parity`."""
        selected = self._all_monomials[compute_degrees(self._all_monomials) <= degree]
        return selected[(self.compute_parities(selected) == parity).all(axis=1)]

    def group_by_parity(self, degree: int) -> list[MonomialArray]:
        """Group the monomials of degree at most `degree` (≤ order) by parity."""
        selected = self._basis[compute_degrees(self._basis) <= degree]
        _, labels = np.unique(self.compute_parities(selected), axis=0, return_inverse=True)
        return [selected[labels == label] for label in range(labels.max() + 1)]

    def collect_terms(self, polynomials: Sequence[Polynomial]) -> Terms:
        """Collect the terms of `polynomials` into arrays."""
        polynomial_indices, rows, coefficients = [], [], []
        for polynomial_index, polynomial in enumerate(polynomials):
            for monomial, coefficient in polynomial.terms.items():
                polynomial_indices.append(polynomial_index)
                rows.append(self._encode_monomial(monomial))
                coefficients.append(coefficient)
        if not np.isfinite(coefficients).all():
            raise InputError("a polynomial has a coefficient that is not finite")
        monomials = np.array(rows, dtype=np.int32).reshape(-1, self.width)
        return Terms(
            np.array(polynomial_indices, dtype=np.int64), monomials, np.array(coefficients)
        )

    def _encode_monomial(self, monomial: tuple[int, ...]) -> list[int]:
        """Reduce `monomial` by x² = x for binary variables, and pad it to the table's width."""
        if monomial and monomial[-1] >= len(self._is_binary):
            raise InputError("a polynomial uses a variable that the relaxation does not have")
        reduced = [
            variable
            for index, variable in enumerate(monomial)
            if not (self._is_binary[variable] and variable in monomial[:index])
        ]
        if len(reduced) > self.width:
            raise InputError(
                f"a polynomial of degree {len(reduced)} needs a relaxation of order "
                f"{(len(reduced) + 1) // 2}, not {self.width // 2}"
            )
        return [0] * (self.width - len(reduced)) + reduced

    def _compute_ranks(self, monomials: MonomialArray) -> NDArray[np.int64]:
        """Map each monomial to a unique integer, by the combinatorial number system."""
        return self._binomials[monomials, np.arange(self.width)].sum(axis=-1)

    def _deduplicate_monomials(self, monomials: MonomialArray) -> MonomialArray:
        """Return the distinct monomials, sorted by rank."""
        rows = monomials.reshape(-1, self.width)
        return rows[np.unique(self._compute_ranks(rows), return_index=True)[1]]

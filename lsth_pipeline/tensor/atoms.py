"""A tensor as a sum of rank-one atoms, and the norm bounds that this decomposition gives.

The convex hull of the atoms with C-incoherent factors is the unit ball of the tensor nuclear norm
(Section 2.3).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from lsth_pipeline.tensor.entries import Floats, Indices

_CHUNK_ELEMENTS = 1 << 17  # Keeps the temporary arrays of `evaluate_at` near 1 MB.


@dataclass(frozen=True)
class Atoms:
    """The tensor X = Σ_r w_r · a_r ⊗ b_r ⊗ c_r ⊗ ⋯, scaled as in the paper: ‖a_r‖² = n₁, and so on.

    Attributes:
        weights: The positive weights w, in descending order.
        factors: One matrix per mode, with one row per slice and one column per atom.
    """

    weights: Floats
    factors: tuple[Floats, ...]

    @classmethod
    def from_factors(cls, factors: Sequence[Floats]) -> Atoms:
        """Normalise the columns of `factors`, sort the atoms by weight and drop the zero atoms."""
        scales = np.array([np.sqrt(np.mean(factor**2, axis=0)) for factor in factors])
        weights = scales.prod(axis=0)
        order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
        normalized = (
            factor[:, order] / scale[order] for factor, scale in zip(factors, scales, strict=True)
        )
        return cls(weights[order], tuple(normalized))

    @classmethod
    def from_dense(cls, tensor: Floats, tolerance: float = 1e-7) -> Atoms:
        """Decompose `tensor` into orthogonal atoms, whose number is generally not minimal.

        Atoms with a norm below `tolerance` times the norm of `tensor` are dropped.
        """
        terms = list(_iter_orthogonal_terms(tensor, tolerance * float(np.linalg.norm(tensor))))
        factors = [
            np.reshape([term[mode] for term in terms], (-1, size)).T
            for mode, size in enumerate(tensor.shape)
        ]
        return cls.from_factors(factors)

    @classmethod
    def from_constant(cls, value: float, shape: tuple[int, ...]) -> Atoms:
        """Return the tensor of the given `shape` whose entries all equal `value`."""
        first_factor, *other_factors = (np.ones((size, 1)) for size in shape)
        return cls.from_factors([value * first_factor, *other_factors])

    @classmethod
    def from_average(cls, tensors: Sequence[Atoms]) -> Atoms:
        """Return the mean of `tensors`, which contains all of their atoms."""
        return cls.from_sum(tensors).scale_weights(1 / len(tensors))

    @classmethod
    def from_sum(cls, tensors: Sequence[Atoms]) -> Atoms:
        """Return the sum of `tensors`, which contains all of their atoms."""
        weights = np.concatenate([tensor.weights for tensor in tensors])
        order = np.argsort(-weights, kind="stable")
        factors_by_mode = zip(*(tensor.factors for tensor in tensors), strict=True)
        return cls(weights[order], tuple(np.hstack(group)[:, order] for group in factors_by_mode))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(factor) for factor in self.factors)

    @property
    def rank(self) -> int:
        """The number of atoms."""
        return len(self.weights)

    @property
    def incoherence(self) -> float:
        """The minimum C such that |a_i| ≤ C for every factor entry."""
        return max(float(np.abs(factor).max(initial=1)) for factor in self.factors)

    def scale_weights(self, scale: float) -> Atoms:
        """Return the tensor `scale`·X."""
        return Atoms(self.weights * scale, self.factors)

    def evaluate_at(self, indices: Indices) -> Floats:
        """Return the entry of X at each row of `indices`."""
        values = np.empty(len(indices))
        chunk_size = _CHUNK_ELEMENTS // (self.rank + 1) + 1
        for start in range(0, len(indices), chunk_size):
            chunk = slice(start, start + chunk_size)
            factor_rows = (
                factor.take(mode_indices, axis=0)
                for factor, mode_indices in zip(self.factors, indices[chunk].T, strict=True)
            )
            values[chunk] = np.dot(prod(factor_rows), self.weights)
        return values

    def to_dense(self) -> Floats:
        """Return X as a dense array."""
        khatri_rao = self.weights[None, :]
        for factor in self.factors[:-1]:
            row_count = len(khatri_rao) * len(factor)
            khatri_rao = (khatri_rao[:, None, :] * factor).reshape(row_count, self.rank)
        return (khatri_rao @ self.factors[-1].T).reshape(self.shape)

    def compute_inner_product(self, other: Atoms) -> float:
        """Return the mean entrywise product of X and `other`, without densifying either."""
        pairs = zip(self.factors, other.factors, strict=True)
        return float(self.weights @ prod(a.T @ b / len(a) for a, b in pairs) @ other.weights)

    def compute_distance(self, other: Atoms) -> float:
        """Return the root mean square of X − `other`, to about 10⁻⁷ of their magnitude."""
        squared_distance = (
            self.compute_inner_product(self)
            - 2 * self.compute_inner_product(other)
            + other.compute_inner_product(other)
        )
        return max(squared_distance, 0.0) ** 0.5

    def iter_unfolding_spectra(self) -> Iterator[Floats]:
        """Yield each unfolding's singular values, in descending order and divided by √(n₁n₂⋯)."""
        if self.rank == 0:
            return
        grams = [factor.T @ factor / len(factor) for factor in self.factors]
        for mode, gram in enumerate(grams):
            other_gram = np.prod(grams[:mode] + grams[mode + 1 :], axis=0)
            core = _factorize_gram(gram).T * self.weights @ _factorize_gram(other_gram)
            yield np.linalg.svd(core, compute_uv=False).astype(float)

    def compute_norm_bounds(self) -> tuple[float, float]:
        """Return lower and upper bounds on the sum-of-squares norm of X, for C ≥ `incoherence`.

        The lower bound is the largest nuclear norm of an unfolding divided by √(n₁n₂⋯), because
        Ẽ[(a, b⊗c)(a, b⊗c)ᵀ] is positive semidefinite. The upper bound is Σw, because a mixture of
        atoms is a pseudo-distribution.
        """
        if self.rank == 0:
            return 0.0, 0.0
        lower = max(float(spectrum.sum()) for spectrum in self.iter_unfolding_spectra())
        upper = float(self.weights.sum())
        return min(lower, upper), upper


def _factorize_gram(gram: Floats) -> Floats:
    """Return L with LLᵀ = `gram`. Dropping negligible eigenvalues can only decrease a norm."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    is_significant = eigenvalues > 1e-12 * eigenvalues[-1]
    return eigenvectors[:, is_significant] * np.sqrt(eigenvalues[is_significant])


def _iter_orthogonal_terms(tensor: Floats, min_norm: float) -> Iterator[list[Floats]]:
    """Yield the factors of each rank-one term, by a recursive SVD along the first mode."""
    if tensor.ndim == 1:
        yield [tensor]
        return
    unfolding = tensor.reshape(len(tensor), -1)
    left, singular_values, right = np.linalg.svd(unfolding, full_matrices=False)
    for r in np.flatnonzero(singular_values > min_norm):
        subtensor = singular_values[r] * right[r].reshape(tensor.shape[1:])
        for term in _iter_orthogonal_terms(subtensor, min_norm):
            yield [left[:, r], *term]

"""Forests (Definition 3.10), and the expansion of polynomial AMP into one (Theorem 4.9)."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from lsth_pipeline import limits
from lsth_pipeline.amp.polynomial import PolynomialAMP
from lsth_pipeline.errors import LimitError
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.trees.lumber import Lumber, canonicalize_trunk
from lsth_pipeline.trees.rooted import EMPTY, Tree, get_children, graft, reroot


class Forest:
    """Σ c_L·L(X), a vector of polynomials in X. `+` and `*` are elementwise (Fact 3.11)."""

    def __init__(self, terms: Iterable[tuple[Lumber, float]]) -> None:
        sums: dict[Lumber, float] = defaultdict(float)
        for lumber, weight in terms:
            sums[lumber] += weight
        self.weights = {lumber: weight for lumber, weight in sums.items() if weight != 0}

    @classmethod
    def from_value(cls, value: Forest | float) -> Forest:
        """Convert a number c to the forest c·1. A forest is returned unchanged."""
        return value if isinstance(value, Forest) else cls([(Lumber(EMPTY), float(value))])

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def degree(self) -> int:
        return max((lumber.degree for lumber in self.weights), default=0)

    def __add__(self, other: Forest | float) -> Forest:
        return Forest([*self.weights.items(), *Forest.from_value(other).weights.items()])

    def __mul__(self, other: Forest | float) -> Forest:
        other = Forest.from_value(other)
        if len(self) * len(other) > limits.MAX_FOREST_PRODUCTS:
            raise LimitError(
                f"the expansion would multiply forests of {len(self):,} and {len(other):,} lumber, "
                f"above the limit of {limits.MAX_FOREST_PRODUCTS:,} products; take fewer steps"
            )
        return Forest(
            (Lumber(graft(left.tree, right.tree), tuple(sorted(left.trunks + right.trunks))), a * b)
            for left, a in self.weights.items()
            for right, b in other.weights.items()
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Forest | float) -> Forest:
        return self + -1 * other

    def reroot_trees(self) -> Forest:
        """Return the forest of X·P(X)."""
        terms = self.weights.items()
        return Forest((Lumber(reroot(tree), trunks), weight) for (tree, trunks), weight in terms)

    def mean(self) -> Forest:
        """Return the forest of (⟨P(X), 1⟩/n)·1, in which each tree has become a trunk."""
        terms = []
        for (tree, trunks), weight in self.weights.items():
            new_trunks = [] if tree == EMPTY else [canonicalize_trunk(tree)]
            terms.append((Lumber(EMPTY, tuple(sorted([*trunks, *new_trunks]))), weight))
        return Forest(terms)

    def __call__(self, X: ArrayLike) -> Array:
        """Evaluate P(X) for a symmetric matrix `X`."""
        matrix = np.asarray(X, dtype=float)

        @cache
        def evaluate_tree(tree: Tree) -> Array:
            children = get_children(tree)
            if len(children) == 1:
                return matrix @ evaluate_tree(children[0])
            return prod(
                (evaluate_tree(reroot(child)) for child in children), start=np.ones(len(matrix))
            )

        total = np.zeros(len(matrix))
        for (tree, trunks), weight in self.weights.items():
            total += (
                weight * prod(evaluate_tree(trunk).mean() for trunk in trunks) * evaluate_tree(tree)
            )
        return total

    def __repr__(self) -> str:
        """Format X(X1∘X1) − 2·(⟨X1, 1⟩/n)·1, for example, as `((()())) − 2·k(())·()`."""
        text = ""
        for lumber in sorted(self.weights, key=lambda term: (-term.degree, term.trunks, term.tree)):
            weight = self.weights[lumber]
            sign = (" − " if text else "−") if weight < 0 else (" + " if text else "")
            text += sign + ("" if abs(weight) == 1 else f"{abs(weight):g}·") + str(lumber)
        return text or "0"


def expand(problem: PolynomialAMP | ArrayLike, steps: int) -> Forest:
    """Expand an iterate of polynomial AMP into a forest, by running Definition 3.2 symbolically.

    Args:
        problem: A `PolynomialAMP`, or its coefficients.
        steps: The index of the iterate.

    Returns:
        The forest P for which P(X) is that iterate on every matrix X.

    Raises:
        InputError: An argument is invalid, or the expansion exceeds the size limit.
    """
    polynomial = problem if isinstance(problem, PolynomialAMP) else PolynomialAMP(problem)
    iterates, denoised = [Forest.from_value(1)], []
    for _ in range(limits.require_count("steps", steps, 0, limits.MAX_FOREST_STEPS)):
        denoised.append(polynomial.evaluate(iterates))
        next_iterate = denoised[-1].reroot_trees()
        for j, derivative in polynomial.differentiate(iterates):
            next_iterate -= derivative.mean() * denoised[j - 1]
        iterates.append(next_iterate)
    return iterates[-1]

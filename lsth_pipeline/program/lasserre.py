"""The literal Lasserre relaxation of (5) and (6), in the variables X̂, W and v.

It has the bounds of the stored prior, and every family that is a polynomial: all but the moments
of AMP's iterates. The paper's X̂² = 5I − BBᵀ is written λ²I − X̂² ⪰ 0, which needs no B.
"""

from dataclasses import dataclass
from math import prod
from typing import Self

import cvxpy as cp
import numpy as np

from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.prior.layout import StatisticLayout
from lsth_pipeline.prior.spec import Spec
from lsth_pipeline.program.definition import Program
from lsth_pipeline.sos.polynomials import convert_to_polynomials
from lsth_pipeline.sos.relaxation import MomentRelaxation
from lsth_pipeline.sos.system import PolynomialSystem, RelaxationSize
from lsth_pipeline.trees.rooted import Tree, get_children


def compute_order(spec: Spec) -> int:
    """Return the relaxation's order: half of 4d, the degree of T(X̂)⁴."""
    return 2 * spec.degree


def require_moment_limit(spec: Spec) -> None:
    """Raise `LimitError` if the relaxation is too large, before any allocation or sampling."""
    n = spec.n
    size = RelaxationSize.of(real=n * (n + 1) // 2 + n, binary=n, order=compute_order(spec))
    size.require_within_limit(
        f"that is for n = {n:,} and trees of degree {spec.degree}. Solver 'moment' takes n ≤ 6 "
        "with degree 1; use solver 'auto' beyond"
    )


@dataclass(frozen=True)
class MomentProgram:
    """`X`, `W` and `v` are arrays of variables; `relaxation.expectation` takes Ẽ of polynomials."""

    system: PolynomialSystem
    X: Array
    W: Array
    v: Array
    relaxation: MomentRelaxation
    intervals: list[cp.Constraint]  # on the pseudo-expectations of the stored statistics

    @classmethod
    def from_program(cls, program: Program) -> Self:
        prior, n, layout = program.prior, program.prior.spec.n, program.prior.spec.layout
        require_moment_limit(prior.spec)
        largest_entry = prior.ceiling("largest_entry")
        # An entry above its bound is rewritten whatever its size, and a huge one would stall SCS.
        observed = program.matrix.get_clipped_rows().clip(-2 * largest_entry, 2 * largest_entry)
        system = PolynomialSystem()
        X, W, v = system.symmetric_matrix(n), system.variables(n, binary=True), system.variables(n)
        trees = {tree: _build_tree_polynomial(tree, X) for tree in layout.trees}

        system.require_zero(W * (X - observed))
        system.require_zero((1 - W).sum() - program.budget)
        system.require_zero(v @ v / n - 1)
        system.require_psd(np.eye(n) - X @ X / prior.ceiling("norm") ** 2)
        for tree, bound in zip(layout.trees, prior.high[layout["tree_sup"]], strict=True):
            system.require_nonnegative(1 - (trees[tree] / bound) ** 4)
        system.require_nonnegative(1 - (X * X).sum(axis=1) / prior.ceiling("row_energy"))
        system.require_nonnegative(1 - (X[np.triu_indices(n)] / largest_entry) ** 2)

        relaxation = MomentRelaxation(system, compute_order(prior.spec))
        intervals: list[cp.Constraint] = []
        for family, polynomials in _build_statistics(layout, trees, X, v).items():
            span = layout[family]
            if program.is_constrained[span.start]:
                deviation = relaxation.expectation(polynomials) / n - prior.centre[span]
                intervals += [deviation <= prior.slack[span], -prior.slack[span] <= deviation]
        return cls(system, X, W, v, relaxation, intervals)

    @property
    def objective(self) -> cp.Minimize:
        """The paper accepts any point. Minimising Ẽ‖X̂‖²_F rewrites the largest entries."""
        return cp.Minimize(self.relaxation.expectation((self.X * self.X).sum()))

    def build_problem(self) -> cp.Problem:
        return self.relaxation.problem(self.objective, self.intervals)


def _build_tree_polynomial(tree: Tree, X: Array) -> Array:
    factors = (X @ _build_tree_polynomial(child, X) for child in get_children(tree))
    return prod(factors, start=convert_to_polynomials(np.ones(len(X))))


def _build_statistics(
    layout: StatisticLayout, trees: dict[Tree, Array], X: Array, v: Array
) -> dict[str, list[object]]:
    """Return n times each statistic whose pseudo-expectation is bounded, in layout order."""
    lumber = [
        trees[term.tree] * prod(trees[name].sum() / len(X) for name in term.trunks)
        for term in layout.lumber
    ]
    image = X @ v
    return {
        "tree_gram": [lumber[i] @ lumber[j] for i, j in zip(*layout.tree_pairs, strict=True)],
        "lumber_gram": [lumber[i] @ lumber[j] for i, j in zip(*layout.lumber_pairs, strict=True)],
        "overlap": [term @ v for term in lumber],
        "quadratic": [v @ image, image @ image, *(trees[T] @ v**2 for T in layout.trees[1:])],
    }

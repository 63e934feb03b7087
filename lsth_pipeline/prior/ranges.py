"""The values that each statistic can take on any matrix."""

from functools import cache, reduce
from operator import xor

import numpy as np

from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.prior.layout import ITERATE_POWERS, StatisticLayout
from lsth_pipeline.trees.lumber import enumerate_rootings
from lsth_pipeline.trees.rooted import Tree, get_children, graft


@cache
def compute_ranges(layout: StatisticLayout) -> tuple[Array, Array]:
    """Return each statistic's minimum and maximum; infinite where neither rule below applies.

    A mean of squares is non-negative, and |⟨1, v⟩|/n ≤ 1 because ‖v‖² = n.
    """
    is_nonnegative = layout.is_upper_bound.copy()
    indices = np.arange(layout.size)
    is_nonnegative[indices[layout["iterate_moment"]].reshape(-1, ITERATE_POWERS)[:, 1::2]] = True
    is_nonnegative[layout["quadratic"]] = [False, True, *map(_is_square, layout.trees[1:])]
    # ⟨kT, k′T′⟩/n is a product of the means of trees: the trunks, and the graft of T and T′.
    trunk_factors = [_find_signed_factors(lumber.trunks) for lumber in layout.lumber]
    for first, second in zip(*np.triu_indices(len(layout.lumber)), strict=True):
        grafted = graft(layout.lumber[first].tree, layout.lumber[second].tree)
        is_nonnegative[layout.lumber_pair_indices[first, second]] = trunk_factors[
            first
        ] ^ trunk_factors[second] == _find_signed_factors((grafted,))
    minimum, maximum = np.where(is_nonnegative, 0, -np.inf), np.full(layout.size, np.inf)
    minimum[layout["overlap"].start], maximum[layout["overlap"].start] = -1, 1
    return minimum, maximum


def _is_square(tree: Tree) -> bool:
    """Return whether T(X) is an entrywise square, because the root's subtrees are in pairs."""
    children = get_children(tree)
    return children[::2] == children[1::2]


@cache
def _find_signed_factors(trees: tuple[Tree, ...]) -> frozenset[Tree]:
    """Return the factors of Π ⟨T, 1⟩/n that can be negative and have an odd power."""
    rootings = (list(enumerate_rootings(tree)) for tree in trees)
    factors = (frozenset([min(roots)]) for roots in rootings if not any(map(_is_square, roots)))
    return reduce(xor, factors, frozenset())

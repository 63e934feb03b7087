"""The exact limit of the trees' Gram matrix for a Wigner matrix, as n → ∞.

Let Z_T be the part of T(X) in which all vertices have distinct indices. In the limit, the Z_T are
orthogonal with E Z_T² = |Aut T|, and the Z_T whose root has one child are independent Gaussians.
Every other Z_T is a Wick product of those. Each T(X) is expanded in this basis.
"""

from collections import Counter
from functools import cache
from math import factorial, prod

import numpy as np

from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.trees.rooted import (
    EMPTY,
    Tree,
    enumerate_trees,
    get_children,
    graft,
    join_subtrees,
    reroot,
)


def compute_gram_limit(degree: int) -> Array:
    """Return the limit of ⟨T, T′⟩/n for the trees of `enumerate_trees(degree)`."""
    trees = enumerate_trees(degree)
    coefficients = np.array([[_expand_tree(tree)[term] for term in trees] for tree in trees], float)
    return coefficients * [_count_automorphisms(tree) for tree in trees] @ coefficients.T


@cache
def _count_automorphisms(tree: Tree) -> int:
    counts = Counter(get_children(tree)).items()
    return prod(factorial(count) * _count_automorphisms(child) ** count for child, count in counts)


@cache
def _expand_tree(tree: Tree) -> Counter[Tree]:
    """Return the coefficient of each Z in T(X), as the product of X·T′(X) over its children T′."""
    expansion = Counter({EMPTY: 1})
    for child in get_children(tree):
        product: Counter[Tree] = Counter()
        for term, coefficient in _expand_tree(child).items():
            # X·Z_T = Z_{reroot T}, plus the Onsager term Z_{T′} if T′ is the only child of T.
            grandchildren = get_children(term)
            for factor in [reroot(term), *(grandchildren if len(grandchildren) == 1 else ())]:
                for other, other_coefficient in expansion.items():
                    for result, count in _multiply_terms(other, factor).items():
                        product[result] += coefficient * other_coefficient * count
        expansion = product
    return expansion


@cache
def _multiply_terms(first: Tree, second: Tree) -> Counter[Tree]:
    """Expand Z_first·Z_second by Wick's theorem, in which equal children of the roots contract."""
    if first == EMPTY:
        return Counter({second: 1})
    child, *other_children = get_children(first)
    rest, candidates = join_subtrees(other_children), list(get_children(second))
    product = Counter(
        {graft(reroot(child), term): count for term, count in _multiply_terms(rest, second).items()}
    )
    if child in candidates:
        weight = candidates.count(child) * _count_automorphisms(child)
        candidates.remove(child)
        for term, count in _multiply_terms(rest, join_subtrees(candidates)).items():
            product[term] += weight * count
    return product

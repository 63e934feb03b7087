"""Rooted trees and their polynomials (Definition 3.8).

A tree is represented by its label: nested parentheses, with children sorted as strings. `()` is 1,
`(())` is X1, and `(()())` is X1∘X1.
"""

from collections.abc import Iterable
from functools import cache

import numpy as np

from lsth_pipeline.linalg.operators import Array, Operator

type Tree = str
EMPTY: Tree = "()"


def join_subtrees(subtrees: Iterable[Tree]) -> Tree:
    """Build the tree whose root has `subtrees` as its children."""
    return f"({''.join(sorted(subtrees))})"


@cache
def get_children(tree: Tree) -> tuple[Tree, ...]:
    """Return the subtrees below the root of `tree`."""
    children, depth, start = [], 0, 1
    for index in range(1, len(tree) - 1):
        depth += 1 if tree[index] == "(" else -1
        if depth == 0:
            children.append(tree[start : index + 1])
            start = index + 1
    return tuple(children)


def count_edges(tree: Tree) -> int:
    """Count the edges of `tree`, which is its degree as a polynomial in X."""
    return len(tree) // 2 - 1


def reroot(tree: Tree) -> Tree:
    """Build the tree of X·T(X), by adding a root above that of `tree`."""
    return join_subtrees([tree])


def graft(first: Tree, second: Tree) -> Tree:
    """Build the tree of T₁(X)∘T₂(X), by merging the roots of `first` and `second`."""
    return join_subtrees(get_children(first) + get_children(second))


@cache
def enumerate_level(edge_count: int) -> tuple[Tree, ...]:
    """List the trees with exactly `edge_count` edges: the rerooted trees, then the grafts."""
    if edge_count == 0:
        return (EMPTY,)
    grafts = {
        graft(first, second)
        for first_edge_count in range(1, edge_count // 2 + 1)
        for first in enumerate_level(first_edge_count)
        for second in enumerate_level(edge_count - first_edge_count)
    }
    return (*map(reroot, enumerate_level(edge_count - 1)), *sorted(grafts))


@cache
def enumerate_trees(degree: int) -> tuple[Tree, ...]:
    """List the trees with at most `degree` edges, by increasing number of edges."""
    return tuple(tree for edge_count in range(degree + 1) for tree in enumerate_level(edge_count))


def count_tree_products(degree: int) -> int:
    """Count the vectors that `evaluate_trees` multiplies by X."""
    return len(enumerate_trees(degree - 1))


def evaluate_trees(operator: Operator, degree: int) -> Array:
    """Evaluate T(X) for each matrix and tree, with one block product for each number of edges.

    Returns:
        An array of shape (count, trees, n), in the order of `enumerate_trees(degree)`.
    """
    tree_indices = {tree: index for index, tree in enumerate(enumerate_trees(degree))}
    values = np.empty((operator.count, len(tree_indices), operator.n), operator.dtype)
    values[:, 0] = 1
    for edge_count in range(1, degree + 1):
        rerooted_count = len(enumerate_level(edge_count - 1))
        start = tree_indices[enumerate_level(edge_count)[0]]
        previous_level = values[:, start - rerooted_count : start]
        values[:, start : start + rerooted_count] = operator.multiply(previous_level)
        for tree in enumerate_level(edge_count)[rerooted_count:]:
            first_child, *other_children = get_children(tree)
            factors = (
                values[:, tree_indices[reroot(first_child)]],
                values[:, tree_indices[join_subtrees(other_children)]],
            )
            np.multiply(*factors, out=values[:, tree_indices[tree]])
    return values

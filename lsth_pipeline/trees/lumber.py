"""Trunks and lumber (Definition 3.9): a tree times scalars k_T = ⟨T(X), 1⟩/n."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.trees.rooted import (
    Tree,
    count_edges,
    enumerate_trees,
    get_children,
    join_subtrees,
)


class Lumber(NamedTuple):
    """The product of one tree's vector and the scalars of its trunks."""

    tree: Tree
    trunks: tuple[Tree, ...] = ()  # sorted results of `canonicalize_trunk`

    @property
    def degree(self) -> int:
        return count_edges(self.tree) + sum(map(count_edges, self.trunks))

    def __str__(self) -> str:
        return "·".join([*(f"k{tree}" for tree in self.trunks), self.tree])


@cache
def canonicalize_trunk(tree: Tree) -> Tree:
    """Return the smallest label among all rootings of `tree`; k_T does not depend on the root."""
    return min(enumerate_rootings(tree))


def enumerate_rootings(tree: Tree, parent_subtrees: tuple[Tree, ...] = ()) -> Iterator[Tree]:
    """Yield `tree` rooted at each of its vertices, with `parent_subtrees` attached to its root."""
    children = get_children(tree)
    yield join_subtrees(children + parent_subtrees)
    for index, child in enumerate(children):
        yield from enumerate_rootings(
            child, (join_subtrees(children[:index] + children[index + 1 :] + parent_subtrees),)
        )


@cache
def enumerate_lumber(degree: int) -> tuple[Lumber, ...]:
    """List the distinct lumber of degree at most `degree`, starting with `enumerate_trees`."""
    trees = enumerate_trees(degree)
    multisets: list[tuple[Tree, ...]] = [()]
    for trunk in sorted({canonicalize_trunk(tree) for tree in trees[1:]}):
        # The loop also visits the multisets that it appends, which generates each power of `trunk`.
        for multiset in multisets:
            if sum(map(count_edges, multiset)) + count_edges(trunk) <= degree:
                multisets.append((*multiset, trunk))
    all_lumber = (Lumber(tree, multiset) for multiset in multisets for tree in trees)
    return tuple(lumber for lumber in all_lumber if lumber.degree <= degree)


@cache
def get_lumber_indices(degree: int) -> tuple[Array, Array]:
    """Return the indices of each lumber's tree and trunks in `enumerate_trees(degree)`.

    Returns:
        Arrays of shapes (lumber,) and (lumber, degree). The trunk indices are padded with 0, the
            index of the empty tree, for which k_() = 1.
    """
    tree_indices = {tree: index for index, tree in enumerate(enumerate_trees(degree))}
    all_lumber = enumerate_lumber(degree)
    trunk_indices = np.zeros((len(all_lumber), degree), int)
    for row, lumber in zip(trunk_indices, all_lumber, strict=True):
        row[: len(lumber.trunks)] = [tree_indices[trunk] for trunk in lumber.trunks]
    return np.array([tree_indices[lumber.tree] for lumber in all_lumber]), trunk_indices


def compute_trunk_products(tree_means: Array, degree: int) -> Array:
    """Multiply each lumber's trunks, from ⟨T(X), 1⟩/n by tree on the last axis of `tree_means`."""
    return tree_means.take(get_lumber_indices(degree)[1].T, axis=-1).prod(axis=-2)

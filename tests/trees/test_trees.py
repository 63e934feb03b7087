"""Enumeration and evaluation of rooted trees and lumber (Definitions 3.8 and 3.9)."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lsth_pipeline as lsth
from lsth_pipeline.linalg.operators import Dense
from lsth_pipeline.trees.lumber import canonicalize_trunk, enumerate_lumber
from lsth_pipeline.trees.rooted import (
    count_tree_products,
    enumerate_level,
    enumerate_trees,
    evaluate_trees,
)


def evaluate_by_definition(label, matrix):
    """Evaluate a tree by Definition 3.8, directly from the parentheses of `label`."""
    stack = []
    for character in label:
        if character == "(":
            stack.append(np.ones(len(matrix)))
        elif len(stack) > 1:
            child = stack.pop()
            stack[-1] = stack[-1] * (matrix @ child)
    return stack[0]


def test_tree_counts_and_labels_match_published_values():
    assert [len(enumerate_level(edge_count)) for edge_count in range(8)] == [
        1,
        1,
        2,
        4,
        9,
        20,
        48,
        115,
    ]
    trunk_counts = [
        len(set(map(canonicalize_trunk, enumerate_level(edge_count)))) for edge_count in range(8)
    ]
    assert trunk_counts == [1, 1, 1, 2, 3, 6, 11, 23]
    assert enumerate_trees(2) == ("()", "(())", "((()))", "(()())")
    assert "((())())" in enumerate_level(3)
    assert (count_tree_products(4), count_tree_products(6)) == (8, 37)


@given(degree=st.integers(1, 6), n=st.integers(2, 12))
def test_tree_values_match_definition(degree, n):
    matrix = lsth.GOE().matrix(n, n)
    expected = [evaluate_by_definition(tree, matrix) for tree in enumerate_trees(degree)]
    np.testing.assert_allclose(evaluate_trees(Dense(matrix), degree)[0], expected, atol=1e-9)


def test_lumber_enumeration_is_complete_and_distinct():
    """Trees with the same trunk have equal means, and distinct lumber are distinct polynomials."""
    matrices = [lsth.GOE().matrix(6, seed) + 0.3 for seed in range(3)]
    for tree in enumerate_trees(5):
        means = [
            evaluate_by_definition(rooting, matrices[0]).mean()
            for rooting in (tree, canonicalize_trunk(tree))
        ]
        assert means[0] == pytest.approx(means[1])

    def compute_signature(lumber):
        return tuple(
            round(
                evaluate_by_definition(lumber.tree, x)[0]
                * np.prod([evaluate_by_definition(t, x).mean() for t in lumber.trunks]),
                9,
            )
            for x in matrices
        )

    # Σ_d (trees of d edges) × (multisets of free trees of at most 4 − d edges in total).
    assert (
        len(set(map(compute_signature, enumerate_lumber(4))))
        == 1 * 16 + 1 * 8 + 2 * 4 + 4 * 2 + 9 * 1
    )

"""Measurement of an operator's statistics, shared by the sampler and the verifier."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lsth_pipeline.amp.iteration import AMPRun
from lsth_pipeline.linalg.operators import Array, MeasurableOperator, Operator, multiply_vectors
from lsth_pipeline.prior.layout import StatisticLayout
from lsth_pipeline.trees.lumber import compute_trunk_products, get_lumber_indices
from lsth_pipeline.trees.rooted import count_tree_products, evaluate_trees

# Computes v, and the AMP iterates if there are any, from an operator and its evaluated trees.
OutputFunction = Callable[[Operator, Array], AMPRun]


class Measurement(NamedTuple):
    """Statistics and the vectors that they are computed from, with one row for each matrix."""

    rows: Array  # see `StatisticLayout`
    trees: Array
    v: Array
    image: Array  # Xv
    iterates: list[Array]


def count_required_products(degree: int, amp_products: int) -> int:
    """Return how many vectors `measure_statistics` multiplies by X, including AMP's own."""
    return count_tree_products(degree) + amp_products + 1


def measure_statistics(
    operator: MeasurableOperator, layout: StatisticLayout, compute_output: OutputFunction
) -> Measurement:
    """Measure the statistics of each matrix in `operator`, with v from `compute_output`."""
    trees = evaluate_trees(operator, layout.degree)
    iterates, v = compute_output(operator, trees)
    image = multiply_vectors(operator, v)
    gram = trees @ trees.mT / operator.n
    families = {
        "tree_gram": gram[:, *layout.tree_pairs],
        "overlap": compute_linear_forms(trees, gram[:, 0], v[:, None], layout.degree),
        "quadratic": compute_quadratic_forms(trees, v[:, None], image[:, None]),
        "tree_sup": np.maximum(trees.max(axis=2), -trees.min(axis=2)),
    }
    norms = operator.measure_norm_statistics()
    families["norm"] = norms.norm
    families["row_energy"] = norms.row_energy
    families["largest_entry"] = norms.largest_entry
    if iterates:
        families["iterate_moment"] = _compute_iterate_moments(iterates[1:])
    rows = np.zeros((operator.count, layout.row_size), operator.dtype)
    for family, values in families.items():
        rows[:, layout[family]] = values.reshape(operator.count, -1)
    return Measurement(rows, trees, v, image, iterates)


def compute_linear_forms(trees: Array, tree_means: Array, features: Array, degree: int) -> Array:
    """Return ⟨L, u⟩/n for each lumber L and feature u, with shape (count, lumber, features)."""
    tree_overlaps = trees @ features.mT / trees.shape[2]
    trunk_products = compute_trunk_products(tree_means, degree)
    return tree_overlaps[:, get_lumber_indices(degree)[0]] * trunk_products[:, :, None]


def compute_quadratic_forms(trees: Array, features: Array, images: Array) -> Array:
    """Return uᵀMu′/n for M = X, X², diag(T), with shape (count, forms, features, features)."""
    count, feature_count, n = features.shape
    forms = np.empty((count, trees.shape[1] + 1, feature_count, feature_count), features.dtype)
    forms[:, 0] = features @ images.mT
    forms[:, 1] = images @ images.mT
    for index in range(feature_count):
        forms[:, 2:, index] = trees[:, 1:] @ (features * features[:, index, None]).mT
    return forms / n


def _compute_iterate_moments(iterates: Sequence[Array]) -> Array:
    """Return the mean of each power of each iterate, with shape (count, iterates, powers)."""
    ones, sums = np.ones_like(iterates[0]), []
    for x in iterates:
        squares = x * x
        pairs = (x, ones), (x, x), (squares, x), (squares, squares)
        sums.append([np.vecdot(*pair) for pair in pairs])
    return np.transpose(sums, (2, 0, 1)) / ones.shape[1]

"""Whether a dense subgraph is an anomaly, as opposed to chance or an ordinary community."""

import numpy as np
from scipy.special import kl_div

from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.pca.candidates import is_significant

MAX_SAMPLED_NODES = 200  # enough for the median of their triangle counts
# A node of an ordinary community is in about as many triangles as the median node. At this ratio,
# most of its triangles are an excess.
MIN_TRIANGLE_RATIO = 2


def is_anomalous_subgraph(adjacency: Array, nodes: Array) -> bool:
    """Return whether `nodes` are too dense for chance, and more clustered than the other nodes.

    Args:
        adjacency: The whole network's weights, dense or sparse. Their signs are ignored.
        nodes: The indices of the subgraph.
    """
    weights, n = abs(adjacency), adjacency.shape[0]
    surprisal = max(
        _compute_edge_surprisal(weights > 0, nodes), _compute_weight_surprisal(weights, nodes)
    )
    if not is_significant(-surprisal, len(nodes), n):
        return False
    others = np.setdiff1d(np.flatnonzero(weights.sum(axis=1)), nodes)
    typical_count = _compute_median_triangles(weights, others) if len(others) else 0
    return _compute_median_triangles(weights, nodes) > MIN_TRIANGLE_RATIO * typical_count


def _measure_block(weights: Array, nodes: Array) -> tuple[float, float]:
    """Return the total weight of the pairs of `nodes`, and its expectation from the degrees."""
    degrees, block = weights.sum(axis=1).astype(float), weights[np.ix_(nodes, nodes)]
    expected = (degrees[nodes].sum() ** 2 - np.sum(degrees[nodes] ** 2)) / degrees.sum()
    return (block.sum() - block.diagonal().sum()) / 2, expected / 2


def _compute_edge_surprisal(is_adjacent: Array, nodes: Array) -> float:
    """Return Chernoff's bound on −log P of so many edges among `nodes`, for a binomial count."""
    count, expected = _measure_block(is_adjacent, nodes)
    if count <= expected:
        return 0.0
    pair_count = len(nodes) * (len(nodes) - 1) / 2
    return kl_div(count, expected) + kl_div(pair_count - count, pair_count - expected)


def _compute_weight_surprisal(weights: Array, nodes: Array) -> float:
    """Return the same bound for their weight, as a Poisson count of the other edges' weights."""
    total, expected = _measure_block(weights, nodes)
    is_other = ~np.isin(np.arange(weights.shape[0]), nodes)
    if total <= expected or not (other_total := weights.sum(axis=1) @ is_other):
        return 0.0
    unit = (weights * weights).sum(axis=1) @ is_other / other_total
    return kl_div(total, expected) / unit


def _compute_median_triangles(weights: Array, nodes: Array) -> float:
    """Return the median of (A³)ᵢᵢ over a sample of `nodes`."""
    rows = weights[np.random.default_rng(0).permutation(nodes)[:MAX_SAMPLED_NODES]]
    return float(np.median((rows @ weights * rows).sum(axis=1)))

"""The search for dense subgraphs and hubs among the stored entries of a sparse matrix.

Under an ensemble of independent entries, the stored entries form an Erdős–Rényi graph. Every test
here counts its edges, so it holds for any distribution of their weights.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array, triu
from scipy.special import betaln, pdtrc, rel_entr

from lsth_pipeline.corruption.budget import compute_max_budget
from lsth_pipeline.detection.observation import Thresholds
from lsth_pipeline.detection.search import MAX_BLOCK_COUNT, MAX_ITERATIONS, MAX_LOG_ODDS
from lsth_pipeline.linalg.lanczos import compute_ritz_pairs
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.linalg.scaling import Scaling, StandardizedOperator
from lsth_pipeline.linalg.sparse import remove_entries, standardize_matrix

LANCZOS_STEPS = 30  # enough for an eigenvalue that violates the bound on the norm
MAX_DEGREE_Z_SCORE = 5  # Degrees are winsorised here, so that a corruption hardly moves their mean.


@dataclass(frozen=True)
class Graph:
    """A simple graph, with the tests of its edge counts.

    Attributes:
        adjacency: The symmetric matrix of ones, with a zero diagonal.
        min_evidence: −log of the probability that one test reports a finding in a clean graph.
    """

    adjacency: csr_array
    min_evidence: float

    @property
    def n(self) -> int:
        return self.adjacency.shape[0]

    @cached_property
    def degrees(self) -> Array:
        return np.diff(self.adjacency.indptr)

    @cached_property
    def density(self) -> float:
        """The probability of an edge between clean nodes."""
        median = np.median(self.degrees)
        degrees = self.degrees.clip(max=median + MAX_DEGREE_Z_SCORE * (median + 1) ** 0.5)
        return float(max(degrees.mean(), 1 / self.n) / (self.n - 1))

    @cached_property
    def is_hub(self) -> Array:
        """The mask of the nodes whose degree is improbable even as the largest of n."""
        tail_probabilities = pdtrc(self.degrees - 1, self.density * (self.n - 1))
        return self.n * tail_probabilities < np.exp(-self.min_evidence)

    @cached_property
    def first_block(self) -> Array | None:
        """The log odds that each node is in a significantly dense subgraph, if one is found."""
        for scores in self._generate_node_scores():
            log_odds = self._refine_block(self._select_best_prefix(scores))
            is_member = log_odds > 0
            edge_count = is_member @ (self.adjacency @ is_member) / 2
            if self.compute_block_evidence(is_member.sum(), edge_count) > self.min_evidence:
                return log_odds.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
        return None

    def remove_edges(self, nodes: Array, *, whole_rows: bool = False) -> Self:
        """Return the graph without the edges among `nodes`, or without all of their edges."""
        if not len(nodes):
            return self
        return replace(self, adjacency=remove_entries(self.adjacency, nodes, whole_rows=whole_rows))

    def compute_block_evidence(self, sizes: Array | np.integer, edge_counts: Array) -> Array:
        """Return −log of a bound on the probability that any `sizes` nodes span that many edges.

        It is Chernoff's bound, with a union bound over sizes and sets, so any search may choose
        the nodes.
        """
        pair_counts = np.maximum(1, sizes * (sizes - 1) / 2)
        fractions = np.maximum(edge_counts / pair_counts, self.density)
        divergences = rel_entr(fractions, self.density) + rel_entr(1 - fractions, 1 - self.density)
        log_set_counts = -np.log(self.n + 1) - betaln(sizes + 1, self.n - sizes + 1)
        return pair_counts * divergences - log_set_counts - np.log(2 * pair_counts)

    def _generate_node_scores(self) -> Iterator[Array]:
        """Yield scores that are highest in a dense subgraph: degrees, and extreme eigenvectors."""
        yield self.degrees
        centred = standardize_matrix(self.adjacency, Scaling(centre=self.density))
        start = np.random.default_rng(0).standard_normal(self.n)
        yield from np.abs(compute_ritz_pairs(centred, start, LANCZOS_STEPS)[1][[-1, 0]])

    def _select_best_prefix(self, scores: Array) -> Array:
        """Return the mask of the nodes above the score at which their evidence is largest."""
        ranks = np.argsort(np.argsort(-scores, kind="stable"))
        last_ranks = np.maximum(ranks.repeat(self.degrees), ranks[self.adjacency.indices])
        sizes = np.arange(1, compute_max_budget(self.n) + 1)
        edge_counts = np.bincount(last_ranks, minlength=self.n)[: len(sizes)].cumsum() / 2
        return ranks <= self.compute_block_evidence(sizes, edge_counts).argmax()

    def _refine_block(self, is_member: Array) -> Array:
        """Score every node by its edges into the block, keep the probable ones, and iterate.

        That count is Poisson, with one rate for the block's members and another for clean nodes.
        """
        log_odds = np.full(self.n, -MAX_LOG_ODDS)
        for _ in range(MAX_ITERATIONS):
            size, counts = is_member.sum(), self.adjacency @ is_member
            clean_rate, member_rate = size * self.density, counts @ is_member / max(1, size)
            if member_rate <= clean_rate or size > compute_max_budget(self.n):
                break
            log_odds = counts * np.log(member_rate / clean_rate) - (member_rate - clean_rate)
            log_odds += np.log(size / (self.n - size))
            if np.array_equal(log_odds > 0, is_member):
                break
            is_member = log_odds > 0
        return log_odds


@dataclass(frozen=True)
class SparseObservation:
    """The counterpart of `Observation` for a sparse matrix.

    Attributes:
        graph: Its stored entries off the diagonal.
        outliers: The index pairs (i, j), with i ≤ j, of the stored entries above the threshold.
        row_maxima: max_j |X_ij|.
    """

    graph: Graph
    thresholds: Thresholds
    outliers: Array
    row_maxima: Array

    @classmethod
    def from_matrix(cls, matrix: StandardizedOperator, thresholds: Thresholds) -> Self:
        upper, scaling = triu(matrix.observed, format="coo"), matrix.scaling
        is_diagonal, pairs = upper.row == upper.col, np.column_stack(upper.coords).astype(int)
        deviations = np.abs(upper.data - np.where(is_diagonal, scaling.diagonal, scaling.centre))
        outliers = pairs[deviations > thresholds.largest_entry * scaling.scale]
        edges = pairs[~is_diagonal]
        triangle = csr_array((np.ones(len(edges)), tuple(edges.T)), upper.shape)
        graph = Graph(triangle + triangle.T, thresholds.evidence)
        return cls(graph, thresholds, outliers, matrix.measure_rows()[1])

    @property
    def n(self) -> int:
        return self.graph.n

    @cached_property
    def blocks(self) -> tuple[Array, Graph]:
        """The log odds that each row is in any dense subgraph, and the graph without those.

        The search removes each subgraph and restarts, so that one cannot conceal a weaker one.
        """
        log_odds, remainder = np.full(self.n, -MAX_LOG_ODDS), self.graph
        for _ in range(MAX_BLOCK_COUNT):
            if remainder.first_block is None:
                break
            log_odds = np.maximum(log_odds, remainder.first_block)
            remainder = self.graph.remove_edges(np.flatnonzero(log_odds > 0))
        return log_odds, remainder

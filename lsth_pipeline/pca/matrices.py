"""A symmetric matrix as a `Dataset`: a Gram matrix, a distance matrix or a network."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lsth_pipeline.linalg.operators import Array, Matrix
from lsth_pipeline.linalg.sparse import (
    build_operator,
    extract_submatrix,
    is_large_and_sparse,
    replace_block,
)
from lsth_pipeline.pca.candidates import (
    find_long_rows,
    has_gap,
    propose_separate_groups,
    pursue_groups,
)
from lsth_pipeline.pca.spectrum import (
    MIN_EFFECT,
    SEARCH_TOLERANCE,
    Spectrum,
    compute_top_eigenpairs,
)
from lsth_pipeline.pca.subgraphs import is_anomalous_subgraph

MAX_SAMPLED_ROWS = 200  # enough to recognise distances
# The rows of a centred Gram matrix sum to 0, up to the rounding of a text file. Otherwise a row's
# sum is about as large as its norm.
MAX_CENTRED_ROW_SUM = 0.01
MIN_DENSITY = 0.85  # the fraction of a dense subgraph that each of its nodes is adjacent to
MAX_SINGLY_PEELED_ROWS = 256  # A larger group loses an eighth of its nodes at a time.
DEGREE_GAP = 0.6, MIN_DENSITY  # Hubs are often adjacent to half of a small subgraph by chance.
# Noise that is near the diagonal in size dominates the small eigenvalues of a matrix, so its
# eigenvectors need more precision than a table's to show a group.
TOLERANCE = SEARCH_TOLERANCE / 10


@dataclass(frozen=True)
class GramMatrix:
    """A symmetric matrix of similarities.

    Attributes:
        kind: "gram", "centred", "distances" or "network"; see `classify_matrix`.
    """

    values: Matrix
    kind: str = "gram"
    corruption_models = ("block", "rows")
    min_effect = MIN_EFFECT

    @property
    def n(self) -> int:
        return self.values.shape[0]

    @property
    def is_centred(self) -> bool:
        """If so, the mean included any corrupted rows, and the retained rows are centred again."""
        return self.kind in ("centred", "distances")

    def compute_spectrum(
        self, retained: Array, count: int, start: Spectrum | None = None
    ) -> Spectrum:
        submatrix = self.get_submatrix(retained)
        initial = None if start is None else start.vectors[:, retained]
        pairs = compute_top_eigenpairs(
            build_operator(submatrix), count, initial, tolerance=TOLERANCE
        )
        vectors, diagonal = np.zeros((len(pairs.values), self.n)), np.zeros(self.n)
        vectors[:, retained], diagonal[retained] = pairs.vectors, submatrix.diagonal()
        return Spectrum(retained, pairs.values, vectors, diagonal)

    def propose_groups(self, spectrum: Spectrum, budget: int) -> Iterable[Array]:
        yield from propose_separate_groups(spectrum, budget, self.is_centred)
        # Corrupted off-diagonal entries give their row only half of an eigenvector.
        submatrix = self.get_submatrix(spectrum.retained)
        if len(long_rows := find_long_rows(np.vecdot(submatrix, submatrix))):
            yield np.flatnonzero(spectrum.retained)[np.sort(long_rows)]

    def get_submatrix(self, retained: Array) -> Matrix:
        """Return the Gram matrix of the `retained` rows, which must not be modified."""
        if retained.all():
            return self.values
        submatrix = self.values[np.ix_(retained, retained)]
        return double_centre(submatrix) if self.is_centred else submatrix

    def build_patch(self, spectrum: Spectrum, groups: Sequence[Array], corruption: str) -> Array:
        """Predict the flagged rows' block, or those rows in full, from the retained rows.

        This is the Nyström extension of `spectrum`. A whole row's coordinates are not trusted:
        they lose their group's mean, and are discarded if they remain outside the others' range.
        """
        retained, flagged = spectrum.retained, np.flatnonzero(~spectrum.retained)
        noise_level = spectrum.compute_noise_level(len(spectrum.values))
        strengths = spectrum.values - noise_level
        is_signal = strengths > 1e-9 * abs(strengths[0])
        strengths, vectors = strengths[is_signal], spectrum.vectors[is_signal]
        strips = self.values[np.ix_(flagged, retained)]
        offsets = np.zeros(self.n)
        if self.is_centred:
            offsets = self.values @ retained / retained.sum()
            offsets -= offsets[retained].mean() / 2
        strips = strips - offsets[flagged, None] - offsets[retained]
        vectors[:, flagged] = vectors[:, retained] @ strips.T / strengths[:, None]
        if corruption == "rows":
            deviations = vectors - (mean := vectors[:, retained].mean(axis=1, keepdims=True))
            for rows in groups:
                deviations[:, rows] -= deviations[:, rows].mean(axis=1, keepdims=True)
            leverages = np.sum(deviations**2, axis=0)
            vectors = mean + deviations * (leverages <= 2 * leverages[retained].max())
        patch = vectors[:, flagged].T * strengths @ vectors
        patch[np.arange(len(flagged)), flagged] += noise_level
        patch[:, flagged] = (patch[:, flagged] + patch[:, flagged].T) / 2
        if corruption == "rows":
            return patch
        return patch[:, flagged] + np.add.outer(offsets[flagged], offsets[flagged])

    def apply_patch(self, retained: Array, patch: Array, corruption: str) -> Matrix:
        """Return the repaired matrix, as a new array."""
        flagged = np.flatnonzero(~retained)
        if corruption == "block":
            return replace_block(self.values, flagged, patch)
        repaired = self.values.copy()
        repaired[np.ix_(retained, retained)] = self.get_submatrix(retained)
        repaired[flagged], repaired[:, flagged] = patch, patch.T
        return repaired


class Network(GramMatrix):
    """An adjacency matrix. Its groups are dense subgraphs, and never hubs."""

    corruption_models = ("block",)  # type: ignore[assignment]
    min_effect = MIN_EFFECT / 4  # `is_anomalous_subgraph` already excludes most real groups.

    def propose_groups(self, spectrum: Spectrum, budget: int) -> Iterable[Array]:
        indices = np.flatnonzero(spectrum.retained)
        adjacency = abs(self.get_submatrix(spectrum.retained))
        is_adjacent = adjacency > 0
        # This normalisation keeps the eigenvectors from being localised on hubs.
        degrees = adjacency.sum(axis=1)
        weights = (degrees + (degrees.mean() or 1)) ** -0.5
        normalized = build_operator(weights[:, None] * adjacency * weights)
        pairs = compute_top_eigenpairs(normalized, len(spectrum.values), tolerance=SEARCH_TOLERANCE)
        for basis in pairs.vectors, spectrum.vectors[:, indices]:
            for rows, _, _ in pursue_groups(basis, budget, is_centred=False):
                rows = _select_dense_subgraph(is_adjacent, rows)
                # Hubs are adjacent by chance, and carry components through their other edges.
                expected_weight = degrees[rows].sum() ** 2 / (degrees.sum() or 1)
                min_weight = max(2 * expected_weight, len(rows) * spectrum.values[-1])
                is_separate = adjacency[np.ix_(rows, rows)].sum() > min_weight and any(
                    has_gap(edges[rows].sum(axis=0), rows, DEGREE_GAP)
                    for edges in (is_adjacent, adjacency)
                )
                if is_separate and is_anomalous_subgraph(self.values, indices[rows]):
                    yield indices[rows]

    def build_patch(self, spectrum: Spectrum, groups: Sequence[Array], corruption: str) -> Array:
        """Return the expected weights dᵢdⱼ/Σd among the flagged nodes, from their other edges."""
        retained = spectrum.retained
        degrees = self.values @ retained
        patch = np.outer(degrees[~retained], degrees[~retained]) / (
            abs(degrees[retained]).sum() or 1
        )
        np.fill_diagonal(patch, 0)
        return patch


def _select_dense_subgraph(is_adjacent: Array, rows: Array) -> Array:
    """Return a dense subgraph within `rows`, extended by the other nodes that belong to it."""
    if len(core := _peel_nodes(is_adjacent, rows)) < 3:
        return rows[:0]
    neighbours = np.flatnonzero(is_adjacent[core].sum(axis=0) >= MIN_DENSITY * (len(core) - 1))
    return max(np.sort(core), _peel_nodes(is_adjacent, neighbours), key=len)


def _peel_nodes(is_adjacent: Array, rows: Array) -> Array:
    """Remove the nodes of least degree among `rows` until the rest have `MIN_DENSITY`."""
    while len(rows) > MAX_SINGLY_PEELED_ROWS:
        degrees = is_adjacent[np.ix_(rows, rows)].sum(axis=0)
        if not (weak_count := np.count_nonzero(degrees < MIN_DENSITY * (len(rows) - 1))):
            return rows
        rows = np.delete(rows, np.argsort(degrees)[: min(weak_count, len(rows) // 8)])
    subgraph, kept = extract_submatrix(is_adjacent, rows), np.arange(len(rows))
    degrees = subgraph.sum(axis=0)
    while degrees.min() < MIN_DENSITY * (len(kept) - 1):
        weakest = degrees.argmin()
        degrees = np.delete(degrees - subgraph[kept[weakest], kept], weakest)
        kept = np.delete(kept, weakest)
    return rows[kept]


def double_centre(matrix: Array) -> Array:
    """Return JMJ for the centring matrix J: the Gram matrix of the same rows less their mean."""
    offsets = matrix.mean(axis=0) - matrix.mean() / 2
    return matrix - np.add.outer(offsets, offsets)


def is_distance_matrix(observed: Matrix) -> bool:
    """Return whether Y is positive off a zero diagonal, and its structure is in −JYJ, not JYJ."""
    n = observed.shape[0]
    if n < 4 or observed.diagonal().any() or observed.min() < 0:
        return False
    rows = np.random.default_rng(0).permutation(n)[:MAX_SAMPLED_ROWS]
    sample = extract_submatrix(observed, rows)
    if np.count_nonzero(sample) < 0.9 * len(rows) * (len(rows) - 1):
        return False
    values = np.linalg.eigvalsh(-double_centre(sample / sample.max()))
    values = np.delete(values, np.abs(values).argmin())  # the constant vector's
    low, median, high = np.quantile(values, [0, 0.5, 1])
    return bool(high - median > 1.5 * (median - low) and median > -1e-9)


def classify_matrix(observed: Matrix) -> str:
    """Return "distances", "network", "centred" for a Gram matrix of centred features, or "gram"."""
    if is_large_and_sparse(observed):
        return "network"
    if is_distance_matrix(observed):
        return "distances"
    if observed.min() >= 0 and np.count_nonzero(observed) <= observed.size / 2:
        return "network"
    with np.errstate(over="ignore"):
        row_norms = np.sqrt(np.vecdot(observed, observed))
    is_centred = np.median(np.abs(observed.sum(axis=1)) - MAX_CENTRED_ROW_SUM * row_norms) < 0
    return "centred" if is_centred else "gram"


def build_matrix_dataset(observed: Matrix, kind: str) -> GramMatrix:
    """Return Y as a `Dataset`. Distances D become −½·J(D∘D)J, as in classical scaling."""
    if kind == "distances":
        return GramMatrix(-double_centre(observed**2) / 2, kind)
    return (Network if kind == "network" else GramMatrix)(observed, kind)

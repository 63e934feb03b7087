"""The local statistics that a prior stores and constrains, and their indices in one vector."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cache, cached_property

import numpy as np

from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.trees.lumber import compute_trunk_products, enumerate_lumber, get_lumber_indices
from lsth_pipeline.trees.rooted import enumerate_trees

ITERATE_POWERS = 4
CHUNK_SIZE = 2**15  # float64 values that fit in a processor's cache


class ConstraintKind(Enum):
    """How the program constrains a family."""

    MEAN = "its pseudo-expectation, on both sides"
    UPPER_BOUND = "each atom, from above"


@dataclass(frozen=True)
class Family:
    """Statistics that share one calibrated threshold."""

    name: str
    constraint_kind: ConstraintKind
    span: slice


class StatisticLayout:
    """The statistics of a pair (X, v), with ‖v‖² = n. T is a tree, L a lumber, x an iterate.

    tree_gram      ⟨T, T′⟩/n                     overlap        ⟨L, v⟩/n
    iterate_moment mean xᵖ, p = 1 … 4            quadratic      vᵀXv/n, ‖Xv‖²/n, ⟨T, v∘v⟩/n
    tree_sup       ‖T‖∞                          norm           ‖X‖
    row_energy     max_i Σ_j X_ij²               largest_entry  max |X_ij|
    lumber_gram    ⟨L, L′⟩/n, where a trunk appears

    `lumber_gram` is a function of `tree_gram` and is by far the largest family. A sample's *row*
    therefore omits it, and `expand_rows` computes it.
    """

    def __init__(self, degree: int, steps: int) -> None:
        self.degree, self.steps = degree, steps
        self.trees, self.lumber = enumerate_trees(degree), enumerate_lumber(degree)
        self.tree_pairs = np.triu_indices(len(self.trees))
        first, second = np.triu_indices(len(self.lumber))
        has_trunk = second >= len(self.trees)
        self.lumber_pairs = first[has_trunk], second[has_trunk]
        self.families: dict[str, Family] = {}
        self.size = 0
        for name, constraint_kind, size in [
            ("tree_gram", ConstraintKind.MEAN, len(self.tree_pairs[0])),
            ("overlap", ConstraintKind.MEAN, len(self.lumber)),
            ("quadratic", ConstraintKind.MEAN, len(self.trees) + 1),
            ("iterate_moment", ConstraintKind.MEAN, steps * ITERATE_POWERS),
            ("tree_sup", ConstraintKind.UPPER_BOUND, len(self.trees)),
            ("norm", ConstraintKind.UPPER_BOUND, 1),
            ("row_energy", ConstraintKind.UPPER_BOUND, 1),
            ("largest_entry", ConstraintKind.UPPER_BOUND, 1),
            ("lumber_gram", ConstraintKind.MEAN, len(self.lumber_pairs[0])),
        ]:
            self.families[name] = Family(name, constraint_kind, slice(self.size, self.size + size))
            self.size += size
        self.row_size = self["lumber_gram"].start

    def __getitem__(self, family: str) -> slice:
        return self.families[family].span

    def get_family_at(self, index: int) -> Family:
        return next(family for family in self.families.values() if index < family.span.stop)

    def build_mask(self, *families: str) -> Array:
        """Return a Boolean mask of the statistics that belong to `families`."""
        selected = np.zeros(self.size, bool)
        for family in families:
            selected[self[family]] = True
        return selected

    @cached_property
    def is_upper_bound(self) -> Array:
        return self.build_mask(
            *(
                f.name
                for f in self.families.values()
                if f.constraint_kind is ConstraintKind.UPPER_BOUND
            )
        )

    @cached_property
    def tree_pair_indices(self) -> Array:
        """The index of each ⟨T, T′⟩/n, as a symmetric matrix."""
        return _build_pair_indices(len(self.trees), self.tree_pairs, 0)

    @cached_property
    def lumber_pair_indices(self) -> Array:
        """The index of each ⟨L, L′⟩/n, as a symmetric matrix."""
        indices = _build_pair_indices(len(self.lumber), self.lumber_pairs, self.row_size)
        indices[: len(self.trees), : len(self.trees)] = self.tree_pair_indices
        return indices

    @cached_property
    def _trees_of_lumber_pairs(self) -> Array:
        tree = get_lumber_indices(self.degree)[0]
        return self.tree_pair_indices[tree[self.lumber_pairs[0]], tree[self.lumber_pairs[1]]]

    def iter_chunks(self, rows: Array) -> Iterator[tuple[Family, slice, Array]]:
        """Yield all statistics of `rows` in float64, as (family, span, values) chunks.

        A chunk lies within one family, and `values` has shape (statistics, samples). Lumber
        statistics are computed as ⟨kT, k′T′⟩ = k·k′·⟨T, T′⟩.
        """
        columns, chunk_length = rows.T.copy(), max(1, CHUNK_SIZE // max(1, len(rows)))
        trunk_products = compute_trunk_products(
            rows[:, : len(self.trees)].astype(float), self.degree
        ).T.copy()
        for family in self.families.values():
            for start in range(family.span.start, family.span.stop, chunk_length):
                span = slice(start, min(start + chunk_length, family.span.stop))
                if start < self.row_size:
                    yield family, span, columns[span].astype(float)
                    continue
                pairs = slice(span.start - self.row_size, span.stop - self.row_size)
                values = columns.take(self._trees_of_lumber_pairs[pairs], axis=0).astype(float)
                for lumber_indices in self.lumber_pairs:
                    values *= trunk_products.take(lumber_indices[pairs], axis=0)
                yield family, span, values

    def expand_rows(self, rows: Array) -> Array:
        """Return all statistics of `rows`, with shape (samples, `size`)."""
        return np.concatenate([values.T for *_, values in self.iter_chunks(rows)], axis=1)

    def format_label(self, family: str, index: int) -> str:
        """Return the formula of statistic `index` of `family`."""
        trees, lumber = self.trees, self.lumber
        match family:
            case "tree_gram":
                return f"<{trees[self.tree_pairs[0][index]]}, {trees[self.tree_pairs[1][index]]}>"
            case "lumber_gram":
                first, second = (lumber[indices[index]] for indices in self.lumber_pairs)
                return f"<{first}, {second}>"
            case "overlap":
                return f"<{lumber[index]}, v>"
            case "quadratic":
                return ("<v, Xv>", "<Xv, Xv>")[index] if index < 2 else f"<{trees[index - 1]}, v∘v>"
            case "iterate_moment":
                return f"mean x{index // ITERATE_POWERS + 1}^{index % ITERATE_POWERS + 1}"
            case "tree_sup":
                return f"max |{trees[index]}|"
        return family.replace("_", " ")

    def format_labels(self, family: str) -> list[str]:
        span = self[family]
        return [self.format_label(family, index) for index in range(span.stop - span.start)]


def _build_pair_indices(size: int, pairs: tuple[Array, ...], start: int) -> Array:
    """Return a symmetric matrix that numbers `pairs` consecutively from `start`."""
    indices = np.zeros((size, size), int)
    indices[pairs] = indices[pairs[::-1]] = start + np.arange(len(pairs[0]))
    return indices


@cache
def get_layout(degree: int, steps: int) -> StatisticLayout:
    return StatisticLayout(degree, steps)

"""Exact elimination of the spins that have at most three neighbours.

At its best sign, such a spin contributes |ax + by + cz| for its neighbours x, y and z. That is an
even function of three signs, so it equals a constant plus one coupling for each pair of them.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from lsth_pipeline.linalg.operators import Array

MAX_ELIMINATED_DEGREE = 3
MIN_ELIMINATED_FRACTION = 0.001  # A round that removes fewer of the spins does not repay its cost.


class Elimination(NamedTuple):
    """One round, which removes spins that are not adjacent to each other.

    Attributes:
        is_removed: The mask of those spins.
        couplings: Their rows of J, in the columns of the remaining spins.
    """

    is_removed: Array
    couplings: csr_array

    def restore_spins(self, remaining_spins: Array) -> Array:
        """Return all spins, with the best sign for each one that was removed."""
        spins = np.empty(len(self.is_removed))
        spins[~self.is_removed] = remaining_spins
        spins[self.is_removed] = np.where(self.couplings @ remaining_spins < 0, -1, 1)
        return spins


def eliminate_spins(couplings: csr_array) -> tuple[csr_array, list[Elimination]]:
    """Return couplings on fewer spins whose maximisers extend to those of J, and the rounds."""
    rng = np.random.default_rng(0)
    rounds: list[Elimination] = []
    while True:
        is_removed = _select_independent_spins(couplings, rng)
        if is_removed.sum() <= MIN_ELIMINATED_FRACTION * len(is_removed):
            return couplings, rounds
        removed_rows = couplings[is_removed][:, ~is_removed]
        couplings = couplings[~is_removed][:, ~is_removed] + _couple_neighbours(removed_rows)
        rounds.append(Elimination(is_removed, removed_rows))


def _select_independent_spins(couplings: csr_array, rng: np.random.Generator) -> Array:
    """Return the mask of the low-degree spins that precede their neighbours in order of degree."""
    degrees = np.diff(couplings.indptr)
    priorities = degrees + rng.random(len(degrees))
    is_selected = degrees <= MAX_ELIMINATED_DEGREE
    rows, columns = couplings[is_selected].tocoo().coords
    rows = np.flatnonzero(is_selected)[rows]
    is_selected[rows[priorities[rows] >= priorities[columns]]] = False
    return is_selected


def _couple_neighbours(removed_rows: csr_array) -> csr_array:
    """Return the couplings that the spins with `removed_rows` induce among their neighbours."""
    size = removed_rows.shape[1]
    is_stored = np.arange(MAX_ELIMINATED_DEGREE) < np.diff(removed_rows.indptr)[:, None]
    weights, neighbours = np.zeros(is_stored.shape), np.zeros(is_stored.shape, int)
    weights[is_stored], neighbours[is_stored] = removed_rows.data, removed_rows.indices
    induced = csr_array((size, size))
    for first, second in combinations(range(MAX_ELIMINATED_DEGREE), 2):
        a, b, c = weights[is_stored[:, second]][:, [first, second, 3 - first - second]].T
        values = (abs(a + b + c) + abs(a + b - c) - abs(a - b + c) - abs(a - b - c)) / 4
        indices = neighbours[is_stored[:, second]][:, [first, second]].T
        induced += csr_array((values, tuple(indices)), (size, size))
    return induced + induced.T

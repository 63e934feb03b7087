"""Escape from the local optima in which a group of slices has the wrong sign in one atom.

If whole fibres are missing, few pairs of slices of the other two modes are observed together. Each
atom is then a rank-one matrix on a sparse graph, and sweeps cannot move a connected group of rows
through zero. A spanning tree of the graph's most reliable edges determines all signs at once.
"""

from itertools import combinations
from math import prod

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from lsth_pipeline.tensor.completion.search.growth import (
    compute_atom_strengths,
    prune_redundant_atoms,
    sweep_until_converged,
)
from lsth_pipeline.tensor.completion.search.posterior import Posterior
from lsth_pipeline.tensor.completion.search.sweeps import Sweeper
from lsth_pipeline.tensor.entries import Entries, Floats, compute_rms

_MIN_EVIDENCE_GAIN = 5  # Two runs that converge to the same optimum differ by about 1.
_INITIAL_NOISE_VARIANCE = 0.1  # Regularises the first sweeps, which restore the magnitudes.


def repair_signs(sweeper: Sweeper, posterior: Posterior) -> Posterior:
    """Refit `posterior` from synchronised signs, for as long as that increases the evidence.

    A spurious atom often compensates for the wrong signs, so the weakest atom is also omitted.
    """
    while posterior.rank:
        starts = [posterior]
        if posterior.rank > 1:
            weakest = compute_atom_strengths(sweeper, posterior).argmin()
            reduced = posterior.select_atoms(np.arange(posterior.rank) != weakest)
            starts.append(sweep_until_converged(sweeper, reduced))
        candidates = (_refit_from_signs(sweeper, start) for start in starts)
        best = max(candidates, key=lambda candidate: candidate.evidence)
        if best.evidence < posterior.evidence + _MIN_EVIDENCE_GAIN:
            break
        posterior = best
    return posterior


def _refit_from_signs(sweeper: Sweeper, posterior: Posterior) -> Posterior:
    """Replace two modes' factors by sign vectors, and sweep until convergence."""
    entries, factors = sweeper.entries, [factor.copy() for factor in posterior.factors]
    first, second = _find_sparsest_mode_pair(entries)
    residuals = sweeper.compute_residuals(posterior)
    for atom in range(posterior.rank):
        columns = [factor[:, atom] for factor in factors]
        terms = dict(enumerate(map(np.take, columns, entries.indices.T, strict=True)))
        targets = residuals + prod(terms.values()) * sweeper.training_mask
        del terms[first], terms[second]
        correlations = sparse.coo_array(
            (targets * prod(terms.values()), entries.indices[:, [first, second]].T),
            shape=(entries.shape[first], entries.shape[second]),
        )
        signs = np.split(synchronize_signs(correlations.tocsr()), [entries.shape[first]])
        for mode, mode_signs in zip((first, second), signs, strict=True):
            columns[mode][:] = compute_rms(columns[mode]) * mode_signs
    start = Posterior(np.empty((sum(entries.shape), 0)), entries.shape, _INITIAL_NOISE_VARIANCE)
    refitted = sweep_until_converged(sweeper, start.append_atoms(factors))
    return prune_redundant_atoms(sweeper, refitted)


def synchronize_signs(matrix: sparse.csr_array) -> Floats:
    """Return signs s for the rows, then t for the columns, such that s_i·t_j has `matrix`'s sign.

    The signs agree with the entries in a spanning forest of maximum absolute value.
    """
    graph = sparse.block_array([[None, matrix], [matrix.T, None]], format="csr")
    forest = graph * (minimum_spanning_tree(-abs(graph)) != 0)
    # In the double cover, each node has one copy per sign, and a negative edge joins opposite ones.
    equal, opposite = forest > 0, forest < 0
    double_cover = sparse.block_array([[equal, opposite], [opposite, equal]])
    positive, negative = np.split(connected_components(double_cover, directed=False)[1], 2)
    return np.where(positive < negative, 1.0, -1.0)


def _find_sparsest_mode_pair(entries: Entries) -> tuple[int, int]:
    """Return the two modes with the smallest fraction of observed index pairs."""

    def compute_density(modes: tuple[int, int]) -> float:
        pair_count = len(np.unique(entries.ravel_indices(modes)))
        return pair_count / prod(entries.shape[mode] for mode in modes)

    return min(combinations(range(entries.order), 2), key=compute_density)

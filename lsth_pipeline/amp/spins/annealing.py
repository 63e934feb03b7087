"""Simulated annealing for max sᵀJs over s in {±1}ⁿ: the polish of `sk` and `maxcut`."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from lsth_pipeline.amp.spins.elimination import eliminate_spins
from lsth_pipeline.linalg.operators import Array, Matrix, split_rows

if TYPE_CHECKING:
    from lsth_pipeline.amp.spins.sweeps import Couplings

# Temperatures are in units of the median centred row norm; a spin glass freezes at 1.
START_TEMPERATURE, END_TEMPERATURE = 0.8, 0.12
# Each run starts at a higher temperature, for graphs with a few strong couplings per node.
TEMPERATURE_INCREMENT = 0.03
# The largest magnitude of a negative mean coupling, in those units, that permits single flips.
MAX_MEAN_REPULSION = 0.25
MAX_SPARSE_DENSITY = 0.1
SPARSE_ENTRY_COST = 10  # the cost of an indexed update, relative to a contiguous one
# The work is a function of the input, not of elapsed time, so the seed determines the result. This
# budget takes under a second.
VISIT_BUDGET, ENTRIES_PER_VISIT = 1e9, 50
MIN_SWEEPS, MAX_RUNS = 1000, 64
RECOMBINATION_SIZES = (32, 16, 8)


def anneal_spins(couplings: Matrix, starts: Array, seed: int) -> Array:
    """Maximise sᵀJs by several annealing runs, their recombination and greedy descent.

    In a sparse J, the spins of low degree are first eliminated exactly.

    Args:
        couplings: J, symmetric with a zero diagonal.
        starts: Initial sign vectors, one in each row, best first.
        seed: The seed of the Metropolis sweeps.

    Returns:
        A sign vector that is no worse than `starts[0]`, and that no single flip improves.
    """
    if isinstance(couplings, np.ndarray) and not _has_few_entries(couplings):
        return _search_states(couplings, starts, seed)
    couplings, eliminations = eliminate_spins(sparse.csr_array(couplings))
    for elimination in eliminations:
        starts = starts[:, ~elimination.is_removed]
    spins = _search_states(couplings, starts, seed) if couplings.nnz else starts[0]
    for elimination in reversed(eliminations):
        spins = elimination.restore_spins(spins)
    return spins


def remove_diagonal(couplings: Matrix) -> Matrix:
    """Return `couplings` with a zero diagonal. A dense array is modified in place."""
    if isinstance(couplings, np.ndarray):
        np.fill_diagonal(couplings, 0)
        return couplings
    return couplings - sparse.diags_array(couplings.diagonal())


def add_field_spin(couplings: Matrix, fields: Array) -> Matrix:
    """Return `couplings` with a new first spin, whose couplings to the others are `fields`."""
    blocks = [[np.zeros((1, 1)), fields[None]], [fields[:, None], couplings]]
    is_dense = isinstance(couplings, np.ndarray)
    return np.block(blocks) if is_dense else sparse.block_array(blocks, format="csr")


def _has_few_entries(couplings: Array) -> bool:
    return bool(np.count_nonzero(couplings) <= MAX_SPARSE_DENSITY * couplings.size)


def _search_states(couplings: Matrix, starts: Array, seed: int) -> Array:
    rng = np.random.default_rng(seed)
    states = _run_annealing(couplings, starts, rng, VISIT_BUDGET)
    best = states[0]
    for count in RECOMBINATION_SIZES:
        if count <= len(states):
            best = _recombine_states(couplings, best, states[:count], rng)
    return descend_greedily(couplings, best)


def _run_annealing(
    couplings: Matrix, starts: Array, rng: np.random.Generator, visit_budget: float
) -> Array:
    """Return the best state of each run, and `starts[0]`, sorted by decreasing sᵀJs."""
    from lsth_pipeline.amp.spins.sweeps import run_metropolis

    normalize = _normalize_dense if isinstance(couplings, np.ndarray) else _normalize_sparse
    n, compressed = couplings.shape[0], normalize(couplings)
    _, columns, weights = compressed
    entry_cost = len(weights) * (SPARSE_ENTRY_COST if len(columns) else 1)
    run_count, sweep_count = _allocate_sweeps(n, entry_cost, visit_budget)
    exponentials = rng.standard_exponential(2**16 + n, np.float32)
    states = [starts[0]]
    for run, start in enumerate(np.resize(starts, (run_count, n)).astype(np.float32)):
        start_temperature = START_TEMPERATURE + TEMPERATURE_INCREMENT * run
        schedule = np.linspace(start_temperature, END_TEMPERATURE, sweep_count)
        temperatures = np.append(schedule, np.zeros(10))  # ends with greedy sweeps
        offsets = rng.integers(2**16, size=len(temperatures))
        states.append(run_metropolis(compressed, start, temperatures, exponentials, offsets))
    return sort_states(couplings, np.array(states, float))


def sort_states(couplings: Matrix, spins: Array) -> Array:
    """Sort the rows of `spins` by decreasing sᵀJs."""
    return spins[np.argsort(-np.vecdot(spins, spins @ couplings), kind="stable")]


def _recombine_states(
    couplings: Matrix, best: Array, states: Array, rng: np.random.Generator
) -> Array:
    """Merge the spins whose relative signs agree in all `states`, and anneal the merged problem.

    On a grid or a chain, each run optimises different regions, and no single flip inverts a region.
    """
    groups = np.unique(states != best, axis=1, return_inverse=True)[1].ravel()
    membership = sparse.csr_array((best, (groups, np.arange(len(best)))))
    merged = remove_diagonal(membership @ (membership @ couplings).T)
    group_spins = _run_annealing(merged, np.ones((1, merged.shape[0])), rng, VISIT_BUDGET / 50)[0]
    return best * group_spins[groups]


def _allocate_sweeps(n: int, entry_cost: int, visit_budget: float) -> tuple[int, int]:
    """Divide `visit_budget` into a number of runs and a number of sweeps per run.

    Runs end in different local optima, so several short runs outperform one long run.
    """
    total_sweeps = max(MIN_SWEEPS, visit_budget / (4 * n + entry_cost / ENTRIES_PER_VISIT))
    sweep_count = int(min(total_sweeps, max(MIN_SWEEPS, 1.4 * n)))
    return min(int(total_sweeps // sweep_count), MAX_RUNS), sweep_count


def descend_greedily(couplings: Matrix, spins: Array) -> Array:
    """Flip the spin with the largest gain, in float64, until no flip increases sᵀJs."""
    spins, fields = spins.copy(), couplings @ spins
    tolerance = 1e-12 * np.abs(fields).max()
    while (losses := spins * fields).min() < -tolerance:
        row = losses.argmin()
        spins[row] *= -1
        fields += 2 * spins[[row]] @ couplings[[row]]
    return spins


def _normalize_dense(couplings: Array) -> Couplings:
    """Scale the couplings to a median centred row norm of 1, in float32.

    The median prevents a few large couplings from setting the temperature of all the others.
    """
    n = len(couplings)
    row_norms, row_means = np.empty((2, n))
    max_magnitude = max(couplings.max(), -couplings.min()) or 1.0
    for tile in split_rows(n):
        block = couplings[tile] / max_magnitude
        row_means[tile] = block.sum(axis=1) / max(n - 1, 1)
        row_norms[tile] = np.sqrt(
            (np.vecdot(block, block) - (n - 1) * row_means[tile] ** 2).clip(0)
        )
    unit = _compute_median_norm(row_norms)
    # A large negative mean coupling only enforces balanced spins, which a smaller one also does.
    excess_mean = min(0, row_means.mean() / unit + MAX_MEAN_REPULSION)
    scaled = np.empty((n, n), np.float32)
    for tile in split_rows(n):
        scaled[tile] = couplings[tile] / (max_magnitude * unit) - excess_mean
    np.fill_diagonal(scaled, 0)
    return np.arange(0, n * n + 1, n), np.empty(0, np.uint32), scaled.ravel()


def _normalize_sparse(couplings: sparse.csr_array) -> Couplings:
    """Scale the couplings to a median row norm of 1, in float32. Their mean is negligible."""
    scaled = sparse.csr_array(couplings / (np.abs(couplings.data).max(initial=0) or 1.0))
    weights = scaled.data / _compute_median_norm(np.sqrt(scaled.power(2).sum(axis=1)))
    indices = scaled.indptr.astype(np.int64), scaled.indices.astype(np.uint32)
    return *indices, weights.astype(np.float32)


def _compute_median_norm(row_norms: Array) -> float:
    return max(float(np.median(row_norms[row_norms > 0])), 1e-20) if row_norms.any() else 1.0

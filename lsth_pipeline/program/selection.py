"""Corrupted rows that were chosen by looking at X, and the mean that their block has lost.

A repair cannot tell the clean block's mean from an added constant. Write that mean as c/k for k
rows. If they are random, c ~ N(0, 2/n), which barely affects AMP. If they are AMP's largest
coordinates, c is near ½ and carries the answer. The posterior of c is then its normal density times
the probability that these rows are chosen from the matrix with that c.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaln, logsumexp, softmax

from lsth_pipeline.amp.iteration import run_problem
from lsth_pipeline.corruption.deflation import MIN_BLOCK_SIZE, compute_entry_bounds
from lsth_pipeline.ensembles import Ensemble
from lsth_pipeline.errors import DivergenceError
from lsth_pipeline.linalg.operators import Array, Patched
from lsth_pipeline.program.atoms import MAX_SMALL_SIZE, Atoms
from lsth_pipeline.program.definition import Program

MAX_SCORE_COUNT = 12  # of AMP's iterates, by any one of which the rows may have been ranked
# The evidence away from the true c is weak, so this threshold only decides whether to look further.
MIN_LOG_RATIO_TO_SCAN = 1.0
MIN_LOG_BAYES_FACTOR = np.log(1000)  # random rows exceed it with probability at most 1/1000
COARSE_MEANS = np.linspace(-0.4, 1.2, 9)
FINE_OFFSETS = np.linspace(-0.2, 0.2, 21)
# Unless a ranking has this fraction of an exact one's log ratio, the rows may follow another rule.
MIN_EXACT_FRACTION = 0.9
# This fraction of the prior weight is then spread evenly from c = 0 to twice the posterior's mode,
# and the stored statistics decide.
FLAT_WEIGHT = 0.2
# The mean is known if the atoms' means vary by less than this fraction of the ensemble's.
MIN_MEAN_STD_RATIO = 0.25
CLIPPING_ITERATIONS = 8


def compute_selection_log_ratio(scores: Array, rows: Array) -> Array:
    """Return the log likelihood ratio that `rows` were chosen by rank in `scores`, not at random.

    The alternative draws m from 1 … n and a from 0 … k, and then a of the k rows from the m highest
    scores and the others from the rest. For random rows the ratio has mean at most 1.

    Args:
        scores: Of shape (…, n).
        rows: The k indices.
    """
    n, size = scores.shape[-1], len(rows)
    # Ties are broken at random, because corrupted rows are often consecutive.
    shuffled = np.random.default_rng(0).permutation(n)
    order = np.argsort(-scores[..., shuffled], kind="stable")
    top_counts, cutoffs = np.isin(shuffled, rows)[order].cumsum(axis=-1), np.arange(1, n + 1)
    log_factorials = gammaln(np.arange(n + 1) + 1)

    def count_log_subsets(total: Array | int, count: Array | int) -> Array:
        return log_factorials[total] - log_factorials[count] - log_factorials[total - count]

    log_ratios = (
        count_log_subsets(n, size)
        - count_log_subsets(cutoffs, top_counts)
        - count_log_subsets(n - cutoffs, size - top_counts)
    )
    return logsumexp(log_ratios, axis=-1) - np.log(n * (size + 1))


@dataclass(frozen=True)
class MeanScan:
    """The repairs of one block that differ only in c.

    Attributes:
        block: The repair with c = 0, in standard units.
    """

    program: Program
    rows: Array
    block: Array

    def compute_log_posterior(self, means: Array) -> Array:
        """Return, for each c in `means`, the log density of c times the rows' likelihood ratio."""
        program, spec = self.program, self.program.prior.spec
        base = program.matrix.mask_block(self.rows)
        blocks = self.block + means[:, None, None] / len(self.rows)
        operator = Patched(base, self.rows, blocks, None)
        try:
            run = run_problem(operator, program.problem, spec.steps, spec.sqrt_aspect_ratio)
        except DivergenceError:
            return np.full(len(means), -np.inf)
        scores = [*run.iterates[1:], run.output]
        indices = np.unique(np.linspace(0, len(scores) - 1, MAX_SCORE_COUNT).round().astype(int))
        log_ratios = [compute_selection_log_ratio(scores[index], self.rows) for index in indices]
        return logsumexp(log_ratios, axis=0) - np.log(len(indices)) - program.n * means**2 / 4

    def find_posterior(self) -> tuple[Array, Array] | None:
        """Return a grid of c and its log posterior, or None if the rows appear to be random."""
        # The evidence at c = 0 grows with n, and so does the cost of trying other values.
        is_large = self.program.n > MAX_SMALL_SIZE
        for means in [np.zeros(1)] * is_large + [COARSE_MEANS]:
            if (log_posterior := self.compute_log_posterior(means)).max() < MIN_LOG_RATIO_TO_SCAN:
                return None
        means = means[log_posterior.argmax()] + FINE_OFFSETS
        log_posterior = self.compute_log_posterior(means)
        cell_mass = (means[1] - means[0]) * np.sqrt(self.program.n / (4 * np.pi))
        is_selected = logsumexp(log_posterior, b=cell_mass) > MIN_LOG_BAYES_FACTOR
        if not is_selected:
            return None
        if softmax(log_posterior).max() > 0.5:  # the grid does not resolve the peak
            means = means[log_posterior.argmax()] + FINE_OFFSETS / 8
            log_posterior = self.compute_log_posterior(means)
        return means, log_posterior

    def is_ranking_exact(self, means: Array, log_posterior: Array) -> bool:
        """Return whether the rows are nearly the top k of an iterate, at one of `means`."""
        n = self.program.n
        exact = compute_selection_log_ratio(np.isin(np.arange(n), self.rows).astype(int), self.rows)
        return bool((log_posterior + n * means**2 / 4).max() > MIN_EXACT_FRACTION * exact)


def vary_block_mean(program: Program, atoms: Atoms, signal: Array, ensemble: Ensemble) -> Atoms:
    """Give the atoms a range of values of c, if their rows were chosen from X.

    Args:
        program: The program that the atoms repair.
        atoms: Repairs in antithetic pairs, without the signal.
        signal: The signal's part of their block.
        ensemble: The distribution of the entries, whose range the new atoms respect.

    Returns:
        `atoms` itself if the rows appear to be random, or if the mean was not lost.
    """
    weights = atoms.get_prior_weights()
    rows = atoms.select_flagged_rows(weights)
    is_block = atoms.strips is None and atoms.entries is None
    # An incomplete basis never runs AMP, whose iterates rank the rows.
    if not (is_block and program.basis.is_complete) or len(rows) < MIN_BLOCK_SIZE:
        return atoms
    indices = np.searchsorted(atoms.rows, rows)
    flagged = ..., indices[:, None], indices
    means = atoms.blocks[flagged].sum(axis=(1, 2)) / len(rows)
    if weights @ (means - weights @ means) ** 2 < MIN_MEAN_STD_RATIO**2 * 2 / program.n:
        return atoms
    block = np.tensordot(weights, atoms.blocks, 1)[flagged]
    scan = MeanScan(program, rows, block - block.mean() + signal[flagged])
    if (posterior := scan.find_posterior()) is None:
        return atoms

    is_deflated, is_exact = atoms.prior_weights is not None, scan.is_ranking_exact(*posterior)
    if is_deflated and is_exact:  # a block of new noise would not reproduce the ranking
        pair_count = int((weights == weights[0]).sum()) // 2
        atoms = replace(atoms.select_pairs(pair_count), prior_weights=None)
    grid, log_posterior = posterior
    probabilities = softmax(log_posterior)
    levels = _assign_quantile_levels(atoms.get_prior_weights())
    targets = np.interp(levels, probabilities.cumsum() - probabilities / 2, grid)
    # Only the stored covariance can tell which of the evenly spread values are plausible, and only
    # for deflated atoms: the statistics of resampled ones vary mostly with their noise.
    has_covariance = program.prior.covariance is not None and bool(program.is_constrained.all())
    is_scored = is_deflated and has_covariance and not is_exact
    if is_scored:
        atoms = atoms.append_atoms(atoms, FLAT_WEIGHT)
        targets = np.concatenate([targets, 2 * levels * grid[log_posterior.argmax()]])

    blocks = atoms.blocks.copy()
    low, high = compute_entry_bounds(ensemble, len(rows)) / program.n**0.5
    shifted = blocks[flagged]
    for _ in range(CLIPPING_ITERATIONS):
        shifted += (targets / len(rows) - shifted.mean(axis=(1, 2)))[:, None, None]
        np.clip(shifted, low, high, out=shifted)
    blocks[flagged] = shifted
    return replace(atoms, blocks=blocks, has_selected_rows=True, is_scored=is_scored)


def _assign_quantile_levels(weights: Array) -> Array:
    """Stratify (0, 1) by `weights`, so that an antithetic pair has the levels u and 1 − u."""
    pair_weights = weights[::2][::-1]
    # The last pairs have the least weight. They take the centre, and leave the tails to the others.
    distances = (pair_weights.cumsum() - pair_weights / 2)[::-1]
    return 0.5 + np.outer(distances, [-1, 1]).ravel()

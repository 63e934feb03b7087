"""Likelihood tests of a block, and of each row's membership in it. Entries are those of √n·X.

Every test is an exponential tilt: exp(t·T − log E exp(t·T)) has mean 1 under the entries' own
distribution, so a sparse graph is tested against its own tails and not against a Gaussian's.
"""

import numpy as np
from scipy.special import expit, gammaln

from lsth_pipeline.ensembles.distributions import Distribution
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.linalg.subspace import compute_leading_eigenpairs

ROW_TILTS = np.geomspace(0.02, 40, 30)
SIGNED_TILTS = np.outer([1, -1], ROW_TILTS)
BLOCK_TILTS = np.geomspace(1e-3, 30, 200)
# The Kullback-Leibler divergences of the alternatives. A nearer one is indistinguishable from a
# clean row.
DIVERGENCE_BINS = np.geomspace(3, 150, 8)
# The number of rows that an alternative must explain to get weight; chance supplies one or two.
ROW_PENALTY = 3.0
# The penalty is annealed, so that rows first concentrate on a few of the similar alternatives.
PENALTY_SCHEDULE = (ROW_PENALTY * np.linspace(-0.5, 1.5, 40).clip(0, 1)).tolist()
PRIOR_OUTLIER_COUNT = 0.3  # rows expected a priori, so that a single outlying row is still found
BLOCK_TEST_COUNT = 6
MAX_AMBIGUOUS_FRACTION = 0.1  # of the flagged rows


def compute_row_log_odds(entries: Array, rows: Array, distribution: Distribution) -> Array:
    """Return the log odds that each row belongs to the block on `rows`, from those columns.

    The tests are of a row's energy, its sum, and its projection on each outlying eigenvector.
    """
    strip, size = entries[rows], len(rows)
    energies = np.einsum("ij,ij->j", strip, strip)
    energies[rows] += 1  # replaces a member's diagonal entry, which is zeroed
    energy_cumulants = size * distribution.compute_energy_cumulant(SIGNED_TILTS / size**0.5)

    values, vectors = compute_leading_eigenpairs(strip[:, rows])
    is_outlier = np.abs(values) > 2 * size**0.5 * (1 + size ** (-2 / 3))
    directions = np.concatenate([np.full((1, size), size**-0.5, np.float32), vectors[is_outlier]])
    projections = directions @ strip
    # A member biases the eigenvector towards itself: λ = θ + size/θ, of which only θ is evidence.
    projections[1:, rows] *= (1 + np.sqrt(1 - 4 * size / values[is_outlier, None] ** 2)) / 2
    cumulants = [
        energy_cumulants,
        size * distribution.compute_cumulant(SIGNED_TILTS / size**0.5),
        *(
            distribution.compute_cumulant(SIGNED_TILTS[..., None] * vector).sum(axis=-1)
            for vector in vectors[is_outlier]
        ),
    ]
    statistics = np.vstack([energies.astype(float) / size**0.5, projections])
    return fit_mixture_log_odds(compute_log_ratios(statistics, np.array(cumulants)), size)


def compute_log_ratios(statistics: Array, cumulants: Array) -> Array:
    """Return the log likelihood ratios of the distinct tilts, of shape (alternatives, n).

    Args:
        statistics: Each test's value on each row, of shape (tests, n).
        cumulants: Each test's log E exp(t·T) at `SIGNED_TILTS`, of shape (tests, 2, tilts).
    """
    divergences = ROW_TILTS * np.gradient(cumulants, ROW_TILTS, axis=-1) - cumulants
    # One tilt is kept for each bin: on a bounded distribution, all large tilts are equivalent.
    bins = np.maximum.accumulate(np.digitize(divergences, DIVERGENCE_BINS), axis=-1)
    tests, signs, tilts = np.nonzero(np.diff(bins, prepend=0))
    return (
        SIGNED_TILTS[signs, tilts, None] * statistics[tests] - cumulants[tests, signs, tilts, None]
    )


def fit_mixture_log_odds(log_ratios: Array, initial_count: int) -> Array:
    """Return the log odds that each row is from any alternative, and not clean.

    The mixture weights are fitted to all rows by maximum likelihood (empirical Bayes), so the
    decision threshold adapts to the strength of the corruption.
    """
    alternative_count, n = log_ratios.shape
    if not alternative_count:
        return np.full(n, -np.log(n))
    max_log_ratios = log_ratios.max(axis=0)
    relative_ratios = np.exp((log_ratios - max_log_ratios).astype(np.float32).clip(-60))
    # A row that no alternative favours counts as clean while the weights are fitted.
    is_undecided = max_log_ratios > 0
    likelihoods = relative_ratios.compress(is_undecided, axis=1)
    clean_likelihoods = np.exp(-max_log_ratios[is_undecided].clip(max=60), dtype=np.float32)
    weights = np.full(alternative_count, initial_count / n / alternative_count, np.float32)
    total = initial_count / n
    for penalty in PENALTY_SCHEDULE:
        mixture = weights @ likelihoods + (1 - total) * clean_likelihoods
        row_counts = np.maximum(weights * (likelihoods @ (1 / mixture)) - penalty, 0)
        row_counts += PRIOR_OUTLIER_COUNT / alternative_count
        outlier_count = float(row_counts.sum())
        total = min(outlier_count / n, 0.5)  # most rows are clean
        weights = row_counts * (total / outlier_count)
    return max_log_ratios + np.log(weights @ relative_ratios) - np.log1p(-total)


def is_ambiguous(log_odds: Array) -> bool:
    """Return whether more than a few rows are expected to be misclassified by `log_odds`."""
    probabilities = expit(log_odds)
    error_count = np.minimum(probabilities, 1 - probabilities).sum()
    return bool(error_count > max(2, MAX_AMBIGUOUS_FRACTION * probabilities.sum()))


def compute_block_evidence(entries: Array, rows: Array, distribution: Distribution) -> float:
    """Return −log of a bound on the probability that a clean matrix has a block this extreme.

    It is Chernoff's bound on the block's sum, its energy, or its sum under a pattern of signs, with
    a union bound over tests, sizes, sets of rows and patterns. So any search may choose `rows`.
    """
    n, size = len(entries), len(rows)
    if size < 2:
        return -np.inf
    block = entries[np.ix_(rows, rows)]
    pair_count, tilts = size * (size - 1) / 2, BLOCK_TILTS
    upward, downward = distribution.compute_cumulant(tilts), distribution.compute_cumulant(-tilts)
    total, energy = block.sum(dtype=float) / 2, np.square(block).sum(dtype=float) / 2
    unsigned_rate = np.max(
        [
            tilts * total - pair_count * upward,
            -tilts * total - pair_count * downward,
            tilts * energy - pair_count * distribution.compute_energy_cumulant(tilts),
            # A fitted distribution is rounded, so its entries may be 5% larger than the matrix's.
            -tilts * 1.05 * energy - pair_count * distribution.compute_energy_cumulant(-tilts),
        ]
    )

    values, vectors = compute_leading_eigenpairs(block)
    signs = np.where(vectors[0] > 0, 1, -1).astype(np.float32)
    opposed_count = np.count_nonzero(signs > 0) * np.count_nonzero(signs < 0)
    aligned, opposed = (upward, downward) if values[0] > 0 else (downward, upward)
    signed_total = np.sign(values[0]) * float(signs @ block @ signs) / 2
    signed_rate = np.max(
        tilts * signed_total - (pair_count - opposed_count) * aligned - opposed_count * opposed
    )

    rate = max(
        distribution.compute_surprisal(unsigned_rate),
        distribution.compute_surprisal(signed_rate) - size * np.log(2),
    )
    log_subset_count = gammaln(n + 1) - gammaln(size + 1) - gammaln(n - size + 1)
    return float(rate - log_subset_count - np.log(BLOCK_TEST_COUNT * size * (size - 1)))

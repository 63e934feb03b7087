"""A likelihood test for whole rows whose energy or sum is wrong across all columns."""

import numpy as np
from scipy.special import expit, logsumexp

from lsth_pipeline.corruption.budget import compute_max_budget
from lsth_pipeline.detection.evidence import (
    SIGNED_TILTS,
    compute_log_ratios,
    fit_mixture_log_odds,
    is_ambiguous,
)
from lsth_pipeline.detection.observation import Observation, select_top
from lsth_pipeline.detection.search import MAX_LOG_ODDS
from lsth_pipeline.detection.spikes import get_max_localized_size
from lsth_pipeline.ensembles.estimation import MIN_ENTRY_COUNT
from lsth_pipeline.linalg.operators import Array, compute_row_moments
from lsth_pipeline.prior.sampling import TEST_COUNT

MAX_ITERATIONS = 5
MIN_GROSS_Z_SCORE = 6  # a row beyond it is a candidate however much the other rows vary
# Added to the variance of x². Signs have none, and then no tilt would describe a changed energy.
MIN_ENERGY_VARIANCE = 0.01


def search_rows(observation: Observation, budget: int) -> Array:
    """Return the log odds that each whole row is corrupted; all negative without evidence."""
    max_size = get_max_localized_size(budget, observation.n)
    return _cover_outliers(observation, _score_rows(observation), max_size)


def find_any_row(observation: Observation) -> bool:
    """Return whether there is significant evidence that some rows are corrupted."""
    return _is_significant(_test_rows(observation, np.zeros(0, int))[0], observation)


def _cover_outliers(observation: Observation, log_odds: Array, max_size: int) -> Array:
    """Also flag the rows with the most outlying entries, if `max_size` rows contain them all."""
    extended, rows = log_odds.copy(), observation.outlier_rows
    while np.count_nonzero(extended > 0) <= max_size:
        is_free = extended[rows] <= 0
        counts = np.count_nonzero(observation.is_outlier & is_free, axis=1) * is_free
        if not counts.any():
            return extended
        extended[rows[2 * counts > counts.max()]] = MAX_LOG_ODDS
    return log_odds


def _score_rows(observation: Observation) -> Array:
    """Return the log odds from the rows' sums and energies.

    A corrupted row is also a column of every other row, so the scores are recomputed without the
    flagged columns until they stop changing.
    """
    no_rows = np.full(observation.n, -MAX_LOG_ODDS)
    rows = np.zeros(0, int)
    for _ in range(MAX_ITERATIONS):
        log_ratios, z_scores = _test_rows(observation, rows)
        if not _is_significant(log_ratios, observation):
            return no_rows
        log_odds = fit_mixture_log_odds(log_ratios, 1)
        count = min(int((log_odds > 0).sum()), compute_max_budget(observation.n))
        previous_rows, rows = rows, select_top(log_odds, count)
        if np.array_equal(rows, previous_rows):
            break
    if _has_continuous_tail(log_odds, log_ratios):
        return no_rows
    is_moderate = np.abs(z_scores).max(axis=0) < MIN_GROSS_Z_SCORE
    if is_moderate.any() and _has_normal_effects(log_odds[is_moderate], z_scores[:, is_moderate]):
        log_odds[is_moderate] = -MAX_LOG_ODDS
    return log_odds.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)


def _test_rows(observation: Observation, excluded_columns: Array) -> tuple[Array, Array]:
    """Test each row's sum and energy over the other columns.

    Returns:
        The log likelihood ratios of exponential tilts, and the z-scores of the two statistics.
    """
    entries, distribution, n = observation.entries, observation.distribution, observation.n
    excluded = entries[excluded_columns].astype(float)
    excluded_moments = excluded.sum(axis=0), np.square(excluded).sum(axis=0)
    sums, energies = compute_row_moments(entries) - excluded_moments
    column_count = max(1, n - 1 - len(excluded_columns))
    deviations = (
        np.array([_centre_statistic(sums), _centre_statistic(energies)]) / column_count**0.5
    )
    tilts = SIGNED_TILTS / column_count**0.5
    cumulants = [
        distribution.compute_cumulant(tilts),
        distribution.compute_energy_cumulant(tilts) - tilts + MIN_ENERGY_VARIANCE * tilts**2 / 2,
    ]
    log_ratios = compute_log_ratios(deviations, column_count * np.array(cumulants))
    variances = np.array([[1], [distribution.kurtosis + 2 + MIN_ENERGY_VARIANCE]])
    overdispersion = observation.overdispersion
    return log_ratios / overdispersion, deviations / np.sqrt(overdispersion * variances)


def _centre_statistic(statistic: Array) -> Array:
    """Subtract the winsorised mean: the centre and the scale have their own test."""
    return statistic - statistic.clip(*np.quantile(statistic, [0.2, 0.8])).mean()


def _is_significant(log_ratios: Array, observation: Observation) -> bool:
    """Compare with 1/α the e-value that averages over the alternatives and corrupted fractions.

    Markov's inequality is loose for it, so its false-alarm rate is near α/TEST_COUNT.
    """
    n = observation.n
    if n * (n - 1) // 2 < MIN_ENTRY_COUNT:  # too few rows to recentre their statistics
        return False
    fractions = 3.0 ** np.arange(max(1, int(np.log(n / 4) / np.log(3)) + 1)) / n
    log_products = np.array([_compute_log_products(log_ratios, fraction) for fraction in fractions])
    threshold = observation.thresholds.evidence - np.log(TEST_COUNT)
    return log_products.size > 0 and logsumexp(log_products) > threshold + np.log(log_products.size)


def _has_continuous_tail(log_odds: Array, log_ratios: Array) -> bool:
    """Return whether the rows' deviations range continuously from none to large.

    Degrees in a network do. A corruption is either separated from the clean rows, or of a single
    kind and size.
    """
    if not is_ambiguous(log_odds):
        return False
    single_kind = _compute_log_products(log_ratios, min(expit(log_odds).mean(), 0.5)).max()
    return bool(_compute_mixture_log_ratio(log_odds) > single_kind)


def _has_normal_effects(log_odds: Array, z_scores: Array) -> bool:
    """Return whether a normal effect on every row is more likely than a corruption of some rows."""
    variance = max(1, np.square(z_scores).mean(axis=1).max())
    log_ratio = len(log_odds) * (variance - 1 - np.log(variance)) / 2
    return bool(log_ratio > max(0, _compute_mixture_log_ratio(log_odds)))


def _compute_mixture_log_ratio(log_odds: Array) -> float:
    """Return the log likelihood ratio of the fitted mixture against no corrupted row."""
    fraction = min(expit(log_odds).mean(), 0.5)
    return float(np.logaddexp(0, log_odds).sum() + len(log_odds) * np.log1p(-fraction))


def _compute_log_products(log_ratios: Array, fraction: float) -> Array:
    """Return Σ_i log(1 − π + π·L_i) for each alternative, with π = `fraction`."""
    return np.logaddexp(np.log1p(-fraction), np.log(fraction) + log_ratios).sum(axis=1)

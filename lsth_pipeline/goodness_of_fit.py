"""The goodness-of-fit test: does the ensemble describe every entry outside a support?

A likelihood score means something only under an ensemble that fits; under a wrong one, every row is
an outlier. So a located support counts only if the rest of the matrix passes this test. The test
never sees the entries on the support, so no corruption within it can affect the outcome.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from lsth_pipeline.corruption import CORRUPTION_MODELS
from lsth_pipeline.corruption.budget import compute_max_budget
from lsth_pipeline.detection.base import Detection
from lsth_pipeline.detection.locators import LOCATORS, locate_supports
from lsth_pipeline.detection.observation import Observation
from lsth_pipeline.ensembles import Ensemble
from lsth_pipeline.linalg.operators import Array, compute_row_moments
from lsth_pipeline.linalg.scaling import Scaling

MAX_TESTED_ROWS = 1000
WINSORIZATION_LIMIT = 2  # standard deviations; it gives any distribution's row means normal tails
MAX_Z_SCORE = 5  # for the tests whose null distribution is only approximate
# Relative errors that are significant at large n, but too small to change AMP's output.
NEGLIGIBLE_OVERDISPERSION, NEGLIGIBLE_KURTOSIS, NEGLIGIBLE_SCALE = 0.1, 0.15, 0.01
NEGLIGIBLE_EIGENVALUE = 0.02  # relative to a typical non-zero one; it covers rounded entries
# The mean, as the strength of a spike, that an undetectable block can add.
NEGLIGIBLE_MEAN = 0.08


def generate_explanations(
    detection: Detection, budget: int, models: list[str], *, is_scaling_fitted: bool
) -> Iterator[Detection | str]:
    """Test each model's support, smallest first.

    Yields:
        The detection if its support explains the matrix, and otherwise the reason why not.
    """
    max_budget = compute_max_budget(detection.observation.n)
    explanations = []
    for located in locate_supports(detection, budget, models):
        if located.required_budget > max_budget:
            yield "over half of its rows are atypical"
        elif misfit := find_misfit(located, is_scaling_fitted):
            yield misfit
        else:
            explanations.append(located)
            yield located
    # Rows can be typical one by one and atypical together, as duplicated samples are. So the rows
    # of any explanation are also offered as whole rows.
    for model in (CORRUPTION_MODELS[name] for name in models):
        for located in explanations:
            is_extension = model.covers_whole_rows and not located.model.covers_whole_rows
            if is_extension and located.entries is None and len(located.support.rows):
                log_odds = located.log_odds
                yield replace(
                    located, model=model, resampled_log_odds=log_odds, constant_block=None
                )


def find_misfit(detection: Detection, is_scaling_fitted: bool) -> str:
    """Return how the entries outside the support differ from the ensemble's; empty if they fit."""
    observation = detection.observation
    with observation.mask_support(detection.model, detection.support):
        rows = observation.entries[:: -(-observation.n // MAX_TESTED_ROWS)]
        if not is_scaling_fitted and (mismatch := _check_scaling(observation, detection.ensemble)):
            return mismatch
        if misfit := _check_homogeneity(rows, observation.overdispersion):
            return misfit
        is_distribution_known = observation.thresholds.is_calibrated and detection.spikes is None
        if is_distribution_known and (misfit := _check_tails(rows, observation)):
            return misfit
        for name, locator in LOCATORS.items():
            if name != detection.model.name and locator.has_evidence(observation):
                return locator.finding
    return ""


def describe_scaling_mismatch(fitted: Scaling, n: int, ensemble: Ensemble, evidence: float) -> str:
    """Name each parameter of `fitted` that is not in standard units, at level e^−evidence."""
    z_score = -ndtri(np.exp(-evidence) / 2)
    overdispersion = 1 + ensemble.get_sqrt_aspect_ratio(n) ** 2
    scale_error = np.sqrt(max(1, 1 + ensemble.distribution.kurtosis / 2) * overdispersion) / (n - 1)
    mismatches = []
    if abs(fitted.scale - 1) > NEGLIGIBLE_SCALE + z_score * scale_error:
        mismatches.append(
            f"its scale is off: entries have standard deviation {fitted.scale / n**0.5:.4g}, where "
            f"the prior's have 1/√n = {n**-0.5:.4g}"
        )
    max_mean = max(NEGLIGIBLE_MEAN, NEGLIGIBLE_MEAN / 4 + z_score * np.sqrt(2 / (n - 1)))
    # A signal may account for any mean; the prior's own bounds then test it.
    if n * abs(fitted.centre) > max_mean * fitted.scale * (3 if ensemble.has_signal else 1):
        mismatches.append(f"its centre is off: entries have mean {fitted.centre:.4g}, and not 0")
    strength = sum(spike[0] for spike in ensemble.sample_spikes(n, np.random.default_rng(0)))
    max_diagonal = 0.02 + (12 * max(1, ensemble.diagonal / 2**0.5) + 3 * strength) / n
    if abs(fitted.diagonal - fitted.centre) > max_diagonal:
        mismatches.append(f"its diagonal's centre is off: {fitted.diagonal:.4g}, and not 0")
    return "; ".join(mismatches)


def find_rank_misfit(observed: Array, detection: Detection) -> str:
    """Test that a Gram matrix of p ≪ n features has rank near p outside the support.

    The entries' moments cannot distinguish it from real data whose spectrum decays slowly.
    """
    n = len(observed)
    ratio = detection.ensemble.get_sqrt_aspect_ratio(n)
    rows = np.delete(np.arange(n), detection.support.rows)
    # The margin covers the signals, an offset, and the error of the fitted p.
    max_rank = round(1.5 * n / ratio**2) + 10 if ratio else n
    if 2 * max_rank > min(len(rows), MAX_TESTED_ROWS):
        return ""
    rows = rows[np.linspace(0, len(rows) - 1, 2 * max_rank).astype(int)]
    values = np.linalg.eigvalsh(observed[np.ix_(rows, rows)])
    # One eigenvalue may belong to a negative offset. The null space may be shifted by any constant.
    null_values, leading_value = values[1:max_rank], values[-max_rank // 4]
    if np.ptp(null_values) <= NEGLIGIBLE_EIGENVALUE * (leading_value - null_values[0]):
        return ""
    return f"its entries resemble those of {n / ratio**2:.0f} features, but its rank is far higher"


def _check_scaling(observation: Observation, ensemble: Ensemble) -> str:
    n = observation.n
    mean, mean_square = compute_row_moments(observation.entries).sum(1, float) / (n * (n - 1))
    fitted = Scaling(mean / n**0.5, mean_square**0.5, observation.diagonal_median + mean / n**0.5)
    return describe_scaling_mismatch(fitted, n, ensemble, observation.thresholds.evidence)


def _check_homogeneity(rows: Array, overdispersion: float) -> str:
    """Test that the rows' means vary no more than those of exchangeable entries would."""
    row_count, n = rows.shape
    winsorized = rows.clip(-WINSORIZATION_LIMIT, WINSORIZATION_LIMIT)
    for name, values in ("scales", np.square(winsorized)), ("means", winsorized):
        row_means = values.mean(axis=1).astype(float)
        squares = np.square(values - np.float32(row_means.mean()))
        if (variance := squares.mean(axis=1).mean(dtype=float)) == 0:
            continue
        kurtosis = np.vecdot(squares, squares).mean(dtype=float) / n / variance**2
        ratio = row_means.var() * n / variance / overdispersion
        standard_error = np.sqrt((2 + kurtosis / n) / row_count)
        if ratio > 1 + NEGLIGIBLE_OVERDISPERSION + MAX_Z_SCORE * standard_error:
            return f"its rows' {name} vary {ratio**0.5:.2g} times as much as by chance"
    return ""


def _check_tails(rows: Array, observation: Observation) -> str:
    values, probabilities = observation.distribution.support
    fourth_moment, eighth_moment = (probabilities @ values**power for power in (4, 8))
    # Each entry may appear twice.
    error = MAX_Z_SCORE * np.sqrt(4 * eighth_moment / rows.size)
    squares = np.square(rows)
    actual = np.vecdot(squares, squares).sum(dtype=float) / rows.size
    if actual <= (1 + NEGLIGIBLE_KURTOSIS) * fourth_moment + error:
        return ""
    return (
        f"its entries have heavier tails: a fourth moment of {actual:.3g}, not {fourth_moment:.3g}"
    )

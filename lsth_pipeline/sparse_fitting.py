"""The parts of a fit that are particular to a sparse matrix."""

import numpy as np
from scipy.sparse import csr_array, triu

from lsth_pipeline.corruption import CORRUPTION_MODELS
from lsth_pipeline.detection.base import Detection
from lsth_pipeline.detection.graphs import SparseObservation
from lsth_pipeline.detection.observation import Thresholds
from lsth_pipeline.detection.sparse import generate_sparse_explanations
from lsth_pipeline.ensembles import GOE, Ensemble
from lsth_pipeline.ensembles.dense import get_storage_density
from lsth_pipeline.ensembles.estimation import CleanEntries
from lsth_pipeline.linalg.operators import Matrix
from lsth_pipeline.linalg.scaling import Scaling
from lsth_pipeline.linalg.sparse import is_large_and_sparse, standardize_matrix
from lsth_pipeline.prior.calibration import MIN_UPPER_BOUND_MARGIN

TAIL_LEVELS = 0.1, 0.01  # The tail of the weights is extrapolated from these two quantiles,
TAIL_PROBABILITY = 0.01  # to the magnitude that a clean matrix exceeds with this probability,
OUTLIER_RATIO_RANGE = 2, 20  # which is kept within these multiples of the outer quantile.
MAX_ALIGNMENT_ERRORS = 4  # the standard errors by which `align_scaling` may move the centre
MIN_REPEATED_FRACTION = 0.01  # of the stored entries; a more frequent weight is a discrete value


def select_sparse_entries(observed: csr_array, evidence: float) -> tuple[CleanEntries, str]:
    """Return the entries outside the smallest support that explains Y.

    Args:
        observed: Y.
        evidence: −log of the probability that one test reports a finding in a clean matrix.

    Returns:
        Those entries and an empty string; or, if no support explains Y, all entries and the reason.
    """
    bound = _estimate_largest_clean_entry(observed)
    matrix = standardize_matrix(observed, Scaling(diagonal=float(np.median(observed.diagonal()))))
    thresholds = Thresholds(bound, np.inf, evidence, is_calibrated=False)
    # The tests of a sparse matrix use no ensemble.
    undetected = Detection.build_empty(GOE(), SparseObservation.from_matrix(matrix, thresholds))
    misfit = ""
    for outcome in generate_sparse_explanations(undetected, list(CORRUPTION_MODELS)):
        if isinstance(outcome, Detection):
            return outcome.select_clean_entries(observed, -bound, bound), ""
        misfit = misfit or outcome
    return CleanEntries(observed, np.zeros(0, int), -bound, bound), misfit


def align_scaling(observed: Matrix, scaling: Scaling, ensemble: Ensemble) -> Scaling:
    """Adjust a fitted `scaling` within its error, so that a sparse Y takes the ensemble's values.

    Many rows of a sparse graph have equal sums, and a denoiser may be discontinuous at the mean.
    So if the mean degree is near an integer, Y and its prior must lie on the same side of it.

    Returns:
        The scaling that maps 0 to the mode, and a repeated median weight to its nearest value. It
        is `scaling` itself if Y is not large and sparse, or has another density.
    """
    distribution, n = ensemble.distribution, observed.shape[0]
    if get_storage_density(distribution) == 1 or not is_large_and_sparse(observed):
        return scaling
    if scaling == Scaling() or not len(weights := triu(csr_array(observed), 1).data):
        return scaling
    values, probabilities = distribution.support
    mode = values[probabilities.argmax()] / n**0.5
    differences = np.delete(values, probabilities.argmax()) / n**0.5 - mode
    scale, median = scaling.scale, np.quantile(weights, 0.5, method="lower")
    if np.mean(weights == median) > MIN_REPEATED_FRACTION:
        scale = median / differences[np.abs(differences - median / scale).argmin()]
    centre = -mode * scale
    # The mean of all entries has a standard error of √2·scale/n^1.5.
    is_within_error = abs(centre - scaling.centre) < MAX_ALIGNMENT_ERRORS * 2**0.5 * scale / n**1.5
    if not (is_within_error and abs(scale / scaling.scale - 1) < MIN_UPPER_BOUND_MARGIN):
        return scaling
    return Scaling(float(centre), float(scale), scaling.diagonal)


def _estimate_largest_clean_entry(observed: csr_array) -> float:
    """Return the magnitude above which a stored entry is an outlier, in Y's units."""
    magnitudes = np.abs(triu(observed, 1).data)
    if not len(magnitudes):
        return np.inf
    inner_level, outer_level = TAIL_LEVELS
    inner, outer = np.quantile(magnitudes, [1 - inner_level, 1 - outer_level])
    exponent = min(1, (np.log(outer) - np.log(inner)) / np.log(inner_level / outer_level))
    ratio = (outer_level * len(magnitudes) / TAIL_PROBABILITY) ** exponent
    return float(outer * np.clip(ratio, *OUTLIER_RATIO_RANGE))

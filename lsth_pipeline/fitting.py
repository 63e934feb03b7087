"""Fit a centre, a scale and an ensemble to Y, unaffected by its corruption.

An error δ in the centre acts as a spike of strength √n·δ/σ, so the fit must be exact up to noise.
An initial fit uses the submatrix on the most typical half of the rows. Detection under it locates
the smallest support that explains the matrix, and the final fit uses every entry outside that.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from lsth_pipeline.corruption import CORRUPTION_MODELS
from lsth_pipeline.detection.base import Detection
from lsth_pipeline.detection.evidence import is_ambiguous
from lsth_pipeline.detection.observation import Observation, Thresholds
from lsth_pipeline.detection.spikes import (
    EIGENPAIR_COUNT,
    MAX_FLAT_FRACTION,
    get_max_localized_size,
    has_sparse_signal,
    is_flat,
    is_sparse_signal,
)
from lsth_pipeline.detection.typical_entries import (
    estimate_largest_clean_entry,
    select_typical_entries,
)
from lsth_pipeline.ensembles import Ensemble, Wigner, Wishart
from lsth_pipeline.ensembles.estimation import MIN_ENTRY_COUNT, CleanEntries, fit_scaling
from lsth_pipeline.ensembles.spiked.signals import Signal, build_gaussian_signal
from lsth_pipeline.errors import InputError, MismatchError
from lsth_pipeline.goodness_of_fit import (
    describe_scaling_mismatch,
    find_rank_misfit,
    generate_explanations,
)
from lsth_pipeline.linalg.lanczos import compute_ritz_pairs, count_edge_steps
from lsth_pipeline.linalg.operators import Array, Dense, compute_row_moments
from lsth_pipeline.linalg.scaling import Scaling
from lsth_pipeline.linalg.subspace import compute_leading_eigenpairs
from lsth_pipeline.sparse_fitting import select_sparse_entries
from lsth_pipeline.spike_fitting import (
    SpikeFit,
    build_spiked_ensemble,
    fit_spikes,
    fit_spikes_or_offset,
    is_gram_matrix,
)

EVIDENCE_THRESHOLD = 7.0  # log(10/α) at the default α, since there is no prior yet
MAX_SIGNAL_COUNT = EIGENPAIR_COUNT - 2  # so that the decomposition is known to have seen them all


class Fit(NamedTuple):
    """The map to standard units, and the ensemble of the standardised matrix.

    Attributes:
        misfit: Why no ensemble describes the matrix; empty if `ensemble` does.
    """

    scaling: Scaling
    ensemble: Ensemble
    misfit: str = ""


class Screening(NamedTuple):
    """The outcome of detection under an initial fit.

    Attributes:
        entries: The entries outside the support; without one, those of the initial fit.
        detection: The smallest support that explains the matrix, if there is one.
        misfit: Otherwise, why not.
    """

    entries: CleanEntries
    detection: Detection | None
    misfit: str

    @property
    def parameter_count(self) -> float:
        return self.detection.parameter_count if self.detection else np.inf


def fit_ensemble_and_scaling(observed: Array, budget: int, signal: Signal | None = None) -> Fit:
    """Fit both, with spikes if the problem expects a `signal` or the matrix shows any."""
    if issparse(observed):
        entries, misfit = select_sparse_entries(observed, EVIDENCE_THRESHOLD)
        scaling = fit_scaling(entries)
        return Fit(scaling, Wigner.estimate_parameters(entries, scaling), misfit)
    if signal is not None:
        initial = fit_scaling(select_typical_entries(observed))
        spike_fit = fit_spikes_or_offset(observed, initial, budget, is_sparse_signal(signal))
        return _fit_spiked_ensemble(observed, spike_fit, budget, signal)[0]
    screening = screen_entries(observed, budget)
    scaling = fit_scaling(screening.entries)
    has_outlier = _has_outlying_eigenvalue(screening)
    is_gram = is_gram_matrix(screening.entries)
    if has_outlier or is_gram or _may_be_signal(screening, budget):
        spike_fit = fit_spikes_or_offset(
            observed, scaling, budget, is_sparse=False, prefers_offset=not is_gram
        )
        has_signal = spike_fit.spikes.signal_count and (
            has_outlier or not _is_row_shift(screening, scaling, spike_fit)
        )
        if spike_fit.sqrt_aspect_ratio or has_signal:
            fit, residual = _fit_spiked_ensemble(
                observed, spike_fit, budget, build_gaussian_signal()
            )
            saving = 0 if fit.misfit else screening.parameter_count - residual.parameter_count
            is_better = saving > 0 or (has_outlier and saving == 0 and not fit.misfit)
            if is_better or (is_gram and spike_fit.sqrt_aspect_ratio):
                return fit
    entries = screening.entries
    if screening.misfit:  # nothing will be flagged, so AMP needs the scaling of all entries
        entries = CleanEntries(observed, np.zeros(0, int), entries.low, entries.high)
        scaling = fit_scaling(entries)
    return Fit(scaling, Wigner.estimate_parameters(entries, scaling), screening.misfit)


def fit_scaling_under(observed: Array, budget: int, ensemble: Ensemble) -> Scaling:
    """Fit only the centre and the scale, for a matrix of a known `ensemble`."""
    if ensemble.has_independent_entries:
        return fit_scaling(_select_clean_entries(observed, budget))
    fit = fit_spikes_or_offset if ensemble.has_signal else fit_spikes
    initial = fit_scaling(select_typical_entries(observed))
    return fit(observed, initial, budget, has_sparse_signal(ensemble)).scaling


def require_standard_units(observed: Array, budget: int, ensemble: Ensemble) -> None:
    """Reject a matrix whose centre or scale, fitted outside its corruption, is not the prior's.

    Raises:
        MismatchError: With each parameter that differs by more than its estimation error.
    """
    n = observed.shape[0]
    if n * (n - 1) // 2 < MIN_ENTRY_COUNT:
        return
    try:
        if ensemble.has_independent_entries:
            entries = _select_clean_entries(observed, budget)
            fitted = fit_scaling(entries)
            # An initial fit uses half of the rows, and has twice the error.
            is_partial = entries.excludes_whole_rows and 4 * len(entries.rows) > n
        else:
            fitted, is_partial = fit_scaling_under(observed, budget, ensemble), False
    except InputError:
        centre = 0.0 if issparse(observed) else float(np.median(observed[0]))
        diagonal = float(np.median(observed.diagonal()))
        fitted, is_partial = Scaling(centre, 0.0, diagonal), False
    evidence = EVIDENCE_THRESHOLD * (4 if is_partial else 1)
    if mismatch := describe_scaling_mismatch(fitted, n, ensemble, evidence):
        raise MismatchError(
            f"the matrix does not fit the prior: {mismatch}. Pass standardize=True "
            "(--standardize), or give no prior and have one fitted"
        )


def _select_clean_entries(observed: Array, budget: int) -> CleanEntries:
    if issparse(observed):
        return select_sparse_entries(observed, EVIDENCE_THRESHOLD)[0]
    return screen_entries(observed, budget).entries


def _fit_spiked_ensemble(
    observed: Array, spike_fit: SpikeFit, budget: int, signal: Signal
) -> tuple[Fit, Screening]:
    """Fit the noise to the residual, and test the residual's fit."""
    scaling, ratio, spikes = spike_fit
    wishart = Wishart.estimate_parameters(ratio, len(spikes.residual)) if ratio else None
    screening = screen_entries(spikes.equalize_row_noise().astype(float), budget, wishart)
    entries, detection, misfit = screening
    if detection is not None:
        misfit = find_rank_misfit(observed, detection)
    noise = wishart or Wigner.estimate_parameters(entries, fit_scaling(entries))
    if spikes.signal_count > MAX_SIGNAL_COUNT:
        misfit = f"it has more than {MAX_SIGNAL_COUNT} outlying eigenvalues"
    return Fit(scaling, build_spiked_ensemble(spike_fit, noise, signal), misfit), screening


def _may_be_signal(screening: Screening, budget: int) -> bool:
    """Return whether a spike could explain what was detected, or what nothing explained."""
    detection = screening.detection
    if detection is None or detection.model.covers_whole_rows:
        return True
    rows, n = detection.support.rows, detection.observation.n
    if detection.entries is not None or len(rows) <= get_max_localized_size(budget, n):
        return False
    vector = compute_leading_eigenpairs(detection.observation.entries[np.ix_(rows, rows)])[1][0]
    if not is_flat(vector) or len(rows) > max(budget, MAX_FLAT_FRACTION * n):
        return True
    # A symmetric signal's largest coordinates are flat too, but are not separated from the rest.
    has_both_signs = abs(vector.sum()) < len(rows) ** 0.5 / 2
    return bool(has_both_signs and is_ambiguous(detection.log_odds))


def _is_row_shift(screening: Screening, scaling: Scaling, spike_fit: SpikeFit) -> bool:
    """Return whether whole rows explain the matrix, and a fitted offset cancels most of the signal.

    Shifted rows add u1ᵀ + 1uᵀ, which is (1 + u)(1 + u)ᵀ − 11ᵀ except on their own block.
    """
    detection, centre = screening.detection, spike_fit.scaling.centre
    if detection is None or not detection.model.covers_whole_rows or not centre:
        return False
    cancelled_strength = detection.observation.n * (scaling.centre - centre) / scaling.scale
    return bool(cancelled_strength > spike_fit.spikes.strengths[0] / 2)


def _has_outlying_eigenvalue(screening: Screening) -> bool:
    """Return whether the top eigenvalue is outside the bulk once the support is masked."""
    if (detection := screening.detection) is None:
        return False
    observation, n = detection.observation, detection.observation.n
    with observation.mask_support(detection.model, detection.support):
        energies = compute_row_moments(observation.entries)[1]
        start = np.random.default_rng(0).standard_normal(n)
        steps = count_edge_steps(n) // 2 + 8
        top_value = compute_ritz_pairs(Dense(observation.entries), start, steps)[0][-1]
    # Heavy tails move the bulk's edge, and a row of energy e > 2 has the eigenvalue e/√(e − 1).
    max_energy = max(2, energies.max() / energies.mean())
    edge = max(2 + observation.distribution.kurtosis / n, max_energy / np.sqrt(max_energy - 1))
    return bool(top_value / np.sqrt(energies.mean()) > edge * (1.01 + 2 * n ** (-2 / 3)))


def screen_entries(observed: Array, budget: int, ensemble: Ensemble | None = None) -> Screening:
    """Locate the corruption under an initial fit, or under `ensemble` if Y is in its units."""
    n = len(observed)
    initial_entries = select_typical_entries(observed)
    scaling = fit_scaling(initial_entries)
    if ensemble is not None:
        scaling = Scaling(diagonal=scaling.diagonal)
    else:
        ensemble = Wigner.estimate_parameters(initial_entries, scaling)
        ensemble = ensemble.extrapolate_tails(n - len(initial_entries.rows))
    largest_entry = estimate_largest_clean_entry(initial_entries, scaling)
    radius = largest_entry * scaling.scale
    low, high = scaling.centre - radius, scaling.centre + radius

    thresholds = Thresholds(largest_entry, np.inf, EVIDENCE_THRESHOLD, is_calibrated=False)
    observation = Observation.from_matrix(observed, scaling, ensemble, thresholds)
    values, probabilities = ensemble.distribution.support
    extreme_index = np.abs(values).argmax()
    if n * probabilities[extreme_index] < 1:
        # The initial fit truncates a long tail, whose remainder must not be detected as a block.
        bound = abs(values[extreme_index])
        if not ensemble.distribution.is_binary:
            bound = min(bound, (n - len(initial_entries.rows)) ** 0.5)
        observation.entries.clip(-bound, bound, out=observation.entries)

    misfit = ""
    for outcome in generate_explanations(
        Detection.build_empty(ensemble, observation),
        budget,
        list(CORRUPTION_MODELS),
        is_scaling_fitted=True,
    ):
        if isinstance(outcome, Detection):
            return Screening(outcome.select_clean_entries(observed, low, high), outcome, "")
        misfit = misfit or outcome
    return Screening(initial_entries._replace(low=low, high=high), None, misfit)

"""Hold-out validation of a fit, and tests of whether the entries determine the tensor."""

from collections.abc import Iterator
from itertools import combinations
from math import prod

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from lsth_pipeline.tensor.completion.results import Fit
from lsth_pipeline.tensor.entries import Entries, Floats, Indices, compute_rms

LOSS_ORDERS = {"l2": 2, "l1": 1}  # The order of the norm that each loss minimises.

_MIN_HELD_OUT = 3
# Each pair is (fraction, multiple). A fit is overfitted if its held-out error exceeds both that
# fraction of a constant predictor's error and that multiple of the estimated noise.
_OVERFIT_THRESHOLDS = (0.5, 1.25), (0.25, 3.0)
_MAX_ERROR_RATIO = 1.5  # The held-out error may understate the expected error by this factor.


def compute_mean_magnitude(values: Floats, loss: str) -> float:
    """Return the root mean square for "l2" or the mean absolute value for "l1"; 0 if empty."""
    if loss == "l2":
        return compute_rms(values)
    return float(np.abs(values).sum() / max(len(values), 1))


def compute_best_constant(values: Floats, loss: str) -> float:
    """Return the constant that minimises `loss`: the mean for "l2" or the median for "l1"."""
    return float(np.mean(values) if loss == "l2" else np.median(values))


def compute_excess_z_score(
    errors: Floats, baseline_errors: Floats, indices: Indices, loss: str
) -> float:
    """Return by how many standard errors the loss of `errors` exceeds that of `baseline_errors`.

    The errors within a slice may be dependent, so the standard error is at least that of a sum
    over the slices of any mode. `indices` has the index of each error.
    """
    order = LOSS_ORDERS[loss]
    excess = np.abs(errors) ** order - np.abs(baseline_errors) ** order
    deviations = excess - excess.mean()
    sums = [deviations, *(np.bincount(column, deviations) for column in indices.T)]
    return float(excess.sum() / (max(map(np.linalg.norm, sums)) + 1e-300))


def diagnose_fit(entries: Entries, held_out_values: Floats, fit: Fit, loss: str) -> Iterator[str]:
    """Yield one message for each indication that `entries` do not determine the tensor.

    The absence of messages does not prove that the tensor is determined.
    """
    is_complete = len(entries) == prod(entries.shape)
    slice_counts = [entries.count_per_slice(mode) for mode in range(entries.order)]
    yield from _diagnose_coverage(entries, slice_counts)
    if len(held_out_values) < _MIN_HELD_OUT:
        if not is_complete:
            yield f"there are too few entries ({len(entries)}) for hold-out validation"
        return
    error = compute_mean_magnitude(fit.held_out_predictions - held_out_values, loss)
    rms_error = compute_rms(fit.held_out_predictions - held_out_values)
    yield from _diagnose_undersampled_slices(slice_counts, fit, error)
    best_constant = compute_best_constant(entries.values, loss)
    baseline_error = max(compute_mean_magnitude(held_out_values - best_constant, loss), 1e-3)
    if error > 0.9 * baseline_error:
        yield (
            "the fit is no better than a constant (its held-out error exceeds 90% of a constant "
            "predictor's): there are too few entries, or no low-rank structure"
        )
    elif not is_complete and any(
        error > max(fraction * baseline_error, multiple * fit.noise)
        for fraction, multiple in _OVERFIT_THRESHOLDS
    ):
        yield "the model is overfitted: its held-out error is much larger than its training error"
    elif (ratio := (fit.expected_error or 0) / max(rms_error, 1e-3)) > _MAX_ERROR_RATIO:
        yield (
            "too few fibres or blocks link some slices to the others, so the error at the missing "
            f"cells is expected to be {ratio:.1f} times held_out_error"
        )


def _diagnose_coverage(entries: Entries, slice_counts: list[NDArray[np.int64]]) -> Iterator[str]:
    """Report empty slices, and the first pair of modes whose slice graph is disconnected."""
    empty_counts = [int(np.count_nonzero(counts == 0)) for counts in slice_counts]
    for mode in np.flatnonzero(empty_counts):
        yield (
            f"mode {mode + 1} of {entries.order} has no entry in {empty_counts[mode]:,} of its "
            f"{entries.shape[mode]:,} slices, so the predictions there are unconstrained"
        )
    for first, second in combinations(range(entries.order), 2):
        # Multiplying one component's rows by t in one factor and by 1/t in the other leaves every
        # observed entry unchanged.
        isolated_count = empty_counts[first] + empty_counts[second]
        group_count = _count_components(entries, first, second) - isolated_count
        if group_count > 1:
            yield (
                f"the entries form {group_count:,} groups that share no slice of modes {first + 1} "
                f"and {second + 1}, so the predictions across groups are unconstrained"
            )
            break


def _diagnose_undersampled_slices(
    slice_counts: list[NDArray[np.int64]], fit: Fit, error: float
) -> Iterator[str]:
    """Report the slices that have fewer entries than the numerical rank of their unfolding.

    The numerical rank excludes the smallest singular values whose joint norm is within `error`.
    """
    for mode, spectrum in enumerate(fit.atoms.iter_unfolding_spectra()):
        tail_norms = np.sqrt(np.cumsum(spectrum[::-1] ** 2))
        rank = np.count_nonzero(tail_norms > max(error, fit.noise, 1e-3))
        counts = slice_counts[mode]
        if undersampled_count := np.count_nonzero((counts > 0) & (counts < rank)):
            yield (
                f"mode {mode + 1} of {len(slice_counts)} has fewer entries than its rank, {rank}, "
                f"in {undersampled_count:,} of its {len(counts):,} slices, so the predictions "
                "there are underdetermined"
            )


def _count_components(entries: Entries, first_mode: int, second_mode: int) -> int:
    """Count the components of the bipartite graph of two modes' slices, with an edge per entry."""
    rows, columns = entries.indices[:, first_mode], entries.indices[:, second_mode]
    row_count, column_count = entries.shape[first_mode], entries.shape[second_mode]
    if row_count * column_count < len(entries):  # Deduplicating the edges is then faster.
        flat_indices = entries.ravel_indices([first_mode, second_mode])
        multiplicities = np.bincount(flat_indices, minlength=row_count * column_count)
        rows, columns = np.divmod(np.flatnonzero(multiplicities), column_count)
    node_count = row_count + column_count
    graph = sparse.coo_array(
        (np.ones(len(rows), dtype=bool), (rows, columns + row_count)),
        shape=(node_count, node_count),
    )
    return int(connected_components(graph, directed=False, return_labels=False))

"""Outliers, which are excluded from a least-squares fit and clipped in an l1 fit.

An extreme value is far from all other values. A residual outlier is far from the fitted model.
"""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np
from numpy.typing import NDArray

from lsth_pipeline.tensor.atoms import Atoms
from lsth_pipeline.tensor.completion.results import CompletionResult
from lsth_pipeline.tensor.completion.transforms import TRANSFORMS
from lsth_pipeline.tensor.entries import Entries, Floats, compute_rms

type Rows = NDArray[np.intp]
type IndexFormatter = Callable[[list[int]], str]

_SEPARATION_RATIO = 2.0  # The minimum ratio of an outlier's deviation to every inlier's.
_ENTRIES_PER_EXTREME_VALUE = 100  # At most 1% of the entries count as extreme values,
_ENTRIES_PER_RESIDUAL_OUTLIER = 50  # and at most 2% as residual outliers.
# More extreme values than this may form a localised atom, which the other entries cannot predict.
_MAX_EXCLUDED_EXTREME_VALUES = 3
_MAX_LISTED_ENTRIES = 3
# An outlier's residual exceeds this multiple of the median residual (6.7σ for Gaussian noise),
_MIN_RESIDUAL_TO_MEDIAN = 10
_MIN_RELATIVE_RESIDUAL = 0.1  # and this fraction of the values' standard deviation.
# An atom is localised if this number of entries carries this fraction of its energy.
_LOCALIZED_ENTRY_COUNT, _LOCALIZED_ENERGY_FRACTION = 3, 0.8
_MAX_REFITS = 6
_MAX_HELD_OUT_ERROR = 0.5  # A less accurate model cannot identify residual outliers.
_CLIPPING_BOUND_TO_QUARTILE = 3  # A multiple of the upper quartile of the deviations: about 3σ.
_FINAL_BOUND_TO_MEDIAN = 30  # A multiple of the median residual: about 20σ of the noise.
_L1_OPTION = 'loss="l1" (--loss l1)'


def complete_without_outliers(
    entries: Entries,
    solve: Callable[[Entries], CompletionResult],
    format_index: IndexFormatter,
    detect_residual_outliers: bool,
) -> CompletionResult:
    """Complete the tensor without its outliers, and list them in a warning.

    Args:
        entries: The observed entries.
        solve: The solver, which is called on subsets of `entries`.
        format_index: Formats an entry's index for the warning.
        detect_residual_outliers: Whether to exclude residual outliers as well as extreme values,
            which may call `solve` up to `_MAX_REFITS` more times.
    """

    def solve_excluding(rows: Rows) -> CompletionResult:
        if not len(rows):
            return solve(entries)
        return solve(entries.take(np.delete(np.arange(len(entries)), rows)))

    deviations = np.abs(entries.values - np.median(entries.values))
    extreme_rows = _find_separated_rows(deviations, _ENTRIES_PER_EXTREME_VALUE)
    if len(extreme_rows) > _MAX_EXCLUDED_EXTREME_VALUES:
        result = solve(entries)
        warning = (
            f"{len(extreme_rows):,} extreme values dominate the fit "
            f"({_format_entries(entries, extreme_rows, format_index)}); "
            f"if they are errors, remove them or use {_L1_OPTION}"
        )
        return replace(result, warnings=(warning, *result.warnings))
    result = solve_excluding(extreme_rows)
    outlier_rows = _select_unpredicted_rows(entries, extreme_rows, result)
    if len(outlier_rows) < len(extreme_rows):
        result = solve_excluding(outlier_rows)
    if detect_residual_outliers:
        outlier_rows, result = _refit_until_stable(entries, outlier_rows, result, solve_excluding)
    if not len(outlier_rows):
        return result
    warning = (
        f"outliers excluded from the fit: {_format_entries(entries, outlier_rows, format_index)}. "
        f"Use {_L1_OPTION} to keep every entry"
    )
    return replace(result, observed=len(entries), warnings=(warning, *result.warnings))


def complete_with_clipping(
    entries: Entries, solve: Callable[[Entries], CompletionResult]
) -> CompletionResult:
    """Complete the tensor under the l1 loss, clipping the outliers if they dominate that loss.

    An l1 fit is unchanged if a value moves without crossing its prediction, but the estimates of
    the noise and of the held-out error, which select the model, are not.
    """
    predictions = np.full(len(entries), np.median(entries.values))
    deviations = np.abs(entries.values - predictions)
    bound = _CLIPPING_BOUND_TO_QUARTILE * np.quantile(deviations, 0.75)
    for _ in range(_MAX_REFITS):
        if not bound or 2 * np.minimum(deviations, bound).sum() > deviations.sum():
            break
        clipped = entries.values.clip(predictions - bound, predictions + bound)
        result = solve(entries.with_values(clipped))
        predictions = result.evaluate_at(entries.indices)
        margins = (clipped - predictions) * np.sign(entries.values - clipped)
        if (margins[clipped != entries.values] > bound / 4).all():
            # The fit does not follow the clipped values, so they can move closer to it.
            bound = min(bound, _FINAL_BOUND_TO_MEDIAN * np.median(np.abs(clipped - predictions)))
            return solve(
                entries.with_values(clipped.clip(predictions - bound, predictions + bound))
            )
        deviations, bound = np.abs(entries.values - predictions), 1.5 * bound
    return solve(entries)


def _format_entries(entries: Entries, rows: Rows, format_index: IndexFormatter) -> str:
    listed = [
        f"{entries.values[row]:.6g} at {format_index(entries.indices[row].tolist())}"
        for row in rows[:_MAX_LISTED_ENTRIES]
    ]
    omitted_count = len(rows) - len(listed)
    return ", ".join(listed) + (f" and {omitted_count:,} more" if omitted_count else "")


def _refit_until_stable(
    entries: Entries,
    extreme_rows: Rows,
    initial_result: CompletionResult,
    solve_excluding: Callable[[Rows], CompletionResult],
) -> tuple[Rows, CompletionResult]:
    """Alternate outlier detection and refitting; return the excluded rows and the final fit."""
    excluded_rows, result = extreme_rows, initial_result
    for _ in range(_MAX_REFITS):
        outlier_rows = _find_residual_outliers(entries, excluded_rows, extreme_rows, result)
        if set(outlier_rows) == set(excluded_rows):
            break
        if len(outlier_rows) == len(extreme_rows):
            return extreme_rows, initial_result
        excluded_rows, result = outlier_rows, solve_excluding(outlier_rows)
    if (result.held_out_error or 0) < _MAX_HELD_OUT_ERROR:
        return excluded_rows, result
    return extreme_rows, initial_result


def _find_residual_outliers(
    entries: Entries, excluded_rows: Rows, extreme_rows: Rows, result: CompletionResult
) -> Rows:
    """Return `extreme_rows`, followed by the rows whose residuals are outliers.

    Large residuals qualify if they carry half of the squared error, or are separated from the
    others by a gap. The heavy tails of real data typically meet neither condition.
    """
    fitted_indices = np.delete(entries.indices, excluded_rows, axis=0)
    predictions = _drop_localized_atoms(result.atoms, fitted_indices).evaluate_at(entries.indices)
    values = TRANSFORMS[result.transform].apply(entries.values)
    residuals = np.abs(values - predictions)
    residuals[extreme_rows] = 0
    inliers = np.delete(values, extreme_rows)
    residuals /= compute_rms(inliers - inliers.mean()) or compute_rms(inliers) or 1.0
    rows = _find_largest_rows(residuals, len(residuals) // _ENTRIES_PER_RESIDUAL_OUTLIER + 1)[:-1]
    threshold = max(_MIN_RESIDUAL_TO_MEDIAN * np.median(residuals), _MIN_RELATIVE_RESIDUAL)
    rows = rows[residuals[rows] > threshold]
    if 2 * residuals[rows] @ residuals[rows] < residuals @ residuals:
        rows = rows[: len(_find_separated_rows(residuals, _ENTRIES_PER_RESIDUAL_OUTLIER))]
    return np.concatenate([extreme_rows, rows])


def _drop_localized_atoms(atoms: Atoms, indices: NDArray) -> Atoms:
    """Drop the atoms that are concentrated on a few `indices`, since they may fit outliers."""
    columns = np.ascontiguousarray(indices.T, dtype=np.intp)
    is_kept = []
    for atom in range(atoms.rank):
        squares = (factor[:, atom] ** 2 for factor in atoms.factors)
        energies = np.asarray(prod(map(np.take, squares, columns, strict=True)))
        largest = np.sort(energies[energies > energies.sum() / 100])[-_LOCALIZED_ENTRY_COUNT:]
        is_kept.append(largest.sum() < _LOCALIZED_ENERGY_FRACTION * energies.sum())
    return Atoms(atoms.weights[is_kept], tuple(factor[:, is_kept] for factor in atoms.factors))


def _find_separated_rows(deviations: Floats, entries_per_outlier: int) -> Rows:
    """Return the rows whose deviations exceed all others by `_SEPARATION_RATIO`, largest first.

    At most one row in `entries_per_outlier` is returned.
    """
    rows = _find_largest_rows(deviations, len(deviations) // entries_per_outlier + 1)
    larger, smaller = deviations[rows[:-1]], deviations[rows[1:]]
    gap_indices = np.flatnonzero((larger / _SEPARATION_RATIO > smaller) & (smaller > 0))
    return rows[: gap_indices.max(initial=-1) + 1]


def _find_largest_rows(values: Floats, count: int) -> Rows:
    """Return the indices of the `count` largest `values`, in descending order of value."""
    rows = np.argpartition(-values, count - 1)[:count]
    return rows[np.argsort(-values[rows], kind="stable")]


def _select_unpredicted_rows(entries: Entries, rows: Rows, result: CompletionResult) -> Rows:
    """Return those of `rows` whose residual exceeds half of their deviation from the median."""
    candidates = entries.take(rows)
    residuals = np.abs(candidates.values - result.evaluate_at(candidates.indices))
    return rows[residuals > np.abs(candidates.values - np.median(entries.values)) / 2]

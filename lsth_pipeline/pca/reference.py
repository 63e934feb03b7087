"""The `reference` source: a batch is clean if its covariance is within the trusted rows' bound.

The SDP's optimum leaves a group just under the bound, where it still changes the components. The
rounding therefore ranks the rows by their dual prices, and removes the group whole.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from lsth_pipeline.corruption.budget import compute_epsilon, compute_row_budget
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.pca.analysis import describe_components, describe_group
from lsth_pipeline.pca.candidates import SIGNIFICANCE, compute_fraction, find_long_rows, has_gap
from lsth_pipeline.pca.delocalization import compute_lost_variance
from lsth_pipeline.pca.reference_prior import BaseReferencePrior
from lsth_pipeline.pca.reference_program import (
    Solution,
    WhitenedBatch,
    count_required_removals,
    solve_weights,
    whiten_batch,
)
from lsth_pipeline.pca.result import OutlierGroup, TableComponents
from lsth_pipeline.pca.spectrum import EXTRA_EIGENPAIRS
from lsth_pipeline.pca.tables import Table, TableSpectrum
from lsth_pipeline.program.result import Status

FULL_WEIGHT = 1 - 1e-3  # The SDP retains a row whole if its weight is above this.
MIN_GROUP_COSINE = 0.7  # between two rows of one group, in the violated directions


def analyze_batch[R: TableComponents](
    table: Table,
    rank: int,
    epsilon: float,
    prior: BaseReferencePrior,
    result_type: type[R],
    *,
    standardize: bool,
) -> R:
    """Flag the rows of `table` that make it violate `prior`, and decompose the other rows."""
    batch, budget = whiten_batch(table, prior), compute_row_budget(epsilon, table.n)
    is_suspect, dual_factor = find_suspect_rows(batch, budget)
    is_suspect = _add_excess_long_rows(batch, prior, is_suspect, budget)
    prices = batch.compute_prices(dual_factor)
    required_count = count_required_removals(prices, dual_factor)
    if required_count > budget:
        status = Status.INFEASIBLE
    elif is_suspect.sum() > budget:
        status = Status.UNCERTIFIED
    else:
        status = Status.REPAIRED if is_suspect.any() else Status.CONSISTENT
    if is_suspect.sum() >= min(table.n / 2, table.n - rank - 1) and not status.is_certified:
        is_suspect[:] = False  # The batch as a whole differs, so no group stands out.
    row_groups = split_groups(batch, is_suspect)
    retained = np.ones(table.n, bool)
    for rows in row_groups:
        retained[rows] = np.sum(~retained) + len(rows) > budget
    if standardize:
        table = table.standardize_columns(retained)
    original = table.compute_spectrum(np.ones(table.n, bool), rank + EXTRA_EIGENPAIRS)
    remainder = _update_spectrum(table, ~is_suspect, original)
    groups = tuple(
        replace(_measure_group(table, rows, remainder, rank), is_flagged=not retained[rows[0]])
        for rows in row_groups
    )
    spectrum = table.refine_spectrum(_update_spectrum(table, retained, remainder), rank)
    return result_type(
        **describe_components(table, spectrum, budget),
        **_build_diagnosis(status, groups, required_count, table.n, budget, prior),
        status=status,
        corrupted=np.flatnonzero(~retained),
        outlier_groups=groups,
        original_scores=original.scores[:, :rank],
        epsilon=epsilon,
        bounds_source="reference",
        prior=prior,
        row_prices=prices,
        dual_factor=dual_factor,
    )


def find_suspect_rows(batch: WhitenedBatch, budget: int) -> tuple[Array, Array]:
    """Return a mask of rows to remove, and the dual factor of the SDP for the whole batch.

    If the mask has at most `budget` rows, then the other rows meet the bound.
    """
    is_suspect = batch.squared_norms > 1
    solution = first = solve_weights(batch, ~is_suspect, budget)
    while solution.dual_factor.any():
        indices = np.flatnonzero(~is_suspect)
        positions = _round_solution(batch, solution, indices, budget - int(is_suspect.sum()))
        is_suspect[indices[positions]] = True
        if is_suspect.sum() > budget:
            break
        solution = solve_weights(batch, ~is_suspect, budget)
    return is_suspect, first.dual_factor


def _add_excess_long_rows(
    batch: WhitenedBatch, prior: BaseReferencePrior, is_suspect: Array, budget: int
) -> Array:
    """Add the remaining long rows to `is_suspect`, if the reference has far fewer and they fit.

    The bound allows for the reference's longest row, so any number of shorter ones meet it if their
    directions differ. Together they still change the components.
    """
    if (remaining_budget := budget - is_suspect.sum()) <= 0:
        return is_suspect
    indices = np.flatnonzero(~is_suspect)
    rows = indices[find_long_rows(batch.squared_norms[indices])]
    if not 0 < len(rows) <= remaining_budget:
        return is_suspect
    squared_norm = batch.squared_norms[rows].min() * batch.capacity
    pvalue = prior.compute_long_row_pvalue(len(rows), squared_norm, len(indices))
    is_excess = pvalue < min(SIGNIFICANCE, prior.spec.alpha / 10)
    return is_suspect | (is_excess & np.isin(np.arange(len(is_suspect)), rows))


def _round_solution(batch: WhitenedBatch, solution: Solution, indices: Array, budget: int) -> Array:
    """Return the positions in `indices` of the rows that lose weight, and the rest of their group.

    A row belongs to the group if its magnitude in the dual is at least half of the group's median.
    """
    magnitudes = np.linalg.norm(batch.project_rows(solution.dual_factor)[indices], axis=1)
    order = np.argsort(-magnitudes)
    magnitudes = magnitudes.clip(max=1)
    required_size = max(1, int(np.sum(solution.weights[indices] < FULL_WEIGHT)))
    size, previous_size = required_size, 0
    while size > previous_size:
        median = np.median(magnitudes[order[:size]])
        size, previous_size = max(size, int(np.sum(magnitudes >= median / 2))), size
    # Only a separate group is too large. Otherwise the excess is the tail of the other rows.
    if size > budget > 0 and not (
        has_gap(magnitudes, order[:size]) and magnitudes[order[budget]] > 2 / 3 * median
    ):
        size = max(budget, required_size)
    return order[:size]


def split_groups(batch: WhitenedBatch, is_suspect: Array) -> list[Array]:
    """Group the suspect rows by direction, the highest energy first. Lone rows form one group."""
    if not len(indices := np.flatnonzero(is_suspect)):
        return []
    # A gross row counts only as much as one at the bound, so that it conceals no other direction.
    values, vectors = batch.compute_eigenpairs(is_suspect / batch.squared_norms.clip(1))
    points = batch.project_rows(vectors[values >= min(0.5, values[0])])[indices]
    norms = np.linalg.norm(points, axis=1)
    directions = points / norms.clip(np.finfo(float).tiny)[:, None]
    labels = np.full(len(indices), -1)
    for seed in np.argsort(-norms):
        if labels[seed] < 0:
            labels[(labels < 0) & (np.abs(directions @ directions[seed]) > MIN_GROUP_COSINE)] = seed
    labels[np.bincount(labels + 1)[labels + 1] == 1] = -1
    groups = [indices[labels == label] for label in np.unique(labels)]
    return sorted(groups, key=lambda rows: -batch.squared_norms[rows].sum())


def _update_spectrum(table: Table, retained: Array, start: TableSpectrum) -> TableSpectrum:
    if np.array_equal(retained, start.retained):
        return start
    return table.compute_spectrum(retained, len(start.values), start)


def _measure_group(table: Table, rows: Array, remainder: TableSpectrum, rank: int) -> OutlierGroup:
    """Return the group `rows`, with the change that it alone makes to `remainder`."""
    retained = remainder.retained.copy()
    retained[rows] = True
    spectrum = _update_spectrum(table, retained, remainder)
    lost_variance = max(0.0, compute_lost_variance(spectrum, remainder, rank, is_centred=True))
    effect = lost_variance / (remainder.values[:rank].sum() or 1)
    return OutlierGroup(rows, compute_fraction(spectrum.vectors[:rank], rows), float(effect))


def _build_diagnosis(
    status: Status,
    groups: tuple[OutlierGroup, ...],
    required_count: int,
    n: int,
    budget: int,
    prior: BaseReferencePrior,
) -> dict[str, Any]:
    """Return the result's `diagnosis` and `suggested_epsilon`."""
    sentences, suggested_epsilon = [], None
    if groups:
        listing = "; ".join(map(describe_group, groups))
        sentences.append(f"These rows vary more than the reference allows: {listing}.")
    if status is Status.INFEASIBLE:
        sentences.append(
            f"The dual proves that at least {required_count:,} rows must go, where the budget is "
            f"{budget:,}."
        )
    if not status.is_certified and groups:
        suggested_epsilon = compute_epsilon(sum(len(group.rows) for group in groups), n)
        sentences.append(
            "Only the groups that fit in the budget are flagged; to flag all, use epsilon = "
            f"{suggested_epsilon:g}."
        )
    elif not status.is_certified:
        sentences.append(
            "The batch as a whole differs from the reference: check that both have the same units "
            "and preprocessing."
        )
    if n < prior.spec.held_out_count / 2:
        sentences.append(
            f"The prior is for batches of {prior.spec.n:,} rows, so it can miss a group among "
            f"{n:,}; estimate one with n = {n}."
        )
    return {"diagnosis": " ".join(sentences), "suggested_epsilon": suggested_epsilon}

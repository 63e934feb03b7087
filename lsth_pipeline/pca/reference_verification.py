"""The verifier of a result under the `reference` source. It runs no SDP solver."""

from collections.abc import Iterator

import numpy as np

from lsth_pipeline.corruption.budget import compute_row_budget
from lsth_pipeline.pca.reference_program import (
    DIRECTIONS_PER_ROUND,
    WeightedScatter,
    count_required_removals,
    whiten_batch,
)
from lsth_pipeline.pca.result import TableComponents
from lsth_pipeline.pca.tables import Table
from lsth_pipeline.pca.verification import recompute_eigenpairs, verify_table_components
from lsth_pipeline.program.result import Status
from lsth_pipeline.program.verification import Verification

TOLERANCE = 2e-3  # relative; it covers the search's eigenvalue, and products in float32


def verify_batch(table: Table, result: TableComponents) -> Verification:
    """Check the components and the prices, and then the bound or the proof of infeasibility."""
    verification = verify_table_components(table, result)
    if not verification.ok:
        return verification
    if failures := tuple(_check_bound_and_dual(table, result)):
        return Verification(failures)
    if result.status == Status.INFEASIBLE:
        budget = compute_row_budget(result.epsilon, table.n)
        claim = f"no removal of {budget} rows brings the table within the reference's bound"
        return Verification((), claim)
    return Verification((), f"the retained rows meet the reference's bound; {verification.claim}")


def _check_bound_and_dual(table: Table, result: TableComponents) -> Iterator[str]:
    (n, p), factor, stored_prices = table.blocks.shape, result.dual_factor, result.row_prices
    if factor is None or factor.shape[1:] != (p,) or not np.isfinite(factor).all():
        yield f"the result is malformed: `dual_factor` must be finite, with {p} columns"
        return
    if stored_prices is None or stored_prices.shape != (n,):
        yield f"the result is malformed: `row_prices` must have shape {(n,)}"
        return
    if result.prior.whitening.axes.shape[1:] != (p,):
        yield f"the result is malformed: its prior must have {p} columns"
        return
    batch = whiten_batch(table, result.prior)
    prices = batch.compute_prices(factor)
    if not np.allclose(stored_prices, prices, rtol=TOLERANCE, atol=TOLERANCE):
        yield "row_prices are not those of the dual matrix"
    if result.status == Status.INFEASIBLE:
        required_count = count_required_removals(prices, factor)
        if required_count <= (budget := compute_row_budget(result.epsilon, n)):
            yield f"the dual proves that {required_count} rows must go, but the budget is {budget}"
        return
    scatter = WeightedScatter(batch, result.retained.astype(float))
    norm = recompute_eigenpairs(scatter, DIRECTIONS_PER_ROUND, 1).values[0]
    if not norm <= 1 + TOLERANCE:
        yield f"the retained rows' whitened covariance is {norm:.4g} times the reference's bound"

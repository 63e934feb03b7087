"""Scattered gross outliers: a few entries anywhere are rewritten.

The budget is the number of entries in a block, k(k + 1)/2, and at most n/2. Only entries above the
prior's bound are ever located: Observation 1.11 of the paper shows that small scattered changes
cannot be undone.
"""

from collections.abc import Iterator
from math import isqrt

import numpy as np
from scipy.sparse import coo_array

from lsth_pipeline.corruption.base import PROOF_MARGIN, CorruptionModel, Proof
from lsth_pipeline.corruption.block import check_violating_rows
from lsth_pipeline.corruption.patches import Patches, Support
from lsth_pipeline.ensembles import Ensemble
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.linalg.scaling import StandardizedOperator
from lsth_pipeline.prior.calibration import BasePrior


def compute_entry_budget(budget: int, n: int) -> int:
    """Return the number of entries on and above the diagonal that a budget of k rows allows."""
    return min(budget * (budget + 1) // 2, n // 2)


def check_outlier_count(matrix: StandardizedOperator, prior: BasePrior, budget: int) -> str | None:
    """Count the entries above their bound; each of them must be rewritten."""
    bound = (1 + PROOF_MARGIN) * prior.ceiling("largest_entry")
    counts = matrix.compute_row_statistic(lambda rows: (np.abs(rows) > bound).sum(axis=1))
    # An entry off the diagonal is counted twice.
    count, max_count = (int(counts.sum()) + 1) // 2, compute_entry_budget(budget, matrix.n)
    if count <= max_count:
        return None
    return f"at least {count} entries exceed their bound, and only {max_count} may be rewritten"


def check_affected_rows(matrix: StandardizedOperator, prior: BasePrior, budget: int) -> str | None:
    """Count the rows that violate a bound; rewriting one entry changes at most two rows."""
    return check_violating_rows(matrix, prior, 2 * compute_entry_budget(budget, matrix.n))


class EntriesModel(CorruptionModel):
    """An entry is rewritten if it, or its transpose, is in the support's list."""

    name = "entries"
    proof_checks = {  # noqa: RUF012
        "too_many_entries": check_outlier_count,
        "too_many_affected_rows": check_affected_rows,
    }

    def build_mask(self, support: Support, rows: Array, columns: Array) -> Array:
        entries = _get_entries(support)
        size = max(indices.max(initial=0) for indices in (rows, columns, entries)) + 1
        upper = coo_array((np.ones(len(entries), bool), tuple(entries.T)), (size, size))
        return (upper + upper.T).tocsr()[rows][:, columns].toarray()

    def count_budget(self, support: Support, n: int) -> int:
        count = len(_get_entries(support))
        return (isqrt(8 * count) + 1) // 2 if count <= n // 2 else n

    def count_parameters(self, support: Support, n: int) -> int:
        return 3 * len(_get_entries(support))

    def describe_support(self, support: Support) -> str:
        return f"{len(_get_entries(support))} scattered entries"

    def sample_patches(
        self,
        ensemble: Ensemble,
        log_odds: Array,
        entries: Array | None,
        budgets: Array,
        rng: np.random.Generator,
    ) -> Patches:
        assert entries is not None
        n, pair_count = len(log_odds), len(budgets)
        entries = entries[: compute_entry_budget(int(budgets.min()), n)]
        rows = np.unique(entries)
        blocks = ensemble.resample_block(n, len(rows), pair_count, rng)
        return Patches(rows, np.ones((2 * pair_count, len(rows)), bool), blocks, entries=entries)

    def generate_proofs(
        self, matrix: StandardizedOperator, prior: BasePrior, budget: int
    ) -> Iterator[Proof]:
        yield from map(Proof, self.proof_checks)


def _get_entries(support: Support) -> Array:
    return np.zeros((0, 2), int) if support.entries is None else support.entries

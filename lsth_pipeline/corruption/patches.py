"""Supports, and the patches that replace the entries on them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from lsth_pipeline.linalg.operators import Array

# A row is flagged if Ẽ[1 − W] > ½. The margin keeps a tie independent of the solver's rounding.
MIN_FLAGGED_WEIGHT = 0.501


class Support(NamedTuple):
    """The location of a corruption. A `CorruptionModel` says which entries it covers.

    Attributes:
        rows: Sorted row indices.
        entries: For the model "entries", the index pairs (i, j) with i ≤ j, of shape (count, 2).
    """

    rows: Array
    entries: Array | None = None


@dataclass(frozen=True)
class Patches:
    """Several repairs of one matrix, in standard units and float32.

    Repair a takes its values from `blocks[a]` and `strips[a]` on its own support, and keeps Y's
    elsewhere.

    Attributes:
        rows: The sorted indices of the rows that any repair rewrites.
        rewritten: The mask of each repair's rows, of shape (repairs, rows).
        blocks: The values on rows × rows, of shape (repairs, rows, rows).
        strips: If the support includes other columns, the values there, of shape
            (repairs, rows, n). The columns in `rows` are ignored.
        entries: The support's index pairs, if the model has any.
        is_masked: Whether the objective takes the ensemble's mean on the flagged block, and not the
            patches' mean. It does in the results that the first release stored.
    """

    rows: Array
    rewritten: Array
    blocks: Array
    strips: Array | None = None
    entries: Array | None = None
    is_masked: bool = False

    def __len__(self) -> int:
        return len(self.rewritten)

    @property
    def supports(self) -> list[Support]:
        return [Support(self.rows[is_rewritten], self.entries) for is_rewritten in self.rewritten]

    def select_flagged_rows(self, weights: Array) -> Array:
        """Return the rows that the repairs rewrite with probability over ½ under `weights`."""
        return self.rows[weights @ self.rewritten > MIN_FLAGGED_WEIGHT]


def sample_row_sets(
    log_odds: Array, budgets: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw one set of rows within each budget, by stratified sampling from `log_odds`.

    Returns:
        The sorted rows that are in any set, and the membership mask of shape (sets, rows).
    """
    set_count = len(budgets)
    appearance_counts = np.round(expit(log_odds) * set_count)
    ranked_rows = np.argsort(-log_odds, kind="stable")[: np.count_nonzero(appearance_counts)]
    strata = rng.permuted(np.tile(np.arange(set_count)[:, None], len(ranked_rows)), axis=0)
    is_member = strata < appearance_counts[ranked_rows]
    is_member &= is_member.cumsum(axis=1) <= budgets[:, None]
    used = np.flatnonzero(is_member.any(axis=0))
    used = used[np.argsort(ranked_rows[used])]
    return ranked_rows[used], is_member[:, used]

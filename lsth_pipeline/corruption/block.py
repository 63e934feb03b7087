"""The paper's model (Definition 3.6): one principal block on at most k rows is rewritten.

Each proof uses only polynomial constraints that a reasonable sample meets, so a matrix within ε of
a reasonable sample has no proof. Checking one takes arithmetic and no solver.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lsth_pipeline.corruption.base import PROOF_MARGIN, WITNESS_RANGE, CorruptionModel, Proof
from lsth_pipeline.corruption.deflation import deflate_block
from lsth_pipeline.corruption.patches import Patches, Support, sample_row_sets
from lsth_pipeline.ensembles import Ensemble
from lsth_pipeline.linalg.lanczos import compute_ritz_pairs, count_edge_steps
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.linalg.scaling import MAX_STANDARD_ENTRY, StandardizedOperator
from lsth_pipeline.prior.calibration import BasePrior

MAX_WITNESS_ROWS = 200  # the rows of highest energy among which `loud_row` looks for its witness
MAX_WITNESS_STEPS = 64  # of Lanczos; only an eigenvalue far outside the bulk gives a proof
WITNESS_VECTOR_COUNTS = (1, 2, 4, 8)


def check_violating_rows(matrix: StandardizedOperator, prior: BasePrior, budget: int) -> str | None:
    """Count the rows that violate an upper bound. X̂ copies a row with W = 1, so they have W = 0."""
    max_row_sum = prior.high[prior.spec.layout["tree_sup"]][1]
    energies, maxima = matrix.measure_rows()
    ratios = [
        maxima / prior.ceiling("largest_entry"),
        energies / prior.ceiling("row_energy"),
        np.abs(matrix.multiply(np.ones((1, matrix.n)))[0]) / max_row_sum,
    ]
    row_count = np.count_nonzero(np.fmax.reduce(ratios) > 1 + PROOF_MARGIN)
    if row_count <= budget:
        return None
    return f"{row_count} rows each violate an upper bound, and only {budget} may be rewritten"


def check_row_energy(
    matrix: StandardizedOperator, prior: BasePrior, budget: int, row: Array
) -> str | None:
    """Bound one row's energy from below: a repair changes at most k of its entries."""
    entries = matrix.get_clipped_rows(np.array([int(row[0])]))[0]
    if sum_without_largest(entries**2, budget) <= (1 + PROOF_MARGIN) * prior.ceiling("row_energy"):
        return None
    return f"a row's energy exceeds its bound even without its {budget} largest entries"


def check_norm(
    matrix: StandardizedOperator, prior: BasePrior, budget: int, vectors: Array
) -> str | None:
    """Bound ‖X̂‖ from below: X̂U equals YU outside k rows, and ‖X̂U‖_F ≤ ‖X̂‖·‖U‖_F."""
    is_in_range = 1 / WITNESS_RANGE < np.abs(vectors).max() < WITNESS_RANGE
    if vectors.shape[1:] != (matrix.n,) or not is_in_range:
        return None
    # A row with a huge entry must be rewritten, so omitting it only weakens the proof.
    is_bounded = matrix.measure_rows()[1] < MAX_STANDARD_ENTRY
    energies = np.square(np.where(is_bounded, matrix.multiply(vectors), 0)).sum(axis=0)
    max_energy = prior.ceiling("norm") ** 2 * np.square(vectors).sum()
    if not sum_without_largest(energies, budget) > (1 + PROOF_MARGIN) * max_energy:
        return None
    return f"the norm exceeds its bound whichever {budget} rows are rewritten"


def sum_without_largest(values: Array, count: int) -> Array:
    """Sum along the last axis, omitting the `count` largest values."""
    kept_count = values.shape[-1] - count
    return np.partition(values, kept_count - 1, axis=-1)[..., :kept_count].sum(axis=-1)


class BlockModel(CorruptionModel):
    """An entry is rewritten if both its row and its column are among k rows."""

    name = "block"
    has_relaxations = True
    has_sparse_proofs = True
    proof_checks = {  # noqa: RUF012
        "too_many_rows": check_violating_rows,
        "loud_row": check_row_energy,
        "stretched_vectors": check_norm,
    }

    def build_mask(self, support: Support, rows: Array, columns: Array) -> Array:
        return np.isin(rows, support.rows)[:, None] & np.isin(columns, support.rows)

    def count_parameters(self, support: Support, n: int) -> int:
        return len(support.rows) * (len(support.rows) + 3) // 2

    def describe_support(self, support: Support) -> str:
        return f"a block of {len(support.rows)} rows"

    def sample_patches(
        self,
        ensemble: Ensemble,
        log_odds: Array,
        entries: Array | None,
        budgets: Array,
        rng: np.random.Generator,
    ) -> Patches:
        rows, rewritten = sample_row_sets(log_odds, budgets, rng)
        blocks = ensemble.resample_block(len(log_odds), len(rows), len(budgets), rng)
        return Patches(rows, rewritten.repeat(2, axis=0), blocks)

    def deflate_patches[P: Patches](
        self, patches: P, residual_rows: Array, ensemble: Ensemble, rng: np.random.Generator
    ) -> P | None:
        """Deflate the block on each distinct set of rows, since a clean row would bias its fit."""
        n = residual_rows.shape[1]
        block = residual_rows[:, patches.rows] * n**0.5
        blocks, is_deflated = patches.blocks.copy(), False
        masks, mask_indices = np.unique(patches.rewritten, axis=0, return_inverse=True)
        for mask_index, mask in enumerate(masks):
            selection = np.ix_(mask_indices == mask_index, mask, mask)
            noise = blocks[selection] * n**0.5
            draws = deflate_block(block[np.ix_(mask, mask)], noise, ensemble, n, rng)
            if draws is not None:
                blocks[selection], is_deflated = draws / n**0.5, True
        return replace(patches, blocks=blocks) if is_deflated else None

    def generate_proofs(
        self, matrix: StandardizedOperator, prior: BasePrior, budget: int
    ) -> Iterator[Proof]:
        yield Proof("too_many_rows")
        rows = np.argsort(-matrix.measure_rows()[0])[:MAX_WITNESS_ROWS, None]
        remaining_energies = [
            sum_without_largest(matrix.get_clipped_rows(row)[0] ** 2, budget) for row in rows
        ]
        yield Proof("loud_row", {"row": rows[np.argmax(remaining_energies)]})
        start = np.random.default_rng(0).standard_normal(matrix.n)
        steps = min(count_edge_steps(matrix.n), MAX_WITNESS_STEPS)
        values, vectors = compute_ritz_pairs(matrix.clip_entries(), start, steps)
        order = np.argsort(-np.abs(values))
        for count in WITNESS_VECTOR_COUNTS:
            yield Proof("stretched_vectors", {"vectors": vectors[order[:count]]})

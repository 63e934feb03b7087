"""Whole rows and columns: any entry in one of k rows, or in the same k columns, is rewritten.

The other n − k rows form a clean principal submatrix, on which both proofs rest.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lsth_pipeline.corruption.base import PROOF_MARGIN, CorruptionModel, Proof
from lsth_pipeline.corruption.patches import Patches, Support, sample_row_sets
from lsth_pipeline.ensembles import Ensemble
from lsth_pipeline.ensembles.variates import sample_quantile_levels
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.linalg.scaling import MAX_STANDARD_ENTRY, StandardizedOperator
from lsth_pipeline.prior.calibration import BasePrior

MAX_EIGENDECOMPOSITION_SIZE = 4000  # of the submatrix in which `interlacing` looks for a witness
MAX_Z_SCORE = 4  # of the mean, and in Tracy–Widom units of the spectrum, of a clean strip


def check_matching(
    matrix: StandardizedOperator, prior: BasePrior, budget: int, pairs: Array
) -> str | None:
    """Check k + 1 entries above their bound, no two in one row: k rows cannot cover them all."""
    pairs = pairs.astype(int)
    endpoints = [index for pair in pairs.tolist() for index in set(pair)]
    if len(pairs) <= budget or len(set(endpoints)) < len(endpoints) or min(endpoints) < 0:
        return None
    entries = matrix.get_clipped_rows(pairs[:, 0])[np.arange(len(pairs)), pairs[:, 1]]
    if np.abs(entries).min() <= (1 + PROOF_MARGIN) * prior.ceiling("largest_entry"):
        return None
    return f"{len(pairs)} entries in different rows exceed their bound; {budget} rows cover fewer"


def check_interlacing(
    matrix: StandardizedOperator, prior: BasePrior, budget: int, rows: Array, vectors: Array
) -> str | None:
    """Check a subspace of dimension k + 1 on which |uᵀYu| > λ‖u‖².

    It contains a vector that vanishes on any k rows, and on that vector X̂ agrees with Y.
    """
    indices = rows.astype(int)
    if len(vectors) <= budget or (np.diff(indices, prepend=-1) <= 0).any():
        return None
    submatrix, basis = matrix.get_submatrix(indices), np.linalg.qr(vectors.T)[0]
    largest_entry = np.abs(submatrix).max()
    if basis.shape[1] <= budget or largest_entry >= MAX_STANDARD_ENTRY:
        return None
    values = np.linalg.eigvalsh(basis.T @ submatrix @ basis)
    margin = PROOF_MARGIN * len(indices) * largest_entry
    if max(values[0], -values[-1]) <= prior.ceiling("norm") + margin:
        return None
    return f"the norm exceeds its bound whichever {budget} rows and columns are rewritten"


class RowsModel(CorruptionModel):
    """An entry is rewritten if its row or its column is among k rows."""

    name = "rows"
    covers_whole_rows = True
    proof_checks = {"matching": check_matching, "interlacing": check_interlacing}  # noqa: RUF012

    def build_mask(self, support: Support, rows: Array, columns: Array) -> Array:
        return np.isin(rows, support.rows)[:, None] | np.isin(columns, support.rows)

    def count_parameters(self, support: Support, n: int) -> int:
        return len(support.rows) * (n + 1)

    def describe_support(self, support: Support) -> str:
        return f"{len(support.rows)} whole rows and columns"

    def sample_patches(
        self,
        ensemble: Ensemble,
        log_odds: Array,
        entries: Array | None,
        budgets: Array,
        rng: np.random.Generator,
    ) -> Patches:
        n, pair_count = len(log_odds), len(budgets)
        rows, rewritten = sample_row_sets(log_odds, budgets, rng)
        blocks = ensemble.resample_block(n, len(rows), pair_count, rng)
        strips = np.empty((pair_count, 2, len(rows), n), np.float32)
        for pair in strips:
            levels = sample_quantile_levels(rng, len(rows) * n).reshape(len(rows), n)
            pair[:] = ensemble.distribution.quantile(np.stack([levels, 1 - levels])) / n**0.5
        return Patches(rows, rewritten.repeat(2, axis=0), blocks, np.concatenate(strips))

    def deflate_patches[P: Patches](
        self, patches: P, residual_rows: Array, ensemble: Ensemble, rng: np.random.Generator
    ) -> P | None:
        """Keep the strip's entries, less a common shift and its outlying singular directions.

        A shift, a batch effect or duplicated rows change few directions of the strip, and leave
        the others clean. The resampled `patches` supply the directions that are removed.
        """
        assert patches.strips is not None
        row_count, n = residual_rows.shape
        columns = np.delete(np.arange(n), patches.rows)
        strip = residual_rows[:, columns] * n**0.5
        memberships = patches.rewritten.mean(axis=0)[:, None]
        shift = (memberships * strip).mean() / np.square(memberships).mean()
        if abs(shift) < MAX_Z_SCORE / np.sqrt(np.square(memberships).sum() * len(columns)):
            shift = 0
        strip -= shift * memberships
        eigenvalues, directions = np.linalg.eigh(strip @ strip.T / len(columns))
        # The Marchenko–Pastur edges of the singular values, with their fluctuations.
        radius = (row_count**0.5 + MAX_Z_SCORE / 2 * row_count ** (-1 / 6)) / len(columns) ** 0.5
        is_clean = np.abs(np.sqrt(eigenvalues.clip(0)) - 1) < radius
        # The clean directions of a rescaled strip are those at one end of its spectrum.
        clean_count = int(is_clean.sum())
        tolerance = MAX_Z_SCORE * np.sqrt(2 / max(1, clean_count) / len(columns))
        tolerance += (row_count - clean_count) / len(columns)
        if 2 * clean_count <= row_count or abs(eigenvalues[is_clean].mean() - 1) > tolerance:
            return None
        projection = directions[:, is_clean] @ directions[:, is_clean].T
        strips = patches.strips.copy()
        strips[:, :, columns] += projection @ (strip / n**0.5 - strips[:, :, columns])
        # A patch that rewrites an uncertain row assumes that it has the whole shift.
        strips[:, :, columns] -= shift * (1 - memberships) / n**0.5
        return replace(patches, strips=strips)

    def generate_proofs(
        self, matrix: StandardizedOperator, prior: BasePrior, budget: int
    ) -> Iterator[Proof]:
        yield Proof("matching", {"pairs": _match_outliers(matrix, prior, budget + 1)})
        rows = np.arange(min(matrix.n, MAX_EIGENDECOMPOSITION_SIZE))
        vectors = np.linalg.eigh(matrix.get_submatrix(rows))[1].T
        for extreme_vectors in vectors[-budget - 1 :], vectors[: budget + 1]:
            yield Proof("interlacing", {"rows": rows, "vectors": extreme_vectors})


def _match_outliers(matrix: StandardizedOperator, prior: BasePrior, count: int) -> Array:
    """Greedily select up to `count` entries above their bound, no two in one row."""
    pairs: list[tuple[int, int]] = []
    is_free = np.ones(matrix.n, bool)
    for row in range(matrix.n):
        if is_free[row] and len(pairs) < count:
            magnitudes = np.abs(matrix.get_clipped_rows(slice(row, row + 1))[0]) * is_free
            if magnitudes[column := int(magnitudes.argmax())] > prior.ceiling("largest_entry"):
                pairs.append((row, column))
                is_free[[row, column]] = False
    return np.array(pairs, int).reshape(-1, 2)

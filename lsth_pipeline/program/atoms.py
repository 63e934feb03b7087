"""Atoms: candidate values of (X̂, W), which meet the constraints (5) by construction."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit

from lsth_pipeline.corruption.patches import Patches, sample_row_sets
from lsth_pipeline.ensembles import Ensemble
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.program.definition import Program

# More antithetic pairs give a lower loss. Above `MAX_SMALL_SIZE` rows, time allows fewer.
MAX_SMALL_SIZE = 4000
MAX_PAIRS_IF_SMALL, MAX_PAIRS_IF_LARGE = 16, 4
MAX_DEFLATED_PAIRS_IF_LARGE = 2  # they differ in only a few directions
# A block that was replaced by clean noise and then shifted passes every test of deflation. That
# has this prior weight, and one resampled pair in `PAIRS_PER_RESAMPLED_PAIR` represents it.
RESAMPLED_WEIGHT = 0.001
PAIRS_PER_RESAMPLED_PAIR = 8


@dataclass(frozen=True)
class Atoms(Patches):
    """Values of (X̂, W): X̂ is Y with one patch applied, and W is 0 on that patch's rows.

    In (5), an atom of fewer than εn rows is padded with rows that it leaves unchanged. The
    attributes below guide the master SDP; a certificate needs neither, and a store omits them.

    Attributes:
        prior_weights: The probability of each atom before the stored statistics; None if uniform.
        has_selected_rows: Whether the rows were chosen from X, so that the atoms span their mean.
        is_scored: Whether the master also scores the atoms by the stored covariance. That would
            count the evidence twice if the atoms were draws from the exact posterior.
    """

    prior_weights: Array | None = None
    has_selected_rows: bool = False
    is_scored: bool = False

    @classmethod
    def build_identity(cls) -> Self:
        """Return the single atom X̂ = Y."""
        return cls(np.zeros(0, int), np.zeros((1, 0), bool), np.zeros((1, 0, 0), np.float32))

    def get_prior_weights(self) -> Array:
        if self.prior_weights is None:
            return np.full(len(self), 1 / len(self))
        return self.prior_weights

    def select_pairs(self, count: int) -> Self:
        """Return the first `count` antithetic pairs of these atoms, which patch only a block."""
        return replace(self, rewritten=self.rewritten[: 2 * count], blocks=self.blocks[: 2 * count])

    def append_atoms(self, other: Self, weight: float) -> Self:
        """Append `other`, which patches the same block, with a total prior weight of `weight`."""
        prior_weights = (1 - weight) * self.get_prior_weights(), weight * other.get_prior_weights()
        return replace(
            self,
            rewritten=np.concatenate([self.rewritten, other.rewritten]),
            blocks=np.concatenate([self.blocks, other.blocks]),
            prior_weights=np.concatenate(prior_weights),
        )


def resample_support(
    program: Program,
    log_odds: Array,
    entries: Array | None,
    ensemble: Ensemble,
    rng: np.random.Generator,
) -> Atoms:
    """Build atoms that redraw the support from `ensemble`, in antithetic pairs.

    Each row joins the fraction of the atoms that matches its `log_odds` of being corrupted.
    """
    n, model = program.n, program.model
    row_count = int((log_odds > 0).sum())
    if entries is None:
        row_count = min(row_count, program.budget)
    pair_count = count_pairs(n, row_count * (n if model.covers_whole_rows else row_count))
    budgets = np.full(pair_count, program.budget)
    patches = model.sample_patches(ensemble, log_odds, entries, budgets, rng)
    return Atoms(**vars(patches)) if len(patches.rows) else Atoms.build_identity()


def deflate_atoms(
    program: Program, atoms: Atoms, signal_rows: Array, ensemble: Ensemble, rng: np.random.Generator
) -> Atoms:
    """Restore the clean part of the observed entries to the resampled `atoms`, if there is one.

    `signal_rows` is the signal's part of the rows `atoms.rows`; the atoms exclude it.
    """
    if not len(atoms.rows):
        return atoms
    residual_rows = program.matrix.get_clipped_rows(atoms.rows) - signal_rows
    deflated = program.model.deflate_patches(atoms, residual_rows, ensemble, rng)
    if deflated is None:
        return atoms
    if atoms.strips is not None:  # more strips would exceed the memory limit of `count_pairs`
        return deflated
    pair_count = max(1, len(atoms) // 2 // PAIRS_PER_RESAMPLED_PAIR)
    if program.n > MAX_SMALL_SIZE:
        deflated = deflated.select_pairs(MAX_DEFLATED_PAIRS_IF_LARGE)
    return deflated.append_atoms(atoms.select_pairs(pair_count), RESAMPLED_WEIGHT)


def subtract_constant_block(
    program: Program, atoms: Atoms, log_odds: Array, shift: float, rng: np.random.Generator
) -> Atoms:
    """Extend `atoms` so that each also subtracts `shift` on rows that it draws by `log_odds`.

    That is a draw from the posterior of X. Where the rows are uncertain, it keeps the clean
    entries that resampling would lose.
    """
    expected_size = round(expit(log_odds).sum())
    pair_count = count_pairs(program.n, (3 * expected_size) ** 2)
    atom_count = len(atoms) if len(atoms.rows) else 2 * pair_count
    remaining_budgets = program.budget - np.broadcast_to(atoms.rewritten.sum(axis=1), atom_count)
    shifted_rows, shifted_mask = sample_row_sets(log_odds, remaining_budgets, rng)

    rows = np.union1d(atoms.rows, shifted_rows)
    resampled, shifted = np.zeros((2, atom_count, len(rows)), bool)
    resampled_indices = np.searchsorted(rows, atoms.rows)
    resampled[:, resampled_indices] = atoms.rewritten
    shifted[:, np.searchsorted(rows, shifted_rows)] = shifted_mask

    blocks = np.zeros((atom_count, len(rows), len(rows)), np.float32)
    blocks[:, resampled_indices[:, None], resampled_indices] = atoms.blocks
    observed_block = program.matrix.get_submatrix(rows)
    observed_block[np.ix_(resampled_indices, resampled_indices)] = 0
    for block, is_resampled, is_shifted in zip(blocks, resampled, shifted, strict=True):
        restored = observed_block - shift * np.outer(is_shifted, is_shifted)
        np.copyto(block, restored, where=~np.outer(is_resampled, is_resampled))
    return replace(atoms, rows=rows, rewritten=resampled | shifted, blocks=blocks)


def count_pairs(n: int, patch_size: int) -> int:
    """Return the number of antithetic pairs whose patches take less memory than the matrix."""
    max_pairs = MAX_PAIRS_IF_SMALL if n <= MAX_SMALL_SIZE else MAX_PAIRS_IF_LARGE
    return int(np.clip(max(n, MAX_SMALL_SIZE) ** 2 // (4 * patch_size + 1), 1, max_pairs))

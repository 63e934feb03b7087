"""The atoms' matrices X̂ as one operator, which shares each product with the rest of Y."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from lsth_pipeline.linalg.norms import (
    LanczosTest,
    Spectra,
    bound_norms_by_cholesky,
    bound_norms_by_lanczos,
)
from lsth_pipeline.linalg.operators import Array, NormStatistics, Patched
from lsth_pipeline.linalg.scaling import MAX_STANDARD_ENTRY, StandardizedOperator
from lsth_pipeline.program.atoms import Atoms
from lsth_pipeline.program.definition import Program

# Up to this n, a full eigendecomposition adds little to the time of a solve.
MAX_EXACT_SPECTRUM_SIZE = 500
LANCZOS_FAILURE_PROBABILITY = 1e-4  # in a solve
# Cholesky decides a dense matrix that is undecided after its steps. A sparse one is then rejected.
MAX_DENSE_LANCZOS_STEPS, MAX_SPARSE_LANCZOS_STEPS = 90, 1000
# The Cholesky factor of a sparse matrix is dense, so the verifier repeats the randomised test. Its
# seed is new, because the author of a result knows Y's hash before choosing the atoms.
SPARSE_VERIFICATION_TEST = LanczosTest(1e-12, 4 * MAX_SPARSE_LANCZOS_STEPS, seed=None)


@dataclass(frozen=True)
class RepairOperator(Patched):
    """One matrix X̂ for each atom, in float64.

    Attributes:
        base: Y in standard units, with the atoms' rows masked.
        original: Y in standard units.
        base_energies: The row energies of `base`.
        base_largest_entry: The largest absolute entry of `base`.
        norm_bound: The prior's bound on ‖X̂‖.
        prove_norm: Whether to prove that bound by Cholesky factorisation.
        lanczos_test: The randomised test that checks it otherwise.
    """

    base: StandardizedOperator
    original: StandardizedOperator
    base_energies: Array
    base_largest_entry: float
    norm_bound: float
    prove_norm: bool
    lanczos_test: LanczosTest

    @classmethod
    def from_atoms(cls, program: Program, atoms: Atoms, prove_norm: bool) -> Self:
        """Build the operator. An atom that keeps a huge entry has it clipped, to stay finite."""
        matrix, rows = program.matrix, atoms.rows
        blocks, strips = program.model.apply_patches(matrix, atoms)
        base = matrix.mask_block(rows) if strips is None else matrix.mask_whole_rows(rows)
        energies, maxima = base.measure_rows()
        if maxima.max() > 2 * MAX_STANDARD_ENTRY:
            base = base.clip_entries()
            energies, maxima = base.measure_rows()
        return cls(
            base=base,
            rows=rows,
            blocks=blocks,
            strips=strips,
            original=matrix,
            base_energies=energies,
            base_largest_entry=maxima.max(),
            norm_bound=program.prior.ceiling("norm"),
            prove_norm=prove_norm and not matrix.is_sparse,
            lanczos_test=_select_lanczos_test(program, prove_norm),
        )

    @cached_property
    def row_energies(self) -> Array:
        """Σ_j X̂_ij², of shape (atoms, n)."""
        energies = np.tile(self.base_energies, (self.count, 1))
        energies[:, self.rows] += np.vecdot(self.blocks, self.blocks)
        if self.strips is not None:
            energies += np.vecdot(self.strips.mT, self.strips.mT)
            energies[:, self.rows] += np.vecdot(self.strips, self.strips)
        return energies

    @property
    def traces(self) -> Array:
        """The trace of each X̂."""
        scaling = self.base.scaling
        diagonal = np.delete(self.base.observed.diagonal(), self.rows)
        base_trace = (diagonal - scaling.diagonal).sum() / scaling.scale
        return base_trace + self.blocks.trace(axis1=1, axis2=2)

    @cached_property
    def spectra(self) -> Spectra:
        """The Lanczos matrices of each atom and, last, of Y, which shares the same products."""
        original_block = self.original.get_submatrix(self.rows)
        blocks = np.concatenate([self.blocks, original_block[None]], dtype=np.float32)
        strips = None
        if self.strips is not None:
            original_strip = self.original.get_clipped_rows(self.rows)
            original_strip[:, self.rows] = 0
            strips = np.concatenate([self.strips, original_strip[None]], dtype=np.float32)
        operator = Patched(self.base.build_fast_operator(), self.rows, blocks, strips)
        return bound_norms_by_lanczos(operator, self.norm_bound, self.lanczos_test)

    def compute_eigenvalues(self, atom_index: int) -> Array:
        """Return the ascending eigenvalues of Y and of one atom, with shape (2, n)."""
        repair = self.base.get_clipped_rows()
        repair[np.ix_(self.rows, self.rows)] += self.blocks[atom_index]
        if self.strips is not None:
            repair[self.rows] += self.strips[atom_index]
            repair[:, self.rows] += self.strips[atom_index].T
        return np.linalg.eigvalsh([self.original.get_clipped_rows(), repair])

    def measure_norm_statistics(self) -> NormStatistics:
        """Measure each X̂. A norm is within its bound only if an upper bound confirmed that."""
        norms, is_below = self.spectra.norms[:-1], self.spectra.is_below[:-1]
        may_be_below = norms <= self.norm_bound
        is_unproved = may_be_below if self.prove_norm else may_be_below & ~is_below
        if is_unproved.any() and not self.base.is_sparse:
            is_below = bound_norms_by_cholesky(self.base, self.blocks, self.norm_bound, self.strips)
        largest_entries = np.abs(self.blocks).max(axis=(1, 2), initial=self.base_largest_entry)
        if self.strips is not None:
            largest_entries = largest_entries.clip(np.abs(self.strips).max(axis=(1, 2), initial=0))
        return NormStatistics(
            np.where(
                is_below, norms.clip(max=self.norm_bound), norms.clip(1.0001 * self.norm_bound)
            ),
            self.row_energies.max(axis=1),
            largest_entries,
        )


def _select_lanczos_test(program: Program, prove_norm: bool) -> LanczosTest:
    """Return the test of the norms. A solve seeds it by Y's hash, which Y cannot anticipate."""
    is_sparse = program.matrix.is_sparse
    if is_sparse and prove_norm:
        return SPARSE_VERIFICATION_TEST
    max_steps = MAX_SPARSE_LANCZOS_STEPS if is_sparse else MAX_DENSE_LANCZOS_STEPS
    return LanczosTest(LANCZOS_FAILURE_PROBABILITY, max_steps, int(program.matrix_id, 16))

"""The interface of a corruption model, and the form of its infeasibility proofs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from lsth_pipeline.corruption.patches import Patches, Support
from lsth_pipeline.ensembles import Ensemble
from lsth_pipeline.linalg.instance import Instance
from lsth_pipeline.linalg.operators import Array, Matrix
from lsth_pipeline.linalg.scaling import Scaling, StandardizedOperator
from lsth_pipeline.linalg.sparse import extract_submatrix, replace_rows, standardize_matrix
from lsth_pipeline.prior.calibration import BasePrior

# The relative margin by which a proof's inequality must hold; far above rounding error.
PROOF_MARGIN = 1e-7
# The largest magnitude of a witness, and the inverse of the smallest: its squares stay finite.
WITNESS_RANGE = 1e50

# Called as check(matrix, prior, budget, **witness). Returns the claim proved, or None.
type ProofCheck = Callable[..., str | None]


@dataclass(frozen=True)
class Proof:
    """A proof that no repair within the budget meets the prior's bounds.

    Attributes:
        kind: The stored name of the check that validates it.
        witness: The arrays that the check takes as keyword arguments.
    """

    kind: str
    witness: dict[str, Array] = field(default_factory=dict)


class CorruptionModel(ABC):
    """A set of supports that a corruption may have, with their repairs and proofs.

    Every budget is expressed as a number k = ⌊εn⌋ of rows.

    Attributes:
        name: The key in `CORRUPTION_MODELS`, which results store.
        proof_checks: The check for each kind of proof that is valid under this model.
        covers_whole_rows: Whether a support extends beyond the principal block on its rows.
        has_relaxations: Whether the conic and Lasserre relaxations describe this model.
        has_sparse_proofs: Whether its proofs take time linear in a sparse matrix's entries.
    """

    name: str
    proof_checks: Mapping[str, ProofCheck]
    covers_whole_rows = False
    has_relaxations = False
    has_sparse_proofs = False

    @abstractmethod
    def build_mask(self, support: Support, rows: Array, columns: Array) -> Array:
        """Return which entries of the submatrix `rows` × `columns` are in `support`."""

    @abstractmethod
    def count_parameters(self, support: Support, n: int) -> int:
        """Return the number of indices and values that describe a corruption on `support`."""

    @abstractmethod
    def describe_support(self, support: Support) -> str:
        """Return the size of `support` in words."""

    @abstractmethod
    def generate_proofs(
        self, matrix: StandardizedOperator, prior: BasePrior, budget: int
    ) -> Iterator[Proof]:
        """Yield candidate proofs, cheapest first. None has been checked."""

    @abstractmethod
    def sample_patches(
        self,
        ensemble: Ensemble,
        log_odds: Array,
        entries: Array | None,
        budgets: Array,
        rng: np.random.Generator,
    ) -> Patches:
        """Draw one antithetic pair of patches from `ensemble` within each of `budgets`.

        Args:
            ensemble: The distribution of the new entries.
            log_odds: That each row is corrupted.
            entries: The located entries, if the model has any.
            budgets: One for each pair.
            rng: The source of the supports and the entries.
        """

    def deflate_patches[P: Patches](
        self, patches: P, residual_rows: Array, ensemble: Ensemble, rng: np.random.Generator
    ) -> P | None:
        """Return `patches` with the clean part of the observed entries restored, if there is one.

        Args:
            patches: Resampled noise.
            residual_rows: Y's rows `patches.rows` in standard units, less any signal.
            ensemble: The distribution of the clean entries.
            rng: The source of any further randomness.
        """
        return None

    def count_budget(self, support: Support, n: int) -> int:
        """Return the smallest budget that allows `support`."""
        return len(support.rows)

    def count_used_budget(self, patches: Patches, n: int) -> int:
        """Return the smallest budget that allows every one of `patches`."""
        return max(self.count_budget(support, n) for support in patches.supports)

    def apply_patches(
        self, matrix: StandardizedOperator, patches: Patches
    ) -> tuple[Array, Array | None]:
        """Return each repair's block and strip: its patch on its support, and Y elsewhere."""
        rows = patches.rows
        masks = [self.build_mask(support, rows, rows) for support in patches.supports]
        blocks = np.where(masks, patches.blocks, matrix.get_submatrix(rows))
        if patches.strips is None:
            return blocks, None
        is_rewritten = patches.rewritten[:, :, None]
        strips = np.where(is_rewritten, patches.strips, matrix.get_clipped_rows(rows))
        strips[:, :, rows] = 0
        return blocks, strips

    def build_instance(
        self, observed: Matrix, scaling: Scaling, patches: Patches, weights: Array
    ) -> Instance:
        """Return Y with the flagged support replaced by the mean of `patches` under `weights`."""
        rows = patches.select_flagged_rows(weights)
        if patches.is_masked:
            return Instance(observed, scaling, rows)
        indices = np.searchsorted(patches.rows, rows)
        blocks, strips = self.apply_patches(standardize_matrix(observed, scaling), patches)
        block = np.tensordot(weights, blocks, 1)[np.ix_(indices, indices)]
        if strips is not None:
            strip = np.tensordot(weights, strips, 1)[indices]
            strip[:, patches.rows] = np.tensordot(weights, blocks[:, indices], 1)
            observed = replace_rows(observed, rows, scaling.restore_units(strip))
        block = scaling.restore_units(block)
        block[np.diag_indices(len(rows))] += scaling.diagonal - scaling.centre
        is_changed = self.build_mask(Support(rows, patches.entries), rows, rows)
        block = np.where(is_changed, block, extract_submatrix(observed, rows))
        return Instance(observed, scaling, rows, block)


def check_witness(
    check: ProofCheck, proof: Proof, matrix: StandardizedOperator, prior: BasePrior, budget: int
) -> str | None:
    """Return the claim that `proof` establishes, or None if it is invalid or malformed."""
    try:
        witness = {name: np.asarray(values, float) for name, values in proof.witness.items()}
        if not all(np.isfinite(values).all() for values in witness.values()):
            return None
        return check(matrix, prior, budget, **witness)
    except KeyError, TypeError, ValueError, IndexError, np.linalg.LinAlgError:
        return None

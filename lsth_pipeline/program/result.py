"""The output of a solve, with everything that is needed to verify it."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np

from lsth_pipeline.corruption.base import Proof
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.linalg.scaling import Scaling
from lsth_pipeline.prior.calibration import BasePrior
from lsth_pipeline.program.atoms import Atoms
from lsth_pipeline.program.point import Constraint, ScoredSolution
from lsth_pipeline.program.repairs import LANCZOS_FAILURE_PROBABILITY


class Status(StrEnum):
    """What a result claims. The values are stored."""

    CONSISTENT = "consistent"  # Y itself is feasible, and there is no evidence of corruption
    REPAIRED = "repaired"  # a checked feasible point within the budget
    UNCERTIFIED = "uncertified"  # no feasible point was found
    INFEASIBLE = "infeasible"  # a checked proof that there is none

    @property
    def is_certified(self) -> bool:
        return self in (Status.CONSISTENT, Status.REPAIRED)

    @property
    def exit_code(self) -> int:
        return {Status.UNCERTIFIED: 3, Status.INFEASIBLE: 4}.get(self, 0)

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True, eq=False, repr=False)
class BaseResult:
    """The data of a result. `lsth_pipeline.Result` adds saving and display, and documents them."""

    # The estimate.
    status: Status
    v: Array
    rounded: Array
    solution: Array
    objective: float
    corrupted: Array
    expected_loss: float
    diagnosis: str
    suggested_epsilon: float | None

    # The inputs.
    prior: BasePrior
    prior_id: str
    matrix_id: str
    scaling: Scaling
    epsilon: float
    basis: str
    seed: int

    # The certificate: a feasible point, or a proof that there is none.
    atoms: Atoms
    moments: Array
    proof: Proof | None

    # What ran, and what it measured.
    solver: str
    backend: str | None  # of the master SDP; None if it found no feasible point
    norm_check: str  # "cholesky" is a proof; "lanczos" has `norm_failure_probability`
    constraints: tuple[Constraint, ...]
    tree_share: float  # the fraction of ‖v‖² that the stored lumber explains under the prior
    row_log_odds: Array  # that each row is corrupted, from the likelihood search
    lanczos: Array  # (Y, the atom of highest weight) × (diagonal, off-diagonal) × steps

    source: str | None = None  # the input's path or URL
    settings_id: str | None = None  # a hash of the settings, if a flow computed the result
    corruption: str = "block"  # the corruption model that the status refers to
    labels: tuple[str, ...] | None = None  # the input's row labels; None if they count from 0
    interpretation: str | None = None  # how the input was read
    read_options: dict[str, Any] = field(default_factory=dict)  # those that were specified
    # The solution on Y itself, if rows were flagged that may be no corruption at all.
    unrepaired: ScoredSolution | None = None
    # The eigenvalues of the two matrices of `lanczos`, with shape (2, n); None for a large n.
    spectra: Array | None = None
    # The components after `v`, as unit columns; None if the problem has one component.
    trailing_vectors: Array | None = None

    @property
    def vectors(self) -> Array:
        """The estimate of each component, with shape (n, n_components). Column 0 is `v`."""
        if self.trailing_vectors is None:
            return self.v[:, None]
        return np.column_stack([self.v, self.trailing_vectors])

    @property
    def norm_failure_probability(self) -> float:
        """The probability that `norm_check` accepts a repair whose norm exceeds its bound."""
        return LANCZOS_FAILURE_PROBABILITY if self.norm_check == "lanczos" else 0.0

    @property
    def weights(self) -> Array:
        """The weight of each atom."""
        return self.moments[:, 0, 0]

    @property
    def violated(self) -> tuple[Constraint, ...]:
        """The `constraints` that do not hold."""
        return tuple(constraint for constraint in self.constraints if not constraint.holds)

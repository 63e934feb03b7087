"""A point of the program: its constraint values, and its rounding (Algorithm 4.7)."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from lsth_pipeline.amp.iteration import run_components
from lsth_pipeline.linalg.instance import Instance
from lsth_pipeline.linalg.operators import Array, normalize_vectors
from lsth_pipeline.linalg.scaling import MAX_STANDARD_ENTRY
from lsth_pipeline.prior.layout import ConstraintKind
from lsth_pipeline.program.evaluation import MAX_OUTPUT_DISTANCE, Evaluation, LinearForms

FEASIBILITY_TOLERANCE = 1e-9


class Constraint(NamedTuple):
    """The statistic of a family that is nearest to its bound, or farthest beyond it.

    Attributes:
        usage: The deviation from the centre divided by the slack; above 1, the bound is violated.
    """

    family: str
    statistic: str
    value: float
    low: float | None
    high: float
    usage: float

    @property
    def holds(self) -> bool:
        return self.usage <= 1 + FEASIBILITY_TOLERANCE

    def __str__(self) -> str:
        bound = (
            f"at most {self.high:.4g}" if self.low is None else f"{self.low:.4g} to {self.high:.4g}"
        )
        return f"{self.family}: {self.statistic} is {self.value:.4g}, allowed {bound}"


class ScoredSolution(NamedTuple):
    """A point of the problem's set, with its objective value."""

    solution: Array
    objective: float


@dataclass(frozen=True)
class Point:
    """A distribution over atoms and vectors v.

    Attributes:
        evaluation: The atoms and their statistics.
        moments: The matrices M_a of `lsth_pipeline.program.evaluation`.
        backend: The SDP solver that found the point; None if no SDP was solved for it.
    """

    evaluation: Evaluation
    moments: Array
    backend: str | None = None

    @classmethod
    def from_prior_weights(cls, evaluation: Evaluation) -> Self:
        """Keep the prior weights, with v at AMP's output: the estimate if the master fails."""
        return cls(
            evaluation, evaluation.atoms.get_prior_weights()[:, None, None] * np.ones((2, 2))
        )

    @property
    def is_certified(self) -> bool:
        """Whether the master SDP returned this point, and it passed every check."""
        return self.backend is not None

    @property
    def weights(self) -> Array:
        return self.moments[:, 0, 0]

    @property
    def forms(self) -> LinearForms:
        has_one_feature = self.moments.shape[1] == 2
        return self.evaluation.output_forms if has_one_feature else self.evaluation.tree_forms

    @property
    def noise(self) -> Array:
        """Each atom's part of ‖v‖²/n outside the span of its features."""
        return np.einsum("aij,aij->a", self.forms.noise, self.moments)

    @property
    def distance(self) -> float:
        """Ẽ‖v − AMP's output‖²/n."""
        return float(np.vdot(self.forms.distance, self.moments))

    @property
    def used_budget(self) -> int:
        """The smallest budget that allows every atom."""
        program = self.evaluation.program
        return program.model.count_used_budget(self.evaluation.atoms, program.n)

    @property
    def is_distribution(self) -> bool:
        """Whether Ẽ1 = 1, every M_a ⪰ 0, and ‖v‖² = n is attainable."""
        norms = np.sqrt(np.abs(np.einsum("aii->ai", self.forms.noise)))
        scaled = self.moments * norms[:, :, None] * norms[:, None, :]
        return bool(
            abs(self.weights.sum() - 1) <= FEASIBILITY_TOLERANCE
            and np.allclose(scaled, scaled.mT, rtol=0, atol=FEASIBILITY_TOLERANCE)
            and np.linalg.eigvalsh(scaled).min() >= -FEASIBILITY_TOLERANCE
            and self.noise.min() >= -FEASIBILITY_TOLERANCE
        )

    @property
    def is_feasible(self) -> bool:
        return self.is_distribution and all(constraint.holds for constraint in self.constraints)

    @cached_property
    def constraints(self) -> tuple[Constraint, ...]:
        """The tightest constraint of each family, and the bound on the distance from AMP."""
        program = self.evaluation.program
        prior, layout = program.prior, program.prior.spec.layout
        values = self.compute_statistics()
        table = np.column_stack([values, prior.low, prior.high, prior.usage(values)])
        constraints = []
        for family in layout.families.values():
            if not program.is_constrained[family.span.start]:
                continue
            index = int(table[family.span, -1].argmax())
            value, low, high, usage = table[family.span][index].tolist()
            lower_bound = low if family.constraint_kind is ConstraintKind.MEAN else None
            label = layout.format_label(family.name, index)
            constraints.append(Constraint(family.name, label, value, lower_bound, high, usage))
        distance = max(self.distance, 0.0)
        usage = distance / MAX_OUTPUT_DISTANCE
        # The family's name is a stored key.
        label = "|v - AMP output|^2"
        return *constraints, Constraint("guide", label, distance, None, MAX_OUTPUT_DISTANCE, usage)

    def compute_statistics(self) -> Array:
        """Return each statistic's pseudo-expectation, or its maximum if it has an upper bound."""
        evaluation = self.evaluation
        has_weight = self.weights != 0
        with np.errstate(over="ignore", invalid="ignore"):
            values = self.weights[has_weight] @ evaluation.statistics[has_weight]
            values[evaluation.depends_on_v] = np.einsum(
                "asij,aij->s", self.forms.statistics, self.moments
            )
        is_upper_bound = evaluation.program.prior.spec.layout.is_upper_bound
        values[is_upper_bound] = evaluation.statistics[has_weight][:, is_upper_bound].max(axis=0)
        return values

    @cached_property
    def top_eigenpair(self) -> tuple[float, Array]:
        """The top eigenpair of Ẽ[vvᵀ]/n, signed to agree with Ẽ[v] (Algorithm 4.7).

        That matrix is RᵀR plus a multiple of I for a factor R of few rows, and is never formed.
        """
        features = self.forms.features
        n = features.shape[2]
        values, vectors = np.linalg.eigh(self.moments[:, 1:, 1:])
        factor = ((vectors * np.sqrt(values.clip(0))[:, None]).mT @ features).reshape(-1, n)
        eigenvalues, coefficients = np.linalg.eigh(factor @ factor.T / n)
        v = normalize_vectors(coefficients[:, -1] @ factor if eigenvalues[-1] > 0 else np.ones(n))
        mean = np.einsum("ai,ain->n", self.moments[:, 0, 1:], features)
        return float(eigenvalues[-1] + self.noise.sum() / n), v if v @ mean >= 0 else -v

    @property
    def v(self) -> Array:
        """The estimate of AMP's output on the clean matrix, as a unit vector."""
        return self.top_eigenpair[1]

    @property
    def trailing_vectors(self) -> Array | None:
        """The estimates of AMP's components after the first, as unit columns, if it has any.

        Each is the top eigenvector of Σ_a p_a·u_a u_aᵀ, for that component's output u_a on atom a.
        """
        program = self.evaluation.program
        if program.problem.n_components == 1:
            return None
        spec, weights = program.prior.spec, self.weights.clip(0)
        outputs = (
            run_components(
                self.evaluation.repairs, program.problem, spec.steps, spec.sqrt_aspect_ratio
            )
            .output[:, 1:]
            .swapaxes(0, 1)
        )
        vectors = np.linalg.svd(weights[:, None] ** 0.5 * outputs, full_matrices=False).Vh[:, 0]
        return vectors.T * np.copysign(1, np.vecdot(vectors, outputs[:, weights.argmax()]))

    @property
    def expected_loss(self) -> float:
        """1 − λ₁: the mean of 1 − cos² between `v` and a vector drawn from this point."""
        return float(np.clip(1 - self.top_eigenpair[0], 0, 1))

    @property
    def flagged_rows(self) -> Array:
        return self.evaluation.atoms.select_flagged_rows(self.weights)

    def build_instance(self, *, repaired: bool = True) -> Instance:
        """Return the matrix of the objective: Y, with its support repaired if `repaired`."""
        program, atoms = self.evaluation.program, self.evaluation.atoms
        observed, scaling = program.observed, program.scaling
        if self.evaluation.repairs.base_largest_entry > MAX_STANDARD_ENTRY / 2:
            observed = program.matrix.clip_entries().observed
        if repaired and len(atoms.rows):
            return program.model.build_instance(observed, scaling, atoms, self.weights)
        return Instance(observed, scaling)

    def polish_solution(self, instance: Instance, seed: int) -> ScoredSolution:
        """Polish the rounding of `v` and of each atom's output, and return the best solution.

        A deep AMP run is chaotic, and then an atom's own output beats the mean of all.
        """
        problem = self.evaluation.program.problem
        candidates = problem.round(np.vstack([self.v, self.evaluation.measurement.v]))
        solution = problem.polish(instance, candidates, seed)
        return ScoredSolution(solution, float(problem.objective(instance, solution[None])[0]))

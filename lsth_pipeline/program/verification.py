"""The verifier. It recomputes everything from Y, the atoms and the moments, and runs no solver."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lsth_pipeline.amp import Problem
from lsth_pipeline.corruption import CORRUPTION_MODELS
from lsth_pipeline.corruption.budget import compute_row_budget
from lsth_pipeline.linalg.operators import Array, Matrix
from lsth_pipeline.linalg.scaling import Scaling
from lsth_pipeline.program.bases import BASES
from lsth_pipeline.program.definition import Program, compute_matrix_id
from lsth_pipeline.program.evaluation import MAX_FEATURE_DEGREE, evaluate_atoms
from lsth_pipeline.program.point import Constraint, Point
from lsth_pipeline.program.proofs import check_proof
from lsth_pipeline.program.report_checks import check_reported_fields
from lsth_pipeline.program.result import BaseResult, Status
from lsth_pipeline.trees.rooted import enumerate_trees

# The relative difference allowed between a stored value and its recomputation on another machine.
RECOMPUTATION_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Verification:
    """The outcome of `verify`. It is true if there are no failures.

    Attributes:
        failures: One message for each check that failed.
        claim: What was shown, if nothing failed.
        constraints: The recomputed constraints.
        prior_id: The id of the prior whose bounds the result holds.
        bounds_checked: Whether those bounds were matched to a prior that the caller passed.
    """

    failures: tuple[str, ...]
    claim: str = ""
    constraints: tuple[Constraint, ...] = ()
    prior_id: str | None = None
    bounds_checked: bool = False

    @property
    def ok(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.ok


def verify_result(observed: Matrix, result: BaseResult, problem: Problem) -> Verification:
    """Check the certificate and the outputs of `result` against the matrix `observed`."""
    for check in (_check_ids(observed, result), _check_format(result), _check_atoms(result)):
        if failures := list(check):
            return Verification(tuple(failures))

    budget = compute_row_budget(result.epsilon, observed.shape[0])
    basis, model = BASES[result.basis], CORRUPTION_MODELS[result.corruption]
    program = Program(observed, result.scaling, result.prior, problem, basis, model, budget)
    point = Point(evaluate_atoms(program, result.atoms, prove_norm=True), result.moments)
    failures = [*_check_outputs(point, result), *check_reported_fields(point, result)]
    if result.status == Status.INFEASIBLE:
        claim = result.proof and check_proof(program, result.proof)
        if not claim:
            failures.append("the proof of infeasibility does not hold")
    else:
        largest = max(result.atoms.supports, key=lambda support: len(support.rows))
        claim = f"a feasible point that rewrites at most {model.describe_support(largest)}"
        claim = claim if point.used_budget else "a feasible point that rewrites nothing"
        failures += _check_constraints(point, result)
    if result.scaling != Scaling():
        centre, scale = result.scaling.centre, result.scaling.scale
        claim = f"{claim}, for Y with centre {centre:.6g} and scale {scale:.6g}"
    if program.matrix.is_sparse and result.status != Status.INFEASIBLE:
        probability = point.evaluation.repairs.lanczos_test.failure_probability
        claim = (
            f"{claim}; its norm was bounded by Lanczos from a random start, with a failure "
            f"probability of at most {probability:g}"
        )
    return Verification(tuple(failures), "" if failures else str(claim), point.constraints)


def _check_ids(observed: Matrix, result: BaseResult) -> Iterator[str]:
    if observed.shape[0] != result.prior.spec.n or compute_matrix_id(observed) != result.matrix_id:
        yield "the result belongs to another matrix"
    if result.prior.id != result.prior_id:
        yield "the bounds are not those of the prior that the result names"


def _check_format(result: BaseResult) -> Iterator[str]:
    """Check the types, shapes and ranges that the other checks rely on."""
    for defect in _find_format_defects(result):
        yield f"the result is malformed: {defect}"


def _find_format_defects(result: BaseResult) -> Iterator[str]:
    spec, atoms = result.prior.spec, result.atoms
    atom_count, row_count = len(atoms), len(atoms.rows)
    if result.status not in list(Status):
        yield f"`status` is {result.status!r}; expected one of {', '.join(Status)}"
    if result.basis not in BASES:
        yield f"`basis` is {result.basis!r}; expected one of {', '.join(BASES)}"
    if result.corruption not in CORRUPTION_MODELS:
        yield f"`corruption` is {result.corruption!r}; expected {', '.join(CORRUPTION_MODELS)}"
    if not 0 <= result.epsilon < 0.5:
        yield f"`epsilon` is {result.epsilon}; expected a number in [0, 0.5)"
    if not result.scaling.scale > 0:
        yield f"`scaling.scale` is {result.scaling.scale}; expected a positive number"
    if (atoms.rewritten.dtype.kind, atoms.rows.dtype.kind) != ("b", "i"):
        yield "`atoms.rewritten` must hold booleans, and `atoms.rows` integers"
    elif not (np.diff(atoms.rows, prepend=-1, append=spec.n) > 0).all():
        yield f"`atoms.rows` must be strictly increasing, from 0 to {spec.n - 1}"

    moment_sizes = 2, 2 + len(enumerate_trees(min(spec.degree, MAX_FEATURE_DEGREE)))
    arrays: dict[str, tuple[Array, list[tuple[int, ...]]]] = {
        "atoms.rewritten": (atoms.rewritten, [(atom_count, row_count)]),
        "atoms.blocks": (atoms.blocks, [(atom_count, row_count, row_count)]),
        "moments": (result.moments, [(atom_count, size, size) for size in moment_sizes]),
        "v": (result.v, [(spec.n,)]),
        "rounded": (result.rounded, [(spec.n,)]),
        "solution": (result.solution, [(spec.n,)]),
    }
    if atoms.strips is not None:
        arrays["atoms.strips"] = atoms.strips, [(atom_count, row_count, spec.n)]
    if atoms.entries is not None:
        arrays["atoms.entries"] = atoms.entries, [(len(atoms.entries), 2)]
        if atoms.entries.dtype.kind != "i" or not np.isin(atoms.entries, atoms.rows).all():
            yield "`atoms.entries` must hold indices from `atoms.rows`"
    if result.unrepaired is not None:
        arrays["unrepaired.solution"] = result.unrepaired.solution, [(spec.n,)]
    for name, (array, shapes) in arrays.items():
        if np.shape(array) not in shapes:
            expected = " or ".join(map(str, shapes))
            yield f"`{name}` has shape {np.shape(array)}; expected {expected}"
        elif not np.isfinite(array).all():
            yield f"`{name}` holds NaN or an infinity"
        elif name == "moments" and not result.weights.any():
            yield "every atom has weight 0"


def _check_atoms(result: BaseResult) -> Iterator[str]:
    """Check the constraints (5), and that the status matches the atoms."""
    atoms, model, n = result.atoms, CORRUPTION_MODELS[result.corruption], result.prior.spec.n
    used_budget = model.count_used_budget(atoms, n)
    if atoms.strips is not None and not model.covers_whole_rows:
        yield f"an atom rewrites whole rows, which the model {model.name!r} does not allow"
    if not np.array_equal(atoms.blocks, atoms.blocks.mT):
        yield "an atom is not symmetric"
    if used_budget > (budget := compute_row_budget(result.epsilon, n)):
        yield f"an atom rewrites more than εn rows: {used_budget}, where the budget is {budget}"
    status = Status(result.status)
    if status.is_certified and (status is Status.CONSISTENT) != (used_budget == 0):
        yield f"the status is {status}, but {used_budget} rows are rewritten"


def _check_constraints(point: Point, result: BaseResult) -> Iterator[str]:
    yield from (str(constraint) for constraint in point.constraints if not constraint.holds)
    if result.status == Status.UNCERTIFIED:
        yield "the result is uncertified: it holds no certificate"


def _check_outputs(point: Point, result: BaseResult) -> Iterator[str]:
    problem = point.evaluation.program.problem
    if not point.is_distribution:
        yield "the weights and moments are not those of a distribution"
    if not np.array_equal(result.corrupted, point.flagged_rows):
        yield "corrupted is not the set of rows that the atoms rewrite"
    objective = problem.objective(point.build_instance(), result.solution[None])[0]
    comparisons: list[tuple[Any, Any, str]] = [
        (result.v, point.v, "v is not the top eigenvector of Ẽ[vvᵀ]"),
        (result.rounded, problem.round(result.v[None])[0], "rounded is not the rounding of v"),
        (result.solution, problem.round(result.solution[None])[0], "solution is outside the set"),
        (result.expected_loss, point.expected_loss, "expected_loss is not 1 − λ₁ of Ẽ[vvᵀ]"),
        (result.objective, objective, "objective is not the value of solution"),
    ]
    if result.unrepaired is not None:
        solution = result.unrepaired.solution[None]
        objective = problem.objective(point.build_instance(repaired=False), solution)[0]
        comparisons += [
            (solution, problem.round(solution), "the unrepaired solution is outside the set"),
            (result.unrepaired.objective, objective, "the unrepaired solution has another value"),
        ]
    stored_vectors, vectors = result.trailing_vectors, point.trailing_vectors
    failure = "vectors are not AMP's components on the atoms"
    if getattr(stored_vectors, "shape", None) != getattr(vectors, "shape", None):
        yield failure
    elif vectors is not None:
        comparisons.append((stored_vectors, vectors, failure))
    for stored, recomputed, failure in comparisons:
        tolerance = RECOMPUTATION_TOLERANCE * (1 + np.linalg.norm(recomputed))
        if not np.linalg.norm(stored - recomputed) <= tolerance:
            yield failure

"""Proofs of infeasibility: the corruption model's own, and the dual of the convex relaxation."""

from collections.abc import Iterator

import numpy as np

from lsth_pipeline.corruption.base import PROOF_MARGIN, WITNESS_RANGE, Proof, check_witness
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.linalg.scaling import StandardizedOperator
from lsth_pipeline.prior.calibration import BasePrior
from lsth_pipeline.program.definition import Program
from lsth_pipeline.program.relaxation import MAX_UNSCREENED_SIZE, RelaxationData, build_relaxation

DUAL_KIND = "relaxation_dual"
RAY_ACCURACY, MAX_RAY_ITERATIONS = 1e-4, 4000


def find_proof(program: Program, backend: str) -> tuple[Proof, str] | None:
    """Return the cheapest valid proof that `program` is infeasible, with its claim; or None."""
    for proof in _generate_proofs(program, backend):
        if claim := check_proof(program, proof):
            return proof, claim
    return None


def check_proof(program: Program, proof: Proof) -> str | None:
    """Return the claim that `proof` establishes for `program`, or None if it does not hold."""
    checks = dict(program.model.proof_checks)
    if program.model.has_relaxations:
        checks[DUAL_KIND] = check_relaxation_dual
    if proof.kind not in checks:
        return None
    return check_witness(checks[proof.kind], proof, program.matrix, program.prior, program.budget)


def _generate_proofs(program: Program, backend: str) -> Iterator[Proof]:
    if program.matrix.is_sparse and not program.model.has_sparse_proofs:
        return
    yield from program.model.generate_proofs(program.matrix, program.prior, program.budget)
    is_relaxable = program.model.has_relaxations and program.n <= MAX_UNSCREENED_SIZE
    if is_relaxable and program.budget and (proof := solve_relaxation_dual(program, backend)):
        yield proof


def solve_relaxation_dual(program: Program, backend: str) -> Proof | None:
    """Return the solver's ray, unchecked, if it finds the unscreened relaxation infeasible."""
    from lsth_pipeline.sos.backends import Outcome, choose_open_backend, solve_sdp

    data = RelaxationData.from_matrix(program.matrix, program.prior, program.budget)
    relaxation = build_relaxation(data, np.arange(program.n))
    assert relaxation is not None  # no row is outside the screen
    if backend in ("auto", "mosek"):  # CVXPY does not return MOSEK's ray as dual values.
        backend = choose_open_backend(program.n)
    outcome = solve_sdp(relaxation.problem, backend, RAY_ACCURACY, MAX_RAY_ITERATIONS)
    constraints = relaxation.constraints
    if outcome is not Outcome.INFEASIBLE or any(
        constraint.dual_value is None for constraint in constraints.values()
    ):
        return None
    dual = {name: np.atleast_1d(constraint.dual_value) for name, constraint in constraints.items()}
    total = dual["total_above"] - dual["total_below"]
    peaks = dual["sums_above"] - dual["sums_below"]
    # These keys are stored, and are the parameters of `check_relaxation_dual`.
    witness = {
        "test": dual["norm_above"] - dual["norm_below"],
        "total": total,
        "sums": dual["sums"] - total - peaks,
        "peaks": peaks,
        "energy": dual["row_energy"],
        **{name: dual[name] for name in ("moments", "below", "row_count", "count", "binary")},
    }
    return Proof(DUAL_KIND, witness)


def check_relaxation_dual(
    matrix: StandardizedOperator,
    prior: BasePrior,
    budget: int,
    *,
    test: Array,
    energy: Array,
    total: Array,
    sums: Array,
    peaks: Array,
    moments: Array,
    below: Array,
    row_count: Array,
    count: Array,
    binary: Array,
) -> str | None:
    """Check weak duality for the unscreened relaxation, from multipliers that need not be exact.

    For any point, the prior bounds ⟨P, Ẽ[X̂]⟩ + Σ_i μ_i·energy_i from above. That sum also equals
    its value at Y, less at most ⟨C, Z⟩. Adding non-negative terms, and maximising over the box
    0 ≤ s, Z ≤ 1, bounds ⟨C, Z⟩. The proof holds if the two bounds cross.
    """
    data, n, k = RelaxationData.from_matrix(matrix, prior, budget), matrix.n, budget
    # A multiplier that was broadcast would be used n times, and counted once in the bound.
    if (
        {vector.shape for vector in (energy, sums, peaks, row_count, binary)} != {(n,)}
        or {test.shape, below.shape} != {(n, n)}
        or moments.shape != (n + 1, n + 1)
    ):
        return None
    y, mu, below, t = data.matrix, energy.clip(0), below.clip(0), float(total[0])
    test, moments = (test + test.T) / 2, (moments + moments.T) / 2
    moments = moments - min(0, np.linalg.eigvalsh(moments)[0]) * np.eye(len(moments))
    upper_bound = (
        data.norm * np.abs(np.linalg.eigvalsh(test)).sum()
        + data.row_energy * mu.sum()
        + max(t * data.total_bounds[0], t * data.total_bounds[1])
        + data.row_sum_norm * np.linalg.norm(sums)
        + data.max_row_sum * np.abs(peaks).sum()
    )

    p = test + t + np.add.outer(sums + peaks, sums + peaks) / 2
    observed_terms = p * y + mu[:, None] * y**2
    z_coefficients = observed_terms + data.largest_entry * np.abs(p)
    z_coefficients += moments[1:, 1:] - below - row_count[:, None] - np.diag(binary)
    z_coefficients = (z_coefficients + z_coefficients.T) / 2
    s_coefficients = 2 * moments[0, 1:] + below.sum(axis=1) + k * row_count - count[0] + binary
    is_one = data.is_outlier | np.diag(data.is_forced)
    max_decrease = moments[0, 0] + k * count[0]
    max_decrease += np.where(is_one, z_coefficients, z_coefficients.clip(0)).sum()
    max_decrease += np.where(data.is_forced, s_coefficients, s_coefficients.clip(0)).sum()

    terms = observed_terms, p, moments, below, k * row_count, k * count, binary, sums, peaks, total
    magnitude = sum(np.abs(term).sum() for term in terms) + abs(upper_bound)
    gap = observed_terms.sum() - max_decrease - upper_bound
    if not (1 / WITNESS_RANGE < magnitude < WITNESS_RANGE and gap > PROOF_MARGIN * magnitude):
        return None
    return f"the convex relaxation over every choice of {k} rows has no solution"

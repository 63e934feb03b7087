"""The status of a point, and the diagnosis that accompanies it."""

from typing import NamedTuple

from lsth_pipeline.corruption.base import Proof
from lsth_pipeline.corruption.budget import compute_epsilon
from lsth_pipeline.detection.base import Detection
from lsth_pipeline.program.point import Point
from lsth_pipeline.program.proofs import find_proof
from lsth_pipeline.program.result import Status
from lsth_pipeline.spike_fitting import compute_offset_strength

MAX_MARGINAL_VIOLATION = 2.0  # in slacks


class Diagnosis(NamedTuple):
    """A status, with the result's `diagnosis`, `suggested_epsilon` and `proof`.

    Attributes:
        is_repair_doubtful: Whether the result also holds the solution on Y itself.
    """

    status: Status
    message: str = ""
    suggested_epsilon: float | None = None
    proof: Proof | None = None
    is_repair_doubtful: bool = False


def diagnose_feasible(point: Point, detection: Detection) -> Diagnosis:
    """Decide the status of a feasible point whose support explains the matrix."""
    program, spikes = point.evaluation.program, detection.spikes
    if point.used_budget and _is_signal_removed(point, detection):
        return Diagnosis(
            Status.UNCERTIFIED,
            f"The only signal lies on the {len(point.flagged_rows)} flagged rows, where it cannot "
            "be distinguished from a corruption. `v` is the estimate without it, and `unrepaired` "
            "the estimate with it. If the signal is that sparse, use problem 'pca-sparse=DENSITY'.",
            is_repair_doubtful=True,
        )
    status = Status.REPAIRED if point.used_budget else Status.CONSISTENT
    if detection.entries is not None and detection.observation.row_maxima.max() > 1:
        return Diagnosis(
            status,
            f"Outlying entries were replaced, {len(detection.entries)} in all. The largest produce "
            "eigenvalues outside the bulk, so those few entries determine plain AMP's output.",
        )
    if spikes and program.problem.signal:
        offset_strength = compute_offset_strength(program.scaling, program.n)
        if offset_strength > spikes.strengths.max(initial=1):
            return Diagnosis(
                status,
                f"An offset of {program.scaling.centre:.4g} was subtracted from the entries. The "
                "top eigenvector of the original matrix is near the constant vector, and v is that "
                "of the remainder.",
            )
    return Diagnosis(status)


def diagnose_failure(
    point: Point, misfit: str, sufficient: Detection | None, backend: str
) -> Diagnosis:
    """Explain why `point` is not certified, and search for a proof that no point is feasible.

    Args:
        point: The best point that was found.
        misfit: Why no support explains the matrix; empty if one does.
        sufficient: A support beyond the budget whose repair is certified, if there is one.
        backend: The SDP solver for a proof by duality.
    """
    program, epsilon = point.evaluation.program, None
    if sufficient is not None:
        epsilon = compute_epsilon(sufficient.required_budget, program.n)
        message = (
            f"The corruption exceeds the budget of {program.budget} rows: it is "
            f"{sufficient.model.describe_support(sufficient.support)}, for which epsilon = "
            f"{epsilon:g} suffices."
        )
    elif misfit:
        message = (
            f"The ensemble does not fit this matrix, whichever rows are excluded: {misfit}. No row "
            "is flagged, since under a wrong ensemble clean rows are outliers too. v is plain "
            "AMP's output."
        )
    else:
        message = _describe_violations(point)
    if not point.is_certified and (proved := find_proof(program, backend)):
        proof, claim = proved
        return Diagnosis(Status.INFEASIBLE, f"{message} Proof: {claim}.", epsilon, proof)
    return Diagnosis(Status.UNCERTIFIED, message, epsilon)


def _is_signal_removed(point: Point, detection: Detection) -> bool:
    """Return whether the problem expects a signal, and Y had an outlier but its repair has none."""
    program, spikes = point.evaluation.program, detection.spikes
    if not (program.problem.signal and spikes) or detection.entries is not None:
        return False
    norms = point.evaluation.repairs.spectra.norms
    return not spikes.signal_count and bool(norms[-1] > program.prior.ceiling("norm"))


def _describe_violations(point: Point) -> str:
    violations = {row.family: row.usage for row in point.constraints if not row.holds}
    families = ", ".join(violations) or "the statistics"
    message = f"The ensemble does not fit this matrix: no repair meets the bounds on {families}."
    if max(violations.values(), default=0) < MAX_MARGINAL_VIOLATION:
        return f"{message} The violation is small, so it may be a sub-threshold block, or chance."
    if "norm" in violations:
        return f"{message} It has an outlying eigenvalue that the prior's ensemble lacks."
    return message

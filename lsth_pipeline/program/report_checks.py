"""Checks of the fields that a result displays, but that its certificate does not depend on."""

from collections.abc import Iterator

import numpy as np

from lsth_pipeline.linalg.lanczos import compute_tridiagonal_norms
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.program.bases import fit_regression_forest
from lsth_pipeline.program.point import Constraint, Point
from lsth_pipeline.program.result import BaseResult, Status

# The difference allowed from a recomputation on another machine, relative to a value or its slack.
REPORT_TOLERANCE = 1e-4
# A norm is reported as a Lanczos estimate from below, which depends on the start vector.
NORM_ESTIMATE_TOLERANCE = 0.03
_VERSION_1_DISTANCE_LABEL = "|v - guide|^2"


def check_reported_fields(point: Point, result: BaseResult) -> Iterator[str]:
    """Yield a message for each displayed field of `result` that contradicts its `point`."""
    yield from _check_constraints(point, result)
    yield from _check_log_odds(point, result)
    yield from _check_spectra(point, result)
    yield from _check_eigenvalues(point, result)
    tree_share = fit_regression_forest(result.prior)[1]
    if not abs(result.tree_share - tree_share) <= REPORT_TOLERANCE:
        yield f"`tree_share` is {result.tree_share}; the prior gives {tree_share}"
    if result.labels is not None and len(result.labels) != len(result.v):
        yield f"`labels` has {len(result.labels)} entries; expected {len(result.v)}"
    if result.norm_check not in ("cholesky", "lanczos"):
        yield f"`norm_check` is {result.norm_check!r}; expected cholesky or lanczos"
    if result.suggested_epsilon is not None and not 0 < result.suggested_epsilon < 0.5:
        yield f"`suggested_epsilon` is {result.suggested_epsilon}; expected a number in (0, 0.5)"
    if result.proof is not None and result.status != Status.INFEASIBLE:
        yield f"the status is {result.status}, but `proof` holds a proof of infeasibility"


def _check_constraints(point: Point, result: BaseResult) -> Iterator[str]:
    if [row.family for row in result.constraints] != [row.family for row in point.constraints]:
        yield "the constraints that the result reports are not those of its point"
        return
    for stored, tightest in zip(result.constraints, point.constraints, strict=True):
        if not _is_same_constraint(stored, tightest, point):
            yield f"the result reports the constraint '{stored}'; its point has '{tightest}'"


def _is_same_constraint(stored: Constraint, tightest: Constraint, point: Point) -> bool:
    """Return whether `stored` is the `tightest` constraint of its family, or ties with it."""
    prior, expected = point.evaluation.program.prior, tightest
    layout, slack = prior.spec.layout, tightest.high
    is_estimate = stored.family == "norm"
    if stored.family in layout.families:
        labels = layout.format_labels(stored.family)
        if stored.statistic not in labels:
            return False
        index = layout[stored.family].start + labels.index(stored.statistic)
        values, slack = point.compute_statistics(), prior.slack[index]
        if is_estimate and np.isclose(stored.value, values[index], rtol=NORM_ESTIMATE_TOLERANCE):
            values[index] = stored.value
        expected = stored._replace(
            value=values[index],
            low=None if tightest.low is None else prior.low[index],
            high=prior.high[index],
            usage=prior.usage(values)[index],
        )
    elif stored.statistic == _VERSION_1_DISTANCE_LABEL:
        expected = tightest._replace(statistic=stored.statistic)
    return (
        (stored.statistic, stored.holds) == (expected.statistic, tightest.holds)
        and _is_close(stored.value, expected.value, slack)
        and _is_close(stored.low, expected.low, slack)
        and _is_close(stored.high, expected.high, slack)
        and _is_close(stored.usage, expected.usage, 1)
        and (is_estimate or _is_close(stored.usage, tightest.usage, 1))
    )


def _is_close(stored: float | None, expected: float | None, unit: float) -> bool:
    if stored is None or expected is None:
        return stored is expected
    tolerances = {"rtol": REPORT_TOLERANCE, "atol": REPORT_TOLERANCE * unit}
    return bool(np.isclose(stored, expected, **tolerances, equal_nan=True))


def _check_log_odds(point: Point, result: BaseResult) -> Iterator[str]:
    """Check the signs and the order of the log odds against the atoms that were drawn from them.

    The verifier runs no detector, so it cannot recompute their magnitudes.
    """
    log_odds, atoms, n = result.row_log_odds, result.atoms, len(result.v)
    if np.shape(log_odds) != (n,) or np.isnan(log_odds).any():
        yield f"`row_log_odds` must hold {n} numbers, none of them NaN"
        return
    if result.status == Status.CONSISTENT and (log_odds > 0).any():
        yield "the status is consistent, but `row_log_odds` marks a row as corrupted"
    # The log odds are the search's, and another detector may rewrite other rows.
    if result.status != Status.REPAIRED or result.solver != "search":
        return
    shared_log_odds = log_odds[atoms.rows[atoms.rewritten.all(axis=0)]]
    # The atoms of a sub-threshold block disagree on most rows, and its log odds may be unreported.
    if 2 * len(shared_log_odds) >= len(atoms.rows) and (shared_log_odds <= 0).any():
        yield "`row_log_odds` marks a row that every atom rewrites as clean"
    # A probably corrupted row is left out only if rows of higher log odds exhaust the budget.
    is_exhausted = point.used_budget == point.evaluation.program.budget
    max_log_odds = max(0, shared_log_odds.min(initial=np.inf)) if is_exhausted else 0
    if (np.delete(log_odds, atoms.rows) > max_log_odds).any():
        yield "`row_log_odds` marks a row that no atom rewrites as corrupted"


def _check_spectra(point: Point, result: BaseResult) -> Iterator[str]:
    """Check the spectral radii of the stored Lanczos matrices of Y and of the heaviest atom."""
    shape = np.shape(result.lanczos)
    if len(shape) != 3 or shape[:2] != (2, 2):
        yield f"`lanczos` has shape {shape}; expected (2, 2, steps)"
        return
    spectra = point.evaluation.repairs.spectra
    for stored, index in zip(result.lanczos, (-1, int(point.weights.argmax())), strict=True):
        recomputed = np.stack([spectra.diagonals[index], spectra.off_diagonals[index]])
        radius, expected = _compute_spectral_radius(stored), _compute_spectral_radius(recomputed)
        if not np.isclose(radius, expected, rtol=NORM_ESTIMATE_TOLERANCE):
            yield f"`lanczos` has a spectral radius of {radius:.4g}; expected {expected:.4g}"


def _check_eigenvalues(point: Point, result: BaseResult) -> Iterator[str]:
    if result.spectra is None:
        return
    expected = point.evaluation.repairs.compute_eigenvalues(int(point.weights.argmax()))
    tolerance = REPORT_TOLERANCE * np.abs(expected).max(axis=1, keepdims=True)
    if np.shape(result.spectra) != expected.shape or not np.all(
        np.abs(result.spectra - expected) <= tolerance
    ):
        yield "`spectra` does not hold the eigenvalues of Y and of the highest-weight repair"


def _compute_spectral_radius(bands: Array) -> float:
    """Return the norm of a Lanczos matrix, or infinity if its recurrence overflowed."""
    if not (bands.size and np.isfinite(bands).all()):
        return np.inf
    return float(compute_tridiagonal_norms(bands[:1], bands[1:])[0])

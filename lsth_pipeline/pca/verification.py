"""The verifier of a robust PCA. It recomputes the result from the data, and runs no search.

The variance bound: let T be the sum of ‖Vᵀaᵢ‖² over the retained rows aᵢ less its k largest terms,
and Λ the sum of their top eigenvalues. Removing any k of the rows leaves V at least T, and leaves
the best subspace at most Λ. So V explains at least T/Λ of the optimum, about the same centre.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lsth_pipeline.corruption.budget import compute_row_budget
from lsth_pipeline.linalg.operators import Array, Matrix, Operator
from lsth_pipeline.linalg.sparse import build_operator, extract_submatrix
from lsth_pipeline.pca.matrices import build_matrix_dataset, classify_matrix
from lsth_pipeline.pca.result import Components, MatrixComponents, TableComponents
from lsth_pipeline.pca.spectrum import (
    EXTRA_EIGENPAIRS,
    Eigenpairs,
    Spectrum,
    compute_top_eigenpairs,
)
from lsth_pipeline.pca.tables import ScatterOperator, Table
from lsth_pipeline.program.definition import compute_matrix_id
from lsth_pipeline.program.result import Status
from lsth_pipeline.program.verification import Verification

MAX_DENSE_SIZE = 1000  # above this, the eigenvalues come from a randomly started Krylov method
TOLERANCE = 1e-4  # relative; it covers products in float32
BOUND_MARGIN = 1e-3  # subtracted from the variance bound, for the error of the eigenvalues


def bound_variance(row_variances: Array, eigenvalues: Array, budget: int) -> float:
    """Return T/Λ, given each retained row's ‖Vᵀaᵢ‖² and those rows' top eigenvalues."""
    if not (optimum := eigenvalues.clip(0).sum()):
        return 0.0
    guaranteed = np.sort(row_variances)[: max(0, len(row_variances) - budget)].sum()
    return float(np.clip(guaranteed / optimum - BOUND_MARGIN, 0, 1))


def bound_matrix_variance(spectrum: Spectrum, vectors: Array, budget: int) -> float:
    """Return T/Λ for the axes that the rows of `vectors` define on the retained rows.

    The rows aᵢ are those of the square root of the matrix's positive semidefinite part.
    """
    points = spectrum.vectors[:, spectrum.retained].T * spectrum.values.clip(0) ** 0.5
    axes = np.linalg.qr((vectors[:, spectrum.retained] @ points).T).Q
    row_variances = np.sum((points @ axes) ** 2, axis=1)
    return bound_variance(row_variances, spectrum.values[: len(vectors)], budget)


def verify_matrix_components(observed: Matrix, result: MatrixComponents) -> Verification:
    """Check the budget, the repair, the eigenvectors and the variance bound of `result`."""
    if compute_matrix_id(observed) != result.matrix_id:
        return Verification(("the result belongs to another matrix",))
    n, rank, retained = observed.shape[0], len(result.eigenvalues), result.retained
    flagged_count = len(result.corrupted)
    patch_width = flagged_count if result.corruption == "block" else n
    shapes: dict[str, tuple[int, ...]] = {
        "vectors": (n, rank),
        "patch": (flagged_count, patch_width),
    }
    if failures := list(_check_format(result, n, shapes)):
        return Verification(tuple(failures))
    dataset = build_matrix_dataset(observed, classify_matrix(observed))
    repaired = dataset.apply_patch(retained, result.patch, result.corruption)
    vectors = result.vectors.T
    failures += _check_eigenpairs(build_operator(repaired), vectors, result.eigenvalues)
    if result.matrix_kind != dataset.kind or not np.allclose(
        block := extract_submatrix(repaired, result.corrupted), block.T
    ):
        failures.append("the repair is not a symmetric matrix of the input's kind")
    pairs = recompute_eigenpairs(
        build_operator(dataset.get_submatrix(retained)), rank + EXTRA_EIGENPAIRS
    )
    spectrum = Spectrum(np.ones(retained.sum(), bool), *pairs, np.zeros(0))
    bound = bound_matrix_variance(spectrum, vectors[:, retained], _get_budget(result))
    return _build_verification(result, failures, bound)


def verify_table_components(table: Table, result: TableComponents) -> Verification:
    """Check the budget, the components, the scores and the variance bound of `result`."""
    if table.id != result.matrix_id:
        return Verification(("the result belongs to another table",))
    (n, p), rank, retained = table.blocks.shape, len(result.eigenvalues), result.retained
    shapes = {"components": (rank, p), "scores": (n, rank), "mean": (p,), "scale": (p,)}
    if failures := list(_check_format(result, n, shapes)):
        return Verification(tuple(failures))
    if not (result.scale > 0).all():
        return Verification(("the result is malformed: `scale` must be positive",))
    table = replace(table, scale=result.scale)
    mean = table.compute_mean(retained)
    operator = ScatterOperator(table, retained, mean)
    failures += _check_eigenpairs(operator, result.components, result.eigenvalues)
    spectrum = table.build_spectrum(retained, mean, result.components)
    total_variance = spectrum.diagonal[retained].sum() / (retained.sum() - 1)
    comparisons = [
        (result.mean, mean, "mean is not that of the retained rows"),
        (result.total_variance, total_variance, "total_variance is not the retained rows'"),
        *(
            (result.scores[rows], spectrum.scores[rows], "scores are not the rows' projections")
            for rows in (retained, ~retained)
        ),
    ]
    for stored, recomputed, failure in comparisons:
        if not np.linalg.norm(stored - recomputed) <= TOLERANCE * np.linalg.norm(recomputed):
            failures.append(failure)
    row_variances = np.vecdot(spectrum.scores, spectrum.scores)[retained]
    bound = bound_variance(row_variances, result.eigenvalues, _get_budget(result))
    return _build_verification(result, failures, bound)


def _get_budget(result: Components) -> int:
    return compute_row_budget(result.epsilon, len(result.retained))


def _check_format(result: Components, n: int, shapes: dict[str, tuple[int, ...]]) -> Iterator[str]:
    """Check the shapes and ranges that the other checks rely on, and the budget."""
    rank, rows = len(result.eigenvalues), result.corrupted
    for name, shape in (shapes | {"original_scores": (n, rank)}).items():
        array = getattr(result, name)
        if array.shape != shape or not np.isfinite(array).all():
            yield f"the result is malformed: `{name}` must be finite, with shape {shape}"
    if not 0 <= result.epsilon < 0.5:
        yield f"the result is malformed: `epsilon` is {result.epsilon}; expected [0, 0.5)"
    elif len(rows) > (budget := compute_row_budget(result.epsilon, n)):
        yield f"{len(rows)} rows are flagged, where the budget is {budget}"
    if rows.dtype.kind != "i" or not (np.diff(rows, prepend=-1, append=n) > 0).all():
        yield f"the result is malformed: `corrupted` must increase strictly, from 0 to {n - 1}"


def _check_eigenpairs(operator: Operator, vectors: Array, values: Array) -> Iterator[str]:
    if not np.allclose(vectors @ vectors.T, np.eye(len(vectors)), atol=TOLERANCE):
        yield "the components are not orthonormal"
    expected = recompute_eigenpairs(operator, len(vectors) + EXTRA_EIGENPAIRS, len(vectors))
    top_values = expected.values[: len(vectors)]
    quotients = np.vecdot(vectors, operator.multiply(vectors[None])[0])
    tolerance = TOLERANCE * (np.abs(top_values) + 0.1 * np.abs(expected.values).max())
    if not (np.abs([quotients - top_values, values - top_values]) <= tolerance).all():
        yield "the components are not the leading eigenvectors of the repair"


def recompute_eigenpairs(
    operator: Operator, count: int, converged_count: int | None = None
) -> Eigenpairs:
    """Return the top eigenpairs, by a method that a result's author cannot have anticipated."""
    if operator.n > MAX_DENSE_SIZE:
        return compute_top_eigenpairs(operator, count, converged_count=converged_count, seed=None)
    values, vectors = np.linalg.eigh(operator.multiply(np.eye(operator.n)[None])[0])
    return Eigenpairs(values[::-1][:count], vectors.T[::-1][:count])


def _build_verification(result: Components, failures: list[str], bound: float) -> Verification:
    """Check the status, the groups and the variance bound, and state what was shown."""
    flagged_count, budget = len(result.corrupted), _get_budget(result)
    if not result.variance_bound <= bound + BOUND_MARGIN:
        failures.append(f"variance_bound is {result.variance_bound:.4f}; {bound:.4f} is proved")
    flagged = [row for group in result.outlier_groups if group.is_flagged for row in group.rows]
    if sorted(flagged) != result.corrupted.tolist():
        failures.append("corrupted is not the union of the flagged groups")
    status = Status(result.status)
    if status is Status.INFEASIBLE and result.prior is not None:
        pass  # `verify_batch` checks the proof.
    elif not status.is_certified or not all(group.is_flagged for group in result.outlier_groups):
        failures.append("the result is uncertified: it holds no certificate")
    elif (status is Status.CONSISTENT) != (flagged_count == 0):
        failures.append(f"the status is {status}, but {flagged_count} rows are flagged")
    claim = (
        f"{flagged_count} rows are flagged, within the budget of {budget}, and the components are "
        f"the repair's. If any {budget} other rows are corrupted, the components explain at least "
        f"{result.variance_bound:.1%} of the variance that the best ones would"
    )
    return Verification(tuple(dict.fromkeys(failures)), "" if failures else claim)

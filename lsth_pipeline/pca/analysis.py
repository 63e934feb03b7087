"""Robust PCA in order: screen the rows, decompose the rest, bound their variance, diagnose."""

import sys
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from lsth_pipeline.corruption.budget import compute_epsilon, compute_row_budget
from lsth_pipeline.errors import InputError
from lsth_pipeline.limits import require_count
from lsth_pipeline.linalg.operators import Array, Matrix
from lsth_pipeline.linalg.sparse import build_operator
from lsth_pipeline.pca.delocalization import (
    Screening,
    compute_last_strength,
    compute_lost_variance,
    screen_rows,
)
from lsth_pipeline.pca.denoising import denoise_scores
from lsth_pipeline.pca.matrices import GramMatrix, build_matrix_dataset, classify_matrix
from lsth_pipeline.pca.result import MatrixComponents, OutlierGroup, TableComponents
from lsth_pipeline.pca.scanning import MAX_MAGNITUDE
from lsth_pipeline.pca.spectrum import MIN_EFFECT, Spectrum, compute_top_eigenpairs, orient_vectors
from lsth_pipeline.pca.tables import Table, TableSpectrum
from lsth_pipeline.pca.verification import bound_matrix_variance, bound_variance
from lsth_pipeline.program.definition import compute_matrix_id
from lsth_pipeline.program.result import Status

# The budget of epsilon="auto". With a budget near n/2, any minority would count as a corruption.
AUTO_EPSILON = 0.1
MAX_LISTED_ROWS = 10
MIN_CONSTANT_OVERLAP = 0.99  # cos² to the constant vector, above which v says nothing of the rows

type Epsilon = float | Literal["auto"]


def analyze_matrix[R: MatrixComponents](
    observed: Matrix,
    rank: int,
    epsilon: Epsilon,
    result_type: type[R],
    *,
    corruption: str = "auto",
    is_suspect: bool = False,
) -> R:
    """Flag the groups that carry one of Y's top `rank` eigenvectors, and decompose the repair.

    If `is_suspect`, there is other evidence of corruption, so a separate group beyond the budget
    does not count as signal.
    """
    n, epsilon = observed.shape[0], resolve_epsilon(epsilon)
    budget = compute_row_budget(epsilon, n)
    require_rank(rank, n, budget, n)
    if (largest := max(observed.max(), -observed.min())) > MAX_MAGNITUDE:
        raise InputError(f"the matrix has an entry of size {largest:.3g}; expected at most 1e100")
    dataset = build_matrix_dataset(observed, classify_matrix(observed))
    screening = screen_rows(dataset, rank, budget)
    is_forced = corruption in dataset.corruption_models
    models = (corruption,) if is_forced else dataset.corruption_models
    corruption, patch, repair, is_sufficient = _repair_matrix(dataset, screening, rank, models)
    fields = describe_screening(screening, rank, budget, is_suspect)
    remarks = [fields["diagnosis"], describe_constant_vector(observed, repair.vectors[0])]
    if not is_sufficient and corruption != dataset.corruption_models[-1]:
        fields["status"] = Status.UNCERTIFIED
        remarks.append("A repair of their block does not suffice; use corruption='rows'.")
    if dataset.kind == "distances":
        remarks.append("The matrix holds distances, so their squares were double-centred.")
    fields["diagnosis"] = " ".join(filter(None, remarks))
    return result_type(
        **fields,
        epsilon=epsilon,
        eigenvalues=repair.values,
        vectors=repair.vectors.T,
        variance_bound=bound_matrix_variance(screening.spectrum, repair.vectors, budget),
        matrix_id=compute_matrix_id(observed),
        matrix_kind=dataset.kind,
        corruption=corruption,
        patch=patch,
    )


def _repair_matrix(
    dataset: GramMatrix, screening: Screening[Spectrum], rank: int, models: Sequence[str]
) -> tuple[str, Array, Spectrum, bool]:
    """Try each of `models` until the repair has the retained rows' components.

    Returns:
        The last model tried, its patch, the repair's top eigenpairs, and whether it succeeded.
    """
    spectrum = screening.spectrum
    groups = [group.rows for group in screening.groups if group.is_flagged]
    for corruption in models:
        patch = dataset.build_patch(spectrum, groups, corruption)
        repaired = dataset.apply_patch(spectrum.retained, patch, corruption)
        values, vectors = compute_top_eigenpairs(
            build_operator(repaired), len(spectrum.values), spectrum.vectors, converged_count=rank
        )
        vectors = orient_vectors(vectors[:rank])
        repair = Spectrum(np.ones(dataset.n, bool), values[:rank], vectors, repaired.diagonal())
        lost_variance = compute_lost_variance(repair, spectrum, rank, dataset.is_centred)
        if not groups or lost_variance <= MIN_EFFECT / 4 * compute_last_strength(spectrum, rank):
            return corruption, patch, repair, True
    return corruption, patch, repair, False


def analyze_table[R: TableComponents](
    table: Table, rank: int, epsilon: Epsilon, result_type: type[R], *, standardize: bool
) -> R:
    """Flag the groups that carry one of the top `rank` components, and decompose the other rows."""
    epsilon = resolve_epsilon(epsilon)
    budget = compute_row_budget(epsilon, table.n)
    if standardize:
        table = table.standardize_columns(np.ones(table.n, bool))
    screening = screen_rows(table, rank, budget)
    if standardize and not screening.spectrum.retained.all():
        # The flagged rows inflated the scales, which can conceal other groups.
        table = table.standardize_columns(screening.spectrum.retained)
        screening = screen_rows(table, rank, budget)
    spectrum = table.refine_spectrum(screening.spectrum, rank)
    return result_type(
        **describe_screening(screening, rank, budget),
        **describe_components(table, spectrum, budget),
        epsilon=epsilon,
    )


def resolve_epsilon(epsilon: Epsilon) -> float:
    """Return `epsilon`, or `AUTO_EPSILON` for "auto"; raise `InputError` if it is invalid."""
    if epsilon == "auto":
        return AUTO_EPSILON
    compute_row_budget(epsilon, 1)
    return float(epsilon)


def require_rank(n_components: object, n: int, budget: int, feature_count: int) -> int:
    """Return `n_components`, or raise `InputError` if the retained rows may not have that many."""
    rank = require_count("n_components", n_components, 1, sys.maxsize)
    if rank > (limit := min(feature_count, max(1, n - budget - 1))):
        raise InputError(
            f"n_components = {rank} is too large for n_samples = {n}, of which {budget} may be "
            f"flagged, and n_features = {feature_count}; expected at most {limit}"
        )
    return rank


def describe_components(table: Table, spectrum: TableSpectrum, budget: int) -> dict[str, Any]:
    """Return the fields of a result that follow from the converged `spectrum` of its rows."""
    retained = spectrum.retained
    row_variances = np.vecdot(spectrum.scores, spectrum.scores)[retained]
    return {
        "components": spectrum.components,
        "scores": spectrum.scores,
        "denoised_scores": denoise_scores(table, spectrum),
        "eigenvalues": spectrum.values,
        "mean": spectrum.mean,
        "scale": table.scale,
        "total_variance": float(spectrum.diagonal[retained].sum() / (retained.sum() - 1)),
        "variance_bound": bound_variance(row_variances, spectrum.values, budget),
        "matrix_id": table.id,
    }


def describe_screening(
    screening: Screening[Any], rank: int, budget: int, is_suspect: bool = False
) -> dict[str, Any]:
    """Return the fields of a result that follow from `screening`: its status, groups and advice."""
    groups, original = screening.groups, screening.original
    n, corrupted = len(original.retained), np.flatnonzero(~screening.spectrum.retained)
    status = Status.REPAIRED if len(corrupted) else Status.CONSISTENT
    sentences = []
    if groups:
        listing = "; ".join(map(describe_group, groups))
        sentences.append(
            f"Small groups carry components: {listing}. Nothing in the data distinguishes a "
            "corrupted batch from a real small population."
        )
    if not all(group.is_flagged for group in groups):
        status = Status.UNCERTIFIED
        sentences.append(
            f"Together they exceed the budget of {budget} rows, so only a group that would be the "
            "first component is flagged. Use a smaller epsilon to retain the larger groups, a "
            "larger one to remove them, or fit_pca with a reference."
        )
    suggested_epsilon = None
    if large := screening.large_group:
        epsilon = compute_epsilon(len(corrupted) + len(large.rows), n)
        sentences.append(
            f"A group exceeds the budget of {budget} rows, and is retained as signal: "
            f"{describe_group(large)}. If it is corrupted, use epsilon = {epsilon:g}."
        )
        if is_suspect:
            status, suggested_epsilon = Status.UNCERTIFIED, epsilon
    return {
        "status": status,
        "corrupted": corrupted,
        "outlier_groups": groups,
        "diagnosis": " ".join(sentences),
        "suggested_epsilon": suggested_epsilon,
        "original_scores": original.vectors[:rank].T * np.abs(original.values[:rank]) ** 0.5,
    }


def describe_group(group: OutlierGroup) -> str:
    """Return the phrase for `group` in a diagnosis."""
    rows = group.rows
    listing = ", ".join(map(str, rows[:MAX_LISTED_ROWS])) + ", …" * (len(rows) > MAX_LISTED_ROWS)
    subject = f"row {listing}" if len(rows) == 1 else f"{len(rows)} rows ({listing})"
    return f"{subject} with {group.fraction:.0%} of a component"


def describe_constant_vector(observed: Matrix, v: Array) -> str:
    """Return advice if `v` is constant because the features of the Gram matrix Y have means."""
    is_constant = v.mean() ** 2 > MIN_CONSTANT_OVERLAP * np.mean(v**2)
    is_gram = isinstance(observed, np.ndarray) and (
        np.median(observed.diagonal()) > max(0, np.median(observed[0]))
    )
    if not (is_constant and is_gram):
        return ""
    return (
        "v is nearly constant, so it does not distinguish the rows. If the rows are samples, their "
        "features probably have means of their own: centre each feature before computing the "
        "matrix (X - X.mean(axis=0)), or pass the table to fit_pca."
    )

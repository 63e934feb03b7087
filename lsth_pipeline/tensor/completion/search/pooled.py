"""An approximate update of one mode, which costs m·rank instead of m·rank².

If every slice has many entries, each slice's Σ weight·E[hhᵀ] is close to its total weight times one
pooled matrix. That matrix determines the rows' covariances and preconditions the gradient of each
mean. The step length is an exact line search on the slice's own entries, so no step can diverge.
"""

from collections.abc import Sequence
from math import prod

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

from lsth_pipeline.kernels import compile_kernel
from lsth_pipeline.tensor.completion.search import moments
from lsth_pipeline.tensor.completion.search.slices import Slices
from lsth_pipeline.tensor.entries import Floats
from lsth_pipeline.tensor.threads import ThreadPool


def update_mode_pooled(
    slices: Slices,
    other_modes: Sequence[Slices],
    table: Floats,
    prior: Floats,
    noise_variance: float,
    pool: ThreadPool,
) -> Floats:
    """Approximate the exact update of one mode, pooling the moments of `other_modes`."""
    means, rows = np.ascontiguousarray(moments.get_means(table)), table[slices.table_rows]
    weight_sums, rank = slices.weight_sums, means.shape[1]
    second_moment, covariance = _compute_pooled_moments(slices, other_modes, table, means)
    ridge, prior_shift = moments.unpack_second_moments(prior), moments.get_means(prior)

    # `basis` B diagonalises both matrices: (weight·second_moment + ridge)⁻¹ = B·diag(scales)·Bᵀ.
    mean_weight = weight_sums.mean()
    precision = mean_weight * second_moment + ridge
    precision += np.diag(1e-12 * precision.diagonal())  # Duplicate atoms can make it singular.
    ridge_eigenvalues, basis = eigh(ridge, precision, check_finite=False)
    data_eigenvalues = (1 - ridge_eigenvalues.clip(0, 1)) * (weight_sums[:, None] / mean_weight)
    scales = 1 / (data_eigenvalues + ridge_eigenvalues.clip(1e-14, 1))
    basis = np.ascontiguousarray(basis)
    row_means, squared_errors = means[slices.table_rows], np.empty(len(rows))
    gradients = prior_shift - row_means @ ridge - weight_sums[:, None] * (row_means @ covariance)

    def update_rows(start: int, stop: int) -> None:
        per_row_arrays = weight_sums, scales, gradients, row_means, squared_errors
        chunks = (array[start:stop] for array in per_row_arrays)
        _update_means(*slices.get_arrays(start, stop), means, basis, covariance, ridge, *chunks)

    pool.run_tasks(update_rows, slices.split_evenly(pool, 4 * rank))
    rows[:] = moments.pack_point_masses(row_means)
    rows[:, :-rank] += noise_variance * scales @ moments.pack_point_masses(basis.T)[:, :-rank]
    error = squared_errors.sum() + weight_sums @ (row_means @ covariance * row_means).sum(axis=1)
    log_det = np.log(noise_variance * scales).sum() + 2 * len(rows) * np.linalg.slogdet(basis)[1]
    return np.array([error + noise_variance * np.vdot(data_eigenvalues, scales), log_det])


def _compute_pooled_moments(
    slices: Slices, other_modes: Sequence[Slices], table: Floats, means: Floats
) -> tuple[Floats, Floats]:
    """Return the weighted means of E[hhᵀ] and Cov[h], treating the indices as independent."""
    normalizer = slices.weight_sums.sum() ** len(other_modes)
    sums = np.prod([mode.weight_sums @ table[mode.table_rows] for mode in other_modes], axis=0)
    second_moment = moments.unpack_second_moments(sums) / normalizer
    mean_gram = prod(
        means[mode.table_rows].T * mode.weight_sums @ means[mode.table_rows] for mode in other_modes
    )
    return second_moment, second_moment - mean_gram / normalizer


@compile_kernel(nogil=True, fastmath=True, error_model="numpy")
def _update_means(
    indptr: NDArray[np.int64],
    other_rows: NDArray[np.uint32],
    values: Floats,
    weights: Floats,
    means: Floats,
    basis: Floats,
    covariance: Floats,
    ridge: Floats,
    weight_sums: Floats,
    scales: Floats,
    gradients: Floats,
    row_means: Floats,
    squared_errors: Floats,
) -> None:
    """Apply one preconditioned gradient step with an exact line search to each of `row_means`.

    On entry, `gradients` lacks the residuals' term. `squared_errors` receives Σ weight·residual².
    """
    rank, max_count = len(basis), 0
    for i in range(len(row_means)):
        max_count = max(max_count, indptr[i + 1] - indptr[i])
    buffer = np.empty((max_count, rank))
    for i in range(len(row_means)):
        start, count = indptr[i], indptr[i + 1] - indptr[i]
        row, gradient = row_means[i], gradients[i]
        for e in range(count):
            b, c = other_rows[start + e, 0], other_rows[start + e, -1]
            for r in range(rank):
                buffer[e, r] = means[b, r] * means[c, r] if b != c else means[b, r]
            for b in other_rows[start + e, 1:-1]:
                for r in range(rank):
                    buffer[e, r] *= means[b, r]
        design = buffer[:count]
        residuals = np.dot(design, row)
        weighted_residuals, error = np.empty(count), 0.0
        for e in range(count):
            residuals[e] = values[start + e] - residuals[e]
            weighted_residuals[e] = weights[start + e] * residuals[e]
        data_gradient = np.dot(weighted_residuals, design)
        for r in range(rank):
            gradient[r] += data_gradient[r]
        coordinates = np.dot(gradient, basis)
        for r in range(rank):
            coordinates[r] *= scales[i, r]
        direction = np.dot(basis, coordinates)
        changes, slope, curvature = np.dot(design, direction), 0.0, 1e-300
        for e in range(count):
            curvature += weights[start + e] * changes[e] ** 2
        for r in range(rank):
            slope += gradient[r] * direction[r]
            for s in range(rank):
                penalty = weight_sums[i] * covariance[r, s] + ridge[r, s]
                curvature += direction[r] * penalty * direction[s]
        step_length = slope / curvature
        for r in range(rank):
            row[r] += step_length * direction[r]
        for e in range(count):
            error += weights[start + e] * (residuals[e] - step_length * changes[e]) ** 2
        squared_errors[i] = error

"""The error that a fit should expect at the missing cells, by Laplace's approximation.

The variational posterior treats the rows as independent. It therefore misses a group of rows that
can be rescaled together because few fibres link it to the others, and so may the held-out entries.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag, solve_triangular

from lsth_pipeline.tensor.completion.search import moments
from lsth_pipeline.tensor.completion.search.posterior import Posterior, RowPriors
from lsth_pipeline.tensor.entries import Indices

_MAX_PARAMETERS = 2000  # The Cholesky factorisation then takes 0.1 s,
_MAX_JACOBIAN_COST = 100_000_000  # and this many products form the Hessian in about as long.
_CELL_SAMPLE_SIZE, _PROBE_COUNT = 4000, 64


def estimate_prediction_error(
    posterior: Posterior, indices: Indices, rng: np.random.Generator
) -> float | None:
    """Return the expected root mean square error at a random cell, including its noise.

    Args:
        posterior: A converged fit.
        indices: The indices of the entries that it fitted.
        rng: The source of the cells, and of the samples from the posterior.

    Returns:
        The error, or None if the model has no atom or is too large.
    """
    shape, variance = posterior.shape, posterior.noise_variance
    parameter_count = posterior.rank * sum(shape)
    jacobian_cost = len(indices) * (posterior.rank * len(shape)) ** 2
    if not 0 < parameter_count <= _MAX_PARAMETERS or jacobian_cost > _MAX_JACOBIAN_COST:
        return None
    priors = RowPriors.from_moments(posterior.table, shape).natural_parameters
    precisions = np.repeat(moments.unpack_second_moments(priors), shape, axis=0)
    jacobian = _build_jacobian(posterior, indices)
    hessian = (jacobian.T @ jacobian).toarray() / variance + block_diag(*precisions)
    hessian += np.diag(1e-12 * hessian.diagonal())  # Without noise, it is numerically singular.
    probes = rng.normal(size=(parameter_count, _PROBE_COUNT))
    samples = solve_triangular(np.linalg.cholesky(hessian, upper=True), probes)
    cells = rng.integers(shape, size=(_CELL_SAMPLE_SIZE, len(shape)), dtype=np.int32)
    return float(np.sqrt(variance + np.mean((_build_jacobian(posterior, cells) @ samples) ** 2)))


def _build_jacobian(posterior: Posterior, indices: Indices) -> sparse.csr_array:
    """Return the derivative of the entry at each of `indices` with respect to every mean."""
    rank, shape = posterior.rank, posterior.shape
    table_rows = indices + np.cumsum([0, *shape[:-1]])
    terms = moments.get_means(posterior.table)[table_rows]
    derivatives = np.stack(
        [np.delete(terms, mode, axis=1).prod(axis=1) for mode in range(len(shape))], axis=1
    )
    columns = table_rows[..., None] * rank + np.arange(rank)
    indptr = np.arange(len(indices) + 1) * len(shape) * rank
    return sparse.csr_array(
        (derivatives.ravel(), columns.ravel(), indptr), shape=(len(indices), sum(shape) * rank)
    )

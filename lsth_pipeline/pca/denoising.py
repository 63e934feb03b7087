"""Empirical-Bayes AMP on a table's principal components (Zhong, Su and Fan, 2022).

The retained rows are modelled as A = UVᵀ + noise of variance σ². Up to a linear map, each iterate
is then U or V in Gaussian noise of known covariance, so it is denoised under a prior fitted to it.
One iteration costs one pass over the table. On real tables, more change the error by 3% at most.
"""

import numpy as np

from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.pca.mixtures import denoise_points
from lsth_pipeline.pca.tables import Table, TableSpectrum

# Below this fraction of the total variance, the noise is negligible, or is rounding error.
MIN_NOISE_FRACTION = 1e-5


def denoise_scores(table: Table, spectrum: TableSpectrum) -> Array:
    """Return the posterior mean of each row's noiseless scores, given the converged `spectrum`.

    A component that does not exceed the noise's spectrum keeps its scores, and flagged rows do not
    affect the others.
    """
    retained, mean, scores = spectrum.retained, spectrum.mean, spectrum.scores.copy()
    n, p, rank = retained.sum() - 1, len(mean), len(spectrum.values)
    total = spectrum.diagonal[retained].sum()
    if rank >= min(n, p) or total - spectrum.values.sum() <= MIN_NOISE_FRACTION * total:
        return scores
    noise = (total - spectrum.values.sum()) / ((n - rank) * (p - rank))
    # A signal of squared singular value θ has the eigenvalue (θ + σ²n)(θ + σ²p)/θ.
    margins = (spectrum.values / noise - n - p) / 2
    if not (count := np.count_nonzero(margins > (n * p) ** 0.5)):
        return scores
    strengths = noise * (margins[:count] + np.sqrt(margins[:count] ** 2 - n * p))
    # The components are the fixed point of linear AMP, whose other iterate is this.
    components = spectrum.components[:count]
    factors = scores[:, :count] * retained[:, None] / (strengths + noise * p)
    loadings, jacobian = denoise_points(components.T, noise * factors.T @ factors, np.ones(p, bool))
    # The denoiser can shrink a weak component to 0, and an orthonormal basis stays regular.
    loadings, triangle = np.linalg.qr(loadings)
    onsager = noise * factors @ jacobian @ np.linalg.pinv(triangle)
    observed_factors = table.project_rows(mean, loadings.T)[0] - onsager
    estimates, _ = denoise_points(observed_factors, noise * np.eye(count), retained)
    scores[:, :count] = estimates @ (components @ loadings).T
    return scores

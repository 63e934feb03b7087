"""Empirical-Bayes denoising of points in Gaussian noise, under a fitted Gaussian mixture.

The noise is whitened first. The noisy points then follow a mixture whose covariances are at least
I, and Tweedie's formula gives the posterior mean from its density f: E[x | y] = y + ∇log f(y).
"""

from typing import NamedTuple

import numpy as np

from lsth_pipeline.linalg.operators import Array

MAX_FITTED_POINTS = 2000  # bounds the cost of the fit; every point is denoised
MAX_CLUSTERS = 32
EM_STEPS = 20
PENALTY = 2  # log likelihood for each parameter: between those of AIC and BIC
CHUNK_ENTRY_COUNT = 2**18  # bounds the memory of the (cluster, point, coordinate) arrays


class Mixture(NamedTuple):
    """A Gaussian mixture. Each field has one entry for each cluster."""

    weights: Array
    means: Array
    variances: Array  # the eigenvalues of the covariance
    axes: Array  # its eigenvectors, as columns

    def evaluate(self, points: Array) -> tuple[Array, Array, Array]:
        """Return each point's log density, its cluster probabilities and its standard scores."""
        standardized = (points - self.means[:, None]) @ (self.axes / self.variances[:, None] ** 0.5)
        log_weights = np.log(self.weights) - np.log(self.variances).sum(axis=1) / 2
        logs = log_weights[:, None] - np.einsum("kni,kni->kn", standardized, standardized) / 2
        densities = np.exp(logs - (largest := logs.max(axis=0)))
        totals = densities.sum(axis=0)
        return largest + np.log(totals), densities / totals, standardized

    def compute_gradient(self, points: Array) -> tuple[Array, Array]:
        """Return ∇log f at each point, and the sum of its Jacobians over the points."""
        _, probabilities, standardized = self.evaluate(points)
        roots = self.axes / self.variances[:, None] ** 0.5
        gradients = -standardized @ roots.mT
        weighted = gradients * probabilities[:, :, None]
        gradient = weighted.sum(axis=0)
        precision = np.tensordot(probabilities.sum(axis=1), roots @ roots.mT, 1)
        return gradient, (weighted.mT @ gradients).sum(axis=0) - gradient.T @ gradient - precision


def denoise_points(points: Array, noise_covariance: Array, is_fitted: Array) -> tuple[Array, Array]:
    """Return the posterior mean of each row of `points`, and the sum of the map's Jacobians.

    Only the rows in the mask `is_fitted` determine the prior. The Jacobian's entry (i, j) is the
    derivative of output j with respect to input i, summed over those rows.
    """
    root = np.linalg.cholesky(noise_covariance).T
    whitened = points @ (inverse := np.linalg.inv(root))
    mixture = fit_mixture(whitened[is_fitted])
    jacobian = is_fitted.sum() * np.eye(points.shape[1])
    for mask in is_fitted, ~is_fitted:
        rows = np.flatnonzero(mask)
        for chunk in np.array_split(rows, 1 + len(rows) * mixture.means.size // CHUNK_ENTRY_COUNT):
            gradient, hessian = mixture.compute_gradient(whitened[chunk])
            whitened[chunk] += gradient
            jacobian += hessian * (mask is is_fitted)
    return whitened @ root, inverse @ jacobian @ root


def fit_mixture(points: Array) -> Mixture:
    """Fit a mixture to `points` in unit noise, doubling its clusters while the fit gains enough."""
    points = np.random.default_rng(0).permutation(points)[:MAX_FITTED_POINTS]
    count, dimension = points.shape
    cluster_parameters = (dimension + 1) * (dimension + 2) / 2
    best, best_score = _maximize_likelihood(points, np.ones((1, count))), -np.inf
    mixture = best
    while True:
        score = mixture.evaluate(points)[0].sum() - PENALTY * cluster_parameters * len(
            mixture.weights
        )
        if score <= best_score:
            return best
        best, best_score = mixture, score
        if 2 * len(best.weights) > min(MAX_CLUSTERS, count / cluster_parameters):
            return best
        mixture = _split_clusters(best)
        for _ in range(EM_STEPS):
            mixture = _maximize_likelihood(points, mixture.evaluate(points)[1])


def _split_clusters(mixture: Mixture) -> Mixture:
    """Replace each cluster by two, one standard deviation to each side along its longest axis."""
    offsets = mixture.axes[:, :, -1] * mixture.variances[:, -1:] ** 0.5
    weights, _, variances, axes = (np.concatenate([field, field]) for field in mixture)
    means = np.concatenate([mixture.means - offsets, mixture.means + offsets])
    return Mixture(weights / 2, means, variances, axes)


def _maximize_likelihood(points: Array, probabilities: Array) -> Mixture:
    """Run the M step of EM. No cluster is narrower than the noise."""
    counts = probabilities.sum(axis=1) + 1e-12
    means = probabilities @ points / counts[:, None]
    deviations = points - means[:, None]
    scatters = (deviations * probabilities[:, :, None]).mT @ deviations
    variances, axes = np.linalg.eigh(scatters / counts[:, None, None])
    return Mixture(counts / counts.sum(), means, variances.clip(1), axes)

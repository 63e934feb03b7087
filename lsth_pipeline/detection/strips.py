"""The strip of some rows: their entries in the other columns.

Adding a vector b to some samples' raw data adds ⟨b, a_j⟩ to their inner product with every other
sample j. Such a batch effect must not enter the estimate of the signal on those samples.
"""

import numpy as np

from lsth_pipeline.detection.observation import Observation
from lsth_pipeline.linalg.operators import Array, normalize_vectors

SINGULAR_VALUE_MARGIN = 1.1  # on the largest squared singular value of a clean strip
MAX_REFERENCE_ROWS = 500
NORMAL_MAD = 0.6745  # the median of |N(0, 1)|


def compute_residual_strip(matrix: Array, rows: Array, signals: Array) -> Array:
    """Return the strip less its projection on `signals`, which are orthonormal and 0 on `rows`."""
    strip = matrix[rows].astype(float)
    strip[:, rows] = 0
    return strip - strip @ signals.T @ signals


def find_outlying_directions(strip: Array, sqrt_aspect_ratio: float) -> tuple[Array, Array]:
    """Return the outlying squared singular values of a standardised strip, and their left vectors.

    Only a direction that extends over most columns counts: a few high-energy columns are
    undetected members of the block.
    """
    row_count, n = strip.shape
    eigenvalues, directions = np.linalg.eigh(strip @ strip.T)
    bulk_edge = 1 + (1 + sqrt_aspect_ratio) * (row_count / n) ** 0.5 + 3 / n**0.5
    is_outlier = eigenvalues > SINGULAR_VALUE_MARGIN * bulk_edge**2
    eigenvalues, directions = eigenvalues[is_outlier], directions[:, is_outlier]
    robust_eigenvalues = n * (np.median(np.abs(directions.T @ strip), axis=1) / NORMAL_MAD) ** 2
    is_dense = robust_eigenvalues > 0.7 * eigenvalues
    return eigenvalues[is_dense], directions[:, is_dense]


def find_strip_members(observation: Observation, rows: Array) -> Array:
    """Return the rows that load on an outlying direction of the strip of `rows`, if it has one.

    Those rows are corrupted in all their columns, and not only in a block.
    """
    strip = observation.entries[rows] / np.float32(observation.n**0.5)
    strip[:, rows] = 0
    _, directions = find_outlying_directions(strip, (observation.overdispersion - 1) ** 0.5)
    loadings = normalize_vectors(directions.T @ strip) @ observation.entries
    # A clean row's loading has variance 1, and more if the noise itself is correlated.
    threshold = np.sqrt(2 * np.log(observation.n) * observation.overdispersion)
    return np.flatnonzero((np.abs(loadings) > threshold).any(axis=0))


def shrink_strip(matrix: Array, rows: Array, signals: Array, sqrt_aspect_ratio: float) -> Array:
    """Return `matrix[rows]`, with the strip's outlying singular values shrunk to the noise's."""
    strip = compute_residual_strip(matrix, rows, signals)
    # The noise may be unequal, as in a correlation matrix; the clean rows show its highest level.
    clean_rows = np.delete(np.arange(len(matrix)), rows)[:: -(-len(matrix) // MAX_REFERENCE_ROWS)]
    reference = matrix[clean_rows].astype(float)
    reference[:, rows] = 0
    reference -= reference @ signals.T @ signals
    level = max(1.0, np.vecdot(reference, reference).max() / SINGULAR_VALUE_MARGIN)
    eigenvalues, outliers = find_outlying_directions(strip / level**0.5, sqrt_aspect_ratio)
    shrinkage = 1 - (level * eigenvalues) ** -0.5
    return (np.eye(len(rows)) - outliers * shrinkage @ outliers.T) @ matrix[rows]

"""The prior of the `reference` source: a bound on a batch's covariance, from trusted rows.

A row x is whitened as b = (C + γI)^(−½)(x − μ), where μ is the reference's mean, C is its
covariance in its leading directions, and γ is a ridge. A batch of n rows is clean if Σbbᵀ ⪯ λnI.
To calibrate λ, each sample splits the reference, and whitens one part by the other. That whitening
has fewer rows than the one in use, so the bound errs on the large side.
"""

import hashlib
import json
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy
from scipy import sparse

from lsth_pipeline.errors import InputError
from lsth_pipeline.linalg.operators import Array, Dense
from lsth_pipeline.pca.spectrum import SEARCH_TOLERANCE, compute_top_eigenpairs
from lsth_pipeline.pca.tables import CentredBlock, Table

EXTRA_DIRECTIONS = 30  # whitened beyond the components, so that real small groups are covered
RIDGE_FRACTION = 0.25  # of the last component's variance: weaker directions cannot displace it
MIN_RELATIVE_RIDGE = 1e-10  # of the first component's variance, which keeps rounding error small
MAX_POOL_ROWS = 1400  # The packed Gram matrix is then below the 10 MB at which Dask warns.
SAMPLES_PER_POOL = 25
TAIL_ROWS = 10  # the longest held-out rows, to which a Pareto tail is fitted
NORM_TOLERANCE = 0.01  # a relative residual; the eigenvalue's error is about its square
STATISTICS = "norm", "tail_start", "tail_index"  # the columns of `statistics`


@dataclass(frozen=True)
class ReferenceSpec:
    """The parameters that determine a reference prior.

    Attributes:
        n: The number of rows in a batch.
        reference_id: A hash of the reference's values.
        reference_size: The number of rows in the reference.
        label_columns: The reference's columns that are not features; a batch sets them aside too.
    """

    n: int
    n_components: int
    standardize: bool
    alpha: float
    seed: int
    reference_id: str
    reference_size: int
    feature_names: tuple[str, ...] | None
    label_columns: tuple[str, ...] = ()

    @property
    def held_out_count(self) -> int:
        """The rows in a sampled batch. The bound for each row also holds for a larger batch."""
        return min(self.n, min(self.reference_size, MAX_POOL_ROWS) // 2)

    @property
    def id(self) -> str:
        return hashlib.sha256(json.dumps([self.to_dict(), self.feature_names]).encode()).hexdigest()

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form of every field but `feature_names`."""
        return {
            "n": self.n,
            "n_components": self.n_components,
            "standardize": self.standardize,
            "alpha": self.alpha,
            "seed": self.seed,
            "reference_id": self.reference_id,
            "reference_size": self.reference_size,
            "label_columns": list(self.label_columns),
        }


class Whitening(NamedTuple):
    """The reference's mean and column scales, its leading axes as rows, their variances, and γ."""

    mean: Array
    scale: Array
    axes: Array
    variances: Array
    ridge: float

    def whiten_vectors(self, vectors: Array) -> Array:
        """Multiply each row of `vectors` by (C + γI)^(−½)."""
        shrinkage = 1 - np.sqrt(self.ridge / (self.variances + self.ridge))
        return (vectors - vectors @ self.axes.T * shrinkage @ self.axes) / self.ridge**0.5


@dataclass(frozen=True, eq=False, repr=False)
class BaseReferencePrior:
    """The data of `lsth_pipeline.ReferencePrior`, which documents them."""

    spec: ReferenceSpec
    whitening: Whitening
    statistics: Array
    store: str | None = None

    @property
    def samples(self) -> int:
        return len(self.statistics)

    @cached_property
    def id(self) -> str:
        digest = hashlib.sha256(self.spec.id.encode())
        for array in *self.whitening, self.statistics:
            digest.update(np.asarray(array, "<f8").tobytes())
        return digest.hexdigest()[:16]

    @property
    def bound(self) -> float:
        """λ: the order statistic of the norms that a new sample exceeds with probability ≤ α."""
        position = min(self.samples, math.ceil((self.samples + 1) * (1 - self.spec.alpha)))
        return float(np.sort(self.statistics[:, 0])[position - 1])

    @property
    def alpha_achieved(self) -> float:
        """An estimate of the probability that a new clean batch exceeds `bound`.

        Batches of m rows from the same N vary less than new ones, by up to √((N − m)/(N + m)). A
        new batch may also hold one row that exceeds the bound alone, as the Pareto tail predicts.
        """
        norms, fraction = self.statistics[:, 0], self.spec.held_out_count / self._sampled_row_count
        median = np.median(norms)
        threshold = median + (self.bound - median) * ((1 - fraction) / (1 + fraction)) ** 0.5
        spread_rate = (1 + np.count_nonzero(norms > threshold)) / (1 + self.samples)
        long_row_counts = self._count_longer_rows(self.bound or 1)
        return min(1.0, float(spread_rate - np.expm1(-long_row_counts).mean()))

    @property
    def _sampled_row_count(self) -> int:
        pooled_count = MAX_POOL_ROWS * math.ceil(self.samples / SAMPLES_PER_POOL)
        return min(self.spec.reference_size, pooled_count)

    def _count_longer_rows(self, threshold: float) -> Array:
        """Return the count of rows with ‖b‖²/m above `threshold`, by each sample's Pareto tail."""
        _, tail_starts, tail_indices = self.statistics.T
        ratios = (tail_starts / threshold).clip(0, 1)
        return _count_tail_rows(self.spec) * ratios ** (1 / tail_indices.clip(1e-6))

    def compute_long_row_pvalue(self, count: int, squared_norm: float, row_count: int) -> float:
        """Return the probability that a clean batch has `count` rows with ‖b‖² ≥ `squared_norm`.

        This is Fisher's exact test of the `row_count` rows against the reference's. It returns 1 if
        `squared_norm` is below the fitted tail, where the prior has no counts.
        """
        m, size = self.spec.held_out_count, self._sampled_row_count
        if squared_norm / m <= np.median(self.statistics[:, 1]):
            return 1.0
        reference_count = self._count_longer_rows(squared_norm / m).mean() * size / m
        distribution = scipy.stats.betabinom(row_count, reference_count + 1, size - reference_count)
        return float(distribution.sf(count - 1))

    def compute_capacity(self, row_count: int) -> float:
        """Return the bound on the eigenvalues of Σbbᵀ, for a batch of `row_count` rows."""
        return self.bound * max(row_count, self.spec.held_out_count)


def fit_whitening(reference: Table, rank: int) -> Whitening:
    """Return the whitening by all rows of `reference`; raise `InputError` if they are equal."""
    count = min(rank + EXTRA_DIRECTIONS, reference.n - 1)
    spectrum = reference.compute_spectrum(np.ones(reference.n, bool), count)
    variances = spectrum.values / reference.n
    if variances[0] <= np.sum((1e-12 * spectrum.mean / reference.scale) ** 2):
        raise InputError("every column of the reference is constant")
    ridge = max(RIDGE_FRACTION * variances[rank - 1], MIN_RELATIVE_RIDGE * variances[0])
    return Whitening(spectrum.mean, reference.scale, spectrum.components, variances, float(ridge))


class Pool(NamedTuple):
    """Rows of the reference, as their Gram matrix's lower triangle, and the samples to draw."""

    triangle: Array
    sample_indices: range


def compute_pool_gram(reference: Table, prior: BaseReferencePrior, pool_index: int) -> Array:
    """Draw up to `MAX_POOL_ROWS` rows; return their Gram matrix's lower triangle, in units of γ."""
    rng = np.random.default_rng([prior.spec.seed, 0, pool_index])
    is_drawn = rng.permutation(reference.n) < MAX_POOL_ROWS
    # Sparse rows are returned without their offset, which is harmless: each sample centres again.
    rows = reference.reduce_centred(_get_values, _stack_blocks, prior.whitening.mean, is_drawn)
    rows = rows * (1 / reference.scale / prior.whitening.ridge**0.5)
    gram = (rows @ rows.T).toarray() if sparse.issparse(rows) else rows @ rows.T
    return gram[np.tri(len(gram), dtype=bool)]


def _get_values(block: CentredBlock) -> Any:
    return block.values


def _stack_blocks(parts: Any) -> Any:
    blocks = list(parts)
    return sparse.vstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)


def sample_statistics(spec: ReferenceSpec, pool: Pool) -> Array:
    """Return the `STATISTICS` of each sample of `pool`, as rows."""
    size = math.isqrt(2 * len(pool.triangle))
    gram = np.zeros((size, size))
    gram[np.tri(size, dtype=bool)] = pool.triangle
    gram += np.tril(gram, -1).T
    statistics = []
    for index in pool.sample_indices:
        order = np.random.default_rng([spec.seed, 1, index]).permutation(size)
        whitened = whiten_held_out_rows(gram.take(order, 0).take(order, 1), spec)
        pairs = compute_top_eigenpairs(
            Dense(whitened), 4, tolerance=NORM_TOLERANCE, converged_count=1
        )
        tail = np.sort(whitened.diagonal())[-_count_tail_rows(spec) - 1 :].clip(1e-12)
        statistics.append((pairs.values[0], tail[0], np.log(tail[1:] / tail[0]).mean()))  # Hill's
    return np.array(statistics)


def whiten_held_out_rows(gram: Array, spec: ReferenceSpec) -> Array:
    """Return BBᵀ/m for the first m rows, whitened by the others. `gram` is in units of γ."""
    m = spec.held_out_count
    offsets = gram[m:].mean(axis=0)
    offsets -= offsets[m:].mean() / 2
    centred = gram - offsets - offsets[:, None]
    values, vectors = compute_top_eigenpairs(
        Dense(np.ascontiguousarray(centred[m:, m:])),
        spec.n_components + EXTRA_DIRECTIONS,
        tolerance=SEARCH_TOLERANCE,
    )
    explained = centred[:m, m:] @ vectors.T / np.sqrt(values.clip(0) + len(gram) - m)
    return (centred[:m, :m] - explained @ explained.T) / m


def _count_tail_rows(spec: ReferenceSpec) -> int:
    return min(TAIL_ROWS, spec.held_out_count // 2)

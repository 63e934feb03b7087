"""Gram, covariance and correlation matrices of noise, sampled without the data matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from lsth_pipeline import limits
from lsth_pipeline.ensembles.base import Cost, Ensemble
from lsth_pipeline.ensembles.distributions import Distribution, Gaussian
from lsth_pipeline.ensembles.goe import GOE, MatrixFreeGOE
from lsth_pipeline.ensembles.norm_statistics import count_edge_rows
from lsth_pipeline.ensembles.variates import Rng
from lsth_pipeline.limits import require_count
from lsth_pipeline.linalg.lanczos import compute_tridiagonal_norms
from lsth_pipeline.linalg.operators import Array, MeasurableOperator, NormStatistics

# A smaller value changes the norm by under 1%, which is within the margin of its upper bound.
MIN_SQRT_ASPECT_RATIO = 0.02


@dataclass(frozen=True)
class InnerProduct(Distribution):
    """The distribution of ⟨a, b⟩/√p, for two rows of a data matrix with p `features`.

    One entry is nearly Gaussian, but the entries of a block are dependent, so `is_gaussian` is
    false.
    """

    features: int
    name = "inner product"
    _marginal = Gaussian()

    @property
    def support(self) -> tuple[Array, Array]:
        return self._marginal.support

    def quantile(self, levels: Array) -> Array:
        return self._marginal.quantile(levels)

    def sample(self, rng: Rng, count: int) -> Array:
        return self._marginal.sample(rng, count)

    def compute_cumulant(self, tilts: Array) -> Array:
        return self._marginal.compute_cumulant(tilts)

    def compute_surprisal(self, independent_surprisal: float) -> float:
        """Convert the Gaussian rate p·x²/4 of a block's sum to χ²_p's, p·(x − log(1 + x))/2."""
        x = 2 * np.sqrt(max(independent_surprisal, 0) / self.features)
        return float(self.features * (x - np.log1p(x)) / 2)


class Wishart(Ensemble):
    """X = (AAᵀ − pI)/√(np), for an n×p matrix A of independent standard normals.

    Args:
        features: The number p of columns of A. It may be less than n.

    Raises:
        InputError: `features` is not an integer of at least 2, or exceeds its limit.
    """

    diagonal = 2**0.5
    has_independent_entries = False

    def __init__(self, features: int) -> None:
        self.features = require_count("features", features, 2, limits.MAX_FEATURES)
        self.distribution = InnerProduct(self.features)

    @classmethod
    def estimate_parameters(cls, sqrt_aspect_ratio: float, n: int) -> Self:
        """Return the ensemble for an estimate of √(n/p), rounded so that priors are shared.

        The rounding shifts the spectral edge by less than its fluctuation between samples.
        """
        step = n ** (-2 / 3)
        rounded = np.expm1(max(1, round(np.log1p(sqrt_aspect_ratio) / step)) * step)
        return cls(max(2, round(n / rounded**2)))

    def describe(self) -> dict[str, Any]:
        return {"name": "wishart", "features": self.features}

    def get_sqrt_aspect_ratio(self, n: int) -> float:
        return (n / self.features) ** 0.5

    def sample_operator(self, n: int, rngs: Sequence[Rng], products: int) -> MeasurableOperator:
        return MatrixFreeWishart(n, self.features, rngs, products)

    def estimate_cost(self, n: int, products: int) -> Cost:
        return GOE().estimate_cost(n, products + 4)

    def matrix(self, n: int, rng: np.random.Generator | int | None = None) -> Array:
        """Sample one dense matrix from Bartlett's triangular factor, of at most n columns."""
        generator, p = np.random.default_rng(rng), self.features
        factor = np.tril(generator.standard_normal((n, min(n, p))))
        np.fill_diagonal(factor, np.sqrt(generator.chisquare(p - np.arange(min(n, p)))))
        matrix = factor @ factor.T
        matrix[np.diag_indices(n)] -= p
        return matrix / np.sqrt(n * p)


class MatrixFreeWishart(MatrixFreeGOE):
    """Bartlett's decomposition in the basis q_1, q_2, … of the multiplied vectors. It is exact.

    AAᵀ = Σ_j l_j l_jᵀ over j ≤ p, with l_j = χ_j q_j + √n·w_j. χ_j² has p − j + 1 degrees of
    freedom, and w_j is a N(0, I/n) vector with its components along q_1 … q_j removed.
    """

    parallel_scale = 0.0

    def __init__(self, n: int, features: int, rngs: Sequence[Rng], products: int) -> None:
        self._features = features
        super().__init__(n, rngs, products)

    def _sample_terms(self, indices: Array) -> Array:
        """Sample each (l lᵀ − p·q qᵀ)/√(np), in a form that avoids cancellation at large p."""
        n, features = self.n, self._features
        degrees_of_freedom = features - indices
        chi_squares = np.array([_sample_chi_squares(rng, degrees_of_freedom) for rng in self._rngs])
        qq = (chi_squares - features) / np.sqrt(n * features)
        qw = np.sqrt(chi_squares / features)
        ww = np.broadcast_to((degrees_of_freedom > 0) * np.sqrt(n / features), chi_squares.shape)
        return np.array([[qq, qw], [qw, ww]]).transpose(2, 3, 0, 1).copy()

    def measure_norm_statistics(self) -> NormStatistics:
        """Sample each statistic from its marginal distribution.

        Conditional on row i of A, the off-diagonal entries in row i of X are independent Gaussians.
        """
        n, p, rngs = self.n, self._features, self._rngs
        norms = self._sample_norms()
        row_variances = np.array([rng.chisquare(p, n) for rng in rngs]) / p
        unit_energies = np.array([rng.chisquare(n - 1, n) for rng in rngs]) / n
        diagonal_squares = (row_variances - 1) ** 2 * p / n
        # Each off-diagonal entry is assigned to one of its two rows, so a row has (n − 1)/2.
        tails = -np.expm1(-np.array([rng.exponential(2 / (n - 1), n) for rng in rngs]))
        max_squares = row_variances * ndtri(tails / 2) ** 2 / n
        return NormStatistics(
            norms,
            (row_variances * unit_energies + diagonal_squares).max(axis=1),
            np.sqrt(np.maximum(max_squares, diagonal_squares).max(axis=1)),
        )

    def _sample_norms(self) -> Array:
        """Sample norms from the leading rows of Dumitriu and Edelman's bidiagonal model."""
        n, p, rngs = self.n, self._features, self._rngs
        index = np.arange(count_edge_rows(n))
        main_squares = np.array([_sample_chi_squares(rng, p - index) for rng in rngs])
        lower_squares = np.array(
            [_sample_chi_squares(rng, (n - 1 - index) * (index < p)) for rng in rngs]
        )
        diagonals = main_squares - p
        diagonals[:, 1:] += lower_squares[:, :-1]
        off_diagonals = np.sqrt(main_squares * lower_squares / (n * p))
        return compute_tridiagonal_norms(diagonals / np.sqrt(n * p), off_diagonals)


def _sample_chi_squares(rng: Rng, degrees_of_freedom: Array) -> Array:
    """Sample χ² variates, which are 0 where `degrees_of_freedom` is not positive."""
    return 2 * rng.standard_gamma(degrees_of_freedom.clip(0) / 2)


def estimate_sqrt_aspect_ratio(block: Array, n: int) -> float:
    """Estimate √(n/p) from a principal `block` of an n×n matrix.

    At unit variance, the triangle product X_ij·X_jk·X_ki has mean 1/√p in a Wishart matrix and 0 in
    a Wigner matrix.

    Returns:
        The estimate, or 0 unless it exceeds `MIN_SQRT_ASPECT_RATIO` and five standard errors.
    """
    size = len(block)
    if size < 4:
        return 0.0
    entry_count = size * (size - 1)
    standardized = block - (block.sum() - block.trace()) / entry_count
    np.fill_diagonal(standardized, 0)
    standardized /= np.sqrt(np.vdot(standardized, standardized) / entry_count) or 1
    standardized = standardized.astype(np.float32, copy=False)
    triple_count = entry_count * (size - 2)
    triangle_sum = np.vecdot(standardized @ standardized.T, standardized).sum(dtype=float)
    estimate = triangle_sum / triple_count * n**0.5
    standard_error = np.sqrt(6 * n / triple_count)
    return float(estimate) if estimate > max(MIN_SQRT_ASPECT_RATIO, 5 * standard_error) else 0.0


def choose_triangle_block_size(n: int) -> int:
    """Return the block size at which `estimate_sqrt_aspect_ratio` has a standard error of 0.01."""
    return round((6e4 * n) ** (1 / 3))

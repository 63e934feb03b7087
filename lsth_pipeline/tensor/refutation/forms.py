"""Upper bounds on a quadratic form over ±1 vectors.

If D is diagonal and D − M ⪰ 0, then uᵀMu ≤ tr D for every u ∈ {±1}ᴺ, so D is a certificate. The
condition is checked by Cholesky factorisation if `use_cholesky` is True, and otherwise by a
randomised test on the Lanczos coefficients of S = D^(−½)·M·D^(−½).
"""

from collections.abc import Iterator
from itertools import islice
from math import fsum, log
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import blas, eigvalsh_tridiagonal, lapack

from lsth_pipeline.tensor.entries import Floats

FAILURE_PROBABILITY = 1e-9  # Applies to a whole refutation that uses the randomised test.
_TEST_FAILURE_PROBABILITY = FAILURE_PROBABILITY / 2  # A formula has two forms.
_MAX_TEST_STEPS = 500
_ESTIMATE_STEPS = 40  # These steps locate the top eigenvalue to about 0.2%.
_MAX_CHOLESKY_ATTEMPTS = 5
_MIN_EIGENVALUE = 1e-6  # Keeps D positive if all terms of M cancel.
_MACHINE_EPSILON = float(np.finfo(float).eps)


class QuadraticForm(Protocol):
    """A symmetric matrix M with a zero diagonal, whose entries are exact in floating point.

    Attributes:
        diagonal_profile: A positive vector, approximately proportional to the optimal diagonal.
        relative_gap: The fraction of ‖S‖ by which a randomised bound exceeds the top Ritz value.
            Verifying that bound takes about 20/√`relative_gap` products.
    """

    diagonal_profile: Floats
    relative_gap: float

    def matvec(self, vector: Floats) -> Floats:
        """Return M·`vector`."""

    def to_dense(self) -> Floats:
        """Return M as a newly allocated array."""


class DiagonalSearch:
    """Finds a small multiple of a form's diagonal profile that passes verification.

    Attributes:
        estimated_bound: A cheap lower estimate of the bound that `certify_diagonal` returns.
    """

    def __init__(self, form: QuadraticForm, use_cholesky: bool, rng: np.random.Generator) -> None:
        self.form, self.use_cholesky = form, use_cholesky
        self._spectra = _iter_ritz_spectra(form, form.diagonal_profile, rng)
        *_, spectrum = islice(self._spectra, _ESTIMATE_STEPS)
        self._eigenvalue = max(spectrum.ritz_values[-1], _MIN_EIGENVALUE)
        self.estimated_bound = float(self._eigenvalue * form.diagonal_profile.sum())

    def certify_diagonal(self) -> tuple[Floats, float] | None:
        """Return a verified diagonal and its bound on uᵀMu, or None if none was found."""
        profile = self.form.diagonal_profile
        if self.use_cholesky:
            for attempt in range(_MAX_CHOLESKY_ATTEMPTS):
                diagonal = profile * self._eigenvalue * (1 + 2e-3 * 4**attempt)
                if _check_by_cholesky(self.form, diagonal):
                    return diagonal, _bound_trace(diagonal)
            return None
        for spectrum in self._spectra:
            gap = self.form.relative_gap * np.abs(spectrum.ritz_values).max()
            threshold = max(spectrum.ritz_values[-1] + gap, _MIN_EIGENVALUE)
            if spectrum.excludes_eigenvalues_above(threshold):
                return profile * threshold, _bound_trace(profile * threshold)
        return None


def compute_verified_bound(
    form: QuadraticForm, diagonal: Floats, use_cholesky: bool, rng: np.random.Generator
) -> float | None:
    """Return the upper bound on uᵀMu that `diagonal` certifies, or None if it fails to verify."""
    has_valid_shape = diagonal.shape == form.diagonal_profile.shape
    if not (has_valid_shape and ((diagonal > 1e-100) & (diagonal < 1e100)).all()):
        return None
    if use_cholesky:
        is_valid = _check_by_cholesky(form, diagonal)
    else:
        is_valid = _check_by_lanczos(form, diagonal, rng)
    return _bound_trace(diagonal) if is_valid else None


def _bound_trace(diagonal: Floats) -> float:
    """Return tr D, increased to cover the rounding error of a Cholesky factorisation.

    A successful floating-point factorisation is exact for a matrix within (N + 1)·ε·tr D of D − M
    in norm, and ‖u‖² = N. The factor 2 covers this function's own rounding.
    """
    size = len(diagonal)
    return fsum(diagonal) * (1 + 2 * size * (size + 1) * _MACHINE_EPSILON)


def _check_by_cholesky(form: QuadraticForm, diagonal: Floats) -> bool:
    """Return whether the Cholesky factorisation of D − M succeeds."""
    matrix = form.to_dense()
    matrix *= -1
    np.fill_diagonal(matrix, diagonal)
    factor, status = lapack.dpotrf(matrix.T, overwrite_a=True, clean=False)
    return status == 0 and bool(np.isfinite(factor.diagonal()).all())


def _check_by_lanczos(form: QuadraticForm, diagonal: Floats, rng: np.random.Generator) -> bool:
    """Return whether the randomised test shows that no eigenvalue of S exceeds 1."""
    for spectrum in _iter_ritz_spectra(form, diagonal, rng):
        if spectrum.ritz_values[-1] >= 1:
            return False
        if spectrum.excludes_eigenvalues_above(1):
            return True
    return False


class _RitzSpectrum(NamedTuple):
    """The state of the Lanczos recurrence on S, from a standard Gaussian vector g.

    Attributes:
        ritz_values: The roots θ, in ascending order, of the polynomial p(x) = Π(x − θ).
        log_norm: log ‖p(S)·g‖, which is log ‖g‖ + Σ log β even without orthogonality.
    """

    ritz_values: Floats
    log_norm: float

    def excludes_eigenvalues_above(self, threshold: float) -> bool:
        """Test λmax(S) < `threshold`, with a false-accept rate below δ.

        Let δ be `_TEST_FAILURE_PROBABILITY` and e the top eigenvector. Since p increases beyond its
        roots, λmax ≥ `threshold` implies ‖p(S)·g‖ ≥ p(`threshold`)·|⟨g, e⟩|. A false accept thus
        needs |⟨g, e⟩| ≤ δ, which is one event for all steps and thresholds, of probability 0.8·δ.
        """
        log_polynomial = np.log(threshold - self.ritz_values).sum()
        return bool(self.log_norm <= log_polynomial + np.log(_TEST_FAILURE_PROBABILITY))


def _iter_ritz_spectra(
    form: QuadraticForm, diagonal: Floats, rng: np.random.Generator
) -> Iterator[_RitzSpectrum]:
    """Yield the state after each of `_MAX_TEST_STEPS` Lanczos steps on S.

    The recurrence runs on D⁻¹M in the inner product of D, which needs fewer passes over a vector.
    """
    start = rng.normal(size=len(diagonal))
    beta = float(np.linalg.norm(start))
    previous, residual = np.zeros_like(start), start / np.sqrt(diagonal)
    alphas, betas, log_norm = np.empty(_MAX_TEST_STEPS), np.empty(_MAX_TEST_STEPS), log(beta)
    for step in range(_MAX_TEST_STEPS):
        current = residual / (beta or 1)
        residual = form.matvec(current)
        alphas[step] = residual @ current
        residual /= diagonal
        residual = blas.daxpy(previous, blas.daxpy(current, residual, a=-alphas[step]), a=-beta)
        previous, beta = current, float(np.einsum("i,i,i", residual, diagonal, residual)) ** 0.5
        betas[step], log_norm = beta, log_norm + (log(beta) if beta else -np.inf)
        yield _RitzSpectrum(eigvalsh_tridiagonal(alphas[: step + 1], betas[:step]), log_norm)

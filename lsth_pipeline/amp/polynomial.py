"""AMP with a polynomial denoiser, the setting of Theorems 4.1 and 4.9."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyder
from numpy.typing import ArrayLike

from lsth_pipeline import limits
from lsth_pipeline.amp.problem import Denoised, Denoiser, Problem
from lsth_pipeline.errors import InputError, LimitError
from lsth_pipeline.linalg.operators import Array, normalize_vectors


class PolynomialAMP(Problem):
    """AMP that applies f = Σ c[i, j, …]·(xᵗ)ⁱ (xᵗ⁻¹)ʲ ⋯ at every step.

    The output is the last iterate, and the feasible set is the unit sphere. Iterates before x⁰ = 1
    are 0.

    Args:
        coefficients: The array c. A flat list is a polynomial in xᵗ alone, in order of increasing
            degree. The default is the square of Example 3.12.

    Raises:
        InputError: The coefficients are not finite numbers, exceed the size limit, or define a
            polynomial that is 0 at x = 1.
    """

    name = "polynomial"
    default_steps = 2

    def __init__(self, coefficients: ArrayLike = (0, 0, 1)) -> None:
        self.coefficients = _require_coefficients(coefficients)
        if self.evaluate([1.0]) == 0:
            raise InputError(
                f"coefficients={coefficients!r} define a polynomial that is 0 at x = 1, "
                "AMP's initial iterate, so x¹ would be 0"
            )

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "coefficients": self.coefficients.tolist()}

    def evaluate[Vector: Any](self, iterates: Sequence[Vector]) -> Vector:
        """Evaluate f on x⁰, …, xᵗ, which are arrays or symbolic `Forest` objects."""
        return _evaluate_horner(self.coefficients, iterates)

    def differentiate[Vector: Any](
        self, iterates: Sequence[Vector]
    ) -> Iterator[tuple[int, Vector]]:
        """Yield (j, ∂f/∂xʲ) for each iterate index j ≥ 1 on which f depends."""
        step = len(iterates) - 1
        for lag in range(min(self.coefficients.ndim, step)):
            yield step - lag, _evaluate_horner(polyder(self.coefficients, axis=lag), iterates)

    def denoiser(self, steps: int) -> Denoiser:
        return self

    def get_polynomial_denoiser(self) -> Denoiser:
        return self

    def denoise(self, iterates: Sequence[Array]) -> Denoised:
        onsager = {
            j: derivative.mean(axis=1, keepdims=True)
            for j, derivative in self.differentiate(iterates)
        }
        return Denoised(self.evaluate(iterates), onsager)

    def output(self, iterates: Sequence[Array]) -> Array:
        return iterates[-1]

    def round(self, vectors: Array) -> Array:
        return normalize_vectors(vectors)


def _evaluate_horner[Vector: Any](coefficients: Array, iterates: Sequence[Vector]) -> Vector:
    """Evaluate a multivariate polynomial by Horner's rule.

    Axis k of `coefficients` indexes the powers of `iterates[-1 - k]`.
    """

    def evaluate_coefficient(subarray: Array) -> Any:
        if subarray.ndim and len(iterates) > 1:
            return _evaluate_horner(subarray, iterates[:-1])
        return float(subarray.flat[0])

    total = iterates[-1] * 0
    for subarray in coefficients[::-1]:
        total = total * iterates[-1] + evaluate_coefficient(subarray)
    return total


def _require_coefficients(coefficients: ArrayLike) -> Array:
    """Convert `coefficients` to a non-empty, finite float array within the size limit."""
    try:
        array = np.array(coefficients, dtype=float)
    except TypeError, ValueError:
        raise InputError(
            f"coefficients must be numbers, in order of increasing degree; got {coefficients!r}"
        ) from None
    if not (array.ndim and array.size and np.isfinite(array).all()):
        raise InputError(
            "coefficients must be a list of finite numbers, such as 0,0,1 for x²; "
            f"got {coefficients!r}"
        )
    if array.size > limits.MAX_POLYNOMIAL_COEFFICIENTS:
        raise LimitError(
            f"the polynomial has {array.size:,} coefficients, above the limit of "
            f"{limits.MAX_POLYNOMIAL_COEFFICIENTS:,}"
        )
    return array

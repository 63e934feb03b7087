"""Compiled loops that generate random bits and transform them to variates."""

from math import factorial

import numpy as np

from lsth_pipeline.kernels import compile_kernel
from lsth_pipeline.linalg.operators import Array

# Taylor coefficients in x², the highest power first. The remainders are below float32's precision
# for sin(x)/x and cos(x) on |x| ≤ π/2, and for atanh(x)/x on |x| ≤ 0.18.
SINE_SERIES = tuple(np.float32((-1) ** k / factorial(2 * k + 1)) for k in range(5, -1, -1))
COSINE_SERIES = tuple(np.float32((-1) ** k / factorial(2 * k)) for k in range(6, -1, -1))
ATANH_SERIES = tuple(np.float32(1 / (2 * k + 1)) for k in range(3, -1, -1))
SQRT_HALF_BITS = np.float32(0.5**0.5).view(np.int32)
MANTISSA_BITS = 23


@compile_kernel(nogil=True)
def fill_sfc64(state: Array, words: Array) -> None:
    """Fill `words` with the output of NumPy's SFC64 generator, and advance its four-word `state`.

    `SFC64.random_raw` returns the same words, but makes an indirect call for each one.
    """
    a, b, c, counter = state[0], state[1], state[2], state[3]
    for index in range(len(words)):
        words[index] = word = a + b + counter
        rotated = (c << np.uint64(24)) | (c >> np.uint64(40))
        a, b, c = b ^ (b >> np.uint64(11)), c + (c << np.uint64(3)), rotated + word
        counter += np.uint64(1)
    state[0], state[1], state[2], state[3] = a, b, c, counter


@compile_kernel(inline="always")
def _evaluate_even_series(coefficients: tuple[np.float32, ...], x: np.float32) -> np.float32:
    total = np.float32(0)
    for coefficient in coefficients:
        total = total * (x * x) + coefficient
    return total


@compile_kernel(inline="always")
def _compute_log(x: np.float32) -> np.float32:
    """Compute log x from x = 2ᵉ·m with √½ ≤ m < √2. Unlike a call to libm, this vectorises."""
    bits = np.float32(x).view(np.int32)
    exponent = np.int32(bits - SQRT_HALF_BITS) >> MANTISSA_BITS
    mantissa = np.int32(bits - (exponent << MANTISSA_BITS)).view(np.float32)
    ratio = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    log_mantissa = np.float32(2) * ratio * _evaluate_even_series(ATANH_SERIES, ratio)
    return np.float32(np.int32(exponent)) * np.float32(np.log(2)) + log_mantissa


@compile_kernel(fastmath={"contract"}, error_model="numpy", nogil=True)
def transform_box_muller(values: Array) -> None:
    """Replace the uniform random bits in the float32 array `values` by standard normals.

    The first half of `values` supplies the radii, and the second half the angles.
    """
    first, second = values[: len(values) // 2], values[len(values) // 2 :]
    for index in range(len(first)):
        level = np.float32(np.float32(first[index]).view(np.uint32)) + np.float32(0.5)
        radius = np.sqrt(np.float32(-2) * _compute_log(level * np.float32(2.0**-32)))
        half_angle = np.float32(np.float32(second[index]).view(np.int32))
        half_angle *= np.float32(np.pi * 2.0**-32)
        sine = half_angle * _evaluate_even_series(SINE_SERIES, half_angle)
        cosine = _evaluate_even_series(COSINE_SERIES, half_angle)
        first[index] = radius * (cosine - sine) * (cosine + sine)
        second[index] = radius * np.float32(2) * sine * cosine


@compile_kernel(fastmath=True, nogil=True)
def round_to_multiples(values: Array, step: float, multiples: Array) -> None:
    """Set the integers `multiples` to `values` / `step`, rounded to nearest."""
    inverse_step = np.float32(1 / step)
    for index in range(len(values)):
        multiples[index] = np.int32(np.rint(np.float32(values[index]) * inverse_step))

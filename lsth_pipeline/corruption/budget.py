"""Conversion between the corrupted fraction ε and the budget k = ⌊εn⌋."""

from fractions import Fraction
from math import ceil, floor
from numbers import Real
from typing import Literal

import numpy as np

from lsth_pipeline.errors import InputError


def compute_row_budget(epsilon: float, n: int) -> int:
    """Return k = ⌊εn⌋, reading `epsilon` as a decimal: in floating point, 0.29·100 < 29.

    Raises:
        InputError: If `epsilon` is not a number in [0, 0.5).
    """
    if isinstance(epsilon, bool) or not isinstance(epsilon, Real) or not 0 <= epsilon < 0.5:
        raise InputError(f"epsilon must be a number in [0, 0.5), not {epsilon!r}")
    return min(floor(Fraction(str(epsilon)).limit_denominator(10**7) * n), compute_max_budget(n))


def compute_max_budget(n: int) -> int:
    """Return the largest budget that leaves a majority of the n rows clean."""
    return (n - 1) // 2


def resolve_budget(epsilon: float | Literal["auto"], n: int) -> int:
    """Return the budget for a solve's `epsilon`; "auto" allows the largest one."""
    return compute_max_budget(n) if epsilon == "auto" else compute_row_budget(epsilon, n)


def compute_epsilon(budget: int, n: int) -> float:
    """Return a short decimal ε whose budget is at least `budget`."""
    denominator = 10 ** len(str(n))
    return min(ceil(budget * denominator / n) / denominator, np.nextafter(0.5, 0))

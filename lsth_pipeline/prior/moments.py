"""Mergeable means and variances."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lsth_pipeline.linalg.operators import Array


@dataclass(frozen=True)
class Moments:
    """The count, means and sums of squared deviations of a set of samples."""

    count: int
    mean: Array
    squares: Array  # Σ (x − mean)²

    @classmethod
    def from_samples(cls, samples: Array) -> Self:
        """Compute the moments of each column of `samples`."""
        mean = samples.sum(axis=0, dtype=float) / max(len(samples), 1)
        deviations = samples - mean
        return cls(len(samples), mean, np.vecdot(deviations.T, deviations.T))

    def __add__(self, other: Self) -> Self:
        """Merge by Chan's formula. Rounding depends on the order, so callers must fix one."""
        if not (self.count and other.count):
            return self if self.count else other
        count, shift = self.count + other.count, other.mean - self.mean
        return type(self)(
            count,
            self.mean + shift * (other.count / count),
            self.squares + other.squares + shift**2 * (self.count * other.count / count),
        )

    @property
    def std(self) -> Array:
        return np.sqrt(self.squares / max(self.count - 1, 1))

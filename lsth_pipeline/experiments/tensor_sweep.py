"""Measurements of the tensor paper's claims over the dimension n and the density m/n^1.5."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np

from lsth_pipeline import limits
from lsth_pipeline.errors import InputError
from lsth_pipeline.experiments.tensors import compute_relative_error, sample_planted_tensor
from lsth_pipeline.tensor.atoms import Atoms
from lsth_pipeline.tensor.completion.solvers import CompletionOptions, complete_entries
from lsth_pipeline.tensor.entries import Entries, Floats
from lsth_pipeline.tensor.rademacher import bound_correlation_above, bound_correlation_below

# These strings are also the array names in a sweep store and the keys of `lsth sweep --json`.
QUANTITIES = ("tensor_error", "slice_error", "rademacher_lower", "rademacher_upper")
_BASELINE_SLICE_COUNT = 4  # Slices are identically distributed, so a small sample suffices.


@dataclass(frozen=True)
class Sweep:
    """A grid of completion experiments on planted n × n × n tensors.

    Attributes:
        sizes: The values of the dimension n.
        densities: The values of m/n^1.5, where m is the number of observed entries.
        rank: The rank of each planted tensor.
        noise: The noise standard deviation, relative to the root mean square entry.
        trials: The number of trials for each size and density.
        seed: The seed of all random draws.
    """

    sizes: tuple[int, ...] = (20, 40, 80)
    densities: tuple[float, ...] = (0.5, 1, 1.4, 2, 2.8, 4, 8, 16, 32, 45, 64, 88)
    rank: int = 2
    noise: float = 0.1
    trials: int = 5
    seed: int = 0

    def __post_init__(self) -> None:
        for size in self.sizes:
            limits.require_count(
                "the dimension n", size, _BASELINE_SLICE_COUNT, limits.MAX_SWEEP_DIMENSION
            )
        limits.require_count("rank", self.rank, 1, limits.MAX_TENSOR_RANK)
        limits.require_count("trials", self.trials, 1, limits.MAX_SWEEP_TRIALS)
        limits.require_count("seed", self.seed, 0, limits.MAX_SEED)
        if not 0 <= self.noise <= 1e6:
            raise InputError(f"noise must be in [0, 10⁶]; got {self.noise}")
        if not all(0 < density <= 1e6 for density in self.densities):
            raise InputError(f"densities must be in (0, 10⁶]; got {self.densities}")
        if not self.list_keys():
            raise InputError(
                f"no combination of n in {self.sizes} and density in {self.densities} "
                "gives between 1 and n³ entries"
            )

    def list_keys(self) -> list[dict[str, Any]]:
        """Return the n, density and trial index of each trial that has between 1 and n³ entries."""
        return [
            {"n": int(n), "density": float(density), "trial": trial}
            for n, density, trial in product(self.sizes, self.densities, range(self.trials))
            if 1 <= _count_entries(n, density) <= n**3
        ]

    def run_trial(self, key: Mapping[str, Any]) -> dict[str, float]:
        """Return the `QUANTITIES` of the trial `key`, which do not depend on the other trials."""
        n, entry_count = key["n"], _count_entries(key["n"], key["density"])
        rng = np.random.default_rng([self.seed, n, entry_count, key["trial"]])
        truth, entries = sample_planted_tensor((n, n, n), self.rank, entry_count, self.noise, rng)
        signs = entries.with_values(rng.choice(np.array([-1.0, 1.0]), size=entry_count))
        values = (
            compute_relative_error(_fit_atoms(entries), truth),
            _compute_slicewise_error(entries, truth),
            bound_correlation_below(signs, rng),
            bound_correlation_above(signs, rng),
        )
        return dict(zip(QUANTITIES, map(float, values), strict=True))


@dataclass(frozen=True)
class Measurements:
    """The results of a sweep.

    Attributes:
        sweep: The grid that was measured.
        values: An array indexed by size, density, trial and quantity; NaN where m > n³.
    """

    sweep: Sweep
    values: Floats

    @classmethod
    def from_trials(cls, sweep: Sweep, trials: Iterable[tuple[dict, dict]]) -> Self:
        """Arrange the (key, outputs) pair of each trial of `sweep` in one array."""
        shape = len(sweep.sizes), len(sweep.densities), sweep.trials, len(QUANTITIES)
        values = np.full(shape, np.nan)
        for key, outputs in trials:
            cells = np.outer(
                np.equal(sweep.sizes, key["n"]), np.equal(sweep.densities, key["density"])
            )
            values[cells, key["trial"]] = [outputs[name] for name in QUANTITIES]
        return cls(sweep, values)

    def get_quantity(self, quantity: str) -> Floats:
        """Return the values of one of `QUANTITIES`, indexed by size, density and trial."""
        return self.values[..., QUANTITIES.index(quantity)]

    def compute_means(self) -> list[dict[str, float]]:
        """Return the means over trials, as one record for each measured size and density."""
        means = self.values.mean(axis=2)
        return [
            {"n": self.sweep.sizes[size_index], "density": self.sweep.densities[density_index]}
            | dict(zip(QUANTITIES, means[size_index, density_index].tolist(), strict=True))
            for size_index, density_index in np.argwhere(~np.isnan(means[..., 0]))
        ]


def _count_entries(n: int, density: float) -> int:
    return round(density * n**1.5)


def _fit_atoms(entries: Entries) -> Atoms:
    return complete_entries(entries, CompletionOptions(threads=1)).atoms


def _compute_slicewise_error(entries: Entries, truth: Atoms) -> float:
    """Return the relative error of the paper's baseline, which completes each slice as a matrix."""
    first_factor, *other_factors = truth.factors
    sampled_slices = Atoms(truth.weights, (first_factor[:_BASELINE_SLICE_COUNT], *other_factors))
    expected = sampled_slices.to_dense()
    estimates = np.zeros_like(expected)
    for index in range(_BASELINE_SLICE_COUNT):
        in_slice = entries.take(entries.indices[:, 0] == index)
        if len(in_slice):
            matrix_entries = Entries(in_slice.indices[:, 1:], in_slice.values, in_slice.shape[1:])
            estimates[index] = _fit_atoms(matrix_entries).to_dense()
    return float(np.linalg.norm(estimates - expected) / np.linalg.norm(expected))

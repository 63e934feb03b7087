"""Additive offsets: a constant, and one term per slice of some modes.

An offset is a tensor of low rank, but one that is far larger than the rest of the signal conceals
that signal from the search. It is therefore subtracted first.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from lsth_pipeline.tensor.atoms import Atoms
from lsth_pipeline.tensor.entries import Entries, Floats, Indices, compute_rms

# A smaller offset, relative to the remainder, is well conditioned and the atoms fit it themselves.
_MIN_CONSTANT_TO_REMAINDER, _MIN_SLICE_TERM_TO_REMAINDER = 3, 10
_BACKFITTING_PASSES = 20  # On independently sampled entries, each pass gains about one digit.


@dataclass(frozen=True)
class Offsets:
    """The tensor `constant` + Σ `slice_terms[mode]`[index along that mode]."""

    constant: float = 0.0
    slice_terms: dict[int, Floats] = field(default_factory=dict)

    @property
    def rank(self) -> int:
        """The number of atoms that `to_atoms` returns, at most."""
        return len(self.slice_terms) or int(self.constant != 0)

    def evaluate_at(self, indices: Indices) -> Floats | float:
        """Return the offset at each row of `indices`."""
        return self.constant + sum(terms[indices[:, m]] for m, terms in self.slice_terms.items())

    def to_atoms(self, shape: tuple[int, ...]) -> Atoms:
        """Return the offsets as a tensor of the given `shape`."""
        if not self.slice_terms:
            return Atoms.from_constant(self.constant, shape)
        factors = [np.ones((size, self.rank)) for size in shape]
        for atom, (mode, terms) in enumerate(self.slice_terms.items()):
            factors[mode][:, atom] = terms + self.constant / self.rank
        return Atoms.from_factors(factors)


def find_dominant_offsets(entries: Entries) -> Offsets | None:
    """Return the offsets that are much larger than the rest of `entries`, if there are any."""
    mean = float(entries.values.mean())
    deviation = compute_rms(entries.values - mean)
    if not deviation:
        return None
    standardized, modes = (
        entries.with_values((entries.values - mean) / deviation),
        range(entries.order),
    )
    # Each mode's slice means explain some variance, and dominant terms explain nearly all of it.
    slice_means = (_compute_slice_means(standardized, m)[entries.indices[:, m]] for m in modes)
    if sum(np.mean(means**2) for means in slice_means) > 0.8:
        terms, remainder = _fit_slice_terms(standardized, modes)
        min_magnitude = _MIN_SLICE_TERM_TO_REMAINDER * remainder
        if dominant_modes := [m for m in modes if compute_rms(terms[m]) > min_magnitude]:
            terms, _ = _fit_slice_terms(standardized, dominant_modes)
            return Offsets(mean, {mode: deviation * terms[mode] for mode in dominant_modes})
    return Offsets(mean) if abs(mean) > _MIN_CONSTANT_TO_REMAINDER * deviation else None


def _fit_slice_terms(entries: Entries, modes: Sequence[int]) -> tuple[dict[int, Floats], float]:
    """Return least-squares terms for the slices of `modes`, and the root mean square residual."""
    terms = {mode: np.zeros(entries.shape[mode]) for mode in modes}
    for _ in range(_BACKFITTING_PASSES):
        for mode in modes:
            means = _compute_slice_means(entries, mode)
            terms[mode] += means
            entries = entries.with_values(entries.values - means[entries.indices[:, mode]])
    return terms, compute_rms(entries.values)


def _compute_slice_means(entries: Entries, mode: int) -> Floats:
    sums = np.bincount(entries.indices[:, mode], entries.values, entries.shape[mode])
    return sums / np.maximum(entries.count_per_slice(mode), 1)

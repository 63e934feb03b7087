"""The map between the observed values and the values that the atoms fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lsth_pipeline.errors import InputError
from lsth_pipeline.tensor.atoms import Atoms
from lsth_pipeline.tensor.completion.offsets import Offsets
from lsth_pipeline.tensor.entries import Entries, Floats, Indices, compute_rms


class Transform(NamedTuple):
    """An entrywise transform of the values.

    Attributes:
        apply: Maps an observed value to the scale of the atoms' sum Z.
        invert: Maps an entry of Z to a prediction.
        formula: The prediction, as text.
        min_value: The smallest value that `invert` returns.
    """

    apply: Callable[[Floats], Floats]
    invert: Callable[[Floats], Floats]
    formula: str
    min_value: float


def _clip_negative(values: Floats) -> Floats:
    return np.maximum(values, 0)


_TINY = float(np.finfo(float).tiny)

# The keys are stored in completions, and must not change.
TRANSFORMS = {
    "none": Transform(np.asarray, np.asarray, "Z", -np.inf),
    "nonnegative": Transform(np.asarray, _clip_negative, "max(Z, 0)", 0.0),
    "sqrt": Transform(
        lambda values: np.sqrt(_clip_negative(values)),
        lambda sums: _clip_negative(sums) ** 2,
        "max(Z, 0)²",
        0.0,
    ),
    "log": Transform(lambda values: np.log(np.maximum(values, _TINY)), np.exp, "exp(Z)", _TINY),
}


def is_in_domain(transform: str, values: Floats) -> bool:
    """Return whether `transform` can predict each of `values`."""
    return bool(values.min() >= TRANSFORMS[transform].min_value)


def require_domain(transform: str, values: Floats) -> None:
    """Raise `InputError` unless `transform` can predict each of `values`."""
    if not is_in_domain(transform, values):
        raise InputError(
            f"transform={transform!r} predicts {TRANSFORMS[transform].formula}, so it cannot fit "
            f"the value {values.min():.6g}"
        )


@dataclass(frozen=True)
class Encoding:
    """The normalisation y ↦ (transform(y) − offsets)/scale, whose output has mean square 1."""

    transform: str
    offsets: Offsets
    scale: float

    @classmethod
    def from_entries(
        cls, entries: Entries, transform: str, offsets: Offsets | None = None
    ) -> Encoding:
        """Fit the scale to `entries`. The `offsets` are on the transformed scale."""
        if offsets is None:
            # A logarithm's zero depends on the unit of the values, so it is always centred.
            offsets = Offsets(np.log(entries.values).mean() if transform == "log" else 0.0)
        unscaled = cls(transform, offsets, 1.0).encode_entries(entries)
        return cls(transform, offsets, compute_rms(unscaled.values) or 1.0)

    def encode_entries(self, entries: Entries) -> Entries:
        """Return `entries` with normalised values."""
        values = TRANSFORMS[self.transform].apply(entries.values)
        return entries.with_values(
            (values - self.offsets.evaluate_at(entries.indices)) / self.scale
        )

    def decode_values(self, encoded: Floats, indices: Indices) -> Floats:
        """Return the predictions at `indices`, where a normalised fit has the values `encoded`."""
        sums = encoded * self.scale + self.offsets.evaluate_at(indices)
        return TRANSFORMS[self.transform].invert(sums)

    def decode_atoms(self, atoms: Atoms, shift: float) -> Atoms:
        """Return Z for the normalised fit `atoms` + `shift`. The offsets become further atoms."""
        offsets = replace(self.offsets, constant=self.offsets.constant + shift * self.scale)
        return Atoms.from_sum([atoms.scale_weights(self.scale), offsets.to_atoms(atoms.shape)])

    def decode_noise(self, noise: float, encoded: Entries) -> float:
        """Return the scale, in the units of the values, of a `noise` in the values of `encoded`."""
        if self.transform in ("none", "nonnegative"):
            return noise * self.scale
        upper, lower = (
            self.decode_values(encoded.values + change, encoded.indices)
            for change in (noise, -noise)
        )
        return compute_rms(upper - lower) / 2

"""The `delocalization` source: data are clean if no group of k rows or fewer carries a component.

The search removes one such group at a time. A group must be separate from the other rows, and must
change their components, so a real small population that does not affect the result is retained.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lsth_pipeline.pca.candidates import compute_fraction
from lsth_pipeline.pca.result import OutlierGroup
from lsth_pipeline.pca.spectrum import EXTRA_EIGENPAIRS, Dataset, Spectrum

DOMINANT_FRACTION = 1 / 3  # of the first component; a few rows with as much determine its direction


class Screening[S: Spectrum](NamedTuple):
    """The outcome of the search.

    Attributes:
        groups: The groups of at most k rows that carry components.
        original: The spectrum of all rows.
        spectrum: The spectrum without the flagged groups.
        large_group: A separate group of more than k rows, if one carries a component.
    """

    groups: tuple[OutlierGroup, ...]
    original: S
    spectrum: S
    large_group: OutlierGroup | None = None


def screen_rows[S: Spectrum](dataset: Dataset[S], rank: int, budget: int) -> Screening[S]:
    """Find the groups that carry one of the top `rank` components, and flag `budget` rows at most.

    If the groups together exceed the budget, then some of them are real, and nothing shows which.
    Only those that would otherwise be the first component are then flagged.
    """
    spectra = [dataset.compute_spectrum(np.ones(dataset.n, bool), rank + EXTRA_EIGENPAIRS)]
    groups: list[OutlierGroup] = []
    while sum(len(group.rows) for group in groups) <= budget:
        if not (found := find_group(dataset, spectra[-1], rank, budget)):
            return Screening(tuple(groups), spectra[0], spectra[-1])
        group, remainder = found
        if len(group.rows) > budget:
            return Screening(tuple(groups), spectra[0], spectra[-1], group)
        groups.append(group)
        spectra.append(remainder)
    is_dominant = [
        compute_fraction(spectrum.vectors[:1], group.rows) > DOMINANT_FRACTION
        for group, spectrum in zip(groups[:-1], spectra, strict=False)
    ]
    count = [*is_dominant, False].index(False)
    groups[count:] = [replace(group, is_flagged=False) for group in groups[count:]]
    return Screening(tuple(groups), spectra[0], spectra[count])


def find_group[S: Spectrum](
    dataset: Dataset[S], spectrum: S, rank: int, budget: int
) -> tuple[OutlierGroup, S] | None:
    """Return a group that changes the top `rank` components, and the spectrum without it.

    A group of more than `budget` rows is returned only if there is no smaller one.
    """
    distinct = {rows.tobytes(): rows for rows in dataset.propose_groups(spectrum, budget)}
    candidates = list(distinct.values())
    variances = spectrum.compute_row_variances(rank)
    candidates.sort(key=lambda rows: (len(rows) > budget, -variances[rows].sum()))
    for rows in candidates:
        retained = spectrum.retained.copy()
        retained[rows] = False
        if retained.sum() <= max(rank + 1, dataset.n / 2):
            continue
        # The effect is at most the group's own variance, so most candidates need no decomposition.
        if variances[rows].sum() <= dataset.min_effect * compute_last_strength(spectrum, rank):
            continue
        remainder = dataset.compute_spectrum(retained, rank + EXTRA_EIGENPAIRS, spectrum)
        lost_variance = compute_lost_variance(spectrum, remainder, rank, dataset.is_centred)
        if lost_variance > dataset.min_effect * compute_last_strength(remainder, rank):
            effect = lost_variance / remainder.values[:rank].clip(0).sum()
            fraction = compute_fraction(spectrum.vectors[:rank], rows)
            return OutlierGroup(rows, fraction, float(effect)), remainder
    return None


def compute_lost_variance(
    spectrum: Spectrum, remainder: Spectrum, rank: int, is_centred: bool
) -> float:
    """Return how much less of the rows of `remainder` the components of `spectrum` explain."""
    vectors = spectrum.vectors[:rank, remainder.retained]
    if is_centred:
        vectors = vectors - vectors.mean(axis=1, keepdims=True)
    squared_norms = np.vecdot(vectors, vectors)
    explained = spectrum.values[:rank].clip(0) * squared_norms
    # That formula holds for a Gram matrix, and there it is at most the Rayleigh quotient. A
    # corruption can make the matrix indefinite, and then the quotient is the limit.
    overlaps = (vectors @ remainder.vectors[:, remainder.retained].T) ** 2
    excesses = overlaps @ (remainder.values - remainder.values[-1])
    quotients = remainder.values[-1] + excesses / squared_norms.clip(1e-300)
    return float(remainder.values[:rank].clip(0).sum() - np.minimum(explained, quotients).sum())


def compute_last_strength(spectrum: Spectrum, rank: int) -> float:
    """Return the last requested eigenvalue less the noise level, or rounding error if larger."""
    strength = spectrum.values[rank - 1] - spectrum.compute_noise_level(rank)
    return float(max(strength, 1e-5 * abs(spectrum.values[0])))

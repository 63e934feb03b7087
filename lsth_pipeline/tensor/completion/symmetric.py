"""Appendix A: the reduction from completing a tensor T of odd order d to the symmetric case.

Stack the factors of an atom with signs, s = (σ₁a, σ₂b, σ₃c), and average s⊗s⊗s over the signs
whose product is 1. The result is a symmetric tensor S of dimension n₁ + n₂ + n₃ and rank at most
r·2^(d−1). It equals T in each of the d! blocks that use every mode once, and is 0 elsewhere.
"""

from collections.abc import Callable
from itertools import permutations, product
from math import factorial, prod

import numpy as np

from lsth_pipeline import limits
from lsth_pipeline.errors import InputError
from lsth_pipeline.tensor.atoms import Atoms
from lsth_pipeline.tensor.entries import Entries


def embed_atoms(atoms: Atoms) -> Atoms:
    """Return the atoms of S, given the `atoms` of T."""
    order = _require_odd_order(atoms.shape)
    scale = (atoms.weights / 2 ** (order - 1)) ** (1 / order)
    stacked_factors = [
        scale
        * np.vstack([sign * factor for sign, factor in zip(signs, atoms.factors, strict=True)])
        for signs in product((1, -1), repeat=order)
        if prod(signs) == 1
    ]
    return Atoms.from_factors([np.hstack(stacked_factors)] * order)


def embed_entries(entries: Entries, rng: np.random.Generator) -> Entries:
    """Sample entries of S, given the `entries` of T.

    Each entry of T is assigned to one random block, and the zero blocks are sampled at the same
    density.
    """
    order, size = _require_odd_order(entries.shape), sum(entries.shape)
    sample_count = round(len(entries) / (factorial(order) * prod(entries.shape)) * size**order)
    limits.require_count(
        "the number of symmetric entries", sample_count, 1, limits.MAX_TENSOR_ENTRIES
    )
    offsets = np.cumsum([0, *entries.shape[:-1]])
    sampled_indices = np.unique(rng.integers(size, size=(sample_count, order)), axis=0)
    modes = np.sort(np.searchsorted(offsets, sampled_indices, side="right"), axis=1)
    zero_indices = sampled_indices[(np.diff(modes, axis=1) == 0).any(axis=1)]
    indices = np.vstack([rng.permuted(entries.indices + offsets, axis=1), zero_indices])
    values = np.append(entries.values, np.zeros(len(zero_indices)))
    return Entries.from_coordinates(indices, values, (size,) * order)


def extract_atoms(symmetric: Atoms, shape: tuple[int, ...]) -> Atoms:
    """Return the average of the d! copies of T, of the given `shape`, in an estimate of S."""
    blocks = [np.split(factor, np.cumsum(shape)[:-1]) for factor in symmetric.factors]
    copies = []
    for sources in permutations(range(len(shape))):
        first_factor, *other_factors = (blocks[source][mode] for mode, source in enumerate(sources))
        copies.append(Atoms.from_factors([first_factor * symmetric.weights, *other_factors]))
    return Atoms.from_average(copies)


def complete_by_embedding(
    entries: Entries, complete_symmetric: Callable[[Entries], Atoms], rng: np.random.Generator
) -> Atoms:
    """Complete T with `complete_symmetric`, which is any solver for symmetric tensors."""
    return extract_atoms(complete_symmetric(embed_entries(entries, rng)), entries.shape)


def _require_odd_order(shape: tuple[int, ...]) -> int:
    if len(shape) % 2 == 0:
        raise InputError(f"the symmetric embedding requires an odd order; got order {len(shape)}")
    return len(shape)

"""The random generators of a batch of samples."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence

from lsth_pipeline.ensembles.variates import Rng
from lsth_pipeline.linalg.operators import Array

# The constants of `SeedSequence`'s hash, whose output NumPy never changes. Its i-th input word is
# hashed with the i-th term of a geometric sequence, of which a seed of up to 128 bits uses 16.
INPUT_KEYS = np.array([0x43B0D7E5 * 0x931E8875**i % 2**32 for i in range(16, 21)], np.uint32)
OUTPUT_KEYS = np.array([0x8B51F9DD * 0x58F38DED**i % 2**32 for i in range(7)], np.uint32)
POOL_MULTIPLIER, INPUT_MULTIPLIER = 0xCA01F9DD, 0x4973F715


def spawn_generators(seed: int, indices: Sequence[int]) -> list[Rng]:
    """Return `Generator(SFC64(SeedSequence(seed, spawn_key=(index,))))` for each of `indices`.

    The hash is vectorised, because NumPy's takes a fifth of a small matrix's sampling time.
    """
    inputs = _hash_words(np.array(indices, np.uint32)[:, None], INPUT_KEYS)
    pools = POOL_MULTIPLIER * np.random.SeedSequence(seed).pool - INPUT_MULTIPLIER * inputs
    pools ^= pools >> 16
    states = _hash_words(pools.take(range(6), axis=1, mode="wrap"), OUTPUT_KEYS).view(np.uint64)
    seeds = (_HashedSeed(seed, index, state) for index, state in zip(indices, states, strict=True))
    return [np.random.Generator(np.random.SFC64(hashed)) for hashed in seeds]  # type: ignore[arg-type]


def _hash_words(words: Array, keys: Array) -> Array:
    products = (words ^ keys[:-1]) * keys[1:]
    return products ^ (products >> 16)


class _HashedSeed(ISpawnableSeedSequence):
    """`SeedSequence(seed, spawn_key=(index,))`, whose three-word SFC64 `state` is already known."""

    def __init__(self, seed: int, index: int, state: Array) -> None:
        self._seed, self._index, self._state = seed, index, state

    @cached_property
    def _sequence(self) -> np.random.SeedSequence:
        return np.random.SeedSequence(self._seed, spawn_key=(self._index,))

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
        is_known = (n_words, dtype) == (3, np.uint64)
        return self._state if is_known else self._sequence.generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> Any:
        return self._sequence.spawn(n_children)

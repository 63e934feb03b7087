"""The vectorised seeding, compared with NumPy's."""

import numpy as np
import pytest

from lsth_pipeline.limits import MAX_SAMPLES, MAX_SEED
from lsth_pipeline.prior.seeding import spawn_generators


@pytest.mark.parametrize("seed", [0, 7, 2**32, MAX_SEED])
def test_generators_and_their_children_match_numpy(seed):
    indices = [0, 1, 255, MAX_SAMPLES]
    for index, actual in zip(indices, spawn_generators(seed, indices), strict=True):
        sequence = np.random.SeedSequence(seed, spawn_key=(index,))
        expected = np.random.Generator(np.random.SFC64(sequence))
        assert actual.bytes(32) == expected.bytes(32)
        assert actual.spawn(2)[1].bytes(32) == expected.spawn(2)[1].bytes(32)

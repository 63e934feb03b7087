"""The choice of held-out entries, in the pattern in which entries are missing.

An entry with observed neighbours is easier to predict than one in a missing fibre or block. If the
missing cells are clustered, the tensor is therefore divided into tiles that contain whole clusters,
and some tiles hold out the entries that a shifted copy of the missing cells covers.
"""

from math import ceil, prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lsth_pipeline.tensor.entries import Entries, compute_row_keys

# Missing cells are clustered along a mode if its gaps account for this fraction of them,
_MIN_CLUSTERED_FRACTION = 0.2
_MIN_CLUSTERING_Z_SCORE = 5  # and if independent sampling cannot explain the adjacent entries.
_MIN_TILE_COUNT = 100  # With fewer tiles, a tenth of the entries is too small a sample of them.
_MAX_SHIFTS = 20  # Each shift covers the missing fraction of the entries, which may be small.


class Split(NamedTuple):
    """A partition of the entries into training and held-out entries.

    Attributes:
        is_held_out: True for each entry that is reserved for validation.
        is_clustered: Whether the missing cells, and so the held-out entries, form fibres or blocks.
    """

    is_held_out: NDArray[np.bool_]
    is_clustered: bool


def sample_split(entries: Entries, rng: np.random.Generator) -> Split:
    """Hold out about 10% of `entries`, decreasing to 5% for many independently sampled entries.

    The fraction is small because recovery near the threshold is sensitive to the entry count.
    """
    entries, _ = entries.remove_empty_slices()
    tile_shape = _choose_tile_shape(entries)
    if prod(tile_shape) > 1:
        is_held_out = _sample_shifted_gaps(entries, tile_shape, len(entries) // 10, rng)
        if is_held_out.any():
            return Split(is_held_out, is_clustered=True)
    held_out_count = min(len(entries) // 10, max(300, len(entries) // 20))
    is_held_out = np.zeros(len(entries), dtype=bool)
    is_held_out[rng.choice(len(entries), held_out_count, replace=False)] = True
    return Split(is_held_out, is_clustered=False)


def _choose_tile_shape(entries: Entries) -> list[int]:
    """Return tiles that span each clustered mode, halved until there are `_MIN_TILE_COUNT`."""
    gap_lengths = [_estimate_gap_length(entries, mode) for mode in range(entries.order)]
    tile_shape = [
        size if length > 1 else 1 for size, length in zip(entries.shape, gap_lengths, strict=True)
    ]
    while prod(tile_shape) > max(1, prod(entries.shape) / _MIN_TILE_COUNT):
        mode = np.argmax((np.array(tile_shape) - 1) / gap_lengths)
        tile_shape[mode] = ceil(tile_shape[mode] / 2)
    return tile_shape


def _estimate_gap_length(entries: Entries, mode: int) -> float:
    """Return the length of the gaps along `mode`, or 1 if the missing cells are not clustered.

    The estimate compares the number of adjacent pairs of entries with its expectation under
    independent sampling at each slice's own density. Gaps that cover a fraction f of the cells
    multiply that number by about 1/(1 − f).
    """
    size, entry_count = entries.shape[mode], len(entries)
    other_modes = [other for other in range(entries.order) if other != mode]
    keys = np.sort(entries.ravel_indices([*other_modes, mode]))
    pair_count = np.count_nonzero(keys[:-1][np.diff(keys) == 1] % size < size - 1)

    densities = [entries.count_per_slice(m) / entry_count for m in range(entries.order)]
    densities[mode] = np.append(densities[mode][1:], 0)  # The next cell is in the next slice.
    probabilities = entry_count * prod(map(np.take, densities, entries.indices.T, strict=True))
    expected_count = np.minimum(probabilities, 1).sum()
    max_count = np.count_nonzero(probabilities)
    excess, missing_fraction = pair_count - expected_count, 1 - expected_count / max(max_count, 1)
    min_excess = max(
        _MIN_CLUSTERED_FRACTION * missing_fraction * pair_count,
        _MIN_CLUSTERING_Z_SCORE * np.sqrt(expected_count * missing_fraction + 1),
    )
    if excess <= min_excess:
        return 1.0
    return float((max_count - expected_count + 1) / (max_count - pair_count + 1))


def _sample_shifted_gaps(
    entries: Entries, tile_shape: list[int], target_count: int, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Select about `target_count` entries that the gaps cover, after a cyclic shift per tile."""
    shape = entries.shape
    tile_keys = compute_row_keys(zip((entries.indices // tile_shape).T, shape, strict=True))
    tile_ids = np.unique(tile_keys, return_inverse=True)[1]
    tile_count = tile_ids.max() + 1
    is_covered = np.zeros(len(entries), dtype=bool)
    for _ in range(_MAX_SHIFTS):
        shifts = rng.integers(shape, size=(tile_count, entries.order))
        indices = np.vstack([entries.indices, (entries.indices + shifts[tile_ids]) % shape])
        keys, shifted_keys = np.split(compute_row_keys(zip(indices.T, shape, strict=True)), 2)
        is_covered |= ~np.isin(shifted_keys, keys)
        if np.count_nonzero(is_covered) >= target_count:
            break
    tile_order = rng.permutation(tile_count)
    cumulative_counts = np.bincount(tile_ids[is_covered], minlength=tile_count)[tile_order].cumsum()
    selected_tiles = tile_order[: cumulative_counts.searchsorted(target_count) + 1]
    is_held_out = is_covered & np.isin(tile_ids, selected_tiles)
    # A missing cell's slices have entries, so those of a held-out entry must keep some too.
    training = entries.take(~is_held_out)
    for mode, column in enumerate(entries.indices.T):
        is_held_out &= training.count_per_slice(mode)[column] > 0
    return is_held_out

"""The first pass over a table, which validates and identifies its values."""

from functools import partial

import numpy as np
import xxhash
from scipy import sparse

from lsth_pipeline.errors import InputError
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.pca.tables import Block, RowBlocks, Table, stack_rows

MAX_MAGNITUDE = 1e100  # sums of squares then stay finite in float64
FLOAT32_RANGE = 1e-10, 1e10  # likewise in float32, for the largest magnitude


def scan_table(blocks: RowBlocks, name: str = "the table") -> Table:
    """Return the `Table` of `blocks`, with an id that does not depend on how they are stored.

    Raises:
        InputError: If a value is infinite or too large, or every value is missing.
    """
    p = blocks.shape[1]
    multipliers = np.random.PCG64(0).random_raw(p) | np.uint64(1)
    rows = blocks.reduce_blocks(partial(_scan_block, multipliers), stack_rows)
    hashes, magnitudes, missing_counts = rows[:, 0], rows[:, 1].view(float), rows[:, 2]
    if (largest := magnitudes.max()) > MAX_MAGNITUDE:
        indices = np.flatnonzero(magnitudes > MAX_MAGNITUDE)
        value = "an infinite value" if np.isinf(magnitudes[indices[0]]) else "a value above 1e100"
        raise InputError(
            f"{name} has {value} in row {indices[0]}, counting from 0 (such rows: "
            f"{len(indices):,}); replace it by NaN to treat it as missing"
        )
    if (missing_counts == p).all():
        raise InputError(f"every value of {name} is missing (NaN)")
    is_single = blocks.dtype in (np.float16, np.float32)
    dtype = np.float32 if is_single and FLOAT32_RANGE[0] < largest < FLOAT32_RANGE[1] else float
    table_id = xxhash.xxh3_128_hexdigest(hashes.astype("<u8").tobytes())
    return Table(blocks, np.dtype(dtype), bool(missing_counts.any()), np.ones(p), table_id)


def _scan_block(multipliers: Array, block: Block, rows: slice) -> Array:
    """Return each row's hash, the bits of its largest magnitude, and its count of NaN.

    The hash is linear in the entries' bits, and so the same for sparse and dense storage.
    """
    is_sparse = sparse.issparse(block)
    values = np.add(block.data if is_sparse else block, 0.0, dtype=float, order="C")  # −0 + 0 is 0
    is_missing = np.isnan(values)
    if has_missing := is_missing.any():
        values[is_missing] = 0
    if is_sparse:
        magnitudes = np.zeros(block.shape[0])
        row_indices = np.repeat(np.arange(block.shape[0]), np.diff(block.indptr))
        np.maximum.at(magnitudes, row_indices, np.abs(values))
        missing_counts = np.bincount(row_indices[is_missing], minlength=len(magnitudes))
    else:
        magnitudes = np.maximum(values.max(axis=1), -values.min(axis=1))
        missing_counts = is_missing.sum(axis=1) if has_missing else np.zeros(len(values), int)
    if has_missing:
        values[is_missing] = np.inf  # NaN has many bit patterns, and no valid entry is infinite.
    bits = values.view(np.uint64)
    bits ^= bits >> np.uint64(32)
    if is_sparse:
        hashes = np.zeros(len(magnitudes), np.uint64)
        np.add.at(hashes, row_indices, bits * multipliers[block.indices])
    else:
        hashes = np.einsum("ij,j->i", bits, multipliers)
    return np.column_stack([hashes, magnitudes.view(np.uint64), missing_counts.astype(np.uint64)])

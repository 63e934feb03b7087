"""Synthetic corruptions, for experiments. Magnitudes assume entries of variance 1/n.

A corruption of a principal block (Definition 3.6) maps (block, n, rng) to a new block. One of whole
rows or of scattered entries takes (matrix, rows, rng), and changes the matrix in place.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lsth_pipeline.corruption.budget import compute_row_budget
from lsth_pipeline.ensembles import GOE
from lsth_pipeline.errors import InputError
from lsth_pipeline.limits import require_choice, require_count
from lsth_pipeline.linalg.operators import Array

type Rng = np.random.Generator

MAX_RELATIVE_ASYMMETRY = 1e-6  # allows the rounding error of a product in float32


class Corrupted(NamedTuple):
    """A corrupted matrix, and the sorted indices of its corrupted rows."""

    matrix: Array
    rows: Array


def example(block: Array, n: int, rng: Rng) -> Array:
    """Add 1/√n to every entry, as in Example 1.10."""
    return block + n**-0.5


def constant(block: Array, n: int, rng: Rng, norm: float = 3) -> Array:
    """Add a constant matrix of spectral norm `norm`."""
    return block + norm / len(block)


def signed(block: Array, n: int, rng: Rng, norm: float = 3) -> Array:
    """Add a rank-one matrix of random signs and spectral norm `norm`."""
    signs = rng.choice([-1, 1], len(block))
    return block + norm * np.outer(signs, signs) / len(block)


def low_rank(block: Array, n: int, rng: Rng, rank: int = 5, norm: float = 2) -> Array:
    """Add `rank` random orthogonal spikes, with eigenvalues that alternate between ±`norm`."""
    directions = np.linalg.qr(rng.standard_normal((len(block), rank)))[0]
    spikes = directions * norm * (-1) ** np.arange(directions.shape[1]) @ directions.T
    return block + (spikes + spikes.T) / 2


def noise(block: Array, n: int, rng: Rng, loudness: float = 5) -> Array:
    """Replace the block by Gaussian noise of standard deviation `loudness`/√n.

    At `loudness=1` this resamples a GOE block, which no method can detect.
    """
    return loudness * GOE().matrix(len(block), rng) * np.sqrt(len(block) / n)


def matching(block: Array, n: int, rng: Rng, weight: float = 1.5) -> Array:
    """Add `weight` on a random perfect matching. An unpaired row is matched with itself."""
    order = rng.permutation(len(block))
    corrupted_block = block.copy()
    corrupted_block[order, order[::-1]] += weight
    return corrupted_block


def bipartite(block: Array, n: int, rng: Rng, norm: float = 3) -> Array:
    """Add a constant between two random halves of the rows, of spectral norm about `norm`."""
    partition = rng.permutation(len(block)) % 2
    return block + 2 * norm / len(block) * np.not_equal.outer(partition, partition)


def heavy_tailed(block: Array, n: int, rng: Rng) -> Array:
    """Replace the block by Cauchy noise of scale 1/√n."""
    upper = np.triu(rng.standard_cauchy(block.shape)) / np.sqrt(n)
    return upper + np.triu(upper, 1).T


def clique(block: Array, n: int, rng: Rng, weight: float = 1) -> Array:
    """Set every off-diagonal entry to `weight`, in the units of a graph's adjacency matrix."""
    return np.where(np.eye(len(block), dtype=bool), block, weight)


CORRUPTIONS: dict[str, Callable[..., Array]] = {
    "example": example,
    "constant": constant,
    "signed": signed,
    "low_rank": low_rank,
    "noise": noise,
    "matching": matching,
    "bipartite": bipartite,
    "heavy_tailed": heavy_tailed,
    "clique": clique,
}


def scale_rows(matrix: Array, rows: Array, rng: Rng, factor: float = 3) -> Array:
    """Multiply each entry in one of `rows`, or in one of their columns, by `factor`."""
    matrix[rows] *= factor
    matrix[:, rows] = matrix[rows].T
    return rows


def shift_rows(matrix: Array, rows: Array, rng: Rng, shift: float = 1) -> Array:
    """Add `shift`/√n to each entry in one of `rows`, or in one of their columns."""
    matrix[rows] += shift / np.sqrt(len(matrix))
    matrix[:, rows] = matrix[rows].T
    return rows


def add_outliers(matrix: Array, rows: Array, rng: Rng, size: float = 50) -> Array:
    """Set one random off-diagonal entry of each of `rows`, and its transpose, to ±`size`/√n."""
    n = len(matrix)
    columns = (rows + rng.integers(1, max(n, 2), len(rows))) % n
    first, second = np.unique(np.sort([rows, columns], axis=0), axis=1)
    values = rng.choice([-size, size], len(first)) / np.sqrt(n)
    matrix[first, second] = matrix[second, first] = values
    return np.union1d(rows, columns)


# Each function returns the indices of the corrupted rows.
MATRIX_CORRUPTIONS: dict[str, Callable[..., Array]] = {
    "scaled_rows": scale_rows,
    "shifted_rows": shift_rows,
    "outliers": add_outliers,
}


def corrupt(
    matrix: Array,
    kind: str | Callable[..., Array] = "example",
    *,
    epsilon: float | None = None,
    rows: int | Sequence[int] | Array | None = None,
    seed: int | Rng | None = 0,
    **parameters: Any,
) -> Corrupted:
    """Corrupt a principal block, whole rows or scattered entries of a copy of `matrix`.

    Args:
        matrix: A symmetric matrix. Every kind except "clique" assumes entries of variance 1/n.
        kind: "example" (Example 1.10), "constant", "signed", "low_rank", "bipartite", "matching",
            "noise", "heavy_tailed" or "clique"; or a function from (block, n, rng) to a new block.
            "scaled_rows" and "shifted_rows" change whole rows and columns, and "outliers" one entry
            of each selected row.
        epsilon: The fraction of rows to select at random. Pass exactly one of `epsilon` and `rows`.
        rows: The number of rows to select at random, or their indices.
        seed: The seed for the selection of rows and for the new block.
        **parameters: Passed to the corruption: `loudness` for "noise"; `weight` for "matching" and
            "clique"; `norm` for "constant", "signed", "bipartite" and "low_rank", which also takes
            `rank`; `factor` for "scaled_rows"; `shift` for "shifted_rows"; `size` for "outliers".

    Returns:
        The corrupted copy, and the sorted indices of its corrupted rows.

    Raises:
        InputError: `kind` is unknown, or returns a block that is not finite, symmetric and of the
            same shape; a row is out of range; or not exactly one of `epsilon` and `rows` is passed.
    """
    corrupted = np.array(matrix.toarray() if hasattr(matrix, "toarray") else matrix, float)
    n, rng = len(corrupted), np.random.default_rng(seed)
    if epsilon is not None and rows is None:
        rows = compute_row_budget(epsilon, n)
    elif epsilon is not None or rows is None:
        raise InputError(
            f"exactly one of epsilon and rows is required; got epsilon={epsilon!r}, rows={rows!r}"
        )
    if np.ndim(rows) == 0:
        rows = rng.choice(n, require_count("rows", rows, 0, n), replace=False)
    valid_rows = [require_count("a row index", row, 0, n - 1) for row in np.ravel(rows)]
    row_indices = np.unique(np.array(valid_rows, int))
    if not callable(kind):
        require_choice("kind", kind, CORRUPTIONS | MATRIX_CORRUPTIONS)
        if kind in MATRIX_CORRUPTIONS:
            row_indices = MATRIX_CORRUPTIONS[kind](corrupted, row_indices, rng, **parameters)
            return Corrupted(corrupted, row_indices)
    corrupt_block = kind if callable(kind) else CORRUPTIONS[kind]
    if len(row_indices):
        block = np.ix_(row_indices, row_indices)
        new_block = corrupt_block(corrupted[block], n, rng, **parameters)
        corrupted[block] = _require_symmetric_block(new_block, len(row_indices))
    return Corrupted(corrupted, row_indices)


def _require_symmetric_block(block: Any, size: int) -> Array:
    """Return `block` as a finite, exactly symmetric size×size array, or raise `InputError`."""
    values = np.asarray(block)
    if values.shape != (size, size) or values.dtype.kind not in "biuf":
        raise InputError(
            f"the corruption `kind` returned a block of shape {values.shape} and dtype "
            f"{values.dtype}; expected real numbers of shape {(size, size)}"
        )
    if not np.isfinite(values).all():
        raise InputError("the corruption `kind` returned a block with NaN or an infinity")
    values = values.astype(float)
    asymmetry = np.abs(values - values.T).max()
    if asymmetry > MAX_RELATIVE_ASYMMETRY * np.abs(values).max():
        raise InputError(
            f"the corruption `kind` returned an asymmetric block: B and its transpose differ by "
            f"up to {asymmetry:.3g}; return (B + B.T) / 2"
        )
    return np.triu(values) + np.triu(values, 1).T

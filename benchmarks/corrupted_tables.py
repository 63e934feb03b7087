"""The real tables and the synthetic bad batches of `robust_pca.py`."""

from pathlib import Path

import numpy as np

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
RANKS = {"hgdp": 3, "mnist": 6, "pbmc": 5, "sp500": 3}
BAD_FRACTION, EPSILON = 0.04, 0.06
CORRUPTIONS = (
    "shift",
    "sparse shift",
    "random signs",
    "half along the first",
    "along a weaker one",
    "scaled rows",
    "near copies",
    "three batches",
    "same length",
)


def prepare_table(values, seed, *, scale=True, row_count=700, column_count=2000):
    """Sample rows, keep the columns of most variance, fill NaN, centre and optionally scale."""
    rng = np.random.default_rng(seed)
    table = values[np.sort(rng.permutation(len(values))[:row_count])].astype(float)
    table = np.nan_to_num(table - np.nanmean(table, axis=0))
    deviations = table.std(axis=0)
    columns = np.argsort(-deviations)[: min(column_count, np.count_nonzero(deviations))]
    return table[:, columns] / (deviations[columns] if scale else 1)


def load_table(name, seed, **options):
    values = np.load(DATA_DIRECTORY / "tables" / f"{name}.npz")["X"]
    values = values.clip(-0.15, 0.15) if name == "sp500" else values  # It has stock splits.
    return prepare_table(values, seed, scale=name != "mnist", **options)


def add_bad_batch(table, axes, kind, eigenvalue, rng):
    """Corrupt 4% of the rows so that they have about `eigenvalue`; return the table and the rows.

    `axes` are the clean table's first rank + 2 principal axes.
    """
    n, p = table.shape
    rows = np.sort(rng.choice(n, int(BAD_FRACTION * n), replace=False))
    batch, length = table[rows], (eigenvalue / len(rows)) ** 0.5

    def draw_direction(density=1.0):
        direction = rng.standard_normal(p) * (rng.permutation(p) < max(1, density * p))
        return direction / np.linalg.norm(direction)

    match kind:
        case "shift":
            batch = batch + length * draw_direction()
        case "sparse shift":
            batch = batch + length * draw_direction(0.05)
        case "random signs":
            batch = batch + length * np.outer(rng.choice([-1, 1], len(rows)), draw_direction())
        case "half along the first":
            batch = batch + length * (axes[0] + draw_direction()) / 2**0.5
        case "along a weaker one":
            batch = batch + length * axes[-1]
        case "scaled rows":
            batch = batch * eigenvalue**0.5 / np.linalg.norm(batch, 2)
        case "near copies":
            batch = 0.1 * batch + length * draw_direction()
        case "three batches":
            directions = np.array([draw_direction() for _ in range(3)])
            batch = batch + 3**0.5 * length * directions[np.arange(len(rows)) % 3]
        case "same length":
            shifted = batch + length * draw_direction()
            ratios = np.linalg.norm(batch, axis=1) / np.linalg.norm(shifted, axis=1)
            batch = shifted * ratios[:, None]
    corrupted = table.copy()
    corrupted[rows] = batch
    return corrupted, rows

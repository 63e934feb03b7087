"""Corruptions of whole rows and of scattered entries, in units of an entry's deviation."""

import numpy as np


def scale_rows(matrix, rows, factor):
    is_corrupted = np.isin(np.arange(len(matrix)), rows)
    return matrix * np.where(is_corrupted[:, None] | is_corrupted, factor, 1)


def shift_rows(matrix, rows, shift):
    is_corrupted = np.isin(np.arange(len(matrix)), rows)
    return matrix + shift / len(matrix) ** 0.5 * (is_corrupted[:, None] | is_corrupted)


def add_outliers(matrix, count, size, seed=0):
    rng, n = np.random.default_rng(seed), len(matrix)
    chosen = rng.choice(n * (n - 1) // 2, count, replace=False)
    rows, columns = (indices[chosen] for indices in np.triu_indices(n, 1))
    corrupted = matrix.copy()
    corrupted[rows, columns] = corrupted[columns, rows] = rng.choice([-size, size], count) / n**0.5
    return corrupted

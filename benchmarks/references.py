"""Robust PCA with a reference, and the error of `denoised_scores`, on the real tables.

uv run python benchmarks/references.py screening|alarms|denoising DATA [SEED_COUNT]
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from scipy.linalg import eigh

import corrupted_tables
import lsth_pipeline as lsth
from corrupted_tables import CORRUPTIONS, EPSILON, RANKS, add_bad_batch, load_table
from lsth_pipeline.cluster.local import start_local_cluster

SIZES = {"hgdp": (900, 400), "mnist": (1000, 500), "pbmc": (450, 250), "sp500": (300, 150)}
# Each reference leaves enough rows for several disjoint batches.
ALARM_SIZES = {"hgdp": (450, 100), "mnist": (500, 100), "pbmc": (300, 50), "sp500": (200, 50)}
FEATURE_COUNTS = ("hgdp", 300), ("hgdp", 800), ("pbmc", 250), ("sp500", 400), ("mnist", 60)


def compute_pca(table, rank):
    """Return the top eigenvalues, the axes as rows, and the scores."""
    centred = table - table.mean(axis=0)
    values, vectors = eigh(centred @ centred.T, subset_by_index=[len(table) - rank, len(table) - 1])
    values, vectors = values[::-1], vectors[:, ::-1]
    return values, (centred.T @ vectors / values**0.5).T, vectors


def split_table(name, seed, reference_size, row_count):
    table = np.random.default_rng(seed).permutation(load_table(name, seed, row_count=row_count))
    return table[:reference_size], table[reference_size:]


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))


def measure_screening(seeds, estimate):
    print_header("Table", "Reference, batch", "PCA", "`fit_pca`", "Oracle", "Clean batches flagged")
    for name, (size, n) in SIZES.items():
        rank, losses, alarm_count = RANKS[name], [], 0
        for seed in seeds:
            reference, clean = split_table(name, seed, size, size + n)
            prior = estimate(reference=reference, n=n, n_components=rank)
            fit = partial(lsth.fit_pca, n_components=rank, epsilon=EPSILON, prior=prior)
            alarm_count += fit(clean).status != "consistent"
            values, axes, _ = compute_pca(clean, rank + 2)
            rng = np.random.default_rng(seed)
            for kind in CORRUPTIONS:
                for eigenvalue in 1.2 * values[rank - 1], 2 * values[0]:
                    table, rows = add_bad_batch(clean, axes, kind, eigenvalue, rng)
                    oracle = compute_pca(np.delete(table, rows, axis=0), rank)[1]
                    estimates = compute_pca(table, rank)[1], fit(table).components, oracle
                    variances = [np.var(clean @ basis.T, axis=0).sum() for basis in estimates]
                    losses.append(1 - n * np.array(variances) / values[:rank].sum())
        means = (f"{loss:.4f}" for loss in np.mean(losses, axis=0))
        print_row(f"`{name}`", f"{size:,}, {n}", *means, f"{alarm_count} of {len(seeds)}")


def measure_alarms(seeds, estimate):
    print_header("Table", "Reference, batch", "Clean batches flagged", "`alpha_achieved`")
    for name, (size, n) in ALARM_SIZES.items():
        alarms, rates = [], []
        for seed in seeds:
            reference, others = split_table(name, seed, size, size + 20 * n)
            prior = estimate(reference=reference, n=n, n_components=RANKS[name])
            rates.append(prior.alpha_achieved)
            for batch in np.split(others[: len(others) // n * n], len(others) // n):
                alarms.append(lsth.fit_pca(batch, RANKS[name], prior=prior).status != "consistent")
        count = f"{sum(alarms)} of {len(alarms)}"
        print_row(f"`{name}`", f"{size}, {n}", count, f"{np.mean(rates):.1%}")


def measure_denoising(seeds, estimate):
    print_header("Table", "Features", "`scores`", "`denoised_scores`", "Ratio")
    for name, count in FEATURE_COUNTS:
        errors = []
        for seed in seeds:
            table = np.random.default_rng(seed).permutation(load_table(name, seed), axis=1)
            truth = compute_pca(table[:, count:], rank := RANKS[name])[2]
            result = lsth.fit_pca(table[:, :count], rank, epsilon=0)
            bases = (np.linalg.qr(scores).Q for scores in (result.scores, result.denoised_scores))
            errors.append([1 - np.sum((truth.T @ basis) ** 2) / rank for basis in bases])
        plain, denoised = np.mean(errors, axis=0)
        print_row(f"`{name}`", count, f"{plain:.3f}", f"{denoised:.3f}", f"{denoised / plain:.2f}")


def main(part, data_directory, seed_count="3"):
    corrupted_tables.DATA_DIRECTORY = Path(data_directory)
    measure = {
        "screening": measure_screening,
        "alarms": measure_alarms,
        "denoising": measure_denoising,
    }[part]
    with start_local_cluster(0) as client:
        measure(range(int(seed_count)), partial(lsth.estimate, client=client, progress=False))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Robust PCA without a reference: accuracy on real data, speed, and a table larger than memory.

    uv run python benchmarks/robust_pca.py accuracy [TABLE...] [--seeds 1]
    uv run python benchmarks/robust_pca.py matrices | speed | out-of-core

`accuracy` also runs robpy's ROBPCA if it is installed. It pins an older scikit-learn, so:

    uv pip install seaborn statsmodels tqdm && uv pip install --no-deps robpy
"""

import argparse
import tempfile
import time
import tracemalloc
from collections import defaultdict
from importlib.util import find_spec

import numpy as np

import lsth_pipeline as lsth
from corrupted_tables import (
    CORRUPTIONS,
    DATA_DIRECTORY,
    EPSILON,
    RANKS,
    add_bad_batch,
    load_table,
    prepare_table,
)
from trials import print_header, print_row

TABLES = (*RANKS, "hgdp-200", "digits", "breast_cancer", "china", "flower")


def load_named_table(name, seed):
    """Return a prepared table and its number of components."""
    from sklearn import datasets, feature_extraction

    if name in RANKS:
        return load_table(name, seed), RANKS[name]
    if name == "hgdp-200":
        return load_table("hgdp", seed, column_count=200), RANKS["hgdp"]
    if name == "digits":
        return prepare_table(datasets.load_digits().data, seed, scale=False), 5
    if name == "breast_cancer":
        return prepare_table(datasets.load_breast_cancer().data, seed), 3
    image = datasets.load_sample_image(f"{name}.jpg")
    patches = feature_extraction.image.extract_patches_2d(
        image, (10, 10), max_patches=700, random_state=seed
    )
    return prepare_table(patches.reshape(700, -1), seed, scale=False), 3


def compute_axes(table, rank):
    from sklearn.decomposition import PCA

    return PCA(rank, svd_solver="arpack", random_state=0).fit(table.astype("f4")).components_


def run_baselines(table, rank):
    """Yield each baseline's name and axes. A filter drops the ⌊εn⌋ rows of the highest score."""
    from sklearn.base import BaseEstimator
    from sklearn.ensemble import IsolationForest
    from sklearn.utils.validation import validate_data

    centred = table - np.median(table, axis=0)
    norms = np.linalg.norm(centred, axis=1)
    kept_count = len(table) - int(EPSILON * len(table))
    yield "PCA", compute_axes(table, rank)
    yield "Spherical", compute_axes(centred / norms[:, None], rank)
    yield "Longest rows", compute_axes(table[np.argsort(norms)[:kept_count]], rank)
    scores = -IsolationForest(random_state=0).fit(table).score_samples(table)
    yield "Isolation forest", compute_axes(table[np.argsort(scores)[:kept_count]], rank)
    if find_spec("robpy"):
        from robpy.pca import ROBPCA

        BaseEstimator._validate_data = validate_data  # robpy 0.0.6 calls this removed method.
        estimator = ROBPCA(n_components=rank, random_seed=0).fit(table)
        yield "ROBPCA", np.linalg.qr(estimator.components_).Q.T


def measure_accuracy(args):
    for index, name in enumerate(args.tables or TABLES):
        losses, flagged_count = defaultdict(list), 0
        for seed in range(args.first_seed, args.first_seed + args.seeds):
            (clean, rank), rng = load_named_table(name, seed), np.random.default_rng(seed)
            axes = compute_axes(clean, rank + 2)
            eigenvalues = np.sum((clean @ axes.T) ** 2, axis=0)[:rank]
            flagged_count += len(lsth.fit_pca(clean, rank, epsilon=EPSILON).corrupted)
            for kind in CORRUPTIONS:
                for eigenvalue in 1.2 * eigenvalues[-1], 2 * eigenvalues[0]:
                    table, rows = add_bad_batch(clean, axes, kind, eigenvalue, rng)
                    result = lsth.fit_pca(table.astype("f4"), rank, epsilon=EPSILON)
                    oracle = compute_axes(np.delete(table, rows, axis=0), rank)
                    estimates = dict(run_baselines(table, rank), fit_pca=result.components)
                    for method, estimate in (estimates | {"Oracle": oracle}).items():
                        explained = np.sum((clean @ estimate.T) ** 2)
                        losses[method].append(1 - explained / eigenvalues.sum())
        if not index:
            print_header("Table", *losses, "Flagged, untouched")
        print_row([name, *(f"{np.mean(values):.4f}" for values in losses.values()), flagged_count])


def solve_pca(matrix, rank, epsilon):
    return lsth.solve(matrix, epsilon=epsilon, problem="pca", n_components=rank, progress=False)


def measure_matrices(args):
    """Add a block on 4% of a Gram matrix's rows, or a clique on 9% of a network's nodes."""
    import networkx as nx

    print_header("Matrix", "Flagged, untouched", "F score", "1 − cos² of `v`", "Of Y's eigenvector")
    for name in args.tables or (*RANKS, "football", "polbooks"):
        rank = 1 if name in RANKS else 2
        if name in RANKS:
            table = load_table(name, args.first_seed, row_count=400)
            clean, epsilon = table @ table.T, EPSILON
            norm = 2 * np.linalg.eigvalsh(clean)[-1]
            observed, rows = lsth.corrupt(clean, "signed", epsilon=0.04, norm=norm)
        else:
            clean = nx.to_numpy_array(nx.read_gml(DATA_DIRECTORY / "networks" / f"{name}.gml"))
            n, epsilon, observed = len(clean), 0.119, clean.copy()
            rows = np.random.default_rng(args.first_seed).choice(n, round(0.09 * n), replace=False)
            observed[np.ix_(rows, rows)] = 1 - np.eye(len(rows))
        result = solve_pca(observed, rank, epsilon)
        flagged = result.corrupted
        score = 2 * len(np.intersect1d(flagged, rows)) / (len(flagged) + len(rows))
        expected, plain = (np.linalg.eigh(matrix)[1][:, -1] for matrix in (clean, observed))
        losses = (f"{1 - (vector @ expected) ** 2:.4f}" for vector in (result.v, plain))
        print_row([name, len(solve_pca(clean, rank, epsilon).corrupted), f"{score:.2f}", *losses])


def sample_rows(n, p, seed):
    """Return five factors under unit noise, in float32, with every 25th row shifted."""
    loadings = np.random.default_rng(0).standard_normal((6, p), np.float32) / p**0.5
    rng = np.random.default_rng(seed)
    factors = rng.standard_normal((n, 6), np.float32) * np.float32([10, 8, 6, 5, 4, 0])
    factors[::25, 5] = 50
    table = rng.standard_normal((n, p), np.float32)
    table += factors @ loadings
    return table


def measure_speed(args):
    from sklearn.decomposition import PCA

    table = sample_rows(100_000, 1000, 1)
    print_header("Method", "Processor time, s", "Peak extra memory, in tables")
    methods = {
        "scikit-learn, randomised": PCA(5, svd_solver="randomized", random_state=0).fit,
        "`fit_pca`": lambda table: lsth.fit_pca(table, 5, epsilon=EPSILON),
    }
    for name, fit in methods.items():
        fit(table[:1000])  # imports
        tracemalloc.start()
        start = time.process_time()
        result = fit(table)
        seconds, peak_bytes = time.process_time() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print_row([name, f"{seconds:.1f}", f"{peak_bytes / table.nbytes:.2f}"])
    assert np.array_equal(result.corrupted, np.arange(0, len(table), 25))


def measure_out_of_core(args, chunk_rows=5000, p=1000):
    import zarr
    from distributed import Client

    n, memory_limit = args.chunks * chunk_rows, 400e6
    print_header("Table, GB", "Worker's memory limit, GB", "Status", "Flagged", "Corrupted")
    with tempfile.TemporaryDirectory() as directory:
        array = zarr.create_array(
            directory, shape=(n, p), chunks=(chunk_rows, p), dtype="f4", compressors=None
        )
        for start in range(0, n, chunk_rows):
            array[start : start + chunk_rows] = sample_rows(chunk_rows, p, start + 1)
        options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
        with Client(memory_limit=memory_limit, host="127.0.0.1", **options) as client:
            result = lsth.fit_pca(directory, 5, epsilon=EPSILON, client=client)
    print_row([4e-9 * n * p, memory_limit / 1e9, result.status, len(result.corrupted), n // 25])


if __name__ == "__main__":
    measurements = {
        "accuracy": measure_accuracy,
        "matrices": measure_matrices,
        "speed": measure_speed,
        "out-of-core": measure_out_of_core,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=measurements)
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=10)
    parser.add_argument("--chunks", type=int, default=60)
    arguments = parser.parse_args()
    measurements[arguments.measurement](arguments)

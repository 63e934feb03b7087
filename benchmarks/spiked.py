"""Spiked matrices: `solve` with a fitted prior against eigenvectors, and against the baselines.

    uv run python benchmarks/spiked.py [signals] [batches] [baselines] [--seeds 4] [--store PATH]

Overlaps are cos² with the signal, as means over the seeds. Priors have 1,400 samples.
With --store, the tables `signals` and `batches` resume from that path.
"""

import argparse
from collections import Counter
from functools import partial

import numpy as np
from scipy.sparse.linalg import eigsh

import lsth_pipeline as lsth
from lsth_pipeline.api.trials import TrialGrid
from lsth_pipeline.ensembles.spiked.signals import build_histogram_signal
from lsth_pipeline.store.trials import CHECKPOINT, TrialStore
from trials import EPSILON, print_header, print_row

SAMPLES = 1400
# The problem and the ensemble of each spiked model, at strength 2.
MODELS = {
    "non-negative PCA": ("nnpca", lsth.Spiked(2, build_histogram_signal([0, 1], [0.7, 0.3]))),
    "sparse PCA": ("pca-sparse=0.2", "spiked=2"),
    "ℤ₂ synchronisation": ("pca-signs", "spiked=2"),
}
METHOD_LABELS = {
    "amp": "Plain AMP",
    "cleaning-spectral": "Cleaning, spectral start",
    "zeroed": "True block zeroed",
    "lsth": "lsth",
}
COLUMNS = "Eigenvector of Y", "Of the clean matrix", "`v`", "Worst gain", "Rows wrong", "Status"


def compute_eigenvector_overlap(matrix, signal):
    return (eigsh(matrix, k=1, which="LA", tol=1e-5, v0=matrix[0])[1][:, 0] @ signal) ** 2


def sample_spiked_trial(signal_name, seed, n=2000):
    clean, signal = lsth.Spiked(2, signal_name).planted(n, seed)
    return clean, *lsth.corrupt(clean, "constant", epsilon=EPSILON, norm=3, seed=seed), signal


def sample_batch_effect_trial(build_matrix, shift, seed, n=1000, features=5000):
    """Sample data with a ±1 signal of strength 2, and add one N(0, shift²) vector to 5% of rows."""
    rng = np.random.default_rng(seed)
    signal, rows = rng.choice([-1, 1], n) / n**0.5, rng.choice(n, int(EPSILON * n), replace=False)
    data = rng.standard_normal((n, features))
    data += np.outer(signal, rng.normal(0, (4 * n / features) ** 0.25, features))
    clean = build_matrix(data)
    data[rows] += rng.normal(0, shift, features)
    return clean, build_matrix(data), rows if shift else [], signal


def compute_centred_gram(data):
    centred = data - data.mean(axis=0)
    return centred @ centred.T


def score_trial(problem, clean, observed, rows, signal):
    result = lsth.solve(observed, epsilon=EPSILON, problem=problem, samples=SAMPLES, progress=False)
    overlaps = (
        compute_eigenvector_overlap(observed, signal),
        compute_eigenvector_overlap(clean, signal),
        (result.v @ signal) ** 2,
    )
    metrics = [*map(float, overlaps), len(np.setxor1d(rows, result.corrupted))]
    return {"status": str(result.status), "metrics": metrics}


def print_trial_summary(name, problem, sample_trial, seeds, store):
    grid = TrialGrid(({"row": name, "seed": seed} for seed in seeds), store)
    # The trials run in this process, since each solve estimates its fitted prior on Dask.
    for key in grid.list_missing():
        grid.record(key, score_trial(problem, *sample_trial(key["seed"])))
    statuses = Counter(trial.outputs["status"] for trial in grid.list_trials())
    metrics = [trial.outputs["metrics"] for trial in grid.list_trials()]
    observed_overlaps, clean, lsth_overlaps, error_counts = np.transpose(metrics)
    cells = [f"{column.mean():.3f}" for column in (observed_overlaps, clean, lsth_overlaps)]
    cells += [f"{(lsth_overlaps - clean).min():+z.3f}", f"{error_counts.sum():.0f}"]
    cells += [", ".join(f"{count} {status}" for status, count in statuses.items())]
    print_row([name, *cells])


def measure_signals(seeds, store):
    print_header("Signal, problem", *COLUMNS)
    for signal_name, problem in [
        ("gaussian", "pca"),
        ("signs", "pca-signs"),
        ("sparse", "pca-sparse"),
    ]:
        print_trial_summary(
            f"{signal_name}, `{problem}`",
            problem,
            partial(sample_spiked_trial, signal_name),
            seeds,
            store,
        )


def measure_batch_effects(seeds, store):
    print_header("Matrix, shift", *COLUMNS)
    for name, build_matrix, shifts in [
        ("correlation", np.corrcoef, (0, 0.2, 0.3, 1)),
        ("covariance", np.cov, (0.2, 1)),
        ("Gram, features centred", compute_centred_gram, (0, 1)),
    ]:
        for shift in shifts:
            print_trial_summary(
                f"{name}, {shift}",
                "pca",
                partial(sample_batch_effect_trial, build_matrix, shift),
                seeds,
                store,
            )


def measure_baselines(seeds, n):
    print_header("Model", "AMP on the clean matrix", *METHOD_LABELS.values(), "Certified")
    for name, (problem, ensemble) in MODELS.items():
        dataset = lsth.run_experiment(
            n=n,
            epsilon=EPSILON,
            corruption="constant:norm=3",
            methods=METHOD_LABELS,
            trials=len(seeds),
            problem=problem,
            ensemble=ensemble,
            samples=SAMPLES,
        )
        means = dataset[["signal_overlap", "loss"]].mean("trial").squeeze()
        cells = (
            f"{overlap:.3f} ({loss:.3f})"
            for overlap, loss in zip(means.signal_overlap.values, means.loss.values, strict=True)
        )
        certified = f"{dataset.verified.sum().item():.0f} of {len(seeds)}"
        print_row([name, dataset.clean_signal_overlap.mean().item(), *cells, certified])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=["signals", "batches", "baselines"])
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--n", type=int, default=2000, help="the size in `baselines`")
    parser.add_argument("--store")
    args = parser.parse_args()
    trial_store = args.store and TrialStore.open_or_create(args.store, CHECKPOINT, {})
    tables = {
        "signals": partial(measure_signals, store=trial_store),
        "batches": partial(measure_batch_effects, store=trial_store),
        "baselines": partial(measure_baselines, n=args.n),
    }
    for table in args.tables or tables:
        tables[table](range(args.seeds))

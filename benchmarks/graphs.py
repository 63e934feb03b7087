"""Gset graphs with a planted clique of 40 nodes, solved with a fitted prior.

uv run python benchmarks/graphs.py GSET_DIRECTORY
"""

import sys
from pathlib import Path

import numpy as np

import lsth_pipeline as lsth
from lsth_pipeline.experiments.baselines import compute_loss
from trials import print_header, print_row

SEED_COUNT = 20


def standardize_graph(graph):
    weights = graph[np.triu_indices(len(graph), 1)]
    matrix = (graph - weights.mean()) / (weights.std() * np.sqrt(len(graph)))
    np.fill_diagonal(matrix, 0)
    return matrix


def run_trial(graph, seed):
    observed, rows = lsth.corrupt(graph, "clique", rows=40, seed=seed)
    result, reference = lsth.solve(observed, epsilon=0.06), lsth.run_amp(standardize_graph(graph))
    return [
        compute_loss(lsth.run_amp(standardize_graph(observed)), reference),
        compute_loss(result.v, reference),
        np.array_equal(result.corrupted, rows),
        result.status == "repaired" and lsth.verify(observed, result).ok,
    ]


if __name__ == "__main__":
    print_header(
        "Graph",
        "Uncorrupted",
        "Plain AMP",
        "lsth",
        "lsth, maximum",
        "Exactly the clique",
        "Repaired and verified",
    )
    for name in ("G1", "G6", "G22"):
        graph = lsth.read_matrix(Path(sys.argv[1]) / name)
        plain_losses, lsth_losses, is_exact, is_verified = np.array(
            [run_trial(graph, seed) for seed in range(SEED_COUNT)]
        ).T
        counts = (f"{flags.sum():.0f} of {SEED_COUNT}" for flags in (is_exact, is_verified))
        print_row(
            [
                name,
                lsth.solve(graph, epsilon=0.06).status,
                plain_losses.mean(),
                lsth_losses.mean(),
                lsth_losses.max(),
                *counts,
            ]
        )

"""The time and memory of `lsth solve` and `lsth verify` on the edge list of a large random graph.

uv run python benchmarks/sparse_graphs.py [NODE_COUNT [PROBLEM ...]]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from trials import print_header, print_row

MEAN_DEGREE, CLIQUE_SIZE, EPSILON = 10, 100, 0.01


def run_command(*args):
    """Return the JSON output, the CPU time and the peak memory of `lsth`, with its workers."""
    command = [Path(sys.executable).with_name("lsth"), *map(str, args), "--json"]
    start, peak_bytes = os.times(), 0
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                tree = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in tree))
            time.sleep(0.2)
        output.seek(0)
        seconds = sum(os.times()[2:4]) - sum(start[2:4])
        return json.load(output), f"{seconds:.0f} s, {peak_bytes / 1e9:.2f} GB"


def write_graph(path, n, clique):
    pairs = np.random.default_rng(0).integers(n, size=(n * MEAN_DEGREE // 2, 2))
    pairs = np.vstack([pairs, clique[np.transpose(np.triu_indices(len(clique), 1))]])
    edges = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0)
    np.savetxt(
        path, np.insert(edges + 1, 2, 1, axis=1), "%d", header=f"{n} {len(edges)}", comments=""
    )


def measure_problem(directory, n, problem):
    graph, store = directory / "graph.txt", directory / "result.zarr"
    for size in 0, CLIQUE_SIZE:
        clique = np.sort(np.random.default_rng(1).choice(n, size, replace=False))
        write_graph(graph, n, clique)
        options = "--epsilon", EPSILON, "--problem", problem, "--out", store, "--overwrite"
        result, solve_cost = run_command("solve", graph, *options)
        verification, verify_cost = run_command("verify", graph, store)
        is_exact = result["corrupted"] == clique.tolist()
        print_row(
            [problem, size, result["status"], is_exact, solve_cost, verification["ok"], verify_cost]
        )


if __name__ == "__main__":
    node_count = int(sys.argv[1]) if sys.argv[1:] else 200_000
    print_header("Problem", "Clique", "Status", "Exact rows", "Solve", "Verified", "Verify")
    with tempfile.TemporaryDirectory() as name:
        for problem_name in sys.argv[2:] or ("nnpca", "maxcut", "pca"):
            measure_problem(Path(name), node_count, problem_name)

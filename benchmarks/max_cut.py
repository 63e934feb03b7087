"""Max-Cut on sparse Gset graphs, against the simulated annealing of dwave-samplers.

uv run --with dwave-samplers python benchmarks/max_cut.py GSET_DIRECTORY

Times are CPU times on one thread, with the prior cached. The baseline has its default schedule, and
its sweeps grow until one run matches the median cut of `lsth.solve`, or reach the last count.
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np
from dwave.samplers import SimulatedAnnealingSampler
from scipy.sparse import triu
from threadpoolctl import threadpool_limits

import lsth_pipeline as lsth
from trials import print_header, print_row

BEST_KNOWN_CUTS = {"G55": 10299, "G70": 9591}  # as published for Gset
SEED_COUNT = 5
SWEEP_COUNTS = 8_000, 32_000, 128_000


def solve_graph(path, seed):
    start = time.process_time()
    result = lsth.solve(path, epsilon=0.05, problem="maxcut", seed=seed, progress=False)
    return result.cut_as_given.weight, time.process_time() - start


def run_baseline(path, target_cut):
    edges = triu(lsth.read_matrix(path, sparse=True))
    couplings = dict(zip(zip(*edges.coords, strict=True), edges.data, strict=True))
    for sweep_count in SWEEP_COUNTS:
        start = time.process_time()
        samples = SimulatedAnnealingSampler().sample_ising(
            {}, couplings, num_sweeps=sweep_count, seed=0
        )
        cut, seconds = (edges.sum() - samples.first.energy) / 2, time.process_time() - start
        if cut >= target_cut:
            break
    return cut, seconds


if __name__ == "__main__":
    print_header(
        "Graph", "Best known", "Cut (lowest)", "Time", "Peak memory", "dwave-samplers", "Ratio"
    )
    for name, best_cut in BEST_KNOWN_CUTS.items():
        path = Path(sys.argv[1]) / name
        solve_graph(path, 0)  # estimates the prior
        with threadpool_limits(1):
            cuts, times = np.transpose([solve_graph(path, seed) for seed in range(SEED_COUNT)])
        cut, seconds = np.median(cuts), np.median(times)
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        baseline_cut, baseline_seconds = run_baseline(path, cut)
        print_row(
            [
                name,
                best_cut,
                f"{cut:.0f} ({cuts.min():.0f})",
                f"{seconds:.2f} s",
                f"{megabytes:.0f} MB",
                f"{baseline_cut:.0f} in {baseline_seconds:.1f} s",
                f"{baseline_seconds / seconds:.1f}×",
            ]
        )

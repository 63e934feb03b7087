"""Benchmark one sample, a whole `estimate`, AMP alone, and a solve with cold caches.

uv run python benchmarks/sampling.py baseline | samples | priors | large | amp | first GRAPH...
"""

import os
import resource
import sys
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from subprocess import run
from tempfile import TemporaryDirectory
from timeit import timeit

import numpy as np
from threadpoolctl import threadpool_limits

import lsth_pipeline as lsth
from lsth_pipeline.amp import build_problem
from lsth_pipeline.api.prior_config import PriorConfig
from lsth_pipeline.linalg.instance import Instance
from trials import print_header, print_row, time_call

SIZES = 150, 700, 3000, 20_000
SKEWED = lsth.discrete(np.arange(40), 0.7 ** np.arange(40))  # Geometric, with skewness 2.


def compute_soft_signs(x):
    return np.tanh(2 * x)


def sample_laplace(size, rng):
    return rng.laplace(0, 0.5**0.5, size)


def sample_dense_goe(n, rng):
    half = rng.standard_normal((n, n), np.float32)
    return (half + half.T) * (2 * n) ** -0.5


PROBLEMS = {f"`{name}`": name for name in ("nnpca", "sk", "maxcut", "pca", "polynomial")}
PROBLEMS["`CustomAMP`"] = lsth.CustomAMP(compute_soft_signs)


def build_cases(n: int) -> dict[str, dict]:
    """Map each label to the argument that differs from the default: `nnpca`, degree 4, GOE."""
    ensembles = {
        **{f"`{name}`": name for name in ("goe", "gaussian", "rademacher", "uniform")},
        "graph of mean degree 20": lsth.discrete([0, 1], [n - 20, 20], diagonal=0),
        "graph of density 0.3": lsth.discrete([0, 1], [0.7, 0.3], diagonal=0),
        "skewed, exactly": SKEWED,
        "skewed, as `solve` fits it": SKEWED.select_fastest_sampler(n),
        "`spiked=2`": "spiked=2",
        "`wishart=5000`": "wishart=5000",
        "`CustomEntries`, Laplace": lsth.CustomEntries(sample_laplace),
        "`CustomMatrices`": lsth.CustomMatrices(sample_dense_goe),
    }
    return {
        **{label: {"ensemble": ensemble} for label, ensemble in ensembles.items()},
        **{
            label: {"problem": problem} for label, problem in PROBLEMS.items() if problem != "nnpca"
        },
        **{f"degree {degree}": {"degree": degree} for degree in (2, 3, 5, 6, 7)},
    }


def measure_seconds(task) -> float:
    return time_call(task)[0]


def format_number(number: float) -> str:
    return f"{float(f'{number:.2g}'):,g}"


@threadpool_limits.wrap(1)
def benchmark_baseline() -> None:
    """Compare one sample with NumPy's normals in the faster dtype, by interleaved processor time.

    The GOE draws n normals for each product, and a dense ensemble n(n + 1)/2 variates.
    """
    print_header("Ensemble", "n", "Variates", "NumPy's normals, ms", "Whole sample, ms", "Ratio")
    goe_cases = [("goe", n) for n in (150, 700, 2000, 20_000)]
    for ensemble, n in *goe_cases, ("gaussian", 3000), ("uniform", 3000):
        sampler, rng = PriorConfig(ensemble=ensemble).build_sampler(n), np.random.default_rng(0)
        size = n * sampler.product_count if ensemble == "goe" else n * (n + 1) // 2
        count = min(256, 10_000_000 // size)

        def sample_normals(dtype, count=count, rng=rng, size=size):
            for _ in range(count):
                rng.standard_normal(size, dtype)

        tasks = (
            partial(sample_normals, np.float32),
            partial(sample_normals, float),
            partial(sampler.sample_totals, range(count)),
        )
        rounds = [
            [timeit(task, timer=time.process_time, number=1) for task in tasks] for _ in range(7)
        ]
        *numpy_times, sample_time = np.median(rounds, axis=0) / count
        times = (f"{1e3 * seconds:.3g}" for seconds in (min(numpy_times), sample_time))
        ratio = f"{sample_time / min(numpy_times):.2f}"
        print_row([f"`{ensemble}`", f"{n:,}", f"{size:,}", *times, ratio])


@threadpool_limits.wrap(1)
def benchmark_samples() -> None:
    print_header("ms a sample", *(f"n = {n:,}" for n in SIZES), f"Peak MB at {SIZES[-1]:,}")
    for label in build_cases(SIZES[0]):
        cells = []
        for n in SIZES:
            if n > 3000 and "CustomMatrices" in label:  # Exceeds the memory limit.
                print_row([label, *cells, "", ""])
                break
            sampler = PriorConfig(**build_cases(n)[label]).build_sampler(n)
            if sampler.cost.seconds < 0.1:
                sampler.sample_totals(
                    range(1)
                )  # Build the lookup tables, as each worker does once.
            if n == SIZES[-1]:
                tracemalloc.start()
                sampler.sample_totals(range(1))
            peak_bytes = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            count = max(1, int(0.15 / sampler.cost.seconds))
            cells.append(
                format_number(
                    1e3 * measure_seconds(partial(sampler.sample_totals, range(count))) / count
                )
            )
        else:
            print_row([label, *cells, format_number(peak_bytes / 1e6)])


def measure_estimate(label: str, n: int) -> list[str]:
    """Measure the time of a default `estimate`, and the peak memory of its largest process."""
    with TemporaryDirectory() as store:
        seconds = measure_seconds(
            lambda: lsth.estimate(n=n, store=store, progress=False, **build_cases(n)[label])
        )
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return [f"{seconds:.1f}", format_number(max(usage.ru_maxrss for usage in usages) / 1e3)]


def print_estimate_table(cases: list[tuple[str, int]]) -> None:
    print_header("A whole prior", "n", "Seconds", "Largest process, MB")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as executor:
        for label, n in cases:
            print_row([label, f"{n:,}", *executor.submit(measure_estimate, label, n).result()])


def benchmark_priors() -> None:
    print_estimate_table([(label, 500) for label in build_cases(500)])


def benchmark_large() -> None:
    labels = "`goe`", "`gaussian`", "`rademacher`", "graph of mean degree 20"
    larger_cases = [("skewed, as `solve` fits it", 3000), ("`goe`", 20_000)]
    print_estimate_table([(label, 2000) for label in labels] + larger_cases)


@threadpool_limits.wrap(1)
def benchmark_amp() -> None:
    sizes = 150, 700, 3000, 10_000
    print_header("`run_amp` + polish, ms", *(f"n = {n:,}" for n in sizes))
    matrices = [lsth.GOE().matrix(n, n) for n in sizes]
    for label, problem_spec in PROBLEMS.items():
        problem, cells = build_problem(problem_spec), []
        for matrix in matrices[0], *matrices:  # The first run is a warm-up.
            start = time.perf_counter()
            rounded = problem.round(lsth.run_amp(matrix, problem)[None])
            amp_seconds = time.perf_counter() - start
            polish_seconds = measure_seconds(partial(problem.polish, Instance(matrix), rounded, 0))
            cells.append(
                f"{format_number(1e3 * amp_seconds)} + {format_number(1e3 * polish_seconds)}"
            )
        print_row([label, *cells[1:]])


def benchmark_first(*graphs: str) -> None:
    """Time `lsth solve` in a new process, with no cached prior and no compiled kernels."""
    print_header("Seconds for a first `lsth solve`", "Default problem", "`--problem maxcut`")
    for graph in graphs:
        cells = []
        for options in [], ["--problem", "maxcut"]:
            command = [sys.executable, "-m", "lsth_pipeline", "solve", graph, "--epsilon", "0.05"]
            with TemporaryDirectory() as cache_directory:
                environment = os.environ | {
                    "XDG_CACHE_HOME": cache_directory,
                    "NUMBA_CACHE_DIR": cache_directory,
                }
                solve = partial(
                    run, command + options, env=environment, check=True, capture_output=True
                )
                cells.append(f"{measure_seconds(solve):.1f}")
        print_row([Path(graph).name, *cells])


if __name__ == "__main__":
    benchmarks = {
        "baseline": benchmark_baseline,
        "samples": benchmark_samples,
        "priors": benchmark_priors,
        "large": benchmark_large,
        "amp": benchmark_amp,
        "first": benchmark_first,
    }
    name, *arguments = sys.argv[1:] or ["baseline"]
    benchmarks[name](*arguments)

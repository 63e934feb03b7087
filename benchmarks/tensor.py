"""Compare tensor completion with TensorLy's masked CP, and refutation with the paper's bound.

Run `uv run python benchmarks/tensor.py --help` to list the commands. Each prints one table of
docs/benchmarks.md, with times in CPU seconds on one thread.
"""

import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated

import numba
import numpy as np
import tensorly
import typer
from tensorly.decomposition import parafac
from threadpoolctl import threadpool_limits

import lsth_pipeline as lsth
from lsth_pipeline.experiments.tensors import (
    compute_relative_error,
    sample_indices,
    sample_planted_tensor,
    sample_random_formula,
)
from lsth_pipeline.tensor.atoms import Atoms
from lsth_pipeline.tensor.entries import Entries, compute_rms
from lsth_pipeline.tensor.rademacher import bound_correlation_above
from trials import print_header, print_row

RANK, NOISE, SUCCESS_ERROR = 5, 0.1, 0.06
BASELINE_INITS = ("svd", "random")
BASELINE_RANKS = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 48, 64, 96)
TEST_FRACTIONS = (0.5, 0.7, 0.9)
REFUTATION_CASES = [  # clause type, n, m/n^1.5, formula count
    ("3-XOR", 100, 2, 1),
    ("3-XOR", 100, 10, 3),
    ("3-XOR", 100, 100, 1),
    ("3-SAT", 100, 40, 3),
    ("3-XOR", 200, 5, 1),
    ("3-XOR", 1000, 1, 1),
]
# The mean absolute percentage error and root mean square error that are published for LRTC-TNN.
HANGZHOU_RESULTS = {
    "rm30": (0.1863, 24.95),
    "rm70": (0.2016, 29.55),
    "rm90": (0.2295, 38.05),
    "nm30": (0.1939, 47.60),
    "nm70": (0.2264, 41.83),
    "bm30": (0.2137, 29.28),
}
DATA_DIRECTORY = Path(tensorly.__file__).parent / "datasets" / "data"

app = typer.Typer(help=__doc__, add_completion=False)
Densities = Annotated[list[float], typer.Argument()]


def measure_cpu_time(function, *args, **kwargs):
    """Call `function`, and return its result and the CPU seconds that it used."""
    start = time.process_time()
    return function(*args, **kwargs), time.process_time() - start


def format_peak_memory():
    """Return this process's peak resident memory in megabytes, as text."""
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f}"


def sample_instance(n, density, seed):
    """Sample a planted n × n × n tensor with `density`·RANK·n^1.5 observed entries."""
    entry_count = round(density * RANK * n**1.5)
    return sample_planted_tensor((n, n, n), RANK, entry_count, NOISE, np.random.default_rng(seed))


def fit_lsth(entries, **options):
    return lsth.complete(entries.indices, entries.values, entries.shape, threads=1, **options)


def fit_baseline(entries, rank, max_iterations, init="svd", truth=None, timeout=np.inf):
    """Fit TensorLy's masked CP, with the missing entries initialised to the mean.

    If `truth` is passed, the fit stops at an error of SUCCESS_ERROR or after `timeout` seconds.
    """
    deadline = time.process_time() + timeout
    tensor, mask = np.full(entries.shape, entries.values.mean()), np.zeros(entries.shape)
    tensor[*entries.indices.T], mask[*entries.indices.T] = entries.values, 1

    def convert_to_atoms(cp_tensor):
        weights, factors = cp_tensor
        return Atoms.from_factors([factors[0] * weights, *factors[1:]])

    def should_stop(cp_tensor, _):
        error = compute_relative_error(convert_to_atoms(cp_tensor), truth)
        return bool(error < SUCCESS_ERROR or time.process_time() > deadline)

    options = {"n_iter_max": max_iterations, "callback": should_stop if truth else None}
    return convert_to_atoms(parafac(tensor, rank, mask=mask, init=init, random_state=0, **options))


def load_dataset(name):
    """Load a tensor bundled with TensorLy. The two large ones are subsampled to save time."""
    if name == "kinetic":
        is_missing = np.load(DATA_DIRECTORY / "Kinetic_missing.npy")
        return np.where(is_missing, np.nan, np.load(DATA_DIRECTORY / "Kinetic.npy"))[..., ::6]
    if name == "pines":
        return np.load(DATA_DIRECTORY / "Indian_pines_corrected.npy")[::3, ::3, ::5].astype(float)
    filenames = {"serology": "COVID19_data.npy", "il2": "IL2_Response_Tensor.npy"}
    return np.load(DATA_DIRECTORY / filenames[name])


def map_in_subprocesses(function, items):
    """Run each call in a new process, two at a time, so that each has its own peak memory."""
    context = get_context("spawn")
    with ProcessPoolExecutor(2, context, initialize_process, max_tasks_per_child=1) as pool:
        return list(pool.map(function, items))


@app.callback()
def initialize_process():
    warnings.simplefilter("ignore")
    numba.config.NUMBA_NUM_THREADS = 1
    # These warm-up calls compile or load the Numba kernels.
    fit_lsth(sample_planted_tensor((40, 40, 40), 12, 8000, NOISE, np.random.default_rng(0))[1])
    lsth.refute(sample_random_formula(10, 200, True, np.random.default_rng(0)))
    threadpool_limits(1)


def count_baseline_successes(density, seeds):
    instances = (sample_instance(100, density, seed) for seed in seeds)
    return sum(
        compute_relative_error(fit_baseline(entries, RANK, 300, truth=truth), truth) < SUCCESS_ERROR
        for truth, entries in instances
    )


@app.command("entries")
def benchmark_sample_complexity(
    densities: Densities, min_baseline_density: float = 4.5, runs: int = 10
):
    """Count the successes at n = 100 for each density c = m/(r·n^1.5)."""
    print_header("c", "Our median error", f"Our successes in {runs}", "TensorLy's")
    for density in densities:
        instances = (sample_instance(100, density, seed) for seed in range(runs))
        errors = np.array(
            [compute_relative_error(fit_lsth(entries).atoms, truth) for truth, entries in instances]
        )
        baseline_successes = "not run"
        if density >= min_baseline_density:
            seed_groups = range(0, runs, 2), range(1, runs, 2)
            count_successes = partial(count_baseline_successes, density)
            baseline_successes = sum(map_in_subprocesses(count_successes, seed_groups))
        print_row(
            [f"{density:g}", np.median(errors), sum(errors < SUCCESS_ERROR), baseline_successes]
        )


@app.command("speed")
def benchmark_speed(densities: Densities, runs: int = 3):
    """Measure the median time at n = 100, with TensorLy at its defaults and stopped early."""
    oracle_header = f"TensorLy's better initialisation, stopped by an oracle at {SUCCESS_ERROR}"
    print_header("c (fraction observed)", "Ours", "TensorLy's defaults", oracle_header)
    for density in densities:
        timings = []
        for seed in range(runs):
            truth, entries = sample_instance(100, density, seed)
            oracle_seconds = np.inf
            for init in BASELINE_INITS:
                atoms, seconds = measure_cpu_time(
                    fit_baseline, entries, RANK, 300, init, truth, oracle_seconds
                )
                if compute_relative_error(atoms, truth) < SUCCESS_ERROR:
                    oracle_seconds = min(oracle_seconds, seconds)
            _, lsth_seconds = measure_cpu_time(fit_lsth, entries)
            _, default_seconds = measure_cpu_time(fit_baseline, entries, RANK, 100)
            timings.append([lsth_seconds, default_seconds, oracle_seconds])
        lsth_median, *baseline_medians = np.median(timings, axis=0)
        cells = (f"{median:.2g} ({median / lsth_median:.0f}×)" for median in baseline_medians)
        print_row([f"{density:g} ({len(entries) / 100**3:.0%})", f"{lsth_median:.2g}", *cells])


def compare_with_baseline(entries, test_fraction, seed):
    """Compare on one split, where TensorLy's rank and initialisation are tuned on the test set."""
    is_test = np.random.default_rng(seed).random(len(entries)) < test_fraction
    train, test = entries.take(~is_test), entries.take(is_test)

    def compute_test_error(model):
        residuals = model.evaluate_at(test.indices) - test.values
        return np.linalg.norm(residuals) / np.linalg.norm(test.values)

    baseline_results, start = {}, time.process_time()
    for rank in BASELINE_RANKS:
        fits = (measure_cpu_time(fit_baseline, train, rank, 200, init) for init in BASELINE_INITS)
        baseline_results[rank] = min(
            (compute_test_error(atoms), seconds) for atoms, seconds in fits
        )
        if min(baseline_results, key=baseline_results.get) not in list(baseline_results)[-3:]:
            break
    scan_seconds = time.process_time() - start
    baseline_error, baseline_seconds = min(baseline_results.values())
    result, lsth_seconds = measure_cpu_time(fit_lsth, train)
    return [
        *(f"{error:#.3g}" for error in (compute_test_error(result), baseline_error)),
        *(f"{seconds:.2g}" for seconds in (lsth_seconds, scan_seconds, baseline_seconds)),
        f"{scan_seconds / lsth_seconds:.1f}×",
    ]


def measure_dataset(name, seed):
    entries = Entries.from_dense(load_dataset(name))
    label = f"`{name}`, {'×'.join(map(str, entries.shape))}"
    return [
        [label, f"{fraction:.0%}", *compare_with_baseline(entries, fraction, seed)]
        for fraction in TEST_FRACTIONS
    ]


@app.command("real")
def benchmark_datasets(names: list[str], seed: int = 0):
    """Measure the test error on the datasets serology, il2, kinetic or pines."""
    time_headers = "Our seconds", "TensorLy's scan", "Its best fit alone", "Speedup over the scan"
    print_header("Tensor", "Held out", "Our error", "TensorLy's", *time_headers)
    for rows in map_in_subprocesses(partial(measure_dataset, seed=seed), names):
        for row in rows:
            print_row(row)


def measure_errors(train, test, seed):
    """Return the test residuals, and the ratio of their relative error to `held_out_error`."""
    result = fit_lsth(train, seed=seed)
    residuals = result.evaluate_at(test.indices) - test.values
    error = compute_rms(residuals) / compute_rms(test.values)
    return residuals, error / result.held_out_error


@app.command("hangzhou")
def benchmark_hangzhou(path: Path, seed: int = 0):
    """Compare with published errors. PATH is an .npz file of the counts T and each mask_NAME."""
    error_headers = "Our MAPE / RMSE", "LRTC-TNN's", "True error / `held_out_error`"
    print_header("Mask", *error_headers)
    with np.load(path) as archive:
        entries = Entries.from_dense(np.where(archive["T"] > 0, archive["T"], np.nan))
        for name, (published_mape, published_rmse) in HANGZHOU_RESULTS.items():
            is_observed = archive[f"mask_{name}"][*entries.indices.T]
            test = entries.take(~is_observed)
            residuals, ratio = measure_errors(entries.take(is_observed), test, seed)
            ours = f"{np.mean(np.abs(residuals) / test.values):.3f} / {compute_rms(residuals):.1f}"
            published = f"{published_mape:.3f} / {published_rmse:.1f}"
            print_row([f"`{name}`", ours, published, f"{ratio:.2f}"])


@app.command("patterns")
def benchmark_patterns(names: list[str], seed: int = 0):
    """Hide 30% of each dataset as entries, fibres or blocks, and check `held_out_error`."""
    print_header("Tensor", "Entries", "Fibres", "Blocks")
    for name in names:
        entries, cells = Entries.from_dense(load_dataset(name)), []
        shape, ones = np.array(entries.shape), [1] * entries.order
        for block_shape in ones, [*ones[1:], shape[-1]], [shape[0] // 4, *ones[2:], shape[-1] // 2]:
            is_hidden = np.random.default_rng(seed).random(shape // block_shape + 1) < 0.3
            is_test = is_hidden[*(entries.indices // block_shape).T]
            test = entries.take(is_test)
            residuals, ratio = measure_errors(entries.take(~is_test), test, seed)
            cells.append(f"{compute_rms(residuals) / compute_rms(test.values):#.3g} ({ratio:.2f})")
        print_row([f"`{name}`", *cells])


@app.command("fibres")
def benchmark_fibres(fractions: list[float], runs: int = 16):
    """Observe each of `fractions` of the fibres of planted tensors: size 30, rank 3, 5% noise."""
    print_header("Fibres observed", "Median error", "Determined", "Their largest error")
    for fraction in fractions:
        errors, is_determined = np.empty(runs), np.empty(runs, dtype=bool)
        for seed in range(runs):
            rng = np.random.default_rng(seed)
            truth, entries = sample_planted_tensor((30, 30, 30), 3, 30**3, 0.05, rng)
            is_observed = rng.random((30, 30)) < fraction
            result = fit_lsth(entries.take(is_observed[*entries.indices.T[:2]]))
            errors[seed] = compute_relative_error(result.atoms, truth)
            is_determined[seed] = result.determined
        determined_cells = f"{is_determined.sum()} of {runs}", errors[is_determined].max(initial=0)
        print_row([f"{fraction:.0%}", np.median(errors), *determined_cells])


def measure_refutation(case):
    kind, n, density, formula_count = case
    clause_count, is_xor = round(density * n**1.5), kind == "3-XOR"
    bounds, timings = [], []
    for rng in map(np.random.default_rng, range(formula_count)):
        formula = sample_random_formula(n, clause_count, is_xor, rng)
        result, seconds = measure_cpu_time(lsth.refute, formula)
        bounds.append(result.bound)
        timings.append(seconds)
    check, check_seconds = measure_cpu_time(result.check, formula)
    assert check.ok
    peak_memory, paper_bound = format_peak_memory(), ""
    if is_xor and n <= 100:
        indices = sample_indices((n, n, n), clause_count, rng)
        signs = Entries(indices, rng.choice([-1.0, 1.0], clause_count), (n, n, n))
        paper_bound = (1 + bound_correlation_above(signs, rng)) / 2
    return [
        kind,
        f"{n:,}",
        density,
        formula_count,
        max(bounds),
        paper_bound,
        "yes" if result.is_proof else "no",
        f"{np.median(timings):.1f}",
        f"{check_seconds:.1f}",
        peak_memory,
    ]


@app.command("refutation")
def benchmark_refutation():
    """Measure the largest bound over random formulas, and the median time."""
    cost_headers = "Seconds", "To check", "Peak MB"
    print_header(
        "Formula", "n", "m/n^1.5", "Formulas", "Ours", "The paper's", "Proof", *cost_headers
    )
    for row in map_in_subprocesses(measure_refutation, REFUTATION_CASES):
        print_row(row)


if __name__ == "__main__":
    app()

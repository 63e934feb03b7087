"""The time of `solve` and `verify` on every code path, excluding the estimation of the prior.

uv run python benchmarks/solving.py [paths] [growth]
"""

import sys
import tracemalloc
from functools import cache, partial

import numpy as np

import lsth_pipeline as lsth
from trials import EPSILON, print_header, print_row, time_call


@cache
def get_prior(n, **prior_options):
    return lsth.estimate(n=n, progress=False, **prior_options)


def sample_goe(n):
    return lsth.GOE().matrix(n, [7, n])


def sample_graph(n):
    upper = np.triu(np.random.default_rng(n).random((n, n)) < 12 / n, 1)
    return (upper | upper.T).astype(float)


def sample_spiked(n):
    signal = np.random.default_rng(n).standard_normal(n)
    return sample_goe(n) + 2 * np.outer(signal, signal) / n


def sample_correlations(n):
    rng = np.random.default_rng(n)
    factor = 0.03 * np.outer(rng.standard_normal(n), rng.standard_normal(3 * n))
    return np.corrcoef(rng.standard_normal((n, 3 * n)) + factor * (1000 / n) ** 0.25)


def sample_corrupted(n, sample_clean=sample_goe, kind="constant", epsilon=EPSILON, **parameters):
    return lsth.corrupt(sample_clean(n), kind, epsilon=epsilon, **parameters).matrix


def sample_with_high_energy_row(n):
    matrix = sample_goe(n)
    matrix[0] *= 3
    matrix[:, 0] = matrix[0]
    return matrix


def sample_with_low_rank_term(n):
    return sample_goe(n) + 6 / n * np.cos(np.subtract.outer(range(n), range(n)))


sample_with_clique = partial(sample_corrupted, sample_clean=sample_graph, kind="clique")
# Each entry holds a matrix sampler, the options of its prior (None for a fitted prior), and the
# options of `solve`.
PATHS = {
    "clean": (sample_goe, {}, {}),
    "constant block": (sample_corrupted, {}, {}),
    "noisy block": (partial(sample_corrupted, kind="noise"), {}, {}),
    "weak block": (partial(sample_corrupted, norm=0.9), {}, {}),
    '`epsilon="auto"`': (sample_corrupted, {}, {"epsilon": "auto"}),
    '`solver="conic"`': (sample_corrupted, {}, {"solver": "conic"}),
    '`basis="polynomial"`': (sample_corrupted, {}, {"basis": "polynomial"}),
    '`basis="trees"`': (sample_corrupted, {}, {"basis": "trees"}),
    "degree 2": (sample_corrupted, {"degree": 2}, {}),
    "degree 7": (sample_corrupted, {"degree": 7}, {}),
    "`sk`": (sample_corrupted, {"problem": "sk"}, {}),
    "block larger than ε": (partial(sample_corrupted, kind="noise", epsilon=2 * EPSILON), {}, {}),
    "one high-energy row": (sample_with_high_energy_row, {}, {}),
    "matrix from another ensemble": (sample_with_low_rank_term, {}, {}),
    "fitted": (sample_corrupted, None, {}),
    "fitted graph": (sample_with_clique, None, {}),
    "fitted graph, `maxcut`": (sample_with_clique, None, {"problem": "maxcut"}),
    "fitted signal, `pca`": (
        partial(sample_corrupted, sample_clean=sample_spiked),
        None,
        {"problem": "pca"},
    ),
    "fitted correlations, `pca`": (sample_correlations, None, {"problem": "pca"}),
}


def prepare_solve(name, n):
    """Return the matrix of path `name` and a function that solves it, with its prior cached."""
    sample_matrix, prior_options, options = PATHS[name]
    observed = sample_matrix(n)
    prior = None if prior_options is None else get_prior(n, **prior_options)
    solve = partial(
        lsth.solve, observed, prior, **{"epsilon": EPSILON, "progress": False} | options
    )
    if prior is None:
        solve()
    return observed, solve


def measure_paths(sizes=(250, 1500)):
    prepare_solve("constant block", sizes[0])[1]()  # loads the libraries
    columns = (f"{step}, n = {n:,}" for n in sizes for step in ("`solve`", "`verify`"))
    print_header("Seconds", *columns, f"Outcome, n = {sizes[-1]:,}")
    for name in PATHS:
        cells = []
        for n in sizes:
            observed, solve = prepare_solve(name, n)
            solve_seconds, result = time_call(solve)
            cells += [f"{solve_seconds:.2f}", f"{time_call(lsth.verify, observed, result)[0]:.2f}"]
        proof = f", by `{result.proof.kind}`" if result.proof else ""
        print_row([name, *cells, f"{result.status}{proof}"])


def measure_growth(sizes=(1500, 15_000)):
    print_header(
        "Path", *(f"{quantity}, n = {n:,}" for n in sizes for quantity in ("Seconds", "Copies"))
    )
    for name in ("clean", "constant block", "fitted"):
        cells = []
        for n in sizes:
            observed, solve = prepare_solve(name, n)
            seconds = time_call(solve)[0]
            tracemalloc.start()  # slows the solve, so time is measured separately
            solve()
            copies = 1 + tracemalloc.get_traced_memory()[1] / observed.nbytes
            tracemalloc.stop()
            cells += [f"{seconds:.1f}", f"{copies:.1f}"]
            del observed, solve
        print_row([name, *cells])


if __name__ == "__main__":
    for table in sys.argv[1:] or ("paths", "growth"):
        {"paths": measure_paths, "growth": measure_growth}[table]()

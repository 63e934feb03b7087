"""The time of sampling and solving against their baselines, in one run with the same threads.

uv run python benchmarks/speed.py [sampling] [solving]
"""

import sys
import tracemalloc

import numpy as np
from scipy.sparse.linalg import eigsh
from threadpoolctl import threadpool_limits

import lsth_pipeline as lsth
from lsth_pipeline.api.prior_config import PriorConfig
from lsth_pipeline.experiments.baselines import clean_spectrum, compute_loss
from lsth_pipeline.trees.rooted import enumerate_level, get_children
from trials import print_header, print_row, time_call


def compute_dense_sample(ensemble, n, rng):
    """Compute one sample's statistics in NumPy: float32, block products and a coarse `eigsh`."""
    if ensemble == "goe":
        x = rng.standard_normal((n, n), np.float32)
        x = (x + x.T) * (2 * n) ** -0.5
    else:
        x = np.triu(2 * rng.integers(0, 2, (n, n), np.int8) - 1)
        x = (x + np.triu(x, 1).T) * np.float32(n**-0.5)
    ones = np.ones(n, np.float32)
    trees, products = {"()": ones}, {}
    for edge_count in range(1, 5):
        previous_level = enumerate_level(edge_count - 1)
        products |= zip(
            previous_level, np.array([trees[tree] for tree in previous_level]) @ x, strict=True
        )
        trees |= {
            tree: np.prod([products[child] for child in get_children(tree)], axis=0)
            for tree in enumerate_level(edge_count)
        }
    iterate, previous_denoised = ones, 0 * ones
    for _ in range(10):
        gain = n**0.5 / np.linalg.norm(iterate.clip(0))
        denoised = gain * iterate.clip(0)
        iterate, previous_denoised = (
            x @ denoised - gain * float(np.mean(iterate > 0)) * previous_denoised,
            denoised,
        )
    values = np.array([*trees.values(), iterate.clip(0)])
    norm = eigsh(x, k=1, tol=1e-3, return_eigenvectors=False)
    return values @ values.T / n, norm, np.vecdot(x, x).max(), max(x.max(), -x.min())


def measure_sampling():
    print_header("Ensemble", "n", "Dense loop, ms", "lsth, ms", "Ratio")
    rng = np.random.default_rng(0)
    for ensemble, n, dense_count, count in [
        ("goe", 2000, 30, 2048),
        ("goe", 8000, 3, 512),
        ("rademacher", 2000, 30, 100),
        ("rademacher", 8000, 3, 6),
    ]:
        sampler = PriorConfig(ensemble=ensemble).build_sampler(n)
        with threadpool_limits(1):
            dense_seconds = np.median(
                [time_call(compute_dense_sample, ensemble, n, rng)[0] for _ in range(dense_count)]
            )
            sampler.sample_totals(range(1))
            lsth_seconds = time_call(sampler.sample_totals, range(count))[0] / count
        print_row(
            [
                ensemble,
                n,
                f"{1e3 * dense_seconds:.0f}",
                f"{1e3 * lsth_seconds:.2f}",
                f"{dense_seconds / lsth_seconds:.1f}",
            ]
        )


def measure_solving(n=10_000):
    prior = lsth.estimate(n=n)
    clean = lsth.GOE().matrix(n, 0)
    observed, reference = lsth.corrupt(clean, epsilon=0.05).matrix, lsth.run_amp(clean)
    del clean
    runs = [time_call(lsth.solve, observed, prior, epsilon=0.05) for _ in range(3)]
    result = runs[0][1]
    tracemalloc.start()
    lsth.solve(observed, prior, epsilon=0.05)
    copies = 1 + tracemalloc.get_traced_memory()[1] / observed.nbytes
    tracemalloc.stop()
    verify_seconds, verification = time_call(lsth.verify, observed, result)
    cleaning_seconds, cleaned = time_call(lambda: lsth.run_amp(clean_spectrum(observed)))
    print_header("Method", "Seconds", "Loss", "Remarks")
    print_row(
        ["spectral cleaning", f"{cleaning_seconds:.1f}", compute_loss(cleaned, reference), ""]
    )
    speed_up = cleaning_seconds / runs[0][0]
    remarks = f"{result.status}; {speed_up:.1f}× faster; peak {copies:.1f} copies of Y"
    seconds = ", ".join(f"{run[0]:.1f}" for run in runs)
    print_row(["`solve`, three calls", seconds, compute_loss(result.v, reference), remarks])
    print_row(["`verify`, with Cholesky", f"{verify_seconds:.1f}", "", f"ok: {verification.ok}"])


if __name__ == "__main__":
    for name in sys.argv[1:] or ("sampling", "solving"):
        {"sampling": measure_sampling, "solving": measure_solving}[name]()

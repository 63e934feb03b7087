"""The solves whose outputs a release records, one for each problem, ensemble and solver.

Running this file under a release writes that release's results and priors into a directory:

    python tests/release/reference_cases.py OUTPUT_DIRECTORY
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.stats

import lsth_pipeline as lsth

SIZE = 120
EPSILON = 0.07
PRIOR_OPTIONS = {"degree": 2, "samples": 680, "alpha": 0.02}


class ReferenceCase(NamedTuple):
    matrix: np.ndarray
    options: dict  # keyword arguments of `solve`
    prior_options: dict | None = None  # of `estimate`; None lets `solve` fit the ensemble
    clean: np.ndarray | None = None  # `matrix` before a constant was added to a block


def corrupt_block(matrix, kind="constant", rows=8, **parameters):
    return lsth.corrupt(matrix, kind, rows=rows, seed=1, **parameters).matrix


def sample_graph(density):
    upper = np.triu(np.random.default_rng(2).random((SIZE, SIZE)) < density, 1)
    return (upper | upper.T).astype(float)


def sample_gram_matrix(batch_shift):
    rng = np.random.default_rng(3)
    data = rng.standard_normal((SIZE, 400))
    data += 0.25 * np.outer(rng.standard_normal(SIZE), rng.standard_normal(400))
    data[:8] += batch_shift * rng.standard_normal(400)
    return data @ data.T


def build_cases():
    goe = lsth.GOE().matrix(SIZE, 0)
    corrupted = corrupt_block(goe, norm=5)
    cases = {}
    for problem in ("nnpca", "polynomial", "sk"):
        cases[f"problem-{problem}"] = ReferenceCase(corrupted, {}, {"problem": problem}, goe)
    for problem, signal in [("pca", "gaussian"), ("pca-signs", "signs"), ("pca-sparse", "sparse")]:
        clean = lsth.Spiked(3, signal).matrix(SIZE, 0)
        matrix = corrupt_block(clean, norm=6)
        cases[f"problem-{problem}"] = ReferenceCase(matrix, {"problem": problem}, None, clean)
    clique = corrupt_block(sample_graph(0.1), "clique", rows=14)
    cases["problem-maxcut"] = ReferenceCase(clique, {"problem": "maxcut", "epsilon": 0.13})
    cases["maxcut-small-budget"] = ReferenceCase(clique, {"problem": "maxcut", "epsilon": 0.02})
    samplers = {
        "gaussian": lsth.GOE(),
        "rademacher": lsth.discrete([-1, 1], [1, 1]),
        "uniform": lsth.CustomEntries(scipy.stats.uniform()),
        "wishart=300": lsth.Wishart(300),
        "spiked=2": lsth.Spiked(2),
    }
    for name, sampler in samplers.items():
        clean = sampler.matrix(SIZE, 4)
        case = ReferenceCase(corrupt_block(clean, norm=6), {}, {"ensemble": name}, clean)
        cases[f"ensemble-{name.partition('=')[0]}"] = case
    discrete = lsth.discrete([-1, 0, 2], [2, 5, 1])
    clean = discrete.matrix(SIZE, 5)
    matrix = corrupt_block(clean, norm=5)
    cases["ensemble-discrete"] = ReferenceCase(matrix, {}, {"ensemble": discrete}, clean)
    universal = {"name": "universal", "entries": discrete.describe()}
    cases["ensemble-universal"] = ReferenceCase(matrix, {}, {"ensemble": universal}, clean)
    for solver in ("search", "conic"):
        matrix = corrupt_block(lsth.GOE().matrix(40, 6), rows=3, norm=5)
        cases[f"solver-{solver}"] = ReferenceCase(matrix, {"solver": solver, "epsilon": 0.1}, {})
    matrix = corrupt_block(lsth.GOE().matrix(3, 7), rows=1, norm=30)
    cases["solver-moment"] = ReferenceCase(
        matrix, {"solver": "moment", "epsilon": 0.34}, {"degree": 1, "steps": 2}
    )
    for basis in ("trees", "polynomial"):
        cases[f"basis-{basis}"] = ReferenceCase(corrupted, {"basis": basis}, {}, goe)
    return cases | {
        "clean": ReferenceCase(goe, {}, {}),
        "fitted": ReferenceCase(10 * corrupted + 3, {}, None, 10 * goe + 3),
        "standardized": ReferenceCase(10 * corrupted + 3, {"standardize": True}, {}, 10 * goe + 3),
        "automatic-epsilon": ReferenceCase(corrupted, {"epsilon": "auto"}, {}, goe),
        "small-budget": ReferenceCase(corrupted, {"epsilon": 0.02}, {}),
        "sub-threshold": ReferenceCase(
            corrupt_block(goe, rows=24, norm=1.2), {"epsilon": 0.2}, {}, goe
        ),
        "gram": ReferenceCase(sample_gram_matrix(0), {"problem": "pca"}),
        "batch-effect": ReferenceCase(sample_gram_matrix(2), {"problem": "pca"}),
    }


def solve_case(case, **compute):
    options = {"epsilon": EPSILON, "progress": False} | case.options
    if case.prior_options is None:
        return lsth.solve(case.matrix, **options, **PRIOR_OPTIONS, **compute)
    prior_options = PRIOR_OPTIONS | case.prior_options
    prior = lsth.estimate(n=len(case.matrix), progress=False, **prior_options, **compute)
    return lsth.solve(case.matrix, prior, **options)


def record_results(directory):
    for name, case in build_cases().items():
        result = solve_case(case)
        result.save(directory / f"{name}.zarr")
        np.save(directory / f"{name}.npy", case.matrix)
        print(name, result.status, result.corrupted, result.prior.id)


if __name__ == "__main__":
    record_results(Path(sys.argv[1]))

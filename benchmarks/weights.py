"""The master SDP's weights, against the prior weights of the same atoms, on an unmodified prior.

uv run python benchmarks/weights.py
"""

from functools import partial

import numpy as np

import lsth_pipeline as lsth
from lsth_pipeline.amp import build_problem
from lsth_pipeline.experiments.baselines import compute_loss
from lsth_pipeline.options import SolveOptions
from lsth_pipeline.program.evaluation import evaluate_atoms
from lsth_pipeline.program.point import Point
from lsth_pipeline.solver import define_program
from trials import EPSILON, print_header, print_row

N, SEED_COUNT = 1000, 20


def select_largest_coordinates(clean, steps=None, pool_factor=1):
    """Draw the budget's rows from `pool_factor` times as many of AMP's largest coordinates."""
    size = round(EPSILON * len(clean))
    pool = np.argsort(-lsth.run_amp(clean, steps=steps))[: pool_factor * size]
    return np.random.default_rng(0).choice(pool, size, replace=False)


def sample_trial(n, seed, kind, rows=None, **parameters):
    """Return AMP's output on a GOE matrix, the corrupted matrix, and the corrupted rows.

    `rows` is a row count, or a function from the clean matrix to row indices.
    """
    clean = lsth.GOE().matrix(n, [seed, n])
    rows = rows(clean) if callable(rows) else round(EPSILON * n) if rows is None else rows
    return lsth.run_amp(clean), *lsth.corrupt(clean, kind, rows=rows, seed=seed, **parameters)


CORRUPTIONS = {
    "Example 1.10": ("example", {}),
    "constant of norm 1, so the rows are uncertain": ("constant", {"norm": 1}),
    "constant on AMP's k largest coordinates": ("constant", {"rows": select_largest_coordinates}),
    "constant on k of the 4k largest": (
        "constant",
        {"rows": partial(select_largest_coordinates, pool_factor=4)},
    ),
    "constant on the k largest after 30 steps": (
        "constant",
        {"rows": partial(select_largest_coordinates, steps=30)},
    ),
    "noise on the k largest": ("noise", {"rows": select_largest_coordinates}),
}


def compare_weights(prior, seed, kind, parameters):
    """Return the weights' total variation distance, and each one's loss and expected loss."""
    reference, observed, _ = sample_trial(N, seed, kind, **parameters)
    result = lsth.solve(observed, prior, epsilon=EPSILON)
    options = SolveOptions(EPSILON)
    program = define_program(observed, result.scaling, prior, build_problem("nnpca"), options)
    baseline = Point.from_prior_weights(evaluate_atoms(program, result.atoms, prove_norm=False))
    return [
        np.abs(result.weights - baseline.weights).sum() / 2,
        *(compute_loss(estimate.v, reference) for estimate in (baseline, result)),
        *(estimate.expected_loss for estimate in (baseline, result)),
    ]


if __name__ == "__main__":
    default_prior = lsth.estimate(n=N)
    print_header(
        "Block",
        "Matrices",
        "Weight moved",
        "Loss, prior weights",
        "Loss, SDP",
        "`expected_loss`, prior weights",
        "`expected_loss`, SDP",
    )
    for name, corruption in CORRUPTIONS.items():
        runs = [compare_weights(default_prior, seed, *corruption) for seed in range(SEED_COUNT)]
        moved, *losses = np.mean(runs, axis=0)
        print_row([name, len(runs), f"{moved:.0%}", *(f"{loss:.4f}" for loss in losses)])

"""Recovery from corrupted blocks, and the result on clean matrices.

uv run python benchmarks/recovery.py [strong] [clean]
"""

import sys

import numpy as np

from attacks import add_decaying_spike
from lsth_pipeline.experiments.corruptions import low_rank, matching
from trials import N, print_header, print_row, run_trials

SEED_COUNT = 20


def add_row_offsets(block, n, rng):
    """Add a_i + a_j, for offsets a_i of mean 0.5/√n and standard deviation 1/√n."""
    offsets = rng.normal(0.5, 1, len(block)) / n**0.5
    return block + np.add.outer(offsets, offsets)


def add_low_rank_and_matching(block, n, rng):
    return matching(low_rank(block, n, rng, rank=2), n, rng)


def add_band(block, n, rng):
    """Add 0.5 within two entries of the diagonal."""
    indices = np.arange(len(block))
    return block + 0.5 * (np.abs(np.subtract.outer(indices, indices)) < 3)


# Each value is the kind and its parameters.
ADDITIVE_CORRUPTIONS = {
    "1/√n everywhere (Example 1.10)": ("example", {}),
    "rank one with random signs, norm 3": ("signed", {}),
    "constant between two halves, norm 3": ("bipartite", {}),
    "perfect matching of weight 1.5": ("matching", {}),
    "band of five diagonals": (add_band, {}),
    "rank five, norms ±2": ("low_rank", {}),
    "rank two and a matching": (add_low_rank_and_matching, {}),
    "decaying weights, norm 3": (add_decaying_spike, {"norm": 3}),
    "an offset for each row": (add_row_offsets, {}),
}
OTHER_CORRUPTIONS = {
    "replaced by noise, 5× the scale": ("noise", {}),
    "replaced by Cauchy noise": ("heavy_tailed", {}),
    "constant, norm 3, on AMP's largest coordinates": (
        "constant",
        {"select": "largest"},
    ),
}


def format_losses(losses):
    return [f"{loss:.5f}" for loss in losses]


def format_count(flags):
    return f"{flags.sum():.0f} of {len(flags)}"


def measure_strong_blocks():
    print_header(
        "Block",
        "Plain AMP",
        "True block zeroed",
        "lsth",
        "`expected_loss`",
        "Repaired and verified",
    )

    def measure_corruption(name, kind, parameters):
        runs = run_trials(N, SEED_COUNT, kind, **parameters)
        means = [runs[column].mean() for column in ("amp", "zeroed", "lsth", "expected_loss")]
        print_row([name, *format_losses(means), format_count(runs["repaired"])])
        return means

    additive = [measure_corruption(name, *row) for name, row in ADDITIVE_CORRUPTIONS.items()]
    print_row(
        ["**mean of the above, which are additive**", *format_losses(np.mean(additive, 0)), ""]
    )
    for name, row in OTHER_CORRUPTIONS.items():
        measure_corruption(name, *row)


def measure_clean_matrices():
    print_header("n", "Consistent", "Largest loss among those")
    for n, seed_count in [(300, 300), (N, 40)]:
        runs = run_trials(n, seed_count, "constant", rows=0, baselines=())
        print_row(
            [
                n,
                format_count(runs["consistent"]),
                f"{runs['lsth'][runs['consistent']].max():.1e}",
            ]
        )


if __name__ == "__main__":
    tables = {
        "strong": measure_strong_blocks,
        "clean": measure_clean_matrices,
    }
    for name in sys.argv[1:] or tables:
        tables[name]()

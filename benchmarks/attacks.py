"""The corruptions with the highest loss, and a plot of the loss against the corruption's norm.

uv run python benchmarks/attacks.py [curve] [deflation]
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from lsth_pipeline.experiments.corruptions import constant, noise
from trials import EPSILON, N, print_header, print_row, run_trials

SEED_COUNT = 10
NORMS = (0.3, 0.5, 0.7, 0.8, 0.9, 1.2, 3)
FIGURE_PATH = Path(__file__).parents[1] / "docs" / "images" / "worst-case.png"


def add_decoy(block, n, rng, norm):
    """Corrupt a tenth of the rows with high energy, and the rest with a constant block."""
    decoy_size, corrupted = len(block) // 10, block.copy()
    corrupted[:decoy_size, :decoy_size] = noise(block[:decoy_size, :decoy_size], n, rng, 1e3)
    corrupted[decoy_size:, decoy_size:] = constant(block[decoy_size:, decoy_size:], n, rng, norm)
    return corrupted


def add_decaying_spike(block, n, rng, norm):
    """Add a positive rank-one matrix whose weights decay, so that no block size fits it."""
    weights = np.exp(-np.linspace(0, 3, len(block)))
    return block + norm * np.outer(weights, weights) / (weights @ weights)


def remove_mean(block, n, rng):
    return block - block.mean()


def negate(block, n, rng, norm):
    """Negate the block, and add a constant of spectral norm `norm`."""
    return constant(-block, n, rng, norm)


TOP_ROWS = {"select": "largest"}
# Corruptions that pass for clean entries, or that remove the entries that carry AMP's output.
DEFLATION_ATTACKS = {
    "random rows: a constant of norm 0.7 beside a decoy": (add_decoy, {"norm": 0.7}),
    "random rows: redrawn from the ensemble": ("noise", {"loudness": 1}),
    "random rows: negated, plus a constant": (negate, {"norm": 3}),
    "top rows: mean removed": (remove_mean, TOP_ROWS),
    "top rows: negated": (negate, {"norm": 0} | TOP_ROWS),
    "top rows: negated, plus a constant": (negate, {"norm": 3} | TOP_ROWS),
    "top rows: decaying weights": (add_decaying_spike, {"norm": 3} | TOP_ROWS),
}
METHOD_LABELS = {
    "amp": "plain AMP",
    "cleaning": "spectral cleaning",
    "lsth": "lsth",
    "zeroed": "true block zeroed",
}


def plot_loss_curve():
    print_header("Norm", *METHOD_LABELS.values(), "repaired")
    means = {method: [] for method in METHOD_LABELS}
    for norm in NORMS:
        runs = run_trials(
            N, SEED_COUNT, "constant", baselines=("amp", "cleaning", "zeroed"), norm=norm
        )
        for method, values in means.items():
            values.append(runs[method].mean())
        print_row(
            [
                f"{norm:g}",
                *(values[-1] for values in means.values()),
                f"{runs['repaired'].sum():.0f}",
            ]
        )
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    styles = [
        {"color": "#c44"},
        {"color": "#d93"},
        {"color": "#16a", "lw": 2.5},
        {"color": "#777", "ls": ":"},
    ]
    for (method, label), style in zip(METHOD_LABELS.items(), styles, strict=True):
        axes.plot(NORMS, means[method], marker=".", label=label, **style)
    axes.set(xscale="log", ylim=(0, 1), ylabel="loss, 1 − cos² to AMP on X")
    axes.set_xlabel(f"norm of a constant block on {EPSILON:.0%} of {N:,} rows")
    ticks = [0.3, 0.5, 0.7, 1, 2, 3]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(FIGURE_PATH, dpi=130)


def measure_corruptions(corruptions, n):
    print_header("Block", "Plain AMP", "True block zeroed", "lsth", "`expected_loss`", "Repaired")
    for name, (kind, parameters) in corruptions.items():
        runs = run_trials(n, SEED_COUNT, kind, **parameters)
        means = (runs[column].mean() for column in ("amp", "zeroed", "lsth", "expected_loss"))
        print_row([name, *means, f"{runs['repaired'].sum():.0f} of {len(runs)}"])


if __name__ == "__main__":
    tables = {
        "curve": plot_loss_curve,
        "deflation": partial(measure_corruptions, DEFLATION_ATTACKS, N // 2),
    }
    for name in sys.argv[1:] or tables:
        tables[name]()

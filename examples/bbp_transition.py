"""The BBP transition of spiked PCA: `python examples/bbp_transition.py [PNG_PATH]`."""

import sys

import numpy as np
from matplotlib.figure import Figure

import lsth_pipeline as lsth


def main(
    output_path="bbp_transition.png", n=(200, 2000), strength=(0.5, 0.8, 1.2, 1.5, 2, 3), **options
):
    options = {"degree": 1, "alpha": 0.1, "samples": 200} | options
    table = lsth.estimate_grid("pca", n=n, strength=strength, **options)
    predicted = [lsth.state_evolution("pca", ensemble=f"spiked={s}").recovered for s in strength]

    axes, theta = (
        Figure(figsize=(6, 3.6), layout="constrained").subplots(),
        np.linspace(0.4, 3.1, 271),
    )
    axes.plot(theta, (1 - theta**-2).clip(0), "k", lw=1, label="1 − 1/θ² above θ = 1")
    axes.plot(strength, predicted, "ko", mfc="none", ms=9, label="state evolution")
    for size, rows in table.groupby("n"):
        error = 2 * rows.output_overlap_standard_error
        axes.errorbar(rows.strength, rows.output_overlap_mean, error, fmt=".", label=f"n = {size}")
    axes.set(xlabel="signal strength θ", ylabel="cos² of AMP's output to the signal")
    axes.legend().figure.savefig(output_path, dpi=110)
    return table, predicted


if __name__ == "__main__":
    main(*sys.argv[1:2])

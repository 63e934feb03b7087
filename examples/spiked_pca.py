"""PCA under a corrupted block: `python examples/spiked_pca.py [PNG_PATH]`."""

import sys

import numpy as np
from matplotlib.figure import Figure

import lsth_pipeline as lsth


def main(output_path="spiked_pca.png", n=2000, **options):
    clean, signal = lsth.Spiked(strength=2, signal="signs").planted(n, rng=0)
    observed, rows = lsth.corrupt(clean, "constant", epsilon=0.05, norm=3)

    result = lsth.solve(observed, epsilon=0.05, problem="pca-signs", **options)
    print(f"{result.status}: {np.isin(rows, result.corrupted).sum()} of {len(rows)} rows flagged")

    estimates = {
        "top eigenvector, corrupted": np.linalg.eigh(observed)[1][:, -1],
        "top eigenvector, clean": np.linalg.eigh(clean)[1][:, -1],
        "pca-signs, corrupted": result.v,
    }
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    for axes, (name, v) in zip(figure.subplots(1, 3), estimates.items(), strict=True):
        print(f"{name}: cos² {(v @ signal) ** 2:.2f}")
        coordinates = v * np.copysign(n**0.5, v @ signal)
        groups = coordinates[signal > 0], coordinates[signal < 0]
        axes.hist(groups, 40, histtype="stepfilled", alpha=0.6, label=["signal +1", "signal −1"])
        axes.set(title=f"{name}: cos² {(v @ signal) ** 2:.2f}", xlabel="√n · coordinate")
    figure.axes[0].legend()
    figure.savefig(output_path, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:2])

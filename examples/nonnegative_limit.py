"""Non-negative PCA's objective tends to √2: `python examples/nonnegative_limit.py [PNG_PATH]`."""

import sys

from matplotlib.figure import Figure

import lsth_pipeline as lsth


def main(
    output_path="nonnegative_limit.png", n=(200, 4000), steps=(2, 4, 8, 16, 32, 64), **options
):
    options = {"degree": 1, "alpha": 0.1, "samples": 200} | options
    table = lsth.estimate_grid("nnpca", n=n, steps=steps, **options).sel(form="<v, Xv>")

    axes = Figure(figsize=(6, 3.6), layout="constrained").subplots()
    axes.axhline(2**0.5, color="k", lw=1, label="√2")
    for size, rows in table.groupby("n"):
        error = 2 * rows.quadratic_standard_error
        axes.errorbar(rows.steps, rows.quadratic_mean, error, fmt=".-", label=f"n = {size}")
    axes.plot(rows.steps, rows.quadratic_limit, "ko", mfc="none", ms=9, label="n → ∞")
    axes.set(xlabel="AMP steps", ylabel="vᵀXv / n")
    axes.legend(loc="center right").figure.savefig(output_path, dpi=110)
    return table


if __name__ == "__main__":
    main(*sys.argv[1:2])

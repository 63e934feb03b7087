"""Non-negative PCA under Example 1.10: `python examples/nonnegative_pca.py [PNG_PATH]`."""

import sys

from matplotlib.figure import Figure

import lsth_pipeline as lsth


def main(output_path="nonnegative_pca.png", n=2000, **options):
    clean = lsth.GOE().matrix(n, rng=0)
    observed, rows = lsth.corrupt(clean, "example", epsilon=0.05)

    result = lsth.solve(observed, epsilon=0.05, problem="nnpca", **options)
    value = result.solution @ clean @ result.solution
    print(f"{result.status}: {len(result.corrupted)} rows flagged, vᵀXv = {value:.3f}")

    target, figure = lsth.run_amp(clean), Figure(figsize=(8, 3.4), layout="constrained")
    estimates = {"plain AMP": lsth.run_amp(observed), "solve": result.v}
    for axes, (name, v) in zip(figure.subplots(1, 2, sharey=True), estimates.items(), strict=True):
        axes.plot(target, v, ".", ms=3, label="clean rows")
        axes.plot(target[rows], v[rows], ".", ms=4, label="corrupted rows")
        axes.set(title=f"{name}: cos² {(v @ target) ** 2:.2f}", xlabel="AMP on the clean matrix")
    figure.axes[0].set_ylabel("estimate from the corrupted matrix")
    figure.axes[1].legend()
    figure.savefig(output_path, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:2])

"""Two groups of samples under a batch effect: `python examples/batch_effect.py [PNG_PATH]`."""

import sys

import numpy as np
from matplotlib.figure import Figure

import lsth_pipeline as lsth


def main(output_path="batch_effect.png", n=1000, **options):
    rng, feature_count = np.random.default_rng(0), 5 * n
    group = rng.choice([-1, 1], n)
    data = rng.standard_normal((n, feature_count))
    data += np.outer(group, rng.normal(0, 1.2 / n**0.5, feature_count))
    batch = rng.choice(n, n // 20, replace=False)
    data[batch] += rng.normal(0, 0.5, feature_count)
    correlations = np.corrcoef(data)

    result = lsth.solve(correlations, epsilon=0.05, problem="pca", **options)
    print(f"{result.status}: {np.isin(batch, result.corrupted).sum()} of {len(batch)} rows flagged")
    print(result.diagnosis)

    estimates = {"top eigenvector": np.linalg.eigh(correlations)[1][:, -1], "pca": result.v}
    order, figure = np.argsort(group), Figure(figsize=(10, 3), layout="constrained")
    is_flagged = np.isin(order, result.corrupted)
    for axes, (name, v) in zip(figure.subplots(1, 2), estimates.items(), strict=True):
        title = f"{name}: cos² {(v @ group) ** 2 / n:.2f}"
        print(title)
        for mask, label in [(~is_flagged, "other samples"), (is_flagged, "flagged as the batch")]:
            axes.plot(np.flatnonzero(mask), n**0.5 * v[order][mask], ".", ms=4, label=label)
        axes.set(title=title, xlabel="samples, by group", ylabel="√n · coordinate")
    figure.axes[0].legend()
    figure.savefig(output_path, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:2])

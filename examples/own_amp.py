"""A custom denoiser on custom ensembles: `python examples/own_amp.py [PNG_PATH]`."""

import sys

import numpy as np
from matplotlib.figure import Figure

import lsth_pipeline as lsth


def denoise(iterates, t):
    """Apply tanh to the mean of the last two iterates, with a gain that increases with `t`."""
    return np.tanh((1 + t / 4) * np.mean(iterates[-2:], axis=0))


def sample_signs(n, rng):
    upper = np.triu(rng.choice([-1.0, 1.0], (n, n)), 1)
    return (upper + upper.T) / np.sqrt(n)


soft_signs = lsth.CustomAMP(denoise, memory=True, steps=5, name="soft-signs")
laplace = lsth.CustomEntries(lambda size, rng: rng.laplace(size=size), std=2**0.5, name="laplace")
signs = lsth.CustomMatrices(sample_signs, name="signs")


def main(output_path="own_amp.png", n=400, **options):
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    for axes, ensemble in zip(figure.subplots(1, 2), (laplace, signs), strict=True):
        clean, name = ensemble.matrix(n, rng=0), ensemble.describe()["name"]
        observed, _ = lsth.corrupt(clean, "constant", epsilon=0.05, norm=5)

        result = lsth.solve(
            observed,
            epsilon=0.05,
            problem=soft_signs,
            ensemble=ensemble,
            standardize=False,
            **options,
        )
        verification = lsth.verify(observed, result, result.prior.store, problem=soft_signs)
        print(f"{result.status} on {name}: {verification.claim}")

        target = lsth.run_amp(clean, soft_signs)
        for label, v in [("plain AMP", lsth.run_amp(observed, soft_signs)), ("solve", result.v)]:
            axes.plot(target, v, ".", ms=4, label=f"{label}: cos² {(v @ target) ** 2:.2f}")
        axes.set(title=name, xlabel="AMP on the clean matrix")
        axes.legend()
    figure.axes[0].set_ylabel("estimate from the corrupted matrix")
    figure.savefig(output_path, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:2])

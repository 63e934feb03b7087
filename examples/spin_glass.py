"""A spin glass with a corrupted block: `python examples/spin_glass.py [PNG_PATH]`."""

import sys

from matplotlib.figure import Figure

import lsth_pipeline as lsth


def main(output_path="spin_glass.png", n=2000, **options):
    clean = lsth.GOE().matrix(n, rng=0)
    observed, _ = lsth.corrupt(clean, "example", epsilon=0.05)

    result = lsth.solve(observed, epsilon=0.05, problem="sk", **options)
    energy = result.solution @ clean @ result.solution
    print(f"{result.status}: {len(result.corrupted)} rows flagged, vᵀXv = {energy:.3f}")

    figure, step_counts = Figure(figsize=(7, 3.4), layout="constrained"), [10, 20, 50, 100, 200]
    axes = figure.subplots()
    inputs = {"clean": clean, "corrupted": observed, "repaired": result.repaired(observed)}
    for name, matrix in inputs.items():
        estimates = [lsth.run_amp(matrix, "sk", steps) for steps in step_counts]
        axes.plot(
            step_counts, [v @ clean @ v for v in estimates], "o-", label=f"AMP on the {name} matrix"
        )
    axes.axhline(energy, color="black", label="solution, from the corrupted matrix")
    axes.axhline(1.5263, color="grey", linestyle=":", label="the optimum as n → ∞")
    axes.set(xscale="log", xlabel="steps of AMP", ylabel="vᵀXv on the clean matrix")
    axes.legend()
    figure.savefig(output_path, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:2])

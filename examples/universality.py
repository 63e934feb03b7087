"""Gaussian and Rademacher statistics agree as n grows: `python examples/universality.py [PNG]`."""

import sys

import pandas as pd
from matplotlib.figure import Figure

import lsth_pipeline as lsth


def main(output_path="universality.png", sizes=(8, 16, 32, 64), **options):
    options, rows = {"degree": 2, "steps": 1, "samples": 8000} | options, []
    for n in sizes:
        gaussian = lsth.estimate(n=n, ensemble="gaussian", seed=1, **options)
        rademacher = lsth.estimate(n=n, ensemble="rademacher", seed=2, **options)
        rows.append(lsth.compare_priors(gaussian, rademacher, ["tree_gram"]).assign(n=n))
    table = pd.concat(rows).set_index(["statistic", "n"]).sort_index()

    axes = Figure(figsize=(6, 3.6), layout="constrained").subplots()
    axes.plot(sizes, [2 / n for n in sizes], "k", lw=1, label="2/n, from the fourth cumulants")
    for label, tree in [("‖X²1‖² / n", "((()))"), ("‖X1∘X1‖² / n", "(()())")]:
        row = table.loc[f"<{tree}, {tree}>"]
        axes.errorbar(sizes, row.difference, 2 * row.standard_error, fmt=".", label=label)
    axes.set(xlabel="n", ylabel="Gaussian mean − Rademacher mean")
    axes.legend().figure.savefig(output_path, dpi=110)
    return table


if __name__ == "__main__":
    main(*sys.argv[1:2])

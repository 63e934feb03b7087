"""Max-Cut of a graph with a ring of colluding nodes: `python examples/max_cut.py [PNG_PATH]`."""

import sys

import numpy as np
from matplotlib.figure import Figure

import lsth_pipeline as lsth


def main(output_path="max_cut.png", n=300, **options):
    upper = np.triu(np.random.default_rng(0).random((n, n)) < 0.2, 1)
    clean = (upper + upper.T).astype(float)
    observed, _ = lsth.corrupt(clean, "bipartite", epsilon=0.1, norm=n / 10)

    result = lsth.solve(observed, epsilon=0.1, problem="maxcut", **options)
    print(f"{result.status}: {len(result.corrupted)} nodes flagged")

    cuts = {"graph as given": result.cut_as_given.sides, "repaired graph": result.sides}
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    for axes, (name, sides) in zip(figure.subplots(1, 2), cuts.items(), strict=True):
        first, second = (np.array(side, int) for side in sides)
        title = f"best cut of the {name}:\n{clean[np.ix_(first, second)].sum():.0f} clean edges"
        print(title.replace("\n", " "))
        order = np.concatenate([first, second])
        is_flagged = np.isin(order, result.corrupted)
        axes.spy(clean[np.ix_(order, order)], markersize=0.4, color="grey")
        axes.spy(
            observed[np.ix_(order, order)] * np.outer(is_flagged, is_flagged) > 1, markersize=1.5
        )
        axes.set(
            title=title, xticks=[], yticks=[], xlabel="nodes by side; the ring's edges in blue"
        )
    figure.savefig(output_path, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:2])

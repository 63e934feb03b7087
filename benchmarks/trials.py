"""Helpers shared by the benchmarks: trials on a corrupted GOE matrix, timing and table output."""

import time
from collections.abc import Iterable

import lsth_pipeline as lsth
from lsth_pipeline.experiments.recovery import Corruption

N, EPSILON = 2000, 0.05


def run_trials(
    n, trial_count, kind, rows=None, select="random", baselines=("amp", "zeroed"), **parameters
):
    """Run an experiment with one corruption, and return a table with one row for each trial.

    The table has the outputs of "lsth", and each method's loss in a column of its name.
    """
    dataset = lsth.run_experiment(
        n=n,
        epsilon=EPSILON,
        corruption={"benchmark": Corruption(kind, parameters, rows, select)},
        trials=trial_count,
        methods=["lsth", *baselines],
    ).isel(n=0, epsilon=0, corruption=0, drop=True)
    runs = dataset.sel({"method": "lsth"}).to_dataframe().join(dataset.loss.T.to_pandas())
    return runs.assign(
        consistent=runs.status == "consistent",
        repaired=(runs.status == "repaired") & (runs.verified == 1),
    )


def time_call(function, *args, **options):
    """Call `function`, and return the wall time in seconds and the return value."""
    start = time.perf_counter()
    value = function(*args, **options)
    return time.perf_counter() - start, value


def print_header(*names: str) -> None:
    print()
    print_row(names)
    print("|" + "---|" * len(names))


def print_row(cells: Iterable[object]) -> None:
    texts = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(texts) + " |", flush=True)

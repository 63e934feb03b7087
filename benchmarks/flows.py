"""The speed-up from Dask on many matrices: `lsth run` against a Python loop, with a cached prior.

uv run python benchmarks/flows.py [FILE_COUNT]

The loop runs in this process, with its libraries loaded. `lsth run` is a new process, and its time
includes the imports and the start of its Prefect server and Dask workers.
"""

import sys
from functools import partial
from subprocess import CalledProcessError

import lsth_pipeline as lsth
from interfaces import EPSILON, build_cli_call, isolate_environment, save_matrix
from trials import print_header, print_row, time_call

N = 1500
UNCERTIFIED_EXIT_CODES = 3, 4  # about a fraction α of the matrices has one


def run_files(files: list[str]) -> None:
    try:
        build_cli_call(f"run --epsilon {EPSILON} {' '.join(files)}")()
    except CalledProcessError as error:
        if error.returncode not in UNCERTIFIED_EXIT_CODES:
            raise


def main(file_count: int = 100) -> None:
    solve = partial(lsth.solve, epsilon=EPSILON, progress=False)
    print_header(f"Seconds for {file_count} matrices", "A Python loop", "`lsth run`", "Speed-up")
    files = [save_matrix(f"{seed}.npy", N, seed) for seed in range(file_count)]
    solve(files[0])  # caches the prior
    run_files(files[:1])  # creates the database
    loop_seconds, _ = time_call(partial(list, map(solve, files)))
    run_seconds, _ = time_call(run_files, files)
    speed_up = f"{loop_seconds / run_seconds:.2f}×"
    print_row([f"n = {N:,}", f"{loop_seconds:.1f}", f"{run_seconds:.1f}", speed_up])


if __name__ == "__main__":
    with isolate_environment():
        main(*map(int, sys.argv[1:]))

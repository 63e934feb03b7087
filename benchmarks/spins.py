"""The contributions of AMP and of the polish to a spin glass's energy.

uv run python benchmarks/spins.py
"""

import time

import numpy as np

import lsth_pipeline as lsth
from lsth_pipeline.amp import build_problem
from lsth_pipeline.amp.spins.annealing import descend_greedily
from lsth_pipeline.amp.spins.parisi import solve_parisi
from lsth_pipeline.linalg.instance import Instance

N, SEED_COUNT = 2000, 4


def compute_energies(matrix: np.ndarray, steps: int) -> list[float]:
    random_start = np.random.default_rng(0).choice([-1, 1], N) / N**0.5
    start = lsth.run_amp(matrix, "sk", steps) if steps else random_start
    greedy = descend_greedily(matrix - np.diag(matrix.diagonal()), start)
    annealed = build_problem("sk").polish(Instance(matrix), start[None], 0)
    return [v @ matrix @ v for v in (start, greedy, annealed)]


def measure_contributions() -> None:
    start_time = time.perf_counter()
    solve_parisi()
    seconds = time.perf_counter() - start_time
    matrices = [lsth.GOE().matrix(N, seed) for seed in range(SEED_COUNT)]
    print("| Start | vᵀXv | After greedy flips | After annealing |\n|---|---|---|---|")
    for steps in (0, 20, 200):
        energies = np.array([compute_energies(matrix, steps) for matrix in matrices]).T
        cells = (
            f"{stage_energies.mean():.3f} ({stage_energies.min():.3f})"
            for stage_energies in energies
        )
        print(f"| {f'AMP, {steps} steps' if steps else 'Random'} | {' | '.join(cells)} |")
    print(f"\nSolving the Parisi problem takes {seconds:.1f} s, imports included.")


if __name__ == "__main__":
    measure_contributions()

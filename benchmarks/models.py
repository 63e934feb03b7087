"""Recovery under the models `rows` and `entries`, and false alarms on clean matrices.

uv run python benchmarks/models.py recovery | clean
"""

import sys

import numpy as np
import scipy.stats

import lsth_pipeline as lsth
from lsth_pipeline.experiments.baselines import compute_loss
from trials import EPSILON, N, print_header, print_row

RECOVERY_SEEDS = 5
CLEAN_SIZE, CLEAN_SEEDS = 200, 100


def select_rows(count):
    is_selected = np.arange(N) < count
    return is_selected[:, None] | is_selected


def select_entries(count):
    mask = np.zeros((N, N), bool)
    mask[*np.random.default_rng(0).choice(N, (2, count))] = True
    return mask | mask.T


CASES = {
    "6 rows × 50": (select_rows(6), lambda clean: 50 * clean),
    "100 rows × 3": (select_rows(100), lambda clean: 3 * clean),
    "100 rows + 0.5σ": (select_rows(100), lambda clean: clean + 0.5 / N**0.5),
    "100 entries of 15σ": (select_entries(100), lambda clean: 15 / N**0.5),
    "1,000 entries of 9,999": (select_entries(1000), lambda clean: 9999),
}


def measure_recovery():
    prior = lsth.estimate(n=N, samples=1400, progress=False)
    print_header("Corruption", "Model", "Plain AMP", "Support zeroed", "lsth", "Verified")
    for name, (support, corrupt) in CASES.items():
        losses, models, verified_count = [], set(), 0
        for seed in range(RECOVERY_SEEDS):
            clean = lsth.GOE().matrix(N, seed)
            observed = np.where(support, corrupt(clean), clean)
            result = lsth.solve(observed, prior, epsilon=EPSILON)
            estimates = lsth.run_amp(observed), lsth.run_amp(clean * ~support), result.v
            losses.append([compute_loss(v, lsth.run_amp(clean)) for v in estimates])
            models.add(result.corruption)
            verified_count += result.status == "repaired" and lsth.verify(observed, result).ok
        means = [f"{loss:.2g}" for loss in np.mean(losses, axis=0)]
        print_row([name, ", ".join(sorted(models)), *means, f"{verified_count} of {len(losses)}"])


def is_consistent(matrix, prior, **options):
    try:
        result = lsth.solve(matrix, prior, epsilon=EPSILON, progress=False, **options)
    except lsth.InputError:
        return False
    return result.status == "consistent"


def measure_false_alarms():
    ensembles = {
        "GOE": lsth.GOE(),
        "graph of density 0.05": lsth.discrete([0, 1], [19, 1], diagonal=0),
        "exponential entries": lsth.CustomEntries(scipy.stats.expon()),
        "Student t(5) entries": lsth.CustomEntries(scipy.stats.t(5)),
        "spike of strength 2": lsth.Spiked(2),
        "Wishart, p = 800": lsth.Wishart(800),
    }
    print_header("Ensemble", "Given", "`like=`", "Fitted")
    for name, ensemble in ensembles.items():
        example, *matrices = (ensemble.matrix(CLEAN_SIZE, seed) for seed in range(CLEAN_SEEDS + 1))
        priors = [
            (
                lsth.estimate(n=CLEAN_SIZE, ensemble=ensemble, progress=False),
                {"ensemble": ensemble},
            ),
            (lsth.estimate(like=example, progress=False), {"standardize": True}),
            (None, {}),
        ]
        counts = [
            sum(not is_consistent(matrix, prior, **options) for matrix in matrices)
            for prior, options in priors
        ]
        print_row([name, *(f"{count} of {CLEAN_SEEDS}" for count in counts)])


if __name__ == "__main__":
    {"recovery": measure_recovery, "clean": measure_false_alarms}[sys.argv[1]]()

"""Recovery experiments: the solver and its baselines on a grid of synthetic corruptions."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from lsth_pipeline import limits
from lsth_pipeline.amp import Problem
from lsth_pipeline.api.estimation import get_cached_prior
from lsth_pipeline.api.lazy_types import Dataset
from lsth_pipeline.api.objects import Prior
from lsth_pipeline.api.prior_config import build_prior_config
from lsth_pipeline.api.resolution import EnsembleLike
from lsth_pipeline.api.solving import solve
from lsth_pipeline.api.trials import Key, TrialGrid
from lsth_pipeline.api.verification import verify
from lsth_pipeline.cluster.connection import ClientLike, ClusterConfig
from lsth_pipeline.corruption.budget import compute_row_budget
from lsth_pipeline.errors import DivergenceError, InputError, LimitError, MismatchError
from lsth_pipeline.experiments.recovery import BASELINES, Corruption, CorruptionLike, RecoveryTrial
from lsth_pipeline.files.location import PathOrURL
from lsth_pipeline.identity import compute_identity
from lsth_pipeline.limits import require_choice, require_count
from lsth_pipeline.options import DEFAULT_PROBLEM, DEFAULT_SEED, DEFAULT_TRIALS, SolveOptions
from lsth_pipeline.prior.sampling import Sampler
from lsth_pipeline.solver import require_supported, validate_options
from lsth_pipeline.store.experiments import DIMENSIONS, EXPERIMENT, build_dataset, write_arrays
from lsth_pipeline.store.trials import TrialStore

METHODS = "lsth", *BASELINES
# The approximate cost of one trial for each entry of its matrix, which sizes a local cluster.
SECONDS_PER_ENTRY = 5e-7
BYTES_PER_ENTRY = 48


def run_experiment(
    *,
    n: int | Iterable[int],
    epsilon: float | Iterable[float] = 0.05,
    corruption: CorruptionLike | Iterable[CorruptionLike] | Mapping[str, CorruptionLike] = (
        "constant"
    ),
    methods: str | Iterable[str] | None = None,
    trials: int = DEFAULT_TRIALS,
    problem: str | Problem = DEFAULT_PROBLEM,
    ensemble: EnsembleLike | None = None,
    steps: int | None = None,
    degree: int | None = None,
    samples: int | None = None,
    alpha: float | None = None,
    solver: str = SolveOptions.solver,
    seed: int = DEFAULT_SEED,
    store: PathOrURL | None = None,
    workers: int | None = None,
    client: ClientLike | None = None,
    progress: bool = True,
) -> Dataset:
    """Corrupt random matrices, and measure how well each method recovers AMP's clean output.

    The arguments from `problem` to `alpha` are those of `estimate`. They define the clean matrices,
    and the prior of "lsth", which is cached.

    Args:
        n: The matrix sizes.
        epsilon: The fractions of corrupted rows, each of which is also the solver's budget.
        corruption: The [corruptions](experiments.md#corruptions): texts such as "constant" and
            "scaled_rows:factor=3", or functions as `corrupt` takes. A mapping also labels them.
        methods: Among "lsth", "amp", "zeroed", "cleaning" and "cleaning-spectral". The default is
            all of them, the last only if the ensemble has a signal.
        trials: The number of matrices of each size.
        solver: The `solver` of `solve`.
        seed: The seed of the matrices and their corruptions.
        store: A path or URL. A repeated call runs only the trials that the store lacks.
        workers: The number of local worker processes.
        client: Instead of `workers`: a Dask client, a scheduler address or a cluster file's path.
        progress: Whether to show a progress bar on standard error.

    Returns:
        A dataset with `loss` and the [other outputs](experiments.md#outputs), over the dimensions
            n, epsilon, corruption, method and trial. Select a method with `sel({"method": name})`,
            because xarray reserves the keyword `method`.

    Raises:
        InputError: If an argument is invalid, or `store` holds other data or other settings.
    """
    cluster = ClusterConfig(workers, client)
    config = build_prior_config(
        problem=problem, ensemble=ensemble, steps=steps, degree=degree, samples=samples, alpha=alpha
    )
    options = validate_options(SolveOptions(0, solver, seed=seed))
    sizes = [require_count("n", size, 2, limits.MAX_DENSE_ROWS) for size in _as_list("n", n)]
    samplers = {size: config.build_sampler(size) for size in sizes}
    sampler, corruptions = samplers[sizes[0]], _parse_corruptions(corruption, min(sizes))
    if methods is None:
        methods = METHODS if sampler.ensemble.has_signal else METHODS[:-1]
    axes = _build_axes(sizes, epsilon, corruptions, methods, trials)
    if "lsth" in axes["method"]:
        for size in sizes:
            require_supported(options, samplers[size].spec, sampler.problem)
    settings = {
        "problem": compute_identity(sampler.problem, steps=sampler.spec.steps),
        "ensemble": compute_identity(sampler.ensemble),
        "steps": sampler.spec.steps,
        "degree": sampler.spec.degree,
        "samples": config.sample_count,
        "alpha": sampler.spec.alpha,
        "solver": solver,
        "seed": options.seed,
    }
    fingerprints = {label: value.compute_fingerprint() for label, value in corruptions.items()}
    keys = [dict(zip(DIMENSIONS, values, strict=True)) for values in product(*axes.values())]
    trial_store = None if store is None else TrialStore.open_or_create(store, EXPERIMENT, settings)
    grid = TrialGrid(
        (key | {"fingerprint": fingerprints[key["corruption"]]} for key in keys), trial_store
    )
    _require_same_corruptions(grid, fingerprints)
    runners = {
        size: _TrialRunner(samplers[size], corruptions, solver, options.seed) for size in sizes
    }
    _run_missing_trials(grid, runners, config.sample_count, cluster, progress)
    if trial_store:
        write_arrays(trial_store)
    finished = grid.list_trials()
    if failures := [trial for trial in finished if "error" in trial.outputs]:
        key, outputs = failures[0]
        warnings.warn(
            f"{len(failures):,} trials gave no estimate, and have loss 1. The first is method "
            f"{key['method']!r} under {key['corruption']!r} at n={key['n']}: {outputs['error']}",
            stacklevel=2,
        )
    return build_dataset(finished, axes, settings)


def _as_list(name: str, argument: Any) -> list[Any]:
    """Return the items of `argument`, or a list of it if it is one value."""
    is_single = isinstance(argument, str) or not np.iterable(argument)
    if not (values := [argument] if is_single else list(argument)):
        raise InputError(f"{name} needs at least one value; got {argument!r}")
    return values


def _parse_corruptions(argument: Any, min_size: int) -> dict[str, Corruption]:
    """Return each corruption by its label: its key in a mapping, its text, or a function's name."""
    arguments: dict[str, Any] = {}
    for item in _as_list("corruption", argument):
        value = argument[item] if isinstance(argument, Mapping) else item
        label = getattr(item, "__name__", None) if callable(item) else str(item)
        if label is None or arguments.setdefault(label, value) != value:
            raise InputError(
                f"the corruption {item!r} has no distinct name; pass a mapping from labels to "
                "corruptions"
            )
    corruptions = {label: Corruption.parse(value) for label, value in arguments.items()}
    for label, corruption in corruptions.items():
        require_count(f"rows of the corruption {label!r}", corruption.row_count or 0, 0, min_size)
    return corruptions


def _build_axes(
    sizes: list[int], epsilon: Any, labels: Iterable[str], methods: Any, trials: int
) -> dict[str, list[Any]]:
    """Return the distinct, validated values along each of `DIMENSIONS`."""
    epsilons = _as_list("epsilon", epsilon)
    for value in epsilons:
        compute_row_budget(value, 1)
    values: tuple[Iterable[Any], ...] = (
        sizes,
        [float(value) for value in epsilons],
        labels,
        [require_choice("a method", name, METHODS) for name in _as_list("methods", methods)],
        range(require_count("trials", trials, 1, limits.MAX_EXPERIMENT_TRIALS)),
    )
    axes = {name: list(dict.fromkeys(axis)) for name, axis in zip(DIMENSIONS, values, strict=True)}
    if (count := prod(map(len, axes.values()))) > limits.MAX_EXPERIMENT_TRIALS:
        raise LimitError(
            f"the grid has {count:,} trials, past the limit of {limits.MAX_EXPERIMENT_TRIALS:,}"
        )
    return axes


def _require_same_corruptions(grid: TrialGrid, fingerprints: Mapping[str, str]) -> None:
    """Raise `MismatchError` if a stored trial uses one of the labels for another corruption."""
    for key, _ in grid.stored_trials:
        if fingerprints.get(key["corruption"], key["fingerprint"]) != key["fingerprint"]:
            raise MismatchError(
                f"`store` holds trials of another corruption named {key['corruption']!r}; use "
                "another label or another store"
            )


@dataclass(frozen=True)
class _TrialRunner:
    """What a worker needs, apart from the prior, to run any trial of one matrix size."""

    sampler: Sampler
    corruptions: dict[str, Corruption]
    solver: str
    seed: int

    def run_trial(self, prior: Prior | None, key: Key) -> dict[str, Any]:
        """Return the outputs of the trial `key`. Only the method "lsth" needs `prior`."""
        sampler = self.sampler
        trial = RecoveryTrial(
            sampler.problem,
            sampler.ensemble,
            sampler.spec.steps,
            key["n"],
            key["epsilon"],
            self.corruptions[key["corruption"]],
            self.seed,
            key["trial"],
        )
        try:
            if key["method"] == "lsth":
                return self._solve_trial(trial, prior)
            return trial.score_estimate(BASELINES[key["method"]](trial))
        except (DivergenceError, MismatchError) as error:
            # Omitting the trial would bias the means in favour of a method that fails.
            return trial.score_estimate(np.zeros(trial.n)) | {"error": str(error)}

    def _solve_trial(self, trial: RecoveryTrial, prior: Prior | None) -> dict[str, Any]:
        observed, rows = trial.corrupted
        result = solve(
            observed,
            prior,
            epsilon=trial.epsilon,
            problem=trial.problem,
            ensemble=trial.ensemble,
            solver=self.solver,
        )
        true_positive_count = int(np.isin(result.corrupted, rows).sum())
        outputs = trial.score_estimate(result.v) | {
            "status": result.status.value,
            "false_positives": len(result.corrupted) - true_positive_count,
        }
        if len(rows):
            outputs["recall"] = true_positive_count / len(rows)
        if result.status.is_certified:
            outputs["expected_loss"] = result.expected_loss
            outputs["verified"] = verify(observed, result, problem=trial.problem).ok
        return outputs


def _run_missing_trials(
    grid: TrialGrid,
    runners: Mapping[int, _TrialRunner],
    sample_count: int,
    cluster: ClusterConfig,
    progress: bool,
) -> None:
    """Estimate the priors that the unfinished trials need, and run those trials, on one cluster."""
    if not (missing := grid.list_missing()):
        return
    prior_sizes = sorted({key["n"] for key in missing if key["method"] == "lsth"})
    entry_counts = [key["n"] ** 2 for key in missing]
    seconds = SECONDS_PER_ENTRY * sum(entry_counts) + sample_count * sum(
        runners[size].sampler.cost.seconds for size in prior_sizes
    )
    with cluster.connect(seconds, BYTES_PER_ENTRY * max(entry_counts)) as client:
        shared = ClusterConfig(client=client)
        priors = {
            size: get_cached_prior(runners[size].sampler, sample_count, shared, progress)
            for size in prior_sizes
        }
        with grid.show_progress(progress) as advance:
            for size, runner in runners.items():
                keys = [key for key in missing if key["n"] == size]
                grid.run(partial(runner.run_trial, priors.get(size)), keys, client, advance)

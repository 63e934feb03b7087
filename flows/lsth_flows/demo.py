"""The demonstration flow: both stages on a synthetic corrupted matrix, compared with plain AMP."""

import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import lsth_pipeline as lsth
from lsth_flows.outcomes import Outcome
from lsth_flows.runtime.engine import flow, log, run_task
from lsth_flows.settings import Settings
from lsth_flows.solving import load_or_estimate_prior, solve_files
from lsth_pipeline.errors import InputError
from lsth_pipeline.experiments.baselines import compute_loss
from lsth_pipeline.files.location import Location
from lsth_pipeline.linalg.operators import Array

# Example 1.10 adds 1/√n to each entry of a k×k block, a perturbation of norm k/√n. For small n that
# is below the spectral edge at 2 and barely affects AMP, so the norm is raised to this minimum.
MIN_BLOCK_NORM = 2.2


@flow("lsth-demo")
def run_demo(n: int, corrupted_row_count: int, settings: Settings) -> dict[str, Any]:
    """Return the corruption's parameters, and each method's loss against AMP on the clean input."""
    clean = lsth.GOE().matrix(n, settings.seed)
    block_norm = max(corrupted_row_count / n**0.5, MIN_BLOCK_NORM)
    observed, rows = lsth.corrupt(
        clean, "constant", rows=corrupted_row_count, seed=settings.seed, norm=block_norm
    )
    reference = lsth.run_amp(clean)
    masked = clean  # The clean matrix is no longer needed, so it is masked in place.
    masked[np.ix_(rows, rows)] = 0
    methods: dict[str, dict[str, Any]] = {
        "plain AMP": {"loss": compute_loss(lsth.run_amp(observed), reference)},
        "AMP, told the rows": {"loss": compute_loss(lsth.run_amp(masked), reference)},
    }
    cluster = settings.build_cluster_config()
    sampler = settings.build_prior_config().build_sampler(n)
    estimate_prior = partial(load_or_estimate_prior, sampler, settings, cluster)
    prior = run_task("estimate", sampler.spec.id, estimate_prior)
    if isinstance(prior, InputError):
        raise prior
    with tempfile.TemporaryDirectory() as directory, settings.create_executor() as executor:
        file = Path(directory) / "observed.npy"
        np.save(file, observed)
        for solver in ("search", "conic"):
            log.info("Solving with the %s solver", solver)
            start_time = time.perf_counter()
            solver_settings = replace(settings, prior=prior.store, solver=solver)
            (outcome,) = solve_files([Location(file)], solver_settings, executor)
            seconds = round(time.perf_counter() - start_time, 1)
            metrics = _compute_metrics(outcome, observed, rows, reference)
            methods[solver] = metrics | {"seconds": seconds}
    return {
        "n": n,
        "epsilon": settings.epsilon,
        "rows": rows.tolist(),
        "block_norm": block_norm,
        "methods": methods,
    }


def _compute_metrics(
    outcome: Outcome, observed: Array, corrupted_rows: Array, reference: Array
) -> dict[str, Any]:
    result = outcome.result
    if not isinstance(result, lsth.Result):
        return {"status": "error", "error": str(outcome.error)}
    return {
        "loss": compute_loss(result.v, reference),
        "expected_loss": result.expected_loss,
        "status": str(result.status),
        "rows_found": int(np.isin(result.corrupted, corrupted_rows).sum()),
        "verified": lsth.verify(observed, result).ok,
    }

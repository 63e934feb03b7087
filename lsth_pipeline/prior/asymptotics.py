"""The limits of a prior's statistics as n → ∞, for Wigner noise with or without spikes."""

import json
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lsth_pipeline.amp import Problem, build_problem
from lsth_pipeline.amp.state_evolution import StateEvolution, state_evolution
from lsth_pipeline.ensembles import Ensemble, build_ensemble
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.prior.layout import ITERATE_POWERS, StatisticLayout, get_layout
from lsth_pipeline.prior.observables import measure_recovery
from lsth_pipeline.prior.spec import Spec
from lsth_pipeline.prior.statistics import compute_linear_forms, compute_quadratic_forms
from lsth_pipeline.trees.limits import compute_gram_limit
from lsth_pipeline.trees.rooted import evaluate_trees

SIGNAL_SIZE = 2**16  # the number of coordinates from which the signals' means are estimated
MAX_CENTRED_MEAN = 4 / SIGNAL_SIZE**0.5  # four standard errors


class Limits(NamedTuple):
    """The limits, with NaN for each statistic that has none, or none that is known.

    Attributes:
        statistics: Indexed by the layout.
        recovery: The limits of `measure_recovery`; None without a signal.
        unavailable_reason: Why state evolution does not apply, if it does not.
    """

    statistics: Array
    recovery: Array | None
    unavailable_reason: str = ""


def compute_builtin_limits(spec: Spec) -> Limits:
    """Return the limits for a `spec` without user code. They are cached for all n and seeds."""
    return _compute_cached(json.dumps([spec.problem, spec.ensemble]), spec.degree, spec.steps)


@lru_cache(maxsize=64)
def _compute_cached(descriptions: str, degree: int, steps: int) -> Limits:
    problem, ensemble = json.loads(descriptions)
    layout = get_layout(degree, steps)
    return compute_limits(build_problem(problem), build_ensemble(ensemble), layout)


def compute_limits(problem: Problem, ensemble: Ensemble, layout: StatisticLayout) -> Limits:
    """Compute the limits of X's statistics, and those of AMP's by state evolution."""
    row, recovery = np.full(layout.row_size, np.nan), None
    try:
        evolution = state_evolution(problem, layout.steps, ensemble)
    except Exception as error:  # A user's denoiser may reject the particles in any way.
        if ensemble.supports_state_evolution:
            _fill_matrix_limits(row, layout, ensemble)
        return Limits(layout.expand_rows(row[None])[0], recovery, str(error))
    trees = evaluate_trees(evolution.operator, layout.degree)
    row[layout["tree_gram"]] = (trees[0] @ trees[0].T / trees.shape[2])[layout.tree_pairs]
    _fill_matrix_limits(row, layout, ensemble)
    _fill_amp_limits(row, layout, evolution, trees)
    if evolution.signal is not None:
        signal = evolution.signal / len(evolution.signal) ** 0.5
        recovery = measure_recovery([*evolution.iterates[1:], evolution.answer], signal)
        if not evolution.has_limit_at_every_step:
            recovery.reshape(2, -1)[:, :-2] = np.nan
    return Limits(layout.expand_rows(row[None])[0], recovery)


def _fill_matrix_limits(row: Array, layout: StatisticLayout, ensemble: Ensemble) -> None:
    """Set the limits that have a closed form and do not depend on AMP."""
    spikes = ensemble.sample_spikes(SIGNAL_SIZE, np.random.default_rng(0))
    strengths = np.array([strength for strength, _ in spikes])
    means = np.array([signal.sum() for _, signal in spikes]) / SIGNAL_SIZE**0.5
    means[np.abs(means) < MAX_CENTRED_MEAN] = 0
    if not means.any():  # The trees start from 1, so they are orthogonal to every signal.
        row[layout["tree_gram"]] = compute_gram_limit(layout.degree)[layout.tree_pairs]
    # Two independent signals have the inner product of their means.
    signal_gram = np.outer(means, means) + np.diag(1 - means**2)
    strength = np.linalg.eigvals(strengths * signal_gram).real.max(initial=1)
    row[layout["norm"]] = strength + 1 / strength
    row[layout["tree_sup"].start], row[layout["largest_entry"]] = 1, 0
    row[layout["row_energy"]] = 1


def _fill_amp_limits(
    row: Array, layout: StatisticLayout, evolution: StateEvolution, trees: Array
) -> None:
    """Set the limits of the statistics of v and the iterates, given those of the trees."""
    v, image = evolution.answer[None, None], evolution.image
    tree_means = row[None, : len(layout.trees)]
    overlaps = compute_linear_forms(trees, tree_means, v, layout.degree).ravel()
    forms = compute_quadratic_forms(trees, v, image[None, None]).ravel()
    moments = np.column_stack([evolution.moments(power + 1) for power in range(ITERATE_POWERS)])
    if not evolution.has_limit_at_every_step:
        # Only the fixed point has a limit, and only up to the sign of the estimate.
        overlaps[:] = forms[2:] = moments[:-1] = moments[-1, ::2] = np.nan
    row[layout["overlap"]], row[layout["quadratic"]] = overlaps, forms
    row[layout["iterate_moment"]] = moments.ravel()

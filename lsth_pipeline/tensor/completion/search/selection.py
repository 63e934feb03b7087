"""Model selection: fit on the training entries, select by held-out error, and refit on all entries.

A search drops every atom that is not statistically significant, which loses accuracy on data that
are only approximately of low rank. For such data it is averaged with a committee of short,
overparameterised fits. These retain some weak atoms, and their errors are partly independent.
"""

from dataclasses import replace
from math import isqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lsth_pipeline import limits
from lsth_pipeline.tensor.atoms import Atoms
from lsth_pipeline.tensor.completion.holdout import Split
from lsth_pipeline.tensor.completion.results import Fit
from lsth_pipeline.tensor.completion.search.growth import (
    INITIAL_ATOM_COUNT,
    LARGE_RANK,
    SMALL_RANK,
    WARMUP_SWEEPS,
    compute_atom_strengths,
    drop_noise_atoms,
    grow_posterior,
    prune_redundant_atoms,
    sweep_until_converged,
)
from lsth_pipeline.tensor.completion.search.posterior import Posterior
from lsth_pipeline.tensor.completion.search.signs import repair_signs
from lsth_pipeline.tensor.completion.search.spectral import Unfolding
from lsth_pipeline.tensor.completion.search.sweeps import Sweeper
from lsth_pipeline.tensor.completion.search.uncertainty import estimate_prediction_error
from lsth_pipeline.tensor.completion.validation import (
    compute_excess_z_score,
    compute_mean_magnitude,
)
from lsth_pipeline.tensor.entries import Entries, Floats
from lsth_pipeline.tensor.threads import ThreadPool

_DEFAULT_MAX_RANK = 64
_MAX_SEARCHES = 5  # Applies while the held-out error exceeds this fraction of predicting zero's.
_FAILURE_ERROR_RATIO = 0.75
_MAX_SEARCHES_AFTER_SUCCESS = 3
_MAX_CLUSTERED_RESTARTS = 3  # These follow the searches above if entries are missing in clusters,
_RESTART_ENTRY_BUDGET = 60_000  # up to this total number of entries over the restarts.
_SMALL_RESTART_RANKS = (1, 2, 4)
_MAX_STALLED_STEPS = 2  # Growth stops after this many consecutive steps with a worse error.

# Thresholds on ratios of held-out errors.
_IMPROVEMENT_RATIO = 0.99  # A new model replaces the current one below this ratio,
_STRICT_IMPROVEMENT_RATIO = 0.95  # or below this one if the current model has a small, clear rank.
_EQUIVALENCE_RATIO = 1.03  # A higher-evidence model is accepted up to this ratio.
_NOISE_FLOOR_RATIO = 1.2  # Within this ratio of the noise, further fitting gains little.
_EXACT_FIT_ERROR = 1e-4

# Thresholds on `compute_atom_strengths`.
_NOISE_STRENGTH, _SIGNAL_STRENGTH = 1.0, 50.0

_COMMITTEE_MOMENTUM = 0.6
_REFIT_SWEEPS = 6


class _Plan(NamedTuple):
    """How a committee is fitted.

    Attributes:
        member_count: The size of the committee.
        temperatures: The temperature of each sweep of a member's fit.
        tolerance: The sweeps at the final temperature stop once the mean square change in X is
            below this fraction of the noise variance.
    """

    member_count: int
    temperatures: tuple[float, ...]
    tolerance: float


_INDEPENDENT_PLAN = _Plan(4, (0.3,) * 8 + (1.0,) * 36, tolerance=2e-3)
# A fit varies far more inside a missing fibre or block than between observed entries, and converges
# more slowly there. More members average that variance out, and a higher temperature regularises
# each of them.
_CLUSTERED_PLAN = _Plan(8, (3.0,) * 6 + (2.0,) * 14, tolerance=0)


class Search:
    """Fits atoms to the training entries on construction, and compares fits on the others.

    Args:
        entries: The observed entries, normalised to mean square 1.
        split: The entries to fit, and those that are reserved for model selection.
        loss: "l2" or "l1".
        rng: The source of the random initialisations.
        max_rank: The maximum total number of atoms; None limits each fit to `_DEFAULT_MAX_RANK`.
        pool: The threads that run the sweeps.

    Attributes:
        held_out: The held-out entries, reindexed without empty slices.
    """

    def __init__(
        self,
        entries: Entries,
        split: Split,
        loss: str,
        rng: np.random.Generator,
        max_rank: int | None,
        pool: ThreadPool,
    ) -> None:
        entries, self._nonempty_masks = entries.remove_empty_slices()
        self._loss, self._rng, self._max_rank = loss, rng, max_rank
        max_rank_in_memory = isqrt(2 * limits.MAX_TENSOR_TABLE_SIZE // sum(entries.shape)) - 1
        rank_limit = _DEFAULT_MAX_RANK if max_rank is None else max_rank
        self._rank_limit = min(rank_limit, max(1, max_rank_in_memory))
        self._sweeper = Sweeper(entries, loss, pool, split.is_clustered)
        self._sweeper.set_training_mask(~split.is_held_out)
        self._unfoldings = [Unfolding(entries, mode) for mode in range(entries.order)]
        self.held_out = entries.take(split.is_held_out)
        self._plan = _CLUSTERED_PLAN if split.is_clustered else _INDEPENDENT_PLAN
        self._best = self._select_restart()
        if split.is_clustered:
            self._best = self._select_clustered_restart(self._best)

    def predict_held_out(self) -> Floats:
        """Return the best single model's predictions of the held-out entries."""
        return self._best.atoms.evaluate_at(self.held_out.indices)

    def is_exact(self) -> bool:
        """Return whether the best single model's held-out error is negligible."""
        return self._compute_error(self._best) < _EXACT_FIT_ERROR

    def finish_fit(self) -> Fit:
        """Add a committee unless the data are clearly of low rank, and refit on all entries."""
        sweeper = self._sweeper
        best, committee = self._select_committee(self._best, self._max_rank)
        predictions = _average_posteriors([best, *committee]).evaluate_at(self.held_out.indices)

        sweeper.set_training_mask(np.ones(len(sweeper.entries), dtype=bool))
        if not committee:
            sweeper.select_update_method(0)
        best = sweep_until_converged(sweeper, best)
        if not committee:
            best = self._repair_signs(best)
        if best.rank > SMALL_RANK and not committee:
            # Growth may have left a redundant atom at this rank.
            best = prune_redundant_atoms(sweeper, best)
        refit_plan = self._plan._replace(temperatures=self._plan.temperatures[-_REFIT_SWEEPS:])
        committee = [_run_schedule(sweeper, member, refit_plan) for member in committee]
        tensors = [_restore_empty_slices(fit, self._nonempty_masks) for fit in (best, *committee)]
        expected_error = None
        if sweeper.is_clustered:
            expected_error = estimate_prediction_error(best, sweeper.entries.indices, self._rng)
        return Fit(
            Atoms.from_average(tensors),
            noise=float(np.sqrt(best.noise_variance)),
            held_out_predictions=predictions,
            at_rank_limit=best.rank == self._rank_limit and not committee,
            expected_error=expected_error,
        )

    def _select_restart(self) -> Posterior:
        """Return the best of several random restarts, which matter near the recovery threshold."""
        best, best_error = Posterior.create_empty(self.held_out.shape), np.inf
        zero_error = compute_mean_magnitude(self.held_out.values, self._loss)
        for search_count in range(1, _MAX_SEARCHES + 1):
            candidate = self._run_search(self._rank_limit)
            error = self._compute_error(candidate)
            if has_improved := error < _IMPROVEMENT_RATIO * best_error:
                best, best_error = candidate, error
            has_failed = best_error > _FAILURE_ERROR_RATIO * zero_error
            # Without a clear rank, the committee's members serve as the restarts.
            may_improve = (
                has_improved
                and search_count < _MAX_SEARCHES_AFTER_SUCCESS
                and self._exceeds_noise(best)
                and self._has_clear_rank(best)
            )
            if best.rank > SMALL_RANK or not (has_failed or may_improve):
                break
        return best

    def _select_clustered_restart(self, best: Posterior) -> Posterior:
        """Return the restart of the highest evidence among those of a validated rank.

        Missing fibres and blocks create local optima that are wrong in only a few slices. The
        held-out entries may not sample those slices, but the evidence does. Conversely, an atom
        that fits each fibre's own level gains evidence and extrapolates badly, so small ranks are
        tried too, and a larger rank must be accurate on the held-out entries.
        """
        restart_count = _RESTART_ENTRY_BUDGET // len(self._sweeper.entries)
        small_ranks = [rank for rank in _SMALL_RESTART_RANKS if rank < best.rank]
        rank_limits = small_ranks + [self._rank_limit] * _MAX_CLUSTERED_RESTARTS
        candidates = [(best, self._compute_error(best))]
        for rank_limit in rank_limits[:restart_count]:
            candidate, previous = self._run_search(rank_limit), best
            candidates.append((candidate, self._compute_error(candidate)))
            max_error = _NOISE_FLOOR_RATIO * min(error for _, error in candidates)
            max_rank = max(fit.rank for fit, error in candidates if error <= max_error)
            eligible = (fit for fit, _ in candidates if fit.rank <= max_rank)
            best = max(eligible, key=lambda fit: fit.evidence)
            tolerance = max(best.noise_variance**0.5 / 2, _EXACT_FIT_ERROR)
            is_reproduced = candidate.atoms.compute_distance(previous.atoms) < tolerance
            if is_reproduced and rank_limit == self._rank_limit:
                break
        return best

    def _select_committee(
        self, best: Posterior, max_rank: int | None
    ) -> tuple[Posterior, list[Posterior]]:
        """Return the best single model, and a possibly empty committee to average with it."""
        rank = min(best.rank + INITIAL_ATOM_COUNT, self._sweeper.saturated_rank)
        rank = min(max(rank, 2 * INITIAL_ATOM_COUNT), self._rank_limit)
        member_count = (
            min(self._plan.member_count, max_rank // rank - 1)
            if max_rank
            else self._plan.member_count
        )
        if member_count < 1 or not best.rank or self.is_exact():
            return best, []
        if self._has_clear_rank(best) and not self._exceeds_noise(best):
            return drop_noise_atoms(self._sweeper, best), []
        self._sweeper.select_update_method(rank)
        committee = [self._fit_member(rank, best.noise_variance) for _ in range(member_count)]
        if best.rank <= SMALL_RANK:  # A member may contain an atom that the searches did not find.
            candidate = sweep_until_converged(
                self._sweeper, min(committee, key=self._compute_error)
            )
            candidate = prune_redundant_atoms(self._sweeper, candidate)
            max_error = _STRICT_IMPROVEMENT_RATIO * self._compute_error(best)
            if candidate.rank and self._compute_error(candidate) < max_error:
                best = candidate
        if self._accepts_committee(best, committee):
            return best, committee
        if self._has_clear_rank(best):
            best = drop_noise_atoms(self._sweeper, best)
        return best, []

    def _run_search(self, rank_limit: int) -> Posterior:
        """Grow a model, and return the last one whose held-out error is close to the minimum.

        The evidence assumes Gaussian noise. With heavier tails it keeps increasing as atoms fit
        individual outliers, so the held-out error provides early stopping.
        """
        posteriors = grow_posterior(self._sweeper, self._unfoldings, rank_limit, self._rng)
        selected, min_errors, stalled_steps = next(posteriors), np.full(2, np.inf), 0
        for posterior in posteriors:
            # A few large values can dominate the loss, so the mean absolute error also counts.
            residuals = self._compute_absolute_errors(posterior.atoms)
            errors = np.array(
                [compute_mean_magnitude(residuals, loss) for loss in (self._loss, "l1")]
            )
            is_large = selected.rank > LARGE_RANK
            ratios = _IMPROVEMENT_RATIO if is_large else _EQUIVALENCE_RATIO, _IMPROVEMENT_RATIO
            if (errors <= ratios * min_errors).any():
                selected, stalled_steps = posterior, 0
            else:
                stalled_steps += 1
            min_errors = np.minimum(min_errors, errors)
            if stalled_steps == (1 if is_large else _MAX_STALLED_STEPS):
                break
        repaired = self._repair_signs(selected)
        max_error = _NOISE_FLOOR_RATIO * self._compute_error(selected)
        return repaired if self._compute_error(repaired) <= max_error else selected

    def _repair_signs(self, posterior: Posterior) -> Posterior:
        can_repair = self._sweeper.is_clustered and posterior.rank <= LARGE_RANK
        return repair_signs(self._sweeper, posterior) if can_repair else posterior

    def _fit_member(self, rank: int, noise_variance: float) -> Posterior:
        """Fit a committee member at a fixed `noise_variance`, which a short fit cannot estimate."""
        values = self._sweeper.entries.values * self._sweeper.training_mask
        scale = rank ** (-0.5 / len(self._unfoldings))
        factors = [
            scale * unfolding.compute_directions(values, rank, self._rng).columns
            for unfolding in self._unfoldings
        ]
        empty = replace(Posterior.create_empty(self.held_out.shape), noise_variance=noise_variance)
        return _run_schedule(self._sweeper, empty.append_atoms(factors), self._plan)

    def _accepts_committee(self, best: Posterior, committee: list[Posterior]) -> bool:
        """Test the paired difference in held-out loss between the average and `best` alone.

        A small held-out set is often inconclusive. If `best` has a clear rank, the average must be
        better by one standard error; otherwise it may be worse by up to two.
        """
        if self._has_clear_rank(best):
            ratio, max_z_score = _STRICT_IMPROVEMENT_RATIO, -1
        else:
            ratio, max_z_score = _IMPROVEMENT_RATIO, 2
        average_errors = self._compute_absolute_errors(_average_posteriors([best, *committee]))
        single_errors = self._compute_absolute_errors(best.atoms)
        indices = self.held_out.indices
        z_score = compute_excess_z_score(average_errors, ratio * single_errors, indices, self._loss)
        return z_score < max_z_score

    def _has_clear_rank(self, posterior: Posterior) -> bool:
        """Return whether some atom is strong, and every other is strong or at the noise level."""
        strengths = compute_atom_strengths(self._sweeper, posterior)
        is_intermediate = (strengths > _NOISE_STRENGTH) & (strengths <= _SIGNAL_STRENGTH)
        return bool(strengths.max(initial=0) > _SIGNAL_STRENGTH and not is_intermediate.any())

    def _exceeds_noise(self, posterior: Posterior) -> bool:
        """Return whether the held-out error exceeds the expected noise and estimation error."""
        parameter_count = posterior.rank * sum(posterior.shape)
        parameters_per_entry = min(parameter_count / self._sweeper.training_count, 1 / 4)
        expected_error = (posterior.noise_variance / (1 - parameters_per_entry)) ** 0.5
        threshold = max(_NOISE_FLOOR_RATIO * expected_error, _EXACT_FIT_ERROR)
        return self._compute_error(posterior) > threshold

    def _compute_error(self, posterior: Posterior) -> float:
        return compute_mean_magnitude(self._compute_absolute_errors(posterior.atoms), self._loss)

    def _compute_absolute_errors(self, atoms: Atoms) -> Floats:
        return np.abs(atoms.evaluate_at(self.held_out.indices) - self.held_out.values)


def _run_schedule(sweeper: Sweeper, posterior: Posterior, plan: _Plan) -> Posterior:
    """Run the sweeps of `plan`, with constant momentum after the warm-up."""
    previous = posterior
    for step, temperature in enumerate(plan.temperatures):
        start = posterior
        if step >= WARMUP_SWEEPS and previous.rank == posterior.rank:
            start = posterior.extrapolate_means(previous, _COMMITTEE_MOMENTUM)
        previous = posterior
        posterior = sweeper.drop_negligible_atoms(sweeper.run_sweep(start, temperature))
        if temperature == plan.temperatures[-1]:
            change = posterior.atoms.compute_distance(previous.atoms)
            if change**2 < plan.tolerance * posterior.noise_variance:
                break
    return posterior


def _average_posteriors(posteriors: list[Posterior]) -> Atoms:
    return Atoms.from_average([posterior.atoms for posterior in posteriors])


def _restore_empty_slices(posterior: Posterior, nonempty_masks: list[NDArray[np.bool_]]) -> Atoms:
    """Return atoms of the original shape, where an empty slice is the mean of its mode's slices."""
    factors = []
    for compact_factor, mask in zip(posterior.factors, nonempty_masks, strict=True):
        factor = np.tile(compact_factor.mean(axis=0), (len(mask), 1))
        factor[mask] = compact_factor
        factors.append(factor)
    return Atoms.from_factors(factors)

"""One greedy search: add atoms along the residual's top directions while the evidence increases."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from lsth_pipeline.tensor.completion.search.posterior import Posterior
from lsth_pipeline.tensor.completion.search.spectral import Unfolding
from lsth_pipeline.tensor.completion.search.sweeps import MIN_NOISE_VARIANCE, Sweeper
from lsth_pipeline.tensor.entries import Floats

INITIAL_ATOM_COUNT = 8
_MIN_NEW_ATOMS = 3
# A sweep costs rank², so the stopping rules become stricter above each of these ranks.
SMALL_RANK = 10
LARGE_RANK = 20
_ALIGNMENT_TEMPERATURE = 0.2
_MAX_ALIGNMENT_SWEEPS, _MAX_ALIGNMENT_SWEEPS_ABOVE_SMALL_RANK = 30, 6
_MAX_SWEEPS = 200
_MIN_ENTRIES_PER_PARAMETER = 1.5  # With fewer entries, a larger rank is not recoverable.
WARMUP_SWEEPS = 3  # Sweeps without momentum; a well-conditioned fit converges within them.
_MAX_MOMENTUM = 0.9
_PRUNING_HORIZON = 20  # The number of sweeps in which a pruned model must regain the evidence.
_TOLERANCE = 1e-4  # The change in evidence per entry below which the sweeps have converged.


def grow_posterior(
    sweeper: Sweeper, unfoldings: Sequence[Unfolding], max_rank: int, rng: np.random.Generator
) -> Iterator[Posterior]:
    """Yield posteriors of increasing evidence, from rank 0 up to at most `max_rank`."""
    sweeper.select_update_method(0)
    best = sweep_until_converged(sweeper, Posterior.create_empty(sweeper.entries.shape))
    yield best
    new_count, dropped_atoms = min(INITIAL_ATOM_COUNT, max_rank), False
    while new_count > 0 and best.noise_variance > MIN_NOISE_VARIANCE:
        residuals = sweeper.compute_residuals(best)
        directions = [
            unfolding.compute_directions(residuals, new_count, rng) for unfolding in unfoldings
        ]
        if dropped_atoms and not any(direction.has_signal for direction in directions):
            return
        if sweeper.select_update_method(best.rank + new_count):
            # The evidence values of the two update methods are not comparable.
            best = sweep_until_converged(sweeper, best)
        candidate = _fit_new_atoms(sweeper, best, [direction.columns for direction in directions])
        if candidate.evidence <= best.evidence:
            return
        yield candidate
        rank_increase, best = candidate.rank - best.rank, candidate
        if rank_increase <= (new_count // 8 if best.rank > LARGE_RANK else 0):
            return
        is_saturated = best.rank * _MIN_ENTRIES_PER_PARAMETER >= sweeper.saturated_rank
        if is_saturated and best.rank > SMALL_RANK:
            return
        dropped_atoms = rank_increase < new_count
        step = best.rank if best.rank > SMALL_RANK and not dropped_atoms else best.rank // 2
        step = min(step, sweeper.saturated_rank - best.rank)
        new_count = min(max(_MIN_NEW_ATOMS, step), max_rank - best.rank)


def sweep_until_converged(sweeper: Sweeper, posterior: Posterior) -> Posterior:
    """Sweep until the evidence converges, using Nesterov momentum with adaptive restarts."""
    previous, step = posterior, 0
    for _ in range(_MAX_SWEEPS):
        start = sweeper.drop_negligible_atoms(posterior)
        step = step + 1 if start.rank == previous.rank else 0
        if step > WARMUP_SWEEPS:
            start = start.extrapolate_means(previous, min(_MAX_MOMENTUM, (step - 1) / (step + 2)))
        candidate = sweeper.run_sweep(start)
        if step > WARMUP_SWEEPS and candidate.evidence < posterior.evidence:
            step = 0
            continue
        previous, posterior = posterior, candidate
        tolerance = _TOLERANCE * sweeper.training_count * max(1, (posterior.rank / SMALL_RANK) ** 2)
        if abs(posterior.evidence - previous.evidence) < tolerance:
            break
    return posterior


def prune_redundant_atoms(sweeper: Sweeper, posterior: Posterior) -> Posterior:
    """Remove the weakest atom repeatedly, while refitting the others restores the evidence.

    Sweeps alone merge duplicate atoms very slowly.
    """
    while posterior.rank > 1:
        strengths = compute_atom_strengths(sweeper, posterior)
        # Refitting a large model is expensive, so only atoms near the noise level are tested.
        if posterior.rank > LARGE_RANK and strengths.min() > 2:
            break
        candidate = posterior.select_atoms(np.arange(posterior.rank) != strengths.argmin())
        while candidate.evidence < posterior.evidence:
            previous_evidence = candidate.evidence
            candidate = sweeper.run_sweep(sweeper.drop_negligible_atoms(candidate))
            gain = candidate.evidence - previous_evidence
            if gain <= 0 or candidate.evidence + _PRUNING_HORIZON * gain < posterior.evidence:
                return posterior
        posterior = candidate
    return posterior


def drop_noise_atoms(sweeper: Sweeper, posterior: Posterior) -> Posterior:
    """Drop the atoms whose energy does not exceed that of an atom fitted to pure noise."""
    return posterior.select_atoms(posterior.energies > _compute_noise_energy(sweeper, posterior))


def compute_atom_strengths(sweeper: Sweeper, posterior: Posterior) -> Floats:
    """Return each atom's unique energy, relative to the energy of an atom fitted to pure noise.

    The unique energy is the mean square change in X after removing the atom and refitting one
    mode, minimised over the modes.
    """
    grams = [factor.T @ factor / len(factor) for factor in posterior.factors]
    unique_energies = []
    for mode, gram in enumerate(grams):
        other_gram = np.asarray(prod(grams[:mode] + grams[mode + 1 :]))
        regularized = other_gram + np.diag(1e-10 * other_gram.diagonal() + 1e-100)
        unique_energies.append(gram.diagonal() / np.linalg.inv(regularized).diagonal())
    return np.min(unique_energies, axis=0) / (_compute_noise_energy(sweeper, posterior) + 5e-9)


def _compute_noise_energy(sweeper: Sweeper, posterior: Posterior) -> float:
    """Return the expected mean square entry of an atom fitted to pure noise."""
    return posterior.noise_variance * sum(posterior.shape) / sweeper.training_count


def _fit_new_atoms(sweeper: Sweeper, posterior: Posterior, directions: list[Floats]) -> Posterior:
    """Append one atom for each column of `directions`, then fit and prune the extended model."""
    scale = (posterior.noise_variance / directions[0].shape[1]) ** (0.5 / len(directions))
    extended = posterior.append_atoms([scale * columns for columns in directions])
    extended = sweep_until_converged(sweeper, _align_modes(sweeper, extended))
    if extended.rank <= SMALL_RANK:  # A larger model is pruned once, if it is the final fit.
        extended = prune_redundant_atoms(sweeper, extended)
    if extended.rank or posterior.rank:
        return extended
    # With very few entries, rank 0 is a local optimum even for an exact rank-one tensor. Retry
    # with one atom and a lower noise variance.
    rank_one = posterior.append_atoms([columns[:, :1] for columns in directions])
    rank_one = replace(rank_one, noise_variance=posterior.noise_variance / 100)
    return sweep_until_converged(sweeper, _align_modes(sweeper, rank_one))


def _align_modes(sweeper: Sweeper, posterior: Posterior) -> Posterior:
    """Run low-temperature sweeps, which pair up the modes' independently computed directions."""
    is_small = posterior.rank <= SMALL_RANK
    for _ in range(_MAX_ALIGNMENT_SWEEPS if is_small else _MAX_ALIGNMENT_SWEEPS_ABOVE_SMALL_RANK):
        previous_atoms = posterior.atoms
        posterior = sweeper.run_sweep(posterior, _ALIGNMENT_TEMPERATURE)
        posterior = sweeper.drop_negligible_atoms(posterior)
        change = posterior.atoms.compute_distance(previous_atoms)
        if change**2 < _TOLERANCE * posterior.noise_variance:
            break
    return posterior

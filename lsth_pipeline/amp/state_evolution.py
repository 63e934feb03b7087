"""State evolution (Theorem 3.5): the distribution of one coordinate of AMP's iterates as n → ∞.

U¹, U², … is a centred Gaussian process with E[Uⁱ⁺¹Uʲ⁺¹] = E[fⁱfʲ]. A denoiser is available only as
a function on vectors, so the expectations are means over a population of *particles*, which are
passed to it as coordinates. No matrix is sampled and no Onsager coefficient is read, so the
prediction is an independent check of those coefficients.

Each spike θ·ssᵀ adds θ·E[s·fᵗ]·s to the limit of xᵗ⁺¹. If the start is uncorrelated with s, then
AMP finds s after about log n steps, and only its fixed point has a limit.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from lsth_pipeline import limits
from lsth_pipeline.amp import Problem, build_problem
from lsth_pipeline.amp.start import get_iterate_shape, orient_vectors
from lsth_pipeline.ensembles import Ensemble, build_ensemble
from lsth_pipeline.errors import DivergenceError, InputError
from lsth_pipeline.linalg.operators import Array, normalize_vectors

# A mean over this many particles is accurate to about 1%, and less accurate under heavy tails.
MAX_PARTICLES = 2**16
MAX_ITERATE_ENTRIES = 2**22  # summed over all iterates, so long runs use fewer particles
# A vector whose relative residual from a span is smaller is treated as lying in that span.
SPAN_TOLERANCE = 1e-7
# The maximum relative change of the overlap with a signal in the last step, and the smaller value
# that a run without `steps` aims for, since convergence is slow near the phase transition.
CONVERGENCE_TOLERANCE, TARGET_TOLERANCE = 0.005, 0.001
# The cosine that replaces the overlap n^(−½) of an uninformative start. It is far above the
# particles' error, so it decays below the phase transition and grows above it.
SEED_OVERLAP = 0.05
GROWTH_ROW_COUNT = 16  # the directions that are added at once for products after the AMP run


@dataclass(frozen=True)
class ParticleOperator:
    """The limit of X, as an `Operator` on functions of the same particles as an AMP run."""

    multiply_vector: Callable[[Array], Array]
    n: int
    count = 1
    dtype = np.dtype(float)

    def multiply(self, block: Array) -> Array:
        return np.array([[self.multiply_vector(u) for u in block[0]]])


@dataclass(frozen=True, eq=False, repr=False)
class StateEvolution:
    """The limits of an AMP run. Each vector has one entry for each particle.

    `iterates`, `denoised` and `image` are those of the first component.
    """

    iterates: Array  # x⁰, …, x^steps
    denoised: Array  # f⁰, …, f^(steps − 1)
    outputs: Array  # each component's output, with mean square 1
    image: Array  # Xv
    signals: Array  # each spike's signal, the strongest first
    has_limit_at_every_step: bool  # if false, only the last iterate and `outputs` are limits
    operator: ParticleOperator

    @property
    def answer(self) -> Array:
        """v, the first component's output."""
        return self.outputs[0]

    @property
    def signal(self) -> Array | None:
        """The strongest signal s, or None without a spike."""
        return self.signals[0] if len(self.signals) else None

    @property
    def overlaps(self) -> Array:
        """The limit of cos² between each component's output (row) and each signal (column)."""
        return (self.outputs @ self.signals.T / len(self.answer)) ** 2

    @property
    def covariance(self) -> Array:
        """Q: the limit of ⟨xⁱ, xʲ⟩/n, for i, j = 1 … steps."""
        return self.iterates[1:] @ self.iterates[1:].T / len(self.answer)

    @property
    def value(self) -> float:
        """The limit of vᵀXv, for AMP's output v as a unit vector."""
        return float(np.mean(self.answer * self.image))

    @property
    def recovered(self) -> float | None:
        """The limit of cos² between v and the strongest signal, or None without a signal."""
        return None if self.signal is None else float(self.overlaps[0, 0])

    def moments(self, power: int) -> Array:
        """Return the limit of mean (xᵗ)ᵖ for t = 1 … steps, with p = `power`.

        Without a signal the iterates are Gaussian, so it is (p − 1)!!·Q^(p/2), or 0 for odd p.
        """
        if self.signal is not None:
            return np.mean(self.iterates[1:] ** power, axis=1)
        gaussian_moment = 0 if power % 2 else prod(range(1, power, 2))
        return gaussian_moment * np.mean(self.iterates[1:] ** 2, axis=1) ** (power / 2)

    def __repr__(self) -> str:
        return f"StateEvolution(steps={len(self.denoised)}, value={self.value:.3f})"


class _GaussianField:
    """The Gaussian part G(u) of X·u: linear in u, with E[G(u)G(u′)] = E[uu′].

    Each new orthogonal direction q among its arguments is assigned a new standard normal g = G(q),
    which is orthogonal to the earlier normals and to the rows of `signal_basis`.
    """

    def __init__(self, max_directions: int, signal_basis: Array) -> None:
        particle_count = signal_basis.shape[1]
        self._directions, self._normals = np.zeros((2, max_directions, particle_count))
        self._direction_count, self._signal_basis = 0, signal_basis
        quantiles = ndtri((np.arange(particle_count) + 0.5) / particle_count)
        self._quantiles = normalize_vectors(quantiles, particle_count**0.5)
        # NumPy guarantees a bit generator's raw stream across versions, but not a Generator's
        # methods.
        self._bit_generator = np.random.PCG64(0)

    def __call__(self, u: Array) -> Array:
        q = self._directions[: self._direction_count]
        residual = _project_out(_project_out(u, q), q)
        if np.linalg.norm(residual) > SPAN_TOLERANCE * np.linalg.norm(u):
            self._add_pair(normalize_vectors(residual, len(u) ** 0.5), self._sample_normal())
        pairs = slice(self._direction_count)
        return (self._directions[pairs] @ u / len(u)) @ self._normals[pairs]

    def add_eigenvector(self, strength: float, signal: Array | float) -> Array:
        """Return the limit of a spike's eigenvector, √(1 − θ⁻²)·s + g/θ, and assign it that g.

        At θ = 1 it is an eigenvector at the edge of the bulk.
        """
        normal = self._sample_normal()
        eigenvector = (1 - strength**-2) ** 0.5 * signal + normal / strength
        self._add_pair(eigenvector, normal)
        return eigenvector

    def compute_onsager_term(self, u: Array) -> Array:
        """Compute the Onsager term X·u − G(u) = Σ_j E[g_j u]·q_j, by Stein's lemma (Lemma B.2)."""
        return (self._normals @ u / len(u)) @ self._directions

    def _sample_normal(self) -> Array:
        particle_count = len(self._quantiles)
        order = np.argsort(self._bit_generator.random_raw(particle_count), kind="stable")
        normal = _project_out(self._quantiles[order], self._normals[: self._direction_count])
        return normalize_vectors(_project_out(normal, self._signal_basis), particle_count**0.5)

    def _add_pair(self, direction: Array, normal: Array) -> None:
        if self._direction_count == len(self._directions):
            self._directions, self._normals = (
                np.pad(rows, [(0, GROWTH_ROW_COUNT), (0, 0)])
                for rows in (self._directions, self._normals)
            )
        self._directions[self._direction_count] = direction
        self._normals[self._direction_count] = normal
        self._direction_count += 1


class _Spikes(NamedTuple):
    """The signal part Σ θ·ssᵀ of the matrix, in descending order. Each row has mean square 1.

    Signals with a mean are correlated, so its eigenpairs can differ from the spikes.
    """

    signals: Array
    eigenvalues: Array
    eigenvectors: Array

    def multiply(self, u: Array) -> Array:
        return (self.eigenvalues * (self.eigenvectors @ u) / len(u)) @ self.eigenvectors


def _project_out(vector: Array, basis: Array) -> Array:
    """Subtract from `vector` its projection onto `basis`, whose rows are orthogonal of norm √n."""
    return vector - (basis @ vector / len(vector)) @ basis


def state_evolution(
    problem: str | Problem = "nnpca",
    steps: int | None = None,
    ensemble: str | dict[str, Any] | Ensemble = "goe",
) -> StateEvolution:
    """Predict AMP on a large matrix of independent entries. The result is deterministic.

    Args:
        problem: A problem, or its name.
        steps: The number of AMP steps. The default is the problem's, doubled until the overlap
            with each signal converges if only the fixed point has a limit.
        ensemble: An ensemble of independent entries, with or without spikes.

    Returns:
        The limits of Theorem 3.5: the iterates' `covariance` and `moments(p)`, the output's `value`
            vᵀXv, `recovered`, its cos² to a planted signal, and `overlaps`, the same for each
            component and signal.

    Raises:
        InputError: The noise has dependent entries, `steps` exceeds the limit, the iteration
            diverges, or the overlap with a planted signal has not converged.
    """
    problem, ensemble = build_problem(problem), build_ensemble(ensemble)
    ensemble = problem.setting(ensemble, ensemble)
    if not ensemble.supports_state_evolution:
        raise InputError(
            "state evolution needs noise of independent entries, so it does not cover Wishart "
            "matrices, centred data, or CustomMatrices"
        )
    step_count = problem.default_steps if steps is None else steps
    max_steps = limits.MAX_EVOLUTION_STEPS
    step_count = limits.require_count("steps of state evolution", step_count, 1, max_steps)
    evolution, change = _evolve_particles(problem, step_count, ensemble)
    while steps is None and change > TARGET_TOLERANCE and step_count < max_steps:
        step_count = min(2 * step_count, max_steps)
        evolution, change = _evolve_particles(problem, step_count, ensemble)
    if not change <= CONVERGENCE_TOLERANCE:
        advice = "the denoiser may have none" if steps is None else "`steps` is too small"
        raise InputError(
            "under a spike, state evolution predicts only AMP's fixed point, and the overlap has "
            f"not converged after {step_count} steps: {advice}"
        )
    return evolution


def _evolve_particles(
    problem: Problem, steps: int, ensemble: Ensemble
) -> tuple[StateEvolution, float]:
    """Run the recursion on particles.

    Returns:
        The prediction, and its distance from convergence: see `_measure_overlap_change`.
    """
    component_count = problem.n_components
    particle_count = min(MAX_PARTICLES, MAX_ITERATE_ENTRIES // steps)
    spikes = _sample_spikes(ensemble, particle_count, problem)
    field = _GaussianField(component_count * (steps + 1) + 1, spikes.eigenvectors)
    denoiser = problem.denoiser(steps)
    shape, block_shape = (1, *get_iterate_shape(problem, particle_count)), (component_count, -1)

    def compute_iterate(u: Array) -> Array:
        return field(u) + spikes.multiply(u)

    def multiply_vector(u: Array) -> Array:
        return field.compute_onsager_term(u) + compute_iterate(u)

    iterates, denoised = [_build_start(problem, spikes, field).reshape(shape)], []
    seeded_signals = spikes.eigenvectors[:0]
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        for step in range(1, steps + 1):
            values = _require_finite(denoiser.denoise(iterates).values, step).reshape(block_shape)
            iterate = np.array([compute_iterate(u) for u in values])
            if step == 1 and not problem.has_spectral_start:
                is_uncorrelated = _compute_cosines(values, spikes.eigenvectors) < SEED_OVERLAP
                seeded_signals = spikes.eigenvectors[is_uncorrelated]
                _seed_overlaps(iterate, seeded_signals)
            denoised.append(values[0])
            iterates.append(iterate.reshape(shape))
        outputs = _require_finite(denoiser.output(iterates), steps).reshape(block_shape)
    outputs = normalize_vectors(outputs, particle_count**0.5)
    image = multiply_vector(outputs[0])
    blocks = np.array(iterates).reshape(steps + 1, *block_shape)
    evolution = StateEvolution(
        blocks[:, 0],
        np.array(denoised),
        outputs,
        image,
        spikes.signals,
        not len(seeded_signals),
        ParticleOperator(multiply_vector, particle_count),
    )
    return evolution, _measure_overlap_change(blocks[-2], blocks[-1], seeded_signals)


def _sample_spikes(ensemble: Ensemble, particle_count: int, problem: Problem) -> _Spikes:
    """Sample each signal for each particle. The eigenvectors are signed as a spectral start is."""
    spikes = ensemble.sample_spikes(particle_count, np.random.default_rng(1))
    spikes.sort(key=lambda spike: -spike[0])
    strengths = np.array([strength for strength, _ in spikes])
    signals = np.reshape([signal for _, signal in spikes], (-1, particle_count))
    _, singular_values, basis = np.linalg.svd(strengths[:, None] ** 0.5 * signals, False)
    eigenvectors = orient_vectors(basis * particle_count**0.5, problem.signal)
    return _Spikes(signals * particle_count**0.5, singular_values**2, eigenvectors)


def _build_start(problem: Problem, spikes: _Spikes, field: _GaussianField) -> Array:
    """Return x⁰, with one row for each component."""
    if not problem.has_spectral_start:
        return problem.resample_start(spikes.signals.shape[1])
    outliers = [pair for pair in zip(*spikes[1:], strict=True) if pair[0] > 1]
    pairs = outliers + [(1.0, 0.0)] * problem.n_components
    return np.array([field.add_eigenvector(*pair) for pair in pairs[: problem.n_components]])


def _seed_overlaps(iterate: Array, signals: Array) -> None:
    """Add `SEED_OVERLAP` of each signal to `iterate` in place, cycling through its components."""
    for index, signal in enumerate(signals):
        component = iterate[index % len(iterate)]
        component += SEED_OVERLAP * np.mean(component**2) ** 0.5 * signal


def _compute_cosines(block: Array, signals: Array) -> Array:
    """Compute each signal's largest absolute cosine with a row of `block`."""
    return np.abs(normalize_vectors(block) @ normalize_vectors(signals).T).max(axis=0)


def _measure_overlap_change(previous: Array, last: Array, signals: Array) -> float:
    """Return the largest relative change of a signal's overlap between two iterates.

    An overlap that has decayed to half of `SEED_OVERLAP` tends to 0, and counts as converged.
    """
    signals = signals[_compute_cosines(last, signals) > SEED_OVERLAP / 2]
    before, after = (np.linalg.norm(block @ signals.T, axis=0) for block in (previous, last))
    return float(np.max(np.abs(after - before) / after, initial=0))


def _require_finite(values: Array, step: int) -> Array:
    values = np.array(values, dtype=float)
    if not np.isfinite(np.vdot(values, values)):
        raise DivergenceError(f"state evolution diverged at step {step}; take fewer steps")
    return values

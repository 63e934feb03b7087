"""AMP's overlap with the signal, against the scalar state evolution of the spiked model."""

import numpy as np
import pytest

import lsth_pipeline as lsth
from lsth_pipeline.amp import build_problem
from lsth_pipeline.amp.iteration import run_problem
from lsth_pipeline.ensembles.spiked.ensemble import RankOneUpdate

N = 24_000
GRID = np.linspace(-10, 10, 401)
GAUSSIAN_MASSES = np.exp(-(GRID**2) / 2) / np.exp(-(GRID**2) / 2).sum()
SIGNAL_DISTRIBUTIONS = {
    "pca": (GRID, GAUSSIAN_MASSES),
    "pca-signs": (np.array([-1.0, 1.0]), np.array([0.5, 0.5])),
    "pca-sparse": (np.append(GRID / 0.2**0.5, 0), np.append(0.2 * GAUSSIAN_MASSES, 0.8)),
}


def predict_overlap(values, masses, strength, sqrt_aspect_ratio):
    """Solve q = E[E[s | √γ·s + z]²] with γ = θ²q/(1 + aθq), by iteration and quadrature."""
    q, y = 0.1, np.linspace(-40, 40, 801)
    for _ in range(25):
        snr = strength**2 * q / (1 + sqrt_aspect_ratio * strength * q)
        joint = np.exp(-((y[:, None] - snr**0.5 * values) ** 2) / 2) * masses + 1e-300
        q = np.sum((joint @ values) ** 2 / joint.sum(axis=1)) / joint.sum()
    return q


def sample_noise(features, seed, steps):
    ensemble = lsth.Wishart(features) if features else lsth.GOE()
    operator = ensemble.sample_operator(N, [np.random.default_rng(seed)], steps + 6)
    return operator, ensemble.get_sqrt_aspect_ratio(N)


@pytest.mark.parametrize(("features", "strength"), [(None, 1.7), (4 * N, 2), (N // 3, 3)])
@pytest.mark.parametrize("problem", SIGNAL_DISTRIBUTIONS)
def test_overlap_matches_state_evolution(problem, features, strength):
    values, masses = SIGNAL_DISTRIBUTIONS[problem]
    s = np.random.default_rng(0).choice(values, N, p=masses)
    s /= np.linalg.norm(s)
    operator, sqrt_aspect_ratio = sample_noise(features, 1, 30)
    signal_scale = np.array([(1 + sqrt_aspect_ratio * strength) ** 0.5])
    spiked = RankOneUpdate(operator, s[None], signal_scale, np.array([strength]))
    v = run_problem(spiked, build_problem(problem), 30, sqrt_aspect_ratio).output[0]
    assert (v @ s) ** 2 / N == pytest.approx(
        predict_overlap(values, masses, strength, sqrt_aspect_ratio), abs=0.02
    )


@pytest.mark.parametrize("features", [2 * N, N // 2])
def test_wishart_onsager_term_keeps_iterates_gaussian(features):
    def compute_max_odd_moment(use_wishart_term):
        operator, sqrt_aspect_ratio = sample_noise(features, 2, 6)
        iterates = run_problem(
            operator, build_problem("nnpca"), 6, sqrt_aspect_ratio * use_wishart_term
        ).iterates[1:]
        return max(abs(np.mean((x / x.std()) ** power)) for x in iterates for power in (1, 3))

    assert compute_max_odd_moment(True) < 0.15 < 0.5 < compute_max_odd_moment(False)


def test_amp_converges_when_ones_vector_is_eigenvector():
    matrix = lsth.Spiked(2.5, "signs").matrix(300, 0)
    matrix -= matrix.mean(axis=0)
    matrix -= matrix.mean(axis=1, keepdims=True)
    assert abs(lsth.run_amp(matrix, "pca") @ np.linalg.eigh(matrix)[1][:, -1]) > 0.9999


@pytest.mark.parametrize("problem", SIGNAL_DISTRIBUTIONS)
def test_rounding_is_feasible_and_idempotent(problem):
    round_vectors = build_problem(problem).round
    points = round_vectors(np.vstack([np.random.default_rng(0).standard_normal(50), np.zeros(50)]))
    np.testing.assert_allclose(np.linalg.norm(points, axis=1), 1)
    np.testing.assert_allclose(round_vectors(points), points)
    assert (np.count_nonzero(points, axis=1) == (10 if problem == "pca-sparse" else 50)).all()

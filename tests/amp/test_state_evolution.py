"""State evolution (Theorem 3.5) and the polynomial approximation of denoisers (Appendix B)."""

import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermegauss

import lsth_pipeline as lsth
from lsth_pipeline.amp import build_problem
from lsth_pipeline.amp.iteration import run_iteration
from lsth_pipeline.amp.nnpca import NonNegativePCA
from lsth_pipeline.amp.polynomial_approximation import approximate_denoiser
from lsth_pipeline.amp.problem import Denoised
from lsth_pipeline.linalg.operators import Dense, multiply_vectors


class Tanh(NonNegativePCA):
    """f = 2·tanh(xᵗ + memory·xᵗ⁻¹), which is not normalised."""

    name = "tanh"

    def __init__(self, memory=0.0):
        self.memory = memory

    def denoise(self, iterates):
        step = len(iterates) - 1
        values = np.tanh(iterates[-1] + (self.memory * iterates[-2] if step else 0))
        slope = 2 * np.mean(1 - values**2, axis=1, keepdims=True)
        return Denoised(2 * values, {step: slope, step - 1: self.memory * slope})

    def output(self, iterates):
        return np.tanh(iterates[-1])


def sample_goe_operator(n, product_count):
    return lsth.GOE().sample_operator(n, [np.random.default_rng(0)], product_count)


def test_nnpca_covariance_follows_arc_cosine_kernel():
    expected = np.eye(11)
    for i, j in np.ndindex(11, 11):
        if i and j:
            c = expected[i - 1, j - 1].clip(max=1)
            expected[i, j] = (np.sqrt(1 - c**2) + c * (np.pi - np.arccos(c))) / np.pi
        elif i or j:
            expected[i, j] = np.pi**-0.5  # E[1·√2·U₊]
    evolution = lsth.state_evolution("nnpca", 10)
    np.testing.assert_allclose(evolution.covariance, expected[:10, :10], atol=0.01)
    # By Stein's lemma, vᵀXv = 2·b·E[f¹⁰f⁹] with b = 1/√2.
    assert evolution.value == pytest.approx(2**0.5 * expected[10, 9], abs=0.01)


def test_nnpca_value_converges_to_published_limit():
    assert lsth.state_evolution("nnpca", 100).value == pytest.approx(2**0.5, abs=0.015)


def test_square_denoiser_matches_closed_form():
    evolution = lsth.state_evolution("polynomial", 2)
    np.testing.assert_allclose(evolution.covariance, [[1, 1], [1, 3]], rtol=0.01)
    np.testing.assert_allclose(evolution.moments(4), [3, 27], rtol=0.03)


def test_variances_match_quadrature():
    nodes, weights = hermegauss(80)
    variances = [4 * np.tanh(1) ** 2]
    for _ in range(4):
        variances.append(
            np.average(4 * np.tanh(variances[-1] ** 0.5 * nodes) ** 2, weights=weights)
        )
    np.testing.assert_allclose(lsth.state_evolution(Tanh(), 5).moments(2), variances, rtol=0.005)


@pytest.mark.parametrize("problem", [Tanh(memory=0.7), NonNegativePCA()], ids=["memory", "nnpca"])
def test_prediction_matches_amp_on_large_matrix(problem):
    n, operator = 200_000, sample_goe_operator(200_000, 7)
    iterates, v = run_iteration(operator, problem.denoiser(6), 6)
    evolution, x = lsth.state_evolution(problem, 6), np.vstack(iterates[1:])
    np.testing.assert_allclose(x @ x.T / n, evolution.covariance, atol=0.06)
    assert np.vdot(v, multiply_vectors(operator, v)) / n == pytest.approx(evolution.value, abs=0.03)


def test_constant_denoiser_has_constant_covariance():
    evolution = lsth.state_evolution(lsth.PolynomialAMP([2]), 3)
    np.testing.assert_allclose(evolution.covariance, np.full((3, 3), 4))


def test_state_evolution_rejects_divergence_and_excess_steps():
    with pytest.raises(lsth.InputError, match="diverged"):
        lsth.state_evolution("polynomial", 20)
    with pytest.raises(lsth.InputError, match="limit"):
        lsth.state_evolution("nnpca", 2000)


@pytest.mark.parametrize("problem", [Tanh(), NonNegativePCA()], ids=["tanh", "nnpca"])
def test_approximation_loss_decreases_with_degree(problem):
    operator = Dense(lsth.GOE().matrix(1000, 1))
    exact = run_iteration(operator, problem.denoiser(6), 6).output
    denoisers = [approximate_denoiser(problem, 6, degree) for degree in (3, 9, 32)]
    outputs = [run_iteration(operator, denoiser, 6).output for denoiser in denoisers]
    losses = [1 - np.vdot(output, exact) ** 2 / 1e6 for output in outputs]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < 0.01


def test_approximation_does_not_amplify_rounding_errors():
    """Rounding errors differ between machines, and the verifier's relative tolerance is 10⁻⁶."""

    class PerturbedNonNegativePCA(NonNegativePCA):
        def denoise(self, iterates):
            values, onsager = super().denoise(iterates)
            errors = np.random.default_rng(0).normal(1, 1e-14, values.shape)
            return Denoised(values * errors, onsager)

    operator = Dense(lsth.GOE().matrix(400, 2))
    exact_output, perturbed_output = (
        run_iteration(operator, approximate_denoiser(problem, 10), 10).output
        for problem in (build_problem("nnpca"), PerturbedNonNegativePCA())
    )
    np.testing.assert_allclose(exact_output, perturbed_output, rtol=0, atol=1e-8)


def test_particles_are_stable_across_releases():
    """A stored result with the polynomial basis verifies only if the particles are unchanged."""
    assert lsth.state_evolution("nnpca", 10).value == pytest.approx(1.2565498002, abs=1e-9)


def test_polynomial_basis_rejects_denoiser_with_memory():
    with pytest.raises(lsth.InputError, match="last iterate alone"):
        lsth.solve(lsth.GOE().matrix(50, 0), epsilon=0.1, problem=Tanh(0.7), basis="polynomial")


def describe_spiked_ensemble(strength, signal="gaussian", **parameters):
    return {"name": "spiked", "strength": strength, "signal": signal, **parameters}


@pytest.mark.parametrize("strength", [1.5, 3])
def test_pca_converges_to_bbp_overlap_and_eigenvalue(strength):
    evolution = lsth.state_evolution("pca", 40, describe_spiked_ensemble(strength))
    assert evolution.recovered == pytest.approx(1 - strength**-2, abs=0.01)
    assert evolution.value == pytest.approx(strength + 1 / strength, abs=0.02)


@pytest.mark.parametrize(("steps", "strength"), [(None, 0.9), (None, 1.1), (30, 0.5), (40, 1.5)])
def test_sign_pca_converges_to_bayes_fixed_point(steps, strength):
    nodes, weights = hermegauss(80)
    overlap = 1.0
    for _ in range(200):
        snr = strength**2 * max(overlap, 0)
        overlap = np.average(np.tanh(snr + snr**0.5 * nodes), weights=weights)
    evolution = lsth.state_evolution("pca-signs", steps, f"spiked={strength}")
    assert evolution.recovered == pytest.approx(overlap, abs=0.005)
    assert not evolution.has_limit_at_every_step


def test_signal_with_mean_has_limit_at_every_step():
    """From x⁰ = 1 and f(x) = x, xᵗ has mean θᵗ along a constant signal."""
    ensemble = lsth.Spiked(1.5, lambda size, rng: np.ones(size))
    evolution = lsth.state_evolution(lsth.CustomAMP(lambda x: x), 3, ensemble)
    assert evolution.has_limit_at_every_step
    np.testing.assert_allclose(evolution.moments(1), [1.5, 1.5**2, 1.5**3])


def test_nested_spikes_have_prediction_of_listed_strengths():
    problem = lsth.CustomAMP(np.tanh, n_components=2, steps=2)
    nested = lsth.Spiked(3, noise=lsth.Spiked(2))
    listed, actual = (lsth.state_evolution(problem, ensemble=e) for e in ("spiked=3,2", nested))
    np.testing.assert_array_equal(actual.overlaps, listed.overlaps)


@pytest.mark.parametrize(
    ("steps", "ensemble", "message"),
    [
        (3, describe_spiked_ensemble(2), "not converged"),
        (10, describe_spiked_ensemble(1.1), "not converged after 10 steps"),
        (30, describe_spiked_ensemble(2, centred=True), "centred data"),
        (30, "wishart=800", "independent entries"),
    ],
)
def test_state_evolution_rejects_unsupported_settings(steps, ensemble, message):
    with pytest.raises(lsth.InputError, match=message):
        lsth.state_evolution("pca", steps, ensemble)


def test_polynomial_basis_rejects_pca():
    with pytest.raises(lsth.InputError, match="finds the signal"):
        lsth.solve(lsth.GOE().matrix(50, 0), epsilon=0.1, problem="pca", basis="polynomial")


@pytest.mark.parametrize(("problem", "sign"), [("sk", 1), ("maxcut", -1)])
def test_incremental_amp_matches_prediction_and_rejects_polynomial_basis(problem, sign):
    n, operator = 100_000, sample_goe_operator(100_000, 11)
    v = run_iteration(operator, build_problem(problem).denoiser(10), 10).output
    value = lsth.state_evolution(problem, 10).value
    assert np.vdot(v, multiply_vectors(operator, v)) / n == pytest.approx(value, abs=0.02)
    assert 1.27 < sign * value < 1.5263  # the top eigenvector's signs, and the Parisi value
    with pytest.raises(lsth.InputError, match="last iterate alone"):
        approximate_denoiser(build_problem(problem), 10)


def test_custom_denoiser_supports_prediction_and_approximation():
    problem = lsth.CustomAMP(lambda x: np.maximum(x, 0), rounding=lambda x: np.maximum(x, 0))
    np.testing.assert_allclose(
        lsth.state_evolution(problem, 6).moments(2), 0.5 ** np.arange(6), 0.01
    )
    X = lsth.GOE().matrix(1000, 1)
    v = run_iteration(Dense(X), approximate_denoiser(problem, 6), 6).output[0]
    assert (v @ lsth.run_amp(X, problem, 6)) ** 2 / 1000 > 0.99


def test_state_evolution_rejects_custom_matrices():
    with pytest.raises(lsth.InputError, match="independent entries"):
        lsth.state_evolution(ensemble=lsth.CustomMatrices(lsth.GOE().matrix))


@pytest.mark.parametrize("ensemble", ["rademacher", {"name": "universal", "entries": "uniform"}])
def test_wigner_ensembles_share_goe_prediction(ensemble):
    assert (
        lsth.state_evolution("nnpca", 2, ensemble).value == lsth.state_evolution("nnpca", 2).value
    )

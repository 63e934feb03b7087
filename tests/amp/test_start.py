"""`CustomAMP` with a spectral or a user's start, several components, and a declared signal."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
from numpy.polynomial.hermite_e import hermegauss

import lsth_pipeline as lsth
from lsth_pipeline.amp.iteration import run_components
from lsth_pipeline.identity import compute_identity
from lsth_pipeline.linalg.operators import Dense

pytestmark = pytest.mark.filterwarnings("ignore:.*samples are too few")
MIXING = np.array([[1.5, 0.8], [-0.3, 1.2]])  # not symmetric, so a transposed Jacobian differs


def denoise_signs(x):
    return np.tanh(2 * x)


def denoise_mixed(x):
    return np.tanh(x @ MIXING.T)


def differentiate_mixed(x):
    return (1 - denoise_mixed(x) ** 2)[:, :, None] * MIXING


def run_textbook_loop(matrix, x, previous, steps):
    """Run AMP with `denoise_mixed`, as in Montanari and Venkataramanan (2021)."""
    for _ in range(steps):
        f, jacobian = denoise_mixed(x), differentiate_mixed(x).mean(axis=0)
        x, previous = matrix @ f - previous @ jacobian.T, f
    return x / np.linalg.norm(x, axis=0)


def run_matrix_free(ensemble, problem, n):
    """Return AMP's iterates on one large matrix, and its signals at norm √n."""
    operator = ensemble.sample_operator(n, [np.random.default_rng(0)], 150)
    run = run_components(operator, problem, problem.steps, ensemble.get_sqrt_aspect_ratio(n))
    return np.concatenate(run.iterates).astype(float), operator.signals[0] * n**0.5


@pytest.mark.parametrize(
    ("derivative", "tolerance"),
    [
        (differentiate_mixed, 1e-9),
        (lambda x: differentiate_mixed(x).mean(axis=0).tolist(), 1e-9),
        (None, 1e-3),
    ],
    ids=["jacobians", "mean-jacobian", "finite-differences"],
)
def test_spectral_start_matches_dense_textbook_loop(derivative, tolerance):
    matrix = lsth.Spiked([3, 2], "signs").matrix(400, 0)
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    eigenvalues, x = eigenvalues[:-3:-1], 20 * eigenvectors[:, :-3:-1]
    x *= np.sign((x + x**3).sum(axis=0))
    strengths = (eigenvalues + np.sqrt(eigenvalues**2 - 4)) / 2
    problem = lsth.CustomAMP(denoise_mixed, derivative=derivative, n_components=2, steps=4)
    expected = run_textbook_loop(matrix, x, x / strengths, 4)
    np.testing.assert_allclose(lsth.run_amp(matrix, problem), expected, atol=tolerance)


def test_array_and_function_starts_match_dense_textbook_loop():
    matrix, x = lsth.GOE().matrix(200, 0), np.random.default_rng(1).standard_normal((200, 2))
    expected = run_textbook_loop(matrix, x, np.zeros_like(x), 10)
    for init in (x, x.tolist(), lambda n: x[:n]):
        problem = lsth.CustomAMP(
            denoise_mixed, derivative=differentiate_mixed, init=init, n_components=2
        )
        np.testing.assert_allclose(lsth.run_amp(matrix, problem), expected, atol=1e-9)


def test_diagonal_derivative_iterates_components_independently():
    matrix, x = lsth.GOE().matrix(200, 0), np.random.default_rng(1).standard_normal((200, 2))
    options = {"derivative": lambda x: 1 - np.tanh(x) ** 2, "rounding": np.sign}
    joint = lsth.run_amp(matrix, lsth.CustomAMP(np.tanh, init=x, n_components=2, **options))
    separate = [lsth.run_amp(matrix, lsth.CustomAMP(np.tanh, init=u, **options)) for u in x.T]
    np.testing.assert_allclose(joint, np.transpose(separate))


@pytest.mark.parametrize("features", [None, 100, 900])
def test_eigenvector_is_fixed_point_of_linear_denoiser(features):
    """The outlier is θ + a + 1/θ, and the denoiser is x/(θ + a)."""
    ensemble = lsth.Spiked(3, noise=f"wishart={features}" if features else "goe")
    matrix, a = ensemble.matrix(300, 0), ensemble.get_sqrt_aspect_ratio(300)
    strength = np.roots([1, a - np.linalg.eigvalsh(matrix)[-1], 1]).max()
    problem = lsth.CustomAMP(lambda x: x / (strength + a), init="spectral")
    iterates = run_components(Dense(matrix), problem, 5, a).iterates
    np.testing.assert_allclose(iterates[1:], [iterates[0]] * 5, atol=1e-8)


@pytest.mark.parametrize("memory", [False, True])
def test_spectral_start_follows_scalar_state_evolution_with_gaussian_noise(memory):
    strength, (nodes, weights) = 1.5, hermegauss(80)
    expected = [((1 - strength**-2) ** 0.5, 1 / strength)]
    for _ in range(3):
        f = denoise_signs(expected[-1][0] + expected[-1][1] * nodes)
        mean, mean_square = np.average([f, f**2], axis=1, weights=weights)
        expected.append((strength * mean, mean_square**0.5))
    f = (lambda iterates: denoise_signs(iterates[-1])) if memory else denoise_signs
    problem = lsth.CustomAMP(f, init="spectral", memory=memory, steps=3)
    ensemble = lsth.Spiked(strength, "signs")
    evolution = lsth.state_evolution(problem, ensemble=ensemble)
    assert evolution.has_limit_at_every_step
    predicted = evolution.iterates, evolution.signals
    for (iterates, [signal]), tolerance in (
        (predicted, 0.01),
        (run_matrix_free(ensemble, problem, 20_000), 0.04),
    ):
        gains = iterates @ signal / len(signal)
        noise = iterates - gains[:, None] * signal
        actual = np.column_stack([abs(gains), noise.std(axis=1)])
        np.testing.assert_allclose(actual, expected, atol=tolerance)
        for vector in noise:
            assert scipy.stats.kstest(vector / vector.std(), "norm").statistic < 0.015


def test_coupled_components_follow_state_evolution():
    ensemble = lsth.Spiked([3, 2], "signs")
    problem = lsth.CustomAMP(denoise_mixed, n_components=2, steps=3)
    iterates, signals = run_matrix_free(ensemble, problem, 20_000)
    gains = iterates[-1] @ signals.T / 20_000
    for vector in iterates[-1] - gains @ signals:
        assert scipy.stats.kstest(vector / vector.std(), "norm").statistic < 0.015
    overlaps = gains**2 / np.mean(iterates[-1] ** 2, axis=1, keepdims=True)
    expected = lsth.state_evolution(problem, ensemble=ensemble).overlaps
    np.testing.assert_allclose(overlaps, expected, atol=0.03)


def test_each_component_has_bbp_overlap_with_its_signal():
    problem = lsth.CustomAMP(lambda x: x / [3, 2, 1], n_components=3, steps=1)
    evolution = lsth.state_evolution(problem, ensemble="spiked=2,0.8,3")
    np.testing.assert_allclose(evolution.overlaps, np.diag([8 / 9, 3 / 4, 0]), atol=0.005)
    assert evolution.value == pytest.approx(3 + 1 / 3, abs=0.02)


@pytest.mark.parametrize(
    "signal",
    [scipy.stats.expon(), lambda size, rng: 1 - rng.exponential(1, size)],
    ids=["positive", "left-skewed"],
)
def test_spectral_start_has_sign_of_declared_signal(signal):
    problem = lsth.CustomAMP(lambda x: x, init="spectral", signal=signal, steps=1)
    for seed in range(5):
        matrix, planted = lsth.Spiked(4, signal).planted(200, seed)
        assert lsth.run_amp(matrix, problem) @ planted > 0.9


@pytest.mark.parametrize(
    "signal", ["signs", lambda size, rng: rng.uniform(-1, 1, size)], ids=["named", "custom"]
)
def test_several_components_are_repaired_saved_and_verified(signal, client, tmp_path):
    problem = lsth.CustomAMP(denoise_signs, n_components=2, signal=signal, steps=3)
    prior = lsth.estimate(problem, n=200, degree=2, samples=400, client=client, progress=False)
    assert prior.spec.ensemble["strength"] == [3, 2]
    clean = lsth.Spiked([3, 2], signal).matrix(200, 0)
    observed, rows = lsth.corrupt(clean, "constant", epsilon=0.05, norm=8)
    lsth.solve(observed, prior, epsilon=0.05, problem=problem).save(tmp_path / "result.zarr")
    result = lsth.open_result(tmp_path / "result.zarr")
    assert result.status == "repaired" and result.corrupted.tolist() == rows.tolist()
    assert result.vectors.shape == (200, 2) and np.array_equal(result.vectors[:, 0], result.v)
    expected = lsth.run_amp(clean, problem)
    assert np.vecdot(result.vectors.T, expected.T) ** 2 == pytest.approx([1, 1], abs=0.02)
    assert np.vecdot(lsth.run_amp(observed, problem).T, expected.T).max() ** 2 < 0.9
    assert lsth.verify(observed, result, problem=problem).ok
    for vectors in (result.trailing_vectors[::-1], None):
        altered = replace(result, trailing_vectors=vectors)
        assert "vectors" in lsth.verify(observed, altered, problem=problem).failures[0]


def test_identity_distinguishes_starts_components_and_signals():
    def transpose_jacobian(x):
        return differentiate_mixed(x).mT

    vector = np.linspace(1, 2, 100)
    problems = [
        lsth.CustomAMP(np.tanh, **options)
        for options in (
            {},
            {"init": "spectral"},
            {"init": vector},
            {"init": np.append(vector[:-1], 1)},
            {"init": lambda n, rng: rng.standard_normal(n)},
            {"signal": "signs"},
            {"n_components": 2},
        )
    ] + [
        lsth.CustomAMP(denoise_mixed, n_components=2, derivative=derivative)
        for derivative in (differentiate_mixed, transpose_jacobian)
    ]
    identities = [compute_identity(problem, 100) for problem in problems]
    assert len(set(map(str, identities))) == len(problems)
    assert identities[0] == {"name": "custom", "code": "probe1-04f27eec66e433afc346"}  # as stored


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init": "random"}, "init must be one of"),
        ({"init": [1, np.nan]}, "finite real numbers of shape"),
        ({"init": np.ones(50), "n_components": 2}, r"shape \(n, 2\); got shape \(50,\)"),
        ({"init": np.ones(49)}, "init has 49 rows; expected the matrix's n = 50"),
        ({"init": lambda n: np.ones(n + 1)}, "init must return 50 real numbers"),
        ({"init": np.random.default_rng(0).standard_normal}, "same array on every call"),
        ({"n_components": 0}, "n_components"),
        ({"n_components": 50}, "less than n = 50"),
        ({"n_components": 2, "output": lambda x: x[:, 0]}, r"shape \(50, 2\); got"),
        ({"n_components": 2, "derivative": lambda x: x[:, 0]}, r"\(50, 2, 2\) or \(2, 2\)"),
        ({"signal": "flat"}, "signal must be one of"),
    ],
)
def test_invalid_option_reports_its_cause(options, message):
    with pytest.raises(lsth.InputError, match=message):
        lsth.run_amp(lsth.GOE().matrix(50, 0), lsth.CustomAMP(np.tanh, **options))


@pytest.mark.parametrize("init", ["spectral", np.arange(50)])
def test_polynomial_basis_rejects_other_starts(init):
    problem = lsth.CustomAMP(np.tanh, init=init)
    with pytest.raises(lsth.InputError, match="starts at x⁰ = 1"):
        lsth.solve(lsth.GOE().matrix(50, 0), epsilon=0.1, problem=problem, basis="polynomial")

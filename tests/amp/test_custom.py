"""`CustomAMP`, `CustomEntries` and `CustomMatrices`."""

import numpy as np
import pytest
import scipy.stats
import zarr

import lsth_pipeline as lsth
from lsth_pipeline.errors import DivergenceError, MismatchError
from lsth_pipeline.experiments.baselines import compute_loss

pytestmark = pytest.mark.filterwarnings("ignore:.*samples are too few")
X = lsth.GOE().matrix(500, 0)


def normalize_positive_part(x):
    x[x < 0] = 0  # modifies its argument, which must not affect the run
    return x / np.sqrt(np.mean(x**2))


def test_custom_nnpca_matches_built_in_problem():
    def compute_derivative(x):
        return (x > 0) / np.sqrt(np.mean(x.clip(0) ** 2))

    exact = lsth.CustomAMP(
        normalize_positive_part, derivative=compute_derivative, rounding=normalize_positive_part
    )
    assert lsth.run_amp(X, exact) == pytest.approx(lsth.run_amp(X, "nnpca"))
    by_differences = lsth.CustomAMP(normalize_positive_part, rounding=normalize_positive_part)
    assert compute_loss(lsth.run_amp(X, by_differences), lsth.run_amp(X, "nnpca")) < 0.02


def test_memory_and_step_index_follow_definition_3_2():
    def f(iterates, t):
        return np.tanh(iterates[-1] + iterates[t // 2] / 2)

    def derivative(iterates, t):
        gradient = 1 - f(iterates, t) ** 2
        return {-1: gradient, t // 2: gradient / 2}

    iterates, denoised = [np.ones(500)], []
    for t in range(6):
        denoised.append(f(iterates, t))
        b = np.mean(1 - denoised[t] ** 2)
        onsager = sum(
            weight * b * denoised[j - 1] for j, weight in [(t, 1), (t // 2, 0.5)] if j >= 1
        )
        iterates.append(X @ denoised[t] - onsager)
    expected = sum(iterates) / np.linalg.norm(sum(iterates))
    for derivative_function, tolerance in (derivative, 1e-12), (None, 1e-3):
        problem = lsth.CustomAMP(
            f, derivative=derivative_function, output=sum, memory=True, steps=6
        )
        assert lsth.run_amp(X, problem) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(
    ("f", "expected", "tolerance"),
    [
        (np.sin, np.exp(-0.5), 0.01),
        (normalize_positive_part, 0.5**0.5, 0.01),
        (np.sign, (2 / np.pi) ** 0.5, 0.2),
    ],
)
def test_finite_differences_estimate_mean_derivative(f, expected, tolerance):
    x = np.random.default_rng(0).standard_normal((1, 40_000))
    onsager = lsth.CustomAMP(f).denoiser(2).denoise([np.ones_like(x), x]).onsager
    assert onsager[1].item() == pytest.approx(expected, rel=tolerance)


def test_resolution_makes_chaotic_run_reproducible():
    order = np.random.default_rng(0).permutation(500)

    def compute_permutation_loss(**options):
        problem = lsth.CustomAMP(lambda x: np.sin(4 * x), steps=80, **options)
        return compute_loss(
            lsth.run_amp(X[np.ix_(order, order)], problem), lsth.run_amp(X, problem)[order]
        )

    assert compute_permutation_loss() > 0.5
    assert compute_permutation_loss(resolution=1e-3) < 1e-12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"f": 3}, "f must be a function"),
        ({"f": np.mean}, "f at t = 0 must return 500 real numbers"),
        ({"f": lambda x: (x, 1.0)}, "f at t = 0 must return .* got a tuple of 2.*derivative=df"),
        ({"f": lambda x: (x, x)}, "f at t = 0 must return .* got a tuple of 2.*derivative=df"),
        ({"f": lambda x: None}, "got None"),
        ({"f": lambda x, t: x + 1 // (3 - t)}, "f at t = 3 raised ZeroDivisionError"),
        ({"f": np.log}, "diverged at step 2"),
        ({"f": np.zeros_like}, "after step 10, its output is 0"),
        ({"f": np.tanh, "rounding": np.tanh}, "rounding must be idempotent"),
        ({"f": sum, "memory": True, "derivative": lambda iterates: 1}, "must return a dict"),
        ({"f": np.tanh, "name": "../up"}, "name must be up to 50"),
        ({"f": np.tanh, "resolution": 0}, "resolution must be"),
    ],
)
def test_invalid_custom_amp_error_names_cause(options, message):
    with pytest.raises(lsth.InputError, match=message):
        lsth.run_amp(X, lsth.CustomAMP(**options))


@pytest.mark.parametrize(("steps", "message"), [(30, r"at step \d+"), (3, r"mean x2\^4")])
def test_divergence_reports_step_and_stores_no_nan(client, tmp_path, steps, message):
    problem, store = lsth.CustomAMP(lambda x: 1e5 * x, steps=steps), tmp_path / "prior.zarr"
    with pytest.raises(DivergenceError, match=message):
        lsth.estimate(problem, n=50, samples=40, store=store, client=client, progress=False)
    with pytest.raises(lsth.InputError, match="unfinished, with 0 samples"):
        lsth.open_prior(store)
    assert not list(zarr.open_group(store, mode="r").arrays())


def test_modified_denoiser_does_not_reuse_prior(client, tmp_path):
    gain, matrix = [1.0], lsth.GOE().matrix(60, 0)
    problem = lsth.CustomAMP(lambda x: np.tanh(gain[0] * x), steps=3)
    options = {"samples": 40, "client": client, "progress": False}
    stored_prior = lsth.estimate(problem, n=60, store=tmp_path / "prior.zarr", **options)
    result = lsth.solve(matrix, epsilon=0, problem=problem, **options)
    assert (
        lsth.solve(matrix, epsilon=0, problem=problem, **options).prior.store == result.prior.store
    )

    gain[0] = 2.0
    assert (
        lsth.solve(matrix, epsilon=0, problem=problem, **options).prior.store != result.prior.store
    )
    for reuse in (
        lambda: lsth.estimate(problem, n=60, store=tmp_path / "prior.zarr", **options),
        lambda: lsth.solve(matrix, stored_prior, epsilon=0, problem=problem),
        lambda: lsth.verify(matrix, result, problem=problem),
    ):
        with pytest.raises(MismatchError):
            reuse()


def sample_sparse_signs(n, rng):
    upper = np.triu(rng.choice([-1, 0, 1], (n, n), p=[0.1, 0.8, 0.1]), 1)
    return (upper + upper.T) / np.sqrt(0.2 * n)


@pytest.mark.parametrize(
    ("ensemble", "kurtosis"),
    [
        (lsth.CustomEntries(scipy.stats.laplace(3, 2)), 6),
        (lsth.CustomEntries(lambda size, rng: rng.exponential(2, size), mean=2, std=2), 9),
        (lsth.CustomMatrices(sample_sparse_signs), 5),
    ],
    ids=["scipy", "function", "matrices"],
)
def test_custom_ensemble_is_sampled_and_repaired(client, ensemble, kurtosis):
    n = 150
    prior = lsth.estimate(n=n, ensemble=ensemble, samples=500, client=client, progress=False)
    gram = prior.to_xarray().tree_gram_mean
    assert gram.loc["(())", "(())"] == pytest.approx(1, abs=0.03)
    assert gram.loc["()", "(())"] == pytest.approx(0, abs=0.03)
    values, probabilities = ensemble.bind_size(n).distribution.support
    assert probabilities @ values**4 == pytest.approx(kurtosis, rel=0.05)

    clean = ensemble.matrix(n, 1)
    observed, rows = lsth.corrupt(clean, "noise", rows=10, loudness=12)
    assert lsth.solve(clean, prior, epsilon=0.1, ensemble=ensemble).status == "consistent"
    result = lsth.solve(observed, prior, epsilon=0.1, ensemble=ensemble)
    assert (result.status, result.corrupted.tolist()) == ("repaired", rows.tolist())
    assert lsth.verify(observed, result).ok
    with pytest.raises(lsth.InputError, match="Pass it as ensemble="):
        lsth.solve(observed, prior, epsilon=0.1)
    with pytest.raises(MismatchError):
        lsth.solve(observed, prior, epsilon=0.1, ensemble="goe")


@pytest.mark.parametrize(
    ("ensemble_class", "source", "message"),
    [
        (lsth.CustomEntries, lambda size, rng: rng.random(size), "exact values as mean= and std="),
        (lsth.CustomEntries, lambda size, rng: np.full(size, np.nan), "NaN"),
        (lsth.CustomEntries, scipy.stats.cauchy(), "must be finite"),
        (lsth.CustomMatrices, lambda n, rng: rng.normal(0, n**-0.5, (n, n)), "symmetric"),
        (lsth.CustomMatrices, lambda n, rng: sample_sparse_signs(n, rng) * n**0.5, "variance 1/n"),
        (lsth.CustomMatrices, lambda n, rng: np.eye(3), r"shape \(60, 60\)"),
    ],
)
def test_invalid_custom_ensemble_error_names_cause(client, ensemble_class, source, message):
    with pytest.raises(lsth.InputError, match=message):
        lsth.estimate(
            n=60, ensemble=ensemble_class(source), samples=8, client=client, progress=False
        )


def test_custom_ensemble_serves_as_noise_of_spiked_ensemble(client):
    noise = lsth.CustomMatrices(sample_sparse_signs)
    prior = lsth.estimate("pca", n=100, ensemble=noise, samples=200, client=client, progress=False)
    observed = lsth.Spiked(2, noise=noise).matrix(100, 0)
    assert lsth.solve(observed, prior, epsilon=0.05, ensemble=noise).status == "consistent"


def test_missing_ensemble_parameters_error_shows_usage():
    with pytest.raises(lsth.InputError, match=r"scipy.stats.t\(5\)"):
        lsth.CustomEntries(scipy.stats.t)
    with pytest.raises(lsth.InputError, match="wishart=FEATURES"):
        lsth.estimate(n=50, ensemble="wishart")

"""The matrix-free spiked and Wishart ensembles, compared with matrices computed from raw data."""

from functools import partial

import numpy as np
import pytest
import scipy.stats
from scipy.stats import ks_2samp

import lsth_pipeline as lsth
from lsth_pipeline.amp import build_problem
from lsth_pipeline.api.prior_config import PriorConfig
from lsth_pipeline.api.resolution import resolve_stored_ensemble
from lsth_pipeline.ensembles import build_ensemble
from lsth_pipeline.ensembles.spiked.ensemble import compute_spike_strength, get_planted_signals
from lsth_pipeline.ensembles.spiked.signals import build_gaussian_signal
from lsth_pipeline.ensembles.wishart import estimate_sqrt_aspect_ratio
from lsth_pipeline.identity import compute_identity
from lsth_pipeline.linalg.lanczos import compute_top_ritz_pairs
from lsth_pipeline.linalg.operators import multiply_vectors

N, SAMPLE_COUNT = 40, 600


def sample_reference_matrix(features, strength, rng):
    """Sample from the model's definition with a ±1 signal. `features=None` selects Wigner noise."""
    s = rng.choice([-1, 1], N) / N**0.5
    if features is None:
        noise = rng.standard_normal((N, N))
        return (noise + noise.T) / (2 * N) ** 0.5 + strength * np.outer(s, s)
    data = rng.standard_normal((N, features))
    data += (strength * (N / features) ** 0.5) ** 0.5 * np.outer(s, rng.standard_normal(features))
    return (data @ data.T - features * np.eye(N)) / (N * features) ** 0.5


def compute_adaptive_statistics(multiply):
    """Compute statistics of an iteration whose vectors depend on the earlier products."""
    first = multiply(np.ones((SAMPLE_COUNT, N), np.float32))
    second = multiply(np.tanh(first))
    third = multiply(second)
    fourth = multiply(first + second)
    terms = first**2, first * second, second * third, third**4, fourth * first
    return [term.mean(axis=1) for term in terms]


@pytest.mark.parametrize(
    ("features", "strength"), [(200, 0), (15, 0), (3, 0), (None, 2.5), (200, 2.5), (15, 4)]
)
def test_samples_match_raw_data_in_distribution(features, strength):
    noise = lsth.Wishart(features) if features else lsth.GOE()
    ensemble = lsth.Spiked(strength, "signs", noise) if strength else noise
    rngs = [np.random.default_rng([1, index]) for index in range(SAMPLE_COUNT)]
    rng = np.random.default_rng(2)
    reference = np.array([sample_reference_matrix(features, strength, rng) for _ in rngs])
    dense = np.array([ensemble.matrix(N, rng) for _ in rngs])
    operator = ensemble.sample_operator(N, rngs, 4)
    expected_statistics = compute_adaptive_statistics(lambda u: np.matvec(reference, u))
    for multiply in (lambda u: multiply_vectors(operator, u), lambda u: np.matvec(dense, u)):
        statistics = compute_adaptive_statistics(multiply)
        for actual, expected in zip(statistics, expected_statistics, strict=True):
            assert ks_2samp(actual, expected).pvalue > 1e-3

    norm, row_energy, largest_entry = operator.measure_norm_statistics()
    expected_norm = np.abs(np.linalg.eigvalsh(reference)).max(axis=1)
    assert np.quantile(norm, 0.9) == pytest.approx(np.quantile(expected_norm, 0.9), rel=0.05)
    # These two statistics give upper bounds, so they may be overestimated but not underestimated.
    for actual, expected in [
        (row_energy, np.square(reference).sum(axis=2).max(axis=1)),
        (largest_entry, np.abs(reference).max(axis=(1, 2))),
    ]:
        assert 0.93 < np.quantile(actual, 0.9) / np.quantile(expected, 0.9) < 1.7


def test_matrix_free_operator_stays_consistent_beyond_its_rank():
    ensemble = lsth.Spiked(3, noise="wishart=4")
    operator = ensemble.sample_operator(12, [np.random.default_rng(0)], 24)
    first, second = (operator.multiply(np.eye(12, dtype=np.float32)[None])[0] for _ in range(2))
    np.testing.assert_allclose([first, first.T], [second, second], atol=1e-4)
    gram = first * 48**0.5 + 4 * np.eye(12)
    assert np.linalg.matrix_rank(gram, tol=1e-2) == 4


def test_wishart_entries_are_finite_at_largest_float32_level():
    seed, count = 198, 2**16
    assert np.random.default_rng(seed).random(count, np.float32).max() == 1 - 2**-24
    entries = lsth.Wishart(50).distribution.sample(np.random.default_rng(seed), count)
    assert np.isfinite(entries).all()


def test_wishart_estimate_parameters_recovers_feature_count():
    ratio = estimate_sqrt_aspect_ratio(lsth.Wishart(800).matrix(400, 0), 400)
    assert lsth.Wishart.estimate_parameters(ratio, 400).features == pytest.approx(800, rel=0.1)


def test_spiked_estimate_parameters_recovers_strength_and_signal():
    values, vectors = np.linalg.eigh(lsth.Spiked(4, "signs").matrix(400, 0))
    strength = float(compute_spike_strength(values[-1], 0.0))
    fitted = lsth.Spiked.estimate_parameters(
        strength, vectors[:, -1], lsth.GOE(), build_gaussian_signal(), False, 0.0
    )
    assert fitted.strength == pytest.approx(4, rel=0.1)
    assert fitted.signal.description == {"name": "signs"}


def test_description_rebuilds_ensemble():
    signal = {"name": "histogram", "values": [0, 1], "weights": [3, 1]}
    ensemble = lsth.Spiked(2, signal, "wishart=90", spread=0.1, centred=True)
    rebuilt = build_ensemble(ensemble.describe())
    assert np.array_equal(rebuilt.matrix(30, 0), ensemble.matrix(30, 0))


@pytest.mark.parametrize("noise", ["goe", "wishart=2400"])
def test_several_strengths_have_bbp_eigenpairs_in_dense_and_matrix_free_samples(noise):
    ensemble, strengths = lsth.Spiked([2.5, 0, 4], "signs", noise), np.array([2.5, 4])
    n, a = 600, ensemble.get_sqrt_aspect_ratio(600)
    dense, signals = ensemble.planted(n, 0)
    assert signals.shape == (n, 3) and not signals[:, 1].any()
    operator = ensemble.sample_operator(n, [np.random.default_rng(0)], 30)
    values, vectors = compute_top_ritz_pairs(operator, np.ones((1, n)), 30, 2)
    dense_values, dense_vectors = np.linalg.eigh(dense)
    for eigenvalues, cosines in (
        (dense_values[-2:], dense_vectors.T[-2:] @ signals[:, ::2]),
        (values[0, ::-1], vectors[0] @ operator.signals[0, ::-1].T),  # strongest is first
    ):
        assert eigenvalues == pytest.approx(strengths + a + 1 / strengths, rel=0.1)
        # At finite n the two eigenvectors mix, so each signal is projected on their span.
        assert (cosines**2).sum(axis=0) == pytest.approx(
            (1 - strengths**-2) / (1 + a / strengths), abs=0.07
        )


@pytest.mark.parametrize(
    "source",
    [
        scipy.stats.uniform(),
        scipy.stats.Uniform(a=0, b=7),
        lambda size, rng: rng.random(size),
    ],
    ids=["frozen", "random-variable", "function"],
)
def test_custom_signal_has_distribution_of_its_source(source):
    ensemble = lsth.Spiked(2, source)
    operator = ensemble.sample_operator(500, [np.random.default_rng(1)], 1)
    for signal in (ensemble.planted(500, 0).signal, operator.signals[0, 0]):
        # The mean square of a uniform variable on [0, 1] is ⅓.
        assert scipy.stats.kstest(signal * (500 / 3) ** 0.5, "uniform").pvalue > 0.01
    other = lsth.Spiked(2, scipy.stats.expon())
    assert compute_identity(ensemble)["code"] != compute_identity(other)["code"]


@pytest.mark.parametrize(
    ("problem", "ensemble", "expected"),
    [
        ("pca-signs", "spiked=2", lsth.Spiked(2, "signs")),
        (
            "pca-sparse=0.1",
            {"name": "spiked", "strength": [3, 2]},
            lsth.Spiked([3, 2], "sparse=0.1"),
        ),
        ("pca-signs", "spiked=2,gaussian", lsth.Spiked(2)),
        ("pca-signs", lsth.Spiked(2), lsth.Spiked(2)),
        ("nnpca", "spiked=2", lsth.Spiked(2)),
        ("pca", "spiked=3,2,sparse=0.1", lsth.Spiked([3, 2], "sparse=0.1")),
    ],
)
def test_omitted_signal_is_that_of_problem(problem, ensemble, expected):
    spec = PriorConfig(problem, ensemble).build_sampler(100).spec
    assert spec.ensemble == expected.describe()
    assert resolve_stored_ensemble(spec, ensemble).describe() == expected.describe()


def test_shorthand_sets_first_parameter():
    assert build_problem("pca-sparse=0.3").describe() == {"name": "pca-sparse", "density": 0.3}
    assert build_ensemble("wishart=5000").get_sqrt_aspect_ratio(1250) == 0.5
    assert build_ensemble("spiked=3").describe() == lsth.Spiked(3.0).describe()


@pytest.mark.parametrize(
    ("build", "shorthand", "message"),
    [
        (build_problem, "pca-sparse=2", "density must be"),
        (build_problem, "pca-sparse=nan", "density must be"),
        (build_problem, "pca-sparse=few", "takes a number"),
        (build_problem, "pca=3", "wrong parameters"),
        (build_ensemble, "wishart", "features"),
        (build_ensemble, "wishart=0.2", "features must be an integer"),
        (build_ensemble, "spiked=-1", "strength must be"),
        (build_ensemble, "spiked=2,-1", "strength must be"),
        (build_ensemble, "spiked=signs", "takes a number"),
        (build_ensemble, "spiked=2,flat", "signal must be one of"),
        (lsth.Spiked, [], "number of strengths"),
        (partial(lsth.Spiked, 2), lambda size, rng: np.zeros(size), "only zeros"),
        (partial(lsth.Spiked, 2), lambda size, rng: np.ones(3), "must return real numbers"),
        (partial(lsth.Spiked, 2), scipy.stats.t, "sampler raised"),
        (
            build_ensemble,
            {"name": "spiked", "strength": 2, "signal": "flat"},
            "signal must be one of",
        ),
    ],
)
def test_invalid_shorthand_reports_its_cause(build, shorthand, message):
    with pytest.raises(lsth.InputError, match=message):
        build(shorthand)


@pytest.mark.parametrize("centred", [False, True])
def test_sampled_operator_exposes_its_planted_signal(centred):
    rngs = [np.random.default_rng(seed) for seed in range(3)]
    operator = lsth.Spiked(5, centred=centred).sample_operator(1000, rngs, 1)
    [signals] = get_planted_signals(operator).swapaxes(0, 1)
    np.testing.assert_allclose(np.vecdot(signals, multiply_vectors(operator, signals)), 5, atol=0.2)
    assert get_planted_signals(lsth.GOE().sample_operator(50, rngs, 1)).shape == (3, 0, 50)

"""Signal recovery, quantiles, limits and the user's statistics, against closed forms."""

from functools import partial

import numpy as np
import pytest
import xarray
from scipy.stats import norm

import lsth_pipeline as lsth
from lsth_pipeline.api.prior_config import PriorConfig
from lsth_pipeline.ensembles import build_ensemble
from lsth_pipeline.prior.asymptotics import compute_builtin_limits
from lsth_pipeline.trees.limits import compute_gram_limit
from lsth_pipeline.trees.rooted import enumerate_trees, get_children


@pytest.fixture
def estimate(client):
    options = {"degree": 1, "steps": 2, "alpha": 0.5, "samples": 32, "progress": False}
    return partial(lsth.estimate, n=40, client=client, **options)


def count_double_covers(first, second):
    """Count the closed walks' shapes by brute force: vertex partitions that fold onto a tree."""
    parents = [None]

    def add_children(tree, vertex):
        for child in get_children(tree):
            parents.append(vertex)
            add_children(child, len(parents) - 1)

    add_children(first, 0)
    add_children(second, 0)
    partitions = [[0]]
    for _ in parents[1:]:
        partitions = [[*p, block] for p in partitions for block in range(max(p) + 2)]
    total = 0
    for p in partitions:
        edges = [frozenset((p[v], p[parents[v]])) for v in range(1, len(parents))]
        is_doubled = all(len(edge) == 2 and edges.count(edge) == 2 for edge in edges)
        total += is_doubled and len(set(edges)) == max(p)
    return total


def test_gram_limit_matches_a_brute_force_count():
    trees = enumerate_trees(3)
    expected = [[count_double_covers(first, second) for second in trees] for first in trees]
    assert compute_gram_limit(3).tolist() == expected


def test_gram_limit_has_catalan_numbers_and_gaussian_moments():
    trees, diagonal = enumerate_trees(6), compute_gram_limit(6).diagonal()
    assert diagonal[trees.index("(" * 7 + ")" * 7)] == 132
    assert diagonal[trees.index("(" + "()" * 6 + ")")] == 11 * 9 * 7 * 5 * 3


def test_limits_are_close_to_the_means_of_every_family(prior):
    data = prior.to_xarray()
    for family in ("tree_gram", "lumber_gram", "overlap", "quadratic", "iterate_moment"):
        error = abs(data[f"{family}_mean"] - data[f"{family}_limit"])
        # A squared trunk tends to 0, and its mean is about 0.7 of its standard deviation.
        tolerance = (0.9 if family == "lumber_gram" else 0.5) * data[f"{family}_std"] + 0.02
        assert (error < tolerance).all(), family
    assert data.norm_limit == 2
    assert data.overlap_limit.sel(lumber="()") == pytest.approx(np.pi**-0.5, abs=0.002)


def test_limits_include_the_mean_of_a_signal():
    """For a constant signal, X1 = θ·1 + a Gaussian, and the norm tends to θ + 1/θ."""
    ensemble = lsth.Spiked.estimate_from_mean(2, lsth.GOE()).describe()
    spec = PriorConfig(ensemble=ensemble, degree=1, steps=2).build_sampler(50).spec
    limit = compute_builtin_limits(spec).statistics
    np.testing.assert_allclose(limit[spec.layout["tree_gram"]], [1, 2, 5], rtol=0.01)
    assert limit[spec.layout["norm"]] == pytest.approx(2.5)


def test_quantiles_match_the_gaussian_closed_form(prior):
    """⟨1, X1⟩/n is N(0, 2/n)."""
    quantiles = prior.to_xarray().tree_gram_quantile.sel(tree="()", other_tree="(())")
    expected = norm.ppf(quantiles["quantile"])
    np.testing.assert_allclose(quantiles * (prior.spec.n / 2) ** 0.5, expected, atol=0.2)


def test_signal_overlap_reaches_the_bbp_value(estimate, tmp_path):
    prior = estimate("pca", n=500, steps=20, ensemble="spiked=2", samples=64, store=tmp_path)
    data = prior.to_xarray()
    assert data.signal_overlap_mean.sel(step=1) < 0.05
    assert data.signal_overlap_mean.sel(step=20) == pytest.approx(0.75, abs=0.03)
    assert data.signal_mse_mean.sel(step=20) == pytest.approx(2 - 3**0.5, abs=0.03)
    assert data.output_overlap_limit == pytest.approx(0.75, abs=0.01)
    assert np.isnan(data.signal_overlap_limit.sel(step=1))
    xarray.testing.assert_equal(xarray.open_zarr(tmp_path, consolidated=False).load(), data)


def test_custom_statistics_receive_the_sample_that_the_prior_measures(estimate):
    statistics = {
        "value": lambda sample: sample.v @ (sample.operator @ sample.v) / sample.n,
        "overlap": lambda sample: (sample.v @ sample.signal) ** 2 / sample.n,
        "moment": lambda sample: np.mean(sample.iterates[2] ** 2),
        "strength": lambda sample: sample.signal @ (sample.operator @ sample.signal),
    }
    data = estimate(ensemble=lsth.Spiked([1, 4]), statistics=statistics).to_xarray()
    expected = {
        "value": data.quadratic_mean[0],
        "overlap": data.output_overlap_mean,
        "moment": data.iterate_moment_mean.sel(step=2, power=2),
    }
    for name, value in expected.items():
        assert data.custom_mean.sel(custom=name) == pytest.approx(float(value), rel=1e-4)
    assert data.custom_mean.sel(custom="strength") == pytest.approx(4, abs=0.2)


@pytest.mark.parametrize("name", ["goe", "wishart=25", "wishart=100", "rademacher"])
def test_custom_statistic_may_multiply_any_number_of_vectors(name, estimate):
    def compute_energy(matrix):
        np.testing.assert_allclose(matrix, matrix.T, atol=1e-4)
        return np.sum(matrix**2) / len(matrix)

    statistics = {"energy": lambda sample: compute_energy(sample.operator @ np.eye(sample.n))}
    data = estimate(ensemble=name, statistics=statistics).to_xarray()
    expected = np.mean([compute_energy(build_ensemble(name).matrix(40, s)) for s in range(100)])
    assert data.custom_mean.item() == pytest.approx(expected, abs=0.06)


def test_custom_statistics_change_the_spec_and_not_the_bounds(estimate, tmp_path):
    statistics = {"peak": lambda sample: sample.v.max()}
    plain, prior = estimate(), estimate(statistics=statistics, store=tmp_path)
    assert prior.spec.id != plain.spec.id
    np.testing.assert_allclose(prior.high, plain.high, rtol=1e-3, atol=1e-4)
    assert estimate(statistics=statistics, store=tmp_path, samples=48).samples == 48
    for other in (None, {"peak": lambda sample: sample.v.min()}):
        with pytest.raises(lsth.InputError, match="statistics is"):
            estimate(statistics=other, store=tmp_path)
    matrix = lsth.GOE().matrix(40, 0)
    assert lsth.verify(matrix, lsth.solve(matrix, tmp_path, epsilon=0.05), tmp_path).ok


@pytest.mark.parametrize(
    ("statistics", "message"),
    [
        ({"bad": lambda sample: sample.v}, r"'bad'.*shape \(40,\)"),
        ({"bad": lambda sample: np.nan}, "'bad'.*finite number; got nan"),
        ({"bad": lambda sample: sample.signal[0]}, "'bad'.*TypeError"),
        ({"bad": 3}, "must be a function"),
        ({"=a b": len}, "name must"),
        ([len], "must map names to functions"),
    ],
)
def test_invalid_custom_statistic_error_names_the_cause(statistics, message, estimate):
    with pytest.raises(lsth.InputError, match=message):
        estimate(statistics=statistics)

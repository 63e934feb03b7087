from functools import reduce
from operator import add

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lsth_pipeline as lsth
from lsth_pipeline.amp import build_problem
from lsth_pipeline.api.prior_config import PriorConfig
from lsth_pipeline.errors import LimitError
from lsth_pipeline.linalg.operators import Dense
from lsth_pipeline.linalg.scaling import Scaling
from lsth_pipeline.options import SolveOptions
from lsth_pipeline.prior.calibration import calibrate_prior, count_required_samples
from lsth_pipeline.prior.moments import Moments
from lsth_pipeline.prior.ranges import compute_ranges
from lsth_pipeline.program.atoms import Atoms
from lsth_pipeline.program.evaluation import evaluate_atoms
from lsth_pipeline.solver import define_program
from lsth_pipeline.trees.rooted import evaluate_trees


@pytest.mark.parametrize("n", [6, 20, 100])
def test_stored_statistics_match_the_closed_forms(n, client):
    data = lsth.estimate(n=n, degree=3, steps=2, samples=12_000, client=client).to_xarray()
    closed_forms = {
        "(())": 1 + 1 / n,
        "(()())": 3 * (1 + 1 / n) ** 2,
        "((()))": 2 + 5 / n + 5 / n**2,
        "(((())))": 5 + 22 / n + 52 / n**2 + 41 / n**3,
    }
    for tree, expected in closed_forms.items():
        selection = data.sel(tree=tree, other_tree=tree)
        assert abs(selection.tree_gram_mean - expected) < 4 * selection.tree_gram_standard_error
    # ⟨1, X1⟩/n is N(0, 2/n).
    std = data.tree_gram_std.sel(tree="()", other_tree="(())")
    assert float(std) == pytest.approx(np.sqrt(2 / n), rel=0.03)


@given(st.lists(st.integers(0, 30), min_size=2, max_size=6).filter(lambda sizes: sum(sizes) > 1))
def test_merged_moments_equal_the_moments_of_all_samples(sizes):
    samples = 1e6 + np.random.default_rng(0).standard_normal((sum(sizes), 3))
    merged = reduce(add, map(Moments.from_samples, np.split(samples, np.cumsum(sizes)[:-1])))
    np.testing.assert_allclose(merged.mean, samples.mean(axis=0), rtol=1e-14)
    np.testing.assert_allclose(merged.std, samples.std(axis=0, ddof=1), rtol=1e-7)


def test_statistics_match_their_definitions(prior):
    n, layout = prior.spec.n, prior.spec.layout
    matrix = lsth.GOE().matrix(n, 0)
    program = define_program(matrix, Scaling(), prior, build_problem("nnpca"), SolveOptions(0))
    statistics = evaluate_atoms(program, Atoms.build_identity(), prove_norm=True).statistics[0]
    trees = dict(zip(layout.trees, evaluate_trees(Dense(matrix), 4)[0], strict=True))
    lumber = np.array(
        [
            trees[term.tree] * np.prod([trees[trunk].mean() for trunk in term.trunks])
            for term in layout.lumber
        ]
    )
    v, x1 = lsth.run_amp(matrix) * np.sqrt(n), matrix.sum(axis=1)
    np.testing.assert_allclose(
        statistics[layout.lumber_pair_indices], lumber @ lumber.T / n, atol=1e-10
    )
    expected = {
        "overlap": lumber @ v / n,
        "quadratic": [v @ matrix @ v / n, np.mean((matrix @ v) ** 2), np.mean(x1 * v**2)],
        "iterate_moment": [np.mean(x1**power) for power in (1, 2, 3, 4)],
        "tree_sup": [np.abs(tree).max() for tree in trees.values()],
        "row_energy": [(matrix**2).sum(axis=1).max()],
        "largest_entry": [np.abs(matrix).max()],
    }
    for family, values in expected.items():
        np.testing.assert_allclose(statistics[layout[family]][: len(values)], values, atol=1e-10)
    assert statistics[layout["norm"]][0] == pytest.approx(np.linalg.norm(matrix, 2), rel=0.005)


def test_new_samples_violate_the_bounds_at_a_rate_below_alpha():
    """Lemma 4.6, with calibrated slacks. The lower limit excludes vacuous bounds."""
    sampler = PriorConfig(alpha=0.1).build_sampler(100)
    prior = calibrate_prior(sampler.spec, sampler.sample_totals(range(3000)))
    new_samples = sampler.spec.layout.expand_rows(sampler.sample_rows(range(10_000, 13_000)))
    assert 0.02 < np.mean(prior.usage(new_samples).max(axis=1) > 1) < 0.1


@pytest.fixture(scope="module")
def calibrated_rows():
    """Return the default prior at n = 300, and the rows of its calibration samples."""
    sampler = PriorConfig().build_sampler(300)
    totals = sampler.sample_totals(range(4000))
    return calibrate_prior(sampler.spec, totals), totals.rows


@pytest.mark.parametrize(
    ("family", "max_width"), [("overlap", 12), ("quadratic", 10), ("tree_gram", 11)]
)
def test_median_bound_width_is_a_few_standard_deviations(family, max_width, calibrated_rows):
    prior, _ = calibrated_rows
    widths = (prior.high - prior.low) / prior.std.clip(1e-5)
    assert 6 < np.median(widths[prior.spec.layout[family]]) < max_width


def test_ranges_contain_the_samples_and_the_bounds(calibrated_rows):
    prior, _ = calibrated_rows
    layout = prior.spec.layout
    minimum, maximum = compute_ranges(layout)
    assert ((prior.low >= minimum) | layout.is_upper_bound).all() and (prior.high <= maximum).all()
    assert not minimum[layout.lumber_pair_indices.diagonal()].any()
    # At n = 3, nearly every statistic that can be negative is negative in some sample.
    statistics = layout.expand_rows(PriorConfig().build_sampler(3).sample_rows(range(2000)))
    assert (statistics >= minimum - 1e-3).all() and (statistics <= maximum + 1e-3).all()


def test_usage_is_zero_at_the_anchor_and_one_at_each_bound(calibrated_rows):
    prior, _ = calibrated_rows
    has_lower_bound = np.isfinite(prior.low) & (prior.low != 0)
    assert not prior.usage(prior.anchor).any()
    np.testing.assert_allclose(prior.usage(prior.high), 1, rtol=1e-6)
    np.testing.assert_allclose(prior.usage(prior.low)[has_lower_bound], 1, rtol=1e-6)


def test_stored_covariance_matches_the_closed_form(prior):
    """The first iterate is X1, whose mean is N(0, 2/n)."""
    layout, (indices, matrix) = prior.spec.layout, lsth.open_prior(prior.store).covariance
    np.testing.assert_allclose(np.sqrt(matrix.diagonal()), prior.std[indices], rtol=0.3)
    position = indices.tolist().index(layout["iterate_moment"].start)
    assert matrix[position, position] == pytest.approx(2 / prior.spec.n, rel=0.1)


@pytest.mark.parametrize("alpha", [0.3, 0.1, 0.07])
def test_required_sample_count_achieves_alpha(alpha):
    sampler = PriorConfig(alpha=alpha, degree=1, steps=1).build_sampler(20)
    required_count = count_required_samples(alpha)
    achieved = [
        calibrate_prior(sampler.spec, sampler.sample_totals(range(m))).alpha_achieved
        for m in (required_count - 3, required_count)
    ]
    assert achieved[0] > alpha == achieved[1]


@given(st.integers(8, 100_000), st.integers(0, 100_000))
def test_larger_sample_count_keeps_the_earlier_batches(samples, extra_samples):
    sampler = PriorConfig().build_sampler(2000)
    short, long = (
        list(sampler.iter_batches(samples)),
        list(sampler.iter_batches(samples + extra_samples)),
    )
    assert short[:-1] == long[: len(short) - 1]
    assert [batch.start for batch in short] == [0, *(batch.stop for batch in short[:-1])]
    assert short[-1].stop == samples


@pytest.mark.parametrize(
    "arguments",
    [
        {"n": 10**9},
        {"n": 10**5, "ensemble": "gaussian"},
        {"n": 50, "degree": 9},
        {"n": 50, "samples": 10**12},
    ],
)
def test_estimate_rejects_sizes_above_the_limits(arguments):
    with pytest.raises(LimitError, match="past the limit"):
        lsth.estimate(**arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": 1}, "n must"),
        ({"n": 20.5}, "must be an integer"),
        ({"n": 20, "alpha": 0}, "alpha"),
        ({"n": 20, "alpha": float("nan")}, "alpha"),
        ({"n": 20, "seed": -1}, "seed"),
        ({"n": 20, "problem": "nope"}, "problem"),
        ({"n": 20, "ensemble": "nope"}, "ensemble"),
        ({"n": 20, "workers": 0}, "workers"),
        ({}, "exactly one of `n` and `like`"),
    ],
)
def test_estimate_error_names_the_invalid_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        lsth.estimate(**arguments)

"""The atom search, tested against planted tensors and dense linear algebra."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lsth_pipeline.errors import InputError
from lsth_pipeline.experiments.tensors import (
    compute_relative_error,
    sample_indices,
    sample_planted_tensor,
)
from lsth_pipeline.tensor.atoms import Atoms
from lsth_pipeline.tensor.completion.search import moments
from lsth_pipeline.tensor.completion.search.dense import DenseStatistics
from lsth_pipeline.tensor.completion.search.pooled import update_mode_pooled
from lsth_pipeline.tensor.completion.search.posterior import Posterior, RowPriors
from lsth_pipeline.tensor.completion.search.regression import solve_regressions
from lsth_pipeline.tensor.completion.search.slices import Slices
from lsth_pipeline.tensor.completion.search.sweeps import Sweeper
from lsth_pipeline.tensor.completion.solvers import CompletionOptions, complete_entries
from lsth_pipeline.tensor.entries import Entries
from lsth_pipeline.tensor.threads import ThreadPool


def sample_instance(shape, rank, entry_count, noise=0.1, seed=0):
    return sample_planted_tensor(shape, rank, entry_count, noise, np.random.default_rng(seed))


def run_completion(entries, **options):
    return complete_entries(entries, CompletionOptions(**options))


def update_mode_exact(slices, table, prior, noise_variance, pool):
    slices.write_statistics(table, pool)
    terms = solve_regressions(table[slices.table_rows], prior, noise_variance, pool)
    return terms + np.array([slices.energy, 0])


@pytest.mark.parametrize("shape", [(5, 6), (4, 5, 6), (30, 2, 3), (3, 4, 3, 4), (2, 2, 3, 20)])
def test_dense_statistics_match_sparse_statistics_throughout_sweep(shape):
    truth, entries = sample_instance(shape, 3, 25)
    weights, pool, dense = np.linspace(0.5, 2, 25), ThreadPool(1), DenseStatistics(entries)
    dense.set_weights(weights)
    expected, actual = (moments.pack_point_masses(np.vstack(truth.factors)) for _ in range(2))
    for mode in range(len(shape)):
        slices = Slices(entries, mode)
        slices.set_weights(weights)
        slices.write_statistics(expected, pool)
        dense.write_statistics(mode, actual, pool)
        assert actual == pytest.approx(expected)


@pytest.mark.parametrize("rank", [1, 4, 11])
def test_row_prior_is_shrunk_sample_covariance(rank):
    rows = np.random.default_rng(0).normal(1, 1, (40, rank))
    mean = rows.sum(axis=0) / 41
    scatter = (rows.T @ rows - 41 * np.outer(mean, mean)) / 40
    precision = np.linalg.inv(scatter * (40 + rank * np.eye(rank)) / (40 + rank))
    priors = RowPriors.from_moments(moments.pack_point_masses(rows), (40,))
    divergence = np.vdot(precision, scatter) - np.linalg.slogdet(precision)[1] - rank
    expected = moments.pack_moments(precision, precision @ mean)
    assert priors.natural_parameters[0] == pytest.approx(expected)
    assert priors.divergence == pytest.approx(40 * divergence)


@pytest.mark.parametrize("shape", [(5, 6), (4, 5, 6), (9, 2, 3), (3, 4, 3, 4)])
def test_exact_update_matches_ridge_regression_per_slice(shape):
    truth, entries = sample_instance(shape, 2, 25)
    table = Posterior.create_empty(shape).append_atoms(list(truth.factors)).table
    weights = np.linspace(0.5, 2, 25)
    ridge, prior_mean = np.array([[2, 0.5], [0.5, 1]]), np.array([0.3, -1])
    slices = Slices(entries, 0)
    slices.set_weights(weights)
    prior = moments.pack_moments(ridge, ridge @ prior_mean)
    update_mode_exact(slices, table, prior, 0.25, ThreadPool(1))
    factor_rows = [factor[i] for factor, i in zip(truth.factors, entries.indices.T, strict=True)]
    design = np.prod(factor_rows[1:], axis=0)
    for row in range(shape[0]):
        weighted_design = design.T * weights * (entries.indices[:, 0] == row)
        inverse = np.linalg.inv(weighted_design @ design + ridge)
        mean = inverse @ (weighted_design @ entries.values + ridge @ prior_mean)
        second_moment = np.outer(mean, mean) + 0.25 * inverse
        assert table[row] == pytest.approx([*second_moment[np.tril_indices(2)], *mean])


@pytest.mark.parametrize("shape", [(5, 6), (4, 5, 6), (3, 4, 3, 4)])
def test_pooled_update_is_exact_on_fully_observed_tensor(shape):
    truth, entries = sample_instance(shape, 3, int(np.prod(shape)))
    slices, *other_modes = modes = [Slices(entries, mode) for mode in range(len(shape))]
    for mode in modes:
        mode.set_weights(np.full(len(entries), 0.7))
    expected_table = moments.pack_point_masses(np.vstack(truth.factors))
    prior, pool = moments.pack_moments(np.eye(3), np.ones(3)), ThreadPool(1)
    # This first update gives another mode's rows a nonzero covariance.
    update_mode_exact(other_modes[0], expected_table, prior, 0.25, pool)
    actual_table = expected_table.copy()
    expected_terms = update_mode_exact(slices, expected_table, prior, 0.25, pool)
    actual_terms = update_mode_pooled(slices, other_modes, actual_table, prior, 0.25, pool)
    assert actual_terms == pytest.approx(expected_terms)
    assert actual_table == pytest.approx(expected_table)


def test_sweeps_increase_evidence():
    _, entries = sample_instance((15, 15, 15), 2, 600)
    factors = [np.random.default_rng(mode).normal(size=(15, 2)) for mode in range(3)]
    sweeper = Sweeper(entries, "l2", ThreadPool(1))
    posteriors = [sweeper.run_sweep(Posterior.create_empty(entries.shape).append_atoms(factors))]
    for _ in range(5):
        posteriors.append(sweeper.run_sweep(posteriors[-1]))
    assert all(before.evidence < after.evidence for before, after in pairwise(posteriors))


def test_committee_reduces_error_on_high_rank_data():
    shape, error_ratios = (20, 20, 20), []
    for rng in map(np.random.default_rng, range(6)):
        factors = [rng.normal(size=(20, 60)) / np.arange(1, 61) ** 0.25 for _ in shape]
        truth, indices = Atoms.from_factors(factors), sample_indices(shape, 1500, rng)
        entries = Entries(indices, truth.evaluate_at(indices), shape)
        averaged, single = run_completion(entries).atoms, run_completion(entries, max_rank=12).atoms
        assert single.rank < 12
        error_ratios.append(
            compute_relative_error(averaged, truth) / compute_relative_error(single, truth)
        )
    # The mean improvement is about 2%, with a standard deviation of about 1% per tensor.
    assert np.mean(error_ratios) < 0.99


@pytest.mark.parametrize("seed", range(3))
def test_search_recovers_rank_noise_and_tensor_from_one_percent_of_entries(seed):
    truth, entries = sample_instance((100, 100, 100), 5, 10_000, seed=seed)
    result = run_completion(entries)
    assert compute_relative_error(result.atoms, truth) < 0.06
    assert result.atoms.rank == 5 and result.determined and not result.warnings
    assert result.noise == pytest.approx(0.1 * truth.compute_inner_product(truth) ** 0.5, rel=0.05)
    assert result.held_out_error == pytest.approx(0.11, rel=0.3)
    lower, upper = result.atoms.compute_norm_bounds()
    assert 0.95 * truth.weights.sum() < lower < upper < 1.05 * truth.weights.sum()


@pytest.mark.parametrize(
    ("shape", "rank", "entry_count"),
    [
        ((400, 12, 7), 3, 8000),
        ((12, 15, 10, 9), 3, 2500),
        ((6,) * 5, 2, 1200),
        ((30, 30, 30), 12, 7000),
        ((40, 50), 2, 900),
        ((20, 1, 30), 2, 400),
        ((2, 2, 2), 1, 8),
    ],
)
def test_search_recovers_noiseless_tensor_of_any_shape(shape, rank, entry_count):
    truth, entries = sample_instance(shape, rank, entry_count, noise=0)
    assert compute_relative_error(run_completion(entries).atoms, truth) < 1e-3


@pytest.mark.parametrize("value", [0.0, 3.5])
def test_search_recovers_constant_tensor(value):
    _, entries = sample_instance((6, 6, 6), 1, 120)
    result = run_completion(entries.with_values(np.full(120, value)))
    assert result.atoms.to_dense() == pytest.approx(value, abs=1e-4) and result.determined


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_search_is_scale_equivariant(scale):
    _, entries = sample_instance((15, 15, 15), 2, 700)
    expected = run_completion(entries).atoms.weights
    scaled = run_completion(entries.with_values(entries.values * scale))
    assert scaled.atoms.weights / scale == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("entry_count", [30_000, 60_000], ids=["sparse", "dense"])
def test_search_is_independent_of_thread_count(entry_count):
    _, entries = sample_instance((60, 60, 60), 4, entry_count)
    serial, parallel = (run_completion(entries, threads=threads).atoms for threads in (1, 3))
    assert np.array_equal(serial.weights, parallel.weights)


def test_max_rank_limits_atom_count():
    _, entries = sample_instance((15, 15, 15), 4, 2000)
    assert run_completion(entries, max_rank=2).atoms.rank == 2


@pytest.mark.parametrize(
    "options", [{"solver": "als"}, {"radius": 1}, {"solver": "conic", "radius": -1}, {"threads": 0}]
)
def test_invalid_option_is_named_in_error(options):
    with pytest.raises(InputError, match=list(options)[-1]):
        CompletionOptions(**options)


@pytest.mark.parametrize(("entry_count", "noise"), [(1200, 0.1), (10_000, 100)])
def test_validation_reports_too_few_entries_or_pure_noise(entry_count, noise):
    _, entries = sample_instance((100, 100, 100), 5, entry_count, noise)
    result = run_completion(entries)
    assert not result.determined and "do not determine" in result.warnings[0]


def test_empty_slice_is_reported_and_other_slices_are_recovered():
    truth, entries = sample_instance((15, 15, 15), 2, 1200, noise=0)
    result = run_completion(entries.take(entries.indices[:, 1] != 4))
    assert result.empty_slices == ((), (4,), ()) and not result.determined
    errors = result.atoms.to_dense() - truth.to_dense()
    assert np.delete(errors, 4, axis=1) == pytest.approx(0, abs=1e-3)


def test_validation_reports_disconnected_blocks():
    _, entries = sample_instance((16, 16, 16), 1, 3000, noise=0)
    result = run_completion(entries.take((entries.indices < 8).sum(axis=1) % 3 == 0))
    assert not result.determined and "2 groups" in result.warnings[0]


def test_validation_reports_disconnected_pair_of_modes():
    _, entries = sample_instance((16, 16, 16), 2, 3000)
    is_kept = (entries.indices[:, 0] < 8) == (entries.indices[:, 2] < 8)
    result = run_completion(entries.take(is_kept))
    assert not result.determined and "no slice of modes 1 and 3" in result.warnings[0]


def test_validation_reports_slices_with_fewer_entries_than_rank():
    _, entries = sample_instance((20, 20, 20), 3, 2500)
    is_kept = entries.indices[:, 0] > 1
    is_kept[[np.argmax(entries.indices[:, 0] == row) for row in (0, 1)]] = True
    result = run_completion(entries.take(is_kept))
    assert not result.determined and "its rank, 3, in 2 of its 20" in result.warnings[0]


@given(
    st.lists(st.integers(1, 4), min_size=2, max_size=4).map(tuple),
    st.data(),
    st.sampled_from(["l1", "l2"]),
)
@settings(max_examples=40)
def test_tiny_completion_is_finite_and_determined_only_if_fully_observed(shape, data, loss):
    cell_count = int(np.prod(shape))
    entry_count = data.draw(st.integers(1, min(cell_count, 25)))
    _, entries = sample_instance(shape, 1, entry_count)
    values = data.draw(st.lists(st.integers(-2, 2), min_size=entry_count, max_size=entry_count))
    result = run_completion(entries.with_values(np.array(values, dtype=float)), loss=loss)
    assert np.isfinite(result.atoms.to_dense()).all() and np.isfinite(result.noise)
    assert result.determined == (entry_count == cell_count)


def test_l1_loss_is_robust_to_outliers():
    truth, entries = sample_instance((30, 30, 30), 2, 4000, noise=0.01)
    entries.values[::25] += 30
    assert compute_relative_error(run_completion(entries, loss="l1").atoms, truth) < 0.03
    assert compute_relative_error(run_completion(entries).atoms, truth) > 0.3


def test_one_extreme_value_is_excluded_and_many_are_reported():
    truth, entries = sample_instance((20, 20, 20), 2, 2000)
    entries.values[5] = 9999
    result = run_completion(entries)
    assert compute_relative_error(result.atoms, truth) < 0.05 and result.observed == 2000
    assert f"9999 at {entries.indices[5].tolist()}" in result.warnings[0]
    entries.values[::400] = -9999
    assert "6 extreme values" in run_completion(entries).warnings[0]


def test_extreme_value_predicted_by_other_entries_is_kept():
    factor = np.r_[4, np.linspace(0.5, 1, 7)]
    result = run_completion(Entries.from_dense(np.einsum("i,j,k->ijk", factor, factor, factor)))
    assert not result.warnings and result.atoms.to_dense()[0, 0, 0] == pytest.approx(64, 1e-4)


@pytest.mark.parametrize(("noise", "shifts"), [(0, [2]), (0.1, [4]), (0.1, [3, -5, 7, -2, 4])])
def test_residual_outliers_are_excluded(noise, shifts):
    truth, entries = sample_instance((20, 20, 20), 2, 1500, noise)
    clean_result = run_completion(entries)
    entries.values[: len(shifts)] += entries.values.std() * np.array(shifts)
    result = run_completion(entries)
    assert not clean_result.warnings and result.atoms.rank == 2 and result.observed == 1500
    clean_error = compute_relative_error(clean_result.atoms, truth)
    assert compute_relative_error(result.atoms, truth) < 1.1 * clean_error + 1e-5
    assert str(entries.indices[np.argmax(np.abs(shifts))].tolist()) in result.warnings[0]

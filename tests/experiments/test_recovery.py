"""The corruptions of rows and entries, and the baselines, against closed forms."""

import numpy as np
import pytest

import lsth_pipeline as lsth
from lsth_pipeline.amp import build_problem
from lsth_pipeline.experiments.baselines import (
    clean_spectrum,
    compute_loss,
    run_from_spectral_start,
)
from lsth_pipeline.experiments.recovery import Corruption, RecoveryTrial

MATRIX = lsth.GOE().matrix(100, 0)
IN_ROWS = np.isin(np.arange(100), [3, 7])
CROSS = IN_ROWS[:, None] | IN_ROWS


def build_trial(corruption):
    problem = build_problem("nnpca")
    return RecoveryTrial(problem, lsth.GOE(), 10, 100, 0.05, Corruption.parse(corruption), 0, 0)


def test_row_corruptions_change_each_entry_of_the_rows_once():
    scaled, rows = lsth.corrupt(MATRIX, "scaled_rows", rows=[7, 3], factor=5)
    np.testing.assert_array_equal(scaled, np.where(CROSS, 5 * MATRIX, MATRIX))
    assert rows.tolist() == [3, 7]
    shifted, _ = lsth.corrupt(MATRIX, "shifted_rows", rows=[7, 3], shift=2)
    np.testing.assert_allclose(shifted, MATRIX + 0.2 * CROSS)


def test_outliers_replace_one_symmetric_pair_for_each_row():
    observed, rows = lsth.corrupt(MATRIX, "outliers", rows=6, size=30)
    is_changed = observed != MATRIX
    assert np.abs(observed[is_changed]).tolist() == [3] * 12
    assert (observed == observed.T).all()
    np.testing.assert_array_equal(rows, np.flatnonzero(is_changed.any(axis=1)))


@pytest.mark.parametrize(
    ("corruption", "count"), [("matching", 25), ("scaled_rows", 975), ("outliers:rows=3", 6)]
)
def test_zeroed_baseline_zeroes_the_support(corruption, count):
    trial = build_trial(corruption)
    zeroed = trial.zero_support()
    assert np.count_nonzero(zeroed == 0) == np.count_nonzero(zeroed != trial.planted[0]) == count


def test_largest_selection_corrupts_the_top_coordinates_of_amp():
    trial = build_trial("constant:select=largest")
    assert set(trial.corrupted[1]) == set(np.argsort(lsth.run_amp(trial.planted[0]))[-5:])


def test_spectral_cleaning_removes_a_block_and_keeps_a_weaker_spike():
    clean, signal = lsth.Spiked(2, "signs").planted(500, 0)
    observed, rows = lsth.corrupt(clean, "constant", epsilon=0.04, norm=4)
    cleaned = clean_spectrum(observed, spike_count=1)
    zeroed_rows = np.flatnonzero(~cleaned.any(axis=1))
    assert np.isin(zeroed_rows, rows).mean() > 0.5  # Random rows would give 0.04.
    overlap = (np.linalg.eigh(cleaned)[1][:, -1] @ signal) ** 2
    assert overlap == pytest.approx(1 - 1 / 2**2, abs=0.08)


@pytest.mark.parametrize("name", ["pca", "pca-signs"])
def test_spectral_start_reaches_the_fixed_point_in_three_steps(name):
    matrix = lsth.Spiked(2, "signs").matrix(500, 1)
    fixed_point = lsth.run_amp(matrix, name, 60)
    estimate = run_from_spectral_start(matrix, build_problem(name), 3, 0)
    assert compute_loss(estimate, fixed_point) < 0.01
    assert compute_loss(lsth.run_amp(matrix, name, 3), fixed_point) > 0.1

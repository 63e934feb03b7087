"""A mean in the entries, which is either the signal's or an offset."""

import numpy as np
import pytest

import lsth_pipeline as lsth

N = 300


def sample_spiked_wigner(spread, strength):
    signal = 1 + spread * np.random.default_rng(0).normal(size=N)
    signal /= np.linalg.norm(signal)
    return lsth.GOE().matrix(N, 0) + strength * np.outer(signal, signal)


def sample_factor_model(loading, seed=0):
    rng = np.random.default_rng(seed)
    loadings = loading + loading / 5 * rng.normal(size=(250, 1))
    return np.corrcoef(loadings * rng.normal(size=1250) + rng.normal(size=(250, 1250)))


def compute_top_overlap(vector, matrix):
    return (np.linalg.eigh(matrix)[1][:, -1] @ vector) ** 2


@pytest.mark.parametrize(
    ("sample_matrix", "arguments"),
    [
        (sample_spiked_wigner, (0.1, 4)),
        (sample_spiked_wigner, (0.3, 4)),
        (sample_spiked_wigner, (0.5, 2)),
        (sample_factor_model, (0.2,)),
        (sample_factor_model, (0.5,)),
        (sample_factor_model, (0.5, 1)),  # Lanczos alone ends 1% off
        (sample_factor_model, (2,)),  # the rows' noise levels differ widely
    ],
)
def test_signal_with_mean_is_top_eigenvector(solve, sample_matrix, arguments):
    clean = sample_matrix(*arguments)
    result = solve(clean)
    assert result.status == "consistent"
    assert compute_top_overlap(result.v, clean) > 0.999
    assert compute_top_overlap(result.solution, clean) > 0.999
    assert lsth.verify(clean, result).ok

    observed, rows = lsth.corrupt(clean, "constant", epsilon=0.05, norm=10)
    result = solve(observed)
    assert result.status == "repaired"
    assert np.array_equal(result.corrupted, rows)
    assert compute_top_overlap(result.v, clean) > 0.97
    assert lsth.verify(observed, result).ok


def test_nnpca_flags_no_row_of_clean_factor_model(solve):
    rng = np.random.default_rng(1)
    loadings = rng.uniform(0.15, 0.85, (400, 1))
    clean = np.corrcoef(loadings * rng.normal(size=1600) + rng.normal(size=(400, 1600)))
    result = solve(clean, problem="nnpca")
    assert (result.status, len(result.corrupted)) == ("consistent", 0)
    assert compute_top_overlap(result.v, clean) > 0.999


def test_signal_is_fitted_although_the_problem_declares_none(solve):
    clean = sample_spiked_wigner(1, 4)
    result = solve(clean, problem="nnpca")
    assert result.status == "consistent"
    assert (result.v @ lsth.run_amp(clean)) ** 2 > 0.99


@pytest.mark.parametrize(("offset", "is_reported"), [(50, True), (0.03, False), (-5, False)])
def test_offset_beside_signal_is_subtracted(solve, offset, is_reported):
    clean = lsth.Spiked(2).matrix(N, 0)
    result = solve(offset + 9 * clean)
    assert result.status == "consistent"
    assert result.scaling.centre == pytest.approx(offset, abs=0.01)
    assert compute_top_overlap(result.v, clean) > 0.99
    assert ("offset" in result.diagnosis) == is_reported


def test_offset_alone_is_the_signal(solve):
    observed = 50 + 9 * lsth.GOE().matrix(N, 0)
    result = solve(observed)
    assert result.status == "consistent"
    assert compute_top_overlap(result.v, observed) > 0.999


def test_subthreshold_mean_is_retained(solve):
    result = solve(sample_spiked_wigner(0.1, 0.9))
    assert result.status == "consistent"
    assert result.scaling.centre == 0
    assert result.prior.spec.ensemble["strength"] == pytest.approx(0.9, abs=0.2)

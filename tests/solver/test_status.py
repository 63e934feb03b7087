"""A certified status implies an accurate estimate; a matrix that does not fit is left unflagged."""

import networkx
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import stats

import lsth_pipeline as lsth
from corruption.helpers import add_outliers, scale_rows, shift_rows
from lsth_pipeline.detection.base import Candidate
from lsth_pipeline.detection.registry import DETECTORS
from lsth_pipeline.errors import MismatchError
from lsth_pipeline.experiments.baselines import compute_loss
from lsth_pipeline.fitting import fit_ensemble_and_scaling
from lsth_pipeline.program.atoms import Atoms

N = 400
CLEAN = lsth.GOE().matrix(N, 0)
FEW_SAMPLES = {"alpha": 0.02, "samples": 680, "degree": 3, "progress": False}

CORRUPTIONS = {
    "none": lambda matrix, count, seed: matrix,
    "constant": lambda matrix, count, seed: lsth.corrupt(matrix, "constant", rows=count)[0],
    "low rank": lambda matrix, count, seed: lsth.corrupt(matrix, "low_rank", rows=count)[0],
    "noise": lambda matrix, count, seed: lsth.corrupt(matrix, "noise", rows=count, seed=seed)[0],
    "scaled rows": lambda matrix, count, seed: scale_rows(matrix, range(count), 4),
    "shifted rows": lambda matrix, count, seed: shift_rows(matrix, range(count), 0.6),
    "outliers": lambda matrix, count, seed: add_outliers(matrix, 4 * count, 40, seed),
}
ENSEMBLES = {
    "goe": lsth.GOE(),
    "spiked": lsth.Spiked(2.5, "signs"),
    "heavy-tailed": lsth.discrete([-5, -1, 0, 1, 5], [1, 100, 100, 100, 1]),
}


def vary_row_scales(std, seed):
    scales = 1 + std * np.random.default_rng(seed).standard_normal(N)
    return CLEAN * np.outer(scales, scales)


def check_certified_result_is_accurate(solve, clean, observed):
    try:
        result = solve(observed)
    except MismatchError:
        return
    assert not result.status.is_certified or compute_loss(result.v, lsth.run_amp(clean)) < 0.3


@settings(max_examples=25, phases=[Phase.generate])
@given(
    scale=st.sampled_from([1, 1, 0.9, 0.96, 1.04]),
    mean=st.sampled_from([0, 0, 0.5, -0.5]),
    kind=st.sampled_from(sorted(CORRUPTIONS)),
    count=st.sampled_from([6, 20, 23, 45]),
    seed=st.integers(0, 99),
)
def test_certified_result_under_given_prior_is_accurate(prior, scale, mean, kind, count, seed):
    clean = lsth.GOE().matrix(N, seed)
    observed = scale * CORRUPTIONS[kind](clean, count, seed) + mean / N
    check_certified_result_is_accurate(
        lambda matrix: lsth.solve(matrix, prior, epsilon=0.05), clean, observed
    )


@settings(max_examples=8, phases=[Phase.generate])
@given(
    name=st.sampled_from(sorted(ENSEMBLES)),
    kind=st.sampled_from(sorted(CORRUPTIONS)),
    count=st.sampled_from([6, 18, 26]),
    seed=st.integers(0, 99),
)
def test_certified_result_under_fitted_prior_is_accurate(client, name, kind, count, seed):
    clean = ENSEMBLES[name].matrix(N, seed)
    observed = 3 + 7 * CORRUPTIONS[kind](clean, count, seed)
    check_certified_result_is_accurate(
        lambda matrix: lsth.solve(matrix, epsilon=0.05, client=client, **FEW_SAMPLES),
        clean,
        observed,
    )


@pytest.mark.parametrize("centre", [0, 3])
def test_shifted_rows_beyond_budget_are_not_fitted_as_signal(centre):
    observed = centre + 7 * shift_rows(CLEAN, range(26), 0.6)
    fit = fit_ensemble_and_scaling(observed, 20)
    assert not fit.ensemble.has_signal
    assert fit.scaling.centre == pytest.approx(centre, abs=0.01)


@pytest.mark.parametrize("epsilon", [0.05, "auto"])
@pytest.mark.parametrize(
    ("observed", "parameter"),
    [(0.93 * CLEAN, "scale"), (0.85 * CLEAN, "scale"), (CLEAN + 0.4 / N, "centre")],
    ids=["0.93", "0.85", "mean"],
)
def test_small_mismatch_of_units_is_an_error(prior, observed, parameter, epsilon):
    with pytest.raises(MismatchError, match=f"{parameter} is off.*standardize"):
        lsth.solve(observed, prior, epsilon=epsilon)


@pytest.mark.parametrize("epsilon", [0.05, "auto"])
@pytest.mark.parametrize(
    "observed",
    [vary_row_scales(0.06, 0), networkx.barabasi_albert_graph(N, 5, seed=0)],
    ids=["row scales", "preferential attachment"],
)
def test_heterogeneous_rows_are_not_flagged(client, observed, epsilon):
    result = lsth.solve(observed, epsilon=epsilon, client=client, **FEW_SAMPLES)
    assert not result.status.is_certified and not len(result.corrupted)
    assert "does not fit" in result.diagnosis and result.suggested_epsilon is None


@pytest.mark.parametrize("seed", range(4))
def test_slightly_unequal_row_scales_are_not_flagged(prior, seed):
    assert not len(lsth.solve(vary_row_scales(0.03, seed), prior, epsilon=0.05).corrupted)


def test_zeroed_rows_of_signs_are_excluded_from_the_fit():
    observed = scale_rows(lsth.discrete([-1, 1], [1, 1]).matrix(N, 0), range(8), 0)
    fit = fit_ensemble_and_scaling(observed, 20)
    assert not fit.misfit and fit.scaling.scale == pytest.approx(1, abs=0.002)


def test_whole_rows_and_outliers_are_repaired_together(prior):
    observed = scale_rows(CLEAN, range(4), 3)
    observed[[100, 200], [200, 100]] = 12 / N**0.5
    result = lsth.solve(observed, prior, epsilon=0.05)
    assert (result.status, result.corruption) == ("repaired", "rows")
    assert result.corrupted.tolist() == [0, 1, 2, 3, 100, 200]


@pytest.mark.parametrize("seed", [5, 17, 29, 61])
def test_largest_coordinates_of_a_signal_are_not_fitted_as_a_block(seed):
    assert fit_ensemble_and_scaling(lsth.Spiked(2).matrix(200, seed), 10).ensemble.has_signal


def test_entry_within_its_bound_on_the_shorter_side_of_a_tail_is_clean(client):
    ensemble = lsth.discrete([-12, -2, -1, 0, 1, 2, 7], [1, 1e3, 5e3, 8e3, 5e3, 1e3, 1])
    observed = ensemble.matrix(200, 0)
    observed[0, 1] = observed[1, 0] = 11 / 200**0.5
    options = {"ensemble": ensemble, "standardize": False, "client": client} | FEW_SAMPLES
    assert lsth.solve(observed, epsilon=0.05, **options).status == "consistent"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("distribution", [stats.laplace(), stats.expon(), stats.t(5)])
def test_outliers_beyond_a_gap_are_not_fitted_as_a_tail(distribution, seed):
    observed = add_outliers(lsth.CustomEntries(distribution).matrix(N, seed), 12, 18, seed)
    values = fit_ensemble_and_scaling(observed, 20).ensemble.distribution.support[0]
    assert np.abs(values).max() < 17


@pytest.mark.parametrize("size", [15, 40, 1e4])
def test_outliers_in_many_rows_do_not_bias_a_fitted_signal(size):
    clean = ENSEMBLES["spiked"].matrix(N, 0)
    expected, fit = (
        fit_ensemble_and_scaling(matrix, 20) for matrix in (clean, add_outliers(clean, 100, size))
    )
    assert not fit.misfit and fit.ensemble.describe()["signal"] == {"name": "signs"}
    assert fit.scaling.scale == pytest.approx(expected.scaling.scale, abs=0.005)


@pytest.mark.parametrize(("count", "norm"), [(22, 3), (30, 1.5)])
def test_incomplete_repair_is_uncertified_with_sufficient_epsilon(prior, count, norm):
    observed = lsth.corrupt(CLEAN, "constant", rows=count, norm=norm).matrix
    result = lsth.solve(observed, prior, epsilon=0.05)
    assert result.status == "uncertified"
    result = lsth.solve(observed, prior, epsilon=result.suggested_epsilon)
    assert result.status == "repaired" and compute_loss(result.v, lsth.run_amp(CLEAN)) < 0.1


def test_second_block_beyond_exhausted_budget_is_uncertified(prior):
    observed = lsth.corrupt(CLEAN, "constant", rows=range(20), norm=6).matrix
    observed = lsth.corrupt(observed, "constant", rows=range(20, 40), norm=1.2).matrix
    assert not lsth.solve(observed, prior, epsilon=0.05).status.is_certified


def test_candidate_beyond_budget_is_never_certified(prior, monkeypatch):
    observed, rows = lsth.corrupt(CLEAN, "constant", rows=20)
    rows = np.union1d(rows, np.arange(30))
    blocks = lsth.GOE().resample_block(N, len(rows), 4, np.random.default_rng(0))
    candidate = Candidate(np.zeros(N), atoms=Atoms(rows, np.ones((8, len(rows)), bool), blocks))
    monkeypatch.setattr(DETECTORS["search"], "propose_candidates", lambda *_: iter([candidate]))
    result = lsth.solve(observed, prior, epsilon=0.05, solver="search")
    assert result.status == "uncertified" and not lsth.verify(observed, result).ok


def test_overflowing_entry_gives_no_proof_of_the_norm():
    from lsth_pipeline.linalg.norms import bound_norms_by_cholesky
    from lsth_pipeline.linalg.scaling import Scaling, StandardizedOperator

    matrix = CLEAN[:50, :50].copy()
    matrix[3, 7:9] = matrix[7:9, 3] = 1.7e308, -1.7e308
    operator = StandardizedOperator(matrix, Scaling())
    assert not bound_norms_by_cholesky(operator, np.zeros((1, 0, 0)), 2.1)[0]

"""`fit_pca` with a reference: its prior, its SDP and its verifier."""

import json
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import lsth_pipeline as lsth
from lsth_pipeline.api.references import require_same_columns
from lsth_pipeline.files.samples import load_table
from lsth_pipeline.pca.reference_prior import whiten_held_out_rows
from lsth_pipeline.pca.reference_program import solve_weights, whiten_batch
from lsth_pipeline.pca.scanning import scan_table
from lsth_pipeline.pca.tables import ArrayBlocks

N, P, RANK = 100, 12, 2
BAD_ROWS = np.arange(3, N, 20)
OPTIONS = {"n": N, "n_components": RANK, "progress": False}


def draw_rows(count, seed):
    """Return Gaussian rows, of which every 25th is from a real small population."""
    rows = np.random.default_rng(seed).standard_normal((count, P)) * [5, 4, *[1] * (P - 2)] + 3
    rows[::25, 2] += 30
    return rows


def shift_rows(rows, distance, column=5):
    table = draw_rows(N, 1)
    table[rows, column] += distance
    return table


@pytest.fixture(scope="module")
def reference():
    return draw_rows(400, 0)


@pytest.fixture(scope="module")
def prior(reference, client, tmp_path_factory):
    store = tmp_path_factory.mktemp("references") / "prior.zarr"
    return lsth.estimate(reference=reference, samples=100, store=store, client=client, **OPTIONS)


@pytest.fixture(scope="module")
def table():
    return shift_rows(BAD_ROWS, 25)


@pytest.fixture(scope="module")
def result(table, prior):
    return lsth.fit_pca(table, RANK, epsilon=0.06, prior=prior)


def test_reference_retains_a_real_population_that_delocalization_flags(prior):
    clean = draw_rows(N, 1)
    assert lsth.fit_pca(clean, RANK).corrupted.tolist() == [0, 25, 50, 75]
    result = lsth.fit_pca(clean, RANK, prior=prior)
    assert (result.status, result.bounds_source) == ("consistent", "reference")
    assert lsth.verify(clean, result, prior)


def test_batch_is_ranked_first_and_removed_whole(table, result):
    assert (result.status, result.corrupted.tolist()) == ("repaired", BAD_ROWS.tolist())
    assert sorted(np.argsort(-result.row_prices)[: len(BAD_ROWS)]) == BAD_ROWS.tolist()
    retained = np.delete(table, BAD_ROWS, axis=0)
    axes = np.linalg.svd(retained - retained.mean(axis=0)).Vh[:RANK]
    assert np.allclose(np.abs(result.components @ axes.T), np.eye(RANK), atol=1e-6)


@pytest.mark.parametrize("convert", [sparse.csr_array, np.float32])
def test_gross_row_and_batch_are_separate_groups(table, prior, convert):
    observed = table.copy()
    observed[1, 7] = 1e9
    result = lsth.fit_pca(convert(observed), RANK, epsilon=0.06, prior=prior)
    assert [group.rows.tolist() for group in result.outlier_groups] == [[1], BAD_ROWS.tolist()]
    assert lsth.verify(convert(observed), result, prior)


def test_weights_match_the_full_sdp(table, reference, prior):
    covariance = np.cov(reference.T, bias=True) + prior.whitening.ridge * np.eye(P)
    rows = table - reference.mean(axis=0)
    weights = cp.Variable(N, bounds=[0, 1])
    bound = rows.T @ cp.diag(weights) @ rows << prior.bound * N * covariance
    expected = cp.Problem(cp.Maximize(cp.sum(weights)), [bound]).solve(solver=cp.CLARABEL)
    batch = whiten_batch(scan_table(ArrayBlocks(table)), prior)
    assert expected < N - 1
    assert solve_weights(batch, np.ones(N, bool), N).weights.sum() == pytest.approx(expected, 1e-3)


def test_sampled_whitening_matches_its_definition(reference, prior):
    held_out, others = np.split(reference - reference[N:].mean(axis=0), [N])
    expected = held_out @ np.linalg.solve(np.cov(others.T, bias=True) + np.eye(P), held_out.T) / N
    assert np.allclose(whiten_held_out_rows(reference @ reference.T, prior.spec), expected)


def test_false_alarm_rate_is_within_the_reported_one(prior):
    rng, alarms = np.random.default_rng(2), []
    for _ in range(100):
        rows = draw_rows(50 * N, rng)[rng.choice(50 * N, N)]
        batch = whiten_batch(scan_table(ArrayBlocks(rows)), prior)
        alarms.append(batch.compute_eigenpairs(np.ones(N)).values[0] > 1)
    assert np.mean(alarms) <= prior.alpha_achieved < 0.15


def test_dual_proves_that_a_large_batch_exceeds_the_budget(prior):
    observed = shift_rows(np.arange(1, N, 5), 25)
    result = lsth.fit_pca(observed, RANK, epsilon=0.06, prior=prior)
    assert (result.status, result.suggested_epsilon) == ("infeasible", 0.2)
    assert "no removal of 6 rows" in lsth.verify(observed, result, prior).claim
    assert not lsth.verify(observed, replace(result, epsilon=0.2, variance_bound=0), prior)
    assert lsth.fit_pca(observed, RANK, epsilon=0.2, prior=prior).status == "repaired"


def test_table_in_other_units_is_infeasible(prior):
    result = lsth.fit_pca(100 * draw_rows(N, 1), RANK, prior=prior)
    assert (result.status, len(result.corrupted)) == ("infeasible", 0)
    assert "same units" in result.diagnosis


def test_verify_rejects_false_claims(table, result, prior):
    assert not lsth.verify(table, replace(result, row_prices=result.row_prices[::-1]))
    assert not lsth.verify(table, replace(result, status="infeasible"))
    loose_prior = replace(prior, statistics=100 * prior.statistics)
    unrepaired = lsth.fit_pca(table, RANK, prior=loose_prior)
    assert lsth.verify(table, unrepaired).claim.startswith("the bounds were not checked")
    assert "not those of the prior" in lsth.verify(table, unrepaired, prior).failures[0]
    assert (
        "times the reference's" in lsth.verify(table, replace(unrepaired, prior=prior)).failures[0]
    )


def test_result_and_prior_reopen(table, result, prior, tmp_path):
    result.save(tmp_path / "result.zarr")
    reopened = lsth.open_result(tmp_path / "result.zarr")
    assert reopened.prior.id == lsth.open_prior(prior.store).id == prior.id
    assert np.array_equal(reopened.denoised_scores, result.denoised_scores)
    assert lsth.verify(table, reopened, prior.store).bounds_checked
    assert lsth.inspect(prior.store).to_dict()["bound"] == prior.to_xarray().norm.max()


def test_store_is_extended_but_never_replaced(reference, prior, client, tmp_path):
    options = {"reference": reference, "store": tmp_path / "p.zarr", "client": client, **OPTIONS}
    lsth.estimate(samples=30, **options)
    assert lsth.estimate(samples=100, **options).id == prior.id
    with pytest.raises(lsth.InputError, match="seed = 0, not 1"):
        lsth.estimate(seed=1, **options)


def test_reference_argument_caches_its_prior(table, reference, client):
    first = lsth.fit_pca(table, RANK, reference=sparse.csr_array(reference), client=client)
    estimator = lsth.RobustPCA(RANK, reference=reference).fit(table)
    assert estimator.result_.prior.store == first.prior.store is not None
    assert first.corrupted.tolist() == estimator.corrupted_.tolist() == BAD_ROWS.tolist()


def test_feature_without_numbers_is_named_in_the_mismatch(table):
    observed = load_table(pd.DataFrame({"a": table[:, 0], "b": "failed"}))
    with pytest.raises(lsth.InputError, match="has text, no values or labels in b"):
        require_same_columns(observed, 2, ("a", "b"))


def test_invalid_reference_is_rejected(table, reference, prior):
    names = list("abcdefghijkl")
    frame = pd.DataFrame(table, columns=names)
    for options, message in [
        ({"reference": reference[:, 1:]}, "12 columns, but the reference has 11"),
        ({"reference": frame.rename(columns={"a": "z"})}, "only the reference has z"),
        ({"reference": frame[names[::-1]]}, "another order"),
        ({"reference": reference[:15]}, "too few rows"),
        ({"reference": reference * np.inf}, "the reference has an infinite value"),
        ({"reference": np.full((50, P), 0.1)}, "constant"),
        ({"reference": reference, "prior": prior}, "cannot both"),
        ({"prior": prior, "n_components": 3}, "estimated for 2"),
        ({"prior": prior, "standardize": True}, "standardize=True"),
    ]:
        with pytest.raises(lsth.InputError, match=message):
            lsth.fit_pca(frame, **options)


def test_commands_screen_a_labelled_file(table, reference, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in ("trusted.csv", reference), ("batch.csv", table):
        frame = pd.DataFrame(rows).add_prefix("gene")
        frame.assign(plate=np.arange(len(rows)) // 7).to_csv(name, index=False)
    options = "--n", N, "--samples", 40, "--label-column", "plate"
    assert cli("estimate", "p.zarr", "--reference", "trusted.csv", *options).exit_code == 0
    output = cli("pca", "batch.csv", "--prior", "p.zarr", "--out", "r.zarr", "--json")
    assert json.loads(output.stdout)["corrupted"] == BAD_ROWS.tolist()
    assert cli("verify", "batch.csv", "r.zarr", "--prior", "p.zarr").exit_code == 0
    arguments = "--reference", "trusted.csv", "--csv", "trusted.csv", "--overwrite"
    assert cli("pca", "batch.csv", *arguments).exit_code == 2


def test_long_rows_within_the_bound_are_flagged_only_beyond_the_reference_rate(client):
    """The rows point in different directions, so they meet a bound that allows for one of them."""
    rng = np.random.default_rng(0)
    reference, batch = rng.standard_normal((200, 200)), rng.standard_normal((N, 200))
    reference[:2] *= 3
    prior = lsth.estimate(reference=reference, samples=100, client=client, **OPTIONS)
    for count, expected in (3, []), (14, [*range(14)]):
        table = batch * np.where(np.arange(N) < count, 2, 1)[:, None]
        whitened = whiten_batch(scan_table(ArrayBlocks(table)), prior)
        assert whitened.compute_eigenpairs(np.ones(N)).values[0] < 1
        result = lsth.fit_pca(table, RANK, epsilon=0.15, prior=prior)
        assert result.corrupted.tolist() == expected and lsth.verify(table, result).ok

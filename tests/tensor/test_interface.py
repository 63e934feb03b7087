"""The Python API, Zarr stores and commands of `complete` and `refute`."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import lsth_pipeline as lsth
from lsth_pipeline.errors import InputError, StoreError
from lsth_pipeline.experiments.tensors import sample_planted_tensor, sample_random_formula

TRUTH, ENTRIES = sample_planted_tensor((12, 10, 8), 2, 500, 0, np.random.default_rng(0))
DENSE = TRUTH.to_dense()


@pytest.fixture
def run_json(cli):
    def run_command(*args):
        outcome = cli(*args, "--json")
        return outcome.exit_code, json.loads(outcome.stdout)

    return run_command


def build_ratings():
    columns = {
        name: [f"[{name}]{i}" for i in ENTRIES.indices[:, m]] for m, name in enumerate("uat")
    }
    return pd.DataFrame(columns | {"rating": ENTRIES.values})


def test_complete_accepts_every_input_type():
    with_nans = np.full(DENSE.shape, np.nan)
    with_nans[tuple(ENTRIES.indices.T)] = ENTRIES.values
    masked = np.ma.array(np.nan_to_num(with_nans), mask=np.isnan(with_nans))
    coordinates = ENTRIES.indices.tolist(), ENTRIES.values.tolist()
    for arguments in (
        (*coordinates, DENSE.shape),
        coordinates,
        (with_nans,),
        (masked,),
        (build_ratings(),),
    ):
        assert lsth.complete(*arguments).to_dense() == pytest.approx(DENSE, abs=1e-4)
    with pytest.raises(InputError, match="indices and values"):
        lsth.complete(ENTRIES.indices)


def test_predict_accepts_indices_and_labels():
    result = lsth.complete(build_ratings())
    assert result.predict([[1, 2, 3], [11, 0, 7]]) == pytest.approx(
        DENSE[[1, 11], [2, 0], [3, 7]], 1e-4
    )
    assert result.predict((1, 2, 3)) == result.predict_labels([("[u]1", "[a]2", "[t]3")])[0]
    assert result.predict([]).shape == (0,)
    assert "12 × 10 × 8 (u, a, t)" in repr(result)
    with pytest.raises(InputError, match="out of range"):
        result.predict([[-1, 0, 0]])
    with pytest.raises(InputError, match="u has no label 'zed'"):
        result.predict_labels([("zed", "[a]2", "[t]3")])


@pytest.mark.parametrize("scale", [0, 1])
def test_to_tensorly_preserves_tensor(scale):
    tensorly = pytest.importorskip("tensorly")
    cp_tensor = lsth.complete(ENTRIES.indices, scale * ENTRIES.values).to_tensorly()
    assert tensorly.cp_to_tensor(cp_tensor) == pytest.approx(scale * DENSE, abs=1e-4)


def test_single_entry_completion_warns_and_round_trips(tmp_path):
    with pytest.warns(UserWarning, match="do not determine|no atom"):
        result = lsth.complete([[0, 1, 0]], [-3.0], (2, 2, 2))
    assert result.predict([0, 1, 0]) == pytest.approx(-3) and not result.determined
    result.save(tmp_path / "r.zarr")
    assert lsth.open_completion(tmp_path / "r.zarr").to_dict() == result.to_dict()


def test_complete_command_writes_store_dense_tensor_and_predictions(tmp_path, run_json):
    table, store, dense_path, query_path = (
        tmp_path / name for name in ("r.csv", "r.zarr", "x.npy", "q.csv")
    )
    build_ratings().to_csv(table)
    query_path.write_text("t,u,a\n[t]3,[u]1,[a]2\n")
    exit_code, output = run_json(
        "complete", table, "--out", store, "--dense", dense_path, "--predict", query_path
    )
    assert (exit_code, output["rank"], output["determined"]) == (0, 2, True)
    assert output["predictions"] == [["[u]1", "[a]2", "[t]3", pytest.approx(DENSE[1, 2, 3], 1e-4)]]
    saved = lsth.open_completion(store)
    assert np.array_equal(saved.to_dense(), np.load(dense_path))
    assert saved.layout.labels[0][10] == "[u]10"
    row = xr.open_zarr(store, consolidated=False, chunks=None).factor_0.sel(mode_0="[u]10")
    assert np.array_equal(row, saved.factors[0][10])
    for option, path in ("--out", store), ("--dense", dense_path):
        exit_code, output = run_json("complete", table, option, path)
        assert exit_code == 2 and "exists" in output["error"]
    with pytest.raises(StoreError, match="it is a completion"):
        lsth.open_refutation(store)


def test_refute_command_writes_and_checks_certificate(tmp_path, run_json):
    clauses = sample_random_formula(15, 600, True, np.random.default_rng(0)).literals.tolist()
    file, other_file, store = tmp_path / "f.cnf", tmp_path / "g.cnf", tmp_path / "c.zarr"
    file.write_text("p cnf 15 600\n" + "".join(f"x{a} {b} {c} 0\n" for a, b, c in clauses))
    other_file.write_text(file.read_text().replace("x", ""))
    exit_code, output = run_json("refute", file, "--out", store)
    assert exit_code == 0 and output["is_proof"] and output["refuted"]
    assert output["bound"] == lsth.refute(clauses, xor=True).bound < 0.7
    assert run_json("refute", file, "--check", store) == (0, {"ok": True, "fault": None, **output})
    assert run_json("refute", other_file, "--check", store)[0] == 1
    replace(lsth.open_refutation(store), satisfiable=300).save(store, overwrite=True)
    assert run_json("refute", file, "--check", store)[0] == 1
    assert run_json("refute", tmp_path / "absent.cnf")[0] == 2
    assert lsth.distinguish(clauses).verdict == "random"


def test_refutation_with_empty_certificate_round_trips(tmp_path):
    lsth.refute([[1], [-1]]).save(tmp_path / "c.zarr")
    saved = lsth.open_refutation(tmp_path / "c.zarr")
    assert saved.bound == 0.5 and saved.check([[-1], [1]]) and "at most 1 clause " in repr(saved)


@pytest.mark.filterwarnings("ignore:the entries do not")
def test_similar_labels_stay_distinct_with_warning():
    table = build_ratings()
    table.loc[0, "a"] = table.loc[0, "a"].upper()
    with pytest.warns(UserWarning, match=r"a has both '\[A\]"):
        assert lsth.complete(table, nodes="labels").shape == (12, 11, 8)


@pytest.mark.filterwarnings("ignore:the entries do not|no atom")
def test_dataframe_rows_are_not_parsed_as_comments_or_headers():
    table = pd.DataFrame([["% x", 1, 2, 3], ["#y", 0, 2, 4], ["z # k, l", 1, 1, 5]])
    result = lsth.complete(table)
    assert result.observed == 3 and result.layout.labels[0] == ("#y", "% x", "z # k, l")


def test_complete_command_validates_queries_first_and_predicts_from_store(tmp_path, cli):
    table, store, query_path = (tmp_path / name for name in ("r.csv", "r.zarr", "q.csv"))
    build_ratings().to_csv(table)
    query_path.write_text("zed,[a]2,[t]3\n")
    rejected = cli("complete", table, "--out", store, "--predict", query_path)
    assert rejected.exit_code == 2 and "q.csv: u has no label 'zed'" in rejected.stderr
    assert cli("complete", table, "--out", store, "--dense", store).exit_code == 2
    assert not store.exists()
    query_path.write_text("[u]1,[a]2,[t]3\n")
    fit_output = cli("complete", table, "--out", store, "--predict", query_path).stdout
    assert f"{lsth.open_completion(store).predict((1, 2, 3)):.10g}" in fit_output
    assert cli("complete", store, "--predict", query_path).stdout == fit_output
    assert cli("complete", store, "--loss", "l1").exit_code == 2

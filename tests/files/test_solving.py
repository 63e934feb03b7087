"""Tests that reading options reach a solve, its store and its verification; and of Ising files."""

import json
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import lsth_pipeline as lsth

N = 12
RNG = np.random.default_rng(0)
TERMS = [(i, j, int(RNG.integers(-9, 10))) for i in range(N) for j in range(i, N)]
TERMS += [(5, 2, 4), (3, 3, -6)]  # A model adds up the terms of one pair, in either order.
TEXT = "".join(f"{i} {j} {value:f}\n" for i, j, value in TERMS)
LOW_VALUES = {"ising": -1, "qubo": 0}


@pytest.fixture(scope="module")
def prior(client):
    return lsth.estimate("sk", n=N, steps=3, degree=2, samples=200, client=client, progress=False)


def evaluate_terms(assignments):
    z = np.transpose(assignments)
    return sum(value * z[i] * (1 if i == j else z[j]) for i, j, value in TERMS)


@pytest.mark.parametrize(
    ("kind", "header", "options"),
    [
        ("ising", "# vartype=SPIN\n", {}),
        ("qubo", "# vartype=BINARY\n", {}),
        ("qubo", f"c qbsolv\np qubo 0 {N} {N + 1} {len(TERMS) - N - 1}\n", {}),
        ("ising", "", {"format": "ising"}),
    ],
)
def test_model_objective_equals_brute_force_minimum(tmp_path, prior, kind, header, options):
    (path := tmp_path / "model.coo").write_text(header + TEXT)
    result = lsth.solve(path, prior, epsilon=0, standardize=True, **options)
    minimum = evaluate_terms(list(product([LOW_VALUES[kind], 1], repeat=N))).min()
    summary = result.to_dict()
    assert result.objective == minimum == evaluate_terms(list(summary["assignment"].values()))
    assert summary["direction"] == "minimize"


def test_qubo_matrix_objective_is_its_quadratic_form(prior):
    Q = np.random.default_rng(1).normal(size=(N, N))
    x = np.array(list(product([0, 1], repeat=N)))
    result = lsth.solve(Q, prior, epsilon=0, standardize=True, format="qubo")
    assert result.objective == pytest.approx(np.vecdot(x, x @ Q).min())


def test_model_result_verifies_only_with_its_linear_terms(tmp_path, client):
    couplings, fields = lsth.GOE().matrix(60, 1), np.random.default_rng(1).normal(size=60)
    couplings[:6, :6] += 3
    terms = np.triu(couplings, 1) + np.diag(fields)
    prior = lsth.estimate("sk", n=60, steps=3, degree=2, samples=400, client=client, progress=False)
    lsth.solve(terms, prior, epsilon=0.1, format="ising").save(tmp_path / "result.zarr")
    result = lsth.open_result(tmp_path / "result.zarr")
    spins = np.sign(result.solution)
    assert result.corrupted.tolist() == list(range(6))
    assert result.objective == pytest.approx(spins @ np.triu(terms, 1) @ spins + fields @ spins)
    assert result.unrepaired.objective <= result.objective
    assert lsth.verify(terms, result).failures == ()
    assert not lsth.verify(terms + np.diag(fields), result)
    assert not lsth.verify(terms, replace(result, objective=result.objective - 1))


def test_linear_terms_are_never_ignored(tmp_path, prior):
    (tmp_path / "declared").write_text("# vartype=SPIN\n" + TEXT)
    with pytest.raises(lsth.InputError, match="--problem sk"):
        lsth.solve(tmp_path / "declared", epsilon=0, problem="maxcut")
    with pytest.raises(lsth.InputError, match="--problem sk"):
        lsth.read_matrix(tmp_path / "declared")
    (tmp_path / "undeclared").write_text("".join(TEXT.splitlines(keepends=True)[:-2]))
    with pytest.raises(lsth.InputError, match=r"--format ising.*--format edges"):
        lsth.solve(tmp_path / "undeclared", prior, epsilon=0)


def test_result_verifies_with_its_stored_options(tmp_path, client, cli):
    X = lsth.GOE().matrix(60, 1)
    lines = (f"{i},{j},7,{X[i, j] / 2}\n" for i, j in np.ndindex(X.shape) if i != j)
    file, out, store = (str(tmp_path / name) for name in ("Y.csv", "result.zarr", "prior.zarr"))
    (tmp_path / "Y.csv").write_text("".join(lines))
    lsth.estimate(n=60, degree=2, samples=400, client=client, progress=False, store=store)
    options = ["--columns", "1,2,4", "--symmetrize", "sum", "--no-header"]
    arguments = ["solve", file, "--prior", store, "--epsilon", ".05", "--out", out, "--json"]
    summary = json.loads(cli(*arguments, *options).stdout)
    assert summary["interpretation"] == (
        "an edge list of 3,540 lines, weighted by column 4, symmetrized by sum; 60 rows"
    )
    assert cli("verify", file, out).exit_code == 0
    expected = X - np.diag(X.diagonal())
    assert lsth.verify(expected, out)
    assert np.array_equal(lsth.open_result(out).repaired(file), expected)

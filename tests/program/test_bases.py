"""v from polynomials alone: the bases `trees` and `polynomial`, at n = 2,000."""

import json

import numpy as np
import pytest

import lsth_pipeline as lsth
from lsth_pipeline.amp.nnpca import NonNegativePCA
from lsth_pipeline.program.bases import fit_regression_forest

N = 2000


@pytest.fixture(scope="module")
def X():
    return lsth.GOE().matrix(N, 1)


@pytest.fixture
def estimate(client):
    return lambda problem, steps: lsth.estimate(
        problem, n=N, steps=steps, samples=400, alpha=0.05, client=client, progress=False
    )


def solve_and_compare(Y, X, prior, basis):
    result = lsth.solve(Y, prior, epsilon=0.05, basis=basis)
    assert result.status == ("consistent" if Y is X else "repaired")
    return (result.v @ lsth.run_amp(X, prior.spec.problem, prior.spec.steps)) ** 2, result


def test_trees_recover_polynomial_amp_of_low_degree(X, estimate):
    prior = estimate("polynomial", 2)
    assert solve_and_compare(X, X, prior, "trees")[0] > 0.99
    assert solve_and_compare(lsth.corrupt(X, epsilon=0.05).matrix, X, prior, "trees")[0] > 0.98
    # The regression finds the leading term of Example 3.12, scaled by E[(x²)²] = 3.
    weights = dict(
        zip(map(str, prior.spec.layout.lumber), fit_regression_forest(prior)[0], strict=True)
    )
    assert weights["((()()))"] == pytest.approx(3**-0.5, abs=0.02)


def test_trees_recover_predicted_fraction(X, estimate):
    squared_cosine, result = solve_and_compare(X, X, estimate("nnpca", 3), "trees")
    assert 0.75 < result.tree_share < 0.9
    assert squared_cosine == pytest.approx(result.tree_share, abs=0.03)


def test_polynomial_basis_follows_ten_steps_of_nnpca(X, estimate):
    prior, Y = estimate("nnpca", 10), lsth.corrupt(X, epsilon=0.05).matrix
    assert solve_and_compare(X, X, prior, "polynomial")[0] > 0.97
    squared_cosine, result = solve_and_compare(Y, X, prior, "polynomial")
    assert squared_cosine > 0.94
    assert lsth.verify(Y, result).ok


def test_trees_never_call_denoiser(prior, monkeypatch):
    Y = lsth.corrupt(lsth.GOE().matrix(400, 0), "constant", epsilon=0.05).matrix
    for method in ("denoiser", "denoise", "output"):
        monkeypatch.setattr(NonNegativePCA, method, lambda *_: pytest.fail("a denoiser ran"))
    result = lsth.solve(Y, prior, epsilon=0.05, basis="trees")
    assert result.status == "repaired"
    assert lsth.verify(Y, result).ok


def test_cli_accepts_polynomial_problem(cli, tmp_path):
    X = lsth.GOE().matrix(200, 0)
    np.save(tmp_path / "X.npy", X)
    outcome = cli(
        *("solve", tmp_path / "X.npy", "--epsilon", 0.05, "--problem", "polynomial"),
        *("--basis", "trees", "--samples", 400, "--alpha", 0.05, "--workers", 1, "--json"),
    )
    assert outcome.exit_code == 0, outcome.stderr
    forest = lsth.expand([0, 0, 1], 2)(X)
    assert (json.loads(outcome.stdout)["v"] @ forest) ** 2 > 0.95 * forest @ forest

"""Minimal and degenerate inputs give a correct result or an `InputError`, with no warning."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import lsth_pipeline as lsth

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
PROBLEMS = ["nnpca", "pca", "sk", "maxcut"]
FAST_OPTIONS = {"alpha": 0.5, "samples": 32, "degree": 2}
EXPECTED_ERROR_PREFIXES = ("cannot standardise the matrix", "the matrix does not fit the prior")


def build_test_matrices(n):
    edge = np.zeros((n, n))
    edge[0, 1] = edge[1, 0] = 1
    degenerate = [
        np.ones((n, n)),
        np.zeros((n, n)),
        np.diag(np.arange(1.0, n + 1)),
        np.eye(n),
        edge,
    ]
    return [lsth.GOE().matrix(n, 1), *degenerate]


def compute_optimum(Y, problem):
    """Return the optimal objective, by enumerating every support or sign vector."""
    subsets = np.array(list(itertools.product([False, True], repeat=len(Y))))
    if problem == "pca":
        return np.linalg.eigvalsh(Y)[-1]
    if problem == "maxcut":
        return max(Y[subset][:, ~subset].sum() for subset in subsets)
    if problem == "sk":
        return max(x @ Y @ x for x in 2.0 * subsets - 1) / len(Y)
    spectra = (np.linalg.eigh(Y[support][:, support]) for support in subsets[1:])
    return max(values[-1] for values, vectors in spectra if np.ptp(np.sign(vectors[:, -1])) < 2)


@pytest.mark.parametrize("n", [2, 3, 10])
@pytest.mark.parametrize("problem", PROBLEMS)
def test_solve_handles_small_and_degenerate_matrices(client, problem, n):
    prior_options = FAST_OPTIONS | {"problem": problem, "client": client, "progress": False}
    prior = lsth.estimate(n=n, **prior_options)
    cases = [({"prior": prior}, 0), ({"prior": prior}, 0.4), (prior_options, 0)]
    solved_count = 0
    for Y, (options, epsilon) in itertools.product(build_test_matrices(n), cases):
        try:
            result = lsth.solve(Y, epsilon=epsilon, **options)
        except lsth.InputError as error:
            assert str(error).startswith(EXPECTED_ERROR_PREFIXES)
            continue
        solved_count += 1
        json.dumps(result.to_dict(), allow_nan=False)
        assert np.allclose(np.linalg.norm([result.v, result.rounded, result.solution], axis=1), 1)
        assert len(result.corrupted) <= epsilon * n
        assert result.status == "uncertified" or lsth.verify(Y, result).ok
        optimum = compute_optimum(result.repaired(Y), problem)
        assert result.objective <= optimum + 1e-6
        if n == 2 and problem != "nnpca":  # Its ascent may end at a suboptimal vertex.
            assert result.objective == pytest.approx(optimum, abs=1e-6)
    assert solved_count >= 3


@pytest.mark.parametrize("problem", PROBLEMS)
def test_run_amp_returns_unit_vector_or_reports_zero_vector(problem):
    for Y in [*build_test_matrices(2), *build_test_matrices(3), *build_test_matrices(10)]:
        try:
            assert np.linalg.norm(lsth.run_amp(Y, problem)) == pytest.approx(1)
        except lsth.InputError as error:
            assert problem == "pca" and "zero vector" in str(error)


@pytest.mark.parametrize(
    ("command", "name", "text", "expected"),
    [
        ("solve", "edge", "2 1\n1 2 5\n", {"objective": 5}),
        ("solve", "Y.csv", "0,0,0\n" * 3, {"objective": 0}),
        ("solve", "Y.csv", "7\n", "at least 2 rows"),
        ("complete", "T.tns", "1 1 1 2.5\n", {"observed": 1, "shape": [1, 1, 1]}),
        ("complete", "T.csv", "ann,run,noon,0\n", {"observed": 1, "rank": 0}),
        ("refute", "f.cnf", "p cnf 3 1\n1 -2 3 0\n", {"bound": 1, "refuted": False}),
        ("refute", "f.cnf", "p cnf 3 1\nx1 -2 3 0\n", {"bound": 1, "refuted": False}),
        ("refute", "f.cnf", "p cnf 0 1\n0\n", {"bound": 0, "refuted": True}),
        ("refute", "f.cnf", "p cnf 0 0\n", "no clauses"),
    ],
)
def test_commands_handle_minimal_files(cli, tmp_path, command, name, text, expected):
    (tmp_path / name).write_text(text)
    options = FAST_OPTIONS | {"epsilon": 0, "problem": "maxcut"}
    args = [f"--{key}={value}" for key, value in options.items() if command == "solve"]
    outcome = cli(command, tmp_path / name, "--json", *args)
    output = json.loads(outcome.stdout, parse_constant=pytest.fail)
    if isinstance(expected, str):
        assert outcome.exit_code == 2 and expected in output["error"]
    else:
        assert {key: output.get(key) for key in expected} == expected, output


def test_tensor_functions_handle_minimal_inputs():
    with pytest.warns(UserWarning, match="determine"):
        assert np.isfinite(lsth.complete([[0, 1, 0]], [2.5]).to_dense()).all()
    assert lsth.refute([[1, -2, 3]]).bound == 1
    with pytest.raises(lsth.InputError, match="clauses must be at least 1"):
        lsth.refute([])


def test_matrix_functions_accept_every_matrix_type(client, tmp_path):
    Y = lsth.GOE().matrix(30, 1)
    np.save(tmp_path / "Y.npy", Y)
    options = FAST_OPTIONS | {"alpha": 0.1, "samples": 200, "client": client, "progress": False}
    prior = lsth.estimate(like=Y, **options)
    result = lsth.solve(Y, prior, epsilon=0.1)
    memory_mapped = np.load(tmp_path / "Y.npy", mmap_mode="r")
    for matrix in pd.DataFrame(Y), scipy.sparse.csr_array(Y), memory_mapped:
        assert lsth.estimate(like=matrix, **options).id == prior.id
        assert np.array_equal(lsth.solve(matrix, prior, epsilon=0.1).v, result.v)
        assert lsth.verify(matrix, result).ok
        assert np.array_equal(result.repaired(matrix), result.repaired(Y))
        assert np.array_equal(lsth.run_amp(matrix), lsth.run_amp(Y))
        assert np.array_equal(lsth.corrupt(matrix, rows=3).matrix, lsth.corrupt(Y, rows=3).matrix)
        assert lsth.build_program(matrix, prior, epsilon=0.1).master.variables()


@pytest.mark.parametrize(
    ("Y", "has_diagonal_error"), [(np.ones((60, 60)), False), (np.eye(60), True)]
)
def test_zero_variance_matrix_error_lists_only_actual_mismatches(Y, has_diagonal_error):
    prior = lsth.estimate(n=60, workers=1, **FAST_OPTIONS)
    with pytest.raises(lsth.InputError, match="its scale is off") as raised:
        lsth.solve(Y, prior, epsilon=0.05)
    assert ("diagonal's centre is off: 1, and not 0" in str(raised.value)) == has_diagonal_error
    assert "0, and not 0" not in str(raised.value)

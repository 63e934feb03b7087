"""The options, output and exit codes of the `lsth` commands."""

import json
import os
import subprocess
import sys
from dataclasses import fields
from inspect import signature
from pathlib import Path

import numpy as np
import pytest

import lsth_pipeline as lsth
from lsth_pipeline.options import PriorOptions, SolveOptions, StoredPriorOptions

N = 400
OBSERVED, ROWS = lsth.corrupt(lsth.GOE().matrix(N, 0), "constant", rows=20)


@pytest.fixture
def matrix_file(tmp_path):
    np.save(tmp_path / "y.npy", OBSERVED)
    return tmp_path / "y.npy"


def test_verify_accepts_saved_result_only_for_its_matrix(cli, prior, matrix_file, tmp_path):
    result_store = tmp_path / "result.zarr"
    args = "solve", matrix_file, "--epsilon", 0.05, "--prior", prior.store, "--out", result_store
    solved = cli(*args, "--json")
    output = json.loads(solved.stdout)
    assert (solved.exit_code, output["status"]) == (0, "repaired")
    assert output["corrupted"] == ROWS.tolist()
    np.testing.assert_array_equal(output["v"], lsth.open_result(result_store).v)
    assert cli("verify", matrix_file, result_store, "--prior", prior.store).exit_code == 0
    np.save(tmp_path / "other.npy", OBSERVED[::-1, ::-1])
    rejected = cli("verify", tmp_path / "other.npy", result_store, "--json")
    assert (rejected.exit_code, json.loads(rejected.stdout)["ok"]) == (1, False)
    repeated = cli(*args)
    assert repeated.exit_code == 2 and "exists" in repeated.stderr
    chunk = result_store / "v" / "c" / "0"
    chunk.write_bytes(chunk.read_bytes()[::-1])
    assert cli("verify", matrix_file, result_store).exit_code == 1


def test_solve_prints_rows_with_file_numbering(cli, prior, tmp_path):
    from scipy.io import mmwrite

    mmwrite(tmp_path / "y.mtx", OBSERVED, symmetry="symmetric")
    stdout = cli("solve", tmp_path / "y.mtx", "--epsilon", 0.05, "--prior", prior.store).stdout
    assert ", ".join(str(row + 1) for row in ROWS[:8]) in stdout


def test_solve_exits_4_and_suggests_epsilon_when_too_small(cli, prior, matrix_file):
    invocation = cli("solve", matrix_file, "--epsilon", 0.005, "--prior", prior.store)
    assert invocation.exit_code == 4
    assert "0.05" in invocation.stdout and "violated" in invocation.stdout


def test_estimate_takes_size_and_ensemble_from_file(cli, matrix_file, tmp_path):
    args = "--like", matrix_file, "--samples", 200, "--alpha", 0.1, "--json"
    invocation = cli("estimate", tmp_path / "p.zarr", *args)
    output = json.loads(invocation.stdout)
    assert (output["n"], output["ensemble"], output["samples"]) == (N, {"name": "goe"}, 200)


@pytest.mark.parametrize(
    ("args", "expected_message"),
    [
        (["--epsilon", "0.5"], "epsilon"),
        (["--epsilon", "0,05"], "epsilon"),
        (["--epsilon", "0.1", "--solver", "unknown"], "solver"),
        (["--epsilon", "0.1", "--prior", "missing.zarr"], "missing.zarr"),
        (["--epsilon", "0.1", "--prior", "missing.zarr", "--degree", "3"], "degree"),
    ],
)
def test_solve_exits_2_and_names_invalid_input(cli, matrix_file, args, expected_message):
    invocation = cli("solve", matrix_file, *args)
    assert invocation.exit_code == 2
    assert expected_message in invocation.stderr and not invocation.stdout


@pytest.mark.parametrize("group", [SolveOptions, StoredPriorOptions, PriorOptions])
def test_declared_options_are_arguments_of_solve(cli, group):
    help_text = cli("solve", "--help").stdout
    for option in fields(group):
        assert f"--{option.name.replace('_', '-')} " in help_text
        assert option.name in signature(lsth.solve).parameters


def test_help_imports_no_heavy_library():
    code = (
        "import sys, lsth_pipeline.cli as cli\n"
        "cli.app(['--help'], standalone_mode=False)\n"
        "heavy = {'prefect', 'dask', 'distributed', 'cvxpy', 'matplotlib', 'numpy', 'numba'}\n"
        "sys.exit(str(heavy & set(sys.modules)) if heavy & set(sys.modules) else 0)"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "") and "solve" in process.stdout


@pytest.mark.parametrize(
    ("args", "expected_message"),
    [
        ("solve y.npy", "--epsilon"),
        ("solve y.npy --epsilon 0.1 --priro p", "--prior"),
        ("estimate p --n many", "--n"),
        ("sovle", "solve"),
        ("solve y.npy --epsilon 0.1 --out /dev/null/result", "cannot write /dev/null/result"),
    ],
)
def test_usage_error_prints_one_line_and_one_json_object(cli, args, expected_message):
    invocation = cli(*args.split(), "--json")
    assert invocation.exit_code == 2 and expected_message in json.loads(invocation.stdout)["error"]
    assert invocation.stderr == f"error: {json.loads(invocation.stdout)['error']}\n"


def test_solve_reports_swapped_matrix_and_prior_arguments(cli, prior, matrix_file):
    assert "is a saved prior" in cli("solve", prior.store, "--epsilon", 0.05).stderr
    invocation = cli("solve", matrix_file, "--epsilon", 0.05, "--prior", matrix_file)
    assert "it is a file" in invocation.stderr


def run_inspect(prior, stdout, *args, **env):
    command = [sys.executable, "-m", "lsth_pipeline", "inspect", prior.store, *args]
    process = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, env=os.environ | env)
    return process.returncode, process.stderr.decode()


def test_closed_pipe_and_ascii_encoding_are_not_errors(prior):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    with os.fdopen(write_fd, "wb") as closed_pipe:
        assert run_inspect(prior, closed_pipe, PYTHONIOENCODING="ascii") == (0, "")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_full_disk_on_standard_output_is_an_error(prior):
    with Path("/dev/full").open("wb") as full_device:
        exit_code, stderr = run_inspect(prior, full_device, "--json")
    assert exit_code == 2
    assert stderr == "error: cannot write to standard output: No space left on device\n"

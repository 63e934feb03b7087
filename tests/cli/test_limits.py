"""Tests that input beyond each limit exits with 2 and its cause, under an address-space limit."""

import bz2
import gzip
import io
import json
import os
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import zarr

MEMORY_HEADROOM_BYTES = 1 << 30
# PyArrow's allocator and each thread's arena reserve unused address space, which RLIMIT_AS counts.
ALLOCATOR_SETTINGS = {"ARROW_DEFAULT_MEMORY_POOL": "system", "MALLOC_ARENA_MAX": "1"}
MEMORY_LIMITED_SCRIPT = f"""
import json, resource, sys
import psutil
from typer.testing import CliRunner
from lsth_pipeline.api import completion, refutation, solving
from lsth_pipeline.cli import app

max_bytes = psutil.Process().memory_info().vms + {MEMORY_HEADROOM_BYTES}
resource.setrlimit(resource.RLIMIT_AS, (max_bytes, max_bytes))
results = (CliRunner().invoke(app, line.split()) for line in sys.argv[1:])
print(json.dumps([(result.exit_code, result.stderr) for result in results]))
"""
SOLVE, MILLION_ROWS = "solve --epsilon 0.05", "1,000,000 rows, past the limit of 40,000"
EXPECTED_ERRORS = {
    "estimate p --n 10000001": "n is 10,000,001, past the limit",
    "estimate p --n 1000000 --ensemble rademacher": "past the limit of 12 GB",
    "estimate p --n 100 --degree 8": "degree is 8, past the limit",
    "estimate p --n 100 --steps 2001": "steps is 2,001, past the limit",
    "estimate p --n 100 --samples 100000001": "samples is 100,000,001, past the limit",
    "estimate p --n 100 --workers 1025": "workers is 1,025, past the limit",
    "demo --n 40001": "n is 40,001, past the limit",
    **{f"{SOLVE} Y.{suffix}": MILLION_ROWS for suffix in ("npy", "npz", "mat", "zarr", "mtx")},
    f"{SOLVE} Y.edges": "5,000,001 rows, past the limit of 5,000,000",
    f"{SOLVE} sparse.npz": "5,000,001 rows, past the limit of 5,000,000",
    f"{SOLVE} stored.npz": "stored entries is 1,000,000,000,000, past the limit",
    f"{SOLVE} truncated.npy": "truncated: it ends before its 30,000×30,000 entries",
    f"{SOLVE} large.csv": "past the limit of 4,000,000,000 bytes",
    f"{SOLVE} zeros.csv.gz": "decompresses to over 100 times its size",
    f"{SOLVE} blank.csv.bz2": "past the limit of 50,000,000 lines",
    f"{SOLVE} wide.csv.gz": "line past the limit",
    **{f"complete T.{suffix}": "cells is 1,000,000,000,000, past" for suffix in ("npy", "zarr")},
    "complete index.tns": "up to 1,000,000",
    "complete header.tns": "a dimension is 1,000,001, past the limit",
    "complete T.tns --shape 2,2,1000001": "a dimension is 1,000,001, past the limit",
    "complete T.tns --max-rank 257": "max_rank is 257, past the limit",
    "complete order.tns": "order is 9, past the limit",
    "refute clauses.cnf": "clauses is 5,000,001, past the limit",
    "refute variable.cnf": "variable 100000001 is past the limit",
    "refute wide.cnf": "clauses of three is 3,003, past the limit",
    "refute zeros.csv.gz": "decompresses to over 100 times its size",
}


def build_npy_header(*shape):
    stream, header = io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
    return stream.getvalue()


def write_inputs(directory):
    n = 10**6
    scipy.io.savemat(mat_stream := io.BytesIO(), {"Y": np.eye(3)})
    for name, content in {
        "Y.npy": build_npy_header(n, n),
        "truncated.npy": build_npy_header(30_000, 30_000),
        "T.npy": build_npy_header(10**4, 10**4, 10**4),
        "Y.mat": mat_stream.getvalue().replace(struct.pack("<2i", 3, 3), struct.pack("<2i", n, n)),
        "Y.mtx": b"%%MatrixMarket matrix array real general\n1000000 1000000\n1\n",
        "Y.edges": b"5000001 1\n1 2 1\n",
        "zeros.csv.gz": gzip.compress(b"0," * 2**22) * 2_000,  # 17 GB
        "wide.csv.gz": gzip.compress(b"0," * 2**22) * 2,
        "blank.csv.bz2": bz2.compress(b"\n" * 2**23) * 20,
        "T.tns": b"1 1 1 1\n2 2 2 1\n",
        "index.tns": b"1 1 1000001 1\n",
        "header.tns": b"3 1\n2 2 1000001\n1 1 1 1\n",
        "order.tns": b"1 " * 10,
        "clauses.cnf": b"p cnf 3 5000001\n1 2 3 0\n",
        "wide.cnf": b"".join(b"%d %d %d 0\n" % (k, k + 1, k + 2) for k in range(1, 3002)),
        "variable.cnf": b"1 2 100000001 0\n",
    }.items():
        (directory / name).write_bytes(content)
    with (directory / "large.csv").open("wb") as sparse_file:
        sparse_file.truncate(4_000_000_001)  # A sparse file, which occupies no disk space.
    scipy.sparse.save_npz(directory / "sparse.npz", scipy.sparse.coo_array((5_000_001,) * 2))
    np.savez(directory / "stored.npz", format="coo", shape=[2, 2])
    for name, member in ("Y.npz", "Y.npy"), ("stored.npz", "data.npy"):
        with zipfile.ZipFile(directory / name, "a") as archive:
            archive.writestr(member, build_npy_header(n, n))
    zarr.create_array(directory / "Y.zarr", shape=(n, n), dtype="f8")
    zarr.create_array(directory / "T.zarr", shape=(10**4,) * 3, dtype="f8")


@pytest.fixture(scope="module")
def cli_results(tmp_path_factory):
    write_inputs(directory := tmp_path_factory.mktemp("limits"))
    stdout = subprocess.check_output(
        [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, *EXPECTED_ERRORS],
        cwd=directory,
        env=os.environ | ALLOCATOR_SETTINGS,
    )
    return dict(zip(EXPECTED_ERRORS, json.loads(stdout), strict=True))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
@pytest.mark.parametrize("command", EXPECTED_ERRORS)
def test_cli_rejects_oversized_input_within_memory_limit(cli_results, command):
    exit_code, message = cli_results[command]
    assert exit_code == 2
    assert EXPECTED_ERRORS[command] in message

"""Shared fixtures. They isolate tests from the user's cache, Prefect profile and network."""

import gc
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

# Set before NumPy is imported, because parallel test workers use one core each.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import settings

import lsth_pipeline as lsth

# A shell ignores SIGINT in a background job, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

_HOME = tempfile.TemporaryDirectory(prefix="lsth-tests-", ignore_cleanup_errors=True)
for _name in [name for name in os.environ if name.startswith(("PREFECT_", "AWS_"))]:
    del os.environ[_name]
os.environ["XDG_CACHE_HOME"] = f"{_HOME.name}/cache"
os.environ["XDG_RUNTIME_DIR"] = _HOME.name
os.environ["PREFECT_HOME"] = f"{_HOME.name}/prefect"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["DO_NOT_TRACK"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

# These have the longest files, and run first so that no worker is left with one at the end.
SLOW_PATHS = "test_docs.py", "tensor", "solver", "fitting", "program", "amp", "flows", "cluster"
# As in the `lsth` command: at the default threshold, collections take a tenth of the time.
gc.set_threshold(50_000)


def pytest_collection_modifyitems(items):
    ranks = {name: rank for rank, name in enumerate(SLOW_PATHS)}
    root = Path(__file__).parent
    items.sort(key=lambda item: ranks.get(item.path.relative_to(root).parts[0], len(ranks)))


@pytest.fixture(scope="session")
def public_data():
    """Return the directory of the public data sets, or skip the test if it does not exist."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip(f"the public data directory {directory} does not exist")
    return directory


@pytest.fixture(scope="session")
def client():
    """Start a Dask cluster on loopback, with one in-process worker."""
    from lsth_pipeline.cluster.local import start_local_cluster

    with start_local_cluster(0) as dask_client:
        yield dask_client


@pytest.fixture(scope="session")
def prior(client, tmp_path_factory):
    """Estimate the default prior at n = 400. Tests must not modify its store."""
    store = tmp_path_factory.mktemp("priors") / "goe400.zarr"
    return lsth.estimate(n=400, store=store, client=client, progress=False)


@pytest.fixture
def cli(monkeypatch):
    """Return a function that runs `lsth` in this process and returns Typer's test result."""
    from typer.testing import CliRunner

    from lsth_pipeline.cli import app

    # The command attaches a log handler to a stream that is closed when the command exits.
    logger = logging.getLogger("lsth_pipeline")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)
    return lambda *args: CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)


@pytest.fixture
def lsth_process(tmp_path):
    """Return a function that runs `lsth --json` as a subprocess in `tmp_path` and parses stdout.

    Its keyword arguments are additional environment variables.
    """

    def run_command(*args, **environment):
        command = [Path(sys.executable).with_name("lsth"), *map(str, args), "--json"]
        process = subprocess.run(
            command, cwd=tmp_path, env=os.environ | environment, capture_output=True, timeout=600
        )
        assert process.stdout and b"Traceback" not in process.stderr, process.stderr.decode()
        return json.loads(process.stdout)

    return run_command

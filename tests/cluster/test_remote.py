"""A scheduler and workers that were started independently of the driver."""

import shutil
from contextlib import closing
from importlib import import_module
from pathlib import Path

import pytest
from distributed import Client, Security

import lsth_pipeline as lsth
from cluster.harness import ProcessManager, find_free_port, wait_until
from lsth_pipeline.cluster import remote
from lsth_pipeline.cluster.futures import MIN_IN_FLIGHT, map_unordered
from lsth_pipeline.cluster.versions import run_checked_task
from lsth_pipeline.errors import ClusterError, InputError

BLOCK_PACKAGE_IMPORT = "import sys; sys.modules['lsth_pipeline'] = None"


def create_startup_environment(directory, source):
    """Return environment variables that make Python run `source` at start-up."""
    (directory / "site").mkdir()
    (directory / "site/sitecustomize.py").write_text(source)
    return {"PYTHONPATH": str(directory / "site")}


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """Yield the address of a cluster whose scheduler cannot import the package."""
    directory = tmp_path_factory.mktemp("remote")
    with closing(ProcessManager(directory)) as processes:
        address = processes.start_scheduler(
            env=create_startup_environment(directory, BLOCK_PACKAGE_IMPORT)
        )[1]
        processes.start_worker(address)
        yield address


@pytest.fixture
def remote_client(address):
    """Yield a client of that cluster, and afterwards retire the workers that the test added."""
    with Client(address, set_as_default=False) as client:
        initial_workers = set(client.nthreads())
        yield client
        client.retire_workers(list(set(client.nthreads()) - initial_workers))
        wait_until(lambda: set(client.nthreads()) == initial_workers)


def test_address_and_client_produce_same_prior(
    address, remote_client, estimate_prior, expected_prior
):
    assert estimate_prior(client=address).id == expected_prior.id
    assert estimate_prior(client=remote_client).id == expected_prior.id
    assert remote_client.submit(abs, -1).result() == 1


def test_workers_need_no_access_to_the_store(address, estimate_prior, expected_prior, tmp_path):
    in_memory_store = f"memory://{tmp_path.name}"
    estimate_prior(in_memory_store, client=address)
    assert lsth.open_prior(in_memory_store).id == expected_prior.id


def test_worker_without_package_is_rejected(processes, address, remote_client, tmp_path, cli):
    processes.start_worker(address, env=create_startup_environment(tmp_path, BLOCK_PACKAGE_IMPORT))
    result = cli("estimate", tmp_path / "prior.zarr", "--n", 30, "--scheduler", address)
    assert result.exit_code == 2
    assert "but the worker at tcp://127.0.0.1" in result.stderr
    assert "has no compatible lsth-pipeline" in result.stderr


def test_late_worker_with_different_source_is_rejected(processes, address, remote_client, tmp_path):
    package_copy = shutil.copytree(Path(lsth.__file__).parent, tmp_path / "other/lsth_pipeline")
    (package_copy / "limits.py").write_text("# Another release.")
    outputs = map_unordered(remote_client, abs, range(100 * MIN_IN_FLIGHT))
    next(outputs)
    processes.start_worker(address, env={"PYTHONPATH": str(package_copy.parent)})
    with pytest.raises(ClusterError, match=r"but the worker at \S+ has lsth-pipeline \S+ \(source"):
        list(outputs)


def test_worker_on_different_python_version_is_rejected(
    processes, address, remote_client, tmp_path
):
    source = "import platform; platform.python_version_tuple = lambda: ('3', '99', '0')"
    processes.start_worker(address, env=create_startup_environment(tmp_path, source))
    with pytest.raises(ClusterError, match=r"but the worker at \S+ has .* on Python 3\.99"):
        list(map_unordered(remote_client, lambda item: item, [1]))


def test_task_checks_version_before_unpickling():
    with pytest.raises(ImportError, match="the driver has another version"):
        run_checked_task("another version", b"invalid pickle", b"invalid pickle")


def test_user_module_is_sent_by_value_and_missing_library_is_reported(
    remote_client, tmp_path, monkeypatch
):
    (tmp_path / "my_problem.py").write_text("def double(item): return 2 * item")
    monkeypatch.syspath_prepend(tmp_path)
    assert list(map_unordered(remote_client, import_module("my_problem").double, [1])) == [(1, 2)]
    with pytest.raises(ClusterError, match="cannot load the task: No module named 'absent'"):
        list(map_unordered(remote_client, import_module, ["absent"]))


def test_tls_scheduler_requires_matching_certificate(
    processes, tmp_path, estimate_prior, expected_prior, monkeypatch
):
    for name, security in {"own": Security.temporary(), "other": Security.temporary()}.items():
        (tmp_path / f"{name}.pem").write_text(security.tls_ca_file)
        (tmp_path / f"{name}.key").write_text(security.tls_client_key)
    tls_args = "--tls-ca-file", "own.pem", "--tls-cert", "own.pem", "--tls-key", "own.key"
    address = processes.start_scheduler(*tls_args)[1]
    processes.start_worker(address, *tls_args)
    cluster_file = tmp_path / "cluster.toml"
    table = f'[scheduler]\naddress = "{address}"\nca_file = "own.pem"\n'
    cluster_file.write_text(table + 'cert = "own.pem"\nkey = "own.key"')
    assert estimate_prior(client=cluster_file).id == expected_prior.id

    with pytest.raises(ClusterError, match="requires certificates"):
        estimate_prior(client=address)
    monkeypatch.setattr(remote, "CONNECT_SECONDS", 1)
    cluster_file.write_text(table + 'cert = "other.pem"\nkey = "other.key"')
    with pytest.raises(ClusterError, match="cannot reach"):
        estimate_prior(client=cluster_file)


def test_unreachable_scheduler_is_reported(estimate_prior, monkeypatch):
    monkeypatch.setattr(remote, "CONNECT_SECONDS", 0.3)
    with pytest.raises(ClusterError, match=r"cannot reach the Dask scheduler at tcp://127\.0"):
        estimate_prior(client=f"tcp://127.0.0.1:{find_free_port()}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "neither an address"),
        ("cores: 8", "cannot read .*line 1"),
        ("[pbs]", "must contain one table"),
        ("[scheduler]\nadress = 'x'", "must contain one table"),
        ("[scheduler]\naddress = 'tls://127.0.0.1:1'\nca = 'x'", "ca is not one of"),
        ("[scheduler]\naddress = 'tls://127.0.0.1:1'\nkey = 'x'", "as key does not exist"),
        ("[scheduler]\naddress = 'tcp://127.0.0.1:1'\nkey = 'x'", "must start with tls://"),
        ("[slurm]\ncores = 2", "requires memory and interface"),
        ("[slurm]\njobs = 0", "jobs must be at least 1"),
        ("[slurm]\ncores = 1\nmemory = '1GB'\ninterface = 'lo'\nquue = 'x'", "quue"),
    ],
)
def test_invalid_cluster_file_is_rejected(estimate_prior, tmp_path, text, message):
    if text:
        (tmp_path / "cluster.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        estimate_prior(client=tmp_path / "cluster.toml")

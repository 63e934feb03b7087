"""dask-jobqueue and its real workers, with mocks of sbatch, scancel and squeue."""

import os
import re
import shlex
import signal
import ssl

import psutil
import pytest

from cluster.harness import get_listening_hosts, has_exited, wait_until
from lsth_pipeline.cluster import slurm
from lsth_pipeline.cluster.connection import ClusterConfig
from lsth_pipeline.cluster.futures import map_unordered
from lsth_pipeline.cluster.tls import ErrorClearingSocket
from lsth_pipeline.errors import ClusterError

SCANCEL_SCRIPT = 'echo "$@" >cancelled; [ -f job.id ] && kill -9 -- "-$(cat job.id)"'
SBATCH_SCRIPT = """
cp "$1" job.sh
setsid bash job.sh >job.log 2>&1 </dev/null &
echo $! >job.id
echo "Cluster 2, login node 4"
echo "Submitted batch job $!"
"""


@pytest.fixture
def mock_slurm(tmp_path, monkeypatch):
    """Return a function that installs the mock commands and returns a cluster file."""

    def install_commands(sbatch):
        scripts = {"sbatch": sbatch, "scancel": SCANCEL_SCRIPT, "squeue": 'echo "$@" >squeue.args'}
        for name, script in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/bash\ncd '{tmp_path}'\n{script}")
            (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        cluster_file = tmp_path / "slurm.toml"
        cluster_file.write_text(
            '[slurm]\ncores = 1\nmemory = "2GB"\ninterface = "lo"\nqueue = "short"'
        )
        return cluster_file

    return install_commands


def test_jobs_run_tasks_and_are_cancelled_on_exit(mock_slurm, tmp_path, monkeypatch):
    monkeypatch.setattr(slurm, "QUEUE_POLL_SECONDS", 1000)
    cache_directory = tmp_path / "my $(touch injected) 100%"
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_directory))
    with ClusterConfig(client=mock_slurm(SBATCH_SCRIPT)).connect() as client:
        assert list(map_unordered(client, abs, [-1])) == [(-1, 1)]
        assert client.scheduler.address.startswith("tls://")
        for nanny in (False, True):
            socket_classes = client.run(lambda: ssl.SSLContext.sslsocket_class, nanny=nanny)
            assert list(socket_classes.values()) == [ErrorClearingSocket]
        job = psutil.Process(int((tmp_path / "job.id").read_text()))
        job_processes = [job, *job.children(recursive=True)]
        assert get_listening_hosts(psutil.Process(), *job_processes) == {"127.0.0.1"}
    assert "dask_jobqueue" not in getattr(signal.getsignal(signal.SIGINT), "__module__", "")
    assert "#SBATCH -p short" in (tmp_path / "job.sh").read_text()
    assert (tmp_path / "cancelled").read_text() == (tmp_path / "job.id").read_text()
    assert not (tmp_path / "injected").exists()
    (log_line,) = re.findall("#SBATCH -o .*", (tmp_path / "job.sh").read_text())
    _, _, log_pattern = shlex.split(log_line)
    assert log_pattern.startswith(f"{cache_directory}%/lsth-pipeline/slurm/")
    wait_until(lambda: all(map(has_exited, job_processes)))


def test_sbatch_error_is_reported(mock_slurm, estimate_prior):
    with pytest.raises(ClusterError, match="invalid partition"):
        estimate_prior(client=mock_slurm("echo invalid partition >&2; exit 1"))


def test_estimate_fails_when_jobs_end_without_a_worker(
    mock_slurm, estimate_prior, monkeypatch, tmp_path
):
    monkeypatch.setattr(slurm, "QUEUE_POLL_SECONDS", 0.2)
    with pytest.raises(ClusterError, match="the Slurm jobs ended early"):
        estimate_prior(client=mock_slurm("echo 1"))
    assert "--all" in (tmp_path / "squeue.args").read_text().split()


@pytest.mark.parametrize(
    ("output", "expected_id"),
    [
        ("*** Orchard2, login node 4 ***\n7\nSubmitted batch job 640217\n", "640217"),
        ("Submitted batch job 640217 on cluster c2\nhours left:\t12\n", "640217"),
        ("Submitted batch job 640217\nhours left:\n12\n", "640217"),
        ("node 4\n640217;cluster2\n", "640217"),
        ("node 4\n", None),
    ],
)
def test_job_id_ignores_banner(output, expected_id):
    match = re.search(slurm.JOB_ID_PATTERN, output)
    assert (match and match["job_id"]) == expected_id

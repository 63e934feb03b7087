"""A soak test of the service, with a Prefect server, a Dask cluster and S3 (moto) on loopback.

    uv run python benchmarks/soak.py [--files N] [--kills N] [--results-in-bucket]

Files arrive in a bucket, a tenth of them invalid or duplicated, while a Dask worker and the whole
service are each killed at random. Every distinct valid file must end with one
result, which verifies unless it is `uncertified`. `lsth status` must list every file, and memory
must stay flat.
"""

import argparse
import io
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import yaml
from moto.server import ThreadedMotoServer

import lsth_pipeline as lsth
from lsth_pipeline.files.location import Location
from lsth_pipeline.program.definition import compute_matrix_id

N = 60
BUCKET = "s3://soak"
POLL_SECONDS = 1
STALL_TIMEOUT_SECONDS = 240  # Shorter than a concurrency lease, so that a leaked one is a failure.
MAX_MEMORY_GROWTH = (
    1.25  # The ratio of a role's peak in the last quarter to that in the first half.
)
ROLE_BY_MODULE = {
    "distributed.cli.dask_scheduler": "Dask scheduler",
    "distributed.cli.dask_worker": "Dask worker",
    "lsth_flows.runtime.server": "Prefect server",
    "prefect": "Prefect worker",
    "prefect.engine": "Flow run",
    "prefect.flow_engine": "Flow run",
}


class Daemon:
    """A Python module that runs as a subprocess, with its output in `directory`/log."""

    def __init__(self, directory, *args):
        self.directory, self.command = directory, [sys.executable, "-m", *map(str, args)]
        self.start()

    def start(self):
        with (self.directory / "log").open("a") as log:
            self.process = psutil.Popen(
                self.command, cwd=self.directory, stdout=log, stderr=log, start_new_session=True
            )

    def list_processes(self):
        assert self.process.poll() is None, (self.directory / "log").read_text()[-5000:]
        return [self.process, *self.process.children(recursive=True)]

    def kill(self):
        """Send SIGKILL to the process and to all its descendants."""
        with suppress(psutil.NoSuchProcess):
            for process in [self.process, *self.process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()


@contextmanager
def start_s3():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "soak",
        "AWS_SECRET_ACCESS_KEY": "soak",
        "AWS_EC2_METADATA_DISABLED": "true",
        "PREFECT_WORKER_QUERY_SECONDS": "2",
    }
    with patch.dict(os.environ, variables), ExitStack() as stack:
        stack.callback(server.stop)
        fs = Location(BUCKET).fs
        stack.callback(fs.clear_instance_cache)
        fs.mkdir(BUCKET)
        yield


def generate_files(file_count):
    """Return each file's content by name, and the names of the invalid files."""
    contents, invalid_names = {}, set()
    for index in range(file_count):
        name = f"user{index % 3}/{index:03d}.npy"
        matrix, buffer = lsth.GOE().matrix(N, index), io.BytesIO()
        if index % 2:
            matrix[:3, :3] = 2.0
        np.save(buffer, matrix)
        if index % 20 == 4:
            contents[name] = buffer.getvalue()[: 1000 + index]
            invalid_names.add(name)
        else:
            contents[name] = [*contents.values()][-4] if index % 20 == 9 else buffer.getvalue()
    return contents, invalid_names


def write_prefect_file(directory, results, prior):
    document = yaml.safe_load((files("lsth_flows.service") / "prefect.yaml").read_text())
    _, inbox = document["deployments"]
    inbox["schedules"] = [{"interval": 10}]
    inbox["parameters"] = {
        "inbox": f"{BUCKET}/inbox",
        "results": results.url,
        "settle_seconds": 0,
        "settings": {"epsilon": 0.1, "prior": prior},
    }
    (directory / "prefect.yaml").write_text(yaml.safe_dump(document | {"deployments": [inbox]}))


def measure_memory(daemons):
    """Yield the role and the resident megabytes of each process of `daemons`."""
    for daemon in daemons:
        for process in daemon.list_processes():
            with suppress(psutil.Error, ValueError):
                args = process.cmdline()
                if role := ROLE_BY_MODULE.get(args[args.index("-m") + 1]):
                    yield role, process.memory_info().rss / 1e6


def count_records(results):
    names = results.list_children()
    return sum(name.endswith(".json") and not name.startswith(".") for name in names)


def feed_and_kill(contents, results, scheduler, workers, service, kill_count):
    """Upload `contents` while processes are killed; return each role's peak memory by quarter."""
    rng = np.random.default_rng(0)
    expected_count, arrivals = len(set(contents.values())), list(contents.items())
    # A kill is due when this many records exist. The last quarter is left to show any leak.
    kills = [
        (rng.integers(1, expected_count * 3 // 4), victim)
        for _ in range(kill_count)
        for victim in (workers[rng.integers(len(workers))], service)
    ]
    kills.sort(key=lambda kill: kill[0])
    peaks = defaultdict(lambda: [0.0] * 4)
    record_count, upload_count, progress_time = 0, 0, time.monotonic()
    while record_count < expected_count or upload_count < len(arrivals):
        # Uploads stay ahead of the records, so that a kill interrupts work.
        for name, content in arrivals[upload_count : record_count + max(20, len(arrivals) // 4)]:
            (Location(BUCKET) / "inbox" / name).write(content)
            upload_count += 1
        while kills and kills[0][0] <= record_count:
            _, victim = kills.pop(0)
            victim.kill()
            victim.start()
        time.sleep(POLL_SECONDS)
        quarter = 4 * record_count // (expected_count + 1)
        for role, megabytes in measure_memory([scheduler, *workers, service]):
            peaks[role][quarter] = max(peaks[role][quarter], megabytes)
        if (new_count := count_records(results)) > record_count:
            record_count, progress_time = new_count, time.monotonic()
            print(f"{record_count} of {expected_count} records", file=sys.stderr)
        assert time.monotonic() < progress_time + STALL_TIMEOUT_SECONDS, "the service stalled"
    return peaks


def run_lsth(*args):
    command = [sys.executable, "-m", "lsth_pipeline", *map(str, args), "--json"]
    return json.loads(subprocess.check_output(command))


def check_results(directory, results, contents, invalid_names, prior):
    """Assert that each file is accounted for, and return the counts to report."""
    pruned_items = run_lsth("prune", directory, "--delete", "--min-age", 0)["items"]
    rows = {row["file"]: row for row in run_lsth("status", directory)["files"]}
    assert rows.keys() == contents.keys()
    assert {name for name, row in rows.items() if row["status"] == "error"} == invalid_names
    results_by_content = defaultdict(set)
    for name in contents.keys() - invalid_names:
        results_by_content[contents[name]].add(rows[name]["result"])
    verified_count = 0
    for content, (result,) in results_by_content.items():
        matrix, stored = np.load(io.BytesIO(content)), lsth.open_result(result)
        assert stored.matrix_id == compute_matrix_id(matrix), result
        # A clean matrix violates the bounds with probability alpha, and then has no certificate.
        if stored.status != "uncertified":
            assert lsth.verify(matrix, stored, prior).ok, result
            verified_count += 1
    names = results.list_children()
    assert sum(name.endswith(".zarr") for name in names) == len(results_by_content)
    status_counts = Counter(row["status"] for row in rows.values())
    assert verified_count + status_counts["uncertified"] == len(results_by_content)
    assert status_counts["duplicate"] == len(contents) - len(set(contents.values()))
    return {
        **{f"Files that are `{status}`": count for status, count in sorted(status_counts.items())},
        "Distinct valid files, each with one result": len(results_by_content),
        "Results that verify": verified_count,
        "Interrupted writes that `lsth prune` deleted": len(pruned_items),
    }


def run_soak(directory, file_count, kill_count, results_in_bucket):
    """Run the test in `directory`; return its counts, and each role's peak memory by quarter."""
    contents, invalid_names = generate_files(file_count)
    options = {"degree": 2, "steps": 3, "samples": 400, "alpha": 0.05, "progress": False}
    prior = lsth.estimate(n=N, store=directory / "prior.zarr", **options)
    results = Location(BUCKET if results_in_bucket else directory) / "results"
    write_prefect_file(directory, results, prior.store)
    with start_s3():
        with ExitStack() as stack:

            def start_daemon(*args):
                stack.callback((daemon := Daemon(directory, *args)).kill)
                return daemon

            scheduler_file = directory / "scheduler.json"
            dask_args = (
                *("--host", "127.0.0.1", "--scheduler-file", scheduler_file),
                *("--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
            )
            scheduler = start_daemon("distributed.cli.dask_scheduler", "--port", 0, *dask_args)
            worker_args = "--no-nanny", "--nthreads", 1, "--local-directory", directory, *dask_args
            workers = [start_daemon("distributed.cli.dask_worker", *worker_args) for _ in range(2)]
            while not (scheduler_file.exists() and scheduler_file.read_text().endswith("}")):
                scheduler.list_processes()
                time.sleep(0.1)
            address = json.loads(scheduler_file.read_text())["address"]
            service_args = directory, "--port", 0, "--scheduler", address
            service = start_daemon("lsth_pipeline", "serve", *service_args)
            peaks = feed_and_kill(contents, results, scheduler, workers, service, kill_count)
        return check_results(directory, results, contents, invalid_names, prior), peaks


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=300)
    parser.add_argument("--kills", type=int, default=2, help="of a worker, and of the service")
    parser.add_argument("--results-in-bucket", action="store_true", help="several times slower")
    args = parser.parse_args()
    file_count, kill_count = args.files, args.kills
    with tempfile.TemporaryDirectory() as directory:
        counts, peaks = run_soak(Path(directory), file_count, kill_count, args.results_in_bucket)
    print(f"| {file_count} files, {kill_count} kills each of a worker and of the service | |")
    print("|---|---|", *(f"| {name} | {count} |" for name, count in counts.items()), sep="\n")
    print("\n| Process | Peak memory in each quarter of the files, MB |\n|---|---|")
    for role, megabytes in sorted(peaks.items()):
        print(f"| {role} | {', '.join(f'{value:.0f}' for value in megabytes)} |")
    for role, megabytes in peaks.items():
        assert megabytes[3] <= MAX_MEMORY_GROWTH * max(megabytes[:2]), f"{role}'s memory grew"


if __name__ == "__main__":
    main()

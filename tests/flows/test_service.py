"""`lsth serve`: a real server, pool and worker, running deploy/prefect.yaml."""

import json
import os
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import httpx
import pytest
import yaml
from prefect.states import Pending, Running

import lsth_pipeline as lsth
from lsth_flows.service.deployments import create_deployments, read_all_pages
from lsth_flows.service.prefect_file import read_layout
from lsth_pipeline.files.location import Location

DEFAULT_PREFECT_FILE = Path(__file__).parents[2] / "deploy" / "prefect.yaml"


def write_prefect_file(directory, modify):
    """Write the default prefect.yaml to `directory`, after `modify` edits its deployments."""
    document = yaml.safe_load(DEFAULT_PREFECT_FILE.read_text())
    modify(*document["deployments"])
    (directory / "prefect.yaml").write_text(yaml.safe_dump(document))
    return directory / "prefect.yaml"


def set_run_ages(directory, days_by_run_id):
    """Move the end of each flow run into the past, in the database of a stopped service."""
    with closing(sqlite3.connect(directory / ".prefect" / "prefect.db")) as database, database:
        database.executemany(
            "update flow_run set end_time = datetime('now', ?) where id = ?",
            [(f"-{days} days", run_id) for run_id, days in days_by_run_id.items()],
        )


def connect_to_api(service, wait_until):
    """Wait until the service has started, and return a function that posts to its API."""
    line = service.stdout.readline()
    assert line, service.log_path.read_text()
    summary = json.loads(line)
    assert summary["deployments"] == ["catalogue", "inbox"]
    login = tuple(Path(summary["login_file"]).read_text().split(":"))
    options = {"auth": login, "timeout": 120, "trust_env": False}

    def try_post(path, body):
        response = httpx.post(f"{summary['api_url']}/{path}", json=body, **options)
        return response.status_code != 503 and response.raise_for_status()  # 503: SQLite is busy

    return lambda path, **body: wait_until(lambda: try_post(path, body))


def test_service_runs_schedules_recovers_from_kill_and_stops(
    start_command, matrices, tmp_path, wait_until
):
    def shorten_runs(catalogue, inbox):
        sampling_options = {"samples": 200, "alpha": 0.1}
        catalogue["parameters"]["priors"] = [{"n": 400, **sampling_options}]
        inbox["schedules"] = [{"interval": 10}]
        inbox["parameters"] |= {"settle_seconds": 0}
        inbox["parameters"]["settings"] |= sampling_options

    directory = tmp_path / "lab"
    shutil.copytree(matrices[0], directory / "inbox")
    write_prefect_file(directory, shorten_runs)
    service = start_command("serve", "lab", "--port", 0, "--json", PREFECT_WORKER_QUERY_SECONDS="2")
    post = connect_to_api(service, wait_until)

    def list_runs(*states):
        return post("flow_runs/filter", flow_runs={"state": {"type": {"any_": states}}}).json()

    def read_tables():
        artifacts = post("artifacts/filter", sort="CREATED_DESC").json()
        return {artifact["key"]: artifact for artifact in artifacts}

    wait_until(lambda: len(read_tables()) == 2)
    table = (tables := read_tables())["lsth-inbox"]
    (run,) = post("flow_runs/filter", flow_runs={"id": {"any_": [table["flow_run_id"]]}}).json()
    assert run["auto_scheduled"] and run["work_pool_name"] == "lsth"
    rows = {row["file"]: row for row in json.loads(table["data"])}
    assert {name: row["status"] for name, row in rows.items()} == {
        "blocked.npy": "repaired",
        "clean.npy": "consistent",
        "nonsymmetric.csv": "error",
    }
    (store,) = directory.glob("priors/*.zarr")  # Both deployments use this store.
    assert lsth.verify(directory / "inbox" / "blocked.npy", rows["blocked.npy"]["saved"], store).ok

    wait_until(lambda: "1 of 3 files failed" in service.log_path.read_text())
    (failed_run,) = list_runs("FAILED")
    assert "Traceback" not in service.log_path.read_text()
    assert "NoneType" not in service.log_path.read_text()

    second_service = start_command("serve", "lab", "--port", 0)
    assert (
        second_service.wait() == 2 and "another `lsth serve`" in second_service.log_path.read_text()
    )

    # Kill every process while a run holds its deployment's only concurrency slot.
    interrupted_run_id = wait_until(lambda: list_runs("PENDING"))[0]["id"]
    service.record_descendants()
    service.kill_process_tree()
    wait_until(lambda: not service.list_running_descendants())

    catalogue_run_id = tables["lsth-catalogue"]["flow_run_id"]
    set_run_ages(directory, {failed_run["id"]: 31, catalogue_run_id: 29})
    shutil.rmtree(directory / "results")
    service = start_command("serve", "lab", "--port", 0, "--json", PREFECT_WORKER_QUERY_SECONDS="2")
    post = connect_to_api(service, wait_until)
    assert interrupted_run_id not in [run["id"] for run in list_runs("PENDING", "RUNNING")]
    # A run is deleted after 30 days, with its table.
    wait_until(lambda: table["id"] not in [item["id"] for item in post("artifacts/filter").json()])
    finished_ids = [run["id"] for run in list_runs("FAILED", "COMPLETED")]
    assert failed_run["id"] not in finished_ids and catalogue_run_id in finished_ids
    wait_until(
        lambda: list(directory.glob("results/*.json")) and "engine" in service.record_descendants()
    )
    service.kill()
    wait_until(lambda: not service.list_running_descendants())


def test_services_on_users_server_keep_their_own_deployments(
    api, start_command, tmp_path, wait_until
):
    def remove_schedules(*deployments):
        for deployment in deployments:
            del deployment["schedules"]

    def list_pools():
        return {item.name: item.work_pool_name for item in api.read_deployments()}

    first, second = tmp_path / "first", tmp_path / "second"
    for directory in first, second:
        directory.mkdir()
        write_prefect_file(directory, remove_schedules)
    service = start_command("serve", first, "--json")
    assert json.loads(service.stdout.readline())["login_file"] is None
    assert (first / "inbox").is_dir()
    wait_until(lambda: api.read_workers_for_work_pool("lsth"))
    descendants = service.record_descendants()
    assert "worker start" in descendants and "lsth_flows.runtime.server" not in descendants
    service.send_signal(signal.SIGINT)
    assert service.wait() == 0 and not service.list_running_descendants()

    (second / ".prefect").mkdir()
    first_pools = {"catalogue": "lsth", "inbox": "lsth"}
    create_deployments(second / "prefect.yaml", "b", os.environ)
    assert list_pools() == first_pools | {"catalogue-b": "lsth-b", "inbox-b": "lsth-b"}
    # The run of a killed service holds a slot, which Prefect would release only after 5 minutes.
    catalogue = api.read_deployment_by_name("lsth-catalogue/catalogue-b")
    killed_run = api.create_flow_run_from_deployment(catalogue.id)
    api.set_flow_run_state(killed_run.id, Pending())
    api.set_flow_run_state(killed_run.id, Running())
    assert api.read_deployment(catalogue.id).global_concurrency_limit.active_slots == 1
    write_prefect_file(second, lambda _, inbox: inbox.update(name="renamed", schedules=[]))
    create_deployments(second / "prefect.yaml", "b", os.environ)
    assert list_pools() == first_pools | {"catalogue-b": "lsth-b", "renamed-b": "lsth-b"}
    assert api.read_deployment(catalogue.id).global_concurrency_limit.active_slots == 0


def test_read_all_pages_reads_past_first_page():
    items = list(range(450))
    assert read_all_pages(lambda offset: items[offset : offset + 200]) == items


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"inbox": "sftp://me:hunter2@host/in"}, "the server would store"),
        ({"results": "results"}, "relative path"),
        ({"results": "${NOT_SET_ANYWHERE}"}, "NOT_SET_ANYWHERE"),
        ({"settings": {"epsilon": 0.7}}, "epsilon"),
        ({"settings": {"epsilon": 0.1, "slover": "conic"}}, "slover"),
        ({"setle_seconds": 3}, "setle_seconds"),
    ],
)
def test_invalid_deployment_is_rejected_at_startup(tmp_path, overrides, message):
    write_prefect_file(tmp_path, lambda _, inbox: inbox["parameters"].update(overrides))
    with pytest.raises(lsth.InputError, match=message) as error:
        read_layout(Location(tmp_path))
    assert "hunter2" not in str(error.value)

"""Creates a service's deployments on a Prefect server, which other services may share."""

import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import WorkPoolCreate, WorkPoolUpdate
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.exceptions import ObjectAlreadyExists
from prefect.states import Crashed
from prefect.workers.process import ProcessWorker

from lsth_flows.catalogue import keep_catalogue
from lsth_flows.runtime.supervisor import run_supervised
from lsth_flows.service.prefect_file import FLOWS_BY_ENTRYPOINT, read_prefect_file
from lsth_pipeline.errors import InputError
from lsth_pipeline.files.credentials import redact_text

WORK_POOL_NAME = "lsth"
# With a service's id, this tags its deployments, and is the description of its work pool.
OWNER_PREFIX = "lsth-service-"


def read_all_pages[Item](read_page: Callable[..., Sequence[Item]]) -> list[Item]:
    """Call `read_page(offset=…)` until it is empty; the server returns 200 items at a time."""
    items: list[Item] = []
    while page := read_page(offset=len(items)):
        items += page
    return items


def reset_server_state(service_id: str) -> None:
    """Delete all deployments and claim the default work pool, on the service's own server.

    Otherwise every run that was scheduled while the service was stopped would start.
    """
    with get_client(sync_client=True) as client:
        _mark_runs_as_crashed(client, None)
        for deployment in read_all_pages(client.read_deployments):
            client.delete_deployment(deployment.id)
        _create_work_pool(client, WORK_POOL_NAME)
        client.update_work_pool(
            WORK_POOL_NAME, WorkPoolUpdate(description=OWNER_PREFIX + service_id)
        )


def create_deployments(
    path: Path, service_id: str, env: Mapping[str, str]
) -> tuple[str, list[str]]:
    """Make the service's deployments those in its prefect.yaml, and start a run of the catalogue.

    The first service on a server has the names in its file. A later one appends `service_id` to
    the names of its deployments and of its work pool.

    Args:
        path: The prefect.yaml to deploy.
        service_id: The id of the service directory.
        env: The environment of the `prefect deploy` subprocess.

    Returns:
        The name of the work pool, and the sorted names of the deployments.

    Raises:
        InputError: If `prefect deploy` fails.
    """
    owner = OWNER_PREFIX + service_id
    owner_filter = DeploymentFilter.model_validate({"tags": {"all_": [owner]}})
    with get_client(sync_client=True) as client:
        suffix = "" if _claim_work_pool(client, WORK_POOL_NAME, owner) else f"-{service_id}"
        _claim_work_pool(client, WORK_POOL_NAME + suffix, owner)
        _mark_runs_as_crashed(client, owner_filter)
        read_own_deployments = partial(client.read_deployments, deployment_filter=owner_filter)
        document = read_prefect_file(path)
        document["deployments"] = [
            _assign_owner(deployment, owner, suffix) for deployment in document["deployments"]
        ]
        expected = {(item["entrypoint"], item["name"]) for item in document["deployments"]}
        for deployment in read_all_pages(read_own_deployments):
            if (deployment.entrypoint, deployment.name) not in expected:
                client.delete_deployment(deployment.id)
        _run_prefect_deploy(path, document, env)
        deployments = read_all_pages(read_own_deployments)
        for deployment in deployments:
            flow = FLOWS_BY_ENTRYPOINT.get(deployment.entrypoint or "")
            # The catalogue's first scheduled run may be an hour from now.
            if flow is keep_catalogue and deployment.schedules:
                client.create_flow_run_from_deployment(deployment.id)
    return WORK_POOL_NAME + suffix, sorted(deployment.name for deployment in deployments)


def _create_work_pool(client: SyncPrefectClient, name: str, owner: str | None = None) -> None:
    template = ProcessWorker.get_default_base_job_template()
    with suppress(ObjectAlreadyExists):
        client.create_work_pool(
            WorkPoolCreate(name=name, type="process", base_job_template=template, description=owner)
        )


def _claim_work_pool(client: SyncPrefectClient, name: str, owner: str) -> bool:
    """Create or claim the work pool `name`, and return False if another service owns it."""
    _create_work_pool(client, name, owner)
    description = client.read_work_pool(name).description or ""
    if description.startswith(OWNER_PREFIX):
        return description == owner
    client.update_work_pool(name, WorkPoolUpdate(description=owner))
    return True


def _mark_runs_as_crashed(
    client: SyncPrefectClient, deployment_filter: DeploymentFilter | None
) -> None:
    """End the runs of a killed service, each of which holds its deployment's concurrency slot."""
    run_filter = FlowRunFilter.model_validate(
        {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}}
    )
    read_runs = partial(
        client.read_flow_runs, flow_run_filter=run_filter, deployment_filter=deployment_filter
    )
    for run in read_all_pages(read_runs):
        client.set_flow_run_state(run.id, Crashed(message="The service stopped."), force=True)


def _assign_owner(deployment: dict[str, Any], owner: str, suffix: str) -> dict[str, Any]:
    """Return `deployment` with the tag `owner`, and `suffix` after its name and its pool's."""
    work_pool = dict(deployment.get("work_pool") or {})
    if work_pool.get("name") == WORK_POOL_NAME:
        work_pool["name"] += suffix
    return deployment | {
        "name": f"{deployment.get('name', 'default')}{suffix}",
        "tags": [*(deployment.get("tags") or ()), owner],
        "work_pool": work_pool,
    }


def _run_prefect_deploy(path: Path, document: dict[str, Any], env: Mapping[str, str]) -> None:
    """Deploy `document`, the edited content of the prefect.yaml at `path`."""
    edited_file = path.parent / ".prefect" / "deployed.yaml"
    edited_file.write_text(yaml.safe_dump(document))
    args = "--no-prompt", "deploy", "--all", "--prefect-file", str(edited_file)
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with run_supervised("prefect", *args, env=env, cwd=path.parent, **streams) as process:
        assert process.stdout is not None
        output = process.stdout.read().strip()
    if process.returncode:
        cause = output.rpartition("\n")[2] if "Traceback" in output else output
        raise InputError(redact_text(f"Prefect could not deploy {path}: {cause}"))

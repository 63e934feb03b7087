"""The Compose and Kubernetes files: their published ports, Python version and commands."""

import re
from pathlib import Path

import pytest
import typer.main
import yaml
from distributed.cli import dask_scheduler, dask_worker

from lsth_flows.runtime.connection import COMMON_SETTINGS
from lsth_pipeline.cli import app

DEPLOY_DIRECTORY = Path(__file__).parents[2] / "deploy"
SERVICES = yaml.safe_load((DEPLOY_DIRECTORY / "compose.yaml").read_text())["services"]
RESOURCES = [
    resource
    for name in yaml.safe_load((DEPLOY_DIRECTORY / "kubernetes/kustomization.yaml").read_text())[
        "resources"
    ]
    for resource in yaml.safe_load_all((DEPLOY_DIRECTORY / "kubernetes" / name).read_text())
]
CONTAINERS = {
    resource["metadata"]["name"]: resource["spec"]["template"]["spec"]["containers"][0]
    for resource in RESOURCES
    if resource["kind"] == "Deployment"
}


def test_ports_are_published_only_on_loopback():
    assert [port for service in SERVICES.values() for port in service.get("ports", [])] == [
        "127.0.0.1:4200:4200"
    ]
    kinds = {resource["kind"] for resource in RESOURCES}
    assert "NetworkPolicy" in kinds and "Ingress" not in kinds
    services = [resource["spec"] for resource in RESOURCES if resource["kind"] == "Service"]
    assert {spec.get("type", "ClusterIP") for spec in services} == {"ClusterIP"}


def test_servers_delete_old_runs_as_service_does():
    expected = {item for item in COMMON_SETTINGS.items() if "VACUUM" in item[0]}
    pod_variables = {(item["name"], item.get("value")) for item in CONTAINERS["server"]["env"]}
    assert expected and expected <= pod_variables & SERVICES["server"]["environment"].items()


def test_image_uses_the_pinned_python_version():
    pinned_version = (DEPLOY_DIRECTORY.parent / ".python-version").read_text().strip()
    dockerfile = (DEPLOY_DIRECTORY / "Dockerfile").read_text()
    assert re.findall(r"^FROM python:([\d.]+)", dockerfile, re.MULTILINE) == [pinned_version] * 2


@pytest.mark.parametrize(
    ("role", "command"),
    [
        ("worker", typer.main.get_command(app).commands["serve"]),
        ("dask-scheduler", dask_scheduler.main),
        ("dask-worker", dask_worker.main),
    ],
)
def test_role_arguments_are_accepted_by_its_command(role, command):
    for args in (SERVICES[role]["command"], CONTAINERS[role]["args"]):
        assert args[1] == command.name
        assert "8786" in str(command.make_context(role, args[2:]).params)

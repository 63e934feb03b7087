"""Reads a service's prefect.yaml: its deployments, and the directories that they use."""

import os
from collections.abc import Iterator
from typing import Any

import yaml
from prefect.exceptions import ParameterTypeError

from lsth_flows.catalogue import Entry, keep_catalogue
from lsth_flows.inbox import solve_inbox
from lsth_flows.locations import DIRECTORY_VARIABLE, resolve_location
from lsth_pipeline.api.catalogue_index import CatalogueTarget
from lsth_pipeline.api.operations.layout import InboxDeployment, ServiceLayout
from lsth_pipeline.errors import InputError
from lsth_pipeline.files.credentials import redact_text, redact_url
from lsth_pipeline.files.location import Location, PathOrURL

FLOWS_BY_ENTRYPOINT: dict[str, Any] = {
    "lsth_flows.catalogue.keep_catalogue": keep_catalogue,
    "lsth_flows.inbox.solve_inbox": solve_inbox,
}
LOCATION_PARAMETERS = ("folder", "inbox", "results", "prior", "priors")


def read_prefect_file(path: PathOrURL) -> dict[str, Any]:
    """Return the content of the prefect.yaml at `path`, after checking its deployments.

    Raises:
        InputError: If the file is malformed, or a parameter is invalid or contains credentials.
    """
    file = Location(path)
    try:
        document = yaml.safe_load(file.read())
        deployments = [
            (deployment["entrypoint"], dict(deployment.get("parameters", {})))
            for deployment in document["deployments"]
        ]
    except yaml.YAMLError as error:
        # The error's own message quotes the line, which may contain credentials.
        mark = getattr(error, "problem_mark", None)
        line_suffix = f" (line {mark.line + 1})" if mark else ""
        raise InputError(f"{file} is not valid YAML{line_suffix}") from None
    except KeyError, TypeError:
        raise InputError(f"{file} must list deployments, each with an entrypoint") from None
    for entrypoint, parameters in deployments:
        try:
            _validate_parameters(entrypoint, parameters)
        except (InputError, ParameterTypeError, TypeError) as error:
            raise InputError(f"{file}, in {entrypoint}: {error}") from None
    return document


def read_layout(directory: Location) -> ServiceLayout:
    """Return the layout that the prefect.yaml in `directory` specifies.

    Raises:
        InputError: If the file is invalid, or uses a variable that is not set.
    """
    variables = {**os.environ, DIRECTORY_VARIABLE: directory.absolute().url.rstrip("/")}

    def locate(template: str) -> Location:
        return Location(resolve_location(template, variables).rstrip("/"))

    deployments, prior_directories = [], []
    targets: list[CatalogueTarget] = []
    for deployment in read_prefect_file(directory / "prefect.yaml")["deployments"]:
        flow = FLOWS_BY_ENTRYPOINT.get(deployment["entrypoint"])
        parameters = deployment.get("parameters", {})
        if flow is keep_catalogue:
            prior_directories.append(catalogue := locate(parameters["folder"]))
            entries: list[Entry] = flow.validate_parameters(parameters)["priors"]
            for entry in entries:
                targets += map(entry.build_target, entry.build_requests(catalogue))
        elif flow is solve_inbox:
            settings = {
                name: locate(value).url if name in LOCATION_PARAMETERS and value else value
                for name, value in parameters["settings"].items()
            }
            if settings.get("priors"):
                prior_directories.append(Location(settings["priors"]))
            inbox, results = locate(parameters["inbox"]), locate(parameters["results"])
            deployments.append(InboxDeployment(inbox, results, settings))
    distinct_directories = {location.url: location for location in prior_directories}
    return ServiceLayout(directory, deployments, list(distinct_directories.values()), targets)


def _validate_parameters(entrypoint: str, parameters: dict[str, Any]) -> None:
    for name, value in _iterate_strings(parameters):
        if (redacted := redact_text(redact_url(value))) != value:
            raise InputError(
                f"the {name} {redacted} has a user, password or query, which the server would "
                "store. Put the URL in an environment variable, and write ${NAME} here"
            )
    if flow := FLOWS_BY_ENTRYPOINT.get(entrypoint):  # None for a flow of the user's own.
        flow.validate_parameters(parameters)


def _iterate_strings(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield `(key, string)` for every string nested in `value`, with its innermost key."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _iterate_strings(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _iterate_strings(item, name)

"""Resolves the paths, URLs and scheduler in a deployment's parameters.

The server stores those parameters, so a URL with credentials is written as `${NAME}`, and is read
from the worker's environment when the run starts.
"""

import os
from collections.abc import Mapping
from string import Template

from lsth_pipeline.errors import InputError
from lsth_pipeline.files.location import Location

DIRECTORY_VARIABLE = "LSTH_FOLDER"
SCHEDULER_VARIABLE = "LSTH_SCHEDULER"


def resolve_location(template: str, variables: Mapping[str, str] = os.environ) -> str:
    """Return the absolute path or URL that `template` expands to with `variables`.

    Raises:
        InputError: If a variable is unset, or the path is relative. A worker starts each run in a
            temporary directory, so files under a relative path would be deleted with it.
    """
    location = Location(_expand_variables(template, variables))
    if location.is_local and not location.url.removeprefix("file://").startswith(("/", "~")):
        raise InputError(
            f"{location} is a relative path; use an absolute path, a URL, or "
            f"${{{DIRECTORY_VARIABLE}}}/{location}"
        )
    return location.url


def select_scheduler(scheduler: str | None, workers: int | None) -> str | None:
    """Return `scheduler`, or the service's default if neither it nor `workers` is set."""
    if scheduler is not None:
        return _expand_variables(scheduler, os.environ)
    if workers is not None:
        return None
    return os.environ.get(SCHEDULER_VARIABLE) or None


def _expand_variables(template: str, variables: Mapping[str, str]) -> str:
    """Substitute `variables` into `template`, in which `$$` is a dollar sign."""
    try:
        return Template(template).substitute(variables)
    except KeyError as error:
        raise InputError(f"the variable {error} is not set in the environment") from None
    except ValueError:
        raise InputError(f"write $$ for the dollar sign in {Location(template)}") from None

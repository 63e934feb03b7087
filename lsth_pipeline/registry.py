"""Construct built-in objects, such as ensembles and problems, from a name or a description."""

import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from lsth_pipeline.errors import InputError
from lsth_pipeline.limits import require_choice


def build_registered[T](kind: str, description: Any, builders: Mapping[str, Callable[..., T]]) -> T:
    """Call the builder that `description` names, with the arguments that it specifies.

    Args:
        kind: The type of object, such as "ensemble", for error messages.
        description: A name; "name=1" or "name=1,2", which also sets the builder's first
            parameter; "name=1,text", which sets the second too; or a mapping with the key "name"
            and the builder's keyword arguments.
        builders: The builder for each name.

    Raises:
        InputError: If the name is unknown, or an argument is missing or invalid.
    """
    kwargs = dict(description) if isinstance(description, Mapping) else {"name": description}
    name, args = kwargs.pop("name", None), []
    if isinstance(name, str) and "=" in name:
        name, text = name.split("=", 1)
        args = _parse_arguments(text, f"the {kind} {name!r}")
    builder = builders[require_choice(kind, name, builders)]
    required = _list_required_parameters(builder)
    if missing := [parameter for parameter in required[len(args) :] if parameter not in kwargs]:
        fields = "".join(f', "{parameter}": …' for parameter in required)
        shorthand = f"{name}={required[0].upper()}, or " if len(required) == 1 else ""
        raise InputError(
            f"the {kind} {name!r} needs its {' and '.join(missing)}: write {shorthand}"
            f'in Python {{"name": "{name}"{fields}}}'
        )
    try:
        return builder(*args, **kwargs)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"wrong parameters for the {kind} {name!r}: {error}") from None


def require_name(name: object) -> str:
    """Return the name of a custom problem or ensemble.

    Raises:
        InputError: If `name` is not safe to use as part of a file name.
    """
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w.-]{0,49}", name)):
        raise InputError(f"name must be up to 50 letters, digits, dots and hyphens; not {name!r}")
    return name


def _parse_arguments(text: str, label: str) -> list[Any]:
    """Parse the leading numbers of `text` as one argument, and any remainder as a second."""
    parts = [part.strip() for part in text.split(",")]
    numbers: list[float] = []
    with suppress(ValueError):
        for part in parts:
            numbers.append(int(part) if part.isdecimal() else float(part))
    if not numbers:
        raise InputError(f"{label} takes a number after =, not {text!r}")
    remainder = [",".join(parts[len(numbers) :])] if len(numbers) < len(parts) else []
    return [numbers if len(numbers) > 1 else numbers[0], *remainder]


def _list_required_parameters(builder: Callable[..., object]) -> list[str]:
    """List the names of the positional parameters that have no default."""
    return [
        name
        for name, parameter in inspect.signature(builder).parameters.items()
        if parameter.default is parameter.empty
        and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    ]

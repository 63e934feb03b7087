"""Typer parameters that several commands share, built from `lsth_pipeline.options`."""

from collections.abc import Callable
from dataclasses import MISSING, Field, fields
from functools import update_wrapper
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from lsth_pipeline.options import (
    ClusterOptions,
    PriorOptions,
    ReadOptions,
    SolveOptions,
    StoredPriorOptions,
)

type Command = Callable[..., None]

# The option groups of `lsth solve` and `lsth run`.
SOLVE_OPTION_GROUPS = (SolveOptions, StoredPriorOptions, PriorOptions, ClusterOptions, ReadOptions)


def _parse_epsilon(text: str) -> float | Literal["auto"]:
    try:
        return "auto" if str(text).lower() == "auto" else float(text)
    except ValueError:
        raise BadParameter(f"expected a number in [0, 0.5) or auto; got {text!r}") from None


# Typer supports no union types, so these options need a parser or a narrower type.
_PARSERS = {"epsilon": _parse_epsilon}
_COMMAND_LINE_TYPES: dict[str, Any] = {
    "epsilon": Any,
    "ensemble": str | None,
    "columns": str | None,
}


def build_option(group: type, name: str) -> Any:
    """Return the Typer option for the field `name` of the dataclass `group`."""
    (field,) = (field for field in fields(group) if field.name == name)
    flag = f"--{name.replace('_', '-')}"
    if field.type == bool | None:
        flag += f"/--no-{flag[2:]}"
    panel = "Reading options" if group is ReadOptions else None
    return Option(flag, parser=_PARSERS.get(name), rich_help_panel=panel, **field.metadata)


File = Annotated[
    str, Argument(help="The path or URL of a symmetric matrix or a graph.", metavar="FILE")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Reference = Annotated[
    str | None, Option(help="A table of trusted rows, with the same columns.", metavar="FILE")
]
LabelColumns = Annotated[
    list[str] | None,
    Option(
        "--label-column", help="A numeric column that is not a feature; repeatable.", metavar="NAME"
    ),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing output.")]
Seed = Annotated[int, build_option(SolveOptions, "seed")]
Backend = Annotated[str, build_option(SolveOptions, "backend")]
Problem = Annotated[str | None, build_option(PriorOptions, "problem")]
Workers = Annotated[int | None, build_option(ClusterOptions, "workers")]
Scheduler = Annotated[str | None, build_option(ClusterOptions, "scheduler")]


def add_option_groups(*groups: type, as_overrides: bool = False) -> Callable[[Command], Command]:
    """Return a decorator that replaces a command's `**kwargs` with the options of `groups`.

    The command receives only those options whose values differ from their declared defaults.
    With `as_overrides`, every option is optional, and the command receives each one that is passed.
    """
    shared = [_build_parameter(group, field) for group in groups for field in fields(group)]
    if as_overrides:
        shared = [parameter.replace(default=None) for parameter in shared]
    defaults = {parameter.name: parameter.default for parameter in shared}

    def decorate(command: Command) -> Command:
        def run_command(**arguments: Any) -> None:
            for name, default in defaults.items():
                if arguments[name] == default:
                    del arguments[name]
            command(**arguments)

        own = [
            parameter.replace(kind=Parameter.KEYWORD_ONLY)
            for parameter in signature(command).parameters.values()
            if parameter.kind is not Parameter.VAR_KEYWORD
        ]
        wrapper: Any = update_wrapper(run_command, command)
        wrapper.__signature__ = Signature([*shared, *own])
        return wrapper

    return decorate


def omit_none(**options: Any) -> dict[str, Any]:
    """Return the `options` that are not None, so that the callee applies its own defaults."""
    return {name: value for name, value in options.items() if value is not None}


def _build_parameter(group: type, field: Field[Any]) -> Parameter:
    value_type = _COMMAND_LINE_TYPES.get(field.name, field.type)
    return Parameter(
        field.name,
        Parameter.KEYWORD_ONLY,
        default=Parameter.empty if field.default is MISSING else field.default,
        annotation=Annotated[value_type, build_option(group, field.name)],
    )

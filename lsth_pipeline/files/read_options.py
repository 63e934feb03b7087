"""Validate the reading options, and name them in error messages."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

from lsth_pipeline.errors import InputError
from lsth_pipeline.limits import require_choice
from lsth_pipeline.options import ReadOptions

_COMBINATION_RULES = ("sum", "mean", "max")
_CHOICES = {
    "format": ("matrix", "no-diagonal", "edges", "ising", "qubo"),
    "duplicates": _COMBINATION_RULES,
    "symmetrize": _COMBINATION_RULES,
    "nodes": ("indices", "labels"),
    "decimal": (".", ","),
}
_TYPES = {"header": bool, "fill_chunks": bool, "weight": str, "comments": str, "key": str}


def build_read_options(arguments: Mapping[str, Any]) -> ReadOptions:
    """Validate keyword `arguments`, and return them with `columns` as a tuple of strings.

    Raises:
        TypeError: If an argument is not a reading option.
        InputError: If a value is invalid.
    """
    if type(weight := arguments.get("weight")) is int:  # A column number.
        arguments = {**arguments, "weight": str(weight)}
    options = ReadOptions(**arguments)
    for name, value in arguments.items():
        if value is not None and name in _CHOICES:
            require_choice(name, value, _CHOICES[name])
        if value is not None and not isinstance(value, _TYPES.get(name, object)):
            raise InputError(f"{name} must be a {_TYPES[name].__name__}, not {value!r}")
    if (missing := options.missing) is not None:
        if not isinstance(missing, Real):
            raise InputError(f"missing must be a number, not {missing!r}")
        options = replace(options, missing=None if math.isnan(missing) else float(missing))
    if (columns := options.columns) is not None:
        columns = columns.split(",") if isinstance(columns, str) else columns
        names = tuple(str(column).strip() for column in columns)
        if len(set(names)) < max(len(names), 2):
            raise InputError(f"columns must be two or more, each named once; not {list(names)}")
        options = replace(options, columns=names)
    return options


def format_choice(name: str, *values: str | bool) -> str:
    """Format the advice to pass one of `values` for the option `name`."""
    return "pass " + " or ".join(format_option(name, value) for value in values)


def format_option(name: str, value: str | bool) -> str:
    """Format an option for both Python and the command line: header=False (--no-header)."""
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"{name}={value} (--{'' if value else 'no-'}{flag})"
    return f"{name}={value!r} (--{flag} {value if value[:1].isalnum() else repr(value)})"

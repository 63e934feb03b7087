"""Resolution of problem and ensemble arguments. A name read from a store is never imported."""

import importlib
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from lsth_pipeline.amp import Problem, build_problem
from lsth_pipeline.ensembles import Ensemble, build_ensemble
from lsth_pipeline.ensembles.spiked.signals import (
    CUSTOM_DESCRIPTION,
    CustomSignal,
    Signal,
)
from lsth_pipeline.errors import InputError, MismatchError
from lsth_pipeline.identity import compute_identity, is_compatible, strip_code
from lsth_pipeline.prior.spec import Spec, normalize_json
from lsth_pipeline.report.summary import format_description

EnsembleLike = str | dict[str, Any] | Ensemble
_WRAPPER_NAMES: dict[type, str] = {
    Problem: "lsth.CustomAMP",
    Ensemble: "lsth.CustomEntries or lsth.CustomMatrices",
}


def resolve_problem(problem: str | Problem) -> Problem:
    """Build a problem from an object, a built-in name or a `module:object` reference."""
    return build_problem(import_object(problem, Problem))


def resolve_ensemble(ensemble: EnsembleLike) -> Ensemble:
    """Build an ensemble from an object, a name, a description or a `module:object` reference."""
    return build_ensemble(import_object(ensemble, Ensemble))


def resolve_statistics(statistics: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the user's statistics by name, with each `module:function` reference imported."""
    if not isinstance(statistics, Mapping | None):
        raise InputError(f"statistics must map names to functions; got {statistics!r}")
    return {
        name: _import_reference(value) if isinstance(value, str) and ":" in value else value
        for name, value in (statistics or {}).items()
    }


def resolve_stored_problem(spec: Spec, problem: str | Problem | None) -> Problem:
    """Return the problem of `spec`. The argument `problem` is required only for user code.

    Any code matches a legacy hash: see `reproduction.require_legacy_code`.

    Raises:
        InputError: If `problem` is required and missing, or does not match `spec`.
    """
    argument = import_object(problem, Problem)
    return _resolve_stored("problem", spec, spec.problem, argument, build_problem)


def resolve_stored_ensemble(
    spec: Spec, ensemble: EnsembleLike | None, signal: Signal | None = None
) -> Ensemble:
    """Return the ensemble of `spec`, under the same rules as `resolve_stored_problem`.

    `ensemble` may omit what the problem added when the prior was estimated: the spike, or its
    signal. `signal` is the problem's, which supplies the code of a custom one.
    """
    argument, description = import_object(ensemble, Ensemble), strip_code(spec.ensemble)
    if isinstance(signal, CustomSignal):
        description = _insert_custom_signal(description, signal)
        if argument is None:
            with suppress(InputError):  # Other custom code must still be passed as `ensemble`.
                return _resolve_stored("ensemble", spec, spec.ensemble, description, build_ensemble)
    if argument is not None and argument != description["name"]:
        argument = build_ensemble(argument)
        if normalize_json(argument.describe()) == description.get("noise"):
            argument = description | {"noise": argument}
        elif description.get("signal", CUSTOM_DESCRIPTION) != CUSTOM_DESCRIPTION:
            argument = argument.bind_signal(description["signal"])
    return _resolve_stored("ensemble", spec, spec.ensemble, argument, build_ensemble)


def _insert_custom_signal(description: dict[str, Any], signal: Signal) -> dict[str, Any]:
    """Return an ensemble's `description` with `signal` as the custom signal of each spike."""
    if "signal" not in description:
        return description
    replacement = {"signal": signal} if description["signal"] == CUSTOM_DESCRIPTION else {}
    return (
        description | replacement | {"noise": _insert_custom_signal(description["noise"], signal)}
    )


def _resolve_stored[Component: (Problem, Ensemble)](
    parameter: str,
    spec: Spec,
    stored: Mapping[str, Any],
    argument: Any,
    build: Callable[[Any], Component],
) -> Component:
    """Build the component that `stored` describes, and check `argument` against it."""
    if argument is None or argument == stored["name"]:
        if "code" in stored:
            raise InputError(
                f"the prior's {parameter} is {format_description(stored)}, which is your own code, "
                f"and a store contains no code. Pass it as {parameter}=, or as --{parameter} "
                "module:object"
            )
        return build(stored)
    component = build(argument)
    identity = normalize_json(compute_identity(component, spec.n, spec.steps))
    if not is_compatible(identity, stored):
        message = (
            f"the prior was estimated for the {parameter} {format_description(stored)}, and not "
            f"for {format_description(identity)}"
        )
        if "code" in identity and "code" in stored:
            message += ": the code, or a value or library that it uses, has changed its outputs"
        raise MismatchError(message)
    return component


def import_object(argument: Any, expected_type: type) -> Any:
    """Import a `module:object` or `file.py:object` reference; return any other argument as is.

    Raises:
        InputError: If the import fails, the object is not an `expected_type`, or `argument` is a
            bare function.
    """
    expected, wrappers = expected_type.__name__, _WRAPPER_NAMES[expected_type]
    if callable(argument) and not isinstance(argument, expected_type):
        raise InputError(f"{argument!r} is not of type {expected}; wrap it in {wrappers}")
    if not isinstance(argument, str) or ":" not in argument:
        return argument
    imported = _import_reference(argument)
    if not isinstance(imported, expected_type):
        raise InputError(
            f"{argument} has type {type(imported).__name__}; expected {expected}. "
            f"Create one with {wrappers}"
        )
    return imported


def _import_reference(reference: str) -> Any:
    """Import `module:object` or `file.py:object`, and report any failure as an `InputError`."""
    module_reference, _, attribute = reference.rpartition(":")
    try:
        return getattr(_import_module(module_reference), attribute)
    except Exception as error:
        raise InputError(f"cannot load {reference}: {type(error).__name__}: {error}") from error


def _import_module(reference: str) -> Any:
    """Import a module name or a .py path, searching the working or the file's directory first."""
    path = Path(reference).absolute() if reference.endswith(".py") else None
    directory, name = (str(path.parent), path.stem) if path else (str(Path.cwd()), reference)
    importlib.invalidate_caches()
    sys.path.insert(0, directory)
    try:
        module = importlib.import_module(name)
    finally:
        sys.path.remove(directory)
    if path and not path.samefile(module.__file__ or ""):
        raise ImportError(f"another module is already named {name!r}; rename the file")
    if directory not in sys.path:
        sys.path.append(directory)  # for imports inside the module's functions
    return module

"""The solution of an Ising or QUBO model, as a value for each of the input's variables."""

from typing import Any

from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.program.result import BaseResult
from lsth_pipeline.report.text import join_truncated

# The value of a variable whose spin is −1, for each `format`.
_LOW_VALUES = {"ising": -1, "qubo": 0}


def summarize_assignment(result: BaseResult) -> dict[str, Any]:
    """Return the JSON keys that only the result of an Ising or QUBO model has."""
    if result.read_options.get("format") not in _LOW_VALUES:
        return {}
    solution, objective = result.unrepaired or (result.solution, result.objective)
    return {
        "direction": "minimize",
        "assignment": _assign_values(result, result.solution),
        "unrepaired": {"objective": objective, "assignment": _assign_values(result, solution)},
    }


def list_assignment_fields(result: BaseResult) -> list[tuple[str, str]]:
    """Return the table rows that only the result of an Ising or QUBO model has."""
    if not (summary := summarize_assignment(result)):
        return []
    values = [f"{label}={value}" for label, value in summary["assignment"].items()]
    fields = [
        ("direction", summary["direction"]),
        ("assignment", join_truncated(values, "… (--json lists all)")),
    ]
    if result.unrepaired is not None:
        objective = result.unrepaired.objective
        fields.append(
            ("unrepaired objective", f"{objective:.10g}, fitted to the corrupted rows too")
        )
    return fields


def _assign_values(result: BaseResult, solution: Array) -> dict[str, int]:
    low_value = _LOW_VALUES[result.read_options["format"]]
    labels = result.labels or map(str, range(len(solution)))
    return {
        label: 1 if spin > 0 else low_value for label, spin in zip(labels, solution, strict=True)
    }

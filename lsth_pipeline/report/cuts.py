"""The cuts of a max-cut result: their weights, and their sides as the input's node labels."""

from typing import Any, NamedTuple

import numpy as np

from lsth_pipeline.amp.spins.problems import MaxCut
from lsth_pipeline.errors import InputError
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.program.result import BaseResult
from lsth_pipeline.report.text import join_truncated

type Sides = tuple[list[str], list[str]]


class Cut(NamedTuple):
    """A bipartition of a graph's nodes, and the total weight of the edges across it."""

    weight: float
    sides: Sides


def split_sides(result: BaseResult, solution: Array) -> Sides:
    """Return the labels of the rows where `solution` is positive, and those of the other rows."""
    labels = np.array(result.labels or [str(row) for row in range(len(solution))], object)
    return labels[solution > 0].tolist(), labels[solution <= 0].tolist()


def get_unrepaired_cut(result: BaseResult) -> Cut:
    """Return the best cut found of the input graph, including the edges of flagged rows.

    Raises:
        InputError: The problem of `result` is not "maxcut".
    """
    if not _is_max_cut(result):
        raise InputError(
            "only a result of the problem 'maxcut' has a cut; "
            f"got problem={result.prior.spec.problem['name']!r}"
        )
    solution, weight = result.unrepaired or (result.solution, result.objective)
    return Cut(weight, split_sides(result, solution))


def summarize_cuts(result: BaseResult) -> dict[str, Any]:
    """Return the JSON keys that only a max-cut result has."""
    if not _is_max_cut(result):
        return {}
    unrepaired = get_unrepaired_cut(result)
    return {
        "sides": split_sides(result, result.solution),
        "cut_as_given": {"weight": unrepaired.weight, "sides": unrepaired.sides},
    }


def list_cut_fields(result: BaseResult) -> list[tuple[str, str]]:
    """Return the table rows that only a max-cut result has."""
    if not _is_max_cut(result):
        return []
    fields = _list_side_fields(split_sides(result, result.solution), prefix="")
    if result.unrepaired is not None:
        weight, sides = get_unrepaired_cut(result)
        fields.append(("unrepaired cut", f"{weight:.10g}, including the corrupted rows' edges"))
        fields += _list_side_fields(sides, prefix="unrepaired ")
    return fields


def _list_side_fields(sides: Sides, prefix: str) -> list[tuple[str, str]]:
    ellipsis = "… (--json lists all)"
    return [
        (f"{prefix}side {letter}", f"{len(nodes)} nodes: {join_truncated(nodes, ellipsis)}")
        for letter, nodes in zip("AB", sides, strict=True)
    ]


def _is_max_cut(result: BaseResult) -> bool:
    return result.prior.spec.problem["name"] == MaxCut.name

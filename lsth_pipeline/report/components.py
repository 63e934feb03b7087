"""The summary and the report of a robust PCA, of a matrix or of a table."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from rich.table import Table

from lsth_pipeline.pca.result import MatrixComponents, TableComponents
from lsth_pipeline.report.document import Report
from lsth_pipeline.report.page import Plot, Section
from lsth_pipeline.report.plots.components import plot_scores
from lsth_pipeline.report.references import format_false_alarm_rate
from lsth_pipeline.report.summary import get_flagged_rows_name
from lsth_pipeline.report.text import build_table, format_cell, join_truncated
from lsth_pipeline.store.components import serialize_group

type AnyComponents = MatrixComponents | TableComponents


def summarize_components(result: AnyComponents) -> dict[str, Any]:
    """Return the JSON keys that the results for a matrix and for a table share."""
    return {
        "status": result.status.value,
        "source": result.source,
        "interpretation": result.interpretation,
        "bounds_source": result.bounds_source,
        "corruption": result.corruption,
        "diagnosis": result.diagnosis,
        "suggested_epsilon": result.suggested_epsilon,
        "epsilon": result.epsilon,
        "n_components": len(result.eigenvalues),
        "variance_bound": result.variance_bound,
        "corrupted": result.corrupted.tolist(),
        "corrupted_labels": result.corrupted_labels,
        "outlier_groups": [
            serialize_group(group) | {"labels": result.get_labels(group.rows)}
            for group in result.outlier_groups
        ],
        "prior": result.prior and result.prior.to_dict(),
        "labels": result.labels,
        "eigenvalues": result.eigenvalues.tolist(),
    }


def format_components(result: AnyComponents, name: str | None = None) -> Table:
    """Return the table that `lsth solve` and `lsth pca` print."""
    corrupted_rows = f"{len(result.corrupted):,} of {len(result.scores):,}"
    if len(result.corrupted):
        corrupted_rows += f": {join_truncated(result.corrupted_labels)}"
    fields: list[tuple[str, object]] = [
        ("status", result.status),
        (get_flagged_rows_name(result.status), corrupted_rows),
        ("bounds source", f"{result.bounds_source}, epsilon {result.epsilon:g}"),
        ("eigenvalues", ", ".join(f"{value:.4g}" for value in result.eigenvalues)),
    ]
    if isinstance(result, TableComponents):
        ratios = ", ".join(f"{ratio:.1%}" for ratio in result.explained_variance_ratio)
        fields.append(("explained variance", f"{ratios} of {len(result.mean):,} features"))
        if result.annotations:
            fields.append(("label columns", join_truncated(list(result.annotations))))
    if result.prior is not None:
        fields.append(("false alarms", format_false_alarm_rate(result.prior)))
    fields.append(("variance bound", f"{result.variance_bound:.1%} of the optimum"))
    if result.source and result.interpretation:
        fields.append(("read as", result.interpretation))
    if result.diagnosis:
        fields.append(("diagnosis", result.diagnosis))
    return build_table(format_cell(name or result.source or "Result"), (), fields)


def build_components_report(
    result: AnyComponents,
    data: dict[str, Any],
    name: str | None = None,
    annotations: Mapping[str, Sequence[str]] | None = None,
) -> Report:
    """Build the report on `result` as stored. `data` is its JSON object."""
    name = name or result.source or f"n = {len(result.scores):,}"
    sections: list[Section] = [
        format_components(result, f"Result {name}"),
        Plot(
            "Scores before and after",
            "Each point is a row, and each colour a group. The left panel has the components of "
            "all rows, and the right panel those that remain once the flagged groups are removed.",
            partial(plot_scores, result),
        ),
    ]
    if result.outlier_groups:
        header = "group", "rows", "flagged", "fraction of a component", "variance lost", "labels"
        rows = [
            (
                number,
                len(group.rows),
                "yes" if group.is_flagged else "no",
                group.fraction,
                group.effect,
                join_truncated(result.get_labels(group.rows)),
            )
            for number, group in enumerate(result.outlier_groups, 1)
        ]
        sections.append(build_table("Outlier groups", header, rows))
    get_csv_rows = partial(_generate_csv_rows, result, annotations or {})
    return Report("result", name, result.status.value, sections, data, get_csv_rows)


def _generate_csv_rows(
    result: AnyComponents, annotations: Mapping[str, Sequence[str]]
) -> Iterator[tuple[object, ...]]:
    rows = np.arange(len(result.scores))
    group_numbers = np.zeros(len(rows), int)
    for number, group in enumerate(result.outlier_groups, 1):
        group_numbers[group.rows] = number
    score_names = [f"PC{number}" for number in range(1, len(result.eigenvalues) + 1)]
    yield "row", "label", "corrupted", "group", *score_names, *annotations
    arrays = (~result.retained).astype(int), group_numbers, *result.scores.T
    columns = [array.tolist() for array in arrays]
    labels = result.get_labels(rows)
    yield from zip(rows.tolist(), labels, *columns, *annotations.values(), strict=True)

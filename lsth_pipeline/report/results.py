"""The report on a result."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from lsth_pipeline.program.result import BaseResult, Status
from lsth_pipeline.report.document import Report
from lsth_pipeline.report.labels import build_notation_table
from lsth_pipeline.report.page import Plot, Section
from lsth_pipeline.report.plots import results as plots
from lsth_pipeline.report.summary import (
    format_constraint,
    get_row_labels,
    list_result_fields,
    summarize_result,
)
from lsth_pipeline.report.text import build_table, format_cell

EXACT_SPECTRUM_CAPTION = (
    "The histogram of all eigenvalues, with a marker for each outside the bulk."
)
ESTIMATED_SPECTRUM_CAPTION = (
    "The bulk's density and the distinct eigenvalues outside it, estimated by a Lanczos run. Among "
    "many outlying eigenvalues, only the extreme ones are accurate, and the density may be "
    "omitted."
)
CLAIM_BY_STATUS = {
    Status.CONSISTENT: "the input satisfies the constraints; a sub-threshold block may remain",
    Status.REPAIRED: "a repair within the budget of its corruption model satisfies the constraints",
    Status.UNCERTIFIED: "none: no repair was certified",
    Status.INFEASIBLE: "no repair within that model's budget satisfies this prior's bounds",
}


def build_result_report(result: BaseResult, name: str | None = None) -> Report:
    """Build the report on `result` as stored, without verifying it against the matrix.

    The heading is `name`, which defaults to the name of the input file.
    """
    name = name or result.source or f"n = {len(result.v):,}"
    fields = [*list_result_fields(result), ("claim", CLAIM_BY_STATUS[result.status])]
    if result.source not in (None, name):
        fields.insert(0, ("matrix", result.source))
    constraint_header = "family", "tightest statistic", "value", "low", "high", "deviation / slack"
    sections: list[Section] = [
        build_table(f"Result {format_cell(name)}", (), fields),
        Plot(
            "Estimate",
            "The entries of v, the unit estimate of AMP's output on the clean matrix, and their "
            "histogram.",
            partial(plots.plot_estimate, result),
        ),
        Plot(
            "Spectrum before and after repair",
            f"{ESTIMATED_SPECTRUM_CAPTION if result.spectra is None else EXACT_SPECTRUM_CAPTION} "
            "The dashed lines are the prior's bound on the norm; eigenvalues beyond it are red.",
            partial(plots.plot_spectra, result),
        ),
        Plot(
            "Log odds of corruption",
            "The search's log odds that each row is corrupted. A row that violates an upper bound "
            "is drawn at the maximum; if no block was detected, all other rows are at the minimum.",
            partial(plots.plot_row_log_odds, result),
        ),
        Plot(
            "Constraint deviations",
            "The tightest statistic of each family. A constraint holds up to the dashed line.",
            partial(plots.plot_constraints, result),
        ),
        build_table("Constraints", constraint_header, map(format_constraint, result.constraints)),
        build_notation_table(constraint.family for constraint in result.constraints),
    ]
    get_csv_rows = partial(_generate_csv_rows, result)
    data = summarize_result(result)
    return Report("result", name, result.status.value, sections, data, get_csv_rows)


def _generate_csv_rows(result: BaseResult) -> Iterator[tuple[object, ...]]:
    rows = range(len(result.v))
    is_corrupted = np.isin(rows, result.corrupted).astype(int)
    arrays = is_corrupted, result.row_log_odds, result.v, result.rounded, result.solution
    columns = [array.tolist() for array in arrays]
    yield "row", "label", "corrupted", "log_odds", "v", "rounded", "solution"
    yield from zip(rows, get_row_labels(result, rows), *columns, strict=True)

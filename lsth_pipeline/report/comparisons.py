"""The report on a comparison of two priors."""

from typing import TYPE_CHECKING

from lsth_pipeline.report.datasets import generate_csv_rows
from lsth_pipeline.report.document import Report
from lsth_pipeline.report.text import build_table

if TYPE_CHECKING:
    import pandas

LISTED_COLUMNS = [
    "family",
    "statistic",
    "first",
    "second",
    "z_score",
    "effect_size",
    "adjusted_p_value",
]


def build_comparison_report(comparison: pandas.DataFrame) -> Report:
    """Report the overall test, and each family's most significant difference."""
    p_value = comparison.attrs["p_value"]
    most_significant = comparison.groupby("family", sort=False)["p_value"].idxmin()
    rows = comparison.loc[most_significant, LISTED_COLUMNS].itertuples(index=False)
    header = [column.replace("_", " ") for column in LISTED_COLUMNS]
    fields = [("statistics", len(comparison)), ("p-value that all means are equal", p_value)]
    sections = [
        build_table("Comparison", (), fields),
        build_table("The most significant difference in each family", header, rows),
    ]
    data = {"p_value": p_value, "statistics": comparison.to_dict("records")}
    return Report("comparison", "", "", sections, data, lambda: generate_csv_rows(comparison))

"""The report on a recovery experiment."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from lsth_pipeline.report.document import Report
from lsth_pipeline.report.page import Plot, Section
from lsth_pipeline.report.plots.experiments import plot_output
from lsth_pipeline.report.summary import format_description
from lsth_pipeline.report.text import build_table, format_cell
from lsth_pipeline.store.experiments import DIMENSIONS, FILL_VALUES

if TYPE_CHECKING:
    import xarray

DESCRIPTION_BY_METHOD = {
    "lsth": "solve, with the ensemble's prior",
    "amp": "plain AMP on the corrupted matrix",
    "zeroed": "AMP after zeroing the true support of the corruption, which no real method knows",
    "cleaning": "AMP after spectral cleaning, which zeroes rows until no eigenvalue is outlying",
    "cleaning-spectral": "spectral cleaning, then AMP started from the top eigenvector",
}


def build_experiment_report(dataset: xarray.Dataset, name: str) -> Report:
    """Build the report on the `dataset` of an experiment, under the heading `name`."""
    settings, means = dataset.attrs, compute_means(dataset)
    fields = [
        ("problem", f"{format_description(settings['problem'])}, {settings['steps']} steps"),
        ("ensemble", format_description(settings["ensemble"])),
        ("trials", f"{int(dataset.loss.count()):,} finished, seed {settings['seed']}"),
        ("loss", "1 − cos² between the estimate and AMP's output on the clean matrix"),
        *((f"method {method}", DESCRIPTION_BY_METHOD[method]) for method in dataset.method.values),
    ]
    sections: list[Section] = [build_table(f"Experiment {format_cell(name)}", (), fields)]
    if means:
        caption = "The mean over the trials, with a bar of one standard error on each side."
        sections.append(Plot("Loss", caption, partial(plot_output, dataset, "loss")))
        if dataset.signal_overlap.count():
            caption += " The dotted line is AMP on the clean matrix."
            draw_figure = partial(plot_output, dataset, "signal_overlap")
            sections.append(Plot("Overlap with the planted signal", caption, draw_figure))
        columns = [key for key in means[0] if any(row[key] is not None for row in means)]
        header = [column.replace("_", " ") for column in columns]
        rows = [[row[column] for column in columns] for row in means]
        sections.append(build_table("Means over the trials", header, rows))
    data = {"settings": settings, "means": means}
    return Report("experiment", name, "", sections, data, partial(_generate_csv_rows, dataset))


def compute_means(dataset: xarray.Dataset) -> list[dict[str, Any]]:
    """Summarise the trials of each combination of parameters. None marks an undefined value."""
    frame = dataset.to_dataframe(DIMENSIONS).dropna(subset="loss")
    frame["failed"] = frame.error != ""
    groups = frame.groupby(list(DIMENSIONS[:-1]), sort=False)
    means = groups.agg(
        trials=("loss", "size"),
        loss=("loss", "mean"),
        standard_error=("loss", "sem"),
        signal_overlap=("signal_overlap", "mean"),
        certified=("verified", "sum"),
        failed=("failed", "sum"),
    ).reset_index()
    means["certified"] = means.certified.astype("Int64").where(means.method == "lsth")
    means["failed"] = means.failed.where(np.full(len(means), means.failed.any()))
    return means.astype(object).where(means.notna(), None).to_dict("records")


def _generate_csv_rows(dataset: xarray.Dataset) -> Iterator[tuple[object, ...]]:
    frame = dataset.to_dataframe(DIMENSIONS).dropna(subset="loss").reset_index()
    frame = frame[[*DIMENSIONS, *FILL_VALUES]]
    yield tuple(frame.columns)
    yield from frame.astype(object).where(frame.notna(), None).itertuples(index=False)

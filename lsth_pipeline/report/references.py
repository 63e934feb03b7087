"""The summary and the report of a reference prior."""

from typing import Any

from rich.table import Table

from lsth_pipeline.pca.reference_prior import STATISTICS, BaseReferencePrior
from lsth_pipeline.report.document import Report
from lsth_pipeline.report.text import build_table, format_cell


def summarize_reference_prior(prior: BaseReferencePrior) -> dict[str, Any]:
    """Return the object that `lsth estimate --reference --json` prints."""
    return {
        "id": prior.id,
        "store": prior.store,
        "bounds_source": "reference",
        **prior.spec.to_dict(),
        "feature_count": len(prior.whitening.mean),
        "samples": prior.samples,
        "bound": prior.bound,
        "alpha_achieved": prior.alpha_achieved,
    }


def format_false_alarm_rate(prior: BaseReferencePrior) -> str:
    """Return the rate at which clean batches may be flagged, with what limits it."""
    return (
        f"up to about {prior.alpha_achieved:.1%} of clean batches, with alpha "
        f"{prior.spec.alpha:g} and {prior.spec.reference_size:,} reference rows"
    )


def format_reference_prior(prior: BaseReferencePrior) -> Table:
    """Return the table that `lsth estimate` and `lsth inspect` print."""
    spec = prior.spec
    columns = f"{len(prior.whitening.mean):,} {'standardized ' * spec.standardize}features"
    fields = [
        ("id", prior.id),
        ("reference", f"{spec.reference_size:,} rows, {columns}"),
        ("batch", f"{spec.n:,} rows, {spec.n_components} components"),
        ("samples", f"{prior.samples:,} of {spec.held_out_count:,} rows, seed {spec.seed}"),
        ("bound", f"{prior.bound:.4g} on the whitened covariance"),
        ("false alarms", format_false_alarm_rate(prior)),
    ]
    return build_table(f"Reference prior {format_cell(prior.store or '')}".strip(), (), fields)


def build_reference_report(prior: BaseReferencePrior) -> Report:
    """Build the report on `prior`. Its CSV has the statistics of each sample."""
    return Report(
        "reference-prior",
        prior.store or prior.id,
        "finished",
        [format_reference_prior(prior)],
        summarize_reference_prior(prior),
        lambda: [STATISTICS, *prior.statistics.tolist()],
    )

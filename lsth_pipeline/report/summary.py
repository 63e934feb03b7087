"""Summaries of priors and results: JSON objects, and (name, value) fields for tables."""

from collections.abc import Iterable, Mapping
from typing import Any

from rich.table import Table

from lsth_pipeline.prior.calibration import BasePrior
from lsth_pipeline.prior.spec import Spec
from lsth_pipeline.program.point import Constraint
from lsth_pipeline.program.result import BaseResult, Status
from lsth_pipeline.report.assignments import list_assignment_fields, summarize_assignment
from lsth_pipeline.report.cuts import list_cut_fields, summarize_cuts
from lsth_pipeline.report.labels import format_formula
from lsth_pipeline.report.text import build_table, format_cell, join_truncated
from lsth_pipeline.store.results import serialize_constraint, serialize_scaling

type Fields = list[tuple[str, object]]


def format_description(description: Mapping[str, Any]) -> str:
    """Format the stored description of a problem or an ensemble as "name (parameter value, …)"."""
    parameters = [
        _format_parameter(name, value)
        for name, value in description.items()
        if name not in ("name", "weights")
    ]
    return description["name"] + (f" ({', '.join(parameters)})" if parameters else "")


def _format_parameter(name: str, value: object) -> str:
    if isinstance(value, list) and name not in ("coefficients", "strength"):
        return f"{len(value)} {name}"
    return f"{name} {format_description(value) if isinstance(value, dict) else value}"


def get_row_labels(result: BaseResult, rows: Iterable[int]) -> list[str]:
    """Return the input's label for each index in `rows`, or the index if it has no labels."""
    return [result.labels[row] if result.labels else str(row) for row in rows]


def summarize_prior(prior: BasePrior) -> dict[str, Any]:
    """Return the object that `lsth estimate --json` prints."""
    return {
        "id": prior.id,
        "store": prior.store,
        **prior.spec.to_dict(),
        "samples": prior.samples,
        "calibration_samples": prior.calibration_samples,
        "alpha_achieved": prior.alpha_achieved,
        "thresholds": dict(zip(prior.spec.layout.families, prior.thresholds.tolist(), strict=True)),
        "provenance": prior.provenance,
    }


def summarize_result(result: BaseResult) -> dict[str, Any]:
    """Return the object that `lsth solve --json` prints."""
    return {
        "status": result.status.value,
        "source": result.source,
        "interpretation": result.interpretation,
        "bounds_source": "ensemble",
        "objective": result.objective,
        "expected_loss": result.expected_loss if result.status.is_certified else None,
        "diagnosis": result.diagnosis,
        "suggested_epsilon": result.suggested_epsilon,
        "epsilon": result.epsilon,
        "corruption": result.corruption,
        "solver": result.solver,
        "backend": result.backend,
        "basis": result.basis,
        "norm_check": result.norm_check,
        "norm_failure_probability": result.norm_failure_probability,
        "tree_share": result.tree_share,
        "corrupted": result.corrupted.tolist(),
        "corrupted_labels": get_row_labels(result, result.corrupted),
        "violated": [str(constraint) for constraint in result.violated],
        "constraints": [serialize_constraint(constraint) for constraint in result.constraints],
        "scaling": serialize_scaling(result.scaling),
        "prior": summarize_prior(result.prior),
        "labels": result.labels,
        **summarize_cuts(result),
        **summarize_assignment(result),
        "v": result.v.tolist(),
        "rounded": result.rounded.tolist(),
        "solution": result.solution.tolist(),
    }


def list_spec_fields(spec: Spec) -> Fields:
    """Return the table rows that describe `spec`."""
    return [
        ("problem", f"{format_description(spec.problem)}, {spec.steps} steps"),
        ("ensemble", f"{format_description(spec.ensemble)}, n = {spec.n:,}"),
        ("degree", f"{spec.degree} ({len(spec.layout.trees)} trees)"),
    ]


def list_prior_fields(prior: BasePrior) -> Fields:
    """Return the table rows that describe the spec, the samples and the id of `prior`."""
    spec = prior.spec
    alpha = f"{spec.alpha:g}"
    if prior.alpha_achieved > spec.alpha:
        alpha += f" requested, {prior.alpha_achieved:.3g} achieved (too few samples)"
    seeds = " + ".join(map(str, spec.seeds))
    samples = f"{prior.samples:,} ({prior.calibration_samples:,} for calibration), seed {seeds}"
    return [*list_spec_fields(spec), ("samples", samples), ("alpha", alpha), ("id", prior.id)]


def list_result_fields(result: BaseResult) -> Fields:
    """Return the table rows that describe the outcome of a solve and its parameters."""
    prior = result.prior
    labels = get_row_labels(result, result.corrupted)
    corrupted_rows = f"{len(labels)} of {prior.spec.n}"
    if labels:
        corrupted_rows += f": {join_truncated(labels)}"
    problem = format_description(prior.spec.problem)
    ensemble = format_description(prior.spec.ensemble)
    expected_loss = "unknown" if result.diagnosis else f"{result.expected_loss:.4f}"
    norm_check = result.norm_check.capitalize()
    if probability := result.norm_failure_probability:
        norm_check += f", failure probability at most {probability:g}"
    fields: Fields = [
        ("status", result.status),
        (get_flagged_rows_name(result.status), corrupted_rows),
        ("corruption model", result.corruption),
        *([("expected loss", expected_loss)] if result.status.is_certified else []),
        ("objective", f"{result.objective:.10g}"),
        *list_cut_fields(result),
        *list_assignment_fields(result),
        ("problem", f"{problem}, epsilon {result.epsilon:g}, basis {result.basis}"),
        ("prior", f"{ensemble}, {prior.samples:,} samples, id {result.prior_id}"),
        ("solver", result.solver),
        ("SDP backend", result.backend or "none"),
        ("norm check", norm_check),
    ]
    if result.source and result.interpretation:
        fields.append(("read as", result.interpretation))
    if prior.store:
        fields.append(("prior store", prior.store))
    if result.basis == "trees":
        fields.append(("fraction in tree span", result.tree_share))
    if result.diagnosis:
        fields.append(("diagnosis", result.diagnosis))
    return fields + [("violated", format_constraint(constraint)) for constraint in result.violated]


def get_flagged_rows_name(status: Status) -> str:
    """Return the term for `result.corrupted`. Without a certificate, they are candidates."""
    return "corrupted rows" if status.is_certified else "candidate rows"


def format_constraint(constraint: Constraint) -> Constraint:
    """Return `constraint` with its stored label replaced by a formula."""
    return constraint._replace(statistic=format_formula(constraint.statistic))


def format_result(result: BaseResult) -> Table:
    """Return the table that `lsth solve` prints."""
    return build_table(format_cell(result.source or "Result"), (), list_result_fields(result))

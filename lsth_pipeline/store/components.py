"""The Zarr format of a robust PCA: a result store with the attribute `components_of`.

Every stored key is a string literal, so renaming an attribute cannot change the format.
"""

from typing import Any

import numpy as np

from lsth_pipeline.files.location import PathOrURL
from lsth_pipeline.files.nesting import PathIndex
from lsth_pipeline.pca.reference_prior import BaseReferencePrior
from lsth_pipeline.pca.result import Components, MatrixComponents, OutlierGroup, TableComponents
from lsth_pipeline.program.result import Status
from lsth_pipeline.store import records
from lsth_pipeline.store.references import deserialize_reference_prior, serialize_reference_prior
from lsth_pipeline.store.results import RESULT

KIND_ATTRIBUTE = "components_of"  # "matrix" or "table"; absent from the result of an AMP solve
PRIOR_PREFIX = "prior_"  # of the variables that hold a copy of the reference prior

type Variables = dict[str, records.Variable]


def write_matrix_components(path: PathOrURL, result: MatrixComponents, overwrite: bool) -> None:
    """Write `result` as a Zarr store at `path`, or raise `InputError` if that is unsafe."""
    variables: Variables = {
        "v": (("row",), result.v),
        "vectors": (("row", "component"), result.vectors),
        "patch": (("corrupted_row", "patch_column"), result.patch),
    }
    attributes = {KIND_ATTRIBUTE: "matrix", "matrix_kind": result.matrix_kind}
    _write_components(path, result, variables, attributes, overwrite)


def read_matrix_components[R: MatrixComponents](path: PathOrURL, result_type: type[R]) -> R:
    """Read the store at `path`, or raise `StoreError` if it is missing or damaged."""
    with records.open_record(path, RESULT) as (arrays, attributes):
        return result_type(
            **_deserialize_components(arrays, attributes),
            vectors=arrays["vectors"],
            patch=arrays["patch"],
            matrix_kind=attributes["matrix_kind"],
        )


def write_table_components(path: PathOrURL, result: TableComponents, overwrite: bool) -> None:
    """Write `result` as a Zarr store at `path`, or raise `InputError` if that is unsafe."""
    variables: Variables = {
        "components": (("component", "feature"), result.components),
        "scores": (("row", "component"), result.scores),
        "denoised_scores": (("row", "component"), result.denoised_scores),
        "mean": (("feature",), result.mean),
        "scale": (("feature",), result.scale),
    }
    if result.feature_names is not None:
        variables["feature_name"] = (("feature",), np.array(result.feature_names))
    annotations = result.annotations or {}
    for index, values in enumerate(annotations.values()):
        variables[f"annotation_{index}"] = (("row",), np.array(values))
    attributes = {
        KIND_ATTRIBUTE: "table",
        "total_variance": result.total_variance,
        "annotations": list(annotations),
    }
    if result.row_prices is not None and result.dual_factor is not None:
        prior_variables, attributes["reference_prior"] = serialize_reference_prior(
            result.prior, PRIOR_PREFIX
        )
        variables |= prior_variables | {
            "row_prices": (("row",), result.row_prices),
            "dual_factor": (("dual_direction", "feature"), result.dual_factor),
        }
    _write_components(path, result, variables, attributes, overwrite)


def read_table_components[R: TableComponents](
    path: PathOrURL, result_type: type[R], prior_type: type[BaseReferencePrior]
) -> R:
    """Read the store at `path`, or raise `StoreError` if it is missing or damaged."""
    with records.open_record(path, RESULT) as (arrays, attributes):
        prior = None
        if "reference_prior" in attributes:
            record = records.Record(arrays, attributes["reference_prior"])
            prior = deserialize_reference_prior(record, prior_type, PRIOR_PREFIX)
        annotations = {
            name: tuple(arrays[f"annotation_{index}"].tolist())
            for index, name in enumerate(attributes["annotations"])
        }
        return result_type(
            **_deserialize_components(arrays, attributes),
            components=arrays["components"],
            scores=arrays["scores"],
            denoised_scores=arrays["denoised_scores"],
            prior=prior,
            row_prices=arrays.get("row_prices"),
            dual_factor=arrays.get("dual_factor"),
            mean=arrays["mean"],
            scale=arrays["scale"],
            total_variance=attributes["total_variance"],
            feature_names=_read_strings(arrays, "feature_name"),
            annotations=annotations or None,
        )


def _write_components(
    path: PathOrURL,
    result: Components,
    variables: Variables,
    attributes: dict[str, Any],
    overwrite: bool,
) -> None:
    PathIndex([result.source]).require_disjoint(path)
    variables = variables | {
        "corrupted": (("corrupted_row",), result.corrupted),
        "eigenvalues": (("component",), result.eigenvalues),
        "original_scores": (("row", "component"), result.original_scores),
    }
    if result.labels is not None:
        variables["label"] = (("row",), np.array(result.labels))
    attributes = attributes | {
        "status": result.status.value,
        "bounds_source": result.bounds_source,
        "corruption": result.corruption,
        "outlier_groups": [serialize_group(group) for group in result.outlier_groups],
        "diagnosis": result.diagnosis,
        "suggested_epsilon": result.suggested_epsilon,
        "variance_bound": result.variance_bound,
        "epsilon": result.epsilon,
        "n": len(result.original_scores),
        "matrix_id": result.matrix_id,
        "source": result.source,
        "settings_id": result.settings_id,
        "interpretation": result.interpretation,
        "read_options": result.read_options,
    }
    records.save_record(path, RESULT, variables, attributes, overwrite)


def _deserialize_components(arrays: dict[str, Any], attributes: dict[str, Any]) -> dict[str, Any]:
    groups = tuple(
        OutlierGroup(
            np.array(group["rows"], int), group["fraction"], group["effect"], group["is_flagged"]
        )
        for group in attributes["outlier_groups"]
    )
    return {
        "status": Status(attributes["status"]),
        "corrupted": arrays["corrupted"],
        "outlier_groups": groups,
        "diagnosis": attributes["diagnosis"],
        "suggested_epsilon": attributes["suggested_epsilon"],
        "eigenvalues": arrays["eigenvalues"],
        "variance_bound": attributes["variance_bound"],
        "original_scores": arrays["original_scores"],
        "epsilon": attributes["epsilon"],
        "matrix_id": attributes["matrix_id"],
        "bounds_source": attributes["bounds_source"],
        "corruption": attributes["corruption"],
        "source": attributes["source"],
        "settings_id": attributes.get("settings_id"),
        "interpretation": attributes["interpretation"],
        "read_options": attributes["read_options"],
        "labels": _read_strings(arrays, "label"),
    }


def serialize_group(group: OutlierGroup) -> dict[str, Any]:
    """Return the JSON form of `group`, which stores and `--json` share."""
    return {
        "rows": group.rows.tolist(),
        "fraction": group.fraction,
        "effect": group.effect,
        "is_flagged": group.is_flagged,
    }


def _read_strings(arrays: dict[str, Any], name: str) -> tuple[str, ...] | None:
    return tuple(arrays[name].tolist()) if name in arrays else None

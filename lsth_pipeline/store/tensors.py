"""The Zarr formats of a completion and of a refutation.

The string literals in this module define the formats, and must not change. Version 2 of a
completion adds the attribute "transform", which is "none" for version 1.
"""

import numpy as np

from lsth_pipeline.files.location import PathOrURL
from lsth_pipeline.files.tensors.layout import Layout
from lsth_pipeline.store.records import Format, open_record, save_record
from lsth_pipeline.tensor.atoms import Atoms
from lsth_pipeline.tensor.completion.results import CompletionResult
from lsth_pipeline.tensor.completion.transforms import TRANSFORMS
from lsth_pipeline.tensor.refutation.certificates import RefutationResult

COMPLETION = Format("completion", 2)
REFUTATION = Format("refutation", 1)


def save_completion(
    path: PathOrURL, result: CompletionResult, layout: Layout, overwrite: bool
) -> None:
    """Write the weights, factors and labels as arrays, and the diagnostics as attributes."""
    variables: dict = {"weights": (("atom",), result.atoms.weights)}
    for mode, factor in enumerate(result.atoms.factors):
        dimension = f"mode_{mode}"
        is_empty = np.isin(np.arange(len(factor)), result.empty_slices[mode])
        variables[f"factor_{mode}"] = (dimension, "atom"), factor
        variables[f"is_empty_{mode}"] = (dimension,), is_empty
        if layout.labels:  # xarray uses an array named after its dimension as the coordinate.
            variables[dimension] = (dimension,), np.array(layout.labels[mode])
    attributes = {
        "solver": result.solver,
        "loss": result.loss,
        "transform": result.transform,
        "observed": result.observed,
        "noise": result.noise,
        "held_out_error": result.held_out_error,
        "program_value": result.program_value,
        "determined": result.determined,
        "warnings": result.warnings,
        "shape": result.atoms.shape,
        "modes": layout.modes,
        "first": layout.first_index,
    }
    save_record(path, COMPLETION, variables, attributes, overwrite)


def load_completion(path: PathOrURL) -> tuple[CompletionResult, Layout]:
    """Read a store written by `save_completion`."""
    with open_record(path, COMPLETION) as (arrays, attributes):
        modes = range(len(attributes["shape"]))
        transform = attributes["transform"] if attributes["format_version"] > 1 else "none"
        if transform not in TRANSFORMS:
            raise ValueError(f"unknown transform {transform!r}")
        result = CompletionResult(
            atoms=Atoms(arrays["weights"], tuple(arrays[f"factor_{mode}"] for mode in modes)),
            solver=attributes["solver"],
            loss=attributes["loss"],
            observed=attributes["observed"],
            noise=attributes["noise"],
            held_out_error=attributes["held_out_error"],
            program_value=attributes["program_value"],
            empty_slices=tuple(
                tuple(np.flatnonzero(arrays[f"is_empty_{mode}"]).tolist()) for mode in modes
            ),
            determined=attributes["determined"],
            warnings=tuple(attributes["warnings"]),
            transform=transform,
        )
        labels = tuple(
            tuple(arrays[f"mode_{mode}"].tolist()) for mode in modes if f"mode_{mode}" in arrays
        )
        mode_names = tuple(attributes["modes"] or ())
        return result, Layout(mode_names or None, labels or None, attributes["first"])


def save_refutation(path: PathOrURL, result: RefutationResult, overwrite: bool) -> None:
    """Write each diagonal of the certificate as an array, and the bound as attributes."""
    variables = {
        name: ((f"{name}_row",), diagonal) for name, diagonal in result.certificate.items()
    }
    attributes = {
        "kind": result.kind,
        "variables": result.variables,
        "clauses": result.clauses,
        "digest": result.digest,
        "satisfiable": result.satisfiable,
        "failure_probability": result.failure_probability,
    }
    save_record(path, REFUTATION, variables, attributes, overwrite)


def load_refutation(path: PathOrURL) -> RefutationResult:
    """Read a store written by `save_refutation`."""
    with open_record(path, REFUTATION) as (arrays, attributes):
        return RefutationResult(
            kind=str(attributes["kind"]),
            variables=int(attributes["variables"]),
            clauses=int(attributes["clauses"]),
            digest=str(attributes["digest"]),
            satisfiable=int(attributes["satisfiable"]),
            failure_probability=float(attributes["failure_probability"]),
            certificate={name: diagonal.astype(float) for name, diagonal in arrays.items()},
        )

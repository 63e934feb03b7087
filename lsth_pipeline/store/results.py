"""The Zarr format of a result: one record, which includes a copy of the prior's bounds.

Every stored key is a string literal, so renaming an attribute cannot change the format.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lsth_pipeline.corruption.base import Proof
from lsth_pipeline.files.location import Location, PathOrURL
from lsth_pipeline.files.nesting import PathIndex
from lsth_pipeline.linalg.scaling import Scaling
from lsth_pipeline.prior.calibration import BasePrior
from lsth_pipeline.program.atoms import Atoms
from lsth_pipeline.program.point import Constraint, ScoredSolution
from lsth_pipeline.program.result import BaseResult, Status
from lsth_pipeline.store import records
from lsth_pipeline.store.priors import deserialize_prior, serialize_prior
from lsth_pipeline.store.records import Format, Record

RESULT = Format("result", 1)


def write_result(path: PathOrURL, result: BaseResult, overwrite: bool) -> None:
    """Write `result` as a Zarr store at `path`.

    Raises:
        InputError: `path` overlaps the result's matrix or prior, is inside a store, or exists and
            may not be replaced.
    """
    PathIndex([result.source, result.prior.store]).require_disjoint(path)
    prior_variables, prior_attributes = serialize_prior(result.prior)
    variables: dict[str, records.Variable] = {
        "v": (("row",), result.v),
        "rounded": (("row",), result.rounded),
        "solution": (("row",), result.solution),
        "row_log_odds": (("row",), result.row_log_odds),
        "corrupted": (("corrupted_row",), result.corrupted),
        "moments": (("atom", "feature", "other_feature"), result.moments),
        "lanczos": (("matrix", "band", "lanczos_step"), result.lanczos),
        "atom_rows": (("block_row",), result.atoms.rows),
        "atom_rewritten": (("atom", "block_row"), result.atoms.rewritten),
        "atom_blocks": (("atom", "block_row", "other_block_row"), result.atoms.blocks),
        **{f"prior_{name}": variable for name, variable in prior_variables.items()},
    }
    if result.atoms.strips is not None:
        variables["atom_strips"] = (("atom", "block_row", "row"), result.atoms.strips)
    if result.atoms.entries is not None:
        variables["atom_entries"] = (("entry", "axis"), result.atoms.entries)
    if result.spectra is not None:
        variables["spectra"] = (("matrix", "eigenvalue"), result.spectra)
    if result.trailing_vectors is not None:
        variables["trailing_vectors"] = (("row", "trailing_component"), result.trailing_vectors)
    if result.labels is not None:
        variables["label"] = (("row",), np.array(result.labels))
    if result.unrepaired is not None:
        variables["solution_as_given"] = (("row",), result.unrepaired.solution)
    if result.proof is not None:
        for name, values in result.proof.witness.items():
            dimensions = tuple(f"{name}_{axis}" for axis in range(values.ndim))
            variables[f"proof_{name}"] = (dimensions, values)
    attributes = {
        "objective": result.objective,
        "expected_loss": result.expected_loss,
        "diagnosis": result.diagnosis,
        "suggested_epsilon": result.suggested_epsilon,
        "prior_id": result.prior_id,
        "matrix_id": result.matrix_id,
        "epsilon": result.epsilon,
        "basis": result.basis,
        "corruption": result.corruption,
        "masked_block": result.atoms.is_masked,
        "seed": result.seed,
        "solver": result.solver,
        "backend": result.backend,
        "norm_check": result.norm_check,
        "tree_share": result.tree_share,
        "source": result.source,
        "interpretation": result.interpretation,
        "read_options": result.read_options,
        "settings_id": result.settings_id,
        "prior_store": result.prior.store and str(Location(result.prior.store).absolute()),
        "status": result.status.value,
        "scaling": serialize_scaling(result.scaling),
        "constraints": [serialize_constraint(constraint) for constraint in result.constraints],
        "proof": result.proof.kind if result.proof else None,
        "objective_as_given": result.unrepaired.objective if result.unrepaired else None,
        "prior": prior_attributes,
    }
    records.save_record(path, RESULT, variables, attributes, overwrite)


def read_result[ResultT: BaseResult](
    path: PathOrURL, result_type: type[ResultT], prior_type: type[BasePrior]
) -> ResultT:
    """Read the store at `path` as a `result_type` whose prior is a `prior_type`.

    Raises:
        StoreError: The store is missing, damaged, or not a result of a supported version.
    """
    with records.open_record(path, RESULT) as (arrays, attributes):
        prior_record = Record(_select_by_prefix(arrays, "prior_"), attributes["prior"])
        proof = unrepaired = None
        if attributes["proof"]:
            proof = Proof(attributes["proof"], _select_by_prefix(arrays, "proof_"))
        if "solution_as_given" in arrays:
            unrepaired = ScoredSolution(
                arrays["solution_as_given"], attributes["objective_as_given"]
            )
        return result_type(
            status=Status(attributes["status"]),
            v=arrays["v"],
            rounded=arrays["rounded"],
            solution=arrays["solution"],
            objective=attributes["objective"],
            corrupted=arrays["corrupted"],
            expected_loss=attributes["expected_loss"],
            diagnosis=attributes["diagnosis"],
            suggested_epsilon=attributes["suggested_epsilon"],
            prior=replace(
                deserialize_prior(prior_record, prior_type), store=attributes.get("prior_store")
            ),
            prior_id=attributes["prior_id"],
            matrix_id=attributes["matrix_id"],
            scaling=_deserialize_scaling(attributes["scaling"]),
            epsilon=attributes["epsilon"],
            basis=attributes["basis"],
            corruption=attributes.get("corruption", "block"),
            seed=attributes["seed"],
            atoms=Atoms(
                arrays["atom_rows"],
                arrays["atom_rewritten"],
                arrays["atom_blocks"],
                arrays.get("atom_strips"),
                arrays.get("atom_entries"),
                is_masked=attributes.get("masked_block", True),
            ),
            moments=arrays["moments"],
            proof=proof,
            solver=attributes["solver"],
            backend=attributes["backend"],
            norm_check=attributes["norm_check"],
            constraints=tuple(map(_deserialize_constraint, attributes["constraints"])),
            tree_share=attributes["tree_share"],
            row_log_odds=arrays["row_log_odds"],
            lanczos=arrays["lanczos"],
            source=attributes["source"],
            interpretation=attributes.get("interpretation"),
            read_options=attributes.get("read_options", {}),
            settings_id=attributes.get("settings_id"),
            labels=tuple(arrays["label"].tolist()) if "label" in arrays else None,
            unrepaired=unrepaired,
            spectra=arrays.get("spectra"),
            trailing_vectors=arrays.get("trailing_vectors"),
        )


def serialize_scaling(scaling: Scaling) -> dict[str, float]:
    """Return the JSON form of `scaling`, which stores and `--json` share."""
    return {"centre": scaling.centre, "scale": scaling.scale, "diagonal": scaling.diagonal}


def _deserialize_scaling(stored: Mapping[str, float]) -> Scaling:
    return Scaling(stored["centre"], stored["scale"], stored["diagonal"])


def serialize_constraint(constraint: Constraint) -> dict[str, Any]:
    """Return the JSON form of `constraint`, which stores and `--json` share."""
    return {
        "family": constraint.family,
        "statistic": constraint.statistic,
        "value": constraint.value,
        "low": constraint.low,
        "high": constraint.high,
        "usage": constraint.usage,
    }


def _deserialize_constraint(stored: Mapping[str, Any]) -> Constraint:
    return Constraint(
        stored["family"],
        stored["statistic"],
        stored["value"],
        stored["low"],
        stored["high"],
        stored["usage"],
    )


def _select_by_prefix(arrays: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Return the arrays whose names start with `prefix`, keyed by the rest of the name."""
    return {
        name.removeprefix(prefix): values
        for name, values in arrays.items()
        if name.startswith(prefix)
    }

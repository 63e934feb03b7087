"""The state-evolution prediction of a prior's statistics."""

from typing import NamedTuple

import numpy as np

from lsth_pipeline.amp import PROBLEMS
from lsth_pipeline.ensembles import ENSEMBLES
from lsth_pipeline.errors import InputError
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.prior.asymptotics import compute_builtin_limits
from lsth_pipeline.prior.spec import Spec


class Prediction(NamedTuple):
    """The predicted means by index in the layout, or the reason that there are none."""

    values: dict[int, float]
    unavailable_reason: str = ""


def predict_statistics(spec: Spec, limit: Array | None = None) -> Prediction:
    """Select the limits of the objective, the overlap with **1** and the iterates' moments.

    Without a stored `limit`, they are computed for a built-in problem and ensemble only, so a store
    cannot execute other code.
    """
    layout, reason = spec.layout, ""
    if limit is None or np.isnan(limit[layout["quadratic"].start]):
        for role, description, registry in (
            ("problem", spec.problem, PROBLEMS),
            ("ensemble", spec.ensemble, ENSEMBLES),
        ):
            if "code" in description or description.get("name") not in list(registry):
                return Prediction(
                    {}, f"the {role} is not built in; pass it to lsth.state_evolution"
                )
        try:
            limit, _, reason = compute_builtin_limits(spec)
        except InputError as error:
            return Prediction({}, str(error))
    indices = range(layout.size)
    selected = [
        *indices[layout["quadratic"]][:2],
        layout["overlap"].start,
        *indices[layout["iterate_moment"]],
    ]
    return Prediction({i: float(limit[i]) for i in selected if not np.isnan(limit[i])}, reason)

"""The view of a prior: its statistics as labelled arrays for xarray."""

from typing import Any

import numpy as np

from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.prior.calibration import BasePrior
from lsth_pipeline.prior.layout import ITERATE_POWERS, ConstraintKind
from lsth_pipeline.prior.observables import index_observables
from lsth_pipeline.prior.summaries import QUANTILE_LEVELS
from lsth_pipeline.store.records import Variable, Variables


def label_statistics(prior: BasePrior) -> Variables:
    """Return the coordinates, the thresholds, and a `{family}_{summary}` array for each pair."""
    layout = prior.spec.layout
    trees = np.array(layout.trees)
    lumber = np.array([str(term) for term in layout.lumber])
    coordinates = {
        "tree": trees,
        "other_tree": trees,
        "lumber": lumber,
        "other_lumber": lumber,
        "form": np.array(layout.format_labels("quadratic")),
        "step": np.arange(1, prior.spec.steps + 1),
        "power": np.arange(1, ITERATE_POWERS + 1),
        "family": np.array(list(layout.families)),
    }
    if prior.quantiles is not None:
        coordinates["quantile"] = np.array(QUANTILE_LEVELS)
    if prior.spec.statistic_names:
        coordinates["custom"] = np.array(prior.spec.statistic_names)
    variables: dict[str, Variable] = {
        name: ((name,), labels) for name, labels in coordinates.items()
    }
    variables["threshold"] = (("family",), prior.thresholds)
    dimensions = {
        "tree_gram": ("tree", "other_tree"),
        "lumber_gram": ("lumber", "other_lumber"),
        "overlap": ("lumber",),
        "quadratic": ("form",),
        "iterate_moment": ("step", "power"),
        "tree_sup": ("tree",),
        "signal_overlap": ("step",),
        "signal_mse": ("step",),
        "custom": ("custom",),
    }
    pair_indices = {
        "tree_gram": layout.tree_pair_indices,
        "lumber_gram": layout.lumber_pair_indices,
    }

    def add_variables(name: str, indices: Any, summaries: dict[str, Array | None]) -> None:
        axes = dimensions.get(name, ())
        shape = [len(coordinates[axis]) for axis in axes]
        for suffix, values in summaries.items():
            if values is not None and not np.isnan(selected := values[..., indices]).all():
                leading_axes = ("quantile",) * (values.ndim - 1)
                labelled = selected.reshape([*values.shape[:-1], *shape])
                variables[f"{name}_{suffix}"] = (*leading_axes, *axes), labelled

    summaries = _name_summaries(prior.mean, prior.std, prior.quantiles, prior.limit, prior.samples)
    for name, family in layout.families.items():
        low = prior.low if family.constraint_kind is ConstraintKind.MEAN else None
        indices = pair_indices.get(name, family.span)
        add_variables(name, indices, summaries | {"low": low, "high": prior.high})
    if prior.observables is not None:
        custom_count, size = len(prior.spec.statistic_names), len(prior.observables.mean)
        for name, span in index_observables(prior.spec.steps, custom_count, size).items():
            add_variables(name, span, _name_summaries(*prior.observables, prior.samples))
    return variables


def _name_summaries(
    mean: Array, std: Array, quantiles: Array | None, limit: Array | None, sample_count: int
) -> dict[str, Array | None]:
    """Key the summaries by the suffixes of their variables."""
    standard_error = std / np.sqrt(sample_count)
    return {
        "mean": mean,
        "std": std,
        "standard_error": standard_error,
        "quantile": quantiles,
        "limit": limit,
    }

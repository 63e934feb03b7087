"""Priors as labelled datasets and as long tables. xarray and pandas are imported on first use."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lsth_pipeline.errors import InputError
from lsth_pipeline.prior.calibration import BasePrior
from lsth_pipeline.prior.observables import index_observables
from lsth_pipeline.prior.summaries import QUANTILE_LEVELS
from lsth_pipeline.report.summary import format_description
from lsth_pipeline.store.view import label_statistics

if TYPE_CHECKING:
    import pandas
    import xarray

QUANTILE_COLUMNS = [f"quantile_{level:g}" for level in QUANTILE_LEVELS]


def get_coordinates(prior: BasePrior) -> dict[str, Any]:
    """Return the scalars that identify `prior` among others, in the order in which they sort."""
    spec = prior.spec
    is_spiked = spec.ensemble["name"] == "spiked"
    return {
        "problem": format_description(spec.problem),
        "noise": format_description(spec.ensemble["noise"] if is_spiked else spec.ensemble),
        "strength": float(np.max(spec.ensemble["strength"])) if is_spiked else 0.0,
        "ensemble": format_description(spec.ensemble),
        "steps": spec.steps,
        "degree": spec.degree,
        "alpha": spec.alpha,
        "seed": spec.seed,
        "n": spec.n,
        "samples": prior.samples,
        "id": prior.id,
        "store": prior.store or "",
    }


def get_sort_key(prior: BasePrior) -> tuple[Any, ...]:
    """Return the key that orders priors by their coordinates."""
    return tuple(get_coordinates(prior).values())


def combine_priors(priors: Sequence[BasePrior]) -> xarray.Dataset:
    """Concatenate the priors' labelled statistics along the dimension "prior"."""
    import xarray

    if not priors:
        raise InputError("expected at least one prior; got an empty list")
    datasets = [xarray.Dataset(label_statistics(prior)) for prior in priors]
    # An outer join would sort the labels of trees as strings, instead of by degree.
    labels: dict[Any, dict[Any, None]] = {}
    for dataset in sorted(datasets, key=lambda dataset: -dataset.sizes["tree"]):
        for dimension, index in dataset.indexes.items():
            labels.setdefault(dimension, {}).update(dict.fromkeys(index))
    aligned = [
        dataset.reindex({dimension: list(labels[dimension]) for dimension in dataset.indexes})
        for dataset in datasets
    ]
    combined = xarray.concat(aligned, "prior", data_vars="all", join="outer")
    rows = [get_coordinates(prior) for prior in priors]
    return combined.assign_coords(
        {name: ("prior", [row[name] for row in rows]) for name in rows[0]}
    )


def tabulate_statistics(prior: BasePrior) -> pandas.DataFrame:
    """Return one row for each statistic and observable, with NaN for what `prior` lacks."""
    import pandas

    layout = prior.spec.layout
    labels = [(name, label) for name in layout.families for label in layout.format_labels(name)]
    low = np.where(layout.is_upper_bound, np.nan, prior.low)
    parts: list[tuple[Any, ...]] = [
        (labels, prior.mean, prior.std, prior.quantiles, prior.limit, low, prior.high)
    ]
    if prior.observables is not None:
        labels = list(_generate_observable_labels(prior, len(prior.observables.mean)))
        parts.append((labels, *prior.observables, None, None))
    tables = []
    for labels, mean, std, quantiles, limit, low, high in parts:
        table = pandas.DataFrame(labels, columns=["family", "statistic"])
        columns = {"mean": mean, "standard_error": std / prior.samples**0.5, "std": std}
        columns |= {"limit": limit, "low": low, "high": high}
        for index, name in enumerate(QUANTILE_COLUMNS):
            columns[name] = None if quantiles is None else quantiles[index]
        tables.append(table.assign(**columns).astype(dict.fromkeys(columns, float)))
    return pandas.concat(tables, ignore_index=True)


def _generate_observable_labels(prior: BasePrior, size: int) -> Iterator[tuple[str, str]]:
    """Yield the family and the label of each of the `size` observables, in their stored order."""
    steps, names = prior.spec.steps, prior.spec.statistic_names
    for family in index_observables(steps, len(names), size):
        formula = "cos²({}, s)" if family.endswith("overlap") else "‖{} - s‖²"
        if family.startswith("signal"):
            yield from ((family, formula.format(f"x{step + 1}")) for step in range(steps))
        elif family.startswith("output"):
            yield family, formula.format("v")
        else:
            yield from ((family, name) for name in names)


def generate_csv_rows(table: pandas.DataFrame) -> Iterator[Sequence[object]]:
    """Yield the header of `table`, then its rows, with None for each missing value."""
    yield list(table.columns)
    yield from table.astype(object).where(table.notna(), None).itertuples(index=False)

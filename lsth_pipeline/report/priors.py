"""The report on a prior, finished or unfinished."""

from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from rich.table import Table

from lsth_pipeline.prior.calibration import BasePrior
from lsth_pipeline.prior.layout import ITERATE_POWERS, ConstraintKind
from lsth_pipeline.report.datasets import generate_csv_rows, tabulate_statistics
from lsth_pipeline.report.document import Report
from lsth_pipeline.report.grids import tabulate_priors
from lsth_pipeline.report.labels import build_notation_table, format_formula, format_tree
from lsth_pipeline.report.page import Plot, Section, TreeGallery
from lsth_pipeline.report.plots import priors as plots
from lsth_pipeline.report.prediction import Prediction, predict_statistics
from lsth_pipeline.report.summary import list_prior_fields, list_spec_fields, summarize_prior
from lsth_pipeline.report.text import build_table, format_cell
from lsth_pipeline.store.priors import PriorStore

COLUMNS = "family", "statistic", "mean", "standard_error", "std", "low", "high"
MAX_TREES_LISTED = 17  # the number of trees of degree at most 4
MAX_TREES_DRAWN = 37  # the number of trees of degree at most 5


class _StatisticRow(NamedTuple):
    """The values of `COLUMNS` for one statistic."""

    family: str
    label: str
    mean: float
    standard_error: float
    std: float
    low: float | None  # None if the statistic has only an upper bound
    high: float


def build_brief_prior_report(prior: BasePrior) -> Report:
    """Build the report that a notebook displays, without reading a store or running AMP."""
    sections = (
        build_table("Prior", (), list_prior_fields(prior)),
        _build_tree_gallery(prior),
        _build_family_table(prior),
    )
    name = prior.store or f"n = {prior.spec.n:,}"
    return Report("prior", name, "", sections, summarize_prior(prior))


def build_store_report(store: PriorStore) -> Report:
    """Build the full report on the current prior of `store`, or on its progress if it has none."""
    if not store.count_current_samples():
        return _build_unfinished_report(store)
    prior, stored_count = store.read(), store.count_stored_samples()
    prediction = predict_statistics(prior.spec, prior.limit)
    get_history = cache(lambda: plots.compute_history(prior, store.read_batches(prior)))
    fields = list_prior_fields(prior)
    if stored_count > prior.samples:
        fields.append(("progress", f"an unfinished extension has reached {stored_count:,} samples"))
    sections: list[Section] = [
        build_table(f"Prior {format_cell(prior.store)}", (), [*fields, *prior.provenance.items()]),
        _build_tree_gallery(prior),
        Plot(
            "Gram matrix",
            "The mean inner product of each pair of trees, indexed as in the diagrams above.",
            partial(plots.plot_gram_matrix, prior),
        ),
        _build_family_table(prior),
        Plot(
            "Calibration deviations",
            "The range, quartiles and median, over the calibration samples, of each family's "
            "largest deviation divided by its slack. Red samples violate the bound, and are "
            "clipped at 2.",
            lambda: plots.plot_deviations(prior, get_history()),
        ),
        Plot(
            "Convergence",
            "The running mean after each batch, with a band of two standard errors.",
            lambda: plots.plot_convergence(get_history()),
        ),
        *_build_state_evolution_sections(prior, prediction),
        *_build_observable_tables(prior),
        _build_statistics_table(prior),
        build_notation_table(prior.spec.layout.families),
    ]
    data = summarize_prior(prior) | {
        "finished": True,
        "samples_stored": stored_count,
        "state_evolution": _summarize_prediction(prior, prediction),
    }
    get_csv_rows = partial(_generate_csv_rows, prior, prediction)
    return Report(
        "prior",
        str(prior.store),
        "finished",
        sections,
        data,
        get_csv_rows,
        lambda: generate_csv_rows(tabulate_priors({store.location.name: prior})),
    )


def _build_unfinished_report(store: PriorStore) -> Report:
    name, stored_count = str(store.location), store.count_stored_samples()
    progress = f"unfinished, with {stored_count:,} samples so far; rerun the estimate to resume it"
    fields = [*list_spec_fields(store.spec), ("progress", progress)]
    table = build_table(f"Prior {format_cell(name)}", (), fields)
    data = {
        "store": name,
        **store.spec.to_dict(),
        "finished": False,
        "samples": 0,
        "samples_stored": stored_count,
    }
    return Report("prior", name, "unfinished", [table], data)


def _generate_statistic_rows(prior: BasePrior, indices: Iterable[int]) -> Iterator[_StatisticRow]:
    layout = prior.spec.layout
    columns = prior.mean, prior.standard_error, prior.std, prior.low, prior.high
    for index in indices:
        family = layout.get_family_at(index)
        label = layout.format_label(family.name, index - family.span.start)
        mean, standard_error, std, low, high = (float(column[index]) for column in columns)
        has_lower_bound = family.constraint_kind is ConstraintKind.MEAN
        yield _StatisticRow(
            family.name, label, mean, standard_error, std, low if has_lower_bound else None, high
        )


def _summarize_prediction(prior: BasePrior, prediction: Prediction) -> list[dict[str, Any]]:
    rows = _generate_statistic_rows(prior, prediction.values)
    return [
        {
            "family": row.family,
            "statistic": row.label,
            "mean": row.mean,
            "standard_error": row.standard_error,
            "prediction": predicted,
        }
        for row, predicted in zip(rows, prediction.values.values(), strict=True)
    ]


def _generate_csv_rows(prior: BasePrior, prediction: Prediction) -> Iterator[tuple[object, ...]]:
    yield *COLUMNS, "slack", "state_evolution"
    for index, row in enumerate(_generate_statistic_rows(prior, range(prior.spec.layout.size))):
        yield *row, float(prior.slack[index]), prediction.values.get(index)


def _build_tree_gallery(prior: BasePrior) -> TreeGallery:
    layout = prior.spec.layout
    squared_norms = prior.mean[layout.tree_pair_indices.diagonal()]
    overlaps = prior.mean[layout["overlap"]]
    caption = (
        "An edge multiplies by X, and sibling branches multiply entrywise. The root is hollow, and "
        "inner products are divided by n. The last line is the tree's label in exports."
    )
    if len(layout.trees) > MAX_TREES_DRAWN:
        caption += f" These are the first {MAX_TREES_DRAWN} of {len(layout.trees)} trees."
    lines_by_tree = {
        tree: [
            f"T = {format_tree(tree)}",
            f"⟨T, T⟩ = {squared_norms[index]:.4g}",
            f"⟨T, v⟩ = {overlaps[index]:z.3f}",
        ]
        for index, tree in enumerate(layout.trees[:MAX_TREES_DRAWN])
    }
    return TreeGallery("Trees", caption, lines_by_tree)


def _build_family_table(prior: BasePrior) -> Table:
    families = prior.spec.layout.families.values()
    rows = [
        (
            family.name,
            family.span.stop - family.span.start,
            float(threshold),
            family.constraint_kind.value,
        )
        for family, threshold in zip(families, prior.thresholds, strict=True)
    ]
    return build_table("Families", ("family", "statistics", "slack in std", "constraint"), rows)


def _build_state_evolution_sections(prior: BasePrior, prediction: Prediction) -> list[Section]:
    if prediction.unavailable_reason:
        fields = [("no prediction", prediction.unavailable_reason)]
        return [build_table("State evolution", (), fields)]
    span, steps = prior.spec.layout["iterate_moment"], prior.spec.steps
    moment_indices = np.arange(span.start, span.stop).reshape(steps, ITERATE_POWERS)
    # Of the iterates' moments, list only the even powers at the first, middle and last steps.
    listed_moments = moment_indices[[0, (steps - 1) // 2, -1], 1::2]
    indices = [
        index
        for index in prediction.values
        if index in listed_moments or index not in moment_indices
    ]
    rows = [
        (format_formula(row.label), prediction.values[index], row.mean, row.standard_error, row.std)
        for index, row in zip(indices, _generate_statistic_rows(prior, indices), strict=True)
    ]
    header = "statistic", "prediction", "Monte Carlo", "standard error", "std"
    return [
        build_table("State evolution (n → ∞, computed to about 1%)", header, rows),
        Plot(
            "Moments of the iterates",
            "The prediction is the limit as n → ∞, so a difference that decreases with n is "
            "expected.",
            partial(plots.plot_iterate_moments, prior, prediction),
        ),
    ]


def _build_observable_tables(prior: BasePrior) -> list[Table]:
    """Tabulate the output's recovery of the signal and the user's statistics, if there are any."""
    if prior.observables is None:
        return []
    table = tabulate_statistics(prior)
    columns = ["statistic", "mean", "standard_error", "std", "limit"]
    is_listed = table["family"].isin(["output_overlap", "output_mse", "custom"])
    _, *rows = generate_csv_rows(table.loc[is_listed, columns])
    header = [column.replace("_", " ") for column in columns]
    return [build_table("Statistics without bounds", header, rows)]


def _build_statistics_table(prior: BasePrior) -> Table:
    """Tabulate the first trees' norms and overlaps, the objective, and the matrix's norms."""
    layout = prior.spec.layout
    indices = [
        *layout.tree_pair_indices.diagonal()[1:MAX_TREES_LISTED],
        *range(layout.size)[layout["overlap"]][:4],
        layout["quadratic"].start,
        *range(layout["norm"].start, layout.row_size),
    ]
    header = [column.replace("_", " ") for column in COLUMNS]
    title = f"Selected statistics (--csv exports all {layout.size:,})"
    rows = _generate_statistic_rows(prior, indices)
    return build_table(
        title, header, [row._replace(label=format_formula(row.label)) for row in rows]
    )

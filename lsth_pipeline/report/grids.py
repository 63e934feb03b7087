"""The page sections and the tables that compare the priors of a directory."""

from collections.abc import Mapping
from functools import partial
from math import isnan
from typing import TYPE_CHECKING

from lsth_pipeline.prior.calibration import BasePrior
from lsth_pipeline.report.datasets import get_coordinates, tabulate_statistics
from lsth_pipeline.report.page import Plot, Section
from lsth_pipeline.report.plots.grids import plot_against_parameter
from lsth_pipeline.report.summary import format_description, list_prior_fields
from lsth_pipeline.report.text import build_table, format_cell

if TYPE_CHECKING:
    import pandas

# The user's statistics are main statistics too, under their own names.
TITLE_BY_MAIN_STATISTIC = {
    ("quadratic", "<v, Xv>"): "objective vᵀXv / n",
    ("output_overlap", "cos²(v, s)"): "cos² of v to the signal",
    ("output_mse", "‖v - s‖²"): "squared error of v",
    ("overlap", "<(), v>"): "⟨1, v⟩ / n",
    ("norm", "norm"): "‖X‖",
    ("tree_gram", "<(()), (())>"): "‖X1‖² / n",
}
NUMERIC_PARAMETERS = "n", "strength", "steps"
# Together, these distinguish the priors of a directory.
SERIES_PARAMETERS = "problem", "model", *NUMERIC_PARAMETERS, "degree", "alpha", "seed"
SUMMARY_COLUMNS = ["mean", "standard_error", "limit"]
CAPTION = "Bars show two standard errors, and a dashed line the limit as n → ∞, where it is known."


def tabulate_priors(priors: Mapping[str, BasePrior]) -> pandas.DataFrame:
    """Return every statistic of `priors`, after each prior's name and coordinates."""
    import pandas

    tables = []
    for name, prior in priors.items():
        coordinates, table = {"name": name} | get_coordinates(prior), tabulate_statistics(prior)
        tables.append(pandas.DataFrame(coordinates, index=table.index).join(table))
    return pandas.concat(tables, ignore_index=True).drop(columns="store")


def select_main_statistics(table: pandas.DataFrame) -> pandas.DataFrame:
    """Return the main statistics' rows of `tabulate_priors`, in display order, with a `title`."""
    import pandas

    custom_names = table.loc[table["family"] == "custom", "statistic"].unique()
    titles = TITLE_BY_MAIN_STATISTIC | {("custom", name): name for name in custom_names}
    rows = [(*key, title) for key, title in titles.items()]
    return pandas.DataFrame(rows, columns=["family", "statistic", "title"]).merge(table)


def build_grid_sections(priors: Mapping[str, BasePrior]) -> list[Section]:
    """Plot the main statistics against each varying parameter, then describe each prior."""
    table = tabulate_priors(priors)
    table["model"] = table["name"].map(
        {name: _format_model(prior) for name, prior in priors.items()}
    )
    main = select_main_statistics(table)
    sections: list[Section] = []
    for parameter in NUMERIC_PARAMETERS:
        labelled = _label_series(main, parameter)
        if labelled.groupby("series")[parameter].nunique().max() > 1:
            draw = partial(plot_against_parameter, labelled, parameter)
            sections.append(Plot(f"Main statistics against {parameter}", CAPTION, draw))
    if not sections:
        draw = partial(plot_against_parameter, _label_series(main), "series")
        sections.append(Plot("Main statistics", CAPTION, draw))
    recovery = table[table["family"].isin(["signal_overlap", "signal_mse"])]
    if len(recovery):
        titles = {"signal_overlap": "cos² to the signal", "signal_mse": "squared error"}
        recovery = _label_series(recovery).assign(
            title=recovery["family"].map(titles),
            step=recovery.groupby(["name", "family"]).cumcount() + 1,
        )
        draw = partial(plot_against_parameter, recovery, "step")
        sections.append(Plot("Recovery by each iterate", CAPTION, draw))
    for name, prior in priors.items():
        rows = main.loc[main["name"] == name, ["title", *SUMMARY_COLUMNS]].itertuples(index=False)
        fields = [
            *list_prior_fields(prior),
            *((title, _format_summary(*row)) for title, *row in rows),
        ]
        sections.append(build_table(format_cell(name), (), [("store", prior.store), *fields]))
    return sections


def _format_model(prior: BasePrior) -> str:
    """Format the ensemble without its strength, which is a parameter of its own."""
    ensemble = prior.spec.ensemble
    if isinstance(ensemble.get("strength"), list):
        return f"{format_description(ensemble)} {ensemble['strength']}"
    return format_description({key: ensemble[key] for key in ensemble if key != "strength"})


def _label_series(table: pandas.DataFrame, axis: str = "") -> pandas.DataFrame:
    """Add the column `series`, which names the values of the parameters that vary beside `axis`."""
    varying = [name for name in SERIES_PARAMETERS if name != axis and table[name].nunique() > 1]
    prefixes = ["" if name in ("problem", "model") else f"{name} " for name in varying]
    labels = [
        ", ".join(prefix + format_cell(value) for prefix, value in zip(prefixes, row, strict=True))
        for row in table[varying].to_numpy(object)
    ]
    return table.assign(series=labels)


def _format_summary(mean: float, standard_error: float, limit: float) -> str:
    text = f"{mean:.4f} ± {standard_error:.2g}"
    return text if isnan(limit) else f"{text} (limit {limit:z.3f})"

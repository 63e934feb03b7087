"""The report on a directory of stores.

The listing reads no arrays, so it is fast on an object store. Only the page and the table of
statistics read the priors.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any
from urllib.parse import quote

from rich.style import Style
from rich.table import Table
from rich.text import Text

from lsth_pipeline.errors import InputError
from lsth_pipeline.files.location import Location
from lsth_pipeline.prior.calibration import BasePrior
from lsth_pipeline.report.datasets import generate_csv_rows, get_sort_key
from lsth_pipeline.report.document import Report
from lsth_pipeline.report.grids import build_grid_sections, tabulate_priors
from lsth_pipeline.report.page import Section
from lsth_pipeline.report.summary import format_description
from lsth_pipeline.report.text import build_table, format_cell
from lsth_pipeline.store.components import KIND_ATTRIBUTE
from lsth_pipeline.store.priors import PriorStore
from lsth_pipeline.store.records import list_stores, read_attributes, translate_content_errors

COLUMNS = [
    "name",
    "kind",
    "state",
    "problem",
    "ensemble",
    "n",
    "steps",
    "degree",
    "samples",
    "seed",
    "alpha",
    "id",
]


def build_directory_report(directory: Location) -> Report | None:
    """List the stores directly inside `directory`, or return None if there are none."""
    stores = [
        dict.fromkeys(COLUMNS) | {"name": location.name} | _summarize_store(location)
        for location in list_stores(directory)
    ]
    if not stores:
        return None
    names = [str(store["name"]) for store in stores if _is_finished_prior(store)]
    return Report(
        "folder",
        str(directory),
        "",
        _build_listing(directory, stores),
        {"folder": str(directory), "stores": stores},
        lambda: [COLUMNS, *([store[column] for column in COLUMNS] for store in stores)],
        partial(_generate_statistics_rows, directory, names) if names else None,
        partial(_build_page_sections, directory, stores) if names else None,
    )


def _is_finished_prior(store: dict[str, Any]) -> bool:
    return (store["kind"], store["state"]) == ("prior", "finished")


def _build_listing(directory: Location, stores: list[dict[str, Any]]) -> list[Table]:
    rows = [[store[column] for column in COLUMNS] for store in stores]
    tables = [build_table(f"Stores in {format_cell(directory)}", COLUMNS, rows)]
    if errors := [(store["name"], store["error"]) for store in stores if "error" in store]:
        tables.append(build_table("Unreadable stores", (), errors))
    return tables


def _generate_statistics_rows(directory: Location, names: list[str]) -> Iterator[Sequence[object]]:
    priors = {name: PriorStore(directory / name).read() for name in names}
    return generate_csv_rows(tabulate_priors(_sort_by_coordinates(priors)))


def _build_page_sections(directory: Location, stores: list[dict[str, Any]]) -> list[Section]:
    """Read the finished priors, and link the listing to their sections. Damage is listed too."""
    priors, entries = {}, [dict(store) for store in stores]
    for entry in entries:
        if _is_finished_prior(entry):
            try:
                priors[entry["name"]] = PriorStore(directory / entry["name"]).read()
            except InputError as error:
                entry |= {"state": "unreadable", "error": str(error)}
    listing = _build_listing(directory, entries)
    for entry, cell in zip(entries, listing[0].columns[0].cells, strict=True):
        if entry["name"] in priors and isinstance(cell, Text):
            cell.style = Style(link=f"#{quote(cell.plain)}")
    return [*listing, *(build_grid_sections(_sort_by_coordinates(priors)) if priors else ())]


def _sort_by_coordinates(priors: dict[str, BasePrior]) -> dict[str, BasePrior]:
    return dict(sorted(priors.items(), key=lambda item: get_sort_key(item[1])))


def _summarize_store(location: Location) -> dict[str, Any]:
    """Return the columns that apply to the store at `location`, or the error in reading it."""
    try:
        attributes = read_attributes(location)
        with translate_content_errors(location):
            kind = attributes["format"].removeprefix("lsth-")
            if kind == "prior":
                store, spec = PriorStore(location), attributes["spec"]
                current_count = store.count_current_samples()
                state = "finished" if current_count else "unfinished"
                sample_count = current_count or store.count_stored_samples()
                prior_id = store.find_current_id()
            elif kind == "reference-prior":
                sizes = {"n": attributes["spec"]["n"], "samples": attributes["samples"]}
                return {"kind": kind, "state": "finished", "problem": "pca", **sizes}
            elif kind == "result" and KIND_ATTRIBUTE in attributes:
                state, n = attributes["status"], attributes["n"]
                return {"kind": kind, "state": state, "problem": "pca", "n": n}
            elif kind == "result":
                state, prior = attributes["status"], attributes["prior"]
                spec, sample_count, prior_id = (
                    prior["spec"],
                    prior["samples"],
                    attributes["prior_id"],
                )
            else:
                return {"kind": kind}
            return {
                "kind": kind,
                "state": state,
                "problem": format_description(spec["problem"]),
                "ensemble": format_description(spec["ensemble"]),
                "n": spec["n"],
                "steps": spec["steps"],
                "degree": spec["degree"],
                "samples": sample_count,
                "seed": spec["seed"],
                "alpha": spec["alpha"],
                "id": prior_id,
            }
    except InputError as error:
        return {"state": "unreadable", "error": str(error)}

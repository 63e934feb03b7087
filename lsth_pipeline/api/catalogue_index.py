"""The list of a catalogue's current entries, which is stored beside its priors.

A directory keeps the stores of removed or changed entries, so its listing cannot identify them.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from lsth_pipeline.api.inbox_records import read_json_object
from lsth_pipeline.files.location import Location
from lsth_pipeline.options import PriorOptions
from lsth_pipeline.prior.spec import Spec

INDEX_FILE = ".catalogue.json"


class CatalogueTarget(NamedTuple):
    """A prior that a catalogue maintains, with its minimum sample count and its target error."""

    store: Location
    spec: Spec
    samples: int
    standard_error: float | None


def write_catalogue_index(directory: Location, targets: Sequence[CatalogueTarget]) -> None:
    """Record `targets` as the entries of the catalogue in `directory`, if they have changed."""
    index = {
        store.name: {"spec": spec.to_dict(), "samples": samples, "standard_error": standard_error}
        for store, spec, samples, standard_error in targets
    }
    if list(read_json_object(directory / INDEX_FILE).items()) != list(index.items()):
        (directory / INDEX_FILE).write(json.dumps(index).encode())


def read_catalogue_index(directory: Location) -> list[CatalogueTarget]:
    """Return the entries of the last run of the catalogue in `directory`, in order."""
    index = read_json_object(directory / INDEX_FILE)
    with suppress(KeyError, TypeError):  # The next run replaces a damaged index.
        return [
            CatalogueTarget(
                directory / name,
                Spec.from_dict(entry["spec"]),
                entry["samples"],
                entry["standard_error"],
            )
            for name, entry in index.items()
        ]
    return []


def find_catalogue_target(
    directory: Location, spec: Spec, options: PriorOptions
) -> CatalogueTarget | None:
    """Return the catalogue's entry for a solve that would otherwise estimate a prior of `spec`.

    An entry may differ in its seed, and in `alpha` and `degree` unless `options` specifies them.
    None of these changes the AMP output that is estimated. An exact match takes precedence.
    """
    free_names = ["seed", *(name for name in ("alpha", "degree") if getattr(options, name) is None)]
    matches = [
        target
        for target in read_catalogue_index(directory)
        if replace(spec, **{name: getattr(target.spec, name) for name in free_names}) == target.spec
    ]
    return min(matches, key=lambda target: target.spec != spec, default=None)

"""Reports on stores. No code that a store names is imported or executed.

The tensor modules import Numba, so they are loaded only for tensor stores.
"""

from collections.abc import Callable

from lsth_pipeline.api.objects import open_result
from lsth_pipeline.errors import StoreError
from lsth_pipeline.files.location import Location, PathOrURL
from lsth_pipeline.pca.reference_prior import BaseReferencePrior
from lsth_pipeline.report.directories import build_directory_report
from lsth_pipeline.report.document import Report
from lsth_pipeline.report.experiments import build_experiment_report
from lsth_pipeline.report.priors import build_store_report
from lsth_pipeline.report.references import build_reference_report
from lsth_pipeline.report.text import build_table
from lsth_pipeline.store.experiments import EXPERIMENT, read_dataset
from lsth_pipeline.store.priors import PriorStore
from lsth_pipeline.store.records import METADATA_FILE, read_attributes, translate_content_errors
from lsth_pipeline.store.references import read_reference_prior
from lsth_pipeline.store.trials import TrialStore


def inspect(store: PathOrURL) -> Report:
    """Build a report on a store, or on the stores in a directory.

    Args:
        store: The path or URL of a store, or of a directory that contains stores.

    Returns:
        A report to print or to display in a notebook. It has the methods `to_html()`, `to_csv()`
        and `to_dict()`.

    Raises:
        InputError: `store` is missing, damaged, or of a format that this release does not support.
    """
    location = Location(store)
    if not (location / METADATA_FILE).exists() and (listing := build_directory_report(location)):
        return listing
    format_name = str(read_attributes(location).get("format"))
    if format_name not in _INSPECTOR_BY_FORMAT:
        raise StoreError(
            f"{location} has format {format_name!r}, which this release cannot inspect"
        )
    with translate_content_errors(location):
        return _INSPECTOR_BY_FORMAT[format_name](location)


def _inspect_prior(location: Location) -> Report:
    return build_store_report(PriorStore(location))


def _inspect_reference_prior(location: Location) -> Report:
    return build_reference_report(read_reference_prior(location, BaseReferencePrior))


def _inspect_result(location: Location) -> Report:
    return open_result(location).build_report(str(location))


def _inspect_experiment(location: Location) -> Report:
    dataset = read_dataset(TrialStore.open(location, EXPERIMENT))
    return build_experiment_report(dataset, str(location))


def _inspect_completion(location: Location) -> Report:
    from lsth_pipeline.api.completion import open_completion
    from lsth_pipeline.report.tensors import format_completion

    completion = open_completion(location)
    table = format_completion(completion, completion.layout)
    return Report("completion", str(location), "", [table], completion.to_dict())


def _inspect_refutation(location: Location) -> Report:
    from lsth_pipeline.api.refutation import open_refutation
    from lsth_pipeline.report.tensors import format_refutation

    refutation = open_refutation(location)
    return Report(
        "refutation", str(location), "", [format_refutation(refutation)], refutation.to_dict()
    )


def _inspect_sweep(location: Location) -> Report:
    from lsth_pipeline.store.tensor_sweeps import load_sweep

    means = load_sweep(location).compute_means()
    header, rows = list(means[0]), [list(row.values()) for row in means]
    table = build_table("Means over the trials", [name.replace("_", " ") for name in header], rows)
    return Report("sweep", str(location), "", [table], {"means": means}, lambda: [header, *rows])


_INSPECTOR_BY_FORMAT: dict[str, Callable[[Location], Report]] = {
    "lsth-prior": _inspect_prior,
    "lsth-reference-prior": _inspect_reference_prior,
    "lsth-result": _inspect_result,
    "lsth-experiment": _inspect_experiment,
    "lsth-completion": _inspect_completion,
    "lsth-refutation": _inspect_refutation,
    "lsth-sweep": _inspect_sweep,
}

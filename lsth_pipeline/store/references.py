"""The Zarr format of a reference prior. A result holds a copy under the same keys, prefixed."""

from typing import Any

import numpy as np

from lsth_pipeline.files.location import Location, PathOrURL
from lsth_pipeline.pca.reference_prior import BaseReferencePrior, ReferenceSpec, Whitening
from lsth_pipeline.store import records

REFERENCE_PRIOR = records.Format("reference-prior", 1)


def is_reference_prior(path: PathOrURL) -> bool:
    """Return whether the metadata at `path` names this format, even if the store is damaged."""
    metadata = (Location(path) / records.METADATA_FILE).read_if_present()
    return f'"{REFERENCE_PRIOR.attributes["format"]}"'.encode() in (metadata or b"")


def serialize_reference_prior(
    prior: BaseReferencePrior, prefix: str = ""
) -> tuple[dict[str, records.Variable], dict[str, Any]]:
    """Return the variables of `prior`, whose names start with `prefix`, and its attributes."""
    whitening = prior.whitening
    variables: dict[str, records.Variable] = {
        "mean": (("feature",), whitening.mean),
        "scale": (("feature",), whitening.scale),
        "axes": (("axis", "feature"), whitening.axes),
        "variances": (("axis",), whitening.variances),
        "norm": (("sample",), prior.statistics[:, 0]),
        "tail_start": (("sample",), prior.statistics[:, 1]),
        "tail_index": (("sample",), prior.statistics[:, 2]),
    }
    if prior.spec.feature_names is not None:
        variables["feature_name"] = (("feature",), np.array(prior.spec.feature_names))
    attributes = {
        "spec": prior.spec.to_dict(),
        "ridge": whitening.ridge,
        # A reader of the metadata alone can use these, which are otherwise derived.
        "id": prior.id,
        "samples": prior.samples,
        "bound": prior.bound,
    }
    return {prefix + name: variable for name, variable in variables.items()}, attributes


def deserialize_reference_prior[P: BaseReferencePrior](
    record: records.Record, prior_type: type[P], prefix: str = "", store: str | None = None
) -> P:
    """Return the prior in `record`; the inverse of `serialize_reference_prior`."""
    arrays = {
        name.removeprefix(prefix): array
        for name, array in record.arrays.items()
        if name.startswith(prefix)
    }
    names = tuple(arrays["feature_name"].tolist()) if "feature_name" in arrays else None
    stored = record.attributes["spec"]
    keys = "n", "n_components", "standardize", "alpha", "seed", "reference_id", "reference_size"
    n, rank, standardize, alpha, seed, reference_id, size = (stored[key] for key in keys)
    spec = ReferenceSpec(
        n, rank, standardize, alpha, seed, reference_id, size, names, tuple(stored["label_columns"])
    )
    mean, scale, axes, variances = (arrays[key] for key in ("mean", "scale", "axes", "variances"))
    whitening = Whitening(mean, scale, axes, variances, record.attributes["ridge"])
    statistics = np.column_stack([arrays["norm"], arrays["tail_start"], arrays["tail_index"]])
    return prior_type(spec, whitening, statistics, store)


def write_reference_prior(path: PathOrURL, prior: BaseReferencePrior) -> None:
    """Write `prior` at `path`, replacing any reference prior there but no other data."""
    records.save_record(path, REFERENCE_PRIOR, *serialize_reference_prior(prior), overwrite=True)


def read_reference_prior[P: BaseReferencePrior](path: PathOrURL, prior_type: type[P]) -> P:
    """Read the store at `path`, or raise `StoreError` if it is missing or damaged."""
    with records.open_record(path, REFERENCE_PRIOR) as record:
        return deserialize_reference_prior(record, prior_type, store=str(Location(path)))

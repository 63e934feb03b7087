"""The Zarr format of a recovery experiment: a store of trials, and arrays derived from them.

The arrays are for other programs, such as `xarray.open_zarr`. This package reads only the trials.
The string literals in this module define format version 1, and must not change.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lsth_pipeline.store.records import Format, encode_arrays
from lsth_pipeline.store.trials import TrialRecord, TrialStore

if TYPE_CHECKING:
    import xarray

EXPERIMENT = Format("experiment", 1)
DIMENSIONS = "n", "epsilon", "corruption", "method", "trial"
# The value of each output in a trial that lacks it.
FILL_VALUES: dict[str, Any] = {
    "loss": np.nan,
    "signal_overlap": np.nan,
    "clean_signal_overlap": np.nan,
    "expected_loss": np.nan,
    "recall": np.nan,
    "false_positives": np.nan,
    "verified": np.nan,
    "status": "",
    "error": "",
}


def list_axes(trials: Sequence[TrialRecord]) -> dict[str, list[Any]]:
    """Return the sorted values that `trials` have along each dimension."""
    return {name: sorted({trial.key[name] for trial in trials}) for name in DIMENSIONS}


def build_dataset(
    trials: Sequence[TrialRecord], axes: Mapping[str, Sequence[Any]], settings: Mapping[str, Any]
) -> xarray.Dataset:
    """Arrange the outputs of `trials`, all of which lie on `axes`, as labelled arrays."""
    import xarray

    indices = {name: {value: i for i, value in enumerate(axes[name])} for name in DIMENSIONS}
    shape = [len(axes[name]) for name in DIMENSIONS]
    arrays = {name: np.full(shape, fill, object) for name, fill in FILL_VALUES.items()}
    for key, outputs in trials:
        index = tuple(indices[name][key[name]] for name in DIMENSIONS)
        for name in outputs.keys() & arrays:
            arrays[name][index] = outputs[name]
    variables = {
        name: (DIMENSIONS, values.astype(type(FILL_VALUES[name])))
        for name, values in arrays.items()
    }
    return xarray.Dataset(variables, {name: list(axes[name]) for name in DIMENSIONS}, settings)


def read_dataset(store: TrialStore) -> xarray.Dataset:
    """Return every stored trial. A combination of parameters that was never run is missing."""
    trials = list(store.read_all())
    return build_dataset(trials, list_axes(trials), store.settings)


def write_arrays(store: TrialStore) -> None:
    """Rewrite the arrays at the root of `store` from its trials."""
    variables: dict[str, Any] = {
        str(name): (variable.dims, variable.values)
        for name, variable in read_dataset(store).variables.items()
    }
    files, root = encode_arrays(variables), store.location
    list(root.map_concurrently(lambda key: (root / key).write(files[key]), files))

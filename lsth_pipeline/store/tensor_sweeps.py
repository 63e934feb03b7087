"""The Zarr format of a tensor sweep, which `xarray.open_zarr` can read.

The string literals in this module and `QUANTITIES` define format version 1, and must not change.
"""

import numpy as np

from lsth_pipeline.experiments.tensor_sweep import QUANTITIES, Measurements, Sweep
from lsth_pipeline.files.location import PathOrURL
from lsth_pipeline.store.records import Format, open_record, save_record

SWEEP = Format("sweep", 1)


def save_sweep(path: PathOrURL, measurements: Measurements, overwrite: bool) -> None:
    """Write one array per quantity, with the dimensions n, density and trial."""
    sweep = measurements.sweep
    variables: dict = {
        name: (("n", "density", "trial"), measurements.get_quantity(name)) for name in QUANTITIES
    }
    variables["n"] = ("n",), np.array(sweep.sizes)
    variables["density"] = ("density",), np.array(sweep.densities, dtype=float)
    attributes = {"rank": sweep.rank, "noise": sweep.noise, "seed": sweep.seed}
    save_record(path, SWEEP, variables, attributes, overwrite)


def load_sweep(path: PathOrURL) -> Measurements:
    """Read a store written by `save_sweep`."""
    with open_record(path, SWEEP) as (arrays, attributes):
        values = np.stack([arrays[name] for name in QUANTITIES], axis=-1)
        sweep = Sweep(
            sizes=tuple(arrays["n"].tolist()),
            densities=tuple(arrays["density"].tolist()),
            rank=attributes["rank"],
            noise=attributes["noise"],
            trials=values.shape[2],
            seed=attributes["seed"],
        )
        return Measurements(sweep, values)

"""Aliases that are evaluated lazily, so `inspect.signature` works without slow imports."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas
    import xarray

type DataFrame = pandas.DataFrame
type Dataset = xarray.Dataset

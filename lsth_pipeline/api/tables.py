"""Loading and validating the tables that robust PCA takes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from lsth_pipeline.cluster.connection import ClusterConfig
from lsth_pipeline.errors import InputError
from lsth_pipeline.files.read_options import build_read_options
from lsth_pipeline.files.samples import LabelledTable, load_table
from lsth_pipeline.pca.scanning import scan_table
from lsth_pipeline.pca.tables import ArrayBlocks, Table

MIN_ROWS = 10  # Among fewer, no row can be told apart as an outlier.


def load_features(
    source: Any,
    label_columns: str | Sequence[str],
    read_options: dict[str, Any],
    optional_labels: Sequence[str] = (),
) -> LabelledTable:
    """Read a table, and set aside `label_columns` and any of `optional_labels`.

    Raises:
        InputError: If the table is unreadable, or lacks one of `label_columns`.
    """
    label_columns = [label_columns] if isinstance(label_columns, str | int) else label_columns
    observed = load_table(
        source, [*label_columns, *optional_labels], build_read_options(read_options)
    )
    if unknown := sorted(set(map(str, label_columns)) - set(observed.annotations or ())):
        raise InputError(f"label_columns has {unknown[0]!r}, which is not a column of the table")
    return observed


@contextmanager
def open_table(
    observed: LabelledTable, cluster: ClusterConfig, name: str = "the table"
) -> Iterator[Table]:
    """Validate the values, and yield their `Table`. Only a Dask array uses `cluster`."""
    values, name = observed.values, observed.source or name
    if not hasattr(values, "dask"):
        yield scan_table(ArrayBlocks(values), name)
        return
    from lsth_pipeline.cluster.blocks import DaskBlocks

    with nullcontext() if cluster == ClusterConfig() else cluster.connect() as client:
        yield scan_table(DaskBlocks(values, client), name)

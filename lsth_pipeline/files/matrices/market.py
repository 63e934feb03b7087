"""Read Matrix Market files. SciPy parses the header; it would read the entry 1.0D+01 as 1."""

import io
import re
from dataclasses import replace

import numpy as np

from lsth_pipeline.files.arrays import require_real
from lsth_pipeline.files.matrices.pairs import build_matrix, require_line_count
from lsth_pipeline.files.matrices.unchecked import (
    UncheckedMatrix,
    build_range_labels,
    require_square,
)
from lsth_pipeline.files.tables import Table, parse_columns

BANNER = re.compile(rb"^[ \t]*%+[ \t]*MatrixMarket\b(.*)", re.IGNORECASE | re.MULTILINE)


def read_market(table: Table, qualifiers: str) -> UncheckedMatrix:
    """Read the lines after a banner that has `qualifiers`, such as "matrix array real general"."""
    from scipy.io import mminfo

    header = f"%%MatrixMarket {' '.join(qualifiers.lower().split())}\n{table.get_line(0)}\n"
    try:
        *shape, entry_count, layout, field, symmetry = mminfo(io.BytesIO(header.encode()))
    except (ValueError, OverflowError) as error:
        raise table.build_error(0, f"the Matrix Market header is not valid: {error}") from None
    require_real(np.dtype(complex if field == "complex" else float), table.source)
    n = require_square(shape, table.source, is_sparse=layout != "array")
    index_count, is_skew = 2 * (layout != "array"), symmetry == "skew-symmetric"
    if layout == "array" and symmetry != "general":
        entry_count = n * (n + 1) // 2 - n * is_skew
    body = replace(table[1:], declared_width=index_count + (field != "pattern"))
    require_line_count(body, entry_count, "entries")
    numbers, nodes, _ = parse_columns(
        body, numbers=range(index_count, body.width), indices=range(index_count)
    )
    weights = numbers[:, 0] if numbers.size else np.ones(len(body))
    if layout != "array":
        cause = f"an index is out of range for the header's {n:,} rows"
        body.reject_rows((nodes < 1) | (nodes > n), cause)
        is_directed = is_skew or symmetry == "general"
        matrix = build_matrix(body, nodes - 1, weights, n, is_directed=is_directed)[0]
    elif symmetry == "general":
        matrix = UncheckedMatrix(weights.reshape(n, n).T)
    else:  # The entries are the lower triangle, column by column.
        matrix, is_listed = UncheckedMatrix(np.zeros((n, n))), ~np.tri(n, k=is_skew - 1, dtype=bool)
        matrix.values[is_listed] = 0 if is_skew else weights
        matrix.values.T[is_listed] = weights
    if is_skew:
        matrix = UncheckedMatrix(matrix.values - matrix.values.T)
    description = f"a {symmetry} Matrix Market matrix"
    return replace(matrix, labels=build_range_labels(1, n), description=description)

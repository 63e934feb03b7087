"""Build a sparse matrix from weighted index pairs, as edge lists and Matrix Market store them."""

import numpy as np

from lsth_pipeline.errors import InputError
from lsth_pipeline.files.matrices.symmetry import SYMMETRIZE_HINT
from lsth_pipeline.files.matrices.unchecked import UncheckedMatrix
from lsth_pipeline.files.tables import Table
from lsth_pipeline.files.tables.duplicates import combine_duplicates


def require_line_count(body: Table, declared_count: int, unit: str) -> None:
    """Raise `InputError` unless `body` has `declared_count` lines of `unit`, such as "edges"."""
    if len(body) != declared_count:
        raise InputError(
            f"{body.source}: the header declares {declared_count:,} {unit}, "
            f"but {len(body):,} follow"
            + ("; the file may be truncated" if len(body) < declared_count else "")
        )


def build_matrix(
    body: Table, nodes: np.ndarray, weights: np.ndarray, n: int, *, is_directed: bool
) -> tuple[UncheckedMatrix, int]:
    """Build an n×n matrix, where row k of `body` has `nodes[k]` and `weights[k]`.

    Unless `is_directed`, pairs that are all listed in one direction are mirrored.

    Returns:
        The matrix, and the number of pairs that are listed in both directions.

    Raises:
        InputError: If a pair is repeated without the option `duplicates`, or if only some
            undirected pairs are listed in both directions.
    """
    from scipy.sparse import csr_array, diags_array

    rows, columns = nodes.T.astype(np.int32)
    values = csr_array((weights, (rows, columns)), (n, n))
    if values.nnz < len(weights):
        table_rows, weights = combine_duplicates(body, nodes[:, 0] * n + nodes[:, 1], weights)
        body, rows, columns = body[table_rows], rows[table_rows], columns[table_rows]
        values = csr_array((weights, (rows, columns)), (n, n))
    transposed, loop_count = values.T.tocsr(), int(np.count_nonzero(rows == columns))
    is_listed, is_reverse_listed = (
        csr_array((np.ones(part.nnz, bool), part.indices, part.indptr), (n, n))
        for part in (values, transposed)
    )
    two_way_count = is_listed.multiply(is_reverse_listed).nnz - loop_count
    if two_way_count + loop_count == values.nnz:
        is_symmetric = np.array_equal(values.data, transposed.data)
    elif is_directed:
        is_symmetric = False
    elif two_way_count:
        is_two_way = is_listed[columns, rows]
        other_line = body.line_numbers[(is_two_way & (rows != columns)).argmax()]
        raise body.build_error(
            is_two_way.argmin(),
            f"not symmetric: this edge is listed in one direction, but that of line {other_line:,} "
            f"in both, so the graph is directed or the file is truncated; {SYMMETRIZE_HINT}",
        )
    else:
        transposed = transposed - diags_array(values.diagonal()) if loop_count else transposed
        values, is_symmetric = values + transposed, True
    is_valid = is_symmetric and bool(np.isfinite(weights).all())
    return UncheckedMatrix(values, is_valid=is_valid), two_way_count // 2

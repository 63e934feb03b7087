"""Read edge lists: two nodes and an optional weight per line, as in Gset, Biq Mac and NetworkX."""

from dataclasses import replace
from itertools import compress, filterfalse

import numpy as np

from lsth_pipeline.errors import InputError
from lsth_pipeline.files.matrices.edge_columns import EDGES_HINT, EdgeList
from lsth_pipeline.files.matrices.pairs import build_matrix, require_line_count
from lsth_pipeline.files.matrices.unchecked import (
    PCA_HINT,
    Labels,
    UncheckedMatrix,
    build_range_labels,
    normalize_labels,
    require_square,
)
from lsth_pipeline.files.read_options import format_choice, format_option
from lsth_pipeline.files.tables.cells import is_number, is_text, parse_number
from lsth_pipeline.files.tables.columns import MAX_INDEX, encode_labels, parse_columns
from lsth_pipeline.files.tables.duplicates import require_distinct_spellings
from lsth_pipeline.files.tables.header import build_header_error, has_row_numbers

_MIN_TIMESTAMP = 5e8  # The Unix time of 1985; no benchmark has only weights this large.
_MIN_EDGES_FOR_HEADER = 8  # In a shorter list, node 0 often has one edge.
_MIN_DENSE_DEGREE = 10  # If every listed node has this many edges, an isolated one is implausible.

# The matrix indices of each edge's nodes, with shape (edge_count, 2); the node count; the labels.
type _NodeIndex = tuple[np.ndarray, int, Labels]


def read_edges(edges: EdgeList) -> UncheckedMatrix:
    """Return the weighted adjacency matrix of an edge list."""
    body, options = edges.body, edges.body.options
    (nodes, n, labels), weights = _parse_edges(edges)
    missing = np.nan if options.missing is None else options.missing
    is_missing = ~np.isfinite(weights) | (weights == missing)
    body.reject_rows(is_missing, "the weight is missing, NaN or infinite")
    if not (edges.names or edges.size or options.columns or options.weight):
        _require_unambiguous_weights(edges, nodes, weights)
    if not edges.is_declared:
        _require_graph(edges, nodes)
    is_directed = options.symmetrize is not None
    matrix, two_way_count = build_matrix(body, nodes, weights, n, is_directed=is_directed)
    if edges.size and edges.size[1] != len(body) - two_way_count:
        require_line_count(body, edges.size[1], "edges")
    return replace(matrix, labels=labels, description=_describe_edges(edges), is_edge_list=True)


def _parse_edges(edges: EdgeList) -> tuple[_NodeIndex, np.ndarray]:
    """Return the nodes, which are numbers if float64 represents all of them, and the weights."""
    body, columns = edges.body, edges.node_columns
    weight_columns = [] if edges.weight_column is None else [edges.weight_column]
    cells = filter(None, body.sample_column(columns[0]) + body.sample_column(columns[1]))
    is_numbered = all(is_number(cell) and parse_number(cell) < MAX_INDEX for cell in cells)
    parsed = parse_columns(body, numbers=weight_columns, indices=columns) if is_numbered else None
    if parsed and parsed.indices.max() < MAX_INDEX:
        node_index = _index_numbered_nodes(edges, parsed.indices)
    else:
        parsed = parse_columns(body, numbers=weight_columns, labels=columns)
        node_index = _index_named_nodes(edges, *encode_labels(*parsed.labels))
    return node_index, parsed.numbers[:, 0] if weight_columns else np.ones(len(body))


def _describe_edges(edges: EdgeList) -> str:
    column, rule = edges.weight_column, edges.body.options.duplicates
    parts = [f"an edge list of {len(edges.body):,} lines", "unweighted"]
    if column is not None:
        parts[1] = f"weighted by column {repr(edges.names[column]) if edges.names else column + 1}"
    if _may_have_default_header(edges):
        parts.append("with the first line `0 1` as an edge")
    return ", ".join([*parts, f"duplicates combined by {rule}"] if rule else parts)


def _may_have_default_header(edges: EdgeList) -> bool:
    """Return whether the first edge is `0 1`, which pandas also writes as a header."""
    is_undecided = edges.body.options.header is None and not (edges.size or edges.names)
    return is_undecided and edges.body.get_cells(0) == ["0", "1"]


def _require_graph(edges: EdgeList, nodes: np.ndarray) -> None:
    """Reject rows that are more probably samples of two or three features than edges."""
    body = edges.body
    if not _has_adjacent_edges(nodes):
        cause = "no two of its rows have a common node"
    elif any(map(is_text, edges.names)) and not np.isin(*nodes.T).any():
        cause = "its first two columns have no common node"
    else:
        return
    shape = f"{body.source} is not square: it is {len(body)}×{body.width}"
    raise InputError(f"{shape}, and {cause}; {EDGES_HINT}; {PCA_HINT}")


def _index_numbered_nodes(edges: EdgeList, nodes: np.ndarray) -> _NodeIndex:
    """Map the node numbers `nodes`, with shape (edge_count, 2), to matrix indices."""
    body, size = edges.body, edges.size
    cause = "the table is not square, nor an edge list: this line has no two node numbers"
    body.reject_rows(nodes < 0, f"{cause}; {PCA_HINT}")
    if _may_have_default_header(edges) and len(body) >= _MIN_EDGES_FOR_HEADER and nodes[1:].all():
        raise build_header_error(body, "this could be an edge or a header")
    first_id, max_id = int(nodes.min() > 0), int(nodes.max())
    n = size[0] if size else max_id + 1 - first_id
    if not size and body.options.nodes != "indices":
        is_compact = max_id < nodes.size  # Counting is faster than sorting.
        ids = np.bincount(nodes.ravel("K")).nonzero()[0] if is_compact else np.unique(nodes)
        if len(ids) < n and _are_labels(edges, nodes, ids, n):
            n = require_square((len(ids), len(ids)), body.source, is_sparse=True)
            return np.searchsorted(ids, nodes), n, normalize_labels(ids)
    require_square((n, n), body.source, is_sparse=True)
    if max_id >= n + first_id:
        cause = f"node {max_id} is out of range for the header's {n:,} nodes"
        body.reject_rows(nodes == max_id, cause)
    nodes -= first_id
    return nodes, n, build_range_labels(1, n) if first_id else None


def _are_labels(edges: EdgeList, nodes: np.ndarray, ids: np.ndarray, n: int) -> bool:
    """Return True if the numbers up to `n` that are absent from `ids` cannot be isolated nodes.

    Raises:
        InputError: If they could be.
    """
    if edges.body.options.nodes or ids[0] > 1 or 2 * len(ids) < n:
        return True
    lists_diagonal = np.count_nonzero(nodes[:, 0] == nodes[:, 1]) >= len(ids)
    is_dense = np.bincount(nodes.ravel("K"))[ids].min() >= _MIN_DENSE_DEGREE
    if lists_diagonal or is_dense or not (edges.is_declared or _has_adjacent_edges(nodes)):
        return True
    raise InputError(
        f"{edges.body.source}: {n - len(ids):,} of the node numbers up to {ids[-1]} never occur; "
        f"pass {format_option('nodes', 'indices')} if they are isolated nodes ({n:,} rows), "
        f"or {format_option('nodes', 'labels')} to omit them ({len(ids):,} rows)"
    )


def _has_adjacent_edges(nodes: np.ndarray) -> bool:
    """Return whether two edges have a common node, which is evidence that a table is a graph."""
    degrees = np.bincount(nodes.T.compress(nodes[:, 0] != nodes[:, 1], axis=1).ravel())
    return bool((degrees > 1).any())


def _require_unambiguous_weights(edges: EdgeList, nodes: np.ndarray, weights: np.ndarray) -> None:
    """Reject three unnamed columns whose last could be times, or whose first row numbers."""
    body = edges.body
    if weights.min() >= _MIN_TIMESTAMP and not (weights % 1).any():
        choice = format_choice("weight", "3", "none")
        raise InputError(
            f"{body.source}: its third column could be weights or timestamps; {choice}"
        )
    # A path or a cycle also has a consecutive first column, but its second has no repeats.
    is_index = has_row_numbers(body) and len(np.unique(nodes[:, 1])) < len(body) - 1
    if is_index and len(set(weights)) > 2 and weights.min() >= 0 and not (weights % 1).any():
        choice = format_choice("columns", "1,2,3", "2,3")
        raise InputError(f"{body.source}: its first column could be nodes or row numbers; {choice}")


def _index_named_nodes(edges: EdgeList, codes: np.ndarray, names: list[str]) -> _NodeIndex:
    """Order `names` by first occurrence. `codes` indexes them, for one column after the other."""
    first_positions = np.full(len(names), len(codes))
    np.minimum.at(first_positions, codes, np.arange(len(codes)).reshape(-1, 2).T.ravel())
    order = np.argsort(first_positions)
    nodes = np.argsort(order).take(codes).reshape(2, -1).T
    names = [names[code] for code in order.tolist()]
    _require_no_header_nodes(edges, nodes, names)
    _validate_node_names(edges, nodes, names)
    n = require_square((len(names), len(names)), edges.body.source, is_sparse=True)
    return nodes, n, tuple(names)


def _require_no_header_nodes(edges: EdgeList, nodes: np.ndarray, names: list[str]) -> None:
    """Reject an edge that could be a header, and a header that could be an edge."""
    body = edges.body
    header = [edges.names[column] for column in edges.node_columns if edges.names]
    if header and all(name in names for name in header):
        is_header = (nodes == list(map(names.index, header))).all(axis=1)
        body.reject_rows(is_header, "this repeats the header; remove the line")
    if body.options.header is not None:
        return
    # A header contains no number, except the 0 that pandas writes for an unnamed column.
    has_no_weight = not edges.names and len(body) > 2 and body.get_cells(0)[2:] in ([], ["0"])
    if has_no_weight and nodes[1:].min() > nodes[0].max():
        raise build_header_error(body, "this could be an edge or a header")
    cells = body.split_line(body.get_raw_line(0, -1))[:2]
    if not edges.is_declared and len(cells) == 2 and all(cell in names for cell in cells):
        raise build_header_error(body, "the line above is an edge or a header")


def _validate_node_names(edges: EdgeList, nodes: np.ndarray, names: list[str]) -> None:
    """Reject node names that are blank, or are probably typing errors or misplaced weights."""
    body, hint = edges.body, f"if the names are right, pass {format_option('nodes', 'labels')}"
    if "" in names:
        body.reject_rows(nodes == names.index(""), "a node is missing")
    if edges.size and len(names) != edges.size[0]:
        cause = f"the header declares {edges.size[0]:,} nodes, but {len(names):,} occur"
        raise body.build_error(0, cause)
    if body.options.nodes == "labels":
        return
    is_numeric = np.array(list(map(is_number, names)))
    if is_numeric.any() and 0 < (~is_numeric[nodes]).sum() <= max(2, nodes.size // 100):
        code = is_numeric.argmin()
        body.reject_rows(nodes == code, f"{names[code]!r} is not a node number; {hint}")
    for name in filterfalse(str.isdecimal, compress(names, is_numeric)):
        body.reject_rows(nodes == names.index(name), f"{name} is not a node; {hint}; {PCA_HINT}")
    require_distinct_spellings(body, nodes, names)

"""Read GML, GraphML, GEXF, Pajek and node-link JSON with NetworkX, and select the edge weights."""

import io
import json
import re
from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np

from lsth_pipeline.errors import InputError
from lsth_pipeline.files.matrices.unchecked import UncheckedMatrix, normalize_labels, require_square
from lsth_pipeline.files.read_options import format_choice
from lsth_pipeline.files.tables.duplicates import reduce_by_key
from lsth_pipeline.options import ReadOptions

# The pattern that identifies each format near the start of a file.
GRAPH_SIGNATURES = {
    "GraphML": rb"<graphml\b",
    "GEXF": rb"<gexf\b",
    "GML": rb"(?m)^\s*graph\s+\[",
    "Pajek": rb"(?mi)^\*vertices ",
    "node-link JSON": rb'\A\s*\{\s*"',
}
# The names of a weight. Those in the first group outrank other numeric attributes; the others
# count only alone. pandas names the values of a Series 0.
_PRIMARY_WEIGHT_NAMES = ("weight", "weights", "w", "value")
WEIGHT_NAMES = (*_PRIMARY_WEIGHT_NAMES, "score", "strength", "coupling", "correlation", "r", "0")


def select_weight(names: Collection[str], weight: str | None, source: str) -> str | None:
    """Return the one of `names`, the edges' numeric attributes, that is their weight, if any.

    Raises:
        InputError: If the option `weight` is not among `names`, or is needed to select one.
    """
    if weight == "none" or (weight is None and not names):
        return None
    if weight is None and "weight" in names:
        return "weight"
    if weight is None:
        for candidate in WEIGHT_NAMES if len(names) == 1 else _PRIMARY_WEIGHT_NAMES:
            if len(matches := [name for name in names if name.lower() == candidate]) == 1:
                return matches[0]
    elif weight in names:
        return weight
    cause = f"the edges have no {weight!r}" if weight else "the edges could be unweighted"
    choices = f", or weighted by {' or '.join(names)}" if names and not weight else ""
    advice = format_choice("weight", *[*names, "none"][-4:])
    raise InputError(f"{source}: {cause}{choices}; {advice}")


def parse_graph(text: bytes, graph_format: str, source: str) -> Any:
    """Parse `text`, in one of the `GRAPH_SIGNATURES` formats, as a NetworkX graph."""
    import networkx as nx

    try:
        if graph_format == "node-link JSON":
            data = json.loads(text)
            graph = nx.node_link_graph(data, edges="links" if "links" in data else "edges")
            if len(graph) > len(data["nodes"]):  # NetworkX adds an undeclared node.
                raise KeyError(list(graph)[-1])
            return graph
        if graph_format == "Pajek":
            return nx.parse_pajek(text.decode())
        if graph_format != "GML":
            return (nx.read_gexf if graph_format == "GEXF" else nx.read_graphml)(io.BytesIO(text))
        graph = nx.parse_gml(text.decode(), label=None)
    # NetworkX reports malformed input with whichever exception its parser encounters.
    except Exception as error:
        cause = re.sub(r"\s+", " ", f"{type(error).__name__}: {error}")[:200]
        raise InputError(f"{source} is not a valid {graph_format} graph ({cause})") from None
    labels = {node: str(label) for node, label in nx.get_node_attributes(graph, "label").items()}
    return nx.relabel_nodes(graph, labels) if len(set(labels.values())) == len(graph) else graph


def convert_graph(graph: Any, source: str, options: ReadOptions) -> UncheckedMatrix:
    """Return the adjacency matrix of a NetworkX graph. Parallel edges are summed by default."""
    from scipy.sparse import csr_array, diags_array

    n = require_square((len(graph), len(graph)), source, is_sparse=True)
    edges = list(graph.edges(data=True))
    names = {
        str(name): name
        for *_, attributes in edges
        for name, value in attributes.items()
        if (isinstance(value, Real) and name not in ("id", "key"))
        or name in ("weight", options.weight)
    }
    weight, rule = select_weight(names, options.weight, source), options.duplicates or "sum"
    try:
        weights = np.fromiter((edge[2].get(weight and names[weight], 1) for edge in edges), float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{source}: an edge's {weight!r} is not a number ({error})") from None
    index_by_node = {node: index for index, node in enumerate(graph)}
    rows, columns = (np.fromiter((index_by_node[e[end]] for e in edges), int) for end in (0, 1))
    positions, weights = reduce_by_key(rows * n + columns, weights, rule)
    values = csr_array((weights, (rows[positions], columns[positions])), (n, n))
    if not graph.is_directed() and options.symmetrize != "sum":  # Each edge must count once.
        values += (values - diags_array(values.diagonal())).T
    kind = "a directed" if graph.is_directed() else "an undirected"
    weighting = f"weighted by {weight!r}" if weight else "unweighted"
    description = f"{kind} graph of {len(edges):,} edges, {weighting}"
    if graph.is_multigraph():
        description += f", parallel edges combined by {rule}"
    return UncheckedMatrix(values, normalize_labels(graph), description)

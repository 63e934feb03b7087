"""Find the layout of an edge list: its data lines, its columns and its declared size."""

import re
from dataclasses import dataclass

from lsth_pipeline.errors import InputError
from lsth_pipeline.files.matrices.graphs import WEIGHT_NAMES, select_weight
from lsth_pipeline.files.read_options import format_option
from lsth_pipeline.files.tables import Table, parse_columns
from lsth_pipeline.files.tables.cells import is_number, is_text
from lsth_pipeline.files.tables.header import (
    build_header_error,
    find_columns,
    find_header,
    split_header,
    split_heading,
)

MAX_UNNAMED_COLUMNS = 3  # Two nodes and a weight.
EDGES_HINT = f"if this is an edge list, pass {format_option('format', 'edges')}"

_NODE_COLUMN_NAMES = [
    *[("source", "target"), ("from", "to"), ("src", "dst"), ("src", "dest"), ("head", "tail")],
    *[("source", "destination"), ("fromnodeid", "tonodeid"), ("row", "col"), ("row", "column")],
    *[("u", "v"), ("i", "j"), ("node1", "node2"), ("nodea", "nodeb"), ("vertex1", "vertex2")],
    ("level0", "level1"),  # As pandas names the levels of `DataFrame.stack()`.
]
_METADATA_COLUMN_NAMES = ("", "id", "index", "type", "label", "key")
_MAX_COLUMNS = 20  # A wider header is assumed to label a matrix.
_ATTRIBUTE_DICT = re.compile(r"\{[^{}\n]*\}(?=[ \t]*$)", re.MULTILINE)
_ATTRIBUTE = re.compile(r"""['"]([^'"]+)['"]: *(?:np\.\w+\()?([^,)}]+)""")


@dataclass(frozen=True)
class EdgeList:
    """A table with one edge per row, and the layout of its columns."""

    body: Table
    node_columns: tuple[int, int]
    weight_column: int | None
    names: list[str]  # Empty without a header.
    is_declared: bool  # Whether an option or the column names say that the rows are edges.
    size: tuple[int, int] | None = None  # The counts in a first line `nodes edges`, as in Gset.


def extract_networkx_weights(text: bytes, weight: str | None, source: str) -> bytes | None:
    """Replace each NetworkX attribute dict with its weight, or return None if none occurs."""
    dicts = set(_ATTRIBUTE_DICT.findall(decoded := text.decode())) if b"{" in text else ()
    attributes = {key: dict(_ATTRIBUTE.findall(key)) for key in dicts}
    attributes = {key: values for key, values in attributes.items() if values or key == "{}"}
    if not attributes:
        return None
    names = {
        name
        for values in attributes.values()
        for name, value in values.items()
        if name == "weight" or is_number(value)
    }
    name = select_weight(sorted(names), weight, source)
    weights = {key: values.get(name, "1") if name else "" for key, values in attributes.items()}
    return _ATTRIBUTE_DICT.sub(lambda match: weights.get(match[0], match[0]), decoded).encode()


def has_node_column_names(table: Table) -> bool:
    """Return whether one of the first rows is a header with names such as source and target."""
    return table.options.header is not False and find_header(table, _names_nodes) is not None


def find_edge_columns(table: Table) -> EdgeList:
    """Select the columns by the option `columns`, or else by their names, or else by position."""
    options, size = table.options, None
    may_name_nodes = not options.columns and options.header is not False
    if header := may_name_nodes and find_header(table, _names_nodes):
        names, body = header
        columns = _find_node_columns(names)
    else:
        size, body = _split_size_line(table)
        names, body = ([], body) if size else split_header(table)
        # A blank name belongs to row numbers, unless both nodes have one, as in a stacked frame.
        has_index = len(names) > 2 and names[0] == "" and (names[1] != "" or len(names) > 3)
        columns = [1, 2] if has_index else [0, 1]
        if options.columns:
            columns = find_columns(options.columns, names, body)
    if len(columns) > MAX_UNNAMED_COLUMNS:
        raise InputError(f"columns must be two nodes and perhaps a weight; not {options.columns}")
    if body.width < 2:
        raise body.build_error(0, "expected two nodes in each line")
    weight_column = _find_weight_column(body, names, columns)
    # Names such as id1 and id2, or gene_a and gene_b, denote two nodes of one kind.
    stems = {names[column][:-1] for column in columns[:2]} if names else set()
    has_node_names = header or (len(stems) == 1 and "" not in stems)
    is_declared = bool(has_node_names or size or options.columns or options.format)
    return EdgeList(body, (columns[0], columns[1]), weight_column, names, is_declared, size)


def _find_weight_column(body: Table, names: list[str], columns: list[int]) -> int | None:
    """Return the index of the weight's column, if any, given the `columns` selected so far."""
    options = body.options
    if options.weight == "none":
        return None
    if options.weight:
        return find_columns([options.weight], names, body)[0]
    if options.columns:
        return columns[2] if len(columns) > 2 else None
    others = [column for column in range(body.width) if column not in columns]
    if any(map(is_text, names)):
        candidates = [names[column] for column in others if _may_be_weight(body, names, column)]
        weight = select_weight(candidates, None, body.source)
        return None if weight is None else names.index(weight)
    others = [column for column in others if not names or names[column]]
    if len(others) > 1:
        raise InputError(
            f"{body.source} has {body.width} columns; select the nodes and the weight, "
            f"as in {format_option('columns', f'1,2,{body.width}')}"
        )
    return others[0] if others else None


def _may_be_weight(body: Table, names: list[str], column: int) -> bool:
    """Return whether `column` is named as a weight, or holds numbers other than identifiers."""
    name = names[column].lower()
    has_numbers = any(map(is_number, body.sample_column(column)))
    return name in WEIGHT_NAMES or (has_numbers and name not in _METADATA_COLUMN_NAMES)


def _find_node_columns(names: list[str]) -> list[int]:
    """Return the indices of two names such as source and target, or [] if there are none."""
    keys = [re.sub(r"[\W_]", "", name.lower()) for name in names]
    pair = next((pair for pair in _NODE_COLUMN_NAMES if set(pair) <= set(keys)), ())
    # Letters such as i and j could also label two nodes or two matrix rows.
    return [keys.index(key) for key in pair if len(key) > 1 or "weight" in keys]


def _names_nodes(names: list[str], body: Table) -> bool:
    """Return whether `names` is a header that names the node columns of `body`, and not a title."""
    if len(names) > _MAX_COLUMNS or any(is_number(name) and name != "0" for name in names):
        return False
    if not _find_node_columns(names):
        return False
    unnamed_count = body.width - len(names)  # R's `write.table` does not name its index.
    return unnamed_count <= 1 and (unnamed_count >= 0 or body.separator is not None)


def _split_size_line(table: Table) -> tuple[tuple[int, int] | None, Table]:
    """Return the counts and the edges if the first line is `nodes edges`, or None and `table`."""
    body, header = split_heading(table)[1], table.options.header
    cells, edges = body.get_cells(0), body[1:]
    if not len(edges) or header is False or sum(map(str.isdecimal, cells[:2])) < 2:
        return None, table
    if header is None and cells == [cells[0], cells[0], str(len(edges))]:
        cause = "this could be an edge, or Matrix Market's size without the %%MatrixMarket line"
        raise body.build_error(0, f"{cause}; add it, or pass {format_option('header', False)}")
    node_count, edge_count = size = int(cells[0]), int(cells[1])
    if any(map(is_number, cells[2:])) or node_count < 2:
        return None, table
    differs_from_edges = len(cells) > 2 or edges.width > 2
    if differs_from_edges and edge_count == len(edges):
        return size, edges
    sampled_ids = edges.sample_column(0) + edges.sample_column(1)
    if not all(cell.isdecimal() and int(cell) <= node_count for cell in sampled_ids if cell):
        return None, table
    if parse_columns(edges, indices=[0, 1]).indices.max() > node_count:
        return None, table
    if differs_from_edges or header or edge_count > node_count + 1:
        return size, edges
    if edge_count == len(edges):
        raise build_header_error(body, "this could be an edge or the node and edge counts")
    return None, table

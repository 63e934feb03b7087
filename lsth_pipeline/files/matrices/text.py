"""Detect the format of a text file from its content, and dispatch to that format's reader."""

import re
from dataclasses import replace

from lsth_pipeline.errors import InputError
from lsth_pipeline.files.matrices import dense_text, edge_columns, edges, graphs, market
from lsth_pipeline.files.matrices.unchecked import UncheckedMatrix
from lsth_pipeline.files.tables import Table, parse_table, split_header
from lsth_pipeline.files.tables.cells import is_number, parse_number
from lsth_pipeline.files.tables.header import split_heading
from lsth_pipeline.options import DEFAULT_READ_OPTIONS, ReadOptions

PREFIX_BYTES = 10_000  # The number of leading bytes that are searched for a format's signature.
_UNSUPPORTED_FORMATS = {
    rb"(?m)^p +x?cnf +\d": "a DIMACS formula, not a matrix; `lsth refute` reads those",
    rb"\A#.*\n# GMT ": "a NetworkX adjacency list; write its edges with write_edgelist",
    rb"\A\s*\[\s*\[": "JSON or a printed array; save it with numpy.savetxt",
    rb"\A\s*<\?xml": "XML, but neither GraphML nor GEXF",
}
_DIMACS_HEADER = re.compile(rb"^p[ \t]+(edges?|col|qubo)[ \t]+\w", re.MULTILINE)


def parse_text(
    text: bytes, source: str, options: ReadOptions = DEFAULT_READ_OPTIONS
) -> UncheckedMatrix:
    """Parse UTF-8 `text` in the format that its signature or `options` select, or as a table."""
    prefix = text[:PREFIX_BYTES]
    if banner := market.BANNER.search(prefix):
        table = parse_table(text, source, replace(options, comments="#%"))
        return market.read_market(table, banner[1].decode(errors="replace"))
    for name, pattern in graphs.GRAPH_SIGNATURES.items():
        if re.search(pattern, prefix):
            return graphs.convert_graph(graphs.parse_graph(text, name, source), source, options)
    for pattern, description in _UNSUPPORTED_FORMATS.items():
        if re.search(pattern, prefix):
            raise InputError(f"{source} is {description}")
    if header := _DIMACS_HEADER.search(prefix):
        text, has_size_line = _convert_dimacs(text, source), header[1] != b"qubo"
        options = replace(options, format="edges", header=has_size_line)
    elif weighted_text := edge_columns.extract_networkx_weights(text, options.weight, source):
        text, options = weighted_text, replace(options, format="edges", header=False, weight=None)
    return _read_table(parse_table(text, source, options))


def _read_table(table: Table) -> UncheckedMatrix:
    """Read a table as declared edges, or else as a square matrix, or else as undeclared edges."""
    options = table.options
    may_be_edges = options.format not in ("matrix", "no-diagonal")
    is_narrow = 2 <= table.width <= edge_columns.MAX_UNNAMED_COLUMNS
    is_declared = may_be_edges and (
        options.format == "edges"
        or options.columns
        or (options.format and is_narrow)
        or edge_columns.has_node_column_names(table)
    )
    if not is_declared and (square_table := dense_text.find_square_table(table)):
        return dense_text.read_square_table(square_table)
    if is_declared or (may_be_edges and _may_list_edges(table)):
        return edges.read_edges(edge_columns.find_edge_columns(table))
    raise dense_text.build_shape_error(table)


def _may_list_edges(table: Table) -> bool:
    """Return whether the rows could be two nodes and a weight, after row labels if any."""
    body = split_heading(table)[1]
    max_width = body.width if table.options.weight else edge_columns.MAX_UNNAMED_COLUMNS
    has_index = body.width == max_width + 1 and split_header(table)[0][:1] == [""]
    cells = body.sample_column(has_index)[1:]
    are_fractions = cells and all(is_number(cell) and parse_number(cell) % 1 for cell in cells)
    return 2 <= body.width <= max_width + has_index and not are_fractions


def _convert_dimacs(text: bytes, source: str) -> bytes:
    """Convert DIMACS's `p edge` or qbsolv's `p qubo` to an edge list, keeping line numbers."""
    text = re.sub(rb"(?m)^(e[ \t]+\d+[ \t]+\d+)[ \t]*$", rb"\1 1", text)
    qubo = rb"(?m)^p[ \t]+qubo[ \t]+\w+[ \t]+\d+[ \t]+(\d+)[ \t]+(\d+)"
    if header := re.search(qubo, text):
        line_count = len(re.findall(rb"(?m)^[ \t]*\d", text))
        if line_count != (declared_count := int(header[1]) + int(header[2])):
            raise InputError(
                f"{source}: the header declares {declared_count:,} terms, but {line_count:,} follow"
            )
        text = text.replace(header[0], b"")
    return re.sub(rb"(?m)^(c.*|p[ \t]+\w+|e[ \t])", b"", text)

"""Delimited text. A sample of lines determines the layout, and PyArrow then parses the text once.

    names, body = split_header(parse_table(text, source))
    values = parse_columns(body, numbers=range(body.width)).numbers

`frames.read_frame` returns a whole file as a DataFrame.
"""

from lsth_pipeline.files.tables.columns import parse_columns
from lsth_pipeline.files.tables.header import split_header
from lsth_pipeline.files.tables.parsing import parse_table
from lsth_pipeline.files.tables.table import Table

__all__ = ["Table", "parse_columns", "parse_table", "split_header"]

"""The `Report` class, which renders one store as terminal tables, HTML, JSON or CSV."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rich.console import Group
from rich.table import Table

from lsth_pipeline.errors import InputError
from lsth_pipeline.report.page import Section, render_html
from lsth_pipeline.report.text import render_text

_LEADING_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
# In locales whose list separator is a semicolon, a spreadsheet starts a cell after each one.
_INNER_FORMULA = re.compile(r"(?<=[;\t\r\n])(?=[\s\"]*[=+\-@])")


@dataclass(frozen=True, repr=False)
class Report:
    """The description of a store, or of a directory of stores.

    Attributes:
        kind: The kind of store, such as "prior" or "result".
        name: The heading; usually the store's path.
        state: A result's status, "finished" or "unfinished" for a prior, and otherwise empty.
        sections: The contents of the HTML page. A terminal displays only the tables.
        data: The contents of the JSON object.
        get_csv_rows: Returns the CSV header and rows; None if there is no table to export.
        get_statistics_rows: The same, for the table of every statistic of one or more priors.
        get_page_sections: Returns sections that are too slow for a terminal, to replace `sections`
            on the page.
    """

    kind: str
    name: str
    state: str
    sections: Sequence[Section]
    data: dict[str, Any]
    get_csv_rows: Callable[[], Iterable[Sequence[object]]] | None = None
    get_statistics_rows: Callable[[], Iterable[Sequence[object]]] | None = None
    get_page_sections: Callable[[], Sequence[Section]] | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `lsth inspect --json` prints."""
        return {"format": f"lsth-{self.kind}", **self.data}

    def to_html(self) -> str:
        """Return a self-contained HTML page, with no scripts or external resources."""
        return self._render_template("page.html")

    def to_csv(self) -> str:
        """Return the full table as CSV, with spreadsheet formulas escaped.

        Raises:
            InputError: This kind of store has no table to export.
        """
        if self.get_csv_rows is None:
            raise InputError(f"{self.name} has no table to export as CSV; use --json instead")
        return _format_csv(self.get_csv_rows())

    def to_statistics_csv(self) -> str:
        """Return every statistic of a prior, or of a directory's priors, as CSV.

        Raises:
            InputError: There is no finished prior.
        """
        if self.get_statistics_rows is None:
            raise InputError(
                f"{self.name} has no finished prior, so it has no statistics to export"
            )
        return _format_csv(self.get_statistics_rows())

    def __rich__(self) -> Group:
        tables = [section for section in self.sections if isinstance(section, Table)]
        with_blank_lines = [item for table in tables for item in ("", table)]
        return Group(*with_blank_lines[1:])

    def __repr__(self) -> str:
        return render_text(self)

    def _repr_html_(self) -> str:
        return self._render_template("report.html")

    def _render_template(self, template_name: str) -> str:
        sections = self.get_page_sections() if self.get_page_sections else self.sections
        return render_html(
            template_name, sections, kind=self.kind, name=self.name, state=self.state
        )


def _format_csv(rows: Iterable[Sequence[object]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(escape_formula, row) for row in rows)
    return buffer.getvalue()


def escape_formula(value: object) -> object:
    """Insert an apostrophe wherever a spreadsheet would parse the text `value` as a formula."""
    if not isinstance(value, str):
        return value
    prefix = "'" if _LEADING_FORMULA.match(value) else ""
    return prefix + _INNER_FORMULA.sub("'", value)

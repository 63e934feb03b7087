"""Classify and parse one table cell: a number, a missing value, or text."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

from lsth_pipeline.files.read_options import format_choice

_NUMBER = re.compile(
    r"[-+−]?((\d+[.,]?\d*|[.,]\d+)((e[-+−]?|d[-+])\d+)?|inf|infinity)", re.IGNORECASE
)
_BOOLEANS = {"true": 1.0, "false": 0.0}
MISSING_VALUES = ("", "NaN", "-NaN", "NA", "N/A", "#N/A", "<NA>", "NULL", "None", "-")
_LOWERCASE_MISSING_VALUES = set(map(str.lower, MISSING_VALUES))
_AMBIGUOUS_NUMBER = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # Such as 1,234.
_GROUPED_NUMBER = re.compile(r"[-+−]?\d{1,3}([.,\s']\d{3})+([.,]\d+)?")  # Such as 1.234,5.
_GROUPED_INTEGER = re.compile(r"[-+−]?[1-9]\d{0,2}([.,\s']\d{3})+")
_NUMBER_FORMAT_HINT = f"to state the decimal mark, {format_choice('decimal', '.', ',')}"
_PYTHON_SPELLING = str.maketrans(",−dD", ".-ee")  # Fortran writes an exponent as D+01.


def is_number(cell: str) -> bool:
    """Return whether `cell` is a boolean, or a number with either decimal mark."""
    return cell.isdecimal() or _NUMBER.fullmatch(cell) is not None or cell.lower() in _BOOLEANS


def resembles_number(cell: str) -> bool:
    """Return whether `cell` is a number, perhaps with thousands separators."""
    return is_number(cell) or _GROUPED_NUMBER.fullmatch(cell) is not None


def is_integer(cell: str) -> bool:
    """Return whether `cell` is an integer without a decimal mark or an exponent."""
    return cell.removeprefix("-").isdecimal()


def is_missing(cell: str) -> bool:
    """Return whether `cell` is blank or a missing-value marker, such as NA."""
    return cell.lower() in _LOWERCASE_MISSING_VALUES


def is_text(cell: str) -> bool:
    """Return whether `cell` is neither a missing value nor a number, perhaps with thousands."""
    is_grouped = "," in cell and _GROUPED_NUMBER.fullmatch(cell)
    return not (is_number(cell) or is_missing(cell) or is_grouped)


def find_similar_labels(labels: Sequence[str]) -> tuple[str, str] | None:
    """Return two labels that differ only in case, Unicode form, or a final "." or ".0"."""
    text = unicodedata.normalize("NFKC", "\0".join([*labels, ""])).casefold()
    keys = re.sub(r"\.0?\0", "\0", text).split("\0")[:-1]
    if len(set(keys)) == len(keys):
        return None
    spellings: dict[str, str] = {}
    pairs = (
        (spellings.setdefault(key, label), label) for key, label in zip(keys, labels, strict=False)
    )
    return next((pair for pair in pairs if pair[0] != pair[1]), None)


def strip_cell(cell: str) -> str:
    """Remove the surrounding whitespace, and the quotes that follow a space after a separator."""
    return (cell.strip()[1:-1] if re.fullmatch(r' +".*" *', cell) else cell).strip()


def parse_number(cell: str, decimal_mark: str | None = None) -> float:
    """Return the value of `cell`, or NaN if it is missing. Raise `ValueError` for text.

    With a `decimal_mark`, the other mark separates thousands; without one, either marks decimals.
    """
    if decimal_mark:
        integer_part, mark, fraction = cell.partition(decimal_mark)
        if _GROUPED_INTEGER.fullmatch(integer_part):
            cell = re.sub(r"[.,\s']", "", integer_part) + mark + fraction
        if set(cell) & set(".,") - {decimal_mark}:
            raise ValueError(f"is not a number with the decimal mark {decimal_mark!r}")
    if _NUMBER.fullmatch(cell):
        return float(cell.translate(_PYTHON_SPELLING))
    if is_missing(cell):
        return math.nan
    if cell.lower() in _BOOLEANS:
        return _BOOLEANS[cell.lower()]
    hint = f"; {_NUMBER_FORMAT_HINT}" if _GROUPED_NUMBER.fullmatch(cell) else ""
    raise ValueError(f"is not a number{hint}")


def infer_decimal_mark(cells: Iterable[str], separator: str | None) -> str:
    """Return the decimal mark of the first unambiguous number, or the default for `separator`."""
    for cell in cells:
        if ("." in cell or "," in cell) and not _AMBIGUOUS_NUMBER.fullmatch(cell):
            return "." if "." in cell else ","
    return _get_marks(separator)[0]


def find_ambiguous_number(cells: Sequence[str], separator: str | None) -> tuple[int, str] | None:
    """Return the index of a number whose mark could also separate thousands, and a message."""
    default_mark, other_mark = _get_marks(separator)
    if not (marked := [cell for cell in cells if other_mark in cell]):
        return None
    if conflict := next((cell for cell in cells if default_mark in cell), None):
        cause = f"{marked[0]!r} and {conflict!r} have different decimal marks"
    # If the mark separated thousands, the numbers below 1,000 would not contain it.
    elif all(map(_AMBIGUOUS_NUMBER.fullmatch, marked)) and (
        other_mark == "," or len(marked) < len(cells)
    ):
        cause = f"the {other_mark!r} in {marked[0]!r} could mark decimals or thousands"
    else:
        return None
    return cells.index(marked[0]), f"{cause}; {_NUMBER_FORMAT_HINT}"


def _get_marks(separator: str | None) -> tuple[str, str]:
    """Return the default decimal mark and the other: semicolons imply a decimal comma."""
    return (",", ".") if separator == ";" else (".", ",")

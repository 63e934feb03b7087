"""Read DIMACS formulas, including SATLIB's % terminator and CryptoMiniSat's XOR clauses.

A clause ends at its 0 regardless of line breaks, so the file is parsed as one sequence of tokens.
An XOR clause starts with an x, as in `x1 -2 3 0`.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from lsth_pipeline import limits
from lsth_pipeline.errors import InputError, LimitError, prefix_errors
from lsth_pipeline.files.location import Location, PathOrURL
from lsth_pipeline.files.source import read_bytes
from lsth_pipeline.tensor.formulas import Formula, Integers, pad_to_three_literals

_HEADER = re.compile(r"p\s+(?:cnf|xcnf|xnf)\s+(\d{1,18})\s+(\d{1,18})\s*")
_COMMENT_LINE = re.compile(r"\n[ \t]*[c#].*")
_TRAILING_COMMENT = re.compile(r"c(?<!\S.)(?!\S).*")
_TERMINATOR = re.compile(r"\n[ \t]*%.*")
_NONZERO_LINE = re.compile(r"\n\s*(?!0\s*$)\S", re.MULTILINE)
_TOKEN = re.compile(r"x|[^\sx]+")
_VALID_TOKEN = re.compile(r"[-+]?[0-9]{1,18}|x")
_XOR = np.iinfo(np.int64).max  # The sentinel for an x in the array of tokens.


def read_formula(path: PathOrURL) -> Formula:
    """Read the DIMACS file at a path or URL.

    Raises:
        InputError: If the file is malformed, or a clause has more than three literals.
    """
    location = Location(path)
    # Only comments may contain non-ASCII bytes, and they are discarded.
    return parse_formula(read_bytes(location).decode("utf-8-sig", "replace"), str(location))


def parse_formula(text: str, source: str) -> Formula:
    """Parse DIMACS `text`. Error messages name `source` and the line."""
    text = text.lower().replace("\r\n", "\n").replace("\r", "\n").replace("\x1a", "")
    text = _TRAILING_COMMENT.sub("", _COMMENT_LINE.sub("\n", f"\n{text}"))
    body, variable_count, clause_count = _DimacsText(text, source).strip_terminator().split_header()
    tokens = body.parse_tokens()
    if variable_count is not None:
        for index in np.flatnonzero((np.abs(tokens) > variable_count) & (tokens != _XOR))[:1]:
            cause = f"variable {abs(tokens[index])} exceeds the header's count of {variable_count}"
            raise InputError(f"{body.locate_token(index)}: {cause}")
    ends = np.flatnonzero(tokens == 0)
    if trailing_count := len(tokens) - (ends[-1] + 1 if ends.size else 0):
        # A short clause is complete if a line break follows it, since truncation ends mid-line.
        is_complete = np.count_nonzero(tokens[-trailing_count:] != _XOR) == 3 or text.endswith("\n")
        if clause_count != len(ends) + 1 or not is_complete:
            raise InputError(
                f"{source}: the last clause does not end in 0; the file may be truncated"
            )
        tokens, ends = np.append(tokens, 0), np.append(ends, len(tokens))
    if not ends.size and not clause_count:
        raise InputError(f"{source}: it contains no clauses")
    formula = _build_formula(body, tokens, ends)
    return formula if clause_count is None else _match_clause_count(formula, clause_count, source)


@dataclass(frozen=True)
class _DimacsText:
    """DIMACS text without comments, with a newline before every line, including the first."""

    text: str
    source: str

    def strip_terminator(self) -> _DimacsText:
        """Remove SATLIB's % line, which only zeros may follow."""
        if not (terminator := _TERMINATOR.search(self.text)):
            return self
        if extra_line := _NONZERO_LINE.search(self.text, terminator.end()):
            position = self._locate_offset(extra_line.end())
            raise InputError(f"{position}: the formula continues after the % that terminates it")
        return _DimacsText(self.text[: terminator.start()], self.source)

    def split_header(self) -> tuple[_DimacsText, int | None, int | None]:
        """Return the text without its header, and the declared variable and clause counts."""
        if not (line := re.match(r"\s*(p.*)", self.text)):
            return self, None, None
        with prefix_errors(self._locate_offset(line.end())):
            if not (header := _HEADER.fullmatch(line[1])):
                raise InputError(
                    f"expected the header 'p cnf VARIABLES CLAUSES', not {line[1][:40]!r}"
                )
            clause_count = _require_clause_count(int(header[2]))
        body = _DimacsText(self.text.replace(line[1], "", 1), self.source)
        return body, int(header[1]), clause_count

    def parse_tokens(self) -> Integers:
        """Return all tokens as integers, with `_XOR` for each x."""
        row = self.text.replace("\n", " ").replace("x", f" {_XOR} ")
        if not row.strip():
            return np.empty(0, np.int64)
        if row.count(" 0 ") > limits.MAX_CLAUSES:
            raise LimitError(f"{self.source} is past the limit of {limits.MAX_CLAUSES:,} clauses")
        with suppress(ValueError):
            return np.loadtxt([row], np.int64, comments=None, ndmin=1)
        invalid = next(
            token for token in _TOKEN.finditer(self.text) if not _VALID_TOKEN.fullmatch(token[0])
        )
        cause = f"expected DIMACS literals such as '1 -2 3 0', not {invalid[0][:40]!r}"
        if invalid[0] == "p":
            cause = "a header may occur only once, before the clauses"
        raise InputError(f"{self._locate_offset(invalid.start())}: {cause}")

    def locate_token(self, index: int) -> str:
        """Return "source, line N" for the token at `index`."""
        token = next(islice(_TOKEN.finditer(self.text), index, None))
        return self._locate_offset(token.start())

    def _locate_offset(self, offset: int) -> str:
        line_number = self.text.count("\n", 0, offset)
        return f"{self.source}, line {line_number:,}"


def _require_clause_count(count: int) -> int:
    return limits.require_count("the number of clauses", count, 0, limits.MAX_CLAUSES)


def _build_formula(body: _DimacsText, tokens: Integers, ends: Integers) -> Formula:
    """Split `tokens` into clauses at `ends`, the indices of the zeros."""
    with prefix_errors(body.source):
        _require_clause_count(len(ends))
    xor_indices = np.flatnonzero(tokens == _XOR)
    for index in xor_indices[tokens[xor_indices - 1] != 0][:1]:
        cause = "an XOR clause starts before the previous clause has ended in 0"
        raise InputError(f"{body.locate_token(index)}: {cause}")
    starts = np.append(0, ends + 1)[:-1]
    is_xor = tokens[starts] == _XOR
    starts += is_xor
    literals = tokens[np.minimum(starts[:, None] + np.arange(3), ends[:, None])]
    is_out_of_range = (np.abs(literals) > limits.MAX_FORMULA_VARIABLES).any(axis=1)
    # These clauses take the slow path, which removes repeated literals or raises an error.
    for clause in np.flatnonzero((ends - starts > 3) | is_out_of_range):
        try:
            literals[clause] = pad_to_three_literals(
                tokens[starts[clause] : ends[clause]].tolist(), is_xor[clause]
            )
        except InputError:
            with prefix_errors(body.locate_token(ends[clause] - 1)):
                raise
    return Formula(literals, is_xor)


def _match_clause_count(formula: Formula, declared_count: int, source: str) -> Formula:
    """Check `formula` against its header, dropping a final empty clause that is not counted."""
    # A header may or may not count the XOR clauses.
    counts = np.array([len(formula), np.count_nonzero(~formula.is_xor)])
    if declared_count in counts:
        return formula
    ends_empty = len(formula) > 1 and not (formula.literals[-1].any() or formula.is_xor[-1])
    if ends_empty and declared_count + 1 in counts:  # SATLIB's final 0, without its %.
        return Formula(formula.literals[:-1], formula.is_xor[:-1])
    raise InputError(
        f"{source}: the header declares {declared_count:,} clauses, but there are {len(formula):,}"
    )

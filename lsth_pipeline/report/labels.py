"""Formulas for the stored labels of statistics, such as `<k(())·(), v>`, and their notation.

Stored labels are verified, so they are translated only for display.
"""

import re
from collections import Counter
from collections.abc import Iterable

from rich.table import Table

from lsth_pipeline.report.text import build_table
from lsth_pipeline.trees.rooted import EMPTY, Tree, get_children

_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_TREE = r"\([()]*\)"
_TRUNK_POWER = rf"(k{_TREE}·)\1*"
_ITERATE_MOMENT = re.compile(r"mean x(\d+)\^(\d)")
_FORMULA_BY_LABEL = {
    "norm": "‖X‖",
    "row energy": "max Σⱼ Xᵢⱼ²",
    "largest entry": "max |Xᵢⱼ|",
    "|v - AMP output|^2": "‖v − AMP(X)‖²/n",
    "|v - guide|^2": "‖v − AMP(X)‖²/n",  # in results of the first release
}
NOTATION = (
    ("X", "the matrix, scaled so that its entries have variance 1/n"),
    ("v", "AMP's output, scaled to norm √n"),
    ("xᵗ", "AMP's iterate at step t"),
    ("1", "the vector of ones, so X1 holds the row sums"),
    ("a∘b, (a)²", "entrywise products; a tree is a vector built from 1 by X and ∘"),
    ("⟨a, b⟩, mean(a)", "the inner product divided by n; the mean of the entries"),
    ("slack", "the calibrated distance from a statistic's centre to its bound"),
)
DESCRIPTION_BY_FAMILY = {
    "tree_gram": "inner products of two trees",
    "overlap": "inner products of v with a lumber: a tree times the means of other trees",
    "quadratic": "statistics that are quadratic in v",
    "iterate_moment": "the first four moments of each iterate",
    "tree_sup": "the largest absolute entry of each tree",
    "norm": "the spectral norm of X",
    "row_energy": "the largest squared norm of a row of X",
    "largest_entry": "the largest absolute entry of X",
    "lumber_gram": "inner products of two lumber",
    "guide": "the squared distance from v to AMP's output on the repair",
}


def format_tree(tree: Tree) -> str:
    """Write `tree` as a polynomial in X: `((()()))` is X((X1)²)."""
    children = get_children(tree)
    if len(children) == 1:
        return _format_product(children[0])
    factors = (
        f"({_format_product(child)}){_format_power(power)}"
        for child, power in Counter(children).items()
    )
    return "∘".join(factors) or "1"


def _format_product(tree: Tree) -> str:
    """Write X·T, for the polynomial T of `tree`."""
    power = 1
    while len(children := get_children(tree)) == 1:
        tree, power = children[0], power + 1
    operand = "1" if tree == EMPTY else f"({format_tree(tree)})"
    return f"X{_format_power(power)}{operand}"


def _format_power(power: int) -> str:
    return str(power).translate(_SUPERSCRIPTS) if power > 1 else ""


def format_formula(label: str) -> str:
    """Write the stored `label` of a statistic in `NOTATION`. Other text is returned unchanged."""
    if match := _ITERATE_MOMENT.fullmatch(label):
        iterate, power = f"x{match[1].translate(_SUPERSCRIPTS)}", _format_power(int(match[2]))
        return f"mean(({iterate}){power})" if power else f"mean({iterate})"
    formula = re.sub(f"{_TRUNK_POWER}|{_TREE}", _format_factor, label)
    return _FORMULA_BY_LABEL.get(label) or re.sub(r"^<(.*)>$", r"⟨\1⟩", formula)


def _format_factor(match: re.Match[str]) -> str:
    """Write a tree, or a repeated trunk as a power of its tree's mean."""
    if (trunk := match[1]) is None:
        return format_tree(match[0])
    return f"mean({format_tree(trunk[1:-1])}){_format_power(len(match[0]) // len(trunk))}·"


def build_notation_table(families: Iterable[str]) -> Table:
    """Tabulate `NOTATION`, and the meaning of each of `families`."""
    rows = [
        (name, DESCRIPTION_BY_FAMILY[name]) for name in families if name in DESCRIPTION_BY_FAMILY
    ]
    return build_table("Notation", (), [*NOTATION, *rows])

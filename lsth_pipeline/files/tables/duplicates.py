"""Repetitions in a table: rows for the same edge or entry, and two spellings of one label."""

from collections.abc import Sequence

import numpy as np

from lsth_pipeline.files.read_options import format_option
from lsth_pipeline.files.tables.cells import find_similar_labels
from lsth_pipeline.files.tables.table import Table

_MAX_SYMBOL_LENGTH = 2  # Labels this short, such as a and A, differ on purpose.


def combine_duplicates(
    body: Table, keys: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sort the rows of `body` by `keys`, and combine the `values` of equal keys.

    Returns:
        The first row of each distinct key, and its combined value.

    Raises:
        InputError: If a key is repeated, and the option `duplicates` is not set.
    """
    positions, values = reduce_by_key(keys, values, body.options.duplicates or "sum")
    if len(positions) < len(keys) and body.options.duplicates is None:
        second = np.setdiff1d(np.arange(len(keys)), positions)[0]
        first_line = body.line_numbers[(keys == keys[second]).argmax()]
        raise body.build_error(
            second,
            f"this is a duplicate of line {first_line:,}, so it could add to that "
            f"line or repeat it; pass {format_option('duplicates', 'sum')}, mean or max",
        )
    return positions, values


def reduce_by_key(keys: np.ndarray, values: np.ndarray, rule: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the first position of each distinct key, and the sum, mean or max of its values."""
    shift = len(keys).bit_length()
    if keys.max(initial=0) < 1 << (63 - shift):  # Sorting packed pairs is faster than `argsort`.
        packed = keys << shift
        packed |= np.arange(len(keys))
        packed.sort()
        order, keys = packed & ((1 << shift) - 1), packed >> shift
    else:
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
    values = values.take(order)
    if (keys[1:] != keys[:-1]).all():
        return order, values
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    combined = (np.maximum if rule == "max" else np.add).reduceat(values, starts)
    if rule == "mean":
        combined /= np.diff(starts, append=len(values))
    return order[starts], combined


def require_distinct_spellings(body: Table, codes: np.ndarray, labels: Sequence[str]) -> None:
    """Reject two `labels` that could be one, unless the option `nodes` is "labels".

    Row k of `body` has the labels that `codes[k]` indexes.
    """
    long_labels = [label for label in labels if len(label) > _MAX_SYMBOL_LENGTH]
    if body.options.nodes != "labels" and (pair := find_similar_labels(long_labels)):
        body.reject_rows(
            codes == labels.index(pair[1]),
            f"{pair[1]!a} and {pair[0]!a} could be one label; use one spelling, "
            f"or pass {format_option('nodes', 'labels')} if they differ",
        )

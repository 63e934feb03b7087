"""Detection of a fill value: a number, such as −9999 or 0, that marks a missing entry."""

from dataclasses import dataclass

import numpy as np

from lsth_pipeline.tensor.entries import Floats

_MIN_DISTINCT_VALUES = 3  # In binary data, neither value can be spared as a marker.
_MIN_DISTANT_COUNT = 4  # Fewer extreme values are excluded as outliers.
_MIN_GAP_TO_RANGE = 2  # A value is distant at this multiple of the other values' range.
# A value is frequent if it has this many entries, this fraction of all of them, and this multiple
# of the entries of any other value.
_MIN_FREQUENT_COUNT, _MIN_FREQUENT_FRACTION, _MIN_FREQUENCY_RATIO = 50, 0.01, 3
# A fit predicts a value if it is closer to it, by this ratio, where it occurs than elsewhere.
_MAX_DISTANCE_RATIO = 0.75


@dataclass(frozen=True)
class FillCandidate:
    """A repeated `value` that is either distant from all others or unusually frequent."""

    value: float
    count: int
    is_distant: bool

    def format_warning(self, held_out_values: Floats, predictions: Floats) -> str | None:
        """Return a warning, unless the value is merely frequent and `predictions` locate it."""
        evidence = "is far from all other values"
        if not self.is_distant:
            evidence = "the fit is no better than a constant at predicting which"
            is_fill = held_out_values == self.value
            distances = np.abs(predictions - self.value)
            if is_fill.all() or not is_fill.any():
                return None
            if distances[is_fill].mean() <= _MAX_DISTANCE_RATIO * distances[~is_fill].mean():
                return None
        text = repr(self.value).removesuffix(".0")
        return (
            f"the value {text} occurs in {self.count:,} entries, and {evidence}. It was fitted as "
            f"data; if it marks a missing entry, pass missing={text} (--missing={text})"
        )


def find_fill_candidate(values: Floats) -> FillCandidate | None:
    """Return the element of `values` that may be a fill value, or None if there is none."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < _MIN_DISTINCT_VALUES:
        return None
    for index, nearest, farthest in (0, 1, -1), (-1, -2, 0):
        gap, other_range = np.abs(np.diff(distinct[[index, nearest, farthest]] / 2))
        if counts[index] >= _MIN_DISTANT_COUNT and gap / _MIN_GAP_TO_RANGE > other_range:
            return FillCandidate(float(distinct[index]), int(counts[index]), is_distant=True)
    second, first = np.argpartition(counts, -2)[-2:]
    min_count = max(
        _MIN_FREQUENT_COUNT,
        _MIN_FREQUENT_FRACTION * len(values),
        _MIN_FREQUENCY_RATIO * counts[second],
    )
    if counts[first] < min_count:
        return None
    return FillCandidate(float(distinct[first]), int(counts[first]), is_distant=False)

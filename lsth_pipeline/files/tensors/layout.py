"""The names of a tensor's modes and the labels of its slices."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lsth_pipeline.errors import InputError
from lsth_pipeline.files.tables.cells import find_similar_labels


@dataclass(frozen=True)
class Layout:
    """The input's names for a tensor's modes and slices.

    Attributes:
        modes: The name of each mode, or None if the input has no names.
        labels: The slice labels of each mode, or None if slices are numbered.
        first_index: The number of the first slice, if `labels` is None.
    """

    modes: tuple[str, ...] | None = None
    labels: tuple[tuple[str, ...], ...] | None = None
    first_index: int = 0

    def get_mode_name(self, mode: int) -> str:
        """Return the name of the 0-based `mode`."""
        return self.modes[mode] if self.modes else f"mode {mode + 1}"

    def get_label(self, mode: int, index: int) -> str:
        """Return the label of the 0-based slice `index` of `mode`."""
        return self.labels[mode][index] if self.labels else str(index + self.first_index)

    def format_index(self, indices: Sequence[int]) -> str:
        """Format one entry's 0-based `indices` as a tuple of labels."""
        return f"({', '.join(self.get_label(mode, index) for mode, index in enumerate(indices))})"

    def describe_similar_labels(self) -> Iterator[str]:
        """Yield a warning for each mode that may contain two spellings of one label."""
        for mode, labels in enumerate(self.labels or ()):
            if pair := find_similar_labels(labels):
                name = self.get_mode_name(mode)
                yield f"{name} has both {pair[0]!a} and {pair[1]!a}, which are not merged"

    def locate(self, rows: Iterable[Sequence[object]], shape: tuple[int, ...]) -> np.ndarray:
        """Convert rows of labels to 0-based indices.

        Args:
            rows: One label per mode for each entry.
            shape: The tensor's shape.

        Returns:
            An int32 array of shape (row_count, order).

        Raises:
            InputError: If a row has the wrong length or an unknown label.
        """
        index_by_label = [
            {self.get_label(mode, index): index for index in range(size)}
            for mode, size in enumerate(shape)
        ]
        indices = []
        for row in rows:
            if isinstance(row, str) or len(row) != len(shape):
                raise InputError(f"an index needs {len(shape)} labels, not {row!r}")
            for mode, label in enumerate(map(str, row)):
                if label not in index_by_label[mode]:
                    raise InputError(f"{self.get_mode_name(mode)} has no label {label!r}")
                indices.append(index_by_label[mode][label])
        return np.array(indices, dtype=np.int32).reshape(-1, len(shape))


def build_array_layout(
    modes: Sequence[object],
    coordinates: Sequence[Sequence[str] | None],
    shape: Sequence[int],
    first_index: int = 0,
) -> Layout:
    """Build an array's layout. A mode whose `coordinates` are absent or repeat is numbered."""
    labels = []
    for coordinate, size in zip(coordinates, shape, strict=False):
        if coordinate and len(set(coordinate)) == size:
            labels.append(tuple(coordinate))
        else:
            labels.append(tuple(map(str, range(first_index, first_index + size))))
    mode_names = tuple(map(str, modes)) or None
    return Layout(mode_names, tuple(labels) if any(coordinates) else None, first_index)

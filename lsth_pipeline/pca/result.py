"""The results of robust PCA, with everything that is needed to verify them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.program.result import Status


@dataclass(frozen=True, eq=False)
class OutlierGroup:
    """A small group of rows that carries a principal component.

    Attributes:
        rows: The sorted, zero-based row indices.
        fraction: The largest fraction of a component's squared norm that lies on these rows.
        effect: The fraction of the other rows' explained variance that is lost if the components
            are computed with these rows.
        is_flagged: Whether the rows were removed. If not, the groups together exceed the budget.
    """

    rows: Array
    fraction: float
    effect: float
    is_flagged: bool = True


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Components:
    """The fields that the results for a matrix and for a table share."""

    status: Status
    corrupted: Array
    outlier_groups: tuple[OutlierGroup, ...]
    diagnosis: str
    suggested_epsilon: float | None
    eigenvalues: Array
    variance_bound: float
    original_scores: Array  # (n, n_components), from the components of all rows
    epsilon: float
    matrix_id: str

    bounds_source: str = "delocalization"
    corruption: str = "rows"
    prior: Any = None
    source: str | None = None  # the input's path or URL
    settings_id: str | None = None  # a hash of the settings, if a flow computed the result
    labels: tuple[str, ...] | None = None  # the input's row labels; None if they count from 0
    interpretation: str | None = None  # how the input was read
    read_options: dict[str, Any] = field(default_factory=dict)  # to read the file again

    expected_loss = None  # There is no ensemble to take an expectation under.

    @property
    def objective(self) -> float:
        """The top eigenvalue of the repair."""
        return float(self.eigenvalues[0])

    @property
    def retained(self) -> Array:
        """A boolean mask of the rows that are not in `corrupted`."""
        return ~np.isin(np.arange(len(self.original_scores)), self.corrupted)

    @property
    def corrupted_labels(self) -> list[str]:
        """The input's labels for the rows in `corrupted`."""
        return self.get_labels(self.corrupted)

    def get_labels(self, rows: Array) -> list[str]:
        """Return the input's label for each index in `rows`, or the index if it has no labels."""
        return [self.labels[row] if self.labels else str(row) for row in rows]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MatrixComponents(Components):
    """The data of `lsth_pipeline.MatrixPCAResult`, which documents them."""

    vectors: Array
    matrix_kind: str
    patch: Array  # the repair: the flagged rows' block, or those rows in full

    @property
    def v(self) -> Array:
        """The first column of `vectors`."""
        return self.vectors[:, 0]

    rounded = solution = v  # A unit eigenvector needs no rounding, and no local search improves it.

    @property
    def scores(self) -> Array:
        """`vectors`, each scaled by the square root of its eigenvalue's magnitude."""
        return self.vectors * np.abs(self.eigenvalues) ** 0.5


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TableComponents(Components):
    """The data of `lsth_pipeline.PCAResult`, which documents them."""

    components: Array
    scores: Array
    denoised_scores: Array
    mean: Array
    scale: Array
    total_variance: float
    feature_names: tuple[str, ...] | None = None
    annotations: dict[str, tuple[str, ...]] | None = None
    row_prices: Array | None = None
    dual_factor: Array | None = None  # F in `reference_program`, from which the prices follow

    @property
    def explained_variance(self) -> Array:
        """The variance of the retained rows along each component."""
        return self.eigenvalues / (self.retained.sum() - 1)

    @property
    def explained_variance_ratio(self) -> Array:
        """`explained_variance`, as a fraction of the retained rows' total variance."""
        return self.explained_variance / (self.total_variance or 1)

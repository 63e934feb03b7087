"""The public results of robust PCA, which add storage and display to their bases."""

from typing import TYPE_CHECKING, Any

from lsth_pipeline.api.reloading import require_solved_matrix
from lsth_pipeline.files.location import PathOrURL
from lsth_pipeline.linalg.operators import Matrix
from lsth_pipeline.pca.matrices import build_matrix_dataset
from lsth_pipeline.pca.reference_prior import BaseReferencePrior
from lsth_pipeline.pca.result import MatrixComponents, TableComponents
from lsth_pipeline.report.components import (
    build_components_report,
    format_components,
    summarize_components,
)
from lsth_pipeline.report.document import Report
from lsth_pipeline.report.plots.components import plot_scores
from lsth_pipeline.report.references import (
    build_reference_report,
    format_reference_prior,
    summarize_reference_prior,
)
from lsth_pipeline.report.text import render_text
from lsth_pipeline.store.components import write_matrix_components, write_table_components
from lsth_pipeline.store.references import serialize_reference_prior

if TYPE_CHECKING:
    import pandas as pd
    import xarray
    from matplotlib.figure import Figure
    from rich.table import Table


class MatrixPCAResult(MatrixComponents):
    """The result of `solve(problem="pca")` where no ensemble applies.

    Attributes:
        status: "consistent" if no group of at most ⌊εn⌋ rows carries a component, "repaired" if
            all such groups are flagged, and "uncertified" if together they exceed that budget.
        diagnosis: The groups that were found, with advice; otherwise empty.
        vectors: The top eigenvectors of `repaired(Y)`, of shape (n, n_components).
        eigenvalues: Their eigenvalues.
        corrupted: The sorted, zero-based indices of the flagged rows.
        outlier_groups: The `OutlierGroup`s that carry components.
        corruption: "block" or "rows": which of the flagged rows' entries the repair replaces.
        variance_bound: See `PCAResult`.
        bounds_source: "delocalization".
        prior: None.
    """

    def repaired(self, Y: Any) -> Matrix:
        """Return a copy of Y whose corrupted entries are predicted from the retained rows.

        Distances are returned double-centred. If a centred Gram matrix has corrupted whole rows,
        the others are centred again.

        Args:
            Y: The matrix that was solved, or the path or URL of its file.

        Raises:
            InputError: `Y` is not the matrix that this result was computed from.
        """
        dataset = build_matrix_dataset(require_solved_matrix(Y, self), self.matrix_kind)
        return dataset.apply_patch(self.retained, self.patch, self.corruption)

    def save(self, store: PathOrURL, overwrite: bool = False) -> None:
        """Write this result as a Zarr store, as `Result.save` does."""
        write_matrix_components(store, self, overwrite)

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `lsth solve --json` prints."""
        return {
            **summarize_components(self),
            "objective": self.objective,
            "expected_loss": None,
            "violated": [],
            "constraints": [],
            **dict.fromkeys(["v", "rounded", "solution"], self.v.tolist()),
            "vectors": self.vectors.tolist(),
        }

    def build_report(self, name: str | None = None) -> Report:
        """Return the report that `inspect` gives, under the heading `name`."""
        return build_components_report(self, self.to_dict(), name)

    def __rich__(self) -> Table:
        return format_components(self)

    def __repr__(self) -> str:
        return render_text(self)

    def _repr_html_(self) -> str:
        return self.build_report()._repr_html_()


class ReferencePrior(BaseReferencePrior):
    """The bound on a batch's covariance that `estimate(reference=...)` calibrates on trusted rows.

    Attributes:
        spec: Its parameters: `n`, `n_components`, `standardize`, `alpha` and `seed`.
        samples: The number of sampled batches.
        bound: The largest eigenvalue that a clean batch's whitened covariance may have.
        alpha_achieved: An estimate of the probability that a new clean batch is flagged. It exceeds
            `spec.alpha` unless the reference is much larger than a batch.
        store: The path or URL that it was read from, without credentials; None if it is not stored.
    """

    def to_xarray(self) -> xarray.Dataset:
        """Return a copy of the whitening and of each sample's statistics, as labelled arrays."""
        import xarray

        variables, attributes = serialize_reference_prior(self)
        attributes = attributes.pop("spec") | attributes
        return xarray.Dataset(variables, attrs=attributes).copy(deep=True)

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `lsth estimate --json` prints."""
        return summarize_reference_prior(self)

    def __rich__(self) -> Table:
        return format_reference_prior(self)

    def __repr__(self) -> str:
        return render_text(self)

    def _repr_html_(self) -> str:
        return build_reference_report(self)._repr_html_()


class PCAResult(TableComponents):
    """The result of `fit_pca`, for a table of n rows and p numeric columns.

    Attributes:
        status: "consistent" if no group of at most ⌊εn⌋ rows carries a component, "repaired" if
            all such groups are flagged, and "uncertified" if together they exceed that budget.
        diagnosis: The groups that were found, with advice; otherwise empty.
        components: The principal axes of the retained rows: orthonormal, (n_components, p).
        scores: Every row's projection, `(X - mean) / scale @ components.T`.
        denoised_scores: The posterior means of the noiseless scores, by empirical-Bayes AMP.
        original_scores: The approximate scores of plain PCA, which includes the flagged rows.
        mean: Each column's mean over the retained rows, which also fills its missing values.
        scale: Each column's divisor: 1, or its standard deviation with `standardize=True`.
        corrupted: The sorted, zero-based indices of the flagged rows.
        outlier_groups: The `OutlierGroup`s that carry components.
        variance_bound: If any ⌊εn⌋ retained rows are corrupted too, `components` explain at least
            this fraction of the variance that the best components explain in the other rows.
        bounds_source: "reference" or "delocalization". Under "reference", the groups are those that
            violate `prior`, and the status "infeasible" proves that more than ⌊εn⌋ rows must go.
        prior: The `ReferencePrior`, or None.
        row_prices: With a prior, each row's price in the dual SDP, which ranks the rows: the SDP
            removes those above 1. Otherwise None.
        labels: The row labels, or None if the table has none.
        feature_names: The names of the numeric columns, or None if the table has none.
        annotations: The values of each column that was set aside, by name; None if there are none.
    """

    def to_frame(self) -> pd.DataFrame:
        """Return each row's flag, group number (0 for none), scores and annotations."""
        import pandas as pd

        header, *rows = self.build_report().get_csv_rows()  # type: ignore[misc]
        frame = pd.DataFrame([row[2:] for row in rows], self.labels, header[2:])
        frame.isetitem(0, ~self.retained)
        return frame

    def plot(self) -> Figure:
        """Return a Matplotlib figure of the scores before and after, with the groups in colour."""
        return plot_scores(self)

    def save(self, store: PathOrURL, overwrite: bool = False) -> None:
        """Write this result as a Zarr store, as `Result.save` does."""
        write_table_components(store, self, overwrite)

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `lsth pca --json` prints."""
        return {
            **summarize_components(self),
            "explained_variance": self.explained_variance.tolist(),
            "explained_variance_ratio": self.explained_variance_ratio.tolist(),
            "feature_names": self.feature_names,
            "annotations": self.annotations,
            "components": self.components.tolist(),
            "scores": self.scores.tolist(),
            "denoised_scores": self.denoised_scores.tolist(),
            "row_prices": None if self.row_prices is None else self.row_prices.tolist(),
        }

    def build_report(self, name: str | None = None) -> Report:
        """Return the report that `inspect` gives, under the heading `name`."""
        return build_components_report(self, self.to_dict(), name, self.annotations)

    def __rich__(self) -> Table:
        return format_components(self)

    def __repr__(self) -> str:
        return render_text(self)

    def _repr_html_(self) -> str:
        return self.build_report()._repr_html_()

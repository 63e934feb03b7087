"""`fit_pca` as a scikit-learn estimator."""

from typing import Any, Literal, Self

import numpy as np
from scipy import sparse

from lsth_pipeline.api.components import ReferencePrior
from lsth_pipeline.api.pca import fit_pca
from lsth_pipeline.files.location import PathOrURL
from lsth_pipeline.files.samples import LabelledTable
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.options import PCAOptions
from lsth_pipeline.pca.tables import ArrayBlocks, Table

try:
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("RobustPCA requires the extra lsth-pipeline[sklearn]") from error


class RobustPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """PCA without the small groups of rows that carry a component. See `fit_pca` for the arguments.

    Attributes:
        components_: The principal axes, of shape (n_components, n_features).
        explained_variance_: The retained rows' variance along each axis.
        explained_variance_ratio_: The same, as a fraction of their total variance.
        mean_: The mean of each feature over the retained rows.
        support_: A boolean mask of the retained rows.
        corrupted_: The indices of the other rows.
        result_: The `PCAResult`, with the status and the groups.
    """

    def __init__(
        self,
        n_components: int = PCAOptions.n_components,
        *,
        epsilon: float | Literal["auto"] = PCAOptions.epsilon,
        reference: Any = None,
        prior: ReferencePrior | PathOrURL | None = None,
        standardize: bool = PCAOptions.standardize,
    ) -> None:
        self.n_components = n_components
        self.epsilon = epsilon
        self.reference = reference
        self.prior = prior
        self.standardize = standardize

    def fit(self, X: Any, y: None = None) -> Self:
        """Fit the components to `X`, of shape (n_samples, n_features). `y` is ignored."""
        values = self._validate_table(X, reset=True)
        names = tuple(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None
        table = LabelledTable(values, feature_names=names)
        self.result_ = result = fit_pca(table, **self.get_params(deep=False))
        self.components_, self.mean_ = result.components, result.mean
        self.explained_variance_ = result.explained_variance
        self.explained_variance_ratio_ = result.explained_variance_ratio
        self.support_, self.corrupted_ = result.retained, result.corrupted
        self.n_components_ = self._n_features_out = len(result.components)
        return self

    def transform(self, X: Any) -> Array:
        """Project the rows of `X` on the components. A missing value is taken to be the mean."""
        check_is_fitted(self)
        values = self._validate_table(X, reset=False)
        table = Table(ArrayBlocks(values), np.dtype(float), True, self.result_.scale)
        return table.project_rows(self.mean_, self.components_)[0]

    def inverse_transform(self, X: Any) -> Array:
        """Return the points in feature space whose scores are `X`."""
        check_is_fitted(self)
        return check_array(X) @ self.components_ * self.result_.scale + self.mean_

    def _validate_table(self, X: Any, *, reset: bool) -> Any:
        values = validate_data(
            self, X, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan"
        )
        return sparse.csr_array(values) if sparse.issparse(values) else values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

"""The public `Prior` and `Result` classes, which add storage and display to their bases."""

from typing import TYPE_CHECKING, Any

from lsth_pipeline.api.components import MatrixPCAResult, PCAResult, ReferencePrior
from lsth_pipeline.api.reloading import require_solved_matrix
from lsth_pipeline.corruption import CORRUPTION_MODELS
from lsth_pipeline.files.location import Location, PathOrURL
from lsth_pipeline.linalg.operators import Matrix
from lsth_pipeline.prior.calibration import BasePrior
from lsth_pipeline.program.result import BaseResult
from lsth_pipeline.report import cuts, summary, text
from lsth_pipeline.report.document import Report
from lsth_pipeline.report.priors import build_brief_prior_report
from lsth_pipeline.report.results import build_result_report
from lsth_pipeline.store.components import (
    KIND_ATTRIBUTE,
    read_matrix_components,
    read_table_components,
)
from lsth_pipeline.store.priors import PriorStore
from lsth_pipeline.store.records import read_attributes
from lsth_pipeline.store.references import is_reference_prior, read_reference_prior
from lsth_pipeline.store.results import RESULT, read_result, write_result
from lsth_pipeline.store.view import label_statistics

if TYPE_CHECKING:
    import xarray
    from rich.table import Table


class Prior(BasePrior):
    """The local statistics of an ensemble and a problem, with their calibrated bounds.

    Attributes:
        spec: The sampling parameters: `n`, `problem`, `ensemble`, `steps`, `degree`, `alpha` and
            `seed`.
        samples: The number of sampled matrices.
        store: The path or URL that it was read from, without credentials; None if it is not stored.
    """

    def to_xarray(self) -> xarray.Dataset:
        """Return a copy of the statistics as labelled arrays.

        Returns:
            A dataset with each family's `mean`, `std`, `standard_error`, `high` and, if it has a
            lower bound, `low`. The variables have names such as `tree_gram_mean`. Where they are
                known, it also has each family's `quantile`, and its `limit` as n → ∞. A planted
                signal adds `signal_overlap`, `signal_mse`, `output_overlap` and `output_mse`, and
                the user's statistics add `custom`.
        """
        import xarray

        attributes = {**self.spec.to_dict(), "samples": self.samples, "id": self.id}
        return xarray.Dataset(label_statistics(self), attrs=attributes).copy(deep=True)

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `lsth estimate --json` prints."""
        return summary.summarize_prior(self)

    def __repr__(self) -> str:
        return text.render_text(text.build_table("Prior", (), summary.list_prior_fields(self)))

    def _repr_html_(self) -> str:
        return build_brief_prior_report(self)._repr_html_()


class Result(BaseResult):
    """The estimate for one observed matrix Y, with its certificate.

    Attributes:
        status: Equal to "consistent", "repaired", "uncertified" or "infeasible". The first two are
            certified; with the others, the result still contains the best estimate found.
        diagnosis: The reason that the result is not certified, or a warning; otherwise empty.
        v: The estimate of AMP's output on the clean matrix: the top eigenvector of Ẽ[vvᵀ].
        vectors: The unit estimate of each component, with shape (n, n_components). Column 0 is `v`.
        rounded: `v`, rounded to the problem's feasible set.
        solution: The best point of that set that local search found. `v`, `rounded` and `solution`
            have unit norm.
        objective: The objective value of `solution` on `repaired(Y)`, in Y's units.
        corrupted: The sorted, zero-based indices of the rows whose probability of corruption
            exceeds ½.
        expected_loss: An estimate of 1 − cos²(v, AMP on the clean matrix). It is the spread of
            the weighted atoms, so it misses any corruption that passes for clean entries.
        suggested_epsilon: A value of `epsilon` that yields a certificate, if the specified one was
            too small; otherwise None.
        constraints: Each family's tightest statistic, with its bounds.
        norm_failure_probability: The probability that the solve's check accepts a repair whose
            norm exceeds its bound. It is 0 if `norm_check` is "cholesky".
        prior: The prior that defines those bounds.
        bounds_source: "ensemble": the bounds describe a random-matrix ensemble.
        scaling: The `centre` and `scale` that convert Y to the prior's units.
        interpretation: How the input was read, such as "an edge list of 78 lines, unweighted".
        read_options: The reading options of the solve, which `verify` and `repaired` reuse.
    """

    prior: Prior
    bounds_source = "ensemble"

    @property
    def corrupted_labels(self) -> list[str]:
        """The input's labels for the rows in `corrupted`."""
        return summary.get_row_labels(self, self.corrupted)

    @property
    def sides(self) -> cuts.Sides:
        """The labels of the rows where `solution` is positive, and those of the other rows."""
        return cuts.split_sides(self, self.solution)

    @property
    def cut_as_given(self) -> cuts.Cut:
        """The `weight` and `sides` of the best cut found of the unrepaired input graph.

        Raises:
            InputError: The problem is not "maxcut".
        """
        return cuts.get_unrepaired_cut(self)

    def repaired(self, Y: Any) -> Matrix:
        """Return a copy of Y in which the corrupted entries are replaced by their posterior mean.

        Args:
            Y: The matrix that was solved, or the path or URL of its file.

        Returns:
            A new array, in Y's units. It is a `csr_array` if Y is large and sparse.

        Raises:
            InputError: `Y` is not the matrix that this result was computed from.
        """
        observed = require_solved_matrix(Y, self)
        model = CORRUPTION_MODELS[self.corruption]
        return model.build_instance(observed, self.scaling, self.atoms, self.weights).to_matrix()

    def save(self, store: PathOrURL, overwrite: bool = False) -> None:
        """Write this result as a Zarr store that `open_result` reads.

        Args:
            store: The path or URL to write to.
            overwrite: Whether to replace an existing result. No other data is ever replaced.

        Raises:
            InputError: `store` is not writable, or exists and may not be replaced.
        """
        write_result(store, self, overwrite)

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `lsth solve --json` prints."""
        return summary.summarize_result(self)

    def build_report(self, name: str | None = None) -> Report:
        """Return the report that `inspect` gives, under the heading `name`."""
        return build_result_report(self, name)

    def __rich__(self) -> Table:
        return summary.format_result(self)

    def __repr__(self) -> str:
        return text.render_text(self)

    def _repr_html_(self) -> str:
        return build_result_report(self)._repr_html_()


def open_prior(store: PathOrURL) -> Prior | ReferencePrior:
    """Read a stored prior, and verify the checksum of every file that it depends on.

    Args:
        store: The path or URL of the store.

    Returns:
        The finished snapshot with the most samples.

    Raises:
        InputError: `store` is missing, unfinished, damaged, or not a prior.
    """
    if is_reference_prior(store):
        return read_reference_prior(store, ReferencePrior)
    return open_ensemble_prior(store)


def open_ensemble_prior(store: PathOrURL) -> Prior:
    """Read a stored prior for matrices, or raise `StoreError`."""
    return PriorStore(store, Prior).read()


def load_prior(prior: Prior | PathOrURL) -> Prior:
    """Return `prior` itself, or the prior in the store at that path or URL."""
    return prior if isinstance(prior, Prior) else open_ensemble_prior(prior)


def open_result(store: PathOrURL) -> Result | MatrixPCAResult | PCAResult:
    """Read a saved result, and verify its checksums. Use `verify` to check its certificate.

    Args:
        store: The path or URL of the store.

    Raises:
        InputError: `store` is missing, unfinished, damaged, or not a result.
    """
    match read_attributes(Location(store), RESULT).get(KIND_ATTRIBUTE):
        case "matrix":
            return read_matrix_components(store, MatrixPCAResult)
        case "table":
            return read_table_components(store, PCAResult, ReferencePrior)
    return read_result(store, Result, Prior)

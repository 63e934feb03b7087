"""Worker tasks on matrix files. Workers read the files, so no matrix crosses the scheduler."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from lsth_pipeline.amp import Problem
from lsth_pipeline.api.components import MatrixPCAResult, PCAResult, ReferencePrior
from lsth_pipeline.api.objects import Prior, Result
from lsth_pipeline.api.pca import fit_pca
from lsth_pipeline.api.prior_config import PriorConfig
from lsth_pipeline.api.reloading import load_observed_matrix
from lsth_pipeline.api.resolution import EnsembleLike
from lsth_pipeline.api.solving import fit_sampler, match_prior, solve_fitted, solve_observed
from lsth_pipeline.api.tables import open_table
from lsth_pipeline.cluster.connection import ClusterConfig
from lsth_pipeline.ensembles.base import Cost
from lsth_pipeline.files.location import Location
from lsth_pipeline.files.matrices import LabelledMatrix
from lsth_pipeline.files.samples import load_table
from lsth_pipeline.limits import MAX_DENSE_ROWS
from lsth_pipeline.linalg.scaling import Scaling
from lsth_pipeline.options import ReadOptions, SolveOptions, get_specified_values
from lsth_pipeline.prior.sampling import Sampler
from lsth_pipeline.program.definition import compute_matrix_id


class CachingReader:
    """A reader that caches the last matrix, so a single file is read once for its fit and solve."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._cache: dict[str, LabelledMatrix] = {}

    def __call__(self, file: Location) -> LabelledMatrix:
        if file.url not in self._cache:
            self._cache.clear()
            self._cache[file.url] = load_observed_matrix(file, self._options)
        return self._cache[file.url]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the reader without its cached matrix."""
        return CachingReader, (self._options,)


type Fit = tuple[Scaling, Sampler]


class SolveTask(NamedTuple):
    """A file to solve under a fitted ensemble, with a prior that it may need.

    Attributes:
        spec_id: The id of the fitted spec that `prior` serves. A catalogue's prior has another.
        fit: The file's fit, if an earlier task returned it.
    """

    file: Location
    spec_id: str | None = None
    prior: Prior | None = None
    fit: Fit | None = None


def estimate_fit_cost(file: Location) -> Cost:
    """Estimate the time and memory of reading and fitting `file`, from its size on disk."""
    byte_count = 0
    with suppress(OSError, ValueError):
        byte_count = Path(file.path).stat().st_size if file.is_local else 0
    return Cost(0.05 + 2e-8 * byte_count, 4 * byte_count)


def estimate_solve_cost(prior: Prior, solver: str) -> Cost:
    """Estimate the time and memory of a solve from the prior's size and step count."""
    n, steps = prior.spec.n, prior.spec.steps
    # A larger matrix is sparse, and each of its rows costs as much as 150 dense entries.
    entry_count = n**2 if n <= MAX_DENSE_ROWS else 150 * n
    search_seconds = (0.1 + 1e-7 * entry_count) * (1 + steps / 10)
    return Cost(search_seconds * (4 if solver in ("conic", "moment") else 1), 4 * 8 * entry_count)


def estimate_task_cost(solver: str, task: SolveTask) -> Cost:
    """Estimate the time and memory of `fit_and_solve_file`."""
    fit_cost = estimate_fit_cost(task.file) if task.fit is None else Cost(0, 0)
    solve_cost = Cost(0, 0) if task.prior is None else estimate_solve_cost(task.prior, solver)
    return Cost(fit_cost.seconds + solve_cost.seconds, max(fit_cost.bytes, solve_cost.bytes))


def hash_file(file: Location) -> str:
    """Return the SHA-256 digest of the content of `file`, in hexadecimal."""
    with file.translate_errors("read"), file.fs.open(file.path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def identify_matrix(reader: CachingReader, file: Location) -> str:
    """Return the id of the matrix in `file`, as a result of that matrix holds it."""
    return compute_matrix_id(reader(file).values)


def fit_and_solve_file(
    reader: CachingReader, prior_config: PriorConfig, options: SolveOptions, task: SolveTask
) -> Result | MatrixPCAResult | Fit:
    """Return the result of `task.file`, or only its fit if that needs another prior."""
    observed = reader(task.file)
    fit = task.fit or fit_sampler(observed, prior_config, options)
    if isinstance(fit, MatrixPCAResult):
        return fit
    scaling, sampler = fit
    if task.prior is None or (task.fit is None and sampler.spec.id != task.spec_id):
        return fit
    is_fitted = prior_config.ensemble is None
    return solve_fitted(observed, scaling, sampler, task.prior, options, is_fitted)


def solve_file(
    reader: CachingReader,
    prior: Prior,
    options: SolveOptions,
    problem: str | Problem | None,
    ensemble: EnsembleLike | None,
    standardize: bool,
    file: Location,
) -> Result:
    """Solve the matrix in `file` under a stored prior."""
    observed = reader(file)
    scaling, problem = match_prior(
        observed, prior, problem, ensemble, options, standardize=standardize
    )
    return solve_observed(observed, scaling, prior, problem, ensemble, options)


def screen_table_file(
    prior: ReferencePrior,
    options: SolveOptions,
    standardize: bool,
    read_options: ReadOptions,
    file: Location,
) -> PCAResult:
    """Run `fit_pca` on the table in `file`, by default with all the components of `prior`."""
    is_default = options.n_components == SolveOptions.n_components
    return fit_pca(
        file,
        prior.spec.n_components if is_default else options.n_components,
        epsilon=options.epsilon,
        prior=prior,
        standardize=standardize,
        **get_specified_values(ReadOptions, read_options),
    )


def identify_table(prior: ReferencePrior, read_options: ReadOptions, file: Location) -> str:
    """Return the id of the table in `file`, as its result under `prior` holds it."""
    observed = load_table(file, prior.spec.label_columns, read_options)
    with open_table(observed, ClusterConfig()) as table:
        return table.id

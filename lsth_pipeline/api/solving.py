"""The second stage: solve the robust program for an observed matrix."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from scipy.sparse import issparse

from lsth_pipeline.amp import Problem
from lsth_pipeline.api.components import MatrixPCAResult, ReferencePrior
from lsth_pipeline.api.estimation import get_cached_prior
from lsth_pipeline.api.objects import Prior, Result, open_ensemble_prior
from lsth_pipeline.api.prior_cache import get_cache_directory
from lsth_pipeline.api.prior_config import PriorConfig, build_prior_config
from lsth_pipeline.api.prior_reuse import select_stored_sampler
from lsth_pipeline.api.reloading import load_observed_matrix
from lsth_pipeline.api.reproduction import require_legacy_code
from lsth_pipeline.api.resolution import (
    EnsembleLike,
    import_object,
    resolve_stored_ensemble,
    resolve_stored_problem,
)
from lsth_pipeline.cluster.connection import ClientLike, ClusterConfig
from lsth_pipeline.cluster.executor import call_on_cluster
from lsth_pipeline.cluster.settings import limit_blas_threads
from lsth_pipeline.corruption.budget import resolve_budget
from lsth_pipeline.detection.base import observe_matrix
from lsth_pipeline.detection.conic import build_screened_relaxation, can_relax
from lsth_pipeline.detection.locators import locate_block
from lsth_pipeline.detection.registry import DETECTORS
from lsth_pipeline.ensembles import Ensemble
from lsth_pipeline.errors import InputError, LimitError, MismatchError
from lsth_pipeline.files.location import PathOrURL
from lsth_pipeline.files.matrices import LabelledMatrix
from lsth_pipeline.files.read_options import build_read_options
from lsth_pipeline.fitting import fit_scaling_under
from lsth_pipeline.limits import MAX_DENSE_ROWS
from lsth_pipeline.linalg.scaling import Scaling
from lsth_pipeline.options import ReadOptions, SolveOptions, get_specified_values
from lsth_pipeline.pca.analysis import analyze_matrix, describe_constant_vector
from lsth_pipeline.pca.matrices import is_distance_matrix
from lsth_pipeline.prior.sampling import Sampler
from lsth_pipeline.program.evaluation import evaluate_atoms
from lsth_pipeline.program.lasserre import MomentProgram
from lsth_pipeline.program.master import build_master
from lsth_pipeline.solver import (
    build_atoms,
    define_program,
    fit_matrix,
    require_supported,
    solve_program,
    validate_options,
)
from lsth_pipeline.sparse_fitting import align_scaling

if TYPE_CHECKING:
    import cvxpy


def solve(
    Y: Any,
    prior: Prior | PathOrURL | None = None,
    *,
    epsilon: float | Literal["auto"],
    problem: str | Problem | None = None,
    n_components: int = SolveOptions.n_components,
    corruption: str = SolveOptions.corruption,
    solver: str = SolveOptions.solver,
    basis: str = SolveOptions.basis,
    backend: str = SolveOptions.backend,
    standardize: bool | None = None,
    seed: int = SolveOptions.seed,
    steps: int | None = None,
    degree: int | None = None,
    ensemble: str | dict[str, Any] | Ensemble | None = None,
    samples: int | None = None,
    alpha: float | None = None,
    workers: int | None = None,
    client: ClientLike | None = None,
    progress: bool = True,
    **read_options: Any,
) -> Result | MatrixPCAResult:
    """Estimate AMP's output on the clean matrix, of which Y has at most ⌊εn⌋ corrupted rows.

    Without a prior, Y's centre, scale and ensemble are fitted, and a prior is estimated and cached.
    The arguments from `steps` onward are those of `estimate`, and apply only in that case,
    except that with a prior, `client` runs the solve on one of its workers. A prior that was
    estimated with a custom `problem` or `ensemble` requires the same argument here.

    Args:
        Y: A symmetric matrix, or the path or URL of a file that holds one. It is never modified.
            A large sparse one is never converted to a dense array, unless the options need that.
        prior: A prior of Y's size, or the path or URL of its store.
        epsilon: The maximum fraction of corrupted rows, in [0, ½). "auto" allows any such fraction.
        problem: A name such as "sk", or a custom problem. The default is the prior's problem, or
            "nnpca" without a prior.
        n_components: With problem="pca" and neither a prior nor an ensemble, the number of
            eigenvectors.
        corruption: The corruption model: "block", "rows" (whole rows and columns), "entries"
            (scattered outliers), or "auto" for the smallest that explains Y.
        solver: The method that finds repairs: "auto", "search", "conic" or "moment".
        basis: The basis of the estimate v: "amp", "polynomial" or "trees".
        backend: The SDP solver: "auto", "mosek", "clarabel" or "scs".
        standardize: Whether to fit Y's centre and scale. The default is true only without a prior.
        seed: The seed for resampling the corrupted block and for refining the rounded solution.
        **read_options: The [reading options](input.md#reading-options) for Y.

    Returns:
        The estimate, the flagged rows, the status and the certificate. It is a `MatrixPCAResult`
        for problem="pca" if `n_components` exceeds 1, or if no fitted ensemble explains Y.

    Raises:
        InputError: If Y or an option is invalid, or Y does not match the prior.
    """
    options = SolveOptions(epsilon, solver, basis, backend, seed)
    options = validate_options(replace(options, n_components=n_components, corruption=corruption))
    cluster = ClusterConfig(workers, client)
    prior_config = build_prior_config(
        has_stored_prior=prior is not None,
        problem=problem,
        steps=steps,
        degree=degree,
        ensemble=ensemble,
        samples=samples,
        alpha=alpha,
    )
    observed = load_observed_matrix(Y, build_read_options(read_options))
    if prior is not None:
        prior = _load_prior(prior)
        scaling, problem = match_prior(
            observed, prior, problem, ensemble, options, standardize=bool(standardize)
        )
        ensemble = import_object(ensemble, Ensemble)  # A worker may lack the user's modules.
        task = partial(solve_observed, observed, scaling, prior, problem, ensemble, options)
        return task() if client is None else call_on_cluster(cluster, task)
    fit = fit_sampler(observed, prior_config, options)
    if isinstance(fit, MatrixPCAResult):
        return fit
    scaling, sampler = fit
    if standardize is False:
        scaling = Scaling()
    sampler = select_stored_sampler(sampler, prior_config, get_cache_directory())
    prior = get_cached_prior(sampler, prior_config.count_samples(sampler), cluster, progress)
    return solve_fitted(observed, scaling, sampler, prior, options, ensemble is None)


class Programs(NamedTuple):
    """The unsolved CVXPY problems of a solve.

    Attributes:
        master: The master SDP over the search's atoms, with AMP's output and the trees as features.
        relaxation: The conic relaxation, or None if the unscreened rows violate the norm bound.
        moment: The Lasserre relaxation if solver="moment", and otherwise None.
    """

    master: cvxpy.Problem
    relaxation: cvxpy.Problem | None
    moment: cvxpy.Problem | None


def build_program(
    Y: Any,
    prior: Prior | PathOrURL,
    *,
    epsilon: float,
    problem: str | Problem | None = None,
    ensemble: EnsembleLike | None = None,
    solver: str = SolveOptions.solver,
    basis: str = SolveOptions.basis,
    standardize: bool = False,
    seed: int = SolveOptions.seed,
    **read_options: Any,
) -> Programs:
    """Build the CVXPY problems of a solve without solving them, to read, modify or export.

    The arguments are those of `solve`.

    Returns:
        A named tuple of the problems `master`, `relaxation` and, with solver="moment", `moment`.

    Raises:
        InputError: If Y or an option is invalid, or Y does not match the prior.
    """
    options = validate_options(SolveOptions(epsilon, solver, basis, seed=seed))
    observed = load_observed_matrix(Y, build_read_options(read_options)).to_dense()
    prior = _load_prior(prior)
    scaling, problem = match_prior(
        observed, prior, problem, ensemble, options, standardize=standardize
    )
    program = define_program(observed.values, scaling, prior, problem, options)
    stored_ensemble = resolve_stored_ensemble(prior.spec, ensemble, problem.signal)
    undetected = observe_matrix(program, stored_ensemble)
    detection = locate_block(undetected, program.budget)
    candidate = next(DETECTORS["search"].propose_candidates(program, detection, options))
    atoms = build_atoms(program, detection, candidate, seed)
    evaluation = evaluate_atoms(program, atoms, prove_norm=False)
    admissible = evaluation.is_admissible
    atom_indices = np.flatnonzero(admissible) if admissible.any() else np.arange(len(admissible))
    master = build_master(evaluation, evaluation.tree_forms, atom_indices).problem
    relaxation = None
    if can_relax(program, detection):
        _, relaxation = build_screened_relaxation(program, detection)
    moment = MomentProgram.from_program(program).build_problem() if solver == "moment" else None
    return Programs(master, relaxation and relaxation.problem, moment)


def fit_sampler(
    observed: LabelledMatrix, prior_config: PriorConfig, options: SolveOptions
) -> tuple[Scaling, Sampler] | MatrixPCAResult:
    """Fit an ensemble to `observed`, and return the scaling and the sampler of its prior.

    If no ensemble applies and the problem needs none, return the finished result instead.
    """
    n = observed.values.shape[0]
    default_sampler = prior_config.build_sampler(n)
    problem = default_sampler.problem
    may_delocalize = problem.seeks_eigenvectors and prior_config.ensemble is None
    if may_delocalize and (
        options.n_components > 1 or issparse(observed.values) or is_distance_matrix(observed.values)
    ):
        return solve_without_ensemble(observed, options)
    _require_ensemble_path(observed, problem, options)
    require_supported(options, default_sampler.spec, problem)
    observed = _select_format(observed, problem, default_sampler.ensemble, options)
    scaling, ensemble, misfit = fit_matrix(observed.values, observed.bind_problem(problem), options)
    if misfit and may_delocalize:
        return solve_without_ensemble(observed, options)
    return scaling, prior_config.build_sampler(n, ensemble)


def solve_without_ensemble(
    observed: LabelledMatrix, options: SolveOptions, *, is_suspect: bool = False
) -> MatrixPCAResult:
    """Compute the top eigenvectors of `observed` under the `delocalization` source."""
    observed.require_no_model()
    rank, epsilon = options.n_components, options.epsilon
    with limit_blas_threads(observed.values.shape[0]):
        result = analyze_matrix(
            observed.values,
            rank,
            epsilon,
            MatrixPCAResult,
            corruption=options.corruption,
            is_suspect=is_suspect,
        )
    return _attach_input(result, observed)


def solve_fitted(
    observed: LabelledMatrix,
    scaling: Scaling,
    sampler: Sampler,
    prior: Prior,
    options: SolveOptions,
    is_ensemble_fitted: bool,
) -> Result | MatrixPCAResult:
    """Solve under the prior of `sampler`, or without it if its fitted ensemble leads nowhere."""
    result = solve_observed(observed, scaling, prior, sampler.problem, sampler.ensemble, options)
    is_usable = result.status.is_certified or result.suggested_epsilon or result.unrepaired
    if is_usable or not (is_ensemble_fitted and sampler.problem.seeks_eigenvectors):
        return result
    return solve_without_ensemble(observed, options, is_suspect=True)


def _require_ensemble_path(
    observed: LabelledMatrix, problem: Problem, options: SolveOptions
) -> None:
    """Reject what only the `delocalization` source can solve."""
    requirement = "problem='pca', with neither a prior nor an ensemble"
    if options.n_components > 1:
        raise InputError(f"n_components={options.n_components} requires {requirement}")
    if problem.signal is not None and is_distance_matrix(observed.values):
        raise InputError(
            "the matrix holds distances, and not similarities. Double-centre their squares, or "
            f"have that done by {requirement}"
        )


def _select_format(
    observed: LabelledMatrix, problem: Problem, ensemble: Ensemble, options: SolveOptions
) -> LabelledMatrix:
    """Return `observed`, converted to a dense array if the solve has no sparse implementation."""
    if problem.signal is not None:
        feature = f"problem={problem.name!r} under a spiked ensemble"
    elif not ensemble.has_independent_entries:
        feature = f"ensemble={ensemble.describe()['name']!r}"
    elif options.solver not in ("auto", "search"):
        feature = f"solver={options.solver!r}"
    else:
        return observed
    if (n := observed.values.shape[0]) > MAX_DENSE_ROWS:
        raise LimitError(
            f"{feature} needs a dense matrix, of at most {MAX_DENSE_ROWS:,} rows; this sparse one "
            f"has {n:,}"
        )
    return observed.to_dense()


def match_prior(
    observed: LabelledMatrix,
    prior: Prior,
    problem: str | Problem | None,
    ensemble: EnsembleLike | None,
    options: SolveOptions,
    *,
    standardize: bool,
) -> tuple[Scaling, Problem]:
    """Check that `prior` applies to `observed`, and return the scaling and the prior's problem.

    Raises:
        MismatchError: If the matrix size, `problem` or `ensemble` differs from the prior's.
    """
    n = observed.values.shape[0]
    if n != prior.spec.n:
        raise MismatchError(
            f"the matrix does not fit the prior: its size is {n}, and the prior's is n = "
            f"{prior.spec.n}. Estimate a prior with n = {n}, or omit `prior` to have one fitted"
        )
    problem = resolve_stored_problem(prior.spec, problem)
    require_legacy_code(prior, problem, ensemble)
    _require_ensemble_path(observed, problem, options)
    require_supported(options, prior.spec, problem)
    if not standardize:
        return Scaling(), problem
    ensemble = resolve_stored_ensemble(prior.spec, ensemble, problem.signal)
    values = _select_format(observed, problem, ensemble, options).values
    return fit_scaling_under(values, resolve_budget(options.epsilon, n), ensemble), problem


def solve_observed(
    observed: LabelledMatrix,
    scaling: Scaling,
    prior: Prior,
    problem: Problem,
    ensemble: EnsembleLike | None,
    options: SolveOptions,
) -> Result:
    """Run the solver, and attach the source, labels and interpretation of `observed` to its result.

    `ensemble` is required only if the prior's ensemble is custom code.
    """
    problem = observed.bind_problem(problem)
    ensemble = resolve_stored_ensemble(prior.spec, ensemble, problem.signal)
    observed = _select_format(observed, problem, ensemble, options)
    scaling = align_scaling(observed.values, scaling, ensemble)
    program = define_program(observed.values, scaling, prior, problem, options)
    with limit_blas_threads(program.n):
        result = solve_program(program, ensemble, options, Result)
    if problem.seeks_eigenvectors and (
        remark := describe_constant_vector(observed.values, result.v)
    ):
        result = replace(result, diagnosis=f"{result.diagnosis} {remark}".lstrip())
    return _attach_input(result, observed)


def _attach_input[R: (Result, MatrixPCAResult)](result: R, observed: LabelledMatrix) -> R:
    return replace(
        result,
        source=observed.source,
        labels=observed.labels,
        interpretation=observed.interpretation,
        read_options=get_specified_values(ReadOptions, observed.options),
    )


def _load_prior(prior: Prior | PathOrURL) -> Prior:
    if isinstance(prior, ReferencePrior):
        raise InputError("`prior` was estimated from a reference table; pass it to fit_pca")
    return prior if isinstance(prior, Prior) else open_ensemble_prior(prior)

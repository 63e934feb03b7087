"""The solver stage, in order: fit, detect, build atoms, solve the SDP, check, round.

The caller obtains the prior for the fitted ensemble between `fit_matrix` and `solve_program`,
since that takes a store and a cluster.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from lsth_pipeline import limits
from lsth_pipeline.amp import Problem
from lsth_pipeline.corruption import CORRUPTION_MODELS
from lsth_pipeline.corruption.budget import compute_epsilon, compute_max_budget, resolve_budget
from lsth_pipeline.detection.base import Candidate, Detection, observe_matrix
from lsth_pipeline.detection.registry import DETECTORS, generate_candidates, get_detector_chain
from lsth_pipeline.detection.sparse import generate_sparse_explanations
from lsth_pipeline.diagnosis import (
    Diagnosis,
    diagnose_failure,
    diagnose_feasible,
)
from lsth_pipeline.ensembles import GOE, Ensemble
from lsth_pipeline.ensembles.estimation import MIN_ENTRY_COUNT
from lsth_pipeline.errors import ConstantMatrixError, InputError
from lsth_pipeline.fitting import Fit, fit_ensemble_and_scaling, require_standard_units
from lsth_pipeline.goodness_of_fit import find_rank_misfit, generate_explanations
from lsth_pipeline.linalg.operators import Matrix
from lsth_pipeline.linalg.scaling import Scaling
from lsth_pipeline.options import SolveOptions
from lsth_pipeline.prior.calibration import BasePrior
from lsth_pipeline.prior.spec import Spec
from lsth_pipeline.program.atoms import (
    Atoms,
    deflate_atoms,
    resample_support,
    subtract_constant_block,
)
from lsth_pipeline.program.bases import BASES, fit_regression_forest
from lsth_pipeline.program.definition import Program
from lsth_pipeline.program.evaluation import Evaluation, evaluate_atoms
from lsth_pipeline.program.master import find_feasible_point
from lsth_pipeline.program.point import Point
from lsth_pipeline.program.repairs import MAX_EXACT_SPECTRUM_SIZE
from lsth_pipeline.program.result import BaseResult
from lsth_pipeline.program.selection import vary_block_mean
from lsth_pipeline.sos.backends import choose_backend

MAX_CHOLESKY_SIZE = 4000  # above this n, a solve leaves the proof of the norm's bound to `verify`
# A support on more of the rows can absorb a wrong centre or scale, so those are then fitted anew.
MAX_UNCHECKED_FRACTION = 0.1

log = logging.getLogger(__name__)


def validate_options(options: SolveOptions) -> SolveOptions:
    """Return `options`, or raise `InputError` for one that is invalid whatever the matrix."""
    resolve_budget(options.epsilon, 1)
    limits.require_choice("solver", options.solver, ["auto", *DETECTORS])
    limits.require_choice("basis", options.basis, BASES)
    limits.require_count("n_components", options.n_components, 1, limits.MAX_DENSE_ROWS)
    limits.require_choice("corruption", options.corruption, ["auto", *CORRUPTION_MODELS])
    if not select_models(options):
        raise InputError(
            f"solver={options.solver!r} describes only a block; got corruption="
            f"{options.corruption!r}. Use solver='auto'"
        )
    choose_backend(options.backend, 1)
    return replace(options, seed=limits.require_count("seed", options.seed, 0, limits.MAX_SEED))


def require_supported(options: SolveOptions, spec: Spec, problem: Problem) -> None:
    """Raise `InputError` if the solver or the basis cannot serve `spec`, before it is estimated."""
    for name in get_detector_chain(options.solver):
        DETECTORS[name].require_supported(spec)
    BASES[options.basis].require_supported(problem, spec)


def fit_matrix(observed: Matrix, problem: Problem, options: SolveOptions) -> Fit:
    """Fit the centre, the scale and the ensemble of Y.

    Raises:
        ConstantMatrixError: If the entries do not vary, and the problem needs an ensemble.
    """
    n = observed.shape[0]
    if n * (n - 1) // 2 < MIN_ENTRY_COUNT:
        log.warning("%d rows are too few to fit a centre, a scale and an ensemble; pass a prior", n)
    try:
        budget = resolve_budget(options.epsilon, n)
        return fit_ensemble_and_scaling(observed, budget, problem.signal)
    except ConstantMatrixError:
        if not problem.is_defined_on_any_input:
            raise
        # No ensemble fits, which the status will report; the problem still has a solution.
        return Fit(
            Scaling(scale=n * float(abs(observed).max() or 1)), GOE(), "its entries are equal"
        )


def define_program(
    observed: Matrix, scaling: Scaling, prior: BasePrior, problem: Problem, options: SolveOptions
) -> Program:
    """Return the program for Y under `prior`."""
    budget = resolve_budget(options.epsilon, observed.shape[0])
    model = CORRUPTION_MODELS[select_models(options)[0]]
    return Program(observed, scaling, prior, problem, BASES[options.basis], model, budget)


def solve_program[R: BaseResult](
    program: Program, ensemble: Ensemble, options: SolveOptions, result_type: type[R]
) -> R:
    """Detect the corrupted rows, repair them, and return the checked and rounded result.

    Args:
        program: The matrix, with its prior and its budget.
        ensemble: The prior's ensemble, which scores the rows and supplies the new entries.
        options: The choice of detector, backend and seed.
        result_type: The class to construct.
    """
    undetected = observe_matrix(program, ensemble)
    fallback, misfits = None, []
    for outcome in detect_corruption(program, undetected, options):
        if isinstance(outcome, str):
            misfits.append(outcome)
            continue
        solver, point = find_point(replace(program, model=outcome.model), outcome, options)
        # Rows chosen from X, and the rows of a Gram matrix, correlate with clean rows, which then
        # appear weakly corrupted.
        is_gram = program.prior.spec.sqrt_aspect_ratio > 0
        is_complete = not outcome.exceeds_budget(program.budget) or (
            (is_gram or point.evaluation.atoms.has_selected_rows)
            and outcome.has_gap_at(program.budget)
        )
        if point.is_certified and is_complete:
            if outcome.required_budget > MAX_UNCHECKED_FRACTION * program.n:
                check_units(program, ensemble)
            diagnosis = diagnose_feasible(point, outcome)
            return round_point(point, solver, outcome, diagnosis, options, result_type)
        fallback = fallback or (solver, point, outcome)
        if not is_complete:
            break  # a larger model that fits the budget would only conceal the excess

    check_units(program, ensemble)
    sufficient = find_sufficient_support(program, undetected, options)
    misfit = "" if fallback else misfits[0]
    if fallback is None or program.problem.is_defined_on_any_input:
        model = (sufficient or undetected).model if options.corruption == "auto" else program.model
        evaluation = evaluate_identity(replace(program, model=model))
        fallback = "search", Point.from_prior_weights(evaluation), undetected
    solver, point, detection = fallback
    diagnosis = diagnose_failure(point, misfit, sufficient, options.backend)
    return round_point(point, solver, detection, diagnosis, options, result_type)


def detect_corruption(
    program: Program, undetected: Detection[Any], options: SolveOptions
) -> Iterator[Detection[Any] | str]:
    """Yield each support that explains the matrix, smallest first, or the reason why one fails."""
    if program.matrix.is_sparse:
        yield from generate_sparse_explanations(undetected, select_models(options))
        return
    is_scaling_fitted = program.scaling != Scaling()
    for outcome in generate_explanations(
        undetected, program.budget, select_models(options), is_scaling_fitted=is_scaling_fitted
    ):
        if isinstance(outcome, str):
            yield outcome
        else:
            yield find_rank_misfit(program.observed, outcome) or outcome


def select_models(options: SolveOptions) -> list[str]:
    """Return the corruption models that `options` allow. A relaxation describes only some."""
    names = list(CORRUPTION_MODELS) if options.corruption == "auto" else [options.corruption]
    if options.solver in ("auto", "search"):
        return names
    return [name for name in names if CORRUPTION_MODELS[name].has_relaxations]


def find_point(program: Program, detection: Detection, options: SolveOptions) -> tuple[str, Point]:
    """Return the first candidate's detector and point that is feasible, or else the very first."""
    first = None
    for solver, candidate in generate_candidates(program, detection, options):
        atoms = build_atoms(program, detection, candidate, options.seed)
        is_repeated = first and not len(atoms.rows)
        if is_repeated or program.model.count_used_budget(atoms, program.n) > program.budget:
            continue
        point = weight_atoms(program, atoms, detection, options)
        if point.is_certified:
            return solver, point
        first = first or (solver, point)
    return first or ("search", Point.from_prior_weights(evaluate_identity(program)))


def build_atoms(program: Program, detection: Detection, candidate: Candidate, seed: int) -> Atoms:
    """Draw the repairs for one candidate: deflated or new noise, plus any signal."""
    if candidate.atoms is not None:
        return candidate.atoms
    rng = np.random.default_rng(seed)
    ensemble, spikes = detection.ensemble, detection.spikes
    atoms = resample_support(program, candidate.log_odds, detection.entries, ensemble, rng)
    rows = atoms.rows
    signal_rows = np.zeros((len(rows), program.n), np.float32)
    signal_block = signal_rows[:, rows]
    if spikes is not None:
        signal_rows, signal_block = (
            spikes.compute_signal_rows(rows),
            spikes.compute_signal_block(rows),
        )
    if candidate.may_deflate:
        atoms = deflate_atoms(program, atoms, signal_rows, ensemble, rng)
    atoms = vary_block_mean(program, atoms, signal_block, ensemble)
    strips = None if atoms.strips is None else atoms.strips + signal_rows
    atoms = replace(atoms, blocks=atoms.blocks + signal_block, strips=strips)
    if (block := candidate.constant_block) is not None:
        shift, rng = block.shift / program.n**0.5, np.random.default_rng(seed)
        atoms = subtract_constant_block(program, atoms, block.log_odds, shift, rng)
    return atoms


def weight_atoms(
    program: Program, atoms: Atoms, detection: Detection, options: SolveOptions
) -> Point:
    """Solve the master SDP over `atoms`; if it has no solution, keep their prior weights."""
    evaluation = evaluate_atoms(program, atoms, prove_norm=program.n <= MAX_CHOLESKY_SIZE)
    # Y itself is never certified against evidence of a block.
    may_certify = len(atoms.rows) or not detection.required_budget
    point = find_feasible_point(evaluation, options.backend) if may_certify else None
    return point or Point.from_prior_weights(evaluation)


def evaluate_identity(program: Program) -> Evaluation:
    """Evaluate the single atom X̂ = Y."""
    return evaluate_atoms(program, Atoms.build_identity(), program.n <= MAX_CHOLESKY_SIZE)


def check_units(program: Program, ensemble: Ensemble) -> None:
    """Raise `MismatchError` if Y was not standardised, and its centre or scale is wrong."""
    if program.scaling == Scaling():
        require_standard_units(program.observed, program.budget, ensemble.bind_size(program.n))


def find_sufficient_support(
    program: Program, undetected: Detection, options: SolveOptions
) -> Detection | None:
    """Return a support beyond the budget that explains the matrix and has a certified repair."""
    unlimited = replace(program, budget=compute_max_budget(program.n))
    if unlimited.budget == program.budget:
        return None
    options = replace(options, solver="search")
    for outcome in detect_corruption(unlimited, undetected, options):
        if isinstance(outcome, Detection) and outcome.required_budget > program.budget:
            sufficient = replace(program, model=outcome.model, budget=outcome.required_budget)
            if find_point(sufficient, outcome, options)[1].is_certified:
                return outcome
    return None


def round_point[R: BaseResult](
    point: Point,
    solver: str,
    detection: Detection,
    diagnosis: Diagnosis,
    options: SolveOptions,
    result_type: type[R],
) -> R:
    """Round `point` to the problem's set (Algorithm 4.7), polish it, and assemble the result."""
    program, repairs = point.evaluation.program, point.evaluation.repairs
    solution, objective = point.polish_solution(point.build_instance(), options.seed)
    unrepaired = None
    is_repair_optional = program.problem.is_defined_on_any_input or diagnosis.is_repair_doubtful
    if is_repair_optional and len(point.flagged_rows):
        unrepaired = point.polish_solution(point.build_instance(repaired=False), options.seed)
    epsilon = options.epsilon
    if epsilon == "auto":
        budget = program.budget if diagnosis.proof else point.used_budget
        epsilon = compute_epsilon(budget, program.n)
    spectrum_indices = [-1, int(point.weights.argmax())]  # Y, and the atom of highest weight
    is_small = program.n <= MAX_EXACT_SPECTRUM_SIZE
    return result_type(
        status=diagnosis.status,
        v=point.v,
        trailing_vectors=point.trailing_vectors,
        rounded=program.problem.round(point.v[None])[0],
        solution=solution,
        objective=objective,
        unrepaired=unrepaired,
        corrupted=point.flagged_rows,
        expected_loss=point.expected_loss,
        diagnosis=diagnosis.message,
        suggested_epsilon=diagnosis.suggested_epsilon,
        prior=program.prior,
        prior_id=program.prior.id,
        matrix_id=program.matrix_id,
        scaling=program.scaling,
        epsilon=float(epsilon),
        basis=options.basis,
        corruption=program.model.name,
        seed=options.seed,
        atoms=point.evaluation.atoms,
        moments=point.moments,
        proof=diagnosis.proof,
        solver=solver,
        backend=point.backend,
        norm_check="cholesky" if repairs.prove_norm else "lanczos",
        constraints=point.constraints,
        tree_share=fit_regression_forest(program.prior)[1],
        row_log_odds=detection.log_odds,
        spectra=repairs.compute_eigenvalues(spectrum_indices[1]) if is_small else None,
        lanczos=np.stack([bands[spectrum_indices] for bands in repairs.spectra[:2]], axis=1),
    )

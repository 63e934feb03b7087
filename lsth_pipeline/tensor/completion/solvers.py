"""The entry point of tensor completion, which dispatches to the search or to an SDP."""

from dataclasses import dataclass, replace
from functools import partial
from math import prod
from numbers import Real

import numpy as np
from threadpoolctl import threadpool_limits

from lsth_pipeline import limits
from lsth_pipeline.errors import InputError
from lsth_pipeline.tensor.atoms import Atoms
from lsth_pipeline.tensor.completion.encoding_search import select_encoding
from lsth_pipeline.tensor.completion.fill_values import FillCandidate, find_fill_candidate
from lsth_pipeline.tensor.completion.holdout import Split, sample_split
from lsth_pipeline.tensor.completion.outliers import (
    IndexFormatter,
    complete_with_clipping,
    complete_without_outliers,
)
from lsth_pipeline.tensor.completion.results import CompletionResult, Fit
from lsth_pipeline.tensor.completion.search.selection import Search
from lsth_pipeline.tensor.completion.transforms import (
    TRANSFORMS,
    Encoding,
    is_in_domain,
    require_domain,
)
from lsth_pipeline.tensor.completion.validation import (
    LOSS_ORDERS,
    compute_best_constant,
    compute_mean_magnitude,
    diagnose_fit,
)
from lsth_pipeline.tensor.entries import Entries
from lsth_pipeline.tensor.threads import ThreadPool

SOLVERS = ("auto", "search", "conic", "moment")
# The default ratio of radius to noise. The paper's proof uses 2, which shrinks X excessively.
_RADIUS_TO_NOISE = 0.5
_MAX_SIGN_CHECK_COST = 20_000_000  # Multiplications; they take a few milliseconds.


@dataclass(frozen=True)
class CompletionOptions:
    """The validated options of `lsth_pipeline.complete`, which documents them."""

    solver: str = "auto"
    loss: str = "l2"
    max_rank: int | None = None
    radius: float | None = None
    incoherence: float | None = None
    backend: str = "auto"
    threads: int | None = None
    seed: int = 0
    transform: str = "auto"

    def __post_init__(self) -> None:
        limits.require_choice("solver", self.solver, SOLVERS)
        limits.require_choice("loss", self.loss, LOSS_ORDERS)
        limits.require_choice("transform", self.transform, ("auto", *TRANSFORMS))
        limits.require_count("seed", self.seed, 0, limits.MAX_SEED)
        if self.max_rank is not None:
            limits.require_count("max_rank", self.max_rank, 1, limits.MAX_TENSOR_RANK)
        if self.threads is not None:
            limits.require_count("threads", self.threads, 1, limits.MAX_WORKERS)
        for name, value, minimum in (
            ("radius", self.radius, 0),
            ("incoherence", self.incoherence, 1),
        ):
            is_valid = isinstance(value, Real) and minimum <= float(value) < np.inf
            if value is not None and not is_valid:
                raise InputError(f"{name} must be a number of at least {minimum}; got {value!r}")
        for name, is_set, solvers in (
            ("max_rank", self.max_rank is not None, ("search", "auto")),
            (
                f"transform={self.transform!r}",
                self.transform in ("sqrt", "log"),
                ("search", "auto"),
            ),
            ("radius", self.radius is not None, ("conic", "moment")),
            ("backend", self.backend != "auto", ("conic", "moment")),
            ("incoherence", self.incoherence is not None, ("moment",)),
        ):
            if is_set and self.solver not in solvers:
                raise InputError(
                    f"{name} applies only to solver {' or '.join(solvers)}; "
                    f"got solver={self.solver!r}"
                )


def complete_entries(
    entries: Entries, options: CompletionOptions, format_index: IndexFormatter = str
) -> CompletionResult:
    """Complete a tensor. With the l2 loss, a small number of outliers may be excluded.

    Args:
        entries: The observed entries.
        options: The solver and its parameters.
        format_index: Formats an entry's index for a warning.
    """
    if options.transform != "auto":
        require_domain(options.transform, entries.values)
    fill_candidate = find_fill_candidate(entries.values)
    solve = partial(_fit_and_validate, options=options, fill_candidate=fill_candidate)
    is_search = options.solver in ("auto", "search")
    if options.loss == "l2":
        return complete_without_outliers(entries, solve, format_index, is_search)
    # An SDP constrains the mean error, which does depend on the size of an outlier.
    return complete_with_clipping(entries, solve) if is_search else solve(entries)


def _fit_and_validate(
    entries: Entries, options: CompletionOptions, fill_candidate: FillCandidate | None
) -> CompletionResult:
    """Normalise the values, run the solver, and evaluate the fit on held-out entries."""
    rng, loss = np.random.default_rng(options.seed), options.loss
    split = sample_split(entries, rng)
    solver = "search" if options.solver == "auto" else options.solver
    run_solver = _fit_by_search if solver == "search" else _fit_by_sdp
    encoding, fit = run_solver(entries, split, options, rng)

    encoded = encoding.encode_entries(entries)
    has_no_atoms = solver == "search" and fit.atoms.rank == 0 and encoded.values.any()
    shift = 0.0
    if has_no_atoms or encoding.offsets.rank:
        shift = compute_best_constant(encoded.values - fit.atoms.evaluate_at(entries.indices), loss)
    atoms = encoding.decode_atoms(fit.atoms, shift)
    # Clipping cannot increase the error of a nonnegative value, so it needs no validation.
    may_clip = options.transform == "auto" and encoding.transform == "none"
    if may_clip and is_in_domain("nonnegative", entries.values) and _may_be_negative(atoms):
        encoding = replace(encoding, transform="nonnegative")

    held_out = entries.take(split.is_held_out)
    predictions = encoding.decode_values(fit.held_out_predictions, held_out.indices)
    error = compute_mean_magnitude(predictions - held_out.values, loss)
    magnitude = compute_mean_magnitude(held_out.values, loss)
    reasons = list(diagnose_fit(encoded, encoded.values[split.is_held_out], fit, loss))
    fill_warning = fill_candidate and fill_candidate.format_warning(held_out.values, predictions)
    warnings = [fill_warning] if fill_warning else []
    warnings += [f"the entries do not determine the tensor: {reason}" for reason in reasons]
    if has_no_atoms and not encoding.offsets.slice_terms:
        warnings.append("no atom exceeds the noise level, so every prediction is the same")
    if fit.at_rank_limit and options.max_rank is None:
        warnings.append(
            f"the search stopped at its limit of {fit.atoms.rank} atoms; "
            "a larger max_rank may fit better"
        )
    return CompletionResult(
        atoms=atoms,
        solver=solver,
        loss=loss,
        observed=len(entries),
        noise=encoding.decode_noise(fit.noise, encoded),
        held_out_error=error / magnitude if magnitude else None,
        program_value=None if fit.program_value is None else fit.program_value * encoding.scale,
        empty_slices=tuple(
            tuple(np.flatnonzero(entries.count_per_slice(mode) == 0).tolist())
            for mode in range(entries.order)
        ),
        determined=not reasons and not (fill_warning and loss == "l2"),
        warnings=tuple(warnings),
        transform=encoding.transform,
    )


def _may_be_negative(atoms: Atoms) -> bool:
    """Return False only if no cell of `atoms` is negative; a large tensor is not evaluated."""
    is_large = prod(atoms.shape) * atoms.rank > _MAX_SIGN_CHECK_COST
    return is_large or bool(atoms.to_dense().min() < 0)


def _fit_by_search(
    entries: Entries,
    split: Split,
    options: CompletionOptions,
    rng: np.random.Generator,
) -> tuple[Encoding, Fit]:
    """Select an encoding of `entries`, and fit atoms to the encoded values."""
    # The matrices are tiny, and idle BLAS threads would busy-wait on the cores that sweeps need.
    with ThreadPool(options.threads) as pool, threadpool_limits(1, "blas"):

        def run_search(encoding: Encoding) -> Search:
            max_rank = options.max_rank and options.max_rank - encoding.offsets.rank
            return Search(
                encoding.encode_entries(entries), split, options.loss, rng, max_rank, pool
            )

        total_rank = options.max_rank or limits.MAX_TENSOR_RANK
        encoding, search = select_encoding(
            entries, split.is_held_out, options.transform, options.loss, total_rank, run_search
        )
        return encoding, search.finish_fit()


def _fit_by_sdp(
    entries: Entries,
    split: Split,
    options: CompletionOptions,
    rng: np.random.Generator,
) -> tuple[Encoding, Fit]:
    """Solve the SDP on the training entries and on all `entries`, after scaling their values."""
    # CVXPY is slow to import, and the search does not need it.
    from lsth_pipeline.tensor.completion import programs

    if options.solver == "conic":
        program = programs.build_reduced_program(entries.shape)
    else:
        program = programs.build_moment_program(entries.shape, options.incoherence)
    transform = "none" if options.transform == "auto" else options.transform
    encoding = Encoding.from_entries(entries, transform)
    entries = encoding.encode_entries(entries)
    if options.radius is None:
        search_options = replace(options, transform="none")
        search_encoding, search_fit = _fit_by_search(entries, split, search_options, rng)
        # A fit of rank 0 attributes the signal to noise, so its estimate is unusable.
        noise = search_fit.noise * search_encoding.scale if search_fit.atoms.rank else 0.0
        radius = _RADIUS_TO_NOISE * noise
    else:
        noise = radius = options.radius / encoding.scale
    solve = partial(
        program.minimize_norm, radius=radius, loss=options.loss, backend=options.backend
    )
    predictions, is_held_out = np.empty(0), split.is_held_out
    if is_held_out.any():
        training_estimate, _ = solve(entries.take(~is_held_out))
        predictions = training_estimate[*entries.indices[is_held_out].T]
    tensor, norm = solve(entries)
    return encoding, Fit(Atoms.from_dense(tensor), noise, predictions, program_value=norm)

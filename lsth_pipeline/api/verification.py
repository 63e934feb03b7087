"""Independent verification of a result."""

from dataclasses import replace
from typing import Any

from lsth_pipeline.amp import Problem
from lsth_pipeline.api.components import ReferencePrior
from lsth_pipeline.api.objects import Prior, Result, open_result
from lsth_pipeline.api.references import load_reference_prior
from lsth_pipeline.api.reloading import load_solved_matrix
from lsth_pipeline.api.resolution import resolve_stored_problem
from lsth_pipeline.api.tables import open_table
from lsth_pipeline.cluster.connection import ClusterConfig
from lsth_pipeline.cluster.settings import limit_blas_threads
from lsth_pipeline.files.location import Location, PathOrURL
from lsth_pipeline.files.nesting import METADATA_FILE
from lsth_pipeline.files.read_options import build_read_options
from lsth_pipeline.files.samples import load_table
from lsth_pipeline.identity import has_legacy_hash
from lsth_pipeline.pca.reference_verification import verify_batch
from lsth_pipeline.pca.result import Components, MatrixComponents, TableComponents
from lsth_pipeline.pca.verification import verify_matrix_components, verify_table_components
from lsth_pipeline.program.verification import Verification, verify_result
from lsth_pipeline.store.directories import iterate_stores
from lsth_pipeline.store.priors import PRIOR, PriorStore
from lsth_pipeline.store.references import REFERENCE_PRIOR

_OTHER_PRIOR_FAILURE = "the result's bounds are not those of the prior passed as `prior`"


def verify(
    Y: Any,
    result: Result | Components | PathOrURL,
    prior: Prior | ReferencePrior | PathOrURL | None = None,
    problem: str | Problem | None = None,
    **read_options: Any,
) -> Verification:
    """Recompute a result's certificate and estimate from Y, without running a solver.

    Args:
        Y: The matrix or the table that was solved, or its path or URL.
        result: A result, or its store.
        prior: If passed, the result's bounds must also be those of this prior's current snapshot
            or of an earlier one. Otherwise the claim starts by saying that they were not checked.
            A directory of priors, such as a catalogue, is searched for the result's.
        problem: Required only if the result's problem is user code.
        **read_options: The [reading options](input.md#reading-options), if not the result's.

    Returns:
        A `Verification` with `ok`, and either the verified `claim` or the `failures`.

    Raises:
        InputError: If an input cannot be read, or `problem` is missing or is not the result's.
    """
    result = result if isinstance(result, Result | Components) else open_result(result)
    if isinstance(result, Components):
        return _verify_components(Y, result, prior, read_options)
    observed = load_solved_matrix(Y, result, **read_options)
    prior_id = result.prior.id
    if prior is not None and not _has_snapshot(prior, prior_id):
        return Verification((_OTHER_PRIOR_FAILURE,), prior_id=prior_id)
    with limit_blas_threads(result.prior.spec.n):
        verification = verify_result(
            observed.values,
            result,
            observed.model or resolve_stored_problem(result.prior.spec, problem),
        )
    failures, claim = verification.failures, verification.claim
    if failures and has_legacy_hash(result.prior.spec.problem):
        # The hash cannot be recomputed, so only the stored outputs identify the code.
        failures += ("`problem` may differ from the code that computed the result",)
    if observed.labels != result.labels:
        # A copy of the values, such as a DataFrame's array, has lost the labels of the original.
        if observed.labels is None and (
            observed.source is None or observed.source != result.source
        ):
            claim += "; the row labels were not checked, because the matrix has none"
        else:
            failures += ("the result's row labels differ from the matrix's",)
    verification = replace(verification, failures=failures, claim=claim)
    return _attribute_bounds(verification, prior_id, is_checked=prior is not None)


def _verify_components(
    source: Any,
    result: Components,
    prior: Prior | ReferencePrior | PathOrURL | None,
    read_options: dict[str, Any],
) -> Verification:
    if prior is not None and result.prior is None:
        return Verification(("the result uses no prior, but one was passed as `prior`",))
    if prior is not None and not _has_reference_prior(prior, result.prior):
        return Verification((_OTHER_PRIOR_FAILURE,), prior_id=result.prior.id)
    if isinstance(result, MatrixComponents):
        matrix = load_solved_matrix(source, result, **read_options)
        verification, labels = verify_matrix_components(matrix.values, result), matrix.labels
    else:
        assert isinstance(result, TableComponents)
        observed = load_table(
            source,
            list(result.annotations or ()),
            build_read_options(read_options or result.read_options),
        )
        with open_table(observed, ClusterConfig()) as table:
            verify_table = verify_table_components if result.prior is None else verify_batch
            verification, labels = verify_table(table, result), observed.labels
    if verification.ok and labels not in (None, result.labels):
        return Verification(("the result's row labels differ from the input's",))
    if result.prior is None:
        return replace(verification, bounds_checked=True)
    return _attribute_bounds(verification, result.prior.id, is_checked=prior is not None)


def _attribute_bounds(verification: Verification, prior_id: str, is_checked: bool) -> Verification:
    """Name the result's prior, and state in the claim if its bounds were not checked."""
    claim = verification.claim
    if not is_checked:
        claim = (
            f"the bounds were not checked, because no prior was passed (the result names prior "
            f"{prior_id}); under the result's own bounds: {claim}"
        )
    claim = "" if verification.failures else claim
    return replace(verification, claim=claim, prior_id=prior_id, bounds_checked=is_checked)


def _has_reference_prior(
    source: Prior | ReferencePrior | PathOrURL, expected: ReferencePrior
) -> bool:
    """Return whether `source` is `expected`, an extension of it, or a directory that holds one."""
    if not isinstance(source, Prior | ReferencePrior):
        location = Location(source)
        if not (location / METADATA_FILE).exists():
            paths = [path for path, _ in iterate_stores(location, REFERENCE_PRIOR)]
            if paths:
                return any(_has_reference_prior(path, expected) for path in paths)
    prior = load_reference_prior(source)
    return replace(prior, statistics=prior.statistics[: expected.samples]).id == expected.id


def _has_snapshot(prior: Prior | ReferencePrior | PathOrURL, prior_id: str) -> bool:
    """Return whether `prior_id` is the id of a current or earlier snapshot of `prior`."""
    if isinstance(prior, ReferencePrior):
        return False
    if isinstance(prior, Prior):
        return prior_id in (prior.id, *prior.earlier_ids)
    location = Location(prior)
    stores = [] if (location / METADATA_FILE).exists() else list(iterate_stores(location, PRIOR))
    if stores:
        return any(
            PriorStore(path).find(prior_id) and _has_snapshot(path, prior_id) for path, _ in stores
        )
    store = PriorStore(prior)
    snapshot = store.read()
    if snapshot.id != prior_id:
        snapshot = store.find(prior_id) or snapshot
    return snapshot.id == prior_id

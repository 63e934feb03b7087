"""Certified upper bounds on the number of satisfiable clauses (Theorem 2.11).

The number of satisfied clauses is the sum of a constant, a quadratic and a cubic polynomial in ±1
variables. Each polynomial is bounded through a quadratic form, or by the l1 norm of its
coefficients if that is smaller.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from lsth_pipeline import limits
from lsth_pipeline.tensor.entries import Floats
from lsth_pipeline.tensor.formulas import DENOMINATOR, Expansion, Formula, Terms
from lsth_pipeline.tensor.refutation.forms import (
    FAILURE_PROBABILITY,
    DiagonalSearch,
    compute_verified_bound,
)
from lsth_pipeline.tensor.refutation.resolution import PairForm, ResolutionForm

# The measured density m/n^1.5 above which the bound on a random formula is less than 1.
_MIN_REFUTABLE_DENSITY = {"3-XOR": 0.5, "3-SAT": 5}


@dataclass(frozen=True, eq=False)
class RefutationResult:
    """A bound on the satisfiable clauses. `lsth_pipeline.Refutation` documents the fields."""

    kind: str
    variables: int
    clauses: int
    digest: str
    satisfiable: int
    failure_probability: float
    certificate: Mapping[str, Floats]

    @property
    def bound(self) -> float:
        """The upper bound on the fraction of the clauses that any assignment satisfies."""
        return self.satisfiable / self.clauses

    @property
    def refuted(self) -> bool:
        """Whether the bound shows that the formula is unsatisfiable."""
        return self.satisfiable < self.clauses

    @property
    def is_proof(self) -> bool:
        """Whether the certificate was verified deterministically."""
        return self.failure_probability == 0

    @property
    def why_not(self) -> str | None:
        """The probable reason that the bound is 1; None if the formula is refuted."""
        if self.refuted:
            return None
        density = _MIN_REFUTABLE_DENSITY["3-XOR" if self.kind == "3-XOR" else "3-SAT"]
        min_clauses = round(density * self.variables**1.5)
        if self.clauses < min_clauses:
            return (
                f"too few clauses for this method: a random formula on {self.variables:,} "
                f"variables needs about {min_clauses:,} ({density:g}·n^1.5)"
            )
        return "most random formulas of this size are refuted, so this one is likely not random"


def refute_formula(
    formula: Formula, seed: int = 0, max_cholesky_size: int = limits.MAX_PROOF_SIZE
) -> RefutationResult:
    """Bound the number of clauses of `formula` that any assignment satisfies.

    Args:
        formula: The formula to refute.
        seed: The seed of the eigenvalue estimates and of the randomised test.
        max_cholesky_size: The largest dimension of a form that is verified by Cholesky
            factorisation. Larger forms use the randomised test.

    Raises:
        LimitError: If the cubic part has too many variables or resolvents.
    """
    rng = np.random.default_rng(limits.require_count("seed", seed, 0, limits.MAX_SEED))
    expansion = formula.expand_polynomial()
    bounds = {name: terms.absolute_sum for name, terms, _ in _iter_parts(expansion)}
    estimated_bounds, searches = dict(bounds), []
    for name, terms, form_class in _iter_parts(expansion):
        if not bounds[name]:
            continue
        form = form_class(terms)
        if not len(form.diagonal_profile):
            continue
        search = DiagonalSearch(form, len(form.diagonal_profile) <= max_cholesky_size, rng)
        estimate = form.bound_polynomial(search.estimated_bound)
        if estimate < bounds[name]:
            estimated_bounds[name] = estimate
            searches.append((name, form, search))

    certificate, is_proof = {}, True
    # Verification dominates the cost and can only increase a bound, so it is skipped if the
    # estimates do not refute the formula.
    if (expansion.constant + sum(estimated_bounds.values())) // DENOMINATOR < len(formula):
        for name, form, search in searches:
            certified = search.certify_diagonal()
            if certified is None:
                continue
            diagonal, form_bound = certified
            if (bound := form.bound_polynomial(form_bound)) < bounds[name]:
                certificate[name], bounds[name] = diagonal, bound
                is_proof &= search.use_cholesky
    satisfiable = (expansion.constant + sum(bounds.values())) // DENOMINATOR
    if satisfiable >= len(formula):
        satisfiable, certificate, is_proof = len(formula), {}, True
    return RefutationResult(
        kind=formula.kind,
        variables=formula.variable_count,
        clauses=len(formula),
        digest=formula.digest,
        satisfiable=satisfiable,
        failure_probability=0.0 if is_proof else FAILURE_PROBABILITY,
        certificate=certificate,
    )


def find_certificate_error(result: RefutationResult, formula: Formula) -> str | None:
    """Return the reason that `result` is invalid for `formula`, or None if it is valid.

    Everything except the diagonals is recomputed from `formula`. The randomised test is seeded
    from system entropy, so the certificate cannot depend on its test vectors.
    """
    expected = formula.digest, len(formula), formula.variable_count, formula.kind
    if (result.digest, result.clauses, result.variables, result.kind) != expected:
        return "the certificate is for another formula"
    expansion = formula.expand_polynomial()
    total = expansion.constant
    for name, terms, form_class in _iter_parts(expansion):
        if name not in result.certificate or not terms.absolute_sum:
            total += terms.absolute_sum
            continue
        form = form_class(terms)
        use_cholesky = 0 < len(form.diagonal_profile) <= limits.MAX_PROOF_SIZE
        if not use_cholesky and result.failure_probability < FAILURE_PROBABILITY:
            return f"a proof is claimed, but the {name} part is too large to factorise"
        rng = np.random.default_rng()
        form_bound = compute_verified_bound(form, result.certificate[name], use_cholesky, rng)
        if form_bound is None:
            return f"the diagonal of the {name} part does not dominate its quadratic form"
        total += form.bound_polynomial(form_bound)
    verified_count = min(total // DENOMINATOR, len(formula))
    if result.satisfiable < verified_count:
        return (
            f"the certificate proves a bound of {verified_count:,} clauses, "
            f"but claims {result.satisfiable:,}"
        )
    return None


def _iter_parts(
    expansion: Expansion,
) -> Iterator[tuple[str, Terms, type[PairForm | ResolutionForm]]]:
    """Yield each part's name, which is also its array name in a store, its terms and its form."""
    yield "cubic", expansion.cubic, ResolutionForm  # First, so that a LimitError is raised early.
    yield "quadratic", expansion.quadratic, PairForm

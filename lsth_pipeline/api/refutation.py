"""The public interface of formula refutation and of the distinguishing problem."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from lsth_pipeline.errors import InputError
from lsth_pipeline.files.dimacs import read_formula
from lsth_pipeline.files.location import Location, PathOrURL
from lsth_pipeline.tensor.distinguishing import Verdict, distinguish_formula
from lsth_pipeline.tensor.formulas import Formula
from lsth_pipeline.tensor.refutation.certificates import (
    RefutationResult,
    find_certificate_error,
    refute_formula,
)

type FormulaSource = PathOrURL | Formula | Iterable[Sequence[int]]


@dataclass(frozen=True)
class CertificateCheck:
    """The result of `Refutation.check`, which is truthy if the certificate is valid.

    Attributes:
        fault: The reason that the certificate is invalid, or None; also a key of the JSON output.
    """

    fault: str | None

    @property
    def ok(self) -> bool:
        """Whether the certificate is valid."""
        return self.fault is None

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True, repr=False, eq=False)
class Refutation(RefutationResult):
    """A certificate that no assignment satisfies more than the fraction `bound` of the clauses.

    Attributes:
        kind: The clause type: "3-XOR", "3-SAT" or "mixed".
        variables: The number of distinct variables in the formula.
        clauses: The number of clauses.
        digest: A SHA-256 hash of the formula, which is invariant to the order of its clauses.
        satisfiable: The upper bound, as a number of clauses.
        failure_probability: 0 for a proof. Otherwise the probability that the bound is wrong, over
            the verifier's random vectors and not over the formula.
        certificate: The diagonal that bounds the "cubic" or "quadratic" part of the formula.
    """

    def check(self, formula: FormulaSource, *, xor: ArrayLike | None = None) -> CertificateCheck:
        """Verify the bound, recomputing everything except `certificate` from the formula.

        Args:
            formula: The formula, in any form that `refute` accepts.
            xor: As in `refute`.

        Returns:
            An object whose `ok` is True if the bound is valid; otherwise its `fault` is the reason.
        """
        return CertificateCheck(find_certificate_error(self, _load_formula(formula, xor)))

    def save(self, path: PathOrURL, overwrite: bool = False) -> None:
        """Write a Zarr store that `open_refutation` reads.

        Args:
            path: The path or URL of the store.
            overwrite: Whether to replace an existing refutation store.

        Raises:
            InputError: If `path` exists and may not be replaced.
        """
        from lsth_pipeline.store.tensors import save_refutation

        save_refutation(path, self, overwrite)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serialisable summary that `lsth refute --json` prints."""
        return {
            "bound": self.bound,
            "refuted": self.refuted,
            "why_not": self.why_not,
            "is_proof": self.is_proof,
            "failure_probability": self.failure_probability,
            "kind": self.kind,
            "variables": self.variables,
            "clauses": self.clauses,
            "satisfiable": self.satisfiable,
            "digest": self.digest,
        }

    def __repr__(self) -> str:
        from lsth_pipeline.report.tensors import format_refutation
        from lsth_pipeline.report.text import render_text

        return render_text(format_refutation(self))


def refute(formula: FormulaSource, *, xor: ArrayLike | None = None, seed: int = 0) -> Refutation:
    """Bound the fraction of a formula's clauses that any assignment satisfies.

    Up to 155 variables the bound is a proof. For larger formulas it may depend on a randomised
    test, as `failure_probability` reports. A bound of 1 does not imply satisfiability.

    Args:
        formula: The path or URL of a DIMACS file, or a list of clauses like `[[1, -2, 3], ...]`.
        xor: For a list of clauses, one flag or one flag per clause. True means that an odd number
            of the literals must be true. By default the clauses are OR clauses.
        seed: The seed of all random draws.

    Returns:
        The bound and its certificate.

    Raises:
        InputError: If the formula is malformed, exceeds a limit or has a clause with more than
            three literals.
    """
    return Refutation(**vars(refute_formula(_load_formula(formula, xor), seed)))


def distinguish(formula: FormulaSource, *, seed: int = 0) -> Verdict:
    """Decide whether a 3-XOR formula is random, or has a planted assignment that satisfies 15/16.

    Args:
        formula: The path or URL of a DIMACS file, or a list of XOR clauses.
        seed: The seed of all random draws.

    Returns:
        An object whose `verdict` is "planted", "random" or "undecided". Its `assignment` is the
            best one found, and `satisfied` is the fraction of the clauses that it satisfies.

    Raises:
        InputError: If the formula is malformed or contains an OR clause.
    """
    is_clause_list = not isinstance(formula, str | os.PathLike | Location | Formula)
    return distinguish_formula(_load_formula(formula, True if is_clause_list else None), seed)


def open_refutation(path: PathOrURL) -> Refutation:
    """Load a refutation written by `Refutation.save` or `lsth refute --out`, without checking it.

    Args:
        path: The path or URL of the Zarr store.

    Raises:
        StoreError: If the store is missing, corrupt or not a refutation.
    """
    from lsth_pipeline.store.tensors import load_refutation

    return Refutation(**vars(load_refutation(path)))


def _load_formula(source: FormulaSource, xor: ArrayLike | None) -> Formula:
    if not isinstance(source, str | os.PathLike | Location | Formula):
        return Formula.from_clauses(source, False if xor is None else xor)
    if xor is not None:
        raise InputError(
            "xor applies only to a list of clauses; a DIMACS file prefixes each XOR clause with 'x'"
        )
    return source if isinstance(source, Formula) else read_formula(source)

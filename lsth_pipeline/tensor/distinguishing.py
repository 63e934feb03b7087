"""The distinguishing problem (Section 2.1): decide whether a 3-XOR formula is planted or random.

Completion supports the verdict "planted" with an assignment, and refutation supports the verdict
"random" with an upper bound.
"""

from dataclasses import dataclass
from itertools import permutations
from math import log, sqrt

import numpy as np
from numpy.typing import NDArray

from lsth_pipeline import limits
from lsth_pipeline.errors import InputError
from lsth_pipeline.tensor.completion.solvers import CompletionOptions, complete_entries
from lsth_pipeline.tensor.entries import Entries
from lsth_pipeline.tensor.formulas import Formula
from lsth_pipeline.tensor.refutation.certificates import refute_formula

PLANTED_FRACTION = 15 / 16  # The expected fraction of clauses that a planted assignment satisfies.
ERROR_PROBABILITY = 1e-6  # The probability of each wrong verdict, over the random formula.


@dataclass(frozen=True)
class Verdict:
    """The result of the distinguishing problem.

    Attributes:
        verdict: "planted" if `assignment` satisfies more clauses than any assignment would in a
            random formula; "random" if `bound` excludes a planted assignment; else "undecided".
        satisfied: The fraction of the clauses that `assignment` satisfies.
        assignment: The best assignment found. Variable v has index v − 1.
        bound: The refutation's bound on the satisfiable fraction; None if the verdict is "planted".
    """

    verdict: str
    satisfied: float
    assignment: NDArray[np.bool_]
    bound: float | None


def distinguish_formula(formula: Formula, seed: int = 0) -> Verdict:
    """Decide whether `formula` is planted or random.

    Raises:
        InputError: If `formula` contains an OR clause.
    """
    if formula.kind != "3-XOR":
        raise InputError(
            f"the distinguishing problem requires XOR clauses only; got a {formula.kind} formula"
        )
    assignment = max(_propose_assignments(formula, seed), key=formula.count_satisfied)
    satisfied = formula.count_satisfied(assignment) / len(formula)

    def compute_deviation(log_assignment_count: float) -> float:
        """Apply Hoeffding's inequality, with a union bound over the assignments."""
        return sqrt((log_assignment_count - log(ERROR_PROBABILITY)) / (2 * len(formula)))

    if satisfied > 1 / 2 + compute_deviation(formula.variable_count * log(2)):
        return Verdict("planted", satisfied, assignment, None)
    bound = refute_formula(formula, seed).bound
    verdict = "random" if bound < PLANTED_FRACTION - compute_deviation(0) else "undecided"
    return Verdict(verdict, satisfied, assignment, bound)


def _propose_assignments(formula: Formula, seed: int) -> list[NDArray[np.bool_]]:
    """Complete the formula's tensor, which is a⊗a⊗a if planted, and return its atoms' signs."""
    n = int(np.abs(formula.literals).max(initial=1))
    limits.require_count("the largest variable", n, 1, limits.MAX_TENSOR_DIMENSION)
    cubic = formula.expand_polynomial().cubic
    assignments = [np.ones(n, dtype=bool)]
    if len(cubic.coefficients):
        indices = np.vstack([cubic.variables[:, order] - 1 for order in permutations(range(3))])
        entries = Entries.from_coordinates(indices, np.tile(cubic.coefficients, 6), (n, n, n))
        atoms = complete_entries(entries, CompletionOptions(max_rank=2, seed=seed)).atoms
        assignments.extend(atoms.factors[0].T > 0)
    return assignments + [~assignment for assignment in assignments]

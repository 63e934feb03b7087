"""The data that define the program for one observed matrix."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import xxhash

from lsth_pipeline.amp import Problem
from lsth_pipeline.corruption import CorruptionModel
from lsth_pipeline.limits import MAX_DENSE_ROWS
from lsth_pipeline.linalg.operators import Array, Matrix, split_rows
from lsth_pipeline.linalg.scaling import Scaling, StandardizedOperator
from lsth_pipeline.linalg.sparse import standardize_matrix
from lsth_pipeline.prior.calibration import BasePrior
from lsth_pipeline.program.bases import Basis


@dataclass(frozen=True)
class Program:
    """Find a distribution over repairs X̂ of Y, and vectors v, that meets the prior's bounds.

    Attributes:
        observed: Y, in the user's units.
        scaling: The map from those units to the prior's.
        prior: The bounds.
        problem: The AMP algorithm whose output v follows.
        basis: How that output is computed on a repair.
        model: Which entries a repair may rewrite.
        budget: k = ⌊εn⌋.
    """

    observed: Matrix
    scaling: Scaling
    prior: BasePrior
    problem: Problem
    basis: Basis
    model: CorruptionModel
    budget: int

    @property
    def n(self) -> int:
        return self.observed.shape[0]

    @cached_property
    def matrix(self) -> StandardizedOperator:
        """Y in standard units."""
        return standardize_matrix(self.observed, self.scaling)

    @cached_property
    def matrix_id(self) -> str:
        return compute_matrix_id(self.observed)

    @cached_property
    def is_constrained(self) -> Array:
        """The mask of the statistics that the basis constrains."""
        return ~self.prior.spec.layout.build_mask(*self.basis.unconstrained_families)


def compute_matrix_id(observed: Matrix) -> str:
    """Return a hash of the values. It distinguishes matrices; no certificate relies on it."""
    digest = xxhash.xxh3_128()
    for values in _generate_hashed_arrays(observed):
        digest.update(np.ascontiguousarray(values, "<f8").data)
    return digest.hexdigest()


def _generate_hashed_arrays(observed: Matrix) -> Iterator[Array]:
    """Yield the rows of a matrix that may be dense, so that both formats have the same id."""
    n = observed.shape[0]
    if isinstance(observed, np.ndarray):
        yield from (observed[tile] + 0.0 for tile in split_rows(n))  # −0 + 0 is 0
    elif n > MAX_DENSE_ROWS:
        yield from (observed.indptr, observed.indices, observed.data)
    else:
        row = np.zeros(n)
        for start, stop in pairwise(observed.indptr.tolist()):
            row[observed.indices[start:stop]] = observed.data[start:stop]
            yield row
            row[observed.indices[start:stop]] = 0

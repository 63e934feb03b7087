"""The matrix on which a problem's objective is evaluated."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lsth_pipeline.linalg.operators import Array, Matrix, Operator, Patched, multiply_vectors
from lsth_pipeline.linalg.scaling import Scaling
from lsth_pipeline.linalg.sparse import replace_block, standardize_matrix


@dataclass(frozen=True)
class Instance:
    """The matrix of a problem's objective: Y, with the principal block on `rows` replaced.

    Attributes:
        block: The replacement, in the user's units. None stands for the ensemble's mean.
    """

    observed: Matrix
    scaling: Scaling = field(default_factory=Scaling)
    rows: Array = field(default_factory=lambda: np.zeros(0, int))
    block: Array | None = None

    @cached_property
    def operator(self) -> Operator:
        """The matrix in standard units."""
        masked = standardize_matrix(self.observed, self.scaling).mask_block(self.rows)
        if self.block is None:
            return masked
        return Patched(masked, self.rows, self.scaling.standardize(self.block)[None], None)

    def to_matrix(self) -> Matrix:
        """Return the matrix in the user's units, as a new array in the format of Y."""
        block = self.block
        if block is None:
            block = np.where(np.eye(len(self.rows)), self.scaling.diagonal, self.scaling.centre)
        return replace_block(self.observed, self.rows, block)

    def multiply(self, vectors: Array) -> Array:
        """Return Yu in the user's units, for each row u of `vectors`."""
        standard_product = multiply_vectors(self.operator, vectors)
        return self.scaling.scale * standard_product + self.scaling.multiply_mean(vectors)

    def compute_quadratic_form(self, vectors: Array) -> Array:
        """Return uᵀYu in the user's units, for each row u of `vectors`."""
        return np.vecdot(vectors, self.multiply(vectors))

"""Read a matrix in the format in which it is solved, and read the input of a result again."""

from contextlib import suppress
from typing import Any

from lsth_pipeline.errors import InputError, MismatchError
from lsth_pipeline.files.matrices import LabelledMatrix, load_matrix
from lsth_pipeline.files.read_options import build_read_options
from lsth_pipeline.linalg.operators import Matrix
from lsth_pipeline.linalg.sparse import is_large_and_sparse
from lsth_pipeline.options import DEFAULT_READ_OPTIONS, ReadOptions
from lsth_pipeline.pca.result import Components
from lsth_pipeline.program.definition import compute_matrix_id
from lsth_pipeline.program.result import BaseResult


def load_observed_matrix(
    source: object, options: ReadOptions = DEFAULT_READ_OPTIONS
) -> LabelledMatrix:
    """Read a matrix, which stays sparse if its source is sparse and it is large."""
    observed = load_matrix(source, options, keep_sparse=True)
    return observed if is_large_and_sparse(observed.values) else observed.to_dense()


def load_solved_matrix(
    Y: Any, result: BaseResult | Components, **read_options: Any
) -> LabelledMatrix:
    """Read Y with `read_options`, or else as it was read for `result`."""
    if read_options or not result.read_options:
        return load_observed_matrix(Y, build_read_options(read_options))
    observed = load_observed_matrix(Y, build_read_options(result.read_options))
    if compute_matrix_id(observed.values) != result.matrix_id:
        with suppress(InputError):  # Y may be the matrix that those options produced.
            return load_observed_matrix(Y)
    return observed


def require_solved_matrix(Y: Any, result: BaseResult | Components) -> Matrix:
    """Return the values of Y, or raise `MismatchError` if `result` belongs to another matrix."""
    observed = load_solved_matrix(Y, result).values
    if (matrix_id := compute_matrix_id(observed)) != result.matrix_id:
        raise MismatchError(
            f"this result belongs to another matrix: `Y` has id {matrix_id}; "
            f"expected {result.matrix_id}"
        )
    return observed

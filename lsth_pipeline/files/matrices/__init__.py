"""Read and validate the observed matrix, from a file or a Python object."""

import logging
import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from lsth_pipeline.errors import InputError
from lsth_pipeline.files.arrays import Archive, is_sparse
from lsth_pipeline.files.formats import open_content
from lsth_pipeline.files.location import Location
from lsth_pipeline.files.matrices import ising
from lsth_pipeline.files.matrices.objects import convert_archive, convert_object, is_instance
from lsth_pipeline.files.matrices.symmetry import combine_triangles, require_symmetric
from lsth_pipeline.files.matrices.text import PREFIX_BYTES, parse_text
from lsth_pipeline.files.matrices.unchecked import Matrix, UncheckedMatrix, require_square
from lsth_pipeline.files.read_options import build_read_options, format_option
from lsth_pipeline.files.tables.parsing import convert_frame_to_text
from lsth_pipeline.options import DEFAULT_READ_OPTIONS, ReadOptions

if TYPE_CHECKING:
    from lsth_pipeline.amp import Problem

_IN_MEMORY_SOURCE = "the matrix"  # Replaces the file name in error messages.
_MODEL_DESCRIPTIONS = {
    "ising": "an Ising model, minimised over variables in {-1, +1}",
    "qubo": "a QUBO model, minimised over variables in {0, 1}",
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelledMatrix:
    """A validated symmetric matrix.

    Attributes:
        values: An n×n float64 matrix, finite and exactly symmetric, which must not be modified.
            A dense one is C-contiguous, and may share memory with the caller's array. A sparse one
            is a `csr_array` with sorted indices, and no duplicates or explicit zeros.
        labels: The input's row labels, or None if they are 0, 1, …, n − 1.
        source: The file's path or URL without credentials, or None for a Python object.
        interpretation: A description of how the input was read.
        options: The reading options, with the `format` that an Ising or QUBO file declares.
        model: The linear terms of an Ising or QUBO model, whose negated couplings are `values`.
        is_edge_list: Whether the input listed the entries.
    """

    values: Matrix
    labels: tuple[str, ...] | None = None
    source: str | None = None
    interpretation: str | None = None
    options: ReadOptions = DEFAULT_READ_OPTIONS
    model: Problem | None = None
    is_edge_list: bool = False

    def to_dense(self) -> LabelledMatrix:
        """Return the matrix with dense values, or raise `LimitError` if it has too many rows."""
        if isinstance(self.values, np.ndarray):
            return self
        require_square(self.values.shape, self.source or _IN_MEMORY_SOURCE)
        return replace(self, values=self.values.toarray())

    def bind_problem(self, problem: Problem) -> Problem:
        """Return `problem`, with the input's linear terms if it has any.

        Raises:
            InputError: If `problem` would ignore entries that are, or could be, linear terms.
        """
        if problem.name != "sk":
            self.require_no_model()
        elif self.is_edge_list and not self.options.format and self.values.diagonal().any():
            raise InputError(
                f"{self.source}: its lines `i i value` could be linear terms or a diagonal; pass "
                f"{format_option('format', 'ising')} or qubo to minimise such a model, or "
                f"{format_option('format', 'edges')} to maximise vᵀYv"
            )
        return self.model or problem

    def require_no_model(self) -> None:
        """Raise `InputError` if the input is an Ising or QUBO model, which `values` is not."""
        if self.model is not None:
            raise InputError(
                f"{self.source or _IN_MEMORY_SOURCE} is "
                f"{_MODEL_DESCRIPTIONS[str(self.options.format)]}; solve it with "
                f"{format_option('problem', 'sk')}, or read its coefficients as a matrix with "
                f"{format_option('format', 'edges')}"
            )


def load_matrix(
    source: object, options: ReadOptions = DEFAULT_READ_OPTIONS, *, keep_sparse: bool = False
) -> LabelledMatrix:
    """Read and validate a matrix, with its row labels.

    Args:
        source: A path, a URL, a dense or sparse array, nested lists, a DataFrame, a DataArray or
            a NetworkX graph. A `LabelledMatrix` is not validated again.
        options: The validated reading options.
        keep_sparse: Whether the values stay sparse if the input lists its entries, as an edge
            list, a graph or a sparse array does. Otherwise they are dense.

    Raises:
        InputError: If the input is unreadable or ambiguous, or is not a finite symmetric matrix.
    """
    matrix = source if isinstance(source, LabelledMatrix) else _load_validated(source, options)
    return matrix if keep_sparse else matrix.to_dense()


def read_matrix(path: Any, *, sparse: bool = False, **read_options: Any) -> Matrix:
    """Read a symmetric matrix without rescaling its values, and log its interpretation at INFO.

    Args:
        path: The path or URL of an array, a table, an edge list or a graph; or a Python object.
        sparse: Whether to return a `scipy.sparse.csr_array`. An edge list, a graph or a sparse
            array is then read without allocating n×n entries.
        **read_options: The [reading options](input.md#reading-options), such as `header=False`.

    Returns:
        A symmetric float64 array of shape (n, n), which is dense by default.

    Raises:
        InputError: If the file is unreadable or ambiguous, or is not a finite symmetric matrix.
    """
    matrix = load_matrix(path, build_read_options(read_options), keep_sparse=sparse)
    matrix.require_no_model()
    if matrix.source:
        log.info("%s was read as %s", matrix.source, matrix.interpretation)
    if sparse:
        from scipy.sparse import csr_array

        return csr_array(matrix.values)
    return matrix.values


def _load_validated(source: object, options: ReadOptions) -> LabelledMatrix:
    location = Location(source) if isinstance(source, str | os.PathLike | Location) else None
    name = str(location) if location else _IN_MEMORY_SOURCE
    if location:
        matrix, options = _read_file(location, options)
    else:
        matrix = _convert_content(source, name, options, is_file=False)
    if options.missing is not None and not matrix.is_edge_list:
        matrix = replace(
            matrix, values=_mask_missing(matrix.values, options.missing), is_valid=False
        )
    if options.format == "no-diagonal" and not is_sparse(matrix.values):
        is_blank = np.eye(len(matrix.values), dtype=bool) & np.isnan(matrix.values)
        matrix = replace(matrix, values=np.where(is_blank, 0, matrix.values))
    matrix = combine_triangles(matrix, _get_effective_options(options).symmetrize)
    values, model, description = require_symmetric(matrix, name), None, matrix.description
    if options.format in _MODEL_DESCRIPTIONS:
        values, model = ising.split_model(values, options.format)
        description = _MODEL_DESCRIPTIONS[options.format]
    interpretation = f"{description}; {values.shape[0]:,} rows"
    path = name if location else None
    return LabelledMatrix(
        values, matrix.labels, path, interpretation, options, model, matrix.is_edge_list
    )


def _mask_missing(values: Any, missing: float) -> Matrix:
    """Return a copy of `values` with NaN for each stored entry that equals `missing`."""
    if is_sparse(values):
        data = _mask_missing(values.data, missing)
        return type(values)((data, values.indices, values.indptr), values.shape)
    return np.where(values == missing, np.nan, values)


def _read_file(location: Location, options: ReadOptions) -> tuple[UncheckedMatrix, ReadOptions]:
    """Return a file's matrix, and `options` with the model that the file declares, if any."""
    with open_content(location, options) as content:
        if isinstance(content, Archive):
            return convert_archive(content, options), options
    if isinstance(content, bytes) and options.format is None:
        options = replace(options, format=ising.detect_model(content[:PREFIX_BYTES]))
    return _convert_content(content, str(location), options, is_file=True), options


def _convert_content(
    content: Any, source: str, options: ReadOptions, is_file: bool
) -> UncheckedMatrix:
    """Convert a file's text or DataFrame, or a Python object."""
    options = _get_effective_options(options)
    if is_instance(content, "pandas", "DataFrame"):
        is_matrix = len(content) == content.shape[1] and all(
            dtype.kind in "biuf" for dtype in content.dtypes
        )
        if options.columns or options.format == "edges" or (is_file and not is_matrix):
            content, options, is_file = *convert_frame_to_text(content, options), True
    if is_file and isinstance(content, bytes):
        return parse_text(content, source, options)
    return convert_object(content, source, options)


def _get_effective_options(options: ReadOptions) -> ReadOptions:
    return ising.get_term_options(options) if options.format in _MODEL_DESCRIPTIONS else options

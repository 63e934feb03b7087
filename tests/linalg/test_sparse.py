"""Each operation on a CSR matrix, against the same operation on its dense form."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from lsth_pipeline.linalg.instance import Instance
from lsth_pipeline.linalg.scaling import Scaling
from lsth_pipeline.linalg.sparse import replace_rows, standardize_matrix
from lsth_pipeline.program.definition import compute_matrix_id

N, ROWS, SCALING = 40, np.array([0, 7, 8, 39]), Scaling(0.3, 2, -1)
_RNG = np.random.default_rng(0)
_UPPER = np.triu(_RNG.normal(size=(N, N)) * (_RNG.random((N, N)) < 0.3))
_UPPER[0] = 0.3  # This row has no zeros, and is 0 in standard units.
MATRIX = _UPPER + np.triu(_UPPER, 1).T
MASKS = {
    "none": lambda operator: operator,
    "block": lambda operator: operator.mask_block(ROWS),
    "rows": lambda operator: operator.mask_whole_rows(ROWS),
}


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_sparse_operator_matches_dense_operator(mask):
    operator = mask(standardize_matrix(csr_array(MATRIX), SCALING))
    expected = mask(standardize_matrix(MATRIX, SCALING)).get_rows()
    indices = np.array([1, 7, 8, 20])
    np.testing.assert_allclose(operator.multiply(np.eye(N)[None])[0], expected, atol=1e-12)
    np.testing.assert_allclose(operator.get_rows(indices), expected[indices])
    np.testing.assert_allclose(operator.get_submatrix(indices), expected[np.ix_(indices, indices)])
    np.testing.assert_allclose(
        operator.measure_rows(), [np.square(expected).sum(axis=1), np.abs(expected).max(axis=1)]
    )


def test_clipping_keeps_diagonal_with_large_offset():
    matrix, scaling = MATRIX + 1e12 * np.eye(N), Scaling(diagonal=1e12)
    matrix[1, 2] = matrix[2, 1] = 1e200
    clipped = standardize_matrix(csr_array(matrix), scaling).clip_entries()
    np.testing.assert_array_equal(clipped.observed.toarray(), scaling.clip_entries(matrix))


def test_replaced_block_and_rows_match_dense_results():
    observed, strip = csr_array(MATRIX), (MATRIX @ MATRIX)[ROWS]
    for block in None, strip[:, ROWS]:
        actual, expected = (
            Instance(matrix, SCALING, ROWS, block).to_matrix() for matrix in (observed, MATRIX)
        )
        np.testing.assert_array_equal(actual.toarray(), expected)
    actual, expected = (replace_rows(matrix, ROWS, strip) for matrix in (observed, MATRIX))
    np.testing.assert_allclose(actual.toarray(), expected)
    np.testing.assert_array_equal(observed.toarray(), MATRIX)


def test_matrix_id_does_not_depend_on_format():
    assert compute_matrix_id(csr_array(MATRIX)) == compute_matrix_id(MATRIX)


def test_matrix_id_distinguishes_matrices_too_large_to_be_dense():
    entries = [(1.0, 0), (2.0, 0), (1.0, 1)]
    matrices = [csr_array(([value], ([row], [row])), (50_000, 50_000)) for value, row in entries]
    assert len(set(map(compute_matrix_id, matrices))) == len(entries)

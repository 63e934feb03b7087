"""`corrupt` validates the block that a user's function returns."""

import numpy as np
import pytest

import lsth_pipeline as lsth

MATRIX = lsth.GOE().matrix(10, 0)


@pytest.mark.parametrize(
    ("block", "message"),
    [
        (np.triu(np.ones((3, 3))), "asymmetric"),
        (np.ones(3), r"shape \(3,\)"),
        (1.0, r"shape \(\)"),
        (None, "dtype object"),
        (1j * np.eye(3), "dtype complex"),
        (np.full((3, 3), np.nan), "NaN"),
        (np.diag([1, np.inf, 1]), "infinity"),
    ],
)
def test_corrupt_rejects_an_invalid_block(block, message):
    with pytest.raises(lsth.InputError, match=message):
        lsth.corrupt(MATRIX, lambda *_: block, rows=3)


def test_corrupt_removes_an_asymmetry_of_rounding_size():
    block = np.ones((3, 3)) + 1e-15 * np.tri(3, k=-1)
    matrix, rows = lsth.corrupt(MATRIX, lambda *_: block, rows=3)
    np.testing.assert_array_equal(matrix[np.ix_(rows, rows)], np.ones((3, 3)))

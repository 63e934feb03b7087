"""The atom decomposition against dense arithmetic, and the validation of observed entries."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lsth_pipeline.errors import InputError, LimitError
from lsth_pipeline.tensor.atoms import Atoms
from lsth_pipeline.tensor.entries import Entries


@given(st.lists(st.integers(1, 4), min_size=2, max_size=4).map(tuple), st.integers(0, 3))
@settings(max_examples=40)
def test_atoms_match_dense_arithmetic(shape, rank):
    factors = [np.random.default_rng(i).normal(size=(n, rank)) for i, n in enumerate(shape)]
    subscripts = "ijkl"[: len(shape)]
    dense = np.einsum(",".join(f"{i}r" for i in subscripts) + f"->{subscripts}", *factors)
    unfoldings = [np.moveaxis(dense, mode, 0).reshape(n, -1) for mode, n in enumerate(shape)]
    nuclear_norm = max(np.linalg.norm(matrix, "nuc") for matrix in unfoldings) / np.sqrt(dense.size)
    for atoms in Atoms.from_factors(factors), Atoms.from_dense(dense):
        assert atoms.to_dense() == pytest.approx(dense)
        assert atoms.evaluate_at(np.argwhere(np.ones(shape))) == pytest.approx(dense.ravel())
        assert atoms.compute_inner_product(atoms) == pytest.approx(np.mean(dense**2))
        lower, upper = atoms.compute_norm_bounds()
        assert lower == pytest.approx(nuclear_norm, abs=1e-5) and lower <= upper


@pytest.mark.parametrize(
    ("indices", "values", "shape", "message"),
    [
        ([[0, 0, 0], [1, 1, 1], [0, 0, 0]], [1, 2, 3], None, r"\(0, 0, 0\) is duplicated"),
        ([[0, 0, 2]], [1], (2, 2, 2), "out of range"),
        ([[0, -1, 0]], [1], None, "out of range"),
        ([[0, 0, 0]], [np.inf], None, "finite"),
        ([[0, 0, 0]], [np.nan], None, "finite"),
        ([[0, 0.5, 0]], [1], None, "indices must be integers"),
        ([[0, 0, 0]], [1, 2], None, "indices has 1 rows but values has length 2"),
        ([[0, 0, 0]], [1j], None, "real numbers"),
        ([[0, 0, 0], [1, 1]], [1, 2], None, "rectangular"),
        ([[0, 0]], [1], (2, 2, 2), "3 columns"),
        ([], [], (2, 2, 2), "at least 1"),
        ([[0, 0, 0]], [1], 3, "shape must be a sequence"),
    ],
)
def test_entries_reject_invalid_input(indices, values, shape, message):
    with pytest.raises(InputError, match=message):
        Entries.from_coordinates(indices, values, shape)


def test_entries_reject_dimension_above_limit():
    with pytest.raises(LimitError):
        Entries.from_coordinates([[0, 0, 10**12]], [1])

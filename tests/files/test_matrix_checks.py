"""Tests of matrices passed as Python objects, and of the validation of every matrix."""

import io
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from lsth_pipeline.errors import InputError, LimitError
from lsth_pipeline.files.matrices import load_matrix

INTEGER_MATRIX = np.array([[0, 1, 1], [1, 0, 0], [1, 0, 1]])


def sample_wigner(n):
    noise = np.random.default_rng(0).normal(size=(n, n))
    return (noise + noise.T) / np.sqrt(2 * n)


@pytest.mark.parametrize(
    "matrix",
    [
        *(
            INTEGER_MATRIX.astype(dtype)
            for dtype in [bool, np.uint8, np.int64, np.float16, np.float32]
        ),
        INTEGER_MATRIX.tolist(),
        np.kron(INTEGER_MATRIX, np.ones((2, 2)))[::2, ::2],
        np.ma.masked_invalid(INTEGER_MATRIX),
        scipy.sparse.csr_matrix(INTEGER_MATRIX),
        scipy.sparse.dok_array(INTEGER_MATRIX),
        pd.DataFrame(INTEGER_MATRIX),
        pd.DataFrame(INTEGER_MATRIX).astype({0: "Int64", 1: bool}),
    ],
)
def test_load_matrix_accepts_every_array_type(matrix):
    observed = load_matrix(matrix)
    assert type(observed.values) is np.ndarray and observed.values.dtype == np.float64
    assert observed.values.flags.c_contiguous and np.array_equal(observed.values, INTEGER_MATRIX)
    assert (observed.labels, observed.source) == (None, None)
    assert load_matrix(observed) is observed


def test_dataframe_columns_are_aligned_by_label():
    observed = load_matrix(pd.DataFrame(INTEGER_MATRIX, list("abc"), list("abc"))[["c", "a", "b"]])
    assert np.array_equal(observed.values, INTEGER_MATRIX)
    assert observed.labels == ("a", "b", "c")


@pytest.mark.parametrize("order", "CF")
def test_symmetric_memory_map_is_not_copied(tmp_path, order):
    np.save(tmp_path / "Y.npy", np.asarray(sample_wigner(1000), order=order))
    mapped = np.load(tmp_path / "Y.npy", mmap_mode="r")
    tracemalloc.start()
    values = load_matrix(mapped).values
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.shares_memory(values, mapped) and values.flags.c_contiguous
    assert peak_bytes < mapped.size / 2


@pytest.mark.parametrize(
    "number_format", ["%.3f", "%.4f", "%.6f", "%.8f", "%.4g", "%g", "%.3e", "%.18e"]
)
def test_symmetry_check_averages_rounding_error_and_rejects_asymmetry(number_format):
    noisy = sample_wigner(200) + 1e-8 * np.random.default_rng(1).normal(size=(200, 200))
    noisy[0, 1], noisy[1, 0] = 0.0500 + 5e-4 * np.array([1 + 1e-9, 1 - 1e-9])
    text = io.StringIO()
    np.savetxt(text, noisy, fmt=number_format)
    printed = np.loadtxt(text.getvalue().splitlines())
    original = printed.copy()
    assert np.array_equal(load_matrix(printed).values, (original + original.T) / 2)
    assert np.array_equal(printed, original)
    printed[3, 197] += 0.003
    with pytest.raises(InputError, match=r"entry \(3, 197\)"):
        load_matrix(printed)


def test_symmetry_check_tolerates_float32_error():
    factor = sample_wigner(200).astype(np.float32)
    product = (factor * factor[0]) @ factor
    assert not np.array_equal(product, product.T)
    values = load_matrix(product).values
    assert np.array_equal(values, values.T) and np.allclose(values, product, atol=1e-7)


@pytest.mark.parametrize("density", [1, 0.005])
@pytest.mark.parametrize("block", [np.arange(250), np.arange(0, 640, 10)])
def test_symmetry_check_is_robust_to_large_block(block, density):
    matrix = sample_wigner(640)
    matrix[np.abs(matrix) < np.quantile(np.abs(matrix), 1 - density)] = 0
    matrix[np.ix_(block, block)] = 1e30
    matrix[0, 10] *= 1 + 1e-7
    assert load_matrix(matrix).values[10, 0] > 1e30
    matrix[301, 333] += 1e-4
    matrix[10, 555] += 1e-3
    with pytest.raises(InputError, match=r"entry \(10, 555\).*counting from 0"):
        load_matrix(matrix)


@pytest.mark.parametrize(("value", "description"), [(np.nan, "NaN"), (-np.inf, "infinite")])
def test_non_finite_entry_is_reported_with_index(value, description):
    matrix = sample_wigner(400)
    matrix[399, 7] = value
    with pytest.raises(InputError, match=rf"entry \(399, 7\) is {description}"):
        load_matrix(matrix)


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        ([], "empty"),
        (pd.DataFrame(), "empty"),
        ([[1.0]], "at least 2 rows"),
        ([[1, 2], [2]], "rows differ in length"),
        (np.ones((2, 3)), "not square"),
        (np.ones((2, 2, 2)), "not a square matrix"),
        (INTEGER_MATRIX * 1j, "complex"),
        (INTEGER_MATRIX.astype(object), "Python objects"),
        (INTEGER_MATRIX.astype(str), "text"),
        (np.full((2, 2), np.inf), "infinite"),
        (np.ma.masked_equal(INTEGER_MATRIX, 0), r"\(0, 0\) is NaN or missing"),
        (np.triu(np.ones((4, 4))), "not symmetric"),
        ([[0, 10**9], [10**9 + 1, 0]], "1000000000 but .* 1000000001"),
        ([[0, 1.7e308], [-1.7e308, 0]], "not symmetric"),
        (pd.DataFrame({"id": ["a", "b"], "a": [1, 2], "b": [2, 1]}), "make it the index"),
        (None, "not NoneType"),
    ],
)
def test_invalid_matrix_is_rejected_with_cause(matrix, cause):
    with pytest.raises(InputError, match=cause):
        load_matrix(matrix)


def test_oversized_sparse_matrix_is_rejected_before_densifying():
    with pytest.raises(LimitError):
        load_matrix(scipy.sparse.coo_array((10**6, 10**6)))

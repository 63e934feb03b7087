"""Held-out entries imitate the missing cells, so that their error estimates the true error."""

import numpy as np
import pytest
from scipy import sparse

import lsth_pipeline as lsth
from lsth_pipeline.tensor.completion.holdout import sample_split
from lsth_pipeline.tensor.completion.search.signs import synchronize_signs
from lsth_pipeline.tensor.entries import Entries, compute_rms

SHAPE = (30, 30, 30)


def sample_held_out_cells(is_observed):
    """Return the held-out cells as a dense mask, and whether the split is clustered."""
    entries = Entries.from_dense(np.where(is_observed, 1.0, np.nan))
    split = sample_split(entries, np.random.default_rng(0))
    is_held_out = np.zeros(is_observed.shape, dtype=bool)
    is_held_out[*entries.indices[split.is_held_out].T] = True
    return is_held_out, split.is_clustered


def sample_blocks(block_shape, density, seed=0):
    """Return a mask that is constant on blocks of `block_shape`."""
    blocks = np.random.default_rng(seed).random(np.floor_divide(SHAPE, block_shape)) < density
    return np.kron(blocks, np.ones(block_shape, dtype=bool))


@pytest.mark.parametrize("density", [0.01, 0.3, 0.95, 1])
@pytest.mark.parametrize("skew", [0, 0.5])
def test_independent_entries_are_held_out_independently(density, skew):
    rng = np.random.default_rng(0)
    slice_densities = np.einsum("i,j,k->ijk", *rng.lognormal(0, skew, (3, 30)))
    probabilities = density * slice_densities / slice_densities.max() ** (density > 0.01)
    assert not sample_held_out_cells(rng.random(SHAPE) < probabilities)[1]


@pytest.mark.parametrize("mode", range(3))
@pytest.mark.parametrize("density", [0.2, 0.7, 0.99])
def test_missing_fibres_hold_out_whole_fibres(mode, density):
    is_observed = sample_blocks(np.roll([30, 1, 1], mode), density)
    is_held_out, _ = sample_held_out_cells(is_observed)
    assert set(is_held_out.sum(axis=mode).flat) == {0, 30}
    assert is_held_out.sum() / is_observed.sum() == pytest.approx(0.1, abs=0.01)


def test_missing_fibres_and_entries_are_held_out_in_proportion():
    is_observed = sample_blocks((1, 1, 30), 0.7) & sample_blocks((1, 1, 1), 0.5, seed=1)
    is_held_out, _ = sample_held_out_cells(is_observed)
    is_whole_fibre = ~(is_observed & ~is_held_out).any(axis=2)
    expected_fraction = 0.3 / (0.3 + 0.7 * 0.5)
    assert is_held_out[is_whole_fibre].sum() / is_held_out.sum() == pytest.approx(
        expected_fraction, abs=0.15
    )


@pytest.mark.parametrize("block_shape", [(30, 1, 5), (1, 1, 6), (5, 5, 5)])
def test_missing_blocks_hold_out_adjacent_entries(block_shape):
    is_held_out, _ = sample_held_out_cells(sample_blocks(block_shape, 0.7))
    for mode, size in enumerate(block_shape):
        neighbor_fraction = np.roll(is_held_out, 1, axis=mode)[is_held_out].mean()
        assert (neighbor_fraction > 0.5) == (size > 1)


def test_held_out_fibres_leave_no_slice_empty():
    is_observed = sample_blocks((1, 1, 30), 0.05)
    is_training = is_observed & ~sample_held_out_cells(is_observed)[0]
    for axes in (0, 2), (1, 2):
        assert np.array_equal(is_training.any(axis=axes), is_observed.any(axis=axes))


def complete_from_fibres(rank, density, seed):
    """Return the completion of a planted tensor from whole fibres, and its true error."""
    rng = np.random.default_rng(seed)
    truth = np.einsum("ir,jr,kr->ijk", *rng.normal(size=(3, 30, rank)))
    noisy = truth + 0.05 * compute_rms(truth) * rng.normal(size=SHAPE)
    is_observed = sample_blocks((1, 1, 30), density, seed + 10)
    result = lsth.complete(np.where(is_observed, noisy, np.nan))
    return result, compute_rms((result.to_dense() - noisy)[~is_observed]) / compute_rms(noisy)


# At the lowest density, restarts alone end in local optima with errors of 0.3 and 1.1.
@pytest.mark.parametrize(("density", "seed"), [(0.17, 22), (0.17, 63), (0.2, 1), (0.3, 2)])
def test_tensor_is_recovered_from_whole_fibres(density, seed):
    result, error = complete_from_fibres(3, density, seed)
    assert result.rank == 3 and result.determined
    assert error < 0.065 and error < 1.5 * result.held_out_error


@pytest.mark.parametrize(("rank", "seed"), [(2, 32), (3, 48)])
def test_weakly_linked_slices_are_reported_as_undetermined(rank, seed):
    with pytest.warns(UserWarning, match="too few fibres or blocks link"):
        result, error = complete_from_fibres(rank, 0.17, seed)
    assert error > 3 * result.held_out_error and not result.determined


def test_synchronized_signs_ignore_weak_wrong_edge_in_disconnected_graph():
    rng = np.random.default_rng(0)
    expected = np.outer(*rng.choice([-1, 1], (2, 8))) * np.kron(np.eye(2), np.ones((4, 4)))
    matrix = expected * rng.uniform(1, 2, (8, 8))
    matrix[0, 0] *= -0.1
    signs = synchronize_signs(sparse.csr_array(matrix))
    assert np.array_equal(np.outer(signs[:8], signs[8:]) * np.abs(expected), expected)


@pytest.mark.filterwarnings("ignore:the entries do not")
def test_held_out_error_includes_unpredictable_part_of_missing_fibres():
    rng = np.random.default_rng(0)
    # Each fibre has its own level, which its other entries reveal and other fibres do not.
    tensor = np.einsum("i,j,k->ijk", *rng.normal(size=(3, 16))) + rng.normal(0, 0.5, (16, 16, 1))
    is_missing = rng.random((16, 16)) < 0.3
    result = lsth.complete(np.where(is_missing[..., None], np.nan, tensor))
    error = compute_rms((result.to_dense() - tensor)[is_missing]) / compute_rms(tensor[is_missing])
    assert 1 / 1.5 < error / result.held_out_error < 1.5

"""The two SDPs against closed forms and each other, and the symmetric embedding of Appendix A."""

from itertools import permutations

import numpy as np
import pytest

from lsth_pipeline.errors import InputError, LimitError
from lsth_pipeline.experiments.tensors import compute_relative_error, sample_planted_tensor
from lsth_pipeline.tensor.completion import symmetric
from lsth_pipeline.tensor.completion.programs import build_moment_program, build_reduced_program
from lsth_pipeline.tensor.completion.solvers import CompletionOptions, complete_entries
from lsth_pipeline.tensor.entries import Entries


def compute_norm(program, tensor):
    return program.minimize_norm(Entries.from_dense(tensor), 0, "l2", "auto")[1]


def test_programs_equal_nuclear_norm_on_matrix():
    matrix = np.random.default_rng(0).normal(size=(2, 3))
    for program in build_moment_program((2, 3)), build_reduced_program((2, 3)):
        assert compute_norm(program, matrix) == pytest.approx(
            np.linalg.norm(matrix, "nuc") / 6**0.5, 1e-4
        )


def test_moment_norm_of_w_tensor_is_three():
    tensor = np.zeros((2, 2, 2))
    tensor[0, 0, 1] = tensor[0, 1, 0] = tensor[1, 0, 0] = 8**0.5
    assert compute_norm(build_moment_program((2, 2, 2)), tensor) == pytest.approx(3, abs=1e-3)


def test_moment_norm_of_single_entry_depends_on_incoherence():
    # Sign atoms have entries of magnitude 1, and a uniform mixture of them isolates one entry.
    tensor = np.zeros((2, 2, 2))
    tensor[0, 0, 0] = 1
    assert compute_norm(build_moment_program((2, 2, 2), 1), tensor) == pytest.approx(1, abs=1e-3)
    assert compute_norm(build_moment_program((2, 2, 2)), tensor) == pytest.approx(8**-0.5, abs=1e-3)


@pytest.mark.parametrize("seed", range(2))
def test_moment_norm_is_within_bounds_and_at_least_reduced_norm(seed):
    atoms, _ = sample_planted_tensor((2, 2, 2), 3, 1, 0, np.random.default_rng(seed))
    lower, upper = atoms.compute_norm_bounds()
    moment_norm = compute_norm(
        build_moment_program(atoms.shape, atoms.incoherence), atoms.to_dense()
    )
    assert lower - 1e-4 <= moment_norm <= upper + 1e-4
    assert compute_norm(build_reduced_program(atoms.shape), atoms.to_dense()) <= moment_norm + 1e-4


@pytest.mark.parametrize(("shape", "entry_count"), [((5, 4, 6), 80), ((3, 3, 3, 3), 60)])
def test_reduced_program_recovers_planted_tensor(shape, entry_count):
    truth, entries = sample_planted_tensor(shape, 1, entry_count, 0, np.random.default_rng(1))
    result = complete_entries(entries, CompletionOptions(solver="conic"))
    assert compute_relative_error(result.atoms, truth) < 0.01
    assert result.program_value == pytest.approx(truth.weights[0], rel=0.01)


def test_moment_program_recovers_one_missing_entry():
    tensor = np.einsum("i,j,k->ijk", [1, -1], [1, 1], [-2.0, 2.0])
    entries = Entries.from_dense(tensor).take(np.arange(7))
    result = complete_entries(entries, CompletionOptions(solver="moment", incoherence=1, radius=0))
    assert result.atoms.to_dense() == pytest.approx(tensor, abs=1e-3)


@pytest.mark.parametrize(("loss", "order"), [("l1", 1), ("l2", 2)])
def test_fitting_error_equals_radius(loss, order):
    _, entries = sample_planted_tensor((3, 3, 3), 2, 20, 0.1, np.random.default_rng(0))
    atoms = complete_entries(
        entries, CompletionOptions(solver="conic", loss=loss, radius=0.1)
    ).atoms
    errors = np.abs(atoms.evaluate_at(entries.indices) - entries.values)
    assert np.mean(errors**order) ** (1 / order) == pytest.approx(0.1, rel=1e-3)


@pytest.mark.parametrize(("solver", "matrix_size"), [("conic", "10,100"), ("moment", "4,590,551")])
def test_program_above_size_limit_is_rejected(solver, matrix_size):
    with pytest.raises(LimitError, match=matrix_size):
        complete_entries(
            Entries.from_coordinates([[99, 99, 99]], [1]), CompletionOptions(solver=solver)
        )


def test_symmetric_embedding_contains_six_copies_and_zeros():
    rng = np.random.default_rng(0)
    truth, entries = sample_planted_tensor((2, 3, 4), 2, 12, 0, rng)
    padded = np.zeros((9, 9, 9))
    padded[:2, 2:5, 5:] = truth.to_dense()
    embedded = symmetric.embed_atoms(truth)
    assert embedded.rank == 8
    assert embedded.to_dense() == pytest.approx(sum(map(padded.transpose, permutations(range(3)))))
    samples = symmetric.embed_entries(entries, rng)
    assert samples.values == pytest.approx(embedded.evaluate_at(samples.indices))
    assert symmetric.extract_atoms(embedded, truth.shape).to_dense() == pytest.approx(
        truth.to_dense()
    )


def test_completion_by_embedding_recovers_planted_tensor():
    rng = np.random.default_rng(0)
    truth, entries = sample_planted_tensor((14, 15, 16), 1, 2500, 0, rng)

    def complete_by_search(samples):
        return complete_entries(samples, CompletionOptions()).atoms

    estimate = symmetric.complete_by_embedding(entries, complete_by_search, rng)
    assert compute_relative_error(estimate, truth) < 0.01
    with pytest.raises(InputError, match="odd order"):
        symmetric.embed_entries(Entries.from_coordinates([[0, 0]], [1]), rng)

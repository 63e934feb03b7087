"""The Parisi problem, incremental AMP and annealing."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

import lsth_pipeline as lsth
from lsth_pipeline.amp import build_problem
from lsth_pipeline.amp.spins import parisi
from lsth_pipeline.amp.spins.annealing import anneal_spins
from lsth_pipeline.amp.spins.elimination import eliminate_spins
from lsth_pipeline.linalg.instance import Instance


@pytest.fixture(scope="module")
def large_goe():
    return lsth.GOE().matrix(2000, 0)


def test_parisi_value_matches_published_value():
    solution = parisi.solve_parisi()
    assert 0 < solution.value - 0.7631667 < 1e-6  # any γ bounds the minimum from above
    assert (np.diff(solution.evaluate_gamma(np.linspace(0, 1, 500))) > 0).all()


def test_functional_at_zero_gamma_equals_folded_normal_mean():
    value, _ = parisi.evaluate_functional(np.full(10, 1e-6), np.linspace(0, 1, 11))
    assert value == pytest.approx(np.sqrt(2 / np.pi), abs=1e-6)


def test_functional_gradient_matches_finite_differences():
    gamma, times = np.linspace(0.2, 3, 6), np.linspace(0, 1, 7)
    differences = [
        (
            parisi.evaluate_functional(gamma + offset, times)[0]
            - parisi.evaluate_functional(gamma - offset, times)[0]
        )
        for offset in 1e-4 * np.eye(6)
    ]
    assert parisi.evaluate_functional(gamma, times)[1] == pytest.approx(
        np.divide(differences, 2e-4), abs=1e-6
    )


def test_long_run_approaches_ground_state_energy(large_goe):
    v = lsth.run_amp(large_goe, "sk", steps=200)
    assert np.abs(v) == pytest.approx(2000**-0.5)
    assert v @ large_goe @ v >= 1.495


@pytest.mark.parametrize("steps", [1, 2, 2000])
def test_run_is_independent_of_summation_order(steps):
    matrix, order = lsth.GOE().matrix(300, 0), np.random.default_rng(0).permutation(300)
    shuffled = lsth.run_amp(matrix[np.ix_(order, order)], "sk", steps)
    assert np.array_equal(shuffled, lsth.run_amp(matrix, "sk", steps)[order])


def test_max_cut_equals_spin_glass_of_negated_matrix():
    matrix = lsth.GOE().matrix(300, 0)
    assert np.array_equal(lsth.run_amp(matrix, "maxcut", 30), lsth.run_amp(-matrix, "sk", 30))


def find_best_state(couplings):
    states = np.array(list(itertools.product([-1, 1], repeat=len(couplings))))
    return states[np.vecdot(states, states @ couplings).argmax()]


@given(
    st.integers(2, 11), st.sampled_from([0.1, 0.5, 1]), st.sampled_from([0, 2, -50]), st.integers(0)
)
def test_annealing_matches_brute_force(n, density, mean, seed):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.normal(mean, 1, (n, n)) * (rng.random((n, n)) < density), 1)
    couplings = upper + upper.T
    spins, expected = anneal_spins(couplings, np.ones((1, n)), 0), find_best_state(couplings)
    assert spins @ couplings @ spins == pytest.approx(expected @ couplings @ expected)


@given(st.integers(2, 12), st.sampled_from([0.2, 0.35, 0.5]), st.integers(0))
def test_elimination_preserves_maximum(n, density, seed):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.integers(-3, 4, (n, n)) * (rng.random((n, n)) < density), 1)
    couplings = csr_array(upper + upper.T, dtype=float)
    reduced, eliminations = eliminate_spins(couplings)
    assert (np.diff(reduced.indptr) > 3).all()
    spins = find_best_state(reduced.toarray())
    for elimination in reversed(eliminations):
        spins = elimination.restore_spins(spins)
    expected = find_best_state(couplings.toarray())
    assert spins @ couplings @ spins == expected @ couplings @ expected


@pytest.mark.parametrize(("instance_index", "energy"), [(0, -734), (1, -740)])
def test_polish_finds_published_ground_states(public_data, instance_index, energy):
    couplings = lsth.read_matrix(public_data / "sk" / f"SK1_N=100_{instance_index}.npz")
    v = build_problem("sk").polish(Instance(-couplings), np.full((1, 100), 0.1), 0)
    assert 100 * v @ couplings @ v / 2 == pytest.approx(energy)


@pytest.mark.filterwarnings("ignore:.*samples are too few")
@pytest.mark.parametrize(
    ("problem", "min_clean_value", "min_corrupted_value"),
    [("sk", 1.51, 1.5), ("nnpca", 1.38, 1.38)],
)
def test_solution_is_robust_to_example_1_10(
    large_goe, client, problem, min_clean_value, min_corrupted_value
):
    prior = lsth.estimate(problem, n=2000, samples=400, client=client, progress=False)
    observed, _ = lsth.corrupt(large_goe, "example", epsilon=0.05)
    for matrix, status, min_value in (
        (large_goe, "consistent", min_clean_value),
        (observed, "repaired", min_corrupted_value),
    ):
        result = lsth.solve(matrix, prior, epsilon=0.05)
        assert result.status == status
        assert result.solution @ large_goe @ result.solution >= min_value
        repaired_value = result.solution @ result.repaired(matrix) @ result.solution
        assert result.objective == pytest.approx(repaired_value)


@pytest.mark.filterwarnings("ignore:.*samples are too few")
def test_long_run_verifies_with_different_blas_kernel(client, tmp_path, lsth_process):
    prior = lsth.estimate("sk", n=300, steps=200, samples=200, client=client, progress=False)
    observed, _ = lsth.corrupt(lsth.GOE().matrix(300, 0), "noise", epsilon=0.05, loudness=8)
    np.save(tmp_path / "Y.npy", observed)
    lsth.solve(observed, prior, epsilon=0.05).save(tmp_path / "result.zarr")
    blas_environment = {"OPENBLAS_NUM_THREADS": "2", "OPENBLAS_CORETYPE": "Nehalem"}
    assert lsth_process("verify", "Y.npy", "result.zarr", **blas_environment)["ok"]

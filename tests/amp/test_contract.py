"""The contract of `Problem`, on every registered problem and on one `CustomAMP`."""

from types import SimpleNamespace

import numpy as np
import pytest

import lsth_pipeline as lsth
from lsth_pipeline.amp import PROBLEMS, build_problem
from lsth_pipeline.amp.iteration import run_iteration
from lsth_pipeline.api.resolution import resolve_stored_ensemble
from lsth_pipeline.identity import compute_identity
from lsth_pipeline.linalg.instance import Instance
from lsth_pipeline.linalg.operators import Dense
from lsth_pipeline.linalg.scaling import Scaling

N = 200
CUSTOM_PROBLEM = lsth.CustomAMP(lambda x: np.tanh(2 * x), rounding=np.sign, steps=4)
parametrize_problems = pytest.mark.parametrize(
    "problem", [*map(build_problem, PROBLEMS), CUSTOM_PROBLEM], ids=lambda problem: problem.name
)


def compute_outputs(operator, problem):
    steps = problem.default_steps
    return run_iteration(operator, problem.denoiser(steps), steps).output


@pytest.mark.parametrize("name", PROBLEMS)
def test_description_rebuilds_registered_problem(name):
    description = compute_identity(build_problem(name))
    assert description["name"] == name and "code" not in description
    assert compute_identity(build_problem(description)) == description


@parametrize_problems
def test_batched_run_equals_individual_runs(problem):
    matrices = np.array([lsth.GOE().matrix(N, seed) for seed in range(3)])
    batch = SimpleNamespace(n=N, count=3, dtype=matrices.dtype, multiply=lambda u: u @ matrices)
    batched_outputs = compute_outputs(batch, problem)
    for matrix, output in zip(matrices, batched_outputs, strict=True):
        assert output == pytest.approx(compute_outputs(Dense(matrix), problem)[0], abs=1e-7)
        assert output / N**0.5 == pytest.approx(lsth.run_amp(matrix, problem), abs=1e-7)


@parametrize_problems
def test_rounding_is_idempotent_and_polish_does_not_lower_objective(problem):
    vectors = np.random.default_rng(0).standard_normal((4, N))
    original_vectors, points = vectors.copy(), problem.round(vectors)
    assert np.array_equal(vectors, original_vectors)
    assert np.linalg.norm(points, axis=1) == pytest.approx(1)
    assert problem.round(points) == pytest.approx(points)

    observed = 3 * lsth.GOE().matrix(N, 1) + 0.001
    observed.flags.writeable = False
    instance = Instance(observed, Scaling(0.001, 3, 0.001), np.arange(5))
    polished = problem.polish(instance, points, 0)[None]
    assert problem.round(polished) == pytest.approx(polished)
    assert (
        problem.objective(instance, polished)[0] >= problem.objective(instance, points).max() - 1e-9
    )
    assert np.array_equal(polished[0], problem.polish(instance, points, 0))


@pytest.mark.filterwarnings("ignore:.*samples are too few")
@parametrize_problems
def test_corrupted_matrix_is_repaired_saved_and_verified(problem, client, tmp_path):
    prior = lsth.estimate(problem, n=N, samples=600, client=client, progress=False)
    clean = resolve_stored_ensemble(prior.spec, None).matrix(N, 0)
    observed, rows = lsth.corrupt(clean, "noise", epsilon=0.05, loudness=8)
    result = lsth.solve(observed, prior, epsilon=0.05, problem=problem)
    assert result.status == "repaired"
    assert result.corrupted.tolist() == rows.tolist()
    result.save(tmp_path / "result.zarr")
    assert lsth.verify(observed, tmp_path / "result.zarr", problem=problem).ok

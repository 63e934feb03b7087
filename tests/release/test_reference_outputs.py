"""Results recorded by the release of format version 1, for each case of `reference_cases`."""

import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import lsth_pipeline as lsth
from lsth_pipeline.experiments.baselines import compute_loss
from release.reference_cases import build_cases, solve_case

CASES = build_cases()
# The fit of a Gram matrix excludes whole rows, which the recorded release did not.
REFITTED_CASES = {"gram", "batch-effect"}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    directory = tmp_path_factory.mktemp("recorded")
    shutil.unpack_archive(Path(__file__).parent / "data" / "version-1-results.tar.xz", directory)
    return directory


@pytest.mark.parametrize("name", CASES)
def test_recorded_result_opens_and_verifies(name, recorded):
    result = lsth.open_result(recorded / f"{name}.zarr")
    assert result.prior.id == result.prior_id
    verification = lsth.verify(np.load(recorded / f"{name}.npy"), result)
    assert verification.ok, verification.failures


@pytest.fixture(scope="module")
def solve_recorded(recorded, client):
    """Return a cached function from a case's name to its recorded result and its new one."""

    @cache
    def solve_by_name(name):
        case = CASES[name]._replace(matrix=np.load(recorded / f"{name}.npy"))
        return lsth.open_result(recorded / f"{name}.zarr"), solve_case(case, client=client)

    return solve_by_name


@pytest.mark.parametrize("name", CASES)
def test_solve_reproduces_recorded_result(name, solve_recorded):
    expected, actual = solve_recorded(name)
    assert actual.status == expected.status
    assert actual.corrupted.tolist() == expected.corrupted.tolist()
    if name in REFITTED_CASES:
        assert compute_loss(actual.v, expected.v) < 0.03
        return
    # A prior's id hashes float32 sums, whose last bits depend on the processor.
    assert actual.prior.spec.id == expected.prior.spec.id
    np.testing.assert_allclose(actual.prior.mean, expected.prior.mean, rtol=1e-2, atol=1e-2)
    if actual.atoms.prior_weights is None:  # no block was deflated
        # The bounds are now tighter, so the master SDP weights the same atoms differently.
        tolerance = 1e-2 if len(actual.atoms.rows) else 1e-4
        np.testing.assert_allclose(actual.v, expected.v, atol=tolerance)


def test_deflation_is_closer_to_clean_output_than_recorded_results(solve_recorded):
    losses = []
    for name, case in CASES.items():
        if case.clean is not None:
            expected, actual = solve_recorded(name)
            spec, clean = actual.prior.spec, actual.scaling.standardize(case.clean)
            reference = lsth.run_amp(clean, spec.problem, spec.steps, ensemble=spec.ensemble)
            losses.append([compute_loss(result.v, reference) for result in (expected, actual)])
    recorded_losses, actual_losses = np.transpose(losses)
    assert actual_losses.mean() < recorded_losses.mean()
    assert np.median(actual_losses / recorded_losses) < 0.5

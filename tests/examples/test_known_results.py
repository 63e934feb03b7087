"""The examples that reproduce known results, compared with the closed forms."""

import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(client, tmp_path):
    def run_main(name, **arguments):
        main = runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]
        options = {"alpha": 0.5, "client": client, "progress": False}
        output = main(tmp_path / "figure.png", **options, **arguments)
        assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
        return output

    return run_main


def test_overlap_follows_the_bbp_transition(run_example):
    table, predicted = run_example("bbp_transition", n=2000, strength=[0.5, 1.5, 3], samples=40)
    expected = [0, 1 - 1 / 1.5**2, 1 - 1 / 3**2]
    np.testing.assert_allclose(table.output_overlap_mean, expected, atol=0.03)
    np.testing.assert_allclose(predicted, expected, atol=0.01)


def test_nonnegative_objective_increases_to_the_square_root_of_two(run_example):
    table = run_example("nonnegative_limit", n=2000, steps=[4, 8, 64], samples=32)
    assert (np.diff(table.quadratic_limit) > 0.1).all()
    assert table.quadratic_limit[-1] == pytest.approx(2**0.5, abs=0.025)
    # At a finite n, AMP follows its limit for the first steps only.
    np.testing.assert_allclose(table.quadratic_mean[:2], table.quadratic_limit[:2], atol=0.05)


def test_gaussian_and_rademacher_means_differ_by_two_over_n(run_example):
    """Only a walk on a single edge depends on the fourth cumulant, which is 0 and −2."""
    table = run_example("universality", sizes=[4, 40], samples=4000)
    rows = table.loc["<((())), ((()))>"]
    assert (abs(rows.difference - 2 / rows.index) < 3.5 * rows.standard_error).all()
    assert rows.z_score[4] > 4 and abs(rows.difference[40]) < rows.difference[4] / 3

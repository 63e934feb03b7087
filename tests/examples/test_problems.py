"""The examples of the problems without a planted signal."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.filterwarnings("ignore:.*samples are too few")
@pytest.mark.parametrize(
    ("name", "n", "expected_output"),
    [
        ("spin_glass", 800, "repaired: 40 rows flagged, vᵀXv = 1.5"),
        ("nonnegative_pca", 800, "repaired: 40 rows flagged, vᵀXv = 1.3"),
        ("max_cut", 200, "repaired: 20 nodes flagged"),
        (
            "own_amp",
            200,
            "repaired on signs: a feasible point that rewrites at most a block of 10 rows",
        ),
    ],
)
def test_example_repairs_matrix_and_saves_figure(
    name, n, expected_output, client, tmp_path, capsys
):
    main = runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]
    main(tmp_path / "figure.png", n, samples=300, client=client, progress=False)
    assert expected_output in capsys.readouterr().out
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")

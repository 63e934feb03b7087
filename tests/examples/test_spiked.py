"""The examples of PCA with a planted signal."""

import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", ["spiked_pca", "batch_effect"])
def test_example_flags_corrupted_rows_and_recovers_signal(name, client, tmp_path, capsys):
    main = runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]
    main(tmp_path / "figure.png", 400, client=client, progress=False, alpha=0.02, samples=680)
    stdout = capsys.readouterr().out
    overlaps = [float(match) for match in re.findall(r"cos² (\S+)", stdout)]
    assert "20 of 20 rows flagged" in stdout
    assert overlaps[0] < 0.1 < 0.7 < overlaps[-1]
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")

"""A short run of `benchmarks/soak.py`, which kills a worker and the service while files arrive."""

import runpy
from pathlib import Path

soak = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "soak.py"))


def test_service_solves_each_file_once_despite_kills(tmp_path):
    counts, _ = soak["run_soak"](tmp_path, file_count=10, kill_count=1, results_in_bucket=True)
    assert counts["Files that are `error`"] == counts["Files that are `duplicate`"] == 1
    assert counts["Distinct valid files, each with one result"] == 8
    assert counts["Results that verify"] >= 7  # The prior's alpha is 0.05.

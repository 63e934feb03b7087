"""A service directory that version 0.1.0 wrote, at another path. It must never be regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import lsth_pipeline as lsth
from lsth_flows.catalogue import keep_catalogue
from lsth_flows.inbox import solve_inbox

ARCHIVE = Path(__file__).parents[1] / "release" / "data" / "version-1-service.tar.xz"
RELEASED_STATUSES = {
    "blocked.npy": "repaired",
    "clean.npy": "consistent",
    "copy.npy": "duplicate",
    "large block.npy": "infeasible",
    "nonsymmetric.csv": "error",
}


@pytest.fixture
def lab(tmp_path, monkeypatch):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    monkeypatch.setenv("LSTH_FOLDER", str(tmp_path))
    return tmp_path


@pytest.fixture
def run_json(cli, lab):
    return lambda command, *args: json.loads(cli(command, lab, *args, "--json").stdout)


def read_stored_files(directory):
    paths = [*directory.glob("results/[!.]*.json"), *directory.glob("*/*.zarr/**/*")]
    return {path: path.read_bytes() for path in paths if path.is_file()}


def test_status_lists_released_files_and_priors(lab, run_json):
    status = run_json("status")
    rows = {row["file"]: row for row in status["files"]}
    assert {name: row["status"] for name, row in rows.items()} == RELEASED_STATUSES
    assert rows["copy.npy"]["duplicate_of"] == "blocked.npy"
    assert rows["large block.npy"]["suggested_epsilon"] == 0.1
    assert "not symmetric" in rows["nonsymmetric.csv"]["error"]
    assert [(prior["status"], prior["samples"]) for prior in status["priors"]] == [("ready", 200)]
    for name in "blocked.npy", "clean.npy":
        assert rows[name]["epsilon"] == 0.05
        assert lsth.verify(lab / "inbox" / name, rows[name]["result"], lab / "priors").ok


def test_released_deployments_solve_only_new_file(api, lab):
    catalogue, inbox = yaml.safe_load((lab / "prefect.yaml").read_text())["deployments"]
    released_files = read_stored_files(lab)
    np.save(lab / "inbox" / "new.npy", lsth.GOE().matrix(60, 4))
    (prior_row,) = keep_catalogue(**catalogue["parameters"])
    assert prior_row["id"] == "1e5e8730490a48c2"  # The release printed this id.
    (row,) = (row for row in solve_inbox(**inbox["parameters"]) if row["status"] != "duplicate")
    assert (row["file"], row["status"]) == ("new.npy", "consistent")
    assert lsth.open_result(row["saved"]).prior.id == prior_row["id"]
    assert released_files.items() <= read_stored_files(lab).items()


def test_retry_supersedes_released_result_and_prune_deletes_it(lab, run_json):
    (old_result,) = lab.glob("results/large_block*.zarr")
    assert run_json("prune", "--min-age", 0)["items"] == []
    run_json("retry", "--status", "infeasible")
    statuses = {row["file"]: row["status"] for row in run_json("status")["files"]}
    assert statuses == RELEASED_STATUSES | {"large block.npy": "repaired"}
    (item,) = run_json("prune", "--delete", "--min-age", 0)["items"]
    assert item["path"] == str(old_result) and not old_result.exists()

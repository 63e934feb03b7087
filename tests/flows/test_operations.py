"""`lsth status`, `lsth retry` and `lsth prune`, without a Prefect server."""

import json
import os
import re
import shutil
import time
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
import yaml

import lsth_pipeline as lsth
from lsth_flows.inbox import process_files
from lsth_flows.retry import call_task
from lsth_flows.settings import Settings, serialize_key_settings
from lsth_pipeline.api.inbox import Inbox
from lsth_pipeline.cluster.executor import Executor
from lsth_pipeline.files.location import Location
from store.test_urls import s3  # noqa: F401

N = 200
SAMPLING_OPTIONS = {"samples": 200, "alpha": 0.07, "degree": 2}
# The block has 12 rows, and this allows 4.
SETTINGS = {"epsilon": 0.02, **SAMPLING_OPTIONS}
EXPECTED_STATUSES = {
    "alice/clean.npy": "consistent",
    "bad <b>.csv": "error",
    "blocked.npy": "infeasible",
    "copy.npy": "duplicate",
}


def run_inbox(directory, **changes):
    """Do the work of one run of the inbox flow, and return each new file's status."""
    settings = Settings(**SETTINGS | changes, priors=f"{directory}/priors")
    inbox = Inbox(directory / "inbox", directory / "results", serialize_key_settings(settings))
    with Executor(settings.build_cluster_config()) as executor:
        rows = process_files(inbox, inbox.list_new_files(), settings, executor, 0, call_task)
        return {row["file"]: row["status"] for row in rows}


@pytest.fixture(scope="module")
def solved_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lab")
    (directory / "inbox" / "alice").mkdir(parents=True)
    matrix = lsth.GOE().matrix(N, 1)
    np.save(directory / "inbox" / "alice" / "clean.npy", matrix)
    matrix[:12, :12] = 0.6
    for name in "blocked.npy", "copy.npy":
        np.save(directory / "inbox" / name, matrix)
    (directory / "inbox" / "bad <b>.csv").write_text("1,2\n3,4\n")
    assert run_inbox(directory) == EXPECTED_STATUSES
    return directory


@pytest.fixture
def lab(solved_directory, tmp_path):
    """Return a copy of a service directory whose inbox has been solved."""
    return shutil.copytree(solved_directory, tmp_path / "lab")


@pytest.fixture
def run_json(cli):
    return lambda *args: json.loads(cli(*args, "--json").stdout)


@pytest.fixture
def read_files(run_json):
    return lambda directory: {row["file"]: row for row in run_json("status", directory)["files"]}


def get_statuses(rows):
    return {name: row["status"] for name, row in rows.items()}


def write_prefect_file(directory, entries):
    document = yaml.safe_load((Path(__file__).parents[2] / "deploy" / "prefect.yaml").read_text())
    catalogue, inbox = document["deployments"]
    catalogue["parameters"]["priors"] = entries
    inbox["parameters"]["settings"] = SETTINGS | {"priors": "${LSTH_FOLDER}/priors"}
    (directory / "prefect.yaml").write_text(yaml.safe_dump(document))


def test_status_lists_every_file_without_reading_it(solved_directory, read_files, monkeypatch):
    monkeypatch.setattr("lsth_pipeline.api.operations.history.hash_file", None)
    rows = read_files(solved_directory)
    assert get_statuses(rows) == EXPECTED_STATUSES
    assert "not symmetric" in rows["bad <b>.csv"]["error"]
    assert rows["copy.npy"]["duplicate_of"] == "blocked.npy"
    blocked = rows["blocked.npy"]
    assert (blocked["epsilon"], blocked["suggested_epsilon"]) == (0.02, pytest.approx(12 / N, 0.1))
    assert blocked["diagnosis"] == lsth.open_result(blocked["result"]).diagnosis != ""
    record = json.loads((solved_directory / "results" / blocked["record"]).read_text())
    assert record["expected_loss"] is None


def test_status_follows_new_replaced_removed_and_damaged_files(lab, read_files, run_json):
    np.save(lab / "inbox" / "new.npy", np.eye(3))
    (lab / "inbox" / "bad <b>.csv").write_text("1,2\n2,4\n")
    (lab / "inbox" / "alice" / "clean.npy").unlink()
    (lab / "inbox" / "upload.part").touch()
    shutil.rmtree(next(lab.glob("results/blocked*.zarr")))
    (lab / "results" / f"junk-{'0' * 16}.json").write_text('{"saved": "../inbox"}')
    rows = read_files(lab)
    assert get_statuses(rows) == EXPECTED_STATUSES | {
        "new.npy": "waiting",
        "bad <b>.csv": "waiting",
        "blocked.npy": "damaged",
        "junk": "damaged",
    }
    assert [old["status"] for old in rows["bad <b>.csv"]["history"]] == ["error"]
    assert rows["alice/clean.npy"]["inbox"] is None
    (skipped,) = run_json("status", lab)["skipped"]
    assert skipped["path"].endswith("upload.part")


def test_status_shows_progress_of_catalogue_entries(lab, run_json):
    entry = {"n": N, **SAMPLING_OPTIONS}
    write_prefect_file(lab, [entry | {"standard_error": 1e-4}, entry | {"n": 50}])
    unfinished, waiting = run_json("status", lab)["priors"]
    assert (unfinished["status"], unfinished["samples"]) == ("unfinished", 200)
    assert unfinished["standard_error"] > unfinished["target_standard_error"] == 1e-4
    assert (waiting["status"], waiting["samples"], waiting["target_samples"]) == ("waiting", 0, 200)


def test_status_page_links_to_reports_and_escapes_names(lab, cli, tmp_path):
    page = tmp_path / "my page.html"
    assert "blocked.npy" in cli("status", lab, "--html", page).stdout
    links = set(re.findall(r'href="(.*?)"', page.read_text()))
    assert len(links) == 2 and "<b>" not in page.read_text()
    assert all("lsth result" in (tmp_path / unquote(link)).read_text() for link in links)
    assert cli("status", lab, "--html", lab / "inbox" / "blocked.npy", "--overwrite").exit_code == 2


def test_retry_uses_suggested_epsilon_and_prune_deletes_superseded_result(
    lab, cli, run_json, read_files
):
    old = read_files(lab)["blocked.npy"]
    (row,) = run_json("retry", lab, "--status", "infeasible")["files"]
    assert (row["status"], row["supersedes"]) == ("repaired", [old["record"]])
    new = read_files(lab)["blocked.npy"]
    assert (new["epsilon"], new["result"]) == (old["suggested_epsilon"], row["saved"])
    assert [record["result"] for record in new["history"]] == [old["result"]]

    expected_bytes = sum(
        path.stat().st_size for path in Path(old["result"]).rglob("*") if path.is_file()
    )
    (item,) = run_json("prune", lab)["items"]
    assert (item["path"], item["bytes"]) == (old["result"], expected_bytes)
    assert Path(old["result"]).exists()
    assert "Deleted" in cli("prune", lab, "--delete").stdout and not Path(old["result"]).exists()
    assert set(run_inbox(lab).values()) == {"duplicate"}  # The copy's files have new inodes.
    assert read_files(lab)["blocked.npy"]["result"] == new["result"]
    assert lsth.verify(lab / "inbox" / "blocked.npy", new["result"], lab / "priors").ok


def test_failed_retry_keeps_current_result(lab, cli, read_files, prior):
    before = read_files(lab)
    invocation = cli("retry", lab, lab / "inbox" / "alice" / "clean.npy", "--prior", prior.store)
    assert invocation.exit_code == 2 and "does not fit the prior" in invocation.stdout
    assert read_files(lab) == before


def test_retry_with_unchanged_settings_writes_new_record(lab, cli, read_files):
    assert cli("retry", lab, "bad <b>.csv").exit_code == 2
    row = read_files(lab)["bad <b>.csv"]
    assert row["supersedes"] == [record["record"] for record in row["history"]] != []


def test_retry_does_not_import_code_that_only_a_record_names(lab, cli):
    (path,) = lab.glob("results/blocked*.json")
    path.write_text(path.read_text().replace('"settings": {', '"settings": {"problem": "a:b",'))
    assert "pass --problem" in cli("retry", lab, "blocked.npy").stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("status absent", "not a service directory"),
        ("retry lab", "name the files"),
        ("retry lab absent.npy", "not a file in an inbox"),
        ("retry lab --status failed", "status must be one of"),
        ("retry lab blocked.npy --epsilon 0.7", "epsilon"),
        ("prune lab --min-age nan", "min_age_minutes"),
    ],
)
def test_invalid_arguments_are_rejected(lab, cli, monkeypatch, args, message):
    monkeypatch.chdir(lab.parent)
    invocation = cli(*args.split())
    assert invocation.exit_code == 2 and message in invocation.stderr


def test_new_settings_supersede_results_but_new_content_does_not(lab, run_json, read_files):
    old = read_files(lab)
    np.save(lab / "inbox" / "alice" / "clean.npy", lsth.GOE().matrix(N, 2))
    run_inbox(lab, epsilon=0.08)
    assert read_files(lab)["blocked.npy"]["status"] == "repaired"
    (item,) = run_json("prune", lab)["items"]
    assert item["path"] == old["blocked.npy"]["result"]
    # The only intact result of a file is never deleted.
    Path(read_files(lab)["blocked.npy"]["result"], "v", "c", "0").unlink()
    assert run_json("prune", lab)["items"] == []


def test_prune_deletes_only_old_unused_items(lab, run_json, client):
    options = {"client": client, "progress": False, "samples": 40, "alpha": 0.5, "degree": 1}
    unused = lsth.estimate(n=30, store=lab / "priors" / "unused.zarr", **options).store
    write_prefect_file(lab, [{"n": 31, "alpha": 0.5, "degree": 1}])
    lsth.estimate(n=31, store=run_json("status", lab)["priors"][0]["store"], **options)
    result = next(lab.glob("results/blocked*.zarr"))
    unrecorded = shutil.copytree(result, f"{str(result)[:-9]}0000.zarr")
    temporary_files = [lab / name / ".1.partial" for name in ("results", "inbox")]
    for path in temporary_files:
        path.write_text("content")
    paths_before = set(lab.rglob("*"))
    assert run_json("prune", lab, "--delete")["bytes"] == 0

    for path in paths_before:
        os.utime(path, (time.time() - 7200,) * 2)
    (lab / "inbox" / "new.npy").touch()
    summary = run_json("prune", lab, "--delete")
    assert {item["path"]: item["kept_because"] for item in summary["items"]} == {
        str(temporary_files[0]): None,
        unrecorded: None,
        unused: "a waiting file may need it",
    }
    (lab / "inbox" / "new.npy").unlink()
    run_json("prune", lab, "--delete")
    deleted = str(temporary_files[0]), unrecorded, unused
    assert set(lab.rglob("*")) == {
        path for path in paths_before if not str(path).startswith(deleted)
    }


def test_operations_work_in_bucket(solved_directory, s3, run_json, read_files):  # noqa: F811
    s3.put(str(solved_directory), "bucket/lab", recursive=True)
    url = "s3://bucket/lab"
    rows = read_files(url)
    assert get_statuses(rows) == EXPECTED_STATUSES
    run_json("retry", url, "copy.npy")
    assert get_statuses(read_files(url)) == EXPECTED_STATUSES | {"blocked.npy": "repaired"}
    assert run_json("prune", url, "--delete")["bytes"] > 0
    assert not Location(rows["blocked.npy"]["result"]).exists()

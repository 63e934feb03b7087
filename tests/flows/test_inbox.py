"""The inbox flow, called directly."""

import json
import os
import shutil
import sys
from dataclasses import fields, replace
from functools import partial

import numpy as np
import pytest
from prefect.client.schemas.sorting import FlowRunSort
from prefect.flow_engine import run_flow
from prefect.states import Cancelled, Completed, Failed, Pending

import lsth_pipeline as lsth
from lsth_flows import inbox as inbox_flow
from lsth_flows.catalogue import Entry, keep_catalogue
from lsth_flows.inbox import solve_inbox
from lsth_flows.settings import Settings, serialize_key_settings
from lsth_pipeline.api.inbox import Inbox
from lsth_pipeline.api.operations.layout import InboxDeployment, ServiceLayout
from lsth_pipeline.api.operations.status import get_status
from lsth_pipeline.files.location import Location
from store.test_urls import s3  # noqa: F401


@pytest.fixture
def settings(prior):
    return Settings(0.05, prior=prior.store)


@pytest.fixture
def run_inbox(api, tmp_path, settings):
    """Return a function that runs the flow once and returns each file's status."""
    (tmp_path / "in").mkdir()

    def run_once(settle_seconds=0, **changes):
        directories = str(tmp_path / "in"), str(tmp_path / "out")
        rows = solve_inbox(*directories, replace(settings, **changes), settle_seconds)
        return {row["file"]: row["status"] for row in rows}

    return run_once


@pytest.fixture
def add_file(matrices, tmp_path):
    """Return a function that copies a test matrix into the inbox."""

    def copy_matrix(name, new_name=None):
        return shutil.copy(matrices[0] / name, tmp_path / "in" / (new_name or name))

    return copy_matrix


@pytest.fixture
def call_before_solve(monkeypatch):
    """Return a function that registers a callback to run once, after files are selected."""

    def register_callback(callback):
        solve_files = inbox_flow.solve_files

        def solve_after_callback(*arguments):
            monkeypatch.setattr(inbox_flow, "solve_files", solve_files)
            callback()
            return solve_files(*arguments)

        monkeypatch.setattr(inbox_flow, "solve_files", solve_after_callback)

    return register_callback


def test_inbox_solves_each_content_once(run_inbox, add_file, tmp_path, matrices, read_latest_table):
    add_file("blocked.npy", "a.npy")
    add_file("blocked.npy", "b.npy")
    assert run_inbox() == {"a.npy": "repaired", "b.npy": "duplicate"}
    (saved,) = tmp_path.glob("out/*.zarr")
    assert lsth.open_result(saved).corrupted.tolist() == matrices[1]
    assert str(saved) in [row["saved"] for row in read_latest_table("lsth-inbox")]

    assert run_inbox() == {} and len(read_latest_table("lsth-inbox")) == 2
    (tmp_path / "in" / "a.npy").rename(tmp_path / "in" / "c.npy")
    add_file("clean.npy", "b.npy")
    assert run_inbox() == {"b.npy": "consistent", "c.npy": "duplicate"}
    assert len(list(tmp_path.glob("out/*.zarr"))) == 2


def test_inbox_solves_again_after_new_settings_or_deleted_record(run_inbox, add_file, tmp_path):
    add_file("clean.npy")
    assert run_inbox() == {"clean.npy": "consistent"}
    assert run_inbox(workers=1) == {}
    next(tmp_path.glob("out/clean*.json")).unlink()
    assert run_inbox() == run_inbox(epsilon=0.04) == {"clean.npy": "consistent"}


def test_inbox_applies_reading_options(run_inbox, matrices, tmp_path):
    clean = np.load(matrices[0] / "clean.npy")
    np.savez(tmp_path / "in" / "two.npz", X=clean, other=np.eye(2))
    assert run_inbox() == {"two.npz": "error"}
    assert run_inbox(key="X", columns=[1, 2]) == {"two.npz": "consistent"}


def test_inbox_records_invalid_file_once_and_continues(api, run_inbox, add_file, tmp_path):
    add_file("nonsymmetric.csv", "a.csv")
    add_file("clean.npy")
    (tmp_path / "in" / "b [1]\n.npy").touch()
    assert run_inbox() == {"a.csv": "error", "b [1]\n.npy": "error", "clean.npy": "consistent"}
    assert "not symmetric" in json.loads(next(tmp_path.glob("out/a.csv*")).read_text())["error"]
    assert run_inbox() == {}
    idle_run, failed_run = api.read_flow_runs(sort=FlowRunSort.START_TIME_DESC, limit=2)
    assert idle_run.state_name == "Idle" and failed_run.state.is_failed()
    assert failed_run.state.message.startswith("2 of 3 files failed: a.csv, b [1]")


def test_idle_run_deletes_earlier_runs_without_work(api, tmp_path, settings):
    (tmp_path / "in").mkdir()
    deployment_id = api.create_deployment(api.create_flow(solve_inbox), "idle")
    create_run = partial(api.create_flow_run_from_deployment, deployment_id)
    failed_run, _, _ = (
        create_run(state=state) for state in (Failed(), Cancelled(), Completed(name="Idle"))
    )
    run = create_run(state=Pending())
    parameters = {"inbox": f"{tmp_path}/in", "results": f"{tmp_path}/out", "settings": settings}
    run.parameters = parameters
    assert run_flow(solve_inbox, run, parameters) == []
    remaining = {item.id for item in api.read_flow_runs() if item.deployment_id == deployment_id}
    assert remaining == {failed_run.id, run.id}
    api.delete_deployment(deployment_id)


def test_inbox_solves_subdirectories_and_rewritten_link_targets(
    run_inbox, add_file, matrices, tmp_path
):
    for name in "alice/week 1", "data.zarr", ".hidden":
        (tmp_path / "in" / name).mkdir(parents=True)
        add_file("nonsymmetric.csv", f"{name}/x.csv")
    (tmp_path / "in" / "alice" / "cycle").symlink_to(tmp_path / "in")
    (tmp_path / "in" / "results").symlink_to(tmp_path / "out")
    (tmp_path / "in" / "link.npy").symlink_to(shutil.copy(matrices[0] / "clean.npy", tmp_path))
    assert run_inbox() == {"alice/week 1/x.csv": "error", "link.npy": "consistent"}
    shutil.copy(matrices[0] / "blocked.npy", tmp_path / "clean.npy")
    assert run_inbox() == {"link.npy": "repaired"}


def test_inbox_uses_current_catalogue_entry(run_inbox, add_file, tmp_path):
    catalogue = str(tmp_path / "priors")
    for alpha, name in (0.05, "clean.npy"), (0.04, "blocked.npy"):
        (row,) = keep_catalogue(catalogue, [Entry(n=400, samples=200, alpha=alpha)])
        add_file(name)
        run_inbox(prior=None, priors=catalogue)
        (saved,) = tmp_path.glob(f"out/{name}*.zarr")
        assert lsth.open_result(saved).prior.store == row["store"]
        assert lsth.verify(tmp_path / "in" / name, saved, catalogue).ok
    assert len(list(tmp_path.glob("priors/*.zarr"))) == 2
    shutil.rmtree(row["store"])
    assert not lsth.verify(tmp_path / "in" / name, saved, catalogue).ok


def test_inbox_waits_for_partially_copied_file(run_inbox, add_file, tmp_path):
    file = add_file("clean.npy")
    os.truncate(file, 100_000)
    add_file("clean.npy", "other.npy.part")
    add_file("clean.npy", ".hidden.npy")
    assert run_inbox(settle_seconds=3600) == {"clean.npy": "waiting"}
    assert not (tmp_path / "out").exists()
    os.utime(add_file("clean.npy"), (0, 0))
    assert run_inbox(settle_seconds=3600) == {"clean.npy": "consistent"}


def test_inbox_waits_for_file_modified_during_solve(
    run_inbox, add_file, call_before_solve, tmp_path
):
    os.truncate(add_file("clean.npy"), 100_000)
    call_before_solve(lambda: add_file("clean.npy"))
    assert run_inbox() == {"clean.npy": "waiting"} and not list(tmp_path.glob("out/clean*"))
    assert run_inbox() == {"clean.npy": "consistent"}


def test_concurrent_runs_keep_one_result(run_inbox, add_file, call_before_solve, tmp_path):
    file, inner_statuses = add_file("clean.npy"), {}
    call_before_solve(lambda: inner_statuses.update(run_inbox()))
    assert (run_inbox(), inner_statuses) == (
        {"clean.npy": "duplicate"},
        {"clean.npy": "consistent"},
    )
    (saved,), (record,) = tmp_path.glob("out/*.zarr"), tmp_path.glob("out/clean*.json")
    assert json.loads(record.read_text())["saved"] == saved.name and lsth.verify(file, saved).ok


def test_inbox_retries_file_after_transient_error(run_inbox, add_file, tmp_path, read_latest_table):
    add_file("clean.npy")
    (tmp_path / "priors").write_text("not a directory")
    fit_settings = {"prior": None, "priors": str(tmp_path / "priors"), "samples": 200, "alpha": 0.1}
    with pytest.raises(lsth.InputError, match="1 postponed to the next run"):
        run_inbox(**fit_settings)
    assert read_latest_table("lsth-inbox")[0]["status"] == "postponed"
    deployment = InboxDeployment(Location(tmp_path / "in"), Location(tmp_path / "out"))
    (row,) = get_status(ServiceLayout(Location(tmp_path), [deployment], []))["files"]
    assert row["status"] == "postponed" and "priors" in row["error"]
    (tmp_path / "priors").unlink()
    assert run_inbox(**fit_settings) == {"clean.npy": "consistent"}


def test_inbox_results_and_priors_work_in_bucket(api, s3, matrices, monkeypatch):  # noqa: F811
    bucket = "s3://bucket/lab"
    monkeypatch.setenv("BUCKET", bucket)
    file = Location(bucket) / "in" / "blocked.npy"
    settings = Settings(0.05, samples=40, alpha=0.4, priors="${BUCKET}/priors")
    directories = "${BUCKET}/in", "${BUCKET}/out"
    assert solve_inbox(*directories, settings) == []
    with pytest.raises(lsth.InputError, match="bucket that does not exist"):
        solve_inbox("s3://absent/in", "${BUCKET}/out", settings)
    file.write((matrices[0] / "blocked.npy").read_bytes())
    assert [row["status"] for row in solve_inbox(*directories, settings, 3600)] == ["waiting"]
    (row,) = solve_inbox(*directories, settings, 0)
    (store,) = (Location(bucket) / "priors").list_children()
    assert lsth.verify(file, row["saved"], f"{bucket}/priors/{store}").ok
    assert solve_inbox(*directories, settings, 0) == []


def test_inbox_rejects_results_in_same_directory(api, tmp_path, settings):
    with pytest.raises(lsth.InputError, match="different directories"):
        solve_inbox(str(tmp_path), f"{tmp_path}/", settings)


def test_key_depends_on_custom_code(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    file = tmp_path / "edited_denoiser.py"
    file.write_text("import lsth_pipeline as lsth\nP = 1\namp = lsth.CustomAMP(lambda x: x**P)")
    settings = Settings(0.05, problem=f"{file}:amp")
    before = serialize_key_settings(settings)
    assert serialize_key_settings(settings) == before
    sys.modules["edited_denoiser"].P = 3
    assert serialize_key_settings(settings) != before


@pytest.mark.filterwarnings("ignore:.*samples are too few")
def test_key_depends_on_prior_spec_but_not_sample_count(tmp_path, client):
    def estimate_and_serialize(**spec):
        lsth.estimate(n=30, store=tmp_path / "p", client=client, progress=False, **spec)
        return serialize_key_settings(Settings(0.05, prior=str(tmp_path / "p")))

    before = estimate_and_serialize(samples=40, steps=2)
    assert estimate_and_serialize(samples=80, steps=2) == before
    shutil.rmtree(tmp_path / "p")
    assert estimate_and_serialize(samples=40, steps=3) != before


def compute_key(directory, settings):
    """Return the inbox key of a file whose content hash is all zeros."""
    (directory / "in").mkdir()
    (directory / "in" / "a.npy").touch()
    inbox = Inbox(directory / "in", directory / "out", serialize_key_settings(settings))
    (file,) = inbox.list_new_files()
    return inbox.assign_key(file, "0" * 64)


NON_DEFAULT_OPTIONS = {
    "epsilon": "auto",
    "problem": "sk",
    "solver": "search",
    "basis": "trees",
    "backend": "scs",
    "seed": 3,
    "steps": 5,
    "degree": 2,
    "ensemble": {"name": "goe"},
    "samples": 200,
    "alpha": 0.1,
    "workers": 2,
}


# The expected keys in the next two tests were computed by version 0.1.0.
@pytest.mark.parametrize(
    ("options", "expected_key"),
    [
        ({"epsilon": 0.05}, "a4a7a6bd86b77322"),
        ({"epsilon": 0.05, "problem": "nnpca", "priors": "/priors"}, "7cf7de5db0d0b7d4"),
        (NON_DEFAULT_OPTIONS, "3423c48ece23d3ac"),
    ],
)
def test_key_matches_release(tmp_path, options, expected_key):
    assert compute_key(tmp_path, Settings(**options)) == expected_key


@pytest.mark.filterwarnings("ignore:.*samples are too few")
def test_key_with_stored_prior_matches_release(tmp_path, client):
    store = str(tmp_path / "prior")
    lsth.estimate(n=30, steps=2, samples=40, store=store, client=client, progress=False)
    settings = Settings(0.05, prior=store, standardize=True)
    assert compute_key(tmp_path, settings) == "5db0bdbf88e17d36"


READ_OPTIONS = {
    **{"format": "edges", "header": False, "columns": "1,2", "weight": "none", "key": "Y"},
    **{"duplicates": "sum", "symmetrize": "max", "missing": 0, "nodes": "labels"},
    **{"comments": "none", "decimal": ",", "fill_chunks": True},
}


def test_key_includes_every_option_that_affects_results():
    later_options = {"corruption": "rows", "n_components": 2, **READ_OPTIONS}
    serialized = serialize_key_settings(Settings(**NON_DEFAULT_OPTIONS, **later_options))
    omitted = {option.name for option in fields(Settings)} - serialized.keys()
    # `prior` conflicts with the other options, and is tested above.
    assert omitted == {"prior", "priors", "workers", "scheduler"}

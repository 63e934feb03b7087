"""No command or `save` destroys an input, or any data other than an earlier output."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr

import lsth_pipeline as lsth
from lsth_pipeline.errors import InputError
from lsth_pipeline.files.location import Location
from lsth_pipeline.files.nesting import PathIndex
from lsth_pipeline.store import records
from lsth_pipeline.store.outputs import export_file
from lsth_pipeline.store.results import RESULT

MATRIX = lsth.GOE().matrix(30, 0)


def read_tree():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def result(expected_prior):
    return lsth.solve(MATRIX, expected_prior, epsilon=0.1)


@pytest.fixture(scope="module")
def template_directory(result, client, tmp_path_factory):
    directory = tmp_path_factory.mktemp("outputs")
    result.save(directory / "r.zarr")
    shutil.copytree(directory / "r.zarr", directory / "mixed.zarr")
    lsth.estimate(n=30, samples=200, alpha=0.1, store=directory / "prior.zarr", client=client)
    for name in "Y.npy", "mixed.zarr/Y.npy":
        np.save(directory / name, MATRIX)
    np.save(directory / "t.npy", np.ones((3, 3, 3)))
    (directory / "f.cnf").write_text("p cnf 3 1\n1 2 3 0\n")
    (directory / "queries.csv").write_text("0,0,0\n")
    zarr.create_group(directory / "group.zarr").create_array("Y", data=MATRIX)
    zarr.create_group(directory / "v2.zarr", zarr_format=2)
    return directory


@pytest.fixture(autouse=True)
def working_directory(template_directory, tmp_path, monkeypatch):
    shutil.copytree(template_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    Path("t-link.npy").symlink_to("t.npy")
    Path("r-link.zarr").symlink_to("r.zarr")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("solve mixed.zarr/Y.npy --epsilon .1 --out mixed.zarr", "contains the input"),
        ("solve Y.npy --epsilon .1 --out mixed.zarr", "such as 'Y.npy'"),
        ("solve group.zarr --epsilon .1 --out group.zarr/r", "is inside the input"),
        ("solve Y.npy --epsilon .1 --prior prior.zarr --out prior.zarr/r", "is inside the input"),
        ("solve Y.npy --epsilon .1 --out r-link.zarr/r", "inside the Zarr store r.zarr"),
        ("solve Y.npy --epsilon .1 --out group.zarr/Y/r", "inside the Zarr store Y"),
        ("solve Y.npy --epsilon .1 --out ~x.zarr", "write ./~x.zarr"),
        ("complete t.npy --dense t.npy", "same path as the input"),
        ("complete t.npy --dense t-link.npy", "same path as the input"),
        ("complete t-link.npy --dense r.zarr/../t.npy", "same path as the input"),
        ("complete t.npy --predict queries.csv --dense queries.csv", "same path as the input"),
        ("complete t.npy --out fit.zarr --dense fit.zarr/t.npy", "separate paths"),
        ("refute f.cnf --out .", "contains the input"),
        ("inspect r.zarr --csv r.zarr/zarr.json", "inside the Zarr store r.zarr"),
        ("inspect r.zarr --csv r-link.zarr/v/rows.csv", "inside the Zarr store"),
        ("inspect r.zarr --html group.zarr/page.html", "inside the Zarr store group.zarr"),
        ("inspect r.zarr --csv v2.zarr/rows.csv", "inside the Zarr store v2.zarr"),
        ("sweep s.zarr --plot r.zarr/plot.png", "inside the Zarr store r.zarr"),
    ],
)
def test_command_rejects_an_unsafe_output_and_changes_nothing(cli, command, message):
    expected_tree = read_tree()
    outcome = cli(*command.split(), "--overwrite")
    assert outcome.exit_code == 2
    assert message in outcome.stderr
    assert read_tree() == expected_tree


def test_run_rejects_a_result_store_that_contains_another_input():
    from lsth_flows.outcomes import check_files
    from lsth_flows.settings import Settings

    shutil.copy("Y.npy", "mixed.npy")
    rejected, accepted = check_files(
        ["mixed.npy", "mixed.zarr/Y.npy"], Settings(epsilon=0.05), ".", True
    )
    assert "contains the input mixed.zarr/Y.npy" in str(rejected.error)
    assert accepted.name == "Y.zarr"


def test_estimate_rejects_a_store_inside_its_input_or_another_store():
    with pytest.raises(InputError, match="is inside the input"):
        lsth.estimate(like="group.zarr", store="group.zarr/prior")
    with pytest.raises(InputError, match="inside the Zarr store"):
        lsth.estimate(n=30, store="r.zarr/prior")


def test_save_rejects_a_store_inside_the_solved_matrix():
    result = lsth.solve("group.zarr", "prior.zarr", epsilon=0.1)
    with pytest.raises(InputError, match="is inside the input"):
        result.save("group.zarr/r")


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_overwrite_rejects_a_dataset_whose_consolidated_metadata_lists_a_result(result):
    xarray.Dataset({"a": ("x", [1, 2])}).to_zarr("study.zarr")
    result.save("study.zarr/run1")
    xarray.Dataset({"b": ("x", [3, 4])}).to_zarr("study.zarr", mode="a")
    assert b'"lsth-result"' in Path("study.zarr/zarr.json").read_bytes()
    expected_tree = read_tree()
    with pytest.raises(InputError, match="not an lsth result"):
        result.save("study.zarr", overwrite=True)
    assert read_tree() == expected_tree


@pytest.mark.parametrize("protocol", ["", "memory://"])
@pytest.mark.parametrize("key", ["notes.txt", "v/notes.txt", "added_array/zarr.json"])
def test_overwrite_rejects_a_store_with_a_foreign_file(protocol, key, tmp_path):
    store = Location(f"{protocol}{tmp_path}/new.zarr")
    records.save_record(store, RESULT, {"v": (("x",), np.ones(2))}, {}, overwrite=False)
    (store / key).write(b"user data")
    with pytest.raises(InputError, match=f"such as '{key}'"):
        records.save_record(store, RESULT, {}, {}, overwrite=True)
    with pytest.raises(InputError, match="inside the Zarr store"):
        export_file(store / key, b"", overwrite=True)
    assert (store / key).read() == b"user data"


def test_save_rejects_an_unfinished_store_with_a_foreign_file(result):
    Path("mixed.zarr/zarr.json").write_bytes(
        records.encode_metadata(RESULT.attributes | {"unfinished": True})
    )
    with pytest.raises(InputError, match=r"such as 'Y\.npy'"):
        result.save("mixed.zarr")


def test_outputs_follow_symbolic_links(cli):
    Path("rows-link.csv").symlink_to("rows.csv")
    arguments = "Y.npy --prior prior.zarr --epsilon .2 --out r-link.zarr --overwrite"
    assert cli("solve", *arguments.split()).exit_code == 0
    assert cli("inspect", "r.zarr", "--csv", "rows-link.csv").exit_code == 0
    assert lsth.open_result("r.zarr").epsilon == 0.2
    assert len(Path("rows.csv").read_text().splitlines()) == 1 + len(MATRIX)
    assert Path("r-link.zarr").is_symlink()
    assert Path("rows-link.csv").is_symlink()


def test_directory_of_stores_may_hold_its_own_report(cli):
    assert cli("inspect", ".", "--csv", "stores.csv").exit_code == 0
    assert "prior.zarr" in Path("stores.csv").read_text()


@pytest.mark.parametrize(
    ("source", "output", "expected_relation"),
    [
        ("s3://bucket/a/Y.npy", "s3a://key:secret@bucket/a/", "contains"),
        ("memory://a/Y.zarr", "memory:///a/b/../Y.zarr/r", "is inside"),
        ("simplecache::s3://bucket/t.npy", "s3://bucket/t.npy", "is the same path as"),
        ("zip://t.npy::t-link.npy", "local://t.npy", "is the same path as"),
        ("file://t.npy", "t.npy", "is the same path as"),
        ("s3://bucket/a", "s3://bucket/ab", None),
        ("s3://bucket/a", "gs://bucket/a", None),
    ],
)
def test_path_index_compares_urls_in_any_spelling(source, output, expected_relation):
    overlap = PathIndex([source]).find_overlap(Location(output))
    assert (overlap and overlap[0]) == expected_relation

"""Standalone records, and results, which are stored as one record."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray

import lsth_pipeline as lsth
from lsth_pipeline.errors import StoreError
from lsth_pipeline.files.location import Location
from lsth_pipeline.store import records

NOTE_FORMAT = records.Format("note", 1)


def save_note(store, name="a", overwrite=False):
    records.save_record(store, NOTE_FORMAT, {name: (("x",), np.zeros(3))}, {}, overwrite)


def read_array_names(store):
    return list(records.read_record(Location(store), NOTE_FORMAT).arrays)


def list_files(store):
    location = Location(store)
    return [path.removeprefix(f"{location.path}/") for path in location.fs.find(location.path)]


@pytest.fixture(params=["disk", "object_store"])
def store(request, tmp_path):
    return f"{'memory://' if request.param == 'object_store' else ''}{tmp_path}/note.zarr"


@pytest.fixture(scope="module")
def result(expected_prior):
    noise = np.random.default_rng(0).normal(size=(30, 30))
    return lsth.solve((noise + noise.T) / np.sqrt(60), expected_prior, epsilon=0.1)


def test_record_round_trip_preserves_arrays_and_attributes(store):
    variables = {
        "zeros": (("x",), np.zeros(2)),
        "scalar": ((), np.array(1.5)),
        "empty": (("none", "x"), np.empty((0, 2), bool)),
        "text": (("x",), np.array(["", "ε"])),
    }
    records.save_record(
        store, NOTE_FORMAT, variables, {"counts": {2: 1, 10: np.inf}}, overwrite=False
    )
    arrays, attributes = records.read_record(Location(store), NOTE_FORMAT)
    assert attributes["counts"] == {"2": 1, "10": np.inf}
    for name, (_, values) in variables.items():
        assert (arrays[name].shape, arrays[name].tolist()) == (values.shape, values.tolist())


def test_save_replaces_a_record_only_with_overwrite(store):
    save_note(store)
    with pytest.raises(StoreError, match="exists"):
        save_note(store, "b")
    assert read_array_names(store) == ["a"]
    save_note(store, "b", overwrite=True)
    assert read_array_names(store) == ["b"]
    assert list_files(store) == ["b/c/0", "b/zarr.json", "zarr.json"]


def test_save_never_overwrites_other_data(store):
    (Location(store) / "main.tex").write(b"user data")
    with pytest.raises(StoreError, match="never overwritten"):
        save_note(store, overwrite=True)
    assert Location(store).list_children() == ["main.tex"]


def test_interrupted_save_is_unreadable_and_can_be_repeated(store, monkeypatch):
    def write_one_file(location, files):
        (location / "lost/zarr.json").write(b"{}")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(records, "write_files", write_one_file)
        with pytest.raises(KeyboardInterrupt):
            save_note(store)
    with pytest.raises(StoreError, match=r"unfinished|does not exist"):
        read_array_names(store)
    save_note(store)
    assert list_files(store) == ["a/c/0", "a/zarr.json", "zarr.json"]


def test_interrupted_overwrite_restores_the_old_record(tmp_path, monkeypatch):
    save_note(tmp_path / "note")
    rename = Location.rename

    def interrupt_final_rename(source, target):
        if "b" in source.list_children():
            raise KeyboardInterrupt
        rename(source, target)

    monkeypatch.setattr(Location, "rename", interrupt_final_rename)
    with pytest.raises(KeyboardInterrupt):
        save_note(tmp_path / "note", "b", overwrite=True)
    assert read_array_names(tmp_path / "note") == ["a"]
    assert Location(tmp_path).list_children() == ["note"]


def test_first_of_two_concurrent_saves_succeeds(tmp_path, monkeypatch):
    def write_then_save_competitor(location, files):
        monkeypatch.undo()
        records.write_files(location, files)
        save_note(tmp_path / "note", "first")

    monkeypatch.setattr(records, "write_files", write_then_save_competitor)
    with pytest.raises(StoreError, match="exists"):
        save_note(tmp_path / "note", "second")
    assert read_array_names(tmp_path / "note") == ["first"]


def test_read_rejects_a_chunk_that_the_checksums_omit(tmp_path):
    files = records.encode_arrays({"a": (("x",), np.ones(3))})
    del files["a/c/0"]
    metadata = records.encode_metadata(
        NOTE_FORMAT.attributes | {"checksums": records.compute_checksums(files)}
    )
    records.write_files(Location(tmp_path), files | {"zarr.json": metadata})
    with pytest.raises(StoreError, match="malformed"):
        read_array_names(tmp_path)


def test_saved_result_round_trips_and_opens_in_xarray(result, tmp_path):
    result.save(tmp_path)
    assert json.dumps(lsth.open_result(tmp_path).to_dict()) == json.dumps(result.to_dict())
    opened = xarray.open_zarr(tmp_path, consolidated=False, chunks=None)
    np.testing.assert_array_equal(opened.v, result.v)


def test_open_result_reports_damage_to_any_file(result, tmp_path):
    result.save(tmp_path)
    for path in list(filter(Path.is_file, tmp_path.rglob("*"))):
        content = path.read_bytes()
        for damaged in None, content[:-1], content[:-1] + bytes([content[-1] ^ 1]):
            if damaged is None:
                path.unlink()
            else:
                path.write_bytes(damaged)
            with pytest.raises(StoreError, match="is damaged"):
                lsth.open_result(tmp_path)
        path.write_bytes(content)


def test_stores_of_the_wrong_kind_are_rejected(result, estimate_prior, tmp_path):
    prior = estimate_prior(tmp_path / "prior", 100)
    result.save(tmp_path / "result")
    with pytest.raises(StoreError, match="not an lsth result: it is a prior"):
        lsth.open_result(prior.store)
    with pytest.raises(StoreError, match="never overwritten"):
        result.save(prior.store, overwrite=True)
    with pytest.raises(StoreError, match="not an lsth prior: it is a result"):
        estimate_prior(tmp_path / "result")
    shutil.rmtree(tmp_path / "result")
    with pytest.raises(StoreError, match="does not exist"):
        lsth.open_result(tmp_path / "result")

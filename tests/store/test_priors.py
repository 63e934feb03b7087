"""The prior store: reading, resuming and extending it, including after interruption or damage."""

import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray

import lsth_pipeline as lsth
from cluster.harness import SAMPLES, SMALL_SPEC
from lsth_pipeline import limits
from lsth_pipeline.api.estimation import get_cached_prior
from lsth_pipeline.api.prior_config import PriorConfig
from lsth_pipeline.cluster.connection import ClusterConfig
from lsth_pipeline.errors import InputError, LimitError, MismatchError, StoreError
from lsth_pipeline.files.location import Location
from lsth_pipeline.prior.sampling import Totals
from lsth_pipeline.store.priors import PriorStore

PARTIAL_SAMPLES = 300  # not a batch boundary, so the last batch is truncated


@pytest.fixture
def store(tmp_path):
    return tmp_path / "prior.zarr"


@pytest.fixture(scope="module")
def partial_prior(estimate_prior, tmp_path_factory):
    return estimate_prior(tmp_path_factory.mktemp("prior") / "prior.zarr", PARTIAL_SAMPLES)


@pytest.fixture
def store_copy(partial_prior, store):
    return shutil.copytree(partial_prior.store, store)


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def open_with_xarray(store):
    return xarray.open_zarr(store, consolidated=False, chunks=None)


def call_after_each_write(monkeypatch, callback):
    write = Location.write

    def write_and_notify(location, content, **options):
        is_written = write(location, content, **options)
        callback(Path(location.path), content)
        return is_written

    monkeypatch.setattr(Location, "write", write_and_notify)


def test_stored_moments_match_those_of_the_samples(partial_prior):
    spec = partial_prior.spec
    sampler = PriorConfig(steps=spec.steps, degree=spec.degree, alpha=spec.alpha).build_sampler(
        spec.n
    )
    statistics = spec.layout.expand_rows(sampler.sample_rows(range(PARTIAL_SAMPLES))).astype(float)
    opened = lsth.open_prior(partial_prior.store)
    np.testing.assert_allclose(opened.mean, statistics.mean(axis=0), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(opened.std, statistics.std(axis=0, ddof=1), rtol=1e-4, atol=1e-5)
    totals = Totals.merge_all(PriorStore(partial_prior.store).read_batches(opened))
    assert totals.centring.count + totals.calibrating.count == PARTIAL_SAMPLES


@pytest.mark.filterwarnings("error")
def test_xarray_opens_the_store_without_warnings(partial_prior):
    dataset = open_with_xarray(partial_prior.store)
    xarray.testing.assert_equal(dataset, partial_prior.to_xarray())
    assert dataset.tree_gram_mean.sel(tree="()", other_tree="()") == pytest.approx(1)


def test_repeated_estimate_writes_nothing_and_needs_no_cluster(
    estimate_prior, store_copy, partial_prior
):
    files_before = read_all_files(store_copy)
    for samples in PARTIAL_SAMPLES, PARTIAL_SAMPLES - 100:
        assert estimate_prior(store_copy, samples, client="no-such-cluster").id == partial_prior.id
    assert read_all_files(store_copy) == files_before


@pytest.mark.parametrize("truncates_batch", [False, True])
def test_extension_equals_one_direct_run(
    estimate_prior, store, expected_prior, package_log, truncates_batch
):
    sampler = PriorConfig(steps=SMALL_SPEC["steps"], degree=SMALL_SPEC["degree"]).build_sampler(
        SMALL_SPEC["n"]
    )
    boundary = next(sampler.iter_batches(SAMPLES)).stop
    estimate_prior(store, boundary + 7 * truncates_batch)
    assert estimate_prior(store).id == expected_prior.id
    assert f"{boundary} samples are stored, and {SAMPLES - boundary} to draw" in package_log.text
    assert PriorStore(store).count_stored_samples() == SAMPLES
    xarray.testing.assert_equal(open_with_xarray(store), expected_prior.to_xarray())


def test_result_verifies_after_its_prior_is_extended(estimate_prior, store_copy, partial_prior):
    noise = np.random.default_rng(0).normal(size=(30, 30))
    Y = (noise + noise.T) / np.sqrt(60)
    result = lsth.solve(Y, partial_prior, epsilon=0.1)
    extended = estimate_prior(store_copy)
    assert lsth.verify(Y, result, store_copy).ok
    # An opened prior must not need its store, because it keeps the URL without credentials.
    shutil.rmtree(store_copy)
    assert lsth.verify(Y, result, extended).ok
    assert not lsth.verify(Y, result, estimate_prior(samples=PARTIAL_SAMPLES, seed=1)).ok


@pytest.mark.parametrize(
    "change",
    [{"n": 31}, {"steps": 3}, {"degree": 3}, {"alpha": 0.4}, {"seed": 1}, {"ensemble": "uniform"}],
)
def test_estimate_rejects_a_different_spec_and_names_the_field(estimate_prior, store_copy, change):
    files_before, ((field, value),) = read_all_files(store_copy), change.items()
    with pytest.raises(MismatchError, match=f"spec: {field} is .* there and .*{value}.* here"):
        estimate_prior(store_copy, **change)
    assert read_all_files(store_copy) == files_before


def test_estimate_warns_on_every_run_with_too_few_samples_for_alpha(estimate_prior, store):
    for _ in range(2):
        with pytest.warns(UserWarning, match="too few for alpha = 0.01"):
            assert estimate_prior(store, 100, alpha=0.01).alpha_achieved > 0.01


def test_estimate_rejects_too_many_batches(estimate_prior, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BATCHES", 10)
    with pytest.raises(LimitError, match="limit of 10 batches"):
        estimate_prior(samples=limits.MAX_SAMPLES)


@pytest.mark.parametrize("is_extension", [False, True])
def test_store_is_readable_and_resumable_after_a_kill_at_any_write(
    estimate_prior, partial_prior, expected_prior, tmp_path, monkeypatch, is_extension
):
    recorded, replayed, writes = tmp_path / "recorded", tmp_path / "replayed", []
    if is_extension:
        for directory in recorded, replayed:
            shutil.copytree(partial_prior.store, directory)
    with monkeypatch.context() as patch:
        call_after_each_write(
            patch, lambda path, data: writes.append((path.relative_to(recorded), data))
        )
        estimate_prior(recorded)

    is_committed = False
    for index, (path, content) in enumerate(writes):
        (replayed / path).parent.mkdir(parents=True, exist_ok=True)
        (replayed / path).with_name(".killed.partial").write_bytes(content[:9])
        (replayed / path).write_bytes(content)
        is_commit = path.match("snapshots/*/zarr.json")
        is_committed |= is_commit
        if is_committed or is_extension:
            assert (
                lsth.open_prior(replayed).id
                == (expected_prior if is_committed else partial_prior).id
            )
        else:
            with pytest.raises(StoreError, match="unfinished"):
                lsth.open_prior(replayed)
        if is_commit or index % 23 == 0 or index == len(writes) - 2:
            resumed = shutil.copytree(replayed, tmp_path / str(index))
            assert estimate_prior(resumed).id == expected_prior.id
            assert PriorStore(resumed).read_if_complete().id == expected_prior.id
    assert is_committed


def test_shorter_concurrent_run_does_not_revert_the_store(
    estimate_prior, store, expected_prior, monkeypatch
):
    longer_runs, observed_ids = [], []

    def run_longer_estimate(path, _):
        if path.parent == store / "threshold" and not longer_runs:
            longer_runs.append(None)
            longer_runs[0] = estimate_prior(store)
        elif longer_runs and longer_runs[0] and path == store / "zarr.json":
            observed_ids.append(lsth.open_prior(store).id)

    call_after_each_write(monkeypatch, run_longer_estimate)
    assert estimate_prior(store, PARTIAL_SAMPLES).id == expected_prior.id
    assert observed_ids == [expected_prior.id] * 2
    xarray.testing.assert_equal(open_with_xarray(store), expected_prior.to_xarray())


def test_estimate_resumes_after_a_full_disk(
    estimate_prior, store, expected_prior, monkeypatch, package_log
):
    write = Path.write_bytes

    def write_until_full(path, content):
        if len(list(store.glob("batches/*/zarr.json"))) < 2:
            return write(path, content)
        write(path, content[:9])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_until_full)
        with pytest.raises(InputError, match=r"cannot write .*: No space left"):
            estimate_prior(store)
    assert not list(store.rglob("*.partial"))
    stored_count = PriorStore(store).count_stored_samples()
    assert estimate_prior(store).id == expected_prior.id
    assert stored_count and f"{stored_count} samples are stored" in package_log.text


DAMAGE_FUNCTIONS = {
    "deleted": lambda path: path.unlink(),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "altered": lambda path: path.write_bytes(path.read_bytes()[:-4] + b"\1\2\3\4"),
}


@pytest.mark.parametrize("damage", DAMAGE_FUNCTIONS)
def test_open_prior_reports_damage_to_any_file(store_copy, damage):
    files = read_all_files(store_copy)
    for directory in "batches", "snapshots":
        # These group files contain no data, and are never read.
        del files[store_copy / directory / "zarr.json"]
    for path, content in files.items():
        DAMAGE_FUNCTIONS[damage](path)
        with pytest.raises(StoreError, match="is damaged"):
            lsth.open_prior(store_copy)
        path.write_bytes(content)
    assert lsth.open_prior(store_copy).samples == PARTIAL_SAMPLES


@pytest.mark.parametrize(
    "pattern",
    ["batches/*/rows/c/0/0", "batches/*/zarr.json", "snapshots/*/zarr.json", "threshold/c/0"],
)
def test_estimate_rebuilds_damaged_files_and_warns(
    estimate_prior, store_copy, partial_prior, package_log, pattern
):
    DAMAGE_FUNCTIONS["altered"](next(store_copy.glob(pattern)))
    assert estimate_prior(store_copy, PARTIAL_SAMPLES - 100).id == partial_prior.id
    assert "Rebuilding the prior" in package_log.text
    assert lsth.open_prior(store_copy).id == partial_prior.id


def test_estimate_ignores_batches_of_another_prior(estimate_prior, store, tmp_path, partial_prior):
    estimate_prior(tmp_path / "other", PARTIAL_SAMPLES, seed=1)
    PriorStore.open_or_create(store, partial_prior.spec)
    shutil.copytree(tmp_path / "other/batches", store / "batches")
    assert estimate_prior(store, PARTIAL_SAMPLES).id == partial_prior.id


def test_publish_fails_if_the_root_is_replaced_during_sampling(
    estimate_prior, store, partial_prior, monkeypatch
):
    def replace_root(path, _):
        if path.match("batches/*/zarr.json"):
            shutil.copy(Path(partial_prior.store) / "zarr.json", store)

    call_after_each_write(monkeypatch, replace_root)
    with pytest.raises(MismatchError, match="seed is 0 there"):
        estimate_prior(store, PARTIAL_SAMPLES, seed=1)
    assert not (store / "snapshots").exists()


def test_store_ignores_file_manager_metadata(estimate_prior, store_copy, expected_prior):
    for directory in "", "batches", "snapshots":
        (store_copy / directory / ".DS_Store").touch()
    assert estimate_prior(store_copy).id == expected_prior.id
    assert PriorStore(store_copy).count_stored_samples() == SAMPLES


def test_other_paths_are_neither_opened_nor_modified(estimate_prior, tmp_path, cli):
    with pytest.raises(StoreError, match="does not exist"):
        lsth.open_prior(tmp_path / "absent")
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/main.tex").write_text("user data")
    (tmp_path / "file").write_text("user data")
    xarray.Dataset({"x": ("x", [1])}).to_zarr(tmp_path / "foreign", consolidated=False)
    files_before = read_all_files(tmp_path)
    for name in "thesis", "file", "foreign":
        for function in lsth.open_prior, estimate_prior:
            with pytest.raises(StoreError, match="not an lsth"):
                function(tmp_path / name)
    assert cli("estimate", tmp_path / "thesis", "--n", 30).exit_code == 2
    assert read_all_files(tmp_path) == files_before


@pytest.mark.parametrize(
    ("edit", "expected_message"),
    [({"format_version": 2}, "format version 2"), ({"samples": 9}, "altered")],
)
def test_open_prior_rejects_edited_root_metadata(store_copy, edit, expected_message):
    root = json.loads((store_copy / "zarr.json").read_text())
    root["attributes"] |= edit
    (store_copy / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(StoreError, match=expected_message):
        lsth.open_prior(store_copy)


@pytest.fixture
def load_cached_prior(client, partial_prior, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    spec = partial_prior.spec
    sampler = PriorConfig(steps=spec.steps, degree=spec.degree, alpha=spec.alpha).build_sampler(
        spec.n
    )
    return lambda: get_cached_prior(
        sampler, PARTIAL_SAMPLES, ClusterConfig(client=client), progress=False
    )


def test_cached_prior_is_rebuilt_without_resampling(load_cached_prior, partial_prior, package_log):
    store = Path(load_cached_prior().store)
    (store / "zarr.json").write_text("")
    assert load_cached_prior().id == partial_prior.id
    assert f"{PARTIAL_SAMPLES} samples are stored, and 0 to draw" in package_log.text


def test_cached_prior_survives_cache_deletion_during_sampling(
    load_cached_prior, partial_prior, tmp_path, monkeypatch
):
    deletions = []

    def delete_cache_once(path, _):
        if path.match("batches/*/zarr.json") and not deletions:
            deletions.append(shutil.rmtree(tmp_path / "lsth-pipeline"))

    call_after_each_write(monkeypatch, delete_cache_once)
    assert load_cached_prior().id == partial_prior.id
    assert deletions

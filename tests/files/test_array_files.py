"""Tests of the binary matrix formats, and of the public benchmark files if available."""

import gzip
import io
import pickle
import zipfile

import fsspec
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import xarray as xr
import zarr

from lsth_pipeline.errors import InputError, LimitError
from lsth_pipeline.files.matrices import load_matrix, read_matrix

Y = np.add.outer(np.arange(5), np.arange(5)) / 7
LABELS, ONE_BASED_LABELS = tuple("abcde"), tuple("12345")
SPARSE = scipy.sparse.csc_array(Y)


def serialize(save, *args, **kwargs):
    stream = io.BytesIO()
    save(stream, *args, **kwargs)
    return stream.getvalue()


def write_zip(stream, members):
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def build_workbook(*sheets):
    """Return a minimal OpenDocument spreadsheet with one sheet per list of rows."""

    def format_cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string" office:string-value="{value}"/>'
        return f'<table:table-cell office:value-type="float" office:value="{value!r}"/>'

    tables = "".join(
        f'<table:table table:name="s{number}">'
        + "".join(
            f"<table:table-row>{''.join(map(format_cell, row))}</table:table-row>" for row in rows
        )
        + "</table:table>"
        for number, rows in enumerate(sheets)
    )
    members = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest/>",
        "content.xml": f"<office:spreadsheet>{tables}</office:spreadsheet>",
    }
    return serialize(write_zip, members)


OVERSIZED_HEADER = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
OVERSIZED_NPY = serialize(np.lib.format.write_array_header_1_0, OVERSIZED_HEADER)
VALID_FILES = {
    "Y.npy": (serialize(np.save, Y), None),
    "misnamed.npz": (serialize(np.save, np.asfortranarray(Y).astype(">f8")), None),
    "triangle.npy": (serialize(np.save, np.triu(Y)), None),
    "Y.npy.gz": (gzip.compress(serialize(np.save, Y)), None),
    "Y.npz": (serialize(np.savez_compressed, Y=Y, spike=Y[0], seed=3), None),
    "named.npz": (serialize(np.savez, Y=Y, names=LABELS), LABELS),
    "sparse.npz": (serialize(scipy.sparse.save_npz, SPARSE), None),
    "Y.mat": (serialize(scipy.io.savemat, {"Y": Y, "n": 5, "note": "hi"}), ONE_BASED_LABELS),
    "named.mat": (serialize(scipy.io.savemat, {"Y": Y, "names": np.array(LABELS, object)}), LABELS),
    "letters.mat": (serialize(scipy.io.savemat, {"Y": Y, "names": LABELS}), LABELS),
    "sparse.mat": (
        serialize(scipy.io.savemat, {"Y": SPARSE}, do_compression=True),
        ONE_BASED_LABELS,
    ),
    "collection.mat": (
        serialize(scipy.io.savemat, {"Problem": {"A": SPARSE, "id": 1}}),
        ONE_BASED_LABELS,
    ),
    "Y.ods": (build_workbook([["A title"], LABELS, *Y.tolist()]), LABELS),
    "numbered.ods": (build_workbook([[1, 2, 3, 4, 5], *Y.tolist()]), ONE_BASED_LABELS),
}
INVALID_FILES = {
    "truncated.npy": (VALID_FILES["Y.npy"][0][:-8], "is truncated"),
    "truncated.npz": (VALID_FILES["Y.npz"][0][:-30], "is truncated"),
    "truncated.mat": (serialize(scipy.io.savemat, {"Y": Y})[:-30], "is truncated"),
    "objects.npy": (serialize(np.save, Y.astype(object)), "Python objects"),
    "objects.npz": (serialize(np.savez, Y.astype(object)), "Python objects"),
    "complex.mat": (serialize(scipy.io.savemat, {"Y": Y * 1j}), "complex"),
    "Y.pkl": (pickle.dumps(Y), "a pickle"),
    "two.npz": (serialize(np.savez, X=Y, Y=Y), r"several square arrays \(X, Y\)"),
    "two.mat": (serialize(scipy.io.savemat, {"X": Y, "Y": Y}), r"several square arrays \(X, Y\)"),
    "none.npz": (serialize(np.savez, a=Y[0], b=Y[:2]), r"no square array.*a \(5,\), b \(2, 5\)"),
    "v73.mat": (b"MATLAB 7.3 MAT-file", "-v7"),
    "two.zip": (serialize(write_zip, {"a.csv": "1,2\n2,1", "b.csv": "1,3\n3,1"}), "extract it"),
    "two.ods": (build_workbook(Y.tolist(), Y.tolist()), r"several sheets \(s0, s1\)"),
    "indices.npz": (
        serialize(np.savez, format="csr", shape=[2, 2], data=[1], indices=[9], indptr=[0, 1, 1]),
        "must be < 2",
    ),
}
OVERSIZED_FILES = {
    "Y.npy": OVERSIZED_NPY,
    "Y.npz": serialize(write_zip, {"Y.npy": OVERSIZED_NPY}),
    "sparse.npz": serialize(
        scipy.sparse.save_npz, scipy.sparse.coo_array(OVERSIZED_HEADER["shape"])
    ),
}


@pytest.mark.parametrize("protocol", ["", "memory://"])
@pytest.mark.parametrize("name", VALID_FILES)
def test_load_matrix_reads_every_binary_format(tmp_path, name, protocol):
    content, labels = VALID_FILES[name]
    url = f"{protocol}{tmp_path / name}"
    with fsspec.open(url, "wb") as file:
        file.write(content)
    observed = load_matrix(url)
    assert np.array_equal(observed.values, Y)
    assert observed.values.dtype == np.float64 and observed.values.flags.c_contiguous
    assert (observed.labels, observed.source) == (labels, url)


@pytest.mark.parametrize("name", INVALID_FILES)
def test_read_matrix_rejects_invalid_file_with_cause(tmp_path, name):
    content, cause = INVALID_FILES[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_matrix(tmp_path / name)


@pytest.mark.parametrize("name", OVERSIZED_FILES)
def test_read_matrix_rejects_oversized_header_before_allocating(tmp_path, name):
    (tmp_path / name).write_bytes(OVERSIZED_FILES[name])
    with pytest.raises(LimitError, match="1,000,000 rows"):
        read_matrix(tmp_path / name)


@pytest.mark.filterwarnings("ignore:.*Zarr")
def test_load_matrix_reads_zarr_values_and_labels(tmp_path):
    zarr.save_array(tmp_path / "plain", Y)
    assert np.array_equal(read_matrix(tmp_path / "plain"), Y)
    assert np.array_equal(load_matrix(zarr.open(tmp_path / "plain")).values, Y)
    labelled = xr.DataArray(Y, {"row": list(LABELS)}, ("row", "column"), name="Y")
    labelled.to_zarr(tmp_path / "Y.zarr")
    assert load_matrix(tmp_path / "Y.zarr").labels == load_matrix(labelled).labels == LABELS
    labelled.to_zarr(tmp_path / "v2.zarr", zarr_format=2)
    assert load_matrix(tmp_path / "v2.zarr").labels == LABELS
    zarr.create_array(tmp_path / "huge.zarr", shape=OVERSIZED_HEADER["shape"], dtype="f8")
    with pytest.raises(LimitError):
        read_matrix(tmp_path / "huge.zarr")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("", "is a directory"), ("Y.csv", "no such file"), ("Y.zarr", "no such file")],
)
def test_read_matrix_rejects_directory_and_missing_file(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        read_matrix(tmp_path / name)


def test_public_graphs_match_numpy_loadtxt(public_data):
    for path in [*public_data.glob("gset/*"), *public_data.glob("biqmac/*")]:
        rows, columns, weights = np.loadtxt(path, skiprows=1, dtype=int).T
        n = int(path.read_text().split()[0])
        triangle = scipy.sparse.coo_array((weights, (rows - 1, columns - 1)), shape=(n, n))
        assert np.array_equal(read_matrix(path), (triangle + triangle.T).toarray()), path


def test_public_matrices_match_scipy_and_numpy(public_data):
    for path in set(public_data.glob("mtx/*")) - {public_data / "mtx/west0067.mtx"}:
        expected = scipy.sparse.coo_array(scipy.io.mmread(path, spmatrix=False)).toarray()
        assert np.array_equal(read_matrix(path), expected), path
    for path in public_data.glob("sk/*_[01].npz"):
        stored = np.load(path)
        assert np.array_equal(read_matrix(path), stored["arr_0"] if "500" in path.name else stored)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("mtx/west0067.mtx", r"not symmetric.*\(36, 56\)"),
        ("sk/SK1_N=100_ground_energies.npz", r"its shape is \(10,\)"),
        ("tensor/covid19_serology.npy", r"its shape is \(438, 6, 11\)"),
        ("tensor/small.tns", "not square"),
        ("dimacs/chain_n100_k10.xcnf", "DIMACS"),
    ],
)
def test_read_matrix_rejects_public_files_without_symmetric_matrix(public_data, name, cause):
    with pytest.raises(InputError, match=cause):
        read_matrix(public_data / name)

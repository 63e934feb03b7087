"""Tests of the tensor and DIMACS readers."""

import gzip

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
import xarray as xr

from lsth_pipeline.errors import InputError, LimitError
from lsth_pipeline.files.dimacs import parse_formula, read_formula
from lsth_pipeline.files.read_options import build_read_options
from lsth_pipeline.files.tensors import convert_array, read_tensor
from lsth_pipeline.options import ReadOptions

ROWS = "ann,run,007,4.5\nbo,swim,7,-2\nNA,run,7,1\n"
RATINGS = {("ann", "run", "007"): 4.5, ("bo", "swim", "7"): -2, ("NA", "run", "7"): 1}
HEADER = "user,activity,time,rating\n"


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(name, text, shape=None, **options):
        content = text.encode()
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return read_tensor(tmp_path / name, shape, build_read_options(options))

    return write_and_read


def index_values_by_label(observed):
    indices = observed.entries.indices
    keys = [tuple(observed.layout.get_label(*pair) for pair in enumerate(row)) for row in indices]
    return dict(zip(keys, observed.entries.values, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        HEADER + ROWS,
        "\ufeff" + (HEADER + ROWS).replace("\n", "\r\n\r\n"),
        "Ratings of spring\n\n" + (HEADER + ROWS).replace(",", ";").replace(".", ","),
        (HEADER + ROWS).replace(",", "\t"),
        "0,1,2,3\n" + ROWS,
        "," + HEADER + "".join(f"{i},{row}\n" for i, row in enumerate(ROWS.split())),
        "rating,user,activity,time\n4.5,ann,run,007\n-2,bo,swim,7\n1,NA,run,7\n",
        HEADER + ROWS + "bo,run,7,\nann,swim,7,NA\n",
    ],
)
def test_table_variants_load_as_same_entries(read_text, text):
    assert index_values_by_label(read_text("ratings.csv", text)) == RATINGS


def test_columns_argument_selects_by_name(read_text):
    text = "id,stars,a,b,c,note\n1,4.5,ann,run,007,fine\n2,-2,bo,swim,7\n3,1,NA,run,7,wet\n"
    assert (
        index_values_by_label(read_text("r.csv", text, columns=["a", "b", "c", "stars"])) == RATINGS
    )


def test_labels_sort_naturally(read_text):
    assert read_text("r.csv", "u10,a,x,1\nu2,a,y,2\n").layout.labels[0] == ("u2", "u10")
    assert read_text("r.csv", f"{10:.18e},a,x,1\n{2:.18e},a,y,2\n").layout.labels[0] == ("2", "10")


@pytest.mark.parametrize("name", ["t.tns", "t.tns.gz"])
@pytest.mark.parametrize(
    ("header", "shape"), [("# note\n", (2, 3, 1)), ("3 2\n4 4 4\n", (4, 4, 4))]
)
def test_frostt_indices_are_one_based(read_text, name, header, shape):
    entries = read_text(name, header + "2 3 1 6.5\n1\t1  1 -1e0\n").entries
    assert entries.shape == shape
    assert entries.indices.tolist() == [[0, 0, 0], [1, 2, 0]]
    assert entries.values.tolist() == [-1, 6.5]


@pytest.mark.parametrize(
    ("name", "text", "options", "cause"),
    [
        ("r.csv", HEADER + ROWS + "bo,swim,7,3\n", {}, "line 5: .* duplicate of line 3"),
        ("r.csv", HEADER + ROWS + "bo,run,7,inf\n", {}, "line 5: .* infinite"),
        ("r.csv", HEADER + "bo,run,7,good\n" + ROWS, {}, "line 2: 'good'"),
        ("r.csv", HEADER + ROWS + "bo,,7,3\n", {}, "line 5: .* activity is blank"),
        ("r.csv", HEADER + ROWS + "bo,run,3.5\n", {}, "line 5: .* a cell may be missing"),
        ("r.csv", HEADER + ROWS + "bo,run,7,3,3\n", {}, "line 5: .* 5 values"),
        ("r.csv", "".join(f"{i},a,b,1\n" for i in range(30)), {}, "differs on every row"),
        ("r.csv", HEADER + ROWS, {"columns": ["user", "day", "rating"]}, "no header with"),
        ("r.csv", "v,a,b,c\n1,p,q,r\n2,p,q,s", {}, "c contains text, not values; name the columns"),
        ("r.csv", HEADER + ROWS + "bo,Run,7,3\n", {}, "'run' and 'Run' could be one label"),
        ("r.csv", HEADER, {}, "rating"),
        ("r.csv", "", {}, "empty"),
        ("t.tns", "1 1 1 2\n0 1 1 3\n", {}, "line 2: .* from 1"),
        ("t.tns", "1 1 1 2\n1 1.5 1 3\n", {}, "line 2: .* integers"),
        ("t.tns", "1 1 1 2\n1 99999999999 1 3\n", {}, "line 2: .* out of range"),
        ("t.tns", "1 1 1 2\n1 3 1 3\n", {"shape": (2, 2, 2)}, "line 2: .* out of range"),
        ("t.tns", "1 1 1 2\n1 2 1 2\n1 3 1\n", {}, "line 3"),
    ],
)
def test_invalid_table_is_rejected_with_cause(read_text, name, text, options, cause):
    with pytest.raises(InputError, match=cause):
        read_text(name, text, **options)


def test_npy_skips_nan_and_rejects_invalid_arrays(tmp_path):
    path, tensor = tmp_path / "t.npy", np.full((2, 3, 2), np.nan, dtype=np.float32)
    tensor[1, 2, 0] = 5
    np.save(path, tensor)
    entries = read_tensor(path).entries
    assert (entries.shape, entries.indices.tolist()) == ((2, 3, 2), [[1, 2, 0]])
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(InputError, match="truncated"):
        read_tensor(path)
    for invalid, cause in [
        (tensor * np.inf, r"\(1, 2, 0\) is inf"),
        (tensor.astype(object), "real numbers"),
        (tensor[0], "3 or more axes"),
    ]:
        np.save(path, invalid)
        with pytest.raises(InputError, match=cause):
            read_tensor(path)


@pytest.mark.filterwarnings("ignore:.*Zarr")
def test_array_formats_load_values_and_labels(tmp_path):
    tensor = np.arange(12.0).reshape(2, 3, 2)
    np.savez(tmp_path / "t.npz", tensor=tensor, seed=3)
    scipy.io.savemat(tmp_path / "t.mat", {"T": tensor, "n": 2})
    labelled = xr.DataArray(tensor, {"user": ["ann", "bo"]}, ("user", "day", "meal"), name="T")
    labelled.to_zarr(tmp_path / "t.zarr")
    for observed, last_labels in [
        (read_tensor(tmp_path / "t.npz"), ("1", "2", "1")),
        (read_tensor(tmp_path / "t.mat"), ("2", "3", "2")),
        (read_tensor(tmp_path / "t.zarr"), ("bo", "2", "1")),
        (convert_array(labelled), ("bo", "2", "1")),
    ]:
        assert observed.entries.values.tolist() == list(range(12))
        assert index_values_by_label(observed)[last_labels] == 11
    assert observed.layout.modes == labelled.dims


def test_sparse_array_yields_its_stored_entries(tmp_path):
    indices, values = [[0, 1, 999], [2, 0, 999], [1, 1, 999]], [0.0, -9.0, 2.5]
    scipy.sparse.save_npz(tmp_path / "t.npz", scipy.sparse.coo_array((values, indices)))
    entries = read_tensor(tmp_path / "t.npz", options=ReadOptions(missing=-9)).entries
    assert entries.shape == (1000,) * 3
    assert (entries.indices.tolist(), entries.values.tolist()) == ([[0, 2, 1], [999] * 3], [0, 2.5])


@pytest.mark.parametrize("last_name", ["year", "price"])
def test_extra_numeric_column_requires_columns(read_text, last_name):
    rows = [f"u{i % 3},i{i // 3 % 3},{i // 9},{1 + i % 5},{2000 + i % 4}\n" for i in range(27)]
    text = f"user,item,day,stars,{last_name}\n" + "".join(rows)
    with pytest.raises(InputError, match="--columns"):
        read_text("r.csv", text)
    for columns in "user,item,day,stars", [1, 2, 3, 4]:
        entries = index_values_by_label(read_text("r.csv", text, columns=columns))
        assert (len(entries), entries["u1", "i1", "0"]) == (27, 5)


def test_table_options_combine_duplicates_and_drop_missing_value(read_text):
    text = HEADER + ROWS + "bo,swim,7,-4\nbo,run,7,-99\n"
    observed = read_text("r.csv", text, duplicates="mean", missing=-99)
    assert index_values_by_label(observed) == RATINGS | {("bo", "swim", "7"): -3}


def test_parquet_table_loads_as_its_csv(tmp_path):
    frame = pd.DataFrame([(*key, value) for key, value in RATINGS.items()], columns=list("abcv"))
    frame.to_parquet(tmp_path / "r.parquet")
    assert index_values_by_label(read_tensor(tmp_path / "r.parquet")) == RATINGS


@pytest.mark.filterwarnings("ignore:.*Zarr", "ignore:.*[Cc]onsolidated")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr_is_decoded_as_xarray_decodes_it(tmp_path, zarr_format):
    tensor = np.arange(12.0).reshape(2, 3, 2) * 0.035
    tensor[0, 0, 0] = np.nan
    days = {"day": pd.date_range("2024-01-30", periods=3)}
    encoding = {"dtype": "int16", "scale_factor": 0.001, "add_offset": 5, "_FillValue": -9999}
    xr.DataArray(tensor, days, ("user", "day", "meal"), name="T").to_zarr(
        tmp_path / "t.zarr", encoding={"T": encoding}, zarr_format=zarr_format
    )
    observed = read_tensor(tmp_path / "t.zarr")
    assert observed.layout.labels[1] == ("2024-01-30", "2024-01-31", "2024-02-01")
    for entries in observed.entries, read_tensor(tmp_path / "t.zarr" / "T").entries:
        assert entries.values == pytest.approx(tensor.ravel()[1:])


def test_oversized_npy_header_raises_limit_error(tmp_path):
    with (tmp_path / "t.npy").open("wb") as stream:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**5,) * 3}
        np.lib.format.write_array_header_1_0(stream, header)
    with pytest.raises(LimitError):
        read_tensor(tmp_path / "t.npy")


@pytest.mark.parametrize(
    "text",
    [
        "p cnf 3 3\n1 -2 3 0\nx-1 2 0\n3 0\n",
        "c hello\r\np  cnf 3  3 \r\n 1 -2\r\n3 0 x -1 2 0\r\n\r\n3 0\r\n%\r\n0\r\n",
        "p cnf 3 2\n1 -2 3 0 c the header leaves XOR out\nx-1 2 0\n3 0\n0",
        "p cnf 3 3\n1 -2 3 0\nx-1 2 0\n3\n",
        "1 -2 3 1 0\nx -1 2 0\n3 0",
    ],
)
def test_dimacs_variants_parse_as_same_formula(text):
    formula = parse_formula(text, "f")
    assert formula.literals.tolist() == [[1, -2, 3], [-1, 2, 0], [3, 0, 0]]
    assert formula.is_xor.tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("p cnf 4 1\n1 2 3 4 0\n", "line 2: the clause has 4 literals"),
        ("p cnf 3 2\n1 2 3 0\n", "declares 2 clauses, but there are 1"),
        ("p cnf 3 2\n1 2 3 0\n1 2", "may be truncated"),
        ("p cnf 3 1\n1 2 5 0\n", "line 2: variable 5"),
        ("p wcnf 3 1\n9 1 2 0\n", "line 1: expected the header"),
        ("p cnf 3 1\n1 two 0\n", "line 2: expected DIMACS"),
        ("p cnf 3 2\n1 0\n%\n2 0\n", "line 4: .* continues after"),
        ("p cnf 3 1\n1 2-3 0\n", "line 2: expected DIMACS"),
        ("1 2 0\np cnf 3 1\n", "line 2: a header may occur only once"),
        ("1 0\n\n2 x3 0\n", "line 3: an XOR clause starts before"),
        ("1 0\n999999999 0\n", "line 2: variable 999999999 is past the limit"),
        ("1 2 0 % 3 0\n", "line 1: expected DIMACS"),
        ("1 cnf\n2 0\n", "line 1: expected DIMACS"),
        ("p cnf 0 0\n", "no clauses"),
        ("c nothing\n", "no clauses"),
    ],
)
def test_invalid_formula_is_rejected_with_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_formula(text, "f")


def test_public_tensors_and_formulas_have_expected_sizes(public_data):
    assert read_tensor(public_data / "tensor/small.tns").entries.shape == (2, 3, 2)
    assert len(read_tensor(public_data / "tensor/covid19_serology.npy").entries) == 438 * 6 * 11
    for name, size in ("uf20-01.cnf", (20, 91)), ("uuf50-01.cnf", (50, 218)):
        formula = read_formula(public_data / "dimacs" / name)
        assert (formula.variable_count, len(formula)) == size
    for name in "xor_longer.cnf", "chain_n100_k10.xcnf":
        with pytest.raises(InputError, match="10 literals"):
            read_formula(public_data / "dimacs" / name)


@pytest.mark.parametrize("modes", [["subject", "drug", "day"], [None] * 3])
def test_unnamed_series_header_is_not_read_as_entry(read_text, modes):
    indices = pd.MultiIndex.from_product([list("abc"), list("xyz"), [7, 14, 21]], names=modes)
    series = pd.Series(np.arange(27.0), indices)
    observed = read_text("series.csv", series.to_csv())
    assert index_values_by_label(observed) == {
        tuple(map(str, key)): value for key, value in series.items()
    }
    assert observed.layout.modes == (tuple(modes) if modes[0] else None)


def test_first_row_with_zero_value_is_read_as_entry(read_text):
    rows = "".join(f"u{i % 3},a{i // 3 % 3},t{i // 9},{i}\n" for i in range(27))
    assert len(index_values_by_label(read_text("ratings.csv", rows))) == 27


def test_default_pandas_header_is_skipped_or_rejected(read_text):
    observed = read_text("frame.csv", "0,1,2,3\n0,0,0,1.5\n1,1,1,-2.5\n")
    assert index_values_by_label(observed) == {("0", "0", "0"): 1.5, ("1", "1", "1"): -2.5}
    with pytest.raises(InputError, match="could be data or a header"):
        read_text("frame.csv", "0,1,2,3\n0,0,0,5\n1,1,1,4\n")

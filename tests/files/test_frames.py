"""Tests of `read_frame`, against the DataFrames that wrote the files."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from lsth_pipeline.errors import InputError
from lsth_pipeline.files.tables.frames import read_frame
from lsth_pipeline.options import ReadOptions

VALUES = np.random.default_rng(0).normal(size=(6, 3))
NUMBERS = pd.DataFrame(VALUES, [f"s{row}" for row in range(6)], ["a", "b", "c"])
FRAME = NUMBERS.assign(note=["x, y", "z"] * 3)


@pytest.mark.parametrize("title", ["", "Run 3\n\n"])
@pytest.mark.parametrize("dialect", [{}, {"sep": "\t"}, {"sep": ";", "decimal": ","}])
def test_read_frame_round_trips_delimited_text(tmp_path, title, dialect):
    (tmp_path / "X.csv").write_text(title + FRAME.to_csv(**dialect))
    pd.testing.assert_frame_equal(read_frame(tmp_path / "X.csv"), FRAME, check_exact=True)


@pytest.mark.parametrize("header", [True, False])
def test_read_frame_does_not_read_default_header_as_data(tmp_path, header):
    pd.DataFrame(VALUES).to_csv(tmp_path / "X.csv", index=False, header=header)
    assert np.array_equal(read_frame(tmp_path / "X.csv"), VALUES)


def test_read_frame_reads_parquet_feather_and_h5ad(tmp_path):
    FRAME.to_parquet(tmp_path / "X.parquet")
    FRAME.to_feather(tmp_path / "X.feather")
    sparse = scipy.sparse.csr_array(VALUES)
    anndata.AnnData(sparse, NUMBERS[[]], NUMBERS.T[[]]).write_h5ad(tmp_path / "X.h5ad")
    for name, expected in ("X.parquet", FRAME), ("X.feather", FRAME), ("X.h5ad", NUMBERS):
        pd.testing.assert_frame_equal(read_frame(tmp_path / name), expected)


def test_read_frame_masks_missing_value_and_rejects_stray_text(tmp_path):
    (tmp_path / "X.csv").write_text("a,b\n1,-99\n2,5\n3,6\n")
    assert read_frame(tmp_path / "X.csv", ReadOptions(missing=-99)).b.isna().tolist() == [1, 0, 0]
    (tmp_path / "X.csv").write_text("a,b\n1,4\n2,five\n3,6\n")
    with pytest.raises(InputError, match="line 3: 'five'"):
        read_frame(tmp_path / "X.csv")


def test_read_frame_classifies_mostly_missing_columns_by_their_other_cells(tmp_path):
    frame = pd.DataFrame(
        {"a": np.arange(99.0) % 7, "rare": {2: 1.5}, "note": {2: "checked"}}, range(99)
    )
    frame.to_csv(tmp_path / "X.csv", index=False)
    observed = read_frame(tmp_path / "X.csv")
    assert (observed.rare.sum(), observed.note[2]) == (1.5, "checked")


def test_read_frame_rejects_note_below_table(tmp_path):
    (tmp_path / "X.csv").write_text(NUMBERS.to_csv() + "Source: the registry\n")
    with pytest.raises(InputError, match="line 8: this row has no numbers"):
        read_frame(tmp_path / "X.csv")


def test_read_frame_does_not_read_grouped_numbers_as_text(tmp_path):
    (tmp_path / "X.csv").write_text('a,b\n"1,234.5","2,000"\n"3,000.0","4,500"\n')
    with pytest.raises(InputError, match=r"line 2: '1,234.5'.*--decimal"):
        read_frame(tmp_path / "X.csv")
    frame = read_frame(tmp_path / "X.csv", ReadOptions(decimal="."))
    assert frame.to_dict("list") == {"a": [1234.5, 3000], "b": [2000, 4500]}


def test_read_frame_rejects_row_of_totals(tmp_path):
    pd.concat([NUMBERS, NUMBERS.agg(["sum"])]).to_csv(tmp_path / "X.csv")
    with pytest.raises(InputError, match="line 8: this row is the sum"):
        read_frame(tmp_path / "X.csv")

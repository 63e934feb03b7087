"""Detect a file's format from its signature, since its extension may be wrong or absent."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Any
from zipfile import ZipFile, is_zipfile

import numpy as np

from lsth_pipeline.errors import InputError
from lsth_pipeline.files import arrays
from lsth_pipeline.files.location import Location
from lsth_pipeline.files.read_options import format_option
from lsth_pipeline.files.source import open_decompressed, read_text, require_text_size
from lsth_pipeline.options import DEFAULT_READ_OPTIONS, ReadOptions

_CONVERSION_HINT = "save it as .npy or .csv, or load it in Python and pass the object"
_UNSUPPORTED_SIGNATURES = {
    b"MATLAB 7.3": "a MATLAB 7.3 file; save it again with the option -v7",
    b"\x80": "a pickle, which could run code and is never opened; save the array as .npy",
    b"\x1f\x8b": "compressed with gzip; add the suffix .gz to its name (R's .rds is unsupported)",
}
_ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"


@contextmanager
def open_content(location: Location, options: ReadOptions = DEFAULT_READ_OPTIONS) -> Iterator[Any]:
    """Yield a file's `Archive`, to be loaded inside the block, or its DataFrame, or its UTF-8 text.

    A workbook is converted to CSV text.
    """
    if is_zarr(location):
        with location.translate_errors("read"):
            yield replace(arrays.open_zarr(location, options.fill_chunks), key=options.key)
        return
    with location.open() as raw_stream:
        content = _open_binary(open_decompressed(raw_stream, location), str(location), options.key)
        if isinstance(content, arrays.Archive):
            content = replace(content, key=options.key)
        yield read_text(location) if content is None else content


def is_zarr(location: Location) -> bool:
    """Return whether `location` is read as Zarr: it ends in .zarr, or is a local directory."""
    return location.name.lower().endswith(".zarr") or (
        location.is_local and location.is_directory()
    )


def _open_binary(stream: IO[bytes], source: str, key: str | None) -> Any:
    """Open an array file or a workbook. Return None if `stream` has no known signature."""
    prefix = stream.read(16)
    stream.seek(0)
    for signature, description in _UNSUPPORTED_SIGNATURES.items():
        if prefix.startswith(signature):
            raise InputError(f"{source} is {description}")
    if prefix.startswith(np.lib.format.MAGIC_PREFIX):
        return arrays.open_npy(stream, source)
    if prefix.startswith(b"MATLAB 5.0"):
        return arrays.open_mat(stream, source)
    if prefix.startswith(b"\x89HDF"):
        if ".h5ad" not in source.lower():
            raise InputError(f"{source} is an HDF5 file; {_CONVERSION_HINT}")
        return arrays.open_h5ad(stream, source)
    if prefix.startswith((b"PAR1\x15", b"ARROW1\0")):
        import pandas as pd

        return (pd.read_parquet if prefix.startswith(b"PAR1") else pd.read_feather)(stream)
    if prefix.startswith(_XLS_SIGNATURE):
        return _convert_workbook_to_csv(stream, source, key)
    if not prefix.startswith(_ZIP_SIGNATURES):
        return None
    if not is_zipfile(stream):
        raise InputError(f"{source} is truncated or damaged: its zip central directory is missing")
    members = ZipFile(stream).infolist()
    if not any(member.filename.endswith(".xml") for member in members):
        return arrays.open_npz(stream, source)
    for member in members:
        require_text_size(member.file_size, member.compress_size, source)
    stream.seek(0)
    return _convert_workbook_to_csv(stream, source, key)


def _convert_workbook_to_csv(stream: IO[bytes], source: str, key: str | None) -> bytes:
    """Return the workbook's sheet `key`, or else its only non-empty sheet, as CSV text."""
    from python_calamine import load_workbook

    book = load_workbook(stream)
    sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names)
    nonempty_sheets = [sheet for sheet in sheets if sheet.height]
    names = [sheet.name for sheet in nonempty_sheets]
    if key in names:
        nonempty_sheets = [nonempty_sheets[names.index(key)]]
    elif len(names) > 1 or (names and key):
        cause = f"no sheet {key!r}, only" if key else "several sheets"
        raise InputError(
            f"{source} has {cause} ({', '.join(names)}); "
            f"select one, as in {format_option('key', names[0])}"
        )
    text = io.StringIO()
    # A sheet stores every number as a float, so without this the label 7 would become "7.0".
    csv.writer(text, lineterminator="\n").writerows(
        [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]
        for sheet in nonempty_sheets
        for row in sheet.to_python(skip_empty_area=False)
    )
    return text.getvalue().encode()

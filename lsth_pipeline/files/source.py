"""Read the bytes or the text of a path or URL, decompressing .gz, .bz2 and .xz files."""

import bz2
import codecs
import gzip
import lzma
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from lsth_pipeline import limits
from lsth_pipeline.errors import InputError, LimitError
from lsth_pipeline.files.location import Location

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_CHUNK_BYTES = 1 << 22
_SCAN_BYTES = 1 << 18  # A block and its mask fit in one core's cache.


def open_decompressed(raw_stream: IO[bytes], location: Location) -> IO[bytes]:
    """Wrap `raw_stream` in the decompressor that the suffix of `location` selects, if any."""
    opener = _OPENERS.get(Path(location.name).suffix.lower())
    return opener(raw_stream) if opener else raw_stream


def read_bytes(location: Location) -> bytes:
    """Read a text file, decompressing it in chunks and stopping as soon as it exceeds a limit."""
    chunks, size, line_count = [], 0, 0
    with location.open() as raw_stream:
        stream = open_decompressed(raw_stream, location)
        file_size = Path(location.path).stat().st_size if location.is_local else 0
        require_text_size(file_size, file_size, str(location))
        # A plain local file is one chunk, which is not copied again.
        while chunk := stream.read(max(_CHUNK_BYTES, file_size if stream is raw_stream else 0)):
            chunks.append(chunk)
            size += len(chunk)
            require_text_size(size, raw_stream.tell(), str(location))
            line_count += sum(int(np.count_nonzero(mask)) for _, mask in iterate_line_feeds(chunk))
            if line_count > limits.MAX_TEXT_LINES:
                raise LimitError(f"{location} is past the limit of {limits.MAX_TEXT_LINES:,} lines")
    return b"".join(chunks)


def iterate_line_feeds(text: bytes) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the offset of each block of `text`, and the mask of its line feeds."""
    data = np.frombuffer(text, np.uint8)
    for start in range(0, len(data), _SCAN_BYTES):
        yield start, data[start : start + _SCAN_BYTES] == ord("\n")


def read_text(location: Location) -> bytes:
    """Read valid UTF-8 text, with line feeds, ordinary spaces and no byte-order mark."""
    text = read_bytes(location).removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a")
    invalid_offset = text.find(b"\0")
    if not text.isascii():
        try:
            text = text.decode().replace("\xa0", " ").encode()
        except UnicodeDecodeError as error:
            invalid_offset = error.start
    if invalid_offset >= 0:
        line_number = text.count(b"\n", 0, invalid_offset) + 1
        raise InputError(
            f"{location} is not UTF-8 text (line {line_number:,}), nor a supported binary "
            'format; if it is text, save it as UTF-8 ("CSV UTF-8" in a spreadsheet)'
        )
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def require_text_size(size: int, compressed_size: int, source: str) -> None:
    """Raise `LimitError` if `size` bytes of text are too many, or suggest a decompression bomb."""
    if size > limits.MAX_TEXT_BYTES:
        raise LimitError(
            f"{source} is past the limit of {limits.MAX_TEXT_BYTES:,} bytes of text; "
            "save it as .npy"
        )
    ratio, max_bytes = limits.HIGH_COMPRESSION_RATIO, limits.MAX_HIGHLY_COMPRESSED_BYTES
    if size > max(max_bytes, ratio * compressed_size):
        raise LimitError(
            f"{source} decompresses to over {ratio} times its size, and past the limit of "
            f"{max_bytes:,} bytes for such a file; if that is intended, decompress it first"
        )

"""The check of a command's output paths, which runs before any computation."""

from collections.abc import Iterable
from typing import NamedTuple

from lsth_pipeline.errors import InputError
from lsth_pipeline.files.location import Location, PathOrURL
from lsth_pipeline.files.nesting import PathIndex, require_outside_stores
from lsth_pipeline.store.records import Format, build_exists_error, require_writable


class Output(NamedTuple):
    """A path that a command writes.

    Attributes:
        path: The path or URL; None if the option was omitted.
        store_format: The format of the record to save there; None for a plain file.
    """

    path: PathOrURL | None
    store_format: Format | None = None


def require_safe_outputs(
    *outputs: Output, inputs: Iterable[PathOrURL | None] = (), overwrite: bool
) -> None:
    """Check that writing `outputs` can destroy nothing but earlier outputs of the same kind.

    Args:
        *outputs: Every path that the command writes.
        inputs: Every path or URL that it reads. None stands for an omitted option.
        overwrite: Whether an existing output may be replaced.

    Raises:
        InputError: An output is, contains or is inside an input or another output; is inside a
            store; is not writable; or exists and may not be replaced.
    """
    input_index, output_index = PathIndex(inputs), PathIndex()
    for path, store_format in outputs:
        if path is None:
            continue
        location = Location(path)
        input_index.require_disjoint(location)
        if overlap := output_index.find_overlap(location):
            relation, other = overlap
            raise InputError(f"the outputs need separate paths; {location} {relation} {other}")
        output_index.add(location)
        if store_format is None:
            _require_writable_file(location, overwrite)
        else:
            require_writable(location, store_format, overwrite)


def _require_writable_file(location: Location, overwrite: bool) -> None:
    location.resolve().require_writable_directory()
    exists = location.exists()
    require_outside_stores(location, allow_foreign_groups=False)
    if exists and location.is_directory():
        raise InputError(f"{location} is a directory; expected the path of a file")
    if exists and not overwrite:
        raise build_exists_error(location)


def export_file(path: PathOrURL, content: bytes, overwrite: bool) -> None:
    """Write a plain file atomically, following a symbolic link at `path`.

    Raises:
        InputError: `path` is inside a store, is not writable, or exists and `overwrite` is false.
    """
    location = Location(path)
    _require_writable_file(location, overwrite)
    if not location.resolve().write(content, replace=overwrite):
        raise build_exists_error(location)

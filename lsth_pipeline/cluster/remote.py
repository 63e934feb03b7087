"""A remote cluster, specified by its scheduler's address or by a cluster file."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lsth_pipeline.cluster.settings import configure_dask
from lsth_pipeline.cluster.slurm import start_slurm_cluster
from lsth_pipeline.errors import ClusterError, InputError
from lsth_pipeline.files.credentials import redact_url, remove_url_secrets
from lsth_pipeline.files.location import Location

if TYPE_CHECKING:
    from distributed import Client

CONNECT_SECONDS = 10  # The timeout for opening or closing the connection to a scheduler.
_ADDRESS_PATTERN = re.compile(r".*://.*|.*:\d+")
# Maps the keys of a [scheduler] table to the arguments of Dask's `Security`.
_TLS_ARGUMENTS = {"ca_file": "tls_ca_file", "cert": "tls_client_cert", "key": "tls_client_key"}


def open_remote_cluster(target: str) -> AbstractContextManager[Client]:
    """Return a context manager that yields a client of the cluster.

    Args:
        target: A scheduler's address, or the path of a TOML file with one table: [scheduler]
            connects to a running cluster, and [slurm] starts one.

    Raises:
        InputError: If the cluster file is missing or invalid.
    """
    if _ADDRESS_PATTERN.fullmatch(target):
        return _connect_to_scheduler(target, {})
    file = Location(target)
    if not file.exists():
        raise InputError(f"{file} is neither an address such as tcp://host:8786, nor a file")
    with file.translate_errors("read"):
        tables = tomllib.loads(file.read().decode("utf-8-sig"))
    match list(tables.items()):
        case [("slurm", dict(options))]:
            return start_slurm_cluster(options)
        case [("scheduler", {"address": str(address), **tls_options})]:
            return _connect_to_scheduler(address, _resolve_tls_files(file, address, tls_options))
    raise InputError(f"{file} must contain one table: [slurm], or [scheduler] with an address")


def _resolve_tls_files(file: Location, address: str, options: dict[Any, Any]) -> dict[str, str]:
    """Return the arguments of `Security`. Paths are relative to the cluster file's directory."""
    if unknown_keys := options.keys() - _TLS_ARGUMENTS.keys():
        raise InputError(
            f"{file}: the key {min(unknown_keys)} is not one of "
            f"address, {', '.join(_TLS_ARGUMENTS)}"
        )
    if options and not address.startswith("tls://"):
        raise InputError(f"{file} specifies TLS files, so its address must start with tls://")
    tls_files = {}
    for key, value in options.items():
        path = Path(file.path).parent / Path(str(value)).expanduser()
        if not path.is_file():
            # The value is omitted because it may be a private key, pasted instead of its path.
            raise InputError(f"{file}: the file specified as {key} does not exist")
        tls_files[_TLS_ARGUMENTS[key]] = str(path)
    return tls_files


@contextmanager
def _connect_to_scheduler(address: str, tls_files: dict[str, str]) -> Iterator[Client]:
    from distributed import Client, Security

    security = Security(**tls_files)  # Dask's configuration supplies the omitted arguments.
    tls_config = security.get_tls_config_for_role("client")
    if address.startswith("tls://") and not (tls_config["ca_file"] and tls_config["cert"]):
        raise ClusterError(
            f"{redact_url(address)} requires certificates: pass a cluster file whose [scheduler] "
            f"table has address, {', '.join(_TLS_ARGUMENTS)}"
        )
    with configure_dask():
        try:
            client = Client(
                address, security=security, timeout=CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            cause = remove_url_secrets(str(error.__cause__ or error), address)
            raise ClusterError(
                f"cannot reach the Dask scheduler at {redact_url(address)}: {cause}"
            ) from None
        try:
            yield client
        finally:
            with suppress(TimeoutError):  # The scheduler may be unresponsive.
                client.close(timeout=CONNECT_SECONDS)

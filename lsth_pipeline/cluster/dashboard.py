"""The Dask dashboard of the clusters that this package starts. It is off by default."""

import logging
import os
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from lsth_pipeline.errors import ClusterError, InputError

if TYPE_CHECKING:
    from distributed import SpecCluster

PORT_VARIABLE = "LSTH_DASHBOARD_PORT"
log = logging.getLogger(__name__)


def get_dashboard_options() -> dict[str, Any]:
    """Return a scheduler's `dashboard` and `dashboard_address`, from `LSTH_DASHBOARD_PORT`.

    Raises:
        InputError: If the variable is not a port, or the `dashboard` extra is not installed.
    """
    port = os.environ.get(PORT_VARIABLE)
    if port and not (port.isdecimal() and int(port) < 2**16):
        raise InputError(f"{PORT_VARIABLE} must be a port from 0 to 65535, not {port!r}")
    if port and find_spec("bokeh") is None:
        raise ClusterError(f"{PORT_VARIABLE} requires Bokeh: install the `dashboard` extra")
    return {"dashboard": bool(port), "dashboard_address": f"127.0.0.1:{port or 0}"}


def log_dashboard_url(cluster: SpecCluster) -> None:
    """Log the URL of the dashboard of `cluster`, if it has one."""
    if os.environ.get(PORT_VARIABLE):
        port = cluster.scheduler_info["services"]["dashboard"]
        log.info("Dask dashboard: http://127.0.0.1:%d/status", port)

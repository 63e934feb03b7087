"""The Prefect flows.

`inbox` and `catalogue` run on a schedule, and the others on demand.
Importing this package sets Prefect's environment defaults before Prefect reads them.
"""

import os

PREFECT_DEFAULTS = {
    # Prefect sends telemetry by default.
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    # If no server is configured, start the embedded one, with a timeout that allows for load.
    "PREFECT_SERVER_EPHEMERAL_ENABLED": "true",
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180",
    "PREFECT_WORKER_WEBSERVER_HOST": "127.0.0.1",
}
for _name, _value in PREFECT_DEFAULTS.items():
    os.environ.setdefault(_name, _value)

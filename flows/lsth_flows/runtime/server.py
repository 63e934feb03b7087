"""Prefect's server as a process.

    python -m lsth_flows.runtime.server PORT embedded|scheduling DATABASE

It listens on loopback, and prints its port once its database is ready. Port 0 selects a free port.
"""

import asyncio
import gc
import os
import signal
import socket
import sqlite3
import sys
import zlib
from contextlib import closing
from importlib.metadata import version


async def run_server(port: int, is_embedded: bool, database: str) -> None:
    """Migrate the database, and serve Prefect's API until SIGTERM."""
    listener = socket.create_server(("127.0.0.1", port))
    # asyncio sets this only on sockets that it creates. Without it, each response takes 40 ms more.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    gc.disable()  # Start-up allocates many objects and little garbage.
    from sqlalchemy import URL

    url = URL.create("sqlite+aiosqlite", database=database)
    os.environ["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = url.render_as_string()
    import uvicorn
    from filelock import FileLock
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=is_embedded)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=5))
    # An interrupted or concurrent migration corrupts the database.
    with FileLock(f"{database}.lock"):
        signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
        await migrate_database(database)
    gc.freeze()
    gc.enable()
    if not server.should_exit:
        print(listener.getsockname()[1], flush=True)
        await server.serve([listener])


async def migrate_database(path: str) -> None:
    """Apply Prefect's migrations, unless this version of Prefect already has.

    Prefect loads every migration to find that none is due, which takes a tenth of the start-up.
    """
    from prefect.server.database import provide_database_interface

    version_hash = zlib.crc32(version("prefect").encode()) >> 1  # The field is a signed integer.
    with closing(sqlite3.connect(path)) as connection:
        if connection.execute("pragma user_version").fetchone() == (version_hash,):
            return
    await provide_database_interface().create_db()
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(f"pragma user_version = {version_hash}")


if __name__ == "__main__":
    asyncio.run(run_server(int(sys.argv[1]), sys.argv[2] == "embedded", sys.argv[3]))
    os._exit(0)  # The database is closed, so skip the interpreter's slow finalisation.

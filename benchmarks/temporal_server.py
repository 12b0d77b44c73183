"""Temporal's development server, which keeps its data in SQLite and cannot use PostgreSQL."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from support.ports import free_port
from support.waiting import eventually


@contextmanager
def scratch_temporal() -> Iterator[str]:
    """Run an empty server for the length of the block, and yield its address."""
    port = free_port()
    address = f"127.0.0.1:{port}"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    probe = ["temporal", "workflow", "count", "--address", address]
    with tempfile.TemporaryDirectory(prefix="reins-bench-") as folder:
        command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1"]
        command += ["--port", str(port), "--db-filename", f"{folder}/temporal.db"]
        command += ["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL"]
        with subprocess.Popen(command, **quiet) as server:
            try:
                eventually(
                    lambda: subprocess.call(probe, **quiet) == 0,
                    timeout=60,
                    interval=0.2,
                    message="Temporal's server",
                )
                yield address
            finally:
                server.kill()

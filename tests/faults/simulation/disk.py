"""One SQLite file, which every seed starts afresh."""

import sqlite3
import tempfile
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from reins import Reins

_TMPFS = Path("/dev/shm")


@dataclass
class Disk:
    path: str
    connection: sqlite3.Connection
    """All simulated processes share it, since no two are ever in a statement at once."""
    _template: sqlite3.Connection

    def wipe(self):
        self.connection.rollback()
        self._template.backup(self.connection)


@contextmanager
def temporary_disk():
    with tempfile.TemporaryDirectory(dir=_TMPFS if _TMPFS.is_dir() else None) as folder:
        path = f"{folder}/reins.db"
        with Reins(f"sqlite:///{path}") as app:
            app.find_run("This makes the tables.")
        with (
            closing(sqlite3.connect(path, isolation_level=None)) as connection,
            closing(sqlite3.connect(":memory:")) as template,
        ):
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # No file locks to take.
            connection.backup(template)
            yield Disk(path, connection, template)

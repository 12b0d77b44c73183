"""The write-ahead log, and its checkpoints.

SQLite's own checkpoints run beside other writers. Before 3.51.3, one that begins just as a writer
starts the log afresh can mark new pages as copied, and they are then lost: the "WAL-reset bug".
So those are turned off, and ours run while the write lock is held.
"""

import os
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from . import connecting

MOST_BYTES = 4 * 2**20  # About where SQLite would make a checkpoint.
LOOK_EVERY_SECONDS = 0.005  # A look at its size after every commit would add 6% to a dispatch.
_EMPTYING_MILLISECONDS = 200
_WITHOUT_WAITING = connecting.Options(busy_seconds=0, mode="rw")


class Checkpoints:
    def __init__(self, path: Path) -> None:
        self._path = Path(os.path.realpath(path))  # The log is not beside a link to the file.
        self._log = Path(f"{self._path}-wal")
        self._look_at = 0.0

    def after_write(self, connection: sqlite3.Connection) -> None:
        """If one cannot be made now, the write still stands, and a later one tries again."""
        if (now := time.monotonic()) < self._look_at:
            return
        self._look_at = now + LOOK_EVERY_SECONDS
        with suppress(OSError, sqlite3.Error):
            if self._log.stat().st_size > MOST_BYTES:
                # A connection cannot make a checkpoint inside its own transaction.
                with closing(connecting.connect(self._path, _WITHOUT_WAITING)) as lock:
                    lock.execute("BEGIN IMMEDIATE")
                    connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


def begin(connection: sqlite3.Connection, busy_seconds: float) -> None:
    connection.execute("PRAGMA wal_autocheckpoint = 0")
    # The file is cut back to this when the log starts afresh, so a larger one is due a checkpoint.
    connection.execute(f"PRAGMA journal_size_limit = {MOST_BYTES}")
    give_up_at = time.monotonic() + busy_seconds
    while True:  # Unlike other statements, this one does not wait when the database is busy.
        try:
            connection.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if (
                error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY
                or time.monotonic() > give_up_at
            ):
                raise
            time.sleep(0.01)
        else:
            return


def empty(connection: sqlite3.Connection) -> None:
    """It holds old pages. Writers wait while this waits for readers, so it soon gives up."""
    ((patience,),) = connection.execute("PRAGMA busy_timeout")
    connection.execute(f"PRAGMA busy_timeout = {_EMPTYING_MILLISECONDS}")
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    connection.execute(f"PRAGMA busy_timeout = {patience}")

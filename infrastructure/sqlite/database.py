"""SQLite, in WAL mode with every commit synced. A writer that freezes blocks all other writers."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ...domain.errors import DatabaseError, DatabaseUnavailableError
from ..database import migrations, platforms, sql
from ..database.base import Database, Fetch, Reader, Result, Scan
from ..database.cipher import KeyRetiredError
from ..database.claims import Claim, Wanted
from ..database.clock import Clock
from ..database.keys import Key
from ..database.pool import Pool
from ..database.sealed_columns import Replacement, SealedColumn
from ..database.wakeups import CHUNKS, NEW_WORK, WORK
from ..database.writes import Conflict, Row, Write, announcing, notice_rows
from . import batches, chunks, claims, connecting, maintenance, own_locks, write_ahead_log
from .connecting import USUAL, Options

_SLOWEST_POLL_SECONDS = 0.05
_MAY_MAKE_WORK = frozenset({"ended_runs", "watches", "mail", "mail_waits"})

_HINTS = {
    sqlite3.SQLITE_BUSY: " If a transaction of your own has the lock, join it with connection=.",
    sqlite3.SQLITE_READONLY_DIRECTORY: (
        " Even to read it, SQLite must be able to make files in its folder."
    ),
}


class SQLiteDatabase(Database):
    dialect = "sqlite"
    commits_at_once = 1

    def __init__(
        self, path: Path, keys: Sequence[Key], options: Options = USUAL, *, may_create: bool
    ) -> None:
        self._path = Path(path).absolute()  # The process may change directory before first use.
        self._checkpoints = write_ahead_log.Checkpoints(self._path)
        self._options = options
        super().__init__(__package__, str(self._path), Clock(), keys, may_create=may_create)
        self._pool = Pool(self._connect, close_before_fork=True)

    def admit(self, fetch: Fetch) -> bool:
        (_, _, file), *_ = fetch(self.statements["files"], {})
        if not file or Path(file).resolve() != self._path.resolve():
            return False
        # A transaction that has read cannot wait its turn to write. This changes no data, and
        # unlike BEGIN IMMEDIATE it works inside a transaction, and needs no table.
        fetch(self.statements["take_write_lock"], {})
        if self.is_behind or not self._is_ready:  # It may hold the lock, so it makes the tables.
            platforms.require_sqlite()
            self.check_encoding(fetch)
            if self.due_scripts(fetch):
                fetch("SAVEPOINT reins", {})
                fetch(self.statements["take_write_lock"], {})
                self._migrate(fetch)
                fetch("RELEASE reins", {})
            self.check_key(fetch)
        return True

    def require_no_own_lock(self) -> None:
        own_locks.require_none(self._path)

    def is_read_only(self) -> bool:
        return self._options.mode == "ro" or not os.access(self._path, os.W_OK)

    def reserve_run(self, theirs: Reader, wanted: Row) -> str:
        """There is one at a time, and it holds the only write lock."""
        return str(theirs.fetch("reserve_run", **wanted)[0][0])

    def _commit(self, batch: Write, now: float, key: Key | None) -> list[Conflict]:
        def apply(connection: sqlite3.Connection) -> list[Conflict]:
            with _transaction(connection):
                self._guard(key, connection)
                return batches.apply(connection, batch, now)

        conflicts = self._use(apply)
        if not conflicts:
            for notice in notice_rows(batch):
                self.wakeups.publish(notice["channel"], notice["message"])
            if not _MAY_MAKE_WORK.isdisjoint(batch.rows):
                self.wakeups.publish(WORK, NEW_WORK)
        return conflicts

    def claim(self, wanted: Wanted, now: float, until: float) -> Claim:
        self.before_write()
        return self._use(lambda connection: claims.claim(connection, wanted, now, until))

    def renew(
        self, worker: str, capabilities: str, slot: str, run_ids: Sequence[str], until: float
    ) -> None:
        leases: list[Row] = [{"id": run_id, "slot": slot, "until": until} for run_id in run_ids]
        row = {"worker": worker, "abilities": capabilities, "until": until}
        self.before_write()
        self._use(lambda connection: claims.renew(connection, leases, row, self.clock.seconds()))

    def enrol_emitters(self, attempts: Sequence[Row]) -> list[list[str] | None]:
        def enrol(connection: sqlite3.Connection) -> list[list[str] | None]:
            with claims.forgettable_transaction(connection):
                return [chunks.enrol(connection, attempt) for attempt in attempts]

        return self._use(enrol)

    def _append_chunks(self, writes: Sequence[Row], key: Key | None) -> set[tuple[str, int]]:
        def append(connection: sqlite3.Connection) -> set[tuple[str, int]]:
            with _transaction(connection):
                self._guard(key, connection)
                return chunks.append(connection, writes)

        refused = self._use(append)
        for notice in notice_rows(announcing(writes)):
            self.wakeups.publish(notice["channel"], notice["message"])
        return refused

    def _maintain(self, routine: str, sections: dict[str, list[Row]], key: Key | None) -> bool:
        self.require_no_own_lock()
        guard = partial(self._guard, key)
        return self._use(
            lambda connection: maintenance.maintain(connection, routine, sections, guard)
        )

    def replace_bodies(self, column: SealedColumn, replacements: Sequence[Replacement]) -> int:
        return self._use(lambda connection: maintenance.replace(connection, column, replacements))

    def open_writers(self) -> set[str]:
        return set()

    def drop_old_pages(self) -> None:
        self._use(write_ahead_log.empty)

    def at_one_moment(self, action: Callable[[Scan], Result]) -> Result:
        return self._use(lambda connection: maintenance.at_one_moment(connection, action))

    def close(self) -> None:
        super().close()
        self._pool.close()

    def _query(self, text: str, parameters: dict[str, object]) -> list[Any]:
        return self._use(lambda connection: _fetch(connection, text, parameters))

    def _guard(self, key: Key | None, connection: sqlite3.Connection) -> None:
        """Under the write lock, so `reins rekey` cannot come between this and the commit."""
        if (
            key
            and key.fingerprint in self.cipher_through(partial(_fetch, connection)).record().retired
        ):
            raise KeyRetiredError

    def _listen(self, channel: str, stop: threading.Event) -> None:
        news = partial(
            self._query, self.statements["chunk_news" if channel == CHUNKS else "news"], {}
        )
        self.wakeups.poll(channel, stop, news, _SLOWEST_POLL_SECONDS)

    def _use(self, action: Callable[[sqlite3.Connection], Result]) -> Result:
        def act(connection: sqlite3.Connection) -> Result:
            changes = connection.total_changes
            result = action(connection)
            if connection.total_changes != changes:
                self._checkpoints.after_write(connection)
            return result

        try:
            return self._pool.use(act)
        except sqlite3.Error as error:
            kind = DatabaseUnavailableError if _may_pass(error) else DatabaseError
            message = f"Cannot use the SQLite database {self.location}: {error}."
            raise kind(message + _HINTS.get(getattr(error, "sqlite_errorcode", 0), "")) from error

    def _connect(self) -> sqlite3.Connection:
        platforms.require_sqlite()
        path = self._path
        may_create = self.may_create and not self._is_ready and self._options.mode == "rwc"
        if not path.parent.is_dir():  # Making it would hide a volume that was never mounted.
            raise DatabaseError(
                f"Cannot use the SQLite database {path}: the folder {path.parent} does not exist."
            )
        if not may_create and not path.exists():
            raise migrations.no_database(self.location)
        connection = connecting.connect(path, self._options)
        try:
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA fullfsync = ON")
            # Or a row that was moved or replaced leaves a copy, which no purge or rekey finds.
            connection.execute("PRAGMA secure_delete = ON")
            self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        self._is_ready = True
        return connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        fetch = partial(_fetch, connection)
        if not self._is_ready:
            self.check_encoding(fetch)
        needs_upgrade = self.due_scripts(fetch)  # A newer format is refused before any write.
        if needs_upgrade and not self.is_behind:
            self.require_no_own_lock()
        try:
            write_ahead_log.begin(connection, self._options.busy_seconds)
            if needs_upgrade and self.may_create:
                self._upgrade_through(connection)
        except sqlite3.OperationalError as error:
            has_tables = self.is_behind or not needs_upgrade
            if not has_tables or error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_READONLY:
                raise
            connection.rollback()  # It can still be read.
        self.check_key(fetch)

    def _upgrade(self) -> None:
        self._use(self._upgrade_through)

    def _upgrade_through(self, connection: sqlite3.Connection) -> None:
        if self.due_scripts(fetch := partial(_fetch, connection)):
            self.require_no_own_lock()
            with _transaction(connection):
                self._migrate(fetch)
            self.is_behind = False

    def _migrate(self, fetch: Fetch) -> None:
        for script in self.due_scripts(fetch):  # Another process may have got there first.
            for statement in sql.split(script, sqlite3.complete_statement):
                fetch(statement, {})


def _fetch(connection: sqlite3.Connection, text: str, parameters: dict[str, object]) -> list[Any]:
    return connection.execute(text, parameters).fetchall()


def _may_pass(error: sqlite3.Error) -> bool:
    passing = (
        sqlite3.SQLITE_BUSY,
        sqlite3.SQLITE_FULL,
        sqlite3.SQLITE_IOERR,
        sqlite3.SQLITE_PROTOCOL,
    )
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in passing


@contextmanager
def _transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """After an error the pool closes the connection, and that rolls back."""
    connection.execute("BEGIN IMMEDIATE")
    yield
    connection.execute("COMMIT")

"""What the two databases have in common."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from ...domain.errors import DatabaseError, DatabaseUnavailableError
from . import migrations, platforms, sealing, sql
from .cipher import Cipher
from .claims import Claim, Wanted
from .clock import Clock
from .keys import Key
from .sealed_columns import Replacement, SealedColumn
from .wakeups import Wakeups
from .writes import Conflict, Row, Write

Result = TypeVar("Result")

Fetch = Callable[[str, dict[str, object]], list[Any]]
"""Runs a statement with its parameters, and returns the rows."""

Scan = Callable[[str, dict[str, object]], Iterator[Any]]
"""The same, for more rows than fit in memory. Several may be read side by side."""

_PATIENCE_SECONDS = 15.0


class Reader(ABC):
    statements: dict[str, str]
    cipher: Cipher

    def fetch(self, statement: str, **parameters: object) -> list[Any]:
        return self.query(self.statements[statement], parameters)

    @abstractmethod
    def query(self, text: str, parameters: dict[str, object]) -> list[Any]: ...


class Database(Reader):
    """It connects, and creates or upgrades its tables, on first use.

    An upgrade locks older releases out. So one that may not create them, as most of the command
    line may not, reads an older format as it is, and upgrades it only before its first write. So
    does one that has no right to change the tables.
    """

    dialect: str
    commits_at_once = 2
    """How many small commits of one process are worth having in flight."""

    def __init__(
        self, package: str, location: str, clock: Clock, keys: Sequence[Key], *, may_create: bool
    ) -> None:
        self.location = location
        """Names the database in messages. It holds no password."""
        self.clock = clock
        self.cipher = Cipher(keys, location, self.fetch)
        self.package = package
        self.may_create = may_create
        self.keeps_format = False
        """Set for a command that promises to write nothing."""
        self.is_behind = False
        """Whether an older format is being read as it is."""
        self.wakeups = Wakeups(self._listen)
        self.statements = sql.statements(__package__, "statements.sql")
        self.statements |= sql.statements(package, "statements.sql")
        self._is_ready = False

    def query(self, text: str, parameters: dict[str, object]) -> list[Any]:
        """All bytes in the database are bodies, so this is the one place that decrypts."""
        return self.cipher.opened(self.patiently(lambda: self._read(text, parameters)))

    def commit(self, batch: Write, now: float) -> list[Conflict]:
        """Apply all of the batch durably, or none of it and say why."""
        self.before_write()
        if self.cipher.is_on and (batch.events or batch.snapshots or "mail" in batch.rows):
            return self.cipher.sealing(
                lambda key: self._commit(sealing.batch(key, batch), now, key)
            )
        return self._commit(batch, now, None)

    def append_chunks(self, writes: Sequence[Row]) -> set[tuple[str, int]]:
        """Store them durably. Returns the run and token of each whose attempt has been closed."""
        if self.cipher.is_on:
            return self.cipher.sealing(
                lambda key: self._append_chunks(sealing.rows(key, "chunks", writes), key)
            )
        return self._append_chunks(writes, None)

    def maintain(self, routine: str, sections: dict[str, list[Row]]) -> bool:
        """Run a routine of `maintenance.sql`. False if its condition failed: nothing changed."""
        self.before_write()
        if self.cipher.is_on and sealing.has_bodies(sections):
            return self.cipher.sealing(
                lambda key: self._maintain(routine, sealing.sections(key, sections), key)
            )
        return self._maintain(routine, sections, None)

    def check(self) -> None:
        """Ask it something now, so that a wrong database is reported before any work."""
        self.fetch("format")

    def is_old(self) -> bool:
        """Whether it lacks what later migrations add. Only a connection can tell."""
        if self.is_behind or not self._is_ready:
            self.patiently(lambda: self.due_scripts(self._query))
        return self.is_behind

    def is_read_only(self) -> bool:
        """Whether it is a standby or a copy, or this role may only read."""
        return bool(self.fetch("is_read_only")[0][0])

    def due_scripts(self, fetch: Fetch) -> list[str]:
        """What would bring it up to date, in one transaction."""
        ((has_format,),) = fetch(self.statements["has_format"], {})
        ((version,),) = fetch(self.statements["format"], {}) if has_format else [[0]]
        due = migrations.upgrade(self.package, version, self.location, may_create=self.may_create)
        self.is_behind = bool(due and version)
        return due

    def check_encoding(self, fetch: Fetch) -> None:
        ((encoding,),) = fetch(self.statements["encoding"], {})
        ((has_format,),) = fetch(self.statements["has_format"], {})
        platforms.require_utf8(encoding, self.location, holds_runs=has_format)

    def before_write(self) -> None:
        if self.is_behind or not self._is_ready:
            self._upgrade()

    def require_no_own_lock(self) -> None:
        """Raise if a write would wait for a transaction that the calling thread has open."""

    def check_key(self, fetch: Fetch) -> None:
        """A database that has no key gets ours at once, so that no process joins it without."""
        if self._is_ready and self.cipher.is_on:
            return  # The cipher finds out about later keys by itself.
        cipher = self.cipher_through(fetch)
        if cipher.is_on and self.may_create:
            cipher.change_record(
                lambda found: found if found.checks else found.adding(cipher.keys[0])
            )
        cipher.require_keys()

    def cipher_through(self, fetch: Fetch) -> Cipher:
        return self.cipher.through(lambda name, **given: fetch(self.statements[name], given))

    def patiently(self, action: Callable[[], Result]) -> Result:
        """Ride out a restart. A database that was never reached is reported at once."""
        give_up_at, pause = None, 0.0
        while True:
            try:
                return action()
            except DatabaseUnavailableError:
                give_up_at = give_up_at or time.monotonic() + _PATIENCE_SECONDS
                if not self._is_ready or time.monotonic() >= give_up_at:
                    raise
            time.sleep(pause)
            pause = min(2 * pause + 0.01, 0.5)

    def close(self) -> None:
        self.wakeups.close()

    def _read(self, text: str, parameters: dict[str, object]) -> list[Any]:
        if self.is_behind or (not self._is_ready and self.is_old()):
            try:
                return self._query(migrations.with_first_names(text), parameters)
            except DatabaseError:
                if self.is_old():  # Or another process has upgraded it meanwhile.
                    raise
        return self._query(text, parameters)

    @abstractmethod
    def admit(self, fetch: Fetch) -> bool:
        """Whether a user's connection is to this database, which is then ready for commands."""

    @abstractmethod
    def reserve_run(self, theirs: Reader, wanted: Row) -> str:
        """The id of a session's next run, as every user's open transaction is to be told it."""

    @abstractmethod
    def claim(self, wanted: Wanted, now: float, until: float) -> Claim:
        """Hide ready work from other workers, in the order that it should be served."""

    @abstractmethod
    def renew(
        self, worker: str, capabilities: str, slot: str, run_ids: Sequence[str], until: float
    ) -> None:
        """Extend a worker's leases on these runs, and its place among the living."""

    @abstractmethod
    def enrol_emitters(self, attempts: Sequence[Row]) -> list[list[str] | None]:
        """For each: the topics of its run's events since it opened, or None if the run is gone."""

    @abstractmethod
    def replace_bodies(self, column: SealedColumn, replacements: Sequence[Replacement]) -> int:
        """How many were replaced. Any that has changed, or is being changed, is passed over."""

    @abstractmethod
    def open_writers(self) -> set[str]:
        """Names the transactions that may store a body yet, and that no write would wait for."""

    @abstractmethod
    def drop_old_pages(self) -> None:
        """As far as that can be done without holding anyone up."""

    @abstractmethod
    def at_one_moment(self, action: Callable[[Scan], Result]) -> Result:
        """All that the action reads is one snapshot. Writers do not wait for it."""

    @abstractmethod
    def _commit(self, batch: Write, now: float, key: Key | None) -> list[Conflict]:
        """`key` sealed the bodies. Like the next two, this may raise `KeyRetiredError`."""

    @abstractmethod
    def _append_chunks(self, writes: Sequence[Row], key: Key | None) -> set[tuple[str, int]]: ...

    @abstractmethod
    def _maintain(self, routine: str, sections: dict[str, list[Row]], key: Key | None) -> bool: ...

    @abstractmethod
    def _query(self, text: str, parameters: dict[str, object]) -> list[Any]: ...

    @abstractmethod
    def _upgrade(self) -> None: ...

    @abstractmethod
    def _listen(self, channel: str, stop: threading.Event) -> None: ...

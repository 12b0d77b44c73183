"""PostgreSQL. Every change is one call of a procedure that commits, so it is one round trip.

Only LISTEN and prepared calls depend on a session. Behind a pooler, neither is used.
"""

import json
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import psycopg
from pydantic_core import to_json

from ...domain.errors import DatabaseError, DatabaseUnavailableError
from ..database import migrations, platforms, sql
from ..database.base import Database, Fetch, Reader, Result, Scan
from ..database.claims import Claim, NextMail, Taken, WaitingLane, Wanted
from ..database.clock import ServerClock
from ..database.keys import Key
from ..database.pool import Pool
from ..database.sealed_columns import Replacement, SealedColumn
from ..database.wakeups import CHUNKS, WORK
from ..database.writes import Conflict, Row, Write, notice_rows
from . import chunks, connecting, locking, lone_commits, maintenance, rekeying
from .connection import Connection
from .rekeying import guarded

_ROUTINES = (
    "locking.sql",
    "mailbox.sql",
    "chunks.sql",
    "commit.sql",
    "lone_commits.sql",
    "inbox.sql",
    "meters.sql",
    "work.sql",
    "maintenance.sql",
)
_FRESH_READS = "SET default_transaction_isolation = 'read committed'"
_WAYS_OUT = {
    "42501": "Connect once as a role that has CREATE on the schema, and owns any tables of Reins.",
    "3F000": "The search_path must name a schema that exists, and that this role may use.",
}
_NEWS = {CHUNKS: "chunk_news", WORK: "work_news"}
_RELISTEN_SECONDS = 0.25
_SLOWEST_POLL_SECONDS = 0.2


class PostgresDatabase(Database):
    dialect = "postgresql"

    def __init__(self, url: str, keys: Sequence[Key], *, may_create: bool) -> None:
        self._settings, location = connecting.read_url(url)
        super().__init__(
            __package__, location, ServerClock(self._server_time), keys, may_create=may_create
        )
        self._pool = Pool(self._connect, close_before_fork=False)
        self._identity: list[Any] = []

    def admit(self, fetch: Fetch) -> bool:
        self._identity = self._identity or self.fetch("identity")  # This makes the tables.
        self.before_write()
        if (theirs := fetch(self.statements["identity"], {})) != self._identity:
            self._identity = self.fetch("identity")  # It changes when the server restarts.
        return theirs == self._identity

    def reserve_run(self, theirs: Reader, wanted: Row) -> str:
        """They cannot see each other, so they agree outside of their transactions."""
        return str(self.fetch("reserve_run", **wanted, subject=locking.key(wanted["id"]))[0][0])

    def _commit(self, batch: Write, now: float, key: Key | None) -> list[Conflict]:
        if batch.is_one_new_run and not batch.is_in_doubt:
            run = lone_commits.dispatch(batch)
            ((is_refused,),) = self._query(guarded(self.statements["dispatch"], key), run)
            return [Conflict("key", run["idempotency_key"])] if is_refused else []
        step = lone_commits.step(batch, now)
        if step and self._query(guarded(self.statements["step"], key), step)[0][0]:
            return []
        mail = lone_commits.mail(batch, now)
        if mail and self._query(guarded(self.statements["mail"], key), mail)[0][0]:
            return []
        parameters = _document(batch) | {"now": now}
        text, subjects = guarded(self.statements["commit"], key), locking.locks(batch)
        ((conflicts,),) = self._use(partial(self._commit_whole, text, parameters, subjects))
        if batch.is_in_doubt:  # Its first sending may be committed here, and not yet on a standby.
            self._query(self.statements["takes_writes"], {})
        return [Conflict(*conflict) for conflict in conflicts]

    def claim(self, wanted: Wanted, now: float, until: float) -> Claim:
        self.before_write()
        parameters = {"wanted": to_json(wanted._asdict()).decode(), "now": now, "until": until}
        ((answer,),) = self._query(self.statements["claim"], parameters)
        answer, mail = answer[:10], answer[10] if answer[10:] else ()
        tasks, chores, ready, paused, due_at, woken, waiting, contested, is_looking, bodies = answer
        taken = [Taken(*row[:6]) for row in tasks]
        taken += [Taken(run, slot, 0, *place) for run, slot, _, *place, _ in chores]
        firsts = [(run, 1, topic, bytes.fromhex(body)) for run, topic, body in bodies]
        mail = [(*place, bytes.fromhex(body), is_last) for *place, body, is_last in mail]
        return Claim(
            taken,
            ready or (),
            paused,
            due_at,
            woken or (),
            [WaitingLane(*row) for row in waiting or ()],
            contested,
            bool(is_looking),
            self.cipher.opened(firsts),
            [NextMail(*row) for row in self.cipher.opened(mail)],
        )

    def renew(
        self, worker: str, capabilities: str, slot: str, run_ids: Sequence[str], until: float
    ) -> None:
        self.before_write()
        parameters = {"worker": worker, "abilities": capabilities, "slot": slot, "until": until}
        parameters |= {"run_ids": json.dumps(run_ids), "now": self.clock.seconds()}
        self._query(self.statements["renew"], parameters)

    def enrol_emitters(self, attempts: Sequence[Row]) -> list[list[str] | None]:
        return self._use(lambda connection: chunks.enrol(connection, attempts))

    def _append_chunks(self, writes: Sequence[Row], key: Key | None) -> set[tuple[str, int]]:
        return self._use(lambda connection: chunks.append(connection, writes, key))

    def _maintain(self, routine: str, sections: dict[str, list[Row]], key: Key | None) -> bool:
        return self._use(
            lambda connection: maintenance.maintain(connection, routine, sections, key)
        )

    def replace_bodies(self, column: SealedColumn, replacements: Sequence[Replacement]) -> int:
        return self._use(lambda connection: rekeying.replace(connection, column, replacements))

    def open_writers(self) -> set[str]:
        return self.patiently(lambda: self._use(rekeying.open_writers))

    def drop_old_pages(self) -> None:
        """The server vacuums by itself."""

    def at_one_moment(self, action: Callable[[Scan], Result]) -> Result:
        return self._use(lambda connection: maintenance.at_one_moment(connection, action))

    def close(self) -> None:
        super().close()
        self._pool.close()

    def _commit_whole(
        self, text: str, parameters: dict[str, object], subjects: str | None, connection: Connection
    ) -> list[Any]:
        try:
            return connection.fetch(text, parameters | {"subjects": subjects})
        except psycopg.errors.UniqueViolation:  # Two imports of one run. Alone, it finds the other.
            return connection.fetch(text, parameters | {"subjects": None})

    def _server_time(self) -> float:
        return float(self._query(self.statements["now"], {})[0][0])

    def _query(self, text: str, parameters: dict[str, object]) -> list[Any]:
        return self._use(lambda connection: connection.fetch(text, parameters))

    def _use(self, action: Callable[[Connection], Result]) -> Result:
        try:
            return self._pool.use(action)
        except psycopg.Error as cause:
            error = connecting.translated(cause, self.location)
            if isinstance(error, DatabaseUnavailableError):
                self._pool.close()  # The other connections most likely went with this one.
            raise error from None

    def _listen(self, channel: str, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                with closing(Connection.open(self._settings)) as connection:
                    if connection.backend is None:
                        break
                    self._relay(connection, channel, stop)
            except psycopg.Error:
                stop.wait(_RELISTEN_SECONDS)  # The subscribers' own queries report the outage.
        # A pooler would hand the notices to whichever of its clients had the session at the time.
        statement = self.statements[_NEWS.get(channel, "last_position")]
        news = partial(self._read, statement, {})
        self.wakeups.poll(channel, stop, news, _SLOWEST_POLL_SECONDS)

    def _relay(self, connection: Connection, channel: str, stop: threading.Event) -> None:
        connection.execute(listen := f"LISTEN {channel}")
        self.wakeups.listening(channel)
        checked_at = time.monotonic()
        while not stop.is_set():
            for notice in connection.notifies(timeout=_RELISTEN_SECONDS):
                self.wakeups.publish(channel, notice.payload)
            if time.monotonic() > checked_at + connection.silence_seconds:
                connection.execute(listen)  # Only a question tells a quiet line from a dead one.
                checked_at = time.monotonic()

    def _connect(self) -> Connection:
        connection = Connection.open(self._settings)
        try:
            if not self._is_ready:
                platforms.require_postgres(connection.info.server_version // 10_000, self.location)
                self.check_encoding(connection.fetch)
            self._require_fresh_reads(connection)
            if self.due_scripts(connection.fetch) and self.may_create:
                self._migrate_if_allowed(connection)
            self.check_key(connection.fetch)
        except BaseException:
            connection.close()
            raise
        self._is_ready = True
        return connection

    def _require_fresh_reads(self, connection: Connection) -> None:
        """A commit checks its conditions once it has the lock, and must see what came first."""
        ((level,),) = connection.execute("SHOW default_transaction_isolation")
        if level == "read committed":
            return
        if connection.backend is None:  # The setting would go to whichever client came next.
            raise DatabaseError(
                f"Cannot use the database {self.location} through a pooler while its transactions "
                f"default to {level}. Connect directly, or as a role of Reins's own that has had: "
                f"ALTER ROLE name {_FRESH_READS}"
            )
        connection.execute(_FRESH_READS)

    def _upgrade(self) -> None:
        self._use(self._migrate)

    def _migrate_if_allowed(self, connection: Connection) -> None:
        try:
            self._migrate(connection)
        except (migrations.NotAllowedError, psycopg.errors.ReadOnlySqlTransaction):
            if not self.is_behind:
                raise

    def _migrate(self, connection: Connection) -> None:
        if not self.due_scripts(connection.fetch):
            return
        try:
            with connection.transaction():
                connection.execute(self.statements["lock_for_migration"])
                if scripts := self.due_scripts(connection.fetch):  # Another may have been first.
                    connection.execute(self.statements["enter_own_schema"])
                    for script in scripts + [sql.script(__package__, name) for name in _ROUTINES]:
                        connection.execute(script)
        except psycopg.Error as error:
            if not (way_out := _WAYS_OUT.get(error.sqlstate or "")):
                raise
            raise migrations.NotAllowedError(
                self.location, error.diag.message_primary, way_out, is_upgrade=self.is_behind
            ) from None
        self.is_behind = False


def _document(batch: Write) -> dict[str, object]:
    """Rows travel as one JSON document, and the events' bodies as one string of bytes."""
    sections, bodies, start = dict(batch.rows), [], 1
    for section, stored in (("events", batch.events), ("snapshots", batch.snapshots)):
        rows: list[Row] = []
        for stream_id, version, topic, state in stored:
            length = len(state)
            rows.append(
                {
                    "id": stream_id,
                    "version": version,
                    "topic": topic,
                    "start": start,
                    "length": length,
                }
            )
            bodies.append(state)
            start += length
        if rows:
            sections[section] = rows
    if "mail" in sections:
        sections["mail"] = []
        for row in batch.rows["mail"]:
            bodies.append(body := row["body"])
            sections["mail"].append(row | {"body": None, "start": start, "length": len(body)})
            start += len(body)
    if batch.notices:
        sections["notices"] = notice_rows(batch)
    return {"batch": to_json(sections).decode(), "bodies": b"".join(bodies)}

"""A connection that runs our statements, whose parameters are written `:name`.

A proxy can keep a socket alive while it passes nothing on, and TCP never notices. No fixed deadline
suits both a commit and a rebuild, so after a silence the server is asked whether it is still at
work on the statement. If it is not, or cannot be asked, the connection counts as lost.

A procedure's COMMIT is part of its statement, so `statement_timeout` can end its wait for a
synchronous standby. The server then only warns, and answers as if all were well. That answer is
kept back until the standby has caught up.
"""

import time
from collections.abc import Generator
from contextlib import closing
from functools import lru_cache
from typing import Any, Self

import psycopg
from psycopg.conninfo import conninfo_to_dict, timeout_from_conninfo

from ...domain.cached import cached_property
from ..database import sql
from .routine_calls import RoutineCall, is_routine

_MAX_CURSORS = 32
_STATEMENTS = sql.statements(__package__, "sessions.sql")
_TAKES_WRITES = sql.statements(__package__, "statements.sql")["takes_writes"]
_WAIT_FOR_STANDBY = "SyncRepWaitForLSN"  # A warning's source, unlike its text, is not translated.

Exchange = Generator[Any, Any, Any]
"""psycopg resumes one whenever the socket is ready, and with 0 each tenth of a second if not."""


class Connection(psycopg.Connection[Any]):
    backend: int | None = None
    """The server's process. It is absent behind a pooler, where it can change at any time."""
    _settings: str
    _calls: dict[str, RoutineCall]
    _may_ask = False
    _warned_by: set[str | None]

    @classmethod
    def open(cls, settings: str) -> Self:
        connection = cls._unchecked(settings)
        try:
            ((backend,),) = connection.execute(_STATEMENTS["own_backend"])
            if backend == connection.info.backend_pid:  # Or a pooler's session is not ours to set.
                connection.backend = backend
                connection.execute("SET client_min_messages = warning")
        except BaseException:
            connection.close()
            raise
        connection._may_ask = True
        return connection

    @cached_property
    def silence_seconds(self) -> int:
        return timeout_from_conninfo(conninfo_to_dict(self._settings))

    def fetch(self, text: str, parameters: dict[str, object]) -> list[Any]:
        rows = self._fetch(text, parameters)
        while _WAIT_FOR_STANDBY in self._warned_by:
            self._warned_by.clear()
            self._fetch(_TAKES_WRITES, {})
        return rows

    def wait(self, gen: Exchange, *arguments: Any, **options: Any) -> Any:
        return super().wait(self._watched(gen), *arguments, **options)

    @classmethod
    def _unchecked(cls, settings: str) -> Self:
        connection = cls.connect(settings, autocommit=True, prepare_threshold=None)
        connection._settings, connection._calls = settings, {}
        sources = connection._warned_by = set()
        connection.add_notice_handler(lambda notice: sources.add(notice.source_function))
        return connection

    def _fetch(self, text: str, parameters: dict[str, object]) -> list[Any]:
        if call := self._calls.get(text):
            return call(parameters)
        if is_routine(text):
            name = self.backend and f"reins_{len(self._calls)}".encode()
            self._calls[text] = call = RoutineCall(self, text, name or None)
            return call(parameters)
        # A cursor that is given the same statement again keeps its adapters, which saves a fifth.
        cursor = self._cursor_for(text)
        cursor.execute(sql.with_placeholders(text), parameters)
        rows = cursor.fetchall() if cursor.rownumber is not None else []
        if cursor.pgresult:
            cursor.pgresult.clear()
        return rows

    def _watched(self, exchange: Exchange) -> Exchange:
        try:
            wanted = next(exchange)
            while True:
                wanted = exchange.send((yield wanted) or (yield from self._outwait(wanted)))
        except StopIteration as end:
            return end.value

    def _outwait(self, wanted: object) -> Exchange:
        is_served = True
        while is_served:
            ask_at = time.monotonic() + self.silence_seconds
            while time.monotonic() < ask_at:
                if ready := (yield wanted):
                    return ready
            is_served = self._may_ask and self._is_being_served()
        if ready := (yield wanted):  # The answer may have come while the server was being asked.
            return ready
        raise psycopg.OperationalError(f"no answer came within {self.silence_seconds} s")

    def _is_being_served(self) -> bool:
        parameters: dict[str, object] = {"pid": self.backend, "seconds": self.silence_seconds / 2}
        try:
            with closing(self._unchecked(self._settings)) as other:
                return bool(other.fetch(_STATEMENTS["is_being_served"], parameters)[0][0])
        except psycopg.OperationalError:
            return False

    @cached_property
    def _cursor_for(self) -> Any:
        return lru_cache(_MAX_CURSORS)(lambda _text: self.cursor(binary=True))

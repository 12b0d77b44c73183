"""Sealing every stored body with the first key, beside running workers.

1. The other keys are retired, and the writes that began before that are waited for.
2. Each body is replaced if it is still as it was read, until a whole pass finds none to replace.
3. The other keys are taken off the record.

No progress is stored, since a body shows which key opens it. So it can be killed at any point.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any

from ...domain.errors import ArgumentError, DatabaseError
from ..database import cipher
from ..database.base import Database, Scan
from ..database.cipher import KeyRecord
from ..database.keys import KEY_VARIABLE, SEALED
from ..database.sealed_columns import SEALED_COLUMNS, Replacement, SealedColumn

_ROWS_PER_PAGE = 500
_BYTES_PER_PAGE = 2**20
_PAUSE_SECONDS = 0.1


@dataclass(slots=True)
class Outcome:
    rewritten: Counter[str] = field(default_factory=Counter)
    unreadable: Counter[str] = field(default_factory=Counter)
    """No key opens these, so they were left as they are. Both are counted by table."""


class Rekeying:
    def __init__(self, database: Database, progress: Callable[[int], object]) -> None:
        if not database.cipher.is_on:
            raise ArgumentError(
                f"No key was given. Set ${KEY_VARIABLE} to the new key, a comma, and the old key."
            )
        self._database = database
        self._cipher = database.cipher
        self._key, *self._others = database.cipher.keys
        self._progress = progress
        self._outcome = Outcome()

    def run(self, on_waiting: Callable[[], object]) -> Outcome:
        """`on_waiting` is called if a transaction that was already open holds it up."""
        self._database.before_write()
        begun = self._cipher.change_record(self._retiring_others)
        if len(begun.checks) > 1:
            time.sleep(cipher.TRUSTED_SECONDS)
        self._outwait_transactions(on_waiting)
        while sum([self._pass_over(column, begun) for column in SEALED_COLUMNS]):
            time.sleep(_PAUSE_SECONDS)
        self._cipher.change_record(partial(self._ended, begun))
        self._database.drop_old_pages()
        return self._outcome

    def _retiring_others(self, record: KeyRecord) -> KeyRecord:
        self._cipher.require_keys(record)
        retired = {*record.retired, *(key.fingerprint for key in self._others)}
        retired.discard(self._key.fingerprint)
        return record.adding(self._key)._replace(retired=tuple(sorted(retired)))

    def _ended(self, begun: KeyRecord, record: KeyRecord) -> KeyRecord:
        ended = begun._replace(checks=tuple(filter(self._key.passes, begun.checks)))
        if record not in (begun, ended):
            raise DatabaseError(
                f"Another process has begun to use another key for {self._database.location}. "
                "Nothing is lost. Run `reins rekey` again with every key, the newest first."
            )
        return ended

    def _outwait_transactions(self, on_waiting: Callable[[], object]) -> None:
        """One may hold a command that was sealed earlier, and that nobody else can see yet."""
        earlier, looks = self._database.open_writers(), 0
        while earlier:
            time.sleep(_PAUSE_SECONDS)
            earlier &= self._database.open_writers()
            if earlier and (looks := looks + 1) == 10:
                on_waiting()

    def _pass_over(self, column: SealedColumn, begun: KeyRecord) -> int:
        """How many bodies needed replacing. One that has changed meanwhile is left to the next."""
        database, outcome, found = self._database, self._outcome, 0
        outcome.unreadable[column.table] = 0
        for page in _pages(database, column):
            if not (replacements := [*self._replacements(column, page)]):
                continue
            self._ended(begun, self._cipher.record())
            began = time.monotonic()
            replace = partial(database.replace_bodies, column, replacements)
            outcome.rewritten[column.table] += database.patiently(replace)
            if database.commits_at_once == 1:  # The other writers poll for the lock.
                time.sleep(min(time.monotonic() - began, _PAUSE_SECONDS))
            found += len(replacements)
            self._progress(outcome.rewritten.total())
        return found

    def _replacements(self, column: SealedColumn, page: list[Any]) -> Iterator[Replacement]:
        for *key, stored in page:
            body = stored if type(stored) is bytes else None
            if body and body.startswith(SEALED):
                if self._key.open(body) is not None:
                    continue
                body = next(filter(None, (other.open(stored) for other in self._others)), None)
            if body:
                yield Replacement(tuple(key), stored, self._key.seal(body))
            elif stored:
                self._outcome.unreadable[column.table] += 1


def _pages(database: Database, column: SealedColumn) -> Iterator[list[Any]]:
    """Each row's key and then its body, as stored."""
    after: tuple[Any, ...] = ()
    while True:
        read = partial(database.at_one_moment, partial(_page, column, after))
        page, is_last = database.patiently(read)
        yield page
        if is_last:
            return
        after = page[-1][:-1]


def _page(column: SealedColumn, after: tuple[Any, ...], scan: Scan) -> tuple[list[Any], bool]:
    key = ", ".join(column.key)
    bound: dict[str, object] = dict(zip(column.key, after, strict=False))
    where = f"WHERE ({key}) > ({', '.join(f':{name}' for name in bound)})" if after else ""
    rest = f"FROM {column.table} {where} ORDER BY {key} LIMIT :limit"
    sizes = [*scan(f"SELECT length({column.name}) {rest}", bound | {"limit": _ROWS_PER_PAGE})]
    totals = accumulate(size or 0 for (size,) in sizes)
    limit = max(sum(total <= _BYTES_PER_PAGE for total in totals), 1)
    page = [*scan(f"SELECT {key}, {column.name} {rest}", bound | {"limit": limit})]
    return page, len(sizes) <= limit < _ROWS_PER_PAGE

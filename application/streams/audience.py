"""The readers of one process, the runs that they follow, and what each is to be given next.

Chunks are read first, and runs after them. So no chunk is judged by a run that is older than it.
A wait or the end is told only after a read that began when it was already known, so that it comes
after every chunk before it.
"""

import json
from collections import defaultdict
from collections.abc import Container, Iterable
from functools import partial
from itertools import chain

from ...domain.errors import DatabaseError, ReinsError
from ...domain.run.aggregate import Run
from ...infrastructure.chunks import reading
from ...infrastructure.chunks.reading import Page
from ...infrastructure.event_log.run_repository import Tracked, not_found
from ...infrastructure.projections import receipt_table
from ...infrastructure.store import Store
from .readers import Batch, Reader

_NO_PAGE = Page()
_MOST_EVENTS_TO_SEARCH = 1000


class Audience:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.readers: dict[Reader, tuple[str, ...]] = {}
        """With the notices that concern each. The first is its run's id."""
        self.due: dict[Reader, None] = {}
        """Those for whom there may be something new, in the order in which they are served."""
        self._concerned: defaultdict[str, dict[Reader, None]] = defaultdict(dict)
        self._runs: dict[str, Tracked] = {}
        self._stale: set[str] = set()
        self._tokens: dict[tuple[str, int], Container[str]] = {}
        """By run and version, those in its later events. They are kept for one serving."""

    def add(self, reader: Reader) -> None:
        self.readers[reader] = notices = (reader.focus.run_id, *reader.source.notices)
        for notice in notices:
            self._concerned[notice][reader] = None
        self._stale.add(reader.focus.run_id)
        self.due[reader] = None
        reader.has_joined, reader.focused_at, reader.settled_at = True, 0, 0

    def remove(self, reader: Reader) -> None:
        self.due.pop(reader, None)
        for notice in dict.fromkeys(self.readers.pop(reader, ())):
            del self._concerned[notice][reader]
            if not self._concerned[notice]:
                del self._concerned[notice]
                self._runs.pop(notice, None)
                self._stale.discard(notice)

    def alert(self, notices: Iterable[str], *, has_run_changed: bool) -> None:
        for notice in notices:
            if readers := self._concerned.get(notice):
                self.due |= readers
                if has_run_changed:
                    self._stale.update(reader.focus.run_id for reader in readers)

    def alert_all(self) -> None:
        self.due |= dict.fromkeys(self.readers)

    def check_runs(self) -> None:
        """The readers of those that have changed become due."""
        self._catch_up({*self._runs})

    def serve(self, readers: list[Reader]) -> dict[Reader, Batch]:
        """One who gets no batch goes on waiting."""
        pages = self._read(readers)
        unreadable = self._catch_up(
            {each.focus.run_id for each in readers if self._doubts_run(each, pages.get(each))}
        )
        self._tokens.clear()
        batches = {}
        for reader in readers:
            del self.due[reader]
            try:
                if error := unreadable.get(reader.focus.run_id):
                    raise error
                if batch := self._next_batch(reader, pages.get(reader, _NO_PAGE)):
                    batches[reader] = batch
            except ReinsError as error:
                batches[reader] = Batch(error=error)
        return batches

    def _read(self, readers: list[Reader]) -> dict[Reader, Page]:
        cursors = {r: (r.focus.run_id, r.cursor.number) for r in readers if r.focus.visits}
        distinct = [*dict.fromkeys(cursors.values())]
        pages = dict(zip(distinct, reading.pages(self._store.database, distinct), strict=True))
        return {reader: pages[cursor] for reader, cursor in cursors.items()}

    def _doubts_run(self, reader: Reader, page: Page | None) -> bool:
        focus = reader.focus
        if focus.is_over or focus.run_id in self._stale or focus.run_id not in self._runs:
            return True
        version = self._runs[focus.run_id].run.version
        return bool(page and page.pieces and max([each.token for each in page.pieces]) > version)

    def _catch_up(self, run_ids: set[str]) -> dict[str, DatabaseError]:
        """A run that is gone is forgotten."""
        runs, unreadable = self._runs, {}
        versions = {each: runs[each].run.version for each in sorted(run_ids) if each in runs}
        wanted: dict[str, Tracked | None] = dict.fromkeys(sorted(run_ids - versions.keys()))
        fetch = self._store.database.fetch
        for run_id, version in fetch("moved_on", versions=json.dumps(versions)) if versions else ():
            known = runs.pop(run_id)
            wanted[run_id] = known if version > known.run.version else None
        self._stale -= run_ids
        self.alert(wanted, has_run_changed=False)
        for run_id, found in self._store.runs.get_many(wanted).items() if wanted else ():
            if isinstance(found, DatabaseError):
                unreadable[run_id] = found
            else:
                runs[run_id] = found
        return unreadable

    def _next_batch(self, reader: Reader, page: Page) -> Batch | None:
        tracked = self._runs.get(reader.focus.run_id)
        run = tracked.run if tracked else None
        has_changed = run is None or run.version != reader.focused_at
        if has_changed and self._refocus(reader, run):
            return None
        if run is None:
            raise not_found(reader.focus.run_id)
        focus, cursor = reader.focus, reader.cursor
        chunks = cursor.advance(run, page.pieces, focus.visits) if focus.visits else None
        if page.is_full or has_changed:
            self.due[reader] = None
        elif focus.is_over:
            return Batch(chunks or (), is_last=True)
        elif reader.settled_at != run.version:
            reader.settled_at = run.version
            if waiting := cursor.settle(run, focus.visits):
                return Batch(chain(chunks or (), waiting))
        return Batch(chunks) if chunks else None

    def _refocus(self, reader: Reader, run: Run | None) -> bool:
        """Whether it now looks elsewhere, so that what was read for it does not count."""
        before = reader.focus
        if not (run and self._is_still_in_line(reader, run)):
            reader.focus = reader.source.focus(run)
        reader.focused_at = run.version if run else 0
        if reader.focus == before:
            return False
        if reader.focus.run_id != before.run_id:
            self.remove(reader)
            self.add(reader)
        if before.visits is None:
            reader.skip_earlier_steps(self._store.database)
        self.due[reader] = None
        return True

    def _is_still_in_line(self, reader: Reader, run: Run) -> bool:
        """Or each turn of a conversation would cost a query for every message behind it."""
        if reader.focus.visits is not None or reader.focus.is_over or run.has_ended:
            return False
        tokens = partial(self._tokens_since, run, reader.focused_at)
        return reader.source.is_still_in_line(run, tokens)

    def _tokens_since(self, run: Run, version: int) -> Container[str] | None:
        """None if one reader had better look its own up."""
        if not (version and 0 < run.version - version <= _MOST_EVENTS_TO_SEARCH):
            return None
        if (run.id, version) not in self._tokens:
            events = self._store.runs.history(run.id, version, run.version)
            self._tokens[run.id, version] = receipt_table.rows_of(run, events)
        return self._tokens[run.id, version]

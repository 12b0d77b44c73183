"""The log, as the eventsourcing library's event store and notification log expect it."""

import threading
from collections import deque
from collections.abc import Sequence
from typing import Any
from uuid import UUID

from eventsourcing.persistence import (
    ApplicationRecorder,
    Notification,
    NotSupportedError,
    StoredEvent,
    Subscription,
)

from ..database.base import Reader
from . import paging
from .paging import Entry, Pager

_NO_LIMIT = 2**62
_EVENTS_AT_ONCE = 200


class Recorder(ApplicationRecorder):
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def select_events(
        self,
        originator_id: UUID | str,
        *,
        gt: int | None = None,
        lte: int | None = None,
        desc: bool = False,
        limit: int | None = None,
    ) -> list[StoredEvent]:
        rows = self._reader.fetch(
            "latest_events" if desc else "events",
            id=str(originator_id),
            after=gt or 0,
            up_to=_NO_LIMIT if lte is None else lte,
            limit=_NO_LIMIT if limit is None else limit,
        )
        return [StoredEvent(originator_id, *row) for row in rows]

    def select_notifications(
        self,
        start: int | None,
        limit: int,
        stop: int | None = None,
        topics: Sequence[str] = (),
        *,
        inclusive_of_start: bool = True,
    ) -> list[Notification]:
        pager = Pager(self._reader, (start or 0) - inclusive_of_start, stop)
        found: list[Notification] = []
        while len(found) < limit and not pager.pause:
            found += _notifications(pager.next_page(limit), topics)
        return found[:limit]

    def max_notification_id(self) -> int | None:
        return paging.last_position(self._reader) or None

    def insert_events(self, stored_events: Sequence[StoredEvent], **kwargs: Any) -> None:
        raise NotSupportedError("Events are appended only together with their projections.")

    def subscribe(self, gt: int | None = None, topics: Sequence[str] = ()) -> Subscription[Any]:
        return _Subscription(self, Pager(self._reader, gt or 0), topics)


class _Subscription(Subscription[Recorder]):
    """It polls, closely while the log is moving, so that no commit has to announce itself."""

    def __init__(self, recorder: Recorder, pager: Pager, topics: Sequence[str]) -> None:
        super().__init__(recorder, pager.position, topics)
        self._pager = pager
        self._page: deque[Notification] = deque()
        self._stopped = threading.Event()

    def stop(self) -> None:
        super().stop()
        self._stopped.set()

    def __next__(self) -> Notification:
        while not self._stopped.wait(self._pager.pause):
            if self._page:
                return self._page.popleft()
            self._page += _notifications(self._pager.next_page(_EVENTS_AT_ONCE), self._topics)
        raise StopIteration


def _notifications(page: list[Entry], topics: Sequence[str]) -> list[Notification]:
    wanted = (entry for entry in page if not topics or entry.topic in topics)
    return [Notification(*entry[:3], entry.body or b"", entry.position) for entry in wanted]

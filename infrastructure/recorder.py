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

from .database import Reader

_NO_LIMIT = 2**62
_EVENTS_AT_ONCE = 200
_QUICKEST_POLL_SECONDS = 0.01
_SLOWEST_POLL_SECONDS = 0.25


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
        after, found = (start or 0) - inclusive_of_start, list[Notification]()
        up_to = _NO_LIMIT if stop is None else stop
        while len(found) < limit and (
            rows := self._reader.fetch("log", after=after, up_to=up_to, limit=limit)
        ):
            found += [Notification(*row) for row in rows if not topics or row[2] in topics]
            after = rows[-1][-1]
        return found[:limit]

    def max_notification_id(self) -> int | None:
        position: int | None = self._reader.fetch("last_position")[0][0]
        return position

    def insert_events(self, stored_events: Sequence[StoredEvent], **kwargs: Any) -> None:
        raise NotSupportedError("Events are appended only together with their projections.")

    def subscribe(self, gt: int | None = None, topics: Sequence[str] = ()) -> Subscription[Any]:
        return _Subscription(self, gt, topics)


class _Subscription(Subscription[Recorder]):
    """It polls, closely while the log is moving, so that no commit has to announce itself."""

    def __init__(self, recorder: Recorder, gt: int | None, topics: Sequence[str]) -> None:
        super().__init__(recorder, gt, topics)
        self._page: deque[Notification] = deque()
        self._stopped = threading.Event()

    def stop(self) -> None:
        super().stop()
        self._stopped.set()

    def __next__(self) -> Notification:
        pause = 0.0
        while not self._stopped.wait(pause):
            if self._page:
                return self._page.popleft()
            read = self._recorder.select_notifications(
                self._last_notification_id, _EVENTS_AT_ONCE, inclusive_of_start=False
            )
            self._page += [one for one in read if not self._topics or one.topic in self._topics]
            if read:
                self._last_notification_id, pause = read[-1].id, 0.0
            else:
                pause = min(2 * pause + _QUICKEST_POLL_SECONDS, _SLOWEST_POLL_SECONDS)
        raise StopIteration

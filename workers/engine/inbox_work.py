"""Turning the claimed commands of the inbox into events. Each large one is done by itself."""

import json
from collections.abc import Collection
from concurrent.futures import Future
from functools import partial

from ...application.runtime import Runtime
from ...infrastructure.commit.writer import LARGE_BYTES, MAX_BATCH_BYTES
from ..handlers.time_sharing import quick_switching
from .background import Background


class InboxWork:
    def __init__(self, runtime: Runtime, background: Background) -> None:
        self._runtime = runtime
        self._background = background
        self._large: dict[str, None] = {}
        self._under_way: Future[None] | None = None

    @property
    def is_working(self) -> bool:
        return bool(self._large or self._under_way)

    @property
    def can_go_on(self) -> bool:
        return bool(self._large) and not self._under_way

    def process(self, stream_ids: Collection[str]) -> None:
        """A command is large too if its run is, since that has to be loaded."""
        store, small, room = self._runtime.store, [], MAX_BATCH_BYTES
        sizes = dict(store.database.fetch("inbox_sizes", ids=json.dumps([*stream_ids])))
        weights = store.runs.weigh(dict.fromkeys(stream_ids))
        for stream_id in stream_ids:
            size = sizes.get(stream_id, 0) + weights.get(stream_id, 0)
            if size < min(LARGE_BYTES, room):
                small.append(stream_id)
                room -= size
            else:
                self._large[stream_id] = None
        self._runtime.inbox.process_readable(small)

    def follow_large(self) -> bool:
        """Returns whether one has ended, and so may have made work due. Or else begins the next."""
        if (ended := self._under_way) and ended.done():
            self._under_way = None
            ended.result()
            return True
        if self.can_go_on:
            del self._large[stream_id := next(iter(self._large))]
            self._under_way = self._background.start(partial(self._process_large, stream_id))
        return False

    def _process_large(self, stream_id: str) -> None:
        with quick_switching:
            self._runtime.inbox.process_readable([stream_id])

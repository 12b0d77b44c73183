"""An answer of server-sent events. While it has none to send, it costs only a rare keep-alive."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from fastapi import Response
from starlette.types import Receive, Scope, Send

from ..site_state import SiteState

_KEEP_ALIVE_SECONDS = 25.0  # Proxies commonly close a connection after 30 or 60 s of silence.
_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
_OPENING = "retry: 1000\n\n"

EVENT_SCHEMA = {
    "type": "object",
    "properties": {
        "id": {"type": "string"},
        "event": {"type": "string"},
        "data": {"type": "string"},
    },
}


def event(position: int, data: str, name: str | None = None) -> str:
    """`data` must be one line, as JSON is."""
    named = f"event: {name}\n" if name else ""
    return f"id: {position}\n{named}data: {data}\n\n"


class EventStreamResponse(Response):
    """It ends with its events, when its reader goes, or when the site closes.

    The next events are not asked for until the connection has taken the last.
    """

    media_type = "text/event-stream"

    def __init__(
        self,
        site: SiteState,
        events: AsyncGenerator[str, None],
        status_code: int = 200,
        opening: str = _OPENING,
    ) -> None:
        self._site, self._events, self._opening = site, events, opening
        self.status_code, self.background = status_code, None
        self.init_headers(_HEADERS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = {"status": self.status_code, "headers": self.raw_headers}
        await send({"type": "http.response.start", **start})
        await _write(send, self._opening)
        sending, gone = map(asyncio.create_task, (self._send_all(send), _disconnect(receive)))
        tasks, first = {sending, gone}, asyncio.FIRST_COMPLETED
        try:
            with self._site.cancelling_on_close(sending):
                while not (
                    await asyncio.wait(tasks, timeout=_KEEP_ALIVE_SECONDS, return_when=first)
                )[0]:
                    await _write(send, ": keep-alive\n\n")
        finally:
            for task in tasks:
                task.cancel()
        if sending.done() and not sending.cancelled():
            sending.result()
        await send({"type": "http.response.body"})

    async def _send_all(self, send: Send) -> None:
        async with aclosing(self._events):
            async for text in self._events:
                await _write(send, text)


async def _write(send: Send, text: str) -> None:
    await send({"type": "http.response.body", "body": text.encode(), "more_body": True})


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass

"""Sending a call under its hold. The SDKs retry above this, so each attempt has its own."""

import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, ExitStack, aclosing, contextmanager
from dataclasses import dataclass

import httpx2

from reins import BudgetExceededError, CallRefusedError

from .events import EventReader
from .meter import Call, Meter
from .usage import parsed


@dataclass
class MeteredTransport(httpx2.BaseTransport):
    meter: Meter
    inner: httpx2.BaseTransport

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        with ExitStack() as held:
            with _refusing(request):
                if not (wire := self.meter.format_of(request)):
                    return self.inner.handle_request(request)
                request.read()
                call = self.meter.call(wire, request)
                held.enter_context(call.turn)
            with _sending(call):
                response = self.inner.handle_request(call.request)
            if call.settle_if_unbilled(response):
                return response
            if reader := call.reader(response):
                return _streamed(response, _Events(call, response, reader, held.pop_all()))
            call.settle(parsed(response.read()))
            return response


@dataclass
class AsyncMeteredTransport(httpx2.AsyncBaseTransport):
    meter: Meter
    inner: httpx2.AsyncBaseTransport

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        async with AsyncExitStack() as held:
            with _refusing(request):
                if not (wire := self.meter.format_of(request)):
                    return await self.inner.handle_async_request(request)
                await request.aread()
                call = self.meter.call(wire, request)
                await held.enter_async_context(call.turn)
            with _sending(call):
                response = await self.inner.handle_async_request(call.request)
            if call.settle_if_unbilled(response):
                return response
            if reader := call.reader(response):
                return _streamed(response, _AsyncEvents(call, response, reader, held.pop_all()))
            call.settle(parsed(await response.aread()))
            return response


@dataclass
class _Events(httpx2.SyncByteStream):
    """Settled before the last event is passed on, since a caller may stop there and not close."""

    call: Call
    response: httpx2.Response
    reader: EventReader
    held: ExitStack | None

    def __iter__(self) -> Iterator[bytes]:
        self.call.turn.resume()
        for data in self.response.iter_bytes():
            events = self.reader.feed(data)
            if self.reader.is_complete:
                self._settle()
            self.call.turn.pause()
            yield events
            self.call.turn.resume()
        rest = self.reader.flush()
        self._settle()
        yield rest

    def close(self) -> None:
        self._settle()
        self.response.close()

    def _settle(self) -> None:
        held, self.held = self.held, None
        if held:
            with held:
                self.call.settle(self.reader.reply)


@dataclass
class _AsyncEvents(httpx2.AsyncByteStream):
    call: Call
    response: httpx2.Response
    reader: EventReader
    held: AsyncExitStack | None

    async def __aiter__(self) -> AsyncIterator[bytes]:
        self.call.turn.resume()
        async with aclosing(self.response.aiter_bytes()) as pieces:
            async for data in pieces:
                events = self.reader.feed(data)
                if self.reader.is_complete:
                    await self._settle()
                self.call.turn.pause()
                yield events
                self.call.turn.resume()
        rest = self.reader.flush()
        await self._settle()
        yield rest

    async def aclose(self) -> None:
        await self._settle()
        await self.response.aclose()

    async def _settle(self) -> None:
        held, self.held = self.held, None
        if held:
            async with held:
                self.call.settle(self.reader.reply)


def _streamed(response: httpx2.Response, events: _Events | _AsyncEvents) -> httpx2.Response:
    """Its events are no longer compressed, and may be one fewer."""
    events.call.turn.pause()
    headers = response.headers.copy()
    for name in ("content-encoding", "content-length"):
        headers.pop(name, None)
    return httpx2.Response(
        response.status_code, headers=headers, stream=events, extensions=response.extensions
    )


@contextmanager
def _sending(call: Call) -> Iterator[None]:
    try:
        yield
    except httpx2.TransportError as error:
        call.failed(error)
        raise


@contextmanager
def _refusing(request: httpx2.Request) -> Iterator[None]:
    try:
        yield
    except (BudgetExceededError, CallRefusedError) as refusal:
        if "anthropic-version" not in request.headers or "anthropic" not in sys.modules:
            raise
        from .anthropic_errors import passed_through

        raise passed_through(refusal) from refusal

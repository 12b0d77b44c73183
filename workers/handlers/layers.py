"""Calling a handler inside its app's middleware, outermost first.

Middleware can replace a handler's exception but not swallow it, since there would be no result.
"""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any

from ...application.registry.middleware import Middleware
from ...domain.retries import NonRetryableError
from .context import Context

_ENDED = object()


def call(layers: Sequence[Middleware], ctx: Context, handler: Callable[[], object]) -> object:
    """On a sync handler's thread."""
    if not layers:
        return handler()
    inner = partial(call, layers[1:], ctx, handler)
    if layers[0].is_async:
        return _call_beside_a_loop(layers[0], ctx, inner)
    with _Layer(layers[0], ctx):
        return inner()


async def call_async(
    layers: Sequence[Middleware], ctx: Context, handler: Callable[[], Awaitable[object]]
) -> object:
    """In an async handler's task."""
    if not layers:
        return await handler()
    if layers[0].is_async:
        async with _Layer(layers[0], ctx):
            return await call_async(layers[1:], ctx, handler)
    with _Layer(layers[0], ctx):
        return await call_async(layers[1:], ctx, handler)


def _call_beside_a_loop(layer: Middleware, ctx: Context, inner: Callable[[], object]) -> object:
    """One task runs both halves. Its loop stands still between them, so the handler finds none."""
    context = contextvars.copy_context()
    with closing(asyncio.new_event_loop()) as loop:
        entered, called = loop.create_future(), loop.create_future()

        async def halves() -> BaseException | None:
            try:
                async with _Layer(layer, ctx):
                    entered.set_result(None)
                    if (error := await called) is not None:
                        raise error
            except BaseException as error:  # noqa: BLE001 (it is raised again outside the loop)
                return error
            return None

        task = loop.create_task(halves(), context=context)
        loop.run_until_complete(asyncio.wait([task, entered], return_when=asyncio.FIRST_COMPLETED))
        result = None
        if not task.done():
            try:
                result = context.run(inner)
            except BaseException as error:  # noqa: BLE001 (the task raises it again)
                called.set_result(error)
            else:
                called.set_result(None)
        raised = loop.run_until_complete(task)
        loop.run_until_complete(loop.shutdown_asyncgens())
    if raised is not None:
        raise raised
    return result


class _Layer:
    """As `contextlib.contextmanager`, with errors that name the middleware."""

    def __init__(self, middleware: Middleware, ctx: Context) -> None:
        self._name = middleware.name
        self._generator = middleware.function(ctx)

    def __enter__(self) -> None:
        if next(self._generator, _ENDED) is _ENDED:
            raise self._misuse("ended without yielding, so the handler was not called")

    def __exit__(self, kind: object, error: BaseException | None, trace: Any) -> None:
        with _Resuming(error, StopIteration):
            self._generator.send(None) if error is None else self._generator.throw(error)
            with suppress(RuntimeError):  # It yields yet again.
                self._generator.close()
            raise self._misuse("yielded a second time")

    async def __aenter__(self) -> None:
        if await anext(self._generator, _ENDED) is _ENDED:
            raise self._misuse("ended without yielding, so the handler was not called")

    async def __aexit__(self, kind: object, error: BaseException | None, trace: Any) -> None:
        with _Resuming(error, StopAsyncIteration):
            await (self._generator.asend(None) if error is None else self._generator.athrow(error))
            with suppress(RuntimeError):
                await self._generator.aclose()
            raise self._misuse("yielded a second time")

    def _misuse(self, what: str) -> NonRetryableError:
        return NonRetryableError(
            f"The middleware {self._name!r} {what}. It must yield exactly once."
        )


class _Resuming:
    """Lets out only a new exception. The handler's own goes on, with the traceback that it had."""

    def __init__(self, error: BaseException | None, end: type[Exception]) -> None:
        self._error = error
        self._trace = None if error is None else error.__traceback__
        self._end = end

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, raised: BaseException | None, trace: object) -> bool:
        if self._error is not None:
            self._error.__traceback__ = self._trace
        if isinstance(self._error, StopIteration | StopAsyncIteration) and kind is RuntimeError:
            raised = raised and raised.__cause__  # No generator lets these out as they are.
        return raised is self._error or isinstance(raised, self._end)

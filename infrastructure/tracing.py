"""OpenTelemetry spans. A process that has set no tracer provider makes none, and imports nothing.

A run keeps the context of its dispatch span, so whichever process works on it can go on from there.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Literal, Protocol, TypeVar, TypeVarTuple

from ..domain.failure import Failure
from ..domain.values import ids
from .logger import logger

if TYPE_CHECKING:
    from opentelemetry.propagators.textmap import TextMapPropagator
    from opentelemetry.trace import Span, Tracer

Carrier = dict[str, str]
"""The W3C headers `traceparent` and `tracestate`. Baggage is left out, since it would be stored."""
Attributes = dict[str, str | int | None]

Ids = TypeVar("Ids", str, list[str])
Ts = TypeVarTuple("Ts")


class Ending(Protocol):
    def end(self, end_time: int | None = None) -> None: ...


def is_on() -> bool:
    if "opentelemetry.trace" not in sys.modules:
        return False
    trace = _api()  # Many libraries import it, so this must be quick too.
    kind = type(trace.get_tracer_provider())
    return kind is not trace.ProxyTracerProvider and kind is not trace.NoOpTracerProvider


def around_dispatch(workflow: str, dispatch: Callable[[*Ts], Ids], *args: *Ts) -> Ids:
    """Make the call in a span beneath the caller's own."""
    if not is_on():
        return dispatch(*args)
    from opentelemetry.trace import SpanKind

    with _tracer().start_as_current_span(
        f"dispatch {workflow}", kind=SpanKind.PRODUCER, attributes={"reins.workflow": workflow}
    ) as span:
        started = dispatch(*args)
        if isinstance(started, str):
            span.set_attribute("reins.run_id", started)
        else:
            span.set_attribute("reins.runs", len(started))
        return started


def current() -> Carrier | None:
    """What a run that is dispatched here and now should keep."""
    if not is_on():
        return None
    from opentelemetry import trace

    return carrier_of(trace.get_current_span())


def carrier_of(span: Span) -> Carrier | None:
    from opentelemetry import trace

    carrier: Carrier = {}
    _propagator().inject(carrier, trace.set_span_in_context(span))
    return carrier or None


def start(
    name: str,
    parent: Carrier | None,
    kind: Literal["PRODUCER", "CONSUMER", "INTERNAL"],
    attributes: Attributes,
    at: datetime | None = None,
) -> Span:
    """With no parent it begins a trace, whatever span the worker itself was started in."""
    from opentelemetry.trace import INVALID_SPAN, SpanKind

    with _sparing_the_run():
        return _tracer().start_span(
            name,
            _propagator().extract(parent or {}),
            SpanKind[kind],
            {f"reins.{key}": value for key, value in attributes.items() if value is not None},
            start_time=_nanoseconds(at),
        )
    return INVALID_SPAN


def end(span: Ending, at: datetime | None = None) -> None:
    with _sparing_the_run():
        span.end(_nanoseconds(at))


def enter(span: Span) -> None:
    """Make it the current span, for as long as the present `contextvars` context lasts."""
    from opentelemetry import context, trace

    context.attach(trace.set_span_in_context(span))


def fail(span: Span, error_type: str, failure: Failure) -> None:
    from opentelemetry.trace import StatusCode

    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR, str(failure))
    if failure.traceback:
        exception = {
            "exception.type": failure.error_type or error_type,
            "exception.message": failure.message,
            "exception.stacktrace": failure.traceback,
        }
        span.add_event("exception", exception)


@contextmanager
def _sparing_the_run() -> Iterator[None]:
    """Samplers and processors are the user's code, on threads that a worker cannot lose."""
    try:
        yield
    except Exception:  # noqa: BLE001 (a span is worth less than a run)
        logger.exception("A span was lost")


def _nanoseconds(at: datetime | None) -> int | None:
    return None if at is None else ids.to_microseconds(at) * 1000


@cache
def _api() -> ModuleType:
    from opentelemetry import trace

    return trace


@cache
def _tracer() -> Tracer:
    """A process sets its provider once."""
    from opentelemetry import trace

    return trace.get_tracer("reins")


@cache
def _propagator() -> TextMapPropagator:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator()

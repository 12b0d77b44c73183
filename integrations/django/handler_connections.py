"""Giving each handler call ORM connections of its own, as Django does for each request.

Django keeps a connection for each thread. None outlives its call here, whatever `CONN_MAX_AGE` is,
so none goes stale, and none is left behind on a thread that is idle or has ended.
"""

import asyncio
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

import django
from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.apps import apps
from django.db import connections, reset_queries
from django.db.backends.signals import connection_created

from ... import Context

_opened: ContextVar[list[Any]] = ContextVar("reins_django_connections")
_shared: WeakSet[Any] = WeakSet()
"""Those on a thread that handlers share, as with `asyncio.to_thread`. One may be in use."""
_lock = threading.Lock()


def own_connections(ctx: Context) -> Iterator[None]:
    if not apps.ready:
        django.setup()
    _doubt_shared_connections()
    # Async queries would otherwise queue for one thread of the process. This one is made on demand.
    scope = ThreadSensitiveContext()
    opened: list[Any] = []
    tokens = SyncToAsync.thread_sensitive_context.set(scope), _opened.set(opened)
    try:
        yield
    finally:
        SyncToAsync.thread_sensitive_context.reset(tokens[0])
        _opened.reset(tokens[1])
        with _lock:
            _shared.update(opened)
        if executor := SyncToAsync.context_to_thread_executor.pop(scope, None):
            executor.submit(_close)
            executor.shutdown(wait=False)
        if asyncio._get_running_loop() is None:
            _close()


def _close() -> None:
    reset_queries()
    for connection in connections.all(initialized_only=True):
        with _lock:
            _shared.discard(connection)
        if connection.in_atomic_block:  # Left open, and Django would refuse to connect it again.
            del connections[connection.alias]
        connection.close()


def _doubt_shared_connections() -> None:
    """Django then tries each before its next query, and connects again if it must."""
    with _lock:
        others = [*_shared]
    for connection in others:
        if not connection.in_atomic_block:
            connection.health_check_enabled, connection.health_check_done = True, False


def _on_connecting(connection: Any, **_: object) -> None:
    if (opened := _opened.get(None)) is None:
        return
    opened.append(connection)
    if getattr(connection, "pool", None) and not connection.is_usable():
        connection.close()  # The pool drops it, and gives the next.
        connection.connect()


connection_created.connect(_on_connecting)

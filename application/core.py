"""What every part of `Reins` stands on: the app's code, its database, and changing a run."""

import os
import secrets
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from typing import Any, Self

from ..domain import ids
from ..domain.ids import RunId
from ..domain.run import Run
from ..infrastructure.cipher import Cipher
from ..infrastructure.database import open_database
from ..infrastructure.store import Store
from ..infrastructure.writes import Write, turn_after
from . import options
from .catalog import Catalog
from .inbox import Inbox
from .registry import Registry

Lifespan = Callable[..., AbstractAsyncContextManager[Any]]

DEFAULT_URL = "sqlite:///reins.db"
URL_VARIABLE = "REINS_DATABASE_URL"

_CONFLICTS_BEFORE_RELOAD = 8

redirected_url: ContextVar[str | None] = ContextVar("redirected_url", default=None)
"""The command line sets this while it imports an app, to choose the database that the app opens."""


def default_url() -> str:
    return os.environ.get(URL_VARIABLE) or DEFAULT_URL


class Core:
    def __init__(
        self,
        url: str | None = None,
        *,
        lifespan: Lifespan | None = None,
        default_limits: Mapping[str, int] | None = None,
        encryption_key: str | None = None,
    ) -> None:
        """Nothing connects until first use.

        `url` defaults to `$REINS_DATABASE_URL`, and then to `sqlite:///reins.db`. Each worker
        enters `lifespan()` once, and what it yields is `ctx.deps`. `default_limits` fills in the
        limits that a workflow does not set. `encryption_key`, or `$REINS_ENCRYPTION_KEY`,
        encrypts the events at rest.
        """
        with options.defining("Reins()"):
            self._lifespan: Lifespan | None = options.lifespan(lifespan)
            self._default_limits = options.limits({} if default_limits is None else default_limits)
        self._registry = Registry()
        self._url = default_url() if url is None else url
        self._cipher = Cipher(encryption_key)
        self._use(self._open(redirected_url.get() or self._url))

    def close(self) -> None:
        """Close the connections. A later call would open new ones."""
        self._store.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Reins on {self._store.database.location}>"

    def _open(self, url: str, *, may_create: bool = True) -> Store:
        return Store(open_database(url, self._cipher, may_create=may_create))

    def _use(self, store: Store) -> None:
        self._store = store
        self._catalog = Catalog(store, self._registry)
        self._inbox = Inbox(store, self._catalog, self._registry)

    def _load(self, run_id: RunId) -> Run:
        return self._inbox.load(ids.run_id(run_id)).run

    def _change(self, run_id: RunId, decide: Callable[[Run], object]) -> Run:
        """Load, decide and commit. If another writer got there first, catch up and decide again."""
        store, run_id, holder = self._store, ids.run_id(run_id), secrets.token_hex(8)
        known, conflicts = None, 0
        while True:
            known = self._inbox.load(run_id, known)
            tracked, write = known.copy(), Write()
            run = tracked.edit().at(store.clock.now())
            decide(run)
            if not run.new_events:
                return run
            tracked.save(write, turn=turn_after(conflicts, holder, store.clock.seconds()))
            if store.writer.commit(write) is None:
                return run
            conflicts += 1
            known = known if conflicts % _CONFLICTS_BEFORE_RELOAD else None  # It may be purged.

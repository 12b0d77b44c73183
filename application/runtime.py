"""What commands, queries and workers stand on: an app's code, and its database."""

import os
import secrets
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from typing import Any, Self

from ..domain.budgets.units import CostUnit
from ..domain.run.aggregate import Run
from ..domain.values import ids
from ..domain.values.ids import RunId
from ..infrastructure import fork_safety
from ..infrastructure.database import keys
from ..infrastructure.database.writes import Write, turn_after
from ..infrastructure.projections import meter_table
from ..infrastructure.store import Store, open_database
from . import options
from .inbox import Inbox
from .new_runs import RunFactories
from .registry.catalog import Catalog
from .registry.registry import Registry
from .sessions import starting
from .sessions.delivery import Delivery
from .streams.followers import Followers

Lifespan = Callable[..., AbstractAsyncContextManager[Any]]

DEFAULT_URL = "sqlite:///reins.db"
URL_VARIABLE = "REINS_DATABASE_URL"

_CONFLICTS_BEFORE_RELOAD = 8

redirected_url: ContextVar[str | None] = ContextVar("redirected_url", default=None)
"""The command line sets this while it imports an app, to choose the database that the app opens."""


class Runtime:
    def __init__(
        self,
        url: str | Callable[[], str] | None = None,
        lifespan: Lifespan | None = None,
        default_limits: Mapping[str, int] | None = None,
        encryption_key: keys.GivenKeys = None,
    ) -> None:
        with options.defining("Reins()"):
            self.lifespan: Lifespan | None = options.lifespan(lifespan)
            self.default_limits = options.limits({} if default_limits is None else default_limits)
        self.registry = Registry()
        self.run_factories = RunFactories(self.default_limits)
        self._ask_url = url if callable(url) and not redirected_url.get() else None
        url = url() if callable(url) else url
        self.url = (os.environ.get(URL_VARIABLE) or DEFAULT_URL) if url is None else url
        self._keys = keys.read(encryption_key)
        self.use(self.open(redirected_url.get() or self.url))
        self._own_store, self._was_closed, self._moving = self.store, False, fork_safety.Lock()

    def current(self) -> Self:
        """If a function gives the URL, move to where it points now. Not from inside a sandbox."""
        if self._ask_url and self.store is self._own_store:
            with self._moving:
                if (url := self._ask_url()) != self.url or self._was_closed:
                    left, store = self.database, self.open(url)
                    self.use(store)
                    self.url, self._own_store, self._was_closed = url, store, False
                    left.close()
        return self

    def close(self) -> None:
        self._was_closed = True
        self.database.close()

    def open(self, url: str, *, may_create: bool = True) -> Store:
        """Nothing connects until first use."""
        return Store(open_database(url, self._keys, may_create=may_create))

    def use(self, store: Store) -> None:
        """Work on this database from now on."""
        self.store, self.database, self.clock = store, store.database, store.clock
        self.catalog = Catalog(store, self.registry)
        self.followers = Followers(store)
        self.delivery = Delivery(store, self.catalog, self.registry)
        self.inbox = Inbox(store, self.catalog, self.registry, self.delivery)

    def cost_unit(self) -> CostUnit:
        return self.store.cost_unit()

    def load(self, run_id: RunId) -> Run:
        return self.inbox.load(ids.run_id(run_id)).run

    def change(
        self,
        run_id: RunId,
        decide: Callable[[Run], object],
        guard: Callable[[Write], None] = lambda write: None,
    ) -> Run:
        """Load, decide and commit. If another writer got there first, catch up and decide again.

        `guard` adds to the write the conditions on which the decision rests, besides its run.
        """
        run_id, holder, known = ids.run_id(run_id), secrets.token_hex(8), None
        for conflicts, write in enumerate(self.store.writer.tries()):
            is_distrusted = conflicts % _CONFLICTS_BEFORE_RELOAD == 0  # It may have been purged.
            known = self.inbox.load(run_id, None if is_distrusted else known)
            tracked = known.copy()
            run = tracked.edit().at(self.clock.now())
            watch = self.store.warnings.watch(run, meter_table.readings(self.database))
            decide(run)
            if watch:
                self.store.warnings.save(watch, write)
            if run.new_events:
                if run.progress.session:
                    starting.follow(self.store, tracked, write)
                tracked.save(write, turn=turn_after(conflicts, holder, self.clock.seconds()))
                guard(write)
        return run

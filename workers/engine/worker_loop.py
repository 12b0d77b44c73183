"""A worker's life: publish, work in rounds, drain."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from ...application.runtime import Runtime
from ...domain.definitions.routing import Routing
from ...domain.errors import DatabaseUnavailableError
from ...domain.scheduling.due_work import Capabilities
from ...infrastructure.database import wakeups
from ...infrastructure.event_log.run_repository import Tracked
from ...infrastructure.logger import logger
from ...infrastructure.projections import presence
from ...infrastructure.statistics import counting
from ..chores.heartbeat import Heartbeat
from ..chores.tallying import tallying
from ..handlers.launcher import Launcher
from ..handlers.loop_watch import Blockage, LoopWatch
from ..handlers.reports import Handover
from ..handlers.time_sharing import Turns
from . import handovers, watchdog
from .rounds import Engine
from .settings import Settings
from .watchdog import EngineThread

_OUTAGE_PAUSE_SECONDS = 0.2
_TRUCE_PAUSE_SECONDS = 0.02
_HANDOVER_SECONDS = 2.0
"""Before the grace period ends. The engine wakes at least once a second."""


class WorkerLoop:
    def __init__(
        self,
        runtime: Runtime,
        settings: Settings,
        launcher: Launcher,
        loop_watch: LoopWatch | None = None,
    ) -> None:
        self._launcher = launcher
        self._loop_watch = loop_watch
        self._context = watchdog.inherited_context()
        self._runtime = runtime
        self._settings = settings
        self._engine = Engine(runtime, settings, launcher)
        self._capabilities = Capabilities(settings.id, frozenset(), frozenset())
        self._heartbeat = Heartbeat(self._renew, settings.lease_seconds)
        self._is_cut_off = False
        self._revision = -1
        self._published = 0
        self._stop_at = float("inf")

    def begin(self) -> None:
        """A database that has never been reached is an error. Later, it is waited for."""
        self._runtime.database.patiently(self._follow_registry)

    def stop(self, grace_seconds: float) -> None:
        """Any thread may call this."""
        self._stop_at = min(self._stop_at, time.monotonic() + grace_seconds)
        self._engine.slots.is_closed = True
        self._engine.agenda.send(None)

    def work(self, *, until_idle: bool) -> None:
        engine, database = self._engine, self._runtime.database
        with ExitStack() as stack:
            stack.enter_context(tallying(self._runtime.store))
            subscribe = database.wakeups.subscription
            stack.enter_context(self._heartbeat.beating())
            stack.enter_context(subscribe(wakeups.WORK, wakeups.NEW_WORK, self._hint))
            stack.enter_context(
                subscribe(wakeups.WORK, wakeups.INTERRUPTED, engine.agenda.check_soon)
            )
            spare = EngineThread(self._settings.lease_seconds, Turns())
            stack.callback(engine.unwind, spare)  # In case no thread could start.
            stack.callback(self._watched, engine.unwind)
            stack.callback(engine.abandon_all)
            stack.callback(engine.finish_commits)
            if not until_idle:
                stack.enter_context(self._runtime.store.same_process.starting_with(self._start))
            self._watched(partial(self._work_in_rounds, until_idle=until_idle))
        if database.cipher.refusal:
            database.cipher.require_keys()

    def _start(self, routing: Routing, make: Callable[[], Tracked]) -> str | None:
        if self._is_cut_off or self._blockage or self._heartbeat.is_truce:
            return None
        return self._engine.eager_starts.start(self._capabilities, routing, make)

    def _watched(self, work: Callable[[EngineThread], None]) -> None:
        lease = self._settings.lease_seconds
        watchdog.watch(work, self._context, lease, self._engine.leave_behind, self._look)

    def _look(self) -> None:
        self._engine.stragglers.look()
        if self._runtime.database.cipher.refusal:  # It would claim work that it cannot read.
            self.stop(self._settings.grace_seconds)
        if self._loop_watch:
            self._loop_watch.look()

    def _work_in_rounds(self, thread: EngineThread, *, until_idle: bool) -> None:
        while time.monotonic() < self._stop_at:
            self._engine.unwind(thread)
            try:
                if self._round(thread, until_idle=until_idle):
                    if until_idle:  # One page, so that a small job's figures are there at once.
                        counting.catch_up(self._runtime.store, seconds=0)
                    return
            except DatabaseUnavailableError as error:
                if not self._is_cut_off:
                    logger.warning("Waiting for the database: %s", error)
                self._is_cut_off = self._engine.claims.is_hinted = True
                time.sleep(_OUTAGE_PAUSE_SECONDS)

    def _round(self, thread: EngineThread, *, until_idle: bool) -> bool:
        """Returns whether the worker is done."""
        engine = self._engine
        if engine.slots.is_closed:
            engine.room.hand_over(is_urgent=time.monotonic() > self._stop_at - _HANDOVER_SECONDS)
        may_end = (until_idle or engine.slots.is_closed) and not engine.is_working()
        if may_end and engine.slots.is_closed:
            return True
        if may_end := may_end and not self._blockage:
            engine.claims.is_hinted = True
        engine.wait(self._stop_at)
        if self._heartbeat.is_truce:
            time.sleep(_TRUCE_PAUSE_SECONDS)
            return False
        self._follow_registry()
        looks = engine.claims.looks
        capabilities = self._work_around(found) if (found := self._blockage) else self._capabilities
        had_work, has_looked = engine.round(capabilities, thread), engine.claims.looks != looks
        if self._is_cut_off and has_looked:
            self._is_cut_off = False
            logger.warning("The database is back.")
        if had_work or not (may_end and has_looked):
            return False
        return engine.claims.is_drained or engine.slots.is_over_memory

    @property
    def _blockage(self) -> Blockage | None:
        return self._loop_watch.blockage if self._loop_watch else None

    def _work_around(self, blockage: Blockage) -> Capabilities:
        """Leave to other workers whatever needs the event loop."""
        engine, runtime = self._engine, self._runtime
        for attempt in handovers.stranded(blockage, engine.cache, runtime, self._settings.id):
            self._launcher.cancel(attempt)
            engine.agenda.send(Handover(attempt, 0))
        return handovers.without_the_loop(self._capabilities, runtime)

    def _renew(self, seconds: float) -> None:
        run_ids = [*self._engine.cache.in_hand]
        presence.renew(self._runtime.database, self._capabilities, run_ids, seconds)

    def _hint(self) -> None:
        if not self._engine.claims.is_hinted:
            self._engine.claims.is_hinted = True
            self._engine.agenda.send(None)

    def _follow_registry(self) -> None:
        registry, settings = self._runtime.registry, self._settings
        if (revision := registry.revision) == self._revision:
            return
        for blueprint in registry.workflows[self._published :]:
            self._runtime.catalog.publish(blueprint)
            self._published += 1
        handlers, codes = frozenset([*registry.handlers]), frozenset([*registry.functions])
        self._capabilities = Capabilities(settings.id, handlers, codes, settings.queues)
        presence.renew(self._runtime.database, self._capabilities, (), settings.lease_seconds)
        self._revision, self._engine.claims.is_hinted = revision, True

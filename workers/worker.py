"""`Worker`: the four ways to run one."""

import asyncio
import contextlib
import contextvars
import math
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any, Self

from ..application.reins import Reins, runtime_of
from ..domain import arguments
from ..domain.arguments import Duration
from ..domain.errors import ArgumentError, ReinsError
from ..infrastructure.logger import logger
from . import stop_signals
from .chores.sweeping import sweep_now, sweeping
from .engine.settings import Settings, new_worker_id
from .engine.worker_loop import WorkerLoop
from .handlers import exits
from .handlers.launcher import Launcher
from .handlers.loop_watch import LoopWatch

_SIGNAL_SECONDS = 0.5
"""A signal that lands on another thread is handled only when the main thread next wakes."""
_SPARE_THREADS = 32
_UNWIND_SECONDS = 1.0
_BLOCKED_LOOP_SECONDS = 3.0
_WIND_DOWN_SECONDS = 10.0
"""After a second signal. A lifespan may wait for ever, as a pool does for a stuck handler."""
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Worker:
    def __init__(
        self,
        app: Reins,
        concurrency: int = 32,
        lease_seconds: Duration = 30,
        *,
        queues: Collection[str] | None = None,
        grace_seconds: Duration = 25,
        max_memory: int | None = None,
    ) -> None:
        """Runs `concurrency` handlers at once, from `queues`, which defaults to all of them.

        If it dies, its work is taken over after `lease_seconds`. When it is stopped, handlers get
        `grace_seconds` to finish. While it uses more than `max_memory` bytes, it starts nothing.
        """
        if not isinstance(app, Reins):
            raise ArgumentError(f"A worker needs a Reins app, not {arguments.shown(app)}.")
        self._runtime = runtime_of(app)
        self._settings = Settings(
            arguments.count(concurrency, "concurrency"),
            arguments.positive_seconds(lease_seconds, "lease_seconds"),
            arguments.seconds(grace_seconds, "grace_seconds"),
            None if queues is None else frozenset(arguments.names(queues, "queues")),
            None if max_memory is None else arguments.count(max_memory, "max_memory"),
        )
        self._is_running = threading.Lock()
        self._worker_loop: WorkerLoop | None = None
        self._grace: float | None = None
        self._background: Future[None] | None = None
        self._deserts_at = math.inf

    def run(self) -> None:
        """Work until SIGTERM, Ctrl-C or `stop()`, then drain. A second signal ends the drain."""
        with self._stopping_on(_STOP_SIGNALS):
            self._wait(self._start(until_idle=False))

    def run_until_idle(self) -> None:
        """Return when nothing that it could run is in flight or due. Timers are not waited for."""
        self._wait(self._start(until_idle=True))

    async def serve(self) -> None:
        """Work on the caller's loop until `stop()`. Cancelling it also drains first.

        A SIGTERM that the program does not handle still ends it, but after a drain, with status 0.
        """
        is_fatal = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        with self._stopping_on([signal.SIGTERM] if is_fatal else []) as received:
            await self._serve(until_idle=False, on_ready=lambda: None)
        if received:
            raise SystemExit(0)

    def stop(self) -> None:
        """Claim nothing more, and let running handlers finish. Any thread may call this."""
        self._stop(self._settings.grace_seconds)

    def __enter__(self) -> Self:
        self._background = self._start(until_idle=False)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._background:
            if not self._background.done():  # Or the stop would be kept for its next start.
                self.stop()
            self._wait(self._background)

    def _stop(self, grace_seconds: float) -> None:
        self._grace = grace_seconds
        if loop := self._worker_loop:
            loop.stop(grace_seconds)

    def _start(self, *, until_idle: bool) -> Future[None]:
        """The loop has its own thread, so this works beside a running one, as in a notebook."""
        ready, self._deserts_at = threading.Event(), math.inf
        context, serving = contextvars.copy_context(), self._serve(until_idle, ready.set)
        threads = self._settings.concurrency + _SPARE_THREADS
        done = _in_thread("reins-loop", lambda: context.run(_run_on_new_loop, serving, threads))
        done.add_done_callback(lambda _: ready.set())
        self._wait_until(ready.wait)
        if done.done():
            done.result()
        return done

    def _wait(self, done: Future[None]) -> None:
        try:
            self._wait_until(lambda seconds: wait([done], seconds).done)
            if done.done():
                done.result()
            else:
                logger.warning("The worker stops before it has wound down.")
        except BaseException:
            if not done.done():
                self._stop(0)
            raise

    def _wait_until(self, comes_within: Callable[[float], object]) -> None:
        while time.monotonic() < self._deserts_at and not comes_within(_SIGNAL_SECONDS):
            pass

    async def _serve(self, until_idle: bool, on_ready: Callable[[], object]) -> None:
        if not self._is_running.acquire(blocking=False):
            raise ReinsError("This worker is already running. Make another Worker for more.")
        try:
            lifespan, loop = self._runtime.current().lifespan, asyncio.get_running_loop()
            with exits.guarding(loop):
                async with lifespan() if lifespan else contextlib.nullcontext() as deps:
                    await self._work(Launcher(loop, deps), until_idle, on_ready)
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            if self._worker_loop:  # Under `with Worker`, nobody hears of it till the block ends.
                trace = None if isinstance(error, ReinsError) else error
                logger.error("The worker has ended: %s", error, exc_info=trace)
            raise
        finally:
            self._worker_loop = self._grace = None
            self._is_running.release()

    async def _work(
        self, launcher: Launcher, until_idle: bool, on_ready: Callable[[], object]
    ) -> None:
        watch = LoopWatch(self._settings.lease_seconds)
        settings, store = replace(self._settings, id=new_worker_id()), self._runtime.store
        loop = self._worker_loop = WorkerLoop(self._runtime, settings, launcher, watch)
        if self._grace is not None:
            loop.stop(self._grace)

        def work() -> None:
            loop.begin()
            on_ready()
            with contextlib.nullcontext() if until_idle else sweeping(store, settings.id):
                loop.work(until_idle=until_idle)
            if until_idle:
                sweep_now(store, lambda: self._grace is not None)
            if self._grace is not None and not watch.answers_within(_BLOCKED_LOOP_SECONDS):
                logger.warning("The event loop is blocked. The worker stops without it.")
                self._deserts_at = 0.0

        done = asyncio.wrap_future(_in_thread("reins-watchdog", work))
        try:
            await asyncio.shield(done)
        except asyncio.CancelledError:
            self.stop()
            await done
            raise
        finally:
            loop.stop(0)
            await launcher.close(_UNWIND_SECONDS)

    @contextlib.contextmanager
    def _stopping_on(self, signals: Collection[signal.Signals]) -> Iterator[list[int]]:
        received: list[int] = []

        def stop(number: int, _: object) -> None:
            received.append(number)
            if self._ends_the_drain(received):
                self._deserts_at = min(self._deserts_at, time.monotonic() + _WIND_DOWN_SECONDS)
                self._stop(0)
            else:
                self.stop()

        with stop_signals.handling(signals, stop):
            yield received

    def _ends_the_drain(self, received: list[int]) -> bool:
        return self._grace is not None


def _run_on_new_loop(coroutine: Any, threads: int) -> None:
    # `asyncio.run` would wait for ever for a handler that ignores its cancellation.
    with contextlib.closing(asyncio.new_event_loop()) as loop, exits.guarding(loop):
        # With the usual few threads, some slow calls of `asyncio.to_thread` would stop all others.
        loop.set_default_executor(ThreadPoolExecutor(threads, "asyncio"))
        main = loop.create_task(coroutine)
        asyncio._unregister_task(main)  # noqa: SLF001 (a handler may cancel, or await, all tasks)
        while not main.done():
            with contextlib.suppress(RuntimeError):  # A handler has stopped the loop.
                loop.run_until_complete(main)
        main.result()
        if strays := [task for task in asyncio.all_tasks(loop) if task.cancel()]:
            loop.run_until_complete(asyncio.wait(strays, timeout=_UNWIND_SECONDS))
        loop.run_until_complete(loop.shutdown_asyncgens())


def _in_thread(name: str, work: Callable[[], None]) -> Future[None]:
    done: Future[None] = Future()
    done.set_running_or_notify_cancel()

    def target() -> None:
        try:
            work()
        except BaseException as error:  # noqa: BLE001 (it is raised to whoever waits)
            done.set_exception(error)
        else:
            done.set_result(None)

    threading.Thread(target=target, name=name, daemon=True).start()
    return done

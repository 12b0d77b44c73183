"""An app on a temporary database, with a clock that the test advances."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any, Self
from unittest.mock import AsyncMock

from ..application import options
from ..application.registry.handlers import Handler
from ..application.registry.registry import HandlerRef
from ..application.reins import Reins, runtime_of
from ..application.runtime import Lifespan
from ..domain import arguments
from ..domain.arguments import Duration
from ..domain.errors import ArgumentError, ResultTimeoutError
from ..domain.values.ids import RunId
from ..workers.worker import Worker

_MAX_TIMERS_FOR_A_RESULT = 10_000
_JUST_PAST_SECONDS = 1e-5  # Times are rounded to microseconds.


class Sandbox:
    def __init__(
        self, app: Reins, url: str | None = None, *, lifespan: Lifespan | None = None
    ) -> None:
        """Inside the `with` block the app uses an empty SQLite file, or `url`, and `lifespan`."""
        self._app = app
        self._runtime = runtime_of(app, as_it_is=True)
        self._url = url
        self._lifespan = options.lifespan(lifespan)
        self._undo = ExitStack()
        self._is_open = False

    def __enter__(self) -> Self:
        runtime, undo = self._runtime, self._undo
        folder = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="reins-")))
        store = runtime.open(self._url or f"sqlite:///{folder / 'reins.db'}")
        undo.callback(store.database.close)
        undo.callback(runtime.use, runtime.store)
        undo.callback(setattr, runtime, "lifespan", runtime.lifespan)
        runtime.use(store)
        runtime.lifespan = self._lifespan or runtime.lifespan
        self._is_open = True
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_open = False
        self._undo.close()

    def replace(self, handler: HandlerRef, stand_in: Callable[..., Any]) -> None:
        """Call this function in the handler's place. Its name, cost and options stay the same.

        It gets the handler's types and, if it takes `**kwargs` as a mock does, all its arguments.
        """
        self._require_open()
        if not callable(stand_in):
            raise ArgumentError(f"A stand-in must be a function, not {arguments.shown(stand_in)}.")
        if isinstance(stand_in, AsyncMock):  # Early releases of Python 3.11 find no signature.
            stand_in = _awaiting(stand_in)
        handlers, real = self._runtime.registry.handlers, self._runtime.registry.handler(handler)
        self._undo.callback(handlers.__setitem__, real.name, real)
        handlers[real.name] = replacement = Handler(stand_in, real.call)
        replacement.converters = real.converters | replacement.converters
        if any(p.kind is p.VAR_KEYWORD for p in replacement.signature.parameters.values()):
            replacement.parameters = real.parameters | replacement.parameters

    def now(self) -> datetime:
        return self._runtime.clock.now()

    def run_until_idle(self) -> None:
        """Run all that is due now."""
        self._require_open()
        Worker(self._app).run_until_idle()

    def advance(self, duration: Duration) -> None:
        """Move the clock on, stopping at each timer on the way to run what it starts."""
        left = arguments.seconds(duration, "The duration")
        self.run_until_idle()
        # Only skipped time counts, or the time that handlers take would make a timer just miss.
        while (wait := self._next_timer()) is not None and wait <= left:
            self._skip(wait)
            left -= wait
        self._skip(left)

    def jump(self, duration: Duration) -> None:
        """Move the clock on and run nothing, as if every worker were down."""
        self._require_open()
        self._runtime.clock.advance(arguments.seconds(duration, "The duration"))

    def result(self, run_id: RunId) -> dict[str, Any]:
        """Skip from timer to timer until the run ends, and return what `app.result` would."""
        self.run_until_idle()
        for _ in range(_MAX_TIMERS_FOR_A_RESULT):
            if self._runtime.load(run_id).has_ended:
                return self._app.result(run_id)
            if (wait := self._next_timer()) is None:
                cause = "Time alone will not end"
                break
            self._skip(wait)
        else:
            cause = f"{_MAX_TIMERS_FOR_A_RESULT:,} timers did not end"
        status = self._app.workflow_status(run_id)
        raise ResultTimeoutError(f"{cause} run {status.id}. {status.pending}")

    def _skip(self, seconds: float) -> None:
        self._runtime.clock.advance(seconds + _JUST_PAST_SECONDS)
        self.run_until_idle()

    def _next_timer(self) -> float | None:
        """In how many seconds. A new period or a rate's window counts, if work waits on it."""
        database = self._runtime.database
        ((at,),) = database.fetch("next_due")
        return None if at is None else max(float(at) - database.clock.seconds(), 0)

    def _require_open(self) -> None:
        if not self._is_open:
            raise ArgumentError("Use the sandbox in a block: with Sandbox(app) as sandbox.")


def _awaiting(mock: AsyncMock) -> Callable[..., Any]:
    async def stand_in(*args: Any, **kwargs: Any) -> Any:
        return await mock(*args, **kwargs)

    return stand_in

"""One run's function, in memory.

It is told one outcome at a time, in the order of the history, and runs until all its tasks wait.
So what it asks for depends on nothing but that order, and a replay asks for the same again.
"""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from ...application.registry.registry import Registry
from ...domain.arguments import EARLIEST, Duration
from ...domain.errors import NotDurableError, SignalTimeoutError, StepFailedError
from ...domain.events.base import Dated
from ...domain.events.code import (
    Patched,
    StartedOver,
    StepAbandoned,
    StepFailed,
    StepRequested,
    Suspended,
)
from ...domain.events.lifecycle import Dispatched, Retried
from ...domain.events.messages import Replied, SignalTaken
from ...domain.events.steps import StepCompleted
from ...domain.events.whole_values import RecentResults
from ...domain.run.aggregate import Run, RunEvent
from ...domain.run.progress import AsyncioVersion
from ...domain.values.state import State, Update
from . import wait_for
from .calls import CodeInvocation
from .drafts import OUTCOMES, Draft
from .event_loop import Loop
from .messages import Replies
from .requests import Abandonment, Request, Requests, described


class Mismatch(Exception):
    def __init__(self, recorded: str, asked: str) -> None:
        super().__init__(f"the history has {recorded}, and the code asked for {asked}")
        self.recorded = recorded
        self.asked = asked


class Execution:
    def __init__(self, run: Run, registry: Registry, main: "Main") -> None:
        self.run_id = run.id
        self.addressee = run.progress.session.id if run.progress.session else run.id
        """Whom its signals' receipts name."""
        self.seed = run.progress.origin.lineage.seed or run.id
        self.started_over_at = run.progress.started_over_at
        if self.started_over_at:
            self.seed += f":{self.started_over_at}"
        self.workflow = run.definition.name
        self.registry = registry
        self.revivals = run.progress.revivals
        self.draft: Draft | None = None
        self.is_wary = False
        """Whether it replaces one that had gone on in a round that was refused."""
        self._call = main
        self._begin(run.progress.asyncio_version or wait_for.NATIVE)

    def _begin(self, asyncio_version: AsyncioVersion) -> None:
        self.version = max(self.started_over_at - 1, 0)
        """Of the last event that it has been through, or need not hear of."""
        self.now = EARLIEST
        self.requests = Requests()
        self.results = RecentResults()
        self.loop = Loop(self.seed, self.requests, asyncio_version)  # type: ignore[abstract]
        self.unpublished: dict[str, bytes] = {}
        self.new_patches: dict[str, int] = {}
        self.replies = Replies()
        self.next_state: dict[str, bytes] | None = None
        """Set once the function has asked to start over."""
        self.fault: BaseException | None = None
        """What stops the run without the function's knowledge, since a replay would not see it."""
        self._main: asyncio.Task[Any] | None = None
        self._is_cancelled = False
        self._bystanders: list[asyncio.Task[Any]] = []
        self._patches: dict[str, int] = {}
        self._patch_answers: dict[str, bool] = {}

    def follow(self, events: Sequence[RunEvent], run: Run) -> None:
        """Go through the next events. Raises `Mismatch` if they tell of another function."""
        # Release 0.1 did not record its Python, so a history of its making is tried with both.
        is_a_guess = not (self.version or run.progress.asyncio_version)
        try:
            self._follow(events, run)
        except Mismatch as mismatch:
            if not (is_a_guess and self.loop.has_used_wait_for):
                raise
            self.close()
            self._begin("3.12" if self.loop.asyncio_version == "3.11" else "3.11")
            if self.draft:
                self.draft.heard.clear()
            try:
                self._follow(events, run)
            except Mismatch:
                raise mismatch from None

    def _follow(self, events: Sequence[RunEvent], run: Run) -> None:
        progress, requests, undone = run.progress, self.requests, self._look_ahead(events)
        requests.recorded_count, requests.recorded_open = (
            progress.step_run_count,
            progress.step_runs,
        )
        committed = run.version - len(run.new_events)
        for event in events:
            self.version = event.originator_version
            self.loop.is_live = 0 < progress.unread_since <= self.version
            if type(event) in _TOLD:
                if self.version not in undone:
                    self._hear(event, is_new=self.version > committed)
            elif type(event) is StepRequested or type(event) is StepAbandoned:
                self._match(event)
            elif type(event) is Suspended and not self.loop.is_live and self._is_over():
                raise Mismatch("the function still waiting", self._instead())
            elif (
                type(event) is SignalTaken and event.expects_reply and event.visit in requests.open
            ):
                self.replies.owed[event.visit] = event.token

    def _hear(self, event: RunEvent, *, is_new: bool) -> None:
        """Tell the function, at the event's own time, and note that in the round's draft."""
        loop, draft, readings = self.loop, self.draft, self.loop.clock_readings
        if type(event) is Dispatched:
            self.now = event.begins_at
        else:
            at = event.happened_at if isinstance(event, Dated) else event.timestamp
            self.now = max(at, self.now)
        loop.now = self.now.timestamp()
        self._tell(event, is_new=is_new)
        if draft and self.version > draft.base:
            draft.heard.append(event)
            draft.is_repeatable &= loop.clock_readings == readings

    def confirm(self) -> None:
        """The round was committed."""
        if self.draft and not self.draft.is_refused:
            self.draft = None

    def roll_back(self) -> None:
        """The round was not committed, so what the function said in it is yet to be recorded."""
        if (draft := self.draft) and not draft.is_refused:
            draft.is_refused, self.version = True, draft.base
            self.requests.asked.extendleft(reversed(draft.asked))
            self.unpublished = draft.published | self.unpublished
            self.replies.unrecorded[:0] = draft.replies

    @property
    def ending(self) -> asyncio.Task[Any] | None:
        """The function's task, once there is nothing more to wait for."""
        if self._main and self._main.done() and not (self._is_cancelled and self.requests.open):
            return self._main
        return None

    def invocation(self, number: int) -> CodeInvocation:
        invocation = self.requests.invocation(number)
        assert invocation is not None
        return invocation

    def ask(self, request: Request) -> asyncio.Future[Any]:
        self.require_inside()
        return self.requests.ask(request, self.loop)

    def require_inside(self) -> None:
        if asyncio._get_running_loop() is not self.loop and not self.requests.is_closed:
            raise NotDurableError("`run` works only in its workflow's function, not in a handler.")

    def sleep(self, duration: Duration) -> asyncio.Future[Any]:
        self.require_inside()
        return self.requests.sleep(duration, self.loop)

    def publish(self, data: object) -> None:
        self.require_inside()
        if self.loop.is_live and not self.requests.is_closed:
            try:
                self.unpublished |= Update.of_data(data, "The published state").put
            except Exception as error:  # noqa: BLE001 (it fails the run)
                self.fault = self.fault or error

    def reply(self, visit: int, value: bytes) -> None:
        self.require_inside()
        if not self.requests.is_closed:
            self.replies.give(visit, value, self.requests.count, is_live=self.loop.is_live)

    def start_over(self, state: object) -> asyncio.Future[Any]:
        """From here on nothing that the function asks for is heard, and the future never ends."""
        self.require_inside()
        if not self.requests.is_closed:
            self.next_state = Update.of_data(state, "The state to start over with").put
            self.requests.is_closed = True
        return self.loop.create_future()

    def patched(self, patch: str) -> bool:
        self.require_inside()
        if patch not in self._patch_answers:
            if patch not in self._patches and self.loop.is_live:
                self._patches[patch] = self.new_patches[patch] = self.version
            self._patch_answers[patch] = self._patches.get(patch, self.version + 1) <= self.version
        return self._patch_answers[patch]

    def close(self) -> None:
        """Unwind the tasks. Whatever they ask for now goes unheard, so no step can run."""
        self.requests.is_closed = True
        self.loop.unwind()
        self.requests.open.clear()

    def _look_ahead(self, events: Sequence[RunEvent]) -> set[int]:
        """Note the patches and the replies, and find the failures that a retry has taken back."""
        undone = set[int]()
        for event in events:
            if type(event) is Patched:
                self._patches.setdefault(event.patch, event.since)
            elif type(event) is Replied:
                self.replies.recorded.add(event.token)
            elif type(event) is Retried:
                undone.update(event.taken_back)
        return undone

    def _is_over(self) -> bool:
        return bool(self.ending or self.fault) or self.next_state is not None

    def _match(self, event: StepRequested | StepAbandoned) -> None:
        if type(event) is StepAbandoned and (self.ending or self.next_state is not None):
            return  # The run gave up on whatever the function left open, in an order of its own.
        asked = self.requests.asked
        is_over = type(event) is StepRequested and self._is_over()
        if asked and asked[0].fits(event) and not is_over:
            asked.popleft()
            return
        if isinstance(event, StepRequested):
            recorded = described(event.step, event.input)
        else:
            recorded = str(Abandonment(event.visit, event.step))
        raise Mismatch(recorded, str(asked[0]) if asked and not is_over else self._instead())

    def _instead(self) -> str:
        if self.fault:
            return _since_it_raised(self.fault)
        if self.next_state is not None:
            return "start_over()"
        if not (self._main and self._main.done()):
            return "nothing at that point"
        error = None if self._main.cancelled() else self._main.exception()
        return "nothing more" if error is None else _since_it_raised(error)

    def _tell(self, event: RunEvent, *, is_new: bool) -> None:
        if isinstance(event, StepCompleted):
            result = self.results.take(event, is_new=is_new)
            if outcome := self.requests.open.pop(event.visit, None):
                outcome.set_result(result)
        elif isinstance(event, StepFailed):
            if outcome := self.requests.open.pop(event.visit, None):
                is_timeout = event.failure.kind == "signal_timeout"
                outcome.set_exception(
                    (SignalTimeoutError if is_timeout else StepFailedError)(event.failure)
                )
        elif isinstance(event, Dispatched | StartedOver):
            self.requests.count = event.last_visit if isinstance(event, StartedOver) else 0
            self._main = self.loop.create_task(
                self._call(self, State(event.encoded_state | event.changed_input))
            )
        else:
            self._cancel()
        self._drain()
        if self._bystanders and self._main and self._main.done():
            # As `asyncio.run` would. Tasks that were started since are part of the cleanup.
            for task in self._bystanders:
                if not task.cancelling():
                    task.cancel()
            self._bystanders = []
            self._drain()

    def _cancel(self) -> None:
        """The run has closed every step that was open, so none of them will be heard from."""
        if self.next_state is not None:  # It has not started over yet, so it must still clean up.
            self.next_state, self.requests.is_closed = None, False
        closed = self.requests.close_open()
        self._is_cancelled, self._bystanders = True, list(self.loop.tasks)
        if self._main:
            self._main.cancel()
        self._drain()
        for outcome in closed:
            outcome.cancel()

    def _drain(self) -> None:
        try:
            if self.loop.is_live:
                self.registry.direct_calls.watch(self.loop.drain, self.workflow, self.run_id)
            else:
                self.loop.drain()
        except (NotDurableError, SystemExit, KeyboardInterrupt) as error:
            self.fault = self.fault or error


def _since_it_raised(error: BaseException) -> str:
    try:
        return f"nothing more, since it raised {error!r:.300}"
    except BaseException:  # noqa: BLE001 (its repr is the user's code too)
        return f"nothing more, since it raised {type(error).__name__}"


Main = Callable[[Execution, State], Coroutine[Any, Any, Any]]
"""Calls the workflow's function, given its initial state."""

_TOLD = OUTCOMES | {Dispatched, StartedOver}

"""How a run begins, is steered from outside, and ends."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, Self

from pydantic import Field

from ..budgets import nested_trees
from ..budgets.budget import Budget, way_out
from ..definitions.definition import Definition
from ..definitions.routing import Routing
from ..definitions.steps.view import Signal
from ..errors import BudgetExceededError
from ..failure import Failure
from ..run.aggregate import Run, RunEvent
from ..run.origin import NO_LINEAGE, Lineage, Origin
from ..run.progress import Progress
from ..run.session_tie import SessionTie
from ..status import Status
from ..values import codec, receipts
from ..values.state import State
from .base import Dated, Encoded

_NO_ROUTING = Routing()


class Dispatched(RunEvent):
    workflow: str
    definition_version: str | None = None
    definition_hash: str
    encoded_state: dict[str, Encoded] = Field(default_factory=dict, serialization_alias="state")
    idempotency_key: str | None = None
    tags: dict[str, str] = Field(default_factory=dict)
    routing: Routing = _NO_ROUTING
    default_limits: dict[str, int] = Field(default_factory=dict)
    parent_id: str | None = None
    ancestor_trees: tuple[str, ...] = ()
    tree_cover: dict[str, int] | None = None
    lineage: Lineage | None = None
    """Set if the run is a fork."""
    changed_input: dict[str, Encoded] = Field(default_factory=dict)
    """In a fork of code: what is merged into the state that the function is called with."""
    trace_context: dict[str, str] | None = None
    """The W3C headers of the dispatch's span, if its process was tracing."""
    session: str | None = None
    """The key of the session that it was started for."""
    start_at: datetime | None = None
    """If this is later than the event, the run does nothing until `Started`."""

    @classmethod
    def of(cls, run: Run) -> Self:
        """For a run with one event: all that its function needs of it, without reading it again."""
        return cls(
            originator_id=run.id,
            originator_version=1,
            timestamp=run.created_on,
            workflow=run.definition.name,
            definition_hash=run.definition.hash,
            encoded_state=run.progress.state.entries,
        )

    @property
    def state(self) -> dict[str, Any]:
        return State(self.encoded_state | self.changed_input).decoded()

    @property
    def begins_at(self) -> datetime:
        return max(self.start_at, self.timestamp) if self.start_at else self.timestamp

    def begin(self, definition: Definition) -> Run:
        """The run as of this, its first event."""
        limits = self.default_limits | definition.limits
        trees, cover = self.ancestor_trees, self.tree_cover
        if nested_trees.has_limit(limits):
            trees, cover = nested_trees.placed(self.originator_id, limits, trees, cover)
        origin = Origin(
            self.routing,
            self.idempotency_key,
            self.tags,
            self.parent_id,
            trees,
            self.default_limits,
            self.lineage or NO_LINEAGE,
            self.trace_context,
            cover,
        )
        progress = Progress(origin, State().changed(self.encoded_state, {}, ()), Budget(limits))
        if self.session is not None:
            progress.session = SessionTie.of(self.session)
        times = (self.timestamp, self.timestamp)
        self.apply(run := Run.restore(self.originator_id, 1, times, definition, progress))
        return run

    def apply(self, run: Run) -> None:
        if self.start_at and self.start_at > self.timestamp:
            run.progress.starts_at = self.start_at
        else:
            _set_off(run, self.timestamp)


class Started(Dated):
    """The run's `start_at` has come. It goes on as if it had been dispatched then."""

    def apply(self, run: Run) -> None:
        run.progress.starts_at, run.progress.as_of = None, self.as_of
        _set_off(run, self.happened_at)


class Signaled(RunEvent):
    name: str
    encoded_payload: Encoded = Field(serialization_alias="payload")
    idempotency_key: str | None = None
    nonce: int
    """Tells a signal that is sent again, after a lost connection, from another one just like it."""
    visit: int | None = None
    """For a decision: the pass through the gate that it answers. No other wait can take it."""
    session_token: str | None = None
    """Set, with the next two, if it came from a session's mailbox."""
    given_to: str | None = None
    sent_at: datetime | None = None

    @property
    def token(self) -> str:
        """Of its receipt."""
        return self.session_token or receipts.token(self.idempotency_key, self.nonce, self.version)

    @property
    def payload(self) -> Any:
        return codec.decode(self.encoded_payload)

    def apply(self, run: Run) -> None:
        if self.visit is None:
            sent_at = self.sent_at or self.timestamp
            signal = Signal(self.originator_version, sent_at, self.encoded_payload, self.token)
            run.progress.add_signal(self.name, signal)
        else:
            gate = run.progress.step_runs[self.visit]
            gate.add_output(0, self.encoded_payload)
            gate.note_arrival(self.timestamp)
        if self.idempotency_key is not None:
            run.progress.signal_keys = run.progress.signal_keys.plus(self.idempotency_key)


class SignalRefused(RunEvent):
    """A signal from a user's transaction or a mailbox, whose sender was no longer there."""

    name: str
    idempotency_key: str | None = None
    reason: str
    token: str | None = None
    """Of its receipt."""
    given_to: str | None = None
    """Set if it was sent to a session."""

    def apply(self, run: Run) -> None:
        pass


class Control(RunEvent):
    reason: str = ""


class Paused(Control):
    def apply(self, run: Run) -> None:
        run.progress.is_paused = True


class Resumed(Control):
    def apply(self, run: Run) -> None:
        if run.progress.is_imported:
            _restart_clock(run, self)
        run.progress.is_paused = run.progress.is_imported = False


class Retried(Control):
    taken_back: tuple[int, ...] = ()
    """In code: the versions of failures that the function has not acted on, and now never hears."""

    def apply(self, run: Run) -> None:
        progress = run.progress
        for version in self.taken_back:
            step_run = progress.failed_step_runs.pop(version).copy()
            step_run.has_begun = False  # Its transition went on the failure, so it needs another.
            progress.step_runs[step_run.number] = step_run
            progress.unread_since = min(progress.unread_since or version, version)
        progress.repeats = {}
        for step_run in progress.step_runs.values():
            for task in step_run.step.unusable_outputs(step_run):
                progress.discarded.append((step_run.number, task, self.version))
            step_run.afresh(self.timestamp)
        revive(run, self)


class BudgetRaised(Control):
    limits: dict[str, int]
    continues: bool = False
    """Whether this lets a run that had stopped go on."""

    def apply(self, run: Run) -> None:
        budget = run.progress.budget
        budget.limits = budget.limits | self.limits
        if self.continues:
            revive(run, self)


class TreesJoined(RunEvent):
    """From here on, all that the run has used counts on the meters of these trees and its own."""

    ancestor_trees: tuple[str, ...] = ()

    def apply(self, run: Run) -> None:
        progress = run.progress
        trees, _ = nested_trees.placed(run.id, progress.budget.limits, self.ancestor_trees, None)
        progress.origin = replace(progress.origin, trees=trees, tree_cover=None)
        run.cost_meters = progress.origin.cost_meters()


class BudgetExceeded(RunEvent):
    """This ends the run, unless there are steps to undo first."""

    step: str | None = None
    limit: str
    allowed: int
    needed: int
    owner: str | None = None
    """The name of the shared budget, or the id of the run that heads the tree."""
    shortfall: int = 0
    """The top-up that would let it go on. Release 0.1 had none, and its stops keep their advice."""

    def apply(self, run: Run) -> None:
        progress = run.progress
        error = BudgetExceededError(self.limit, self.allowed, self.needed, self.owner)
        where = "" if self.step is None else f" at {self.step!r}"
        message = f"Run {run.id} stopped{where}: {error}"
        if not progress.to_undo and progress.phase is Status.RUNNING:
            message += f" Continue it with: {way_out(run.id, error, self.shortfall)}"
        figures = self.limit, self.allowed, self.needed, self.owner
        progress.failure = Failure("budget_exceeded", self.step, message, None, None, *figures)
        if not progress.to_undo:
            progress.was_compensated = progress.phase is Status.COMPENSATING
            progress.end(Status.FAILED, progress.failure, self.timestamp)


class CompensationStarted(RunEvent):
    cause: Failure

    def apply(self, run: Run) -> None:
        progress = run.progress
        progress.phase, progress.failure, progress.is_paused = (
            Status.COMPENSATING,
            self.cause,
            False,
        )
        progress.was_compensated, progress.compensating_since = True, self.timestamp
        if progress.to_undo and (
            last := progress.step_runs.get(progress.to_undo[-1].original_visit)
        ):
            progress.draining = {task.token: task.worker or "" for task in last.running.values()}
        for number in tuple(progress.step_runs):
            progress.close(number, self.timestamp)
        if run.definition.code:
            progress.unread_since = progress.unread_since or self.originator_version
        else:
            progress.open(progress.to_undo.pop(), progress.state, self.timestamp)


class Completed(Dated):
    def apply(self, run: Run) -> None:
        run.progress.end(Status.COMPLETED, None, self.timestamp, self.as_of)


class Failed(Dated):
    failure: Failure

    def apply(self, run: Run) -> None:
        run.progress.end(Status.FAILED, self.failure, self.timestamp, self.as_of)


class Cancelled(Control):
    def apply(self, run: Run) -> None:
        failure = cancellation(run.current_step, self.reason)
        run.progress.end(Status.CANCELLED, run.progress.failure or failure, self.timestamp)


def cancellation(step: str | None, reason: str) -> Failure:
    return Failure("cancelled", step, reason or "No reason was given.")


def _set_off(run: Run, at: datetime) -> None:
    _set_deadline(run, at)
    if run.definition.code:
        run.progress.unread_since = 1
    else:
        run.progress.open(run.definition.steps[0], run.progress.state, at)


def _set_deadline(run: Run, since: datetime) -> None:
    if (seconds := run.definition.deadline_seconds) is not None and not run.progress.starts_at:
        run.progress.deadline_at = since + timedelta(seconds=seconds)


def _restart_clock(run: Run, event: RunEvent) -> None:
    run.progress.restarted_at = event.timestamp
    _set_deadline(run, event.timestamp)


def revive(run: Run, event: RunEvent) -> None:
    progress = run.progress
    progress.phase, progress.failure, progress.ended_at = Status.RUNNING, None, None
    progress.revivals += 1
    progress.corrected_since_stop = 0
    _restart_clock(run, event)
    if run.definition.code and not progress.starts_at:
        progress.unread_since = progress.unread_since or event.originator_version

"""What each event adds to the dashboards' sums, and to the ledger.

Folding a whole run would cost as much as running it did. A trail is the little that must be
remembered of the run's earlier events, and holds none of the user's values.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple, Self

from pydantic import with_config

from ...domain.budgets.ledger import Kind
from ...domain.definitions.definition import Definition
from ...domain.events import code, copies, lifecycle, steps, tasks
from ...domain.events.base import TaskEvent
from ...domain.run.aggregate import RunEvent
from ...domain.values import cbor, ids, notes
from ...domain.values.deltas import Delta
from ..ledger.postings import Account, Book, Posting
from .tallies import DURATION_BOUNDS, Tallies

_DURATION_LABELS = (*map(str, DURATION_BOUNDS), "")


@lru_cache(maxsize=1024)
def _digest(key: str) -> str:
    """It is long enough that no two keys share one."""
    return blake2b(key.encode(), digest_size=16).hexdigest()


_account = lru_cache(maxsize=1024)(Account)


class _Hold(NamedTuple):
    step: str
    visit: int
    task: int
    amount: int
    kind: Kind
    labels: str
    """Their digest."""


@with_config(extra="forbid")
@dataclass(slots=True)
class Trail:
    workflow: str
    tenant: str
    shared_budgets: tuple[str, ...]
    limits: dict[str, int]
    is_code: bool
    copied_up_to: int
    """A fork's events up to this version were counted for the run that they were copied from."""
    version: int = 0
    has_ended: bool = False
    started_workflows: int = 0
    requests: int = 0
    visits: dict[int, tuple[int, bool]] = field(default_factory=dict)
    """The microsecond from which each open step is timed, and whether that was an attempt's."""
    holds: dict[int, _Hold] = field(default_factory=dict)
    sizes: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Under max_state_bytes only: each entry's bytes and length, by a digest of its key."""
    open_gates: tuple[int, ...] = ()
    """In code: the visits that wait for a decision. `figures.sql` looks for this name."""
    lapsed_gates: tuple[int, ...] = ()
    """Those that have just timed out, which a retry would open again."""

    @classmethod
    def before(cls, event: lifecycle.Dispatched, definition: Definition) -> Self:
        return cls(
            event.workflow,
            event.routing.tenant or next(iter(event.routing.shared_budgets), ""),
            event.routing.shared_budgets,
            event.default_limits | definition.limits,
            bool(definition.code),
            event.lineage.version if event.lineage else 0,
        )

    def follow(self, event: RunEvent, tallies: Tallies, book: Book) -> None:
        self.version = event.originator_version
        if rule := _RULES.get(type(event)):
            if self.version <= self.copied_up_to:
                tallies, book = Tallies(), Book()
            now = ids.to_microseconds(event.timestamp)
            hour = now // 3_600_000_000 * 3600
            rule(_Moment(self, event.originator_id, tallies, book, now, hour), event)

    @property
    def account(self) -> Account:
        return _account(self.workflow, self.tenant, self.shared_budgets)

    @property
    def state_bytes(self) -> int | None:
        if "max_state_bytes" not in self.limits:
            return None
        return cbor.head_size(len(self.sizes)) + sum(size for size, _ in self.sizes.values())

    def resize(
        self,
        put: dict[str, bytes],
        extend: dict[str, bytes],
        drop: Iterable[str] = (),
        deltas: dict[str, Delta] | None = None,
    ) -> None:
        if "max_state_bytes" not in self.limits:
            return
        for key, value in put.items():
            has_length = cbor.BYTES <= cbor.major_type(value) <= cbor.MAP
            length = cbor.split(value)[0] if has_length else 0
            self.sizes[_digest(key)] = cbor.key_size(key) + notes.size(value), length
        for key, delta in deltas.items() if deltas else ():
            self.sizes[_digest(key)] = cbor.key_size(key) + delta.size, delta.length
        for key, tail in extend.items():
            size, length = self.sizes.get(digest := _digest(key), (0, 0))
            more, contents = cbor.split(tail)
            size += cbor.head_size(length + more) - cbor.head_size(length) + len(contents)
            self.sizes[digest] = size, length + more
        for key in drop:
            self.sizes.pop(_digest(key), None)


@dataclass(slots=True)
class _Moment:
    """A trail at one event. Each public method is the rule for a kind of event."""

    trail: Trail
    run_id: str
    tallies: Tallies
    book: Book
    microsecond: int
    hour: int

    def dispatched(self, event: lifecycle.Dispatched) -> None:
        self.trail.resize(event.encoded_state, {})
        self._count("dispatched")
        if not self.trail.is_code:
            self.trail.visits[1] = self.microsecond, False

    def started(self, event: lifecycle.Started) -> None:
        self.revived(event)  # The first step is timed from here.

    def forked(self, event: copies.Forked) -> None:
        self.trail.holds.clear()
        self.trail.resize(event.put, {})
        self._count("dispatched")
        self.revived(event)

    def step_requested(self, event: code.StepRequested) -> None:
        self.trail.requests += 1
        self.trail.visits[self.trail.requests] = self.microsecond, event.started_by is not None
        self.trail.lapsed_gates = ()
        if event.step.kind == "wait_for_decision":
            self.trail.open_gates += (self.trail.requests,)

    def signaled(self, event: lifecycle.Signaled) -> None:
        self._close_gate(event.visit)

    def step_failed(self, event: code.StepFailed) -> None:
        if event.visit in self.trail.open_gates:
            self.trail.lapsed_gates += (event.visit,)
        self.step_closed(event)

    def retried(self, event: lifecycle.Retried) -> None:
        if event.taken_back:
            self.trail.open_gates += self.trail.lapsed_gates
            self.trail.lapsed_gates = ()
        self.revived(event)

    def attempt_started(self, event: tasks.AttemptStarted) -> None:
        if not self.trail.visits.get(event.visit, (0, False))[1]:
            self.trail.visits[event.visit] = self.microsecond, True

    def attempt_failed(self, event: tasks.AttemptFailed) -> None:
        self._add("failures", event.step, 1, label=event.failure.error_type or event.failure.kind)
        self.attempt_charged(event)

    def attempt_charged(self, event: tasks.AttemptFailed | tasks.ItemCompleted) -> None:
        self._charge(event.step, event.cost_units)
        self.attempt_ended(event)

    def open_attempt_charged(self, event: tasks.AttemptCharged) -> None:
        self._charge(event.step, event.cost_units)

    def attempt_ended(self, event: TaskEvent) -> None:
        self._charge_holds(event.visit, event.index)

    def hold_placed(self, event: tasks.HoldPlaced) -> None:
        self._hold(event, event.cost_units, "hold")

    def compensation_held(self, event: tasks.CompensationHeld) -> None:
        self._hold(event, event.up_to, "compensation")

    def hold_settled(self, event: tasks.HoldSettled) -> None:
        self._settle(event.hold, event.cost_units, event.quantities, estimated=event.estimated)

    def compensation_settled(self, event: tasks.CompensationSettled) -> None:
        self._settle(event.hold, event.spent, event.quantities, estimated=event.estimated)

    def hold_overrun(self, event: tasks.HoldOverrun) -> None:
        self._correct(event, event.cost_units, "correction")

    def charge_corrected(self, event: tasks.ChargeCorrected) -> None:
        kind: Kind = "compensation" if event.is_compensation else "correction"
        self._correct(event, event.difference, kind, event.closed_budgets)

    def step_undone(self, event: steps.StepUndone) -> None:
        self._charge_holds(event.visit)

    def step_completed(self, event: steps.StepCompleted) -> None:
        trail, now = self.trail, self.microsecond
        took = now - trail.visits.get(event.visit, (now,))[0]
        label = _DURATION_LABELS[bisect_left(DURATION_BOUNDS, took / 1e6)]
        self._add("durations", event.step, 1, "", label)
        self._add("microseconds", event.step, took)
        self._count("steps")
        self.step_closed(event)
        if not trail.is_code:
            trail.resize(event.put, event.extend, event.drop, event.deltas)
            trail.visits[event.visit + 1] = now, event.started_by is not None

    def step_closed(
        self, event: steps.StepCompleted | code.StepFailed | code.StepAbandoned
    ) -> None:
        self._charge(event.step, event.cost_units)
        self._charge_holds(event.visit)
        self.trail.visits.pop(event.visit, None)
        self._close_gate(event.visit)

    def state_published(self, event: code.StatePublished) -> None:
        self.trail.resize(event.put, event.extend, (), event.deltas)

    def started_over(self, event: code.StartedOver) -> None:
        self.trail.sizes.clear()
        self.trail.resize(event.encoded_state, {})

    def workflows_started(self, event: steps.WorkflowsStarted) -> None:
        self.trail.started_workflows += event.started

    def budget_raised(self, event: lifecycle.BudgetRaised) -> None:
        self.trail.limits = self.trail.limits | event.limits
        if event.continues:
            self.revived(event)

    def budget_exceeded(self, event: lifecycle.BudgetExceeded) -> None:
        self._add("stops", event.step or "", 1, self.trail.tenant, event.limit)
        self._end("failed")

    def compensation_started(self, event: lifecycle.CompensationStarted) -> None:
        self._charge_holds()
        self.trail.open_gates = ()
        if self.trail.has_ended:  # A budget stopped it, but it has steps to undo before it fails.
            self._count("failed", -1)
            self.trail.has_ended = False

    def ended(self, event: RunEvent) -> None:
        self._end(event.type.lower())

    def imported(self, event: copies.Imported) -> None:
        for number in event.paid_holds:
            self.trail.holds.pop(number, None)
        self._charge_holds()

    def revived(self, event: RunEvent) -> None:
        self.trail.has_ended = False
        self.trail.visits = dict.fromkeys(self.trail.visits, (self.microsecond, False))

    def _close_gate(self, visit: int | None) -> None:
        if visit in (gates := self.trail.open_gates):
            self.trail.open_gates = tuple(each for each in gates if each != visit)

    def _end(self, outcome: str) -> None:
        self._charge_holds()
        self._count(outcome)
        self.trail.has_ended = True

    def _charge_holds(self, visit: int | None = None, task: int | None = None) -> None:
        """Those of a task, a step or the run that were never settled are charged in full."""
        for number, hold in [*holds.items()] if (holds := self.trail.holds) else ():
            if visit in (None, hold.visit) and task in (None, hold.task):
                self._settle(number, hold.amount, {}, estimated=True)

    def _hold(
        self, event: tasks.HoldPlaced | tasks.CompensationHeld, amount: int, kind: Kind
    ) -> None:
        labels = self.book.note_labels(event.labels)
        self.trail.holds[event.version] = _Hold(
            event.step, event.visit, event.index, amount, kind, labels
        )

    def _settle(
        self, number: int, amount: int, quantities: dict[str, int], *, estimated: bool
    ) -> None:
        if hold := self.trail.holds.pop(number, None):  # Its placement may be damaged.
            charge = number, self.microsecond, hold.step, amount
            self._post(Posting(*charge, hold.kind, hold.labels, quantities, estimated))

    def _correct(
        self,
        event: tasks.HoldOverrun | tasks.ChargeCorrected,
        amount: int,
        kind: Kind,
        closed_budgets: tuple[str, ...] = (),
    ) -> None:
        charge = event.version, self.microsecond, event.step, amount
        labels = self.book.note_labels(event.labels)
        posting = Posting(*charge, kind, labels, event.quantities, corrects=event.hold)
        self._post(posting, self.trail.account.without(closed_budgets))

    def _charge(self, step: str, cost_units: int) -> None:
        if cost_units:
            self._post(Posting(self.trail.version, self.microsecond, step, cost_units))

    def _post(self, posting: Posting, account: Account | None = None) -> None:
        self.book.post(self.run_id, account or self.trail.account, posting)
        if posting.cost_units and posting.kind != "compensation":
            self._add("cost", posting.step, posting.cost_units, self.trail.tenant)
            if posting.cost_units < 0:  # Prometheus would take a counter that falls for a reset.
                self._add("refunds", "", -posting.cost_units)

    def _add(self, measure: str, step: str, amount: int, tenant: str = "", label: str = "") -> None:
        self.tallies[measure, self.hour, self.trail.workflow, step, tenant, label] += amount

    def _count(self, label: str, amount: int = 1) -> None:
        minute = self.microsecond // 60_000_000 * 60
        self.tallies["throughput", minute, self.trail.workflow, "", "", label] += amount
        self._add("hourly_throughput", "", amount, "", label)


_RULES: dict[type[RunEvent], Callable[[_Moment, Any], None]] = {
    lifecycle.Dispatched: _Moment.dispatched,
    lifecycle.Started: _Moment.started,
    lifecycle.Signaled: _Moment.signaled,
    lifecycle.Retried: _Moment.retried,
    lifecycle.BudgetRaised: _Moment.budget_raised,
    lifecycle.BudgetExceeded: _Moment.budget_exceeded,
    lifecycle.CompensationStarted: _Moment.compensation_started,
    lifecycle.Completed: _Moment.ended,
    lifecycle.Failed: _Moment.ended,
    lifecycle.Cancelled: _Moment.ended,
    copies.Forked: _Moment.forked,
    copies.Imported: _Moment.imported,
    tasks.AttemptStarted: _Moment.attempt_started,
    tasks.AttemptFailed: _Moment.attempt_failed,
    tasks.AttemptDeferred: _Moment.attempt_ended,
    tasks.AttemptCharged: _Moment.open_attempt_charged,
    tasks.ItemCompleted: _Moment.attempt_charged,
    tasks.HoldPlaced: _Moment.hold_placed,
    tasks.HoldSettled: _Moment.hold_settled,
    tasks.HoldOverrun: _Moment.hold_overrun,
    tasks.CompensationHeld: _Moment.compensation_held,
    tasks.CompensationSettled: _Moment.compensation_settled,
    tasks.ChargeCorrected: _Moment.charge_corrected,
    steps.StepUndone: _Moment.step_undone,
    steps.StepCompleted: _Moment.step_completed,
    steps.WorkflowsStarted: _Moment.workflows_started,
    code.StepRequested: _Moment.step_requested,
    code.StepAbandoned: _Moment.step_closed,
    code.StepFailed: _Moment.step_failed,
    code.StartedOver: _Moment.started_over,
    code.StatePublished: _Moment.state_published,
}

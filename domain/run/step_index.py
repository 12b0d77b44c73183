"""The open steps of a run that has many, filed so that no question looks through them all.

The index is derived, and never stored. An event can change a step only after looking it up here,
so a step that has been looked up is filed again before the next question is answered.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime
from enum import Enum, auto
from heapq import heappop, heappush
from operator import attrgetter
from typing import Any

from ..definitions.steps.base import Step
from ..definitions.steps.children import ChildWait, Starter
from ..definitions.steps.flow import Delay
from ..definitions.steps.signals import SignalWait, WaitForDecision
from ..errors import BudgetExceededError, ReinsError
from .progress import Progress
from .shelf import NO_TIME, Card, Group, Shelf
from .step_run import StepRun
from .step_runs import StepRuns

MOST_UNINDEXED = 12

_rank_of = attrgetter("rank")


class On(Enum):
    """The shelves."""

    RUNNING = auto()
    RUNNING_IN_GROUPS = auto()
    HELD_BACK = auto()
    DECISIONS = auto()
    TIMEOUTS = auto()
    TASKS = auto()
    """By all that decides whether a task may start, so that a group's first speaks for it."""
    ENDS = auto()
    WAIT_ENDS = auto()
    """Of waits for signals. The function hears of one of those at a time."""
    UNTIMED_ENDS = auto()
    UNPAID = auto()
    """By the work that the budget must still admit."""
    STARTING = auto()
    CHILD_WAITS = auto()
    UNDECIDED = auto()
    SIGNALS = auto()
    STATUSES = auto()
    BACKDATED = auto()
    UNBEGUN = auto()

    __hash__ = object.__hash__


class IndexedStepRuns(StepRuns):
    def __init__(self, run_id: str, progress: Progress, step_runs: dict[int, StepRun]) -> None:
        super().__init__()
        self.run_id, self.progress = run_id, progress
        self._shelves = {on: Shelf() for on in On}
        self._cards: dict[int, list[tuple[On, Card]]] = {}
        self._ranks: dict[int, int] = {}
        self._opened = 0
        self._limits = progress.budget.limits
        self._unfiled: set[int] = set()
        self._signal_names: set[str] = set()
        self._shared: dict[int, Any] = {}
        """Each step as it was at the last copy. A copy makes its own only of those it looks up."""
        self._unshared: set[int] = set()
        for number, step_run in step_runs.items():
            self[number] = step_run

    def __getitem__(self, number: int) -> StepRun:
        step_run = self._own(number)
        self._unfiled.add(number)
        self._unshared.add(number)
        return step_run

    def __setitem__(self, number: int, step_run: StepRun) -> None:
        super().__setitem__(number, step_run)
        self._opened += 1
        self._ranks.setdefault(number, self._opened)
        self._shared[number] = None
        self._unfiled.add(number)
        self._unshared.add(number)

    def pop(self, number: int) -> StepRun:  # type: ignore[override]
        step_run = self[number]
        super().pop(number)
        del self._shared[number], self._ranks[number]
        self._unshared.remove(number)
        return step_run

    def get(self, number: int) -> StepRun | None:  # type: ignore[override]
        return self[number] if number in self else None  # noqa: SIM401 (this is `get`)

    def peek(self, number: int) -> StepRun | None:
        return self._own(number) if number in self else None

    def values(self) -> list[StepRun]:  # type: ignore[override]
        return [self[number] for number in self]

    def items(self) -> list[tuple[int, StepRun]]:  # type: ignore[override]
        return [(number, self[number]) for number in self]

    def copy(self) -> "IndexedStepRuns":
        """Its `progress` is for the caller to set."""
        self._refile()
        while self._unshared:
            number = self._unshared.pop()
            self._shared[number] = super().__getitem__(number).copy()
        twin = IndexedStepRuns(self.run_id, self.progress, {})
        dict.update(twin, self._shared)
        twin._shelves = {on: Shelf(shelf) for on, shelf in self._shelves.items()}
        twin._cards, twin._ranks = self._cards.copy(), self._ranks.copy()
        twin._opened, twin._shared = self._opened, self._shared.copy()
        return twin

    def note_signal(self, name: str) -> None:
        self._signal_names.add(name)

    def running(self) -> list[StepRun]:
        return self._steps(self._on(On.RUNNING))

    def running_in_groups(self) -> list[StepRun]:
        return self._steps(self._on(On.RUNNING_IN_GROUPS))

    def held_back(self) -> list[StepRun]:
        return self._steps(self._on(On.HELD_BACK))

    def awaiting_decisions(self) -> list[StepRun]:
        return self._steps(self._on(On.DECISIONS))

    def timeouts(self) -> list[StepRun]:
        return self._steps(self._on(On.TIMEOUTS))

    def with_due_work(self) -> list[StepRun]:
        firsts = [*self._on(On.TASKS).firsts(), *self._on(On.STARTING)[:1]]
        return self._steps(firsts + self._on(On.RUNNING) + self._first_ends())

    def to_start(self) -> Iterator[StepRun]:
        """A group is left once its first step stays there, or only goes to another gate."""
        line = sorted((card.rank, card) for card in self._on(On.TASKS).firsts())
        while line:
            _, card = heappop(line)
            if card.number not in self:
                return  # The run has stopped.
            step_run = self._own(card.number)
            running, was_gated = len(step_run.running), bool(step_run.gates)
            yield step_run
            if len(step_run.running) > running or not was_gated:
                for first in self._on(On.TASKS).firsts(*card.group):
                    if first.number != card.number:
                        heappush(line, (first.rank, first))

    def first_to_end(self) -> list[StepRun]:
        return self._steps(self._first_ends())

    def ending(self, now: datetime) -> list[StepRun]:
        cards = self._on(On.ENDS).earliest_by(now) + self._on(On.WAIT_ENDS)[:1]
        unpaid = self._on(On.UNPAID)
        for first in unpaid.firsts():
            try:
                self.progress.budget.admit(*first.group)
            except BudgetExceededError:
                cards += unpaid.of_group(*first.group)
        return self._steps(cards + self._on(On.UNTIMED_ENDS))

    def starting_runs(self) -> list[StepRun]:
        return self._steps(self._on(On.STARTING))

    def awaiting_runs(self) -> list[StepRun]:
        return self._steps(self._on(On.CHILD_WAITS))

    def undecided(self, run_id: str | None = None) -> list[StepRun]:
        shelf = self._on(On.UNDECIDED)
        return self._steps(shelf.of_group(run_id) + shelf.of_group("") if run_id else shelf)

    def awaiting_signal(self, name: str) -> list[StepRun]:
        return self._steps(self._on(On.SIGNALS).firsts(name))

    def awaiting_signals(self) -> list[StepRun]:
        return self._steps(self._on(On.SIGNALS).firsts())

    def of_each_status(self) -> list[StepRun]:
        return self._steps(self._on(On.STATUSES).firsts())

    def backdated(self) -> list[StepRun]:
        return [self[card.number] for card in self._on(On.BACKDATED)]

    def last_unbegun(self) -> list[StepRun]:
        return self._steps(self._on(On.UNBEGUN)[-1:])

    def _first_ends(self) -> list[Card]:
        return self._on(On.ENDS)[:1] + self._on(On.WAIT_ENDS)[:1]

    def _on(self, on: On) -> Shelf:
        self._refile()
        return self._shelves[on]

    def _steps(self, cards: Iterable[Card]) -> list[StepRun]:
        numbers = dict.fromkeys([card.number for card in sorted(cards, key=_rank_of)])
        return [self._own(number) for number in numbers]

    def _own(self, number: int) -> StepRun:
        step_run = super().__getitem__(number)
        if step_run is self._shared[number]:
            super().__setitem__(number, step_run := step_run.copy())
        return step_run

    def _refile(self) -> None:
        if self._limits is not self.progress.budget.limits:
            self._limits = self.progress.budget.limits
            self._unfiled.update(self)
        if not (self._unfiled or self._signal_names):
            return
        for number in self._unfiled:
            self._take_out(number)
        names, self._signal_names = self._signal_names, set()
        for first in [card for name in names for card in self._shelves[On.SIGNALS].firsts(name)]:
            self._take_out(first.number)
            self._unfiled.add(first.number)
        for rank, number in sorted((self._ranks[n], n) for n in self._unfiled if n in self):
            self._cards[number] = cards = [
                (on, Card(group, at or NO_TIME, rank, number))
                for on, group, at in self._places(super().__getitem__(number), rank)
            ]
            for on, card in cards:
                self._shelves[on].add(card)
        self._unfiled, self._signal_names = set(), set()

    def _take_out(self, number: int) -> None:
        for on, card in self._cards.pop(number, ()):
            self._shelves[on].take(card)
            if on is On.SIGNALS:
                self._signal_names.add(card.group[0])

    def _places(self, step_run: StepRun, rank: int) -> Iterator[tuple[On, Group, datetime | None]]:
        step = step_run.step
        yield On.STATUSES, (bool(step.calls()), step.status), None
        for on in _plain_shelves(step_run):
            yield on, (), None
        for index, at in step_run.next_tasks():
            yield On.TASKS, _task_group(step_run, index), at
        if not step_run.has_begun and step.begins_with_a_worker():
            yield On.UNBEGUN, (), step_run.entered_at
        if step_run.child_indexes and isinstance(step, ChildWait):
            yield On.CHILD_WAITS, (), None
            if not step.is_decided(step_run):
                yield (
                    On.UNDECIDED,
                    (*step_run.child_indexes,) if step_run.size == 1 else ("",),
                    None,
                )
        if isinstance(step, SignalWait):
            yield from self._places_of_wait(step_run, step, rank)
        elif isinstance(step, Starter) and step_run.child_ids is None:
            yield On.STARTING, (), step_run.entered_at
            yield from self._places_without_a_time(step_run)
        elif at := step.ends_at(step_run, self.progress):
            yield On.ENDS, (), at
        else:
            yield from self._places_without_a_time(step_run)

    def _places_of_wait(
        self, wait: StepRun, step: SignalWait, rank: int
    ) -> Iterator[tuple[On, Group, datetime | None]]:
        """Of waits that are alike, only the first can take a signal."""
        names = step.signal_names()
        groups = [(name, names, step.signals_needed()) for name in names]
        yield from ((On.SIGNALS, group, None) for group in groups)
        first = next(self._shelves[On.SIGNALS].firsts(*groups[0]), None)
        ends_at = Step.ends_at if first and first.rank < rank else type(step).ends_at
        if at := ends_at(step, wait, self.progress):
            yield On.WAIT_ENDS, (), at

    def _places_without_a_time(self, step_run: StepRun) -> Iterator[tuple[On, Group, None]]:
        try:
            is_over = bool(step_run.outcome(self.run_id, self.progress, step_run.entered_at))
        except ReinsError:
            is_over = True
        if is_over:
            yield On.UNTIMED_ENDS, (), None
        elif work := step_run.unpaid_work():
            yield On.UNPAID, (work,), None


def _plain_shelves(step_run: StepRun) -> Iterator[On]:
    """Those that have neither groups nor times."""
    step = step_run.step
    if step_run.running:
        yield On.RUNNING
        if any(call.is_grouped for call in step.calls()):
            yield On.RUNNING_IN_GROUPS
    if step_run.gates:
        yield On.HELD_BACK
    if step_run.backdated_on:
        yield On.BACKDATED
    if type(step) is WaitForDecision:
        yield On.DECISIONS
    if type(step) is Delay and step.is_timeout:
        yield On.TIMEOUTS


def _task_group(step_run: StepRun, index: int) -> Group:
    call, task = step_run.call(index), step_run.waiting.get(index)
    losses = (task.losses, call.max_attempts - task.failures) if task and task.losses else ()
    gates = repr((step_run.gates.get(call.handler), call.is_grouped and call.gates(None)))
    # A charged item may go ahead of one that the budget has no room for.
    is_a_case_apart = step_run.size > 1 and step_run.paid and step_run.waiting
    cost = step_run.cost_due(index)
    return (
        call.handler,
        step_run.has_begun,
        cost,
        gates,
        losses,
        step_run.number * bool(is_a_case_apart),
    )

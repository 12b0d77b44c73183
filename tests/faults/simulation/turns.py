"""Holds that crowd one budget, and what must hold of their waiting.

The budgets are reckoned from the runs' events, and the time of asking from the handlers' own notes.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from reins import BudgetExceededError
from reins.application.reins import runtime_of
from reins.domain.budgets import meters
from reins.workers.handlers.context import Halted, Hold

from .ledger import Call, Spend
from .scheduler import Breach
from .shared_budgets import NAMES, STACKS

IN_TURN = "no hold takes the room that an earlier one waits for"
WOKEN = "no hold that has room stays waiting"

_MOST_SECONDS_WITH_ROOM = 8  # A frozen worker wakes, or loses its lease, well within that.


class _HoldThatCannotWait(Hold):
    """As a plain `with` is in an async handler."""

    def _place(self, *, may_wait):
        return super()._place(may_wait=False)


def new_crowded_workflow(world, name):
    """Its items hold much of a budget each, and spend little of it."""
    chance, workflow = world.chance, world.code.workflow(name)
    limits = chance.sample(
        ("max_cost_units", "max_tree_cost_units", "charge_to"), chance.randint(1, 3)
    )
    for limit in limits:
        allowed = chance.choice(STACKS) if limit == "charge_to" else chance.randint(18, 26)
        workflow = getattr(workflow, limit)(allowed)

    def spend(ctx, call, up_to):
        world.turns.note_asking(ctx.run_id, call.token)
        kind = _HoldThatCannotWait if chance.random() < 0.15 else Hold
        with kind(ctx._account, up_to, world.ledger.note_spend(Spend(0))) as hold:
            world.scheduler.sleep(chance.choice((0.002, 0.05, 0.4)) * chance.random())
            if chance.random() < 0.15:
                with suppress(BudgetExceededError):
                    spend(ctx, call, chance.randint(1, 8))
            if world.faults.strikes("crash in a handler"):
                world.crash(world.scheduler.current.process)
            hold.settle(0)

    def handler(ctx, item):
        receipt = world.ledger.note_call(call := Call(ctx.run_id, ctx.key, ctx.deps.token, cost))
        world.scheduler.sleep(chance.choice((0, 0.1)) * chance.random())
        try:
            spend(ctx, call, chance.choice((2, 3, 6, 9, 12, 15)))
        except (BudgetExceededError, Halted):
            call.has_stepped_back = True
            raise
        world.turns.returned.add((ctx.run_id, call.token))
        return {name: receipt}

    def plan(ctx):
        receipt = world.ledger.note_call(Call(ctx.run_id, ctx.key, ctx.deps.token, 0))
        return {"receipt": receipt, "items": list(range(chance.randint(3, 7)))}

    workflow = workflow.then(world.code.step(plan, name=f"{name}.plan"), cost_units=0)
    cost, timeout = chance.choice((0, 1)), chance.choice((None, None, 0.6))
    world.code.step(handler, name=name, max_attempts=3, backoff=[0], timeout=timeout)
    return workflow.for_each("items", name, "out", cost_units=cost)


class _Waiting(NamedTuple):
    run_id: str
    number: int


@dataclass
class _Asking:
    earlier: set[_Waiting]
    """The holds that were waiting, durably, before it asked."""
    most_room: float
    """The most that there has since been for it, with room for those set aside."""


class Turns:
    def __init__(self, world):
        self._world = world
        self._runs = world.observer.runs
        self._asking = {}
        self.returned = set()
        self._have_held = set()
        self._suspects = []
        self._with_room_since = {}
        self._shared = {}
        """By name: what its runs may have cost in all, and when a new period changes that."""

    def note_asking(self, run_id, token):
        """An attempt that has spent may go out of turn, and one that stepped back has its place."""
        run = self._runs[run_id]
        has_place = any(hold.token == token for hold in run.progress.waiting_holds.values())
        if not has_place and (run_id, token) not in self._have_held:
            self._read_shared()
            earlier = set(self._waiting())
            self._asking[run_id, token] = _Asking(earlier, self._room(run, earlier))

    def see_event(self, run, event):
        """After it has been folded."""
        if event.type == "HoldPlaced":
            self._have_held.add(key := (run.id, run.progress.holds[event.version].token))
            asking = self._asking.pop(key, None)
            if (
                asking
                and asking.most_room < event.cost_units
                and self._room(run, asking.earlier) < 0
            ):
                self._suspects.append((run, event.version, asking.earlier))
        self._note_room()

    def see_commit(self):
        """Room that a hold was given may be freed later in the log, by the same commit.

        And a charge that leaves an earlier hold no hope may be decided first but committed later.
        """
        while self._suspects:
            run, version, earlier = self._suspects.pop()
            if self._room(run, earlier, with_owed=True) < 0:
                evidence = f"event {version} of {run.id} went before {sorted(earlier)}"
                self._world.scheduler.fail(Breach(IN_TURN, evidence))
        if self._asking:
            self._read_shared()
            self._note_room()

    def check_woken(self):
        now, waiting, since = self._world.scheduler.now, self._waiting(), {}
        if waiting:
            self._read_shared()
        for key, hold in waiting.items():
            earlier = {other for other in waiting if waiting[other].asked_at < hold.asked_at}
            if self._room(self._runs[key.run_id], earlier, anywhere=True) >= hold.amount:
                since[key] = self._with_room_since.get(key, now)
                if now > since[key] + _MOST_SECONDS_WITH_ROOM:
                    raise Breach(WOKEN, f"{key} has had room since {since[key]:.3f} s")
        self._with_room_since = since

    def _note_room(self):
        for (run_id, token), asking in list(self._asking.items()):
            run = self._runs[run_id]
            step_runs = run.progress.step_runs.values()
            if any(task.token == token for each in step_runs for task in each.running.values()):
                asking.most_room = max(asking.most_room, self._room(run, asking.earlier))
            else:
                del self._asking[run_id, token]

    def _read_shared(self):
        for name in NAMES:
            budget = self._world.app.shared_budget(name)
            cost = sum(run.progress.budget.cost_units for run in self._members(name))
            allowed = budget.max_cost_units - budget.cost_units + cost
            self._shared[name] = allowed, budget.period_ends_at

    def _members(self, name):
        return [run for run in self._runs.values() if name in run.progress.origin.shared_budgets]

    def _waiting(self):
        return {
            _Waiting(run.id, number): hold
            for run in self._runs.values()
            for number, hold in run.progress.waiting_holds.items()
        }

    def _room(self, run, earlier, *, anywhere=False, with_owed=False):
        """Beside those that wait for the same budget; or beside all, whichever they wait for."""
        least, waiting = float("inf"), self._waiting()
        for name, allowed, members in self._budgets(run):
            budgets = [member.progress.budget for member in members]
            unspent = allowed - sum(budget.cost_units for budget in budgets)
            reserved = sum(budget.reserved for budget in budgets)
            room = unspent - reserved - sum(budget.held for budget in budgets)
            if with_owed and name != meters.OWN_COST:
                unspent -= sum(map(self._owed, members))
            for key in earlier & waiting.keys():
                hold, other = waiting[key], self._runs[key.run_id]
                if other in members and (anywhere or hold.waits_for == name):
                    declared = reserved if name == meters.OWN_COST else _declared(other, hold)
                    can_fit = declared + _held(other, hold) + hold.amount <= unspent
                    room -= hold.amount * can_fit
            least = min(least, room)
        return least

    def _owed(self, run):
        """The declared costs of calls that have returned, and are not charged yet."""
        return sum(
            step_run.cost_due(index)
            for step_run in run.progress.step_runs.values()
            for index, task in step_run.running.items()
            if (run.id, task.token) in self.returned
        )

    def _budgets(self, run):
        origin, runs = run.progress.origin, self._runs.values()
        if allowed := run.progress.budget.limits.get("max_cost_units"):
            yield meters.OWN_COST, allowed, [run]
        for head in origin.trees:
            if allowed := self._runs[head].progress.budget.limits.get(meters.TREE_COST):
                members = [each for each in runs if head in each.progress.origin.trees]
                yield meters.meter(meters.TREE_COST, head), allowed, members
        for name in origin.shared_budgets:
            allowed, until = self._shared[name]
            if not until or until > runtime_of(self._world.app).clock.now():
                yield meters.meter(meters.SHARED, name), allowed, self._members(name)


def _declared(run, hold):
    return run.progress.step_runs[hold.visit].cost_due(hold.task)


def _held(run, hold):
    return sum(each.amount for each in run.progress.holds.values() if each.token == hold.token)

"""Follows the log, and checks what must hold after every commit."""

import hashlib
from collections import Counter

from reins.application.reins import runtime_of
from reins.domain.run.aggregate import RunEvent
from reins.infrastructure.event_log import mapper

from .handlers import GROUP_LIMIT
from .scheduler import Breach
from .shared_budgets import BUDGETS, Model

ONCE = "each result is recorded once, from the open attempt"
DURABLE = "a handler starts once, and only for an attempt that is durable"
KEYS = "a key has one run"
ON_TIME = "a run starts nothing before its start time"


_LOG = """
SELECT originator_id, originator_version, topic, state, notification_id FROM reins_events
WHERE notification_id > :after ORDER BY notification_id
"""


class Observer:
    def __init__(self, world):
        self.runs = {}
        self.histories = {}
        self.digest = hashlib.sha256()
        self.is_checking = True
        self.budgets = Model(world)
        self._world = world
        self._position = 0
        self._results = set()
        self._unlaunched = {}
        self._keys = {}

    def unfinished(self):
        return [run for run in self.runs.values() if not run.has_ended]

    def see_commit(self):
        store, changed = runtime_of(self._world.app).store, False
        rows = store.database.query(_LOG, {"after": self._position})
        for *row, self._position in rows:
            event = mapper.to_event(*row)
            self.digest.update(repr(row).encode())
            self._world.note(event)
            if isinstance(event, RunEvent):
                self._see_event(event, row[3])
                changed = True
            self.budgets.see(event)
        if changed:
            self._check_limits_across_runs()
            self._world.tenants.check_limits()
        if rows and self.is_checking:
            self._world.turns.see_commit()
            try:
                self.budgets.check_commit()
            except Breach as breach:
                self._world.scheduler.fail(breach)

    def see_launch(self, run_id, token, worker):
        if self._unlaunched.pop((run_id, token), None) != worker:
            self._breach(DURABLE, f"{worker} started the attempt {token} of {run_id}")

    def _see_event(self, event, stored):
        run_id = event.originator_id
        self.histories.setdefault(run_id, []).append(event)
        if event.type == "Dispatched":
            definition = runtime_of(self._world.app).store.definition(event.definition_hash)
            run = self.runs[run_id] = event.begin(definition)
            if (key := event.idempotency_key) and self._keys.setdefault(key, run_id) != run_id:
                self._breach(KEYS, f"{key!r} has {self._keys[key]} and {run_id}")
        else:
            run = self.runs[run_id]
            self._check_result(run, event, stored)
            run.fold(event)
        for visit in run.progress.step_runs.values():
            for index, task in visit.running.items():
                if task.token == event.version:
                    self._see_start(run, visit, index, task)
        self._check_own_limits(run)
        if self.is_checking:
            self._world.turns.see_event(run, event)

    def _see_start(self, run, visit, index, task):
        self._unlaunched[run.id, task.token] = task.worker
        history = self.histories[run.id]
        if history[-2].type != "AttemptDeferred":  # One that rejoins a line of holds takes no slot.
            self._world.tenants.see_start(run, task.worker)
        if (start_at := history[0].start_at) and history[-1].timestamp < start_at:
            self._breach(ON_TIME, f"{run.id} began {visit.step.name} before {start_at}")
        if f"{run.id}:{visit.number}:{index}" in self._results:
            self._breach(ONCE, f"{run.id} runs {visit.step.name} again after its result")
        widest = run.progress.budget.limits.get("max_for_each_items", visit.size)
        if visit.step.kind == "for_each" and visit.size > widest:
            self._breach(BUDGETS, f"{run.id} began {visit.size} items of {widest} allowed")

    def _check_result(self, run, event, stored):
        if not self.is_checking or event.type not in ("StepCompleted", "ItemCompleted"):
            return
        visit, index = run.progress.step_runs[event.visit], getattr(event, "index", 0)
        if event.type == "StepCompleted" and visit.step.kind != "then":
            return
        if event.type == "StepCompleted" and visit.outputs:  # Its result had to wait for its turn.
            if event.result != visit.outputs[0]:
                self._breach(ONCE, f"event {event.version} has another result than was recorded")
            return
        (call,), task = self._world.ledger.calls_in(stored), visit.running.get(index)
        key = f"{run.id}:{event.visit}:{index}"
        if key in self._results or call.key != key or not task or task.token != call.token:
            self._breach(ONCE, f"event {event.version} has the result of {call}, not of {task}")
        self._results.add(key)
        call.is_recorded = True

    def _check_own_limits(self, run):
        budget = run.progress.budget
        usage = {
            "max_transitions": budget.transitions + (0 if _is_undoing(run) else budget.underway),
            "max_cost_units": self.committed(run),
            "max_started_workflows": budget.started_workflows,
            "max_state_bytes": len(run.progress.state.encoded()),
        }
        for limit, used in usage.items():
            self._require(used, budget.limits.get(limit), f"{limit} of {run.id}")

    def _check_limits_across_runs(self):
        costs, descendants, in_group = Counter(), Counter(), 0
        for run in self.runs.values():
            origin = run.progress.origin
            for head in origin.trees:
                costs[head] += self.committed(run)
                descendants[head] += head != run.id
            for visit in run.progress.step_runs.values():
                in_group += sum(bool(visit.call(at).concurrency_group) for at in visit.running)
        for head, cost in costs.items():
            limits = self.runs[head].progress.budget.limits
            self._require(cost, limits.get("max_tree_cost_units"), f"the tree under {head}")
            self._require(descendants[head], limits.get("max_tree_workflows"), f"{head}'s runs")
        self._require(in_group, GROUP_LIMIT, "the concurrency group")

    def committed(self, run):
        """What the run will have cost if all that is in flight is charged in full."""
        budget = run.progress.budget
        in_flight = 0 if _is_undoing(run) else budget.reserved + budget.held
        return budget.cost_units + in_flight - self._world.ledger.overruns[run.id]

    def _require(self, used, allowed, what):
        if allowed is not None and used > allowed:
            self._breach(BUDGETS, f"{what} allows {allowed}, and {used} are used or promised")

    def _breach(self, invariant, evidence):
        if self.is_checking:
            self._world.scheduler.fail(Breach(invariant, evidence))


def _is_undoing(run):
    """Budgets neither count nor block a compensation."""
    return run.progress.was_compensated and not run.definition.code

"""What must hold at the end, when the ledger is laid beside the database."""

from collections import Counter, defaultdict
from dataclasses import replace

from reins.application.history import imports
from reins.application.reins import runtime_of
from reins.domain.run import status_report
from reins.infrastructure.maintenance import verifying
from reins.infrastructure.statistics import counting
from reins.workers.code.workflow_run import new_execution

from . import invoices
from .handlers import ERRORS
from .observer import BUDGETS, KEYS, ONCE
from .scheduler import Breach

KEPT = "a command that was accepted is recorded once, and one that was refused never"
FINISHES = "every run that can finish does"
REPLAYS = "every history replays"
PROJECTIONS = "projections equal the replay"


def reckon(world):
    _check_dispatches(world)
    _check_signals(world)
    invoices.correct_at_leisure(world)
    invoices.check(world)
    _check_charges(world)
    for run in world.observer.runs.values():
        _check_ending(world, run)
    check_replays(world)
    counting.catch_up(runtime_of(world.app).store)
    check_projections(world)
    if world.observer.runs and world.chance.random() < 0.25:
        imports.read(world.app.export(world.chance.choice([*world.observer.runs])))


def check_replays(world):
    for run in world.observer.runs.values():
        _check_replay(world, run)


def check_projections(world):
    differences = verifying.verify(runtime_of(world.app).store)
    _require(not differences, PROJECTIONS, differences)


def _require(holds, invariant, evidence):
    if not holds:
        raise Breach(invariant, evidence)


def _check_dispatches(world):
    firsts = {run_id: events[0] for run_id, events in world.observer.histories.items()}
    made = Counter(first.state.get("command") for first in firsts.values() if not first.parent_id)
    for number, command in enumerate(world.ledger.commands):
        if command.kind != "dispatch":
            continue
        _require(made[number] <= (command.answer != "refused"), KEPT, command)
        if command.answer == "accepted":
            _require(first := firsts.get(command.run_id), KEPT, command)
            _require(first.idempotency_key == command.key, KEYS, command)
            _require(command.key or first.state["command"] == number, KEPT, command)
    _require(made[None] <= 1, KEYS, f"one tick started {made[None]} runs")
    children = Counter(first.parent_id for first in firsts.values())
    for run in world.observer.runs.values():
        started = run.progress.budget.started_workflows
        _require(children[run.id] == started, ONCE, f"{run.id} has {children[run.id]} children")


def _check_signals(world):
    """A refusal does not say which signal it was, so those are only counted."""
    recorded, keys, refusals = Counter(), Counter(), Counter()
    for run_id, events in world.observer.histories.items():
        for event in events:
            if event.type == "Signaled" and "command" in event.payload:
                recorded[event.payload["command"]] += 1
                keys[run_id, event.idempotency_key] += event.idempotency_key is not None
            refusals[run_id] += event.type == "SignalRefused"
    _require(max(keys.values(), default=0) <= 1, KEPT, keys)
    for number, command in enumerate(world.ledger.commands):
        if command.kind != "signal":
            continue
        _require(recorded[number] <= (command.answer != "refused"), KEPT, (number, command))
        if command.answer == "accepted" and not (
            recorded[number] or keys[command.run_id, command.key]
        ):
            refusals[command.run_id] -= 1
            _require(refusals[command.run_id] >= 0, KEPT, (number, command))


def _check_charges(world):
    """The observer holds the recorded cost under the limits, and this the true cost under that."""
    owed = defaultdict(int)
    for call in world.ledger.calls:
        owed[call.run_id] += call.spent + call.cost_units * call.is_recorded
    for run in world.observer.runs.values():
        budget = run.progress.budget
        _require(owed[run.id] <= budget.cost_units, BUDGETS, f"{run.id} cost {owed[run.id]}")
        _require(budget.held == budget.reserved == 0, BUDGETS, f"{run.id} ended with {budget}")


def _check_ending(world, run):
    failure = run.progress.failure
    _require(failure or run.id not in world.ledger.cancelled, KEPT, f"{run.id} was cancelled")
    if failure:
        is_explained = failure.kind != "workflow_failed" and failure.error_type in (None, *ERRORS)
        _require(is_explained or failure.kind == "compensation_failed", FINISHES, failure)
    for call in world.ledger.calls_in(run.progress.state.encoded()):
        _require(call.is_recorded, ONCE, f"the state of {run.id} has the result of {call}")


def _check_replay(world, run):
    live, events = world.app.workflow_status(run.id), world.observer.histories[run.id]
    budget = {name: value for name, value in live.budget.items() if not name.startswith("tree_")}
    _require(replace(live, budget=budget) == status_report.status_of(run), REPLAYS, live)
    _require(all(event.type != "Blocked" for event in events), REPLAYS, f"{run.id} was blocked")
    if run.definition.code and live.status == "completed":
        execution = new_execution(run, runtime_of(world.code).registry)
        execution.follow(events, run)
        result = execution.ending and execution.ending.result()
        execution.close()
        _require(result == {"told": live.state["told"]}, REPLAYS, f"{result} is not {live.state}")

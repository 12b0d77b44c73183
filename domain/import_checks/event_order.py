"""Replaying a history that came from outside, and refusing one that no run could have had.

Folding trusts its events. Here each is first held against the rules that would have admitted it,
so that a run which goes on from such a history stands on figures that add up.
"""

from collections.abc import Sequence
from functools import singledispatch

from .. import arguments
from ..budgets import nested_trees
from ..commands import charges, controls
from ..definitions.definition import Definition
from ..definitions.steps.children import Starter
from ..definitions.steps.handlers import Then, Undo
from ..errors import DamagedStreamError, InvalidExportError, ReinsError
from ..events import code, copies, lifecycle, messages, replay, steps, tasks, waiting_holds
from ..events.base import Dated, StepEvent, StepOpener
from ..events.whole_values import RecentResults
from ..run.aggregate import Run, RunEvent
from ..run.step_run import StepRun
from ..status import Status
from ..values import cbor
from ..values.state import State
from . import delta_bounds, field_bounds

_ONLY_BEFORE_THE_END = (
    StepEvent,
    code.CodeEvent,
    code.StatePublished,
    messages.Replied,
    copies.Imported,
    lifecycle.Started,
    lifecycle.Paused,
    lifecycle.BudgetExceeded,
    lifecycle.CompensationStarted,
    lifecycle.Completed,
    lifecycle.Failed,
    lifecycle.Cancelled,
)
_ONLY_AFTER_THE_START = (
    code.CodeEvent,
    code.StatePublished,
    code.Blocked,
    lifecycle.CompensationStarted,
    lifecycle.Completed,
)


def audited(definition: Definition, events: Sequence[RunEvent]) -> Run:
    if not events:
        raise InvalidExportError("The export has no events.")
    folds, run = replay.folds(events, lambda _: definition), None
    figures: dict[int, int] = {}
    results = RecentResults()
    for event in events:
        try:
            field_bounds.check_fields(
                delta_bounds.checked_whole(event, run, results) if run else event
            )
            if run is None:
                _check_first(event, definition)
            else:
                _check_next(event, run)
                _check_figure(event, run, figures)
            _, run = next(folds)
            _check_effect(event, run)
        except (DamagedStreamError, LookupError, TypeError, AttributeError, ArithmeticError) as e:
            raise _refusal(event, "it does not follow from the events before it") from e
        except (ValueError, ReinsError) as error:
            raise _refusal(event, str(error)) from None
    assert run is not None
    if run.progress.origin.lineage.version >= run.version:
        raise _refusal(events[0], "it tells of a fork that never comes")
    return run


def _refusal(event: RunEvent, cause: str) -> InvalidExportError:
    subject = f"Event {arguments.shown(event.version)} ({event.type})"
    return InvalidExportError(f"{subject} could not have happened: {cause.rstrip('.')}.")


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def _check_first(event: RunEvent, definition: Definition) -> None:
    if not isinstance(event, lifecycle.Dispatched) or event.version != 1:
        raise ValueError("a history begins with Dispatched, as version 1")
    named = (event.workflow, event.definition_version, event.definition_hash)
    _require(
        named == (definition.name, definition.version, definition.hash),
        "the export's definition is not the one that it pins",
    )
    ancestors = (event.parent_id, *event.ancestor_trees)
    _require(event.originator_id not in ancestors, "the run would be its own ancestor")
    is_deep = len(event.ancestor_trees) >= nested_trees.ALWAYS_METERED
    _require(event.tree_cover is None or is_deep, "no outer tree could cover it")


def _check_next(event: RunEvent, run: Run) -> None:
    _require(event.version == run.version + 1, f"event {run.version + 1} should come here")
    _require(event.originator_id == run.id, "it is of another run")
    _require(event.timestamp >= run.modified_on, "it is older than the event before it")
    if isinstance(event, Dated):
        _require(event.happened_at <= event.timestamp, "it was recorded before it happened")
    _require(not (run.has_ended and isinstance(event, _ONLY_BEFORE_THE_END)), "the run had ended")
    _require(
        not (run.progress.starts_at and isinstance(event, _ONLY_AFTER_THE_START)),
        "the run had not started",
    )
    if isinstance(event, code.CodeEvent | code.StatePublished | code.StepFailed | code.Blocked):
        _require(run.definition.code, "the workflow is not written as code")
    if isinstance(event, StepEvent) and not isinstance(event, code.StepAbandoned):
        step_run = run.progress.step_runs.get(event.visit)
        _require(step_run and step_run.step.name == event.step, "the run was not at that step")
    lineage = run.progress.origin.lineage
    if run.version == lineage.version:
        _require(isinstance(event, copies.Forked), "Forked should come here")
        _require(
            (lineage.cost_units, lineage.started_workflows) == run.progress.inheritance(),
            "the usage that the fork inherits is not that of the events before it",
        )
    _admit(event, run)


def _check_figure(event: RunEvent, run: Run, figures: dict[int, int]) -> None:
    """`figures` has what each hold so far comes to, by its number."""
    progress = run.progress
    match event:
        case tasks.HoldPlaced(cost_units=amount) | tasks.CompensationHeld(up_to=amount):
            figures[event.version] = amount
        case tasks.HoldSettled(cost_units=amount) | tasks.CompensationSettled(spent=amount):
            figures[event.hold] = amount
        case tasks.HoldOverrun():
            figures[event.hold] += event.cost_units
        case tasks.ChargeCorrected():
            figures[event.hold] += event.difference
            is_compensation = event.hold in progress.compensation_holds
            _require(event.hold not in progress.holds, "that hold was still open")
            _require(figures[event.hold] >= 0, "it takes back more than was charged")
            _require(event.is_compensation == is_compensation, "that hold was of another kind")
            _require(
                set(event.closed_budgets) <= set(progress.origin.shared_budgets),
                "the run does not draw on those budgets",
            )


def _check_effect(event: RunEvent, run: Run) -> None:
    if isinstance(event, StepOpener) and event.started_by is not None:
        _check_start(run, run.progress.step_runs[run.progress.step_run_count], 0)
    elif isinstance(event, tasks.AttemptStarted):
        _check_start(run, run.progress.step_runs[event.visit], event.index)
    _check_usage(run)


def _check_start(run: Run, step_run: StepRun, index: int) -> None:
    """No handler starts that the budget cannot pay for. This one's cost has just been reserved."""
    budget = run.progress.budget
    if isinstance(step_run.step, Undo):
        return
    step_run.step.check(step_run, run.progress)
    budget.require("max_transitions", budget.transitions + budget.underway)
    _require(index in step_run.running and index < step_run.size, "that task was not due")
    if step_run.cost_due(index):
        _require_room(run, 0)


def _check_usage(run: Run) -> None:
    """Cost is not among these, since settling above a hold records what was really spent."""
    budget = run.progress.budget
    budget.require("max_transitions", budget.transitions)
    budget.require("max_started_workflows", budget.started_workflows)
    budget.admit_state(run.progress.state.size)
    _require(budget.cost_units + budget.held <= arguments.MAX_COUNT, "its cost is beyond counting")


@singledispatch
def _admit(event: RunEvent, run: Run) -> None:
    """Raise unless a command could have recorded this event for the run as it stands."""


@_admit.register
def _(event: lifecycle.Dispatched, run: Run) -> None:
    raise ValueError("a run is dispatched once")


@_admit.register
def _(event: lifecycle.Started, run: Run) -> None:
    due_at = run.progress.starts_at
    _require(due_at and due_at <= event.happened_at, "no start was due")


@_admit.register
def _(event: lifecycle.Signaled, run: Run) -> None:
    if event.visit is not None:
        gate = run.progress.step_runs[event.visit]
        _require(gate.step.kind == "wait_for_decision" and not gate.outputs, "no gate was open")


@_admit.register
def _(event: tasks.AttemptStarted, run: Run) -> None:
    step_run = run.progress.step_runs[event.visit]
    untouched = range(step_run.untouched_from, step_run.size)[: len(step_run.step.calls())]
    _require(event.index in step_run.waiting or event.index in untouched, "that task was not due")


@_admit.register
def _(event: tasks.HoldPlaced, run: Run) -> None:
    _require(
        not isinstance(run.progress.step_runs[event.visit].step, Undo), "undoing is not charged"
    )
    if event.cost_units:
        _require_room(run, event.cost_units)


@_admit.register
def _(event: waiting_holds.HoldQueued, run: Run) -> None:
    step_run = run.progress.step_runs[event.visit]
    _require(not isinstance(step_run.step, Undo), "undoing waits for no budget")
    _require(event.index in step_run.running, "that task was not running")
    _require(event.waits_for in event.kept_free, "a hold stands in the line that it waits in")


@_admit.register
def _(event: waiting_holds.HoldDequeued, run: Run) -> None:
    _require(event.queued in run.progress.waiting_holds, "no such hold was waiting")


@_admit.register
def _(event: tasks.CompensationHeld | tasks.CompensationSettled, run: Run) -> None:
    step_run = run.progress.step_runs[event.visit]
    _require(isinstance(step_run.step, Undo) and step_run.running, "nothing was being undone")
    if isinstance(event, tasks.CompensationSettled):
        _require(event.hold in run.progress.compensation_holds, "there was no such hold")


@_admit.register
def _(event: tasks.ItemCompleted, run: Run) -> None:
    _require_charge(event.cost_units, run.progress.step_runs[event.visit].cost_due(event.index))


@_admit.register
def _(event: tasks.AttemptFailed, run: Run) -> None:
    # Release 0.1 charged no failure but a task's last, and that only in code.
    if event.cost_units or (run.definition.code and event.retry_at is None):
        step_run = run.progress.step_runs[event.visit]
        _require_charge(event.cost_units, charges.failure_cost(run, step_run, event.index))


@_admit.register
def _(event: tasks.AttemptCharged, run: Run) -> None:
    step_run = run.progress.step_runs[event.visit]
    _require(event.index in step_run.running, "that attempt was not open")
    _require(charges.pays_for_every_call(run, step_run), "that run does not pay for it")
    _require_charge(event.cost_units, step_run.cost_due(event.index))


@_admit.register
def _(event: steps.StepCompleted, run: Run) -> None:
    step_run = run.progress.step_runs[event.visit]
    _require(_can_complete(step_run, run, event), "the step had not finished")
    _require_charge(event.cost_units, charges.running_cost(step_run))
    _require_tails(run.progress.state, event.extend)


@_admit.register
def _(event: code.StepFailed | code.StepAbandoned, run: Run) -> None:
    step_run = run.progress.step_runs.get(event.visit)
    _require_charge(event.cost_units, charges.running_cost(step_run) if step_run else 0)


@_admit.register
def _(event: code.StepRequested, run: Run) -> None:
    _require(not isinstance(event.step, Undo), "code cannot ask for that kind of step")


@_admit.register
def _(event: code.Suspended, run: Run) -> None:
    _require(run.progress.step_runs, "the function would be waiting for nothing")


@_admit.register
def _(event: code.StartedOver, run: Run) -> None:
    _require(not run.progress.step_runs, "steps were still open")
    _require(event.last_visit == run.progress.step_run_count, "it miscounts the steps")


@_admit.register
def _(event: messages.Replied, run: Run) -> None:
    _require(run.definition.code, "the workflow is not written as code")


@_admit.register
def _(event: lifecycle.Retried, run: Run) -> None:
    controls.require_its_session(run)


@_admit.register
def _(event: code.StatePublished, run: Run) -> None:
    _require_tails(run.progress.state, event.extend)


@_admit.register
def _(event: steps.StepUndone, run: Run) -> None:
    _require(isinstance(run.progress.step_runs[event.visit].step, Undo), "nothing was being undone")


@_admit.register
def _(event: steps.WorkflowsStarted, run: Run) -> None:
    step_run = run.progress.step_runs[event.visit]
    _require(isinstance(step_run.step, Starter) and step_run.child_ids is None, "no start was due")
    _require(event.started <= len(event.run_ids), "it starts more runs than it names")
    if getattr(step_run.step, "key_field", None) is None:
        _require(event.started == len(event.run_ids), "it starts fewer runs than it names")


@_admit.register
def _(event: lifecycle.Completed, run: Run) -> None:
    progress = run.progress
    _require(not (progress.step_runs or progress.failure), "the run had not finished")


@_admit.register
def _(event: lifecycle.BudgetRaised, run: Run) -> None:
    limits = run.progress.budget.limits
    is_raised = all(limits.get(name, value + 1) <= value for name, value in event.limits.items())
    _require(is_raised, "it does not raise limits that the run has")
    _require(not event.continues or run.status is Status.FAILED, "the run had not failed")


@_admit.register
def _(event: lifecycle.TreesJoined, run: Run) -> None:
    _require(run.id not in event.ancestor_trees, "the run would be its own ancestor")
    _require({*run.progress.origin.trees} <= {run.id, *event.ancestor_trees}, "it leaves a tree")


def _can_complete(step_run: StepRun, run: Run, event: RunEvent) -> bool:
    if isinstance(step_run.step, Then):
        return bool(step_run.running or step_run.outputs) and not isinstance(step_run.step, Undo)
    return step_run.step.outcome(step_run, run.progress, event.timestamp) is not None


def _require_room(run: Run, cost_units: int) -> None:
    budget = run.progress.budget
    in_flight = budget.reserved + budget.held
    budget.require("max_cost_units", budget.cost_units + in_flight + cost_units)


def _require_charge(charged: int, due: int) -> None:
    _require(charged == due, f"it charges {charged}, where {due} was due")


def _require_tails(state: State, tails: dict[str, bytes]) -> None:
    for key, tail in tails.items():
        kind = cbor.major_type(tail)
        _require(
            cbor.BYTES <= kind <= cbor.MAP and kind == cbor.major_type(state.entries[key]),
            f"{arguments.shown(key)} cannot be extended with that",
        )

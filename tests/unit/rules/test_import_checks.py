"""A history from outside is refused unless a run could have had it."""

import pytest

from reins.domain.commands import controls, copying
from reins.domain.errors import InvalidExportError
from reins.domain.events.lifecycle import Cancelled, Completed, Dispatched, Failed
from reins.domain.events.steps import StepCompleted
from reins.domain.events.tasks import HoldPlaced, HoldSettled
from reins.domain.import_checks.event_order import audited
from reins.domain.import_checks.field_bounds import check_definition, decoded
from reins.domain.run.aggregate import Run

from .vocabulary import (
    DrivenRun,
    after,
    deadline,
    dispatched,
    kinds,
    limits,
    run_id,
    step,
    workflow,
)


@pytest.fixture
def finished():
    run = dispatched(limits(max_cost_units=5), step("a", cost=2))
    run.settle("a", run.hold("a", 3), 1)
    run.complete("a", {"key": 1})
    return run


def audit(run, kind=None, **changes):
    """Audit the history, with these changes to its events of that kind."""
    events = [e.model_copy(update=changes) if type(e) is kind else e for e in run.history]
    return audited(run.aggregate.definition, events)


def test_a_true_history_gives_the_run_as_it_was(finished):
    assert audit(finished).progress == finished.aggregate.progress


@pytest.mark.parametrize(
    ("kind", "changes", "reason"),
    [
        (Dispatched, {"definition_hash": "other"}, "not the one that it pins"),
        (Dispatched, {"parent_id": run_id(0)}, "its own ancestor"),
        (HoldPlaced, {"cost_units": 4}, "max_cost_units allows 5"),
        (HoldSettled, {"cost_units": -1}, "at least 0"),
        (StepCompleted, {"cost_units": 0}, "charges 0, where 2 was due"),
        (StepCompleted, {"step": "b"}, "not at that step"),
        (StepCompleted, {"put": {"_key": b"\x01"}}, "is reserved"),
        (Completed, {"originator_version": 9}, "event 6 should come here"),
        (Completed, {"originator_id": run_id(1)}, "of another run"),
        (Completed, {"timestamp": after(-1)}, "older than the event before it"),
    ],
)
def test_an_event_that_no_command_could_have_recorded_is_refused(finished, kind, changes, reason):
    with pytest.raises(InvalidExportError, match=f"{kind.__name__}.*{reason}"):
        audit(finished, kind, **changes)


def test_a_run_cannot_complete_with_a_step_open():
    run = dispatched(step("a"))
    run.do(Run.record, Completed)
    with pytest.raises(InvalidExportError, match="had not finished"):
        audit(run)


def test_a_run_ends_once(finished):
    finished.do(Run.record, Cancelled)
    with pytest.raises(InvalidExportError, match="had ended"):
        audit(finished)


def test_a_definition_cannot_have_two_steps_of_one_name():
    with pytest.raises(ValueError, match="one name"):
        check_definition(workflow(step("a"), step("a")))


def test_a_value_with_a_tag_that_reins_never_writes_is_not_decoded():
    regular_expression = b"\xd8\x23\x61a"
    with pytest.raises(ValueError, match="tag 35 is not allowed"):
        decoded(regular_expression)


def test_an_unfinished_run_arrives_paused_and_its_deadline_starts_again_on_resuming():
    run = dispatched(deadline(10), step("a"))
    arrived = audit(run)
    arrived.new_events = list(run.history)
    copying.import_run(arrived, after(60))
    imported = DrivenRun(arrived)
    assert (imported.wait(60), imported.status) == ([], "paused")
    imported.do(controls.resume, "")
    assert imported.wait(9) == []
    assert kinds(imported.wait(1)) == [Failed]

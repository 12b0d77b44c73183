"""Pausing, cancelling, and undoing what a run had started."""

import pytest

from reins.domain.commands import controls
from reins.domain.errors import RunEndedError, RunStateError
from reins.domain.events.lifecycle import (
    Cancelled,
    CompensationStarted,
    Completed,
    Dispatched,
    Failed,
    Paused,
    Resumed,
    Signaled,
)
from reins.domain.events.steps import StepCompleted, StepUndone
from reins.domain.events.tasks import AttemptDrained, AttemptFailed

from .vocabulary import delay, dispatched, kinds, limits, step, wait_for


def booked(*options):
    """A run that has taken two steps which can be undone, and is at a third."""
    run = dispatched(*options, step("a", undo="undo a"), step("b", undo="undo b"), step("c"))
    run.complete("a")
    run.complete("b")
    return run


def test_a_paused_run_accepts_a_result_but_starts_nothing_until_it_is_resumed():
    run = dispatched(step("a"), step("b"))
    run.start()
    run.do(controls.pause, "")
    assert kinds(run.complete("a")) == [StepCompleted]
    assert run.start() == []
    run.do(controls.resume, "")
    assert run.start() == ["b"]


def test_pausing_or_resuming_twice_records_nothing_more():
    run = dispatched(step("a"))
    for command in controls.pause, controls.pause, controls.resume, controls.resume:
        run.do(command, "")
    assert kinds(run.history) == [Dispatched, Paused, Resumed]


def test_a_signal_to_a_paused_run_takes_effect_when_it_is_resumed():
    run = dispatched(wait_for("go"))
    run.do(controls.pause, "")
    assert kinds(run.signal("go")) == [Signaled]
    assert kinds(run.do(controls.resume, "")) == [Resumed, StepCompleted, Completed]


def test_a_cancelled_run_ignores_the_result_of_its_open_attempt():
    run = dispatched(step("a"))
    run.start()
    assert kinds(run.do(controls.cancel, "")) == [Cancelled]
    assert run.complete("a") == []


@pytest.mark.parametrize("command", [controls.pause, controls.resume, controls.cancel])
def test_a_run_that_has_ended_cannot_be_steered(command):
    with pytest.raises(RunEndedError):
        dispatched(delay(0)).do(command, "")


def test_only_a_failed_run_can_be_retried():
    run = dispatched(step("a"))
    run.do(controls.cancel, "")
    with pytest.raises(RunStateError, match="only a failed run"):
        run.do(controls.retry, "")


def test_a_failed_run_undoes_its_steps_last_first_and_keeps_its_cause():
    run = booked()
    assert kinds(run.give_up("c")) == [AttemptFailed, CompensationStarted]
    assert run.start() == ["undo b"]
    run.complete("undo b")
    assert kinds(run.complete("undo a")) == [StepUndone, Failed]
    assert run.failure.message == "c broke"


def test_a_step_that_failed_is_undone_too():
    run = dispatched(step("a", undo="undo a"))
    run.give_up("a")
    assert run.start() == ["undo a"]


def test_a_step_that_never_started_is_not_undone():
    assert kinds(dispatched(step("a", undo="undo a")).do(controls.cancel, "")) == [Cancelled]


def test_a_step_is_not_undone_while_its_handler_may_still_be_running():
    run = dispatched(step("a", undo="undo a"))
    run.start()
    run.do(controls.cancel, "")
    assert run.start() == []
    assert kinds(run.complete("a")) == [AttemptDrained]
    assert kinds(run.complete("undo a")) == [StepUndone, Cancelled]


def test_budgets_neither_block_nor_count_a_compensation():
    run = booked(limits(max_cost_units=2))
    assert run.hold("undo b", 100) in run.aggregate.progress.compensation_holds
    run.complete("undo b")
    run.complete("undo a")
    assert (run.failure.kind, run.status, run.spent) == ("budget_exceeded", "failed", 2)


def test_earlier_steps_are_undone_even_if_a_compensation_gives_up():
    run = booked()
    run.do(controls.cancel, "")
    run.give_up("undo b")
    run.complete("undo a")
    assert (run.status, run.failure.kind) == ("failed", "compensation_failed")


def test_a_run_that_has_undone_its_steps_cannot_be_continued():
    run = dispatched(step("a", undo="undo a"))
    run.give_up("a")
    run.complete("undo a")
    with pytest.raises(RunStateError, match="has undone its steps"):
        run.do(controls.retry, "")

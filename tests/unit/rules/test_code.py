"""What a workflow written as code may ask of its run."""

import pytest

from reins.domain.commands import code, controls, progression
from reins.domain.events.code import StepAbandoned, StepFailed
from reins.domain.events.lifecycle import (
    BudgetExceeded,
    Cancelled,
    CompensationStarted,
    Completed,
    Signaled,
)
from reins.domain.events.steps import StepCompleted
from reins.domain.events.tasks import AttemptFailed
from reins.domain.run.aggregate import Run
from reins.domain.values import codec

from .vocabulary import AS_CODE, delay, dispatched, kinds, limits, step, wait_for


def asking(*steps, **amounts):
    run = dispatched(AS_CODE, limits(**amounts))
    for each in steps:
        run.do(code.request, each, {}, run.now, "3.12")
    return run


def test_a_wait_whose_signal_has_come_waits_only_for_a_worker():
    run = dispatched(AS_CODE)
    run.signal("go")
    run.do(code.request, wait_for("go"), {}, run.now, "3.12")
    assert run.pending.message == "Waiting for a worker to take the step 'go'."


def test_a_steps_result_goes_to_the_function_and_not_into_the_state():
    run = asking(step("a"))
    (completed,) = run.complete("a", {progression.RESULT: 42})
    assert (codec.decode(completed.result), run.state) == (42, {})


def test_a_failure_that_the_function_may_catch_is_charged_and_is_a_transition():
    run = asking(step("a", cost=2))
    assert kinds(run.give_up("a")) == [AttemptFailed, StepFailed]
    assert (run.status, run.spent, run.budget["transitions"]) == ("running", 2, 1)


def test_a_broken_budget_cannot_be_caught():
    run = asking(step("a", cost=2), max_cost_units=1)
    assert kinds(run.wait(0)) == [BudgetExceeded]
    assert run.status == "failed"


@pytest.mark.parametrize("limit", ["max_cost_units", "max_transitions"])
def test_steps_in_flight_cannot_pass_a_limit_together(limit):
    assert asking(step("a"), step("b"), step("c"), **{limit: 2}).start() == ["a", "b"]


def test_a_step_left_running_when_the_function_returns_is_charged():
    run = asking(step("a", cost=2))
    run.start()
    assert kinds(run.do(code.finish, run.now)) == [StepAbandoned, Completed]
    assert run.spent == 2


def test_a_cancelled_function_may_clean_up_until_it_is_cancelled_again_a_minute_later():
    run = asking(step("a"))
    assert kinds(run.do(controls.cancel, "")) == [CompensationStarted]
    run.wait(59)
    assert run.do(controls.cancel, "") == []
    run.wait(1)
    assert kinds(run.do(controls.cancel, "")) == [Cancelled]


def test_a_wait_takes_no_signal_until_the_function_has_heard_its_news():
    run = asking(step("a"), wait_for("go"))
    run.complete("a")
    assert kinds(run.signal("go")) == [Signaled]
    run.do(code.suspend)
    assert kinds(run.wait(0)) == [StepCompleted]


def test_a_report_goes_through_the_open_steps_no_more_often_when_there_are_many(monkeypatch):
    readings, status = [], Run.status.fget
    few, many = (asking(*[delay(60)] * count) for count in (2, 50))
    monkeypatch.setattr(Run, "status", property(lambda run: readings.append(run) or status(run)))
    for run in few, many:
        run.do(code.suspend)
        assert run.pending.kind == "timer"
    counts = [sum(each is run.aggregate for each in readings) for run in (few, many)]
    assert counts[0] == counts[1]

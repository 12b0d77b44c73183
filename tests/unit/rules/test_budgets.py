"""A run's own limits. Reaching one is allowed, and passing it is not."""

import pytest

from reins.domain.commands import controls
from reins.domain.errors import ArgumentError, BudgetExceededError, RunStateError
from reins.domain.events.lifecycle import BudgetExceeded, BudgetRaised, Completed
from reins.domain.events.steps import StepCompleted

from .vocabulary import delay, dispatched, kinds, limits, step


def test_a_step_the_budget_cannot_pay_for_is_never_started():
    run = dispatched(limits(max_cost_units=3), step("a", cost=2), step("b", cost=2))
    assert kinds(run.complete("a")) == [StepCompleted, BudgetExceeded]
    assert run.start() == []
    assert run.refusal == ("max_cost_units", 3, 4)


def test_a_run_may_spend_exactly_its_budget():
    run = dispatched(limits(max_cost_units=2, max_transitions=1), step("a", cost=2))
    assert kinds(run.complete("a")) == [StepCompleted, Completed]
    assert run.spent == 2


def test_a_free_step_runs_on_a_spent_budget():
    run = dispatched(limits(max_cost_units=1), step("a"), step("b", cost=0))
    run.complete("a")
    assert run.start() == ["b"]


def test_a_step_with_no_transition_left_is_never_started():
    run = dispatched(limits(max_transitions=1), step("a"), step("b"))
    assert kinds(run.complete("a")) == [StepCompleted, BudgetExceeded]
    assert run.refusal == ("max_transitions", 1, 2)


def test_a_wait_needs_a_transition_to_end_but_none_to_begin():
    run = dispatched(limits(max_transitions=1), step("a"), delay(5))
    assert kinds(run.complete("a")) == [StepCompleted]
    assert kinds(run.wait(5)) == [BudgetExceeded]


def test_a_result_that_would_make_the_state_too_big_is_not_stored():
    run = dispatched(limits(max_state_bytes=20), step("a"))
    assert kinds(run.complete("a", {"text": "x" * 20})) == [BudgetExceeded]
    assert run.state == {}


def test_a_state_that_is_too_big_is_refused_at_dispatch():
    with pytest.raises(BudgetExceededError, match="max_state_bytes allows 20"):
        dispatched(limits(max_state_bytes=20), step("a"), state={"text": "x" * 20})


def test_a_workflows_own_limit_wins_over_the_default():
    defaults = {"max_cost_units": 1, "max_transitions": 7}
    run = dispatched(limits(max_cost_units=5), step("a"), default_limits=defaults)
    assert (run.budget["max_cost_units"], run.budget["max_transitions"]) == (5, 7)


def test_a_refusal_names_the_way_out():
    run = dispatched(limits(max_cost_units=1), step("a", cost=3))
    assert f"raise-budget {run.id} --max-cost-units 3" in run.failure.message


def test_a_shared_budgets_stop_that_release_0_1_stored_keeps_its_advice():
    run = dispatched(step("a"))
    run.do(
        lambda run: run.record(
            BudgetExceeded, limit="shared_budget", allowed=1, needed=3, owner="o"
        )
    )
    assert run.failure.message.endswith(
        f"reins budget set o --max-cost-units 3 && reins workflow retry {run.id}"
    )


def test_raising_the_limit_that_stopped_a_run_continues_it():
    run = dispatched(limits(max_cost_units=1), step("a", cost=3))
    run.do(controls.raise_budget, {"max_cost_units": 3}, "")
    assert run.start() == ["a"]


def test_raising_another_limit_leaves_the_run_stopped():
    run = dispatched(limits(max_cost_units=1, max_transitions=1), step("a", cost=3))
    assert kinds(run.do(controls.raise_budget, {"max_transitions": 9}, "")) == [BudgetRaised]
    assert run.status == "failed"


def test_a_limit_is_never_lowered():
    run = dispatched(limits(max_cost_units=5), step("a"))
    with pytest.raises(ArgumentError, match="would lower it"):
        run.do(controls.raise_budget, {"max_cost_units": 4}, "")


def test_a_retry_that_would_break_the_same_limit_is_refused():
    run = dispatched(limits(max_cost_units=1), step("a", cost=3))
    with pytest.raises(RunStateError, match="would break max_cost_units again"):
        run.do(controls.retry, "")

"""`for_each` and `parallel`: many tasks, and one transition."""

import pytest

from reins.domain.commands import controls
from reins.domain.events.lifecycle import BudgetExceeded, Failed
from reins.domain.events.tasks import AttemptFailed

from .vocabulary import dispatched, for_each, kinds, limits, parallel

THREE = {"items": ["x", "y", "z"]}


def test_results_keep_the_order_of_the_items():
    run = dispatched(for_each(), state=THREE)
    for index in 2, 0, 1:
        run.complete(index, index * 10)
    assert (run.state["results"], run.budget["transitions"], run.spent) == ([0, 10, 20], 1, 3)


def test_an_empty_list_completes_with_no_worker():
    run = dispatched(for_each(), state={"items": []})
    assert (run.status, run.state["results"]) == ("completed", [])


@pytest.mark.parametrize("state", [{}, {"items": "xyz"}])
def test_a_fan_out_over_no_list_fails(state):
    assert "'items'" in dispatched(for_each(), state=state).failure.message


def test_a_list_that_is_too_long_starts_no_item():
    run = dispatched(limits(max_for_each_items=2), for_each(), state=THREE)
    assert run.refusal == ("max_for_each_items", 2, 3)


def test_no_item_starts_unless_all_can_be_paid_for():
    run = dispatched(limits(max_cost_units=5), for_each(cost=2), state=THREE)
    assert run.refusal == ("max_cost_units", 5, 6)


def test_no_more_items_run_than_the_concurrency_allows():
    run = dispatched(for_each(concurrency=2), state=THREE)
    assert run.start() == [0, 1]
    run.complete(1)
    assert run.start() == [2]


def test_one_item_that_gives_up_fails_the_step():
    run = dispatched(for_each(), state=THREE)
    run.fail(1)
    assert run.failure.message.endswith("(item 1)")


def test_the_first_success_ends_the_step_and_its_rivals_are_charged():
    run = dispatched(for_each(mode="first_success"), state=THREE)
    run.complete(1, "won")
    assert (run.state["results"], run.spent) == (["won"], 3)
    assert run.complete(0, "late") == []


def test_a_race_starts_only_the_rivals_that_the_budget_can_pay_for():
    run = dispatched(limits(max_cost_units=2), for_each(mode="first_success"), state=THREE)
    assert run.start() == [0, 1]


def test_a_quorum_fails_as_soon_as_it_is_out_of_reach():
    run = dispatched(for_each(mode="quorum", quorum=2), state=THREE)
    assert kinds(run.fail(0)) == [AttemptFailed]
    assert kinds(run.fail(1)) == [AttemptFailed, Failed]


def test_best_effort_waits_for_every_item_and_lists_the_failures():
    run = dispatched(for_each(mode="best_effort", failures_key="errors"), state=THREE)
    run.complete(0, "a")
    run.fail(1)
    run.complete(2, "c")
    assert run.state["results"] == ["a", "c"]
    assert [error["index"] for error in run.state["errors"]] == [1]


def test_an_output_that_overfills_the_state_stops_the_run_before_the_others_end():
    run = dispatched(limits(max_state_bytes=40), for_each(), state=THREE)
    assert kinds(run.complete(0, "x" * 40)) == [BudgetExceeded]


def test_a_retry_keeps_the_items_that_were_done():
    run = dispatched(for_each(), state=THREE)
    run.complete(0)
    run.fail(1)
    run.do(controls.retry, "")
    assert run.start() == [1, 2]


def test_branches_are_merged_once_all_have_ended():
    run = dispatched(parallel("a", "b"))
    run.complete("b", {"b": 2, "same": 0})
    assert run.state == {}
    run.complete("a", {"a": 1, "same": 0})
    assert run.state == {"a": 1, "b": 2, "same": 0}


def test_branches_that_disagree_fail_the_step_and_only_they_are_retried():
    run = dispatched(parallel("a", "b", "c"))
    for branch, result in ("a", {"key": 1}), ("b", None), ("c", {"key": 2}):
        run.complete(branch, result)
    assert "gave 'key' different values" in run.failure.message
    run.do(controls.retry, "")
    assert run.start() == ["a", "c"]

"""Starting other runs, and hearing how they ended."""

import pytest

from reins.domain.commands import children, progression
from reins.domain.definitions.steps.children import RunWorkflow, StartWorkflows, WaitForWorkflows
from reins.domain.errors import BudgetExceededError
from reins.domain.events.lifecycle import BudgetExceeded
from reins.domain.events.steps import ChildEnded

from .vocabulary import delay, dispatched, kinds, limits, meter, run_id, step

TWO = {"items": [{"id": 7}, {"id": 8}]}
ONE_CHILD = RunWorkflow(kind="run_workflow", name="child", child="w", result_key="child")


def start_each(**options):
    keys = {"items_key": "items", "result_key": "ids"}
    return StartWorkflows(kind="start_workflows", name="start", child="w", **keys, **options)


def wait_for_runs(**options):
    keys = {"ids_key": "ids", "result_key": "results"}
    return WaitForWorkflows(kind="wait_for_workflows", name="wait", **keys, **options)


def requests(run):
    ((step_run, starter),) = children.starts_due(run.aggregate)
    return starter.requests(step_run)


def start_children(run, *numbers, new=None):
    def start(aggregate):
        ((step_run, starter),) = children.starts_due(aggregate)
        count = len(numbers) if new is None else new
        children.admit(aggregate, count, run.readings())
        children.started(aggregate, step_run, starter, [*map(run_id, numbers)], count)
        progression.advance(aggregate)

    return run.do(start)


def hear_of(run, number, **state):
    child = dispatched(delay(0), state=state, number=number)
    return run.do(children.hear, child.id, child.aggregate)


def test_a_child_is_given_its_item_and_the_parents_state_only_on_request():
    plain, _ = requests(dispatched(start_each(), state=TWO))
    heir, _ = requests(dispatched(start_each(inherit_state=True), state=TWO))
    assert (set(plain.state), set(heir.state)) == ({"item"}, {"item", "items"})


def test_no_child_starts_unless_all_fit_the_limit():
    run = dispatched(limits(max_started_workflows=1), start_each(), state=TWO)
    assert run.refusal == ("max_started_workflows", 1, 2)


def test_a_child_whose_key_was_used_before_does_not_count():
    run = dispatched(limits(max_started_workflows=1), start_each(key_field="id"), state=TWO)
    assert [request.idempotency_key for request in requests(run)] == ["7", "8"]
    start_children(run, 1, 2, new=1)
    assert (run.status, run.budget["started_workflows"]) == ("completed", 1)


def test_no_child_starts_unless_all_fit_the_tree():
    meters = {f"max_tree_workflows:{run_id(9)}": meter(5, spent=4)}
    run = dispatched(start_each(), state=TWO, ancestor_trees=(run_id(9),), meters=meters)
    with pytest.raises(BudgetExceededError, match="allows 5, and it needs 6"):
        start_children(run, 1, 2)


def test_a_parent_gathers_the_chosen_keys_in_the_order_of_its_children():
    run = dispatched(start_each(), wait_for_runs(select=("n",)), state=TWO)
    start_children(run, 1, 2)
    hear_of(run, 2, n=2, noise=0)
    assert children.outstanding(run.aggregate) == [run_id(1)]
    hear_of(run, 1, n=1)
    run.wait(0)
    assert run.state["results"] == [{"n": 1}, {"n": 2}]


def test_the_end_of_a_child_is_heard_once():
    run = dispatched(wait_for_runs(), state={"ids": [run_id(1), run_id(2)]})
    assert kinds(hear_of(run, 1)) == [ChildEnded]
    assert hear_of(run, 1) == []


def test_a_parent_fails_with_the_reason_of_its_child():
    run, child = dispatched(ONE_CHILD), dispatched(step("a"), number=1)
    start_children(run, 1)
    child.give_up("a")
    run.do(children.hear, child.id, child.aggregate)
    run.wait(0)
    assert (run.failure.kind, run.failure.message) == (
        "child_failed",
        f"Run {child.id} failed: a broke",
    )


def test_waiting_for_a_run_that_does_not_exist_fails():
    run = dispatched(wait_for_runs(), state={"ids": [run_id(1)]})
    run.do(children.hear, run_id(1), None)
    run.wait(0)
    assert "There is no run" in run.failure.message


def test_a_run_cannot_wait_for_itself():
    run = dispatched(wait_for_runs(), state={"ids": [run_id(5)]}, number=5)
    assert "cannot wait for itself" in run.failure.message


def test_a_childs_state_counts_against_its_parents():
    run = dispatched(limits(max_state_bytes=20), ONE_CHILD)
    start_children(run, 1)
    assert kinds(hear_of(run, 1, text="x" * 20)) == [BudgetExceeded]

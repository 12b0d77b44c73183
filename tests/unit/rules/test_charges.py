"""A failure is free only if it ends the work, and a task is charged once."""

import pytest

from reins.domain.commands import code, controls
from reins.domain.errors import InvalidExportError
from reins.domain.events.lifecycle import Cancelled
from reins.domain.events.tasks import AttemptCharged, AttemptFailed
from reins.domain.import_checks.event_order import audited

from .vocabulary import AS_CODE, dispatched, for_each, kinds, limits, meter, run_id, step

TWO = {"items": ["x", "y"]}


def child(*parts, **options):
    meters = {"shared_budget:acme": meter(100)}
    routing = {"charge_to": "acme"}
    return dispatched(*parts, parent_id=run_id(1), routing=routing, meters=meters, **options)


def audit(run, kind, **changes):
    events = [e.model_copy(update=changes) if type(e) is kind else e for e in run.history]
    return audited(run.aggregate.definition, events)


@pytest.mark.parametrize(("mode", "spent"), [("all", 0), ("best_effort", 5), ("first_success", 5)])
def test_a_failed_item_is_charged_if_the_step_can_do_without_it(mode, spent):
    run = dispatched(for_each(cost=5, mode=mode), state=TWO)
    run.fail(0)
    assert run.spent == spent


def test_an_item_is_charged_at_its_first_failure_and_not_again():
    each = for_each(cost=5, max_attempts=3, mode="best_effort")
    run = dispatched(limits(max_cost_units=5), each, state={"items": ["x"]})
    charges = [run.fail(0)[0].cost_units, run.fail(0)[0].cost_units, run.complete(0)[0].cost_units]
    assert (charges, run.status) == ([5, 0, 0], "completed")


def test_a_child_on_a_shared_budget_pays_for_the_attempt_that_a_stop_interrupts():
    run = child(step("a", cost=5))
    run.start()
    assert kinds(run.do(controls.cancel, "")) == [AttemptCharged, Cancelled]
    assert (run.spent, run.aggregate.progress.budget.reserved) == (5, 0)

    with pytest.raises(InvalidExportError, match="it charges 1, where 5 was due"):
        audit(run, AttemptCharged, cost_units=1)


def test_a_child_does_not_pay_for_an_attempt_that_is_stopped_in_the_commit_that_opens_it():
    run = child(AS_CODE)
    for each in (step("cheap", cost=5), step("dear", cost=101)):
        run.do(code.request, each, {}, run.now, "3.12")
    run.start()
    assert (run.refusal[0], run.spent) == ("shared_budget", 0)
    assert audit(run, AttemptCharged).progress == run.aggregate.progress


def test_an_import_takes_a_failure_that_is_free_as_it_once_was_but_no_other_figure():
    run = dispatched(for_each(cost=5, mode="best_effort"), state=TWO)
    run.fail(0)
    assert audit(run, AttemptFailed, cost_units=0).progress.budget.cost_units == 0

    with pytest.raises(InvalidExportError, match="it charges 4, where 5 was due"):
        audit(run, AttemptFailed, cost_units=4)


def test_a_budget_with_no_ceiling_allows_nothing():
    run = dispatched(step("a"), routing={"charge_to": "amce"})
    assert (run.start(), run.refusal) == ([], ("shared_budget", 0, 1))

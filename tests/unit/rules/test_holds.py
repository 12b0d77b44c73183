"""A handler sets an amount aside before it spends, and settles the true figure after."""

from reins.domain.commands import attempts, spending
from reins.domain.events.lifecycle import BudgetExceeded
from reins.domain.events.tasks import HoldOverrun, HoldSettled

from .vocabulary import dispatched, for_each, kinds, limits, step


def test_a_hold_is_charged_what_it_settles_for():
    run = dispatched(limits(max_cost_units=10), step("a"))
    run.settle("a", run.hold("a", 9), 2)
    run.complete("a")
    assert run.spent == 3


def test_a_hold_must_fit_beside_the_steps_declared_cost():
    run = dispatched(limits(max_cost_units=10), step("a", cost=2))
    assert run.hold("a", 9).error.needed == 11


def test_a_hold_must_fit_beside_the_attempts_earlier_holds():
    run = dispatched(limits(max_cost_units=10), step("a", cost=0))
    run.hold("a", 6)
    assert run.hold("a", 5).error.needed == 11


def test_a_hold_that_is_never_settled_is_charged_in_full():
    run = dispatched(step("a"))
    run.hold("a", 7)
    run.do(attempts.lose, "w1")
    assert run.spent == 7


def test_a_hold_kept_out_only_by_other_holds_fits_once_they_settle_for_less():
    run = dispatched(limits(max_cost_units=10), for_each(cost=0), state={"items": [0, 0]})
    first = run.hold(0, 6)
    assert run.hold(1, 6).is_only_by_holds
    run.settle(0, first, 4)
    assert run.hold(1, 6) == run.history[-1].version


def test_no_task_starts_on_what_a_hold_has_set_aside():
    run = dispatched(limits(max_cost_units=5), for_each(), state={"items": [0, 0]})
    run.start(slots=1)
    run.hold(0, 4)
    assert run.start() == []


def test_spending_more_than_was_held_is_recorded_and_may_stop_the_run():
    run = dispatched(limits(max_cost_units=5), step("a", cost=0))
    assert kinds(run.settle("a", run.hold("a", 2), 8)) == [HoldSettled, BudgetExceeded]
    assert run.spent == 8


def test_a_hold_settled_after_its_attempt_was_closed_adds_only_its_overrun():
    run = dispatched(step("a"))
    first, second = run.hold("a", 3), run.hold("a", 3)
    run.do(attempts.lose, "w1")
    assert run.settle("a", first, 1) == []
    assert kinds(run.settle("a", second, 5)) == [HoldOverrun]
    assert run.spent == 8


def test_a_refusal_that_the_handler_lets_escape_stops_the_run():
    run = dispatched(limits(max_cost_units=5), step("a"))
    refused = run.hold("a", 5)
    assert kinds(run.do(spending.let_escape, run.ticket("a"), refused)) == [BudgetExceeded]

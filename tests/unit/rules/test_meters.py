"""Limits that several runs share: a tenant's budget, a tree's, and a group's."""

from datetime import datetime

import pytest

from reins.domain.budgets.periods import period_end, period_start
from reins.domain.commands import spending
from reins.domain.events.lifecycle import Dispatched
from reins.domain.events.tasks import AttemptDeferred, HeldBack

from .vocabulary import START, after, dispatched, kinds, meter, run_id, step


def charged(*parts, **reading):
    meters = {"shared_budget:acme": meter(**reading)}
    return dispatched(*parts, routing={"charge_to": "acme"}, meters=meters)


def test_a_step_that_a_shared_budget_cannot_pay_for_stops_the_run():
    run = charged(step("a", cost=2), ceiling=10, spent=9)
    assert run.start() == []
    assert run.refusal == ("shared_budget", 10, 11)


def test_a_step_kept_out_only_by_work_in_flight_waits():
    run = charged(step("a", cost=2), ceiling=10, spent=5, held=4)
    assert (run.start(), run.pending.kind) == ([], "held_back")
    run.meters["shared_budget:acme"] = meter(10, spent=8)
    assert run.start() == ["a"]


def test_a_step_waits_for_the_next_period_of_a_spent_budget():
    run = charged(step("a"), ceiling=10, spent=10, frees_at=after(60))
    assert (run.start(), run.pending.kind) == ([], "held_back")


def test_a_hold_is_refused_by_a_shared_budget():
    run = charged(step("a"), ceiling=10, spent=5)
    assert run.hold("a", 5).error.owner == "acme"


def test_an_escaped_refusal_waits_for_the_next_period():
    run = charged(step("a"), ceiling=10, spent=5, frees_at=after(60))
    refused = run.hold("a", 5)
    assert kinds(run.do(spending.let_escape, run.ticket("a"), refused)) == [AttemptDeferred]
    assert run.start() == []


def test_a_descendant_spends_from_the_budget_of_its_tree():
    meters = {f"max_tree_cost_units:{run_id(9)}": meter(4, spent=3)}
    run = dispatched(step("a"), step("b"), ancestor_trees=(run_id(9),), meters=meters)
    run.complete("a")
    assert run.start() == []
    assert run.refusal == ("max_tree_cost_units", 4, 5)


def test_a_full_group_makes_a_step_wait_and_says_so_once():
    grouped = step("a", concurrency_group="gpu", concurrency_limit=2)
    run = dispatched(grouped, meters={"concurrency:gpu": meter(reserved=2)})
    assert run.start() == run.start() == []
    assert kinds(run.history) == [Dispatched, HeldBack]


def test_a_rate_limit_admits_starts_until_its_window_is_full():
    limited = step("a", rate_limit=(3, 60))
    assert dispatched(limited, meters={"rate:a": meter(held=2)}).start() == ["a"]
    assert dispatched(limited, meters={"rate:a": meter(held=3)}).start() == []


@pytest.mark.parametrize(
    ("per", "end"),
    [("hour", "2030-01-01 01:00"), ("day", "2030-01-01 23:00"), ("month", "2030-01-31 23:00")],
)
def test_a_period_ends_by_the_wall_clock_of_its_zone(per, end):
    assert f"{period_end(per, 'Europe/Paris', START):%F %R}" == end


@pytest.mark.parametrize(
    ("zone", "now", "hour"),
    [
        ("Australia/Lord_Howe", "2031-04-05 14:59", "14:00-15:00"),
        ("Australia/Lord_Howe", "2031-04-05 15:10", "15:00-15:30"),
        ("Australia/Lord_Howe", "2031-04-05 15:30", "15:30-16:30"),
        ("Australia/Lord_Howe", "2031-10-04 15:40", "15:30-16:00"),
        ("Pacific/Chatham", "2031-09-27 14:05", "13:15-14:15"),
    ],
)
def test_an_hour_ends_when_the_clock_next_shows_a_whole_one(zone, now, hour):
    moment = datetime.fromisoformat(f"{now}Z")
    assert f"{period_start('hour', zone, moment):%R}-{period_end('hour', zone, moment):%R}" == hour

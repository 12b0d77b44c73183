"""Usage is the sum of the charges, in any zone and between any two times, and outlives a purge."""

import base64
import random
from collections import Counter
from datetime import timedelta
from itertools import combinations
from zoneinfo import ZoneInfo

import pytest
from storage.projections.menagerie import raw

from reins import Reins, Usage, Worker
from reins.application.reins import runtime_of
from reins.infrastructure.maintenance import rebuilding
from reins.infrastructure.statistics import counting
from support.sql import execute

from .books import hold_of, lines, sums, total

LEDGER = ("reins_charges", "reins_usage", "reins_terms", "reins_accounts", "reins_tombstones")


def test_a_charge_counts_under_each_of_its_budgets(app, spend):
    for name in ("org", "ann", "bo"):
        app.set_shared_budget(name, 100)
    spend((9, 4, "a"), (9, 0, "free"), charge_to=["org", "ann"])
    spend((9, 2, "a"), charge_to=["org", "bo"], tenant="other")
    spend()

    assert sums(app, "shared_budget") == {("ann",): 5, ("bo",): 3, ("org",): 8, (None,): 1}
    assert sums(app, "tenant", "workflow") == {
        ("org", "chat"): 5,
        ("other", "chat"): 3,
        (None, "chat"): 1,
    }
    assert app.usage(["step", "label:model"], shared_budget="org") == [
        Usage(("ask", "a"), 6, {"tokens": 60}),
        Usage(("ask", "free"), 0, {"tokens": 0}),
        Usage(("ask", None), 2, {}),
    ]


def test_sums_are_exact_in_every_zone_and_between_any_times(app, sandbox, spend):
    chance = random.Random(16)
    sandbox.jump(timedelta(days=1, hours=6, minutes=5))  # Midnight nears in Nepal and India.
    for _ in range(12):
        spend((9, chance.randrange(1, 9), "a"))
        sandbox.jump(chance.randrange(1, 500))
    charges = list(app.charges())
    for zone in ("Asia/Kathmandu", "Asia/Kolkata", "UTC"):
        by_day = Counter()
        for charge in charges:
            day = f"{charge.at.astimezone(ZoneInfo(zone)):%Y-%m-%d}"
            by_day[day, day[:7]] += charge.cost_units
        assert sums(app, "day", "month", timezone=zone) == by_day
        assert len(by_day) == (1 if zone == "UTC" else 2)

    times = [charge.at for charge in charges]
    ranges = chance.sample(list(combinations(times, 2)), 15)
    seconds = [tuple(at.replace(microsecond=0) for at in pair) for pair in ranges]

    def check(ranges):
        for since, until in ranges:
            expected = sum(each.cost_units for each in charges if since <= each.at < until)
            assert total(app, since=since, until=until) == expected

    check(ranges)
    for run_id in {charge.run_id for charge in charges[::3]}:
        app.purge(run_id)
    check(seconds)


def test_a_purge_removes_charges_and_leaves_the_sums_through_a_rebuild(app, url, spend):
    app.set_shared_budget("org", 100)
    gone = spend((9, 4, "a"), (9, 3, "a"), (5, None, "b"), (6, None, "b"), charge_to="org")
    app.correct_charge(next(app.charges(estimated=True)).id, 1)
    kept = spend((9, 2, "a"))

    def answers():
        filters = [{}, {"estimated": True}, {"estimated": False}, {"kind": "correction"}]
        return [app.usage(["shared_budget", "day", "label:model"], **each) for each in filters]

    before, listed = answers(), list(app.charges(run_id=kept))
    app.purge(gone)
    assert (answers(), list(app.charges())) == (before, listed)
    for tables in (LEDGER, (*LEDGER, "reins_count_position", "reins_tallies", "reins_trails")):
        for table in tables:
            execute(url, f"DELETE FROM {table}")
        assert rebuilding.rebuild(runtime_of(app).store).left == 0
        assert (answers(), list(app.charges())) == (before, listed)


def test_a_fork_does_not_pay_again_for_what_it_inherits(app, sandbox, ask):
    flow = app.workflow("w").then(ask).wait_for_signal("go").then(ask, name="again")
    run_id = flow.dispatch({"calls": [(9, 4, "a")]})
    sandbox.run_until_idle()
    app.correct_charge(hold_of(app, run_id).id, 2)
    app.signal(fork_id := app.fork(run_id), "go")
    sandbox.result(fork_id)
    assert lines(app, run_id=fork_id) == [("hold", 4), ("step", 1)]
    assert total(app) == app.workflow_status(fork_id).budget["cost_units"] == 8


@pytest.mark.parametrize("purged", ["leaf", "middle", "head"])
def test_a_fork_of_a_trees_head_counts_the_runs_that_were_purged(app, sandbox, ask, purged):
    middle = app.workflow("middle").then(ask).run_workflow(app.workflow("leaf").then(ask), "out")
    flow = app.workflow("head").max_tree_cost_units(100).max_tree_workflows(9)
    head_id = flow.run_workflow(middle, "out").dispatch({"calls": [(9, 4, "a")]})
    sandbox.result(head_id)
    source_id = app.fork(head_id) if purged == "head" else head_id
    app.purge(next(run.id for run in app.list_workflows(name=purged) if run.id != source_id))

    def tree(run_id):
        budget = app.workflow_status(run_id).budget
        return budget["tree_cost_units"], budget["tree_workflows"]

    assert tree(app.fork(source_id)) == (10, 2)
    assert tree(app.fork(source_id, at=1)) == (0, 0)


def test_with_a_key_labels_cannot_be_read_and_still_add_up(url):
    with Reins(url, encryption_key=base64.b64encode(bytes(32)).decode()) as app:

        @app.step
        def ask(ctx):
            with ctx.spend(5, labels={"model": "unannounced"}):
                assert sums(app, "label:model") == {}
                assert b"unannounced" not in raw(url)

        run_id = app.workflow("w").then(ask, cost_units=0, max_attempts=1).dispatch()
        Worker(app).run_until_idle()
        app.result(run_id, 0)
        app.purge(run_id)
        execute(url, "DELETE FROM reins_terms")
        rebuilding.rebuild(runtime_of(app).store)
        assert sums(app, "label:model") == {("unannounced",): 5}
        assert b"unannounced" not in raw(url)


def test_a_rebuild_beside_the_follower_loses_no_charge(app, url, sandbox, ask, monkeypatch):
    flow = app.workflow("w").then(ask).wait_for_signal("go").then(ask, name="again")
    run_id = flow.dispatch({"calls": [(9, 4, "a")]})
    sandbox.run_until_idle()
    app.signal(run_id, "go")
    with monkeypatch.context() as behind:
        behind.setattr(counting, "catch_up", lambda *_, **__: True)
        sandbox.run_until_idle()
    execute(url, "DELETE FROM reins_charges")

    def overtake(done, total):
        if done == total:
            app.usage()

    rebuilding.rebuild(runtime_of(app).store, progress=overtake)
    assert lines(app) == [("hold", 4), ("step", 1)] * 2

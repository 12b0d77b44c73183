"""A damaged run can be purged by its id. What it spent stays counted, and nothing waits for it."""

import re
import threading
from contextlib import closing

import pytest

from reins import DatabaseError, RunNotFoundError, RunStateError, Worker
from reins.application.reins import runtime_of
from reins.infrastructure.inbox import inbox_commands
from reins.infrastructure.maintenance import rebuilding, tombstones
from reins.infrastructure.statistics import counting
from support.sql import connect, execute
from support.waiting import eventually

from .menagerie import contents, differences, projections

DAMAGE = {
    "first": "UPDATE reins_events SET state = 'x' WHERE originator_version = 1",
    "later": "UPDATE reins_events SET state = 'x' WHERE originator_version > 2",
    "gap": "DELETE FROM reins_events WHERE originator_version = 2",
}
FIRST_COMMAND = "(SELECT min(number) FROM reins_inbox)"


def damage(url, run_id, how="first"):
    execute(url, f"{DAMAGE[how]} AND originator_id = '{run_id}'")


def sums(app, url):
    counting.catch_up(runtime_of(app).store)
    return app.shared_budget("acme").cost_units, contents(url, ["reins_costs", "reins_throughput"])


@pytest.fixture
def flow(app):
    app.set_shared_budget("acme", 100, per="day")
    spend = app.step(lambda: None, name="spend", cost_units=7)
    return app.workflow("flow").charge_to("acme").then(spend).then(spend).wait_for_signal("go")


@pytest.mark.parametrize("how", DAMAGE)
def test_its_spending_stays_counted_even_after_a_rebuild(app, url, sandbox, flow, how):
    ended = app.dispatch(flow, idempotency_key="k", tags={"customer": "1"})
    unfinished, sound = flow.dispatch(), flow.dispatch()
    sandbox.run_until_idle()
    app.signal(ended, "go")
    before = sums(app, url)
    for run_id in (ended, unfinished):
        damage(url, run_id, how)

    for run_id in (ended, unfinished):
        app.purge(run_id)
        with pytest.raises(RunNotFoundError):
            app.history(run_id)

    assert ([run.id for run in app.list_workflows()], app.find_run("k")) == ([sound], None)
    assert differences(app) == []
    for table in projections(url):
        execute(url, f"DELETE FROM {table}")
    rebuilding.rebuild(runtime_of(app).store)
    assert sums(app, url) == before
    assert before[0] == 42


def test_a_tree_goes_whole_though_its_head_is_damaged(app, url, sandbox, flow, command):
    head = app.workflow("head").max_tree_cost_units(50).run_workflow(flow, "out").dispatch()
    sandbox.run_until_idle()
    (child,) = app.list_workflows(parent_id=head)
    damage(url, head)
    with pytest.raises(RunStateError, match=f"reins workflow cancel {child.id}"):
        app.purge(head)
    app.cancel(child.id)

    assert command("purge", head)[:2] == (0, "Purged 2 runs.\n")
    assert (app.shared_budget("acme").cost_units, differences(app)) == (14, [])


def test_a_parent_that_waits_hears_that_it_has_gone(app, url, sandbox, flow):
    waiting = app.workflow("parent").max_tree_cost_units(50).run_workflow(flow, "out")
    parent = waiting.dispatch(priority=5, tenant="acme")
    sandbox.run_until_idle()
    (child,) = app.list_workflows(parent_id=parent)
    damage(url, child.id, "later")

    app.purge(child.id)
    assert execute(url, "SELECT priority FROM reins_work WHERE seat > 0") == [(5,)]
    sandbox.run_until_idle()

    status = app.workflow_status(parent)
    assert f"There is no run {child.id}" in status.failure.message
    assert (status.budget["tree_cost_units"], differences(app)) == (14, [])


def test_its_open_attempt_gives_up_its_place_and_pays_its_hold(app, url):
    app.set_shared_budget("acme", 100)
    is_holding, may_end = threading.Event(), threading.Event()

    @app.step(cost_units=2, concurrency_limit=1)
    def ask(ctx):
        with ctx.spend(up_to=10) as hold:
            is_holding.set()
            may_end.wait(60)
            hold.settle(3)

    flow = app.workflow("flow").charge_to("acme").then(ask)
    stuck = flow.dispatch()
    with Worker(app):
        eventually(is_holding.is_set, 60)
        damage(url, stuck)
        app.purge(stuck)
        may_end.set()
        app.result(flow.dispatch(), 60)

    assert (app.shared_budget("acme").cost_units, differences(app)) == (10 + 2 + 3, [])


def test_a_run_that_a_damaged_command_holds_up_can_go_too(app, url, sandbox, flow):
    run_id, database = flow.dispatch(), runtime_of(app).database
    sandbox.run_until_idle()
    signal = inbox_commands.InboxSignal(
        kind="signal", name="go", payload=b"", sent_at=sandbox.now()
    )
    inbox_commands.post(database, run_id, signal)
    execute(url, "UPDATE reins_inbox SET letter = 'x'")

    app.purge(run_id)

    assert (app.shared_budget("acme").cost_units, differences(app)) == (14, [])


def test_a_damaged_dispatch_goes_with_its_key_and_its_signals(app, url, flow):
    with closing(connect(url)) as connection:
        run_id = flow.dispatch(idempotency_key="order", connection=connection)
        app.signal(run_id, "go", connection=connection)
    execute(url, f"UPDATE reins_inbox SET letter = 'x' WHERE number = {FIRST_COMMAND}")

    app.purge(run_id)

    assert execute(url, "SELECT 1 FROM reins_inbox UNION ALL SELECT 1 FROM reins_work") == []
    assert (app.find_run("order"), differences(app)) == (None, [])
    assert flow.dispatch(idempotency_key="order") != run_id


def test_a_damaged_signal_to_a_session_goes_alone(app, url, sandbox, flow):
    with closing(connect(url)) as connection:
        for n in (1, 2):
            receipt = app.signal(app.session(flow, "k"), "go", {"n": n}, connection=connection)
    execute(url, f"UPDATE reins_inbox SET letter = 'x' WHERE number = {FIRST_COMMAND}")
    with pytest.raises(DatabaseError, match="A waiting command of") as damaged:
        app.end_session("k")

    app.purge(re.findall(r"of (\S+) cannot", str(damaged.value))[0])

    assert (sandbox.result(receipt.run_id), differences(app)) == ({"n": 2}, [])


def test_two_purges_at_once_do_not_both_count_what_is_left(app, url, sandbox, flow, monkeypatch):
    first, second = flow.dispatch(), flow.dispatch()
    sandbox.run_until_idle()
    for run_id in (first, second):
        damage(url, run_id)
    write_off = tombstones.write_off

    def and_be_overtaken(*arguments):
        write_off(*arguments)
        monkeypatch.undo()
        app.purge(second)

    monkeypatch.setattr(tombstones, "write_off", and_be_overtaken)
    app.purge(first)

    assert (app.shared_budget("acme").cost_units, differences(app)) == (28, [])

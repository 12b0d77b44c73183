"""Every table but the inbox follows from the log: verify sees when not, and rebuild mends it."""

import json
import sqlite3
from contextlib import closing

import psycopg
import pytest

from reins import DatabaseError, Worker
from reins.application.commands import controlling
from reins.application.reins import runtime_of
from reins.infrastructure.maintenance import rebuilding, verifying
from reins.infrastructure.statistics import counting
from support.sql import execute
from support.waiting import eventually

from .menagerie import contents, differences, projections

FAULTS = [
    ("reins_runs", "UPDATE reins_runs SET cost_units = 99 WHERE id = '{done}'"),
    ("reins_runs", "UPDATE reins_runs SET status = 'running' WHERE id = '{failed}'"),
    ("reins_runs", "DELETE FROM reins_runs WHERE id = '{asleep}'"),
    ("reins_workflow_dispatch_keys", "DELETE FROM reins_workflow_dispatch_keys"),
    ("reins_workflow_dispatch_keys", "UPDATE reins_workflow_dispatch_keys SET run_id = '{nobody}'"),
    (
        "reins_workflow_dispatch_keys",
        "INSERT INTO reins_workflow_dispatch_keys VALUES ('k', '{done}')",
    ),
    ("reins_run_tags", "UPDATE reins_run_tags SET value = 'b'"),
    ("reins_work", "DELETE FROM reins_work WHERE slot = 'tick'"),
    ("reins_work", "UPDATE reins_work SET due_at = 1e11 WHERE stream_id = '{asleep}'"),
    ("reins_work", "UPDATE reins_work SET lane = '' WHERE stream_id = '{queued}'"),
    ("reins_work", "INSERT INTO reins_work VALUES ('{nobody}', 0, NULL, 0, '', '', 0, 1, NULL, 0)"),
    ("reins_watches", "DELETE FROM reins_watches"),
    ("reins_queue_pauses", "UPDATE reins_queue_pauses SET queue = 'other'"),
    ("reins_meters", "UPDATE reins_meters SET spent = 0 WHERE name = 'shared_budget:acme'"),
    ("reins_meters", "UPDATE reins_meters SET held = 5, ceiling = 7"),
    (
        "reins_stream_snapshots",
        "UPDATE reins_stream_snapshots SET originator_version = originator_version - 1",
    ),
    ("reins_tallies", "UPDATE reins_tallies SET amount = amount + 1 WHERE measure = 'cost'"),
    ("reins_tallies", "UPDATE reins_tallies SET label = 'x' WHERE measure = 'stops'"),
    ("reins_trails", "UPDATE reins_trails SET max_cost_units = 1"),
    ("reins_charges", "DELETE FROM reins_charges WHERE run_id = '{done}'"),
    ("reins_charges", "UPDATE reins_charges SET part = part + 1, marks = 0"),
    ("reins_charges", "UPDATE reins_charges SET body = substr(body, 2)"),
    ("reins_usage", "UPDATE reins_usage SET amount = amount + 1 WHERE measure = 'tokens'"),
    ("reins_usage", "UPDATE reins_usage SET quarter = 7 WHERE kind = 'step'"),
    ("reins_terms", "UPDATE reins_terms SET body = substr(body, 2)"),
    ("reins_accounts", "UPDATE reins_accounts SET name = 'other' WHERE facet = 'tenant'"),
    ("reins_tombstones", "UPDATE reins_tombstones SET highest = '{nobody}'"),
]
VIEWS = ("reins_costs", "reins_throughput", "reins_step_stats", "reins_run_limits")


def rebuild(app):
    outcome = rebuilding.rebuild(runtime_of(app).store)
    counting.catch_up(runtime_of(app).store)
    return outcome


def test_each_kind_of_wrong_row_is_found_in_its_table_and_put_right(app, url, runs):
    assert differences(app) == []
    assert not rebuild(app).repaired
    for table, fault in FAULTS:
        execute(url, fault.format(nobody="0" * 8 + runs.done[8:], **vars(runs)))
        assert {difference.table for difference in differences(app)} == {table}, fault
        assert set(rebuild(app).repaired) == {table}, fault
    assert differences(app) == []


def test_runs_go_on_after_every_table_was_emptied_and_rebuilt(app, url, sandbox, runs):
    tables = projections(url)
    empty = {table for table, rows in contents(url, tables).items() if not rows}
    assert empty == {"reins_waiting_holds"}, "Only a live handler can put rows there."
    # Work is queued afresh, snapshots are taken when next needed, and an unused meter needs no row.
    unlike = {"reins_work", "reins_stream_snapshots", "reins_meters", "reins_count_position"}
    before, budget = contents(url, {*tables, *VIEWS} - unlike), app.shared_budget("acme")
    for table in tables:
        execute(url, f"DELETE FROM {table}")

    assert rebuild(app).left == 0
    assert contents(url, before) == before
    assert (differences(app), app.shared_budget("acme")) == ([], budget)

    for child in app.list_workflows(parent_id=runs.open_tree):
        app.signal(child.id, "go")
    sandbox.run_until_idle()
    assert app.workflow_status(runs.open_tree).budget["tree_cost_units"] == 10
    unfinished = (runs.asleep, runs.throttled, runs.queued)
    assert [app.workflow_status(run).status for run in (runs.open_tree, *unfinished)] == [
        "completed",
        *["running"] * 3,
    ]
    app.resume_queue("later")
    sandbox.advance(86400)
    assert {app.workflow_status(run).status for run in unfinished} == {"completed"}


def test_a_cancellation_on_its_way_to_a_descendant_is_rebuilt(app, url, sandbox, monkeypatch):
    child = app.workflow("child").wait_for_signal("go")
    parent_id = app.workflow("parent").run_workflow(child, "out").dispatch()
    sandbox.run_until_idle()
    with monkeypatch.context() as crash:  # As if the caller had died after its first commit.
        crash.setattr(controlling, "_descendants", lambda runtime, run: [])
        app.cancel(parent_id)
    assert differences(app) == []
    execute(url, "DELETE FROM reins_work")
    assert rebuild(app).repaired == {"reins_work": 1}
    sandbox.run_until_idle()
    assert {run.status for run in app.list_workflows()} == {"cancelled"}


def test_a_rebuilt_budget_holds_only_what_was_spent_in_its_period(app, url, sandbox):
    flow = app.workflow("flow").charge_to("acme").then(app.step(lambda: None, name="step"))

    def spend(times, then_wait):
        for _ in range(times):
            flow.dispatch()
        sandbox.run_until_idle()
        sandbox.jump(then_wait)
        assert differences(app) == []
        before = app.shared_budget("acme")
        execute(url, "DELETE FROM reins_meters")
        rebuild(app)
        assert app.shared_budget("acme") == before
        return before.cost_units

    app.set_shared_budget("acme", 100)
    assert spend(1, then_wait=7200) == 1
    app.set_shared_budget("acme", 100, per="hour", timezone="Asia/Kolkata")
    assert spend(2, then_wait=600) == 3
    assert spend(1, then_wait=1500) == 0
    assert spend(2, then_wait=0) == 2
    app.set_shared_budget("acme", 100)
    assert spend(1, then_wait=7200) == 3


def test_a_command_in_the_inbox_is_no_difference_unless_its_due_work_is_lost(app, url, sandbox):
    flow = app.workflow("flow").wait_for_signal("go")
    waiting = flow.dispatch()
    is_sqlite = url.startswith("sqlite:///")
    connection = sqlite3.connect(url[len("sqlite:///") :]) if is_sqlite else psycopg.connect(url)
    with closing(connection):
        run_id = flow.idempotency_key("posted").dispatch(connection=connection)
        app.signal(waiting, "go", connection=connection)
        app.signal(app.session(flow, "key"), "go", connection=connection)
        connection.commit()
    assert differences(app) == []
    execute(url, "DELETE FROM reins_work WHERE slot LIKE 'inbox-%'")
    assert len(differences(app)) == 4  # The session's run has a referral.
    rebuild(app)
    assert execute(url, "SELECT count(*) FROM reins_inbox") == [(4,)]
    sandbox.run_until_idle()
    assert execute(url, "SELECT count(*) FROM reins_inbox") == [(0,)]
    assert app.find_run("posted") == run_id


def test_a_wait_that_has_its_winner_need_hear_of_no_other_run(app, sandbox):
    racer = app.workflow("racer").wait_for_signal("go")
    racers = [racer.dispatch(), racer.dispatch()]
    judge = app.workflow("judge").wait_for_workflows("ids", mode="first_success")
    run_id = judge.dispatch({"ids": racers})
    sandbox.run_until_idle()
    app.pause(run_id)
    for each in racers:
        app.signal(each, "go")
        sandbox.run_until_idle()

    assert differences(app) == []
    app.resume(run_id)
    sandbox.run_until_idle()
    assert app.workflow_status(run_id).status == "completed"


def test_verify_and_rebuild_are_right_while_a_worker_runs(app, url):
    @app.step(concurrency_group="group")
    def spin(ctx):
        with ctx.spend(up_to=5) as hold:
            hold.settle(1)
        return {"_next_step": "spin"}

    app.set_shared_budget("acme", 10**9)
    flow = app.workflow("flow").charge_to("acme").max_transitions(60).then(spin)
    with Worker(app, concurrency=4):
        for _ in range(3):
            run_id = flow.dispatch(tags={"round": "x"})
            eventually(lambda run_id=run_id: app.workflow_status(run_id).budget["transitions"])
            counting.catch_up(runtime_of(app).store)
            assert differences(app) == []
            execute(url, "UPDATE reins_meters SET spent = spent + 1000")
            execute(url, "UPDATE reins_runs SET name = 'wrong'")
            execute(url, "DELETE FROM reins_tallies")
            assert rebuild(app).left == 0
            assert differences(app) == []
    spent = sum(run.cost_units for run in app.list_workflows(name="flow"))
    assert (differences(app), app.shared_budget("acme").cost_units) == ([], spent)


def test_a_run_that_moves_during_a_rebuild_is_repaired_as_it_then_stands(app, url):
    run_id = app.workflow("flow").wait_for_signal("go").delay(60).dispatch()
    execute(url, "DELETE FROM reins_runs")
    outcome = rebuilding.rebuild(
        runtime_of(app).store, progress=lambda done, total: done or app.signal(run_id, "go")
    )
    assert (outcome.repaired, differences(app)) == ({"reins_runs": 1}, [])
    assert [run.transitions for run in app.list_workflows()] == [1]


def test_two_rebuilds_at_once_do_not_both_correct_a_sum(app, url):
    app.set_shared_budget("acme", 10)
    execute(url, "UPDATE reins_meters SET spent = 4")
    with pytest.raises(DatabaseError, match="Another rebuild"):
        rebuilding.rebuild(runtime_of(app).store, progress=lambda done, total: done or rebuild(app))
    assert app.shared_budget("acme").cost_units == 0


def test_a_damaged_stream_is_named_and_the_rest_is_still_checked(app, url, runs):
    where = "WHERE originator_id = '{}' AND originator_version = {}"
    execute(url, "UPDATE reins_events SET state = 'junk' " + where.format(runs.done, 2))
    execute(url, "DELETE FROM reins_events " + where.format(runs.stopped, 3))
    execute(url, f"DELETE FROM reins_work WHERE stream_id = '{runs.asleep}'")
    assert [difference[:2] for difference in differences(app)] == [
        ("reins_events", runs.done),
        ("reins_events", runs.stopped),
        ("reins_work", runs.asleep),
    ]
    outcome = rebuild(app)
    assert (outcome.repaired, outcome.left) == ({"reins_work": 1}, 2)
    assert (app.shared_budget("acme").cost_units, app.find_run("once")) == (30, runs.done)


def test_large_events_are_read_one_at_a_time(app):
    flow = app.workflow("flow").max_state_bytes(10**6).wait_for_signal("go")
    flow.dispatch({"text": "x" * 100_000})
    counting.catch_up(runtime_of(app).store)
    seen = []
    verifying.examine(
        runtime_of(app).store, seen.append, lambda done, total: seen.append((done, total))
    )
    assert seen == [(0, 3), (3, 3)]


def test_the_commands_exit_1_on_a_difference_and_say_how_to_mend_it(app, url, command):
    run_id = app.workflow("flow").wait_for_signal("go").idempotency_key("key\x1b").dispatch()
    assert command("verify") == (0, "Replayed 3 events: every table agrees with them.\n", "")
    execute(url, "DELETE FROM reins_workflow_dispatch_keys")

    code, out, err = command("verify")
    assert (code, err.count("\n")) == (1, 1)
    assert out == f"reins_workflow_dispatch_keys  {run_id}  the row for 'key\\x1b' is missing\n"
    assert "reins projections rebuild" in err
    code, out, _ = command("verify", "--json")
    assert (code, json.loads(out)["counts"]) == (1, {"reins_workflow_dispatch_keys": 1})

    code, out, _ = command("projections", "rebuild")
    assert (code, out.splitlines()[-1]) == (0, "Rebuilt the tables: 1 row had to be changed.")
    assert (command("verify")[0], app.find_run("key\x1b")) == (0, run_id)

    execute(url, f"UPDATE reins_events SET topic = 'os:system' WHERE originator_id = '{run_id}'")
    for arguments in (["verify"], ["projections", "rebuild"]):
        code, out, err = command(*arguments)
        assert (code, f"Event 1 of {run_id} cannot be read" in out + err) == (1, True)

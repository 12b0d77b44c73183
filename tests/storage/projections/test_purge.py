"""A purge erases whole trees or nothing, and what they spent stays counted."""

import signal

import psycopg
import pytest

from reins import NonRetryableError, RunNotFoundError, RunStateError, Worker
from reins.application.reins import runtime_of
from reins.infrastructure.inbox import inbox_commands
from reins.infrastructure.maintenance import rebuilding, tombstones
from reins.infrastructure.statistics import counting
from support.processes import Deployment
from support.sql import execute
from support.waiting import eventually

from .menagerie import contents, differences, projections, raw, tables

SUMS = ("reins_costs", "reins_throughput", "reins_step_stats", "reins_budget_stops")


def run_ids(app):
    return {run.id for run in app.list_workflows()}


def test_a_purge_takes_the_whole_tree_and_nothing_else(app, url, runs):
    children = {run.id for run in app.list_workflows(parent_id=runs.ended_tree)}
    doomed, before = {runs.ended_tree, runs.stopped, runs.done, *children}, run_ids(app)
    for run_id in doomed - children:
        app.purge(run_id)

    assert run_ids(app) == before - doomed
    assert {event.run_id for event in app.events()} == before - doomed
    for run_id in doomed:
        for call in (app.workflow_status, app.history, app.purge):
            with pytest.raises(RunNotFoundError):
                call(run_id)
    left = str(contents(url, {*projections(url)} - {"reins_meters"}))
    assert [run_id for run_id in doomed if run_id in left] == []
    assert (app.find_run("once"), differences(app)) == (None, [])


def test_what_was_spent_stays_counted_even_after_a_rebuild(app, url, runs):
    before = app.shared_budget("acme"), contents(url, SUMS)
    for run_id in (runs.ended_tree, runs.stopped, runs.done, runs.fork):
        app.purge(run_id)
    counting.catch_up(runtime_of(app).store)
    assert (app.shared_budget("acme"), contents(url, SUMS)) == before

    for table in projections(url):
        execute(url, f"DELETE FROM {table}")
    rebuilding.rebuild(runtime_of(app).store)
    counting.catch_up(runtime_of(app).store)
    assert (app.shared_budget("acme"), contents(url, SUMS)) == before
    assert differences(app) == []


def test_a_run_that_was_never_tallied_is_counted_before_it_goes(app, url):
    run_id = app.workflow("flow").wait_for_signal("go").dispatch()
    app.signal(run_id, "go")
    app.purge(run_id)
    assert execute(url, "SELECT sum(dispatched), sum(completed) FROM reins_throughput") == [(1, 1)]


def test_a_purged_childs_cost_stays_on_its_tree_and_in_its_period(app, url, sandbox):
    app.set_shared_budget("acme", 100, per="hour")
    child = app.workflow("child").then(app.step(lambda: None, name="step", cost_units=3))
    parent = app.workflow("parent").max_tree_cost_units(9).charge_to("acme")
    parent_id = parent.run_workflow(child, "out").wait_for_signal("go").dispatch()
    sandbox.run_until_idle()
    app.purge(*run_ids(app) - {parent_id})
    for wait, in_period in [(0, 3), (3600, 0)]:
        sandbox.jump(wait)
        execute(url, "DELETE FROM reins_meters")
        rebuilding.rebuild(runtime_of(app).store)
        assert app.workflow_status(parent_id).budget["tree_cost_units"] == 3
        assert app.shared_budget("acme").cost_units == in_period


def test_nothing_of_a_purged_runs_values_is_left(app, url):
    @app.step
    def echo(state):
        return {"again": state["name"] + "!"}

    flow = app.workflow("flow").then(echo).wait_for_signal("go")
    run_id = flow.idempotency_key("key-s3cret").dispatch(
        {"name": "s3cret" * 9000}, tags={"s3cret": ""}
    )
    Worker(app).run_until_idle()
    app.signal(run_id, "go", {"more": "s3cret"})
    assert b"s3cret" in raw(url)
    app.purge(run_id)
    assert b"s3cret" not in raw(url)


def test_a_purge_is_refused_while_anything_in_the_tree_is_unfinished(app, url, sandbox):
    child = app.workflow("child").wait_for_signal("go")
    parent_id = app.workflow("parent").start_workflows("items", child).dispatch({"items": [1]})
    (child_id,) = sandbox.result(parent_id)["started_workflow_ids"]
    before = contents(url, ["reins_events", "reins_runs"])
    with pytest.raises(RunStateError, match=f"its descendant {child_id} is waiting_for_signal"):
        app.purge(parent_id)
    with pytest.raises(RunStateError, match="it is waiting_for_signal"):
        app.purge(child_id)
    assert contents(url, before) == before


def test_a_run_is_kept_until_those_that_need_it_have_heard_how_it_ended(app, sandbox):
    child = app.workflow("child").wait_for_signal("go")
    parent = app.workflow("parent").start_workflows("items", child).wait_for_signal("look")
    parent_id = parent.wait_for_workflows().wait_for_signal("end").dispatch({"items": [1]})
    sandbox.run_until_idle()
    (child_id,) = run_ids(app) - {parent_id}
    stranger_id = app.workflow("stranger").wait_for_workflows("ids").dispatch({"ids": [child_id]})
    app.signal(child_id, "go")
    for waiter_id in (stranger_id, parent_id):
        with pytest.raises(RunStateError, match=f"the unfinished run {waiter_id} has yet to learn"):
            app.purge(child_id)
        sandbox.run_until_idle()
    app.signal(parent_id, "look")
    sandbox.run_until_idle()
    app.purge(child_id)
    assert run_ids(app) == {parent_id, stranger_id}


def test_a_purged_run_leaves_no_watch_on_a_run_that_goes_on(app, url):
    other_id = app.workflow("other").wait_for_signal("go").dispatch()
    run_id = app.workflow("flow").wait_for_workflows("ids").dispatch({"ids": [other_id]})
    app.cancel(run_id)
    app.purge(run_id)
    app.signal(other_id, "go")
    assert execute(url, "SELECT * FROM reins_work") == []


def test_a_signal_that_waits_in_the_inbox_goes_with_its_run(app, url, sandbox):
    child = app.workflow("child").delay(1)
    sandbox.result(parent_id := app.workflow("parent").run_workflow(child, "out").dispatch())
    (child_id,) = run_ids(app) - {parent_id}
    # As from a transaction that was still open when the run ended.
    late = inbox_commands.InboxSignal(
        kind="signal", name="late", payload=b"\xf6", sent_at=sandbox.now()
    )
    assert inbox_commands.post(runtime_of(app).database, child_id, late)
    app.purge(parent_id)
    assert contents(url, ["reins_inbox", "reins_work"]) == {"reins_inbox": [], "reins_work": []}


def test_a_run_that_is_retried_during_its_purge_is_kept_whole(app, sandbox, monkeypatch):
    @app.step
    def fail():
        raise NonRetryableError("no")

    run_id = app.workflow("flow").then(fail).idempotency_key("key").dispatch()
    sandbox.run_until_idle()
    commit = tombstones.Removal.commit
    monkeypatch.setattr(tombstones.Removal, "commit", lambda it: app.retry(run_id) or commit(it))
    with pytest.raises(RunStateError, match="it is running"):
        app.purge(run_id)
    assert (app.find_run("key"), app.history(run_id)[-1].type) == (run_id, "Retried")
    assert differences(app) == []


def test_a_command_that_loses_a_race_with_a_purge_finds_no_run(app, url):
    run_id = app.workflow("flow").wait_for_signal("go", timeout=0).dispatch()
    Worker(app).run_until_idle()
    commit = runtime_of(app).store.writer.commit

    def purge_first(write):
        runtime_of(app).store.writer.commit = commit
        app.purge(run_id)
        return commit(write)

    runtime_of(app).store.writer.commit = purge_first
    with pytest.raises(RunNotFoundError):
        app.retry(run_id)
    assert differences(app) == []


def test_older_than_takes_only_trees_that_had_wholly_ended_by_then(app, sandbox, command):
    waits = app.workflow("waits").wait_for_signal("go")
    starts = app.workflow("starts").start_workflows("items", waits)
    old, new, unfinished = (waits.dispatch() for _ in range(3))
    old_tree, new_tree, open_tree = (starts.dispatch({"items": [1]}) for _ in range(3))
    sandbox.run_until_idle()
    child_of = {run.parent_id: run.id for run in app.list_workflows()}
    for run_id in (old, child_of[old_tree]):
        app.signal(run_id, "go")
    cutoff, everything = sandbox.now().isoformat(), run_ids(app)
    sandbox.jump(60)
    for run_id in (new, child_of[new_tree]):
        app.signal(run_id, "go")

    code, out, err = command("purge", "--older-than", cutoff, "--dry-run")
    assert (code, out.split(), run_ids(app)) == (0, [old, old_tree], everything)
    assert command("purge", "--older-than", "30d")[:2] == (0, "Purged 0 runs.\n")
    code, out, err = command("purge", "--older-than", cutoff)
    assert (code, out) == (0, "Purged 3 runs; 2 kept.\n")
    assert f"Run {open_tree} cannot be purged" in err
    assert everything - run_ids(app) == {old, old_tree, child_of[old_tree]}

    assert command("purge", new, unfinished)[:2] == (1, "")
    assert command("purge", child_of[new_tree], new_tree, new[-12:])[:2] == (0, "Purged 3 runs.\n")
    assert run_ids(app) == {unfinished, open_tree, child_of[open_tree]}
    for wrong in ([], [new, "--older-than", "1d"], ["--older-than", "30"]):
        assert command("purge", *wrong)[0] == 2


def test_a_damaged_run_does_not_keep_the_others_from_being_purged(app, url, command):
    flow = app.workflow("flow").wait_for_signal("go")
    damaged, sound = flow.dispatch(), flow.dispatch()
    for run_id in (damaged, sound):
        app.cancel(run_id)
    execute(url, f"UPDATE reins_events SET state = 'x' WHERE originator_id = '{damaged}'")
    code, out, err = command("purge", "--older-than", "2999-01-01")
    assert (code, out, run_ids(app)) == (1, "Purged 1 run; 1 kept.\n", {damaged})
    assert f"Event 1 of {damaged} cannot be read" in err


TREE = """
child = app.workflow("child").then(app.step(lambda: None, name="step"))
flow = app.workflow("flow").start_workflows("items", child).wait_for_workflows()
flow = flow.idempotency_key("key")
"""
STOP_AT_THE_TOMBSTONE = """
import signal, sqlite3
connect = sqlite3.connect

def connect_and_watch(*arguments, **options):
    connection = connect(*arguments, **options)
    connection.set_trace_callback(
        lambda text: "INSERT INTO reins_events" in text and os.kill(os.getpid(), signal.SIGKILL)
    )
    return connection

sqlite3.connect = connect_and_watch
"""


def ended_tree(deployment):
    run_id = deployment.module.flow.dispatch({"items": [1, 2, 3]})
    Worker(deployment.app).run_until_idle()
    return run_id, contents(deployment.url, tables(deployment.url))


def test_a_purge_killed_after_its_deletes_leaves_the_old_run_whole(sqlite_url, tmp_path):
    with Deployment(tmp_path, sqlite_url, TREE) as deployment:
        app, (run_id, before) = deployment.app, ended_tree(deployment)
        purge = deployment.script(f"{STOP_AT_THE_TOMBSTONE}\napp.purge({run_id!r})")
        assert purge.wait() == -signal.SIGKILL
        assert contents(sqlite_url, before) == before
        assert deployment.module.flow.dispatch({"items": []}) == run_id
        app.purge(run_id)
        assert run_ids(app) == set()
        assert deployment.module.flow.dispatch({"items": []}) != run_id


@pytest.mark.parametrize("fate", ["client killed", "client frozen", "server process ended"])
def test_a_purge_stopped_halfway_leaves_wholly_the_old_run_or_none(postgres_url, tmp_path, fate):
    url = postgres_url
    stuck = "FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    with Deployment(tmp_path, url, TREE) as deployment, psycopg.connect(url) as obstacle:
        app, (run_id, before) = deployment.app, ended_tree(deployment)
        obstacle.execute("SELECT FROM reins_runs FOR UPDATE")  # The events and the key go first.
        purge = deployment.script(f"app.purge({run_id!r})")
        eventually(lambda: execute(url, f"SELECT pid {stuck}"), 60)
        if fate == "client frozen":
            deployment.freeze(purge)
        else:
            purge.kill()
        if fate == "server process ended":
            ((pid, _),) = execute(url, f"SELECT pid, pg_terminate_backend(pid) {stuck}")
            eventually(lambda: not execute(url, f"SELECT 1 FROM pg_locks WHERE pid = {pid}"), 60)
        assert contents(url, before) == before
        obstacle.rollback()

        app.pause_queue("any")  # This needs the log's lock.
        again = deployment.module.flow.dispatch({"items": []})
        is_old = fate == "server process ended"
        assert (again == run_id, len(run_ids(app))) == (is_old, 4 if is_old else 1)
        assert differences(app) == []

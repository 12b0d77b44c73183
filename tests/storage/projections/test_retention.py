import asyncio
from contextlib import suppress
from datetime import timedelta

import pytest

from reins import ArgumentError, RunNotFoundError, Worker
from reins.application.reins import runtime_of
from reins.infrastructure.maintenance import purging, reading, rebuilding, retention
from reins.infrastructure.maintenance.verifying import verify
from reins.workers.chores import sweeping
from support.sql import execute
from support.waiting import eventually

from .menagerie import tables

HOUR = timedelta(hours=1)
BY_TIME = {"reins_tallies", "reins_usage", "reins_charges"}
"""Sums, which have rows for each minute or quarter of an hour in which anything happened."""


@pytest.fixture
def paid(app):
    app.set_budget_template("org:*", 10**6)

    @app.step(tenant_concurrency_limit=5, tenant_rate_limit=(100, 1))
    def pay(ctx):
        ctx.emit("word")
        ctx.checkpoint(1)
        with ctx.spend(up_to=9, labels={"model": "small"}) as hold:
            hold.settle(4, quantities={"tokens": 7})
        with suppress(ZeroDivisionError), ctx.spend(up_to=2):
            raise ZeroDivisionError

    return app.workflow("paid").charge_to("org:1").then(pay)


def kept(app):
    return {run.id for run in app.list_workflows()}


def sums(app):
    usage = [app.usage(by=["workflow", "label:model"], estimated=each) for each in (None, True)]
    return usage, app.shared_budget("org:1").cost_units


def test_a_tree_goes_once_its_last_run_ended_longer_ago_than_the_retention(app, sandbox):
    child = app.workflow("child").delay(2 * HOUR)
    parent = app.workflow("parent").start_workflows("items", child).dispatch({"items": [1]})
    quick = app.workflow("quick").delay(0).dispatch(idempotency_key="k")
    waiting = app.workflow("waiting").wait_for_signal("go").dispatch()
    app.set_retention(3 * HOUR)

    sandbox.advance(2.9 * HOUR)
    assert len(kept(app)) == 4
    sandbox.advance(2 * HOUR)
    assert (quick in kept(app), parent in kept(app), app.find_run("k")) == (False, True, None)

    asyncio.run(app.aio.set_retention(None))
    sandbox.advance(HOUR)
    assert len(kept(app)) == 3
    app.set_retention(3 * 3600)
    sandbox.run_until_idle()
    assert kept(app) == {waiting}


def test_a_tree_stays_while_it_holds_a_session(app, noop, sandbox):
    chat = app.workflow("chat").max_transitions(1).wait_for_signal("say").then(noop)
    stopped = app.signal(app.session(chat, "key"), "say").run_id
    app.set_retention(HOUR)
    sandbox.advance(5 * HOUR)
    assert app.workflow_status(stopped).failure.kind == "budget_exceeded"

    app.end_session("key")
    sandbox.advance(2 * HOUR)
    assert kept(app) == set()


def test_every_table_levels_off_and_the_sums_stay(app, url, paid, sandbox):
    tree = app.workflow("tree").max_tree_cost_units(99).start_workflows("items", paid)
    chat = app.workflow("chat").wait_for_signal("say")
    app.schedule("often", app.workflow("tick").delay(0), "*/30 * * * *")
    app.set_retention(HOUR)
    sandbox.advance(1800 - sandbox.now().timestamp() % 900 + 60)
    counts = " UNION ALL ".join(f"SELECT '{name}', count(*) FROM {name}" for name in tables(url))
    sizes = []
    for turn in range(7):
        own = {"tenant": f"tenant {turn}", "tags": {"turn": str(turn)}}
        tree.dispatch({"items": [1, 2]}, idempotency_key=str(turn), **own)
        app.signal(app.session(chat, str(turn)), "say", idempotency_key="once")
        sandbox.run_until_idle()
        before = sums(app)
        sandbox.jump(1.5 * HOUR)
        sandbox.run_until_idle()
        assert sums(app) == before
        sizes.append(dict(execute(url, counts)))

    grown = {name for name, size in sizes[-1].items() if size > sizes[3][name]}
    assert grown <= BY_TIME | {"reins_terms", "reins_accounts"}  # Each tenant has an account.
    assert sums(app)[1] == 7 * 2 * 7
    assert verify(runtime_of(app).store) == []
    for name in (*BY_TIME, "reins_tombstones", "reins_meters", "reins_count_position"):
        execute(url, f"DELETE FROM {name}")
    assert not rebuilding.rebuild(runtime_of(app).store).left
    assert sums(app) == before


@pytest.mark.parametrize("sweeps", [1, 3])
def test_a_run_that_comes_back_is_counted_once_and_keeps_its_trees_limit(
    app, paid, sandbox, sweeps
):
    run_id = paid.max_tree_cost_units(50).dispatch()
    sandbox.run_until_idle()
    export, before, budget = app.export(run_id), sums(app), app.workflow_status(run_id).budget
    app.set_retention(HOUR)
    for _ in range(sweeps):
        app.workflow("other").wait_for_signal("go", timeout=1).dispatch()
        sandbox.advance(2 * HOUR)
    assert run_id not in kept(app)

    app.import_run(export)

    assert (sums(app), app.workflow_status(run_id).budget) == (before, budget)
    assert verify(runtime_of(app).store) == []


@pytest.mark.parametrize("ways", ["purge tree paid sweep", "sweep tree purge sweep"])
def test_a_trees_figure_survives_being_removed_in_either_way_again_and_again(
    app, paid, sandbox, ways
):
    tree = app.workflow("tree").max_tree_cost_units(50).then(app.step(lambda: None, name="plan"))
    head = tree.start_workflows("items", paid).dispatch({"items": [1]})
    sandbox.run_until_idle()
    exports = {run.name: app.export(run.id) for run in app.list_workflows()}
    before = sums(app), app.workflow_status(head).budget
    for way in [*ways.split(), "tree", "paid"]:
        if way == "purge":
            app.purge(head)
        elif way == "sweep":
            app.set_retention(HOUR)
            sandbox.advance(2 * HOUR)
            app.set_retention(None)
            assert verify(runtime_of(app).store) == []
        else:
            app.import_run(exports[way])

    assert (sums(app), app.workflow_status(head).budget) == before
    assert verify(runtime_of(app).store) == []


def test_a_tree_that_came_back_in_part_gets_the_rest_from_a_newer_export(app, paid, sandbox, calls):
    @app.step(cost_units=5, max_attempts=1)
    def flaky():
        assert calls

    run_id = paid.max_tree_cost_units(50).then(flaky).dispatch()
    sandbox.run_until_idle()
    older = app.export(run_id)
    calls.append("mended")
    app.retry(run_id)
    sandbox.result(run_id)
    app.correct_charge(next(app.charges(kind="hold")).id, 1)
    newer, before = app.export(run_id), (sums(app), app.workflow_status(run_id).budget)
    app.set_retention(HOUR)
    sandbox.advance(2 * HOUR)
    app.import_run(older)
    app.purge(run_id)

    app.import_run(newer)

    assert (sums(app), app.workflow_status(run_id).budget) == before
    assert verify(runtime_of(app).store) == []


def test_a_fork_keeps_the_limit_of_a_tree_that_has_gone(app, noop, sandbox):
    child = app.workflow("child").wait_for_signal("go").then(noop).then(noop)
    head = app.workflow("head").max_tree_cost_units(1).start_workflows("items", child)
    head_id = head.dispatch({"items": [1]})
    sandbox.run_until_idle()
    (original,) = kept(app) - {head_id}
    fork = app.fork(original)
    app.cancel(original)
    app.set_retention(HOUR)
    for _ in range(2):
        sandbox.advance(2 * HOUR)
    assert kept(app) == {fork}

    app.signal(fork, "go")
    sandbox.run_until_idle()

    failure = app.workflow_status(fork).failure
    assert (failure.limit, failure.allowed) == ("max_tree_cost_units", 1)
    assert verify(runtime_of(app).store) == []


def test_a_reader_of_the_log_goes_on_past_runs_that_vanish_under_it(app, sandbox):
    text = "".join(map(str, range(3000)))
    edit = app.step(
        lambda state: {"text": f"{state['text'][:5000]}!{state['text'][5001:]}"}, name="edit"
    )
    gone = app.workflow("edits").then(edit).dispatch({"text": text})
    sandbox.run_until_idle()
    reader = app.events(follow=True)
    assert next(reader).run_id == gone
    app.set_retention(0)
    sandbox.advance(1)
    with pytest.raises(RunNotFoundError):
        app.history(gone)
    later = app.workflow("later").wait_for_signal("go").dispatch()

    assert [next(reader).type for _ in range(2)] == ["AttemptStarted", "Completed"]
    assert next(reader).run_id == later


def test_live_workers_share_the_sweep_and_pass_over_a_damaged_run(app, url, monkeypatch, caplog):
    monkeypatch.setattr(sweeping, "_POLL_SECONDS", 0.02)
    monkeypatch.setattr(purging, "_PAGE_SIZE", 7)
    damaged, *_ = app.dispatch_many(app.workflow("quick").delay(0), [{}] * 30)
    app.usage()
    execute(url, f"UPDATE reins_events SET topic = 'x' WHERE originator_id = '{damaged}'")
    complaint = f"Retention leaves run {damaged}"
    with Worker(app), Worker(app):
        app.set_retention(0)
        eventually(lambda: kept(app) == {damaged} and complaint in caplog.text)
    assert caplog.text.count(complaint) <= 2  # It is one worker's until the other is known.


def test_a_sweep_ends_when_the_retention_is_changed(app, monkeypatch):
    monkeypatch.setattr(purging, "_PAGE_SIZE", 2)
    app.dispatch_many(app.workflow("quick").delay(0), [{}] * 6)
    app.set_retention(0)

    def regret():
        if len(kept(app)) < 6:
            app.set_retention(HOUR)

    retention.Sweeper(runtime_of(app).store, regret).sweep(0, retention.Share())
    assert len(kept(app)) == 4


@pytest.mark.parametrize("wrong", [-1, -HOUR, "30d", float("nan"), True])
def test_what_is_no_duration_is_refused(offline, wrong):
    with pytest.raises(ArgumentError, match="The retention must be"):
        offline.set_retention(wrong)


def test_a_negative_duration_is_shown_whole(offline):
    with pytest.raises(
        ArgumentError, match=r"between 0 and 100 years, not a timedelta of -3,600 s"
    ):
        offline.set_retention(-HOUR)


def test_runs_that_are_too_long_to_be_read_together_are_purged_whole(
    app, paid, sandbox, monkeypatch
):
    monkeypatch.setattr(reading, "_EVENTS_AT_ONCE", 10)
    app.dispatch_many(paid, [{}] * 3)
    app.set_retention(HOUR)
    sandbox.advance(2 * HOUR)
    assert (kept(app), sums(app)[1], verify(runtime_of(app).store)) == (set(), 21, [])

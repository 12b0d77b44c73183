"""The views give the figures that the runs' statuses do, and count every event exactly once."""

import threading
import time

import pytest

from reins import NonRetryableError, Reins, Worker
from reins.application.reins import runtime_of
from reins.infrastructure.statistics import counting
from reins.workers.chores import tallying
from support.sql import execute
from support.waiting import eventually

from .menagerie import differences


@pytest.fixture
def select(app, url):
    def rows(text):
        counting.catch_up(runtime_of(app).store)
        return sorted(execute(url, f"SELECT {text}"), key=repr)

    return rows


def test_the_views_describe_runs_of_every_kind(app, runs, select):
    assert select("workflow, status, runs FROM reins_run_counts WHERE workflow = 'asks'") == [
        ("asks", "completed", 4),
        ("asks", "failed", 1),
        ("asks", "running", 1),
    ]
    assert select("workflow, step, tenant, cost_units FROM reins_costs") == [
        ("asks", "ask", "acme", 20),
        ("coded", "ask", "", 5),
        ("grows", "grow", "", 4),
        ("throttled", "limited", "", 1),
        ("waits", "ask", "acme", 10),
    ]
    assert app.shared_budget("acme").cost_units == 30
    totals = "sum(dispatched), sum(completed), sum(failed), sum(cancelled), sum(steps)"
    steps = sum(run.transitions for run in app.list_workflows())
    assert select(f"{totals} FROM reins_throughput") == [(17, 5, 3, 1, steps)]
    assert select(f"{totals} FROM reins_hourly_throughput") == [(17, 5, 3, 1, steps)]
    assert select("workflow, step, error_type, attempts FROM reins_step_failures") == [
        ("breaks", "break_down", "NonRetryableError", 1)
    ]
    assert select("workflow, step, limit_name, stops FROM reins_budget_stops") == [
        ("asks", "ask", "shared_budget", 1),
        ("grows", "grow", "max_transitions", 1),
    ]
    size = app.workflow_status(runs.coded).budget["public_state_bytes"]
    assert select("workflow, limit_name, used, allowed FROM reins_run_limits") == [
        ("coded", "max_state_bytes", size, 1000),
        ("family", "max_tree_cost_units", 10, 100),
        *[("waits", "max_cost_units", 5, 50)] * 2,
        *[("waits", "max_transitions", 1, 2)] * 2,
    ]
    assert select("workflow FROM reins_run_limits WHERE share >= 0.5") == [("waits",)] * 2


def test_a_hold_that_is_never_settled_costs_in_full_in_the_hour_of_its_attempt(
    app, sandbox, select
):
    @app.step(backoff=[3600])
    def ask(ctx):
        with ctx.spend(up_to=100) as hold:
            if ctx.attempt == 1:
                raise ConnectionError
            hold.settle(7)

    run_id = app.workflow("flow").then(ask).dispatch()
    sandbox.result(run_id)
    by_hour = sorted(select("hour, cost_units FROM reins_costs"))
    assert [cost for _, cost in by_hour] == [100, 8]
    assert app.workflow_status(run_id).budget["cost_units"] == 108


def test_a_step_is_timed_from_its_first_attempt_and_a_wait_from_its_start(app, sandbox, select):
    @app.step(backoff=[400])
    def flaky(ctx):
        if ctx.attempt == 1:
            raise ConnectionError

    run_id = app.workflow("flow").then(flaky).delay(100_000, name="nap").dispatch()
    sandbox.jump(1000)  # Time in the queue is not the step's.
    sandbox.result(run_id)
    assert select("step, up_to_seconds, completed FROM reins_step_durations") == [
        ("flaky", 900, 1),
        ("nap", None, 1),
    ]
    assert select("step FROM reins_step_durations WHERE up_to_seconds > 60") == [("flaky",)]
    assert select("step, completed, failed_attempts, seconds >= 400 FROM reins_step_stats") == [
        ("flaky", 1, 1, True),
        ("nap", 1, 0, True),
    ]


def test_a_run_that_undoes_its_steps_after_a_budget_stop_fails_once(app, sandbox, select):
    book, undo = (app.step(lambda: None, name=name) for name in ("book", "undo"))
    app.workflow("flow").max_cost_units(1).then(book, compensate=undo).then(book).dispatch()
    sandbox.run_until_idle()
    assert select("sum(failed) FROM reins_throughput") == [(1,)]
    assert select("stops FROM reins_budget_stops") == [(1,)]


def test_a_run_that_is_continued_after_its_end_is_counted_on(app, sandbox, select):
    step = app.step(lambda: None, name="step")
    app.set_shared_budget("acme", 10)
    flow = app.workflow("flow").charge_to("acme").max_cost_units(1).then(step).then(step)
    run_id = flow.wait_for_signal("go").dispatch()
    sandbox.run_until_idle()
    assert select("* FROM reins_run_limits") == []
    app.raise_budget(run_id, max_cost_units=4)
    sandbox.run_until_idle()
    assert select("tenant, sum(cost_units) FROM reins_costs GROUP BY tenant") == [("acme", 2)]
    assert select("used, allowed FROM reins_run_limits") == [(2, 4)]


def test_a_growing_state_is_measured_to_the_byte_without_folding_it(app, sandbox, select):
    @app.step
    def grow(state):
        notes = [*state["notes"], *range(20)]
        return {"notes": notes, "text": state["text"] + "é" * 70, "_drop": ["gone"]}

    flow = app.workflow("flow").max_state_bytes(10_000).then(grow).wait_for_signal("go")
    run_id = flow.repeat_until("grow", "done", max_iterations=9).dispatch(
        {"notes": ["x" * 40], "text": "y" * 40, "gone": 1}
    )
    for _ in range(3):
        sandbox.run_until_idle()
        size = app.workflow_status(run_id).budget["public_state_bytes"]
        assert select("used FROM reins_run_limits") == [(size,)]
        app.signal(run_id, "go")


def test_the_longest_names_do_not_stop_the_counting(app, sandbox, select):
    def name(offset):  # Text that does not compress, as an index would do to it.
        return "".join(chr(0x10000 + (at * at * 7919 + offset) % 0xF0000) for at in range(255))

    def fail(ctx):
        with ctx.spend(up_to=1):
            raise type(name(3), (NonRetryableError,), {})

    app.set_shared_budget(name(0), 10)
    step = app.step(fail, name=name(1))
    app.workflow(name(2)).charge_to(name(0)).then(step).dispatch()
    sandbox.run_until_idle()
    assert select("tenant, cost_units FROM reins_costs") == [(name(0)[:200], 1)]
    assert differences(app) == []


def test_followers_that_race_count_each_event_once(app, url, select, monkeypatch):
    monkeypatch.setattr(counting, "_EVENTS_PER_PAGE", 3)
    flow = app.workflow("flow").wait_for_signal("a").wait_for_signal("b")
    for run_id in [flow.dispatch() for _ in range(20)]:
        app.signal(run_id, "a")

    def follow():
        with Reins(url) as other:
            counting.catch_up(runtime_of(other).store)

    threads = [threading.Thread(target=follow) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert counting.lag(runtime_of(app).store) == 0
    assert select("sum(dispatched), sum(steps) FROM reins_throughput") == [(20, 20)]
    assert differences(app) == []


def test_a_page_that_a_crash_undid_for_a_moment_leaves_no_trail_behind(app, monkeypatch):
    """The next page then reads no trails, though another follower restores them before it ends."""
    store, run_id = runtime_of(app).store, app.workflow("flow").wait_for_signal("go").dispatch()
    counting.catch_up(store)
    app.signal(run_id, "go")
    fetch = store.database.fetch

    with monkeypatch.context() as crash:
        crash.setattr(
            store.database, "fetch", lambda name, **given: fetch(name, **given) * (name != "trails")
        )
        counting.catch_up(store)

    assert differences(app) == []


def test_a_damaged_event_does_not_hold_up_the_figures_of_other_runs(app, url, select):
    flow = app.workflow("flow").wait_for_signal("go")
    damaged, _ = flow.dispatch(), flow.dispatch()
    app.signal(damaged, "go")
    execute(url, f"UPDATE reins_events SET state = 'x' WHERE originator_id = '{damaged}'")
    assert select("sum(dispatched) FROM reins_throughput") == [(1,)]


def test_an_idle_worker_keeps_the_views_up_to_date(app, url, monkeypatch):
    monkeypatch.setattr(tallying, "_PAUSE_SECONDS", 0.05)
    with Worker(app):
        app.result(app.workflow("flow").then(app.step(lambda: None, name="step")).dispatch())
        eventually(lambda: execute(url, "SELECT cost_units FROM reins_costs") == [(1,)])


def test_a_busy_process_counts_a_page_and_then_waits_until_it_is_idle(monkeypatch):
    slices, looks, is_busy = [], [], True

    def others_cpu_seconds():
        looks.append(None)
        return time.monotonic() if is_busy else 0

    monkeypatch.setattr(tallying, "_PAUSE_SECONDS", 0.005)
    monkeypatch.setattr(tallying, "_SHARE_WHEN_BUSY", 1e-12)
    monkeypatch.setattr(tallying, "_others_cpu_seconds", others_cpu_seconds)
    monkeypatch.setattr(counting, "catch_up", lambda store, seconds: slices.append(seconds))
    monkeypatch.setattr(counting, "lag", lambda store: 40_000)
    with tallying.tallying(None):
        eventually(lambda: len(looks) > 10)
        assert slices == [0]
        is_busy = False
        eventually(lambda: len(slices) > 3)
    assert all(slices[1:])


def test_a_process_that_is_never_idle_does_not_let_the_backlog_grow(app, monkeypatch):
    monkeypatch.setattr(tallying, "_PAUSE_SECONDS", 0.005)
    monkeypatch.setattr(tallying, "_SHARE_WHEN_BUSY", 1e-12)
    monkeypatch.setattr(tallying, "_MOST_EVENTS_PUT_OFF", 10)
    monkeypatch.setattr(tallying, "_others_cpu_seconds", time.monotonic)
    monkeypatch.setattr(counting, "_EVENTS_PER_PAGE", 2)
    app.dispatch_many(flow := app.workflow("flow").wait_for_signal("go"), [{}] * 20)
    with tallying.tallying(store := runtime_of(app).store):
        eventually(lambda: counting.lag(store) == 0)
        app.dispatch_many(flow, [{}] * 3)
        eventually(lambda: counting.lag(store) == 0)

"""Concurrency limits, rate limits and group capacity make work wait, and never fail it."""

import threading
from datetime import timedelta

import pytest

from reins import ArgumentError, DefinitionError, RetryLater, Worker
from reins.testing import Sandbox
from support.sql import execute
from support.waiting import eventually

from .ledgers import PATIENCE, finish, outcomes, work_on


def test_a_rate_limit_admits_so_many_starts_in_any_window(app, url):
    calls = []
    ask = app.step(name="ask", rate_limit=(2, timedelta(hours=1)))(lambda: calls.append(1))
    with Sandbox(app, url) as sandbox:
        app.workflow("one").then(ask).dispatch()
        sandbox.advance(1800)
        run_id = app.workflow("many").for_each("items", ask, "out").dispatch({"items": [0] * 4})
        for seconds, started in [(1500, 2), (600, 3), (1800, 4)]:
            sandbox.advance(seconds)
            assert len(calls) == started
        assert "rate limit of the group 'ask'" in app.workflow_status(run_id).pending.message
        assert sandbox.result(run_id)["out"] == [None] * 4


def test_the_starts_under_a_high_rate_limit_share_a_few_rows(app, url, sandbox):
    ask = app.step(name="ask", rate_limit=(1001, 1000 * 86400))(lambda: None)
    flow, began = app.workflow("w").then(ask).then(ask), sandbox.now().timestamp()
    for _ in range(3):
        flow.dispatch()
        sandbox.advance(1)

    rows = execute(url, "SELECT count, expires_at FROM reins_permits")
    assert sum(count for count, _ in rows) == 6
    assert len(rows) <= 2  # Midnight may have come between them.
    assert all(1000 <= (end - began) / 86400 < 1001.1 for _, end in rows)


def test_retries_count_against_a_rate_limit(app, url):
    hours = []

    @app.step(rate_limit=(1, 3600), backoff=[0])
    def ask():
        hours.append(round((sandbox.now() - began) / timedelta(hours=1)))
        raise ConnectionError

    with Sandbox(app, url) as sandbox:
        began = sandbox.now()
        app.workflow("flow").then(ask).dispatch()
        sandbox.advance(timedelta(hours=5))
    assert hours == [0, 1, 2]


def test_a_step_that_waited_for_its_group_no_longer_says_so_once_it_has_run(app, url):
    @app.step(rate_limit=(1, 60))
    def ask(state):
        raise RetryLater(3600)

    with Sandbox(app, url) as sandbox:
        run_ids = [app.workflow("flow").then(ask).dispatch() for _ in range(2)]
        sandbox.advance(600)
        assert [app.workflow_status(run_id).pending.kind for run_id in run_ids] == ["retry"] * 2


def test_work_that_waits_for_its_group_takes_no_slot_from_other_work(app):
    release = threading.Event()

    @app.step(concurrency_limit=1)
    def slow():
        release.wait(PATIENCE)

    for _ in range(4):
        app.workflow("slow").then(slow).dispatch()
    other = app.workflow("other").then(app.step(name="quick")(lambda: None)).dispatch()
    with Worker(app, concurrency=2):
        app.result(other, PATIENCE)
        release.set()
        eventually(lambda: outcomes(app) == {"completed": 5}, PATIENCE)


def test_a_branch_that_waits_for_its_group_does_not_hold_back_the_other_branches(app):
    calls = []
    dear = app.step(name="dear", concurrency_group="gpu", cost_units=5)(lambda: calls.append(1))
    free = app.step(name="free")(lambda: calls.append(2))
    app.set_group_capacity("gpu", cost_units=4)
    status = finish(app, app.workflow("flow").parallel(dear, free))
    assert (calls, status.pending.kind) == ([2], "held_back")
    app.set_group_capacity("gpu", cost_units=None)
    assert (work_on(app, status.id).status, calls) == ("completed", [2, 1])


def test_failed_and_cancelled_attempts_give_their_place_back(app):
    started, release = threading.Event(), threading.Event()

    @app.step(concurrency_group="gpu", concurrency_limit=1, max_attempts=1)
    def render(state):
        if state["fate"] == "cancelled":
            started.set()
            release.wait(PATIENCE)
        elif state["fate"] == "failed":
            raise ConnectionError

    app.set_group_capacity("gpu", 1)
    flow = app.workflow("flow").then(render)
    first = flow.dispatch({"fate": "cancelled"})
    with Worker(app):
        assert started.wait(PATIENCE)
        flow.dispatch({"fate": "failed"})
        flow.dispatch({"fate": "completed"})
        app.cancel(first)
        release.set()
        eventually(lambda: outcomes(app) == {"cancelled": 1, "failed": 1, "completed": 1}, PATIENCE)


def test_wrong_group_settings_are_refused_by_name(app):
    for option, value in [("concurrency_limit", 0), ("rate_limit", "5/s"), ("rate_limit", (1, 0))]:
        with pytest.raises(DefinitionError, match=option):
            app.step(name="ask", **{option: value})(lambda: None)
    with pytest.raises(ArgumentError, match="cost_units"):
        app.set_group_capacity("gpu", cost_units=0)


def test_code_is_limited_from_the_first_step_that_has_a_group(app, url):
    calls = []
    plain = app.step(name="plain")(lambda: None)
    ask = app.step(name="ask", rate_limit=(1, 3600))(lambda: calls.append(1))

    @app.workflow("flow").as_code
    async def flow(run, state):
        for handler in (plain, ask, plain, ask):
            await run.step(handler)

    with Sandbox(app, url) as sandbox:
        flow.dispatch(), flow.dispatch()
        for started in (1, 2, 3, 4):
            sandbox.advance(1 if started == 1 else 3601)
            assert len(calls) == started

"""An idle worker in the dispatching process starts a run in the dispatch's own commit."""

import threading
import time
from contextlib import contextmanager

import pytest

from reins import DatabaseError, RunFailedError, Worker
from reins.application.reins import runtime_of
from reins.workers.engine import agenda, claims
from support.waiting import eventually


@pytest.fixture
def commits(app, monkeypatch):
    """The topics in each commit so far."""
    database, seen = runtime_of(app).database, []

    def commit(batch, now, real=database.commit):
        if not (conflicts := real(batch, now)):
            seen.append([event.topic.removeprefix("reins:") for event in batch.events])
        return conflicts

    monkeypatch.setattr(database, "commit", commit)
    return seen


@pytest.fixture
def worker(app, monkeypatch):
    """One that is idle, and that hears of no work but what it is handed."""
    monkeypatch.setattr(runtime_of(app).database.wakeups, "publish", lambda *_: None)
    monkeypatch.setattr(claims, "POLL_SECONDS", 600)
    monkeypatch.setattr(agenda, "POLL_SECONDS", 600)

    def start(flow, **options):
        app.register(flow)
        with Worker(app, **options) as started:
            engine = started._worker_loop._engine
            eventually(lambda: engine.claims.looks and engine.agenda.is_idle)
            yield

    return contextmanager(start)


def test_a_run_of_one_step_takes_two_commits(app, worker, commits, noop):
    with worker(flow := app.workflow("w").then(noop)):
        commits.clear()
        assert app.result(flow.dispatch({"n": 1}), 15) == {"n": 1}
    assert commits == [["Dispatched", "AttemptStarted"], ["StepCompleted", "Completed"]]


def test_a_workflow_as_code_needs_no_claim(app, worker, noop):
    async def code(run, state):
        await run.step(noop)
        return {"done": True}

    with worker(flow := app.workflow("w").as_code(code)):
        assert app.result(flow.dispatch(), 15) == {"done": True}


def test_the_other_branches_of_a_first_step_start_too(app, worker):
    together = threading.Barrier(3, timeout=15)
    meet = app.step(lambda item: together.wait() >= 0, name="meet")
    with worker(flow := app.workflow("w").for_each("items", meet, "met")):
        assert app.result(flow.dispatch({"items": [1, 2, 3]}), 15)["met"] == [True] * 3


def test_a_repeated_key_starts_nothing(app, worker, noop, calls):
    with worker(flow := app.workflow("w").then(noop)):
        app.result(first := flow.dispatch(idempotency_key="k"), 15)
        assert {flow.dispatch(idempotency_key="k") for _ in range(5)} == {first}
    assert len(calls) == 1


@pytest.mark.parametrize("queue", ["paused", "another's"])
def test_a_run_on_a_queue_that_is_not_served_is_only_stored(app, worker, noop, types, queue):
    with worker(flow := app.workflow("w").then(noop), queues=["paused"]):
        app.pause_queue("paused")
        assert types(flow.dispatch(queue=queue)) == ["Dispatched"]


def test_a_budget_that_cannot_pay_stops_the_run(app, worker, noop, calls):
    app.set_shared_budget("org", 1)
    with worker(flow := app.workflow("w").then(noop, cost_units=2)):
        with pytest.raises(RunFailedError, match="org"):
            app.result(flow.dispatch(charge_to="org"), 15)
        assert not calls


def test_the_worker_s_concurrency_is_kept(app, worker, types):
    release = threading.Event()
    hold = app.step(lambda: release.wait(15) and None, name="hold")
    with worker(flow := app.workflow("w").then(hold), concurrency=1):
        histories = [types(flow.dispatch()) for _ in range(3)]
        release.set()
    assert histories == [["Dispatched", "AttemptStarted"], ["Dispatched"], ["Dispatched"]]


@pytest.mark.parametrize("has_landed", [True, False])
def test_after_an_unanswered_commit_the_handler_runs_only_after_an_answered_one(
    app, worker, noop, calls, types, has_landed
):
    database = runtime_of(app).database

    def unanswered(batch, now):
        del database.commit
        if has_landed:
            database.commit(batch, now)
        raise DatabaseError("No answer.")

    with worker(flow := app.workflow("w").then(noop, max_attempts=1)):
        database.commit = unanswered
        with pytest.raises(DatabaseError, match="No answer"):
            flow.dispatch(idempotency_key="k")
        if has_landed:
            app.result(run_id := app.find_run("k"), 15)
            assert types(run_id)[1:4] == ["AttemptStarted", "AttemptDeferred", "AttemptStarted"]
    assert len(calls) == has_landed


def test_the_head_of_a_tree_is_not_refused_for_meters_that_its_commit_makes(app, noop):
    flow = app.workflow("head").max_tree_cost_units(5).then(noop)
    with Worker(app):
        for _ in range(8):  # Most of them find the worker idle.
            assert app.result(flow.dispatch(), 60) == {}
            time.sleep(0.02)

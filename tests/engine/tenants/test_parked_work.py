"""Work that waits for room costs nothing, and is woken by what frees it."""

from collections import Counter

import pytest
from storage.projections.menagerie import differences

from reins import Reins, Worker
from reins.application.commands import topping_up
from reins.application.reins import runtime_of
from reins.infrastructure.database.claims import Wanted
from reins.infrastructure.maintenance.rebuilding import rebuild
from support.sql import execute

DAY = 86_400


@pytest.fixture
def claims(app, sandbox, monkeypatch):
    """Every claim's answer."""
    database, seen = runtime_of(app).database, []
    real = database.claim
    monkeypatch.setattr(database, "claim", lambda *args: seen.append(real(*args)) or seen[-1])
    return seen


@pytest.fixture
def park(app, sandbox, job, calls):
    """Leaves so many of a tenant's runs waiting for tomorrow's budget."""

    def park(*tenants, runs=1):
        for tenant in tenants:
            app.set_shared_budget(tenant, 1, per="day")
            run_ids = app.dispatch_many(job, [{}] * (runs + 1), tenant=tenant, charge_to=tenant)
        sandbox.run_until_idle()
        calls.clear()
        return run_ids[1:]

    return park


def test_a_claim_sees_nothing_of_parked_work(sandbox, park, job, claims, calls):
    park(*"abcde")
    claims.clear()

    sandbox.result(job.dispatch())

    assert calls == [None]
    assert not any(claim.woken for claim in claims)
    assert max(len(claim.ready_lanes) for claim in claims) == 1


def test_room_for_two_wakes_two(app, sandbox, park, claims, calls):
    park("a", runs=40)
    claims.clear()

    app.set_shared_budget("a", 3, per="day")
    sandbox.run_until_idle()

    assert calls == ["a", "a"]
    assert sum(len(claim.taken) for claim in claims) == 2


def test_a_crowd_at_midnight_does_not_hold_up_a_bystander(app, sandbox, park, job, calls):
    park(*map(str, range(100)))
    sandbox.jump(DAY)
    app.pause_queue("default")
    sandbox.run_until_idle()  # All of them are released, and none can start.
    job.dispatch(tenant="bystander")
    app.resume_queue("default")

    Worker(app, concurrency=1).run_until_idle()

    assert len(calls) == 101
    assert calls.index("bystander") < 8


def test_small_work_passes_large_work_that_does_not_fit(app, sandbox, park, note, calls):
    park("a", runs=0)
    for cost in (5, 4, 1):
        flow = app.workflow(f"costs {cost}").then(note, cost_units=cost)
        flow.dispatch(tenant=str(cost), charge_to="a")
    sandbox.run_until_idle()

    app.set_shared_budget("a", 3, per="day")
    sandbox.run_until_idle()

    assert calls == ["1"]


def test_parked_work_fails_once_it_has_nothing_to_wait_for(app, sandbox, park):
    run_ids = park("a", runs=70)

    app.set_shared_budget("a", 1)
    sandbox.run_until_idle()

    assert Counter(app.workflow_status(each).status for each in run_ids) == {"failed": 70}


@pytest.mark.parametrize("obstacle", ["paused queue", "cancelled", "paused", "no handler"])
def test_a_waiter_that_cannot_use_the_room_keeps_it_from_no_other(
    app, sandbox, url, park, job, calls, obstacle
):
    first, _ = park("a", runs=2)
    other = app.workflow("other").then(app.step(lambda: calls.append("other"), name="other"))
    if obstacle in ("paused queue", "no handler"):
        other.dispatch(charge_to="a", queue="other")
        sandbox.run_until_idle()
    app.set_shared_budget("a", 2, per="day")
    with Reins(url) as stranger:
        Worker(stranger).run_until_idle()  # It takes the wake-up, and can run nothing.

    if obstacle == "paused queue":
        app.pause_queue("default")
    elif obstacle != "no handler":
        (app.cancel if obstacle == "cancelled" else app.pause)(first)
    Worker(app, queues=["other"] if obstacle == "no handler" else None).run_until_idle()

    assert calls == ["other" if obstacle in ("paused queue", "no handler") else "a"]


@pytest.mark.parametrize("dies_with", ["woken", "taken"])
def test_a_worker_that_dies_loses_no_wake_up(app, sandbox, park, calls, monkeypatch, dies_with):
    park("a", runs=2)
    app.set_shared_budget("a", 2, per="day")
    database = runtime_of(app).database
    real = database.claim

    def fatal(*args):
        if getattr(claim := real(*args), dies_with):
            raise SystemExit
        return claim

    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr(database, "claim", fatal)
        sandbox.run_until_idle()
    sandbox.jump(3)
    sandbox.run_until_idle()

    assert calls == ["a"]


@pytest.mark.parametrize("table", ["reins_waitlists", "reins_work"])
def test_a_rebuild_restores_parked_work(app, sandbox, url, park, calls, table):
    park("a")
    assert differences(app) == []
    execute(url, f"DELETE FROM {table}")

    assert rebuild(runtime_of(app).store).repaired == {table: 1}
    sandbox.advance(DAY)

    assert calls == ["a"]
    assert execute(url, "SELECT * FROM reins_waitlists") == []


def test_the_runs_that_a_top_up_continues_take_one_turn(app, sandbox, job, monkeypatch):
    app.set_shared_budget("a", 1)
    app.dispatch_many(job, [{}] * 11, tenant="a", charge_to="a")
    sandbox.run_until_idle()
    with monkeypatch.context() as patch:  # As if the caller had died after its commit.
        patch.setattr(topping_up.stopped_runs, "due_to_go_on", lambda *_: ())
        app.top_up("a", 100)
    timer = app.workflow("timer").delay(1).dispatch()
    sandbox.jump(2)
    database = runtime_of(app).database
    now = database.clock.seconds()

    claim = database.claim(Wanted([], 0, 4, "", "worker"), now, now + 1)

    assert timer in [each.stream_id for each in claim.taken]
    assert len(claim.taken) == 4

"""Within a queue and priority, tenants with ready work are served in turn."""

import asyncio
from collections import Counter
from itertools import groupby

import pytest

from reins import Worker
from support.waiting import eventually

MANY = 30


def longest_streak(calls):
    return max(len([*streak]) for _, streak in groupby(calls))


@pytest.fixture(params=["backlog", "lanes", "for_each", "gather", "children", "long run"])
def load(request, app, note, job, calls):
    """Gives a tenant `MANY` calls to make, in one shape."""
    again = [app.workflow(f"w{n}").then(app.step(note, name=f"h{n}")) for n in "ab"]

    @app.workflow("gather").as_code
    async def gather(run, state):
        await asyncio.gather(*[run.step(note) for _ in range(MANY)])

    @app.workflow("long").as_code
    async def long(run, state):
        for _ in range(MANY):
            await run.step(note)

    fan = app.workflow("fan").for_each("items", note, "out")
    family = app.workflow("family").start_workflows("items", job, "ids")
    items = {"items": [{}] * MANY}
    return {
        "backlog": lambda **whose: app.dispatch_many(job, [{}] * MANY, **whose),
        "lanes": lambda **whose: [app.dispatch_many(w, [{}] * (MANY // 2), **whose) for w in again],
        "for_each": lambda **whose: fan.dispatch(items, **whose),
        "gather": gather.dispatch,
        "children": lambda **whose: family.dispatch(items, **whose),
        "long run": long.dispatch,
    }[request.param]


def test_tenants_alternate_whatever_the_shape_of_their_work(app, job, load, calls):
    load(tenant="large")
    app.dispatch_many(job, [{}] * 10, tenant="small")
    app.dispatch_many(job, [{}] * 10)

    Worker(app, concurrency=1).run_until_idle()

    assert Counter(calls) == {"large": MANY, "small": 10, None: 10}
    assert min(Counter(calls[:24]).values()) >= 7
    assert longest_streak(calls[:24]) <= 2


def test_a_fan_out_gets_as_many_slots_as_a_backlog(app, job, note, calls):
    app.dispatch_many(job, [{}] * 40, tenant="backlog")
    app.workflow("fan").for_each("items", note, "out").dispatch({"items": [0] * 40}, tenant="fan")

    Worker(app, concurrency=8).run_until_idle()

    assert 12 <= calls[:40].count("fan") <= 28


def test_priority_comes_before_the_turn(app, job, calls):
    app.dispatch_many(job, [{}] * 3, tenant="low")
    app.dispatch_many(job, [{}] * 3, tenant="high", priority=1)

    Worker(app, concurrency=1).run_until_idle()

    assert calls == ["high"] * 3 + ["low"] * 3


def test_a_new_worker_goes_on_where_the_last_one_stopped(app, calls):
    workers = []

    @app.step
    def last_word(state):
        calls.append(state["tenant"])
        workers[-1].stop()

    flow = app.workflow("w").then(last_word)
    for tenant in "abc":
        app.dispatch_many(flow, [{"tenant": tenant}] * 3, tenant=tenant)
    for _ in range(6):
        workers.append(Worker(app, concurrency=1))
        workers[-1].run_until_idle()

    assert sorted(calls[:3]) == sorted(calls[3:]) == ["a", "b", "c"]


def test_a_tenant_finishes_a_run_that_gave_way_before_it_begins_another(app, calls):
    step = app.step(lambda state: calls.append(state["n"]), name="step")
    thrice = app.workflow("thrice").then(step, name="1").then(step, name="2").then(step, name="3")
    app.dispatch_many(thrice, [{"n": n} for n in range(3)], tenant="a")
    app.dispatch_many(thrice, [{"n": -1}] * 4, tenant="b")

    Worker(app, concurrency=1).run_until_idle()

    assert [n for n in calls if n >= 0] == [0, 0, 0, 1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize("is_fan_out", [False, True])
def test_tenants_take_turns_at_a_limit_that_they_share(app, calls, is_fan_out):
    @app.step(concurrency_limit=1)
    async def limited(state):
        calls.append(state["tenant"])
        await asyncio.sleep(0)

    each = app.workflow("fan").for_each("items", limited, "out")
    if is_fan_out:
        each.dispatch({"tenant": "large", "items": [0] * 40}, tenant="large")
    else:
        app.dispatch_many(each, [{"tenant": "large", "items": [0]}] * 40, tenant="large")
    app.dispatch_many(each, [{"tenant": "small", "items": [0]}] * 6, tenant="small")

    Worker(app, concurrency=8).run_until_idle()

    assert len(calls) == 46
    assert calls[:20].count("small") == 6


@pytest.mark.parametrize("limit", ["concurrency_limit", "tenant_concurrency_limit"])
@pytest.mark.parametrize("is_paused", [False, True])
def test_a_fan_out_gives_its_limit_up_to_a_higher_priority(app, calls, limit, is_paused):
    @app.step(**{limit: 1})
    def limited(item):
        calls.append(item)
        if len(calls) == 1:
            urgent = each.dispatch({"items": ["urgent"]}, priority=1, queue="urgent")
            eventually(lambda: app.workflow_status(urgent).pending.kind == "held_back")
            if is_paused:
                app.pause_queue("urgent")

    each = app.workflow("fan").for_each("items", limited, "out")
    run_id = each.dispatch({"items": [0] * 30})
    with Worker(app):
        app.result(run_id, 30)

    assert calls[:25].count("urgent") == (not is_paused)


@pytest.mark.parametrize("chore", ["timer", "retry", "cancellation"])
def test_a_run_of_higher_priority_goes_before_a_flood_of_chores(app, sandbox, calls, chore):
    flood = 250

    @app.step(backoff=[60])
    def work(state, ctx):
        if chore == "retry" and not state and ctx.attempt == 1:
            raise ValueError
        calls.append(state.get("urgent", False))

    plain = app.workflow("plain").then(work)
    if chore == "cancellation":
        undone = app.workflow("undone").then(app.step(lambda: None, name="do"), compensate=work)
        parent = app.workflow("parent").start_workflows(
            "items", undone.wait_for_signal("no"), "ids"
        )
        parent_id = parent.wait_for_signal("no").dispatch({"items": [{}] * flood})
    else:
        flow = plain if chore == "retry" else app.workflow("w").delay(60).then(work)
        app.dispatch_many(flow, [{}] * flood)
    sandbox.run_until_idle()
    sandbox.jump(61)
    if chore == "cancellation":
        app.cancel(parent_id)
    plain.dispatch({"urgent": True}, priority=1)

    Worker(app, concurrency=8).run_until_idle()

    assert len(calls) == flood + 1
    assert calls.index(True) < 20

"""A call is free only if its failure ends the work. No loop gets free calls by failing."""

import asyncio
from contextlib import suppress

import pytest

from reins import NonRetryableError, RetryLater, StepFailedError
from reins.application.history import imports
from reins.application.reins import runtime_of
from reins.infrastructure.maintenance import verifying
from reins.infrastructure.statistics import counting
from reins.testing import Sandbox

from .ledgers import balance, figures

ROUNDS = 10


@pytest.fixture
def sandbox(app, url):
    """Afterwards, the meters, the tallies and the checks of an import must agree with the runs."""
    with Sandbox(app, url) as sandbox:
        yield sandbox
        counting.catch_up(store := runtime_of(app).store)
        assert not verifying.verify(store)
        for run in app.list_workflows():
            assert imports.read(app.export(run.id))


@pytest.fixture
def end(app, sandbox):
    def end(run_id):
        sandbox.advance(600)
        return app.workflow_status(run_id)

    return end


@pytest.fixture
def tasks():
    """The key of each step or item whose handler was called."""
    return set()


@pytest.fixture
def work(app, tasks):
    @app.step(cost_units=40, backoff=[5])
    async def work(ctx, item="fails"):
        tasks.add(ctx.key)
        if item == "hangs":
            await asyncio.Event().wait()
        if item == "waits" and ctx.budget["cost_units"] == 0:
            raise RetryLater(1)
        if item == "fails":
            raise NonRetryableError("No.")
        if item == "stumbles" and ctx.attempt == 1:
            raise OSError("Not yet.")
        return {}

    return work


def looping(workflow, step):
    return workflow.repeat_until(step, "done", max_iterations=ROUNDS)


@pytest.mark.parametrize(
    ("options", "items"),
    [
        ({"mode": "best_effort"}, ["fails"]),
        ({"mode": "first_success"}, ["fails", "works"]),
        ({"mode": "first_success"}, ["stumbles", "works"]),
        ({"mode": "quorum", "quorum": 1}, ["fails", "works"]),
    ],
)
@pytest.mark.parametrize("limit", ["max_cost_units", "max_tree_cost_units", "shared_budget"])
def test_a_loop_over_a_fan_out_pays_for_the_items_that_fail(
    app, end, work, tasks, options, items, limit
):
    app.set_shared_budget("acme", 100)
    loop = app.workflow("loop").for_each("items", work, "out", name="all", concurrency=1, **options)
    loop = loop.charge_to("acme") if limit == "shared_budget" else getattr(loop, limit)(100)

    status = end(looping(loop, "all").dispatch({"items": items}))

    assert figures(status.failure) == (limit, 100, 120)
    assert (len(tasks), status.budget["cost_units"]) == (2, 80)


def test_code_pays_for_a_step_that_it_gives_up_between_attempts(app, end, work, tasks):
    @app.workflow("impatient").max_cost_units(100).as_code
    async def impatient(run, state):
        for _ in range(ROUNDS):
            with suppress(TimeoutError):
                await asyncio.wait_for(run.step(work, item="stumbles"), 2)

    status = end(impatient.dispatch())

    assert figures(status.failure) == ("max_cost_units", 100, 120)
    assert (len(tasks), status.budget["cost_units"]) == (2, 80)


@pytest.mark.parametrize("items", [["stumbles"], ["stumbles", "works"], ["waits", "stumbles"]])
def test_an_item_that_was_charged_is_tried_again_with_nothing_left(app, end, work, items):
    race = app.workflow("race").max_cost_units(40)
    race = race.for_each("items", work, "out", mode="first_success")

    status = end(race.dispatch({"items": items}))

    assert (status.status, status.budget["cost_units"]) == ("completed", 40)


def test_retries_of_a_fan_out_pay_for_the_items_that_they_run_again(app, end, work):
    race = app.workflow("race").max_cost_units(100)
    run_id = race.for_each("items", work, "out", mode="first_success").dispatch(
        {"items": ["fails"]}
    )

    for _ in range(2):
        assert end(run_id).failure.kind == "step_failed"
        app.retry(run_id)

    assert figures(end(run_id).failure) == ("max_cost_units", 100, 120)


def test_a_failure_that_ends_a_run_with_no_parent_is_free(app, end, work):
    app.set_shared_budget("acme", 100)

    status = end(app.workflow("one").charge_to("acme").then(work).dispatch())

    assert (status.status, status.budget["cost_units"], balance(app)) == ("failed", 0, (0, 0))


@pytest.mark.parametrize("limit", ["max_tree_cost_units", "shared_budget"])
@pytest.mark.parametrize("ending", ["fails", "interrupts a sibling", "overflows", "is late"])
def test_a_loop_over_children_pays_for_their_calls_however_they_end(
    app, end, work, tasks, ending, limit
):
    child = app.workflow("child").for_each("item", work, "out")
    child, items = {
        "fails": (child, ["fails"]),
        "interrupts a sibling": (child, ["hangs", "fails"]),
        "overflows": (child.max_state_bytes(14), ["works"]),
        "is late": (child.must_complete_within(2), ["stumbles"]),
    }[ending]

    async def parent(run, state):
        for _ in range(ROUNDS):
            with suppress(StepFailedError):
                await run.wait_for_workflows(await run.start_workflows([items], child))

    app.set_shared_budget("acme", 100)
    head = app.workflow("parent")
    head = head.charge_to("acme") if limit == "shared_budget" else head.max_tree_cost_units(100)

    status = end(head.as_code(parent).dispatch())

    assert len(tasks) == 2
    assert status.budget.get("tree_cost_units", balance(app)[0]) == 80


def test_a_loop_over_children_pays_for_calls_whose_holds_their_own_limits_refuse(app, end):
    calls = []

    @app.step(cost_units=40)
    def work(ctx):
        calls.append(ctx.run_id)
        with ctx.spend(up_to=20):
            pass

    child = app.workflow("child").max_cost_units(50).then(work)

    async def parent(run, state):
        for _ in range(ROUNDS):
            with suppress(StepFailedError):
                await run.wait_for_workflows(await run.start_workflows([1], child))

    status = end(app.workflow("parent").max_tree_cost_units(100).as_code(parent).dispatch())

    assert (len(calls), status.budget["tree_cost_units"]) == (2, 80)


@pytest.mark.parametrize("is_code", [False, True])
def test_a_child_that_is_cancelled_pays_for_the_call_that_it_was_in(app, end, is_code):
    @app.step(cost_units=40)
    def work(ctx):
        app.cancel(ctx.run_id)

    async def function(run, state):
        await run.step(work)

    child = app.workflow("child").as_code(function) if is_code else app.workflow("child").then(work)

    status = end(app.workflow("head").max_tree_cost_units(100).run_workflow(child, "r").dispatch())

    assert status.budget["tree_cost_units"] == 40


def test_neither_a_retry_nor_a_fork_counts_a_charged_failure_twice(app, end):
    outage = [True]

    @app.step(cost_units=40, max_attempts=1)
    def work():
        assert not outage

    app.set_shared_budget("acme", 100)
    child = app.workflow("child").max_cost_units(40).then(work)
    head_id = app.workflow("head").charge_to("acme").run_workflow(child, "r").dispatch()
    assert (end(head_id).status, balance(app)) == ("failed", (40, 0))
    (failed,) = app.list_workflows(parent_id=head_id)
    outage.clear()

    fork = end(app.fork(failed.id))
    assert (fork.status, fork.budget["cost_units"], balance(app)) == ("completed", 40, (80, 0))

    app.retry(head_id)
    assert (end(head_id).status, balance(app)) == ("completed", (80, 0))

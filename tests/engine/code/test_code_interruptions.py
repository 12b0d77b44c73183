"""A generated function that is interrupted at any event ends as it does when left alone.

Set REINS_TEST_EXAMPLES to try more than the usual few.
"""

import asyncio
from collections import Counter
from contextlib import closing
from unittest import mock

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from reins import NonRetryableError, Reins, SignalTimeoutError, StepFailedError, Worker
from reins.application.reins import runtime_of
from reins.testing import Sandbox
from reins.workers.code import driver
from reins.workers.code.workflow_run import new_execution
from reins.workers.offline.deploy_check import check
from support.generated import examples

pytestmark = pytest.mark.slow

MINUTE, YEAR = 60, 365 * 86_400
MOST_PAUSES = 20
LEAVES = (
    *("step", "failure", "for_each", "publish", "patch", "child", "stray"),
    *("sleep", "asyncio_sleep", "signal", "no_signal", "timeout"),
)
BRANCHES = ("in_order", "gather", "task_group", "wait", "wait_for", "finally")

programs = st.lists(
    st.recursive(
        st.sampled_from(LEAVES).map(lambda kind: [kind]),
        lambda inner: st.builds(
            lambda kind, parts: [kind, *parts],
            st.sampled_from(BRANCHES),
            st.lists(inner, min_size=1, max_size=3),
        ),
        max_leaves=4,
    ),
    min_size=2,
    max_size=3,
).map(lambda parts: ["in_order", *parts])


@examples(10)
@example(["in_order", ["step"], ["stray"]])
@given(programs)
def test_a_run_interrupted_at_any_event_ends_the_same_on_sqlite(program):
    interrupt_everywhere(program, url=None)


@examples(4)
@given(program=programs)
def test_a_run_interrupted_at_any_event_ends_the_same_on_postgres(reused_tables, program):
    interrupt_everywhere(program, reused_tables.emptied())


def interrupt_everywhere(program, url):
    with Reins() as app, Sandbox(app, url) as sandbox:
        calls = define(app)

        def finish(run_ids):
            for run_id in run_ids:
                for place in places_of("signal", program):
                    app.signal(run_id, place, f"sent to {place}", idempotency_key=place)
            for _ in range(MOST_PAUSES):
                if all(run.status.has_ended for run in app.list_workflows()):
                    break
                Worker(app, concurrency=8).run_until_idle()
                assert [
                    finding.problem for finding in check(runtime_of(app)) if finding.problem
                ] == []
                sandbox.jump(2 * MINUTE)
            return [outcome(app.workflow_status(run_id)) for run_id in run_ids]

        whole = app.dispatch("flow", {"program": program})
        [expected], history = finish([whole]), app.history(whole)
        assert expected["status"] == "completed", expected

        replay_in_full(app, whole)

        # A fork is the history up to an event, with no attempt open and no function in memory.
        forks = {app.fork(whole, at=event.version): event.version for event in history[:-1]}
        assert finish(forks) == [expected] * len(forks)
        for fork, version in forks.items():
            done = sum(map(is_a_handlers_result, history[:version]))
            assert calls[fork] == calls[whole] - done

        with mock.patch.object(driver, "catch_up", forgetting(driver.catch_up)):
            assert finish([app.fork(whole, at=1)]) == [expected]


def replay_in_full(app, run_id):
    """Raises if the code does not fit its own history."""
    run = runtime_of(app).load(run_id)
    with closing(new_execution(run, runtime_of(app).registry)) as execution:
        execution.follow(app.history(run_id), run)


def forgetting(catch_up):
    def from_the_start(execution, run, runtime):
        if execution:
            execution.close()
        return catch_up(None, run, runtime)

    return from_the_start


def outcome(status):
    usage = {name: status.budget[name] for name in ("transitions", "started_workflows")}
    return {"status": status.status, "failure": status.failure, "state": status.state, **usage}


def is_a_handlers_result(event):
    return event.type == "ItemCompleted" or (event.type == "StepCompleted" and event.step == "echo")


def places_of(wanted, node, place="0"):
    kind, *parts = node
    if kind == wanted:
        yield place
    for index, part in enumerate(parts):
        yield from places_of(wanted, part, f"{place}.{index}")


def define(app):
    """Returns how often each run has called a handler that succeeds."""
    calls = Counter()

    async def echo(item, ctx):
        calls[ctx.run_id] += 1
        return item

    async def broken(item):
        raise NonRetryableError(item)

    app.step(echo), app.step(broken), app.step(name="each")(echo)
    app.register(app.workflow("child").delay(0))

    @app.workflow("flow").as_code
    async def flow(run, state):
        return {"chance": run.random(), "result": await perform(run, state["program"], "0")}

    return calls


async def perform(run, node, place):
    """What it returns does not depend on the order in which concurrent parts end."""
    kind, *parts = node
    try:
        if not parts:
            return await perform_leaf(run, kind, place)
        starts = [
            lambda part=part, index=index: perform(run, part, f"{place}.{index}")
            for index, part in enumerate(parts)
        ]
        return await perform_branch(run, kind, starts)
    except (StepFailedError, SignalTimeoutError, TimeoutError) as error:
        return type(error).__name__


async def perform_leaf(run, kind, place):
    async def publish():
        run.set_state({place: await run.step("echo", place)})

    async def patch():
        return await run.step("echo", run.patched(place))

    async def child():
        return await run.wait_for_workflows(await run.start_workflows([place], "child"))

    async def stray():
        """It leaves one step open at the end, and gives up on a later one."""
        _, unwanted = (asyncio.create_task(run.sleep(YEAR)) for _ in range(2))
        await run.step("echo", place)
        unwanted.cancel()

    return await {
        "step": lambda: run.step("echo", place),
        "failure": lambda: run.step("broken", place),
        "for_each": lambda: run.for_each([place, 2], "each"),
        "sleep": lambda: run.sleep(MINUTE),
        "asyncio_sleep": lambda: asyncio.sleep(MINUTE, place),
        "signal": lambda: run.wait_for_signal(place),
        "no_signal": lambda: run.wait_for_signal("never", timeout=MINUTE),
        "timeout": lambda: asyncio.wait_for(run.sleep(YEAR), MINUTE),
        "publish": publish,
        "patch": patch,
        "child": child,
        "stray": stray,
    }[kind]()


async def perform_branch(run, kind, starts):
    match kind:
        case "in_order":
            return [await start() for start in starts]
        case "gather":
            return await asyncio.gather(*(start() for start in starts))
        case "wait_for":
            return [await asyncio.wait_for(start(), YEAR) for start in starts]
        case "finally":
            try:
                await run.step("broken", "first")
            finally:
                await perform_branch(run, "gather", starts)
        case "task_group":
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(start()) for start in starts]
        case "wait":
            tasks = pending = [asyncio.create_task(start()) for start in starts]
            while pending:
                _, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
    return [task.result() for task in tasks]

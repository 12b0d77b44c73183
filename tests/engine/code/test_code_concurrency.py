"""asyncio's own tools take the same path after a restart, and what is not durable is refused."""

import asyncio

import pytest

from reins import StepFailedError, Worker
from support.processes import Deployment


def test_tasks_go_on_in_the_recorded_order_of_completion(app, sandbox, echo, calls):
    @app.workflow("flow").as_code
    async def flow(run, state):
        order = []

        async def branch(name):
            await run.wait_for_signal(name)
            order.append(await run.step(echo, name))
            return name

        background = asyncio.create_task(branch("a"))
        async with asyncio.TaskGroup() as group:
            group.create_task(branch("b"))
            gathered = await asyncio.gather(branch("c"), branch("d"))
        await background
        return {"order": order, "gathered": gathered}

    run_id = flow.dispatch()
    for name in "dacb":
        app.signal(run_id, name)
        sandbox.run_until_idle()

    assert app.result(run_id, timeout=0) == {"order": list("dacb"), "gathered": ["c", "d"]}
    assert calls == list("dacb")


def test_gathered_steps_run_at_the_same_time(app, sandbox):
    barrier = asyncio.Barrier(3)

    @app.step(timeout=30, max_attempts=1)
    async def meet():
        return await barrier.wait()

    @app.workflow("flow").as_code
    async def flow(run, state):
        return {"places": sorted(await asyncio.gather(*(run.step(meet) for _ in range(3))))}

    assert sandbox.result(flow.dispatch()) == {"places": [0, 1, 2]}


def test_the_winner_of_a_race_wins_every_replay(app, sandbox):
    @app.workflow("flow").as_code
    async def flow(run, state):
        racers = {asyncio.create_task(run.sleep(seconds)): seconds for seconds in (30, 10, 20)}
        done, pending = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        _, late = await asyncio.wait(pending, timeout=15)
        await run.sleep(100)
        return {"first": [racers[task] for task in done], "late": [racers[task] for task in late]}

    assert sandbox.result(flow.dispatch()) == {"first": [10], "late": [30]}


async def with_wait_for(awaitable, seconds):
    return await asyncio.wait_for(awaitable, seconds)


async def with_timeout(awaitable, seconds):
    async with asyncio.timeout(seconds):
        return await awaitable


@pytest.mark.parametrize("limited", [with_wait_for, with_timeout])
def test_a_timeout_is_a_durable_timer_that_is_dropped_when_not_needed(app, sandbox, echo, limited):
    @app.workflow("flow").as_code
    async def flow(run, state):
        prompt = await limited(run.step(echo, "prompt"), 3600)
        with pytest.raises(TimeoutError):
            await limited(run.sleep(7200), 60)
        await run.wait_for_signal("go")
        return {"prompt": prompt}

    run_id = flow.dispatch()
    sandbox.advance(30)
    assert app.workflow_status(run_id).pending.kind == "timer"
    sandbox.advance(10_000)
    app.signal(run_id, "go")
    assert sandbox.result(run_id) == {"prompt": "prompt"}
    assert app.workflow_status(run_id).budget["transitions"] == 3


def test_a_failure_in_a_task_group_cancels_and_charges_the_running_step(app, sandbox):
    began, cancelled = asyncio.Event(), []

    @app.step(cost_units=5)
    async def endless():
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(True)

    @app.step(max_attempts=1)
    async def failing():
        await began.wait()
        raise ValueError("no luck")

    @app.workflow("flow").as_code
    async def flow(run, state):
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(run.step(endless))
                group.create_task(run.step(failing))
        except* StepFailedError as errors:
            run.set_state(why=[error.failure.message for error in errors.exceptions])
        await run.sleep(60)

    run_id = flow.dispatch()
    assert sandbox.result(run_id) == {"why": ["no luck"]}
    assert cancelled == [True]
    assert app.workflow_status(run_id).budget["cost_units"] == 6


SHUFFLED = """
    import asyncio, random

    @app.step
    async def jitter(name):
        await asyncio.sleep(random.random() / 200)
        return name

    @app.workflow("flow").as_code
    async def flow(run, state):
        path = []

        async def branch(name):
            path.append(await run.step(jitter, name))
            await run.wait_for_signal(name)

        tasks = {asyncio.create_task(branch(f"task {n}")): n for n in range(12)}
        futures = {asyncio.shield(task): n for task, n in tasks.items()}
        await run.step(jitter, "")
        for waited in (tasks, futures):
            _, pending = await asyncio.wait(waited, timeout=0)
            path += [await run.step(jitter, waited[each]) for each in pending]
        while len(path) < 36:
            await run.sleep(0)
        note(path)
        for _ in range(2):
            await run.wait_for_signal("restarted")
        return {"path": path}
"""


def test_steps_that_finish_in_random_order_replay_alike_under_other_hash_seeds(url, tmp_path):
    with Deployment(tmp_path, url, SHUFFLED) as deployment:
        app, work = deployment.app, "from reins import Worker; Worker(app).run_until_idle()"
        run_id = deployment.module.flow.dispatch()
        Worker(app).run_until_idle()
        for seed in "12":
            app.signal(run_id, "restarted")
            assert deployment.script(work, PYTHONHASHSEED=seed).finish() == ""

        path = app.result(run_id, timeout=0)["path"]
        assert [text for _, text in deployment.notes()] == [str(path)] * 3


async def spin():
    while True:  # noqa: ASYNC110 (this is the mistake)
        await asyncio.sleep(0)


async def unordered(run):
    sleep = run.sleep(1)
    for each in asyncio.as_completed([sleep]):
        await each


NOT_DURABLE = {
    "nothing will ever finish": lambda run: asyncio.Event().wait(),
    "run_in_executor": lambda run: asyncio.to_thread(print),
    "create_connection": lambda run: asyncio.open_connection("localhost", 1),
    "spins": lambda run: spin(),
    "no fixed order": unordered,
    "100 years": lambda run: asyncio.sleep(float("inf")),
}


def test_awaiting_what_is_not_durable_fails_the_run_instead_of_hanging(app, sandbox):
    @app.workflow("flow").as_code
    async def flow(run, state):
        await NOT_DURABLE[state["cause"]](run)

    run_ids = {cause: flow.dispatch({"cause": cause}) for cause in NOT_DURABLE}
    sandbox.run_until_idle()
    for cause, run_id in run_ids.items():
        assert cause in app.workflow_status(run_id).failure.message


def test_a_handler_cannot_use_the_functions_run(app, sandbox):
    leaked = []

    @app.step(max_attempts=1)
    async def sneak(item):
        run = leaked[-1]
        await [run.random, run.set_state, lambda: run.sleep(1)][item]()

    @app.workflow("flow").as_code
    async def flow(run, state):
        leaked.append(run)
        tries = (run.step(sneak, item) for item in range(3))
        errors = await asyncio.gather(*tries, return_exceptions=True)
        return {"errors": [error.failure.error_type for error in errors]}

    assert sandbox.result(flow.dispatch()) == {"errors": ["NotDurableError"] * 3}

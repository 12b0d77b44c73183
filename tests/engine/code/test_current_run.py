"""Code that is not given `run` can find it, and can tell a replay from the first time."""

import asyncio

import reins


def test_a_function_and_its_tasks_find_their_run_and_a_handler_does_not(app, sandbox, calls):
    @app.step
    async def handler():
        return reins.current_run() is None

    async def find():
        return reins.current_run()

    @app.workflow("flow").as_code
    async def flow(run, state):
        calls.append(("before", run.is_replaying))
        await run.wait_for_signal("go")
        calls.append(("after", run.is_replaying))
        return {"found": [await asyncio.create_task(find()) is run, await run.step(handler)]}

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    app.signal(run_id, "go")

    assert sandbox.result(run_id) == {"found": [True, True]}
    assert calls == [("before", False), ("before", True), ("after", False)]
    assert reins.current_run() is None

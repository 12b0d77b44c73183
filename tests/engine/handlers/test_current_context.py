"""`current_context()` finds the running handler's context from anywhere in its call."""

import asyncio
from contextvars import copy_context

from reins import current_context


def test_a_handler_has_one_context_whether_or_not_it_declares_it(app, run):
    @app.step
    def declaring(ctx):
        return {"is_the_same": current_context() is ctx}

    @app.step
    async def silent():
        ctx = await asyncio.to_thread(current_context)
        ctx.emit("word")
        return {"seen": [ctx.step, ctx.attempt, ctx.budget["cost_units"], ctx is current_context()]}

    status = run(app.workflow("flow").then(declaring).then(silent))

    assert status.state == {"is_the_same": True, "seen": ["silent", 1, 1, True]}
    assert [chunk.value for chunk in app.stream(status.id)] == ["word"]
    assert current_context() is None


def test_a_workflows_own_function_has_none(app, run, noop):
    @app.workflow("flow").as_code
    async def flow(run, state):
        await run.step(noop)
        return {"has_none": current_context() is None}

    assert run(flow).state == {"has_none": True}


def test_a_context_that_is_first_asked_for_after_its_attempt_adds_nothing(app, run, calls):
    status = run(
        app.workflow("flow").then(app.step(name="leak")(lambda: calls.append(copy_context())))
    )
    calls[0].run(current_context).emit("late")

    assert list(app.stream(status.id)) == []

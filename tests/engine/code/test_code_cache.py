"""A run that a worker still has in memory is never replayed."""

import threading

from reins import Worker
from support.waiting import eventually


def test_a_cached_run_enters_its_function_once(app, echo):
    entries = []
    child = app.workflow("child").delay(0)

    @app.workflow("flow").as_code
    async def flow(run, state):
        entries.append(run.id)
        for number in range(300):
            await run.step(echo, number)
        await run.sleep(0.01)
        await run.wait_for_workflows(await run.start_workflows([1], child))
        await run.wait_for_signal("go")
        await run.for_each([1, 2], echo)

    with Worker(app):
        run_id = flow.dispatch()
        eventually(lambda: app.workflow_status(run_id).status == "waiting_for_signal")
        app.signal(run_id, "go")
        app.result(run_id, timeout=60)
    assert entries == [run_id]


def test_a_signal_that_comes_during_a_step_causes_no_replay(app, sandbox):
    entries = []

    @app.step
    def interrupted(number, ctx):
        app.signal(ctx.run_id, "word", number)
        return number

    @app.workflow("flow").as_code
    async def flow(run, state):
        entries.append(run.id)
        words = []
        for number in range(5):
            run.set_state({f"step {number}": await run.step(interrupted, number)})
            await run.step(interrupted, number)
            words += [await run.wait_for_signal("word") for _ in range(2)]
        return {"words": words, "last": await run.step(interrupted, 5)}

    run_id = flow.dispatch()
    published = {f"step {number}": number for number in range(5)}
    assert sandbox.result(run_id) == published | {"words": sorted([*range(5)] * 2), "last": 5}
    assert entries == [run_id]


def test_nor_does_one_that_joins_others_in_the_buffer(app, sandbox):
    entries = []

    @app.step
    def interrupted(ctx):
        app.signal(ctx.run_id, "word", "late")

    @app.workflow("flow").as_code
    async def flow(run, state):
        entries.append(run.id)
        await run.step(interrupted)
        return {"words": [await run.wait_for_signal("word") for _ in range(2)]}

    app.signal(run_id := flow.dispatch(), "word", "early")
    assert (sandbox.result(run_id), entries) == ({"words": ["early", "late"]}, [run_id])


def test_a_function_that_reads_the_time_is_replayed_for_one_signal_at_most(app):
    entries = []

    @app.step
    def interrupted(ctx):
        app.signal(ctx.run_id, "word")

    @app.workflow("flow").as_code
    async def flow(run, state):
        entries.append(run.id)
        for _ in range(5):
            await run.step(interrupted)
            run.set_state(at=run.now())
            await run.wait_for_signal("word")
            await run.sleep(0.01)

    with Worker(app):
        app.result(flow.dispatch(), timeout=60)
    assert len(entries) <= 2


def test_a_time_or_patch_seen_in_a_round_that_was_refused_is_not_kept(app, sandbox, echo, calls):
    @app.step
    def interrupted(ctx):
        app.signal(ctx.run_id, "noise")

    @app.workflow("flow").as_code
    async def flow(run, state):
        await run.step(interrupted)
        await run.step(echo, now := run.now())
        await run.sleep(60)
        await run.step(interrupted)
        await run.step(echo, is_patched := run.patched("new"))
        await run.sleep(60)
        return {"replayed": [now, is_patched]}

    assert sandbox.result(flow.dispatch())["replayed"] == calls


def test_two_workers_share_runs_and_repeat_no_step(deploy, calls):
    async def flow(run, state):
        for name in "abc":
            run.set_state(at=await run.wait_for_signal("go"))
            await run.step(name)

    first, second = deploy(flow), deploy(flow)
    with Worker(first), Worker(second):
        run_ids = [first.dispatch("flow") for _ in range(8)]
        for turn in range(3):
            for run_id in run_ids:
                first.signal(run_id, "go", turn)
            eventually(lambda turn=turn: len(calls) == 8 * (turn + 1))
        assert [first.result(run_id, timeout=60) for run_id in run_ids] == [{"at": 2}] * 8
    assert calls == sorted("abc" * 8)


def test_waiting_runs_hold_no_thread(app):
    @app.workflow("flow").as_code
    async def flow(run, state):
        await run.wait_for_signal("never")

    before = threading.active_count()
    with Worker(app):
        for _ in range(60):
            flow.dispatch()
        eventually(lambda: app.count_workflows(status="waiting_for_signal") == 60)
        assert threading.active_count() - before < 30

"""Changed code never harms a run: it goes on, or it waits for code that fits."""

import asyncio

import pytest

from reins import DefinitionError, Worker
from reins.application.history.run_history import History
from reins.application.reins import runtime_of
from reins.workers.offline import debug_call
from reins.workers.offline.deploy_check import check


async def original(run, state):
    await run.step("a")
    await run.wait_for_signal("go")
    await run.step("c")


async def swapped(run, state):
    await run.step("b")
    await run.wait_for_signal("go")


async def shortened(run, state):
    await run.step("a")


async def crashing(run, state):
    await run.step("a")
    raise KeyError("oops")


async def impatient(run, state):
    await run.step("a")
    state["wait"] = asyncio.create_task(run.wait_for_signal("go"))
    await asyncio.sleep(0)


async def extended(run, state):
    await run.step("a")
    await run.wait_for_signal("go")
    await run.step("b")


async def patched(run, state):
    await run.step("b" if run.patched("use-b") else "a")
    await run.wait_for_signal("go")
    return {"still": run.patched("use-b"), "later": run.patched("later")}


def waiting(app):
    run_id = app.dispatch("flow")
    Worker(app).run_until_idle()
    return run_id


def go_on(app, run_id):
    app.signal(run_id, "go")
    Worker(app).run_until_idle()
    return app.workflow_status(run_id)


@pytest.mark.parametrize(
    ("changed", "recorded", "asked"),
    [
        (swapped, "step('a')", "step('b')"),
        (shortened, "wait_for_signal('go')", "nothing more"),
        (crashing, "wait_for_signal('go')", "KeyError('oops')"),
        (impatient, "wait_for_signal('go')", "nothing more"),
    ],
)
def test_code_that_does_not_fit_blocks_the_run_until_code_that_does_appears(
    deploy, calls, changed, recorded, asked
):
    old, new = deploy(original), deploy(changed)
    run_id = waiting(old)
    [finding] = check(runtime_of(new))
    status = go_on(new, run_id)

    assert (status.status, status.failure, status.pending.kind) == ("running", None, "blocked")
    for message in (status.pending.message, finding.problem):
        assert f"history has {recorded}" in message
        assert asked in message.partition("asked for")[2]
    Worker(old).run_until_idle()
    assert (old.workflow_status(run_id).status, calls) == ("completed", ["a", "c"])


def test_an_unfit_worker_leaves_a_blocked_run_alone_and_serves_new_ones(deploy):
    old, new = deploy(original), deploy(shortened)
    old.signal(run_id := waiting(old), "go")
    with Worker(new):
        for _ in range(3):
            new.result(new.dispatch("flow"), timeout=60)
        with Worker(old):
            old.result(run_id, timeout=60)
    assert [event.type for event in old.history(run_id)].count("Blocked") == 1


def test_a_blocked_run_can_be_cancelled(deploy):
    run_id, new = waiting(deploy(original)), deploy(swapped)
    go_on(new, run_id)
    new.cancel(run_id)
    assert new.workflow_status(run_id).status == "cancelled"


def test_a_change_ahead_of_a_run_is_followed_and_its_hash_stays(deploy, calls):
    old, new = deploy(original), deploy(extended)
    run_id = waiting(old)
    pinned = old.workflow_status(run_id).definition_hash
    assert [finding.problem for finding in check(runtime_of(new))] == [None]
    status = go_on(new, run_id)
    assert (status.status, status.definition_hash, calls) == ("completed", pinned, ["a", "b"])


def test_versions_live_side_by_side_in_one_worker(deploy, calls):
    first, both = waiting(deploy(original)), deploy(swapped, "v2")
    second = both.dispatch("flow", version="v2")
    assert "code that fits this version" in go_on(both, first).pending.message
    with pytest.raises(DefinitionError, match="already code for"):
        both.workflow("flow").version("v2").as_code(original)

    both.workflow("flow").version("v1").as_code(original)
    assert go_on(both, second).status == both.workflow_status(first).status == "completed"
    assert calls == ["a", "b", "c"]


def test_a_patch_is_false_only_for_runs_that_had_passed_it(deploy, calls):
    old, new = deploy(original), deploy(patched)
    passed, unbegun = waiting(old), old.dispatch("flow")
    fresh = waiting(new)
    assert [finding.problem for finding in check(runtime_of(new))] == [None] * 3

    states = [go_on(new, run_id).state for run_id in (passed, unbegun, fresh)]
    assert [state["still"] for state in states] == [False, True, True]
    assert [state["later"] for state in states] == [True] * 3
    assert calls == ["a", "b", "b"]


def test_a_patch_can_be_removed_once_its_old_runs_have_ended(deploy):
    run_id = waiting(deploy(patched))
    assert go_on(deploy(swapped), run_id).status == "completed"


def test_retry_goes_on_with_mended_code(deploy, calls):
    async def mended(run, state):
        await run.step("a")
        run.set_state(mended=run.patched("mend"))

    run_id, new = waiting(deploy(crashing)), deploy(mended)
    failure = new.workflow_status(run_id).failure
    assert (failure.error_type, "in crashing" in failure.traceback) == ("KeyError", True)
    new.retry(run_id)
    Worker(new).run_until_idle()
    assert (new.result(run_id, timeout=0), calls) == ({"mended": True}, ["a"])


def test_a_check_names_what_is_missing_and_neither_runs_nor_writes(deploy, calls):
    old = deploy(original)
    for name in ("passed", "ahead", "undo", "childs"):
        old.step(name=name)(lambda: None)
    flow, child = old.workflow("list"), old.workflow("child").then("childs")
    runs = {
        None: flow.then("passed").delay(60).then("a"),
        "the handler 'ahead'": flow.delay(60).then("ahead"),
        "the handler 'undo'": flow.then("a", compensate="undo").delay(60),
        "the handler 'childs'": flow.delay(60).run_workflow(child, "result"),
        "the code of 'flow' at the version 'v1'": "flow",
    }
    expected = {old.dispatch(run): lack and f"The app lacks {lack}." for lack, run in runs.items()}
    old.dispatch(flow.then("passed"))
    Worker(old).run_until_idle()
    unbegun = old.dispatch("flow")
    expected[unbegun] = "The app lacks the code of 'flow' at the version 'v1'."
    before = [old.history(run_id) for run_id in expected], list(calls)

    assert {
        each.run.id: each.problem for each in check(runtime_of(deploy(original, "v2")))
    } == expected
    assert [each.problem for each in check(runtime_of(old))] == [None] * 6
    assert ([old.history(run_id) for run_id in expected], calls) == before


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_step_that_was_given_up_before_it_began_can_be_debugged(app, sandbox, types):
    @app.step
    def echo(word):
        return word

    @app.workflow("flow").as_code
    async def flow(run, state):
        task = asyncio.create_task(run.step(echo, "hello"))
        await asyncio.sleep(0)
        task.cancel()
        await run.wait_for_signal("go")

    run_id, runtime = flow.dispatch(), runtime_of(app)
    sandbox.run_until_idle()
    history = History.of(runtime, run_id).up_to(types(run_id).index("StepAbandoned") + 1)
    assert debug_call.prepare(runtime, history).invocation.as_given() == {"argument 1": "hello"}

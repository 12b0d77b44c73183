"""`run.patched` in a loop that open runs have been through."""

import pytest

from reins import Worker


async def original(run, state):
    for _ in range(3):
        await run.wait_for_signal("go")
        await run.step("a")


@pytest.mark.parametrize(("patch", "expected"), [("new", "aaa"), ("new-{}", "abb")])
def test_an_id_has_one_answer_so_an_id_for_each_turn_reaches_open_runs(
    deploy, calls, patch, expected
):
    async def patched(run, state):
        for turn in range(3):
            await run.wait_for_signal("go")
            await run.step("b" if run.patched(patch.format(turn)) else "a")

    old, new = deploy(original), deploy(patched)
    run_id = old.dispatch("flow")
    for app in (old, new, new):
        app.signal(run_id, "go")
        Worker(app).run_until_idle()

    assert (new.workflow_status(run_id).status, "".join(calls)) == ("completed", expected)

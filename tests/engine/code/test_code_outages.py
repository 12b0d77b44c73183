"""The database goes away in the middle of a decision, which leaves a function partly driven."""

import asyncio

from reins import DatabaseUnavailableError
from reins.application.reins import runtime_of


def fail_once(monkeypatch, owner, name):
    def unavailable(*_):
        monkeypatch.undo()
        failures.append(name)
        raise DatabaseUnavailableError("The connection was lost.")

    failures = []
    monkeypatch.setattr(owner, name, unavailable)
    return failures


def test_an_outage_between_two_requests_repeats_neither(app, sandbox, echo, monkeypatch):
    child = app.workflow("child").delay(0)

    @app.workflow("flow").as_code
    async def flow(run, state):
        _, echoed = await asyncio.gather(run.start_workflows([1], child), run.step(echo, "once"))
        return {"echoed": echoed}

    run_id = flow.dispatch()
    failures = fail_once(monkeypatch, runtime_of(app).store, "change_setting")
    assert sandbox.result(run_id) == {"echoed": "once"}
    asked = [event.step.name for event in app.history(run_id) if event.type == "StepRequested"]
    assert asked == ["child", "echo"]
    assert failures


def test_an_outage_before_a_replay_does_not_skip_it(app, sandbox, echo, monkeypatch):
    @app.workflow("flow").as_code
    async def flow(run, state):
        return {"told": [await run.step(echo, 1), await run.wait_for_signal("go")]}

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    app.signal(run_id, "go", 2)
    failures = fail_once(monkeypatch, runtime_of(app).store.runs, "history")
    assert sandbox.result(run_id) == {"told": [1, 2]}
    assert failures

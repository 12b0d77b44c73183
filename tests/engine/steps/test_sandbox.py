from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from unittest.mock import AsyncMock, Mock

import pytest

from reins import ArgumentError, BudgetExceededError, Reins, ResultTimeoutError, RunNotFoundError
from reins.testing import Sandbox, make_context


@dataclass
class Order:
    number: int


@pytest.fixture
def app(tmp_path):
    with Reins(f"sqlite:///{tmp_path / 'real.db'}") as app:
        yield app


@pytest.fixture
def charge(app):
    @app.step(cost_units=4)
    def charge(state: Order):
        return {"by": "the real one"}

    return charge


def test_a_sandbox_leaves_the_apps_database_and_handlers_as_they_were(app, charge, tmp_path):
    workflow = app.workflow("w").then(charge)
    with Sandbox(app) as sandbox:
        sandbox.replace(charge, lambda: {"by": "one stand-in"})
        sandbox.replace("charge", lambda: {"by": "another"})
        run_id = workflow.dispatch({"number": 1})
        assert sandbox.result(run_id)["by"] == "another"
        assert app.workflow_status(run_id).budget["cost_units"] == 4
    assert [*tmp_path.iterdir()] == []

    with Sandbox(app) as sandbox:
        assert sandbox.result(workflow.dispatch({"number": 1}))["by"] == "the real one"
        with pytest.raises(RunNotFoundError):
            app.workflow_status(run_id)


@pytest.mark.parametrize("kind", [Mock, AsyncMock])
def test_a_mock_is_called_as_the_real_handler_would_be(app, charge, kind):
    with Sandbox(app) as sandbox:
        sandbox.replace(charge, mock := kind(return_value=None))
        sandbox.result(app.workflow("w").then(charge).dispatch({"number": 7}))

    mock.assert_called_once_with(state=Order(7))


@pytest.mark.parametrize("kind", [Mock, AsyncMock])
def test_a_mock_takes_the_arguments_that_code_gives(app, kind):
    double = app.step(lambda number: 2 * number, name="double")

    @app.workflow("w").as_code
    async def flow(run, state):
        return {"answer": await run.step(double, 7)}

    with Sandbox(app) as sandbox:
        sandbox.replace(double, mock := kind(return_value=1))
        assert sandbox.result(flow.dispatch()) == {"answer": 1}

    mock.assert_called_once_with(7)


def test_advancing_by_the_sum_of_some_timers_fires_them_all(app, step):
    workflow = app.workflow("w")
    for n in range(5):
        workflow = workflow.then(step(f"work{n}")).delay(timedelta(days=1))

    with Sandbox(app) as sandbox:
        run_id = workflow.dispatch()
        sandbox.advance(timedelta(days=5))
        status = app.workflow_status(run_id)

    assert (status.status, (status.ended_at - status.created_at).days) == ("completed", 5)


def test_a_result_that_time_cannot_bring_says_what_the_run_waits_for(app):
    with Sandbox(app) as sandbox, pytest.raises(ResultTimeoutError, match="the signal 'paid'"):
        sandbox.result(app.workflow("w").delay(60).wait_for_signal("paid").dispatch())


def test_a_result_behind_too_many_timers_names_the_limit(app, monkeypatch):
    monkeypatch.setattr("reins.testing.sandbox._MAX_TIMERS_FOR_A_RESULT", 2)
    with Sandbox(app) as sandbox, pytest.raises(ResultTimeoutError, match="2 timers did not end"):
        sandbox.result(app.workflow("w").delay(60).delay(60).delay(60).dispatch())


def test_a_sandbox_can_supply_its_own_deps(app):
    @asynccontextmanager
    async def fakes():
        yield "a fake client"

    look = app.step(lambda ctx: {"deps": ctx.deps}, name="look")
    with Sandbox(app, lifespan=fakes) as sandbox:
        assert sandbox.result(app.workflow("w").then(look).dispatch()) == {"deps": "a fake client"}


def test_misuse_of_a_sandbox_is_explained(app, charge):
    with pytest.raises(ArgumentError, match="in a block"):
        Sandbox(app).advance(1)
    with Sandbox(app) as sandbox:
        with pytest.raises(ArgumentError, match="not a handler"):
            sandbox.replace("unknown", Mock())
        with pytest.raises(ArgumentError, match="must be a function"):
            sandbox.replace(charge, {"by": "a result"})


def test_a_context_made_for_one_handler_counts_and_limits_its_spending():
    ctx = make_context(attempt=2, max_cost_units=10)

    with ctx.spend(up_to=8) as hold:
        hold.settle(3)
    with pytest.raises(BudgetExceededError), ctx.spend(up_to=8):
        pass

    assert (ctx.attempt, ctx.budget["cost_units"], ctx.cancelled) == (2, 3, False)

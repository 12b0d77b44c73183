"""A handler that spends as its state says, and a check of the books after every test."""

from datetime import UTC, datetime

import pytest

from reins import NonRetryableError

from .books import assert_balanced


@pytest.fixture
def sandbox(app, sandbox):
    """Its clock starts at noon on the next 30 January, in UTC."""
    sandbox.jump(datetime(sandbox.now().year + 1, 1, 30, 12, tzinfo=UTC) - sandbox.now())
    yield sandbox
    assert_balanced(app)


@pytest.fixture
def ask(app):
    @app.step(max_attempts=1)
    def ask(state, ctx):
        """Each of the state's `calls` is what it holds, what it settles if at all, and a model."""
        for up_to, cost, model in state["calls"]:
            with ctx.spend(up_to, labels={"model": model}) as hold:
                if cost is not None:
                    hold.settle(cost, quantities={"tokens": 10 * cost})
        if state.get("fails"):
            raise NonRetryableError("no")

    return ask


@pytest.fixture
def spend(app, sandbox, ask):
    """Run one step of cost 1 that makes these calls, and give the run's id."""

    def spend(*calls, **options):
        run_id = app.workflow("chat").then(ask).dispatch({"calls": calls}, **options)
        sandbox.run_until_idle()
        return run_id

    return spend

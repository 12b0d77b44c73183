"""What `ctx.spend` charges, and what it refuses."""

import asyncio

import pytest

from reins import (
    ArgumentError,
    BudgetExceededError,
    RetryLater,
    RunFailedError,
    RunStateError,
    Worker,
)

from .ledgers import PATIENCE, balance, count, figures, finish, imported


def limited(app, handler, limit=100, **options):
    return app.workflow("flow").max_cost_units(limit).then(app.step(handler), **options)


def blocking(ctx):
    with ctx.spend(up_to=80) as hold:
        hold.settle(30)


async def awaiting(ctx):
    async with ctx.spend(up_to=80) as hold:
        hold.settle(30)


async def blocking_on_the_loop(ctx):
    with ctx.spend(up_to=80) as hold:
        hold.settle(30)


@pytest.mark.parametrize("handler", [blocking, awaiting, blocking_on_the_loop])
def test_a_settlement_is_charged_on_top_of_the_declared_cost(app, handler):
    status = finish(app, limited(app, handler, cost_units=2))
    assert (status.status, status.budget["cost_units"]) == ("completed", 32)
    assert app.replay(status.id) == status


@pytest.mark.parametrize("ending", ["returns", "raises", "returns what cannot be stored"])
def test_a_settlement_in_the_background_is_recorded_before_what_follows_it(app, ending):
    seen = []

    def ask(ctx):
        for cost in (10, 5, 4):
            with ctx.spend(up_to=80, settle_in_background=True) as hold:
                hold.settle(cost)
            seen.append(ctx.budget["cost_units"])
        if ending == "raises":
            raise ValueError
        return None if ending == "returns" else {"answer": object()}

    status = finish(app, limited(app, ask, max_attempts=1))
    charges = app.charges(run_id=status.id, kind="hold")
    assert (status.status == "completed", seen) == (ending == "returns", [10, 15, 19])
    assert [(each.cost_units, each.estimated) for each in charges] == [(10, 0), (5, 0), (4, 0)]


def test_a_hold_is_durable_before_its_block_and_the_rest_is_released(app):
    app.set_shared_budget("acme", 100)

    def ask(ctx):
        with ctx.spend(up_to=80) as hold:
            inside = balance(app)
            hold.settle(30)
        return {"seen": [inside, balance(app), ctx.budget["cost_units"]]}

    status = finish(app, limited(app, ask).charge_to("acme"))
    assert status.state["seen"] == [[0, 81], [30, 1], 30]
    assert balance(app) == (31, 0)


def test_a_hold_that_is_never_settled_is_charged_in_full_on_every_attempt(app):
    def ask(ctx):
        with ctx.spend(up_to=20):
            if ctx.attempt < 3:
                raise ConnectionError

    status = finish(app, limited(app, ask, backoff=[0]))
    assert (status.status, status.budget["cost_units"]) == ("completed", 61)


@pytest.mark.parametrize("amount", [0, 7])
def test_a_settlement_stands_though_an_exception_follows(app, amount):
    async def ask(ctx):
        async with ctx.spend(up_to=20) as hold:
            hold.settle(amount)
            raise ConnectionError

    status = finish(app, limited(app, ask, backoff=[0]))
    assert (status.failure.kind, status.budget["cost_units"]) == ("step_failed", 3 * amount)


def test_retries_stop_when_earlier_attempts_have_used_the_budget(app):
    entered = []

    def ask(ctx):
        with ctx.spend(up_to=40):
            entered.append(ctx.attempt)
            raise ConnectionError

    status = finish(app, limited(app, ask, max_attempts=10, backoff=[0]))
    assert entered == [1, 2]
    assert figures(status.failure) == ("max_cost_units", 100, 121)


def test_retry_later_cannot_spend_for_ever(app):
    def ask(ctx):
        with ctx.spend(up_to=40):
            raise RetryLater(0)

    status = finish(app, limited(app, ask))
    assert (status.failure.limit, status.budget["cost_units"]) == ("max_cost_units", 80)


def test_holds_may_reach_a_limit_exactly(app):
    app.set_shared_budget("acme", 100)

    def ask(ctx):
        for amount in (99, 0):
            with ctx.spend(up_to=amount):
                pass

    flow = limited(app, ask, timeout=10, max_attempts=1).max_tree_cost_units(100)
    status = finish(app, flow.charge_to("acme"))
    assert (status.status, status.budget["cost_units"]) == ("completed", 100)


def test_a_handler_may_catch_a_refusal_and_do_something_cheaper(app):
    def ask(ctx):
        try:
            with ctx.spend(up_to=100):
                return {"refused": None}
        except BudgetExceededError as error:
            with ctx.spend(up_to=10):
                return {"refused": figures(error)}

    status = finish(app, limited(app, ask))
    assert status.state == {"refused": ["max_cost_units", 100, 101]}
    assert (status.budget["cost_units"], count(app, status.id, "BudgetExceeded")) == (11, 0)


def too_dear(ctx):
    with ctx.spend(up_to=500):
        pass


def wrapping(ctx):
    try:
        too_dear(ctx)
    except BudgetExceededError as error:
        raise RuntimeError("The tool failed.") from error


async def in_a_task_group(ctx):
    async def ask():
        async with ctx.spend(up_to=500):
            pass

    async with asyncio.TaskGroup() as group:
        group.create_task(ask())


@pytest.mark.parametrize("handler", [too_dear, wrapping, in_a_task_group])
def test_an_uncaught_refusal_fails_the_run_with_no_retry_and_no_charge(app, handler):
    status = finish(app, limited(app, handler, backoff=[0]))
    assert status.failure.kind == "budget_exceeded"
    assert figures(status.failure) == ("max_cost_units", 100, 501)
    assert (status.budget["cost_units"], count(app, status.id, "AttemptStarted")) == (0, 1)


def test_a_handlers_own_open_holds_count_against_its_next(app):
    def ask(ctx):
        with ctx.spend(up_to=60), ctx.spend(up_to=60):
            pass

    assert figures(finish(app, limited(app, ask)).failure) == ("max_cost_units", 100, 121)


@pytest.mark.parametrize(("spent", "outcome"), [(99, "completed"), (150, "failed")])
def test_settling_above_the_hold_records_the_true_figure(app, spent, outcome):
    def ask(ctx):
        with ctx.spend(up_to=10) as hold:
            hold.settle(spent)

    status = finish(app, limited(app, ask, 99, cost_units=0))
    assert (status.status, status.budget["cost_units"]) == (outcome, spent)


def test_an_overrun_fails_the_run_even_if_another_hold_is_what_passes_the_limit(app):
    def ask(ctx):
        with ctx.spend(up_to=50), ctx.spend(up_to=10) as inner:
            inner.settle(70)

    status = finish(app, limited(app, ask))
    assert (status.status, status.budget["cost_units"]) == ("failed", 120)
    assert figures(status.failure) == ("max_cost_units", 100, 121)


def test_a_handler_whose_run_has_failed_gets_no_further_hold(app):
    entered = []

    def ask(ctx):
        for turn in range(3):
            try:
                with ctx.spend(up_to=10) as hold:
                    entered.append(turn)
                    hold.settle(150)
            except Exception:  # noqa: BLE001 (as a careless retry loop does)
                entered.append("unpaid")

    run_id = limited(app, ask).dispatch()
    with Worker(app), pytest.raises(RunFailedError, match="max_cost_units allows 100"):
        app.result(run_id, PATIENCE)
    assert entered == [0]


def test_a_workflow_written_as_code_spends_from_the_same_budget(app):
    ask = app.step(awaiting)

    @app.workflow("agent").max_cost_units(150).as_code
    async def agent(run, state):
        while True:
            await run.step(ask)

    status = finish(app, agent)
    assert status.budget["cost_units"] == 93
    assert figures(status.failure) == ("max_cost_units", 150, 174)


def test_budgets_neither_count_nor_block_the_holds_of_a_compensation(app):
    app.set_shared_budget("acme", 10)
    undone = []

    @app.step
    def undo(ctx):
        with ctx.spend(up_to=50) as hold:
            hold.settle(70)
            undone.append(ctx.step)

    status = finish(app, limited(app, too_dear, 10, compensate=undo).charge_to("acme"))
    assert (undone, status.failure.kind) == (["too_dear"], "budget_exceeded")
    assert (status.budget["cost_units"], balance(app)) == (0, (0, 0))


def test_a_misused_hold_says_what_is_wrong(app):
    def ask(ctx):
        for amount in (-1, 1.5, "3", True, None):
            with pytest.raises(ArgumentError, match="up_to must be an int"):
                ctx.spend(up_to=amount)
        hold = ctx.spend(up_to=10)
        with pytest.raises(ArgumentError, match="inside its with block"):
            hold.settle(1)
        with hold:
            with pytest.raises(ArgumentError, match="must be an int"):
                hold.settle(-1)
            hold.settle(4)
            with pytest.raises(ArgumentError, match="settled once"):
                hold.settle(2)
        with pytest.raises(ArgumentError, match="entered once"), hold:
            pass

    status = finish(app, limited(app, ask, max_attempts=1))
    assert (status.failure, status.budget["cost_units"]) == (None, 5)


def test_a_hold_that_its_handler_never_got_costs_nothing(app, sandbox, tmp_path, caplog):
    app.set_shared_budget("acme", 100)

    @app.step
    def ask(ctx):
        sandbox.jump(120)  # The commit that places the hold also finds the deadline passed.
        with ctx.spend(up_to=80):
            pytest.fail("The run has ended.")

    flow = app.workflow("flow").charge_to("acme").must_complete_within(60).then(ask)
    status = finish(app, flow)
    assert (status.failure.kind, status.budget["cost_units"]) == ("deadline_exceeded", 0)
    assert (app.shared_budget("acme").cost_units, [*app.charges(estimated=True)]) == (0, [])
    taken_back = app.history(status.id)[-1]
    assert (taken_back.difference, taken_back.was_granted) == (-80, False)
    assert imported(app, status.id, tmp_path) == status.budget
    assert "ERROR" not in caplog.text


@pytest.mark.parametrize("cost", [30, 150])
def test_a_hold_that_its_handler_never_got_has_no_say_in_what_follows(app, sandbox, cost):
    @app.step
    def ask(ctx):
        sandbox.jump(120)
        with ctx.spend(up_to=80):
            pytest.fail("The step was given up.")

    fallback = app.step(lambda: None, name="fallback", cost_units=cost)

    @app.workflow("flow").max_cost_units(100).as_code
    async def flow(run, state):
        asking = asyncio.ensure_future(run.step(ask))
        await run.sleep(60)
        if cost == 30:
            asking.cancel()
            await asyncio.wait([asking])
        await run.step(fallback)

    status = finish(app, flow)
    if cost == 30:
        assert (status.status, status.budget["cost_units"]) == ("completed", 31)
    else:
        with pytest.raises(RunStateError, match="would break max_cost_units again"):
            app.retry(status.id)

"""The ledger lists what was charged, and a hold's charge can be put right."""

import asyncio
import re
import threading
from datetime import datetime, timedelta

import pytest

from reins import ArgumentError, Charge, RunNotFoundError, RunStateError, Worker
from reins.domain.commands import corrections
from reins.infrastructure.ledger import reading
from reins.testing import make_context
from support.waiting import eventually

from .books import assert_balanced, hold_of, lines, sums, total


def spent(app, run_id):
    return app.workflow_status(run_id).budget["cost_units"]


def test_a_charge_says_what_it_was_for_and_whose_it_is(app, spend):
    app.set_shared_budget("org", 100)
    app.set_shared_budget("user", 100)
    run_id = spend((9, 4, "small"), (5, None, "big"), (3, 0, "big"), charge_to=["org", "user"])
    placed, settled = app.history(run_id)[2:4]

    assert hold_of(app, run_id) == Charge(
        f"{run_id}:{placed.version}", run_id, "ask", settled.timestamp, "hold", 4,
        {"model": "small"}, {"tokens": 40}, "org", ["org", "user"], None, estimated=False,
    )  # fmt: skip
    assert lines(app) == [("hold", 4), ("hold", 5), ("hold", 0), ("step", 1)]
    assert lines(app, estimated=True) == [("hold", 5)]
    assert total(app) == spent(app, run_id) == app.shared_budget("user").cost_units == 10


def test_each_filter_narrows_the_list_and_the_sums_alike(app, spend, monkeypatch):
    monkeypatch.setattr(reading, "_BLOCKS_AT_ONCE", 2)
    app.set_shared_budget("org", 100)
    first = spend((9, 4, "a"), tenant="t1", charge_to="org")
    spend((9, None, "a"), tenant="t2")
    for _ in range(3):
        spend((9, 2, "b"))
    everything = list(app.charges())
    middle = everything[3].at
    expected = [
        ({"run_id": first}, [4, 1]),
        ({"run_id": first, "tenant": "t2"}, []),
        ({"shared_budget": "org"}, [4, 1]),
        ({"tenant": "t2", "workflow": "chat"}, [9, 1]),
        ({"workflow": "other"}, []),
        ({"kind": "hold", "estimated": False}, [4, 2, 2, 2]),
        ({"estimated": True}, [9]),
        ({"until": middle}, [4, 1, 9]),
        ({"since": middle, "until": everything[-1].at}, [1, 2, 1, 2, 1, 2]),
        ({"since": middle, "until": middle}, []),
    ]
    for filters, costs in expected:
        assert [charge.cost_units for charge in app.charges(**filters)] == costs, filters
        assert total(app, **filters) == sum(costs), filters


def test_a_correction_adds_the_difference_once_and_everything_follows(app, sandbox, ask):
    app.set_shared_budget("org", 100, per="month")
    flow = app.workflow("chat").max_tree_cost_units(100).charge_to("org").then(ask)
    sandbox.result(run_id := flow.dispatch({"calls": [(30, None, "big")]}))
    hold = hold_of(app, run_id)
    for figure in (12, 12, 20):
        app.correct_charge(hold.id, figure, reason="the invoice came")

    assert lines(app) == [("hold", 30), ("step", 1), ("correction", -18), ("correction", 8)]
    assert {(c.corrects, c.labels["model"]) for c in app.charges(kind="correction")} == {
        (hold.id, "big")
    }
    assert (hold.estimated, lines(app, estimated=True), total(app, estimated=True)) == (True, [], 0)
    status = app.workflow_status(run_id)
    assert (status.status, app.replay(run_id).budget["cost_units"]) == ("completed", 21)
    assert status.budget["cost_units"] == status.budget["tree_cost_units"] == 21
    assert app.shared_budget("org").cost_units == 21


def test_confirming_an_estimate_makes_it_no_estimate(app, spend):
    hold = hold_of(app, spend((7, None, "a")))
    app.correct_charge(hold.id, 7)
    app.correct_charge(hold.id, 7)
    assert (lines(app, kind="correction"), lines(app, estimated=True)) == ([("correction", 0)], [])


def test_a_closed_period_never_changes(app, sandbox, spend):
    app.set_shared_budget("daily", 100, per="day")
    app.set_shared_budget("lifetime", 100)
    run_id = spend((30, None, "a"), charge_to=["daily", "lifetime"])
    sandbox.jump(timedelta(days=3))
    spend((5, 5, "a"), charge_to=["daily", "lifetime"])
    app.correct_charge(hold_of(app, run_id).id, 10)

    assert [*sums(app, "month").values()] == [31, 6 - 20]
    assert [budget.cost_units for budget in app.list_shared_budgets()] == [6, 17]
    assert spent(app, run_id) == 11
    today = {"since": sandbox.now().replace(hour=0)}
    assert next(app.charges(kind="correction")).shared_budgets == ["lifetime"]
    for look_at_it in (app.workflow_status, app.purge):
        look_at_it(run_id)
        assert total(app, shared_budget="daily", **today) == 6
        assert total(app, shared_budget="lifetime") == total(app, tenant="daily") == 17
        assert total(app, estimated=True) == 0


@pytest.mark.parametrize("is_used_meanwhile", [False, True])
def test_a_refund_that_is_decided_before_midnight_is_not_the_new_days_to_spend(
    app, sandbox, spend, monkeypatch, is_used_meanwhile
):
    app.set_budget_template("user:*", 100, per="day")
    hold = hold_of(app, spend((30, None, "a"), charge_to="user:7"))

    def slowly(*arguments):
        monkeypatch.undo()
        corrections.correct(*arguments)
        sandbox.jump(timedelta(hours=12))
        if is_used_meanwhile:
            spend(charge_to="user:7")

    monkeypatch.setattr(corrections, "correct", slowly)
    app.correct_charge(hold.id, 10)
    assert app.shared_budget("user:7").cost_units == is_used_meanwhile
    assert [*sums(app, "day").values()] == [31, is_used_meanwhile - 20]


@pytest.mark.parametrize(("before", "after", "left"), [("day", None, 0), (None, "day", 11)])
def test_a_budget_follows_only_what_is_still_on_it_after_its_period_was_changed(
    app, sandbox, spend, before, after, left
):
    app.set_budget_template("user:*", 100, per=before)
    run_id = spend((30, None, "a"), charge_to="user:7")
    sandbox.jump(timedelta(days=3))
    app.set_shared_budget("user:7", 100, per=after)
    app.correct_charge(hold_of(app, run_id).id, 10)
    assert app.shared_budget("user:7").cost_units == left


def test_a_correction_frees_waiting_work_or_brings_a_warning(app, sandbox, spend):
    app.set_shared_budget("org", 100, per="month", warn_at=0.9)
    first = spend((80, None, "a"), charge_to="org")
    second = spend((30, 5, "a"), charge_to="org")
    app.correct_charge(hold_of(app, first).id, 10)
    sandbox.run_until_idle()
    assert app.workflow_status(second).status == "completed"
    app.correct_charge(hold_of(app, first).id, 95)
    assert [event.type for event in app.history(first)[-2:]] == ["ChargeCorrected", "BudgetWarned"]


def test_a_run_that_its_own_limit_stopped_can_be_retried_after_a_refund(app, sandbox, ask):
    flow = app.workflow("w").max_cost_units(15).then(ask).then(ask, name="again")
    run_id = flow.dispatch({"calls": [(10, None, "a")]})
    sandbox.run_until_idle()
    app.correct_charge(hold_of(app, run_id).id, 9)
    with pytest.raises(RunStateError, match="would break max_cost_units again"):
        app.retry(run_id)
    app.correct_charge(hold_of(app, run_id).id, 3)
    app.retry(run_id)
    sandbox.result(run_id)
    assert spent(app, run_id) == 15


def test_a_refund_from_before_the_stop_makes_no_room_for_a_retry(app, sandbox, ask):
    flow = app.workflow("w").max_cost_units(15).then(ask).wait_for_signal("go")
    run_id = flow.then(ask, name="again").dispatch({"calls": [(10, None, "a")]})
    sandbox.run_until_idle()
    app.correct_charge(hold_of(app, run_id).id, 5)
    app.signal(run_id, "go")
    sandbox.run_until_idle()
    for figure, needed in ((5, 17), (6, 18)):
        app.correct_charge(hold_of(app, run_id).id, figure)
        with pytest.raises(RunStateError, match=f"again.* --max-cost-units {needed}$"):
            app.retry(run_id)


def test_a_session_that_starts_over_keeps_its_charges(app, sandbox, ask):
    @app.workflow("loop").as_code
    async def loop(run, state):
        await run.step(ask, {"calls": [(5, None, "a")]})
        if not state:
            await run.start_over({"again": True})

    sandbox.result(run_id := loop.dispatch())
    app.correct_charge(hold_of(app, run_id).id, 2)
    assert total(app) == spent(app, run_id) == 9
    assert app.forecast("loop", max_cost_units=8).saved_cost_units == 6


@pytest.mark.parametrize("as_code", [False, True])
def test_a_step_that_a_correction_leaves_no_room_for_is_refused_when_it_is_due(
    app, sandbox, ask, as_code
):
    """In code, where a failure is paid for at once, it is a rate limit that makes it wait."""

    @app.step(backoff=[600], cost_units=3, rate_limit=(1, 600))
    def flaky():
        if not as_code:
            raise OSError

    flow = app.workflow("w").max_cost_units(20)

    async def function(run, state):
        await run.step(ask, state)
        await asyncio.gather(*(run.step(flaky) for _ in range(2)))

    flow = flow.as_code(function) if as_code else flow.then(ask).then(flaky)
    run_id = flow.dispatch({"calls": [(9, 4, "a")]})
    sandbox.run_until_idle()
    app.correct_charge(hold_of(app, run_id).id, 15 if as_code else 18)
    assert app.workflow_status(run_id).status == "running"
    assert_balanced(app)
    sandbox.advance(600)
    assert app.workflow_status(run_id).failure.limit == "max_cost_units"


def test_a_correction_stops_no_run(app):
    held, go = threading.Event(), threading.Event()

    @app.step
    def twice(ctx):
        with ctx.spend(5):
            pass
        with ctx.spend(5) as hold:
            held.set()
            go.wait(30)
            hold.settle(1)

    run_id = app.workflow("w").max_cost_units(11).then(twice).dispatch()
    with Worker(app):
        assert held.wait(30)
        app.correct_charge(hold_of(app, run_id).id, 50)
        open_hold = next(e for e in reversed(app.history(run_id)) if e.type == "HoldPlaced")
        with pytest.raises(RunStateError, match="still open"):
            app.correct_charge(f"{run_id}:{open_hold.version}", 1)
        go.set()
        app.result(run_id, 30)
    assert total(app) == spent(app, run_id) == 52


@pytest.mark.parametrize(("corrected_to", "added"), [(None, [15]), (10, [-20, 35]), (50, [20])])
def test_an_overrun_is_a_correction_too(app, corrected_to, added):
    held, go, done = threading.Event(), threading.Event(), threading.Event()

    @app.step
    def slow(ctx):
        with ctx.spend(30, labels={"model": "a"}) as hold:
            held.set()
            go.wait(30)
            hold.settle(45, quantities={"tokens": 3})
        done.set()

    run_id = app.workflow("w").then(slow).dispatch()
    with Worker(app):
        assert held.wait(30)
        app.cancel(run_id)
        assert lines(app, estimated=True) == [("hold", 30)]
        if corrected_to:
            app.correct_charge(hold_of(app, run_id).id, corrected_to)
        go.set()
        eventually(done.is_set)
    assert [cost for _, cost in lines(app, kind="correction")] == added
    app.correct_charge(hold_of(app, run_id).id, 40)
    assert (sums(app, "label:model"), spent(app, run_id)) == ({("a",): 40}, 40)
    assert_balanced(app)


def test_a_settlement_that_is_too_late_to_lower_its_charge_says_how_to(app, caplog):
    held, go = threading.Event(), threading.Event()

    @app.step
    def slow(ctx):
        with ctx.spend(30) as hold:
            hold.settle(20)
        with ctx.spend(30) as hold:
            held.set()
            go.wait(30)
            hold.settle(12)

    run_id = app.workflow("w").then(slow).dispatch()
    with Worker(app):
        assert held.wait(30)
        app.cancel(run_id)
        go.set()
        eventually(lambda: "correct-charge" in caplog.text)
    (estimate,) = app.charges(estimated=True)
    assert re.findall("correct-charge (.*)", caplog.text) == [f"{estimate.id} --cost-units 12"]


def test_a_compensations_holds_are_listed_and_no_budget_counts_them(app, sandbox, ask):
    app.set_shared_budget("org", 10)

    @app.step
    def refund(ctx):
        with ctx.spend(50, labels={"model": "refund"}) as hold:
            hold.settle(70)
        ctx.spend(8).__enter__()

    flow = app.workflow("saga").charge_to("org").then(ask, compensate=refund)
    run_id = flow.dispatch({"calls": [], "fails": True})
    sandbox.run_until_idle()
    (estimate,) = app.charges(estimated=True)
    app.correct_charge(estimate.id, 3)

    assert lines(app, shared_budget="org") == [("compensation", n) for n in (70, 8, -5)]
    assert spent(app, run_id) == app.shared_budget("org").cost_units == 0
    document = app.export(run_id)
    app.purge(run_id)
    app.import_run(document)
    assert sums(app, "label:model") == {("refund",): 70, (None,): 3}


def test_only_a_hold_can_be_corrected(app, spend):
    hold, step = app.charges(run_id=(run_id := spend((9, 4, "a"))))
    app.correct_charge(hold.id, 5)
    (correction,) = app.charges(kind="correction")
    inherited = hold.id.replace(run_id, app.fork(run_id))
    for charge_id, amount, error, cause in [
        (step.id, 1, ArgumentError, "Only a hold"),
        (correction.id, 1, ArgumentError, f"Correct its hold, {hold.id}"),
        *(
            (each, 1, ArgumentError, "no charge")
            for each in (inherited, f"{run_id}:1", f"{run_id}:99")
        ),
        *((each, 1, ArgumentError, "not a charge's id") for each in (run_id, None, hold)),
        (f"{'0' * 32}:3", 1, RunNotFoundError, "no run"),
        *((hold.id, n, ArgumentError, "must be an int") for n in (-1, 1.5, float("nan"), "3")),
    ]:
        with pytest.raises(error, match=cause):
            app.correct_charge(charge_id, amount)
    assert total(app) == 6


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda app: app.charges(since=datetime(2026, 1, 1)), "since must have a time zone"),
        (lambda app: app.charges(kind="fee"), "kind must be one of"),
        (lambda app: app.charges(estimated="yes"), "True or False"),
        (lambda app: app.usage(tenent="a"), "no filter 'tenent'"),
        (lambda app: app.usage(by=["week"]), "cannot be summed by 'week'"),
        (lambda app: app.usage(by=["label:"]), "cannot be summed by 'label:'"),
        (lambda app: app.usage(by="day"), "must be a list"),
        (lambda app: app.usage(timezone="Mars/Olympus"), "timezone must be"),
        (lambda app: app.forecast("w", max_money=3), "A limit must be one of"),
        (lambda app: app.forecast("w", max_cost_units=-3), "at least 1"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(offline, call, cause):
    with pytest.raises(ArgumentError, match=cause):
        call(offline)


def test_labels_and_quantities_have_limits():
    ctx, many = make_context(), [str(n) for n in range(17)]
    for labels, cause in [
        (dict.fromkeys(many, "a"), "16 labels at most"),
        ({"n" * 65: "a"}, "1 to 64 characters"),
        ({"model": "a" * 256}, "1 to 255 characters"),
        ({"model": 4}, "must be text"),
        (["model"], "must be a dict"),
    ]:
        with pytest.raises(ArgumentError, match=cause):
            ctx.spend(1, labels=labels)
    with ctx.spend(5) as hold:
        for quantities in [dict.fromkeys(many, 1), *({"n": n} for n in (-1, 0.5, "1", 10**13))]:
            with pytest.raises(ArgumentError, match="quantit"):
                hold.settle(1, quantities)
        hold.settle(2)
    assert ctx.budget["cost_units"] == 2


def test_coroutines_have_the_same_calls(app, spend):
    run_id = spend((9, None, "a"))

    async def main():
        (hold,) = await app.aio.charges(kind="hold")
        await app.aio.correct_charge(hold.id, 2)
        assert [charge async for charge in app.aio.charges()] == list(app.charges(run_id=run_id))
        return (await app.aio.usage())[0].cost_units, (await app.aio.forecast("chat")).runs

    assert asyncio.run(main()) == (3, 1)

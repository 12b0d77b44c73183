"""What a dispatch or a signal from a user's transaction does, once that has committed."""

from datetime import datetime
from decimal import Decimal

import pytest

from reins import (
    ArgumentError,
    BudgetExceededError,
    IdempotencyConflictError,
    PayloadError,
    Reins,
    RunEndedError,
    RunNotFoundError,
    Worker,
    WorkflowNotFoundError,
)
from support.waiting import eventually

from .clients import PATIENCE, Client

LOOKS = {
    "status": lambda app, run_id: app.workflow_status(run_id).name == "order",
    "history": lambda app, run_id: app.history(run_id)[0].type == "Dispatched",
    "replay": lambda app, run_id: app.replay(run_id).name == "order",
    "export": lambda app, run_id: app.export(run_id)["name"] == "order",
    "list": lambda app, run_id: next(app.list_workflows()).id == run_id,
    "events": lambda app, run_id: list(app.events())[-1].run_id == run_id,
    "fork": lambda app, run_id: app.fork(run_id, at=1) != run_id,
    "signal": lambda app, run_id: app.signal(run_id, "paid").run_id == run_id,
    "cancel": lambda app, run_id: app.cancel(run_id) is None,
}


def types(app, run_id):
    return [event.type for event in app.history(run_id)]


def test_whichever_call_looks_first_sees_the_run_with_no_worker(app, url, flow, client):
    with Reins(url) as without_code:
        for name, sees in LOOKS.items():
            run_id = client.dispatch(flow)
            client.commit()
            assert sees(without_code, run_id), name


def test_the_run_is_the_one_that_a_plain_dispatch_would_make(url):
    state = {"total": Decimal("9.90"), "at": datetime(2030, 1, 1), "note": "a\0b"}
    options = {"tags": {"shop": "eu"}, "queue": "slow", "priority": 3, "charge_to": "acme"}
    with Reins(url, default_limits={"max_transitions": 9}) as app, Client(app, url) as client:
        app.set_shared_budget("acme", 10)
        child = app.workflow("child").then(app.step(name="work")(lambda: {"done": True}))
        flow = app.workflow("parent").max_tree_cost_units(5).run_workflow(child, "out")
        joined = flow.dispatch(state, connection=client.connection, **options)
        client.commit()
        Worker(app).run_until_idle()
        plain = flow.dispatch(state, **options)
        Worker(app).run_until_idle()
        first, second = (app.workflow_status(run_id) for run_id in (joined, plain))
        fields = [
            "state",
            "budget",
            "tags",
            "queue",
            "priority",
            "shared_budget",
            "definition_hash",
        ]
        assert [getattr(first, f) for f in fields] == [getattr(second, f) for f in fields]
        assert (first.status, app.shared_budget("acme").cost_units) == ("completed", 2)


def test_a_service_needs_only_the_name(app, url, flow):
    app.register(flow)
    Worker(app).run_until_idle()
    with Reins(url) as service, Client(service, url) as client:
        run_id = client.dispatch("order")
        client.signal(run_id, "paid")
        client.commit()
    Worker(app).run_until_idle()
    assert app.result(run_id, 0) == {"shipped": True}


def test_a_running_worker_takes_commands_up_without_waiting_for_its_poll(
    app, flow, client, monkeypatch
):
    monkeypatch.setattr("reins.workers.engine.claims.POLL_SECONDS", 3600)
    shipped = []
    flow = flow.then(app.step(name="note")(lambda ctx: shipped.append(ctx.run_id)))
    with Worker(app):
        for _ in range(3):
            run_id = client.dispatch(flow)
            client.commit()
            client.signal(run_id, "paid")
            client.commit()
            eventually(lambda run_id=run_id: run_id in shipped, PATIENCE)


def test_a_key_is_shared_with_plain_dispatches_both_ways(app, flow, client):
    plain = flow.dispatch({"number": 1}, idempotency_key="plain")
    joined = client.dispatch(flow, {"number": 2}, "joined")
    assert client.dispatch("no such workflow", {"number": object()}, "plain") == plain
    client.commit()
    assert flow.dispatch({"number": 3}, idempotency_key="joined") == joined
    assert [run.id for run in app.list_workflows()] == [joined, plain]


def test_a_strict_key_is_compared_before_and_after_the_commit(app, flow, client):
    def check(dispatch):
        assert dispatch(flow, {"number": 1}, "order", strict=True) == run_id
        with pytest.raises(IdempotencyConflictError, match="other input"):
            dispatch(flow, {"number": 2}, "order", strict=True)
        with pytest.raises(IdempotencyConflictError, match="the workflow 'order'"):
            dispatch(app.workflow("other").delay(1), {"number": 1}, "order", strict=True)

    run_id = client.dispatch(flow, {"number": 1}, "order")
    check(client.dispatch)
    client.commit()
    check(app.dispatch)
    assert types(app, run_id) == ["Dispatched"]
    check(client.dispatch)


def test_what_can_be_refused_at_once_is_and_leaves_the_transaction_usable(app, flow, client):
    ended, waiting = flow.dispatch(), flow.dispatch()
    app.cancel(ended)
    for error, command in [
        (BudgetExceededError, lambda: client.dispatch(flow, {"note": "x" * 200}, "order")),
        (PayloadError, lambda: client.dispatch(flow, {"note": object()}, "order")),
        (WorkflowNotFoundError, lambda: client.dispatch("missing", None, "order")),
        (ArgumentError, lambda: client.dispatch(flow, None, "order", charge_to="nobody")),
        (RunNotFoundError, lambda: client.signal("00000000-0000-7000-8000-000000000000", "paid")),
        (RunEndedError, lambda: client.signal(ended, "paid")),
        (PayloadError, lambda: client.signal(waiting, "paid", ["not a mapping"])),
    ]:
        with pytest.raises(error):
            command()
    run_id = client.dispatch(flow, None, "order")
    client.commit()
    assert (app.find_run("order"), types(app, waiting)) == (run_id, ["Dispatched"])


def test_signals_keep_their_order_and_a_repeated_key_counts_once(app, client):
    flow = app.workflow("bids")
    for name in "abc":
        flow = flow.wait_for_signal("bid", result_key=name)
    run_id = client.dispatch(flow)
    for amount, key in [(1, "first"), (9, "first"), (2, None)]:
        client.signal(run_id, "bid", amount, key)
    client.commit()
    app.signal(run_id, "bid", 3)
    client.signal(run_id, "bid", 9, "first")
    client.commit()
    assert app.result(run_id, 0) == {"a": 1, "b": 2, "c": 3}
    assert types(app, run_id).count("Signaled") == 3


def test_a_decision_that_is_sent_again_with_its_key_does_not_decide_the_next_gate(app):
    run_id = app.workflow("review").wait_for_decision("a").wait_for_decision("b").dispatch()
    for _ in range(2):
        app.approve(run_id, idempotency_key="first")
    for _ in range(2):
        app.reject(run_id, idempotency_key="second")
    assert [gate["outcome"] for gate in app.result(run_id, 0).values()] == ["approved", "rejected"]


def test_a_signal_that_breaks_a_budget_is_refused_in_the_history(app, flow, client):
    run_id = flow.dispatch()
    client.signal(run_id, "paid", {"note": "x" * 200}, "payment")
    client.commit()
    _, refused = app.history(run_id)
    assert (refused.type, refused.name) == ("SignalRefused", "paid")
    assert "max_state_bytes allows 200" in refused.reason
    assert app.workflow_status(run_id).status == "waiting_for_signal"
    app.signal(run_id, "paid", {"note": "short"}, "payment")
    assert app.workflow_status(run_id).state == {"note": "short"}


def test_a_signal_that_the_runs_end_overtook_is_refused_in_the_history(app, client, tmp_path):
    run_id = app.workflow("order").wait_for_signal("paid").dispatch()
    for means in ("card", "cheque"):
        client.signal(run_id, "paid", {"by": means})
    client.commit()
    assert app.result(run_id, 0) == {"by": "card"}
    assert types(app, run_id)[-2:] == ["Completed", "SignalRefused"]
    with Reins(f"sqlite:///{tmp_path}/copy.db") as other:
        other.import_run(app.export(run_id))
        assert other.history(run_id) == app.history(run_id)

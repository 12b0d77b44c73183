"""`dispatch_many` is `dispatch` for each state, in few commits."""

import asyncio

import pytest

from reins import ArgumentError, BudgetExceededError, IdempotencyConflictError, PayloadError, Worker


def test_the_ids_come_in_the_order_of_the_states(app):
    job = app.workflow("job").then(app.step(name="work")(lambda state: {"twice": 2 * state["n"]}))
    run_ids = app.dispatch_many(job, ({"n": n} for n in range(20)), tags={"batch": "1"})
    Worker(app).run_until_idle()
    assert [app.result(run_id, 0)["twice"] for run_id in run_ids] == list(range(0, 40, 2))
    assert {run.id for run in app.list_workflows(tags={"batch": "1"})} == set(run_ids)
    assert asyncio.run(app.aio.dispatch_many("job", [])) == []


def test_a_list_longer_than_one_commit_can_be_sent_again(app, flow):
    states, keys = [{}] * 1100, [f"order:{number}" for number in range(1100)]
    first = app.dispatch_many(flow, states[:50], keys[:50])
    second = app.dispatch_many(flow, states, keys)
    assert second[:50] == first
    assert len(set(second)) == len(list(app.list_workflows())) == 1100


def test_a_key_that_is_repeated_in_the_list_gives_the_first_run(app, flow):
    states = [{"n": n} for n in range(4)]
    first, unkeyed, repeat, other = app.dispatch_many(flow, states, ["a", None, "a", None])
    assert (repeat, len({first, unkeyed, other})) == (first, 3)
    assert app.workflow_status(first).state == {"n": 0}
    with pytest.raises(IdempotencyConflictError):
        app.dispatch_many(flow, states[:2], ["a", "a"], strict=True)


def test_one_bad_entry_starts_no_run(app, flow):
    for error, reason, arguments in [
        (PayloadError, "index 1", [flow, [{}, {"note": object()}]]),
        (BudgetExceededError, "max_state_bytes", [flow, [{}, {"note": "x" * 200}]]),
        (ArgumentError, "idempotency key", [flow, [{}, {}], ["a", ""]]),
        (ArgumentError, "one for each state", [flow, [{}, {}], ["a"]]),
        (ArgumentError, "one for each state", [flow.idempotency_key("a"), [{}, {}]]),
        (ArgumentError, "must be a list", [flow, {"n": 1}]),
    ]:
        with pytest.raises(error, match=reason):
            app.dispatch_many(*arguments)
    assert list(app.list_workflows()) == []


def test_many_can_join_the_callers_transaction(app, flow, client):
    for end in (client.rollback, client.commit):
        run_ids = app.dispatch_many(flow, [{}] * 3, ["a", "b", "a"], connection=client.connection)
        end()
    assert run_ids == [app.find_run(key) for key in "aba"]
    assert {run.id for run in app.list_workflows()} == set(run_ids)

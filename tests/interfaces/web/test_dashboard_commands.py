"""A command does what the person saw, once."""

import asyncio

from storage.projections.menagerie import differences

from reins import NonRetryableError, usd
from reins.domain.commands import controls

from .desk import Desk, answer, problem
from .pages import buttons_of, dialog_of, links_of, runs_at, text_of


def test_an_answer_goes_to_no_other_gate_of_the_same_name(app, client):
    @app.workflow("refunds").as_code
    async def refunds(run, state):
        await asyncio.gather(*(run.wait_for_decision("pay", about=n) for n in (10, 100)))

    run_id = Desk(app).worked(refunds)
    approve_10 = dialog_of(client, "/decisions", f"approve-{run_id}-1")
    assert buttons_of(client, "/decisions") == ["Approve", "Reject"]
    app.reject(run_id)

    problem(approve_10(), 409, "RunStateError")
    assert [gate.about for gate in app.workflow_status(run_id).decisions] == [100]
    answer(dialog_of(client, f"/runs/{run_id}", f"approve-{run_id}-2")(), 204)


def test_each_of_a_runs_many_gates_can_be_answered(local, client_of):
    @local.workflow("many").as_code
    async def many(run, state):
        await asyncio.gather(*(run.wait_for_decision(f"gate {n}", about=n) for n in range(25)))

    run_id, client = Desk(local).worked(many), client_of(local)
    assert "This run has 15 more. Show all" in text_of(client, "/decisions")
    answer(dialog_of(client, f"/runs/{run_id}/decisions?page=2", f"reject-{run_id}-25")(), 204)
    assert [gate.about for gate in local.workflow_status(run_id).decisions] == [*range(24)]


def test_the_open_decisions_are_those_that_can_be_answered(app, client, sandbox):
    desk = Desk(app)

    @app.workflow("timed").as_code
    async def timed(run, state):
        await run.wait_for_decision("soon", timeout=60, about="a refund")

    def shown():
        return text_of(client, "/decisions", "main")

    article, paused, code = desk.article.dispatch(), desk.article.dispatch(), timed.dispatch()
    desk.letter.dispatch()
    sandbox.run_until_idle()
    app.pause(paused)
    assert all(words in shown() for words in ("In 2 runs", "notes on b", '"a refund"'))
    app.approve(article)
    sandbox.advance(61)
    assert "In 0 runs" in shown()
    app.retry(code)
    assert all(words in shown() for words in ("In 1 run ", '"a refund"'))
    assert differences(app) == []


def test_a_fork_that_is_asked_for_twice_is_made_once(app, client):
    run_id = Desk(app).letter.dispatch()

    def fork(key):
        headers = {"idempotency-key": f"1800000000000000:{key}"}
        return answer(client.post(f"/actions/runs/{run_id}/fork", json={}, headers=headers), 201)

    assert fork("a") == fork("a") != fork("b")
    assert app.count_workflows() == 3


def test_only_a_person_who_was_warned_can_cut_a_clean_up_short(app, client, monkeypatch):
    desk = Desk(app)
    monkeypatch.setattr(controls, "_CLEANUP_GRACE", controls._CLEANUP_GRACE * 60)

    @app.workflow("tidy").as_code
    async def tidy(run, state):
        try:
            await run.sleep(3600)
        finally:
            await run.sleep(3600)

    path = f"/runs/{(run_id := desk.worked(tidy))}"
    cancel = dialog_of(client, path, "cancel")
    assert "clean-up" not in text_of(client, path, "dialog-cancel")
    answer(cancel(), 204)
    desk.work()

    assert "nothing was done" in problem(cancel(), 409, "RunStateError")
    assert answer(client.get("/actions/matches/cancel"))["ids"] == []
    assert "cuts the clean-up short" in text_of(client, path, "dialog-cancel")
    again = dialog_of(client, path, "cancel")
    assert "less than a minute" in problem(again(), 409, "RunStateError")
    monkeypatch.setattr(controls, "_CLEANUP_GRACE", controls._CLEANUP_GRACE * 0)
    answer(again(), 204)
    assert desk.status(run_id) == "cancelled"


def test_a_retry_is_for_the_failure_that_was_shown(local, client_of):
    desk, client = Desk(local), client_of(local)
    retry = dialog_of(client, f"/runs/{desk.failed()}", "retry")
    answer(retry(), 204)
    desk.is_broken = True
    desk.work()

    assert "has changed since it was shown" in problem(retry(), 409, "RunStateError")


def test_an_action_on_all_reaches_the_runs_that_were_counted_and_still_match(app, client):
    desk, path = Desk(app), "/actions/matches/retry?name=article"
    counted, overtaken, stopped = desk.failed(), desk.failed(), desk.stopped()
    desk.worked(desk.note)
    matches = answer(client.get(path))
    later = desk.failed()
    app.retry(overtaken)

    assert matches["ids"] == [counted, overtaken, stopped]
    outcomes = answer(client.post(path, json=matches | {"reason": "The printer is out."}))
    assert (outcomes["done"], outcomes["changed"]) == (1, 1)
    assert ["would break max_cost_units" in each for each in outcomes["refusals"]] == [True]
    assert [*map(desk.status, (counted, later))] == ["running", "failed"]
    assert app.history(counted)[-1].reason == "The printer is out."


def test_retry_is_not_offered_where_a_budget_would_stop_the_run_again(app, client):
    desk = Desk(app)
    app.set_shared_budget("acme", 2)
    child = app.workflow("child").then(desk.publish).then(desk.plan).then(desk.publish)
    head = desk.worked(app.workflow("head").max_tree_cost_units(2).run_workflow(child, "out"))
    beneath, shared = (
        next(app.list_workflows(parent_id=head)).id,
        desk.worked(child, charge_to="acme"),
    )

    for run_id in head, beneath, shared:
        assert "Retry" not in buttons_of(client, f"/runs/{run_id}")
    assert links_of(client, f"/runs/{beneath}", "why") == [f"/runs/{head}"]
    assert "Top up" in buttons_of(client, f"/runs/{shared}")
    assert runs_at(client, "/budgets/stopped?name=acme") == [shared]
    app.set_shared_budget("acme", 3)
    assert "Retry" in buttons_of(client, f"/runs/{shared}")
    answer(dialog_of(client, f"/runs/{head}", "raise-budget")(max_tree_cost_units=3), 204)
    desk.work()
    assert desk.status(head) == "completed"


def test_a_parent_is_offered_a_retry_if_its_child_failed_for_another_reason(local, client_of):
    @local.step
    def broken():
        raise NonRetryableError("No.")

    child = local.workflow("child").then(broken)
    head = Desk(local).worked(local.workflow("head").run_workflow(child, "out"))
    assert "Retry" in buttons_of(client_of(local), f"/runs/{head}")


def test_a_budget_is_changed_only_from_the_terms_that_were_shown(app, client):
    app.set_shared_budget("acme", usd(5), per="day", warn_at=0.8)
    app.set_budget_template("user:*", 7)
    app.top_up("acme", 1)
    change = dialog_of(client, "/budgets", "change-budget-acme")

    for _ in range(2):
        answer(change(max_cost_units=9, per="day"), 204)
    assert "has been changed" in problem(change(max_cost_units=6), 409, "RunStateError")
    new = dialog_of(client, "/budgets", "new-budget")
    assert "exists already" in problem(new(name="acme", max_cost_units=1), 409, "RunStateError")
    answer(new(name="user:vip", max_cost_units=70), 204)
    answer(dialog_of(client, "/budgets", "change-template-user%3A%2A")(max_cost_units=8), 204)
    assert "exists already" in problem(new(name="user:*", max_cost_units=1), 409, "RunStateError")
    answer(new(name="team:*", max_cost_units=30), 204)
    names = "acme", "user:vip", "user:1", "team:a"
    assert [app.shared_budget(name).max_cost_units for name in names] == [10, 70, 8, 30]


def test_a_session_that_a_budget_has_stopped_can_be_ended(local, client_of):
    desk, client = Desk(local), client_of(local)
    flow = local.workflow("chat").max_cost_units(1).then(desk.plan).then(desk.publish)
    run_id = local.signal(local.session(flow, "chat:7"), "say").run_id
    desk.work()
    end = dialog_of(client, f"/runs/{run_id}", "end-session")

    answer(end(), 204)
    successor = local.signal(local.session(flow, "chat:7"), "say").run_id
    problem(end(), 409, "RunStateError")
    assert desk.status(successor) == "running"

"""Every command can be given over HTTP."""

import inspect

import pytest

from reins import Reins, RunNotFoundError
from reins.application.reins import runtime_of
from reins.interfaces.web import asgi_app

from .desk import Desk, answer, problem


def key(text):
    return {"Idempotency-Key": text.encode()}


def test_every_call_of_the_app_has_an_operation(local):
    paths = asgi_app(local).openapi()["paths"]
    operations = {each["operationId"] for methods in paths.values() for each in methods.values()}
    renamed = {
        "workflow_status": "get_run",
        "list_workflows": "list_runs",
        "count_workflows": "count_runs",
        "find_run": "list_runs",
        "result": "get_result",
        "history": "get_history",
        "events": "list_events",
        "shared_budget": "get_shared_budget",
        "charges": "list_charges",
        "usage": "get_usage",
        "session": "signal_session",
        "wait_for_reply": "get_reply",
        "stream": "stream_run",
    }
    calls = {name for name, _ in inspect.getmembers(Reins, inspect.isfunction) if name[0] != "_"}
    for_python_only = {"step", "workflow", "middleware", "register", "close"}

    assert {renamed.get(call, call) for call in calls - for_python_only} <= operations


def test_a_run_goes_from_dispatch_to_result(app, client):
    desk = Desk(app)
    app.set_shared_budget("acme", 100)
    options = {"tags": {"team": "a"}, "queue": "q", "priority": 2, "charge_to": "acme"}

    made = client.post("/api/runs", json={"workflow": "article", "state": {"n": 2**70}, **options})
    path = made.headers["location"]
    assert path == f"/api/runs/{answer(made, 201)['id']}"
    desk.work()
    waiting = answer(client.get(f"{path}/result"), 202)
    assert [waiting[field] for field in ("tags", "queue", "priority", "shared_budget")] == [
        *options.values()
    ]

    read = answer(client.get(path))
    assert read["decisions"] == [{"name": "review", "about": None}]
    early = client.post(f"{path}/reject", json={"if_version": 1})
    assert "opened after" in problem(early, 409, "RunStateError")
    decision = {"data": [1], "step": "review", "if_version": read["event_version"]}
    answer(client.post(f"{path}/approve", json=decision), 204)
    desk.work()
    state = answer(client.get(f"{path}/result?timeout=30"))
    assert (state["n"], state["decision"]) == (2**70, {"outcome": "approved", "data": [1]})


def test_a_key_starts_one_run_and_is_the_key_that_python_sees(app, client):
    Desk(app)
    body = {"workflow": "note", "state": {"n": 1}}
    first, again = (client.post("/api/runs", json=body, headers=key("café:1")) for _ in range(2))

    assert answer(first, 201) == answer(again, 201) == {"id": app.find_run("café:1")}
    assert len(list(app.list_workflows())) == 1
    other = {"workflow": "note", "state": {"n": 2}, "strict": True}
    refused = client.post("/api/runs", json=other, headers=key("café:1"))
    assert "other input" in problem(refused, 422, "IdempotencyConflictError")


def test_a_repeated_signal_or_decision_counts_once(app, client):
    flow = app.workflow("gates").wait_for_signal("go").wait_for_decision("a").wait_for_decision("b")
    run_id = flow.dispatch()
    for _ in range(2):
        signal = client.post(f"/api/runs/{run_id}/signal", json={"name": "go"}, headers=key("s"))
        answer(signal, 204)
        answer(client.post(f"/api/runs/{run_id}/reject", headers=key("d")), 204)

    assert app.workflow_status(run_id).state == {"a": {"outcome": "rejected", "data": None}}
    assert [event.type for event in app.history(run_id)].count("Signaled") == 2


@pytest.mark.parametrize("path", ["batch", "{}/fork"])
def test_a_key_that_could_not_be_honoured_is_refused(local, client_of, path):
    path, body = path.format(Desk(local).letter.dispatch()), {"workflow": "note", "states": [{}]}
    sent = client_of(local).post(f"/api/runs/{path}", json=body, headers=key("k"))

    assert "takes no Idempotency-Key" in problem(sent, 422, "ArgumentError")
    assert len(list(local.list_workflows())) == 1


def test_a_signal_that_breaks_a_budget_is_refused_with_the_figures(app, client):
    run_id = Desk(app).letter.dispatch()
    sent = client.post(f"/api/runs/{run_id}/signal", json={"name": "reply", "payload": "x" * 300})

    problem(sent, 422, "BudgetExceededError")
    assert [sent.json()[name] for name in ("limit", "allowed", "needed")] == [
        "max_state_bytes",
        200,
        310,
    ]
    assert len(app.history(run_id)) == 1


def test_runs_are_steered(app, client):
    desk = Desk(app)
    failed, stopped = desk.failed(), desk.stopped()

    def after(run_id, command, **body):
        answer(client.post(f"/api/runs/{run_id}/{command}", json=body or None), 204)
        desk.work()
        return desk.status(run_id)

    no_result = client.get(f"/api/runs/{failed}/result")
    problem(no_result, 409, "RunFailedError")
    assert no_result.json()["failure"]["step"] == "plan"
    assert after(failed, "retry") == "waiting_for_signal"
    assert after(stopped, "raise-budget", max_cost_units=20) == "waiting_for_signal"
    assert after(stopped, "pause") == "paused"
    assert after(stopped, "resume") == "waiting_for_signal"
    problem(client.post(f"/api/runs/{stopped}/retry"), 409, "RunStateError")
    assert after(stopped, "cancel", reason="Too late.") == "cancelled"
    assert app.history(stopped)[-1].reason == "Too late."
    problem(client.post(f"/api/runs/{stopped}/cancel"), 409, "RunEndedError")


def test_runs_are_made_in_batches_forked_purged_and_imported(app, client):
    desk = Desk(app)
    batch = {"workflow": "note", "states": [{"n": 1}, {"n": 2}], "idempotency_keys": [None, "k"]}
    first, second = answer(client.post("/api/runs/batch", json=batch), 201)["ids"]
    fork = answer(client.post(f"/api/runs/{first}/fork", json={"at": 1, "state": {"n": 3}}), 201)
    desk.work()
    assert (app.find_run("k"), app.result(fork["id"])["n"]) == (second, 3)

    export = answer(client.get(f"/api/runs/{first}/export"))
    answer(client.delete(f"/api/runs/{first}"), 204)
    with pytest.raises(RunNotFoundError):
        app.history(first)
    assert answer(client.post("/api/runs/import", json=export), 201) == {"id": first}
    assert app.export(first) == export
    problem(client.post("/api/runs/import", json={}), 422, "InvalidExportError")


def test_settings_are_made_whatever_their_names(app, client):
    desk = Desk(app)
    budget = answer(client.put("/api/shared-budgets/eu/acme", json={"max_cost_units": 9}))
    assert (budget["name"], app.shared_budget("eu/acme").max_cost_units) == ("eu/acme", 9)
    assert answer(client.get("/api/shared-budgets/eu%2Facme")) == budget
    assert answer(client.get("/api/shared-budgets")) == {"items": [budget]}
    assert "'eu'" in problem(client.get("/api/shared-budgets/eu"), 404)

    answer(client.post("/api/queues/a/b/pause"), 204)
    held = desk.worked(desk.note, queue="a/b")
    assert desk.status(held) == "running"
    answer(client.post("/api/queues/a/b/resume"), 204)
    desk.work()
    assert desk.status(held) == "completed"

    newer = app.workflow("note").version("v2").then(desk.plan)
    newer.dispatch()
    current = {"definition_hash": newer.definition_hash}
    answer(client.put("/api/workflows/note/current", json=current), 204)
    assert app.workflow_status(app.dispatch("note")).definition_version == "v2"


def test_schedules_and_capacities_are_set(local, client_of):
    desk, client = Desk(local), client_of(local)
    schedule = {"workflow": "note", "cron": "* * * * *", "state": {"n": 1}}
    answer(client.put("/api/schedules/often", json=schedule), 204)
    runtime_of(local).clock.advance(61)
    desk.work()
    assert {local.result(run.id)["n"] for run in local.list_workflows()} == {1}
    answer(client.delete("/api/schedules/often"), 204)
    assert "no schedule" in problem(client.delete("/api/schedules/x"), 422, "ArgumentError")

    answer(client.put("/api/groups/gpu/capacity", json={"cost_units": 1}), 204)
    heavy = local.workflow("heavy").then(desk.plan, cost_units=2, concurrency_group="gpu")
    run_id = desk.worked(heavy)
    assert desk.status(run_id) == "running"
    answer(client.put("/api/groups/gpu/capacity", json={"cost_units": None}), 204)
    desk.work()
    assert desk.status(run_id) == "completed"


def test_a_bad_request_is_told_what_is_wrong(local, client_of):
    Desk(local)
    client = client_of(local)

    def sent(text):
        return client.post("/api/runs", content=text, headers={"content-type": "application/json"})

    for text, words in [
        ('{"workflow": "note",\n"state": }', "line 2, column 10"),
        ('{"workflow": "note", "state": {"a": 1, "a": 2}}', "the key 'a' twice"),
        ("[" * 100_000, "nested deeper"),
        ('{"workflow": "note", "stat": {}}', "stat: Extra inputs"),
        ('{"workflow": "note", "priority": "1"}', "a valid integer, not the text '1'."),
        ('{"workflow": "note", "priority": 1.5}', "a valid integer, not 1.5."),
        ('{"workflow": "no\\u0000te"}', "NUL"),
        ('{"workflow": "note", "\\ud800": 1}', "valid"),
        ("", "The body: Field required"),
    ]:
        assert words in problem(sent(text), 422, "ArgumentError")
    assert "_x" in problem(sent('{"workflow": "note", "state": {"_x": 1}}'), 422, "PayloadError")
    assert "'nope'" in problem(sent('{"workflow": "nope"}'), 404, "WorkflowNotFoundError")
    assert list(local.list_workflows()) == []
    problem(client.get("/api/runs/nope"), 404, "RunNotFoundError")
    problem(client.get("/api/nope"), 404)
    problem(client.put("/api/runs"), 405)

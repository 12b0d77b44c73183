"""Queries, paging, the event stream, and the API's own description."""

import json
import uuid
from contextlib import suppress
from datetime import date
from decimal import Decimal
from itertools import islice

import httpx
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from reins import RunEndedError, RunNotFoundError
from reins.application.reins import runtime_of
from reins.interfaces.web import asgi_app
from reins.testing import Sandbox

from .desk import Desk, answer, every_item, problem


def test_paging_misses_and_repeats_no_run_while_more_arrive(app, client):
    desk = Desk(app)
    made = app.dispatch_many(desk.letter, [{}] * 7, tags={"a": "b=c"})
    first = answer(client.get("/api/runs", params={"limit": 3, "tag": "a=b=c"}))
    desk.letter.dispatch(tags={"a": "b=c"})

    listed = first["items"] + every_item(client, first["next"])
    assert [run["id"] for run in listed] == made[::-1]


def test_the_list_takes_every_filter(app, client):
    desk = Desk(app)
    failed, keyed = desk.failed(), desk.letter.dispatch(idempotency_key="k/1", tags={"t": ""})
    family = app.workflow("family").run_workflow(desk.note, "child")
    parent = desk.worked(family)
    (child,) = app.list_workflows(name="note")
    times = {run.id: run.created_at.isoformat() for run in app.list_workflows()}

    for query, run_id in [
        ({"name": "article"}, failed),
        ({"status": "failed"}, failed),
        ({"version": "v1"}, failed),
        ({"step": "plan"}, failed),
        ({"error_type": "NonRetryableError"}, failed),
        ({"until": times[keyed]}, failed),
        ({"before": keyed}, failed),
        ({"idempotency_key": "k/1"}, keyed),
        ({"tag": "t="}, keyed),
        ({"definition_hash": family.definition_hash}, parent),
        ({"parent_id": parent}, child.id),
        ({"since": times[child.id].removesuffix("+00:00")}, child.id),
    ]:
        found = answer(client.get("/api/runs", params=query))["items"]
        assert [run["id"] for run in found] == [run_id], query
    for query in ("staus=failed", "status=nope", "tag=a", "tag=a=1&tag=a=2", "limit=0", "name=%00"):
        problem(client.get(f"/api/runs?{query}"), 422, "ArgumentError")


def test_a_history_is_paged_and_replayed(app, client):
    desk = Desk(app)
    run_id = desk.worked(desk.article)
    events = every_item(client, f"/api/runs/{run_id}/history?limit=2")

    assert [(e["version"], e["type"]) for e in events] == [
        (e.version, e.type) for e in app.history(run_id)
    ]
    early = answer(client.get(f"/api/runs/{run_id}/replay?at=1"))
    assert (early["state"], early["current_step"]) == ({}, "plan")
    problem(client.get(f"/api/runs/{run_id}/replay?at=99"), 422, "ArgumentError")
    problem(client.get(f"/api/runs/{uuid.uuid4()}/history?after=1"), 404, "RunNotFoundError")


def test_values_that_json_has_no_type_for_become_text(local, client_of):
    state = {"d": Decimal("1.10"), "on": date(2026, 1, 2), "b": b"\xff", "f": float("inf")}
    run_id = Desk(local).letter.dispatch(state)

    shown = answer(client_of(local).get(f"/api/runs/{run_id}"))["state"]
    assert shown == {"d": "1.10", "on": "2026-01-02", "b": "/w==", "f": "inf"}


def test_the_log_is_paged_with_and_without_a_filter(app, client):
    desk = Desk(app)
    assert every_item(client, "/api/events") == []
    desk.worked(desk.article)
    desk.worked(desk.note)

    for query, types in [
        ("", None),
        ("&type=Dispatched&type=Completed", ["Dispatched", "Completed"]),
    ]:
        paged = every_item(client, f"/api/events?limit=2{query}")
        assert [e["position"] for e in paged] == [e.position for e in app.events(types=types)]
    for path in ("/api/events", "/api/events/stream"):
        assert "Nope" in problem(client.get(f"{path}?type=Nope"), 422, "ArgumentError")


def messages(response):
    fields = {}
    for line in response.iter_lines():
        name, _, value = line.partition(": ")
        if name:
            fields[name] = value
        elif fields:
            yield int(fields.pop("id")), json.loads(fields.pop("data"))


def test_the_stream_follows_resumes_and_ends_with_the_server(app, serve):
    desk, server = Desk(app), serve(app)
    url, options = f"{server.url}/api/events/stream?after=0", {"timeout": 30, "trust_env": False}
    desk.worked(desk.article)
    with httpx.stream("GET", url, **options) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        seen = list(islice(messages(response), 3))

    with httpx.stream("GET", url, headers={"Last-Event-ID": str(seen[-1][0])}, **options) as again:
        stream = messages(again)
        seen += islice(stream, len(list(app.events())) - 3)
        late = desk.letter.dispatch({"text": "two\n\nlines"})
        seen.append(next(stream))
        server.stop()
        assert list(stream) == []

    assert [position for position, _ in seen] == [event.position for event in app.events()]
    assert (seen[-1][1]["run_id"], seen[-1][1]["state"]) == (late, {"text": "two\n\nlines"})


@pytest.mark.slow
def test_the_api_keeps_to_its_description_whatever_it_is_sent(local):
    desk = Desk(local)
    local.set_shared_budget("acme", 100, per="day")
    runs = [desk.worked(desk.article), desk.failed(), desk.stopped(), desk.worked(desk.note)]
    schema = schemathesis.openapi.from_asgi(
        "/api/openapi.json", asgi_app(local, allowed_hosts=["testserver"])
    )
    wanted = [
        not_a_server_error,
        checks.status_code_conformance,
        checks.content_type_conformance,
        checks.response_schema_conformance,
    ]
    statuses = []

    def check(operation, mode):
        @settings(
            max_examples=3,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(operation.as_strategy(generation_mode=mode))
        def send(case):
            # Made-up ids would reach nothing but 404, and these two would wait.
            if "run_id" in (case.path_parameters or {}):
                case.path_parameters["run_id"] = runs[len(statuses) % len(runs)]
            for ending, query in (("/result", {"timeout": 0}), ("/stream", {"follow": "false"})):
                if case.path.endswith(ending):
                    case.query = {**(case.query or {}), **query}
            if case.path.endswith("{run_id}/stream"):  # It lasts as long as its run does.
                with suppress(RunEndedError, RunNotFoundError):
                    local.cancel(case.path_parameters["run_id"])
            statuses.append(case.call_and_validate(checks=wanted).status_code)

        send()

    for found in schema.get_all_operations():
        check(found.ok(), schemathesis.GenerationMode.POSITIVE)
        if found.ok().body or found.ok().query:
            check(found.ok(), schemathesis.GenerationMode.NEGATIVE)

    assert {200, 201, 202, 204, 404, 409, 422} <= set(statuses)


def test_runs_can_be_put_off_scheduled_and_counted(local, client_of):
    client, target = client_of(local), {"workflow": "waits", "charge_to": "acme"}
    local.set_shared_budget("acme", 10)
    local.workflow("waits").wait_for_signal("go").dispatch()
    later = client.post("/api/runs", json=target | {"start_at": "2090-01-07T09:00:00+01:00"}).json()
    for wrong, complaint in [
        ("2090-01-07T09:00:00", "naive"),
        ("soon", "start_at"),
        (5, "start_at"),
    ]:
        refusal = client.post("/api/runs", json=target | {"start_at": wrong})
        assert (refusal.status_code, complaint in refusal.text) == (422, True)

    assert local.workflow_status(later["id"]).pending.until.hour == 8
    either = "status=running&status=waiting_for_signal"
    assert client.get(f"/api/runs/count?{either}").json() == {"count": 2}
    (found,) = client.get(f"/api/runs?{either}&shared_budget=acme").json()["items"]
    assert found["id"] == later["id"]
    assert later["id"] in client.get(f"/runs?{either}&shared_budget=acme").text

    hourly = target | {"cron": "@hourly", "overlap": "skip", "tenant": "t"}
    assert client.put("/api/schedules/hourly", json=hourly).status_code == 204
    with Sandbox(local, runtime_of(local).url) as sandbox:
        sandbox.advance(3 * 3600)
        assert local.count_workflows(tenant="t", shared_budget="acme") == 1


def test_the_retention_is_set_and_shown(local, client_of):
    client = client_of(local)
    for seconds, code, kept in [(60, 204, 60), (-1, 422, 60), (None, 204, None)]:
        assert client.put("/api/retention", json={"seconds": seconds}).status_code == code
        assert client.get("/api/retention").json() == {"seconds": kept}

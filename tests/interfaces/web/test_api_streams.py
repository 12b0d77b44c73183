"""A run's stream as server-sent events, to a plain client and to a browser's own `EventSource`."""

import json
import threading

import httpx
import pytest

from reins import DatabaseUnavailableError, Worker
from reins.application.reins import runtime_of
from support.waiting import eventually

LISTEN = """url => {
    window.text = ""; window.kinds = []; window.source = new EventSource(url);
    for (const kind of ["data", "reset", "end"]) source.addEventListener(kind, event => {
        kinds.push(kind);
        if (kind !== "end") text = kind === "data" ? text + JSON.parse(event.data).value : "";
    });
}"""


def events_of(response):
    assert response.headers["content-type"].startswith("text/event-stream")
    blocks = response.text.split("\n\n")
    events = [dict(line.split(": ", 1) for line in block.splitlines()) for block in blocks]
    return [
        (each["id"], each["event"], json.loads(each["data"])) for each in events if "id" in each
    ]


def said(app, *values):
    @app.step
    def say(ctx):
        for value in values:
            ctx.emit(value)

    run_id = app.workflow("w").then(say).dispatch()
    Worker(app).run_until_idle()
    return run_id


def test_it_resumes_after_any_event_and_answers_204_after_the_end(app, client):
    run_id = said(app, "a\n\nevent: end\r", {"n": b"\0"})
    path, first = f"/api/runs/{run_id}/stream", next(app.stream(run_id))
    events = events_of(client.get(path))

    assert [name for _, name, _ in events] == ["data", "data", "end"]
    assert events[0][2] == {name: getattr(first, name) for name in first.__slots__}
    assert (events[1][2]["value"], events[2][2]) == ({"n": "AA=="}, {"status": "completed"})
    assert events_of(client.get(path, params={"after": events[0][0]})) == events[1:]
    for at in (0, 1):
        resumed = client.get(path, params={"after": 1}, headers={"Last-Event-ID": events[at][0]})
        assert events_of(resumed) == events[at + 1 :]
    assert client.get(path, headers={"Last-Event-ID": events[2][0]}).status_code == 204


@pytest.mark.parametrize("given", ["abc", "-1", "1.5", "1_0", "9" * 16, "9" * 5000])
def test_a_malformed_last_event_id_is_named(local, client_of, given):
    path = f"/api/runs/{said(local, 'a')}/stream"
    answer = client_of(local).get(path, headers={"Last-Event-ID": given})

    assert answer.status_code == 422
    assert answer.json()["detail"].startswith("Last-Event-ID must be the id of an event")


def test_an_unknown_run_is_refused_before_the_stream_begins(local, client_of):
    answer = client_of(local).get("/api/runs/00000000-0000-7000-8000-000000000000/stream")

    assert answer.status_code == 404


def test_an_outage_never_gives_a_reconnecting_browser_a_reason_to_give_up(
    local, client_of, monkeypatch
):
    def down(*arguments):
        raise DatabaseUnavailableError("It is down.")

    path, client = f"/api/runs/{said(local, 'a')}/stream", client_of(local)
    monkeypatch.setattr(runtime_of(local).database, "query", down)

    assert client.get(path).status_code == 503
    assert events_of(client.get(path, headers={"Last-Event-ID": "0"})) == []


def test_a_reader_that_vanishes_is_forgotten_and_one_that_stays_lets_the_server_stop(local, serve):
    def followers():
        return {thread for thread in threading.enumerate() if thread.name == "reins-readers"}

    server, earlier = serve(local), followers()
    url = f"{server.url}/api/runs/{local.workflow('w').wait_for_signal('go').dispatch()}/stream"
    with httpx.stream("GET", url, trust_env=False):
        eventually(lambda: followers() - earlier)
    eventually(lambda: not followers() - earlier)

    with httpx.stream("GET", url, trust_env=False) as staying:
        server.stop()
        assert b"end" not in staying.read()


def test_a_browser_resumes_across_a_restart_and_a_retry_and_stops_at_the_end(local, serve, page):
    may_fail = threading.Event()

    @local.step(backoff=[0])
    def answer(ctx):
        ctx.emit("Hel")
        if ctx.attempt == 1:
            may_fail.wait(60)
            raise OSError
        ctx.emit("lo")

    server, run_id = serve(local), local.workflow("w").then(answer).dispatch()
    page.goto(f"{server.url}/runs")
    page.evaluate(LISTEN, f"/api/runs/{run_id}/stream")
    with Worker(local):
        eventually(lambda: page.evaluate("text") == "Hel")
        server.stop()
        may_fail.set()
        local.result(run_id, timeout=30)
    serve(local, port=int(server.url.rpartition(":")[2]))

    eventually(lambda: page.evaluate("source.readyState === EventSource.CLOSED"), 30)
    assert page.evaluate("[text, kinds]") == ["Hello", ["data", "reset", "data", "data", "end"]]


def test_a_messages_stream_ends_with_its_reply_or_with_why_none_comes(local, client_of):
    say = local.step(lambda text, ctx: ctx.emit(text), name="say")

    @local.workflow("chat").as_code
    async def chat(run, state):
        for _ in range(2):
            message = await run.receive("say")
            await run.step(say, message.payload)
            if message.payload == "hi":
                message.reply("hello")

    client, run_id = client_of(local), chat.dispatch()
    paths = [f"/api/receipts/{local.signal(run_id, 'say', t).id}/stream" for t in ("hi", "bye")]
    Worker(local).run_until_idle()
    (hi, replied), (bye, refused) = (events_of(client.get(path)) for path in paths)

    assert (hi[2]["value"], replied[1:]) == ("hi", ("end", {"reply": "hello"}))
    assert (bye[2]["value"], refused[1]) == ("bye", "end")
    assert "completed without answering it" in refused[2]["error"]["detail"]
    assert client.get(paths[1], headers={"Last-Event-ID": refused[0]}).status_code == 204
    for unknown in (f"{run_id}.{'0' * 16}", run_id):
        assert client.get(f"/api/receipts/{unknown}/stream").status_code == 404

"""A value that grows at each step is stored in linear space, and is always shown whole."""

import json
from base64 import b64decode, b64encode
from dataclasses import dataclass
from hashlib import sha256
from random import Random

import cbor2
import pytest
from pydantic import BaseModel
from starlette.testclient import TestClient

from reins import InvalidExportError, Reins, Worker
from reins.application.history import exports, imports
from reins.application.reins import runtime_of
from reins.domain.values import codec, deltas
from reins.interfaces.web import asgi_app

TURNS = 32
MOST_BYTES_A_TURN = 1400  # A conversation has 5,000 on average.


class Message(BaseModel):
    text: str


@dataclass
class Chat:
    turn: int
    last: str
    messages: list[Message]


def said(turn, by=""):
    return sha256(f"{by}{turn}".encode()).hexdigest() + "x" * 230


def talk(turns, by=""):
    """A counter and a changing text come before the list, and more after it."""
    messages = [{"text": said(turn, by)} for turn in range(turns)]
    return {"turn": turns, "last": said(turns, by)[:70], "log": {"messages": messages}, "z": turns}


def stored_bytes(app, run_id):
    return sum(
        len(row.state) for row in runtime_of(app).store.events.recorder.select_events(run_id)
    )


def in_the_state(app):
    @app.step
    def reply(state):
        chat = talk(state["chat"]["turn"] + 1)
        assert state["chat"] == talk(chat["turn"] - 1)
        return {"chat": chat} | ({"_next_step": "reply"} if chat["turn"] < TURNS else {})

    return app.workflow("talk").max_state_bytes(10**6).then(reply)


def in_a_branch(app):
    @app.step
    def reply(state):
        chat = talk(state["chat"]["turn"] + 1)
        return {"chat": chat} | ({"_next_step": "turn"} if chat["turn"] < TURNS else {})

    return app.workflow("talk").parallel(reply, app.step(lambda: None, name="listen"), name="turn")


def through_steps(app):
    @app.step
    def reply(chat):
        assert chat == talk(chat["turn"])
        return talk(chat["turn"] + 1)

    @app.step
    def look_up(turn):
        return said(turn, "tool")[:64] * 9

    @app.workflow("talk").as_code
    async def workflow(run, state):
        chat = state["chat"]
        for turn in range(TURNS):
            chat = await run.step(reply, chat)
            if turn % 10 == 0:
                await run.step(look_up, turn)
        return {"chat": chat}

    return workflow


def published(app):
    @app.workflow("talk").max_state_bytes(10**6).as_code
    async def workflow(run, state):
        for turn in range(TURNS):
            run.set_state(chat=talk(turn + 1))
            await run.sleep(0)

    return workflow


def chats_in(events):
    values = [getattr(e, "result", None) or getattr(e, "put", {}).get("chat") for e in events]
    found = [chat for value in values if value and isinstance(chat := codec.decode(value), dict)]
    return found[:TURNS]


@pytest.mark.parametrize("define", [in_the_state, in_a_branch, through_steps, published])
def test_a_growing_value_takes_linear_space_and_is_shown_whole(app, define, tmp_path):
    run_id = define(app).dispatch({"chat": talk(0)})
    Worker(app).run_until_idle()
    expected, history = [talk(turn + 1) for turn in range(TURNS)], app.history(run_id)
    assert app.result(run_id, 0)["chat"] == expected[-1]
    assert stored_bytes(app, run_id) < TURNS * MOST_BYTES_A_TURN
    assert chats_in(history) == expected

    logged = list(app.events())
    assert [each.event for each in logged] == history
    assert [each.event for each in app.events(after=logged[-9].position)] == history[-8:]

    export = app.export(run_id)
    with TestClient(asgi_app(app), base_url="http://localhost") as client:
        page = client.get(f"/api/runs/{run_id}/history", params={"after": 20}).json()["items"]
    assert page == [{k: v for k, v in e.items() if k != "cbor"} for e in export["events"][20:]]

    fork_id = app.fork(run_id, at=len(history) // 2)
    Worker(app).run_until_idle()
    assert chats_in(app.history(fork_id)) == expected
    assert stored_bytes(app, fork_id) < TURNS * MOST_BYTES_A_TURN

    with Reins(f"sqlite:///{tmp_path}/other.db") as other:
        other.import_run(json.loads(json.dumps(export)))
        assert other.history(run_id) == history
        assert stored_bytes(other, run_id) < TURNS * MOST_BYTES_A_TURN


@pytest.fixture
def long_export(app, monkeypatch):
    def long_export(define):
        run_id = define(app).dispatch({"chat": talk(0)})
        Worker(app).run_until_idle()
        monkeypatch.setattr(exports, "MOST_BYTES_MADE_WHOLE", 10_000)
        return json.loads(json.dumps(app.export(run_id)))

    return long_export


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("define", [in_the_state, in_a_branch, through_steps, published])
def test_a_long_conversations_export_takes_linear_space(app, long_export, define):
    export = long_export(define)
    run_id, history = export["id"], app.history(export["id"])
    assert export["format"] == 2
    assert sum(len(event["cbor"]) for event in export["events"]) < 2 * TURNS * MOST_BYTES_A_TURN
    assert len(json.dumps(export)) < 4 * TURNS * MOST_BYTES_A_TURN
    app.purge(run_id)
    app.import_run(export)
    assert (app.history(run_id), app.export(run_id)) == (history, export)


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_delta_that_reins_would_not_have_stored_is_refused(long_export):
    export = long_export(through_steps)
    entry = next(event for event in export["events"] if "deltas" in event)
    exact = cbor2.loads(b64decode(entry["cbor"]))
    ((key, (pieces, size, length, visit)),) = exact["deltas"].items()
    for change, cause in [
        ({"deltas": {key: (pieces * 2, size, length, visit)}}, "overlap"),
        ({"deltas": {key: (pieces, size + 1, length, visit)}}, "misstates"),
        ({"deltas": {key: (pieces, 2**40, length, visit)}}, "the limit is"),
        ({"deltas": {key: (pieces, size, length, 999)}}, "does not follow"),
        ({"deltas": {key: ([b"\xff"], 1, 0, visit)}}, "could not have happened"),
        ({"result": b"\x01"}, "both whole and as a delta"),
    ]:
        entry["cbor"] = b64encode(cbor2.dumps(exact | change)).decode()
        with pytest.raises(InvalidExportError, match=cause):
            imports.read(export)


def test_conversations_side_by_side_keep_their_classes_from_worker_to_worker(app):
    @app.step
    def reply(chat: Chat, by: str) -> Chat:
        message = Message(text=said(chat.turn, by))
        return Chat(chat.turn + 1, message.text[:70], [*chat.messages, message])

    @app.workflow("talks").as_code
    async def workflow(run, state):
        chats = {by: Chat(0, "", []) for by in "abc"}
        for turn in range(TURNS):
            chats = {by: await run.step(reply, chat, by) for by, chat in chats.items()}
            if turn % 8 == 0:
                await run.wait_for_signal("go")
        return {by: [message.text for message in chat.messages] for by, chat in chats.items()}

    run_id = workflow.dispatch({})
    for _ in range(TURNS // 8):
        Worker(app).run_until_idle()
        app.signal(run_id, "go")
    Worker(app).run_until_idle()
    assert app.result(run_id, 0) == {by: [said(n, by) for n in range(TURNS)] for by in "abc"}
    assert stored_bytes(app, run_id) < 3 * TURNS * MOST_BYTES_A_TURN


def test_results_stay_whole_when_signals_make_commits_fail(app):
    @app.step
    def reply(chat, ctx):
        app.signal(run_id, "noise")
        return talk(chat["turn"] + 1)

    @app.workflow("talk").as_code
    async def workflow(run, state):
        chat = talk(0)
        while chat["turn"] < TURNS:
            chat = await run.step(reply, chat)

    run_id = workflow.dispatch({})
    Worker(app).run_until_idle()
    assert chats_in(app.history(run_id)) == [talk(turn + 1) for turn in range(TURNS)]
    assert stored_bytes(app, run_id) < TURNS * MOST_BYTES_A_TURN


@pytest.mark.parametrize("seed", range(4))
def test_a_delta_gives_back_the_new_value_and_holds_little_but_the_edits(seed):
    dice = Random(seed)
    for _ in range(40):
        lists = [[said(dice.random()) for _ in range(dice.randrange(8, 40))] for _ in range(6)]
        old, edits = codec.encode(lists, "It"), dice.randrange(1, 6)
        for _ in range(edits):
            chosen = dice.choice(lists)
            at = dice.randrange(len(chosen) + 1)
            chosen[at : at + dice.randrange(2)] = [said(dice.random())] * dice.randrange(2)
        new = codec.encode(lists, "It")
        delta = deltas.between(old, new)
        assert delta.applied_to(old) == new
        assert sum(len(piece) for piece in delta.pieces if isinstance(piece, bytes)) < 700 * edits


def test_results_are_whole_across_a_start_over(app):
    @app.step
    def reply(chat):
        return talk(chat["turn"] + 1)

    @app.workflow("talk").as_code
    async def workflow(run, state):
        chat = talk(state["turn"])
        for _ in range(TURNS // 4):
            chat = await run.step(reply, chat)
        await run.wait_for_signal("go")
        if chat["turn"] < TURNS:
            await run.start_over({"turn": chat["turn"]})

    run_id = workflow.dispatch({"turn": 0})
    for _ in range(2):
        app.signal(run_id, "go")
        Worker(app).run_until_idle()
        app.signal(run_id, "go")
    Worker(app).run_until_idle()
    app.result(run_id, 0)
    assert chats_in(app.history(run_id)) == [talk(turn + 1) for turn in range(TURNS)]

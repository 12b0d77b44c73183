"""A conversation over HTTP."""

import pytest

from reins import Worker


@pytest.fixture
def chat(app):
    @app.workflow("chat").as_code
    async def chat(run, state):
        while True:
            message = await run.receive("say")
            message.reply({"heard": message.payload, **state})

    return chat


def say(client, text, key="chats/7", headers=None, **more):
    body = {"workflow": "chat", "name": "say", "payload": text, **more}
    return client.post(f"/api/sessions/{key}/signal", json=body, headers=headers)


def reply_to(client, sent):
    assert sent.status_code == 204, sent.text
    return client.get(f"/api/receipts/{sent.headers['reins-receipt']}/reply")


def test_a_message_s_receipt_leads_to_its_reply(app, client, chat):
    first = say(client, "a", state={"user": 7}, headers={"idempotency-key": '"1"'})
    repeat = say(client, "b", headers={"idempotency-key": "1"})
    by_id = client.post(f"{first.headers['location']}/signal", json={"name": "say", "payload": "c"})
    assert reply_to(client, first).status_code == 202
    Worker(app).run_until_idle()
    replies = [reply_to(client, sent).json()["reply"] for sent in (first, repeat, by_id)]
    assert replies == [{"heard": text, "user": 7} for text in "aac"]


def test_each_way_of_getting_no_reply_is_a_problem_of_its_own(client, chat):
    unread = say(client, "a")
    assert say(client, "b", tenant="acme").status_code == 409
    assert say(client, "b", key="x" * 300).status_code == 422
    assert client.delete("/api/sessions/chats/7").status_code == 204
    problem = reply_to(client, unread).json()
    assert (problem["status"], problem["type"]) == (409, "urn:reins:error:NoReplyError")
    assert client.get("/api/receipts/nonsense/reply").status_code == 404


def test_a_key_may_have_line_breaks_and_is_not_taken_for_one_without(local, client_of):
    client = client_of(local)
    local.register(local.workflow("chat").wait_for_signal("other"))
    plain, broken = (say(client, "hi", key).headers["location"] for key in ("a", "a%0A"))

    assert client.delete("/api/sessions/a%0A").status_code == 204
    statuses = [client.get(run).json()["status"] for run in (plain, broken)]
    assert statuses == ["waiting_for_signal", "cancelled"]

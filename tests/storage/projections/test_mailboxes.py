"""Sessions, their mail and their receipts are encrypted, verified, rebuilt and purged."""

import base64

import pytest

from reins import Reins, Worker
from reins.application.reins import runtime_of
from reins.infrastructure.maintenance import rebuilding, verifying
from support.sql import execute


def chat_on(app):
    @app.workflow("chat").as_code
    async def chat(run, state):
        while True:
            message = await run.receive("say")
            message.reply(message.payload)

    return app.session(chat, "one", {"topic": "secret state"})


def wrong_tables(app):
    return {difference.table for difference in verifying.verify(runtime_of(app).store)}


@pytest.mark.parametrize(
    ("damage", "table"),
    [
        ("DELETE FROM reins_sessions", "reins_sessions"),
        ("UPDATE reins_sessions SET is_stopped = 1", "reins_sessions"),
        ("DELETE FROM reins_receipts", "reins_receipts"),
        ("UPDATE reins_receipts SET closed_by = 1", "reins_receipts"),
        ("DELETE FROM reins_work", "reins_work"),
    ],
)
def test_damage_is_found_and_a_rebuild_lets_the_conversation_go_on(app, url, damage, table):
    answered = app.signal(session := chat_on(app), "say", "a")
    Worker(app).run_until_idle()
    queued = app.signal(session, "say", "b")
    execute(url, damage)
    assert wrong_tables(app) == {table}
    rebuilding.rebuild(runtime_of(app).store)
    assert wrong_tables(app) == set()
    assert app.signal(session, "say").run_id == answered.run_id
    Worker(app).run_until_idle()
    assert [app.wait_for_reply(each, 0) for each in (answered, queued)] == ["a", "b"]


def test_a_fork_of_a_builders_session_run_needs_no_receipts(app):
    flow = app.workflow("chat").wait_for_signal("say")
    run_id = app.signal(app.session(flow, "one"), "say").run_id
    Worker(app).run_until_idle()
    app.fork(run_id)
    assert wrong_tables(app) == set()


def test_mail_that_cannot_be_read_is_reported(app, url):
    app.signal(chat_on(app), "say", "a")
    execute(url, "UPDATE reins_mailbox SET body = substr(body, 2)")
    assert wrong_tables(app) == {"reins_mailbox"}


def test_mail_is_encrypted_and_goes_with_the_run_that_left_it(url):
    with Reins(url, encryption_key=base64.b64encode(bytes(32)).decode()) as app:
        answered = app.signal(session := chat_on(app), "say", "secret words")
        Worker(app).run_until_idle()
        assert app.wait_for_reply(answered, 0) == "secret words"
        app.signal(session, "say", "secret words")
        ((body,),) = execute(url, "SELECT body FROM reins_mailbox")
        assert b"secret" not in body
        app.end_session("one")
        Worker(app).run_until_idle()
        app.purge(answered.run_id)
    for table in ("mailbox", "receipts", "sessions"):
        assert execute(url, f"SELECT * FROM reins_{table}") == []

"""A signal to a session, sent in a user's transaction, is sent if and only if that commits."""

import pytest

from reins import BudgetExceededError, NoReplyError, RunNotFoundError, RunStateError, Worker
from reins.application.sessions import posting

from .clients import Client


@pytest.fixture
def once(app):
    @app.workflow("once").as_code
    async def once(run, state):
        message = await run.receive("say")
        message.reply([message.payload, run.id])

    return once


@pytest.mark.parametrize("kind", ["driver", "async session"])
def test_signals_start_one_run_and_keep_their_order(app, url, once, kind):
    session = app.session(once, "one")
    with Client(app, url, kind) as client:
        undone = client.signal(session, "say", "undone")
        client.rollback()
        first = client.signal(session, "say", "a", "key")
        assert client.signal(session, "say", "again", "key") == first
        receipts = [first, client.signal(session, "say", "b")]
        receipts.append(client.signal(first.run_id, "say", "c"))
        with pytest.raises(RunStateError, match="tenant"):
            client.signal(app.session(once, "one", tenant="acme"), "say")
        client.commit()
    assert app.workflow_status(first.run_id).name == "once"
    receipts.append(app.signal(session, "say", "d"))
    assert {receipt.run_id for receipt in receipts} == {first.run_id}
    Worker(app).run_until_idle()
    texts, run_ids = zip(*(app.wait_for_reply(each, 0) for each in receipts), strict=True)
    assert ("".join(texts), sorted(set(run_ids))) == ("abcd", list(run_ids))
    with pytest.raises(RunNotFoundError):
        app.wait_for_reply(undone, 0)


def test_a_signal_to_a_run_that_is_just_starting_keeps_its_place(app, once, client, monkeypatch):
    first = client.signal(app.session(once, "one"), "say", "a")
    client.commit()
    look = posting.unstarted
    monkeypatch.setattr(posting, "unstarted", lambda *args: app.count_workflows() and look(*args))
    second = client.signal(first.run_id, "say", "b")
    client.commit()
    Worker(app).run_until_idle()
    assert app.wait_for_reply(first, 0) == ["a", first.run_id]
    assert app.wait_for_reply(second, 0)[0] == "b"


def test_a_repeat_is_known_while_an_ended_session_s_run_cleans_up(app, client, types):
    @app.workflow("tidy").as_code
    async def tidy(run, state):
        try:
            await run.sleep(60)
        finally:
            await run.receive("say")

    first = app.signal(app.session(tidy, "one"), "say", "a", "key")
    Worker(app).run_until_idle()
    app.end_session("one")
    assert app.signal(first.run_id, "say", "a", "key") == first
    assert client.signal(first.run_id, "say", "a", "key") == first
    client.commit()
    app.signal(first.run_id, "say", "b", "another key")
    assert types(first.run_id).count("Signaled") == 1


def test_a_signal_to_a_run_has_a_receipt_too(app, once, client):
    run_id = once.dispatch()
    answered, unread = (client.signal(run_id, "say", text) for text in "ab")
    client.commit()
    Worker(app).run_until_idle()
    assert app.wait_for_reply(answered, 0) == ["a", run_id]
    with pytest.raises(NoReplyError, match="completed without reading it"):
        app.wait_for_reply(unread, 0)


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
class TestWhileTheTransactionIsOpen:
    def test_the_run_ends_and_is_purged(self, app, once, client):
        first = app.signal(session := app.session(once, "one"), "say", "a")
        late = [client.signal(to, "say", "b") for to in (session, first.run_id)]
        Worker(app).run_until_idle()
        app.purge(first.run_id)
        client.commit()
        Worker(app).run_until_idle()
        assert [app.wait_for_reply(each, 0)[0] for each in late] == ["b", "b"]

    @pytest.mark.parametrize("is_overtaken", [False, True])
    def test_others_signal_the_same_free_key(self, app, url, once, client, is_overtaken):
        session = app.session(once, "one")
        with Client(app, url) as rival:
            receipts = [client.signal(session, "say", "a"), rival.signal(session, "say", "b")]
            receipts += [app.signal(session, "say", "c")] if is_overtaken else []
            rival.commit()
        client.commit()
        (run_id,) = {receipt.run_id for receipt in receipts}
        assert [run.id for run in app.list_workflows()] == [run_id]
        Worker(app).run_until_idle()
        assert [app.wait_for_reply(each, 0)[0] for each in receipts[:2]] == ["a", "b"]

    def test_another_workflow_takes_the_key(self, app, once, client):
        late = client.signal(app.session(once, "one"), "say", "a")
        app.signal(app.session(app.workflow("other").wait_for_signal("go"), "one"), "say")
        client.commit()
        with pytest.raises(NoReplyError, match="whose workflow is 'other'"):
            app.wait_for_reply(late, 0)

    def test_a_budget_stops_the_run(self, app, client):
        @app.workflow("echo").max_transitions(1).as_code
        async def echo(run, state):
            while True:
                (await run.receive("say")).reply("heard")

        first, _ = (app.signal(app.session(echo, "one"), "say") for _ in "ab")
        late = client.signal(app.session(echo, "one"), "say")
        Worker(app).run_until_idle()
        client.commit()
        with pytest.raises(BudgetExceededError):
            app.wait_for_reply(late, 0)
        app.raise_budget(first.run_id, max_transitions=9)
        Worker(app).run_until_idle()
        assert app.wait_for_reply(late, 0) == "heard"

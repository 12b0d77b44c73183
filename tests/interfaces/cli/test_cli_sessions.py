"""Sending a message from the command line, and printing its reply."""

import pytest

from reins import Worker


@pytest.fixture
def reins(bare, url):
    return lambda *arguments: bare("--db", url, *arguments)


@pytest.fixture
def worker(app):
    @app.workflow("chat").as_code
    async def chat(run, state):
        while (message := await run.receive("say")).payload != "bye":
            message.reply(message.payload)

    with Worker(app):
        app.result(app.signal(app.session(chat, "first"), "say", "bye").run_id, 30)
        yield


def test_a_reply_is_printed_as_text_or_as_json(reins, worker):
    def send(payload, *options):
        return reins("session", "send", "chat", "one", "say", "--payload", payload, *options)

    assert send('"two\\nlines\\u001b[2J"', "--wait").text == "two\nlines\\x1b[2J\n"
    assert send('"text"', "--timeout", "30", "--json").json == "text"
    assert reins("session", "reply", send('{"n": 1}').text.strip()).json == {"n": 1}
    run_id = send("0", "--json").json["run_id"]
    assert reins("workflow", "signal", run_id, "say", "--payload", "2", "--wait").json == 2
    assert "without answering it" in send('"bye"', "--wait").reason()


def test_an_ended_session_frees_its_key(reins, worker):
    def run_id():
        return reins("session", "send", "chat", "one", "say", "--json").json["run_id"]

    first = run_id()
    assert "is free" in reins("session", "end", "one").text
    assert run_id() != first
    assert "There is no receipt" in reins("session", "reply", first).reason()


@pytest.fixture
def once(local):
    @local.workflow("once").as_code
    async def once(run, state):
        message = await run.receive("say")
        message.reply(message.payload)

    return local.session(once, "one")


def test_a_repeat_gets_its_reply_after_the_first_run_is_purged(bare, local, once):
    local.signal(once, "say", "first")
    second = local.signal(once, "say", "second", "key")
    Worker(local).run_until_idle()
    local.purge(second.run_id)

    repeat = bare("session", "send", "once", "one", "say", "--idempotency-key", "key", "--wait")
    assert repeat.text == "second\n"


def test_a_timeline_cuts_a_long_reply_short_only_on_a_terminal(bare, local, once):
    run_id = local.signal(once, "say", "x" * 500).run_id
    Worker(local).run_until_idle()

    assert f'Replied value "{"x" * 500}"' in " ".join(bare("workflow", "timeline", run_id).rows)
    assert "x" * 100 not in bare("workflow", "timeline", run_id, terminal=True).text

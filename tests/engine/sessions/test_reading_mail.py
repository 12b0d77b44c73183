"""What it takes to bring a signal from its sender to its run."""

import threading

import pytest

from reins import Reins, Worker
from reins.application.reins import runtime_of
from reins.infrastructure.inbox import mailbox
from support.waiting import eventually


@pytest.fixture
def echo(app):
    @app.workflow("echo").as_code
    async def echo(run, state):
        while True:
            message = await run.receive("say")
            message.reply(len(message.payload))

    return echo


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_a_worker_that_has_the_run_reads_nothing_for_a_turn(app, url, echo, monkeypatch):
    database, reads = runtime_of(app).database, []
    fetch = database.fetch
    with Worker(app), Reins(url) as sender:

        def say(text):
            return sender.wait_for_reply(
                sender.signal(sender.session("echo", "k"), "say", text), 60
            )

        app.register(echo)
        assert say("a") == 1
        monkeypatch.setattr(database, "fetch", lambda s, **p: reads.append(s) or fetch(s, **p))
        assert [say("a" * size) for size in range(10)] == [*range(10)]
    # A signal that overtakes the verdict on the last turn's commit does cost a read.
    assert sum(map(reads.count, ("load", "load_few", "oldest_mail_by_name"))) < 10


def test_a_large_signal_is_read_while_other_runs_go_on(app, echo, noop, monkeypatch):
    unpacked, has_begun, may_end = mailbox.unpacked, threading.Event(), threading.Event()

    def slowly(session_id, body):
        has_begun.set()
        may_end.wait(60)
        return unpacked(session_id, body)

    monkeypatch.setattr(mailbox, "unpacked", slowly)
    receipt = app.signal(app.session(echo, "k"), "say", "x" * 2**20)
    with Worker(app):
        try:
            eventually(has_begun.is_set)
            assert app.result(app.workflow("other").then(noop).dispatch(), 20) == {}
        finally:
            may_end.set()
        assert app.wait_for_reply(receipt, 60) == 2**20

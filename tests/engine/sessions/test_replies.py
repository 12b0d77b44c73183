"""Whoever has a receipt gets the reply, or the reason why there is none."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from reins import NotDurableError, PayloadError, Reins, ResultTimeoutError, RunNotFoundError, Worker


def test_each_signal_to_a_run_gets_its_own_reply_from_any_process(app, url, sandbox, chat, reply):
    run_id = chat.dispatch()
    receipts = [app.signal(run_id, "say", text) for text in ("a", "b", "a")]
    with pytest.raises(ResultTimeoutError, match="It is unread"):
        reply(receipts[0])
    sandbox.run_until_idle()
    with Reins(url) as other:
        assert [other.wait_for_reply(each.id) for each in receipts] == ["A", "B", "A"]
    assert {each.run_id for each in receipts} == {run_id}
    assert app.workflow_status(run_id).budget["transitions"] == 6


def test_a_repeated_key_gives_the_first_receipt(app, sandbox, chat, reply):
    run_id = chat.dispatch()
    first = app.signal(run_id, "say", "a", "request-1")
    sandbox.run_until_idle()
    assert app.signal(run_id, "say", "b", "request-1") == first
    assert reply(first) == "A"


def test_waiters_are_woken_in_threads_and_in_coroutines(app, chat):
    async def ask(text):
        receipt = await app.aio.signal(await app.aio.session(chat, "one"), "say", text)
        return await app.aio.wait_for_reply(receipt, 30)

    async def ask_all():
        return await asyncio.gather(*map(ask, "abcdef"))

    def ask_in_a_thread(text):
        return app.wait_for_reply(app.signal(app.session(chat, "one"), "say", text), 30)

    with Worker(app), ThreadPoolExecutor(6) as threads:
        assert "".join(threads.map(ask_in_a_thread, "uvwxyz")) == "UVWXYZ"
        assert "".join(asyncio.run(ask_all())) == "ABCDEF"
    assert len([*app.list_workflows()]) == 1


def test_only_the_first_reply_counts_even_after_a_retry(app, sandbox, reply, types, calls):
    @app.workflow("flow").as_code
    async def flow(run, state):
        message = await run.receive("say")
        with pytest.raises(PayloadError, match="The reply"):
            message.reply(object())
        message.reply({"price": Decimal("1.10"), "tries": len(calls)})
        message.reply("again")
        if not calls:
            raise ValueError("not yet")

    receipt = app.signal(flow.dispatch(), "say")
    sandbox.run_until_idle()
    calls.append("mended")
    app.retry(receipt.run_id)
    sandbox.result(receipt.run_id)
    assert reply(receipt) == {"price": Decimal("1.10"), "tries": 0}
    assert types(receipt.run_id).count("Replied") == 1


def test_messages_may_be_answered_in_any_order_and_with_none(app, sandbox, reply):
    @app.workflow("flow").as_code
    async def flow(run, state):
        first, second = await asyncio.gather(run.receive("say"), run.receive("say"))
        second.reply(None)
        await run.sleep(60)
        first.reply(first.payload + second.payload)

    first, second = (app.signal(app.session(flow, "one"), "say", text) for text in "ab")
    sandbox.run_until_idle()
    assert reply(second) is None
    with pytest.raises(ResultTimeoutError, match="has read it"):
        reply(first)
    sandbox.advance(60)
    assert reply(first) == "ab"


def test_a_failure_is_reported_and_a_retry_may_still_answer(app, sandbox, chat, reply, no_reply):
    run_id = chat.dispatch()
    taken, unread = app.signal(run_id, "say", "fail"), app.signal(run_id, "say", "b")
    sandbox.run_until_idle()
    no_reply(taken, "failed without answering it.*lost its voice")
    no_reply(unread, "failed without reading it")
    sandbox.replace("shout", lambda text: text)
    app.retry(run_id)
    sandbox.run_until_idle()
    assert [reply(taken), reply(unread)] == ["fail", "b"]


@pytest.mark.parametrize("is_session", [False, True])
def test_a_wait_that_cannot_reply_says_so_at_once(app, sandbox, no_reply, is_session):
    flow = app.workflow("flow").wait_for_signal("go").wait_for_signal("never")
    receipt = app.signal(app.session(flow, "one") if is_session else flow.dispatch(), "go", {})
    sandbox.run_until_idle()
    no_reply(receipt, "not with run.receive")


def test_a_receipt_that_is_unknown_or_purged_is_refused(app, sandbox, once, reply):
    receipts = [app.signal(to, "say", "a") for to in (once.dispatch(), app.session(once, "one"))]
    sandbox.run_until_idle()
    unknown = [receipts[0].run_id, "", None, *(each.id[:-16] + "0" * 16 for each in receipts)]
    for given in unknown:
        with pytest.raises(RunNotFoundError, match="There is no receipt"):
            reply(given)
    for receipt in receipts:
        app.purge(receipt.run_id)
        with pytest.raises(RunNotFoundError, match="purged"):
            reply(receipt)


def test_a_fork_neither_answers_for_its_original_nor_joins_its_session(app, sandbox, chat, reply):
    receipt = app.signal(app.session(chat, "one"), "say", "a")
    sandbox.run_until_idle()
    taken_at = next(e.version for e in app.history(receipt.run_id) if e.type == "StepCompleted")
    sandbox.replace("shout", lambda text: "from the fork")
    fork_id = app.fork(receipt.run_id, taken_at)
    sandbox.run_until_idle()
    assert reply(receipt) == "A"
    assert app.signal(app.session(chat, "one"), "say", "b").run_id == receipt.run_id
    assert app.signal(fork_id, "say", "c").run_id == fork_id


@pytest.mark.parametrize("is_session", [False, True])
def test_a_message_knows_its_receipt(app, sandbox, shout, reply, is_session):
    @app.workflow("w").as_code
    async def w(run, state):
        while True:
            message = await run.receive("say")
            message.reply([message.receipt_id, await run.step(shout, message.receipt_id)])

    target = app.session(w, "one") if is_session else w.dispatch()
    for key in (None, "key", None):
        receipt = app.signal(target, "say", idempotency_key=key)
        sandbox.run_until_idle()
        assert reply(receipt) == [receipt.id, receipt.id.upper()]


def test_a_handler_can_be_given_a_message_but_cannot_answer_it(app, sandbox, reply):
    @app.step
    def read(message):
        with pytest.raises(NotDurableError, match="not in a handler"):
            message.reply("from the handler")
        return message.payload.pop()

    @app.workflow("w").as_code
    async def w(run, state):
        message = await run.receive("say")
        message.reply([await run.step(read, message), message.payload])

    receipt = app.signal(w.dispatch(), "say", ["a"])
    sandbox.run_until_idle()
    assert reply(receipt) == ["a", ["a"]]


def test_a_wait_that_became_a_receive_blocks_its_run_and_does_not_fail_it(app, url, settle):
    @app.workflow("w").as_code
    async def old(run, state):
        await run.wait_for_signal("say")

    settle(run_id := old.dispatch())
    with Reins(url) as newer:

        @newer.workflow("w").as_code
        async def new(run, state):
            await run.receive("say")

        newer.signal(run_id, "say")
        Worker(newer).run_until_idle()
    assert "and the code asked for receive(" in app.workflow_status(run_id).pending.message
    assert settle(run_id).status == "completed"

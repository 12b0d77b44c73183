"""A receipt's stream has the steps that answer its message, and no others."""

import asyncio

import pytest

from reins import BudgetExceededError, NoReplyError, RunNotFoundError, Worker
from reins.application.reins import runtime_of

from .screens import Screen, outline


@pytest.fixture
def spell(app):
    @app.step
    def spell(text, ctx):
        for letter in text:
            ctx.emit(letter)
        return text.upper()

    return spell


@pytest.fixture
def chat_of(spell):
    async def chat(run, state):
        for _ in range(state.get("turns", 100)):
            message = await run.receive("say")
            if message.payload == "ask":
                await run.wait_for_decision()
            message.reply(await run.step(spell, message.payload))
            await run.step(spell, ".")

    return lambda builder: builder.as_code(chat)


@pytest.mark.parametrize("turns", [1, 100], ids=["a run each", "one run"])
def test_each_message_has_its_own_text_in_whichever_run_takes_it(app, chat_of, turns):
    session = app.session(chat_of(app.workflow("chat")), "chat:7", {"turns": turns})
    receipts = [app.signal(session, "say", text) for text in ("ab", "cd", "", "ef")]
    screens = [Screen(app, receipt) for receipt in receipts]
    Worker(app).run_until_idle()

    assert ["".join(screen.to_the_end()) for screen in screens] == ["ab", "cd", "", "ef"]
    for receipt, screen in zip(receipts, screens, strict=True):
        assert list(app.stream(receipt.id)) == screen.chunks
    assert outline(app.stream(receipts[3], screens[3].chunks[0].position)) == ["f"]


def test_the_latest_message_of_a_long_conversation_is_found_at_once(app, chat_of, monkeypatch):
    run_id = chat_of(app.workflow("chat")).dispatch()
    *_, last = [app.signal(run_id, "say", "x") for _ in range(10)]
    Worker(app).run_until_idle()
    database, rows = runtime_of(app).database, set()
    fetch = database.fetch

    def noting(statement, **parameters):
        found = fetch(statement, **parameters)
        rows.update(row[2] for row in found if statement == "chunks")
        return found

    monkeypatch.setattr(database, "fetch", noting)

    async def read():
        return await app.aio.stream(last)

    assert outline(asyncio.run(read())) == ["x"]
    assert len(rows) == 2


def test_a_message_in_line_is_told_what_the_run_ahead_waits_for(app, chat_of):
    session = app.session(chat_of(app.workflow("chat")), "chat:7")
    first, second = (app.signal(session, "say", text) for text in ("ask", "b"))
    screens = [Screen(app, first), Screen(app, second)]
    with Worker(app):
        for screen in screens:
            screen.sees("<waiting>")
        app.approve(first.run_id)

        assert screens[0].to_the_end() == ["<waiting>", *"ask"]
        assert screens[1].to_the_end() == ["<waiting>", "b"]


@pytest.mark.parametrize("is_session", [True, False], ids=["a session", "a run"])
def test_a_turn_costs_no_query_for_the_messages_behind_it(app, chat_of, monkeypatch, is_session):
    chat = chat_of(app.workflow("chat"))
    target = app.session(chat, "chat:7") if is_session else chat.dispatch()
    *_, last = [app.signal(target, "say", text) for text in ("ask", "ask", "b")]
    database, statements = runtime_of(app).database, []
    fetch = database.fetch

    def noting(statement, **parameters):
        statements.append(statement)
        return fetch(statement, **parameters)

    screen = Screen(app, last)
    with Worker(app):
        screen.sees("<waiting>")
        monkeypatch.setattr(database, "fetch", noting)
        app.approve(last.run_id)
        screen.sees("<waiting>", times=2)
        assert "receipt" not in statements

        app.approve(last.run_id)
        assert screen.to_the_end() == ["<waiting>", "<waiting>", "b"]
        assert "receipt" in statements


def test_it_raises_as_wait_for_reply_does_after_what_was_emitted(app, spell):
    @app.workflow("chat").max_cost_units(1).as_code
    async def chat(run, state):
        message = await run.receive("say")
        message.reply([await run.step(spell, text) for text in "ab"])

    receipt = app.signal(app.session(chat, "chat:7"), "say")
    screen = Screen(app, receipt)
    Worker(app).run_until_idle()
    with pytest.raises(BudgetExceededError):
        screen.to_the_end()
    assert outline(screen.chunks) == ["a"]

    app.raise_budget(receipt.run_id, max_cost_units=2)
    Worker(app).run_until_idle()
    assert outline(app.stream(receipt, screen.chunks[0].position)) == ["b"]


def test_starting_over_resets_the_open_step_and_ends_its_messages_stream(app):
    @app.step
    async def ramble(ctx):
        ctx.emit("so")
        await asyncio.sleep(60)

    @app.workflow("chat").as_code
    async def chat(run, state):
        if not state:
            await run.receive("say")
            state["task"] = asyncio.ensure_future(run.step(ramble))
            await run.wait_for_signal("again")
            await run.start_over({"is_fresh": True})

    receipt = app.signal(run_id := chat.dispatch(), "say")
    of_the_message, of_the_run = Screen(app, receipt), Screen(app, run_id)
    with Worker(app):
        of_the_message.sees("so")
        of_the_run.sees("so")
        app.signal(run_id, "again")
        with pytest.raises(NoReplyError, match="started over"):
            of_the_message.to_the_end()

        assert outline(of_the_message.chunks) == of_the_run.to_the_end() == ["so", "<reset>"]


def test_an_unknown_receipt_is_named(app, chat_of):
    receipt_id = f"{chat_of(app.workflow('chat')).dispatch()}.{'0' * 16}"

    with pytest.raises(RunNotFoundError, match=receipt_id):
        list(app.stream(receipt_id))
    with pytest.raises(RunNotFoundError, match=r"no\.such"):
        app.stream("no.such")


def test_an_async_stream_is_an_iterator_that_can_be_closed(app, sandbox, chat_of):
    receipt = app.signal(chat_of(app.workflow("chat")).dispatch(), "say", "abc")
    sandbox.run_until_idle()

    async def read():
        first, second = app.aio.stream(receipt), app.aio.stream(receipt.run_id)
        await anext(second)
        await second.aclose()
        return [await anext(first), *[chunk async for chunk in first]], await anext(second, None)

    chunks, after_closing = asyncio.run(read())
    assert (outline(chunks), after_closing) == (["a", "b", "c"], None)


def test_a_reader_who_was_away_during_a_retry_gets_the_reset(app, calls):
    @app.step(backoff=[0])
    def answer(ctx):
        ctx.emit(ctx.attempt)
        if ctx.attempt == 1:
            calls.append(next(iter(app.stream(receipt))))
            raise OSError

    @app.workflow("chat").as_code
    async def chat(run, state):
        message = await run.receive("say")
        message.reply(await run.step(answer))

    receipt = app.signal(chat.dispatch(), "say")
    Worker(app).run_until_idle()
    assert outline([*calls, *app.stream(receipt, calls[0].position)]) == [1, "<reset>", 2]

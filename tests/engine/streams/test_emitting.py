"""What is emitted reaches every reader whole, in order and once."""

import asyncio
import gc
import threading
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from reins import (
    ArgumentError,
    DatabaseError,
    DatabaseUnavailableError,
    PayloadError,
    Reins,
    RunNotFoundError,
    Worker,
)
from reins.application.reins import runtime_of
from reins.testing import make_context
from support.waiting import eventually

from .screens import Screen, outline

MIB = 2**20
NO_RUN = "00000000-0000-7000-8000-000000000000"


@pytest.fixture
def saying(app):
    @app.step
    def say(state, ctx):
        for value in state["values"]:
            ctx.emit(value)

    return app.workflow("saying").then(say)


def test_values_keep_their_types_and_are_neither_events_nor_costs(app, saying, run, types):
    values = [
        "a\0b",
        None,
        b"\0",
        {"n": [1, 2.5]},
        Decimal("1.10"),
        datetime(2030, 1, 1, tzinfo=UTC),
    ]
    status, silent = run(saying, {"values": values}), run(saying, {"values": []})

    assert [chunk.value for chunk in app.stream(status.id)] == values
    assert list(app.stream(silent.id)) == []
    assert types(status.id) == types(silent.id)
    assert status.budget["cost_units"] == silent.budget["cost_units"]


def test_a_value_is_taken_as_it_was_when_it_was_emitted(app, run):
    @app.step
    def grow(ctx):
        words = []
        for word in "ab":
            words.append(word)
            ctx.emit(words)

    assert outline(app.stream(run(app.workflow("w").then(grow)).id)) == [["a"], ["a", "b"]]


def test_resuming_anywhere_in_a_long_stream_misses_and_repeats_nothing(app, saying, run):
    values = [f"{number:0100}" for number in range(3000)]
    run_id = run(saying, {"values": values}).id
    chunks = list(app.stream(run_id))

    assert outline(chunks) == values
    for at in (0, 641, 642, 1500, 2999):
        assert list(app.stream(run_id, after=chunks[at].position)) == chunks[at + 1 :]


def test_another_process_has_a_value_while_its_handler_is_still_running(app, url):
    @app.step
    def talk(ctx):
        for word in ("one", "two"):
            ctx.emit(word)
            screen.sees(word)

    with Reins(url) as elsewhere:
        screen = Screen(elsewhere, app.workflow("w").then(talk).then(talk, name="again").dispatch())
        Worker(app).run_until_idle()
        assert screen.to_the_end() == ["one", "two"] * 2
    assert [chunk.step for chunk in screen.chunks] == ["talk", "talk", "again", "again"]


def test_async_readers_hold_no_thread_and_share_their_queries(app, saying, monkeypatch):
    run_ids = app.dispatch_many(saying, [{"values": [n, "end"]} for n in range(60)])
    database, statements = runtime_of(app).database, []
    fetch = database.fetch
    monkeypatch.setattr(database, "fetch", lambda s, **p: statements.append(s) or fetch(s, **p))

    async def read():
        reading = asyncio.gather(*[app.aio.stream(run_id) for run_id in run_ids])
        await asyncio.to_thread(eventually, lambda: statements.count("load") > len(run_ids))
        statements.clear()
        await asyncio.to_thread(Worker(app).run_until_idle)
        return await reading

    assert [outline(chunks) for chunks in asyncio.run(read())] == [[n, "end"] for n in range(60)]
    assert statements.count("chunks") < len(run_ids)


def test_a_reader_that_stalls_is_read_no_further_and_holds_up_nobody(app, saying, monkeypatch):
    run_id = saying.dispatch({"values": ["x" * 40_000] * 50})
    Worker(app).run_until_idle()
    database, rows = runtime_of(app).database, []
    fetch = database.fetch

    def counting(statement, **parameters):
        found = fetch(statement, **parameters)
        rows.extend(found if statement == "chunks" else ())
        return found

    monkeypatch.setattr(database, "fetch", counting)
    stalled = app.stream(run_id)
    next(stalled)
    assert len(list(app.stream(run_id))) == 50
    assert len(rows) <= 50 + 4

    before = {t for t in threading.enumerate() if t.name == "reins-readers"}
    del stalled
    gc.collect()
    eventually(lambda: not all(thread.is_alive() for thread in before))


def test_a_refused_value_is_raised_in_the_handler_and_loses_nothing(app, run, calls):
    @app.step
    def talk(ctx):
        ctx.emit("before")
        for value in (object(), *["x" * 6 * MIB] * 3):
            try:
                ctx.emit(value)
            except PayloadError as error:
                calls.append(str(error))
        ctx.emit("after")

    chunks = list(app.stream(run(app.workflow("w").then(talk)).id))

    assert [chunk.value[:6] for chunk in chunks] == ["before", "xxxxxx", "xxxxxx", "after"]
    assert calls[0].startswith("The emitted value cannot be stored")
    assert calls[1].endswith("the attempt has emitted is larger than the limit of 16 MiB.")


@pytest.mark.parametrize("has_landed", [True, False])
def test_a_write_whose_answer_was_lost_is_stored_once(app, saying, run, monkeypatch, has_landed):
    database, errors = runtime_of(app).database, [DatabaseUnavailableError("lost")]
    append = database.append_chunks

    def flaky(writes):
        refused = append(writes) if has_landed or not errors else None
        if errors:
            raise errors.pop()
        return refused

    monkeypatch.setattr(database, "append_chunks", flaky)
    assert outline(app.stream(run(saying, {"values": [1, 2]}).id)) == [1, 2]


def test_a_result_is_not_recorded_unless_its_text_was(app, saying, sandbox, monkeypatch):
    def full(writes):
        raise DatabaseError("The disk is full.")

    monkeypatch.setattr(runtime_of(app).database, "append_chunks", full)
    run_id = saying.dispatch({"values": [1]})
    sandbox.run_until_idle()
    assert "The disk is full" in app.workflow_status(run_id).pending.last_error
    monkeypatch.undo()

    sandbox.result(run_id)
    assert outline(app.stream(run_id)) == [1]


def test_an_emit_after_the_handler_has_returned_is_dropped(app, run, calls):
    @app.step
    def first(ctx):
        calls.append(ctx)

    @app.step
    def second(ctx):
        calls[0].emit("late")
        ctx.emit("second")

    assert outline(app.stream(run(app.workflow("w").then(first).then(second)).id)) == ["second"]


def test_bad_arguments_name_their_cause(app, saying):
    with pytest.raises(RunNotFoundError, match=NO_RUN):
        list(app.stream(NO_RUN))
    with pytest.raises(RunNotFoundError, match="a run id is a UUID"):
        app.stream("nonsense")
    with pytest.raises(ArgumentError, match="after must be an int of at least 0"):
        app.stream(saying.dispatch(), after=-1)


def test_a_reader_whose_run_is_purged_is_told_so(app, saying, run):
    run_id = run(saying, {"values": ["x" * 40_000] * 10}).id
    stream = app.stream(run_id)
    next(stream)
    app.purge(run_id)

    with pytest.raises(RunNotFoundError):
        list(stream)


def test_a_handler_called_alone_can_emit_and_checkpoint():
    emitted, noted = [], []
    ctx = make_context(last_checkpoint=(1, 2), on_emit=emitted.append, on_checkpoint=noted.append)
    ctx.emit("a")
    ctx.checkpoint(3)
    make_context().emit("unheard")

    assert (emitted, noted, list(ctx.last_checkpoint)) == (["a"], [3], [1, 2])
    with pytest.raises(PayloadError):
        ctx.emit(object())

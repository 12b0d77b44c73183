"""Work whose size could make each part of it dearer: signals, conversations and deep trees."""

import time
import uuid
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from ..databases import stored_event_bytes
from ..study import Study, Tenfold
from ..task import Metrics, require

if TYPE_CHECKING:
    from ..engines.reins import ReinsEngine


def unread_signals(engine: "ReinsEngine", count: int) -> Metrics:
    @engine.app.workflow("reader").as_code
    async def reader(run, state):
        await run.wait_for_signal("go")
        return {"sum": sum([await run.wait_for_signal("number") for _ in range(count)])}

    app, run_id = engine.app, reader.dispatch({})
    engine.work_until_idle()
    began = time.perf_counter()
    for number in range(count):
        app.signal(run_id, "number", number, idempotency_key=str(number))
    sending = {"send_seconds": time.perf_counter() - began}
    app.signal(run_id, "go")
    return sending | _finish(engine, run_id, "sum", count * (count - 1) // 2)


def _with_a_turn(chat: dict) -> dict:
    message = {"role": "assistant", "text": uuid.uuid4().hex * 6}
    return {"turns": chat["turns"] + 1, "log": {"messages": [*chat["log"]["messages"], message]}}


def nested_talk(engine: "ReinsEngine", turns: int) -> Metrics:
    @engine.app.step
    def reply(state):
        chat = _with_a_turn(state["chat"])
        again = {"_next_step": "reply"} if chat["turns"] < turns else {}
        return {"chat": chat, "turns": chat["turns"]} | again

    chat = {"turns": 0, "log": {"messages": []}}
    run_id = engine.app.workflow("nested").then(reply).dispatch({"chat": chat})
    return _finish(engine, run_id, "turns", turns)


def talk_in_code(engine: "ReinsEngine", turns: int) -> Metrics:
    reply = engine.app.step(_with_a_turn, name="reply")

    @engine.app.workflow("in_code").as_code
    async def talk(run, state):
        chat = {"turns": 0, "log": {"messages": []}}
        for _ in range(turns):
            chat = await run.step(reply, chat)
        return {"turns": len(chat["log"]["messages"])}

    return _finish(engine, talk.dispatch({}), "turns", turns)


def deep_tree(engine: "ReinsEngine", levels: int, *, is_limited_throughout: bool) -> Metrics:
    async def level(run, state):
        await run.step(engine.advance, {"count": 0})
        if not state["left"]:
            return {"depth": 1}
        children = await run.start_workflows([{"left": state["left"] - 1}], "level", None)
        return {"depth": (await run.wait_for_workflows(children))[0]["depth"] + 1}

    app, inner = engine.app, engine.app.workflow("level")
    inner = inner.max_tree_cost_units(levels) if is_limited_throughout else inner
    app.register(inner.as_code(level))
    root = app.workflow("root").max_tree_cost_units(levels).as_code(level)
    return _finish(engine, root.dispatch({"left": levels - 1}), "depth", levels)


def _finish(engine: "ReinsEngine", run_id: str, key: str, expected: int) -> Metrics:
    began = time.perf_counter()
    engine.work_until_idle()
    seconds = time.perf_counter() - began
    require(engine.result(run_id, 0)[key], expected)
    return {"seconds": seconds, "bytes": stored_event_bytes(engine.trial.url)}


def _study(
    name: str, measure: Callable[..., Metrics], size: int, title: str, *more: Tenfold
) -> Study:
    rows = [*more, Tenfold(f"{title}: s", "seconds"), Tenfold(f"{title}: bytes", "bytes")]
    return Study(name, measure, size, rows)


STUDIES = [
    _study(
        "unread-signals",
        unread_signals,
        500,
        "Reading {0:,}, {1:,} unread signals",
        Tenfold("Sending {0:,}, {1:,} unread signals: s", "send_seconds"),
    ),
    _study("nested-talk", nested_talk, 100, "Nested talk of {0:,}, {1:,} turns"),
    _study("code-talk", talk_in_code, 100, "Talk in code of {0:,}, {1:,} turns"),
    _study(
        "deep-tree",
        partial(deep_tree, is_limited_throughout=False),
        20,
        "Tree of {0:,}, {1:,} levels, limited at its root",
    ),
    _study(
        "nested-trees",
        partial(deep_tree, is_limited_throughout=True),
        20,
        "Tree of {0:,}, {1:,} levels, limited at each",
    ),
]

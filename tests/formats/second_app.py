"""The app that made the runs of release 0.2. Its definitions are pinned by their hashes."""

import threading
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from types import SimpleNamespace

KEYS = (
    "dGhlIG5ld2VyIGtleSBvZiB0aGUgc2F2ZWQgcnVucy4=",
    "dGhlIG9sZGVyIGtleSBvZiB0aGUgc2F2ZWQgcnVucy4=",
)
DAY = 86400
LATER = datetime(2024, 6, 1, tzinfo=UTC)
"""After the runs were saved, and before they are opened."""


@dataclass
class Card:
    number: str


@dataclass
class Voucher:
    number: str


def define(app, *, is_repaired):
    """Until it is repaired, `resumable` fails, and `keep` keeps its hold until it is let go."""
    made = SimpleNamespace(calls=[], holding=set(), let_go=defaultdict(threading.Event))
    _add_handlers(app, made, is_repaired)
    made.workflows = {workflow.name: workflow for workflow in (*_lists(app), *_functions(app))}
    return made


def _add_handlers(app, made, is_repaired):  # noqa: C901 (it is a list of small functions)
    @app.step
    def answer(text, ctx):
        made.calls.append(text)
        with ctx.spend(up_to=5, labels={"model": "small"}) as hold:
            for word in ("You said ", text):
                ctx.emit(word)
            hold.settle(2, quantities={"output_tokens": 3})
        return f"You said {text}"

    @app.step(backoff=[365 * DAY])
    def resumable(ctx):
        ctx.emit("whole" if is_repaired else "half")
        if not is_repaired:
            ctx.checkpoint({"page": 7})
            raise OSError("It is not repaired yet.")
        return {"resumed_at": ctx.last_checkpoint}

    @app.step
    def keep(ctx, state):
        with ctx.spend(up_to=state["up_to"]) as hold:
            if not is_repaired:
                ctx.emit("holding")
                made.holding.add(ctx.run_id)
                made.let_go[ctx.run_id].wait()
            hold.settle(1)

    @app.step
    def guess(ctx):
        with ctx.spend(up_to=9, labels={"model": "large"}):
            pass

    @app.step
    def refund(ctx):
        with ctx.spend(up_to=4) as hold:
            hold.settle(3)

    @app.step(tenant_concurrency_limit=1, tenant_rate_limit=(1, DAY))
    def rationed():
        pass

    @app.step
    def pick() -> Card | Voucher:
        return Voucher("V-1")

    @app.step
    def grow(state):
        lines = state["page"]["lines"]  # Below the top, so that it is stored as a delta.
        return {"page": {"lines": [*lines, f"line {len(lines)}"]}}

    @app.step
    def noop():
        pass


def _lists(app):
    keeper = app.workflow("keeper").then("keep", cost_units=1)
    dear = app.workflow("dear").then("noop", cost_units=4)
    nested = app.workflow("nested").max_tree_cost_units(50).then("noop")
    for _ in range(5):
        nested = app.workflow("nested").max_tree_cost_units(50).run_workflow(nested, "inner")
    yield from (keeper, dear, nested)
    yield app.workflow("parent").run_workflow(keeper, "kept")
    yield app.workflow("guessing").then("guess")
    yield app.workflow("saga").then("noop", compensate="refund").wait_for_signal("go")
    yield app.workflow("growing").then("grow").then("grow").delay(DAY).then("grow")
    yield app.workflow("rationed").then("rationed")
    yield app.workflow("resumable").then("resumable")
    yield app.workflow("delegating").wait_for_signal("say", "said").run_workflow(dear, "done")


def _functions(app):
    @app.workflow("chat").as_code
    async def chat(run, state):
        for _ in range(2):
            message = await run.receive("say")
            if message.payload == "bye":
                message.reply("Goodbye")
                return {"rounds": state["rounds"]}
            turn = run.options(name="turn", cost_units=0)
            message.reply(await turn.step("answer", message.payload))
        return await run.start_over({"rounds": state["rounds"] + 1})

    @app.workflow("once").as_code
    async def once(run, state):
        message = await run.receive("say")
        message.reply(await run.step("answer", message.payload))

    @app.workflow("careful").as_code
    async def careful(run, state):
        picked = await run.step("pick")
        await run.sleep_until(LATER)
        await run.wait_for_decision("pay", about={"amount": 5})
        return {"picked": type(picked).__name__}

    return chat, once, careful

"""The workflows under test. Each call of `link` adds a token of its own to the run's trail."""

import asyncio
import random
import secrets
import time
from typing import NamedTuple

from reins import Reins

from . import conversations
from .ledger import Pen
from .shared_budgets import STACK

TENANT = "tenant"
ATTEMPTS = 1000  # No run is to fail for having been unlucky.


class Kind(NamedTuple):
    trail: int | None
    """How long the trail ends up, where that is certain."""
    endings: tuple[str, ...] = ("completed",)
    """A status, or the limit that stops it."""
    signals: int = 0
    steps_beneath: int = 0

    @property
    def least_steps(self) -> int:
        return (self.trail or 0) + self.steps_beneath


KINDS = {
    "chain": Kind(30),
    "narration": Kind(10),
    "runaway": Kind(15, ("max_cost_units",)),
    "mailbox": Kind(6, signals=3),
    "agent": Kind(8, signals=1),
    "family": Kind(1, steps_beneath=15),
    "fan_out": Kind(None, ("completed", "max_cost_units")),
    "metered": Kind(None, ("completed", "shared_budget")),
    "stacked": Kind(None, ("completed", "shared_budget")),
    "saga": Kind(None, ("cancelled",)),
}
OTHER_KINDS = {"child": Kind(5), "single": Kind(1)}
OTHER_KINDS |= dict.fromkeys(conversations.NAMES, Kind(None))


def build(app: Reins, pen: Pen) -> Reins:
    _add_handlers(app, pen)
    conversations.add_workflows(app, ATTEMPTS)

    def chain(name, length):
        flow = app.workflow(name).max_transitions(length).max_cost_units(length)
        for index in range(length):
            flow = flow.then("async_link" if index % 2 else "link")
        return flow

    narration = app.workflow("narration")
    for _ in range(10):
        narration = narration.then("link")
    mailbox = app.workflow("mailbox").max_cost_units(6)
    for index in range(3):
        mailbox = mailbox.then("link").wait_for_signal("mail", f"mail{index}").then("link")
    family = app.workflow("family").max_tree_cost_units(16).max_tree_workflows(3).then("link")
    fan_out = app.workflow("fan_out").max_cost_units(12).then("link")
    saga = app.workflow("saga").then("link", compensate="undo").then("link", compensate="undo")
    for flow in (
        chain("chain", 30),
        narration,
        chain("single", 1),
        mailbox.delay(0.05),
        family.start_workflows("items", chain("child", 5)).wait_for_workflows(),
        fan_out.for_each("items", "buy", "prices"),
        saga.wait_for_signal("never"),
        app.workflow("runaway").max_cost_units(15).then("again"),
        app.workflow("metered").charge_to(TENANT).then("link").then("buy"),
        app.workflow("stacked").charge_to(STACK).then("buy").then("buy"),
    ):
        app.register(flow)
    app.workflow("agent").version("1").max_cost_units(8).as_code(agent)
    return app


async def agent(run, state):
    for _ in range(3):
        first, second = await asyncio.gather(run.step("link", state), run.step("link", state))
        state = {"trail": first["trail"] + second["trail"][-1:]}
    await run.sleep(0.05)
    state = await run.step("link", state)
    mail = await run.wait_for_signal("mail")
    return await run.step("link", state) | {"mail0": mail}


def _narrate(ctx, pen: Pen, token: str) -> None:
    if ctx.last_checkpoint not in [None, *([ctx.key, earlier] for earlier in range(ctx.attempt))]:
        pen.complain(f"Attempt {ctx.attempt} of {ctx.key} has {ctx.last_checkpoint}.")
    ctx.checkpoint([ctx.key, ctx.attempt])
    ctx.emit(token[:6])
    time.sleep(random.uniform(0, 0.03))  # So that an attempt can be lost in mid-word.
    ctx.emit(token[6:])


def _add_handlers(app: Reins, pen: Pen) -> None:
    step = app.step(max_attempts=ATTEMPTS, backoff=[0.01])

    def extended(state, ctx):
        trail, token = state.get("trail", []), secrets.token_hex(6)
        pen.note("call", ctx.run_id, ctx.key, ctx.attempt, trail[-1] if trail else None, token)
        if state.get("is_streamed"):
            _narrate(ctx, pen, token)
        if random.random() < 0.01:
            raise ConnectionError("The provider hung up.")
        return {"trail": [*trail, token]}

    @step
    def link(state, ctx):
        result = extended(state, ctx)
        time.sleep(random.uniform(0, 0.005))
        return result

    @step
    async def async_link(state, ctx):
        result = extended(state, ctx)
        await asyncio.sleep(random.uniform(0, 0.005))
        return result

    @step
    def again(state, ctx):
        return link(state, ctx) | {"_next_step": "again"}

    @app.step(max_attempts=ATTEMPTS, backoff=[0.01], tenant_concurrency_limit=3)
    def buy(ctx):
        price = random.randint(1, 3)
        with ctx.spend(up_to=3, labels={"price": str(price)}) as hold:
            pen.note("paid", ctx.run_id, price)
            time.sleep(random.uniform(0, 0.005))
            if random.random() < 0.7:  # The clients correct the rest.
                hold.settle(price)

    @step
    def undo(ctx):
        pen.note("undone", ctx.original_key)

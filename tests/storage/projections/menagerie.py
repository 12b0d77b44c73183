"""Runs that between them put rows in every table, and ways to look at those tables."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

from reins import NonRetryableError
from reins.application.reins import runtime_of
from reins.infrastructure.maintenance import verifying
from reins.infrastructure.statistics import counting
from support.sql import execute

KEPT_BY_WORKERS = ("reins_workers", "reins_stream_turns", "reins_waitlists", "reins_rotations")
KEPT_BY_SENDERS = ("reins_inbox", "reins_mailbox", "reins_reserved_runs")
KEPT_BY_HANDLERS = ("reins_chunks", "reins_emitters", "reins_chunk_locks")
NOT_PROJECTIONS = (
    "reins_events",
    "reins_format",
    *KEPT_BY_SENDERS,
    *KEPT_BY_WORKERS,
    *KEPT_BY_HANDLERS,
)


def populate(app, sandbox):
    @app.step(cost_units=2, concurrency_group="models")
    def ask(ctx):
        with ctx.spend(up_to=10, labels={"model": "small"}) as hold:
            hold.settle(3, quantities={"tokens": 7})
        ctx.emit("yes")
        ctx.checkpoint("asked")
        return {"answer": "yes"}

    @app.step
    def break_down():
        raise NonRetryableError("no")

    @app.step
    def grow(state):
        """It writes enough for a snapshot to be taken."""
        turn = state.get("turn", 0) + 1
        return {"turn": turn, "text": str(turn) * 20_000, "_next_step": "grow"}

    limited = app.step(lambda: None, name="limited", rate_limit=(1, 86400))
    app.set_shared_budget("acme", 1000)
    app.set_budget_template("user:*", 1)
    app.set_group_capacity("models", 50)
    app.pause_queue("later")

    asks = app.workflow("asks").then(ask)
    waits = (
        app.workflow("waits").max_transitions(2).max_cost_units(50).then(ask).wait_for_signal("go")
    )
    family = app.workflow("family").max_tree_cost_units(100).charge_to("acme")
    app.schedule("yearly", asks, cron="0 0 1 1 *")

    @app.workflow("coded").max_state_bytes(1000).as_code
    async def coded(run, state):
        run.set_state(reply=await run.step(ask))
        await run.wait_for_signal("go")

    @app.workflow("chat").as_code
    async def chat(run, state):
        (await run.receive("say")).reply("yes")
        await run.wait_for_signal("go")

    items = {"items": [1, 2]}
    runs = SimpleNamespace(
        done=asks.charge_to("acme").idempotency_key("once").dispatch(tags={"team": "a"}),
        failed=app.workflow("breaks").then(break_down).dispatch(),
        stopped=app.workflow("grows").max_transitions(4).then(grow).dispatch(),
        over_budget=asks.charge_to("user:7").dispatch(),
        asleep=app.workflow("sleeps").delay(86400).then(ask).dispatch(),
        queued=asks.on_queue("later").dispatch(),
        throttled=app.workflow("throttled").then(limited).then(limited).dispatch(),
        ended_tree=family.start_workflows("items", asks).wait_for_workflows().dispatch(items),
        open_tree=family.start_workflows("items", waits).wait_for_workflows().dispatch(items),
        coded=coded.dispatch(),
        chat=app.signal(app.session(chat, "chat:1"), "say").run_id,
    )
    sandbox.run_until_idle()
    runs.fork = app.fork(runs.done, at=1)
    sandbox.run_until_idle()
    app.cancel(erased := app.workflow("erased").then(ask).dispatch())
    app.purge(erased)
    counting.catch_up(runtime_of(app).store)
    return runs


def differences(app):
    return verifying.verify(runtime_of(app).store)


def tables(url):
    if url.startswith("sqlite:///"):
        return [n for (n,) in execute(url, "SELECT name FROM sqlite_master WHERE type = 'table'")]
    return [
        n for (n,) in execute(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    ]


def projections(url):
    return [
        name for name in tables(url) if name.startswith("reins") and name not in NOT_PROJECTIONS
    ]


def contents(url, names):
    return {name: sorted(execute(url, f"SELECT * FROM {name}"), key=repr) for name in names}


def raw(url):
    """On SQLite all bytes of the files, free pages included. On PostgreSQL, of every row."""
    if url.startswith("sqlite:///"):
        path = Path(url.removeprefix("sqlite:///"))
        # In another process, because closing the file here would release SQLite's locks on it.
        files = path.parent.glob(f"{path.name}*")
        return subprocess.run(["cat", *files], capture_output=True, check=True).stdout
    rows = (row for found in contents(url, tables(url)).values() for row in found)
    return b" ".join(v if isinstance(v, bytes) else str(v).encode() for row in rows for v in row)

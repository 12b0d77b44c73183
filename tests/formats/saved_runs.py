"""Brings runs of every kind to where they are saved. Each is known by its idempotency key."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import psycopg

from reins import Reins, Worker
from reins.application.reins import runtime_of

from .saved_app import VALUES, define

_LONG_AGO = datetime(2024, 1, 15, 12, tzinfo=UTC)
"""So that every timer and lease has run out, whenever the runs are opened."""


def make_runs(url):
    """Returns the exports."""
    with _app_of_long_ago(url) as app:
        made = define(app, is_repaired=False)

        def start(key, workflow, **state):
            state = {"numbers": [1, 2]} | state
            return app.dispatch(made.workflows[workflow], state, key, tags={"saved": "yes"})

        _settings(app, made)
        _ended_and_waiting(app, start)
        _blocked(app, start, url)
        _copies(app, start)
        _refused_signal(app, start, url)
        _interrupted(app, start, made)
        exports = [app.export(run.id) for run in app.list_workflows()][::-1]
        _letters(app, made, url)
    return exports


def make_one_run(url, key):
    with _app_of_long_ago(url, key) as app:
        made = define(app, is_repaired=False)
        run_id = app.dispatch(made.workflows["child"], VALUES, "encrypted")
        with _connection(url) as connection:
            app.signal(run_id, "go", connection=connection)


def _app_of_long_ago(url, key=None):
    app = Reins(url, encryption_key=key)
    clock = runtime_of(app).clock
    clock.advance(_LONG_AGO.timestamp() - clock._read())
    return app


def _work(app):
    Worker(app).run_until_idle()


def _settings(app, made):
    app.set_shared_budget("tenant", 1000)
    app.set_shared_budget("monthly", 10, per="month", timezone="Europe/Paris")
    app.set_group_capacity("api", 2)
    app.pause_queue("held", "For the record.")
    app.register(made.workflows["simple"])
    app.schedule("yearly", "simple", "0 0 1 3 *", "Europe/Paris", {"ticked": True})


def _ended_and_waiting(app, start):
    for name in ("timer", "retrying", "failing", "deferring", "thrifty", "family", "elsewhere"):
        start(name, name)
    start("values", "simple", **VALUES)
    start("held back", "grouped")
    start("overrun", "overrun")
    whole, waiting, deciding = (start(key, "everything") for key in ("whole", "signal", "decision"))
    for run_id in (whole, deciding):
        app.signal(run_id, "paid", {"amount": 5}, "payment-1")
        app.signal(run_id, "b", 2)
    for run_id in (whole, deciding, waiting):
        app.signal(run_id, "a", 1)
    for key, workflow in (("compensated", "saga"), ("code ended", "agent")):
        app.signal(start(key, workflow), "go", {"now": True})
    for key, workflow in (("compensating", "saga"), ("code", "agent"), ("unwinding", "patched")):
        start(key, workflow)
    app.pause(start("paused", "simple"), "For the record.")
    app.cancel(start("cancelled", "child"), "For the record.")
    revived, raised, long = (
        start("retried", "failing"),
        start("raised", "thrifty"),
        start("long", "child"),
    )
    for _ in range(4):  # Enough for a snapshot.
        app.signal(long, "unheard", bytes(16_000))
    _work(app)
    app.approve(whole, {"by": "the record"})
    app.pause(long)
    app.resume(long)
    app.retry(revived)
    app.raise_budget(raised, max_cost_units=2)
    _work(app)


def _blocked(app, start, url):
    run_id = start("unblocked", "patched")
    _work(app)
    with _app_of_long_ago(url) as other:

        @other.workflow("patched").as_code
        async def unfit(run, state):
            await run.sleep(1)

        app.signal(run_id, "go")
        _work(other)
    _work(app)
    app.set_current("patched", app.workflow_status(run_id).definition_hash)


def _copies(app, start):
    app.fork(app.find_run("code ended"), at=1, state={"numbers": [5]})
    run_id = start("imported", "simple")
    document = app.export(run_id)
    _work(app)
    app.purge(run_id)
    app.import_run(document)


def _refused_signal(app, start, url):
    run_id = start("narrow", "narrow")
    with _connection(url) as connection:
        app.signal(run_id, "go", {"too much": bytes(50)}, connection=connection)


def _interrupted(app, start, made):
    """No worker comes after this one, which leaves an attempt and its hold open."""
    start("in flight", "fan", numbers=[1, 2, 3])
    with Worker(app, grace_seconds=0):
        assert made.is_hanging.wait(60)
    made.let_go.set()
    for key in ("compensating", "unwinding"):
        app.cancel(app.find_run(key))
    start("queued", "simple")


def _letters(app, made, url):
    with _connection(url) as connection:
        run_id = app.dispatch(
            made.workflows["child"].version("v2"), None, "letter", connection=connection
        )
        app.signal(run_id, "go", {"by": "letter"}, connection=connection)


def _connection(url):
    if url.startswith("sqlite"):
        return closing(sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None))
    return psycopg.connect(url, autocommit=True)

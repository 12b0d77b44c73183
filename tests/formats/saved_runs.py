"""Brings runs of every new kind to where they are saved. Each is known by its idempotency key."""

from contextlib import closing
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

from reins import Reins, Worker
from reins.application.history import exports
from reins.application.reins import runtime_of
from reins.infrastructure.maintenance import retention
from reins.interfaces.web.sign_outs import SignOuts
from support import sql
from support.waiting import eventually

from .second_app import DAY, KEYS, LATER, define

_LONG_AGO = datetime(2024, 1, 15, 12, tzinfo=UTC)
"""So that every timer and lease has run out, whenever the runs are opened."""
_PATIENCE = 120


class _Maker:
    def __init__(self, app):
        self.app, self.made, self.receipts = app, define(app, is_repaired=False), {}

    def start(self, key, workflow, state=None, **options):
        return self.app.dispatch(self.made.workflows[workflow], state, key, **options)

    def say(self, text, workflow, key, connection=None, **options):
        session = self.app.session(self.made.workflows[workflow], key, {"rounds": 0}, **options)
        self.receipts[text] = self.app.signal(session, "say", text, text, connection=connection).id

    def work(self):
        Worker(self.app).run_until_idle()

    def wait_for(self, run_id, event_type):
        eventually(lambda: event_type in {e.type for e in self.app.history(run_id)}, _PATIENCE)


def make_runs(url, *, is_encrypted=False):
    """Returns the exports, and each message's receipt. Encrypted, it is left with two keys."""
    with app_at(_LONG_AGO - timedelta(days=30), url, KEYS[1] if is_encrypted else None) as app:
        maker = _Maker(app)
        _settings(maker)
        _swept(maker)
        _spending(maker)
    with app_at(_LONG_AGO, url, list(KEYS) if is_encrypted else None) as app:
        maker = _Maker(app)
        _copies(maker)
        _waiting(maker)
        _sessions(maker)
        _holds(maker)
        maker.start("queued", "dear", tenant="beta")
        maker.say("unread", "chat", "chat:1", tenant="acme", charge_to="user:1")
        with patch.object(exports, "MOST_BYTES_MADE_WHOLE", 0):  # So that one keeps its deltas.
            documents = [app.export(run.id) for run in app.list_workflows()][::-1]
        with closing(sql.connect(url)) as connection:
            maker.say("letter", "once", "once:2", connection)
    return documents, maker.receipts


def app_at(moment, url, keys):
    app = Reins(url, encryption_key=keys)
    clock = runtime_of(app).clock
    clock.advance(moment.timestamp() - clock._read())
    return app


def _settings(maker):
    app = maker.app
    app.set_cost_unit("usd")
    app.set_shared_budget("org", 1000, warn_at=0.01)
    app.set_shared_budget("team", 100)
    app.set_shared_budget("tight", 3)
    app.set_budget_template("user:*", 50, per="month", timezone="Europe/Paris")
    app.top_up("org", 500, "For the record.", "top-up-1")
    app.register(maker.made.workflows["dear"])
    app.schedule("yearly", "dear", "0 0 1 3 *", overlap="skip", tenant="acme")
    SignOuts(runtime_of(app)).add("a cookie")


def _swept(maker):
    runtime = runtime_of(maker.app)
    maker.start("swept", "guessing", tenant="gone", charge_to="org")
    maker.work()
    maker.app.set_retention(0)
    for _ in range(2):  # The second merges the tombstones.
        runtime.clock.advance(60)
        retention.Sweeper(runtime.store, lambda: None).sweep(0, retention.Share())
    maker.app.set_retention(365 * 80 * DAY)


def _spending(maker):
    app = maker.app
    maker.start("estimated", "guessing", tenant="acme", charge_to=["org", "user:1"])
    corrected, saga = maker.start("corrected", "guessing"), maker.start("refunded", "saga")
    maker.start("stopped", "dear", charge_to=["org", "tight"])
    maker.start("started", "dear", start_at=runtime_of(app).clock.now() + timedelta(days=1))
    maker.work()
    (charge,) = app.charges(run_id=corrected, kind="hold")
    app.correct_charge(charge.id, 6, "For the record.")
    app.cancel(saga)
    maker.work()


def _copies(maker):
    app = maker.app
    maker.start("nested", "nested")
    run_id = maker.start("reimported", "guessing", charge_to="org")
    maker.work()
    app.fork(max(run.id for run in app.list_workflows(name="nested")), at=1)
    document = app.export(run_id)
    (charge,) = app.charges(run_id=run_id, kind="hold")
    app.correct_charge(charge.id, 7)  # The export lacks this, so the tombstone keeps it.
    app.purge(run_id)
    app.import_run(document)
    unbegun = maker.start("moved", "dear", start_at=LATER)
    document = app.export(unbegun)
    app.cancel(unbegun)
    app.purge(unbegun)
    app.cancel(app.import_run(document))
    app.purge(unbegun)  # This tombstone keeps the course that began with the import.


def _waiting(maker):
    maker.start("not started", "dear", start_at=LATER)
    maker.start("growing", "growing", {"page": {"lines": [f"line {n}" for n in range(500)]}})
    maker.start("careful", "careful")
    maker.start("resumable", "resumable")
    for key in ("served", "parked"):
        maker.start(key, "rationed", tenant="acme")
    maker.work()


def _sessions(maker):
    for text in ("one", "two", "three"):
        maker.say(text, "chat", "chat:1", tenant="acme", charge_to="user:1")
    for text in ("first", "second"):
        maker.say(text, "once", "once:1")
    maker.say("too dear", "delegating", "delegating:1", charge_to="tight")
    maker.work()


def _holds(maker):
    """No worker comes after this one, which leaves a hold open and another waiting for it.

    The open one's handler is never let go, since it would settle even after its worker has stopped.
    """
    app, made = maker.app, maker.made

    def ask(key):
        return maker.start(key, "keeper", {"up_to": 60}, charge_to="team")

    with Worker(app, grace_seconds=0):
        parent = maker.start("parent", "parent", {"up_to": 1}, charge_to="org")
        (child,) = eventually(lambda: made.holding, _PATIENCE)
        app.cancel(parent)
        maker.wait_for(child, "Cancelled")
        made.let_go[child].set()
        maker.wait_for(first := ask("held"), "HoldPlaced")
        maker.wait_for(second := ask("holding"), "HoldQueued")
        made.let_go[first].set()
        maker.wait_for(first, "Completed")
        eventually(lambda: second in made.holding, _PATIENCE)
        maker.wait_for(ask("in line"), "HoldQueued")

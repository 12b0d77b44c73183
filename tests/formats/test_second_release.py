"""What release 0.2 stored is read as it was then, and its unfinished runs are finished."""

import json
import runpy
import sys

import pytest

from reins import BudgetExceededError, Reins, Worker
from reins.application.reins import runtime_of
from reins.infrastructure.maintenance import verifying
from support.sql import execute

from . import kept
from .second_app import KEYS, define

CANCELLED = {"refunded", "parent"}
ANSWERED = ("one", "two", "three", "first", "second")


@pytest.fixture(params=["sqlite", "encrypted", "postgres"])
def saved(request):
    """The app on a saved database, and what that release read from it."""
    name = request.param
    url = request.getfixturevalue("postgres_url" if name == "postgres" else "sqlite_url")
    kept.SECOND.restore(url, None if name == "postgres" else f"{name}.db.gz")
    with Reins(url, encryption_key=list(KEYS) if name == "encrypted" else None) as app:
        yield app, kept.SECOND.read_json(f"{name}.json.gz")


def finish(app):
    """Do what an operator would, until only the chat is left."""
    for run in [*app.list_workflows(status="paused")]:
        app.resume(run.id)
    app.top_up("tight", 10)
    app.top_up("team", 100)
    Worker(app).run_until_idle()
    careful = app.find_run("careful")
    assert [gate.about for gate in app.workflow_status(careful).decisions] == [{"amount": 5}]
    app.approve(careful)
    Worker(app).run_until_idle()


def check_endings(app, keys):
    endings = {key: app.workflow_status(app.find_run(key)).status for key in keys}
    assert endings == {key: "cancelled" if key in CANCELLED else "completed" for key in keys}
    assert app.result(app.find_run("careful"), 0)["picked"] == "Voucher"
    lines = app.result(app.find_run("growing"), 0)["page"]["lines"]
    assert lines == [f"line {number}" for number in range(503)]
    assert verifying.verify(runtime_of(app).store) == []


def keys_of(readings):
    return {facts["key"] for facts in readings["runs"].values()} - {None}


def test_a_saved_database_reads_as_it_did_and_its_runs_are_finished(saved):
    app, readings = saved
    receipts, made = readings.pop("receipts"), define(app, is_repaired=True)

    assert verifying.verify(runtime_of(app).store) == []
    assert json.loads(json.dumps(kept.readings(app, readings["runs"]))) == readings
    assert "".join(chunk.value for chunk in app.stream(receipts["three"])) == "You said three"
    with pytest.raises(BudgetExceededError):
        app.signal(app.session("delegating", "delegating:1", charge_to="tight"), "say")

    chat = app.session("chat", "chat:1", tenant="acme", charge_to="user:1")
    assert app.signal(chat, "say", "again", "one").id == receipts["one"]
    bye = app.signal(chat, "say", "bye")
    finish(app)

    check_endings(app, keys_of(readings))
    assert sorted(made.calls) == ["letter", "unread"]
    for text in (*ANSWERED, *made.calls):
        assert app.wait_for_reply(receipts[text], 0) == f"You said {text}"
    assert app.result(bye.run_id, 0) == {"rounds": 2}
    resumed = app.find_run("resumable")
    assert app.result(resumed, 0)["resumed_at"] == {"page": 7}
    assert [chunk.value for chunk in app.stream(resumed)] == ["whole"]
    assert app.count_workflows(tags={"schedule": "yearly"}, tenant="acme") == 1
    assert app.count_workflows(status=["completed", "cancelled"]) == app.count_workflows()
    app.top_up("org", 500, idempotency_key="top-up-1")
    assert app.shared_budget("org").max_cost_units == 1500
    app.dispatch(made.workflows["dear"], charge_to="user:2")
    Worker(app).run_until_idle()
    assert app.shared_budget("user:2").max_cost_units == 50


def test_saved_exports_are_imported_and_finished(sqlite_url):
    readings, documents = map(kept.SECOND.read_json, ("sqlite.json.gz", "exports.json.gz"))
    with Reins(sqlite_url) as app:
        define(app, is_repaired=True)
        for name, limit in {"org": 1500, "team": 100, "tight": 3, "user:1": 50}.items():
            app.set_shared_budget(name, limit)

        run_ids = [app.import_run(document) for document in documents]

        assert {document["format"] for document in documents} == {1, 2}
        assert sorted(run_ids) == [*readings["runs"]]
        for run_id, facts in readings["runs"].items():
            read = kept.facts(app.replay(run_id, at=facts["events"]))
            own = {name: value for name, value in facts["budget"].items() if name[:5] != "tree_"}
            assert read == facts | {"budget": own}
        finish(app)
        check_endings(app, keys_of(readings))


def test_the_same_definitions_still_have_the_saved_hashes(offline):
    runs = kept.SECOND.read_json("sqlite.json.gz")["runs"].values()
    workflows = define(offline, is_repaired=True).workflows

    defined = {(name, workflow.definition_hash) for name, workflow in workflows.items()}
    assert defined <= {(run["workflow"], run["definition_hash"]) for run in runs}


def test_its_migration_is_never_edited():
    assert kept.SECOND.read_json("scripts.json").items() <= kept.script_digests().items()


def test_a_saved_database_comes_to_have_the_routines_of_a_new_one(postgres_url):
    """If this fails, a routine was changed with no migration."""

    def routines():
        with Reins(postgres_url) as app:
            app.find_run("any")
        query = "SELECT pg_get_functiondef(oid) FROM pg_proc WHERE proname LIKE 'reins%'"
        return set(execute(postgres_url, query))

    new = routines()
    kept.SECOND.restore(postgres_url)

    assert routines() == new


def test_the_saved_data_is_not_made_again_by_accident(monkeypatch, tmp_path):
    monkeypatch.setattr(kept, "SECOND", kept.Release(tmp_path))
    monkeypatch.setattr(sys, "argv", ["formats", "data"])

    with pytest.raises(SystemExit, match="--overwrite"):
        runpy.run_module("formats")

    assert not [*tmp_path.iterdir()]

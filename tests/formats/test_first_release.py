"""What the first release stored is read as it was then, and its unfinished runs are finished."""

import pytest

from reins import Reins, Worker
from reins.application.reins import runtime_of
from reins.infrastructure.maintenance import verifying
from reins.infrastructure.maintenance.rekeying import Rekeying
from support.sql import USE_OF_ALL_TABLES, execute, role_with, with_settings

from . import kept
from .first_app import KEY, VALUES, define

_NOTE = "a note from note"
_WHOLE = {
    "doubled": [2, 4],
    "payment": {"amount": 5},
    "heard": {"a": 1, "b": 2},
    "workflow_results": [{"item": 1}, {"item": 2}],
}
_AGENT = {"doubled": [2, 4], "caught": True, "children": [{"item": 1}]}
ENDINGS = {
    "whole": ("completed", _WHOLE),
    "signal": ("completed", _WHOLE),
    "decision": ("completed", _WHOLE),
    "values": ("completed", VALUES),
    "queued": ("completed", {"notes": [_NOTE]}),
    "elsewhere": ("completed", {"notes": [_NOTE]}),
    "paused": ("completed", {"notes": [_NOTE]}),
    "imported": ("completed", {"notes": [_NOTE]}),
    "long": ("completed", {"notes": [_NOTE]}),
    "timer": ("completed", {"notes": [_NOTE, "a note from note_2"]}),
    "thrifty": ("completed", {"notes": [_NOTE, "a note from note_2"]}),
    "raised": ("completed", {"notes": [_NOTE, "a note from note_2"]}),
    "retrying": ("completed", {"notes": [_NOTE], "repaired": True}),
    "failing": ("completed", {"notes": [_NOTE], "repaired": True}),
    "retried": ("completed", {"notes": [_NOTE], "repaired": True}),
    "deferring": ("completed", {}),
    "narrow": ("completed", {}),
    "family": ("completed", {}),
    "held back": ("completed", {"out": [1, 2]}),
    "in flight": ("completed", {"out": [2, 4, 6]}),
    "code ended": ("completed", _AGENT),
    "code": ("completed", _AGENT),
    "unblocked": ("completed", {"is_new": True}),
    "compensated": ("failed", {}),
    "compensating": ("cancelled", {}),
    "unwinding": ("cancelled", {}),
    "overrun": ("cancelled", {}),
    "cancelled": ("cancelled", {}),
}
_ANSWERS = {"paid": {"amount": 5}, "b": 2, "go": {}}


@pytest.fixture
def restored(url):
    kept.FIRST.restore(url)


def finish(app):
    """Do what an operator would, until every run has ended."""
    app.resume_queue("held")
    for _ in range(10):
        for run in [*app.list_workflows()]:
            pending = app.workflow_status(run.id).pending
            if run.error_type == "budget_exceeded":
                app.raise_budget(run.id, max_cost_units=2)
            elif run.error_type == "OSError":
                app.retry(run.id)
            elif run.status == "paused":
                app.resume(run.id)
            elif pending and pending.kind == "decision":
                app.approve(run.id)
            elif pending and pending.kind == "signal":
                app.signal(run.id, pending.signals[0], _ANSWERS[pending.signals[0]])
        Worker(app).run_until_idle()
        if all(run.status.has_ended for run in app.list_workflows()):
            return
    pytest.fail(f"Unfinished: {[run for run in app.list_workflows() if not run.status.has_ended]}")


def check_endings(app, made):
    for key, (ending, state) in ENDINGS.items():
        status = app.workflow_status(app.find_run(key))
        assert (key, status.status) == (key, ending)
        assert {name: status.state[name] for name in state} == state
    state = app.result(app.find_run("code"))
    assert state["after"] == state["before"]
    assert repr(app.result(app.find_run("values"))["times"]) == repr(VALUES["times"])

    def calls(key):
        return [call[1:] for call in made.calls if call[0] == app.find_run(key)]

    assert sorted(calls("in flight")) == [("slow", 2), ("slow", 3)]
    assert calls("retrying") == calls("failing") == [("fragile", None)]
    assert calls("compensating") == calls("unwinding") == [("undo", None)]
    assert calls("code") == calls("whole") == []
    # Three items, two settled holds, the hold that was settled before, and the lost one in full.
    assert app.workflow_status(app.find_run("in flight")).budget["cost_units"] == 3 + 2 + 1 + 5
    assert list(verifying.verify(runtime_of(app).store)) == []


@pytest.mark.usefixtures("restored")
def test_a_saved_database_reads_as_it_did(app, url):
    saved = kept.FIRST.saved_facts(url)

    assert {run_id: kept.facts(app.workflow_status(run_id)) for run_id in saved} == saved
    assert all(app.replay(run_id).state == app.workflow_status(run_id).state for run_id in saved)
    assert list(verifying.verify(runtime_of(app).store)) == []


def test_its_migration_is_never_edited():
    released = {
        "postgres/migrations/0001_initial.sql": "d6163f9435385a03",
        "sqlite/migrations/0001_initial.sql": "ae75f94df7774fc8",
        "database/views.sql": "6913b72bf6277316",
    }

    assert released.items() <= kept.script_digests().items()


def test_the_same_definitions_still_have_the_saved_hashes(sqlite_url):
    workflows = define(Reins(sqlite_url), is_repaired=True).workflows
    saved = {
        run["workflow"]: run["definition_hash"]
        for run in kept.FIRST.read_json("sqlite.json").values()
    }

    assert {name: saved[name] for name in workflows} == {
        name: workflow.definition_hash for name, workflow in workflows.items()
    }


@pytest.mark.usefixtures("restored")
def test_the_runs_in_a_saved_database_are_finished(app):
    made = define(app, is_repaired=True)

    finish(app)

    check_endings(app, made)
    assert app.result(app.find_run("letter"))["by"] == "letter"
    assert len([*app.list_workflows(tags={"schedule": "yearly"})]) == 1
    charged = [app.workflow_status(run.id) for run in app.list_workflows()]
    spent = sum(run.budget["cost_units"] for run in charged if run.shared_budget == "tenant")
    assert app.shared_budget("tenant").cost_units == spent


def test_other_roles_keep_their_rights_and_gain_none(postgres_url):
    kept.FIRST.restore(postgres_url)
    with (
        role_with(postgres_url, USE_OF_ALL_TABLES) as worker,
        role_with(postgres_url, "SELECT ON reins_run_counts") as panel,
    ):
        with Reins(postgres_url) as owner:
            owner.find_run("any")

        rights = "SELECT tablename FROM pg_tables WHERE tablename LIKE 'reins%' AND {}"
        assert not execute(
            postgres_url, rights.format(f"has_table_privilege('{panel}', tablename, 'SELECT')")
        )
        assert not execute(
            postgres_url, rights.format(f"NOT has_table_privilege('{worker}', tablename, 'DELETE')")
        )
        with Reins(with_settings(postgres_url, role=worker)) as app:
            made = define(app, is_repaired=True)
            finish(app)
            check_endings(app, made)


def test_saved_exports_are_imported_and_finished(app):
    made, saved = define(app, is_repaired=True), kept.FIRST.read_json("sqlite.json")
    app.set_shared_budget("tenant", 1000)
    app.register(made.workflows["simple"])

    assert [app.import_run(document) for document in kept.FIRST.read_json("exports.json.gz")] == [
        *saved
    ]
    for run_id, facts in saved.items():
        read = kept.facts(app.replay(run_id, at=facts["events"]))
        own = {name: value for name, value in facts["budget"].items() if name[:5] != "tree_"}
        assert read == facts | {"budget": own}
    finish(app)

    check_endings(app, made)


@pytest.mark.parametrize("key", [KEY, "A" * 43 + "="], ids=["its own", "rotated"])
def test_a_saved_encrypted_database_is_opened_with_its_key(sqlite_url, key):
    kept.FIRST.restore(sqlite_url, "encrypted.db.gz")
    if key != KEY:
        with Reins(sqlite_url, encryption_key=[key, KEY]) as app:
            Rekeying(runtime_of(app).database, progress=id).run(on_waiting=list)
    with Reins(sqlite_url, encryption_key=key) as app:
        define(app, is_repaired=True)
        Worker(app).run_until_idle()

        assert app.result(app.find_run("encrypted")) == VALUES | {"notes": [_NOTE], "done": True}

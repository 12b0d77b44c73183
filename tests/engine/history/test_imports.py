"""Each import goes from one kind of store to the other."""

import json
import math
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

from reins import ArgumentError, IdempotencyConflictError, Reins, RunStateError, Worker
from reins.application.reins import runtime_of
from reins.testing import Sandbox

from .specimens import KINDS, STATE, Specimens, assert_tables_match_the_log

VALUES = {
    "plain": [None, True, 0, 1.0, -0.0, 0.1, math.inf, math.nan, "", "nul\0 \u2028 日本 🙂"],
    "integers": [2**53 + 1, -(2**64) - 1, 10**400],
    "bytes": b"\x00\xff",
    "order": {"z": 1, "a": 2, 1: "number", "1": "text", b"k": None, date(2026, 1, 1): None},
    "sets": [set(), {1, 2, 3}, {Decimal("1.0")}],
    "decimals": [Decimal("1.50"), Decimal("-0.00"), Decimal("NaN"), Decimal("1E+999")],
    "uuid": UUID(int=7),
    "times": [
        date.min,
        time(1, 2, 3, 4),
        timedelta(days=-1, microseconds=1),
        datetime(2026, 1, 1),
        datetime(2026, 1, 1, tzinfo=UTC),
        datetime(2026, 1, 1, tzinfo=timezone(timedelta(hours=5, minutes=45))),
        datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    ],
    "deep": json.loads("[" * 95 + "]" * 95),
}


def as_text_and_back(document):
    return json.loads(json.dumps(document, allow_nan=False))


def test_an_ended_run_arrives_as_it_was_and_gains_no_event(app, specimens, other):
    for kind in KINDS:
        run_id = specimens.finished(kind, idempotency_key=kind, tags={"kind": kind})
        for each in (run_id, *(child.id for child in app.list_workflows(parent_id=run_id))):
            assert other.import_run(as_text_and_back(app.export(each))) == each

        assert other.history(run_id) == app.history(run_id)
        assert other.workflow_status(run_id) == app.workflow_status(run_id)
        assert other.export(run_id) == app.export(run_id)
        assert other.dispatch(other.workflow("any").delay(1), idempotency_key=kind) == run_id
        assert [*other.list_workflows(tags={"kind": kind})] == [
            *app.list_workflows(tags={"kind": kind})
        ]


def test_every_value_survives_in_every_place_that_holds_one(app, other):
    echo = app.step(lambda item: item, name="echo")
    workflow = app.workflow("values").for_each("items", echo, "out").wait_for_signal("go", "sent")
    run_id = workflow.dispatch({"items": [VALUES], "vast": 7**9000})
    app.signal(run_id, "go", VALUES)
    Worker(app).run_until_idle()

    other.import_run(as_text_and_back(app.export(run_id)))

    state = other.result(run_id)
    assert state.pop("vast") == 7**9000
    assert repr(state) == repr({"items": [VALUES], "out": [VALUES], "sent": VALUES})
    assert other.history(run_id) == app.history(run_id)


def test_a_run_exported_in_mid_item_is_paused_and_repeats_only_that_item(app, specimens, other):
    documents, there = [], Specimens(other)
    specimens.during_item = lambda ctx, item: (
        item == "b" and documents.append(app.export(ctx.run_id))
    )
    run_ids = [specimens.finished(kind) for kind in KINDS]

    for document in documents:
        other.import_run(as_text_and_back(document))
    there.work()
    assert {other.workflow_status(run_id).status for run_id in run_ids} == {"paused"}
    assert there.calls == {}
    for run_id in run_ids:
        other.resume(run_id)
    there.finish(run_ids)

    for run_id in run_ids:
        assert other.result(run_id, 0) == app.result(run_id)
        assert sorted(there.calls[run_id]) == ["b", "c", "finish"]
        # Nobody here knows what became of the hold that was open, so it is charged in full.
        for usage in ("cost_units", "tree_cost_units"):
            spent = [each.workflow_status(run_id).budget[usage] for each in (app, other)]
            assert spent[1] == spent[0] + 10


@pytest.mark.parametrize("order", [1, -1])
def test_a_parent_and_the_children_that_it_waits_for_arrive_in_any_order(app, other, order):
    child = app.workflow("child").wait_for_signal("go", "word")
    parent = app.workflow("parent").start_workflows("items", child).wait_for_workflows()
    run_id = parent.dispatch({"items": [1, 2]})
    Worker(app).run_until_idle()
    first, second = app.workflow_status(run_id).state["started_workflow_ids"]
    app.signal(first, "go", "early")

    for each in (run_id, first, second)[::order]:
        other.import_run(app.export(each))
        Worker(other).run_until_idle()
    other.signal(second, "go", "late")
    other.resume(run_id)
    other.resume(second)
    Worker(other).run_until_idle()

    words = [result["word"] for result in other.result(run_id, 0)["workflow_results"]]
    assert words == ["early", "late"]


def test_a_shared_budget_counts_what_arrives_and_must_exist_to_go_on(app, specimens, other):
    app.set_shared_budget("tenant", 100)
    run_id = specimens.steps.dispatch(STATE, charge_to="tenant")
    specimens.work()
    spent = app.workflow_status(run_id).budget["cost_units"]

    other.import_run(app.export(run_id))
    with pytest.raises(ArgumentError, match="tenant"):
        other.resume(run_id)
    other.set_shared_budget("tenant", spent)
    other.resume(run_id)
    Specimens(other).finish([run_id])

    assert other.workflow_status(run_id).failure.limit == "shared_budget"
    assert other.shared_budget("tenant").cost_units == spent


def test_what_was_spent_in_an_earlier_period_is_not_charged_to_this_one(empty):
    work = empty.step(lambda: None, name="work", cost_units=5)
    workflow = empty.workflow("slow").then(work).delay(3 * 86400).then(work, cost_units=2)
    with Sandbox(empty) as sandbox:
        empty.set_shared_budget("daily", 10, per="day")
        sandbox.result(run_id := workflow.dispatch(charge_to="daily"))
        document = empty.export(run_id)

    with Sandbox(empty) as sandbox:
        sandbox.jump(3 * 86400)
        empty.set_shared_budget("daily", 10, per="day")
        empty.import_run(document)

        assert empty.shared_budget("daily").cost_units == 2
        assert_tables_match_the_log(empty)


def test_a_deadline_waits_for_the_resume(empty):
    document = empty.export(
        empty.workflow("urgent").must_complete_within(60).wait_for_signal("go").dispatch()
    )
    with Sandbox(empty) as sandbox:
        sandbox.jump(3600)
        run_id = empty.import_run(document)
        sandbox.advance(3600)
        empty.resume(run_id)
        assert empty.workflow_status(run_id).status == "waiting_for_signal"

        sandbox.advance(61)
        assert empty.workflow_status(run_id).failure.kind == "deadline_exceeded"


def test_an_import_changes_no_names_current_definition(app, other):
    ours = other.register(other.workflow("order").version("ours").wait_for_signal("go"))
    Worker(other).run_until_idle()

    other.import_run(app.export(app.workflow("order").version("theirs").delay(9).dispatch()))

    with Reins(runtime_of(other).url) as client:
        status = client.workflow_status(client.dispatch("order"))
    assert status.definition_hash == ours.definition_hash


def test_a_purged_run_can_be_brought_back_and_its_spending_counts_once(app, specimens):
    run_id = specimens.finished("steps", idempotency_key="once")
    spent = app.workflow_status(run_id).budget["tree_cost_units"]
    documents = [app.export(run.id) for run in app.list_workflows()]

    app.purge(run_id)

    assert [app.export(app.import_run(document)) for document in documents] == documents
    assert app.find_run("once") == run_id
    assert app.workflow_status(run_id).budget["tree_cost_units"] == spent
    assert_tables_match_the_log(app)


def test_a_signal_that_was_refused_after_the_end_is_streamed_and_imported(empty, sqlite_url):
    workflow = empty.workflow("once").wait_for_signal("go")
    run_id = workflow.dispatch()
    with closing(sqlite3.connect(sqlite_url.removeprefix("sqlite:///"))) as connection, connection:
        connection.execute("BEGIN")
        for _ in range(2):
            empty.signal(run_id, "go", connection=connection)

    assert [event.type for event in empty.events()][-2:] == ["Completed", "SignalRefused"]
    document = empty.export(run_id)
    with Sandbox(empty):
        assert empty.export(empty.import_run(document)) == document


def test_an_encrypted_database_takes_and_gives_plain_exports(url, exported):
    with Reins(url, encryption_key="A" * 43 + "=") as app:
        assert app.export(app.import_run(exported["code"])) == exported["code"]
        assert next(app.events()).state == STATE


def test_a_taken_key_refuses_the_whole_import(app, exported):
    holder = app.workflow("holder").delay(60).dispatch(idempotency_key="k")
    position = runtime_of(app).database.fetch("last_position")

    with pytest.raises(IdempotencyConflictError, match="'k'"):
        app.import_run(exported["steps"])

    assert runtime_of(app).database.fetch("last_position") == position
    assert [run.id for run in app.list_workflows()] == [holder]


def test_of_several_imports_of_one_run_at_once_one_succeeds(url, app, exported):
    def attempt(_):
        with Reins(url) as own:
            try:
                return own.import_run(exported["steps"])
            except RunStateError as error:
                return str(error)

    with ThreadPoolExecutor(4) as pool:
        outcomes = sorted(pool.map(attempt, range(4)))

    run_id = exported["steps"]["id"]
    assert outcomes == [run_id] + [f"Run {run_id} is already in this database."] * 3
    assert app.export(run_id) == exported["steps"]

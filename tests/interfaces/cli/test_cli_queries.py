"""Status, list, timeline and export."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from reins import NonRetryableError, Worker


@pytest.fixture
def priced(app):
    @app.step(cost_units=3)
    def draft(state):
        if state.get("broken"):
            raise NonRetryableError("the printer is on fire")
        return {"price": Decimal("1.50")}

    return app.workflow("priced").version("v2").max_cost_units(4).then(draft)


def ended(app, workflow, state=None, **options):
    run_id = workflow.dispatch(state, **options)
    Worker(app).run_until_idle()
    return run_id


def listed(cli, *options):
    return [run["id"] for run in cli("workflow", "list", "--json", *options).json]


def test_the_status_shows_the_version_hash_key_and_budgets_whole(app, cli, priced):
    key = "brief:" + "42" * 100
    run_id = ended(app, priced, idempotency_key=key)

    rows = cli("workflow", "status", run_id).rows

    assert rows[0] == f"priced {run_id} completed"
    assert {"version v2", f"hash {priced.definition_hash}", f"key {key}"} <= set(rows)
    assert f"cost_units {'█' * 15}{'░' * 5} 3 / 4" in rows
    assert "transitions 1 / no limit" in rows


def test_the_json_status_has_its_fields_at_the_top(app, cli, priced):
    run_id = ended(app, priced)

    status = cli("workflow", "status", run_id, "--json").json

    assert (status["id"], status["status"]) == (run_id, "completed")
    assert status["state"] == {"price": "1.50"}
    assert status["budget"] == app.workflow_status(run_id).budget


def test_a_failure_is_shown_with_its_traceback_and_way_out(app, cli, priced):
    run_id = ended(app, priced, {"broken": True})

    rows = cli("workflow", "status", run_id).rows

    assert "NonRetryableError: the printer is on fire" in rows
    assert "Traceback (most recent call last):" in rows
    assert f"reins workflow retry {run_id}" in rows


def test_the_way_out_of_a_broken_budget_works_as_printed(app, cli, priced):
    run_id = ended(app, priced.then("draft"))
    (command,) = (row for row in cli("workflow", "status", run_id).rows if row.startswith("reins "))

    assert "is now running" in cli(*command.split()[1:]).text
    Worker(app).run_until_idle()
    assert app.workflow_status(run_id).status == "completed"


def test_a_run_that_cannot_be_continued_is_offered_no_way_out(app, cli, priced):
    undone = app.workflow("undone").then("draft", compensate=app.step(lambda: None, name="undo"))

    text = cli("workflow", "status", ended(app, undone, {"broken": True})).text

    assert "on fire" in text
    assert "reins workflow" not in text


def test_an_unfinished_run_says_what_it_waits_for(app, cli, priced):
    waiting = app.workflow("waits").wait_for_signal("go ahead").dispatch()

    rows = cli("workflow", "status", waiting).rows
    assert "Waiting for the signal 'go ahead'." in rows
    assert f"reins workflow signal {waiting} 'go ahead'" in rows
    assert "No live worker" in cli("workflow", "status", priced.dispatch()).text


def test_any_unique_ending_names_a_run(app, cli, priced):
    run_id = priced.dispatch()

    for form in (run_id[-1], run_id[-14:].upper(), f" {run_id}\r", run_id.replace("-", "")):
        assert cli("workflow", "status", form, "--json").json["id"] == run_id
    for form in ("%", "_", "", run_id[:13]):
        assert "There is no run" in cli("workflow", "status", form).reason()


def test_an_ambiguous_ending_lists_the_candidates(cli, priced):
    by_ending = {}
    while (run_id := priced.dispatch()) == (twin := by_ending.setdefault(run_id[-1], run_id)):
        pass

    reason = cli("workflow", "cancel", run_id[-1]).reason()

    assert run_id in reason
    assert twin in reason


def test_each_filter_narrows_the_list(app, cli, priced):
    good = ended(app, priced, tags={"tenant": "a=b", "tier": "gold"})
    bad = ended(app, priced.version("v3"), {"broken": True}, tags={"tier": "gold"})
    parent = ended(app, app.workflow("parent").run_workflow(priced.version("v4"), "result"))
    (child,) = (run.id for run in app.list_workflows(parent_id=parent))
    at = app.workflow_status(bad).created_at

    assert listed(cli) == [child, parent, bad, good]
    assert listed(cli, "--limit", 1) == [child]
    assert listed(cli, "--name", "parent") == [parent]
    assert listed(cli, "--status", "failed") == listed(cli, "--step", "draft") == [bad]
    assert listed(cli, "--error-type", "NonRetryableError") == [bad]
    assert listed(cli, "--version", "v2") == [good]
    assert listed(cli, "--definition-hash", priced.definition_hash) == [good]
    assert listed(cli, "--tag", "tier=gold", "--tag", "tenant=a=b") == [good]
    assert listed(cli, "--parent-id", parent[-10:]) == [child]
    assert listed(cli, "--since", at.isoformat()) == [child, parent, bad]
    assert listed(cli, "--until", at.isoformat()) == [good]


def test_a_time_is_an_age_or_else_utc(bare, local):
    ahead = f"{datetime.now(UTC) + timedelta(minutes=20):%Y-%m-%d %H:%M:%S}"

    assert len(listed(bare, "--since", "1h")) == len(listed(bare, "--until", ahead)) == 1
    assert listed(bare, "--until", "1h") == listed(bare, "--since", f"{ahead} UTC") == []
    assert "neither an age" in bare("workflow", "list", "--since", "01/02/2026").reason(2)


def test_a_pipe_gets_every_run_and_a_terminal_the_newest(bare, local):
    newest = [local.dispatch("waits") for _ in range(44)][-1]

    piped = bare("workflow", "list").rows
    assert len(piped) == 1 + 45
    assert piped[1].startswith(f"{newest} waits waiting_for_signal go 0 ")

    watched = bare("workflow", "list", terminal=True)
    assert len(watched.rows) == 1 + 40
    assert watched.rows[1].startswith(f"{newest[-8:]} waits")
    assert "--limit" in watched.err


def test_only_a_terminal_gets_a_large_state_shortened(bare, local):
    run_id = local.dispatch("waits", {f"key{n}": "x" * 500 for n in range(25)})

    assert bare("workflow", "status", run_id).text.count("x" * 500) == 25
    watched = bare("workflow", "status", run_id, terminal=True).text
    assert "x" * 500 not in watched
    assert "5 more keys" in watched


def test_the_timeline_has_a_line_for_each_event(app, cli, priced):
    run_id = ended(app, priced.then("draft"), idempotency_key="k")

    rows = [re.sub(r" \+\S+", "", row) for row in cli("workflow", "timeline", run_id).rows[2:]]

    assert rows[0] == "1 Dispatched version v2; key k"
    assert rows[1].startswith("2 AttemptStarted draft attempt 1 on ")
    assert rows[2] == '3 StepCompleted draft cost 3; put {"price": "1.50"}'
    assert re.fullmatch(r"4 BudgetExceeded \S+ max_cost_units allows 4, and it needs 6", rows[3])
    events = cli("workflow", "timeline", run_id, "--json").json
    assert [event["type"] for event in events] == [row.split()[1] for row in rows]


def test_the_timeline_tells_of_code_items_holds_and_retries(app, cli):
    @app.step(backoff=[0])
    def ask(item, ctx):
        with ctx.spend(up_to=9) as hold:
            hold.settle(0)
        if ctx.attempt == item:
            raise OSError("busy")

    @app.workflow("agent").as_code
    async def agent(run, state):
        await run.for_each([0, 1], ask)

    run_id = ended(app, agent)

    rows = cli("workflow", "timeline", run_id).rows[2:]
    assert len(rows) == len(app.history(run_id))
    for phrase in (
        "StepRequested ask",
        "HoldPlaced ask[0] cost 9",
        "HoldSettled ask[0] cost 0",
        "AttemptFailed ask[1] attempt 1: OSError: busy; again at ",
    ):
        assert phrase in "\n".join(rows)


def test_export_prints_the_document(app, cli, priced):
    run_id = ended(app, priced)

    assert cli("workflow", "export", run_id).json == app.export(run_id)
    assert cli("workflow", "export", run_id, "--json").json == app.export(run_id)

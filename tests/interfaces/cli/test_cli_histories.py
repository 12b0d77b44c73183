"""Replay, fork, import and the event stream."""

import json
import subprocess
import sys
from io import BytesIO
from pathlib import Path

import cbor2
import jsonschema
import pytest

from reins import Reins, Worker

OPENING = "a line that is long enough to be worth extending"


def chat(app):
    @app.step
    def reply(state, ctx):
        with ctx.spend(up_to=5) as hold:
            hold.settle(3)
        return {"lines": [*state["lines"], "héllo"], "mood": state["draft"], "_drop": ["draft"]}

    workflow = app.workflow("chat").max_cost_units(9).then(reply).wait_for_signal("bye")
    run_id = workflow.dispatch({"lines": [OPENING], "draft": "calm"})
    Worker(app).run_until_idle()
    app.raise_budget(run_id, max_cost_units=12)
    return run_id


def test_replay_shows_what_each_event_changed(app, cli):
    run_id = chat(app)

    rows = cli("workflow", "replay", run_id).rows

    assert rows[: rows.index("")] == [
        "# EVENT STEP CHANGES",
        f'1 Dispatched lines = ["{OPENING}"]',
        'draft = "calm"',
        "public_state_bytes 0 -> 69",
        "now running",
        "2 AttemptStarted reply",
        "3 HoldPlaced reply held 0 -> 5",
        "4 HoldSettled reply cost_units 0 -> 3, held 5 -> 0",
        '5 StepCompleted reply mood = "calm"',
        'lines += ["héllo"]',
        "draft is dropped",
        "transitions 0 -> 1, cost_units 3 -> 4, public_state_bytes 69 -> 75",
        "now waiting_for_signal",
        "6 BudgetRaised max_cost_units 9 -> 12",
    ]
    assert f"chat {run_id} waiting_for_signal" in rows


def test_replay_stops_at_an_event(bare, local):
    run_id = chat(local)

    replayed = bare("workflow", "replay", run_id, "--at", 4, "--json").json

    assert (replayed["state"]["draft"], replayed["budget"]["cost_units"]) == ("calm", 3)
    assert replayed["changes"][-1]["budget"]["held"] == {"from": 5, "to": 0}
    assert "no event 99" in bare("workflow", "replay", run_id, "--at", 99).reason()


def test_a_file_replays_the_same_with_no_database(bare, local):
    run_id = chat(local)
    text, expected = (bare("workflow", verb, run_id).text for verb in ("export", "replay"))
    Path("run.json").write_text(text)
    words = ("--db", "sqlite:///none.db", "workflow", "replay")

    assert bare(*words, "run.json").text == bare(*words, "@run.json").text == expected
    assert bare(*words, "-", stdin=text.encode()).text == expected
    assert "Cannot read 'rnu.json'" in bare(*words, "rnu.json").reason()
    assert not Path("none.db").exists()


def test_fork_prints_the_id_of_a_run_that_goes_on_with_other_state(app, cli):
    run_id = chat(app)

    fork = cli("workflow", "fork", run_id, "--at", 1, "--state", '{"draft": "glad"}').text.strip()
    Worker(app).run_until_idle()

    assert app.workflow_status(fork).state["mood"] == "glad"
    assert any(f"Forked from {run_id}" in row for row in cli("workflow", "timeline", fork).rows)
    assert cli("workflow", "fork", run_id, "--json").json["status"] == "waiting_for_signal"


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(json.loads(text), ensure_ascii=False, sort_keys=True).encode(),
    ],
)
def test_an_export_imports_however_it_was_saved(bare, local, saved):
    run_id = chat(local)
    Path("run.json").write_bytes(saved(bare("workflow", "export", run_id).text))

    outcome = bare("--db", "sqlite:///new.db", "workflow", "import", "run.json")

    assert outcome.text == f"{run_id}\n"
    assert f"reins workflow resume {run_id}" in outcome.err
    with Reins("sqlite:///new.db") as there:
        assert there.history(run_id)[:-1] == local.history(run_id)


def test_a_spoilt_export_is_refused_with_the_cause_and_makes_no_database(bare, local):
    text = json.dumps(local.export(chat(local)), ensure_ascii=False)

    for spoilt, cause in [
        (text[:-50].encode(), "broken at line 1"),
        (text.encode("cp1252"), "Save it as UTF-8"),
        (text.encode().decode("cp1252").encode(), "'hÃ©llo', and was 'héllo'"),
        (bare("workflow", "list", "--json").text.encode(), "is not an export"),
        (b"", "is empty"),
    ]:
        words = ("--db", "sqlite:///new.db", "workflow", "import", "-")
        assert cause in bare(*words, stdin=spoilt).reason()
    assert not Path("new.db").exists()


def test_the_stream_is_written_in_each_format_and_fits_the_printed_schema(app, cli):
    chat(app)
    positions = [event.position for event in app.events()]
    validator = jsonschema.Draft202012Validator(cli("events", "schema").json)

    def records(*options):
        return [*map(json.loads, cli("events", "export", *options).text.splitlines())]

    assert [record["position"] for record in records()] == positions
    assert all(map(validator.is_valid, records()))
    assert records("--after", positions[1]) == records()[2:]
    assert records("--type", "HoldPlaced", "--type", "HoldSettled") == records()[2:4]
    assert [event["data"] for event in records("--format", "cloudevents")] == records()
    binary = cli("events", "export", "--format", "cbor", encoding="latin-1").text
    sequence = BytesIO(binary.encode("latin-1"))
    assert [cbor2.load(sequence)["position"] for _ in positions] == positions


def test_cbor_is_not_written_to_a_terminal(bare, local):
    assert "binary" in bare("events", "export", "--format", "cbor", terminal=True).reason(2)


def test_a_follower_writes_each_event_at_once_and_ends_quietly_with_its_reader(bare, local):
    command = [sys.executable, "-m", "reins.interfaces.cli", "events", "export", "--follow"]
    workflow = local.workflow("later").wait_for_signal("go")

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as follower:
        try:
            assert json.loads(follower.stdout.readline())["workflow"] == "waits"
            run_id = workflow.dispatch()
            assert json.loads(follower.stdout.readline())["run_id"] == run_id
            follower.stdout.close()
            workflow.dispatch()
            assert follower.stderr.read() == b""
        finally:
            follower.kill()

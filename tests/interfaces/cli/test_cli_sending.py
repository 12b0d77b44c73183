"""Dispatches, signals and decisions, and the JSON that they carry."""

import json
from pathlib import Path

import pytest

from reins import NonRetryableError, Worker
from reins.testing import Sandbox

STATE = {"név": "日本語 🙂", "items": [1, 2.5, None]}
TEXT = json.dumps(STATE, indent=2, ensure_ascii=False)


@pytest.fixture
def echo(app):
    @app.step
    def answer(state):
        if state.get("broken"):
            raise NonRetryableError("first line\nsecond line")
        return {"answered": True}

    for version in ("v1", "v2"):
        app.register(app.workflow("echo").version(version).then(answer))
    Worker(app).run_until_idle()


def state_from(bare, given, **options):
    return bare("workflow", "dispatch", "waits", "--state", given, "--json", **options)


def test_every_option_of_a_dispatch_reaches_the_run(app, cli, echo):
    app.set_shared_budget("acme", 10)
    options = "--idempotency-key k --version v1 --tag a=1 --tag b= --queue slow --priority -3"

    printed = cli("workflow", "dispatch", "echo", *options.split(), "--charge-to", "acme").text

    status = app.workflow_status(app.find_run("k"))
    assert printed == f"{status.id}\n"
    assert (status.definition_version, status.tags) == ("v1", {"a": "1", "b": ""})
    assert (status.queue, status.priority, status.shared_budget) == ("slow", -3, "acme")


def test_a_used_key_prints_the_first_id_unless_strict(cli, echo):
    command = ["workflow", "dispatch", "echo", "--idempotency-key", "k"]
    first = cli(*command).text

    assert cli(*command, "--state", '{"a": 1}').text == first
    assert "other input" in cli(*command, "--state", '{"a": 1}', "--strict").reason()


def test_a_wait_ends_as_the_run_does(app, cli, echo):
    command = ["workflow", "dispatch", "echo", "--wait"]
    with Worker(app):
        assert app.result(cli(*command).text.strip(), timeout=0) == {"answered": True}
        assert cli(*command, "--json").json["state"] == {"answered": True}
        assert "answered" in cli(*command, terminal=True).text
        failed = cli(*command, "--state", '{"broken": true}')

    assert "second line" in failed.reason()
    assert app.workflow_status(failed.out.strip()).status == "failed"


def test_a_wait_that_runs_out_says_why_and_leaves_the_run(bare, local):
    outcome = bare("workflow", "dispatch", "waits", "--timeout", 0)

    assert "Waiting for the signal 'go'" in outcome.reason()
    assert local.workflow_status(outcome.out.strip()).status == "waiting_for_signal"


def test_a_signal_is_recorded_once_per_key(app, cli):
    run_id = app.workflow("waits").wait_for_signal("go", "payload").dispatch()
    command = ["workflow", "signal", run_id[-8:], "go", "--payload", "[1]"]

    assert [cli(*command, "--idempotency-key", "k").code for _ in range(2)] == [0, 0]
    assert app.result(run_id, timeout=0) == {"payload": [1]}
    assert run_id in cli(*command).reason()


@pytest.mark.parametrize(("verb", "outcome"), [("approve", "approved"), ("reject", "rejected")])
def test_a_decision_is_taken_only_at_the_named_gate(bare, local, verb, outcome):
    run_id = local.workflow("gated").wait_for_decision(name="review").dispatch()

    assert bare("workflow", verb, run_id, "--step", "another").reason()
    assert "opened after" in bare("workflow", verb, run_id, "--if-version", "0").reason()
    assert (
        f"{verb} {run_id} --step review --if-version 1" in bare("workflow", "status", run_id).text
    )
    assert bare("workflow", verb, run_id, "--step", "review", "--data", '"fine"').text
    assert local.result(run_id, timeout=0) == {"decision": {"outcome": outcome, "data": "fine"}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_json_reads_the_same_however_it_was_saved(bare, local, encoding):
    saved = f"{TEXT}\n".replace("\n", "\r\n").encode(encoding)
    Path("my state.json").write_bytes(saved)

    assert state_from(bare, "@my state.json").json["state"] == STATE
    assert state_from(bare, "-", stdin=saved).json["state"] == STATE


def test_inline_json_may_begin_with_a_byte_order_mark(bare, local):
    assert state_from(bare, f"\ufeff{TEXT}").json["state"] == STATE


BAD_JSON = {
    "line 3, column 8": b'{\r\n  "a": 1,\r\n  "b": nope\r\n}',
    "is empty": b" \n",
    "not valid UTF-8 at line 2": '{\n"a": "é"}'.encode("cp1252"),
    "'a' twice": b'{"a": 1, "b": 2, "a": 3}',
    "deeper than the limit of 100": b"[" * 1_000_000,
    "100": b'{"a": ' + b"[" * 150 + b"]" * 150 + b"}",
    "digits": b'{"a": ' + b"9" * 100_000 + b"}",
    "not list": b"[1]",
    "Unicode": b'{"a": "\\ud800"}',
    "no comments": b'{"a": 1, // Why.\n"b": 2}',
    "code fence": b"```json\n{}\n```",
    "no comma may follow": b'{"a": [1],\r\n}',
    "straight double quotes": "{“a”: 1}".encode(),
    "need double quotes": b"{a:1}",
    "true, false and null": b'{"a": True}',
    "invisible": '{"a":\xa01}'.encode(),
    "backslash": rb'{"a": "C:\Users"}',
    "line break": b'{"a": "one\ntwo"}',
    "no closing quote": b'{"a": "one',
    "cut short": b'{"a": [1,\n',
    "second value": b'{"a": 1}\n{"a": 2}\n',
    "decimal point": b'{"price": 19,99}',
    "but found '$19.99}'": b'{"price": $19.99}',
}


@pytest.mark.parametrize("cause", BAD_JSON)
def test_bad_json_names_its_cause_and_starts_nothing(bare, local, cause):
    assert cause in state_from(bare, "-", stdin=BAD_JSON[cause]).reason()
    assert len(list(local.list_workflows())) == 1


def test_oversize_json_is_refused_without_reading_it_all(bare, local):
    assert "16 MiB" in state_from(bare, "@/dev/zero").reason()
    assert "16 MiB" in state_from(bare, "-", stdin=b'{"a": "%b"}' % (b"x" * 2**24)).reason()


def test_a_file_that_cannot_be_read_is_named(bare, local):
    assert "'gone.json': No such file" in state_from(bare, "@gone.json").reason()
    assert "Is a directory" in state_from(bare, "@.").reason()
    assert "write @state.json" in state_from(bare, "state.json").reason()


def test_runs_can_be_put_off_scheduled_and_counted(bare, local):
    local.set_shared_budget("acme", 10)
    later = ("workflow", "dispatch", "waits", "--charge-to", "acme", "--json", "--start-at")
    assert (
        bare(*later, "2090-01-07T09:00+01:00")
        .json["pending"]["until"]
        .startswith("2090-01-07T08:00")
    )
    assert "naive" in bare(*later, "2090-01-07T09:00").err
    assert "not a time" in bare(*later, "soon").err

    count = ("workflow", "count", "--status", "running", "--status", "waiting_for_signal")
    assert (bare(*count).text, bare(*count, "--shared-budget", "acme", "--json").json) == (
        "2\n",
        {"count": 1},
    )

    hourly = ("schedule", "set", "hourly", "waits", "@hourly", "--overlap", "skip", "--tenant", "t")
    assert "each tick" in bare(*hourly).text
    with Sandbox(local, "sqlite:///reins.db") as sandbox:
        sandbox.advance(3 * 3600)
        assert local.count_workflows(tenant="t") == 1
    assert bare("schedule", "remove", "hourly").text == "Removed the schedule 'hourly'.\n"


def test_the_retention_is_set_and_shown(bare):
    assert bare("retention", "set", "30d").text == "Ended runs are kept for 30 days.\n"
    for wrong in ("30", "soon", "9" * 20 + "w"):
        assert "neither a duration" in bare("retention", "set", wrong).err
    assert bare("retention", "show", "--json").json == {"seconds": 30 * 86400}
    bare("retention", "set", "none")
    assert bare("retention", "show").text == "Ended runs are kept for ever.\n"

"""Set REINS_TEST_EXAMPLES to fuzz for longer."""

import copy
import json
import os
import random
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import cbor2
import pytest

from reins import InvalidExportError, ReinsError, Worker
from reins.application.history import imports
from reins.application.reins import runtime_of
from reins.domain.definitions.definition import Definition
from reins.domain.events import RUN_EVENT_TYPES
from reins.testing import Sandbox
from support.forgeries import forged

from .specimens import Specimens, assert_tables_match_the_log

ROUNDS = int(os.environ.get("REINS_TEST_EXAMPLES", "250"))
ODD_JSON = [None, True, 0, -1, 1, 2, 2**31, 2**70, 1.5, 1e308, "", "\0", "x" * 400, [], {}, [[]]]
ODD_CBOR = [
    *ODD_JSON,
    *(b"", b"\xff", b"\x9f", b"\x80", b"\xa0", b"\xf7", b"\x81" * 5000, b"\x9b" + b"\xff" * 8),
    *(cbor2.dumps(cbor2.CBORTag(tag, "x")) for tag in (35, 36, 28, 52001, 52005, 52099, 7)),
    *(datetime(year, 1, 1, tzinfo=UTC) for year in (1, 2000, 9999)),
    *("0199aaaa-0000-7000-8000-000000000000", "__end__", "os:system", {"a": b"\x01"}),
]


def refusal(app, document):
    """The message, once it is clear that nothing was written."""
    before = runtime_of(app).database.fetch("last_position")
    with pytest.raises(InvalidExportError) as raised:
        app.import_run(document)
    assert runtime_of(app).database.fetch("last_position") == before
    return str(raised.value)


def setting(kind, **fields):
    return lambda records: next(r for r in records if r["type"] == kind).update(fields)


def without(kind):
    def change(records):
        records.remove(next(r for r in records if r["type"] == kind))
        renumber(records)

    return change


def renumber(records):
    for version, record in enumerate(records, 1):
        record["version"] = version


def test_a_forgery_that_changes_nothing_imports(empty, exported):
    for document in (exported["steps"], exported["code"], exported["saga"]):
        assert empty.export(empty.import_run(forged(document, renumber))) == document


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda records: records.pop(3), "event 4 should come here"),
        (lambda records: records.clear(), "no events"),
        (without("Dispatched"), "begins with Dispatched"),
        (without("HoldPlaced"), "does not follow"),
        (without("Signaled"), "the step had not finished"),
        (lambda r: (r.append(dict(r[-1])), renumber(r)), "the run had ended"),
        (setting("ItemCompleted", cost_units=0), "charges 0, where 2 was due"),
        (setting("HoldSettled", cost_units=-5), "cost_units must be an int of at least 0"),
        (setting("HoldPlaced", cost_units=61), "max_cost_units allows 60"),
        (setting("WorkflowsStarted", started=0), "starts fewer runs"),
        (setting("Dispatched", definition_hash="0" * 64), "not the one that it pins"),
        (setting("Dispatched", idempotency_key="a\0"), "NUL"),
        (setting("AttemptStarted", worker=""), "worker cannot be ''"),
        (setting("Dispatched", state={"_next_step": b"\x01"}), "reserved"),
        (setting("Signaled", payload=cbor2.dumps(cbor2.CBORTag(35, "(a+)+"))), "tag 35"),
        (setting("Signaled", payload=b"\x81" * 100_000 + b"\x01"), "depth"),
        (setting("Signaled", run_id="0199aaaa-0000-7000-8000-000000000000"), "another run"),
        (setting("Signaled", timestamp=datetime(2000, 1, 1, tzinfo=UTC)), "older"),
        (setting("Signaled", type="SharedBudgetSet"), "no event of the type"),
    ],
)
def test_a_history_that_could_not_have_happened_is_refused(empty, exported, change, cause):
    assert cause in refusal(empty, forged(exported["steps"], change))


def test_no_name_in_an_export_is_imported(empty, exported, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("class Event: ...")
    monkeypatch.syspath_prepend(tmp_path)

    for fields in ({"type": "planted:Event"}, {"originator_topic": "planted:Event"}):
        refusal(empty, forged(exported["steps"], setting("Dispatched", **fields)))

    assert "planted" not in sys.modules


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda d: d["state"].update(word="never"), "state.word is 'never', and was 'now'"),
        (lambda d: d["budget"].update(cost_units=0), "budget.cost_units is 0"),
        (lambda d: d.update(id="0199aaaa-0000-7000-8000-000000000000"), "id is"),
        (lambda d: d["events"][0]["state"]["words"].pop(), "events[0].state.words"),
        (lambda d: d["events"][0]["state"].update(more=1), "events[0].state.more was added"),
        (lambda d: d["events"][0]["state"].clear(), "events[0].state.words was removed"),
        (lambda d: d["events"].pop(), "status is 'completed', and was 'running'"),
        (lambda d: d["events"][2].pop("cbor"), "events[2] cannot be read"),
        (lambda d: d["definition"]["limits"].clear(), "not the one that it pins"),
        (lambda d: d["child_definitions"].clear(), "lacks the child definition"),
        (lambda d: d.update(format=3), "reads only 1 and 2"),
        (lambda d: d.pop("events"), "events is missing"),
    ],
)
def test_an_edit_is_refused_with_its_place(empty, exported, edit, cause):
    edit(document := copy.deepcopy(exported["steps"]))

    assert cause in refusal(empty, document)


@pytest.mark.parametrize("document", [None, [], "{}", {}, {"status": "completed"}])
def test_what_is_no_export_is_refused(empty, document):
    assert "is not an export" in refusal(empty, document)


def test_too_many_events_are_refused_before_any_is_read(empty, exported):
    document = exported["steps"] | {"events": [None] * (imports.MAX_EVENTS + 1)}

    assert "the limit is 1,000,000" in refusal(empty, document)


def test_sorted_keys_and_numbers_made_doubles_change_nothing(empty):
    state = {"z": 2**64 + 1, "y": 10**400, "x": 3.0, "w": {"b": 1, "a": -0.0}}
    run_id = empty.workflow("w").wait_for_signal("go", timeout=60).dispatch(state)
    empty.signal(run_id, "go")
    document = empty.export(run_id)

    def as_jq_does(text):
        number = max(-sys.float_info.max, min(float(text), sys.float_info.max))
        return int(number) if number.is_integer() and abs(number) < 1e17 else number

    text = json.dumps(document, sort_keys=True)
    with Sandbox(empty):
        empty.import_run(json.loads(text, parse_int=as_jq_does, parse_float=as_jq_does))

        assert json.dumps(empty.export(run_id)) == json.dumps(document)


def test_times_in_another_zone_and_decomposed_accents_change_nothing(empty):
    run_id = empty.workflow("w").delay(0).dispatch({"name": "Zo\u00eb"})
    document, saved = empty.export(run_id), empty.export(run_id)
    saved["state"]["name"] = "Zoe\u0308"
    moment = datetime.fromisoformat(saved["created_at"])
    saved["created_at"] = moment.astimezone(ZoneInfo("Asia/Kolkata")).isoformat()

    with Sandbox(empty):
        later = saved | {"created_at": (moment + timedelta(seconds=1)).isoformat()}
        assert "created_at" in refusal(empty, later)
        assert empty.export(empty.import_run(saved)) == document


def mutate(rng, root, odd):
    """Replace, remove or repeat one part, at any depth."""
    parent, key = root, None
    while True:
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (isinstance(parent[key], dict | list) and parent[key] and rng.random() < 0.9):
            break
        parent = parent[key]
    value, choice = parent[key], rng.random()
    if choice < 0.15:
        del parent[key]
    elif choice < 0.25 and isinstance(parent, list):
        parent.insert(rng.randrange(len(parent)), copy.deepcopy(value))
    elif choice < 0.6 and type(value) is int:
        parent[key] += rng.choice([-1, 1, 1000])
    else:
        parent[key] = copy.deepcopy(rng.choice(odd))


def mutate_history(rng, records):
    at, choice = rng.randrange(len(records)), rng.random()
    record = records[at]
    envelope = {"run_id": record["run_id"], "timestamp": record["timestamp"]}
    if choice < 0.3:
        mutate(rng, record, ODD_CBOR)
    elif choice < 0.6:
        field = rng.choice(list(RUN_EVENT_TYPES[record["type"]].model_fields)[3:] or ["extra"])
        record[field] = copy.deepcopy(rng.choice(ODD_CBOR))
    else:
        moved = copy.deepcopy(rng.choice(records))
        bare = {"type": rng.choice(list(RUN_EVENT_TYPES))}
        records[at + 1 : at + rng.randint(1, 2)] = [rng.choice([moved, bare]) | envelope]
        renumber(records)
    if rng.random() < 0.5:  # Or later events would give most changes away.
        del records[at + 2 :]


def fuzzed(rng, document, number):
    """Under an id of its own, with either its events or its definition changed."""
    document, first = copy.copy(document), {"idempotency_key": None}
    if rng.random() < 0.25:
        document["definition"] = definition = copy.deepcopy(document["definition"])
        mutate(rng, definition, ODD_JSON)
        with suppress(ValueError):
            first["definition_hash"] = Definition.model_validate(definition).hash

    def change(records):
        for record in records:
            record["run_id"] = f"0199aaaa-0000-7000-8000-{number:012}"
        records[0] |= first
        del records[rng.randint(1, 3 if "definition_hash" in first else len(records) + 10) :]
        if "definition_hash" not in first:
            mutate_history(rng, records)

    return forged(document, change)


def test_a_forged_history_is_refused_whole_or_is_a_run_that_can_go_on(empty, exported, caplog):
    rng, accepted = random.Random(2), []
    Specimens(empty)
    for number in range(ROUNDS):
        document = fuzzed(rng, rng.choice(list(exported.values())), number)
        before = runtime_of(empty).database.fetch("last_position")
        try:
            accepted.append(empty.import_run(document))
        except ReinsError:
            assert runtime_of(empty).database.fetch("last_position") == before

    assert ROUNDS / 20 < len(accepted) < ROUNDS / 2
    for run_id in accepted:
        if empty.workflow_status(run_id).status == "paused":
            empty.resume(run_id)
    Worker(empty).run_until_idle()
    assert [record.getMessage() for record in caplog.records if record.levelname == "ERROR"] == []
    for run_id in accepted:
        status = empty.workflow_status(run_id)
        assert status.pending is None or status.pending.kind != "queued", status
        assert imports.read(empty.export(run_id)).run.version == status.event_version
    assert_tables_match_the_log(empty)

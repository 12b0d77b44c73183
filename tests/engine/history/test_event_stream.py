import asyncio
import itertools
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from io import BytesIO
from pathlib import Path

import cbor2
import jsonschema
import pytest

from reins import ArgumentError, DatabaseError, Reins, Worker
from reins.application.history import event_formats, exports
from reins.domain.events import RUN_EVENT_TYPES
from reins.infrastructure.event_log import paging
from support.sql import execute

from .specimens import KINDS


def places(events):
    return [(event.run_id, event.version) for event in events]


def test_the_stream_is_every_runs_history_and_resumes_from_any_position(app, specimens):
    app.set_shared_budget("not a run", 1)
    for kind in KINDS:
        specimens.finished(kind)

    stream = list(app.events())

    positions = [event.position for event in stream]
    assert positions == sorted(set(positions))
    runs = list(app.list_workflows())
    assert {(e.run_id, e.workflow) for e in stream} == {(run.id, run.name) for run in runs}
    for run in runs:
        assert [e.event for e in stream if e.run_id == run.id] == app.history(run.id)
    for count in (1, 7, len(stream)):
        assert list(app.events(after=positions[count - 1])) == stream[count:]
    assert list(app.events(after=2**53)) == []


def test_types_choose_events_whose_own_fields_can_be_read(app, specimens):
    specimens.finished("steps")

    assert [e.output for e in app.events(types=["ItemCompleted"])] == ["A", "B", "C"]
    assert [e.payload for e in app.events(types="Signaled")] == ["now"]
    with pytest.raises(ArgumentError, match="'Complete'"):
        app.events(types=["Complete"])
    with pytest.raises(ArgumentError, match="after"):
        app.events(after=-1)


def test_a_reader_that_keeps_resuming_among_writers_misses_and_repeats_nothing(url, app):
    def write(_):
        with Reins(url) as own:
            work = own.step(lambda: None, name="work")
            workflow = own.workflow("busy").then(work).wait_for_signal("go").then(work)
            with Worker(own):
                run_ids = [workflow.dispatch() for _ in range(15)]
                for run_id in run_ids:
                    own.signal(run_id, "go")
                return [own.result(run_id, 60) for run_id in run_ids]

    seen = []
    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write, n) for n in range(4)]
        while not all(writer.done() for writer in writers):
            seen += itertools.islice(app.events(after=seen[-1].position if seen else 0), 25)
            threading.Event().wait(0.002)
    seen += app.events(after=seen[-1].position)

    assert sum(len(writer.result()) for writer in writers) == 60
    assert places(seen) == places(app.events())
    assert len(seen) == sum(len(app.history(run.id)) for run in app.list_workflows())


def test_a_stream_ends_where_the_log_did_when_it_began(app, monkeypatch):
    monkeypatch.setattr(paging, "_MAX_PAGE_EVENTS", 2)
    workflow = app.workflow("waits").wait_for_signal("go")
    run_ids = [workflow.dispatch() for _ in range(4)]

    assert [event.run_id for event in app.events() if workflow.dispatch()] == run_ids


def test_a_follower_gets_what_is_committed_later(app):
    workflow = app.workflow("waits").wait_for_signal("go")
    run_id = workflow.dispatch()
    follower = app.events(types=["Dispatched", "Completed"], follow=True)
    assert next(follower).type == "Dispatched"

    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, follower)
        app.signal(run_id, "go")

        assert (coming.result(30).type, coming.result().run_id) == ("Completed", run_id)


def test_the_async_stream_is_iterated_or_awaited(app):
    workflow = app.workflow("waits").wait_for_signal("go")
    run_ids = [workflow.dispatch()]

    async def follow():
        async for event in app.aio.events(follow=True):
            if event.run_id != run_ids[0]:
                return await app.aio.events()
            run_ids.append(await app.aio.dispatch(workflow))
        raise AssertionError("A followed stream ended.")

    assert [event.run_id for event in asyncio.run(follow())] == run_ids


def test_what_is_read_at_once_is_bounded_in_bytes_too(app, monkeypatch):
    monkeypatch.setattr(paging, "_MAX_PAGE_BYTES", 2500)
    workflow = app.workflow("big").wait_for_signal("go")
    for _ in range(9):
        workflow.dispatch({"text": "x" * 1000})

    sizes = [len([*page]) for page in app.aio.events().pages()]

    assert (sum(sizes), max(sizes)) == (9, 3)


def test_a_damaged_event_is_named_after_all_before_it_and_can_be_passed(url, app):
    workflow = app.workflow("waits").wait_for_signal("go")
    first, damaged, last = (workflow.dispatch() for _ in range(3))
    position = list(app.events())[1].position
    execute(url, f"UPDATE reins_events SET topic = 'x' WHERE originator_id = '{damaged}'")

    stream = app.events()
    assert next(stream).run_id == first
    with pytest.raises(DatabaseError, match=f"{damaged}.* position {position}"):
        next(stream)
    assert [event.run_id for event in app.events(after=position)] == [last]


def test_a_purge_takes_a_run_out_of_the_stream_and_frees_no_position(app):
    workflow = app.workflow("quick").delay(0)
    kept, purged = workflow.dispatch(), workflow.dispatch()
    *_, last = app.events()

    app.purge(purged)
    later = workflow.dispatch()

    assert {event.run_id for event in app.events()} == {kept, later}
    assert [event.event for event in app.events(after=last.position)] == app.history(later)


def test_the_stream_does_not_depend_on_the_run_list(url, app):
    app.workflow("waits").wait_for_signal("go").dispatch()
    stream = list(app.events())

    execute(url, "DELETE FROM reins_runs")

    assert list(app.events()) == stream


@pytest.fixture
def logged(empty, exported):
    for document in exported.values():
        empty.import_run(document)
    empty.cancel(exported["fork"]["id"])
    poor = empty.workflow("päy/ments").max_transitions(1).delay(0).delay(0)
    poor.dispatch({"bytes": b"\0", "nan": float("nan"), "big": 2**70})
    return list(empty.events())


def test_every_record_fits_the_schema_and_a_wrong_one_does_not(logged):
    schema = event_formats.schema()
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    by_type = {e.type: json.loads(event_formats.ENCODERS["jsonl"](e)) for e in logged}

    assert len(by_type) >= 20
    for record in by_type.values():
        validator.validate(record)
    completed = by_type["StepCompleted"]
    assert not validator.is_valid(completed | {"cost_units": "1"})
    assert not validator.is_valid(completed | {"type": "Signaled"})
    assert not validator.is_valid({k: v for k, v in completed.items() if k != "position"})


def test_the_manual_has_every_event_with_its_fields():
    manual = (Path(__file__).parents[3] / "docs/reference/events.md").read_text(encoding="utf-8")
    rows = dict(
        re.findall(
            r"^\| `([A-Z]\w+)` \|(.*?)\|", manual.partition("## Event types")[2], re.MULTILINE
        )
    )

    assert rows.keys() == RUN_EVENT_TYPES.keys()
    for name, kind in RUN_EVENT_TYPES.items():
        own = {
            field.serialization_alias or key
            for key, field in kind.model_fields.items()
            if not field.exclude
        }
        assert {*re.findall(r"`(\w+)`", rows[name])} == own - exports.ENVELOPE, name


def test_no_field_of_an_event_hides_one_of_the_envelope():
    for name, kind in RUN_EVENT_TYPES.items():
        assert not kind.model_fields.keys() & {"position", "run_id", "type", "version", "cbor"}
        assert "workflow" not in kind.model_fields or name == "Dispatched"


def test_the_official_sdk_reads_the_cloudevents(logged):
    from cloudevents.core.formats.json import JSONFormat
    from cloudevents.core.v1.event import CloudEvent

    lines = map(event_formats.ENCODERS["cloudevents"], logged)
    read = [JSONFormat().read(CloudEvent, line) for line in lines]

    assert len({(event.get_source(), event.get_id()) for event in read}) == len(logged)
    assert sorted(read, key=lambda event: event.get_extension("sequence")) == read
    for event, ours in zip(read, logged, strict=True):
        assert (event.get_type(), event.get_subject()) == (f"reins.{ours.type}", ours.run_id)
        assert event.get_time() - ours.timestamp == timedelta()
        assert event.get_data() == event_formats.json_record(ours)
    assert read[-1].get_source() == "urn:reins:workflow:p%C3%A4y%2Fments"


def test_a_stock_decoder_reads_the_cbor_sequence_with_exact_values(logged):
    stream = BytesIO(b"".join(map(event_formats.ENCODERS["cbor"], logged)))

    records = [cbor2.load(stream) for _ in logged]

    assert stream.read() == b""
    for record, ours in zip(records, logged, strict=True):
        assert (record["position"], record["timestamp"]) == (ours.position, ours.timestamp)
        assert record.keys() == event_formats.json_record(ours).keys()
    last_dispatch = [record for record in records if record["type"] == "Dispatched"][-1]
    assert repr(last_dispatch["state"]) == repr({"bytes": b"\0", "nan": float("nan"), "big": 2**70})

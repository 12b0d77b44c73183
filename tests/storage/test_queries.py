import asyncio
import inspect
import json
import threading
import uuid
from datetime import UTC, datetime, timedelta, timezone
from uuid import UUID, uuid4

import pytest

from reins import ArgumentError, Reins, ResultTimeoutError, RunNotFoundError, Status, Worker
from support.waiting import eventually


@pytest.fixture
def waiting(app):
    return app.workflow("waiting").version("v1").wait_for_signal("go")


def listed(app, **filters):
    return [row.id for row in app.list_workflows(**filters)]


def test_run_ids_are_time_ordered_uuids_and_any_call_takes_a_uuid(app, waiting):
    run_ids = [waiting.dispatch() for _ in range(20)]
    assert run_ids == sorted(run_ids) == [str(UUID(run_id)) for run_id in run_ids]
    app.signal(UUID(run_ids[0]), "go")
    for call in app.workflow_status, app.history, app.replay, app.export, app.result:
        assert call(UUID(run_ids[0])) == call(run_ids[0].upper()) == call(run_ids[0])


def test_an_unknown_run_is_not_found(app):
    for call in app.workflow_status, app.history, app.replay, app.export, app.result:
        for stranger in uuid4(), "nonsense\0", None:
            with pytest.raises(RunNotFoundError):
                call(stranger)


def test_a_status_describes_its_run(app, waiting):
    run_id = waiting.dispatch({"a": 1}, tags={"team": "ü'\""})
    status = app.workflow_status(run_id)
    assert (status.id, status.name, status.tags) == (run_id, "waiting", {"team": "ü'\""})
    assert status.status is Status.WAITING_FOR_SIGNAL
    assert f"{status.status}" == "waiting_for_signal"
    assert type(status.state) is dict
    assert status.failure is status.parent_id is status.ended_at is None
    assert abs(status.created_at - datetime.now(UTC)) < timedelta(minutes=5)

    app.signal(run_id, "go")
    status = app.workflow_status(run_id)
    assert status.pending is status.current_step is None
    assert status.created_at < status.updated_at == status.ended_at


def test_pending_names_the_attempt_and_its_worker(app):
    release = threading.Event()
    hold = app.step(lambda: release.wait(60) and None, name="hold")
    run_id = app.workflow("w").then(hold).dispatch()
    assert "No live worker" in str(app.workflow_status(run_id).pending)
    with Worker(app):
        eventually(lambda: app.workflow_status(run_id).pending.kind == "attempt")
        pending = app.workflow_status(run_id).pending
        release.set()
    assert (pending.handler, pending.attempt, pending.no_worker) == ("hold", 1, False)
    assert pending.worker in str(pending)


def test_a_wait_for_a_result_can_time_out_and_the_run_goes_on(app, waiting):
    run_id = waiting.dispatch()
    for timeout in 0, timedelta(milliseconds=20):
        with pytest.raises(ResultTimeoutError, match="waiting_for_signal") as raised:
            app.result(run_id, timeout)
        assert isinstance(raised.value, TimeoutError)
    threading.Timer(0.05, app.signal, [run_id, "go", {"a": 1}]).start()
    assert app.result(run_id) == {"a": 1}


def test_every_filter_narrows_the_list(app, run, waiting):
    broken = app.workflow("broken").then(app.step(lambda: 1 / 0, name="divide", max_attempts=1))
    first = waiting.dispatch(tags={"team": "a", "tier": ""})
    second = waiting.version("v2").dispatch(tags={"team": "a", "tier": "1"})
    parent = run(app.workflow("parent").start_workflows("items", broken), {"items": [1]})
    (child,) = parent.state["started_workflow_ids"]
    moment = app.workflow_status(second).created_at

    assert listed(app) == [child, parent.id, second, first]
    assert listed(app, limit=1) == [child]
    assert listed(app, limit=0) == []
    assert listed(app, name="waiting") == listed(app, step="go") == [second, first]
    assert listed(app, status="completed") == listed(app, status=Status.COMPLETED) == [parent.id]
    assert listed(app, version="v2") == [second]
    assert listed(app, definition_hash=waiting.definition_hash) == [first]
    assert listed(app, error_type="ZeroDivisionError", step="divide") == [child]
    assert listed(app, parent_id=UUID(parent.id)) == [child]
    assert listed(app, tags={"team": "a"}) == [second, first]
    assert listed(app, tags={"team": "a", "tier": ""}) == [first]
    assert listed(app, name="waiting", status="failed") == listed(app, name="' OR ''='") == []
    assert listed(app, since=moment) == [child, parent.id, second]
    assert listed(app, until=moment.astimezone(timezone(timedelta(hours=9)))) == [first]
    assert listed(app, until=moment.astimezone().replace(tzinfo=None)) == [first]
    assert len(listed(app, since=datetime.min, until=datetime.max)) == 4

    for row in app.list_workflows():
        status = app.workflow_status(row.id)
        shared = [name for name in row.__slots__ if hasattr(status, name)]
        assert [getattr(row, name) for name in shared] == [getattr(status, name) for name in shared]


def test_a_wrong_filter_is_refused_at_the_call(offline):
    for wrong in {"status": "done"}, {"limit": -1}, {"since": "today"}, {"colour": "red"}:
        with pytest.raises(ArgumentError, match=next(iter(wrong))):
            offline.list_workflows(**wrong)


def test_a_long_list_is_paged_without_gaps_while_runs_arrive(app, run, waiting):
    parent = run(app.workflow("parent").start_workflows("items", waiting), {"items": [0] * 1100})
    children = sorted(parent.state["started_workflow_ids"], reverse=True)
    rows = app.list_workflows(name="waiting")
    newest = next(rows)
    waiting.dispatch()
    assert [newest.id, *(row.id for row in rows)] == children
    assert listed(app, parent_id=parent.id, limit=1001) == children[:1001]


def test_any_moment_can_be_replayed_and_exported_without_the_code(app, url, run):
    count = app.step(lambda state: {"n": state["n"] + 1}, name="count")
    status = run(app.workflow("w").then(count).then(count), {"n": 0, "raw": b"\xff", "set": {1}})
    with Reins(url) as reader:
        events, document = reader.history(status.id), reader.export(status.id)
        assert [event.version for event in events] == list(range(1, len(events) + 1))
        assert (events[0].type, events[-1].type) == ("Dispatched", "Completed")
        assert [e.timestamp for e in events] == sorted(e.timestamp for e in events)
        for event in events:
            done = [e.type for e in events[: event.version]].count("StepCompleted")
            then = reader.replay(status.id, at=event.version)
            assert then.state["n"] == then.budget["transitions"] == done
        for at in 0, len(events) + 1:
            with pytest.raises(ArgumentError):
                reader.replay(status.id, at=at)
    assert json.loads(json.dumps(document, allow_nan=False)) == document
    assert (document["id"], document["status"]) == (status.id, "completed")
    assert document["budget"] == status.budget
    assert [step["name"] for step in document["definition"]["steps"]] == ["count", "count_2"]
    assert [event["type"] for event in document["events"]] == [event.type for event in events]


def test_every_call_has_a_coroutine(offline):
    calls = {name for name in dir(offline) if not name.startswith("_")}
    awaitables = {
        "events": offline.aio.events(),
        "charges": offline.aio.charges(),
        "stream": offline.aio.stream(str(uuid.uuid4())),
        "session": offline.aio.session("chat", "key"),
    }
    for name in calls - {"aio", "step", "workflow", "middleware", *awaitables}:
        assert inspect.iscoroutinefunction(getattr(offline.aio, name)), name
    assert all(map(inspect.isawaitable, awaitables.values()))


def test_many_coroutines_can_wait_for_results_while_the_loop_goes_on(app, waiting):
    async def main():
        run_ids = await asyncio.gather(*(app.aio.dispatch(waiting, {"n": n}) for n in range(40)))
        results = asyncio.gather(*(app.aio.result(run_id, 60) for run_id in run_ids))
        with pytest.raises(ResultTimeoutError):
            await app.aio.result(run_ids[0], 0.01)
        assert len(await app.aio.list_workflows(status="waiting_for_signal")) == 40
        await asyncio.gather(*(app.aio.signal(run_id, "go") for run_id in run_ids))
        return await results

    assert asyncio.run(main()) == [{"n": n} for n in range(40)]

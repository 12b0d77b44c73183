from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from reins import ArgumentError, Reins, Worker
from reins.application.reins import runtime_of
from reins.infrastructure.maintenance.verifying import verify
from support.sql import connect
from support.waiting import eventually

HOUR = timedelta(hours=1)
MOMENT = timedelta(seconds=30)


@pytest.fixture(params=["builder", "code"])
def job(request, app, noop):
    workflow = app.workflow("job").must_complete_within(600)
    if request.param == "builder":
        return workflow.then(noop)

    async def function(run, state):
        await run.step(noop)

    return workflow.as_code(function)


def test_a_run_exists_at_once_and_starts_at_its_time(app, job, sandbox, calls, types):
    at = sandbox.now() + HOUR
    run_id = job.dispatch({"a": 1}, start_at=at, idempotency_key="k")

    sandbox.advance(HOUR - MOMENT)  # Longer than its deadline, which counts from the start.
    status = app.workflow_status(run_id)
    assert (status.status, status.state, calls) == ("running", {"a": 1}, [])
    assert (status.pending.kind, status.pending.until) == ("timer", at)
    assert (app.find_run("k"), app.replay(run_id)) == (run_id, status)
    assert verify(runtime_of(app).store) == []

    sandbox.advance(MOMENT)
    assert (app.workflow_status(run_id).status, calls) == ("completed", ["noop"])
    assert types(run_id)[:2] == ["Dispatched", "Started"]
    assert verify(runtime_of(app).store) == []


def test_every_way_to_dispatch_takes_a_start_time(app, url, noop, sandbox, calls):
    job, at = app.workflow("job").then(noop), sandbox.now() + HOUR
    chat = app.workflow("chat").wait_for_signal("say", "said", timeout=60).then(noop)
    app.dispatch_many(job, [{}, {}], start_at=at)
    receipt = app.signal(app.session(chat, "one", start_at=at), "say", "first")
    app.signal(app.session(chat, "one", start_at=at), "say", "second")
    with closing(connect(url)) as connection:
        job.dispatch(connection=connection, start_at=at)
        app.signal(app.session(chat, "two", start_at=at), "say", connection=connection)

    sandbox.advance(HOUR - MOMENT)
    assert (calls, app.count_workflows(status="running")) == ([], 5)
    sandbox.advance(MOMENT)
    assert (len(calls), app.count_workflows(status="completed")) == (6, 6)
    assert app.result(receipt.run_id) == {"said": "first"}


def test_a_live_worker_in_the_callers_process_waits_for_the_time(app, sandbox):
    seen = []
    job = app.workflow("job").then(app.step(lambda: seen.append(sandbox.now()), name="look"))
    with Worker(app):
        app.result(job.dispatch(), timeout=60)
        job.dispatch(start_at=(at := sandbox.now() + timedelta(seconds=0.2)))
        eventually(lambda: len(seen) == 2)
    assert seen[1] >= at


def test_a_start_time_that_has_passed_starts_at_once(app, job, sandbox, types):
    run_id = job.dispatch(start_at=datetime.min.replace(tzinfo=UTC))
    sandbox.run_until_idle()
    assert app.workflow_status(run_id).status == "completed"
    assert "Started" not in types(run_id)


def test_after_an_outage_the_run_dates_from_its_start_time(app, sandbox):
    @app.workflow("late").as_code
    async def late(run, state):
        began = run.now()
        await run.sleep(HOUR)
        return {"began": began, "woke": run.now()}

    at = sandbox.now() + HOUR
    as_code = late.dispatch(start_at=at)
    built = app.workflow("built").delay(3 * HOUR).dispatch(start_at=at)
    sandbox.jump(3 * HOUR)
    sandbox.run_until_idle()

    assert app.result(as_code, 0) == {"began": at, "woke": at + HOUR}
    assert app.workflow_status(built).pending.until == at + 3 * HOUR


def test_a_waiting_run_can_be_signalled_paused_cancelled_and_forked(app, job, sandbox, calls):
    at = sandbox.now() + HOUR
    paused, cancelled = (job.dispatch(start_at=at) for _ in range(2))
    app.signal(paused, "early")
    app.pause(paused)
    app.cancel(cancelled)
    fork = app.fork(cancelled)
    sandbox.advance(HOUR - MOMENT)
    assert (calls, app.workflow_status(fork).pending.until) == ([], at)

    sandbox.advance(MOMENT)
    assert len(calls) == 1
    app.resume(paused)
    sandbox.run_until_idle()
    ends = [app.workflow_status(each).status for each in (paused, cancelled, fork)]
    assert (ends, len(calls)) == (["completed", "cancelled", "completed"], 2)
    assert verify(runtime_of(app).store) == []


def test_an_import_keeps_the_start_time(app, job, sandbox, tmp_path):
    run_id = job.dispatch(start_at=(at := sandbox.now() + HOUR))
    with Reins(f"sqlite:///{tmp_path}/waiting.db") as other:
        other.resume(other.import_run(app.export(run_id)))
        assert other.workflow_status(run_id).pending.until == at
    sandbox.advance(HOUR)
    with Reins(f"sqlite:///{tmp_path}/ended.db") as other:
        assert other.history(other.import_run(app.export(run_id))) == app.history(run_id)


def test_sleep_until_ends_at_its_time_however_late_it_was_reached(app, sandbox, tmp_path):
    @app.workflow("alarm").as_code
    async def alarm(run, state):
        await run.wait_for_signal("go")
        await run.sleep_until(state["at"])
        woke = run.now()
        await run.sleep_until(state["at"] - HOUR)
        return {"woke": woke}

    at = sandbox.now() + 2 * HOUR
    run_id = alarm.dispatch({"at": at})
    sandbox.advance(HOUR)
    app.signal(run_id, "go")
    sandbox.run_until_idle()
    assert app.workflow_status(run_id).pending.until == at

    sandbox.jump(5 * HOUR)
    sandbox.run_until_idle()
    assert app.result(run_id, 0)["woke"] == at
    with Reins(f"sqlite:///{tmp_path}/other.db") as other:
        assert other.history(other.import_run(app.export(run_id))) == app.history(run_id)


@pytest.mark.parametrize(("fold", "hour_in_utc"), [(0, 0), (1, 1)])
def test_a_local_time_that_comes_twice_is_the_one_that_was_meant(app, sandbox, fold, hour_in_utc):
    at = datetime(2095, 10, 30, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=fold)

    @app.workflow("alarm").as_code
    async def alarm(run, state):
        await run.sleep_until(at)

    run_ids = alarm.dispatch(), alarm.dispatch(start_at=at)
    sandbox.run_until_idle()
    untils = {app.workflow_status(run_id).pending.until for run_id in run_ids}
    assert untils == {datetime(2095, 10, 30, hour_in_utc, 30, tzinfo=UTC)}


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        (datetime(2030, 1, 1), "time zone, and 2030-01-01 00:00:00 is naive"),
        (date(2030, 1, 1), "must be a datetime, not the date 2030-01-01"),
        (HOUR, "must be a datetime"),
        (datetime.max.replace(tzinfo=UTC), "before the year 9000"),
    ],
)
def test_what_is_no_fixed_time_is_refused(sqlite_url, wrong, complaint):
    with Reins(sqlite_url) as app:

        @app.workflow("alarm").as_code
        async def alarm(run, state):
            await run.sleep_until(wrong)

        with pytest.raises(ArgumentError, match=f"start_at .*{complaint}"):
            alarm.dispatch(start_at=wrong)
        run_id = alarm.dispatch()
        Worker(app).run_until_idle()
        assert complaint in app.workflow_status(run_id).failure.message

from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from reins import ArgumentError, BudgetExceededError, Worker, WorkflowNotFoundError
from reins.domain import arguments
from support.sql import execute

HOUR = 3600
NEW_YORK = ZoneInfo("America/New_York")


@pytest.fixture
def report(app):
    return app.workflow("report").delay(0)


@pytest.fixture
def sandbox(sandbox):
    """At ten past the hour, so that no tick is near."""
    sandbox.advance((600 - sandbox.now().timestamp()) % HOUR)
    return sandbox


def runs(app):
    return [*app.list_workflows()][::-1]


def test_each_tick_starts_one_tagged_run_with_the_given_state(app, report, sandbox):
    app.schedule("hourly", report.on_queue("slow"), cron="0 * * * *", state={"kind": "sales"})

    sandbox.advance(3 * HOUR)

    assert [run.created_at.minute for run in runs(app)] == [0, 0, 0]
    status = app.workflow_status(runs(app)[0].id)
    assert (status.state, status.tags) == ({"kind": "sales"}, {"schedule": "hourly"})
    assert status.queue == "slow"


def test_ticks_missed_with_no_worker_start_one_run_in_all(app, report, sandbox):
    app.schedule("hourly", report, cron="0 * * * *")
    sandbox.jump(5 * HOUR)
    app.schedule("hourly", report, cron="0 * * * *")  # As an app does at every start.

    sandbox.run_until_idle()
    assert len(runs(app)) == 1
    sandbox.advance(HOUR)
    assert len(runs(app)) == 2


def test_a_schedule_can_be_changed_removed_and_made_again(app, report, sandbox):
    app.schedule("s", report, cron="0 * * * *")
    app.schedule("s", report, cron="30 * * * *")
    sandbox.advance(HOUR)
    app.unschedule("s")
    sandbox.advance(2 * HOUR)
    assert [run.created_at.minute for run in runs(app)] == [30]

    app.schedule("s", report, cron="30 * * * *")
    sandbox.advance(HOUR)

    assert [run.created_at.minute for run in runs(app)] == [30, 30]


def test_a_schedule_by_name_follows_the_current_definition(app, report, sandbox):
    app.register(report.version("v1"))
    app.schedule("s", "report", cron="0 * * * *")
    sandbox.advance(HOUR)
    app.register(report.version("v2"))
    sandbox.advance(HOUR)

    assert [run.definition_version for run in runs(app)] == ["v1", "v2"]


@pytest.mark.parametrize("month", [3, 11])
def test_daily_ticks_come_once_a_day_across_a_clock_change_with_two_workers(
    app, report, sandbox, month
):
    noons = [
        datetime(sandbox.now().year + 1, month, day, 12, tzinfo=NEW_YORK) for day in range(1, 16)
    ]
    sunday = next(n for n in noons if n.utcoffset() != (n - timedelta(days=1)).utcoffset())
    sandbox.advance((sunday - timedelta(days=2)).astimezone(UTC) - sandbox.now())
    for hour in (1, 2):
        app.schedule(f"{hour}:30", report, cron=f"30 {hour} * * *", timezone="America/New_York")

    with Worker(app), Worker(app):
        sandbox.advance(timedelta(days=3))

    days = Counter(
        (r.tags["schedule"], r.created_at.astimezone(NEW_YORK).date()) for r in runs(app)
    )
    assert days == {
        (name, sunday.date() + timedelta(days=offset)): 1
        for name in ("1:30", "2:30")
        for offset in (-1, 0, 1)
    }


def test_a_schedule_that_could_not_work_is_refused_at_once(app, report, sandbox):
    good = {"workflow": report, "cron": "0 * * * *"}
    for wrong, error, complaint in [
        ({"cron": "every hour"}, ArgumentError, "not a cron expression"),
        ({"cron": "0 0 30 2 *"}, ArgumentError, "cron expression"),
        ({"overlap": "queue"}, ArgumentError, "overlap must be one of"),
        ({"idempotency_key": "k"}, ArgumentError, "idempotency key"),
        ({"connection": object()}, ArgumentError, "no connection"),
        ({"tags": {"schedule": "other"}}, ArgumentError, "is taken"),
        ({"charge_to": "misspelt"}, ArgumentError, "misspelt"),
        ({"colour": "red"}, ArgumentError, "no option 'colour'"),
        ({"timezone": "Mars/Olympus"}, ArgumentError, "timezone"),
        ({"workflow": "unknown"}, WorkflowNotFoundError, "unknown"),
        ({"workflow": report.idempotency_key("k")}, ArgumentError, "idempotency key"),
        ({"workflow": report.max_state_bytes(2), "state": {"a": 1}}, BudgetExceededError, "bytes"),
    ]:
        with pytest.raises(error, match=complaint):
            app.schedule("s", **good | wrong)

    with pytest.raises(ArgumentError, match="no schedule 's'"):
        app.unschedule("s")


def test_a_tick_is_skipped_while_the_last_run_is_unfinished(app, sandbox):
    slow = app.workflow("slow").wait_for_signal("done")
    app.schedule("s", slow, cron="0 * * * *")
    sandbox.advance(HOUR)
    app.unschedule("s")
    for _ in range(2):
        app.schedule("s", slow, cron="0 * * * *", overlap="skip")
        sandbox.advance(2 * HOUR)
    (first,) = runs(app)

    app.signal(first.id, "done")
    sandbox.advance(2 * HOUR)
    _, second = runs(app)
    assert second.created_at.minute == 0

    app.cancel(second.id)
    app.purge(second.id)
    sandbox.advance(HOUR)
    assert len(runs(app)) == 2


@pytest.mark.parametrize("is_by_name", [False, True])
def test_a_schedule_takes_the_options_of_a_dispatch(app, report, sandbox, url, is_by_name):
    app.set_budget_template("org:*", 100)
    first = app.register(report.version("v1").on_queue("slow"))
    app.register(report.version("v2"))
    sandbox.run_until_idle()
    options = {"version": "v1", "tags": {"team": "a"}, "priority": 3, "tenant": "acme"}
    options |= {"charge_to": ["org:1", "org:2"], "start_at": sandbox.now() + timedelta(hours=2)}
    for _ in range(2):
        app.schedule("s", "report" if is_by_name else first, "0 * * * *", **options)
    assert execute(url, "SELECT count(*) FROM reins_events WHERE topic = 'reins:ScheduleSet'") == [
        (1,)
    ]

    sandbox.advance(3 * HOUR)

    (status,) = [app.workflow_status(run.id) for run in runs(app)]
    assert (status.definition_version, status.queue, status.priority) == ("v1", "slow", 3)
    assert (status.tenant, status.shared_budgets) == ("acme", ["org:1", "org:2"])
    assert status.tags == {"team": "a", "schedule": "s"}


def test_a_schedules_start_can_be_put_off_and_brought_on(app, report, sandbox):
    app.schedule("s", report, "0 * * * *")
    app.schedule("s", report, "0 * * * *", start_at=sandbox.now() + timedelta(days=1))
    sandbox.advance(2 * HOUR)
    assert runs(app) == []

    app.schedule("s", report, "0 * * * *")
    sandbox.advance(HOUR)
    assert len(runs(app)) == 1


def test_a_time_zone_that_a_worker_lacks_holds_up_only_its_schedule(
    app, report, sandbox, monkeypatch, caplog
):
    time_zone = arguments.time_zone
    app.schedule("local", report, cron="0 * * * *", timezone=NEW_YORK)
    app.schedule("other", report, cron="0 * * * *")
    with monkeypatch.context() as patch:
        patch.setattr(
            arguments, "time_zone", lambda key: time_zone(key.replace("New_York", "Nowhere"))
        )
        sandbox.jump(HOUR)
        sandbox.run_until_idle()
    assert [app.workflow_status(run.id).tags["schedule"] for run in runs(app)] == ["other"]
    assert "The schedule 'local' started no run" in caplog.text

    sandbox.jump(600)
    sandbox.run_until_idle()
    assert len(runs(app)) == 2

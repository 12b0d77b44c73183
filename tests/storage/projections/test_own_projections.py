"""The eventsourcing library's own classes follow the log, and share a database with it."""

import sys
import threading
from pathlib import Path

import pytest
from eventsourcing.persistence import IntegrityError, NotSupportedError, Tracking
from eventsourcing.projection import ApplicationSubscription

from reins import ReinsLog, Worker
from support.sql import execute
from support.waiting import eventually

from .menagerie import differences

ROOT = Path(__file__).parents[3]


@pytest.fixture
def examples(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(ROOT)])
    import examples.own_application
    import examples.own_projection

    return examples


@pytest.fixture
def log(url):
    with ReinsLog({"REINS_DATABASE_URL": url}) as log:
        yield log


def test_a_subscription_gives_old_events_and_then_new_ones_until_it_is_stopped(app, log):
    run_id = app.workflow("flow").wait_for_signal("go").dispatch({"a": 1})
    topics = ["reins:Dispatched", "reins:Completed", "reins:RunsPurged"]
    with ApplicationSubscription(log, topics=topics) as subscription:
        event, tracking = next(subscription)
        assert (event.originator_id, event.state) == (run_id, {"a": 1})
        assert tracking == Tracking("ReinsLog", next(app.events()).position)

        (signalling := threading.Timer(0.05, app.signal, (run_id, "go"))).start()
        assert next(subscription)[0].type == "Completed"
        signalling.join()
        app.purge(run_id)
        assert next(subscription)[0].run_ids == [run_id]

        threading.Timer(0.05, subscription.stop).start()
        assert list(subscription) == []


def test_the_log_only_reads_and_ignores_the_librarys_settings(app, url, monkeypatch):
    monkeypatch.setenv("PERSISTENCE_MODULE", "eventsourcing.postgres")
    monkeypatch.setenv("CIPHER_TOPIC", "no.such:Cipher")
    app.workflow("flow").wait_for_signal("go").dispatch()
    with ReinsLog({"REINS_DATABASE_URL": url}) as log:
        assert log.notification_log.select(1, 10)[-1].topic == "reins:Dispatched"
        with pytest.raises(NotSupportedError):
            log.recorder.insert_events([])


def test_the_example_projection_counts_each_signal_once_across_restarts(app, url, examples):
    run_id = app.workflow("flow").wait_for_signal("never").dispatch()

    def counts():
        return dict(execute(url, "SELECT * FROM signal_counts"))

    for turn in (1, 2):
        app.signal(run_id, "early")
        with examples.own_projection.runner(url) as runner:
            app.signal(run_id, "late")
            eventually(lambda turn=turn: counts().get("late") == turn)
            # This is what a second process that ran the same projection would be told.
            with pytest.raises(IntegrityError):
                runner.view.count("late", Tracking("ReinsLog", [*app.events()][-1].position))
        runner.view.datastore.close()
    assert counts() == {"early": 2, "late": 2}


def test_the_example_application_starts_one_run_per_event_despite_a_crash(
    app, url, examples, monkeypatch
):
    example = examples.own_application
    with example.Accounts(example.library_settings(url)) as accounts:
        onboarding = example.Onboarding(accounts, example.welcome_workflow(app))
        first = accounts.repository.get(accounts.open("a@example.com"))
        first.close()
        accounts.save(first)
        with monkeypatch.context() as crash:
            crash.setattr(onboarding.positions, "insert_tracking", lambda tracking: sys.exit())
            with pytest.raises(SystemExit):
                onboarding.catch_up()
        accounts.open("b@example.com")
        run_ids = onboarding.catch_up()
        assert onboarding.catch_up() == []
        assert accounts.recorder.max_notification_id() == 3

    Worker(app).run_until_idle()
    assert [run.id for run in app.list_workflows()] == run_ids[::-1]
    sent = [app.result(run_id)["sent"] for run_id in run_ids]
    assert (sent, differences(app)) == (["Welcome, a@example.com", "Welcome, b@example.com"], [])

"""On PostgreSQL, commits that have nothing in common flush side by side."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from reins import Reins, RunStateError, Worker
from reins.application.reins import runtime_of
from reins.infrastructure.event_log import paging
from reins.workers.engine import claims
from support.sql import execute
from support.waiting import eventually

# The next commit of such an event stops at its very end, as one does that waits for the disk.
SLOW_DISK = """
CREATE SEQUENCE flushes;
CREATE FUNCTION flush() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF nextval('flushes') = 1 THEN PERFORM pg_advisory_xact_lock(7); END IF;
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER flush AFTER INSERT ON reins_events INITIALLY DEFERRED
FOR EACH ROW WHEN (NEW.topic = 'reins:{}') EXECUTE FUNCTION flush()
"""
WAITERS = """
SELECT pid FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE NOT granted AND datname = current_database()
"""


@pytest.fixture
def url(postgres_url):
    return postgres_url


@pytest.fixture
def other(url):
    with Reins(url) as other:
        yield other


@contextmanager
def flushing(url, event_type, command):
    """Yields a way to start something that must wait behind that commit."""

    def behind(action):
        waiters, future = len(execute(url, WAITERS)), pool.submit(action)
        eventually(lambda: future.done() or len(execute(url, WAITERS)) > waiters)
        assert not future.done(), future.result()
        return future

    execute(url, SLOW_DISK.format(event_type))
    with ThreadPoolExecutor() as pool, psycopg.connect(url) as disk:
        disk.execute("SELECT pg_advisory_xact_lock(7)")
        first = behind(command)
        yield behind
    first.result()


def test_a_commit_that_waits_for_the_disk_holds_up_no_other_and_is_not_shown(app, other, url):
    flow = app.workflow("w").wait_for_signal("go")
    earlier = flow.dispatch()
    with flushing(url, "Dispatched", lambda: flow.dispatch(idempotency_key="slow")):
        other.signal(earlier, "go")
        later = other.dispatch("w")
        assert [run.id for run in other.list_workflows()] == [later, earlier]
        assert other.find_run("slow") is None


def test_a_reader_of_the_log_does_not_pass_a_commit_that_is_under_way(app, other, url):
    flow = app.workflow("w").wait_for_signal("go")
    first = flow.dispatch()
    pager = paging.Pager(runtime_of(other).database, 0)
    pager.next_page()
    with flushing(url, "Dispatched", lambda: flow.dispatch(idempotency_key="slow")) as behind:
        assert [event.run_id for event in other.events()] == [first]
        last = other.dispatch("w")
        page, events = behind(pager.next_page), behind(lambda: list(other.events()))
    slow = app.find_run("slow")
    assert [entry.stream_id for entry in page.result()] == [slow, last]
    assert [event.run_id for event in events.result()] == [first, slow, last]


def test_two_commands_for_one_run_take_turns(app, other, url, types):
    run_id = app.workflow("w").wait_for_signal("go").dispatch()
    with flushing(url, "Signaled", lambda: app.signal(run_id, "a")) as behind:
        second = behind(lambda: other.signal(run_id, "b"))
    second.result()
    assert types(run_id).count("Signaled") == 2


def test_two_draws_on_one_budget_take_turns(app, url, noop, calls):
    app.set_shared_budget("org", 3)
    runs = [
        app.workflow(queue).then(noop, cost_units=2).dispatch(queue=queue, charge_to="org")
        for queue in "ab"
    ]
    with Reins(url) as other:
        other.step(lambda: calls.append("b"), name="noop")
        first, second = Worker(app, queues=["a"]), Worker(other, queues=["b"])
        with flushing(url, "AttemptStarted", first.run_until_idle) as behind:
            behind(second.run_until_idle)
        second.run_until_idle()
    assert len(calls) == 1
    assert [app.workflow_status(run_id).status for run_id in runs] == ["completed", "failed"]


def test_a_queue_is_paused_only_after_the_starts_that_are_under_way(app, other, url, noop):
    app.workflow("w").then(noop).dispatch()
    with flushing(url, "AttemptStarted", Worker(app).run_until_idle) as behind:
        pausing = behind(lambda: other.pause_queue("default"))
    pausing.result()


def test_of_two_imports_of_one_run_the_second_is_refused(app, other, url, sqlite_url):
    with Reins(sqlite_url) as source:
        history = source.export(source.workflow("w").wait_for_signal("go").dispatch())
    app.workflow("w").wait_for_signal("go").dispatch()
    with flushing(url, "Dispatched", lambda: app.import_run(history)) as behind:
        second = behind(lambda: other.import_run(history))
    assert isinstance(second.exception(), RunStateError)
    assert len(list(app.list_workflows())) == 2


def test_of_users_transactions_that_commit_together_one_notifies_and_all_are_served(
    app, url, noop, calls, monkeypatch
):
    monkeypatch.setattr(claims, "POLL_SECONDS", 3600)
    flow = app.register(app.workflow("w").then(noop))
    committing = "SELECT pg_advisory_xact_lock(1919248750, 'reins_inbox'::regclass::oid::int)"
    with Worker(app), psycopg.connect(url) as first, psycopg.connect(url) as second:
        flow.dispatch(connection=first)
        flow.dispatch(connection=second)
        first.commit()
        eventually(lambda: len(calls) == 1)
        first.execute(committing)
        second.commit()
        eventually(lambda: len(calls) == 2)

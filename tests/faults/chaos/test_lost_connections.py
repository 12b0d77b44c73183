"""Whatever becomes of a connection to PostgreSQL, a command takes effect once."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from reins import Reins, Worker
from reins.application.queries import waiting
from reins.workers.engine import claims
from support.databases import scratch_database, with_port
from support.pgbouncer import throwaway_pgbouncer
from support.proxy import Link, Proxy
from support.sql import execute
from support.waiting import eventually

SILENCE_SECONDS = 2


@pytest.fixture
def url(loopback_postgres):
    with scratch_database(loopback_postgres.url) as url:
        yield url


@pytest.fixture
def via(url):
    def via(port):
        return Reins(f"{with_port(url, port)}?connect_timeout={SILENCE_SECONDS}")

    return via


@pytest.fixture
def proxy(loopback_postgres):
    with Proxy(loopback_postgres.port) as proxy:
        yield proxy


@pytest.fixture
def app(via, proxy):
    with via(proxy.port) as app:
        yield app


@pytest.fixture
def no_backstop(monkeypatch):
    """Without the slow polls, only a wake-up can move anything."""
    monkeypatch.setattr(claims, "POLL_SECONDS", 3600)
    monkeypatch.setattr(waiting, "_POLL_SECONDS", 3600)


def is_woken(app):
    """A worker may come upon one run on its way to rest, but not upon three in turn."""
    flow = app.workflow("w").then("noop")
    return all(app.result(flow.dispatch(), 20) == {} for _ in range(3))


def types(app, run_id):
    return [event.type for event in app.history(run_id)]


@pytest.mark.parametrize("fault", [Link.cut, Link.stall])
def test_a_commit_whose_answer_is_lost_takes_effect_once(app, proxy, fault):
    calls = []

    @app.step
    def pay():
        calls.append(proxy.traps.append(fault))

    flow = app.workflow("w").wait_for_signal("go").then(pay)
    app.cancel(flow.dispatch())  # The definition is now recorded.
    proxy.traps.append(fault)
    run_id = flow.dispatch()
    proxy.traps.append(fault)
    app.signal(run_id, "go")
    Worker(app).run_until_idle()

    assert (len(calls), len(proxy.traps), len(list(app.list_workflows()))) == (1, 0, 2)
    assert types(app, run_id).count("Signaled") == 1
    assert types(app, run_id)[-3:] == ["AttemptStarted", "StepCompleted", "Completed"]


def test_a_request_that_arrives_long_after_it_was_sent_again_changes_nothing(app, proxy):
    run_id = app.workflow("w").wait_for_signal("go").dispatch()
    (stalled,) = proxy.links
    stalled.stall()
    app.workflow("w").wait_for_signal("go").dispatch()
    stalled.resume()
    eventually(lambda: stalled not in proxy.links)
    assert (len(list(app.list_workflows())), types(app, run_id)) == (2, ["Dispatched"])


def test_a_statement_that_the_server_is_still_working_on_is_waited_for(app, url, proxy):
    flow = app.workflow("w").delay(1)
    flow.dispatch()
    (link,) = proxy.links
    with ThreadPoolExecutor() as pool:
        with psycopg.connect(url) as rival:
            rival.execute("SELECT reins_lock_log()")
            dispatching = pool.submit(flow.dispatch)
            time.sleep(1.5 * SILENCE_SECONDS)
            waiters = execute(url, "SELECT count(*) FROM pg_locks WHERE NOT granted")
        assert waiters == [(1,)]
        assert app.workflow_status(dispatching.result()).status == "running"
    assert link in proxy.links


@pytest.mark.usefixtures("no_backstop")
@pytest.mark.parametrize("fault", [Link.cut, Link.stall])
def test_an_idle_worker_hears_wake_ups_again_after_losing_its_listener(app, url, proxy, fault):
    app.step(lambda: None, name="noop")
    with Worker(app), Reins(url) as sender:
        sender.step(lambda: None, name="noop")
        assert is_woken(sender)
        fault(*eventually(lambda: [link for link in proxy.links if link.is_listener]))
        assert is_woken(sender)


@pytest.mark.usefixtures("no_backstop")
def test_wake_ups_are_prompt_after_a_restart_under_an_idle_worker(own_postgres):
    with Reins(own_postgres.url) as app, Reins(own_postgres.url) as sender:
        for each in app, sender:
            each.step(lambda: None, name="noop")
        with Worker(app):
            assert is_woken(sender)
            own_postgres.restart()
            assert is_woken(sender)


@pytest.mark.usefixtures("no_backstop")
def test_through_pgbouncer_runs_complete_promptly_and_no_session_is_left_listening(
    loopback_postgres, pgbouncer_program, url, via
):
    with (
        throwaway_pgbouncer(pgbouncer_program, loopback_postgres.port) as bouncer,
        via(bouncer.port) as app,
        via(bouncer.port) as sender,
    ):
        for each in app, sender:
            each.step(lambda: {"ran": True}, name="noop")
        flow = sender.workflow("w").then("noop")

        @app.step
        def spell(number, ctx):
            ctx.emit(number)

        @app.workflow("chat").as_code
        async def chat(run, state):
            while True:
                message = await run.receive("say")
                await run.step(spell, message.payload)
                message.reply(message.payload)

        with Worker(app):
            for number in range(5):
                assert sender.result(flow.dispatch(), 60) == {"ran": True}
                session = sender.session("chat", "one")
                assert sender.wait_for_reply(sender.signal(session, "say", number), 60) == number
                chunks = sender.stream(sender.signal(session, "say", -number))
                assert [chunk.value for chunk in chunks] == [-number]
        pooled = with_port(url, bouncer.port)
        for _ in range(5):
            assert execute(pooled, "SELECT pg_listening_channels()") == []


def test_an_outage_longer_than_the_lease_costs_living_workers_no_attempt(
    loopback_postgres, app, proxy, via
):
    lease, began, may_end = 2, threading.Event(), threading.Event()

    @app.step(max_attempts=1)
    def long():
        began.set()
        may_end.wait()

    run_id = app.workflow("w").then(long).dispatch()
    with (
        Proxy(loopback_postgres.port) as other_proxy,
        via(other_proxy.port) as other_app,
        Worker(app, lease_seconds=lease, grace_seconds=0),
        Worker(other_app, lease_seconds=lease),
    ):
        assert began.wait(60)
        proxy.go_down()
        other_proxy.go_down()
        time.sleep(1.25 * lease)
        other_proxy.is_down = False
        eventually(lambda: other_proxy.links)
        time.sleep(0.1)  # Long enough for the first one back to take over what has lapsed.
        proxy.is_down = False
        may_end.set()
        assert app.result(run_id, 60) == {}

"""PostgreSQL stops waiting for its standby if it is interrupted, and keeps the commit."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from reins import Reins
from support.postgres_server import throwaway_postgres
from support.sql import execute
from support.waiting import eventually

WAITING = "SELECT pid, query_start FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


@pytest.fixture(scope="module")
def url(postgres_binaries):
    with throwaway_postgres(postgres_binaries) as server:
        yield server.url


def require_standby(url, name):
    execute(url, f"ALTER SYSTEM SET synchronous_standby_names = '{name}'")
    execute(url, "SELECT pg_reload_conf()")


def lose_the_standby(url, pool):
    """Returns once commits wait for it, which the server's processes each learn in their time."""
    require_standby(url, "absent")

    def is_waited_for():
        probe = pool.submit(execute, url, "SELECT pg_logical_emit_message(true, '', '')")
        eventually(lambda: probe.done() or execute(url, WAITING))
        cancelled = execute(url, f"SELECT pg_cancel_backend(pid) FROM ({WAITING}) waiting")
        probe.result()
        return cancelled

    eventually(is_waited_for)


# A `statement_timeout` ends the wait just as a cancellation does.
@pytest.mark.parametrize("interrupt", ["pg_cancel_backend", "pg_terminate_backend"])
def test_a_commit_that_the_standby_lacks_is_not_acknowledged(url, interrupt):
    muted = f"{url}?options=-cclient_min_messages%3Derror"
    with Reins(muted) as app, ThreadPoolExecutor(1) as pool:
        flow = app.workflow(interrupt).then(app.step(lambda: None, name="work"))
        flow.dispatch()
        try:
            lose_the_standby(url, pool)
            dispatch = pool.submit(flow.dispatch)
            (first,) = eventually(lambda: execute(url, WAITING))
            execute(url, f"SELECT {interrupt}({first[0]})")
            eventually(lambda: dispatch.done() or set(execute(url, WAITING)) - {first})
            assert not dispatch.done()
        finally:
            require_standby(url, "")
        runs = [run.id for run in app.list_workflows(name=interrupt)]
        assert len(runs) == 2
        assert dispatch.result() in runs

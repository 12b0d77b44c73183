"""A database whose transactions default to more than READ COMMITTED."""

import pytest

from reins import DatabaseError, Reins, Worker
from support.databases import scratch_database, with_port
from support.pgbouncer import throwaway_pgbouncer
from support.sql import execute


@pytest.fixture(params=["repeatable read", "serializable"])
def level(request):
    return request.param


@pytest.fixture
def url(loopback_postgres, level):
    with scratch_database(loopback_postgres.url) as url:
        ((name,),) = execute(url, "SELECT current_database()")
        execute(url, f"ALTER DATABASE \"{name}\" SET default_transaction_isolation = '{level}'")
        yield url


def test_directly_every_event_is_written_at_read_committed(url):
    with Reins(url) as app:
        app.step(lambda: None, name="noop")
        assert list(app.list_workflows()) == []
        level_now = "current_setting('transaction_isolation')"
        execute(url, f"ALTER TABLE reins_events ADD level text DEFAULT {level_now}")
        app.workflow("w").then("noop").dispatch()
        Worker(app).run_until_idle()
    assert execute(url, "SELECT DISTINCT level FROM reins_events") == [("read committed",)]


def test_through_a_pooler_it_is_refused_and_other_clients_keep_their_level(
    loopback_postgres, pgbouncer_program, url, level
):
    with throwaway_pgbouncer(pgbouncer_program, loopback_postgres.port) as bouncer:
        pooled = with_port(url, bouncer.port)
        with Reins(pooled) as app, pytest.raises(DatabaseError, match=f"pooler .* to {level}"):
            app.workflow("w").delay(1).dispatch()
        assert execute(pooled, "SHOW transaction_isolation") == [(level,)]

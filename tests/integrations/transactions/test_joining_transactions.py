"""A command exists if and only if the caller's transaction commits, whatever its library."""

import asyncio
import base64
from contextlib import closing

import psycopg
import pytest

from reins import ArgumentError, DatabaseError, Reins, RunNotFoundError, Worker
from support.databases import scratch_database
from support.waiting import eventually

from .clients import KINDS, PATIENCE, Client, connect, connect_async, engine, is_sqlite

KEY = base64.b64encode(bytes(range(32))).decode()


def column(url, text):
    with closing(connect(url)) as connection:
        return [value for row in connection.execute(text) for value in row.values()]


@pytest.mark.parametrize("kind", KINDS)
def test_commands_stand_or_fall_with_the_callers_own_rows(app, url, flow, kind):
    """The database is new: Reins is first used inside a transaction that is then rolled back."""
    with Client(app, url, kind) as client:
        client.execute("CREATE TABLE orders (number integer)")
        client.commit()

        client.execute("INSERT INTO orders VALUES (1)")
        lost = client.dispatch(flow, {"number": 1}, "order")
        client.rollback()
        client.execute("INSERT INTO orders VALUES (2)")
        kept = client.dispatch(flow, {"number": 2}, "order")
        assert client.dispatch(flow, {"number": 2}, "order", strict=True) == kept
        client.commit()
        assert (app.find_run("order"), column(url, "SELECT * FROM orders")) == (kept, [2])
        assert app.workflow_status(kept).status == "waiting_for_signal"
        with pytest.raises(RunNotFoundError):
            app.workflow_status(lost)

        client.signal(kept, "paid", {"by": "cheque"})
        client.rollback()
        client.signal(kept, "paid", {"by": "card"})
        assert app.workflow_status(kept).status == "waiting_for_signal"
        client.commit()
    assert app.workflow_status(kept).state == {"number": 2, "by": "card"}


@pytest.mark.parametrize("kind", KINDS)
def test_a_dispatch_that_opens_the_transaction_does_not_commit_it(app, url, flow, kind):
    with Client(app, url, kind) as client:
        client.dispatch(flow, idempotency_key="order")
        client.rollback()
    assert (app.find_run("order"), list(app.list_workflows())) == (None, [])


def test_a_savepoint_that_is_rolled_back_takes_only_its_own_commands(app, flow, client):
    kept = client.dispatch(flow)
    client.execute("SAVEPOINT attempt")
    client.dispatch(flow, idempotency_key="order")
    client.signal(kept, "paid")
    client.execute("ROLLBACK TO attempt")
    client.commit()
    assert [(run.id, run.status) for run in app.list_workflows()] == [(kept, "waiting_for_signal")]
    assert app.find_run("order") is None


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_a_transaction_older_than_the_tables_can_be_joined(postgres_url, level):
    with Reins(postgres_url) as app, Client(app, postgres_url) as client:
        client.execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
        client.execute("SELECT 1")
        run_id = client.dispatch(app.workflow("order").wait_for_signal("paid"), None, "order")
        client.signal(run_id, "paid")
        client.commit()
        assert app.result(run_id, 0) == {}


@pytest.mark.parametrize("kind", ["driver", "connection"])
def test_a_blocking_connection_may_be_given_to_an_async_call(app, url, flow, kind):
    with Client(app, url, kind) as client:
        run_id = asyncio.run(app.aio.dispatch(flow, connection=client.connection))
        client.commit()
    assert [run.id for run in app.list_workflows()] == [run_id]


def test_a_cancelled_call_does_nothing_after_its_transaction_is_rolled_back(postgres_url):
    def is_waiting():
        return column(postgres_url, "SELECT pid FROM pg_locks WHERE NOT granted AND pid = " + pid)

    async def request():
        nonlocal pid
        async with await psycopg.AsyncConnection.connect(postgres_url, autocommit=True) as own:
            pid = str(own.info.backend_pid)

            async def place_order():
                async with own.transaction():
                    await app.aio.dispatch(flow, None, "order", connection=own)

            task = asyncio.create_task(place_order())
            await asyncio.to_thread(eventually, is_waiting, PATIENCE)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            rival.rollback()
            return await app.aio.dispatch(flow, {"try": 2}, "order", connection=own)

    with Reins(postgres_url) as app, Client(app, postgres_url) as rival:
        flow, pid = app.workflow("order").wait_for_signal("paid"), ""
        rival.dispatch(flow, None, "order")
        assert app.workflow_status(asyncio.run(request())).state == {"try": 2}


def test_a_connection_to_another_database_is_refused(app, url, flow, tmp_path, postgres_server_url):
    app.find_run("order")
    with scratch_database(postgres_server_url) as other:
        with Reins(other) as neighbour:
            neighbour.find_run("order")
        for wrong in (other, f"sqlite:///{tmp_path}/other.db", "sqlite:///:memory:"):
            with Client(app, wrong) as client:
                with pytest.raises(ArgumentError, match="must be on the app's database"):
                    client.dispatch(flow)
                client.execute("SELECT 1")
    assert column(f"sqlite:///{tmp_path}/other.db", "SELECT name FROM sqlite_master") == []


def test_what_is_not_a_connection_is_refused_by_name(app, url, flow, client):
    for wrong in (url, client.connection.cursor(), engine(url, is_async=False), False):
        with pytest.raises(ArgumentError, match=f"not {type(wrong).__name__}"):
            flow.dispatch(connection=wrong)


def test_an_async_connection_needs_the_async_call(app, url, flow):
    async def request():
        connection = await connect_async(url)
        try:
            flow.dispatch(connection=connection)
        finally:
            await connection.close()

    with pytest.raises(ArgumentError, match=r"app\.aio"):
        asyncio.run(request())


def test_a_command_is_encrypted_from_the_moment_it_is_written(url):
    with Reins(url, encryption_key=KEY) as app, Client(app, url) as client:
        flow = app.workflow("order").wait_for_signal("paid")
        run_id = client.dispatch(flow, {"name": "secret"}, "order")
        client.signal(run_id, "paid", {"card": "secret"})
        client.commit()
        letters = column(url, "SELECT letter FROM reins_inbox")
        assert [b"secret" in letter for letter in letters] == [False, False]
        assert client.dispatch(flow, {"name": "secret"}, "order", strict=True) == run_id
        client.commit()
        Worker(app).run_until_idle()
        assert app.result(run_id, 0) == {"name": "secret", "card": "secret"}
    refused = pytest.raises(DatabaseError, match="no key was given")
    with Reins(url) as keyless, Client(keyless, url) as client, refused:
        client.dispatch("order")


def test_a_connection_that_commits_each_statement_sends_the_command_at_once(app, url, flow, client):
    setattr(client.connection, *("isolation_level", None) if is_sqlite(url) else ("autocommit", 1))
    assert client.dispatch(flow, None, "order") == app.find_run("order")

"""A user's transaction that stays open, or races with others, holds up only those it must."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psycopg
import pytest

from reins import Reins, Worker
from support.waiting import eventually

from .clients import PATIENCE, Client, connect, connect_async

# SQLite has one writer at a time, so there any open write stalls the others, with or without Reins.
on_postgres = pytest.mark.parametrize("url", ["postgres"], indirect=True)


@pytest.fixture
def job(app):
    return app.workflow("job").then(app.step(name="work")(lambda: {"done": True}))


@on_postgres
def test_work_goes_on_around_an_open_transaction_even_on_the_run_it_signals(app, flow, job, client):
    signalled = flow.dispatch()
    client.dispatch(job, None, "held")
    client.signal(signalled, "paid", {"by": "cheque"})
    with Worker(app):
        app.signal(signalled, "paid", {"by": "card"})
        for run_id in [signalled, *app.dispatch_many(job, [{}, {}], ["a", "b"])]:
            app.result(run_id, PATIENCE)
        assert (app.find_run("held"), len(list(app.list_workflows()))) == (None, 3)
        seen = list(app.events())[-1].position
        client.commit()
        assert app.result(app.find_run("held"), PATIENCE) == {"done": True}
    assert {"Dispatched", "SignalRefused"} <= {event.type for event in app.events(after=seen)}


@on_postgres
@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_only_those_who_want_a_held_key_wait_for_it(app, url, job, client, ending):
    def in_another_transaction():
        with connect(url) as connection:
            return job.dispatch(idempotency_key="held", connection=connection)

    held = client.dispatch(job, None, "held")
    parent = app.workflow("parent").start_workflows("items", job, key_field="key")
    parent_id = parent.wait_for_workflows().dispatch({"items": [{"key": "held"}]})
    with Worker(app), ThreadPoolExecutor() as pool:
        rivals = [
            pool.submit(job.dispatch, idempotency_key="held"),
            pool.submit(lambda: app.dispatch_many(job, [{}, {}], ["free", "held"])[1]),
            pool.submit(in_another_transaction),
        ]
        app.result(eventually(lambda: app.find_run("free"), PATIENCE), PATIENCE)
        app.result(job.dispatch(idempotency_key="other"), PATIENCE)
        assert not any(rival.done() for rival in rivals)
        getattr(client, ending)()
        run_ids = {rival.result(PATIENCE) for rival in rivals}
        run_ids.update(app.result(parent_id, PATIENCE)["started_workflow_ids"])
    assert run_ids == {app.find_run("held")}
    assert (held in run_ids) == (ending == "commit")


@on_postgres
def test_a_key_taken_since_a_snapshot_is_a_serialisation_failure(app, job, client):
    job.dispatch()
    client.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    client.execute("SELECT 1")
    run_id = job.dispatch(idempotency_key="order")
    with pytest.raises(psycopg.errors.SerializationFailure):
        client.dispatch(job, None, "order")
    client.rollback()
    assert client.dispatch(job, None, "order") == run_id


def test_many_async_transactions_that_want_one_key_all_get_one_run(app, url, flow):
    async def request():
        connection = await connect_async(url)
        try:
            run_id = await app.aio.dispatch(flow, None, "order", connection=connection)
            await app.aio.signal(run_id, "paid", None, "payment", connection=connection)
            await connection.commit()
        finally:
            await connection.close()
        return run_id

    async def requests():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        return await asyncio.gather(*[request() for _ in range(5)])

    (run_id,) = set(asyncio.run(requests()))
    assert [e.type for e in app.history(run_id)] == ["Dispatched", "Signaled", "StepCompleted"]


def test_commands_that_many_look_at_together_are_each_recorded_once(app, url, flow, client):
    def look(_):
        with Reins(url) as reader:
            return len(list(reader.list_workflows()))

    run_ids = [client.dispatch(flow) for _ in range(10)]
    for run_id in run_ids * 3:
        client.signal(run_id, "note")
    client.commit()
    with Worker(app), ThreadPoolExecutor() as pool:
        assert list(pool.map(look, range(4))) == [10] * 4
    assert {len(app.history(run_id)) for run_id in run_ids} == {4}


def test_a_deferred_sqlite_transaction_is_not_locked_out_by_other_writers(sqlite_url):
    """One that has read cannot begin to write if another commits in between."""

    def write_in_between(statement):
        with suppress(sqlite3.OperationalError), rival:
            rival.execute("INSERT INTO visits VALUES (1)")

    with Reins(sqlite_url) as app, Client(app, sqlite_url) as client:
        flow = app.workflow("order").wait_for_signal("paid")
        flow.dispatch()
        with closing(sqlite3.connect(sqlite_url.removeprefix("sqlite:///"), timeout=0)) as rival:
            rival.execute("CREATE TABLE visits (number integer)")
            client.execute("BEGIN DEFERRED")
            client.connection.set_trace_callback(write_in_between)
            run_id = client.dispatch(flow, None, "order")
            client.commit()
            assert rival.execute("SELECT * FROM visits").fetchall()
        assert app.find_run("order") == run_id


def test_services_that_all_start_on_a_new_database_make_its_tables_once(url):
    def start(number):
        with Reins(url) as app, closing(connect(url)) as connection:
            app.workflow("order").delay(60).dispatch({"number": number}, connection=connection)
            connection.commit()

    with ThreadPoolExecutor(4) as pool, Reins(url) as app:
        list(pool.map(start, range(4)))
        assert len(list(app.list_workflows())) == 4

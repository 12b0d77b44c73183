"""The project's own tests, for pytest-django."""

import asyncio
import threading

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.db import connection, connections, transaction
from shop.flows import app, fulfil
from shop.models import Order

from reins import DatabaseError, Worker
from reins.testing import Sandbox

committing = pytest.mark.django_db(transaction=True)


def statuses():
    return [order.status for order in Order.objects.all()]


def test_one_that_has_not_asked_for_the_database_cannot_reach_the_real_one():
    with pytest.raises(RuntimeError, match="Database access not allowed"):
        fulfil.dispatch({"order": 1})
    with Sandbox(app) as sandbox:
        assert sandbox.result(app.workflow("nap").delay(3600).dispatch()) == {}


@pytest.mark.django_db
@pytest.mark.parametrize("turn", [1, 2])
def test_a_view_dispatches_inside_the_tests_own_transaction(client, turn):
    assert client.post("/").json() == client.post("/").json()


@committing
@pytest.mark.parametrize("turn", [1, 2])
def test_each_test_starts_empty_and_its_handlers_see_its_rows(client, turn):
    assert [*app.list_workflows()] == []
    run_id = client.post("/").json()["run"]
    Worker(app).run_until_idle()
    assert (app.workflow_status(run_id).status, statuses()) == ("completed", ["packed"])
    assert connection.settings_dict["NAME"] in repr(app)


@committing
def test_a_dispatch_is_rolled_back_with_its_block(client):
    client.post("/?declined=1")
    with transaction.atomic():
        kept = fulfil.dispatch({"order": 1}, connection=connections["default"])
        with transaction.atomic():
            app.dispatch_many(fulfil, [{"order": 2}] * 2, connection=connection)
            async_to_sync(app.aio.dispatch)(fulfil, {"order": 3}, connection=connection)
            transaction.set_rollback(True)
    assert ([run.id for run in app.list_workflows()], statuses()) == ([kept], [])


@committing
def test_a_write_that_would_wait_for_its_own_block_says_so_at_once():
    fulfil.dispatch({"order": 1})
    with transaction.atomic():
        Order.objects.create()
        assert app.count_workflows() == 1
        for write in (lambda: fulfil.dispatch({"order": 2}), lambda: app.set_cost_unit("usd")):
            if connection.vendor == "sqlite":
                with pytest.raises(DatabaseError, match=r"connection=django\.db\.connection"):
                    write()
            else:
                write()
    connection.cursor().execute("BEGIN")  # One that has only read holds no lock.
    assert Order.objects.count() == 1
    fulfil.dispatch({"order": 3})
    connection.cursor().execute("ROLLBACK")


@committing
def test_a_handlers_holds_never_wait_for_its_own_block():
    @app.step(max_attempts=1)
    def spends(ctx):
        with ctx.spend(5) as hold, transaction.atomic():
            Order.objects.create()
            hold.settle(2)
        with transaction.atomic():
            Order.objects.create()
            with ctx.spend(5) as hold:
                hold.settle(1)

    run_id = app.workflow("spends").then(spends, cost_units=0).dispatch()
    Worker(app).run_until_idle()
    status = app.workflow_status(run_id)
    if connection.vendor == "sqlite":
        assert (status.budget["cost_units"], status.failure.error_type) == (2, "DatabaseError")
    else:
        assert (status.budget["cost_units"], status.status) == (3, "completed")


@committing
def test_signals_and_sessions_join_a_block_too():
    waits = app.workflow("waits").wait_for_signal("go")
    run_id = waits.dispatch()
    for is_kept in (False, True):
        with transaction.atomic():
            app.signal(run_id, "go", {"kept": is_kept}, connection=connection)
            receipt = app.signal(app.session(waits, "k"), "go", {"n": 1}, connection=connection)
            transaction.set_rollback(not is_kept)
    with Worker(app):
        assert app.result(run_id, timeout=15) == {"kept": True}
        assert app.result(receipt.run_id, timeout=15) == {"n": 1}
    assert len([*app.list_workflows()]) == 2


@committing
def test_the_sandbox_runs_handlers_on_the_test_database():
    with Sandbox(app) as sandbox:
        sandbox.result(fulfil.dispatch({"order": Order.objects.create().pk}))
    assert statuses() == ["packed"]


@committing
def test_calls_have_connections_of_their_own_and_leave_none_open():
    together, used = threading.Barrier(6, timeout=15), []

    @app.step(max_attempts=1)
    def meet():
        Order.objects.count()
        used.append(connections["default"])
        together.wait()

    @app.step(max_attempts=1)
    async def meet_async():
        await sync_to_async(meet)()
        await asyncio.sleep(0)

    for handler in [meet, meet_async] * 3:
        app.workflow(handler.__name__).then(handler).dispatch()
    Worker(app).run_until_idle()

    assert {run.status for run in app.list_workflows()} == {"completed"}
    for thread in threading.enumerate():
        if thread.name.startswith("ThreadPoolExecutor"):
            thread.join(1)
    assert [each.connection for each in used] == [None] * 6

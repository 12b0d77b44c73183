"""Faults that users of other engines have met, and that belong to no single feature."""

from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel

from reins import PayloadError, Worker
from reins.infrastructure.event_log.snapshots import LastSnapshot
from support.processes import Deployment
from support.sql import execute


def test_one_key_from_32_processes_at_once_makes_one_run(tmp_path, url):
    race = """
        for number in range(32):
            if os.fork() == 0:
                app.find_run("k")
                note("ready")
                wait_at("start")
                note(app.workflow("w").delay(60).dispatch({"n": number}, idempotency_key="k"))
                os._exit(0)
        assert [os.wait()[1] for _ in range(32)] == [0] * 32
    """
    with Deployment(tmp_path, url, "import reins.infrastructure.postgres.database") as deployment:
        racers = deployment.script(race)
        deployment.noted("ready", times=32)
        deployment.open("start")
        racers.finish()
        (run,) = deployment.app.list_workflows()
        assert len(set(deployment.noted(run.id))) == 32


def test_a_worker_with_its_predecessors_host_name_and_pid_takes_over_its_work(tmp_path, url):
    source = """
        @app.step
        def held(ctx):
            note("held")
            wait_at(f"attempt{ctx.attempt}")
    """
    twin = """
        import socket, reins
        os.getpid, socket.gethostname = lambda: 1, lambda: "container"
        reins.Worker(app, lease_seconds=1).run()
    """
    with Deployment(tmp_path, url, source) as deployment:
        app = deployment.app
        run_id = app.workflow("w").then("held").dispatch()
        first = deployment.script(twin)
        deployment.noted("held")
        first.kill()
        deployment.open("attempt2")
        deployment.script(twin)
        assert app.result(run_id, 60) == {}
        workers = [event.worker for event in app.history(run_id) if event.type == "AttemptStarted"]
        assert [worker.rpartition("-")[0] for worker in workers] == ["container-1"] * 2


DEPLOY = """
    @app.step
    def answer():
        return {{"answer": {answer}}}

    built = app.workflow("built").wait_for_signal("go").then(answer)

    @app.workflow("coded").version("1").as_code
    async def coded(run, state):
        await run.wait_for_signal("go")  # {comment}
        return await run.step(answer)
"""


def test_waiting_runs_go_on_after_a_comment_and_a_handlers_body_are_edited(tmp_path, url):
    with Deployment(tmp_path, url, DEPLOY.format(answer=1, comment="Old."), "old") as old:
        flows = old.module.built, old.module.coded
        run_ids = [flow.dispatch() for flow in flows]
        Worker(old.app).run_until_idle()
    with Deployment(tmp_path, url, DEPLOY.format(answer=2, comment="New."), "new") as new:
        for run_id in run_ids:
            new.app.signal(run_id, "go")
        Worker(new.app).run_until_idle()
        assert [new.app.result(run_id, 0) for run_id in run_ids] == [{"answer": 2}] * 2
        for before, after in zip(flows, (new.module.built, new.module.coded), strict=True):
            assert before.definition_hash == after.definition_hash


class Line(BaseModel):
    price: Decimal
    due: datetime


class Order(BaseModel):
    lines: dict[int, list[Line]]


@pytest.mark.parametrize("snapshots", [0, 1])
def test_nested_models_load_alike_with_and_without_a_snapshot(app, url, monkeypatch, snapshots):
    monkeypatch.setattr(LastSnapshot, "is_outdated", lambda *_, is_eager: snapshots)
    due = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))
    order, seen = Order(lines={1: [Line(price=Decimal("1.50"), due=due)]}), []

    @app.step
    def read(state: Order):
        seen.append(state)

    run_id = app.workflow("w").wait_for_signal("go").then(read).dispatch(order)
    app.signal(run_id, "go")
    assert execute(url, "SELECT count(*) FROM reins_stream_snapshots") == [(snapshots,)]
    Worker(app).run_until_idle()
    assert repr(seen) == repr([order])


def test_too_large_an_input_signal_or_result_names_the_limit_and_is_not_retried(app):
    too_large, calls = {"a": bytes(16 * 2**20)}, []

    @app.step(backoff=[0])
    def big():
        calls.append("big")
        return too_large

    flow = app.workflow("w").wait_for_signal("go").then(big)
    with pytest.raises(PayloadError, match="16 MiB"):
        flow.dispatch(too_large)
    with pytest.raises(PayloadError, match="16 MiB"):
        app.signal(run_id := flow.dispatch(), "go", too_large)
    app.signal(run_id, "go")
    Worker(app).run_until_idle()
    assert "16 MiB" in app.workflow_status(run_id).failure.message
    assert calls == ["big"]

import signal
from datetime import UTC, datetime, timedelta

import pytest

from reins import Reins, Worker
from support.processes import Deployment
from support.waiting import eventually

SOURCE = """
    @app.step
    def first():
        note("first")

    @app.step(cost_units=2)
    def held(ctx):
        note("held")
        wait_at(f"attempt{ctx.attempt}")
        note("returning")
        return {"attempt": ctx.attempt}

    @app.step
    def last():
        note("last")

    @app.step
    def item(index):
        note("item")
        wait_at("items")
        return os.getpid()

    @app.step(max_attempts=50)
    def slow(state):
        time.sleep(0.4)
        return {"count": state["count"] + 1}

    @app.step(max_attempts=2)
    def fatal():
        os._exit(9)

    flow = app.register(app.workflow("w").max_cost_units(4).then(first).then(held).then(last))
"""


@pytest.fixture
def deployment(tmp_path, url):
    with Deployment(tmp_path, url, SOURCE) as deployment:
        yield deployment


def events(deployment, run_id, kind):
    return [event for event in deployment.app.history(run_id) if event.type == kind]


def pass_time(seconds):
    """For showing that something does not happen once a lease is over."""
    until = datetime.now(UTC) + timedelta(seconds=seconds)
    eventually(lambda: datetime.now(UTC) > until)


def test_a_killed_workers_run_is_finished_by_another(deployment):
    app = deployment.app
    run_id = deployment.module.flow.dispatch(idempotency_key="k")
    doomed = deployment.worker(lease_seconds=1)
    deployment.noted("held")
    assert app.workflow("other").delay(1).dispatch(idempotency_key="k") == run_id
    doomed.kill()
    deployment.open("attempt2")
    heir = deployment.worker()

    assert app.result(run_id, 60) == {"attempt": 2}
    assert (deployment.noted("first"), deployment.noted("last")) == ([doomed.pid], [heir.pid])
    assert len(events(deployment, run_id, "AttemptFailed")) == 1
    assert app.workflow_status(run_id).budget["cost_units"] == 4


def test_a_handler_that_kills_its_workers_runs_out_of_attempts(deployment):
    run_id = deployment.app.workflow("w").then("fatal").dispatch()
    workers = [deployment.worker(lease_seconds=0.5) for _ in range(3)]
    failure = eventually(lambda: deployment.app.workflow_status(run_id).failure, 60)
    assert "lost" in failure.message
    eventually(lambda: sum(worker.is_alive for worker in workers) == 1)


def test_a_worker_frozen_past_its_lease_records_nothing_more(deployment):
    app = deployment.app
    run_id = deployment.module.flow.dispatch()
    frozen = deployment.worker(lease_seconds=1)
    deployment.noted("held")
    deployment.freeze(frozen)
    heir = deployment.worker()
    deployment.noted("held", times=2)
    before = app.history(run_id)

    deployment.open("attempt1")
    frozen.send(signal.SIGCONT)
    assert deployment.noted("returning") == [frozen.pid]
    frozen.send(signal.SIGTERM)
    frozen.finish()
    assert app.history(run_id) == before

    deployment.open("attempt2")
    assert app.result(run_id, 60) == {"attempt": 2}
    assert deployment.noted("last") == [heir.pid]


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("way", ["worker.run()", "asyncio.run(worker.serve())"])
def test_a_sigterm_that_lands_on_another_thread_stops_the_worker(deployment, way):
    deployment.script(f"""
        import asyncio, reins, signal, threading

        @app.step
        def strike():
            time.sleep(0.2)  # Until the main thread has gone to sleep.
            signal.pthread_kill(threading.get_ident(), signal.SIGTERM)

        app.workflow("struck").then(strike).dispatch()
        worker = reins.Worker(app)
        {way}
    """).finish()


@pytest.mark.parametrize("way", ["worker.run()", "asyncio.run(worker.serve())"])
def test_on_sigterm_a_worker_keeps_its_leases_drains_and_exits_0(deployment, way):
    app, flow = deployment.app, deployment.module.flow
    run_id = flow.dispatch()
    start = "import asyncio, reins; worker = reins.Worker(app, lease_seconds=1.5)"
    leaving = deployment.script(f"{start}; {way}")
    deployment.noted("held")
    leaving.send(signal.SIGTERM)
    with Reins(deployment.url) as rival_app:
        rival_app.step(lambda: {"stolen": True}, name="held")
        with Worker(rival_app):
            pass_time(1)
            late = flow.dispatch()
            pass_time(1)
            deployment.open("attempt1")
            leaving.finish()

    status = app.workflow_status(run_id)
    assert (status.state, status.current_step) == ({"attempt": 1}, "last")
    assert (status.pending.kind, len(app.history(late))) == ("queued", 1)


def test_a_handler_that_outlasts_the_grace_is_left_to_another_worker(deployment):
    run_id = deployment.module.flow.dispatch()
    leaving = deployment.worker(lease_seconds=1, grace_seconds=0.1)
    deployment.noted("held")
    leaving.send(signal.SIGTERM)
    leaving.finish()
    deployment.open("attempt2")
    with Worker(deployment.app):
        assert deployment.app.result(run_id, 60) == {"attempt": 2}


def test_one_fan_out_is_shared_between_workers_and_outlives_one(deployment):
    app = deployment.app
    run_id = app.workflow("w").for_each("items", "item", "pids").dispatch({"items": [0] * 9})
    doomed, *others = (deployment.worker(concurrency=2, lease_seconds=2) for _ in range(3))
    assert set(deployment.noted("item", times=6)) == {each.pid for each in (doomed, *others)}
    doomed.kill()
    deployment.open("items")
    assert set(app.result(run_id, 60)["pids"]) == {other.pid for other in others}
    assert app.workflow_status(run_id).budget["cost_units"] == 9


def test_eight_workers_with_leases_shorter_than_the_steps_record_each_step_once(deployment):
    app = deployment.app
    workers = [deployment.worker(concurrency=2, lease_seconds=0.2) for _ in range(8)]
    flow = app.workflow("w").max_cost_units(3).then("slow").then("slow").then("slow")
    for run_id in [flow.dispatch({"count": 0}) for _ in range(16)]:
        assert app.result(run_id, 90) == {"count": 3}
        assert app.replay(run_id) == app.workflow_status(run_id)
        assert len(events(deployment, run_id, "StepCompleted")) == 3
    assert [worker.output for worker in workers if not worker.is_alive] == []

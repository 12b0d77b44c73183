"""Many processes on one SQLite file, and a file that cannot grow."""

import re
import resource
import signal
from concurrent.futures import ThreadPoolExecutor, wait

import httpx
import pytest

from support.processes import Deployment
from support.waiting import eventually

SOURCE = """
    @app.step
    def count(state):
        return {"count": state.get("count", 0) + 1}

    @app.step
    def bulky():
        note("bulky")
        wait_at("bulky")
        return {"bulk": bytes(2**21)}

    flow = app.register(app.workflow("w").then(count).wait_for_signal("go").then(count))
"""
CLI = ("-m", "reins.interfaces.cli")


@pytest.fixture
def deployment(tmp_path, sqlite_url):
    with Deployment(tmp_path, sqlite_url, SOURCE) as deployment:
        yield deployment


def test_two_workers_the_command_line_and_the_dashboard_never_find_it_locked(deployment):
    app, flow = deployment.app, deployment.module.flow

    def reins(*arguments):
        return deployment.start(*CLI, "--db", deployment.url, *arguments)

    def use_the_command_line():
        run_id = reins("workflow", "dispatch", "w").finish().split()[0]
        reins("workflow", "signal", run_id, "go").finish()
        return run_id

    server = reins("serve", "--port=0")
    workers = [reins("worker", f"{deployment.name}:app") for _ in range(2)]
    address = eventually(lambda: re.search(r"http://127\.0\.0\.1:\d+", server.output), 60)[0]
    app.signal(first := flow.dispatch(), "go")
    app.result(first, 60)
    run_ids = []
    with ThreadPoolExecutor() as pool, httpx.Client(base_url=address, trust_env=False) as web:
        typed = pool.submit(use_the_command_line)
        while not wait([typed], timeout=0.2).done:
            run_ids += app.dispatch_many(flow, [{}] * 3)
            for run_id in run_ids[-3:]:
                web.post(f"/api/runs/{run_id}/signal", json={"name": "go"}).raise_for_status()
            for page in "/", f"/runs/{run_ids[-1]}", "/metrics":
                web.get(page).raise_for_status()
    assert all(app.result(run_id, 60) == {"count": 2} for run_id in [*run_ids, typed.result()])
    for process in server, *workers:
        process.send(signal.SIGTERM)
        assert "locked" not in process.finish()


def test_a_worker_keeps_a_result_until_the_file_can_grow_again(deployment):
    run_id = deployment.app.workflow("w").then("bulky", max_attempts=1).dispatch()
    worker = deployment.script("""
        import logging, reins
        reins.infrastructure.database.base._PATIENCE_SECONDS = 0.2
        logging.basicConfig()
        reins.Worker(app).run()
    """)
    deployment.noted("bulky")
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (2**20, resource.RLIM_INFINITY))
    deployment.open("bulky")
    eventually(lambda: "Waiting for the database" in worker.output, 60)
    assert deployment.app.workflow_status(run_id).state == {}
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert deployment.app.result(run_id, 60) == {"bulk": bytes(2**21)}
    assert deployment.noted("bulky") == [worker.pid]


def test_a_dispatch_that_does_not_fit_says_so_and_uses_no_key(deployment):
    output = deployment.script("""
        import resource, reins
        reins.infrastructure.database.base._PATIENCE_SECONDS = 0.2
        flow.dispatch(idempotency_key="small")
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, resource.RLIM_INFINITY))
        try:
            flow.dispatch({"bulk": bytes(2**21)}, idempotency_key="large")
        except reins.DatabaseUnavailableError as error:
            print(error)
    """).finish()
    assert "reins.db: disk I/O error" in output
    assert [run.idempotency_key for run in deployment.app.list_workflows()] == ["small"]

"""A handler that kills its process takes others with it, but only its own run fails."""

import pytest

from support.processes import Deployment
from support.waiting import eventually

SOURCE = """
    import signal

    @app.step
    def fatal():
        time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGKILL)

    @app.step
    def harmless(ctx):
        note(f"attempt {ctx.attempt}")
        wait_at(f"attempt{ctx.attempt}")
        time.sleep(0.3)
"""


@pytest.fixture
def deployment(tmp_path, url):
    with Deployment(tmp_path, url, SOURCE) as deployment:
        yield deployment


def supervise(deployment, run_ids):
    """Keep one worker going until the runs have ended, and return their statuses."""
    worker = None

    def ended():
        nonlocal worker
        if not (worker and worker.is_alive):
            worker = deployment.worker(lease_seconds=1)
        statuses = [deployment.app.workflow_status(run_id) for run_id in run_ids]
        return all(status.status != "running" for status in statuses) and statuses

    return eventually(ended, 90, interval=0.05)


def test_only_the_run_whose_handler_kills_its_workers_fails(deployment):
    flow = deployment.app.workflow("w")
    for attempt in 1, 2, 3:
        deployment.open(f"attempt{attempt}")
    run_ids = [
        flow.then("harmless").dispatch(),
        flow.then("fatal", name="convert").dispatch(),
        flow.then("harmless", max_attempts=2).dispatch(),
        flow.for_each("items", "harmless", "out").dispatch({"items": [1, 2, 3]}),
    ]
    statuses = supervise(deployment, run_ids)
    assert [each.status for each in statuses] == ["completed", "failed", "completed", "completed"]
    failure = statuses[1].failure
    assert (failure.step, failure.error_type) == ("convert", "WorkerLost")
    assert "'fatal'. That makes 3 times: the handler may be killing its process." in failure.message


def test_after_one_crash_the_lost_tasks_run_together_again(deployment):
    flow = deployment.app.workflow("w").then("harmless")
    run_ids = [flow.dispatch() for _ in range(4)]
    doomed = deployment.worker(lease_seconds=1)
    deployment.noted("attempt 1", times=4)
    doomed.kill()
    deployment.worker()
    deployment.noted("attempt 2", times=4)
    deployment.open("attempt2")
    assert [deployment.app.result(run_id, 60) for run_id in run_ids] == [{}] * 4

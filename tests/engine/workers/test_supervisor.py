"""`reins worker --processes N`."""

import os
import signal

import psutil
import pytest

from support.processes import Deployment
from support.waiting import eventually

SOURCE = """
    @app.step
    def hold(state):
        note("began")
        wait_at("door")
        return {"pid": os.getpid()}

    flow = app.workflow("flow").then(hold)
"""


@pytest.fixture
def deployment(sqlite_url, tmp_path):
    with Deployment(tmp_path, sqlite_url, SOURCE) as deployment:
        yield deployment
        deployment.open("door")


def supervisor(deployment, *arguments):
    command = ["-m", "reins.interfaces.cli", "worker", "deployed:app", "--processes", "2"]
    return deployment.start(*command, "--concurrency", "1", *arguments)


def test_a_dead_process_is_replaced_and_all_drain_on_sigterm(deployment):
    run_ids = [deployment.module.flow.dispatch() for _ in range(2)]
    process = supervisor(deployment, "--lease-seconds", "2")
    victim, survivor = deployment.noted("began", 2)
    os.kill(victim, signal.SIGKILL)
    successor = deployment.noted("began", 3)[2]
    process.send(signal.SIGTERM)
    deployment.open("door")
    assert f"Process {victim} ended with status -9" in process.finish()
    assert {deployment.app.result(run_id, 0)["pid"] for run_id in run_ids} == {survivor, successor}


def test_workers_do_not_outlive_a_killed_supervisor(deployment):
    run_id = deployment.module.flow.dispatch()
    process = supervisor(deployment)
    deployment.noted("began")
    children = psutil.Process(process.pid).children()
    process.kill()
    deployment.open("door")
    assert len(children) >= 2
    eventually(lambda: all(map(has_ended, children)), 60)
    assert deployment.app.workflow_status(run_id).status == "completed"


@pytest.mark.parametrize(
    ("number", "is_repeated"),
    [(signal.SIGTERM, False), (signal.SIGINT, False), (signal.SIGINT, True)],
)
def test_a_signal_to_every_process_counts_once(deployment, number, is_repeated):
    run_id = deployment.module.flow.dispatch()
    process = supervisor(deployment, "--grace-seconds", "3600")
    (busy,) = deployment.noted("began")
    children = psutil.Process(process.pid).children()
    os.kill(busy, number)
    process.send(number)
    eventually(lambda: any(map(has_ended, children)), 60)  # The idle one has been told.
    if is_repeated:
        process.send(number)
    else:
        deployment.open("door")
    process.finish()
    status = deployment.app.workflow_status(run_id).status
    assert status == ("running" if is_repeated else "completed")


def test_ctrl_c_while_the_processes_start_leaves_no_traceback(deployment, tmp_path):
    script = tmp_path / "slow_to_start.py"
    script.write_text(
        "from deployed import note, wait_at\n"
        "from reins.workers.supervisor import supervise\n"
        "if __name__ == '__main__':\n"
        "    supervise(input, 1)\n"
        "else:\n"
        "    note('starting')\n"
        "    wait_at('door')\n"
    )
    process = deployment.start(str(script))
    (starting,) = deployment.noted("starting")
    os.kill(starting, signal.SIGINT)
    process.send(signal.SIGINT)
    deployment.open("door")
    assert "Traceback" not in process.finish()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_mistake_is_reported_once_and_starts_nothing(deployment):
    process = supervisor(deployment, "--lease-seconds", "-1")
    assert process.wait() == 1
    assert process.output.count("lease_seconds") == 1

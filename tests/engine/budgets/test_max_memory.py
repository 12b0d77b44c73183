"""A worker above its `max_memory` takes no new work."""

import pytest

from reins import ArgumentError, Worker
from support.processes import Deployment
from support.waiting import eventually

from .ledgers import PATIENCE, let_the_worker_go_round, work_on

HUNGRY = """
import logging
import threading

import psutil

from reins import Worker

@app.step
def gorge():
    def keep(ballast):
        wait_at("release")

    threading.Thread(target=keep, args=[b"x" * 200 * 2**20]).start()
    note("gorged")
    wait_at("return")

@app.step
def nibble():
    note("nibbled")

def work():
    logging.basicConfig()
    Worker(app, max_memory=psutil.Process().memory_info().rss + 100 * 2**20).run()
"""


def test_a_worker_finishes_its_work_but_starts_none_until_its_memory_falls(url, tmp_path):
    with Deployment(tmp_path, url, HUNGRY) as deployment:
        app = deployment.app
        first = app.workflow("first").then("gorge").then("nibble").dispatch()
        worker = deployment.script("work()")
        deployment.noted("gorged")
        let_the_worker_go_round(app)
        second = app.workflow("second").then("nibble").dispatch()
        deployment.open("return")
        eventually(lambda: app.workflow_status(first).current_step == "nibble", PATIENCE)
        let_the_worker_go_round(app)
        assert [app.workflow_status(run).pending.kind for run in (first, second)] == ["queued"] * 2
        assert "Taking no new work" in worker.output

        deployment.open("release")
        assert [app.result(run, PATIENCE) for run in (first, second)] == [{}, {}]


def test_a_worker_that_is_over_its_limit_is_idle_and_leaves_the_work_to_others(app):
    run_id = app.workflow("flow").then(app.step(name="work")(lambda: None)).dispatch()
    Worker(app, max_memory=1).run_until_idle()
    assert app.workflow_status(run_id).pending.kind == "queued"
    assert work_on(app, run_id).status == "completed"


def test_max_memory_is_a_number_of_bytes(app):
    with pytest.raises(ArgumentError, match="max_memory must be an int"):
        Worker(app, max_memory=0.5)

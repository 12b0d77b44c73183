"""Workloads for Reins alone. Each is run at two sizes, to see that cost follows the work."""

import os
import statistics
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING

import psutil

from .databases import analyse, stored_event_bytes
from .task import STATE, STEPS_PER_RUN, Metrics, require
from .worker import worker_process

if TYPE_CHECKING:
    from .engines.reins import ReinsEngine

BULK = 5000
SAMPLES = 200


def conversation(engine: "ReinsEngine", turns: int) -> Metrics:
    """Every turn returns the whole list of messages."""
    app = engine.app

    @app.step
    def reply(state):
        messages = [*state["messages"], {"role": "assistant", "text": uuid.uuid4().hex * 6}]
        return {"messages": messages} | ({"_next_step": "reply"} if len(messages) < turns else {})

    run_id = app.workflow("conversation").then(reply).dispatch({"messages": []})
    engine.work_until_idle()
    require(len(app.result(run_id, 0)["messages"]), turns)
    return {"bytes_each": stored_event_bytes(engine.trial.url) / turns}


def crowd(engine: "ReinsEngine", runs: int) -> Metrics:
    """Half of the runs have ended, and half wait for a signal, with a timeout."""
    app = engine.app
    ended = app.workflow("ended").delay(0)
    waiting = app.workflow("waiting").wait_for_signal("go", timeout=86_400)
    run_ids = []
    for done in range(0, runs // 2, BULK):
        count = min(BULK, runs // 2 - done)
        for workflow in (ended, waiting):
            keys = [str(uuid.uuid4()) for _ in range(count)]
            run_ids += app.dispatch_many(workflow, [STATE] * count, keys)
    engine.catch_up()
    analyse(engine.trial.url)
    spread = iter(run_ids[:: max(len(run_ids) // SAMPLES, 1)] * SAMPLES)
    engine.define("chain", 1)
    metrics = {
        "status_ms": _median_ms(lambda: app.workflow_status(next(spread))),
        "list_ms": _median_ms(lambda: [*app.list_workflows(status="completed", limit=50)]),
        "dispatch_ms": _median_ms(lambda: engine.start("chain", 1)),
    }
    began = time.perf_counter()
    engine.work_until_idle(concurrency=1)
    metrics["claim_ms"] = (time.perf_counter() - began) / SAMPLES * 1000
    require(len([*app.list_workflows(name="chain_1", status="completed")]), SAMPLES)
    return metrics


def marathon(engine: "ReinsEngine", steps: int) -> Metrics:
    engine.define("chain", STEPS_PER_RUN)
    runs = max(steps // STEPS_PER_RUN, 1)
    with worker_process(engine.trial) as pid:
        for done in range(0, runs, BULK):
            for run_id in engine.start_many("chain", STEPS_PER_RUN, min(BULK, runs - done)):
                require(engine.result(run_id, 0)["count"], STEPS_PER_RUN)
        return {"memory_mib": psutil.Process(pid).memory_info().rss / 2**20}


def long_code(engine: "ReinsEngine", steps: int) -> Metrics:
    """A workflow written as code takes its steps and waits. Then a cold worker resumes it."""

    @engine.app.workflow("long_code").as_code
    async def workflow(run, state):
        for _ in range(steps):
            state = await run.step(engine.advance, state)
        await run.wait_for_signal("go")
        return state

    run_id, began = workflow.dispatch(STATE), time.perf_counter()
    engine.work_until_idle()
    ms_each = (time.perf_counter() - began) / steps * 1000
    engine.app.signal(run_id, "go")
    began = time.process_time()
    engine.work_until_idle()
    resume_seconds = time.process_time() - began
    require(engine.result(run_id, 0)["count"], steps)
    return {"ms_each": ms_each, "resume_seconds": resume_seconds}


def cores(engine: "ReinsEngine", processes: int) -> Metrics:
    from .busy_app import TERMS, busy

    def run_all(count: int) -> set[int]:
        results = [engine.result(run_id, 0) for run_id in app.dispatch_many("busy", [{}] * count)]
        require({result["sum"] for result in results}, {(TERMS - 1) * TERMS * (2 * TERMS - 1) // 6})
        return {result["pid"] for result in results}

    app, url = engine.app, engine.trial.url
    command = [sys.executable, "-m", "reins.interfaces.cli", "worker", "benchmarks.busy_app:app"]
    command += ["--processes", str(processes), "--concurrency", "2", "--log-level", "warning"]
    with subprocess.Popen(command, env=os.environ | {"REINS_DATABASE_URL": url}) as supervisor:
        try:
            app.dispatch(busy)
            while len(run_all(4 * processes)) < processes:
                pass  # Some are still starting.
            began = time.perf_counter()
            run_all(SAMPLES)
            return {"per_second": SAMPLES / (time.perf_counter() - began)}
        finally:
            supervisor.terminate()


def _median_ms(action: Callable[[], object]) -> float:
    seconds = []
    for _ in range(SAMPLES):
        began = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds) * 1000

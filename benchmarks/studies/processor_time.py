"""Which process a step's processor time is spent in. The server must be on this machine."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import psutil
import psycopg

from ..study import Figure, Study
from ..task import STEPS_PER_RUN, Metrics, require
from ..worker import worker_process

if TYPE_CHECKING:
    from ..engines.reins import ReinsEngine

_PARTS = ("worker", "server", "client")


def by_process(engine: "ReinsEngine", steps: int, *, is_one_run: bool) -> Metrics:
    length, concurrency = (steps, 8) if is_one_run else (min(STEPS_PER_RUN, steps), 128)
    runs = steps // length
    with worker_process(replace(engine.trial, concurrency=concurrency)) as pid:
        _work(engine, STEPS_PER_RUN, 5)  # Warms both processes.
        worker, server = psutil.Process(pid), _postmaster(engine.trial.url)
        engine.define("chain", length)
        before = _seconds(worker, server)
        _work(engine, length, runs)
        after = _seconds(worker, server)
    return {part: (after[part] - before[part]) / (runs * length) * 1e6 for part in _PARTS}


def _work(engine: "ReinsEngine", length: int, runs: int) -> None:
    engine.define("chain", length)
    for handle in engine.start_many("chain", length, runs):
        require(engine.result(handle, 0.05)["count"], length)


def _postmaster(url: str) -> psutil.Process:
    with psycopg.connect(url) as connection:
        return psutil.Process(connection.info.backend_pid).parent()


def _seconds(worker: psutil.Process, server: psutil.Process) -> Metrics:
    groups = [worker], [*server.children(), server], [psutil.Process()]
    return {part: sum(map(_used, group)) for part, group in zip(_PARTS, groups, strict=True)}


def _used(process: psutil.Process) -> float:
    """One that has ended is counted by its parent."""
    try:
        times = process.cpu_times()
    except psutil.NoSuchProcess:
        return 0
    return times.user + times.system + times.children_user + times.children_system


STUDIES = [
    Study(
        name,
        partial(by_process, is_one_run=is_one_run),
        steps,
        [Figure(f"{title}: µs of a core for a step, in the {part}", part) for part in _PARTS],
        only_when_named=True,
    )
    for name, title, steps, is_one_run in (
        ("processor-time", "Runs of 10 steps", 10_000, False),
        ("processor-time-chain", "One run", 5000, True),
    )
]

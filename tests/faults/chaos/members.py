"""What the worker and client processes do."""

import faulthandler
import itertools
import logging
import multiprocessing
import os
import random
import secrets
import signal
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from ctypes import c_double, c_longlong
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from reins import DatabaseUnavailableError, Reins, RunEndedError, Worker
from reins.application.reins import runtime_of
from reins.infrastructure.maintenance.rekeying import Rekeying

from . import conversations, followers, screens, workload
from .ledger import Pen
from .planted_bugs import BUGS
from .shared_budgets import TOP_UPS

LEASE_SECONDS = 1.0
BACKLOG_STEPS = 400
LAG_JOBS = 12
"""How many jobs later a run gets its signals, or is cancelled."""
FORK_SIGNAL = signal.SIGUSR1
STACKS_SIGNAL = signal.SIGUSR2
FORK_PATIENCE_SECONDS = 90
TENANTS = 7

NAMES = list(workload.KINDS)
STEPS_PER_JOB = sum(kind.least_steps for kind in workload.KINDS.values()) / len(NAMES)

_true_time = time.time


@dataclass
class Orders:
    """The numbers are in memory that is shared with the process that gives the orders."""

    url: str
    keys: list[str] | None
    pen: Pen
    skew_seconds: c_double
    next_job: c_longlong
    """For a reader: its position."""
    job_count: c_longlong
    bug: str | None


def live(role: Callable[[Reins, Orders], None], orders: Orders) -> None:
    faulthandler.register(STACKS_SIGNAL)
    os.setpgid(0, 0)  # So that its forks can be killed with it.
    threading.Thread(target=_die_with_parent, daemon=True).start()
    if orders.bug:
        BUGS[orders.bug]()
    time.time = lambda: _true_time() + orders.skew_seconds.value
    logging.getLogger("reins").addHandler(_Complaints(orders.pen))
    app = workload.build(Reins(orders.url, encryption_key=orders.keys), orders.pen)
    signal.signal(
        FORK_SIGNAL, lambda *_: threading.Thread(target=_fork, args=(app, orders)).start()
    )
    try:
        _insist(app.find_run, "any")
        orders.pen.note("ready", os.getpid())
        role(app, orders)
    except Exception:
        orders.pen.complain(traceback.format_exc())
        raise


def work(app: Reins, _: Orders) -> None:
    Worker(app, concurrency=16, lease_seconds=LEASE_SECONDS).run()


def read(app: Reins, orders: Orders) -> None:
    followers.follow(app, orders.pen, orders.next_job)


def rekey(_: Reins, orders: Orders) -> None:
    """To one of the two keys, whichever is in use."""
    with Reins(orders.url, encryption_key=random.sample(orders.keys, 2)) as app:
        outcome = _insist(lambda: Rekeying(runtime_of(app).database, int).run(int))
    if +outcome.unreadable:
        orders.pen.complain(f"No key opens {+outcome.unreadable}.")


def send_and_work(app: Reins, orders: Orders) -> None:
    """Its runs may start in the commits that dispatch them."""
    with Worker(app, concurrency=16, lease_seconds=LEASE_SECONDS):
        send(app, orders)


def send(app: Reins, orders: Orders) -> None:
    """Every client does every job, so they race for each key. A killed one repeats its last."""
    for job in itertools.count(orders.next_job.value):
        orders.next_job.value = job
        while orders.pen.steps.value + BACKLOG_STEPS < job * STEPS_PER_JOB:
            if job >= orders.job_count.value:
                break
            time.sleep(0.01)
        if job < orders.job_count.value:
            run_id = _dispatch(app, orders.pen, job)
            _insist(conversations.say, app, orders.pen, job)
            if job % 5 == 0:
                _send_without_keys(app, orders.pen, run_id)
        if job - LAG_JOBS >= orders.job_count.value:
            return
        if job >= LAG_JOBS:
            _follow_up(app, orders.pen, job - LAG_JOBS)


def _dispatch(app: Reins, pen: Pen, job: int) -> str:
    key, name = f"job-{job}", NAMES[job % len(NAMES)]
    state = {"items": [0, 1, 2], "is_streamed": name == "narration"}
    options = {"tenant": f"tenant-{job % TENANTS}"}
    if job % 9 == 0:
        options["start_at"] = datetime.fromtimestamp(_true_time() + 0.3, UTC)
    run_id = _insist(partial(app.dispatch, **options), name, state, key)
    pen.note("keyed", key, run_id)
    if name == "narration":
        screens.watch(app, pen, run_id)
    return run_id


def _follow_up(app: Reins, pen: Pen, job: int) -> None:
    name = NAMES[job % len(NAMES)]
    if signals := workload.KINDS[name].signals:
        run_id = _dispatch(app, pen, job)
        for index in range(signals):
            _insist(app.signal, run_id, "mail", index, str(index))
    elif name == "saga":
        with suppress(RunEndedError):
            _insist(app.cancel, _dispatch(app, pen, job))
    elif name == "stacked":
        for budget, amount in [*TOP_UPS.items()] * 2:  # As a webhook that is sent again.
            _insist(app.top_up, budget, amount, "", f"job-{job}")
            pen.note("sold", budget, f"job-{job}")
    elif name == "metered":
        _correct_estimates(app, pen)


def _correct_estimates(app: Reins, pen: Pen) -> None:
    """Each client does, and twice, so they race with one another and with the workers."""
    for charge in _insist(lambda: list(app.charges(estimated=True))) * 2:
        _insist(app.correct_charge, charge.id, int(charge.labels["price"]))
        pen.note("corrected", charge.id)


def _send_without_keys(app: Reins, pen: Pen, run_id: str | None = None) -> None:
    """These are not repeated after an error, so a double could only be the doing of Reins."""
    with suppress(DatabaseUnavailableError, RunEndedError):
        if run_id:
            app.signal(run_id, "aside", nonce := secrets.token_hex(8))
            pen.note("aside", run_id, nonce)
    with suppress(DatabaseUnavailableError):
        nonce = secrets.token_hex(8)
        pen.note("unkeyed", nonce, app.dispatch("single", {"nonce": nonce}))


def _fork(app: Reins, orders: Orders) -> None:
    if child := os.fork():
        if status := os.waitpid(child, 0)[1]:
            orders.pen.complain(f"A forked child could not use the app: wait status {status}.")
        return
    status = 1
    try:
        signal.alarm(FORK_PATIENCE_SECONDS)
        _send_without_keys(app, orders.pen)
        app.close()
        status = 0
    finally:
        os._exit(status)


def _insist(call, *arguments):
    while True:
        with suppress(DatabaseUnavailableError):
            return call(*arguments)
        time.sleep(0.05)


def _die_with_parent() -> None:
    multiprocessing.parent_process().join()
    os.killpg(0, signal.SIGKILL)


class _Complaints(logging.Handler):
    """No fault here is a reason for a worker to log an error, as when it sets a run aside."""

    def __init__(self, pen: Pen) -> None:
        super().__init__(logging.ERROR)
        self._pen = pen

    def emit(self, record: logging.LogRecord) -> None:
        self._pen.complain(self.format(record))

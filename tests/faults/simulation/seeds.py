"""Playing one seed."""

import logging
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from random import Random
from unittest.mock import patch

from reins.domain.errors import DatabaseUnavailableError
from reins.infrastructure.commit import writer
from reins.infrastructure.database import base
from reins.infrastructure.event_log import run_repository, snapshots
from reins.infrastructure.projections import hold_lines
from reins.workers.chores import child_runs, tallying
from reins.workers.code import driver
from reins.workers.engine import backpressure, commit_pipeline, loading, run_cache, slots

from .faults import FaultyDatabase
from .scheduler import Breach, Scheduler
from .stand_ins import standing_in
from .world import World

_THRESHOLDS = (
    (snapshots, "_LEAST_WEIGHT_BETWEEN", 0),
    (run_cache, "_MAX_CACHED_RUNS", 0),
    (slots, "_MAX_STREAK", 1),
    (slots, "_CROWD", 1),
    (hold_lines, "_FIRST_PAGE", 1),
    (tallying, "_PAUSE_SECONDS", 0.7),
    (base, "_PATIENCE_SECONDS", 0.005),
    (FaultyDatabase, "commits_at_once", 2),
    (commit_pipeline, "_LEAST_WRITES_WORTH_A_THREAD", 0),
    (writer, "LARGE_BYTES", 700),
    (loading, "LARGE_BYTES", 600),
    (backpressure, "LARGE_BYTES", 8),
    (backpressure, "_limit_for", lambda settings: 100),
    (run_repository, "_FEW_EVENTS", 3),
    (driver, "_MOST_EVENTS_OF_A_SHORT_REPLAY", 3),
    (child_runs, "_FEW_CHILDREN", 1),
)
"""Changed in some seeds, so that short runs take the paths of long ones."""


@dataclass
class Outcome:
    error: Exception | None
    digest: str
    """Of the whole log, byte for byte."""
    counts: Counter


def simulate(seed, disk, trace=None, new_world=World):
    """`trace` is called with a line for each event and each fault."""
    disk.wipe()
    chance, scheduler, error = Random(seed), Scheduler(), None
    with standing_in(scheduler, chance), errors_fail(scheduler), ExitStack() as stack:
        for threshold in _THRESHOLDS:
            if chance.random() < 0.4:
                stack.enter_context(patch.object(*threshold))
        world = new_world(chance, scheduler, disk, trace)
        try:
            scheduler.run(world.play)
        except Exception as caught:  # noqa: BLE001 (it is the outcome)
            error = caught
    return Outcome(error, world.observer.digest.hexdigest(), world.counts())


@contextmanager
def errors_fail(scheduler):
    """A worker logs what it did not expect and carries on, which would hide it from us."""

    class Alarm(logging.Handler):
        def handle(self, record):
            is_outage = any(isinstance(part, DatabaseUnavailableError) for part in record.args)
            if is_outage and "settled a hold" in record.msg:
                return  # The hold is then charged in full, and saying so is all that is left to do.
            breach = Breach("no worker meets an error", record.getMessage())
            breach.__cause__ = record.exc_info and record.exc_info[1]
            scheduler.fail(breach)

    logger, level = logging.getLogger("reins"), logging.getLogger("reins").level
    logger.setLevel(logging.ERROR)
    try:
        with patch.object(logger, "handlers", [Alarm()]):
            yield
    finally:
        logger.setLevel(level)

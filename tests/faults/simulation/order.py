"""One seed is played twice: with prompt workers, and with workers that are late, away or paused."""

from collections import Counter
from contextlib import ExitStack, suppress
from random import Random
from unittest.mock import patch

from reins import RunStateError
from reins.infrastructure.database.wakeups import WORK
from reins.workers.chores import tallying
from reins.workers.engine import agenda, claims, watchdog

from .order_workflows import NAMES, UNIT_SECONDS, Times, new_workflow
from .scheduler import Breach, Scheduler
from .seeds import Outcome, errors_fail
from .stand_ins import standing_in
from .world import World

ORDER = "a run sees things in one order, whenever workers look"

_END_SECONDS = 80 * UNIT_SECONDS
_CHORES = (
    (claims, "POLL_SECONDS"),
    (agenda, "POLL_SECONDS"),
    (tallying, "_PAUSE_SECONDS"),
    (watchdog, "LOOK_SECONDS"),
)
"""Made rare, so that long waits take few turns. No wake-up is lost here."""


def simulate_order(seed, disk, trace=None):
    prompt = _play(seed, disk, trace, is_disturbed=False)
    disturbed, error = _play(seed, disk, trace, is_disturbed=True), None
    if disturbed.seen != prompt.seen:
        error = Breach(ORDER, f"with prompt workers {prompt.seen}, and otherwise {disturbed.seen}")
    counts = disturbed.counts() + Counter([("ending", prompt.seen[0])])
    return Outcome(error, disturbed.observer.digest.hexdigest(), counts)


def _play(seed, disk, trace, *, is_disturbed):
    disk.wipe()
    chance, scheduler = Random(seed), Scheduler()
    with standing_in(scheduler, chance), errors_fail(scheduler), ExitStack() as stack:
        for module, name in _CHORES:
            stack.enter_context(patch.object(module, name, _END_SECONDS))
        world = _OrderWorld(chance, scheduler, disk, trace)
        scheduler.run(lambda: world.follow(Random(seed), is_disturbed=is_disturbed))
    return world


class _OrderWorld(World):
    def follow(self, script, *, is_disturbed):
        self.faults.cease()
        self.lease = _END_SECONDS
        app, times = self.app, Times(script)
        absence = script.choice((self._go_away, self._freeze, self._pause))
        moments = [(times.take(6), self._signal, script.random()) for _ in range(5)]
        # Time spent paused counts towards a deadline.
        has_deadline = absence != self._pause and script.random() < 0.4
        workflow = new_workflow(self.code, script, times, has_deadline=has_deadline)
        self._run_id = app.dispatch(workflow, {"items": [0, 1]})
        for _ in range(2):
            self._start_worker()
        edges = sorted(script.uniform(0, 8 * UNIT_SECONDS) for _ in range(script.choice((2, 4))))
        if is_disturbed:
            edges[0] = script.choice((edges[0], 2))
            moments += [
                (at, absence, until) for at, until in zip(edges[::2], edges[1::2], strict=True)
            ]
        for at, action, argument in sorted(moments, key=lambda moment: moment[0]):
            self.scheduler.sleep(at - self.scheduler.now)
            action(argument)
        self.scheduler.sleep(_END_SECONDS - self.scheduler.now)
        status = app.workflow_status(self._run_id)
        status.state.pop("started_workflow_ids", None)
        self.seen = status.failure.kind if status.failure else str(status.status), status.state

    def _signal(self, luck):
        name, connection = Random(luck).choice(NAMES), self.disk.connection
        with suppress(RunStateError):
            if luck < 0.6:
                self.app.signal(self._run_id, name, luck)
                return
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                self.app.signal(self._run_id, name, luck, connection=connection)
            self.broadcast(WORK, None)

    def _go_away(self, until):
        for process in [*self._workers]:
            self.scheduler.kill(process)
            del self._workers[process]
            self.later(self._start_worker, until - self.scheduler.now)

    def _freeze(self, until):
        for process in self._workers:
            process.frozen_until = until

    def _pause(self, until):
        with suppress(RunStateError):
            self.app.pause(self._run_id)
            self.later(lambda: self.app.resume(self._run_id), until - self.scheduler.now)

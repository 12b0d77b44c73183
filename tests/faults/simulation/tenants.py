"""Tenants, and what must hold of the queue of due work after every claim and every commit."""

from collections import Counter, defaultdict

from reins.application.reins import runtime_of
from reins.domain.scheduling.due_work import work_due
from reins.infrastructure.projections import lanes, meter_table

from .handlers import new_handler
from .scheduler import Breach

SERVED_IN_TURN = "tenants with ready work are served in turn, after higher priorities"
RELEASED = "nothing that could run stays parked"
LIMITS = "no tenant passes its own limit"

TENANTS = (None, "acme", "globex")

_LONGEST_WAIT_FOR_A_LOOK = 2.001
_READY = "SELECT stream_id, slot, lane FROM reins_work WHERE due_at IS NULL AND lane <> ''"


def new_fan_out(world, name):
    """Enough work for one tenant to keep another waiting."""
    handler = new_handler(world, name, role="item", failure_share=0)

    async def fan_out(run, state):
        await run.for_each([*range(10)], handler)
        return {"told": []}

    return world.code.workflow(name).as_code(fan_out)


class Tenants:
    def __init__(self, world):
        self.slots = {}
        self._world = world
        self._passed_by = defaultdict(dict)
        """By crew, for each priority and tenant that waits: the tenants served meanwhile."""
        self._left_waiting = defaultdict(set)
        self._unclaimed_starts = defaultdict(Counter)

    def see_claim(self, wanted, claim):
        left = {self._place(run_id) for run_id, _, lane in self._rows() if lane in wanted.lanes}
        taken = [(self._place(each.stream_id), each.slots) for each in claim.taken if each.slots]
        self._check_order(wanted.crew, {place for place, _ in taken}, left)
        self._see_what_the_worker_knows(wanted, claim, taken)
        self.check_parked_work()

    def see_start(self, run, worker):
        place = priority, tenant = self._place(run.id)
        if any(p >= priority and t != tenant for p, t in self._left_waiting[worker]):
            starts = self._unclaimed_starts[worker]
            starts[place] += 1
            # It may have claimed a slot's worth before it knew, and have decided as many.
            if starts[place] > 2 * self.slots[worker]:
                self._breach(SERVED_IN_TURN, f"{worker} keeps its slots for {tenant}")

    def check_limits(self):
        """After a whole commit, in which a slot may be taken before the event that frees it."""
        running = Counter()
        for run in self._world.observer.runs.values():
            tenant = run.progress.origin.routing.tenant
            for visit in run.progress.step_runs.values():
                for call in map(visit.call, visit.running):
                    if limit := call.tenant_concurrency_limit:
                        running[tenant, call.concurrency_group or call.handler, limit] += 1
        for (tenant, group, limit), count in running.items():
            if count > limit:
                self._breach(LIMITS, f"{tenant} has {count} attempts of {group}")

    def check_parked_work(self):
        """If it could run, its meter is about to be looked at, or work ahead of it is ready."""
        rows, database = self._rows(), runtime_of(self._world.app).database
        readings, released = meter_table.readings(database), set()
        for run_id, slot, text in sorted(rows, key=lambda row: lanes.is_parked(row[2])):
            work = work_due(self._world.observer.runs[run_id]).get(slot)
            if not (work and (gate := work.lane.gate)):
                continue
            line = gate.meter, work.lane._replace(gate=None)
            if not lanes.is_parked(text):
                released.add(line)
            elif line not in released and (
                gate.room(readings[gate.meter]) or gate.is_hopeless(readings[gate.meter])
            ):
                soon = database.clock.seconds() + _LONGEST_WAIT_FOR_A_LOOK
                looks = "SELECT 1 FROM reins_waitlists WHERE meter = ? AND due_at <= ?"
                if not self._world.disk.connection.execute(looks, (gate.meter, soon)).fetchall():
                    self._breach(RELEASED, f"{run_id} has room in {gate}")

    def _check_order(self, crew, served, left):
        if served and left and min(p for p, _ in served) < max(p for p, _ in left):
            self._breach(SERVED_IN_TURN, f"{served} went before {left}")
        earlier, passed_by = self._passed_by[crew], {}
        for place in sorted(left - served, key=str):
            rivals = {other for other in served if other[0] == place[0]}
            if twice := rivals & earlier.get(place, set()):
                self._breach(SERVED_IN_TURN, f"{twice} were served twice while {place} waited")
            passed_by[place] = rivals | earlier.get(place, set())
        self._passed_by[crew] = passed_by

    def _see_what_the_worker_knows(self, wanted, claim, taken):
        """A lane that it had a slot for and did not ask for is one that it has no memory for."""
        worker = wanted.worker
        self._left_waiting[worker] = waiting = {
            self._place(run_id)
            for run_id, _, text in self._rows()
            if not (lanes.is_parked(text) or claim.paused_queues)
            and (text in wanted.lanes or not wanted.slots)
            and not ((lane := lanes.from_text(text)).isolation or lane.unfit_workers)
        }
        starts = self._unclaimed_starts[worker]
        for place, slots in taken:
            starts[place] -= slots
        if not waiting:
            starts.clear()

    def _rows(self):
        return self._world.disk.connection.execute(_READY).fetchall()

    def _place(self, run_id):
        routing = self._world.observer.runs[run_id].progress.origin.routing
        return routing.priority, routing.tenant

    def _breach(self, invariant, evidence):
        if self._world.observer.is_checking:
            self._world.scheduler.fail(Breach(invariant, evidence))

"""One seed: a storm of commands and faults, a calm in which every run must end, and a reckoning."""

from collections import Counter, namedtuple
from contextlib import suppress

from reins import BudgetExceededError, DatabaseUnavailableError, Reins, RunStateError
from reins.application.reins import runtime_of, twin_of
from reins.domain.run.status_report import status_of
from reins.infrastructure.database import wakeups
from reins.infrastructure.store import Store
from reins.workers.engine.settings import Settings
from reins.workers.engine.worker_loop import WorkerLoop

from . import real_spending, reckoning, shared_budgets, turns
from .clients import Client
from .faults import Faults, FaultyDatabase, PlainDatabase
from .handlers import Launcher
from .ledger import Ledger
from .observer import Observer
from .scheduler import Breach, Process
from .streams import Streams
from .tenants import Tenants, new_fan_out
from .workflows import new_workflow

_MOST_CALM_SECONDS = 80  # A cleanup that cannot end is cut short only after a minute.

_Worker = namedtuple("_Worker", "loop wakeups app")


class World:
    fan_out_share = 0.12
    crowded_share = 0.15

    def __init__(self, chance, scheduler, disk, trace):
        self.chance = chance
        self.scheduler = scheduler
        self.disk = disk
        self.faults = Faults(chance)
        self.ledger = Ledger()
        self.observer = Observer(self)
        self.turns = turns.Turns(self)
        self.tenants = Tenants(self)
        self.lease = chance.choice((0.6, 1.2))
        self.code = Reins(f"sqlite:///{disk.path}")
        """Holds the handlers and workflows, which every process has."""
        self.app = self._app_on(PlainDatabase(disk))
        self.streams = Streams(self, self._new_reader)
        self.workflows = []
        self._trace = trace
        self._outside = Process("outside")
        self._names = Counter()
        self._workers = {}
        self._concurrencies = (1, 2, 8)
        runtime_of(self.app).database.wakeups.publish = self.broadcast

    def play(self):
        chance, app = self.chance, self.app
        self.workflows = [new_workflow(self, name) for name in "pq"[: chance.randint(1, 2)]]
        if chance.random() < 0.2:
            self.workflows[-1] = real_spending.new_stubborn_workflow(self, "s")
        elif chance.random() < self.fan_out_share:
            self.workflows, self._concurrencies = [new_fan_out(self, "f")], (1,)
        if is_crowded := chance.random() < self.crowded_share:
            self.workflows[0] = turns.new_crowded_workflow(self, "c")
        shared_budgets.set_up(self)
        for name in shared_budgets.NAMES[:2] if is_crowded else ():
            shared_budgets.raise_a_limit(app, name, 16)
        if is_scheduled := chance.random() < 0.15:
            app.schedule("nightly", self.workflows[0], "0 0 * * *", state={"items": []})
        self.observer.see_commit()
        for _ in range(chance.randint(2, 3)):
            self._start_worker()
        self._storm()
        self._calm()
        if is_scheduled:  # Or a tick could start a run during the reckoning.
            app.unschedule("nightly")
            self.observer.see_commit()
            self._calm()
        self.observer.budgets.check_end()
        real_spending.check(self)
        reckoning.reckon(self)
        self.streams.check()
        if self.observer.runs and chance.random() < 0.2:
            self._aftermath()

    def commit(self, batch, now):
        objections = runtime_of(self.app).database.commit(batch, now)
        self.observer.see_commit()
        self.tenants.check_parked_work()
        return objections

    def claim(self, wanted, now, until):
        claim = runtime_of(self.app).database.claim(wanted, now, until)
        self.tenants.see_claim(wanted, claim)
        return claim

    def broadcast(self, channel, text):
        text = None if text is None else " ".join(sorted(text.split(" ")))
        self.streams.hear(channel, text)
        for worker in self._workers.values():
            if channel == wakeups.WORK:
                worker.wakeups.offer(channel, text)

    def later(self, action, seconds):
        self.scheduler.spawn(action, self._outside, seconds)

    def crash(self, process):
        self.scheduler.require_alive()
        self.note(f"{process.name} crashes")
        self.scheduler.kill(process)
        self._replace(process)
        self.scheduler.require_alive()

    def freeze(self, process):
        seconds = self.chance.uniform(0.1, 2) * self.lease
        self.note(f"{process.name} freezes for {seconds:.3f} s")
        process.frozen_until = self.scheduler.now + seconds

    def shut_down(self, process):
        self.note(f"{process.name} is told to stop")
        if process in self._workers:
            self._workers[process].loop.stop(self.chance.choice((0, 0.2)))

    def note(self, what):
        if self._trace:
            text = what if isinstance(what, str) else _line(what)
            self._trace(
                f"{self.scheduler.now:9.4f} {self.scheduler.current.process.name:10} {text}"
            )

    def counts(self):
        events = [event for history in self.observer.histories.values() for event in history]
        return (
            Counter({("fault", name): count for name, count in self.faults.counts.items()})
            + Counter(("event", event.type) for event in events)
            + Counter(
                {("total", "runs"): len(self.observer.runs), ("total", "events"): len(events)}
            )
            + Counter({("total", "faults"): self.faults.counts.total()})
            + Counter({("total", "handler calls"): len(self.ledger.calls)})
        )

    def _storm(self):
        chance, process, client, callers = self.chance, None, None, []
        dispatches = chance.randint(2, 4)
        for at in range(dispatches + chance.randint(1, 8)):
            if self._workers and chance.random() < 0.25:  # A run may start in its dispatch.
                process = chance.choice([*self._workers])
                client = Client(self, self._workers[process].app)
            elif process is None or process.is_dead or chance.random() < 0.3:
                process = self._new_process("client")
                client = Client(self, self._app_on(FaultyDatabase(self, process)))
            act = lambda client=client, at=at: client.act(must_dispatch=at < dispatches)  # noqa: E731
            callers.append(self.scheduler.spawn(act, process))
            self.scheduler.sleep(chance.choice((0, 0.003, 0.03, 0.2, 0.6)) * chance.random())
        if chance.random() < 0.5:
            reckoning.check_projections(self)
        self.scheduler.sleep(chance.uniform(0, 1.5))
        process = self._new_process("client")
        rescue = Client(self, self._app_on(FaultyDatabase(self, process))).top_up_what_stopped_runs
        callers.append(self.scheduler.spawn(rescue, process))
        self.scheduler.sleep(0.1)
        self.faults.cease()
        while not all(caller.dead for caller in callers):
            self.scheduler.sleep(0.3)
        self.scheduler.sleep(0.3)  # The last commits that land late.

    def _calm(self):
        app = self._app_on(FaultyDatabase(self, self._outside))
        app.resume_queue("default")
        for name in shared_budgets.NAMES[:2]:
            if app.shared_budget(name).per:
                shared_budgets.raise_a_limit(app, name, 1000)
        client, give_up_at = Client(self, app), self.scheduler.now + _MOST_CALM_SECONDS
        while self.observer.unfinished() or self._work_left():
            for run in self.observer.unfinished():
                client.help_along(run)
            if self.observer.is_checking:
                self.turns.check_woken()
            if self.scheduler.now > give_up_at:
                stuck = {r.id: str(status_of(r).pending) for r in self.observer.unfinished()}
                raise Breach(reckoning.FINISHES, stuck or self._work_left())
            self.scheduler.sleep(0.2)

    def _aftermath(self):
        """A fork from any point must end too, and the tables must hold through that and a purge."""
        chance, app, observer = self.chance, self.app, self.observer
        observer.is_checking = False  # A fork has results and children that the ledger has not.
        source = chance.choice([*observer.runs.values()])
        with suppress(RunStateError, BudgetExceededError):
            app.fork(source.id, chance.randint(1, source.version))
        observer.see_commit()
        self._calm()
        reckoning.check_replays(self)
        with suppress(RunStateError):
            app.purge(chance.choice([*observer.runs]))
        reckoning.check_projections(self)

    def _work_left(self):
        return self.disk.connection.execute(
            "SELECT * FROM reins_work WHERE slot <> 'tick'"
        ).fetchall()

    def _start_worker(self):
        process = self._new_process("worker")
        line = FaultyDatabase(self, process)
        concurrency = self.chance.choice(self._concurrencies)
        settings = Settings(concurrency, self.lease, 0, None, None, process.name)
        app = self._app_on(line)
        loop = WorkerLoop(runtime_of(app), settings, Launcher(self, process.name))
        self._workers[process] = _Worker(loop, line.wakeups, app)
        self.tenants.slots[process.name] = settings.concurrency

        def work():
            with suppress(DatabaseUnavailableError):  # It exits, and is started again.
                loop.begin()
                loop.work(until_idle=False)
            self.scheduler.kill(process)
            self._replace(process)

        self.scheduler.spawn(work, process)

    def _new_reader(self):
        line = FaultyDatabase(self, process := self._new_process("reader"))
        return process, self._app_on(line), line.wakeups

    def _replace(self, process):
        if self._workers.pop(process, None):
            self.later(self._start_worker, self.chance.uniform(0, 0.5))

    def _new_process(self, kind):
        self._names[kind] += 1
        return Process(f"{kind}-{self._names[kind]}")

    def _app_on(self, line):
        return twin_of(self.code, Store(line))


def _line(event):
    fields = event.model_dump(exclude_defaults=True, exclude={"originator_id", "timestamp"})
    return f"{event.originator_id[-6:]} {fields.pop('originator_version'):3} {event.type} {fields}"

"""Words for stating a rule: steps to build a workflow from, and things to do to its run."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from reins.domain.budgets.ledger import Spent
from reins.domain.budgets.meters import Amounts, Reading
from reins.domain.commands import attempts, progression, signals, spending
from reins.domain.definitions.call import Call
from reins.domain.definitions.definition import Definition
from reins.domain.definitions.routing import Routing
from reins.domain.definitions.steps.flow import Delay
from reins.domain.definitions.steps.handlers import ForEach, Parallel, Then, branch_output
from reins.domain.definitions.steps.signals import WaitForSignal
from reins.domain.events import replay
from reins.domain.failure import Failure
from reins.domain.run.meter_readings import MeterReadings
from reins.domain.run.status_report import status_of
from reins.domain.values import codec, ids
from reins.domain.values.state import Update

START = datetime(2030, 1, 1, tzinfo=UTC)
AS_CODE = {"code": "digest"}


def after(seconds):
    return START + timedelta(seconds=seconds)


def run_id(number):
    return ids.new_run_id(START, number)


def limits(**amounts):
    return {"limits": amounts}


def deadline(seconds):
    return {"deadline_seconds": seconds}


def call(handler, cost=1, **options):
    """Unless it is given a backoff, it may be tried again at once."""
    return Call(handler=handler, cost_units=cost, **{"backoff": (0,)} | options)


def step(handler, undo=None, **options):
    return Then.of(call(handler, **options), undo and call(undo))


def for_each(cost=1, max_attempts=1, **options):
    """Over the state's "items", into its "results"."""
    each = call("each", cost, max_attempts=max_attempts)
    keys = {"items_key": "items", "result_key": "results"}
    return ForEach(kind="for_each", name="each", call=each, **keys, **options)


def parallel(*handlers):
    return Parallel(kind="parallel", name="all", branches=tuple(map(call, handlers)))


def delay(seconds):
    return Delay(kind="delay", name="delay", seconds=seconds)


def wait_for(signal, **options):
    return WaitForSignal(kind="wait_for_signal", name=signal, signal=signal, **options)


def meter(ceiling=None, frees_at=None, **amounts):
    """A shared meter, with what other runs have put on it."""
    return Reading(Amounts(**amounts), ceiling, frees_at)


def workflow(*parts):
    """Each part is a step, `limits(...)`, `deadline(...)` or `AS_CODE`."""
    options = {key: part[key] for part in parts if isinstance(part, dict) for key in part}
    return Definition(name="w", steps=[p for p in parts if not isinstance(p, dict)], **options)


def dispatched(*parts, state=None, number=0, meters=None, routing=None, **origin):
    routing, state = Routing(**routing or {}), Update.of_data(state, "The state").put
    run = progression.dispatch(run_id(number), workflow(*parts), routing, state, START, **origin)
    return DrivenRun(run, meters)


def kinds(events):
    return [type(event) for event in events]


class DrivenRun:
    """Stands in for workers and clients. A task is named by its handler, or an item by its index.

    A command returns the events that it recorded. What is read comes from `WorkflowStatus`.
    """

    def __init__(self, aggregate, meters=None):
        self.aggregate, self.now = aggregate, aggregate.now
        self.history = aggregate.collect_events()
        self.meters, self.tickets = meters or {}, {}

    def __getattr__(self, name):
        return getattr(status_of(self.aggregate), name)

    @property
    def refusal(self):
        return self.failure.limit, self.failure.allowed, self.failure.needed

    @property
    def spent(self):
        return self.budget["cost_units"]

    def do(self, command, *arguments, **options):
        """As in a commit, a command that raises leaves nothing. Each is checked by a replay."""
        run = self.aggregate.copy().at(self.now)
        self.answer = command(run, *arguments, **options)
        self.aggregate, events = run, run.collect_events()
        self.history += events
        assert replay.folded(self.history, lambda _: run.definition).progress == run.progress
        return events

    def readings(self):
        return MeterReadings(
            lambda names: {name: replace(self.meters.get(name, Reading())) for name in names}
        )

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)
        return self.do(progression.advance)

    def start(self, worker="w1", slots=100, handlers=None, neighbours=None):
        """Open the attempts that may start, and return their tasks."""
        step_runs = self.aggregate.progress.step_runs
        if handlers is None:
            handlers = {call.handler for each in step_runs.values() for call in each.step.calls()}
        self.do(attempts.start, worker, handlers, slots, self.readings(), neighbours)
        started = {_task(step_runs[ticket.visit], ticket.task): ticket for ticket in self.answer}
        self.tickets |= started
        return list(started)

    def complete(self, task, result=None):
        ticket = self.ticket(task)
        encode = codec.encode if isinstance(task, int) else Update.of_result
        output = encode(result, "The result")
        step_run = attempts.open_step_run(self.aggregate, ticket)
        if step_run and isinstance(step_run.step, Parallel):
            output = branch_output(output)
        return self.do(attempts.succeed, ticket, output) + self.do(progression.advance)

    def fail(self, task, *, may_retry=True):
        failure = Failure("step_failed", str(task), f"{task} broke", "ValueError")
        events = self.do(attempts.fail, self.ticket(task), failure, may_retry=may_retry)
        return events + self.do(progression.advance)

    def give_up(self, task):
        return self.fail(task, may_retry=False)

    def signal(self, name, payload=None, key=None):
        return self.do(signals.signal, name, codec.encode(payload, "It"), key, len(self.history))

    def hold(self, task, amount):
        """The hold's number, or why there is none."""
        ticket = self.ticket(task)

        def place(run):
            step_run = attempts.open_step_run(run, ticket)
            obstacle = spending.obstacle(run, ticket, amount, self.readings())
            return obstacle or spending.place(run, ticket, step_run, amount, {})

        self.do(place)
        return self.answer

    def settle(self, task, hold, amount):
        placed = self.history[hold - 1]
        figures = hold, placed.cost_units, Spent(amount)
        return self.do(spending.settle, self.tickets[task], placed.step, *figures, self.readings())

    def ticket(self, task):
        """That of the task's latest attempt. If none is open, a worker starts what it can."""
        if task not in self.tickets or not attempts.open_step_run(
            self.aggregate, self.tickets[task]
        ):
            self.start()
        return self.tickets[task]


def _task(step_run, index):
    return index if isinstance(step_run.step, ForEach) else step_run.call(index).handler

"""Handlers that take their time, fail, spend and crash as chance has it, and leave a receipt."""

from contextlib import contextmanager

from reins import BudgetExceededError, NonRetryableError, RetryLater
from reins.workers.handlers.context import Halted

from .ledger import Call, Spend

GROUP_LIMIT = 2
ERRORS = ("OSError", "NonRetryableError", "TimeoutError", "WorkerLost")

_FAILURE_SHARE = 0.06


class Launcher:
    """Each attempt gets a fiber, and finds its ticket in `ctx.deps`."""

    def __init__(self, world, worker):
        self._world = world
        self._worker = worker

    def launch(self, attempts, in_flight):
        for attempt in attempts:
            self._world.observer.see_launch(attempt.run_id, attempt.ticket.token, self._worker)
            self._world.scheduler.spawn(lambda attempt=attempt: attempt.run(attempt.ticket, None))

    def cancel(self, attempt):
        attempt.is_cancelled = True


def new_handler(world, name, *, role="step", failure_share=_FAILURE_SHARE):
    """`role` is step, item, branch or undo."""
    chance = world.chance
    cost_units, may_spend = chance.randint(1, 3), role != "undo" and chance.random() < 0.35

    def handler(ctx, state=None, item=None):
        call = Call(ctx.run_id, ctx.key, ctx.deps.token, cost_units, is_undoing=role == "undo")
        receipt = world.ledger.note_call(call)
        with world.streams.narrating(ctx, call):
            if "timeout" in options and world.faults.strikes("hung handler"):
                world.scheduler.sleep(options["timeout"] * chance.uniform(1, 1.7))
            elif ctx.attempt > 1:  # So that an earlier attempt's result can come meanwhile.
                world.scheduler.sleep(chance.choice((0, 0.25, 0.7)))
            with _noting_a_step_back(call):
                for _ in range(chance.choice((1, 1, 2)) if may_spend else 0):
                    _spend(world, ctx, call)
                _work(world, failure_share)
        if role == "step" and state is not None:
            log = state.get("log", "") + "x" * chance.choice((0, 20, 60))
            return {"receipt": receipt, "log": log, "done": chance.random() < 0.5}
        return {name: receipt}

    options = _options(chance)
    world.code.step(handler, name=name, cost_units=cost_units, **options)
    return name


def _options(chance):
    options = {"max_attempts": chance.choice((1, 2, 3, 5)), "backoff": [chance.choice((0, 0.2))]}
    if chance.random() < 0.25:
        options["timeout"] = 0.3
    if chance.random() < 0.15:
        options |= {"concurrency_group": "group", "concurrency_limit": GROUP_LIMIT}
    if chance.random() < 0.05:
        options["rate_limit"] = (2, 0.5)
    if chance.random() < 0.12:
        options["tenant_concurrency_limit"] = 1
    if chance.random() < 0.04:
        options["tenant_rate_limit"] = (1, 0.3)
    return options


@contextmanager
def _noting_a_step_back(call):
    try:
        yield
    except (BudgetExceededError, Halted, RetryLater):
        call.has_stepped_back = True
        raise


def _spend(world, ctx, call):
    chance = world.chance
    spend = Spend(amount := chance.randint(0, up_to := chance.randint(1, 4)))
    try:
        with ctx.spend(up_to, labels=world.ledger.note_spend(spend)) as hold:
            spend.is_granted = True
            call.spent += amount
            if chance.random() < 0.12:
                _spend(world, ctx, call)
            _work(world)
            if (luck := chance.random()) < 0.04:
                spend.has_overrun = True  # A correction may have freed the rest of the hold.
                world.ledger.overruns[ctx.run_id] += up_to + 2 - amount
                hold.settle(hold.up_to + 2)
            elif luck < 0.8:
                hold.settle(amount)
    except BudgetExceededError:
        if chance.random() < 0.5:
            raise


def _work(world, failure_share=_FAILURE_SHARE):
    chance, strikes = world.chance, world.faults.strikes
    process = world.scheduler.current.process
    if strikes("shutdown"):
        world.shut_down(process)
    if strikes("freeze in a handler"):
        world.freeze(process)
    world.scheduler.sleep(chance.choice((0, 0.002, 0.002, 0.02, 0.1, 0.5)) * chance.random())
    if strikes("crash in a handler"):
        world.crash(process)
    luck = chance.random()
    if luck < failure_share:
        raise OSError("A passing fault.")
    if luck < failure_share + 0.01:
        raise NonRetryableError("A lasting fault.")
    if luck < failure_share + 0.04:
        raise RetryLater(chance.choice((0, 0.2)))

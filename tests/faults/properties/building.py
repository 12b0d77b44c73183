"""A plan as a real workflow, whose handlers follow their scripts and report to a ledger."""

import asyncio
import itertools
from collections import defaultdict
from contextlib import contextmanager, suppress

from reins import NonRetryableError, RetryLater, RunEndedError

from .generators import Act, step_name

DEFAULT_LIMITS = {"max_transitions": 12, "max_started_workflows": 6}
"""For the app, so that every generated loop ends."""

_FIXED_OPTIONS = {
    "for_each": {"items_key": "items", "result_key": "out"},
    "repeat_until": {"state_key": "done"},
    "start_workflows": {"items_key": "items", "inherit_state": True},
    "start_agents": {"items_key": "items", "inherit_state": True},
    "run_workflow": {"result_key": "outcome"},
}


def items(count):
    return [{"id": n} for n in range(count)]


class Builder:
    def __init__(self, app, ledger):
        self._app = app
        self._ledger = ledger
        self.limits = {}
        """By workflow name."""

    def workflow(self, plan, name="root"):
        workflow = self._app.workflow(name)
        self.limits[name] = DEFAULT_LIMITS | plan.limits
        for limit, value in plan.limits.items():
            workflow = getattr(workflow, limit)(value)
        if plan.deadline:
            workflow = workflow.must_complete_within(plan.deadline)
        for position, step in enumerate(plan.steps):
            workflow = self._add(workflow, step, step_name(position))
        return workflow

    def _add(self, workflow, step, name):
        path = f"{workflow.name}.{name}"
        options = _FIXED_OPTIONS.get(step.kind, {}) | step.options
        handlers = [
            self._handler(step, branch, f"{path}.{branch}", self.limits[workflow.name])
            for branch in range(len(step.handlers))
        ]
        if step.kind in ("then", "for_each"):
            options |= {"handler": handlers.pop(), "cost_units": step.handlers[0].cost_units}
        if step.compensate:
            options["compensate"] = self._compensation(step.compensate, f"{path}.undo")
        if step.child:
            options["child"] = self.workflow(step.child, path)
        return getattr(workflow, step.kind)(*handlers, name=name, **options)

    def _handler(self, step, branch, name, limits):
        plan, ledger, is_item = step.handlers[branch], self._ledger, step.kind == "for_each"
        cost = plan.cost_units or int(step.kind == "parallel")
        next_act = _reader(plan.script)

        @contextmanager
        def call(state, ctx, index):
            account = ledger.account(ctx.run_id, limits)
            ledger.start(account, ctx, state, cost, is_item=is_item, opens_visit=not branch + index)
            if step.compensate:
                account.to_undo[ctx.key] = None
            if step.options.get("mode") in ("first_success", "quorum"):
                account.is_exact = False
            try:
                yield next_act(ctx), account
            except BaseException as error:
                is_failure = isinstance(error, OSError | NonRetryableError)
                if not (is_failure and step.options.get("mode", "all") != "all"):
                    ledger.fail(account, ctx)
                raise

        def in_thread(state, ctx, index=0):
            with call(state, ctx, index) as (act, account):
                if act.kind == "spend":
                    with ctx.spend(up_to=sum(act.value)) as hold:
                        ledger.spend(account, ctx, act.value[0])
                        hold.settle(act.value[0])
                return self._perform(act, ctx)

        async def on_loop(state, ctx, index=0):
            with call(state, ctx, index) as (act, account):
                await asyncio.sleep(0)
                if act.kind == "spend":
                    async with ctx.spend(up_to=sum(act.value)) as hold:
                        ledger.spend(account, ctx, act.value[0])
                        hold.settle(act.value[0])
                return self._perform(act, ctx)

        return self._register(on_loop if plan.is_async else in_thread, plan, name)

    def _compensation(self, plan, name):
        next_act = _reader(plan.script)

        def undo(ctx):
            self._ledger.account(ctx.run_id, {}).undone[ctx.original_key] = None
            self._perform(next_act(ctx), ctx)

        return self._register(undo, plan, name)

    def _register(self, function, plan, name):
        options = {"max_attempts": plan.max_attempts, "backoff": [plan.backoff]}
        return self._app.step(function, name=name, cost_units=plan.cost_units or 1, **options)

    def _perform(self, act, ctx):
        match act.kind:
            case "error":
                raise OSError("A passing fault.")
            case "fatal":
                raise NonRetryableError("A lasting fault.")
            case "retry_later":
                raise RetryLater(act.value)
            case "control":  # This is how a control comes while work is in flight.
                with suppress(RunEndedError):
                    getattr(self._app, act.value)(ctx.run_id)
        return _RESULTS[act.kind](act.value) if act.kind in _RESULTS else None


_RESULTS = {
    "write": lambda size: {"text": "x" * size},
    "items": lambda count: {"items": items(count)},
    "finish_loop": lambda _: {"done": True},
    "jump": lambda target: {"_next_step": target},
    "drop": lambda key: {"_drop": [key]},
}


def _reader(script):
    places = defaultdict(lambda: itertools.chain(script, itertools.repeat(Act("succeed"))))
    return lambda ctx: next(places[ctx.run_id])

"""Workflows whose results list all that they saw, and in which no two things happen at once."""

import asyncio
from contextlib import suppress

from reins import SignalTimeoutError

NAMES = "abc"
_MOST_TIMES = 17
_LEAST_GAP_SECONDS = 4
UNIT_SECONDS = _LEAST_GAP_SECONDS << _MOST_TIMES


class Times:
    """Each has a binary digit of its own, so no two sums of them come close to each other."""

    def __init__(self, chance):
        self._chance = chance
        self._digits = chance.sample(range(_MOST_TIMES), _MOST_TIMES)

    def __bool__(self):
        return bool(self._digits)

    def take(self, most_units=3):
        units = self._chance.randint(0, most_units)
        return units * UNIT_SECONDS + (_LEAST_GAP_SECONDS << self._digits.pop())


def new_workflow(app, chance, times, *, has_deadline):
    workflow = app.workflow("flow")
    if has_deadline:
        workflow = workflow.must_complete_within(times.take(12))
    child = _child(app, chance, times)
    if chance.random() < 0.3:
        return _built(workflow, child, chance, times)
    # One wait for the children at most, since cancelling its losers is work for a worker.
    modes = [chance.choice(("all", "first_success"))]
    plan = [_plan(chance, times, modes, depth=2) for _ in range(2)]

    async def function(run, state):
        child_ids, seen = await run.start_workflows(state["items"], child), []

        def note(what):
            seen.append(what)
            run.set_state(seen=seen)

        for part in plan:
            await _follow(part, run, child_ids, note)

    return workflow.as_code(function)


def _child(app, chance, times):
    """Either of two runs of it may end first, after some timers."""
    naps = [[times.take(2) for _ in range(chance.randint(1, 2))] for _ in range(2)]

    async def function(run, state):
        for seconds in naps[state["item"]]:
            await run.sleep(seconds)

    return app.workflow("child").as_code(function)


def _built(workflow, child, chance, times):
    workflow = workflow.start_workflows("items", child)
    if chance.random() < 0.5:
        workflow = workflow.wait_for_workflows(mode="first_success")
    for at in range(3):
        names, mode = chance.sample(NAMES, 2), chance.choice(("any", "any", "all"))
        workflow = workflow.wait_for_signals(
            names, mode, f"got_{at}", timeout=times.take(), on_timeout=f"rest_{at}"
        ).delay(times.take(1), name=f"rest_{at}")
    return workflow


def _plan(chance, times, modes, depth):
    if depth and times:
        kind = chance.choice(("in turn", "gather", "race", "timeout", "wait_for"))
        seconds = times.take(5) if kind in ("timeout", "wait_for") else None
        return kind, seconds, [_plan(chance, times, modes, depth - 1) for _ in range(2)]
    kind = chance.choice(("sleep", "sleep", "signal", "signal", "signal", "children"))
    if kind == "children" and modes:
        return kind, None, modes.pop()
    if not times:
        return "in turn", None, []
    return kind.replace("children", "sleep"), times.take(), chance.choice(NAMES)


async def _follow(plan, run, child_ids, note):
    kind, seconds, detail = plan

    def parts():
        return (_follow(part, run, child_ids, note) for part in detail)

    async def in_turn():
        for part in parts():
            await part

    outcome = "too late"
    with suppress(TimeoutError, SignalTimeoutError):
        match kind:
            case "sleep":
                outcome = await asyncio.sleep(seconds, seconds)
            case "signal":
                outcome = await run.wait_for_signal(detail, timeout=seconds)
            case "children":
                outcome = await run.wait_for_workflows(child_ids, select=["item"], mode=detail)
            case "gather":
                outcome = await asyncio.gather(*parts())
            case "race":
                tasks = [*map(asyncio.create_task, parts())]
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                outcome = [task.cancel() for task in tasks]
            case "wait_for":
                outcome = await asyncio.wait_for(in_turn(), seconds)
            case _:
                async with asyncio.timeout(seconds):
                    outcome = await in_turn()
    note([kind, outcome])

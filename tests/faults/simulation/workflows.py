"""Workflows of both kinds, drawn from a seed."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from reins import StepFailedError

from .handlers import new_handler
from .shared_budgets import STACKS

SIGNALS = ("a", "b")

_MODES = (
    {},
    {},
    {"mode": "first_success"},
    {"mode": "quorum", "quorum": 2},
    {"mode": "best_effort"},
)
_LIMITS = {
    "max_transitions": (0.2, 1, 6),
    "max_cost_units": (0.4, 3, 20),
    "max_for_each_items": (0.06, 1, 3),
    "max_state_bytes": (0.1, 100, 300),
    "max_started_workflows": (0.06, 1, 3),
    "max_tree_cost_units": (0.25, 3, 20),
    "max_tree_workflows": (0.1, 1, 4),
}
"""How often each is set, and between which values."""


def new_workflow(world, name, depth=0):
    chance, workflow = world.chance, world.code.workflow(name)
    for limit, (share, least, most) in _LIMITS.items():
        if chance.random() < share / (1 + depth):
            workflow = getattr(workflow, limit)(chance.randint(least, most))
    if chance.random() < 0.1:
        workflow = workflow.must_complete_within(chance.choice((0.3, 2)))
    if chance.random() < 0.45:
        workflow = workflow.charge_to(chance.choice(STACKS))
    if chance.random() < 0.5:
        names = [f"{name}.{at}" for at in range(chance.randint(1, 4 - depth))]
        return workflow.as_code(_function([_code_step(world, name, depth) for name in names]))
    for at in range(chance.randint(1, 4 - depth)):
        workflow = _with_step(world, workflow, f"{name}.{at}", depth)
    return workflow


def _kind(chance, depth, *own):
    usual = (*["step", "for_each"] * 3, "signal", "signal", "decision", "delay", *own)
    return "children" if chance.random() < (0.16, 0.04, 0)[depth] else chance.choice(usual)


def _keys(chance, depth):
    # Keys are global, so keyed runs at two depths could be made to wait for each other.
    return {"key_field": "id"} if depth == 0 and chance.random() < 0.4 else {}


def _with_step(world, workflow, name, depth):
    chance = world.chance
    timeout = chance.choice((None, None, 0.2, 1))
    match _kind(chance, depth, "parallel", "loop", "undoable", "undoable"):
        case "step":
            return workflow.then(new_handler(world, name))
        case "undoable":
            undo = new_handler(world, f"{name}.undo", role="undo")
            return workflow.then(new_handler(world, name), compensate=undo)
        case "loop":
            return workflow.then(new_handler(world, name)).repeat_until(
                name, "done", max_iterations=4
            )
        case "for_each":
            options = chance.choice(_MODES) | {"concurrency": chance.choice((None, None, 1, 2))}
            return workflow.for_each(
                "items", new_handler(world, name, role="item"), "out", **options
            )
        case "parallel":
            return workflow.parallel(
                *(new_handler(world, name + end, role="branch") for end in "lr")
            )
        case "delay":
            return workflow.delay(chance.choice((0, 0.3)))
        case "signal" if chance.random() < 0.25:
            mode = chance.choice(("all", "any"))
            return workflow.wait_for_signals(SIGNALS, mode=mode, result_key="heard")
        case "signal":
            return workflow.wait_for_signal(chance.choice(SIGNALS), "heard", timeout=timeout)
        case "decision":
            return workflow.wait_for_decision(timeout=timeout)
    return _with_children(world, workflow, name, depth)


def _with_children(world, workflow, name, depth):
    chance, child = world.chance, new_workflow(world, name, depth + 1)
    if chance.random() < 0.3:
        return workflow.run_workflow(child, "outcome")
    workflow = workflow.start_workflows("items", child, inherit_state=True, **_keys(chance, depth))
    return (
        workflow.wait_for_workflows(**chance.choice(_MODES)) if chance.random() < 0.8 else workflow
    )


def _function(steps):
    async def function(run, state):
        told = []
        for step in steps:
            told.append(await step(run, state))
            run.set_state(told=told)
        return {"told": told}

    return function


def _code_step(world, name, depth):
    """A piece of a workflow's function, which returns all that it was told."""
    chance = world.chance
    mode, signal, seconds = chance.choice(_MODES), chance.choice(SIGNALS), chance.choice((0.1, 0.5))
    match _kind(chance, depth, "nested", "nested", "nested", "clock"):
        case "step":
            handler = new_handler(world, name)
            return lambda run, state: run.step(handler)
        case "for_each":
            handler = new_handler(world, name, role="item")
            return lambda run, state: run.for_each(state["items"], handler, **mode)
        case "signal":
            timeout = chance.choice((None, seconds))
            return lambda run, state: run.wait_for_signal(signal, timeout)
        case "decision":
            return lambda run, state: run.wait_for_decision()
        case "delay" if chance.random() < 0.4:
            return lambda run, state: run.sleep_until(run.now() + timedelta(seconds=seconds))
        case "delay":
            return lambda run, state: run.sleep(seconds)
        case "clock":
            return _read_the_clock
        case "nested":
            parts = [_code_step(world, name + end, min(depth + 1, 2)) for end in "lr"]
            combine = chance.choice((_both, _first, _or_else, _finally))
            return lambda run, state: combine(*(lambda p=p: p(run, state) for p in parts))
    child, keys = new_workflow(world, name, depth + 1), _keys(chance, depth)

    async def children(run, state):
        states = [item | {"items": state["items"]} for item in state["items"]]
        run_ids = await run.start_workflows(states, child, None, **keys)
        return await run.wait_for_workflows(run_ids, **mode)

    return children


async def _read_the_clock(run, state):
    return [run.now(), run.random()]


async def _both(left, right):
    return await asyncio.gather(left(), right())


async def _first(left, right):
    tasks = [asyncio.ensure_future(left()), asyncio.ensure_future(right())]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return [task.result() for task in done]
    finally:
        for task in tasks:
            task.cancel()


async def _or_else(left, right):
    with suppress(StepFailedError, TimeoutError):
        return await asyncio.wait_for(left(), 0.6)
    return await right()


async def _finally(left, right):
    try:
        return await left()
    finally:
        await right()

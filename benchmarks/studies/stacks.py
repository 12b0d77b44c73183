"""Runs that draw on three stacked budgets, beside plain runs of the same workflow."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..study import Ratio, Study
from ..task import STATE, Metrics, require

if TYPE_CHECKING:
    from ..engines.reins import ReinsEngine

_STEPS = 10
_CONCURRENCY = 100
_PLENTY = 10**9

_STACKS: dict[str, Callable[[int], list[str] | None]] = {
    "plain": lambda run: None,
    "three": lambda run: ["org:0", "user:0", "chat:0"],
    "each_its_own": lambda run: [f"org:{run % 10}", f"user:{run + 1}", f"chat:{run + 1}"],
}


def stacked(engine: "ReinsEngine", runs: int) -> Metrics:
    """Each kind has two turns, the second in reverse, so that none always has fuller tables."""
    app = engine.app
    engine.define("chain", _STEPS)
    app.set_budget_template("org:*", _PLENTY, per="month", warn_at=0.8)
    app.set_budget_template("user:*", _PLENTY, per="day")
    app.set_budget_template("chat:*", _PLENTY)
    seconds, half = dict.fromkeys(_STACKS, 0.0), max(runs // 2, 1)
    for turn, kinds in enumerate(([*_STACKS], reversed(_STACKS))):
        for kind in kinds:
            stacks = map(_STACKS[kind], range(turn * half, (turn + 1) * half))
            seconds[kind] += _work(engine, [*stacks])
    require(app.shared_budget("user:0").cost_units, 2 * half * _STEPS)
    return {kind: 2 * half * _STEPS / took for kind, took in seconds.items()}


def _work(engine: "ReinsEngine", stacks: list[Any]) -> float:
    workflow = engine.workflows["chain", _STEPS]
    run_ids = [workflow.dispatch(STATE, charge_to=stack) for stack in stacks]
    began = time.perf_counter()
    engine.work_until_idle(_CONCURRENCY)
    took = time.perf_counter() - began
    require(engine.app.workflow_status(run_ids[-1]).budget["transitions"], _STEPS)
    return took


STUDIES = [
    Study(
        "stacks",
        stacked,
        2000,
        [
            Ratio("Plain, three stacked budgets: steps/s", "plain", "three"),
            Ratio("Plain, {size:,} users' own stacks: steps/s", "plain", "each_its_own"),
        ],
    )
]

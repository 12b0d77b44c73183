"""Set REINS_TEST_EXAMPLES to try more workflows than the usual few."""

import inspect
import os
from collections import defaultdict

import pytest
from hypothesis import event, given

from reins import Reins, Workflow
from reins.testing import Sandbox
from support.generated import examples

from . import rules
from .building import DEFAULT_LIMITS
from .generators import CONTROLS, MOVE_VALUES, PHRASES, Move, scenarios
from .world import World

_MOST_NUDGES = 300

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(0 if "REINS_TEST_EXAMPLES" in os.environ else 300),
]


def calls_of(owner):
    methods = inspect.getmembers(owner, inspect.isfunction)
    return {name: inspect.signature(call) for name, call in methods if not name.startswith("_")}


def step_kinds():
    """A step's name is the one keyword that every call which adds a step has."""
    return {
        name
        for name, call in calls_of(Workflow).items()
        if getattr(call.parameters.get("name"), "kind", None) is inspect.Parameter.KEYWORD_ONLY
    }


def commands_on_a_live_run():
    calls = calls_of(Reins).items()
    found = {name for name, c in calls if "run_id" in c.parameters and c.return_annotation is None}
    return found - {"purge"} | {"signal"}  # That one returns a receipt.


def test_every_kind_of_step_and_every_control_is_generated():
    assert {kind for phrase in PHRASES for kind in phrase} == step_kinds()
    assert {"cancel", "approve"} <= commands_on_a_live_run() <= {*MOVE_VALUES, *CONTROLS}


@examples(80)
@given(scenarios())
def test_any_workflow_keeps_its_budgets_replays_and_ends_on_sqlite(scenario):
    play(scenario, url=None)


@examples(20)
@given(scenario=scenarios())
def test_any_workflow_keeps_its_budgets_replays_and_ends_on_postgres(reused_tables, scenario):
    play(scenario, reused_tables.emptied())


def play(scenario, url):
    with Reins(default_limits=DEFAULT_LIMITS) as app, Sandbox(app, url) as sandbox:
        world, seen = World(app, sandbox, scenario), defaultdict(dict)

        def make(move):
            began = sandbox.now()
            is_idle = world.play(move)
            statuses = world.statuses()
            rules.no_budget_is_passed(world, statuses)
            if is_idle:
                rules.nothing_is_stuck(world, statuses, began)
            for status in statuses:
                seen[status.id][status.event_version] = status
            if move.value == "cancel":
                rules.a_cancellation_reaches_every_descendant(statuses)
            return [status for status in statuses if not status.status.has_ended]

        for move in (*scenario.moves, Move("queue", value="resume_queue")):
            make(move)
        for _ in range(_MOST_NUDGES):
            if not (unfinished := make(Move("work"))):
                break
            for status in unfinished:
                world.help_along(status)
        assert unfinished == []

        for status in world.statuses():
            rules.what_was_started_is_undone(world, status)
            rules.replay_agrees(world, status, seen[status.id])
            _note_coverage(app, status)


def _note_coverage(app, status):
    """For `--hypothesis-show-statistics`."""
    event(f"ending: {status.failure and (status.failure.limit or status.failure.kind)}")
    for recorded in app.history(status.id):
        event(f"event: {recorded.type}")

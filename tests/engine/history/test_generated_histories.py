"""Whatever the engine records must import, and fork anywhere. See tests/faults/properties."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from faults.properties.building import DEFAULT_LIMITS
from faults.properties.generators import Move, scenarios
from faults.properties.world import World
from reins import Reins, RunStateError
from reins.testing import Sandbox
from support.generated import examples

from .specimens import assert_tables_match_the_log

pytestmark = pytest.mark.slow


def played(app, sandbox, scenario):
    world = World(app, sandbox, scenario)
    for move in (*scenario.moves, Move("queue", value="resume_queue")):
        world.play(move)
    return world


def help_to_the_end(world):
    for _ in range(300):
        world.work()
        if not (unfinished := [s for s in world.statuses() if not s.status.has_ended]):
            return
        for status in unfinished:
            world.help_along(status)
    raise AssertionError(unfinished)


@examples(15)
@given(scenarios())
def test_any_history_imports_as_it_was(scenario):
    with Reins(default_limits=DEFAULT_LIMITS) as app, Sandbox(app) as sandbox:
        world = played(app, sandbox, scenario)
        midway = [app.export(status.id) for status in world.statuses()]
        help_to_the_end(world)
        ended = [app.export(status.id) for status in world.statuses()]

        with Sandbox(app):
            for document in ended:
                assert app.export(app.import_run(json.loads(json.dumps(document)))) == document
        with Sandbox(app) as world.sandbox:
            if scenario.shared_budget:
                app.set_shared_budget("shared", scenario.shared_budget)
            for document in midway:
                arrived = app.export(app.import_run(document))
                assert arrived["events"][: len(document["events"])] == document["events"]
                assert arrived["status"] == (
                    document["status"] if document["ended_at"] else "paused"
                )
            help_to_the_end(world)
            assert_tables_match_the_log(app)


@examples(15)
@given(scenarios(), st.randoms(use_true_random=False), st.sampled_from([None, {"items": [1, 2]}]))
def test_a_fork_at_any_event_ends_within_its_budgets_and_can_be_imported(scenario, random, state):
    with Reins(default_limits=DEFAULT_LIMITS) as app, Sandbox(app) as sandbox:
        world, forks = played(app, sandbox, scenario), []
        world.work()
        for _ in range(4):
            source = random.choice(world.statuses())
            at = random.randint(1, source.event_version)
            fits = source.budget.get("max_state_bytes") is None
            with suppress(RunStateError):  # It had begun to undo its steps.
                forks.append(app.fork(source.id, at, state if fits else None))
        help_to_the_end(world)
        assert_tables_match_the_log(app)
        documents = [app.export(fork_id) for fork_id in forks]

        with Sandbox(app):
            for document in documents:
                assert app.export(app.import_run(document)) == document
                budget = document["budget"]
                for used in ("transitions", "cost_units", "started_workflows"):
                    assert budget[used] <= budget.get(f"max_{used}", budget[used])

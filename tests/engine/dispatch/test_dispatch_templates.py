"""The short cut that most dispatches take writes exactly what deciding afresh would."""

from datetime import UTC, datetime, timedelta
from itertools import product

import pytest

from reins import BudgetExceededError, Reins
from reins.application.commands.dispatching import initial
from reins.application.new_runs import RunFactory
from reins.application.registry.catalog import Entry
from reins.application.reins import runtime_of
from reins.infrastructure.database.writes import Write
from reins.infrastructure.event_log import mapper

app = Reins("sqlite:///never-opened.db")
first, second = (app.step(name=name)(lambda: None) for name in ("first", "second"))
flow = app.workflow("flow").max_state_bytes(100)


async def agent(run, state):
    pass


FILLED_IN = {
    "step": flow.then(first),
    "routed": flow.version("v2").on_queue("slow").with_priority(3).charge_to("acme").then(first),
    "grouped": flow.then(first, concurrency_limit=1, compensate=second),
    "branches": flow.parallel(first, second),
    "wait": flow.wait_for_signal("go"),
    "waits": flow.wait_for_signals(["a", "b"]),
    "decision": flow.wait_for_decision(),
    "code": flow.as_code(agent),
}
DECIDED = {
    "items": flow.for_each("items", first, "out"),
    "delay": flow.delay(5),
    "timeout": flow.wait_for_signal("go", timeout=5),
    "deadline": flow.must_complete_within(5).then(first),
    "tree": flow.max_tree_cost_units(5).then(first),
    "children": flow.start_workflows("items", "flow"),
    "unaffordable": flow.max_cost_units(1).then(first, cost_units=2),
}
MADE_AT = datetime(2030, 1, 1, tzinfo=UTC)
NOW = MADE_AT + timedelta(days=1, microseconds=7)


def factory_of(workflow, default_limits):
    blueprint = workflow._blueprint
    return RunFactory(Entry(blueprint.definition, blueprint.routing), default_limits, MADE_AT)


def contents(write):
    events = [mapper.to_event(*row) for row in write.events]
    sizes = [len(row.state) for row in write.events]
    return events, sizes, write.snapshots, dict(write.rows), write.notices, write.claims


@pytest.mark.parametrize("name", FILLED_IN | DECIDED)
def test_both_ways_give_the_same_write(name, monkeypatch):
    monkeypatch.setattr("secrets.randbits", lambda bits: 7)
    for limits in ({}, {"max_transitions": 9}):
        factory = factory_of((FILLED_IN | DECIDED)[name], limits)
        assert bool(factory._template) == (name in FILLED_IN)
        for state, key, tags in product([{}, {"items": [1, 2]}], [None, "k"], [{}, {"a": "b"}]):
            given = initial(state), NOW, key, tags
            factory.run(*given).save(decided := Write())
            assert contents(factory.write(*given)) == contents(decided)


def test_both_ways_refuse_a_state_that_is_too_big_with_the_same_figures():
    factory, needed = factory_of(FILLED_IN["step"], {}), set()
    for way in (factory.write, factory.run):
        with pytest.raises(BudgetExceededError) as refusal:
            way(initial({"note": "x" * 100}), NOW, None, {})
        needed.add(refusal.value.needed)
    assert needed == {108}


@pytest.mark.parametrize("width", [1, 3])
def test_a_lone_dispatch_fills_the_tables_as_a_batch_does(app, width):
    """PostgreSQL has a procedure of its own for that."""

    summary = "transitions, cost_units, parent_id, name, version, definition_hash, tags, status"

    def rows(run_id):
        return [
            runtime_of(app).database.query(f"SELECT {columns} = :id", {"id": run_id})
            for columns in (
                f"{summary}, step, error_type, created_at = updated_at FROM reins_runs WHERE id",
                "due_at, priority, slot, lane, seat, width FROM reins_work WHERE stream_id",
                "originator_version, topic, length(state) FROM reins_events WHERE originator_id",
            )
        ]

    routed = app.workflow("flow").version("v2").on_queue("slow").with_priority(3)
    routed = routed.parallel(*[app.step(name="work")(lambda: None)] * width)
    lone = routed.dispatch({"n": 1}, idempotency_key="a")
    batched, _ = app.dispatch_many(routed, [{"n": 1}] * 2, ["b", "c"])
    assert rows(lone) == rows(batched)
    assert all(rows(lone))
    assert app.find_run("a") == lone
